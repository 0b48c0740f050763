"""The manifest, whose presence identifies a directory as an output of imputeflow.

While a commit to an object store is incomplete, it lists the current data files. Otherwise it is
empty, because polars fails on a directory with any other non-empty file than data.
"""

import json
from collections.abc import Iterable

from imputeflow.errors import DataError
from imputeflow.storage.paths import StoragePath

MANIFEST_FILE_NAME = "_imputeflow.manifest"


def serialize_manifest(relative_paths: Iterable[str]) -> bytes:
    """Return the content of a manifest that lists `relative_paths`."""
    return json.dumps({"format_version": 1, "files": sorted(relative_paths)}, indent=1).encode()


def read_manifest(directory: StoragePath) -> list[str] | None:
    """Return the relative paths in the manifest of `directory`, or None if all are current."""
    manifest_path = directory / MANIFEST_FILE_NAME
    content = manifest_path.read_bytes()
    if not content:
        return None
    try:
        return [str(relative_path) for relative_path in json.loads(content)["files"]]
    except (ValueError, KeyError, TypeError):
        raise DataError(
            f"{manifest_path.path} is corrupt. Delete the directory and write it again."
        ) from None

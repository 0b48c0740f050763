"""Detection of paths in a temporary checkout of the DAG repository.

A remote DAG bundle and git-sync put each version of the repository in a directory of its own, and
delete it later. A path relative to a config then differs between processes and between commits.
"""

import os
import re
from pathlib import Path

from airflow.dag_processing.bundles.base import get_bundle_storage_root_path

from imputeflow.config.job import JobConfig
from imputeflow.config.locations import STDIO_PATH, Location, is_remote_path
from imputeflow.errors import ConfigError

_READ_ONLY_KEYS = ("input", "model.load")
_COMMIT_DIRECTORY_PATTERN = re.compile(r"(rev-)?([0-9a-f]{40}|[0-9a-f]{64})")


def validate_persistent_outputs(job: JobConfig) -> None:
    """Raise `ConfigError` if `job` writes to a temporary checkout."""
    for key, location in job.get_locations().items():
        path = None if key in _READ_ONLY_KEYS else _get_local_path(location)
        if path and _is_in_checkout(os.path.realpath(path)):
            raise ConfigError(
                f"{key}: {location.display_name} is in a temporary checkout of the DAG repository, "
                "and would be deleted with it. Use an absolute path outside the checkout, an "
                "object store URI or a database server."
            )


def get_stable_uri(location: Location) -> str | None:
    """Return the URI of `location`, or None if it has none that is equal in all checkouts."""
    path = _get_local_path(location)
    if path is None or location.uri is None:
        return location.uri
    real_path = os.path.realpath(path)
    if _is_in_checkout(real_path):
        return None
    # The path may leave the checkout through a symbolic link or `..`.
    return (
        location.uri.replace(str(Path(path)), real_path) if _is_in_checkout(path) else location.uri
    )


def _is_in_checkout(path: str) -> bool:
    """Return whether `path` is below a remote DAG bundle or a Git worktree named after a commit.

    Symbolic links in `path` are not resolved.
    """
    return Path(path).is_relative_to(os.path.realpath(get_bundle_storage_root_path())) or any(
        _COMMIT_DIRECTORY_PATTERN.fullmatch(parent.name) and (parent / ".git").exists()
        for parent in Path(path).parents
    )


def _get_local_path(location: Location) -> str | None:
    path = location.path or getattr(location, "url", None) or STDIO_PATH
    path = path.removeprefix("sqlite:///")
    # A leading ${NAME} is a database URL in an environment variable.
    is_local = path != STDIO_PATH and not path.startswith("${") and not is_remote_path(path)
    return path if is_local else None

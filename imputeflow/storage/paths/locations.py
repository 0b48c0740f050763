"""File operations on the locations in a job config.

Unlike the methods of `StoragePath`, these functions raise `ImputeflowError` instead of `OSError`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from imputeflow.config.connections import Connections
from imputeflow.config.locations import FileLocation, Location, is_remote_path
from imputeflow.storage.io_errors import translate_read_errors, translate_write_errors
from imputeflow.storage.paths.base import LocalPath, StoragePath, copy_file


def build_storage_path(location: Location, connections: Connections | None = None) -> StoragePath:
    """Return the `StoragePath` of `location`, which must have a `path`."""
    assert location.path is not None
    if not is_remote_path(location.path):
        return LocalPath(location.path)
    from imputeflow.storage.paths.object_store import ObjectStorePath  # Imports pyarrow.

    return ObjectStorePath(location.path, location.conn_id, connections)


def location_exists(location: Location, connections: Connections | None = None) -> bool:
    """Return whether a file or directory exists at `location`."""
    path = build_storage_path(location, connections)
    with translate_read_errors(location.display_name, path.secrets):
        return path.get_status() is not None


def read_file_bytes(file: FileLocation, connections: Connections | None = None) -> bytes | None:
    """Return the content of `file`, or None if it does not exist."""
    path = build_storage_path(file, connections)
    with translate_read_errors(file.display_name, path.secrets):
        return path.read_bytes()


def write_file_bytes(
    file: FileLocation, content: bytes, connections: Connections | None = None
) -> None:
    """Replace the content of `file` atomically."""
    path = build_storage_path(file, connections)
    with translate_write_errors(file.display_name, path.secrets):
        path.write_bytes(content)


def remove_directory(directory: FileLocation, connections: Connections | None = None) -> None:
    """Delete `directory` recursively, if it exists."""
    path = build_storage_path(directory, connections)
    with translate_write_errors(directory.display_name, path.secrets):
        path.remove()


@contextmanager
def ensure_local_file(file: FileLocation, connections: Connections | None = None) -> Iterator[Path]:
    """Yield a local path to `file`. A remote file is downloaded, and the copy deleted on exit."""
    if not is_remote_path(file.path):
        yield Path(file.path)
        return
    remote_path = build_storage_path(file, connections)
    with TemporaryDirectory(prefix="imputeflow-") as directory:
        with translate_read_errors(file.display_name, remote_path.secrets):
            copy_file(remote_path, LocalPath(directory) / remote_path.name)
        yield Path(directory, remote_path.name)

"""One file system interface for local paths and object store URLs."""

from imputeflow.storage.paths.base import (
    COPY_BUFFER_BYTES,
    FileStatus,
    LocalPath,
    StoragePath,
    copy_file,
)
from imputeflow.storage.paths.locations import (
    build_storage_path,
    ensure_local_file,
    location_exists,
    read_file_bytes,
    remove_directory,
    write_file_bytes,
)

__all__ = [
    "COPY_BUFFER_BYTES",
    "FileStatus",
    "LocalPath",
    "StoragePath",
    "build_storage_path",
    "copy_file",
    "ensure_local_file",
    "location_exists",
    "read_file_bytes",
    "remove_directory",
    "write_file_bytes",
]

"""The `StoragePath` interface and its implementation for the local file system."""

import os
import shutil
from abc import ABC, abstractmethod
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from imputeflow.storage.atomic_write import replace_atomically

COPY_BUFFER_BYTES = 8 * 2**20


@dataclass(frozen=True)
class FileStatus:
    """Metadata of a file or directory."""

    is_directory: bool
    size_bytes: int
    modified_time: float
    """Seconds since the Unix epoch, or 0 if unknown."""


class StoragePath(ABC):
    """A path on a local disk or in an object store.

    Methods raise `OSError`. Callers convert it with the context managers in `io_errors`.
    """

    secrets: tuple[str, ...] = ()
    """Credentials to redact from error messages."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __truediv__(self, name: str) -> Self:
        return self.with_path(f"{self.path.rstrip('/')}/{name}" if self.path else name)

    @property
    def name(self) -> str:
        """The last path component."""
        return Path(self.path).name

    def with_path(self, path: str) -> Self:
        """Return `path` on the same file system, with the same credentials."""
        new_path = copy(self)
        new_path.path = path
        return new_path

    def get_sibling(self, name: str) -> Self:
        """Return the path `name` in the parent directory, or that directory if `name` is empty."""
        return self.with_path(self.path.rstrip("/").removesuffix(self.name) + name)

    def read_bytes(self) -> bytes | None:
        """Return the file's content, or None if it does not exist."""
        try:
            with self.open_for_reading() as stream:
                return stream.read()
        except FileNotFoundError:
            return None

    def validate_bucket(self) -> None:  # noqa: B027 (local paths have no bucket)
        """Raise `ConfigError` if the bucket does not exist.

        This distinguishes a misspelled bucket name from input that has not been written yet.
        """

    def copy_to(self, target: "StoragePath") -> None:
        """Copy this file to `target`, which must be on the same file system."""
        copy_file(self, target)

    @abstractmethod
    def get_status(self) -> FileStatus | None:
        """Return the path's metadata, or None if it does not exist."""

    @abstractmethod
    def list_entries(self, prefix: str = "") -> dict[str, FileStatus]:
        """Return the direct children whose names start with `prefix`, keyed by name.

        The result is empty if the directory does not exist. With a `prefix`, it may lack the
        subdirectories on GCS, where finding them takes a listing of the whole tree.
        """

    @abstractmethod
    def open_for_reading(self) -> BinaryIO:
        """Open the file as a seekable binary stream."""

    @abstractmethod
    def open_for_writing(self) -> BinaryIO:
        """Create or truncate the file, creating parent directories as needed."""

    @abstractmethod
    def write_bytes(self, content: bytes) -> None:
        """Replace the file's content atomically."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the file or directory tree, if it exists."""


class LocalPath(StoragePath):
    """A path on the local file system."""

    def get_status(self) -> FileStatus | None:
        path = Path(self.path)
        try:
            stat_result = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return FileStatus(path.is_dir(), stat_result.st_size, stat_result.st_mtime)

    def list_entries(self, prefix: str = "") -> dict[str, FileStatus]:
        try:
            names = os.listdir(self.path or ".")  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return {}
        statuses = {name: (self / name).get_status() for name in names if name.startswith(prefix)}
        # Broken symlinks and concurrently deleted entries have no status.
        return {name: status for name, status in statuses.items() if status is not None}

    def open_for_reading(self) -> BinaryIO:
        return Path(self.path).open("rb")

    def open_for_writing(self) -> BinaryIO:
        path = Path(self.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("wb")

    def write_bytes(self, content: bytes) -> None:
        with replace_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(content)

    def remove(self) -> None:
        path = Path(self.path)
        with suppress(FileNotFoundError, NotADirectoryError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def copy_file(source: StoragePath, target: StoragePath) -> None:
    """Stream `source` to `target`, which may be on another file system."""
    with source.open_for_reading() as input_stream, target.open_for_writing() as output_stream:
        shutil.copyfileobj(input_stream, output_stream, COPY_BUFFER_BYTES)

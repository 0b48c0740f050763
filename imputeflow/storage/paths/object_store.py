"""`StoragePath` for Amazon S3, Google Cloud Storage and Azure Blob Storage, via `pyarrow.fs`.

Credentials come from a connection if the location has a `conn_id`, otherwise from the environment.
"""

from contextlib import suppress
from secrets import token_hex
from typing import BinaryIO, cast

from pyarrow import fs

from imputeflow.config.connections import Connection, Connections, resolve_connection
from imputeflow.errors import ConfigError
from imputeflow.storage.atomic_write import build_hidden_name
from imputeflow.storage.paths.base import FileStatus, StoragePath
from imputeflow.storage.paths.filesystems import create_filesystem


class ObjectStorePath(StoragePath):
    """A URL of the form `scheme://bucket/key`."""

    def __init__(self, path: str, conn_id: str | None, connections: Connections | None) -> None:
        super().__init__(path)
        connection = resolve_connection(conn_id, connections) if conn_id else Connection()
        try:
            self._filesystem, self.secrets = create_filesystem(path.partition("://")[0], connection)
        except ConfigError as error:
            source = f"conn_id {conn_id!r}" if conn_id else "the environment"
            raise ConfigError(f"Cannot access {path} with {source}: {error}") from None

    @property
    def _arrow_path(self) -> str:
        """The path as `bucket/key`, which is the form that `pyarrow.fs` accepts."""
        arrow_path = self.path.partition("://")[2].rstrip("/")
        if "//" in arrow_path:
            raise ConfigError(f"{self.path} contains consecutive slashes. Remove one.")
        return arrow_path

    def get_status(self) -> FileStatus | None:
        file_info = self._filesystem.get_file_info(self._arrow_path)
        return None if file_info.type == fs.FileType.NotFound else _convert_file_info(file_info)

    def list_entries(self, prefix: str = "") -> dict[str, FileStatus]:
        # Arrow's non-recursive GCS listing omits the directories that have no marker object.
        is_recursive = self._filesystem.type_name == "gcs" and not prefix
        selector = fs.FileSelector(self._arrow_path, allow_not_found=True, recursive=is_recursive)
        entries: dict[str, FileStatus] = {}
        for file_info in self._filesystem.get_file_info(selector):
            name, separator, _ = file_info.path.removeprefix(f"{selector.base_dir}/").partition("/")
            if separator:
                entries[name] = FileStatus(is_directory=True, size_bytes=0, modified_time=0)
            else:
                entries.setdefault(name, _convert_file_info(file_info))
        return {name: status for name, status in entries.items() if name.startswith(prefix)}

    def open_for_reading(self) -> BinaryIO:
        return cast(BinaryIO, self._filesystem.open_input_file(self._arrow_path))

    def open_for_writing(self) -> BinaryIO:
        try:
            # By default, Arrow compresses according to the file extension.
            stream = self._filesystem.open_output_stream(self._arrow_path, compression=None)
        except FileNotFoundError:
            self.validate_bucket()
            raise
        return cast(BinaryIO, stream)

    def write_bytes(self, content: bytes) -> None:
        if not content or self._filesystem.type_name != "abfs":
            with self.open_for_writing() as stream:
                stream.write(content)
            return
        # Arrow truncates an Azure blob on opening it, so a kill would leave the blob empty.
        temporary_path = self.get_sibling(build_hidden_name(self.name, f"{token_hex(4)}.tmp"))
        try:
            with temporary_path.open_for_writing() as stream:
                stream.write(content)
            temporary_path.copy_to(self)
        finally:
            with suppress(OSError):
                temporary_path.remove()

    def validate_bucket(self) -> None:
        bucket = self._arrow_path.partition("/")[0]
        with suppress(OSError):  # The credentials may grant access to some keys only.
            if self._filesystem.get_file_info(bucket).type == fs.FileType.NotFound:
                raise ConfigError(
                    f"The bucket {bucket!r} of {self.path} does not exist. Check the bucket name."
                )

    def copy_to(self, target: StoragePath) -> None:
        """Copy this object to `target` with an atomic server-side copy."""
        self._filesystem.copy_file(self._arrow_path, self.with_path(target.path)._arrow_path)

    def remove(self) -> None:
        status = self.get_status()
        if status is None:
            return
        with suppress(FileNotFoundError):
            if status.is_directory:
                self._filesystem.delete_dir(self._arrow_path)
            else:
                self._filesystem.delete_file(self._arrow_path)


def _convert_file_info(file_info: fs.FileInfo) -> FileStatus:
    return FileStatus(
        is_directory=file_info.type == fs.FileType.Directory,
        size_bytes=file_info.size or 0,
        modified_time=(file_info.mtime_ns or 0) / 1e9,
    )

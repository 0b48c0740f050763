"""Expand an input path (a file, a directory or a glob pattern) to a list of files."""

import re
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from os.path import realpath
from typing import BinaryIO
from urllib.parse import unquote
from zipfile import ZipFile

from imputeflow.config.file_options import (
    FORMATS_BY_SUFFIX,
    Compression,
    FileFormat,
    infer_compression,
    infer_file_format,
)
from imputeflow.config.locations import InputConfig, is_remote_path
from imputeflow.errors import ConfigError, DataError, NoInputError, TransientError
from imputeflow.storage.compression import get_single_zip_member, open_decompressed
from imputeflow.storage.diagnostics import ReaderDiagnostics, format_truncated_list
from imputeflow.storage.manifest import MANIFEST_FILE_NAME, read_manifest
from imputeflow.storage.paths import FileStatus, StoragePath

HIVE_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
"""Represents null in a `column=value` directory name."""
_NON_DATA_FILE_PATTERN = re.compile(
    r"(?i)(readme|licen[cs]e)(\.txt)?|.*\.(md|pdf|html|ya?ml|crc|md5|sha256)"
)
_TABLE_FORMATS_BY_MARKER = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}
# An object store reports modification times more precisely in a listing than for one object.
_REMOTE_TIME_TOLERANCE_SECONDS = 1.0


@dataclass(frozen=True)
class InputFile:
    """One file of an input."""

    storage_path: StoragePath
    name: str
    """The name shown in messages."""
    status: FileStatus
    """The size and modification time when the file was listed."""
    compression: Compression | None = None
    partition_values: dict[str, str | None] = field(default_factory=dict)
    """Values by column name, from the `column=value` directories in the file's path."""

    def open_raw_stream(self) -> BinaryIO:
        """Open the file without decompressing it.

        Raises `TransientError` if the file has changed since it was listed, because a job reads
        it in several passes that must agree.
        """
        if not is_same_version(self.storage_path, self.status, self.storage_path.get_status()):
            raise TransientError(f"{self.name} changed while it was being read. Try again.")
        return self.storage_path.open_for_reading()

    def open_stream(self) -> BinaryIO:
        """Open the decompressed content, with the check of `open_raw_stream`."""
        return open_decompressed(self.open_raw_stream(), self.compression, self.name)


def is_same_version(path: StoragePath, listed: FileStatus, current: FileStatus | None) -> bool:
    """Return whether a file on the file system of `path` has kept its size and time."""
    tolerance_seconds = _REMOTE_TIME_TOLERANCE_SECONDS if is_remote_path(path.path) else 0.0
    return (
        current is not None
        and current.size_bytes == listed.size_bytes
        and abs(current.modified_time - listed.modified_time) <= tolerance_seconds
    )


def list_input_files(
    input_config: InputConfig, storage_path: StoragePath, diagnostics: ReaderDiagnostics
) -> tuple[list[InputFile], FileFormat]:
    """Return the data files at `storage_path` in natural sort order, and their format.

    Raises
    ------
    FileNotFoundError
        If `storage_path` does not exist and is not a glob pattern.
    NoInputError
        If there is no non-empty data file.
    DataError
        If a file is truncated to zero bytes, or belongs to a table format such as Delta.
    """
    display_name = input_config.display_name
    status = storage_path.get_status()
    if status is None:
        storage_path.validate_bucket()
        if "*" not in storage_path.path:
            raise FileNotFoundError
        files = _list_data_files(*_split_glob(storage_path))
    elif status.is_directory:
        files = _list_data_files(storage_path, [])
    elif status.size_bytes:
        compression = infer_compression(storage_path.name)
        files = [InputFile(storage_path, storage_path.path, status, compression)]
    else:
        raise NoInputError(f"{display_name} is empty. Check the step that wrote it.")
    if input_config.format:
        # Skip files with the extension of another format, unless that would skip all of them.
        accepted_formats = (input_config.format, None)
        files = [
            file for file in files if infer_file_format(file.name) in accepted_formats
        ] or files
    non_empty_files = [file for file in files if file.status.size_bytes]
    if not non_empty_files:
        raise NoInputError(f"{display_name} contains no data files. Check the path.")
    file_format = input_config.format or _infer_common_format(non_empty_files, display_name)
    _report_empty_files(files, file_format, diagnostics)
    if file_format == "parquet":
        _reject_enclosing_table(storage_path)
    return non_empty_files, file_format


def _report_empty_files(
    files: list[InputFile], file_format: FileFormat, diagnostics: ReaderDiagnostics
) -> None:
    """Raise `DataError` for a zero-byte file that must be truncated, and warn about the others."""
    empty_files = [file for file in files if not file.status.size_bytes]
    for file in empty_files:
        # Spark writes a zero-byte file for a partition without rows, but only in plain text.
        is_plain_text = file_format in ("csv", "jsonl") and not file.compression
        if infer_file_format(file.name) == file_format and not is_plain_text:
            raise DataError(
                f"{file.name} has 0 bytes, so it is truncated or still being written, and its rows "
                "would be absent. Write it again, or delete it."
            )
    if empty_files:
        names = format_truncated_list([file.storage_path.name for file in empty_files])
        diagnostics.add_warning(f"Skipped input files of 0 bytes: {names}.")


def _split_glob(glob_path: StoragePath) -> tuple[StoragePath, list[str]]:
    """Return the deepest directory without a wildcard, and the pattern components below it."""
    path = glob_path.path
    pattern_start = path.rfind("/", 0, path.index("*")) + 1
    return glob_path.with_path(path[:pattern_start]), path[pattern_start:].rstrip("/").split("/")


def _list_data_files(root: StoragePath, pattern: list[str]) -> list[InputFile]:
    # Keyed by path, because `**` can match a file more than once.
    files_by_path = {
        match.path: InputFile(
            storage_path=match,
            name=match.path,
            status=status,
            compression=infer_compression(match.path),
            partition_values=_parse_partition_values(match.path.removeprefix(root.path)),
        )
        for match, status in iter_matches(root, pattern)
        if not _NON_DATA_FILE_PATTERN.fullmatch(match.name)
    }
    return [files_by_path[path] for path in sorted(files_by_path, key=_build_natural_sort_key)]


def iter_matches(
    directory: StoragePath, pattern: list[str], manifest_paths: set[str] | None = None
) -> Iterator[tuple[StoragePath, FileStatus]]:
    """Yield the files that match `pattern`, and all files below the directories that match it.

    An object store directory may contain files from an interrupted commit, so below a manifest
    only the files that it lists (`manifest_paths`) are yielded.
    """
    component, *remaining_pattern = pattern or ["*"]
    entries = directory.list_entries()
    _reject_table_root(directory, entries)
    has_remote_manifest = MANIFEST_FILE_NAME in entries and is_remote_path(directory.path)
    if has_remote_manifest and (relative_paths := read_manifest(directory)) is not None:
        manifest_paths = {(directory / name).path for name in relative_paths}
    if component == "**" and remaining_pattern:
        # `**` matches zero directories here, and stays in the pattern for the subdirectories.
        yield from iter_matches(directory, remaining_pattern, manifest_paths)
        remaining_pattern = pattern
    # Only * is a wildcard. Escape ? and [, which occur in ordinary file names.
    escaped_component = re.sub(r"[?\[]", r"[\g<0>]", component)
    for name, status in entries.items():
        if name != component and (_is_hidden(name) or not fnmatchcase(name, escaped_component)):
            continue
        child = directory / name
        if status.is_directory:
            yield from iter_matches(child, remaining_pattern, manifest_paths)
        elif not remaining_pattern and (manifest_paths is None or child.path in manifest_paths):
            yield child, status
    if has_remote_manifest and directory.list_entries() != entries:
        raise TransientError(f"{directory.path} changed while it was being listed. Try again.")


def _reject_enclosing_table(input_path: StoragePath) -> None:
    """Raise `DataError` if a directory above `input_path` is the root of a table format."""
    path = input_path.path if is_remote_path(input_path.path) else realpath(input_path.path)
    directory = input_path.with_path(path.partition("*")[0])
    # The loop ends at the file system's root or at the bucket.
    while (parent_path := directory.path.rpartition("/")[0]) and not parent_path.endswith(":/"):
        directory = directory.with_path(parent_path)
        with suppress(OSError):  # The credentials may grant access to the input only.
            markers = [name for name in _TABLE_FORMATS_BY_MARKER if (directory / name).get_status()]
            _reject_table_root(directory, markers)


def _reject_table_root(directory: StoragePath, entry_names: Container[str]) -> None:
    for marker, table_format in _TABLE_FORMATS_BY_MARKER.items():
        if marker not in entry_names:
            continue
        if table_format != "Iceberg" or any(
            name.endswith(".metadata.json") for name in (directory / marker).list_entries()
        ):
            raise DataError(
                f"{directory.path} is a table in {table_format} format, whose files include "
                "deleted rows. Export it as Parquet, to another directory."
            )


def _is_hidden(name: str) -> bool:
    """Return whether wildcards skip `name`, as they do `.part.crc`, `_SUCCESS` and `~$a.xlsx`."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _build_natural_sort_key(path: str) -> list[list[str | int]]:
    """Return a key that compares digits numerically, so that `month=2` precedes `month=10`."""
    # re.split puts the captured digit sequences at the odd indices.
    token_lists = [re.split(r"([0-9]+)", component) for component in path.split("/")]
    return [
        [int(token) if index % 2 else token for index, token in enumerate(tokens)]
        for tokens in token_lists
    ]


def _parse_partition_values(relative_path: str) -> dict[str, str | None]:
    values: dict[str, str | None] = {}
    for directory_name in relative_path.split("/")[:-1]:
        if "=" in directory_name[1:]:
            column_name, _, text = directory_name.partition("=")
            values[unquote(column_name)] = None if text == HIVE_NULL_PARTITION else unquote(text)
    return values


def _infer_common_format(files: list[InputFile], input_name: str) -> FileFormat:
    file_names_by_format = {_infer_format(file): file.name for file in files}
    if len(file_names_by_format) > 1:
        raise DataError(
            f"{input_name} contains files of several formats, such as "
            f"{' and '.join(file_names_by_format.values())}. "
            "Set `format`, or use a glob pattern such as *.parquet."
        )
    return next(iter(file_names_by_format))


def _infer_format(file: InputFile) -> FileFormat:
    file_format = infer_file_format(file.name)
    if file_format is None and file.compression == "zip":
        with file.open_raw_stream() as stream:
            file_format = infer_file_format(get_single_zip_member(ZipFile(stream), file.name))
    if file_format is None:
        raise ConfigError(
            f"Cannot infer the input format from the extension of {file.name}. Use one of "
            f"{', '.join(FORMATS_BY_SUFFIX)}, or set `format`."
        )
    return file_format

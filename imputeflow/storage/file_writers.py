"""Select the writer for an output's format, and write single files or partitioned directories."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO, Protocol
from urllib.parse import quote

import polars as pl

from imputeflow.config.file_options import (
    FORMATS_BY_SUFFIX,
    FileFormat,
    infer_compression,
    infer_file_format,
    strip_compression_suffix,
)
from imputeflow.config.locations import STDIO_PATH, OutputConfig
from imputeflow.errors import ConfigError, DataError, format_suggestion
from imputeflow.storage.compression import open_compressed
from imputeflow.storage.paths import COPY_BUFFER_BYTES, StoragePath
from imputeflow.storage.source_batch import RowIndices, SourceBatch
from imputeflow.storage.sources.file_listing import HIVE_NULL_PARTITION

_TEXT_FORMATS = ("csv", "jsonl")
_READ_ONLY_WORKBOOK_SUFFIXES = (".xls", ".xlsm", ".xlsb", ".ods")
_MAX_OPEN_FILES = 100
_MAX_FILE_BYTES = 500_000_000
"""In-memory size of the rows after which a new file is started. Object stores limit file size."""


class BatchWriter(Protocol):
    """Appends batches to one output."""

    def write(
        self,
        filled_frame: pl.DataFrame,
        source_batch: SourceBatch | None,
        row_indices: RowIndices = None,
        /,
    ) -> None:
        """Append `filled_frame`, preserving the types and formatting of `source_batch`."""


class ClosableBatchWriter(BatchWriter, Protocol):
    """A writer whose output is complete only after `close`."""

    def close(self) -> None: ...


def resolve_output_format(output: OutputConfig) -> FileFormat:
    """Return the file format of `output`, or raise `ConfigError` if it cannot be written."""
    path = output.path or ""
    if output.is_directory:
        directory_format = output.format or infer_file_format(path) or "parquet"
        if directory_format == "excel":
            raise ConfigError(
                f"{path} is a directory output, which does not support Excel. Use a file path."
            )
        return directory_format
    file_format = output.format or ("csv" if path == STDIO_PATH else infer_file_format(path))
    if not file_format:
        raise ConfigError(
            f"Cannot infer the output format from the extension of {path}. Use one of "
            f"{', '.join(FORMATS_BY_SUFFIX)}, append / for a directory, or set `format`."
        )
    compression = infer_compression(path)
    if compression and (compression == "zip" or file_format not in _TEXT_FORMATS):
        raise ConfigError(
            f"Cannot write {path}: compression is supported only for CSV and JSON Lines, as .gz, "
            ".bz2, .xz or .zst."
        )
    if not output.format and strip_compression_suffix(path).lower().endswith(".json"):
        raise ConfigError(
            f"{path} would contain JSON Lines, which is not valid JSON. Use the extension .jsonl."
        )
    if path.lower().endswith(_READ_ONLY_WORKBOOK_SUFFIXES):
        raise ConfigError(f"Cannot write {path}: this workbook format is read-only. Use .xlsx.")
    return file_format


@contextmanager
def open_file_writer(
    stream: BinaryIO, output: OutputConfig, *, is_first_part: bool
) -> Iterator[BatchWriter]:
    """Yield a writer for the format of `output`, and close `stream` on exit.

    If `is_first_part` is false, the content will be appended to another part, so a CSV writer
    omits the header and the byte order mark.
    """
    file_format = resolve_output_format(output)
    name = output.display_name
    compression = None if output.is_directory else infer_compression(name)
    with stream, open_compressed(stream, compression) as compressed_stream:
        if file_format == "csv":
            from imputeflow.storage.csv.writer import CsvWriter

            csv_name = strip_compression_suffix(name)
            yield CsvWriter(compressed_stream, csv_name, output, is_first_part=is_first_part)
            return
        writer: ClosableBatchWriter
        if file_format == "excel":
            from imputeflow.storage.excel.writer import ExcelWriter

            writer = ExcelWriter(compressed_stream, name, output)
        elif file_format == "jsonl":
            from imputeflow.storage.json_lines import JsonLinesWriter

            writer = JsonLinesWriter(compressed_stream, name)
        else:
            from imputeflow.storage.arrow.writer import IpcFileWriter, ParquetWriter

            writer_class = ParquetWriter if file_format == "parquet" else IpcFileWriter
            writer = writer_class(compressed_stream, name)
        with close_on_exit(writer):
            yield writer


@contextmanager
def close_on_exit(writer: ClosableBatchWriter) -> Iterator[None]:
    """Close `writer` on exit. An error in `close` never masks an exception from the block."""
    try:
        yield
    except BaseException:
        with suppress(Exception):
            writer.close()
        raise
    writer.close()


def concatenate_parts(
    part_paths: list[StoragePath], stream: BinaryIO, output: OutputConfig
) -> None:
    """Write the separately staged parts of `output` to `stream` as one file."""
    file_format = resolve_output_format(output)
    if file_format == "excel":
        raise ConfigError(
            f"{output.display_name} is an Excel file, which several workers cannot write. "
            "Use Parquet output."
        )
    if file_format in _TEXT_FORMATS:
        for part_path in part_paths:
            with part_path.open_for_reading() as part_stream:
                shutil.copyfileobj(part_stream, stream, COPY_BUFFER_BYTES)
    else:
        from imputeflow.storage.arrow.writer import concatenate_arrow_files

        concatenate_arrow_files(part_paths, stream, file_format, output.display_name)


@dataclass
class _OpenFile:
    writer: BatchWriter
    exit_stack: ExitStack
    estimated_bytes: int = 0


class DirectoryWriter:
    """Writes one part of a directory output, Hive-partitioned by `output.partition_by`.

    Partition columns are encoded in `column=value` subdirectories and omitted from the files.
    `open_stream` creates a file, given its index in `relative_paths`.

    Attributes
    ----------
    relative_paths : list of str
        The path in the output directory of each file created so far.
    """

    def __init__(
        self, open_stream: Callable[[int], BinaryIO], output: OutputConfig, part_index: int
    ) -> None:
        self._open_stream = open_stream
        self._output = output
        self._part_index = part_index
        self._open_files: dict[str, _OpenFile] = {}  # By subdirectory, oldest first.
        self._empty_batch: tuple[pl.DataFrame, SourceBatch | None] | None = None
        self.relative_paths: list[str] = []

    def write(
        self,
        filled_frame: pl.DataFrame,
        source_batch: SourceBatch | None,
        row_indices: RowIndices = None,
    ) -> None:
        """Append each row of `filled_frame` to the current file of its partition."""
        partition_columns = list(self._output.partition_by)
        if filled_frame.is_empty():
            self._empty_batch = filled_frame, source_batch
            return
        if not partition_columns:
            self._write_to_subdirectory("", filled_frame, source_batch, row_indices)
            return
        _validate_partition_columns(filled_frame, partition_columns)
        if row_indices is None:
            source_indices = pl.int_range(len(filled_frame), eager=True)
        else:
            source_indices = pl.Series(row_indices)
        non_partition_frame = filled_frame.drop(partition_columns)
        for subdirectory, indices in _group_by_partition(filled_frame, partition_columns):
            self._write_to_subdirectory(
                subdirectory,
                non_partition_frame[indices],
                source_batch,
                source_indices.gather(indices),
            )

    def close(self) -> None:
        """Close all open files."""
        if not self.relative_paths and self._empty_batch and self._part_index == 0:
            # Write one file without rows, so that readers can still determine the schema.
            self._write_to_subdirectory("", *self._empty_batch, pl.Series(dtype=pl.Int64))
        with ExitStack() as exit_stack:
            for file in self._open_files.values():
                exit_stack.push(file.exit_stack)

    def _write_to_subdirectory(
        self,
        subdirectory: str,
        frame: pl.DataFrame,
        source_batch: SourceBatch | None,
        row_indices: RowIndices,
    ) -> None:
        file = self._open_files.get(subdirectory)
        if file is not None and file.estimated_bytes > _MAX_FILE_BYTES:
            self._close_file(subdirectory)
            file = None
        if file is None:
            file = self._open_file(subdirectory)
        file.estimated_bytes += int(frame.estimated_size())
        file.writer.write(frame, source_batch, row_indices)

    def _open_file(self, subdirectory: str) -> _OpenFile:
        if len(self._open_files) == _MAX_OPEN_FILES:
            oldest_subdirectory = next(iter(self._open_files))
            self._close_file(oldest_subdirectory)
        extension = resolve_output_format(self._output)
        file_index = len(self.relative_paths)
        relative_path = f"{subdirectory}part-{self._part_index:05}-{file_index:05}.{extension}"
        self.relative_paths.append(relative_path)
        stream = self._open_stream(file_index)
        exit_stack = ExitStack()
        writer = exit_stack.enter_context(
            open_file_writer(stream, self._output, is_first_part=True)
        )
        self._open_files[subdirectory] = _OpenFile(writer, exit_stack)
        return self._open_files[subdirectory]

    def _close_file(self, subdirectory: str) -> None:
        self._open_files.pop(subdirectory).exit_stack.close()


def _validate_partition_columns(frame: pl.DataFrame, partition_columns: list[str]) -> None:
    for name in partition_columns:
        if name not in frame:
            raise ConfigError(
                f"partition_by: there is no column {name!r}. "
                f"{format_suggestion(name, frame.columns)}"
            )
        dtype = frame[name].dtype
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise DataError(
                f"partition_by: column {name!r} has dtype {dtype}, which cannot be encoded in a "
                "directory name. Partition by another column."
            )
    if set(partition_columns) == set(frame.columns):
        raise ConfigError(
            "partition_by lists every column, so the files would have none. List fewer columns."
        )


def _group_by_partition(
    frame: pl.DataFrame, partition_columns: list[str]
) -> Iterator[tuple[str, pl.Series]]:
    """Yield the subdirectory and row indices of each partition, in order of first occurrence."""
    # Positional aliases cannot collide with the name of the index column.
    keys = frame.select(
        pl.col(name).cast(pl.String).alias(str(index))
        for index, name in enumerate(partition_columns)
    )
    groups = keys.with_row_index("row").group_by(keys.columns, maintain_order=True).agg("row")
    for values, row_indices in zip(groups.drop("row").iter_rows(), groups["row"], strict=True):
        yield "".join(map(_format_partition_directory, partition_columns, values)), row_indices


def _format_partition_directory(column_name: str, value: str | None) -> str:
    # Escape dots too, because readers skip directories whose names start with one.
    encoded_name = quote(column_name, safe="").replace(".", "%2E")
    encoded_value = HIVE_NULL_PARTITION if value is None else quote(value, safe="")
    return f"{encoded_name}={encoded_value}/"

"""Reads Parquet or Arrow IPC files as one table, in blocks that can be read independently."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from imputeflow.config.file_options import FileFormat
from imputeflow.config.locations import InputConfig
from imputeflow.errors import ConfigError, DataError, mark_data
from imputeflow.kernels.thread_pool import map_in_threads
from imputeflow.storage.arrow.conversion import ArrowBatch, convert_to_polars_series, is_opaque_type
from imputeflow.storage.arrow.field_metadata import FieldMetadata, strip_field_metadata
from imputeflow.storage.diagnostics import format_truncated_list
from imputeflow.storage.inference.na_values import (
    get_column_na_values,
    replace_na_values_with_null,
    validate_na_value_columns,
)
from imputeflow.storage.io_errors import is_storage_error
from imputeflow.storage.paths import LocalPath
from imputeflow.storage.source_batch import rebatch_tables, validate_source_column_names
from imputeflow.storage.sources.file_listing import InputFile
from imputeflow.storage.sources.input_resolution import ResolvedInput

_BUFFER_BYTES = 1 << 20
_MAX_CONCURRENT_OPENS = 8


class ArrowFile:
    """One Parquet or Arrow IPC file. Its blocks are its row groups or record batches."""

    def __init__(self, file: InputFile, file_format: FileFormat) -> None:
        if file.compression:
            raise ConfigError(
                f"{file.name} is compressed, but this format needs random access. Decompress it."
            )
        self._file, self._format = file, file_format
        self.name = file.name
        self._int96_unit = "us"
        if file_format == "parquet":
            self._select_int96_unit()
        with self._open_reader() as reader:
            if isinstance(reader, pq.ParquetFile):
                row_groups = map(reader.metadata.row_group, range(reader.num_row_groups))
                self.schema = reader.schema_arrow
                self.block_row_counts = [group.num_rows for group in row_groups]
            elif isinstance(reader, pa.RecordBatchFileReader):
                batches = map(reader.get_batch, range(reader.num_record_batches))
                self.schema = reader.schema
                self.block_row_counts = [len(batch) for batch in batches]
            else:
                self.schema, self.block_row_counts = reader.schema, [sum(map(len, reader))]

    def read_blocks(self, block_indices: Sequence[int], batch_size: int) -> Iterator[pa.Table]:
        """Yield the blocks in order, in tables of `batch_size` rows where the format allows it."""
        with self._open_reader() as reader:
            for block_index in block_indices:
                if isinstance(reader, pq.ParquetFile):
                    batches = reader.iter_batches(batch_size, row_groups=[block_index])
                elif isinstance(reader, pa.RecordBatchFileReader):
                    batches = [reader.get_batch(block_index)]
                else:
                    batches = reader
                for batch in batches:
                    # Dereferencing a corrupt offset would crash the process.
                    batch.validate(full=self._format == "arrow")
                    yield pa.Table.from_batches([batch])

    def _select_int96_unit(self) -> None:
        """Switch to nanoseconds if the INT96 timestamps need them.

        No Arrow unit holds all such values. Arrow silently truncates them to microseconds, or lets
        nanoseconds overflow outside the years 1677 to 2262.
        """
        with self._open_reader() as microsecond_reader:
            leaves = microsecond_reader.schema
            paths = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
            if not paths:
                return
            self._int96_unit = "ns"
            has_nanoseconds = has_overflow = False
            with self._open_reader() as nanosecond_reader:
                for microseconds, nanoseconds in zip(
                    microsecond_reader.iter_batches(columns=paths),
                    nanosecond_reader.iter_batches(columns=paths),
                    strict=True,
                ):
                    # The unsafe cast overflows exactly as the reader does.
                    has_nanoseconds |= (
                        microseconds.cast(nanoseconds.schema, safe=False) != nanoseconds
                    )
                    try:
                        microseconds.cast(nanoseconds.schema)
                    except pa.ArrowInvalid:
                        has_overflow = True
        if has_nanoseconds and has_overflow:
            raise DataError(
                f"The INT96 timestamps in {format_truncated_list(paths)} of {self.name} have both "
                "nanoseconds and years outside 1677 to 2262, which no Arrow type holds. Export "
                "them in microseconds, or as text."
            )
        self._int96_unit = "ns" if has_nanoseconds else "us"

    @contextmanager
    def _open_reader(
        self,
    ) -> Iterator[pq.ParquetFile | pa.RecordBatchFileReader | pa.RecordBatchStreamReader]:
        try:
            with self._file.open_raw_stream() as raw_stream:
                is_local = isinstance(self._file.storage_path, LocalPath)
                with pa.OSFile(self._file.storage_path.path) if is_local else raw_stream as stream:
                    yield self._create_reader(stream, is_local)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, OSError) and is_storage_error(error):
                raise
            raise DataError(
                f"{self.name} cannot be read as {self._format.title()}: "
                f"{str(error).strip().rstrip('.')}. Export it again or, if it has another format, "
                "give it that extension."
            ) from None

    def _create_reader(
        self, stream: BinaryIO, is_local: bool
    ) -> pq.ParquetFile | pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
        if self._format == "parquet":
            # Buffering bounds memory use for large row groups. Each remote refill is one request.
            return pq.ParquetFile(
                stream,
                buffer_size=_BUFFER_BYTES if is_local else 8 * _BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit=self._int96_unit,
                page_checksum_verification=True,
            )
        has_footer = stream.read(6) == b"ARROW1"
        stream.seek(0)
        return pa.ipc.open_file(stream) if has_footer else pa.ipc.open_stream(stream)


class ArrowReader:
    """The `FormatReader` of Parquet and Arrow IPC files. Each nonempty block is one part."""

    def __init__(self, resolved_input: ResolvedInput, input_config: InputConfig) -> None:
        self._input_config = input_config
        self._files = map_in_threads(
            lambda file: ArrowFile(file, resolved_input.format),
            resolved_input.files,
            _MAX_CONCURRENT_OPENS,
        )
        self._parts = [
            (file_index, block_index, row_count)
            for file_index, file in enumerate(self._files)
            for block_index, row_count in enumerate(file.block_row_counts)
            if row_count
        ]
        self.part_file_indices = [file_index for file_index, _, _ in self._parts]
        self.part_row_counts = [row_count for _, _, row_count in self._parts]
        schema = _unify_schemas(
            [file for file in self._files if any(file.block_row_counts)] or self._files[:1]
        )
        # Field metadata is written into SQL, so it is trusted only in a snapshot.
        self._arrow_schema = schema if resolved_input.is_snapshot else strip_field_metadata(schema)
        if input_config.missing:
            columns = (column.with_nullable(True) for column in self._arrow_schema)
            self._arrow_schema = pa.schema(columns, schema.metadata)
        validate_na_value_columns(input_config, schema.names, input_config.display_name)
        metadata = {column.name: FieldMetadata.from_field(column) for column in self._arrow_schema}
        self._text_formats = {
            name: entry.text_format for name, entry in metadata.items() if entry.text_format
        }
        index_columns = _get_pandas_index_columns(schema)
        self.non_data_columns = tuple(
            column.name
            for column in schema
            if metadata[column.name].opaque
            or is_opaque_type(column.type)
            or column.name in index_columns
        )
        empty_batch = self._build_batch(pa.Table.from_batches([], self._arrow_schema))
        self.schema, self.date_formats = empty_batch.frame.schema, empty_batch.date_formats

    def iter_batches(self, batch_size: int, part_index: int | None = None) -> Iterator[ArrowBatch]:
        parts = self._parts if part_index is None else [self._parts[part_index]]
        tables = (
            self._cast_to_schema(table, self._files[file_index])
            for file_index, file_parts in groupby(parts, key=lambda part: part[0])
            for table in self._files[file_index].read_blocks(
                [block_index for _, block_index, _ in file_parts], batch_size
            )
        )
        return map(self._build_batch, rebatch_tables(tables, batch_size, pa.concat_tables))

    def _cast_to_schema(self, table: pa.Table, file: ArrowFile) -> pa.Table:
        try:
            return table.select(self._arrow_schema.names).cast(self._arrow_schema)
        except (pa.ArrowException, ValueError) as error:
            raise DataError(
                f"{file.name} cannot be cast to the types of the other files ({mark_data(error)}). "
                "Write all files with the same types."
            ) from None

    def _build_batch(self, table: pa.Table) -> ArrowBatch:
        frame = pl.DataFrame(
            {name: self._convert_column(table, name) for name in table.column_names}
        )
        return ArrowBatch(frame, self.non_data_columns, table, self._text_formats)

    def _convert_column(self, table: pa.Table, name: str) -> pl.Series:
        try:
            column = convert_to_polars_series(name, table[name])
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException):
            raise DataError(
                f"The column {name!r} of {self._input_config.display_name} has the type "
                f"{table[name].type}, which cannot be read. Export it as another type."
            ) from None
        if name in self._text_formats:
            column = self._text_formats[name].parse_text(column)
        return replace_na_values_with_null(
            column, get_column_na_values(self._input_config.missing, name)
        )


def _unify_schemas(files: list[ArrowFile]) -> pa.Schema:
    first_file = files[0]
    validate_source_column_names(first_file.schema.names, first_file.name)
    schema = first_file.schema
    for file in files[1:]:
        if unmatched_names := sorted(set(file.schema.names) ^ set(schema.names)):
            raise DataError(
                f"{file.name} and {first_file.name} do not have the same columns: only one has "
                f"{format_truncated_list(unmatched_names)}. Exclude the file that is not part of "
                "the table."
            )
        if not file.schema.equals(schema):
            schema = pa.schema(
                [_unify_field(column, file, first_file) for column in schema], schema.metadata
            )
    if len(files) > 1 and not schema.equals(first_file.schema):
        # With the metadata, pandas would restore the first file's dtypes.
        return schema.remove_metadata()
    return schema


def _unify_field(column: pa.Field, file: ArrowFile, first_file: ArrowFile) -> pa.Field:
    """Promote to a common type: pandas writes integers as floats in a file that has nulls."""
    pair = [column, file.schema.field(column.name)]
    if sum(pa.types.is_dictionary(member.type) for member in pair) == 1:
        pair = [member.with_type(_get_value_type(member.type)) for member in pair]
    try:
        schemas = [pa.schema([member]) for member in pair]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        raise DataError(
            f"The column {column.name!r} is {pair[1].type} in {file.name}, but {pair[0].type} in "
            f"{first_file.name} or another preceding file. Write all files with the same types."
        ) from None


def _get_value_type(arrow_type: pa.DataType) -> pa.DataType:
    return arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type


def _get_pandas_index_columns(schema: pa.Schema) -> list[object]:
    try:
        return list(schema.pandas_metadata["index_columns"])
    except (ValueError, KeyError, TypeError):
        return []

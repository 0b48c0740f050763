"""Write Parquet and Arrow IPC, one batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO, BinaryIO, TypeAlias

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from imputeflow.config.file_options import FileFormat
from imputeflow.errors import DataError, mark_data
from imputeflow.storage.arrow.conversion import convert_to_arrow_table, encode_dictionary_array
from imputeflow.storage.arrow.field_metadata import strip_field_metadata
from imputeflow.storage.paths import StoragePath
from imputeflow.storage.source_batch import RowIndices, SourceBatch

_TableWriter: TypeAlias = "pq.ParquetWriter | pa.RecordBatchFileWriter | pa.RecordBatchStreamWriter"

_MAX_ROWS_PER_BLOCK = 250_000
"""Below Arrow's default, because a row group or record batch is the unit of parallel reading."""


class ArrowWriter(ABC):
    """Base of the `BatchWriter`s of Arrow formats. The first batch determines the types."""

    preserve_text_formats = False

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream, self._name = stream, name
        self._schema: pa.Schema | None = None
        self._writer: _TableWriter | None = None

    def write(
        self,
        filled_frame: pl.DataFrame,
        source_batch: SourceBatch | None,
        row_indices: RowIndices = None,
    ) -> None:
        self.append_table(
            convert_to_arrow_table(
                filled_frame,
                source_batch,
                row_indices,
                preserve_text_formats=self.preserve_text_formats,
            )
        )

    def append_table(self, batch: pa.Table) -> None:
        try:
            if self._schema is None:
                self._schema = self._get_output_schema(batch.schema)
                self._writer = self._open_writer(self._schema)
            self._write_table(batch.cast(self._schema))
        except (pa.ArrowException, ValueError) as error:
            raise DataError(
                f"Cannot write {self._name}: {mark_data(str(error).rstrip('.'))}. Give the column "
                "a dtype in the schema, or choose another format."
            ) from None

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _get_output_schema(self, schema: pa.Schema) -> pa.Schema:
        return strip_field_metadata(schema)

    def _write_table(self, batch: pa.Table) -> None:
        assert self._writer is not None
        self._writer.write_table(batch, _MAX_ROWS_PER_BLOCK)

    @abstractmethod
    def _open_writer(self, schema: pa.Schema) -> _TableWriter: ...


class ParquetWriter(ArrowWriter):
    def _open_writer(self, schema: pa.Schema) -> _TableWriter:
        # Floats rarely repeat, and dictionary-encoding them would dominate the write time.
        dictionary_columns = [
            column.name for column in schema if not pa.types.is_floating(column.type)
        ]
        return pq.ParquetWriter(
            self._stream,
            schema,
            compression="zstd",
            use_dictionary=dictionary_columns,
            write_page_checksum=True,
        )


class IpcStreamWriter(ArrowWriter):
    """Writes Arrow's streaming format with the field metadata, which a database load needs."""

    def __init__(self, stream: BinaryIO, name: str, *, preserve_text_formats: bool = False) -> None:
        super().__init__(stream, name)
        self.preserve_text_formats = preserve_text_formats

    def _get_output_schema(self, schema: pa.Schema) -> pa.Schema:
        return schema

    def _open_writer(self, schema: pa.Schema) -> _TableWriter:
        return pa.ipc.new_stream(self._stream, schema)


class IpcFileWriter(ArrowWriter):
    """Writes Arrow's file format.

    It allows one dictionary per column, so batches with dictionary columns are spilled to a
    temporary file and re-encoded on `close`.
    """

    _spill_file: IO[bytes] | None = None

    def _open_writer(self, schema: pa.Schema) -> _TableWriter:
        self._dictionaries: dict[str, list[pa.Array]] = {
            column.name: [] for column in schema if pa.types.is_dictionary(column.type)
        }
        if not self._dictionaries:
            return pa.ipc.new_file(self._stream, schema)
        self._spill_file = TemporaryFile()  # noqa: SIM115 (closed in `close`)
        return pa.ipc.new_stream(self._spill_file, schema)

    def _write_table(self, batch: pa.Table) -> None:
        for name, dictionaries in self._dictionaries.items():
            if all_dictionaries := [
                *dictionaries,
                *(chunk.dictionary for chunk in batch[name].chunks),
            ]:
                dictionaries[:] = [pc.unique(pa.concat_arrays(all_dictionaries))]
        super()._write_table(batch)

    def close(self) -> None:
        super().close()
        if self._spill_file is None:
            return
        with self._spill_file, pa.ipc.new_file(self._stream, self._schema) as writer:
            self._spill_file.seek(0)
            for batch in pa.ipc.open_stream(self._spill_file):
                columns = [
                    encode_dictionary_array(column, self._dictionaries[name], column.type)
                    if name in self._dictionaries
                    else column
                    for name, column in zip(batch.column_names, batch.columns, strict=True)
                ]
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=self._schema))


def concatenate_arrow_files(
    paths: list[StoragePath], stream: BinaryIO, file_format: FileFormat, name: str
) -> None:
    """Write the rows of the files at `paths` to `stream` as one file."""
    writer = (ParquetWriter if file_format == "parquet" else IpcFileWriter)(stream, name)
    try:
        for path in paths:
            with path.open_for_reading() as file:
                for block in _iter_blocks(file, file_format):
                    writer.append_table(block)
    finally:
        writer.close()


def _iter_blocks(file: BinaryIO, file_format: FileFormat) -> Iterator[pa.Table]:
    if file_format == "parquet":
        reader = pq.ParquetFile(file)
        schema = reader.schema_arrow
        blocks = map(reader.read_row_group, range(reader.num_row_groups))
    else:
        ipc_reader = pa.ipc.open_file(file)
        batches = map(ipc_reader.get_batch, range(ipc_reader.num_record_batches))
        schema, blocks = ipc_reader.schema, map(pa.table, batches)
    yield next(blocks, pa.Table.from_batches([], schema))
    yield from blocks

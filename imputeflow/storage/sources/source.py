"""Read an input table at once, in batches, or by partition.

A format reader divides its files into parts: row ranges that can be read independently, such as
Parquet row groups. A partition is a sequence of consecutive parts that is assigned to one worker.
"""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from typing import Protocol, cast

import polars as pl
from pydantic import BaseModel

from imputeflow.config.connections import Connections
from imputeflow.config.locations import FileLocation, InputConfig
from imputeflow.errors import ConfigError, NoInputError
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.inference.na_values import warn_about_likely_sentinels
from imputeflow.storage.io_errors import translate_read_errors
from imputeflow.storage.source_batch import (
    ByteSource,
    ColumnHintsProvider,
    SourceBatch,
    validate_source_column_names,
)
from imputeflow.storage.sources.hive_partitions import HivePartitionColumns
from imputeflow.storage.sources.input_resolution import ResolvedInput, resolve_input


class SourcePartition(BaseModel, frozen=True):
    """Consecutive rows that one worker can read independently."""

    partition_index: int
    first_row_number: int
    row_count: int
    part_range: tuple[int, int]
    """The half-open range of the reader's part indices."""


class FormatReader(Protocol):
    """Reads the files of one format. See `SourceBatch` for the column metadata."""

    @property
    def schema(self) -> pl.Schema: ...
    @property
    def non_data_columns(self) -> tuple[str, ...]: ...
    @property
    def date_formats(self) -> dict[str, str]: ...
    @property
    def part_row_counts(self) -> list[int]: ...
    @property
    def part_file_indices(self) -> list[int]:
        """For each part, the index of the file that contains it."""

    def iter_batches(self, batch_size: int, part_index: int | None = None) -> Iterator[SourceBatch]:
        """Yield the rows of one part, or of all parts if `part_index` is None."""


class Source:
    """An open input. Every pass returns the same rows, in the same order, with the same dtypes.

    Attributes
    ----------
    name : str
        The name shown in messages.
    row_count : int
    schema : polars.Schema
        The columns of the files, followed by any Hive partition columns.
    non_data_columns, date_formats
        See `SourceBatch`.
    input_state : InputState
        The input files as they were when they were listed.
    """

    def __init__(
        self,
        name: str,
        resolved_input: ResolvedInput,
        reader: FormatReader,
        diagnostics: ReaderDiagnostics,
    ) -> None:
        self._resolved_input = resolved_input
        self._reader = reader
        self._diagnostics = diagnostics
        self._has_checked_sentinels = False
        self._part_offsets = [0, *accumulate(reader.part_row_counts)]
        part_files = [resolved_input.files[index] for index in reader.part_file_indices]
        self._hive_columns = HivePartitionColumns(part_files, self._part_offsets, reader.schema)

        self.name = name
        self.input_state = replace(
            resolved_input.state, has_skipped_text=diagnostics.has_skipped_text
        )
        self.row_count = self._part_offsets[-1]
        self.schema = pl.Schema({**reader.schema, **self._hive_columns.schema})
        self.non_data_columns = reader.non_data_columns
        self.date_formats = reader.date_formats
        validate_source_column_names(self.schema.names(), name)
        if not self.row_count:
            raise NoInputError(f"{name} has no rows. Check the step that wrote it.")

    def read_all(self) -> SourceBatch:
        """Return all rows as one batch."""
        (batch,) = self.iter_batches(self.row_count)
        return batch

    def iter_batches(
        self, batch_size: int, partition: SourcePartition | None = None
    ) -> Iterator[SourceBatch]:
        """Yield the table, or one `partition` of it, in batches of at most `batch_size` rows.

        An Excel worksheet is always one batch.
        """
        first_row_number = partition.first_row_number if partition else 0
        part_indices = range(*partition.part_range) if partition else [None]
        with translate_read_errors(self.name, self._resolved_input.files[0].storage_path.secrets):
            for part_index in part_indices:
                for batch in self._reader.iter_batches(batch_size, part_index):
                    if not self._has_checked_sentinels:
                        self._has_checked_sentinels = True
                        warn_about_likely_sentinels(batch.frame, self._diagnostics)
                    yield self._hive_columns.append_to_batch(batch, first_row_number)
                    first_row_number += len(batch.frame)

    def plan_partitions(self, target_row_count: int) -> list[SourcePartition]:
        """Group the parts into partitions of at least `target_row_count` rows, except the last."""
        partitions: list[SourcePartition] = []
        part_count = len(self._part_offsets) - 1
        start_index = 0
        for end_index in range(1, part_count + 1):
            first_row_number = self._part_offsets[start_index]
            row_count = self._part_offsets[end_index] - first_row_number
            if row_count >= target_row_count or end_index == part_count:
                partitions.append(
                    SourcePartition(
                        partition_index=len(partitions),
                        first_row_number=first_row_number,
                        row_count=row_count,
                        part_range=(start_index, end_index),
                    )
                )
                start_index = end_index
        return partitions

    def serialize_reader_state(self) -> bytes | None:
        """Return the result of scanning CSV files, so that other workers can skip the scan.

        The state contains no credentials. Other formats need no scan, and return None.
        """
        if self._resolved_input.format != "csv":
            return None
        return _pickle_reader(self._reader, self._resolved_input.byte_sources)


@contextmanager
def open_source(
    input_config: InputConfig,
    hints_provider: ColumnHintsProvider,
    diagnostics: ReaderDiagnostics,
    connections: Connections | None = None,
    work_directory: FileLocation | None = None,
    reader_state: bytes | None = None,
) -> Iterator[Source]:
    """Open an input, and delete any temporary copies of it on exit.

    Parameters
    ----------
    input_config : InputConfig
    hints_provider : callable
        Returns parsing hints for the input's column names.
    diagnostics : ReaderDiagnostics
        Receives the reader's notes and warnings.
    connections : mapping of str to Connection, optional
        Credentials by `conn_id`.
    work_directory : FileLocation, optional
        A directory private to one run. All processes that pass it read the same rows, or fail.
    reader_state : bytes, optional
        The result of `Source.serialize_reader_state` earlier in the same run, with the same
        `work_directory`. It is unpickled, so it must be trusted.

    Raises
    ------
    NoInputError
        If the input does not exist or has no rows.
    """
    name = input_config.display_name
    with resolve_input(
        input_config, hints_provider, diagnostics, connections, work_directory
    ) as resolved_input:
        with translate_read_errors(name, resolved_input.files[0].storage_path.secrets):
            if reader_state:
                reader = _unpickle_reader(reader_state, resolved_input.byte_sources)
            else:
                reader = _create_reader(resolved_input, input_config, hints_provider, diagnostics)
        yield Source(name, resolved_input, reader, diagnostics)


class _SingleBatchReader:
    """A `FormatReader` for a table that is already in memory. It ignores `batch_size`."""

    def __init__(self, batch: SourceBatch) -> None:
        self._batch = batch
        self.schema = batch.frame.schema
        self.non_data_columns = batch.non_data_columns
        self.date_formats = batch.date_formats
        self.part_row_counts = [len(batch.frame)]
        self.part_file_indices = [0]

    def iter_batches(self, batch_size: int, part_index: int | None = None) -> Iterator[SourceBatch]:
        yield self._batch


def _create_reader(
    resolved_input: ResolvedInput,
    input_config: InputConfig,
    hints_provider: ColumnHintsProvider,
    diagnostics: ReaderDiagnostics,
) -> FormatReader:
    byte_sources = resolved_input.byte_sources
    if resolved_input.format == "csv":
        from imputeflow.storage.csv.reader import CsvReader

        return CsvReader(byte_sources, input_config, hints_provider, diagnostics)
    if resolved_input.format == "excel":
        from imputeflow.storage.excel.reader import read_excel

        if len(byte_sources) > 1:
            raise ConfigError(
                f"{input_config.display_name} matches {len(byte_sources)} workbooks, expected 1. "
                "Set the input path to one of them."
            )
        batch = read_excel(byte_sources[0], input_config, hints_provider, diagnostics)
        return _SingleBatchReader(batch)
    from imputeflow.storage.arrow.reader import ArrowReader

    return ArrowReader(resolved_input, input_config)


def _pickle_reader(reader: FormatReader, byte_sources: list[ByteSource]) -> bytes:
    """Pickle `reader`, replacing each byte source, which may hold credentials, by its index."""
    indices_by_id = {id(byte_source): index for index, byte_source in enumerate(byte_sources)}

    class ReaderPickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return indices_by_id.get(id(value))

    buffer = io.BytesIO()
    ReaderPickler(buffer).dump(reader)
    return buffer.getvalue()


def _unpickle_reader(reader_state: bytes, byte_sources: list[ByteSource]) -> FormatReader:
    class ReaderUnpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> ByteSource:
            return byte_sources[index]

    return cast(FormatReader, ReaderUnpickler(io.BytesIO(reader_state)).load())

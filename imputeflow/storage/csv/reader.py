"""Read CSV files as one table of typed columns, together with the original text of every cell.

A first pass validates every row and infers every column's type. The table can then be read whole,
in batches or part by part, with identical values.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import polars as pl

from imputeflow.config.file_options import ReadOptions
from imputeflow.errors import NoInputError, TransientError
from imputeflow.frames.name_hints import infer_name_hint
from imputeflow.storage.csv.block_reader import CsvFile, ReadCheckpoint, open_csv_file
from imputeflow.storage.csv.column_matching import align_column_names, get_named_columns
from imputeflow.storage.csv.row_validation import iter_validated_blocks
from imputeflow.storage.csv.threads import map_columns
from imputeflow.storage.diagnostics import ReaderDiagnostics, format_truncated_list
from imputeflow.storage.inference.column_statistics import BlockLocation, ColumnStatistics
from imputeflow.storage.inference.date_formats import DateFormat
from imputeflow.storage.inference.schema_dtypes import cast_to_dtype, select_lossless_dtypes
from imputeflow.storage.inference.type_inference import ColumnParser, TypeInferrer
from imputeflow.storage.source_batch import (
    ByteSource,
    ColumnHintsProvider,
    SourceBatch,
    rebatch_tables,
)

MAX_CACHED_BYTES = 64 << 20
"""Input up to this size is cached during the first pass, so that it is tokenized only once."""

_MAX_MULTIPLE_CHOICE_OPTIONS = 9


@dataclass(frozen=True)
class CsvBatch(SourceBatch):
    """A batch with the information that `CsvWriter` needs to preserve unchanged cells."""

    text_frame: pl.DataFrame
    """The unquoted text of each cell, after `merge_labels`. An empty cell may be null."""
    column_parsers: Mapping[str, ColumnParser]
    first_file: CsvFile
    """Provides the output's dialect and header."""

    @property
    def date_formats(self) -> dict[str, str]:
        return {
            name: parser.value_format.pattern
            for name, parser in self.column_parsers.items()
            if isinstance(parser.value_format, DateFormat)
        }


class _BlockSummary(NamedTuple):
    row_count: int
    checksum: int


@dataclass
class _CsvPart:
    """Consecutive blocks of one file that can be read without the blocks before them."""

    file_index: int
    file: CsvFile
    checkpoint: ReadCheckpoint
    block_summaries: list[_BlockSummary] = field(default_factory=list)
    cached_blocks: list[pl.DataFrame] = field(default_factory=list)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "cached_blocks": []}

    @property
    def row_count(self) -> int:
        return sum(summary.row_count for summary in self.block_summaries)

    def iter_text_frames(self) -> Iterator[pl.DataFrame]:
        if self.cached_blocks:
            yield from self.cached_blocks
            return
        with closing(self.file.iter_blocks(self.checkpoint)) as blocks:
            for summary in self.block_summaries:
                block = next(blocks, None)
                if block is None or block.checksum != summary.checksum:
                    raise TransientError(
                        f"{self.file.byte_source.name} changed while it was being read. Run again "
                        "once it is complete."
                    )
                text_frame, _ = self.file.parse_block(block)
                yield text_frame.head(summary.row_count)


class CsvReader:
    """Reads one or more CSV files as a single table. The constructor runs the first pass.

    Attributes
    ----------
    row_count : int
    schema : polars.Schema
    non_data_columns : tuple of str
        The columns to pass through: numbers and dates that do not parse, checkboxes and free text.
    date_formats : dict of str to str
        The strftime pattern of each date or time column.
    worksheet_row_numbers : list of int
        The one-based sheet row of each record. Empty unless the source is a worksheet.

    Raises
    ------
    NoInputError
        If the files have no data rows.
    DataError
        If a file is malformed or ambiguous.
    ConfigError
        If `options` do not match the files.
    SchemaError
        If a value cannot be parsed as the dtype that the schema declares.
    """

    def __init__(
        self,
        byte_sources: Sequence[ByteSource],
        options: ReadOptions,
        hints_provider: ColumnHintsProvider,
        diagnostics: ReaderDiagnostics,
    ) -> None:
        opened_files = [open_csv_file(source, options, diagnostics) for source in byte_sources]
        file_by_index = {index: file for index, file in enumerate(opened_files) if file}
        if not file_by_index:
            raise NoInputError(f"{byte_sources[0].name} is empty. Check the step that wrote it.")
        files = list(file_by_index.values())
        self._first_file = first_file = files[0]
        self._parts: list[_CsvPart] = []
        self.row_count = 0
        self.worksheet_row_numbers: list[int] = []

        separator = first_file.dialect.separator
        hints = align_column_names(files, options, hints_provider, diagnostics)
        statistics = {name: ColumnStatistics(name, options, hints[name]) for name in hints}
        self._scan_files(file_by_index, statistics, options, diagnostics)
        if not self.row_count:
            raise NoInputError(
                f"{first_file.byte_source.name} has no rows of data. Check the step that wrote it."
            )
        if not first_file.byte_source.is_worksheet:
            diagnostics.append(
                f"Read as {first_file.dialect.encoding} text separated by {separator!r}."
            )

        columns = _drop_empty_unnamed_columns(first_file, list(statistics.values()), diagnostics)
        self._parsers = TypeInferrer(
            columns, separator, first_file.layout.has_unquoted_na, diagnostics
        ).infer_parsers()
        self.non_data_columns = (
            *(name for name, parser in self._parsers.items() if parser.is_passthrough),
            *_find_checkbox_and_free_text_columns(first_file, columns, diagnostics),
        )
        self._schema_dtypes = select_lossless_dtypes(self._parsers, hints, self._iter_text_frames)
        batch = self._parse_batch(pl.DataFrame(schema=dict.fromkeys(self._parsers, pl.String)))
        self.schema, self.date_formats = batch.frame.schema, batch.date_formats

    @property
    def part_row_counts(self) -> list[int]:
        """The row count of each part. A file has one part per block if its stream is seekable."""
        return [part.row_count for part in self._parts]

    @property
    def part_file_indices(self) -> list[int]:
        """The index into `byte_sources` of each part."""
        return [part.file_index for part in self._parts]

    def read_all(self) -> CsvBatch:
        """Return the whole table as one batch."""
        return next(self.iter_batches(self.row_count))

    def iter_batches(self, batch_size: int, part_index: int | None = None) -> Iterator[CsvBatch]:
        """Yield one part, or all parts, in batches of at most `batch_size` rows."""
        text_frames = rebatch_tables(
            self._iter_text_frames(part_index), batch_size, partial(pl.concat, rechunk=False)
        )
        return map(self._parse_batch, text_frames)

    def _scan_files(
        self,
        file_by_index: dict[int, CsvFile],
        statistics: dict[str, ColumnStatistics],
        options: ReadOptions,
        diagnostics: ReaderDiagnostics,
    ) -> None:
        """Validate every block, update `statistics`, and divide the files into parts."""
        scanned_bytes = 0
        for file_index, file in file_by_index.items():
            for block_index, block in enumerate(iter_validated_blocks(file, options, diagnostics)):
                if block_index == 0 or (file.is_seekable and block.row_count):
                    self._parts.append(_CsvPart(file_index, file, block.checkpoint))
                current_part = self._parts[-1]
                current_part.block_summaries.append(_BlockSummary(block.row_count, block.checksum))
                location = BlockLocation(file.byte_source.name, block.line_numbers, self.row_count)
                _update_statistics(statistics, block.text_frame, location)
                if file.byte_source.is_worksheet:
                    self.worksheet_row_numbers += block.line_numbers.tolist()
                self.row_count += block.row_count
                if scanned_bytes <= MAX_CACHED_BYTES:
                    current_part.cached_blocks.append(block.text_frame)
                    scanned_bytes += block.size_bytes
                    if scanned_bytes > MAX_CACHED_BYTES:
                        for part in self._parts:
                            part.cached_blocks.clear()
        self._parts = [part for part in self._parts if part.row_count]

    def _iter_text_frames(self, part_index: int | None = None) -> Iterator[pl.DataFrame]:
        """Yield blocks in the table's column order, with nulls for a column that a file lacks."""
        parts = self._parts if part_index is None else [self._parts[part_index]]
        for part in parts:
            for text_frame in part.iter_text_frames():
                nulls = pl.Series(dtype=pl.String).clear(len(text_frame))
                yield pl.DataFrame(
                    {
                        name: parser.normalize_categories(
                            text_frame.get_column(name, default=nulls)
                        )
                        for name, parser in self._parsers.items()
                    }
                )

    def _parse_batch(self, text_frame: pl.DataFrame) -> CsvBatch:
        frame = pl.DataFrame(map_columns(self._parse_column, text_frame))
        return CsvBatch(frame, self.non_data_columns, text_frame, self._parsers, self._first_file)

    def _parse_column(self, text: pl.Series) -> pl.Series:
        values = self._parsers[text.name].parse_text(text).alias(text.name)
        dtype = self._schema_dtypes.get(text.name)
        return values if dtype is None else cast_to_dtype(values, dtype)


def _update_statistics(
    statistics: dict[str, ColumnStatistics], text_frame: pl.DataFrame, location: BlockLocation
) -> None:
    map_columns(lambda text: statistics[text.name].add_block(text, location), text_frame)


def _drop_empty_unnamed_columns(
    file: CsvFile, columns: list[ColumnStatistics], diagnostics: ReaderDiagnostics
) -> list[ColumnStatistics]:
    """Drop the extra columns that spreadsheets export for empty cells in their used range."""
    named_columns = get_named_columns(file)
    retained_columns = [
        column
        for column in columns
        if column.name in named_columns or column.na_candidate_counts[""] < column.row_count
    ]
    if dropped_count := len(columns) - len(retained_columns):
        diagnostics.append(f"Empty columns without a name were dropped: {dropped_count}.")
    return retained_columns


def _find_checkbox_and_free_text_columns(
    file: CsvFile, columns: list[ColumnStatistics], diagnostics: ReaderDiagnostics
) -> list[str]:
    """Return the checkbox and free-text columns, in which a blank is a valid response."""
    # A subheader is the second header row of a survey export, which names each answer option.
    subheaders = file.layout.subheaders[0].stripped_fields if file.layout.subheaders else []
    subheader_by_name = dict(zip(file.column_names, subheaders, strict=False))
    names = []
    for column in columns:
        subheader = subheader_by_name.get(column.name, "")
        categories = list(column.category_counts or ())
        is_open_question = infer_name_hint(subheader) in ("comment", "open_question")
        has_many_categories = len(categories) > _MAX_MULTIPLE_CHOICE_OPTIONS
        if categories == [subheader] or (is_open_question and has_many_categories):
            names.append(column.name)
    if names:
        diagnostics.append(
            "Passed through as tick boxes or open questions, in which a blank is an answer: "
            f"{format_truncated_list(names)}."
        )
    return names

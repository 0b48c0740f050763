"""Validate the field count of every record, and detect the footer rows that follow the table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from imputeflow.arrays import Ints
from imputeflow.config.file_options import ReadOptions
from imputeflow.errors import DataError, mark_data
from imputeflow.storage.csv.block_reader import (
    CsvFile,
    RawBlock,
    ReadCheckpoint,
    UnclosedQuoteError,
)
from imputeflow.storage.csv.tokenizer import RecordOffsets
from imputeflow.storage.diagnostics import ReaderDiagnostics

_MAX_FOOTER_ROWS = 30
_EXCERPT_LENGTH = 40
_TOTAL_PATTERN = re.compile(
    r"(?i)\s*((grand )?totals?|sum|summe|gesamt|totaal|totale|合计|合計)\W*"
)
_NO_LETTERS_PATTERN = re.compile(r"[\W\d]*")
_FOOTNOTE_PREFIX_PATTERN = re.compile(r"[*#†]|\w+:\s")
# The row count that psql and SQL Server print, a Markdown code fence, or an attribution.
_TRAILER_PATTERN = re.compile(r"(?is)\(\d+ rows?( affected)?\)|```|(sources?|notes?|quelle): .+")


class RaggedRow(NamedTuple):
    """A record with too many or too few fields."""

    line_number: int
    message: str


@dataclass(frozen=True)
class RecordBlock:
    """The non-blank records of one `RawBlock`, as string columns."""

    checkpoint: ReadCheckpoint
    checksum: int
    size_bytes: int
    text_frame: pl.DataFrame
    line_numbers: Ints
    preceding_blank_counts: Ints
    """For each record, the number of blank rows between the start of the data and the record."""
    first_ragged_row: RaggedRow | None
    """Its error is deferred, because the row may be part of the footer."""

    @property
    def row_count(self) -> int:
        return len(self.text_frame)

    def take_first_rows(self, row_count: int) -> Self:
        """Return the block truncated to `row_count` rows."""
        if row_count >= self.row_count:
            return self
        ragged_row = self.first_ragged_row
        if ragged_row and ragged_row.line_number >= self.line_numbers[row_count]:
            ragged_row = None
        return replace(
            self,
            text_frame=self.text_frame.head(row_count),
            line_numbers=self.line_numbers[:row_count],
            preceding_blank_counts=self.preceding_blank_counts[:row_count],
            first_ragged_row=ragged_row,
        )


def iter_validated_blocks(
    file: CsvFile, options: ReadOptions, diagnostics: ReaderDiagnostics
) -> Iterator[RecordBlock]:
    """Yield one `RecordBlock` for each of the file's blocks, without the footer rows.

    Raises `DataError` for a ragged row, invalid quoting or a row of totals.
    """
    # A block is buffered until enough rows follow it that it cannot contain part of the footer.
    lookahead_row_count = _MAX_FOOTER_ROWS + (options.skip_footer or 0)
    buffered_blocks: list[RecordBlock] = []
    for block in _iter_record_blocks(file, options, diagnostics):
        buffered_blocks.append(block)
        while _count_rows(buffered_blocks[1:]) > lookahead_row_count:
            _reject_ragged_row(buffered_blocks[0], file)
            yield buffered_blocks.pop(0)

    remaining_row_count = _count_rows(buffered_blocks)
    if file.layout.keeps_blank_rows:
        # Blank lines after the last value only end the file. pandas writes a missing value as "".
        cells = pl.concat(block.text_frame.to_series() for block in buffered_blocks)
        remaining_row_count = (
            max(cells.str.contains(r"^$|[^\s\x1a]").arg_true()[-1:], default=-1) + 1
        )
    blank_count = _count_rows(buffered_blocks) - remaining_row_count
    footer_row_count = options.skip_footer
    if footer_row_count is None and remaining_row_count and not file.layout.keeps_blank_rows:
        footer_row_count = _count_footer_rows(buffered_blocks, file, diagnostics)
    if footer_row_count:
        remaining_row_count -= footer_row_count
        diagnostics.has_skipped_text = True
    for block in buffered_blocks:
        data_block = block.take_first_rows(max(remaining_row_count, 0))
        remaining_row_count -= block.row_count
        blank_count = int(data_block.preceding_blank_counts.max(initial=blank_count))
        _reject_ragged_row(data_block, file)
        yield data_block
    if blank_count:
        diagnostics.add_warning(
            f"Rows without any value are not records, and were dropped: {blank_count:,}."
        )


def _count_rows(blocks: list[RecordBlock]) -> int:
    return sum(block.row_count for block in blocks)


def _iter_record_blocks(
    file: CsvFile, options: ReadOptions, diagnostics: ReaderDiagnostics
) -> Iterator[RecordBlock]:
    first_line_number = file.layout.data_line_number
    blank_count = 0
    try:
        for block in file.iter_blocks(ReadCheckpoint()):
            offsets = RecordOffsets.from_bytes(block.content, file.dialect.separator)
            text_frame, record_indices = file.parse_block(block)
            line_offsets = offsets.line_offsets
            if file.byte_source.is_worksheet:
                line_offsets = np.arange(len(line_offsets))
            line_numbers = first_line_number + line_offsets
            padded_counts = range(file.layout.min_field_count, file.layout.required_field_count)
            if np.isin(offsets.field_counts[record_indices], padded_counts).any():
                diagnostics.add_warning(
                    "Some rows have fewer fields than the header. Their last cells are missing."
                )
            yield RecordBlock(
                checkpoint=block.checkpoint,
                checksum=block.checksum,
                size_bytes=len(block.content),
                text_frame=text_frame,
                line_numbers=line_numbers[record_indices],
                preceding_blank_counts=blank_count + record_indices - np.arange(len(text_frame)),
                first_ragged_row=_find_first_ragged_row(
                    block, offsets, record_indices, line_numbers, file, options
                ),
            )
            first_line_number = int(line_numbers[-1])
            blank_count += len(offsets.end_offsets) - len(record_indices)
    except UnclosedQuoteError as error:
        raise DataError(
            f"{file.byte_source.name}:{first_line_number}: the quotes in "
            f"{mark_data(repr(str(error)))} do not enclose a whole field. Start and end the field "
            "with a quote, and double any inside."
        ) from None


def _find_first_ragged_row(
    block: RawBlock,
    offsets: RecordOffsets,
    non_blank_indices: Ints,
    line_numbers: Ints,
    file: CsvFile,
    options: ReadOptions,
) -> RaggedRow | None:
    layout = file.layout
    separator = file.dialect.separator
    field_counts = offsets.field_counts
    min_field_count = 0 if options.pad_rows else layout.min_field_count
    short_indices = non_blank_indices[field_counts[non_blank_indices] < min_field_count]
    long_index = offsets.find_first_overlong_record(block.content, separator, layout.column_count)
    if len(short_indices) and (long_index is None or short_indices[0] < long_index):
        index = int(short_indices[0])
        start = offsets.end_offsets[index - 1] + 1 if index else 0
        line = block.content[start : offsets.end_offsets[index]]
        excerpt = line[:_EXCERPT_LENGTH].decode(errors="ignore").strip()
        hint = (
            f"Complete the line, which starts {mark_data(repr(excerpt))}. If its last cells are "
            "missing values, pass --pad-rows (input.pad_rows)."
        )
    elif long_index is not None:
        index = long_index
        hint = (
            f"Quote any value that contains {separator!r}, or set --skip-lines (input.skip_lines)."
        )
    else:
        return None
    reference_line = layout.header.line_number if layout.header else layout.data_line_number
    return RaggedRow(
        int(line_numbers[index]),
        f"line {reference_line} has {layout.column_count} fields, this one {field_counts[index]}. "
        f"{hint} If the separator is not {separator!r}, set --separator (input.separator).",
    )


def _reject_ragged_row(block: RecordBlock, file: CsvFile) -> None:
    if ragged_row := block.first_ragged_row:
        raise DataError(f"{file.byte_source.name}:{ragged_row.line_number}: {ragged_row.message}")


def _count_footer_rows(
    last_blocks: list[RecordBlock], file: CsvFile, diagnostics: ReaderDiagnostics
) -> int:
    """Count the footnotes at the end of the file. Raise `DataError` if the data ends in totals."""
    tail_size = _MAX_FOOTER_ROWS + 1
    tail = pl.concat(block.text_frame.tail(tail_size) for block in last_blocks).tail(tail_size)
    line_numbers = np.concatenate([block.line_numbers for block in last_blocks])[-len(tail) :]
    blank_counts = np.concatenate([block.preceding_blank_counts for block in last_blocks])
    blank_counts = blank_counts[-len(tail) :]
    # Only the non-blank cells of each row.
    rows = [[cell.strip() for cell in row if cell and cell.strip()] for row in tail.rows()]

    footer_start = len(rows)
    for index in range(len(rows) - 1, 0, -1):
        # A footer row has text in its first column only.
        text = rows[index][0] if len(rows[index]) == 1 and tail[index, 0] else ""
        follows_blank_row = blank_counts[index] > blank_counts[index - 1]
        is_footnote = follows_blank_row and _is_footnote(text, rows[:index])
        if file.layout.required_field_count > 1 and (
            is_footnote or _TRAILER_PATTERN.fullmatch(text)
        ):
            footer_start = index
        elif _NO_LETTERS_PATTERN.fullmatch(text):
            break

    footer_row_count = len(rows) - footer_start
    if footer_row_count:
        excerpt = rows[footer_start][0][:_EXCERPT_LENGTH]
        diagnostics.add_warning(
            f"Line {line_numbers[footer_start]} ({mark_data(repr(excerpt))}) and any below it were "
            "taken for notes and dropped. If they are records, pass --skip-footer 0 "
            "(input.skip_footer)."
        )
    last_index = footer_start - 1
    if _is_totals_row(rows[last_index], rows[:last_index]):
        raise DataError(
            f"{file.byte_source.name}:{line_numbers[last_index]} looks like a row of totals, which "
            f"would bias the imputation. To exclude it, pass --skip-footer {footer_row_count + 1} "
            f"(input.skip_footer). If it is a record, pass --skip-footer {footer_row_count}."
        )
    return footer_row_count


def _is_footnote(text: str, preceding_rows: list[list[str]]) -> bool:
    """Return whether `text` has a footnote prefix, or at least 2 more words than any first cell."""
    max_word_count = max((len(row[0].split()) for row in preceding_rows if len(row) > 1), default=1)
    return bool(_FOOTNOTE_PREFIX_PATTERN.match(text)) or len(text.split()) > max_word_count + 1


def _is_totals_row(row: list[str], preceding_rows: list[list[str]]) -> bool:
    """Return whether `row` has numbers and one word such as Total, which no earlier row has."""
    words = [cell for cell in row if not _NO_LETTERS_PATTERN.fullmatch(cell)]
    if len(words) != 1 or len(row) == 1 or not _TOTAL_PATTERN.fullmatch(words[0]):
        return False
    return bool(preceding_rows) and not any(words[0] in cells for cells in preceding_rows)

"""Accumulate the statistics that type inference needs, block by block and in bounded memory.

Candidate formats are detected from a sample of a column's first values. Every block is then
parsed with each candidate, and only those with the fewest failures are kept.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from imputeflow.arrays import Ints
from imputeflow.config.file_options import ReadOptions
from imputeflow.storage.inference.date_formats import DateFormat, detect_date_formats
from imputeflow.storage.inference.na_values import (
    NON_TEXT_NA_VALUES,
    mask_configured_na_values,
    match_na_values,
    resolve_na_values,
)
from imputeflow.storage.inference.number_formats import (
    FLAG_REGEX,
    POSSIBLE_NUMBER_PATTERN,
    NumberFormat,
    NumericSummary,
    detect_number_formats,
)
from imputeflow.storage.inference.value_formats import (
    ValueFormat,
    detect_boolean_formats,
    find_unparsed_indices,
)
from imputeflow.storage.source_batch import ColumnHints

_SAMPLE_SIZE = 40
_PREFILTER_ROW_THRESHOLD = 5000
_MAX_UNPARSED_SAMPLES = 20
_MAX_SAMPLE_TEXT_LENGTH = 60
_MAX_TRACKED_CATEGORIES = 1000
_MAX_CATEGORY_LENGTH = 200
_INT64_LIMIT = 2**63
# A leading zero, or a phone number with a country code.
_IDENTIFIER_REGEX = r"^ *(0[0-9]|\+[0-9]{9})"
_LONG_INTEGER_REGEX = r"^ *-?[0-9]{19,} *$"


class CellSample(NamedTuple):
    """The text and position of a cell, for a message."""

    location: str
    """`file:line`."""
    row_number: int
    """Zero-based, in the whole table."""
    text: str


class BlockLocation(NamedTuple):
    """The position of a block's rows in their file and in the whole table."""

    file_name: str
    line_numbers: Ints
    first_row_number: int


@dataclass
class FormatCandidate:
    """The results of parsing a column with one format so far. NA values are in neither count."""

    value_format: ValueFormat
    parsed_count: int = 0
    unparsed_count: int = 0
    unparsed_samples: list[CellSample] = field(default_factory=list)
    numeric_summary: NumericSummary = field(default_factory=NumericSummary)


class ColumnStatistics:
    """The statistics of one column over the blocks added so far.

    Attributes
    ----------
    configured_na_values, non_na_values : list of str
        Additions to the built-in NA values, and exemptions from them.
    na_candidate_counts : Counter of str
        The cells that may be missing values, by stripped text. Blank cells count under "".
    format_candidates : list of FormatCandidate
        The formats that are tied for the fewest unparsed cells. Empty for a text column.
    first_value : CellSample or None
        The first sampled cell that is not an NA value. No format is tried while this is None.
    category_counts : Counter of str or None
        The counts of the non-NA cells, except in blocks that a format parsed completely. None if
        there are more than `_MAX_TRACKED_CATEGORIES` distinct values.
    has_numeric_identifiers : bool
        Whether parsing as numbers would lose a leading zero, the plus sign of a phone number, or
        digits beyond 64 bits.
    has_flags : bool
        Whether a number is followed by a status flag or a footnote mark.
    """

    def __init__(self, name: str, options: ReadOptions, hints: ColumnHints) -> None:
        self.name = name
        self.options = options
        self.hints = hints
        self.configured_na_values, self.non_na_values = resolve_na_values(options, name, hints)
        self.row_count = 0
        self.na_candidate_counts = Counter[str]()
        self.format_candidates: list[FormatCandidate] = []
        self.first_value: CellSample | None = None
        self.category_counts: Counter[str] | None = Counter()
        self.has_numeric_identifiers = False
        self.has_flags = False

    def add_block(self, text: pl.Series, location: BlockLocation) -> None:
        """Update the statistics with the column's cells in one block. Empty cells are null."""
        self.row_count += len(text)
        blank_count = text.null_count()
        if blank_count:
            self.na_candidate_counts[""] += blank_count
        if blank_count == len(text):
            return
        if self.first_value is None:
            self._initialize_candidates(text, location)
        if not (self.format_candidates and self._update_candidates(text, location)):
            self._count_categories(text)

    def _is_na_candidate(self, stripped_cell: str) -> bool:
        if not stripped_cell or stripped_cell in self.configured_na_values:
            return True
        is_built_in = stripped_cell.lower() in NON_TEXT_NA_VALUES
        return is_built_in and stripped_cell not in self.non_na_values

    def _match_na_candidates(self, text: pl.Series) -> pl.Series:
        """Return a mask of the cells that may be missing values."""
        distinct_text = text.unique().drop_nulls()
        if len(distinct_text) > _SAMPLE_SIZE:
            # A vectorized prefilter keeps the Python loop short.
            na_values = [*NON_TEXT_NA_VALUES, *self.configured_na_values]
            distinct_text = distinct_text.filter(match_na_values(distinct_text, na_values))
        return text.is_in(
            [cell for cell in distinct_text.to_list() if self._is_na_candidate(cell.strip())]
        )

    def _initialize_candidates(self, text: pl.Series, location: BlockLocation) -> None:
        sample_by_index = self._sample_values(text)
        if not sample_by_index:
            return
        (self.first_value,) = _build_cell_samples(text, [min(sample_by_index)], location)
        sample = list(sample_by_index.values())
        formats = self._detect_formats(sample)
        if len(text) > _PREFILTER_ROW_THRESHOLD:
            formats = self._prefilter_formats(formats, sample)
        self.format_candidates = [FormatCandidate(value_format) for value_format in formats]

    def _sample_values(self, text: pl.Series) -> dict[int, str]:
        """Return evenly spaced values by row index, or the first values of a sparse column."""
        step = max(1, len(text) // _SAMPLE_SIZE)
        cells = [(cell or "").strip() for cell in text.gather_every(step).to_list()]
        sample_by_index = {
            index * step: cell
            for index, cell in enumerate(cells)
            if not self._is_na_candidate(cell)
        }
        if step == 1 or len(sample_by_index) >= _SAMPLE_SIZE / 2:
            return sample_by_index
        row_indices = self._match_na_candidates(text).not_().arg_true().head(_SAMPLE_SIZE)
        return {index: text[index].strip() for index in row_indices}

    def _detect_formats(self, sample: list[str]) -> list[ValueFormat]:
        logical_type = self.hints.logical_type
        formats: list[ValueFormat] = []
        if logical_type in (None, "boolean"):
            formats += detect_boolean_formats(sample, is_declared_boolean=logical_type == "boolean")
        if logical_type in (None, "date"):
            formats += detect_date_formats(sample, self.options.date_format)
        if logical_type == "date" and re.fullmatch("[0-9]{8}", sample[0]):
            formats.append(DateFormat("%Y%m%d"))
        if logical_type in (None, "number", "integer"):
            numeric_count = sum(bool(POSSIBLE_NUMBER_PATTERN.search(cell)) for cell in sample)
            if not self._exceeds_unparsed_limit(numeric_count, len(sample) - numeric_count):
                formats += detect_number_formats(sample, self.options.decimal)
        return formats

    def _prefilter_formats(
        self, formats: list[ValueFormat], sample: list[str]
    ) -> list[ValueFormat]:
        """Keep the formats that parse `sample` best, to avoid parsing a large block with all."""
        parsed_counts = [
            (value_format.get_wider_format() or value_format).parse_text(pl.Series(sample)).count()
            for value_format in formats
        ]
        max_count = max(parsed_counts, default=0)
        if self._exceeds_unparsed_limit(max_count, len(sample) - max_count):
            return []
        return [
            value_format
            for value_format, count in zip(formats, parsed_counts, strict=True)
            if count == max_count
        ]

    def _exceeds_unparsed_limit(self, parsed_count: int, unparsed_count: int) -> bool:
        """Return whether a column without a declared type has so many failures that it is text."""
        max_unparsed_count = 2 * parsed_count + _SAMPLE_SIZE / 3
        return self.hints.logical_type is None and unparsed_count > max_unparsed_count

    def _update_candidates(self, text: pl.Series, location: BlockLocation) -> bool:
        """Keep the best candidates, and return whether they have parsed every value so far."""
        candidates = self.format_candidates
        null_cells = [self._update_candidate(candidate, text, location) for candidate in candidates]
        unparsed_counts = [candidate.unparsed_count for candidate in candidates]
        best_index = unparsed_counts.index(min(unparsed_counts))
        best = candidates[best_index]
        self.format_candidates = [
            candidate for candidate in candidates if candidate.unparsed_count == best.unparsed_count
        ]
        if isinstance(best.value_format, NumberFormat):
            self.has_numeric_identifiers |= _has_numeric_identifiers(
                text, best.value_format, best.numeric_summary
            )
            self.has_flags |= text.str.contains(FLAG_REGEX).any()
        if self._exceeds_unparsed_limit(best.parsed_count, best.unparsed_count):
            self.format_candidates = []
        if best.unparsed_count:
            return False
        # The alias prevents a name clash in a column called "count".
        for cell, count in null_cells[best_index].alias("").value_counts().iter_rows():
            self.na_candidate_counts[cell.strip()] += count
        return True

    def _update_candidate(
        self, candidate: FormatCandidate, text: pl.Series, location: BlockLocation
    ) -> pl.Series:
        """Parse a block, widening the format if needed. Return the cells that became null."""
        values = candidate.value_format.parse_text(text)
        unparsed_indices = self._find_unparsed_non_na_indices(text, values)
        wider_format = candidate.value_format.get_wider_format()
        if wider_format and len(unparsed_indices):
            wider_values = wider_format.parse_text(text)
            if wider_values.count() > values.count():
                candidate.value_format = wider_format
                values = wider_values
                unparsed_indices = self._find_unparsed_non_na_indices(text, values)
        values = mask_configured_na_values(values, text, self.configured_na_values)
        candidate.parsed_count += values.count()
        candidate.unparsed_count += len(unparsed_indices)
        if len(unparsed_indices):
            capacity = _MAX_UNPARSED_SAMPLES - len(candidate.unparsed_samples)
            sample_indices = unparsed_indices.head(capacity)
            candidate.unparsed_samples += _build_cell_samples(text, sample_indices, location)
        if values.dtype.is_numeric():
            candidate.numeric_summary.add_values(values)
        return text.gather(find_unparsed_indices(text, values))

    def _find_unparsed_non_na_indices(self, text: pl.Series, values: pl.Series) -> pl.Series:
        indices = find_unparsed_indices(text, values)
        if indices.is_empty():
            return indices
        return indices.filter(~self._match_na_candidates(text.gather(indices)))

    def _count_categories(self, text: pl.Series) -> None:
        distinct_text, counts = text.drop_nulls().alias("").value_counts()
        if self.category_counts is None or len(distinct_text) > _MAX_TRACKED_CATEGORIES:
            self.category_counts = None
            na_mask = self._match_na_candidates(distinct_text)
            distinct_text, counts = distinct_text.filter(na_mask), counts.filter(na_mask)
        for cell, count in zip(distinct_text.to_list(), counts.to_list(), strict=True):
            stripped_cell = cell.strip()
            if self._is_na_candidate(stripped_cell):
                self.na_candidate_counts[stripped_cell] += count
            elif self.category_counts is not None and len(stripped_cell) <= _MAX_CATEGORY_LENGTH:
                self.category_counts[stripped_cell] += count
        if self.category_counts and len(self.category_counts) > _MAX_TRACKED_CATEGORIES:
            self.category_counts = None


def _has_numeric_identifiers(
    text: pl.Series, number_format: NumberFormat, summary: NumericSummary
) -> bool:
    exceeds_int64 = summary.max_magnitude >= _INT64_LIMIT
    is_integral = number_format.has_integer_notation or (
        exceeds_int64 and not summary.decimal_places
    )
    regex = _LONG_INTEGER_REGEX if exceeds_int64 else _IDENTIFIER_REGEX
    return is_integral and bool(text.str.contains(regex).any())


def _build_cell_samples(
    text: pl.Series, row_indices: Iterable[int], location: BlockLocation
) -> list[CellSample]:
    return [
        CellSample(
            location=f"{location.file_name}:{location.line_numbers[index]}",
            row_number=location.first_row_number + index,
            text=text[index].strip()[:_MAX_SAMPLE_TEXT_LENGTH],
        )
        for index in row_indices
    ]

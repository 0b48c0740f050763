"""Detect, parse and write localized numbers: decimal and thousands separators, currency, units."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from math import inf, isnan

import numpy as np
import polars as pl

from imputeflow.frames.scalar_conversion import MAX_EXACT_INTEGER
from imputeflow.storage.inference.value_formats import find_unparsed_indices

LOW_CARDINALITY_THRESHOLD = 12
"""A numeric column with at most this many distinct values may be categorical."""

FLAG_REGEX = r"([0-9%])(?:\s[bdefprsu][efpu]{0,2}| ?[*†‡]+| ?\[\w\w?\]| ?\([a-z]\))\s*$"
"""The last character of a number, then Eurostat's status flags or a footnote mark."""

_SIGNIFICANT_DIGITS = 6
_MAX_DECIMAL_PLACES = 15
_MIN_CURRENCY_DECIMAL_PLACES = 2
_SUMMARY_HEAD_SIZE = 100
_MAX_AFFIX_SEARCH_LENGTH = 50

_CURRENCY_REGEX = r"(?:[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF)"
_UNIT_REGEX = r"(?:%|°[CF]?|[kmµ]?g|[kcm]m|ml|lbs?)"
# Groups: prefix, suffix.
_AFFIXES_PATTERN = re.compile(
    rf"[-(]?({_CURRENCY_REGEX}\s?)?[-(\s]*[\d.,][\d.,'\u2019\s]*?"
    rf"(\s?{_CURRENCY_REGEX}|\s?{_UNIT_REGEX}|\s[^\s\d()]{{1,5}})?\)?"
)
# A leading dash or minus sign, accounting parentheses, or a trailing minus.
_NEGATIVE_NOTATIONS_REGEX = r"^[-\u2212\u2013]\s*(.+)$|^[(]\s*(.+?)\s*[)]$|^(.+)-$"
_INFINITY_REGEX = "^(?i)[-+]?inf(inity)?$"
_IP_ADDRESS_PATTERN = re.compile(r"(((1[0-9]|2[0-5]|[1-9])?[0-9])(\.|$)){4}")
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_FULL_WIDTH_OFFSET = ord("\N{FULLWIDTH DIGIT ZERO}") - ord("0")
_FULL_WIDTH_TO_ASCII = {
    chr(ord(character) + _FULL_WIDTH_OFFSET): character for character in "0123456789.,-"
}

POSSIBLE_NUMBER_PATTERN = re.compile(rf"\d|{_CURRENCY_REGEX}|(?i:inf)")
"""Occurs in every string that a `NumberFormat` can parse."""


@dataclass
class NumericSummary:
    """The range, precision and cardinality of a column, accumulated block by block."""

    minimum: float = inf
    maximum: float = -inf
    decimal_places: int = 0
    """The maximum over all values, capped at `_MAX_DECIMAL_PLACES + 1`."""
    distinct_values: set[float] = field(default_factory=set)
    """Stops growing once its size exceeds `LOW_CARDINALITY_THRESHOLD`."""

    @property
    def max_magnitude(self) -> float:
        return max(-self.minimum, self.maximum)

    @property
    def has_low_cardinality(self) -> bool:
        return len(self.distinct_values) <= LOW_CARDINALITY_THRESHOLD

    def add_values(self, column: pl.Series) -> None:
        """Update the summary with the non-null values of `column`."""
        values = column.drop_nulls().to_numpy()
        if not len(values):
            return
        self.minimum = min(self.minimum, values.min().item())
        self.maximum = max(self.maximum, values.max().item())
        # The first values usually determine both statistics, which saves passes over the rest.
        for subset in (values[:_SUMMARY_HEAD_SIZE], values):
            if self.has_low_cardinality:
                smallest_values = np.unique(subset)[: LOW_CARDINALITY_THRESHOLD + 1]
                self.distinct_values.update(smallest_values.tolist())
            while column.dtype.is_float() and self.decimal_places <= _MAX_DECIMAL_PLACES:
                with np.errstate(over="ignore"):
                    is_unchanged = subset.round(self.decimal_places) == subset
                if (is_unchanged | (abs(subset) > MAX_EXACT_INTEGER)).all():
                    break
                self.decimal_places += 1


@dataclass(frozen=True)
class NumberFormat:
    """The `ValueFormat` of numbers."""

    decimal_separator: str = "."
    prefix: str = ""
    suffix: str = ""
    has_integer_notation: bool = False
    """Whether the numbers are written without a decimal separator."""
    observed_summary: NumericSummary | None = None
    """Determines the rounding of imputed values. None disables rounding."""
    use_integer_dtype: bool | None = None
    """Whether to parse to Int64 rather than Float64. None follows `has_integer_notation`."""

    @property
    def is_currency(self) -> bool:
        return bool(re.search(_CURRENCY_REGEX, self.prefix + self.suffix))

    def parse_text(self, text: pl.Series) -> pl.Series:
        values = self._parse_notation(text)
        if self.use_integer_dtype is None:
            return values
        return values.cast(pl.Int64 if self.use_integer_dtype else pl.Float64)

    def format_values(self, values: pl.Series) -> pl.Series:
        if values.dtype.is_float():
            values = self._round_values(values)
        text = values.cast(pl.Float64 if self.use_integer_dtype else values.dtype).cast(pl.String)
        if self.has_integer_notation:
            text = text.str.strip_suffix(".0")
        if self.is_currency:
            text = text.str.replace(r"(\.[0-9])$", "${1}0")
        if self.decimal_separator != ".":
            text = text.str.replace(".", self.decimal_separator, literal=True)
        if not self.prefix and not self.suffix:
            return text
        # The sign precedes the currency symbol: -$3.50.
        return text.str.extract("^(-?)") + self.prefix + text.str.strip_prefix("-") + self.suffix

    def get_wider_format(self) -> "NumberFormat | None":
        return replace(self, has_integer_notation=False) if self.has_integer_notation else None

    def _parse_notation(self, text: pl.Series) -> pl.Series:
        """Parse `text` to the dtype of its notation: a fast cast, then regexes for the rest."""
        dtype = pl.Int64 if self.has_integer_notation else pl.Float64
        values = self._normalize_simple_text(text).cast(dtype, strict=False)
        unparsed_indices = find_unparsed_indices(text, values)
        if len(unparsed_indices):
            unparsed_text = text.gather(unparsed_indices)
            # These are usually a few NA values, repeated many times.
            distinct_text = unparsed_text.unique()
            if len(distinct_text) > LOW_CARDINALITY_THRESHOLD or any(
                map(POSSIBLE_NUMBER_PATTERN.search, distinct_text.to_list())
            ):
                distinct_values = self._normalize_text(distinct_text).cast(dtype, strict=False)
                values.scatter(
                    unparsed_indices,
                    unparsed_text.replace_strict(
                        distinct_text, distinct_values, return_dtype=dtype
                    ),
                )
        if "%" in self.suffix:
            # In a column with 12%, a value of 0.5 is ambiguous: 50% or 0.5%.
            is_ambiguous = ~text.str.contains("%", literal=True) & (values != 0)
            values.scatter(is_ambiguous.arg_true(), None)
        # The sum is a fast test for NaN. Opposite infinities give a harmless false positive.
        if not self.has_integer_notation and isnan(values.sum()):
            return values.fill_nan(None)
        return values

    def _normalize_simple_text(self, text: pl.Series) -> pl.Series:
        """Strip the affixes and convert a decimal comma, without regular expressions."""
        if self.prefix:
            text = text.str.strip_prefix(self.prefix)
        if self.suffix:
            text = text.str.strip_suffix(self.suffix)
        if self.decimal_separator == "," and not self.has_integer_notation:
            # A point is a thousands separator here. "x" makes the cast fail on such a cell.
            text = text.str.replace(".", "x", literal=True).str.replace(",", ".", literal=True)
        return text

    def _normalize_text(self, text: pl.Series) -> pl.Series:
        """Rewrite every supported notation as text that polars can cast, and the rest as null."""
        cell = pl.first()
        stripped = cell.str.replace_many(_FULL_WIDTH_TO_ASCII).str.replace(FLAG_REGEX, "${1}")
        for affix in filter(None, (self.prefix, self.suffix)):
            if self.is_currency:
                # Accounting formats write zero as a dash next to the currency symbol.
                symbol = re.escape(affix.strip())
                stripped = stripped.str.replace(rf"^\s*({symbol}\s*-|-\s*{symbol})\s*$", "0")
            stripped = stripped.str.replace(affix.strip(), "", literal=True)
        stripped = stripped.str.strip_chars().str.replace(
            _NEGATIVE_NOTATIONS_REGEX, "-${1}${2}${3}"
        )
        ungrouped = cell.str.replace_all(f"[^-+0-9eE{self.decimal_separator}]", "")
        normalized = (
            pl.when(cell.str.contains(_build_number_regex(self.decimal_separator)))
            .then(ungrouped.str.replace(",", "."))
            .when(cell.str.contains(_INFINITY_REGEX))
            .then(cell)
        )
        return text.to_frame().select(stripped).select(normalized).to_series()

    def _round_values(self, values: pl.Series) -> pl.Series:
        """Round to `_SIGNIFICANT_DIGITS`, or to the column's decimal places if more precise.

        Currency amounts are always rounded to decimal places.
        """
        summary = self.observed_summary
        if summary is None or summary.decimal_places > _MAX_DECIMAL_PLACES:
            return values
        value = pl.first()
        if self.is_currency:
            rounded = value.round(max(summary.decimal_places, _MIN_CURRENCY_DECIMAL_PLACES))
        else:
            rounded = (
                pl.when(value.abs() >= 10.0 ** (_SIGNIFICANT_DIGITS - summary.decimal_places))
                .then(value.round(summary.decimal_places))
                .otherwise(value.round_sig_figs(_SIGNIFICANT_DIGITS))
            )
        # Outside the observed range, rounding could violate a bound.
        is_in_range = rounded.is_between(summary.minimum, summary.maximum)
        expression = pl.when(is_in_range).then(rounded).otherwise(value)
        return values.to_frame().select(expression).to_series()


def detect_number_formats(sample: list[str], decimal_separator: str | None) -> list[NumberFormat]:
    """Return a format for each decimal separator that matches the most values of `sample`.

    The formats have the sample's most common prefix and suffix. If `decimal_separator` is None,
    the point and the comma are tried, in that order.
    """
    if all(map(_IP_ADDRESS_PATTERN.fullmatch, sample)):
        return []
    # A flag that every value has is a unit, as in 30 s.
    if len({cell.lstrip("-+.,0123456789") for cell in sample}) > 1:
        sample = [re.sub(FLAG_REGEX, r"\1", cell) for cell in sample]
    matches = (_AFFIXES_PATTERN.fullmatch(cell[:_MAX_AFFIX_SEARCH_LENGTH]) for cell in sample)
    affix_counts = Counter(match.groups("") for match in matches if match)
    prefix, suffix = affix_counts.most_common(1)[0][0] if affix_counts else ("", "")
    stripped_cells = [cell.removeprefix(prefix).removesuffix(suffix) for cell in sample]
    matches_by_separator = {
        separator: list(filter(re.compile(_build_number_regex(separator)).match, stripped_cells))
        for separator in decimal_separator or ".,"
    }
    max_match_count = max(map(len, matches_by_separator.values()))
    return [
        NumberFormat(
            separator,
            prefix,
            suffix,
            has_integer_notation=not any(separator in cell for cell in cells),
        )
        for separator, cells in matches_by_separator.items()
        if len(cells) == max_match_count
    ]


@cache
def _build_number_regex(decimal_separator: str) -> str:
    thousands_separator = f"[{'.' if decimal_separator == ',' else ','}'\u2019{_SPACES}]"
    # As in 1,23,456.
    indian_grouping = "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}" if decimal_separator == "." else ""
    integer = f"([0-9]+|[1-9][0-9]{{0,2}}({thousands_separator}[0-9]{{3}})+{indian_grouping})"
    mantissa = f"({integer}([{decimal_separator}][0-9]*)?|[{decimal_separator}][0-9]+)"
    return f"^[-+]?{mantissa}([eE][-+]?[0-9]+)?$"

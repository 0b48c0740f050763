"""Detect, parse and write the date format of a text column, with the patterns of `frames.dates`."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import polars as pl

from imputeflow.errors import mark_data
from imputeflow.frames.dates import TIME_PATTERNS, find_matching_patterns, parse_with_pattern
from imputeflow.storage.inference.value_formats import find_unparsed_indices

_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_MAX_TEMPLATE_LENGTH = 50


@dataclass(frozen=True)
class DateFormat:
    """The `ValueFormat` of dates, datetimes and times of day."""

    pattern: str
    """The full strftime pattern."""
    date_pattern: str | None = None
    """The date part of `pattern`: "" for a time of day, None if `pattern` was not detected."""
    fallback_patterns: tuple[str, ...] = ()
    """Patterns with the same date part and other time parts, which spreadsheets mix."""

    @property
    def component_order(self) -> str:
        """The order of day, month and year without separators, such as "dmy"."""
        return "".join(re.findall("%([dmby])", self.pattern.replace("%M", "").lower()))

    @property
    def is_time_of_day(self) -> bool:
        return self.date_pattern == ""

    def parse_text(self, text: pl.Series) -> pl.Series:
        text = text.str.strip_chars()
        values = parse_with_pattern(text, self.pattern)
        if self.fallback_patterns and values.dtype == pl.Date:
            values = values.cast(pl.Datetime("us"))
        for pattern in self.fallback_patterns:
            unparsed_indices = find_unparsed_indices(text, values)
            if len(unparsed_indices):
                fallback_values = parse_with_pattern(text.gather(unparsed_indices), pattern)
                values.scatter(unparsed_indices, fallback_values.cast(values.dtype))
        return values

    def format_values(self, values: pl.Series) -> pl.Series:
        return values.dt.to_string(self.pattern.replace("%#z", "%:z"))

    def get_wider_format(self) -> "DateFormat | None":
        if self.fallback_patterns or self.date_pattern is None:
            return None
        zone_pattern = "%#z" if "z" in self.pattern else ""
        prefixes = [f"{self.date_pattern} ", f"{self.date_pattern}T"] if self.date_pattern else [""]
        fallback_patterns = [
            prefix + time_pattern + zone_pattern
            for prefix in prefixes
            for time_pattern in TIME_PATTERNS
        ]
        if self.date_pattern and not zone_pattern:
            fallback_patterns.append(self.date_pattern)
        return replace(self, fallback_patterns=tuple(fallback_patterns))


def detect_date_formats(sample: list[str], configured_pattern: str | None) -> list[DateFormat]:
    """Return `configured_pattern`, if set, then the formats of the most common template.

    A template is a value of `sample` with every digit replaced by 0.
    """
    formats = [DateFormat(configured_pattern)] if configured_pattern else []
    templates = Counter(cell[:_MAX_TEMPLATE_LENGTH].translate(_DIGITS_TO_ZERO) for cell in sample)
    template = templates.most_common(1)[0][0]
    if "0" not in template or re.fullmatch(r"-?0*[.,]?0*", template):
        return formats
    return formats + [DateFormat(*patterns) for patterns in find_matching_patterns(template)]


def disambiguate_date_formats(
    candidates: list[DateFormat],
    fitted_pattern: str | None,
    unambiguous_formats: Iterable[DateFormat] = (),
) -> list[DateFormat]:
    """Reduce `candidates`, which all parse the column, to one per component order.

    A configured pattern takes precedence, then the `fitted_pattern` of a saved model, then the
    component orders of `unambiguous_formats`, which come from the table's other columns. More
    than one result means that the column is still ambiguous.
    """
    if candidates[0].date_pattern is None or len(candidates) == 1:
        return candidates[:1]
    known_orders = {date_format.component_order for date_format in unambiguous_formats}
    preferred_formats = (
        [candidate for candidate in candidates if candidate.pattern == fitted_pattern]
        or [candidate for candidate in candidates if candidate.component_order in known_orders]
        or [candidate for candidate in candidates if candidate.date_pattern]
    )
    format_by_order: dict[str, DateFormat] = {}
    for date_format in preferred_formats:
        format_by_order.setdefault(date_format.component_order, date_format)
    return list(format_by_order.values())


def describe_ambiguous_date(example: str, candidates: list[DateFormat]) -> str:
    """Return the end of a message that asks for a choice between the first two `candidates`."""
    return (
        f"dates such as {mark_data(example)} may have the day or the month first. Pass "
        f"--date-format {candidates[0].pattern!r} or {candidates[1].pattern!r} (input.date_format)."
    )

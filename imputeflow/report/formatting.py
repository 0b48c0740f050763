"""Formats numbers, durations and lists for reports and command-line output."""

import re
from collections.abc import Sequence
from math import floor, log10

EMPTY_PLACEHOLDER = "-"
INLINE_CODE_PATTERN = re.compile(r"`(\w[\w.: ]*)`")
"""Matches a setting that a message quotes in backticks."""

# C0 and C1 controls except the line feed, bidirectional controls, and lone surrogates.
_CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_MAX_LISTED_NAMES = 8
_DURATION_UNITS = ((86_400, "days"), (3600, "h"), (60, "min"))


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with control characters replaced by escape sequences."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, as in "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str]) -> str:
    """Join `names` with commas, and truncate a long list with "and N more"."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + suffix


def format_number(value: float | None, reference: float | None = None) -> str:
    """Format `value` with three significant digits, but keep all digits of its integer part.

    With `reference`, use the number of decimal places that `reference` would get.
    """
    if value is None:
        return EMPTY_PLACEHOLDER
    if value == 0:
        return "0"
    magnitude = abs(reference or value)
    if not 1e-4 <= magnitude < 1e9:
        return f"{value:#.3g}"
    # The factor accounts for rounding up to a power of ten: 99.97 is "100", not "100.0".
    decimal_places = max(0, 2 - floor(log10(magnitude * 1.0005)))
    return f"{value:z,.{decimal_places}f}"


def format_ratio(value: float | None) -> str:
    """Format a dimensionless value that is at most 1, such as R², with three decimal places."""
    return EMPTY_PLACEHOLDER if value is None else f"{value:z,.3f}"


def format_percentage(fraction: float | None, decimal_places: int = 1) -> str:
    """Format a percentage. A fraction strictly between 0 and 1 never rounds to 0% or 100%."""
    if fraction is None:
        return EMPTY_PLACEHOLDER
    resolution = 10 ** -(decimal_places + 2)
    if 0 < fraction < resolution / 2:
        return f"<{resolution:.{decimal_places}%}"
    if 1 - resolution / 2 <= fraction < 1:
        return f">{1 - resolution:.{decimal_places}%}"
    return f"{fraction:z,.{0 if fraction in (0, 1) else decimal_places}%}"


def format_duration(seconds: float | None) -> str:
    """Format `seconds` in the largest unit in which the value is at least 2."""
    if seconds is None:
        return EMPTY_PLACEHOLDER
    for unit_seconds, unit_name in _DURATION_UNITS:
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.1f} {unit_name}"
    return f"{seconds:,.{2 if seconds < 10 else 1}f} s"

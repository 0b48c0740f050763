"""The recognition and parsing of dates and times in text, and their conversion to Unix time.

The accepted syntax depends on where the text comes from:

- A value in a frame or in a setting must be ISO 8601 (`parse_iso_datetime`), because the order of
  day and month cannot be inferred from a single value.
- A column of a file may have any format of the table below (`find_matching_patterns`,
  `parse_with_pattern`). The reader rejects a column that matches several component orders.
- A schema's dtype check accepts any unambiguous format that pandas parses
  (`coerce_to_datetimes`).

polars, pandas and pyarrow are imported on first use.
"""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, cast

from imputeflow.errors import ConfigError
from imputeflow.frames.scalar_conversion import SECONDS_PER_HOUR, SECONDS_PER_MINUTE

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

# The format table: the strftime patterns that can parse the text that each regex matches.
_DATE_PATTERNS_BY_REGEX = {
    r"\d{4}-\d\d?-\d\d?": ("%Y-%m-%d",),
    r"\d{4}/\d\d?/\d\d?": ("%Y/%m/%d",),
    r"\d{4}\.\d\d\.\d\d": ("%Y.%m.%d",),
    r"\d{4}年\d\d?月\d\d?日": ("%Y年%m月%d日",),
    r"\d\d?/\d\d?/\d{4}": ("%d/%m/%Y", "%m/%d/%Y"),
    r"\d\d?/\d\d?/\d\d": ("%d/%m/%y", "%m/%d/%y"),
    r"\d\d?-\d\d?-\d{4}": ("%d-%m-%Y", "%m-%d-%Y"),
    r"\d\d-\d\d-\d\d": ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    r"\d\d?\.\d\d?\.\d{4}": ("%d.%m.%Y",),
    r"\d\d\.\d\d\.\d\d": ("%d.%m.%y",),
    r"\d\d? [A-Za-z]{3,9} \d{4}": ("%d %b %Y", "%d %B %Y"),
    r"\d\d?-[A-Za-z]{3}-\d{4}": ("%d-%b-%Y",),
    r"\d\d?-[A-Za-z]{3}-\d\d": ("%d-%b-%y",),
    r"\d\d[A-Za-z]{3}\d{4}": ("%d%b%Y",),
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ("%b %d, %Y", "%B %d, %Y"),
    r"[A-Za-z]{3,9} \d\d? \d{4}": ("%b %d %Y", "%B %d %Y"),
    r"[A-Za-z]{3,9} \d{4}": ("%b %Y", "%B %Y"),
}
_TIME_PATTERN_BY_REGEX = {
    r"\d\d?:\d\d": "%H:%M",
    r"\d\d?:\d\d:\d\d": "%H:%M:%S",
    r"\d\d?:\d\d:\d\d\.\d+": "%H:%M:%S%.f",
    r"\d\d?\.\d\d\.\d\d": "%H.%M.%S",
    r"\d\d?:\d\d ?[AaPp][Mm]": "%I:%M %p",
    r"\d\d?:\d\d:\d\d ?[AaPp][Mm]": "%I:%M:%S %p",
}
_TIME_ZONE_REGEX = r"(Z| UTC| ?[-+]\d\d(?::?\d\d)?)?"
# Groups: date, separator, time, time zone.
_DATETIME_REGEX = (
    f"({'|'.join(_DATE_PATTERNS_BY_REGEX)})"
    f"(?:(T|,? )({'|'.join(_TIME_PATTERN_BY_REGEX)}){_TIME_ZONE_REGEX})?"
)
TIME_PATTERNS = tuple(_TIME_PATTERN_BY_REGEX.values())
"""The strftime patterns of a time of day."""

# The next two public regexes only classify text, so they accept more than the format table.
_MONTH_NAME_REGEX = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_PREFIX_REGEX = re.compile(
    rf"\d{{1,4}}([/.-])(?:\d\d?|{_MONTH_NAME_REGEX})\1\d{{1,4}}(?!\d)"
    rf"|(?:\d\d? {_MONTH_NAME_REGEX}|{_MONTH_NAME_REGEX} \d\d?),? \d{{4}}",
    re.IGNORECASE,
)
"""A day, a month number or name, and a year, optionally followed by any text."""
NUMERIC_DATETIME_REGEX = re.compile(r"[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{1,4}([ T][0-9:.+Z-]+)?")
"""Three numbers with one separator, and an optional time."""
DAY_AND_MONTH_REGEX = re.compile(r"(?<![\d/.:-])(\d\d?)([-/.])(\d\d?)\2(?=\d\d)")
"""The day and the month, in either order, of a numeric date that ends with the year."""

_ISO_MONTH_REGEX = re.compile(r"\d{4}-\d\d")
_ISO_DATE_REGEX = re.compile(r"\d{4}-\d\d-\d\d")
_ISO_DATE_LENGTH = len("YYYY-MM-DD")
_TIME_OF_DAY_REGEX = re.compile(r"([01]?\d|2[0-4])[:.]([0-5]\d)(?:[:.]([0-5]\d(?:\.\d+)?))?")
_HOUR_DIRECTIVES = ("%H", "%I", "%T", "%R")
_YEAR_DIRECTIVES = ("%Y", "%y", "%F", "%D")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_iso_datetime(text: str, *, allow_compact: bool = False) -> datetime | None:
    """Parse an ISO 8601 date or datetime; return None if `text` is not a valid one.

    The date must be written YYYY-MM-DD, because in data 20240131 may be a number or a code.
    `allow_compact` also accepts that form and week dates, for text that is known to be a date.
    """
    if not allow_compact and not _ISO_DATE_REGEX.match(text):
        return None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def find_matching_patterns(text: str) -> list[tuple[str, str]]:
    """Return the strftime patterns of the format table whose regex matches `text`.

    Each is paired with its date part, which is "" for a time of day. The values of the digits are
    ignored, so `13/01/2026` gets both the day-first and the month-first pattern.
    """
    patterns = []
    if match := re.fullmatch(_DATETIME_REGEX, text):
        date_text, separator, time_text, zone_text = match.groups("")
        suffix = separator + _get_time_pattern(time_text) + _get_zone_pattern(zone_text)
        patterns += [(pattern + suffix, pattern) for pattern in _get_date_patterns(date_text)]
    if time_pattern := _get_time_pattern(text):
        patterns.append((time_pattern, ""))
    return patterns


def parse_with_pattern(text: "pl.Series", pattern: str) -> "pl.Series":
    """Parse strings into dates, datetimes or times of day; null where `pattern` does not match.

    Raises
    ------
    ConfigError
        If `pattern` is not a valid strftime pattern.
    """
    import polars as pl

    has_hour = any(directive in pattern for directive in _HOUR_DIRECTIVES)
    has_year = any(directive in pattern for directive in _YEAR_DIRECTIVES)
    try:
        if has_hour and not has_year:
            return text.str.to_time(pattern, strict=False)
        if has_hour:
            values = text.str.to_datetime(pattern, strict=False, time_unit="us")
        else:
            values = text.str.to_date(pattern, strict=False)
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0]
        raise ConfigError(f"Invalid date format {pattern!r}: {reason}") from None
    if "%Y" in pattern and not pattern.startswith("%Y"):
        # polars accepts two digits for %Y, and would parse 31/01/24 as the year 24.
        values.scatter((values.dt.year() < 100).arg_true(), None)
    return values


def coerce_to_datetimes(strings: "pd.Index[Any]") -> "pd.DatetimeIndex":
    """Parse each string in the format that pandas infers for it; NaT if it is unparsable.

    A date like 01/02/2026 takes the order of day and month that the other strings prove, and is NaT
    if they prove neither or both. Dots imply that the day is first.
    """
    import pandas as pd

    parts: Any = pd.Series(strings).str.extract(DAY_AND_MONTH_REGEX)
    first, second = parts[0].astype(float), parts[2].astype(float)
    is_day_first = (first > 12).any() or (parts[1] == ".").any()
    is_ambiguous = (first <= 12) & (second <= 12) & (first != second)
    if is_day_first == (second > 12).any():
        strings = strings.where(~is_ambiguous, "")
    elif is_day_first:  # pandas prefers the month first.
        swapped = strings.str.replace(DAY_AND_MONTH_REGEX, r"\3\2\1\2", regex=True)
        strings = strings.where(~is_ambiguous, swapped)
    try:
        return pd.to_datetime(strings, errors="coerce", format="mixed")
    except ValueError:  # The strings have different UTC offsets.
        return pd.to_datetime(strings, errors="coerce", format="mixed", utc=True)


def to_epoch_seconds(value: object, time_zone: str | None = None) -> float | None:
    """Return the Unix time of a date, datetime or ISO 8601 string, or None for other values.

    A naive value is interpreted in `time_zone`, which defaults to UTC.
    """
    if isinstance(value, str):
        value = parse_iso_datetime(value)
    if not isinstance(value, date):
        return None
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    if not value.tzinfo:
        value = value.replace(tzinfo=parse_time_zone(time_zone))
    return float(value.timestamp())


def to_period_start(value: object) -> float | None:
    """Return the Unix time at which a date, a pandas Period or a month like `2026-01` starts."""
    if isinstance(value, str) and _ISO_MONTH_REGEX.fullmatch(value):
        value += "-01"
    return to_epoch_seconds(getattr(value, "start_time", value))


def to_seconds_since_midnight(value: object) -> float | None:
    """Return the seconds since midnight of a `time` or a string like `18:30` or `18.30.00`."""
    if isinstance(value, time):
        whole_seconds = (
            value.hour * SECONDS_PER_HOUR + value.minute * SECONDS_PER_MINUTE + value.second
        )
        return whole_seconds + value.microsecond / 1e6
    if isinstance(value, str) and (match := _TIME_OF_DAY_REGEX.fullmatch(value.strip())):
        hours, minutes, seconds = match.groups(default="0")
        return int(hours) * SECONDS_PER_HOUR + int(minutes) * SECONDS_PER_MINUTE + float(seconds)
    return None


def convert_time_like(example: object, seconds: float) -> str | date:
    """Convert Unix time to the type and time zone of `example`: a string, date or datetime."""
    if isinstance(example, str):
        return format_time_like(example, seconds)
    if isinstance(example, date) and not isinstance(example, datetime):
        return _to_datetime(seconds, None).date()
    return _to_datetime(seconds, getattr(example, "tzinfo", None))


def format_time_like(example: str, seconds: float) -> str:
    """Format Unix time with the UTC offset and separator of the ISO 8601 string `example`."""
    timestamp = _to_datetime(seconds, datetime.fromisoformat(example).tzinfo)
    if len(example) == _ISO_DATE_LENGTH:
        return timestamp.date().isoformat()
    return timestamp.isoformat(sep=example[_ISO_DATE_LENGTH])


def convert_period_like(example: Any, seconds: float) -> object:
    """Invert `to_period_start`: convert Unix time to the type, zone and precision of `example`."""
    if isinstance(example, date):
        return convert_time_like(example, seconds)
    if not isinstance(example, str):  # A pandas Period.
        return type(example)(_to_datetime(seconds, None), freq=example.freq)
    length = len(example) - len(example[_ISO_DATE_LENGTH + 1 :].lstrip("0123456789:."))
    timestamp = _to_datetime(seconds, getattr(parse_iso_datetime(example), "tzinfo", None))
    separator = example[_ISO_DATE_LENGTH : _ISO_DATE_LENGTH + 1] or "T"
    text = timestamp.replace(tzinfo=None).isoformat(separator, "microseconds")
    return text.ljust(length, "0")[:length] + example[length:]


def convert_time_of_day_like(example: object, seconds: float) -> time | str:
    """Invert `to_seconds_since_midnight`, with the separator and precision of `example`."""
    value = _to_datetime(seconds, None).time()
    if not isinstance(example, str):
        return value
    text = value.isoformat("microseconds")[: max(len(example.strip()), len("HH:MM"))]
    return text if ":" in example else text.replace(":", ".")


def parse_time_zone(name: str | None) -> tzinfo:
    """Return the time zone of an IANA name or an offset such as `+02:00`. None means UTC."""
    if not name:
        return UTC
    import pyarrow as pa

    # Unlike zoneinfo, Arrow also parses offsets.
    return cast(tzinfo, pa.scalar(0, pa.timestamp("s", name)).as_py().tzinfo)


def _to_datetime(seconds: float, time_zone: tzinfo | None) -> datetime:
    """Convert Unix time to a datetime in `time_zone`, or to naive UTC if that is None."""
    timestamp = _EPOCH + timedelta(seconds=seconds)
    return timestamp.astimezone(time_zone) if time_zone else timestamp.replace(tzinfo=None)


def _get_date_patterns(text: str) -> tuple[str, ...]:
    for regex, patterns in _DATE_PATTERNS_BY_REGEX.items():
        if re.fullmatch(regex, text):
            return patterns
    return ()


def _get_time_pattern(text: str) -> str:
    for regex, pattern in _TIME_PATTERN_BY_REGEX.items():
        if re.fullmatch(regex, text):
            return pattern
    return ""


def _get_zone_pattern(text: str) -> str:
    if text in ("", " UTC"):
        return text
    return " %#z" if text.startswith(" ") else "%#z"

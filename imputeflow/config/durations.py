"""The duration syntax of `max_gap`, `frequency` and the Airflow settings, such as `15min`."""

import re
import sys
from contextlib import suppress
from datetime import timedelta
from numbers import Real
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from imputeflow.config.base import make_validation_error

_SECONDS_PER_UNIT = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_MIN_STEP = 1e-12

DURATION_PATTERN = rf"^(\d+(?:\.\d+)?) ?({'|'.join(_SECONDS_PER_UNIT)})?$"
"""A non-negative number and an optional unit. Also published in the JSON Schema."""


def parse_duration_seconds(text: str, default_unit: str | None = None) -> float:
    """Parse a duration and return its length in seconds.

    Parameters
    ----------
    text : str
        A non-negative number followed by `ms`, `s`, `m` or `min` (both minutes), `h`, `d` or `w`.
    default_unit : str, optional
        The unit of a number that has none. By default, the unit is required.

    Raises
    ------
    PydanticCustomError
        If `text` is not a duration. This `ValueError` is formatted for use in a validator.

    Examples
    --------
    >>> parse_duration_seconds("15m"), parse_duration_seconds("15min")
    (900.0, 900.0)
    >>> parse_duration_seconds("30", default_unit="s")
    30.0
    """
    match = re.fullmatch(DURATION_PATTERN, text)
    if match:
        unit = match[2] or default_unit
        if unit:
            return float(match[1]) * _SECONDS_PER_UNIT[unit]
    default_hint = f" The default unit is {default_unit}." if default_unit else ""
    raise make_validation_error(
        f"expected a duration such as 30s, 15min or 6h, got {text!r}. "
        f"Valid units: {', '.join(_SECONDS_PER_UNIT)}.{default_hint}"
    )


def parse_frequency(frequency: str | float) -> tuple[float, str]:
    """Return the step of a frequency, and its axis: "numbers", "seconds", "days" or "months".

    "days" are calendar days, whose step is in wall-clock seconds.

    >>> parse_frequency("24h"), parse_frequency("1d"), parse_frequency("1y")
    ((86400.0, 'seconds'), (86400.0, 'days'), (12, 'months'))
    """
    if not isinstance(frequency, str):
        return frequency, "numbers"
    if match := re.fullmatch(r"(\d{1,6}) ?(mo|y)", frequency):
        return int(match[1]) * (12 if match[2] == "y" else 1), "months"
    seconds = parse_duration_seconds(frequency)
    is_calendar = frequency.endswith(("d", "w")) and seconds % _SECONDS_PER_UNIT["d"] == 0
    return seconds, "days" if is_calendar else "seconds"


def _validate_frequency(value: object) -> object:
    if isinstance(value, timedelta):
        is_whole_days = value == timedelta(value.days)
        value = f"{value.days}d" if is_whole_days else f"{value.total_seconds():f}s"
    if isinstance(value, str | Real) and not isinstance(value, bool):
        frequency = value if isinstance(value, str | int) else float(value)
        with suppress(ValueError):
            if _MIN_STEP <= parse_frequency(frequency)[0] <= sys.float_info.max:
                return frequency
    raise make_validation_error(
        f"expected a positive duration such as 15min, 1d or 1mo, or a number, got {value!r}. "
        f"Valid units: {', '.join(_SECONDS_PER_UNIT)}, mo, y."
    )


Frequency = Annotated[str | int | float, BeforeValidator(_validate_frequency)]
"""A duration, a number of months or years, or a distance along a numeric `order_by`."""


def _parse_timedelta(value: object) -> timedelta:
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value
    seconds = parse_duration_seconds(str(value), default_unit="s")
    try:
        return timedelta(seconds=seconds)
    except OverflowError:
        raise make_validation_error(
            f"expected a duration of at most {timedelta.max.days:,} days, got {value!r}."
        ) from None


Duration = Annotated[
    timedelta,
    BeforeValidator(_parse_timedelta),
    WithJsonSchema({"type": ["number", "string"], "minimum": 0, "pattern": DURATION_PATTERN}),
]
"""A `timedelta` field that also accepts a duration string or a number of seconds."""

"""Conversion of single values to and from numbers, durations and categories."""

import math
from datetime import timedelta
from decimal import Decimal
from typing import Any, cast

import numpy as np

from imputeflow.arrays import Array

CategoryValue = bool | int | float | str

MICROSECOND = 1e-6
MAX_EXACT_INTEGER = 2**53
"""float64 represents every integer up to this magnitude exactly."""
SECONDS_PER_MINUTE = 60
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86400


def to_category(value: object) -> CategoryValue:
    """Return the built-in value under which a category is matched and saved.

    Values of other types, such as intervals and dates, become strings.
    """
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
    if type(value) in (str, bool, int, float):
        return cast(CategoryValue, value)
    return str(value)


def to_number(value: Any) -> int | float | None:
    """Return `value` as a number, or None. Integers stay exact; a timedelta becomes seconds."""
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    try:
        return float(value)
    except (TypeError, ValueError):
        return None


def to_float(number: float | Decimal) -> float:
    """Convert `number` to a float. An integer beyond float64's range becomes infinite."""
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def to_timedelta_array(seconds: Array) -> Array:
    """Convert durations in seconds to `timedelta64[us]`."""
    microseconds: Array = np.rint(seconds.astype(float) * 1e6)
    return microseconds.astype("timedelta64[us]")


def convert_number_like(example: object, number: float) -> str | float | Decimal:
    """Convert `number` to the type of `example`, if that is a string, a boolean or a Decimal."""
    if isinstance(example, str):
        return str(number)
    if isinstance(example, bool):
        return number >= 0.5
    if not isinstance(example, Decimal):
        return number
    value = Decimal(str(number))
    decimal_places = max(count_decimal_places(example), count_decimal_places(value.normalize()))
    return Decimal(f"{value:.{decimal_places}f}")


def count_decimal_places(value: Decimal) -> int:
    """Return the number of digits after the decimal point, including trailing zeros."""
    exponent = value.as_tuple().exponent
    return max(0, -exponent) if isinstance(exponent, int) else 0

"""Matching of sentinel values, such as -999, that represent missing data."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from imputeflow.arrays import Mask
from imputeflow.frames.column_data import ColumnData
from imputeflow.frames.dates import to_epoch_seconds
from imputeflow.frames.scalar_conversion import to_number


def find_sentinels(column: ColumnData, sentinels: Sequence[object]) -> Mask:
    """Return a mask of the non-missing cells that equal one of `sentinels`.

    Numbers and dates match by value, also if they are stored as strings. A sentinel of a type that
    the column cannot contain matches nothing.
    """
    mask: Mask
    if column.storage_type == "codes":
        # The appended False is the result for the missing-value code, -1.
        mask = np.array([*_match_categories(column.categories, sentinels), False])[column.values]
    elif column.storage_type == "time":
        mask = np.isin(column.values, _get_sentinel_times(sentinels, column.time_zone))
    else:
        mask = np.zeros(len(column.missing_mask), bool)
        if column.storage_type != "other":
            # NumPy casts each sentinel to the column's dtype, in which it may overflow.
            with np.errstate(over="ignore"):
                for number in _get_sentinel_numbers(sentinels):
                    mask |= column.values == number
    return mask & ~column.missing_mask


def _match_categories(categories: Sequence[object], sentinels: Sequence[object]) -> list[bool]:
    numbers = _get_sentinel_numbers(sentinels)
    times = set(_get_sentinel_times(sentinels))

    def is_sentinel(category: object) -> bool:
        if isinstance(category, bool | np.bool_):
            # Compare by identity, because False == 0 and True == 1.
            return any(sentinel is bool(category) for sentinel in sentinels)
        if isinstance(category, str) and category.strip() in sentinels:
            return True
        if isinstance(category, date | str) and times and to_epoch_seconds(category) in times:
            return True
        return bool(numbers) and to_number(category) in numbers

    return [is_sentinel(category) for category in categories]


def _get_sentinel_numbers(sentinels: Sequence[object]) -> list[int | float]:
    numbers = []
    for sentinel in sentinels:
        if isinstance(sentinel, bool):
            continue
        # Parse integers exactly: as a float, a large one would also match adjacent integers.
        if isinstance(sentinel, str) and sentinel.removeprefix("-").isdecimal():
            sentinel = int(sentinel)
        number = to_number(sentinel)
        if number is not None:
            numbers.append(number)
    return numbers


def _get_sentinel_times(sentinels: Sequence[object], time_zone: str | None = None) -> list[float]:
    times = (to_epoch_seconds(sentinel, time_zone) for sentinel in sentinels)
    return [seconds for seconds in times if seconds is not None]

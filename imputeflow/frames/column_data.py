"""`ColumnData`: one column as NumPy arrays, independent of the data frame library."""

import math
import sys
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from imputeflow.arrays import Array, Ints, Mask
from imputeflow.frames.scalar_conversion import MICROSECOND, SECONDS_PER_DAY

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass
class ColumnData:
    """The values of a column, and the properties of its dtype that constrain imputed values."""

    storage_type: Literal["float", "integer", "time", "codes", "other"]
    """How to interpret `values`. "other" is an unsupported dtype, for which `values` is empty."""
    values: Array
    """Numbers, Unix time in seconds ("time"), or indices into `categories` ("codes"). Undefined
    where `missing_mask` is true."""
    missing_mask: Mask
    categories: list[Any] = field(default_factory=list)
    """For "codes": the distinct values, which can be arbitrary Python objects."""
    is_categorical: bool = False
    """Whether the dtype is categorical, as opposed to a string, boolean or object dtype."""
    ordered: bool = False
    has_fixed_categories: bool = False
    """Whether the dtype rejects values that are not in `categories`."""
    time_zone: str | None = None
    is_duration: bool = False
    """Whether `values` are durations in seconds."""
    is_time_of_day: bool = False
    """Whether `values` are times of day, in seconds since midnight."""
    rounding_step: float = 0
    """The dtype's resolution: imputed values must be multiples of it. 0 means continuous."""
    max_magnitude: float = math.inf
    """Largest absolute value of a decimal or temporal dtype. For others, see `values.dtype`."""
    row_numbers: Ints | None = None
    """Row numbers in the original table, if this is a subset of its rows."""

    def get_first_row_number(self, row_mask: Mask) -> int:
        """Return the number, in the original table, of the first row selected by `row_mask`."""
        index = int(row_mask.argmax())
        return index if self.row_numbers is None else int(self.row_numbers[index])

    def get_representable_mask(self, categories: Array) -> Mask:
        """Return a mask of the `categories` that the column's dtype can store."""
        if self.storage_type == "integer":
            limits = np.iinfo(self.values.dtype)
            return np.array([limits.min <= value <= limits.max for value in categories], bool)
        if not self.has_fixed_categories:
            return np.ones(len(categories), bool)
        dtype_categories = set(self.categories)
        return np.array([value in dtype_categories for value in categories], bool)


def build_float_column(values: Array) -> ColumnData:
    """Build a column from floats in which NaN is missing."""
    return ColumnData("float", values, np.isnan(values))


def build_decimal_column(values: Array, precision: int, scale: int) -> ColumnData:
    """Build a column from the float64 values of a `Decimal(precision, scale)` dtype."""
    max_magnitude = (10**precision - 1) / 10**scale
    if precision > sys.float_info.dig:
        # The division may have rounded up, out of the dtype's range.
        max_magnitude = math.nextafter(max_magnitude, 0)
    return ColumnData(
        "float", values, np.isnan(values), rounding_step=10.0**-scale, max_magnitude=max_magnitude
    )


def build_time_of_day_column(seconds: Array, missing_mask: Mask) -> ColumnData:
    """Build a column from seconds since midnight."""
    return ColumnData("time", seconds, missing_mask, is_time_of_day=True, rounding_step=MICROSECOND)


def build_temporal_column(
    ticks: Array, unit: str, missing_mask: Mask, time_zone: str | None, *, is_duration: bool
) -> ColumnData:
    """Build a date, datetime or duration column from integer `ticks` in a NumPy time `unit`.

    Durations become floats in seconds.
    """
    if unit == "D":
        seconds = ticks * float(SECONDS_PER_DAY)
        return ColumnData("time", seconds, missing_mask, rounding_step=SECONDS_PER_DAY)
    # Convert the whole seconds exactly, so that all units and libraries give the same float.
    ticks_per_second = _TICKS_PER_SECOND[unit]
    whole_seconds, subsecond_ticks = np.divmod(ticks, ticks_per_second)
    return ColumnData(
        "float" if is_duration else "time",
        whole_seconds + subsecond_ticks / ticks_per_second,
        missing_mask,
        time_zone=time_zone,
        is_duration=is_duration,
        # Unix time in float64 does not resolve nanoseconds.
        rounding_step=max(1 / ticks_per_second, MICROSECOND),
        max_magnitude=2**63 // ticks_per_second,
    )


def get_observed_categories(column: ColumnData) -> list[Any]:
    """Return the distinct non-missing values. Unused categories of the dtype are excluded."""
    observed = column.values[~column.missing_mask]
    if column.storage_type != "codes":
        return list(np.unique(observed).tolist())
    counts = np.bincount(observed.astype(np.intp))
    return [column.categories[code] for code in np.flatnonzero(counts).tolist()]

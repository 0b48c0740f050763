"""Finds the times of a regular grid at which a series has no row."""

from typing import NamedTuple

import numpy as np

from imputeflow.arrays import Array, Floats, Ints
from imputeflow.config.durations import parse_frequency
from imputeflow.errors import DataError
from imputeflow.frames.scalar_conversion import SECONDS_PER_DAY
from imputeflow.frames.timestamps import (
    GRID_TOLERANCE,
    TimeValues,
    from_wall_clock,
    split_months,
    to_month_starts,
)

_MONTH_SECONDS = 30 * SECONDS_PER_DAY


class AbsentTimes(NamedTuple):
    """The rows to insert, in output order."""

    times: Floats
    series_rows: Ints
    """The index of an existing row of the same series."""
    preceding_rows: Ints
    """The index of the existing row that precedes the new one in the output."""
    tolerance: float
    """The largest acceptable rounding error of `times`."""


def find_absent_times(
    groups: Ints, times: TimeValues, frequency: str | float, max_count: int
) -> AbsentTimes:
    """Return the grid times without a row, between the first and the last time of each group.

    A group's grid has the phase that most of its rows have. Rows without a time, or with the
    group -1, belong to no series.

    Raises
    ------
    DataError
        If `frequency` does not suit `times`, or over `max_count` times are absent.
    """
    rows = np.flatnonzero((groups >= 0) & np.isfinite(times.values))
    if not len(rows):
        return AbsentTimes(np.empty(0), rows, rows, 0)
    rows = rows[np.lexsort((times.values[rows], groups[rows]))]
    is_first = np.diff(groups[rows], prepend=-1) != 0
    series = is_first.cumsum() - 1

    step, axis = parse_frequency(frequency)
    _validate_axis(frequency, axis, times)
    clock = times.wall_clock_seconds if axis in ("days", "months") else None
    values = (times.values if clock is None else clock)[rows]
    positions = split_months(values)[0] if axis == "months" else values
    phases = np.round((positions - positions[is_first][series]) / step, 6) % 1
    origins = positions[_find_modal_indices(series, np.round(phases, 6))]
    grid_positions = (positions - origins[series]) / step
    first_slots = np.floor(grid_positions[:-1] + GRID_TOLERANCE) + 1
    gap_sizes = np.maximum(np.ceil(grid_positions[1:] - GRID_TOLERANCE) - first_slots, 0)
    gap_sizes[is_first[1:]] = 0
    if not gap_sizes.sum() <= max_count:
        largest = gap_sizes.argmax()
        raise DataError(
            f"frequency: {frequency} would insert {gap_sizes.sum():,.0f} rows, but the limit for "
            f"this table is {max_count:,}. The longest gap is between rows {rows[largest]} and "
            f"{rows[largest + 1]}. Check their times, or use a longer frequency."
        )

    counts = gap_sizes.astype(np.intp)
    gaps = np.repeat(np.arange(len(counts)), counts)
    slots = first_slots[gaps] + np.arange(len(gaps)) - (counts.cumsum() - counts)[gaps]
    absent = origins[series[gaps]] + slots * step
    if axis == "months":
        absent = _convert_months(absent, series[gaps], values, series)
    elif axis == "numbers":  # Avoid 0.30000000000000004.
        absent = np.where(absent % 1, np.round(absent, 9 - int(np.log10(step))), absent)
    if clock is not None:
        absent = from_wall_clock(absent, times.time_zone)

    preceding_rows, sort_keys = _locate_new_rows(times.values, absent, rows[gaps], rows[gaps + 1])
    first_rows = rows[is_first][series[gaps]]
    order = np.lexsort((first_rows, sort_keys, preceding_rows))
    tolerance = GRID_TOLERANCE * (_MONTH_SECONDS if axis == "months" else step)
    return AbsentTimes(absent[order], first_rows[order], preceding_rows[order], tolerance)


def _validate_axis(frequency: str | float, axis: str, times: TimeValues) -> None:
    if not times.is_in_seconds and axis != "numbers":
        hint = "numbers. Use a number in their unit, such as 1"
    elif times.is_in_seconds and axis == "numbers":
        hint = f"times. Use a duration such as {frequency}h or {frequency}d"
    elif axis == "months" and times.wall_clock_seconds is None:
        hint = "no dates. Use a duration such as 30d"
    else:
        return
    raise DataError(f"frequency is {frequency}, but `order_by` contains {hint}.")


def _find_modal_indices(series: Ints, values: Array) -> Ints:
    """Return, for each series, the first index at which it has its most common value."""
    order = np.lexsort((values, series))
    is_new = (np.diff(series[order], prepend=-1) != 0) | (np.diff(values[order], prepend=0) != 0)
    run_starts = np.flatnonzero(is_new)
    indices, counts = order[run_starts], np.diff(run_starts, append=len(order))
    indices = indices[np.lexsort((indices, -counts, series[indices]))]
    modal_indices: Ints = indices[np.diff(series[indices], prepend=-1) != 0]
    return modal_indices


def _convert_months(months: Floats, month_series: Ints, seconds: Floats, series: Ints) -> Floats:
    """Return a time in each of `months`, on the day and at the hour that its series has most."""
    _, offsets, is_month_end = split_months(seconds)
    days, times_of_day = np.divmod(offsets[_find_modal_indices(series, offsets)], SECONDS_PER_DAY)
    days[np.bincount(series, ~is_month_end) == 0] = 30
    dates = np.minimum(
        to_month_starts(months) + days[month_series] * SECONDS_PER_DAY,
        to_month_starts(months + 1) - SECONDS_PER_DAY,
    )
    month_times: Floats = dates + times_of_day[month_series]
    return month_times


def _locate_new_rows(
    times: Floats, new_times: Floats, earlier_rows: Ints, later_rows: Ints
) -> tuple[Ints, Floats]:
    """Return the row that each new row follows, and a sort key among those that follow one row.

    A table that is sorted by time, or by series and time, in either direction, stays sorted.
    """
    rows = np.flatnonzero(np.isfinite(times))
    for sign in (1, -1):
        keys = sign * times[rows]
        if (np.diff(keys) >= 0).all():
            return rows[np.searchsorted(keys, sign * new_times, "right") - 1], sign * new_times
    is_ascending = earlier_rows < later_rows
    return np.minimum(earlier_rows, later_rows), np.where(is_ascending, new_times, -new_times)

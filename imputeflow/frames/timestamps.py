"""Conversion of the `order_by` columns to one numeric time value per row, and back."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from imputeflow.arrays import Array, Floats, Ints, Mask
from imputeflow.errors import DataError, mark_data
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.column_data import ColumnData, get_observed_categories
from imputeflow.frames.dates import (
    convert_period_like,
    convert_time_of_day_like,
    to_period_start,
    to_seconds_since_midnight,
)
from imputeflow.frames.scalar_conversion import (
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    SECONDS_PER_MINUTE,
    CategoryValue,
    convert_number_like,
    to_category,
    to_number,
)

GRID_TOLERANCE = 0.05
"""The fraction of a step within which a row counts as on the grid. It exceeds one hour in 24."""

_SECONDS_PER_COMPONENT = {
    "day": SECONDS_PER_DAY,
    "hour": SECONDS_PER_HOUR,
    "minute": SECONDS_PER_MINUTE,
    "second": 1,
}
_CALENDAR_COMPONENTS = {"year", "month", *_SECONDS_PER_COMPONENT}
_DEFAULT_YEAR = 2000  # A leap year, so that February 29 is valid without a year column.
COMMON_YEAR = 2001
"""The default year in which a table without a year column does not lack February 29."""
_EPOCH_YEAR = 1970


class TimeValues(NamedTuple):
    """The numeric time value of each row."""

    values: Floats
    """Seconds, ranks or unitless numbers. NaN if the time is missing."""
    wall_clock_seconds: Floats | None = None
    """For dates and datetimes: the local time, as seconds since 1970. Otherwise None."""
    is_in_seconds: bool = False
    time_zone: str | None = None


def read_time_values(
    columns: Mapping[str, ColumnData],
    ordered_categories: Sequence[CategoryValue] = (),
    default_year: int = _DEFAULT_YEAR,
) -> TimeValues:
    """Combine the `order_by` columns into one time value per row.

    Parameters
    ----------
    columns : mapping of str to ColumnData
        A single column, a date followed by times of day or durations, or calendar components named
        year, month, day, hour, minute and second.
    ordered_categories : sequence, optional
        If the single column is ordinal, its categories in ascending order.
    default_year : int, optional
        The year of calendar components that do not include one.

    Raises
    ------
    DataError
        If the columns do not define a time.
    """
    if ordered_categories:
        name, column = next(iter(columns.items()))
        return _read_category_ranks(name, column, list(ordered_categories))
    components = {
        name.strip().lower(): _read_component(name, column, is_first=index == 0)
        for index, (name, column) in enumerate(columns.items())
    }
    (_, first_component), *offsets = components.items()
    if not offsets:
        return first_component
    if first_component.wall_clock_seconds is None and components.keys() <= _CALENDAR_COMPONENTS:
        seconds = _combine_calendar_components(
            components, len(first_component.values), default_year
        )
    elif _is_date(first_component) and all(
        _is_time_offset(name, offset) for name, offset in offsets
    ):
        seconds = _add_time_offsets(first_component, offsets)
    else:
        raise DataError(
            f"order_by: {', '.join(map(repr, columns))} cannot be combined into a timestamp. Use "
            "one column, a date followed by a time of day, or columns named year, month, day, "
            "hour, minute and second. Columns that identify a series belong in `group_by`."
        )
    return TimeValues(seconds, wall_clock_seconds=seconds, is_in_seconds=True)


def build_time_columns(
    columns: Mapping[str, ColumnData], times: Floats, default_year: int
) -> dict[str, Array]:
    """Invert `read_time_values`: return the values at `times`, for `FrameAdapter.write_fills`."""
    components = {
        name: _read_component(name, column, is_first=index == 0)
        for index, (name, column) in enumerate(columns.items())
    }
    first_name, *offset_names = columns
    names = {name.strip().lower(): name for name in columns}
    hours = components.get(names.get("hour", "")) if offset_names else None
    # Where hours are numbered from 1 to 24, midnight belongs to the preceding day.
    first_hour = int(hours is not None and not hours.is_in_seconds and 24 in hours.values)
    times = times - first_hour * SECONDS_PER_HOUR
    values = {}
    if not offset_names:
        values[first_name] = times
    elif components[first_name].wall_clock_seconds is not None:
        start = times - times % SECONDS_PER_DAY
        values[first_name] = from_wall_clock(start, columns[first_name].time_zone)
        times = times - start
    else:
        years, months = np.divmod(split_months(times)[0], 12)
        years = years if "year" in names else np.full(len(times), default_year - _EPOCH_YEAR)
        months = months if "month" in names else np.zeros(len(times))
        times = times - to_month_starts(years * 12 + months) + SECONDS_PER_DAY * ("day" in names)
        for unit, numbers in (("year", years + _EPOCH_YEAR), ("month", months + 1)):
            if unit in names:
                values[names[unit]] = numbers
    for unit, length in _SECONDS_PER_COMPONENT.items():
        if (
            unit in names
            and names[unit] not in values
            and not components[names[unit]].is_in_seconds
        ):
            values[names[unit]], times = np.divmod(times, length)
    if first_hour:
        values[names["hour"]] += first_hour
    for name in offset_names:
        if name not in values:  # A time of day or a duration.
            values[name], times = times, np.zeros(len(times))
    return {
        name: _decode_component(column, components[name], values[name])
        for name, column in columns.items()
    }


def round_to_local_midnight(seconds: Floats, time_zone: str) -> Floats:
    """Return the start of a day in `time_zone` that is nearest to each Unix time."""
    days: Floats = np.rint(_to_wall_clock(seconds, time_zone) / SECONDS_PER_DAY)
    midnights = from_wall_clock(np.nan_to_num(days) * SECONDS_PER_DAY, time_zone)
    return np.where(np.isnan(days), np.nan, midnights)


def from_wall_clock(seconds: Floats, time_zone: str | None) -> Floats:
    """Invert `_to_wall_clock`. A time that daylight saving skips becomes the next valid one."""
    if not time_zone:
        return seconds
    import pyarrow as pa
    import pyarrow.compute as pc

    local_seconds = np.floor(seconds).astype(np.int64)
    local_times = pa.array(local_seconds, pa.timestamp("s"))
    times = pc.assume_timezone(local_times, time_zone, ambiguous="earliest", nonexistent="latest")
    utc_offsets: Floats = local_seconds - times.cast(pa.int64()).to_numpy()
    return seconds - utc_offsets


def to_month_starts(months: Array) -> Floats:
    """Return the Unix time at which each month since 1970 starts."""
    return months.astype(np.int64).astype("datetime64[M]").astype("datetime64[s]").astype(float)


def split_months(seconds: Floats) -> tuple[Ints, Floats, Mask]:
    """Return each time's month since 1970, its seconds into it, and whether on the last day."""
    days = (seconds // SECONDS_PER_DAY).astype(np.int64).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    offsets = seconds - to_month_starts(months)
    return months.astype(np.int64), offsets, (days + 1).astype("datetime64[M]") != months


def _combine_calendar_components(
    components: Mapping[str, TimeValues], row_count: int, default_year: int
) -> Floats:
    values = {name: component.values for name, component in components.items()}
    year = values["year"] if "year" in values else np.full(row_count, default_year)
    month = values["month"] if "month" in values else np.ones(row_count)
    epoch_months = (year - _EPOCH_YEAR) * 12 + month - 1
    # Adding `epoch_months * 0` restores the NaN of a missing year or month.
    seconds = to_month_starts(np.nan_to_num(epoch_months)) + epoch_months * 0
    if "day" in values:
        seconds -= SECONDS_PER_DAY  # Days are numbered from 1.
    seconds += sum(
        values[name] * _SECONDS_PER_COMPONENT[name]
        for name in values
        if name in _SECONDS_PER_COMPONENT
    )
    return seconds


def _is_date(component: TimeValues) -> bool:
    # An all-missing column has no reliable type, so it is accepted as a date or an offset.
    return component.wall_clock_seconds is not None or bool(np.isnan(component.values).all())


def _is_time_offset(name: str, component: TimeValues) -> bool:
    if component.wall_clock_seconds is not None:
        return False
    has_unit = component.is_in_seconds or name in _SECONDS_PER_COMPONENT
    return has_unit or bool(np.isnan(component.values).all())


def _add_time_offsets(dates: TimeValues, offsets: Sequence[tuple[str, TimeValues]]) -> Floats:
    offset_seconds = sum(
        offset.values * (1 if offset.is_in_seconds else _SECONDS_PER_COMPONENT.get(name, 1))
        for name, offset in offsets
    )
    # Add in wall-clock time, so that hours are also correct on a daylight saving transition.
    start = dates.values if dates.wall_clock_seconds is None else dates.wall_clock_seconds
    return start + offset_seconds


def _read_component(name: str, column: ColumnData, *, is_first: bool) -> TimeValues:
    if column.missing_mask.all():
        return TimeValues(np.full(len(column.missing_mask), np.nan))
    if column.storage_type == "codes":
        return _parse_categories(name, column, is_first=is_first)
    if column.storage_type == "other":
        raise DataError(f"order_by: {name!r} contains nested values. Use a date or numeric column.")
    invalid_mask = column.missing_mask | ~np.isfinite(column.values)
    values = np.where(invalid_mask, np.nan, column.values).astype(float)
    if column.storage_type != "time" or column.is_time_of_day:
        return TimeValues(values, is_in_seconds=column.is_time_of_day or column.is_duration)
    return _build_date_values(values, column.time_zone)


def _build_date_values(seconds: Floats, time_zone: str | None) -> TimeValues:
    wall_clock_seconds = _to_wall_clock(seconds, time_zone) if time_zone else seconds
    return TimeValues(seconds, wall_clock_seconds, is_in_seconds=True, time_zone=time_zone)


def _parse_categories(name: str, column: ColumnData, *, is_first: bool) -> TimeValues:
    """Parse a string or object column with the first parser that accepts all of its values."""
    parsers: tuple[Callable[[object], float | None], ...]
    if is_first:
        parsers = (to_period_start, to_number, to_seconds_since_midnight)
    else:
        # After a date column, 18.30 is a time of day rather than a number.
        parsers = (to_seconds_since_midnight, to_number)
    observed_codes = np.unique(column.values[~column.missing_mask]).tolist()
    categories = [column.categories[code] for code in observed_codes]
    for parse in parsers:
        parsed_values = [parse(category) for category in categories]
        if None in parsed_values:
            continue
        values_by_code = np.full(len(column.categories) + 1, np.nan)
        try:
            values_by_code[observed_codes] = parsed_values
        except OverflowError:
            raise DataError(
                f"order_by: {name!r} contains an integer beyond 1e308. Replace the values with "
                "their ranks."
            ) from None
        values = np.where(column.missing_mask, np.nan, values_by_code[column.values])
        if parse is to_period_start:
            return _build_date_values(values, column.time_zone)
        return TimeValues(values, is_in_seconds=parse is not to_number)
    non_dates = (category for category in categories if to_period_start(category) is None)
    invalid_value = next(non_dates, categories[0])
    invalid_mask = (column.values == column.categories.index(invalid_value)) & ~column.missing_mask
    raise DataError(
        f"order_by: {name!r} contains {mark_data(repr(invalid_value))} in row "
        f"{column.get_first_row_number(invalid_mask)}, which is not a date or a number. Convert "
        "the column to dates, format them as 2026-01-31 18:00, or set the column's `order`."
    )


def _decode_component(column: ColumnData, component: TimeValues, values: Floats) -> Array:
    """Invert `_read_component`."""
    if column.storage_type == "time":
        return ColumnCodec("", "date").decode(values, column)
    if column.storage_type != "codes":
        return values
    # The longest text has the highest precision.
    example = max(get_observed_categories(column), key=lambda value: (len(str(value)), str(value)))
    convert: Callable[[object, float], object] = convert_number_like
    if component.wall_clock_seconds is not None:
        convert = convert_period_like
    elif component.is_in_seconds:
        convert = convert_time_of_day_like
    distinct_values, indices = np.unique(values, return_inverse=True)
    numbers = (int(value) if value % 1 == 0 else value for value in distinct_values.tolist())
    return np.array([convert(example, number) for number in numbers], object)[indices]


def _read_category_ranks(name: str, column: ColumnData, order: list[CategoryValue]) -> TimeValues:
    # Append the categories of an ordered dtype that follow the last category of `order`.
    dtype_order = [to_category(value) for value in column.categories] if column.ordered else []
    shared_indices = [index for index, category in enumerate(dtype_order) if category in order]
    if shared_indices and dtype_order[shared_indices[-1]] == order[-1]:
        order = order + dtype_order[shared_indices[-1] + 1 :]
    ranks = np.empty(len(column.missing_mask))
    ColumnCodec(name, "label", tuple(order), ordered=True).encode(column, ranks)
    unranked_mask = np.isnan(ranks) & ~column.missing_mask
    if unranked_mask.any():
        value = column.values[unranked_mask][0].item()
        category = column.categories[value] if column.categories else value
        raise DataError(
            f"order_by: {name!r} contains {mark_data(repr(category))} in row "
            f"{column.get_first_row_number(unranked_mask)}, which is not in its order. Add it to "
            "`order`, and refit."
        )
    return TimeValues(ranks)


def _to_wall_clock(seconds: Floats, time_zone: str) -> Floats:
    """Add to each Unix time the UTC offset that `time_zone` has at that time."""
    import pyarrow as pa
    import pyarrow.compute as pc

    utc_seconds = np.nan_to_num(seconds).astype(np.int64)
    local_times = pc.local_timestamp(pa.array(utc_seconds, pa.timestamp("s", time_zone)))
    utc_offsets: Floats = local_times.cast(pa.int64()).to_numpy() - utc_seconds
    return seconds + utc_offsets

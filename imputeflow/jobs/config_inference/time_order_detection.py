"""Detects time series: proposes `order_by` and `group_by`, scored by lag-1 autocorrelation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from imputeflow.config.imputer_config import FillSettings
from imputeflow.errors import DataError
from imputeflow.frames.name_hints import is_time_name
from imputeflow.preprocessing.auxiliary_columns import read_frame_times

_DATE_PART_NAMES = ("year", "month", "day", "hour", "minute")
# The fraction of timestamps that must be present, and unique within their group. The tolerance
# covers daylight saving changes, duplicated rows and rows without a timestamp.
_MIN_VALID_FRACTION = 0.99
_MIN_SERIES_LENGTH = 5
_MIN_SUGGESTED_AUTOCORRELATION = 0.2
_MIN_CONFIDENT_AUTOCORRELATION = 0.4
_MAX_CANDIDATE_COLUMNS = 6
_MAX_AUTOCORRELATION_COLUMNS = 20
_MAX_AUTOCORRELATION_ROWS = 100_000


@dataclass(frozen=True)
class InferredTimeOrder:
    """Proposed `order_by` and `group_by` settings."""

    order_by: tuple[str, ...]
    group_by: tuple[str, ...]
    likeness: float
    """The median over the numeric columns of the lag-1 rank autocorrelation."""
    sure: bool
    """Whether timestamps are unique within each group and the autocorrelation is strong."""


def detect_time_order(
    frame: pl.DataFrame,
    *,
    date_columns: Sequence[str],
    group_columns: Sequence[str],
    numeric_columns: Sequence[str],
) -> InferredTimeOrder | None:
    """Return the highest-scoring time order, or None if its autocorrelation is too low.

    `date_columns` and `group_columns` are candidates for `order_by` and `group_by`.
    Autocorrelation is measured on `numeric_columns`.
    """
    candidates = []
    for order_by in _generate_order_candidates(frame, date_columns):
        if candidate := _evaluate_order(frame, order_by, group_columns, numeric_columns):
            candidates.append(candidate)
    best = max(candidates, key=lambda order: (order.sure, order.likeness), default=None)
    return best if best and best.likeness >= _MIN_SUGGESTED_AUTOCORRELATION else None


def _generate_order_candidates(
    frame: pl.DataFrame, date_columns: Sequence[str]
) -> Iterator[tuple[str, ...]]:
    """Yield possible `order_by` values: dates, date parts and numeric columns with a time name."""
    dtypes = {
        column.name: column.dtype
        for column in frame
        if column.count() >= _MIN_VALID_FRACTION * len(column)
    }
    numeric_by_lowercase = {
        name.lower(): name for name, dtype in dtypes.items() if dtype.is_numeric()
    }

    def find_date_parts(*parts: str) -> list[str]:
        return [numeric_by_lowercase[part] for part in parts if part in numeric_by_lowercase]

    time_columns = [name for name, dtype in dtypes.items() if dtype == pl.Time]
    time_of_day = time_columns[:1] or find_date_parts("hour", "minute")
    complete_date_columns = [name for name in date_columns if name in dtypes]
    for name in complete_date_columns[:_MAX_CANDIDATE_COLUMNS]:
        yield (name, *time_of_day) if dtypes[name] == pl.Date else (name,)
    date_parts = find_date_parts(*_DATE_PART_NAMES)
    if date_parts and not date_columns:
        yield tuple(date_parts)
    for lowercase_name, name in numeric_by_lowercase.items():
        if is_time_name(name) and lowercase_name not in _DATE_PART_NAMES:
            yield (name,)


def _evaluate_order(
    frame: pl.DataFrame,
    order_by: tuple[str, ...],
    group_columns: Sequence[str],
    numeric_columns: Sequence[str],
) -> InferredTimeOrder | None:
    """Score `order_by`. Return None if it is not a valid time or there is too little data."""
    try:
        timestamps = read_frame_times(frame[list(order_by)], FillSettings(order_by=order_by))
    except DataError:
        return None
    times = pl.Series("time", timestamps)
    value_columns = [frame[name] for name in numeric_columns if name not in order_by]
    if not value_columns or times.n_unique() < _MIN_SERIES_LENGTH:
        return None
    group_candidates = [frame[name] for name in group_columns if name not in order_by]
    group_by = _find_group_by(times, group_candidates)
    groups = frame[group_by[0]] if group_by else None
    autocorrelation = _compute_autocorrelation(
        times, groups, value_columns[:_MAX_AUTOCORRELATION_COLUMNS]
    )
    is_confident = group_by is not None and autocorrelation >= _MIN_CONFIDENT_AUTOCORRELATION
    return InferredTimeOrder(order_by, group_by or (), autocorrelation, is_confident)


def _find_group_by(times: pl.Series, candidates: Sequence[pl.Series]) -> tuple[str, ...] | None:
    """Return the lowest-cardinality grouping within which `times` are nearly unique.

    The result is empty if they are nearly unique without grouping, and None if no candidate
    makes them nearly unique.
    """
    min_unique_count = _MIN_VALID_FRACTION * len(times.drop_nans())
    unique_time_count = times.n_unique()
    if unique_time_count >= min_unique_count:
        return ()
    min_group_count = min_unique_count / unique_time_count
    max_group_count = min_unique_count / _MIN_SERIES_LENGTH
    group_counts = {column.name: column.n_unique() for column in candidates}
    feasible_columns = [
        column
        for column in candidates
        if min_group_count <= group_counts[column.name] <= max_group_count
    ]
    feasible_columns.sort(key=lambda column: group_counts[column.name])
    for column in feasible_columns[:_MAX_CANDIDATE_COLUMNS]:
        if pl.DataFrame([times, column.alias("group")]).n_unique() >= min_unique_count:
            return (column.name,)
    return None


def _compute_autocorrelation(
    times: pl.Series, groups: pl.Series | None, value_columns: Sequence[pl.Series]
) -> float:
    """Return the median lag-1 rank autocorrelation of `value_columns`, or 0 if it is undefined."""
    # Positional aliases cannot collide with "time" or "group".
    aliased_columns = [column.alias(str(index)) for index, column in enumerate(value_columns)]
    sorted_frame = (
        pl.DataFrame(times)
        .with_columns(group=0 if groups is None else groups)
        .with_columns(aliased_columns)
        .sort("group", "time", maintain_order=True)
        .head(_MAX_AUTOCORRELATION_ROWS)
    )
    # Centered within each group, or differences between groups would count as autocorrelation.
    centered = pl.col("rank") - pl.mean("rank")
    correlations = []
    for column in aliased_columns:
        ranks = sorted_frame.select("group", rank=pl.col(column.name).rank())
        pairs = ranks.select(current=centered.over("group"), lagged=centered.shift().over("group"))
        correlations.append(pairs.drop_nulls().select(pl.corr("current", "lagged")).item())
    median = pl.Series(correlations, dtype=pl.Float64).drop_nans().median()
    return round(median, 2) if isinstance(median, float) else 0.0

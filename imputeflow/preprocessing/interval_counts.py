"""An additive histogram of the intervals between the consecutive rows of each series.

It detects a regular series, and counts its absent rows, without keeping the time of every row.
"""

from collections import Counter
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np

from imputeflow.arrays import Array, Floats
from imputeflow.config.imputer_config import FillSettings
from imputeflow.errors import DataError
from imputeflow.frames.adapter import FrameT
from imputeflow.frames.scalar_conversion import SECONDS_PER_DAY
from imputeflow.frames.timestamps import GRID_TOLERANCE, split_months
from imputeflow.preprocessing.auxiliary_columns import read_series_times
from imputeflow.preprocessing.input_frame import PreprocessedFrame

_MAX_DISTINCT_INTERVALS = 20_000
_MIN_STEP_COUNT = 3
_MIN_STEP_FRACTION = 0.5
_MIN_MULTIPLE_FRACTION = 0.85
# Random events that are dense enough to pass `_MIN_STEP_FRACTION` have 28% duplicates or more.
_MAX_DUPLICATE_FRACTION = 0.2
_MIN_MONTH_SECONDS = 28 * SECONDS_PER_DAY

# For each axis, the units of `frequency` and their lengths. On a tie, the first axis is selected.
_UNITS_BY_AXIS: dict[str, dict[str, float]] = {
    "months": {"y": 12, "mo": 1},
    "days": {"w": 7, "d": 1},
    "seconds": {"h": 3600, "min": 60, "s": 1, "ms": 1e-3},
    "numbers": {"": 1},
}


class InferredFrequency(NamedTuple):
    """The step of a regular series, as a value of `frequency`, and the number of absent rows."""

    frequency: str | None = None
    absent_row_count: int = 0


@dataclass(frozen=True)
class IntervalCounts:
    """The intervals of one or more batches, which must not overlap in time within a series."""

    series_hashes: Array
    starts: Floats
    """Of shape (series_count, 2): the first time of each series, and its wall-clock time or NaN."""
    ends: Floats
    counts: Counter[tuple[str, float]]
    """The number of intervals, by axis and length."""
    is_in_seconds: bool

    @classmethod
    def from_frame(
        cls, preprocessed: PreprocessedFrame[FrameT], settings: FillSettings
    ) -> Self | None:
        """Count the intervals of a batch. Return None if there is no frequency to infer."""
        if not settings.order_by or settings.frequency:
            return None
        try:
            keys, groups, times = read_series_times(preprocessed, settings)
        except DataError:  # `order_by` is ordinal, or is invalid in a dropped row.
            return None
        digests = b"".join(blake2b(repr(key).encode(), digest_size=8).digest() for key in keys)
        rows = np.flatnonzero((groups >= 0) & np.isfinite(times.values))
        points = np.full((len(rows), 2), np.nan)
        points[:, 0] = times.values[rows]
        if times.wall_clock_seconds is not None:
            points[:, 1] = times.wall_clock_seconds[rows]
        hashes = np.frombuffer(digests, np.uint64)[groups[rows]]
        return cls(hashes, points, points, Counter(), times.is_in_seconds)._join_spans()

    def merge(self, other: Self) -> Self | None:
        """Return the intervals of both operands, and those between them."""
        return type(self)(
            np.concatenate([self.series_hashes, other.series_hashes]),
            np.concatenate([self.starts, other.starts]),
            np.concatenate([self.ends, other.ends]),
            self.counts + other.counts,
            self.is_in_seconds or other.is_in_seconds,
        )._join_spans()

    def infer_frequency(self) -> InferredFrequency:
        """Return the most common interval and the absent rows, if the series are regular."""
        base_axis = "seconds" if self.is_in_seconds else "numbers"
        total = sum(count for (axis, _), count in self.counts.items() if axis == base_axis)
        duplicate_count = self.counts[base_axis, 0]
        if duplicate_count > _MAX_DUPLICATE_FRACTION * total:
            return InferredFrequency()
        total -= duplicate_count
        candidates = []
        for axis, units in _UNITS_BY_AXIS.items():
            histogram = sorted(
                (length, count)
                for (name, length), count in self.counts.items()
                if name == axis and length > 0
            )
            if not histogram:
                continue
            lengths, counts = np.array(histogram).T
            step = lengths[counts.argmax()]
            step_counts = lengths / step
            errors = np.abs(step_counts - np.maximum(np.rint(step_counts), 1))
            single_step_count = counts[np.abs(step_counts - 1) <= GRID_TOLERANCE].sum()
            absent_count = int(counts @ np.maximum(np.ceil(step_counts - GRID_TOLERANCE) - 1, 0))
            if (
                single_step_count >= max(_MIN_STEP_COUNT, _MIN_STEP_FRACTION * total)
                and counts[errors <= GRID_TOLERANCE].sum() >= _MIN_MULTIPLE_FRACTION * total
                and (axis != "days" or step.is_integer())
                # Numbers with such long gaps are codes, as in 202612 and 202701.
                and (axis != "numbers" or absent_count <= total)
            ):
                inferred = InferredFrequency(_format_step(step, units), absent_count)
                candidates.append((counts[errors < 1e-6].sum(), inferred))
        return max(candidates, key=lambda item: item[0])[1] if candidates else InferredFrequency()

    def _join_spans(self) -> Self | None:
        """Reduce the spans of each series to one, and count the intervals between them."""
        order = np.lexsort((self.ends[:, 0], self.starts[:, 0], self.series_hashes))
        hashes = self.series_hashes[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = hashes[1:] != hashes[:-1]
        is_last = np.roll(is_first, -1)
        counts = self.counts + _count_intervals(
            self.ends[order[~is_last]], self.starts[order[~is_first]], self.is_in_seconds
        )
        if len(counts) > _MAX_DISTINCT_INTERVALS:
            return None
        starts, ends = self.starts[order[is_first]], self.ends[order[is_last]]
        return type(self)(hashes[is_first], starts, ends, counts, self.is_in_seconds)


def _count_intervals(
    before: Floats, after: Floats, is_in_seconds: bool
) -> Counter[tuple[str, float]]:
    elapsed, wall_clock = np.round(after - before, 6).T
    is_long = wall_clock >= _MIN_MONTH_SECONDS
    first_months, first_offsets, first_is_end = split_months(before[is_long, 1])
    last_months, last_offsets, last_is_end = split_months(after[is_long, 1])
    is_whole_months = (first_offsets == last_offsets) | (first_is_end & last_is_end)
    lengths_by_axis = {
        "months": (last_months - first_months)[is_whole_months],
        "days": wall_clock[wall_clock > SECONDS_PER_DAY / 2] / SECONDS_PER_DAY,
        "seconds" if is_in_seconds else "numbers": elapsed,
    }
    return Counter(
        {
            (axis, float(length)): int(count)
            for axis, lengths in lengths_by_axis.items()
            for length, count in zip(*np.unique(lengths, return_counts=True), strict=True)
        }
    )


def _format_step(step: float, units: dict[str, float]) -> str:
    """Format `step` in the largest unit that divides it, or else in the smallest."""
    unit = next((unit for unit, length in units.items() if step % length == 0), list(units)[-1])
    return f"{step / units[unit]:f}".rstrip("0").rstrip(".") + unit

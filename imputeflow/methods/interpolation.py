"""The `interpolate` and `forward` methods, which use the adjacent observations of a time series.

They have no fitted state, so their `Method.model` is an `InterpolationFunction`, not a `Model`.
"""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from imputeflow.arrays import Array, Floats, Ints, Mask
from imputeflow.config.methods import Forward, Interpolate, OrderedMethod
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.scalar_conversion import SECONDS_PER_DAY
from imputeflow.methods.cell_status import CellStatus

_SettingsT_contra = TypeVar("_SettingsT_contra", bound=OrderedMethod, contravariant=True)


@dataclass(frozen=True)
class AdjacentObservations:
    """The previous and the next observation in the series of each cell.

    Distances are in the units of `order_by`, which are seconds for dates and times. Where there is
    no observation, the value is NaN and the distance is infinite.
    """

    previous_values: Floats
    next_values: Floats
    previous_distances: Floats
    next_distances: Floats
    distance_tolerance: Floats
    """A bound on the rounding error of the distances, which are differences of floats."""
    utc_offset_changes: Floats
    """Shape (cell_count, 2): the seconds by which clocks were set back within each distance."""

    def exceeds_max_gap(
        self, max_gap: float, include_previous: Mask | bool, include_next: Mask | bool
    ) -> Mask:
        """Return whether the included distances add up to more than `max_gap`.

        If `max_gap` is at least a day, the 25-hour day at the end of daylight saving time counts
        as 24 hours.
        """
        previous_distances = np.where(include_previous, self.previous_distances, 0)
        next_distances = np.where(include_next, self.next_distances, 0)
        gap_lengths = previous_distances + next_distances
        if max_gap >= SECONDS_PER_DAY:
            previous_changes, next_changes = self.utc_offset_changes.T
            offset_changes = previous_changes * include_previous + next_changes * include_next
            gap_lengths -= offset_changes.clip(0)
        return gap_lengths > max_gap + self.distance_tolerance

    @cached_property
    def nearest_distances(self) -> Floats:
        return np.minimum(self.previous_distances, self.next_distances)

    @cached_property
    def nearest_values(self) -> Floats:
        """The nearer of the two values; the previous one if they are equally near."""
        is_previous_nearer = self.previous_distances <= self.next_distances
        return np.where(is_previous_nearer, self.previous_values, self.next_values)

    @cached_property
    def next_weights(self) -> Floats:
        """The weight of the next value in linear interpolation."""
        with np.errstate(invalid="ignore"):
            weights = self.previous_distances / (self.previous_distances + self.next_distances)
        return np.where(np.isinf(self.previous_distances), 1, np.nan_to_num(weights, nan=0.5))

    @cached_property
    def interpolated_values(self) -> Floats:
        """The linear interpolation, or the nearest value if there is only one."""
        differences = self.next_values - self.previous_values
        interpolated = self.previous_values + self.next_weights * differences
        return np.where(np.isnan(interpolated), self.nearest_values, interpolated)

    def format_descriptions(self, codec: ColumnCodec, in_seconds: bool) -> Array:
        """Return a string per cell, such as `12.5 at 1:00:00 before, 14 at 3:00:00 after`."""

        def format_side(values: Floats, distances: Floats, direction: str) -> list[str | None]:
            return [
                f"{_format_observation(value, distance, codec, in_seconds)} {direction}"
                if distance < np.inf
                else None
                for value, distance in zip(values.tolist(), distances.tolist(), strict=True)
            ]

        previous_texts = format_side(self.previous_values, self.previous_distances, "before")
        next_texts = format_side(self.next_values, self.next_distances, "after")
        pairs = zip(previous_texts, next_texts, strict=True)
        return np.array([", ".join(filter(None, pair)) for pair in pairs], object)


class InterpolationFunction(Protocol[_SettingsT_contra]):
    """The signature of the function that `OrderedMethod.model` names."""

    def __call__(
        self, settings: _SettingsT_contra, adjacent: AdjacentObservations, is_categorical: bool, /
    ) -> tuple[Floats, Ints]:
        """Return each cell's fill and `CellStatus`. Fills with an unfilled status are ignored."""


def interpolate_linear(
    settings: Interpolate, adjacent: AdjacentObservations, is_categorical: bool
) -> tuple[Floats, Ints]:
    """Interpolate linearly; use the nearest value for categories and at the ends of a series."""
    fills = adjacent.nearest_values if is_categorical else adjacent.interpolated_values
    has_previous = np.isfinite(adjacent.previous_distances)
    has_next = np.isfinite(adjacent.next_distances)
    statuses = np.where(
        has_previous & has_next, CellStatus.FILLED, CellStatus.FALLBACK_NEAREST_VALUE
    )
    exceeds_max_gap = adjacent.exceeds_max_gap(settings.numeric_max_gap, has_previous, has_next)
    statuses[exceeds_max_gap] = CellStatus.MAX_GAP_EXCEEDED
    statuses[np.isnan(fills)] = CellStatus.NO_TRAINING_DATA
    return fills, statuses


def fill_forward(
    settings: Forward, adjacent: AdjacentObservations, is_categorical: bool
) -> tuple[Floats, Ints]:
    """Carry the last observation forward."""
    exceeds_max_gap = adjacent.exceeds_max_gap(
        settings.numeric_max_gap, include_previous=True, include_next=False
    )
    statuses = np.where(exceeds_max_gap, CellStatus.MAX_GAP_EXCEEDED, CellStatus.FILLED)
    statuses[np.isnan(adjacent.previous_values)] = CellStatus.NO_PREVIOUS_VALUE
    return adjacent.previous_values, statuses


if TYPE_CHECKING:  # The functions are imported by path; these assignments type-check them.
    _interpolate_linear: InterpolationFunction[Interpolate] = interpolate_linear
    _fill_forward: InterpolationFunction[Forward] = fill_forward


def _format_observation(value: float, distance: float, codec: ColumnCodec, in_seconds: bool) -> str:
    # A category that was not seen during fit has a code, but no name.
    has_name = not codec.is_label or value < len(codec.categories)
    value_text = codec.format_value(value) if has_name else "the label"
    distance_text = timedelta(seconds=distance) if in_seconds else f"{distance:g}"
    return f"{value_text} at {distance_text}"

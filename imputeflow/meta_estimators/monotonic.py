"""Predicts a monotonic series, such as a cumulative meter, from its adjacent observations alone.

A model's predictions could be clipped to those observations, but would still run backwards within
a gap. Sorting them would make a fill depend on the rest of its batch.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.frames.codec import ColumnCodec
from imputeflow.meta_estimators.prediction import (
    AppliedConstraints,
    ColumnPredictions,
    PredictionRequest,
    predict_columns,
    predict_in_chunks,
)
from imputeflow.meta_estimators.time_index import SeriesSpec, TimeContext, TimeIndex
from imputeflow.methods.base import SerializableState
from imputeflow.methods.cell_status import CellStatus
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics

_SLOPE_OBSERVATIONS = 24


class MonotonicEstimator(SerializableState):
    """Interpolates linearly, and continues the recent slope beyond the ends of a series."""

    kind: Literal["monotonic"] = "monotonic"
    directions: dict[int, int]
    """For each target, 1 if it never decreases and -1 if it never increases."""
    condition: int | None
    """See `TargetSpec.condition`."""

    @property
    def targets(self) -> tuple[int, ...]:
        return tuple(self.directions)

    def predict(self, request: PredictionRequest) -> list[ColumnPredictions]:
        """Predict the requested cells, omitting those whose series has no observation."""
        return predict_columns(
            lambda request, target: predict_in_chunks(self._predict_chunk, request, target),
            request,
            self.directions,
        )

    def describe(
        self, column_index: int, codecs: Sequence[ColumnCodec]
    ) -> tuple[str | None, ModelDiagnostics]:
        """Return the report's description of one target's model, and no diagnostics."""
        return "interpolation of a monotonic series", ModelDiagnostics()

    def _predict_chunk(self, request: PredictionRequest) -> list[ColumnPredictions]:
        assert request.time_context is not None
        ((target, rows),) = request.missing_rows.items()
        context, codec = request.time_context, request.codecs[target]
        time_index, series = context.time_index, SeriesSpec(target, self.condition)
        neighbors = time_index.find_neighbors(
            series, context.row_indices, context.windows, _SLOPE_OBSERVATIONS
        )
        adjacent = time_index.read_adjacent(target, context.row_indices, neighbors)
        values = adjacent.nearest_values if codec.is_label else adjacent.interpolated_values
        is_one_sided = np.isnan(adjacent.previous_values + adjacent.next_values)
        # Under `past_only`, only the last value is certain not to overtake the next observation.
        if not codec.is_label and not time_index.auxiliary.past_only:
            one_sided = np.maximum(*neighbors)[is_one_sided]
            values[is_one_sided] = self._extrapolate(
                time_index, target, context.row_indices[is_one_sided], one_sided
            )
        statuses = np.where(is_one_sided, CellStatus.FALLBACK_ADJACENT_ROWS, CellStatus.FILLED)
        explanation = None
        if request.with_explanations:
            in_seconds = time_index.auxiliary.wall_time is not None
            explanation = CellExplanation(rules=adjacent.format_descriptions(codec, in_seconds))
        description = f"adjusted to: {describe_direction(codec.name, self.directions[target])}"
        applied = AppliedConstraints(
            (description,), np.zeros(len(rows), np.intp), values, np.full(len(rows), np.nan)
        )
        predicted = ColumnPredictions(
            target,
            rows,
            values,
            statuses.astype(np.int8),
            explanation=explanation,
            applied_constraints=applied,
        )
        is_known = values < len(codec.categories) if codec.is_label else ~np.isnan(values)
        return [predicted.select_rows(rows[is_known])]

    def _extrapolate(
        self, time_index: TimeIndex, target: int, rows: Ints, neighbors: Ints
    ) -> Floats:
        """Extend the line through the nearest and the farthest neighbor, but not below zero."""
        nearest = neighbors[:, 0]
        farthest = neighbors[np.arange(len(rows)), ((neighbors >= 0).sum(axis=1) - 1).clip(0)]
        y, times, direction = (
            time_index.values[:, target],
            time_index.times,
            self.directions[target],
        )
        durations = times[nearest] - times[farthest]
        slopes = (y[nearest] - y[farthest]) / np.where(durations == 0, np.inf, durations)
        values = y[nearest] + direction * (direction * slopes).clip(0) * (
            times[rows] - times[nearest]
        )
        values = np.where((y[nearest] >= 0) & (y[farthest] >= 0), values.clip(0), values)
        return np.where(nearest < 0, np.nan, values)


def describe_direction(name: str, direction: int) -> str:
    return f"{name} never {'decreases' if direction > 0 else 'increases'}"


def count_reversals(context: TimeContext, series: SeriesSpec, direction: int) -> int:
    """Count the observed cells of `context` that step against `direction` from the previous one."""
    time_index = context.time_index
    previous = time_index.find_adjacent(
        series, context.row_indices, context.windows
    ).previous_values
    return int(
        (
            direction * (time_index.values[context.row_indices, series.column_index] - previous) < 0
        ).sum()
    )

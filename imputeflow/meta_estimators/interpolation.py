"""Applies `forward` and `interpolate`, which read the adjacent observations and fit nothing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from imputeflow.config.methods import Forward
from imputeflow.constraints.column_domain import unwrap_angles
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.scalar_conversion import MAX_EXACT_INTEGER
from imputeflow.meta_estimators.prediction import (
    ColumnPredictions,
    PredictionRequest,
    predict_columns,
)
from imputeflow.meta_estimators.target_spec import TargetSpec
from imputeflow.methods.base import SerializableState
from imputeflow.methods.cell_status import MIN_UNFILLED_STATUS, CellStatus
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics
from imputeflow.methods.interpolation import InterpolationFunction


class InterpolationEstimator(SerializableState):
    """Predicts a cell from the previous and the next observation of its series."""

    kind: Literal["interpolation"] = "interpolation"
    spec: TargetSpec
    periods: dict[int, float] = Field(default_factory=dict)
    """The period of each angle, which is interpolated along the shorter arc."""

    @classmethod
    def from_spec(
        cls, spec: TargetSpec, targets: tuple[int, ...], periods: dict[int, float]
    ) -> Self:
        """Build the estimator for some of the targets of `spec`."""
        return cls.model_construct(
            spec=spec.model_copy(update={"targets": targets}), periods=periods
        )

    @property
    def targets(self) -> tuple[int, ...]:
        return self.spec.targets

    def predict(self, request: PredictionRequest) -> list[ColumnPredictions]:
        """Predict the requested cells, omitting those whose series has no observation."""
        return predict_columns(self._predict_column, request, self.targets)

    def describe(
        self, column_index: int, codecs: Sequence[ColumnCodec]
    ) -> tuple[str | None, ModelDiagnostics]:
        """Return no description and no diagnostics, as there is no fitted model."""
        return None, ModelDiagnostics()

    def _predict_column(self, request: PredictionRequest, target: int) -> list[ColumnPredictions]:
        assert request.time_context is not None
        strategy, codec = self.spec.strategy, request.codecs[target]
        rows = request.missing_rows[target]
        context = request.time_context.take_rows(rows)
        time_index, series = context.time_index, self.spec.get_series(target)
        function: InterpolationFunction[Any] = resolve_name(strategy.model)
        interpolate = partial(function, strategy)

        neighbors = time_index.find_neighbors(series, context.row_indices, context.windows, 1)
        adjacent = time_index.read_adjacent(series.column_index, context.row_indices, neighbors)
        unwrapped = adjacent
        if period := self.periods.get(target):
            next_values = unwrap_angles(adjacent.next_values, adjacent.previous_values, period)
            unwrapped = replace(adjacent, next_values=next_values)
        values, statuses = interpolate(unwrapped, codec.is_label)
        statuses[time_index.ranks[context.row_indices] < 0] = CellStatus.MISSING_ORDER_OR_GROUP_KEY
        has_result = statuses != CellStatus.NO_TRAINING_DATA

        remainders = None  # corrections to `values`, for integers that float64 cannot represent
        is_inexact = np.abs(values) >= MAX_EXACT_INTEGER / 2
        if target in self.spec.remainder_columns and is_inexact.any():
            # Relative to `values`, the adjacent integers are small enough to be exact in float64.
            error_column = self.spec.remainder_columns[target]
            adjacent_remainders = time_index.read_adjacent(
                error_column, context.row_indices, neighbors
            )
            offsets = replace(
                adjacent,
                previous_values=adjacent.previous_values
                - values
                + adjacent_remainders.previous_values,
                next_values=adjacent.next_values - values + adjacent_remainders.next_values,
            )
            corrections = interpolate(offsets, False)[0]
            remainders = np.where(is_inexact, np.rint(corrections), 0)[has_result]

        explanation = None
        if request.with_explanations:
            if isinstance(strategy, Forward):  # the next observation was not used
                adjacent = replace(adjacent, next_distances=adjacent.next_distances + np.inf)
            in_seconds = time_index.auxiliary.wall_time is not None
            explanation = CellExplanation(
                rules=adjacent.format_descriptions(codec, in_seconds)[has_result]
            )

        values = np.where(statuses < MIN_UNFILLED_STATUS, values, np.nan)
        return [
            ColumnPredictions(
                target,
                rows[has_result],
                values[has_result],
                statuses[has_result].astype(np.int8),
                remainders=remainders,
                explanation=explanation,
            )
        ]

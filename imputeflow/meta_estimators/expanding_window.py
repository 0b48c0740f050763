"""Implements `past_only`: each row is predicted by an estimator fitted on earlier rows only."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, SerializeAsAny

from imputeflow.constraints.constraint_set import ConstraintSet
from imputeflow.constraints.constraint_spec import ConstraintSpec
from imputeflow.frames.codec import ColumnCodec
from imputeflow.meta_estimators.prediction import (
    ColumnPredictions,
    PredictionRequest,
    predict_rows,
    predict_with_fallbacks,
)
from imputeflow.meta_estimators.table_estimator import TableEstimator
from imputeflow.meta_estimators.target_spec import TargetSpec
from imputeflow.meta_estimators.time_index import AuxiliaryColumns
from imputeflow.methods.base import SerializableState, Task
from imputeflow.methods.cell_status import CellStatus
from imputeflow.methods.explanations import ModelDiagnostics


class ExpandingWindowEstimator(SerializableState):
    """Table estimators fitted on training windows that double in length."""

    kind: Literal["expanding_window"] = "expanding_window"
    time_column: int
    cutoffs: tuple[float, ...]
    """The ascending end times of the training windows."""
    estimators: tuple[TableEstimator, ...]
    """Entry i + 1 is fitted on the rows up to `cutoffs[i]`, and predicts those after it. Entry 0
    is fitted on no rows, and predicts those up to the first cutoff."""

    @classmethod
    def fit(
        cls,
        specs: Sequence[TargetSpec],
        auxiliary: AuxiliaryColumns,
        constraint_spec: ConstraintSpec,
        task: Task,
    ) -> Self:
        """Fit one `TableEstimator` per window; the parameters are those of its `fit`."""
        assert auxiliary.time is not None
        times = task.values[:, auxiliary.time]
        sorted_times = np.sort(times[~np.isnan(times)])
        window_ends = sorted_times[2 ** np.arange(len(sorted_times).bit_length()) - 1]
        if not task.transductive:  # later batches need an estimator fitted on all rows
            window_ends = np.append(window_ends, sorted_times[-1:])
        cutoffs = np.unique(window_ends).tolist()

        # Every window's estimator predicts rows that it was not fitted on.
        task = replace(task, transductive=False)
        estimators = [
            TableEstimator.fit(specs, auxiliary, constraint_spec, task.take_rows(np.arange(0)))
        ]
        for cutoff in cutoffs:
            window = task.take_rows(np.flatnonzero(times <= cutoff))
            estimators.append(TableEstimator.fit(specs, auxiliary, constraint_spec, window))
        return cls.model_construct(
            time_column=auxiliary.time, cutoffs=tuple(cutoffs), estimators=tuple(estimators)
        )

    @property
    def baselines(self) -> dict[int, float | None]:
        """The baselines of the longest window."""
        return self.estimators[-1].baselines

    @property
    def constraints(self) -> ConstraintSet:
        """The constraints of the longest window."""
        return self.estimators[-1].constraints

    def predict(self, request: PredictionRequest) -> list[ColumnPredictions]:
        """Predict each requested cell by the longest window that ends before its row's time."""
        return predict_with_fallbacks(request, [self._predict_windows, self._mark_unfilled])

    def describe(
        self, column_index: int, codecs: Sequence[ColumnCodec]
    ) -> tuple[str | None, ModelDiagnostics]:
        """Describe one target's model in the longest window."""
        return self.estimators[-1].describe(column_index, codecs)

    def _predict_windows(self, request: PredictionRequest) -> list[ColumnPredictions]:
        times = request.values[:, self.time_column]
        window_indices = np.where(np.isnan(times), -1, np.searchsorted(self.cutoffs, times))
        predictions = []
        for index, estimator in enumerate(self.estimators):
            row_indices = np.flatnonzero(window_indices == index)
            predictions += predict_rows(estimator.predict, request, row_indices)
        return predictions

    def _mark_unfilled(self, request: PredictionRequest) -> list[ColumnPredictions]:
        predictions = []
        for target, rows in request.missing_rows.items():
            lacks_time = np.isnan(request.values[rows, self.time_column])
            statuses = np.where(
                lacks_time, CellStatus.MISSING_ORDER_OR_GROUP_KEY, CellStatus.NO_PREVIOUS_VALUE
            )
            predictions.append(ColumnPredictions.from_status(target, rows, statuses))
        return predictions


Estimator = Annotated[
    TableEstimator | ExpandingWindowEstimator, Field(discriminator="kind"), SerializeAsAny()
]
"""The outermost estimator of a fit."""

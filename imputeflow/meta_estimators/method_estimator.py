"""The innermost estimator: adapts a method's fitted `Model` to `PredictionRequest`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import SerializeAsAny, ValidationInfo, field_validator

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.methods import Constant, Mean, Median, Method, Mode, Strategy
from imputeflow.frames.codec import ColumnCodec
from imputeflow.meta_estimators.prediction import (
    ColumnPredictions,
    PredictionRequest,
    predict_columns,
)
from imputeflow.methods.base import Model, SerializableState, Task, resolve_model_class
from imputeflow.methods.cell_status import CellStatus
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics
from imputeflow.methods.supervised.columnwise import ColumnwiseModel
from imputeflow.resampling.random_streams import FitStream
from imputeflow.resampling.reweighting import rejection_sample


class MethodEstimator(SerializableState):
    """A fitted `Model` and its settings, which identify its class when a model file is loaded."""

    kind: Literal["method"] = "method"
    settings: Strategy
    targets: tuple[int, ...]
    model: SerializeAsAny[Model]

    @classmethod
    def fit(cls, settings: Method, task: Task, *, is_grouped: bool = False) -> Self:
        """Fit the method that `settings` names on `task`.

        A job's training sample oversamples rare categories. That biases a model which does not
        have them as predictors, so such a model is fitted on a uniform subsample. `is_grouped` is
        True if the caller is a `GroupedEstimator`, which omits the grouping columns deliberately.
        """
        model_type = resolve_model_class(settings)
        if not model_type.learns or (not is_grouped and _omits_categorical_column(task)):
            task = subsample_targets_to_uniform(task)
        model = model_type.fit(settings, task)
        return cls.model_construct(settings=settings, targets=task.targets, model=model)

    def predict(
        self, request: PredictionRequest, status: CellStatus = CellStatus.FILLED
    ) -> list[ColumnPredictions]:
        """Predict the requested cells of `targets`, omitting those without a finite prediction."""
        targets = request.select_targets(self.targets)
        if not targets:
            return []
        if request.training_row_numbers is not None and isinstance(self.model, ColumnwiseModel):
            return self._predict_out_of_fold(self.model, request, request.training_row_numbers)
        impute_mask = np.zeros(request.values.shape, bool, order="F")
        for target in targets:
            impute_mask[request.missing_rows[target], target] = True
        output = self.model.predict(request.values, impute_mask, request.threads)

        predictions = []
        for target in targets:
            rows = request.missing_rows[target]
            values = np.asarray(output[rows, target], np.float64)
            is_finite = np.isfinite(values)
            if not is_finite.all():
                rows, values = rows[is_finite], values[is_finite]
            if not len(rows):
                continue
            confidence, explanation = None, None
            if request.with_confidence and request.codecs[target].is_label:
                confidence = self.model.confidence(request.values[rows], target)
            if request.with_explanations:
                explanation = self._explain_rows(request.values[rows], target, request.codecs)
            statuses = np.full(len(rows), status, np.int8)
            predictions.append(
                ColumnPredictions(target, rows, values, statuses, None, confidence, explanation)
            )
        return predictions

    def find_cross_fitted_rows(self, column_index: int, row_numbers: Ints) -> Mask | None:
        """Return which training rows can be predicted without a refit; None if none can."""
        if isinstance(self.model, ColumnwiseModel):
            return self.model.find_cross_fitted_rows(column_index, row_numbers)
        # One row among a thousand hardly moves a statistic of the whole column.
        return (
            np.ones(len(row_numbers), bool)
            if isinstance(self.settings, Mean | Median | Mode | Constant)
            else None
        )

    def describe(
        self, column_index: int, codecs: Sequence[ColumnCodec]
    ) -> tuple[str | None, ModelDiagnostics]:
        """Return the report's description of one target's model, and its diagnostics."""
        return self.model.describe(column_index), self.model.findings(column_index, codecs)

    def _predict_out_of_fold(
        self, model: ColumnwiseModel[Any], request: PredictionRequest, row_numbers: Ints
    ) -> list[ColumnPredictions]:
        def predict_column(request: PredictionRequest, target: int) -> list[ColumnPredictions]:
            rows = request.missing_rows[target]
            values, confidence = model.fitted_columns[target].predict_out_of_fold(
                request.values[rows], row_numbers[rows]
            )
            statuses = np.full(len(rows), CellStatus.FILLED, np.int8)
            has_confidence = request.with_confidence and request.codecs[target].is_label
            return [
                ColumnPredictions(
                    target,
                    rows,
                    values,
                    statuses,
                    confidence=confidence if has_confidence else None,
                )
            ]

        return predict_columns(predict_column, request, model.fitted_columns)

    def _explain_rows(
        self, values: Floats, target: int, codecs: Sequence[ColumnCodec]
    ) -> CellExplanation:
        """Return per-row explanations; a row without a rule gets the model's description."""
        explanation = self.model.evidence(values, target, codecs)
        rules = np.full(len(values), self.model.describe(target), object)
        if explanation.rules is not None:
            row_rules = np.asarray(explanation.rules, object)
            rules = np.where(row_rules.astype(bool), row_rules, rules)
        return replace(explanation, rules=rules)

    @field_validator("model", mode="before")
    @classmethod
    def _validate_model(cls, state: object, info: ValidationInfo) -> object:
        if "settings" not in info.data:
            return state
        return resolve_model_class(info.data["settings"]).model_validate(state)


def subsample_targets_to_uniform(task: Task) -> Task:
    """Mask target values of a weighted sample until the remaining ones are a uniform sample.

    Each target and group is subsampled separately, so that sparse columns and rare groups keep
    their values.
    """
    if task.weights is None or len(np.unique(task.weights)) < 2:
        return task
    values = task.values.copy(order="F")
    groups = None
    if task.group is not None:
        groups = np.nan_to_num(values[:, task.group] + 1).astype(np.intp)
    for target in task.targets:
        rng = task.rng(target, FitStream.DEBIASING)
        is_accepted = rejection_sample(~np.isnan(values[:, target]), task.weights, rng, groups)
        values[~is_accepted, target] = np.nan
    return replace(task, values=values, weights=None)


def _omits_categorical_column(task: Task) -> bool:
    used_columns = {*task.predictors, *task.targets}
    return any(
        codec.is_label and index not in used_columns for index, codec in enumerate(task.columns)
    )

"""Implements `group_by`: a method is applied within each group, with fallbacks for small ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.config.methods import Method
from imputeflow.frames.codec import ColumnCodec
from imputeflow.kernels.thread_pool import map_in_threads
from imputeflow.meta_estimators.group_features import GroupFeatures
from imputeflow.meta_estimators.method_estimator import MethodEstimator
from imputeflow.meta_estimators.prediction import (
    ColumnPredictions,
    PredictionRequest,
    predict_columns,
    predict_in_chunks,
    predict_rows,
    predict_with_fallbacks,
)
from imputeflow.meta_estimators.time_index import AuxiliaryColumns
from imputeflow.methods.base import SerializableState, Task, resolve_model_class
from imputeflow.methods.baselines import get_baseline_statistic
from imputeflow.methods.cell_status import CellStatus
from imputeflow.methods.explanations import ModelDiagnostics
from imputeflow.methods.group_statistics import get_observed_with_groups, lookup_by_group

_MAX_SEPARATE_GROUPS = 16
_MIN_ROWS_PER_PREDICTOR = 4  # with fewer, the pooled model is more accurate than a separate one


def needs_grouping(strategy: Method, auxiliary: AuxiliaryColumns) -> bool:
    """Return whether `group_by` is set and can change the predictions of the method."""
    model_type = resolve_model_class(strategy)
    return auxiliary.group is not None and (model_type.learns or model_type.takes_groups)


class PooledGroupEstimator(SerializableState):
    """One model of one target for many groups, with group statistics as extra predictors."""

    features: GroupFeatures
    estimator: MethodEstimator

    @classmethod
    def fit(cls, strategy: Method, task: Task, target: int, group_column: int) -> Self:
        features, feature_values = GroupFeatures.fit(task, target, group_column)
        # Cells of a group without observations use a fallback. Their NaN features would make
        # the method fit an extra model for that missingness pattern.
        is_usable = ~np.isnan(task.values[:, target]) | ~np.isnan(feature_values).any(axis=1)
        task = task.append_features(
            feature_values, features.get_codecs(task.columns[target]), base_estimate_index=0
        )
        task = replace(task.take_rows(np.flatnonzero(is_usable)), targets=(target,))
        estimator = MethodEstimator.fit(strategy, task, is_grouped=True)
        return cls.model_construct(features=features, estimator=estimator)

    def predict(self, request: PredictionRequest, group_column: int) -> list[ColumnPredictions]:
        (target,) = self.estimator.targets
        feature_values = self.features.transform(request.values, group_column)
        codecs = self.features.get_codecs(request.codecs[target])
        return self.estimator.predict(request.append_features(feature_values, codecs))


class GroupedEstimator(SerializableState):
    """A fallback chain: the group's model, a pooled model, the group's mean, a global model."""

    kind: Literal["grouped"] = "grouped"
    group_column: int
    group_baselines: dict[int, Floats]
    """For each target, the mean or mode of each group; NaN for a group that is too small."""
    separate_estimators: dict[int, MethodEstimator]
    """The estimators of large groups by group code, largest first."""
    group_aware_estimator: MethodEstimator | None
    """The estimator of the other groups, if the model handles groups itself (`takes_groups`)."""
    pooled_estimators: dict[int, PooledGroupEstimator]
    """The estimators of the other groups by target, for any other model."""
    global_estimator: MethodEstimator | None
    """The estimator of rows whose group is too small, unseen or missing."""

    @classmethod
    def fit(cls, strategy: Method, task: Task, auxiliary: AuxiliaryColumns) -> Self:
        """Fit each estimator of the fallback chain that at least one target needs."""
        model_type, group_column = resolve_model_class(strategy), auxiliary.group
        assert group_column is not None
        within_group_task = task.drop_predictors(auxiliary.group_keys)
        groups = task.values[:, group_column]
        min_size = model_type.smallest_group(strategy)
        min_separate_size = min_size
        if not model_type.takes_groups:
            min_separate_size = max(
                min_size, _MIN_ROWS_PER_PREDICTOR * (len(within_group_task.predictors) or 1)
            )

        large_groups = _find_large_groups(groups) if model_type.learns else []
        separate_targets: dict[int, list[int]] = {code: [] for code in large_groups}
        group_baselines, pooled_targets, global_targets = {}, [], []
        for target in task.targets:
            y, codes = get_observed_with_groups(replace(task, group=group_column), target)
            sizes = np.bincount(codes)
            baselines = get_baseline_statistic(task.columns[target].is_label)(y, codes)
            group_baselines[target] = np.where(sizes >= min_size, baselines, np.nan)

            separate_groups = [
                code
                for code in large_groups
                if code < len(sizes) and sizes[code] >= min_separate_size
            ]
            for code in separate_groups:
                separate_targets[code].append(target)
            needs_model = model_type.takes_groups or (y != baselines[codes]).any()
            if needs_model and np.count_nonzero(sizes >= min_size) > len(separate_groups):
                pooled_targets.append(target)

            groups_to_impute = groups[np.isnan(task.values[:, target])]
            lacks_group = np.isnan(lookup_by_group(group_baselines[target], groups_to_impute)).any()
            # Later batches, and the rows outside a sample, may also lack a usable group.
            if lacks_group or not task.transductive or task.weights is not None:
                global_targets.append(target)

        def fit_targets(subtask: Task, targets: list[int]) -> MethodEstimator | None:
            if not targets:
                return None
            subtask = replace(subtask, targets=tuple(targets))
            return MethodEstimator.fit(strategy, subtask, is_grouped=True)

        def fit_pooled(target: int) -> PooledGroupEstimator:
            return PooledGroupEstimator.fit(strategy, within_group_task, target, group_column)

        separate_estimators = {
            code: fit_targets(within_group_task.take_rows(np.flatnonzero(groups == code)), targets)
            for code, targets in separate_targets.items()
            if targets
        }
        group_aware_estimator, pooled_estimators = None, {}
        if model_type.takes_groups:
            group_aware_task = replace(within_group_task, group=group_column)
            group_aware_estimator = fit_targets(group_aware_task, pooled_targets)
        else:
            pooled = map_in_threads(fit_pooled, pooled_targets, task.threads, "Fitting columns")
            pooled_estimators = dict(zip(pooled_targets, pooled, strict=True))
        return cls.model_construct(
            group_column=group_column,
            group_baselines=group_baselines,
            separate_estimators=separate_estimators,
            group_aware_estimator=group_aware_estimator,
            pooled_estimators=pooled_estimators,
            global_estimator=fit_targets(task, global_targets),
        )

    @property
    def targets(self) -> tuple[int, ...]:
        return tuple(self.group_baselines)

    def predict(self, request: PredictionRequest) -> list[ColumnPredictions]:
        """Predict each requested cell with the first applicable estimator of the chain."""
        targets = request.select_targets(self.group_baselines)
        request = request.with_missing_rows({t: request.missing_rows[t] for t in targets})
        fallback_chain = [
            self._predict_separate,
            self._predict_pooled,
            self._predict_group_baselines,
            self._predict_global,
        ]
        return predict_with_fallbacks(request, fallback_chain)

    def describe(
        self, column_index: int, codecs: Sequence[ColumnCodec]
    ) -> tuple[str | None, ModelDiagnostics]:
        """Describe the model of the largest group, or else the one that the groups share."""
        separate = [
            estimator
            for estimator in self.separate_estimators.values()
            if column_index in estimator.targets
        ]
        estimator = separate[0] if separate else self.group_aware_estimator or self.global_estimator
        if not separate and (pooled := self.pooled_estimators.get(column_index)):
            estimator = pooled.estimator
            codecs = [*codecs, *pooled.features.get_codecs(codecs[column_index])]
        if estimator is None or column_index not in estimator.targets:
            return None, ModelDiagnostics()

        description, diagnostics = estimator.describe(column_index, codecs)
        group_count = int(np.count_nonzero(~np.isnan(self.group_baselines[column_index])))
        scope = f"within {group_count:,} group{'s' * (group_count != 1)}"
        if not description:
            return scope, diagnostics
        return f"{scope}; {'in the largest, ' if separate else ''}{description}", diagnostics

    def _predict_separate(self, request: PredictionRequest) -> list[ColumnPredictions]:
        groups = request.values[:, self.group_column]
        predictions = []
        for code, estimator in self.separate_estimators.items():
            predictions += predict_rows(estimator.predict, request, np.flatnonzero(groups == code))
        return predictions

    def _predict_pooled(self, request: PredictionRequest) -> list[ColumnPredictions]:
        request = request.with_missing_rows({
            target: request.missing_rows[target][~np.isnan(baselines)]
            for target, baselines in self._look_up_baselines(request).items()
        })  # fmt: skip
        if self.group_aware_estimator:
            return self.group_aware_estimator.predict(request)

        def predict_column(request: PredictionRequest, target: int) -> list[ColumnPredictions]:
            predict = partial(
                self.pooled_estimators[target].predict, group_column=self.group_column
            )
            return predict_in_chunks(predict, request, target)

        return predict_columns(predict_column, request, self.pooled_estimators)

    def _predict_group_baselines(self, request: PredictionRequest) -> list[ColumnPredictions]:
        return [
            ColumnPredictions.from_values(
                target, request.missing_rows[target], baselines, CellStatus.FALLBACK_GROUP_BASELINE
            )
            for target, baselines in self._look_up_baselines(request).items()
        ]

    def _predict_global(self, request: PredictionRequest) -> list[ColumnPredictions]:
        if self.global_estimator is None:
            return []
        return self.global_estimator.predict(request, CellStatus.FALLBACK_GLOBAL_MODEL)

    def _look_up_baselines(self, request: PredictionRequest) -> dict[int, Floats]:
        """Return, for each target, the group baseline of each requested cell."""
        groups = request.values[:, self.group_column]
        return {
            target: lookup_by_group(self.group_baselines[target], groups[rows])
            for target, rows in request.missing_rows.items()
        }


def _find_large_groups(groups: Floats) -> list[int]:
    """Return the codes of the groups that may get separate estimators, largest first."""
    sizes = np.bincount(groups[groups >= 0].astype(np.intp))
    largest = np.argsort(-sizes, kind="stable")[:_MAX_SEPARATE_GROUPS]
    return [int(code) for code in largest if sizes[code] * _MAX_SEPARATE_GROUPS >= sizes.sum()]

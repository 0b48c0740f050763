"""Implements `order_by` for supervised methods, by adding lag, lead and calendar features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, SerializeAsAny

from imputeflow.arrays import Floats, Ints
from imputeflow.config.compute_budget import COMPUTE_BUDGETS
from imputeflow.config.methods import Method
from imputeflow.frames.codec import ColumnCodec
from imputeflow.kernels.thread_pool import map_in_threads
from imputeflow.meta_estimators.grouped import GroupedEstimator, needs_grouping
from imputeflow.meta_estimators.method_estimator import MethodEstimator
from imputeflow.meta_estimators.prediction import (
    ColumnPredictions,
    PredictionRequest,
    predict_columns,
    predict_in_chunks,
)
from imputeflow.meta_estimators.target_spec import TargetSpec
from imputeflow.meta_estimators.time_features import TimeFeatures
from imputeflow.meta_estimators.time_index import SeriesSpec, TimeContext, TimeIndex
from imputeflow.methods.base import SerializableState, Task, resolve_model_class
from imputeflow.methods.cell_status import CellStatus
from imputeflow.methods.explanations import ModelDiagnostics
from imputeflow.resampling.masking import apply_missingness_pattern, sample_varied_mask_windows
from imputeflow.resampling.random_streams import FitStream

# Fractions of training rows masked with a random gap length, as later batches may have other gaps.
_RANDOM_GAP_FRACTION = 0.15
_RANDOM_GAP_FRACTION_IF_COMPLETE = 0.6


class SeriesEstimator(SerializableState):
    """The time features of one target, and the estimator that was fitted on them."""

    features: TimeFeatures
    estimator: Annotated[
        MethodEstimator | GroupedEstimator, Field(discriminator="kind"), SerializeAsAny()
    ]
    training_range: tuple[float, float]
    """The minimum and maximum of the target's training values."""

    @classmethod
    def fit(cls, strategy: Method, task: Task, time_index: TimeIndex, series: SeriesSpec) -> Self:
        """Fit on observed cells, with neighbors masked to match the gaps of the missing cells.

        `task.values` must be the table of `time_index`.
        """
        target, auxiliary = series.column_index, time_index.auxiliary
        rng = task.rng(target, FitStream.TIME_MASKING)
        is_applicable = series.get_applicable_mask(task.values)
        is_missing = np.isnan(task.values[:, target])
        missing_rows = np.flatnonzero(is_applicable & is_missing)
        observed_rows = np.flatnonzero(is_applicable & ~is_missing)
        y = task.values[observed_rows, target]
        if not resolve_model_class(strategy).uses_all_rows:
            max_rows = COMPUTE_BUDGETS[task.effort].max_training_rows * (
                1 if auxiliary.group is None else 2
            )
            observed_rows = rng.permutation(observed_rows)[:max_rows]
        rows = np.sort(np.concatenate([observed_rows, missing_rows]))
        task = replace(task.take_rows(rows), targets=(target,))

        masked_values, context = _mask_training_rows(time_index, series, rows, missing_rows, rng)
        features = TimeFeatures.fit(task, series, masked_values, context)
        ranks = time_index.ranks[rows]
        windows = context.windows.clip(max=time_index.get_max_window(series))
        time_windows = np.column_stack([ranks, ranks - windows[:, 0], ranks + windows[:, 1]])
        task = replace(task, values=masked_values, time_windows=time_windows).append_features(
            features.transform(series, masked_values, context),
            features.get_codecs(task.columns[target]),
            base_estimate_index=0,
        )
        estimator = (
            GroupedEstimator.fit(strategy, task, auxiliary)
            if needs_grouping(strategy, auxiliary)
            else MethodEstimator.fit(strategy, task)
        )
        return cls.model_construct(
            features=features, estimator=estimator, training_range=(float(y.min()), float(y.max()))
        )

    def predict(self, request: PredictionRequest, series: SeriesSpec) -> list[ColumnPredictions]:
        """Predict the series' cell in every row of `request`."""
        assert request.time_context is not None
        target = series.column_index
        codec = request.codecs[target]
        features = self.features.transform(series, request.values, request.time_context)
        extrapolated = []
        if not codec.is_label:
            rows, values = request.missing_rows[target], self._extrapolate(features)
            extrapolated = [
                ColumnPredictions.from_values(
                    target, rows, values, CellStatus.FALLBACK_ADJACENT_ROWS
                )
            ]
        request = request.exclude_predicted(extrapolated)
        request = request.append_features(features, self.features.get_codecs(codec))
        return extrapolated + self.estimator.predict(request)

    def _extrapolate(self, features: Floats) -> Floats:
        """Return the time neighbors' estimate outside `training_range`, and NaN within it.

        Tree and nearest-neighbor models cannot extrapolate beyond their training targets.
        """
        base_estimate, adjacent = features[:, 0], features[:, 1:3]
        lower, upper = np.fmin.reduce(adjacent, axis=1), np.fmax.reduce(adjacent, axis=1)
        is_one_sided = np.isnan(adjacent).any(axis=1)
        clipped = np.where(is_one_sided, base_estimate, base_estimate.clip(lower, upper))
        training_min, training_max = self.training_range
        return np.where((lower > training_max) | (upper < training_min), clipped, np.nan)


class TimeSeriesEstimator(SerializableState):
    """One `SeriesEstimator` per target, fitted and applied in parallel."""

    kind: Literal["time_series"] = "time_series"
    condition: int | None
    """See `TargetSpec.condition`."""
    series_estimators: dict[int, SeriesEstimator]

    @classmethod
    def fit(cls, spec: TargetSpec, task: Task, time_index: TimeIndex) -> Self:
        """Fit `task.targets`. `task.values` must be the table of `time_index`."""

        def fit_series(target: int) -> SeriesEstimator:
            return SeriesEstimator.fit(spec.strategy, task, time_index, spec.get_series(target))

        estimators = map_in_threads(fit_series, task.targets, task.threads, "Fitting columns")
        series_estimators = dict(zip(task.targets, estimators, strict=True))
        return cls.model_construct(condition=spec.condition, series_estimators=series_estimators)

    @property
    def targets(self) -> tuple[int, ...]:
        return tuple(self.series_estimators)

    def predict(self, request: PredictionRequest) -> list[ColumnPredictions]:
        """Predict the requested cells of `targets`."""
        return predict_columns(self._predict_column, request, self.series_estimators)

    def describe(
        self, column_index: int, codecs: Sequence[ColumnCodec]
    ) -> tuple[str | None, ModelDiagnostics]:
        """Return the report's description of one target's model, and its diagnostics."""
        series_estimator = self.series_estimators[column_index]
        feature_codecs = series_estimator.features.get_codecs(codecs[column_index])
        return series_estimator.estimator.describe(column_index, [*codecs, *feature_codecs])

    def _predict_column(self, request: PredictionRequest, target: int) -> list[ColumnPredictions]:
        series = SeriesSpec(target, self.condition)
        predict = partial(self.series_estimators[target].predict, series=series)
        return predict_in_chunks(predict, request, target)


def _mask_training_rows(
    time_index: TimeIndex,
    series: SeriesSpec,
    rows: Ints,
    missing_rows: Ints,
    rng: np.random.Generator,
) -> tuple[Floats, TimeContext]:
    """Apply the missingness patterns and gaps of `missing_rows` to the observed `rows`.

    The features then have the same distribution in training as in prediction. Returns a masked
    copy of the rows, and their context with the mask windows.
    """
    values = np.asfortranarray(time_index.values[rows])
    windows = np.zeros((len(rows), 2), np.intp)
    max_window = time_index.get_max_window(series)
    is_observed = ~np.isnan(values[:, series.column_index])
    fraction = _RANDOM_GAP_FRACTION if len(missing_rows) else _RANDOM_GAP_FRACTION_IF_COMPLETE
    has_random_gap = rng.random(len(rows)) < fraction

    matched = np.flatnonzero(is_observed & ~has_random_gap)
    matched_values, reference = values[matched], time_index.values[missing_rows]
    reference[:, series.column_index] = 0  # the target itself must stay observed
    gap_extents = time_index.measure_gap_extents(series, missing_rows)
    windows[matched] = apply_missingness_pattern(
        matched_values, reference, gap_extents, max_window, rng
    )
    values[matched] = matched_values

    randomized = np.flatnonzero(is_observed & has_random_gap)
    windows[randomized] = sample_varied_mask_windows(len(randomized), max_window, rng)
    return values, TimeContext(time_index, rows, windows)

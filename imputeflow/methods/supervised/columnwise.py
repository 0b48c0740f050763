"""The base class of supervised methods: one estimator per target, fitted in parallel threads."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from pydantic import Field, InstanceOf

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.frames.codec import ColumnCodec
from imputeflow.kernels.thread_pool import limit_blas_threads, map_in_threads, raise_if_canceled
from imputeflow.methods.base import Model, SerializableState, Task
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics, merge_explanations
from imputeflow.methods.supervised.column_estimator import ColumnEstimator
from imputeflow.methods.supervised.cross_fit import CrossFit
from imputeflow.methods.supervised.feature_matrix import DensityKind, FeatureMatrix, FeatureSpec
from imputeflow.methods.supervised.gaussian_mixture import GaussianMixture
from imputeflow.methods.supervised.metric_learning_knn import MetricLearningKNN
from imputeflow.methods.supervised.training_set import TrainingSet, TrainingSetFactory

# A target with more classes uses KNN, because trees and regressions need time and memory per class.
_MAX_CLASSES = 64
_MAX_CHUNK_ROWS = 5000
_MAX_CHUNK_PREDICTIONS = 2**21
# A column is rarely missing if its missing count is below either this count or
# `row_count / _RARELY_MISSING_ROWS_PER_VALUE`.
_RARELY_MISSING_COUNT = 5
_RARELY_MISSING_ROWS_PER_VALUE = 500
_RELATIVE_ROUNDING_ERROR = 1e-14

_EstimatorT = TypeVar("_EstimatorT", bound=ColumnEstimator)


class FittedColumn(SerializableState, Generic[_EstimatorT]):
    """The estimators of one target, with the state that computes their features."""

    feature_spec: FeatureSpec
    densities: dict[DensityKind, GaussianMixture]
    primary_estimator: _EstimatorT | MetricLearningKNN
    rarely_missing_mask: Mask
    """The columns of `feature_spec` with too few missing values to train `primary_estimator` on."""
    augmented_estimator: _EstimatorT | MetricLearningKNN | None
    """Fitted with synthetic missingness in those columns, for rows in which one is missing."""
    cross_fit: Annotated[InstanceOf[CrossFit] | None, Field(exclude=True)] = None
    """For scoring. It is not saved."""

    def route_rows(
        self, rows: Floats, positions: Ints | None = None
    ) -> Iterator[tuple[Mask, ColumnEstimator, FeatureMatrix]]:
        """Yield a mask of the rows that an estimator predicts, that estimator and its features.

        `positions` are those of training rows, which are then predicted out of fold.
        """
        spec = self.feature_spec
        needs_augmented = _find_incomplete_rows(rows, spec, self.rarely_missing_mask)
        for row_mask, estimator in (
            (~needs_augmented, self.primary_estimator),
            (needs_augmented, self.augmented_estimator or self.primary_estimator),
        ):
            if row_mask.any() and self.cross_fit and positions is not None:
                yield (
                    row_mask,
                    estimator,
                    self.cross_fit.build_features(spec, rows[row_mask], positions[row_mask]),
                )
            elif row_mask.any():
                yield (
                    row_mask,
                    estimator,
                    FeatureMatrix.from_rows(spec, self.densities, rows[row_mask]),
                )

    def predict(self, rows: Floats) -> Floats:
        """Return the target's encoded value in each table row."""
        return self._decode_outputs(self._predict_outputs(rows))

    def predict_out_of_fold(self, rows: Floats, row_numbers: Ints) -> tuple[Floats, Floats]:
        """Predict masked training rows as if unseen; also return the top probabilities."""
        spec, cross_fit = self.feature_spec, self.cross_fit
        assert cross_fit
        positions = cross_fit.find_positions(row_numbers)
        outputs = np.empty((len(rows), spec.class_count or 1))
        is_cached = cross_fit.find_cached(spec, rows, positions)
        if self.augmented_estimator:
            is_cached &= ~_find_incomplete_rows(rows, spec, self.rarely_missing_mask)
        if cross_fit.predictions is not None:
            outputs[is_cached] = cross_fit.predictions[positions[is_cached]].clip(
                *spec.prediction_bounds
            )
        outputs[positions < 0] = self._predict_outputs(rows[positions < 0])
        for chunk in _split_into_chunks(np.flatnonzero(~is_cached & (positions >= 0)), spec):
            outputs[chunk] = self._predict_outputs(rows[chunk], positions[chunk])
        return self._decode_outputs(outputs), outputs.max(axis=1).clip(0, 1)

    def _predict_outputs(self, rows: Floats, positions: Ints | None = None) -> Floats:
        spec = self.feature_spec
        outputs = np.empty((len(rows), spec.class_count or 1))
        for row_mask, estimator, features in self.route_rows(rows, positions):
            predictions = estimator.predict(features)
            outputs[row_mask] = (
                predictions
                if estimator.can_extrapolate
                else predictions.clip(*spec.prediction_bounds)
            )
        return outputs

    def _decode_outputs(self, outputs: Floats) -> Floats:
        spec = self.feature_spec
        fills = spec.decode_predictions(outputs)
        # Set fills to exactly zero if they are within the rounding error of inverting the z-score.
        fills[np.abs(fills) < _RELATIVE_ROUNDING_ERROR * abs(spec.target_scaler.center)] = 0
        return fills


class ColumnwiseModel(Model, Generic[_EstimatorT]):
    """A model with an independent estimator per target. Subclasses implement `fit_estimator`."""

    uses_all_rows = False
    min_training_rows: ClassVar[int] = 3
    can_cross_fit: ClassVar[bool] = False
    """Whether the estimators honor `FeatureMatrix.training_positions`."""

    fitted_columns: dict[int, FittedColumn[_EstimatorT]]
    """Omits targets that are constant or have too few rows or no predictor; they fall back."""

    @staticmethod
    @abstractmethod
    def fit_estimator(settings: Any, training_set: TrainingSet) -> _EstimatorT:
        """Fit the estimator of one target. `settings` is the method's `Method` subclass."""

    @classmethod
    def fit(cls, settings: Any, task: Task) -> Self:
        factory = TrainingSetFactory(task)
        missing_counts = np.isnan(task.values).sum(axis=0)
        is_rarely_missing = missing_counts < max(
            _RARELY_MISSING_COUNT, len(task.values) / _RARELY_MISSING_ROWS_PER_VALUE
        )

        def fit_estimator_or_knn(training_set: TrainingSet) -> _EstimatorT | MetricLearningKNN:
            if training_set.class_count > _MAX_CLASSES:
                return MetricLearningKNN.fit(training_set)[0]
            return cls.fit_estimator(settings, training_set)

        def fit_column(target: int) -> FittedColumn[_EstimatorT] | None:
            shuffled_indices = factory.select_training_indices(target)
            if len(shuffled_indices) < cls.min_training_rows:
                return None
            spec = factory.build_feature_spec(target, shuffled_indices)
            if spec is None:
                return None
            training_set = factory.build_training_set(spec, shuffled_indices)
            primary_estimator = fit_estimator_or_knn(training_set)
            densities = training_set.densities
            cross_fit = None
            if cls.can_cross_fit and not task.derived_columns and training_set.blocks is None:
                is_subsample = len(training_set.y) < len(shuffled_indices)
                cross_fit = CrossFit.from_training_set(training_set, is_subsample=is_subsample)

            rarely_missing_mask = is_rarely_missing[list(spec.column_indices)]
            rarely_missing_mask[spec.target_position] = False
            augmented_estimator = None
            if _needs_augmented_estimator(task, spec, rarely_missing_mask):
                training_set = factory.build_training_set(
                    spec, shuffled_indices, augmentation_mask=rarely_missing_mask
                )
                augmented_estimator = fit_estimator_or_knn(training_set)
                densities |= training_set.densities
            return FittedColumn.model_construct(
                feature_spec=spec,
                densities={kind: density.full_mixture for kind, density in densities.items()},
                cross_fit=cross_fit,
                primary_estimator=primary_estimator,
                rarely_missing_mask=rarely_missing_mask,
                augmented_estimator=augmented_estimator,
            )

        with limit_blas_threads():
            results = map_in_threads(fit_column, task.targets, task.threads, "Fitting columns")
        fitted_columns = {
            target: fitted_column
            for target, fitted_column in zip(task.targets, results, strict=True)
            if fitted_column is not None
        }
        return cls.model_construct(fitted_columns=fitted_columns)

    def predict(self, values: Floats, impute_mask: Mask, threads: int | None) -> Floats:
        fills = np.full(values.shape, np.nan, order="F")
        chunks = []
        for column, fitted_column in self.fitted_columns.items():
            row_indices = np.flatnonzero(impute_mask[:, column])
            row_chunks = _split_into_chunks(row_indices, fitted_column.feature_spec)
            chunks += [(column, row_chunk) for row_chunk in row_chunks]

        def predict_chunk(chunk: tuple[int, Ints]) -> None:
            raise_if_canceled()
            column, row_indices = chunk
            fills[row_indices, column] = self.fitted_columns[column].predict(values[row_indices])

        map_in_threads(predict_chunk, chunks, threads, "Filling")
        return fills

    def find_cross_fitted_rows(self, column: int, row_numbers: Ints) -> Mask | None:
        """Return which training rows can be predicted out of fold; None if none can."""
        fitted_column = self.fitted_columns.get(column)
        if not fitted_column or not (cross_fit := fitted_column.cross_fit):
            return None
        return (cross_fit.find_positions(row_numbers) >= 0) | (not cross_fit.is_subsample)

    def describe(self, column: int) -> str | None:
        if column not in self.fitted_columns:
            return None
        return self.fitted_columns[column].primary_estimator.describe()

    def evidence(
        self, values: Floats, column: int, columns: Sequence[ColumnCodec]
    ) -> CellExplanation:
        explanations = [
            (row_indices, estimator.explain_predictions(features, columns))
            for row_indices, estimator, features in self._route_chunks(values, column)
        ]
        return merge_explanations(explanations)

    def confidence(self, values: Floats, column: int) -> Floats:
        probabilities = np.empty(len(values))
        for row_indices, estimator, features in self._route_chunks(values, column):
            probabilities[row_indices] = estimator.predict(features).max(axis=1).clip(0, 1)
        return probabilities

    def findings(self, column: int, columns: Sequence[ColumnCodec]) -> ModelDiagnostics:
        if column not in self.fitted_columns:
            return ModelDiagnostics()
        fitted_column = self.fitted_columns[column]
        return fitted_column.primary_estimator.get_diagnostics(fitted_column.feature_spec, columns)

    def _route_chunks(
        self, values: Floats, column: int
    ) -> Iterator[tuple[Ints, ColumnEstimator, FeatureMatrix]]:
        """Apply `FittedColumn.route_rows` chunk by chunk, yielding row indices instead of masks."""
        fitted_column = self.fitted_columns[column]
        for chunk in _split_into_chunks(np.arange(len(values)), fitted_column.feature_spec):
            for row_mask, estimator, features in fitted_column.route_rows(values[chunk]):
                yield chunk[row_mask], estimator, features


def _needs_augmented_estimator(task: Task, spec: FeatureSpec, rarely_missing_mask: Mask) -> bool:
    """Return whether a rarely missing predictor can be missing in a row to impute."""
    if not rarely_missing_mask.any():
        return False
    if not task.transductive:
        return True
    rows_to_impute = task.values[np.isnan(task.values[:, spec.target_index])]
    return bool(_find_incomplete_rows(rows_to_impute, spec, rarely_missing_mask).any())


def _find_incomplete_rows(rows: Floats, spec: FeatureSpec, column_mask: Mask) -> Mask:
    """Return which table rows have a missing value in the columns of `spec` in `column_mask`."""
    return np.isnan(rows[:, np.array(spec.column_indices)[column_mask]]).any(axis=1)  # type: ignore[return-value]


def _split_into_chunks(row_indices: Ints, spec: FeatureSpec) -> list[Ints]:
    """Split rows into chunks that bound the memory of the features and the predictions."""
    output_count = spec.class_count or 1
    size = max(1, min(_MAX_CHUNK_ROWS, _MAX_CHUNK_PREDICTIONS // output_count))
    return [row_indices[start : start + size] for start in range(0, len(row_indices), size)]

"""Weighted KNN with a distance metric that is learned for each target.

Standard KNN on incomplete rows underestimates the distance to donors that have few columns in
common with the query. Here the donors are imputed first, so that all of them are compared on the
same columns: those that are observed in the query.

A numeric prediction is the weighted average of the neighbors' targets plus a linear correction for
the offset of the query from the neighbors' centroid.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from imputeflow.arrays import Floats, Ints
from imputeflow.frames.codec import ColumnCodec
from imputeflow.kernels.knn.index import NeighborResult
from imputeflow.kernels.thread_pool import raise_if_canceled
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics
from imputeflow.methods.supervised.column_estimator import ColumnEstimator
from imputeflow.methods.supervised.donor_pool import DonorPool, build_search_matrix
from imputeflow.methods.supervised.feature_matrix import (
    DensityKind,
    FeatureMatrix,
    FeatureSpec,
    compute_row_sums,
)
from imputeflow.methods.supervised.neighbor_weighting import NeighborWeighting
from imputeflow.methods.supervised.training_set import TrainingSet
from imputeflow.methods.supervised.tree_arrays import compute_class_probabilities

_CHUNK_ROWS = 5000
_EXPLAINED_DONOR_COUNT = 5
# Extra donors are stored only if the expected error is below this fraction of the current error.
_EXTRA_DONORS_MAX_ERROR_RATIO = 0.93
_ERROR_FLOOR = 1e-4  # added to every error, so that ratios of near-zero errors are about 1
# Above this donor count the search dominates the cost of stacking, so `neighbor_count` is halved.
_LARGE_DONOR_COUNT = 25_000
_MAX_ABSOLUTE_CORRECTION = 3  # standard deviations


class _WeightedNeighbors(NamedTuple):
    """Both arrays have shape (row_count, neighbor_count)."""

    donor_indices: Ints
    """Indices into the donor pool; -1 for a row without neighbors."""
    weights: Floats


class MetricLearningKNN(ColumnEstimator):
    """A KNN estimator with learned feature weights and learned neighbor weights."""

    donor_pool: DonorPool
    neighbor_weighting: NeighborWeighting
    baseline_prediction: Floats
    """The mean or the class frequencies, predicted for a row without any observed predictor."""
    linear_correction_weight: float = 0
    """The fraction of the linear correction that is applied, from 0 to 1."""

    @classmethod
    def fit(cls, training_set: TrainingSet, *, for_stacking: bool = False) -> tuple[Self, Floats]:
        """Fit the estimator, and return it with its leave-one-out predictions.

        With `for_stacking`, it uses a larger budget and predicts all training rows. Otherwise it
        predicts only the first rows, on which it was tuned.
        """
        features, y, budget = training_set.features, training_set.y, training_set.budget
        density_kind: DensityKind
        if for_stacking:
            density_kind = "mixture"
            tuning_row_count = budget.tuning_row_count
            neighbor_count = budget.neighbor_count // (2 if len(y) > _LARGE_DONOR_COUNT else 1)
        else:
            density_kind = "gaussian"
            tuning_row_count = budget.tuning_row_count // 2
            neighbor_count = budget.neighbor_count * 2 // 3
        neighbor_count = min(neighbor_count, len(y) - 1)

        donors = DonorPool.from_training_set(training_set, density_kind, neighbor_count)
        reweighted_donors = _fit_feature_weights(training_set, donors, tuning_row_count // 3)
        model, neighbors = cls._fit_weighting(training_set, reweighted_donors, tuning_row_count)
        if extra_donors := training_set.extra_donors:
            density_predictions = features.predict_target(density_kind) if for_stacking else None
            if model._needs_extra_donors(
                extra_donors.row_count, training_set, neighbors, density_predictions
            ):
                donors = donors.append_donors(extra_donors.iter_chunks(), density_kind)
                donors = _fit_feature_weights(training_set, donors, tuning_row_count)
                model, neighbors = cls._fit_weighting(training_set, donors, tuning_row_count)

        chunks = [model._compute_averages_and_corrections(neighbors, features, 0)]
        if for_stacking:
            for start in range(tuning_row_count, len(y), _CHUNK_ROWS):
                raise_if_canceled()
                result, pair_features = _search_leave_one_out(
                    training_set, model.donor_pool, start, _CHUNK_ROWS
                )
                weights = model.neighbor_weighting.compute_neighbor_weights(pair_features)
                neighbors = _WeightedNeighbors(result.donor_indices, weights)
                chunks.append(model._compute_averages_and_corrections(neighbors, features, start))
        averages, corrections = (np.vstack(terms) for terms in zip(*chunks, strict=True))
        correction_weight = _fit_correction_weight(averages, corrections, y)
        model = model.model_copy(update={"linear_correction_weight": correction_weight})
        return model, averages + correction_weight * corrections

    def predict(self, features: FeatureMatrix) -> Floats:
        result, weights = self._search_neighbors(features)
        neighbors = _WeightedNeighbors(result.donor_indices, weights)
        averages = self._average_targets(neighbors)
        if not self.linear_correction_weight:
            return averages
        corrections = self._compute_corrections(neighbors, features, 0)
        return averages + self.linear_correction_weight * corrections

    def describe(self) -> str:
        return f"{self.donor_pool.neighbor_count} neighbours by a learnt distance"

    def explain_predictions(
        self, features: FeatureMatrix, codecs: Sequence[ColumnCodec]
    ) -> CellExplanation:
        """Return the donors with the largest weights."""
        result, weights = self._search_neighbors(features)
        top_positions = np.argsort(-weights, axis=1, kind="stable")[:, :_EXPLAINED_DONOR_COUNT]
        donors = np.take_along_axis(result.donor_indices, top_positions, axis=1)
        return CellExplanation(
            donor_indices=np.where(donors < 0, -1, self.donor_pool.row_indices[donors]),
            donor_distances=np.take_along_axis(result.distances, top_positions, axis=1),
        )

    def get_diagnostics(self, spec: FeatureSpec, codecs: Sequence[ColumnCodec]) -> ModelDiagnostics:
        predictor_weights = self.donor_pool.feature_weights[:-1]
        return ModelDiagnostics(spec.map_by_predictor_name(predictor_weights, codecs))

    @classmethod
    def _fit_weighting(
        cls, training_set: TrainingSet, donors: DonorPool, row_count: int
    ) -> tuple[Self, _WeightedNeighbors]:
        """Fit the neighbor weights on the first `row_count` rows; also return their neighbors."""
        y = training_set.y
        is_categorical = training_set.class_count > 0
        result, pair_features = _search_leave_one_out(training_set, donors, 0, row_count)
        # Two-fold cross-fitting: in-sample weights would underestimate the prediction error.
        even, odd = slice(0, None, 2), slice(1, None, 2)
        even_weighting = donors.fit_neighbor_weighting(pair_features, result, even, is_categorical)
        odd_weighting = donors.fit_neighbor_weighting(pair_features, result, odd, is_categorical)
        weights = np.empty(result.donor_indices.shape)
        weights[even] = odd_weighting.compute_neighbor_weights(pair_features[:, even])
        weights[odd] = even_weighting.compute_neighbor_weights(pair_features[:, odd])

        if is_categorical:
            baseline = np.bincount(y.astype(np.intp)) / len(y)
        else:
            baseline = y.mean(keepdims=True)
        model = cls(
            donor_pool=donors,
            neighbor_weighting=NeighborWeighting.from_geometric_mean(
                [even_weighting, odd_weighting]
            ),
            baseline_prediction=baseline,
        )
        return model, _WeightedNeighbors(result.donor_indices, weights)

    def _needs_extra_donors(
        self,
        extra_count: int,
        training_set: TrainingSet,
        neighbors: _WeightedNeighbors,
        density_predictions: Floats | None,
    ) -> bool:
        """Return whether `extra_count` more donors are expected to reduce the error enough.

        The reference is the lower of the errors of this model and of `density_predictions`. The
        learning curve is extrapolated as a power law, from the errors with a quarter of the
        current donors and with all of them.
        """
        quarter_pool = self.donor_pool.take_rows(slice(len(training_set.y) // 4))
        row_count = min(len(neighbors.donor_indices), len(quarter_pool.row_indices))
        y = training_set.y[:row_count]

        def compute_error(predictions: Floats) -> float:
            if training_set.class_count:
                true_class_probabilities = predictions[np.arange(row_count), y.astype(np.intp)]
                return _ERROR_FLOOR + float(1 - true_class_probabilities.mean())
            # A power mean with exponent 1/2, so that a few outliers do not dominate.
            return _ERROR_FLOOR + float(np.sqrt(np.abs(predictions[:, 0] - y)).mean() ** 2)

        def evaluate_model(model: Self, model_neighbors: _WeightedNeighbors) -> float:
            averages, corrections = model._compute_averages_and_corrections(
                model_neighbors, training_set.features, 0
            )
            correction_weight = _fit_correction_weight(averages, corrections, y)
            return compute_error(averages + correction_weight * corrections)

        first_neighbors = _WeightedNeighbors(
            neighbors.donor_indices[:row_count], neighbors.weights[:row_count]
        )
        error = evaluate_model(self, first_neighbors)
        quarter_error = evaluate_model(*self._fit_weighting(training_set, quarter_pool, row_count))
        doubling_count = np.log2(1 + extra_count / len(training_set.y))
        expected_error = error * (error / quarter_error) ** (doubling_count / 2)
        if density_predictions is not None:
            error = min(error, compute_error(density_predictions[:row_count]))
        return bool(expected_error < _EXTRA_DONORS_MAX_ERROR_RATIO * error)

    def _search_neighbors(self, features: FeatureMatrix) -> tuple[NeighborResult, Floats]:
        """Return the neighbors of each row, and their weights."""
        unknown_targets = np.full(len(features), np.nan)
        queries = build_search_matrix(
            features.feature_spec, features.predictor_values, unknown_targets
        )
        result = self.donor_pool.find_neighbors(queries, features.training_positions)
        pair_features = self.donor_pool.compute_pair_features(queries, result)
        return result, self.neighbor_weighting.compute_neighbor_weights(pair_features)

    def _compute_averages_and_corrections(
        self, neighbors: _WeightedNeighbors, features: FeatureMatrix, start: int
    ) -> tuple[Floats, Floats]:
        """Return the averages and the linear corrections, which are 0 for a categorical target."""
        averages = self._average_targets(neighbors)
        if len(self.baseline_prediction) > 1:
            return averages, np.zeros((len(averages), 1))
        return averages, self._compute_corrections(neighbors, features, start)

    def _average_targets(self, neighbors: _WeightedNeighbors) -> Floats:
        donor_indices, weights = neighbors
        neighbor_targets = self.donor_pool.values[donor_indices, -1]
        output_count = len(self.baseline_prediction)
        if output_count == 1:
            averages = compute_row_sums(neighbor_targets * weights)
        else:
            averages = compute_class_probabilities(neighbor_targets, weights, output_count)
        averages[donor_indices[:, 0] < 0] = self.baseline_prediction
        return averages

    def _compute_corrections(
        self, neighbors: _WeightedNeighbors, features: FeatureMatrix, start: int
    ) -> Floats:
        """Return each row's Gaussian conditional mean minus that of its neighbors' centroid.

        `neighbors` belongs to the consecutive rows of `features` that begin at `start`.
        """
        spec = features.feature_spec
        donor_indices, weights = neighbors
        row_count, neighbor_count = donor_indices.shape
        row_slice = slice(start, start + row_count)

        unique_donors, inverse = np.unique(donor_indices, return_inverse=True)
        donor_predictors = self.donor_pool.values[unique_donors, :-1].astype(float)
        standardized = np.insert(donor_predictors, spec.target_position, 0, axis=1)
        for values, scaler in zip(standardized.T, spec.scalers, strict=True):
            if scaler.one_hot_codes is None:
                values[:] = scaler.from_normal_scores(values)
        row_offsets = np.arange(row_count + 1) * neighbor_count
        weight_matrix = csr_array((weights.ravel(), inverse.ravel(), row_offsets))
        centroids = weight_matrix @ spec.expand_columns(standardized, "gaussian")

        # Both predictions must be conditional on the same predictors.
        queries = spec.expand_columns(features.standardized_values[row_slice], "gaussian")
        centroids[np.isnan(queries)] = np.nan
        centroid_means = features.conditioner("gaussian", centroids, row_slice)[0]
        query_predictions = features.predict_target("gaussian")[row_slice]
        corrections = query_predictions - centroid_means[:, spec.target_slice]
        return np.where(donor_indices[:, :1] < 0, 0, corrections)


def _search_leave_one_out(
    training_set: TrainingSet, donors: DonorPool, start: int, row_count: int
) -> tuple[NeighborResult, Floats]:
    """Return the neighbors and pair features of up to `row_count` training rows from `start`."""
    features = training_set.features
    row_indices = np.arange(start, min(start + row_count, len(training_set.y)))
    queries = build_search_matrix(
        features.feature_spec, features.predictor_values[row_indices], training_set.y[row_indices]
    )
    if training_set.blocks is not None:
        folds = training_set.fold_indices
        result = donors.find_out_of_fold_neighbors(queries, folds[row_indices], folds)
        return result, donors.compute_pair_features(queries, result)
    result = donors.find_neighbors(queries, row_indices)
    result.distances[training_set.get_co_missing_mask(row_indices, result.donor_indices)] = np.inf
    return result, donors.compute_pair_features(queries, result)


def _fit_feature_weights(training_set: TrainingSet, donors: DonorPool, row_count: int) -> DonorPool:
    """Return `donors` with feature weights fitted on the first `row_count` training rows."""
    result, pair_features = _search_leave_one_out(training_set, donors, 0, row_count)
    is_categorical = training_set.class_count > 0
    weighting = donors.fit_neighbor_weighting(pair_features, result, slice(None), is_categorical)
    return donors.reweight_features(weighting)


def _fit_correction_weight(averages: Floats, corrections: Floats, y: Floats) -> float:
    """Regress the residuals of `averages` on `corrections`, bounding the influence of outliers."""
    clipped = corrections.clip(-_MAX_ABSOLUTE_CORRECTION, _MAX_ABSOLUTE_CORRECTION)
    residuals = y[: len(corrections), None] - averages
    slope = (clipped * residuals).sum() / ((clipped * corrections).sum() + 1e-12)
    return float(np.clip(slope, 0, 1))

"""Learns the weights of a row's neighbors by gradient descent on the leave-one-out error.

The dissimilarity of a query and a neighbor is a positive linear combination of pair features: the
squared search distance and, for each top predictor, the squared difference, a smooth indicator of
a mismatch, and an indicator that the neighbor's value is imputed.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.kernels.knn.index import NeighborResult
from imputeflow.kernels.neighbor_weight_loss import NeighborWeightLoss
from imputeflow.methods.base import SerializableState
from imputeflow.methods.supervised.feature_matrix import compute_row_sums

_MAX_TOP_PREDICTORS = 10
_FEATURES_PER_PREDICTOR = 3
_MAX_DISTANCE = 1e3
# The squared difference of normal scores at which the mismatch indicator is 0.5.
_MISMATCH_MIDPOINT = 3e-4
_INITIAL_DECAY_EXPONENT = 2.0
_STEP_COUNT = 30
_LEARNING_RATE = 0.3
_L2_PENALTY = 0.7  # on the deviation of the log parameters from their initial values
_RELATIVE_HUBER_DELTA = 4  # in mean absolute errors; limits the influence of outliers


class NeighborWeighting(SerializableState):
    """A kernel that weights a neighbor by `(1 + dissimilarity) ** -decay_exponent`."""

    top_predictor_indices: Ints
    coefficients: Floats
    """One per pair feature."""
    decay_exponent: float

    @classmethod
    def fit(
        cls,
        feature_weights: Floats,
        pair_features: Floats,
        neighbor_targets: Floats,
        query_targets: Floats,
        is_categorical: bool,
    ) -> Self:
        """Minimize the log loss of a categorical target, or the Huber loss of a numeric one.

        Parameters
        ----------
        feature_weights : ndarray of shape (column_count,)
            The weights of the search that found the neighbors.
        pair_features : ndarray of shape (feature_count, row_count, neighbor_count)
        neighbor_targets : ndarray of shape (row_count, neighbor_count)
        query_targets : ndarray of shape (row_count,)
        is_categorical : bool
        """
        top_predictors = select_top_predictors(feature_weights)
        relative_weights = feature_weights[top_predictors] / feature_weights.sum()
        initial_parameters = _initialize_log_parameters(relative_weights, pair_features)
        if is_categorical:
            comparisons = neighbor_targets == query_targets[:, None]
        else:
            comparisons = neighbor_targets - query_targets[:, None]
        log_parameters = _minimize_loss(
            initial_parameters, pair_features, comparisons, is_categorical
        )
        return cls._from_log_parameters(top_predictors, log_parameters)

    @classmethod
    def from_geometric_mean(cls, weightings: Sequence[Self]) -> Self:
        """Average the log parameters of weightings that have the same top predictors."""
        log_parameters = [
            np.log([*weighting.coefficients, weighting.decay_exponent]) for weighting in weightings
        ]
        top_predictors = weightings[0].top_predictor_indices
        return cls._from_log_parameters(top_predictors, np.mean(log_parameters, axis=0))

    def compute_neighbor_weights(self, pair_features: Floats) -> Floats:
        """Return weights of shape (row_count, neighbor_count) that sum to 1 in each row."""
        bases = np.ones(pair_features.shape[1:], np.float32)
        for coefficient, feature in zip(self.coefficients.tolist(), pair_features, strict=True):
            bases += coefficient * feature
        ratios = bases.min(axis=1, keepdims=True) / bases
        weights = ratios.astype(np.float64) ** self.decay_exponent
        return weights / compute_row_sums(weights)  # type: ignore[no-any-return]

    def update_feature_weights(self, feature_weights: Floats) -> Floats:
        """Return feature weights whose search distance approximates the learned dissimilarity."""
        difference_coefficients, mismatch_coefficients, _ = np.split(
            self.coefficients[1:], _FEATURES_PER_PREDICTOR
        )
        updated = feature_weights / feature_weights.sum() * self.coefficients[0]
        updated[self.top_predictor_indices] += difference_coefficients + mismatch_coefficients
        return updated  # type: ignore[no-any-return]

    @classmethod
    def _from_log_parameters(cls, top_predictors: Ints, log_parameters: Floats) -> Self:
        return cls(
            top_predictor_indices=top_predictors,
            coefficients=np.exp(log_parameters[:-1]),
            decay_exponent=np.exp(log_parameters[-1]),
        )


def select_top_predictors(feature_weights: Floats) -> Ints:
    """Return the indices of the largest nonzero weights, in descending order of weight."""
    predictor_count = min(_MAX_TOP_PREDICTORS, np.count_nonzero(feature_weights))
    return np.argsort(-feature_weights, kind="stable")[:predictor_count]


def build_pair_features(
    top_predictors: Ints,
    queries: Floats,
    donor_values: Floats,
    imputed_mask: Mask,
    nominal_mask: Mask,
    neighbors: NeighborResult,
) -> Floats:
    """Return the float32 pair features, shape (feature_count, row_count, neighbor_count).

    `neighbors` belongs to the first rows of `queries`. A predictor that is missing in the query
    has zeros as its features.
    """
    donor_indices = neighbors.donor_indices.astype(np.intp)
    feature_count = 1 + _FEATURES_PER_PREDICTOR * len(top_predictors)
    pair_features = np.empty((feature_count, *donor_indices.shape), np.float32)
    pair_features[0] = neighbors.distances.clip(max=_MAX_DISTANCE) ** 2
    blocks = np.split(pair_features[1:], _FEATURES_PER_PREDICTOR)
    for column, squared, mismatch, is_imputed in zip(top_predictors, *blocks, strict=True):
        query_values = queries[: len(donor_indices), column, None].astype(np.float32)
        differences = donor_values[:, column][donor_indices].astype(np.float32) - query_values
        np.fmax(differences * differences, 0, out=squared)  # NaN becomes 0
        if nominal_mask[column]:
            squared.clip(max=1, out=squared)
        is_imputed[:] = imputed_mask[:, column][donor_indices] & ~np.isnan(query_values)
        mismatch[:] = squared / (squared + _MISMATCH_MIDPOINT) * (1 - is_imputed)
    return pair_features


def _initialize_log_parameters(relative_weights: Floats, pair_features: Floats) -> Floats:
    """Return the logs of the initial coefficients and decay exponent.

    The coefficients are scaled so that the median search distance adds 4 to the dissimilarity.
    """
    median_squared_distance = float(np.median(pair_features[0])) + 1e-4
    indicator_scales = np.sqrt(median_squared_distance) * relative_weights
    coefficients = np.concatenate(
        [[1], 0.2 * relative_weights, 0.05 * indicator_scales, 0.15 * indicator_scales]
    )
    coefficients = coefficients * 4 / median_squared_distance
    return np.log(np.append(coefficients, _INITIAL_DECAY_EXPONENT))  # type: ignore[no-any-return]


def _minimize_loss(
    initial_parameters: Floats, pair_features: Floats, comparisons: Floats, is_categorical: bool
) -> Floats:
    """Run Adam (betas 0.8 and 0.95) on the log parameters, with linear decay in the second half.

    `comparisons` holds each neighbor's match with, or difference from, the query's target.
    """
    loss = NeighborWeightLoss(pair_features, comparisons, is_categorical)
    residuals = comparisons.mean(axis=1)
    parameters = initial_parameters.copy()
    first_moment = np.zeros(len(parameters))
    second_moment = np.zeros(len(parameters))
    for step in range(1, _STEP_COUNT + 1):
        huber_delta = _RELATIVE_HUBER_DELTA * float(np.abs(residuals).mean())
        gradient, residuals = loss.compute_gradient(np.exp(parameters), huber_delta)
        if not is_categorical:
            # Dividing by the variance gives a log-likelihood, so one penalty suits both losses.
            gradient /= (residuals.clip(-huber_delta, huber_delta) * residuals).mean() + 1e-12
        gradient += _L2_PENALTY * (parameters - initial_parameters)
        first_moment = 0.8 * first_moment + 0.2 * gradient
        second_moment = 0.95 * second_moment + 0.05 * gradient**2
        step_size = _LEARNING_RATE * min(1, 2 - 2 * step / (_STEP_COUNT + 1)) / (1 - 0.8**step)
        parameters -= step_size * first_moment / (np.sqrt(second_moment / (1 - 0.95**step)) + 1e-9)
    return parameters

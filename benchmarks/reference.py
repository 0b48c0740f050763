"""Brute-force KNN imputation, the oracle for tests and benchmarks of the optimized search."""

from collections.abc import Collection, Sequence

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.config.methods import KNN


class BruteForceKNN:
    """Impute one cell at a time by computing the distance to every donor.

    Parameters
    ----------
    donors : ndarray of shape (n_donors, n_columns)
        Numeric values and category codes, with NaN for missing values.
    config : KNN
        Neighbor count, metric, scaling and neighbor weighting.
    categorical_columns : collection of int
        Indices of the columns that contain category codes.
    feature_weights : sequence of float, optional
        Weight of each column in the distance. The default is 1 for every column.
    """

    def __init__(
        self,
        donors: Floats,
        config: KNN,
        categorical_columns: Collection[int] = (),
        feature_weights: Sequence[float] | None = None,
    ) -> None:
        self._donors = donors
        self._config = config
        self._categorical_columns = categorical_columns
        self._feature_weights = feature_weights or [1.0] * donors.shape[1]
        self._scales = [self._compute_scale(column[~np.isnan(column)]) for column in donors.T]
        self._exponent = {"euclidean": 2, "minkowski": config.p}.get(config.metric, 1)

    def impute_cell(self, row: Floats, target_column: int) -> float:
        """Return the imputed value of `row[target_column]`, or NaN if `row` has no neighbor."""
        term_sums, weight_sums = self._sum_distance_terms(row)
        candidates = np.flatnonzero((weight_sums > 0) & ~np.isnan(self._donors[:, target_column]))
        if not len(candidates):
            return np.nan
        mean_terms = term_sums[candidates] / weight_sums[candidates]
        nearest = np.argsort(mean_terms, kind="stable")[: int(self._config.k)]
        values = self._donors[candidates[nearest], target_column]
        distances = mean_terms[nearest] ** (1 / self._exponent)

        weights = np.ones(len(values))
        if self._config.weights == "distance":
            weights = (distances == 0) * 1.0 if distances[0] == 0 else distances[0] / distances
        if target_column in self._categorical_columns:
            return float(max(values, key=lambda code: sum(weights[values == code].tolist())))
        return float(np.average(values, weights=weights))

    def _sum_distance_terms(self, row: Floats) -> tuple[Floats, Floats]:
        """Sum the weighted terms, and the weights, over the columns observed in both rows."""
        term_sums, weight_sums = np.zeros((2, len(self._donors)))
        columns = range(len(row))
        equality_columns = (
            columns if self._config.metric == "hamming" else self._categorical_columns
        )
        # Numeric columns come first: the summation order affects rounding, and so tie-breaking.
        for column in sorted(columns, key=lambda index: index in equality_columns):
            differences = np.abs(self._donors[:, column] - row[column])
            both_observed = ~np.isnan(differences)
            if column in equality_columns:
                terms = differences > 0
            else:
                terms = (differences * (1 / self._scales[column])) ** self._exponent
            term_sums[both_observed] += self._feature_weights[column] * terms[both_observed]
            weight_sums[both_observed] += self._feature_weights[column]
        return term_sums, weight_sums

    def _compute_scale(self, observed_values: Floats) -> float:
        scaling = "range" if self._config.metric == "gower" else self._config.scale or "standard"
        if scaling == "none" or len(set(observed_values)) < 2:
            return 1.0
        shifted_values = observed_values - observed_values[0]
        if scaling == "range":
            return float(np.ptp(shifted_values))
        if scaling == "robust":
            interquartile_range = np.ptp(np.quantile(shifted_values, [0.25, 0.75]))
            if interquartile_range:
                return float(interquartile_range)
        return float(shifted_values.std())

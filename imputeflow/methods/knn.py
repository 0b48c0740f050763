"""The `knn` method: exact k-nearest neighbors, with a majority vote for categorical targets."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.compute_budget import COMPUTE_BUDGETS
from imputeflow.config.methods import KNN
from imputeflow.errors import ConfigError, format_suggestion
from imputeflow.frames.codec import ColumnCodec
from imputeflow.kernels.knn.aggregation import compute_cumulative_predictions
from imputeflow.kernels.knn.grouped_index import GroupedNeighborIndex
from imputeflow.kernels.knn.index import (
    BaseNeighborIndex,
    DistanceMetric,
    KDTreeIndex,
    NeighborResult,
)
from imputeflow.kernels.thread_pool import map_in_threads
from imputeflow.methods.base import Model, Task
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics, ValidationCurve
from imputeflow.resampling.duplicate_groups import DuplicateGroups

MAX_NEIGHBORS = 1000
_MAX_AUTO_NEIGHBORS = 31
_MIN_SCALE = 1e-300  # the reciprocal of a smaller value may overflow


class KNNModel(Model):
    """The training rows and a distance metric. Masks, weights and counts are per column."""

    takes_groups = True

    donor_values: Floats
    donor_row_indices: Ints | None
    """Each donor's index in the full training table; see `Task.rows`."""
    group_column_index: int | None
    categorical_mask: Mask
    """The columns that are predicted by majority vote."""
    feature_weights: Floats
    """Zero for the columns that are not used as predictors."""
    scale_factors: Floats
    hamming_mask: Mask
    """The columns that use the Hamming distance: 0 for equal values, otherwise 1."""
    minkowski_p: float
    is_distance_weighted: bool
    neighbor_counts: Ints
    """Zero for the columns that are not targets."""
    distance_multiplier: float
    """Converts the index's distances, which are means over columns, to `KNN.metric` distances."""
    validation_curves: dict[int, ValidationCurve] = Field(default_factory=dict)
    """One per target with `k="auto"`."""

    @classmethod
    def fit(cls, settings: KNN, task: Task) -> Self:
        max_k = min(_MAX_AUTO_NEIGHBORS if settings.k == "auto" else settings.k, len(task.values))
        if max_k > MAX_NEIGHBORS:
            raise ConfigError(
                f"k={settings.k} is too large: the limit is {MAX_NEIGHBORS}. "
                "Use a smaller k, or k='auto'."
            )
        minkowski_p = {"euclidean": 2.0, "minkowski": settings.p}.get(settings.metric, 1.0)
        feature_weights = _build_feature_weights(settings, task)
        uses_hamming = [codec.is_nominal or settings.metric == "hamming" for codec in task.columns]
        neighbor_counts = np.zeros(len(task.columns), np.int64)
        neighbor_counts[list(task.targets)] = max_k
        is_gower = settings.metric == "gower"
        model = cls(
            donor_values=task.values,
            donor_row_indices=task.rows,
            group_column_index=task.group,
            categorical_mask=np.array([codec.is_label for codec in task.columns]),
            feature_weights=feature_weights,
            scale_factors=_compute_scale_factors(settings.effective_scale, task),
            hamming_mask=np.array(uses_hamming),
            minkowski_p=minkowski_p,
            distance_multiplier=1 if is_gower else feature_weights.sum() ** (1 / minkowski_p),
            is_distance_weighted=settings.weights == "distance",
            neighbor_counts=neighbor_counts,
        )
        if settings.k == "auto" and feature_weights.any():
            model._tune_neighbor_counts(task, max_k)
        return model

    @classmethod
    def smallest_group(cls, settings: KNN) -> int:
        default_size = super().smallest_group(settings)
        return default_size if settings.k == "auto" else min(default_size, settings.k)

    def predict(self, values: Floats, impute_mask: Mask, threads: int | None) -> Floats:
        if not self.feature_weights.any() or not self.neighbor_counts.any():
            return np.full(values.shape, np.nan)

        def aggregate_neighbors(neighbors: NeighborResult) -> Floats:
            predictions = self._predict_for_every_k(
                neighbors.donor_indices, neighbors.distances, neighbors.column_indices
            )
            neighbor_counts = self.neighbor_counts[neighbors.column_indices]
            return predictions[np.arange(len(predictions)), neighbor_counts - 1]

        return self._index.predict_cells(values, impute_mask, aggregate_neighbors, threads)

    def describe(self, column: int) -> str:
        return f"k={self.neighbor_counts[column]}"

    def evidence(
        self, values: Floats, column: int, columns: Sequence[ColumnCodec]
    ) -> CellExplanation:
        donor_indices, distances = self._find_neighbors(values, column)
        if self.donor_row_indices is not None:
            donor_indices = np.where(donor_indices < 0, -1, self.donor_row_indices[donor_indices])
        return CellExplanation(
            donor_indices=donor_indices, donor_distances=distances * self.distance_multiplier
        )

    def confidence(self, values: Floats, column: int) -> Floats:
        """Return the unweighted fraction of the neighbors that have the predicted category."""
        donor_indices, distances = self._find_neighbors(values, column)
        column_indices = np.full(len(values), column)
        predictions = self._predict_for_every_k(donor_indices, distances, column_indices)[:, -1:]
        is_donor = donor_indices >= 0
        is_match = (self.donor_values[donor_indices, column] == predictions) & is_donor
        return is_match.sum(axis=1) / is_donor.sum(axis=1)  # type: ignore[no-any-return]

    def findings(self, column: int, columns: Sequence[ColumnCodec]) -> ModelDiagnostics:
        return ModelDiagnostics(validation_curve=self.validation_curves.get(column))

    @cached_property
    def _index(self) -> BaseNeighborIndex:
        return self._build_index(int(self.neighbor_counts.max()))

    def _build_index(self, neighbor_count: int) -> BaseNeighborIndex:
        has_numeric_hamming_column = bool((self.hamming_mask & ~self.categorical_mask).any())
        metric = DistanceMetric(
            self.feature_weights,
            self.scale_factors,
            self.hamming_mask,
            self.minkowski_p,
            has_numeric_hamming_column,
        )
        if self.group_column_index is not None:
            return GroupedNeighborIndex(
                self.donor_values, metric, neighbor_count, self.group_column_index
            )
        return KDTreeIndex(self.donor_values, metric, neighbor_count)

    def _find_neighbors(self, values: Floats, column: int) -> tuple[Ints, Floats]:
        """Return the indices and distances of each row's k nearest donors of `column`."""
        impute_mask = np.zeros(values.shape, bool)
        impute_mask[:, column] = True
        neighbors = self._index.find_neighbors(values, impute_mask)
        k = self.neighbor_counts[column]
        return neighbors.donor_indices[:, :k].copy(), neighbors.distances[:, :k].copy()

    def _predict_for_every_k(
        self, donor_indices: Ints, distances: Floats, column_indices: Ints
    ) -> Floats:
        """Return shape (cell_count, max_k), with the prediction of k neighbors in column k - 1."""
        neighbor_targets = np.where(
            donor_indices < 0, np.nan, self.donor_values[donor_indices, column_indices[:, None]]
        )
        is_categorical = self.categorical_mask[column_indices]
        return compute_cumulative_predictions(
            neighbor_targets, distances, is_categorical, self.is_distance_weighted
        )

    def _tune_neighbor_counts(self, task: Task, max_k: int) -> None:
        """Set `neighbor_counts` and `validation_curves` in place, by leave-one-out error."""
        index = self._build_index(max_k + 1)  # a row is its own nearest neighbor
        duplicates = DuplicateGroups(task.values)

        def tune_column(column: int) -> ValidationCurve:
            representatives = duplicates.find_representative_indices(column)
            if representatives is None:
                return self._compute_validation_curve(index, task, column)
            unique_rows = self.donor_values[representatives == np.arange(len(representatives))]
            model = self.model_copy(update={"donor_values": unique_rows})
            return model._compute_validation_curve(model._build_index(max_k + 1), task, column)

        curves = map_in_threads(tune_column, task.targets, task.threads, "Choosing k")
        self.neighbor_counts[list(task.targets)] = [curve.selected_value for curve in curves]
        self.validation_curves.update(zip(task.targets, curves, strict=True))

    def _compute_validation_curve(
        self, index: BaseNeighborIndex, task: Task, column: int
    ) -> ValidationCurve:
        """Return the leave-one-out error of every k, from a single search for the largest k."""
        observed_rows = np.flatnonzero(~np.isnan(self.donor_values[:, column]))
        sample_size = COMPUTE_BUDGETS[task.effort].k_tuning_row_count
        row_indices = task.rng(column).permutation(observed_rows)[:sample_size]
        neighbors = index.find_leave_one_out_neighbors(
            self.donor_values[row_indices], column, row_indices
        )
        predictions = self._predict_for_every_k(
            neighbors.donor_indices, neighbors.distances, neighbors.column_indices
        )
        has_neighbors = ~np.isnan(predictions[:, 0])
        residuals = (predictions - self.donor_values[row_indices, column, None])[has_neighbors]

        candidates = np.arange(1, residuals.shape[1] + 1)
        row_count = max(1, len(residuals))
        if self.categorical_mask[column]:
            candidates = candidates[::2]  # an odd k has fewer tied votes
            errors = (residuals[:, ::2] != 0).sum(axis=0) / row_count
        else:
            errors = np.sqrt((residuals**2).sum(axis=0) / row_count)
        best_k = int(candidates[errors.argmin()])
        return ValidationCurve("k", tuple(candidates.tolist()), tuple(errors.tolist()), best_k)


def _build_feature_weights(settings: KNN, task: Task) -> Floats:
    names = [codec.name for codec in task.columns]
    for name in settings.feature_weights:
        if name not in names:
            raise ConfigError(
                f"feature_weights has the key {name!r}, which is not a predictor column. "
                f"{format_suggestion(name, names)}"
            )
    weights = np.zeros(len(names))
    for column in task.predictors:
        weights[column] = settings.feature_weights.get(names[column], 1.0)
    weights[list(task.derived_columns)] = 0
    if (base_estimate := task.base_estimate_column) is not None:
        # The base estimate predicts the target from its group or its neighbors in time.
        # The base estimate is the most informative predictor, so it gets the others' total weight.
        weights[base_estimate] = max(1, weights.sum() - weights[base_estimate])
    return weights


def _compute_scale_factors(scaling: str, task: Task) -> Floats:
    """Return the reciprocal of each predictor's scale; 1 for constant and other columns."""
    scales = np.zeros(len(task.columns))
    if scaling != "none":
        for column in task.predictors:
            scales[column] = _compute_scale(scaling, task.observed(column))
    return 1 / np.where(scales > _MIN_SCALE, scales, 1)


def _compute_scale(scaling: str, observed: Floats) -> float:
    """Return the range, interquartile range or standard deviation. Modifies `observed`."""
    if not len(observed):
        return 0
    observed -= observed[0]  # so that the scale of a constant column is exactly zero
    if scaling == "range":
        return float(np.ptp(observed))
    if scaling == "robust":
        return float(np.ptp(np.quantile(observed, [0.25, 0.75])) or observed.std())
    return float(observed.std())

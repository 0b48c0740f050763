"""The donors of one target's nearest-neighbor search, with their missing predictors imputed."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from imputeflow.arrays import Array, Floats, Ints, Mask
from imputeflow.kernels.knn.index import DistanceMetric, KDTreeIndex, NeighborResult
from imputeflow.kernels.thread_pool import raise_if_canceled
from imputeflow.methods.base import SerializableState
from imputeflow.methods.supervised.feature_matrix import DensityKind, FeatureSpec
from imputeflow.methods.supervised.neighbor_weighting import (
    NeighborWeighting,
    build_pair_features,
    select_top_predictors,
)
from imputeflow.methods.supervised.training_set import TrainingSet

# An initial feature weight is the relative importance to this power, plus the minimum.
_IMPORTANCE_EXPONENT = 0.75
_MIN_FEATURE_WEIGHT = 1e-3


class DonorPool(SerializableState):
    """Donor rows and their weighted Manhattan distance. The training rows are the first donors."""

    values: Floats
    """The imputed predictors and the target, as returned by `build_search_matrix`."""
    row_indices: Ints
    """Each donor's index in the table that the imputer is fitted on."""
    imputed_mask: Mask
    """Shape (donor_count, predictor_count): the values that were missing."""
    nominal_mask: Mask
    """One entry per column of `values`."""
    feature_weights: Floats
    """One weight per column of `values`; zero for the target."""
    neighbor_count: int

    @classmethod
    def from_training_set(
        cls, training_set: TrainingSet, density_kind: DensityKind, neighbor_count: int
    ) -> Self:
        """Build a pool of the training rows, with weights derived from the feature importances."""
        importances = training_set.feature_importances
        weights = (importances / importances.max()) ** _IMPORTANCE_EXPONENT + _MIN_FEATURE_WEIGHT
        return cls(
            **_build_donor_arrays(training_set, density_kind),
            nominal_mask=np.append(training_set.features.feature_spec.nominal_mask, False),
            feature_weights=np.append(weights, 0),
            neighbor_count=neighbor_count,
        )

    def append_donors(self, chunks: Iterable[TrainingSet], density_kind: DensityKind) -> Self:
        """Return a pool that also contains the rows of `chunks`."""
        chunk_arrays = [_build_donor_arrays(chunk, density_kind) for chunk in chunks]
        concatenated = {
            name: np.concatenate([getattr(self, name), *(arrays[name] for arrays in chunk_arrays)])
            for name in chunk_arrays[0]
        }
        return self.replace_fields(**concatenated)

    def take_rows(self, indices: Ints | slice) -> Self:
        """Return a pool of some of the donors."""
        return self.replace_fields(
            values=self.values[indices],
            row_indices=self.row_indices[indices],
            imputed_mask=self.imputed_mask[indices],
        )

    def reweight_features(self, weighting: NeighborWeighting) -> Self:
        """Return a pool whose distance approximates the dissimilarity of `weighting`."""
        weights = weighting.update_feature_weights(self.feature_weights)
        return self.replace_fields(feature_weights=weights)

    @cached_property
    def neighbor_index(self) -> KDTreeIndex:
        """The search index. It finds one extra neighbor, which leave-one-out searches need."""
        scale_factors = np.ones(len(self.feature_weights))
        metric = DistanceMetric(
            self.feature_weights, scale_factors, self.nominal_mask, minkowski_p=1
        )
        return KDTreeIndex(self.values.astype(np.float64), metric, self.neighbor_count + 1)

    def find_neighbors(
        self, queries: Floats, excluded_indices: Ints | None = None
    ) -> NeighborResult:
        """Return the `neighbor_count` nearest donors of each row of a search matrix.

        If the rows are donors themselves, `excluded_indices` are skipped.
        """
        if excluded_indices is not None:
            target_column = queries.shape[1] - 1
            return self.neighbor_index.find_leave_one_out_neighbors(
                queries, target_column, excluded_indices
            )
        target_mask = np.tile(self.feature_weights == 0, (len(queries), 1))
        neighbors = self.neighbor_index.find_neighbors(queries, target_mask)
        return replace(
            neighbors,
            donor_indices=neighbors.donor_indices[:, :-1],
            distances=neighbors.distances[:, :-1],
        )

    def find_out_of_fold_neighbors(
        self, queries: Floats, query_folds: Ints, donor_folds: Ints
    ) -> NeighborResult:
        """Return each row's nearest donors among those of the other folds."""
        shape = (len(queries), self.neighbor_count)
        donor_indices, distances = np.full(shape, -1), np.full(shape, np.inf)
        queries = np.column_stack([queries[:, :-1], np.full(len(queries), np.nan)])
        for fold in np.unique(query_folds):
            donors, is_query = np.flatnonzero(donor_folds != fold), query_folds == fold
            result = self.take_rows(donors).find_neighbors(queries[is_query])
            count = result.donor_indices.shape[1]
            donor_indices[is_query, :count] = np.where(
                result.donor_indices < 0, -1, donors[result.donor_indices]
            )
            distances[is_query, :count] = result.distances
        return replace(result, donor_indices=donor_indices, distances=distances)

    def compute_pair_features(self, queries: Floats, neighbors: NeighborResult) -> Floats:
        """Return the features of each query-neighbor pair; see `build_pair_features`."""
        top_predictors = select_top_predictors(self.feature_weights)
        return build_pair_features(
            top_predictors, queries, self.values, self.imputed_mask, self.nominal_mask, neighbors
        )

    def fit_neighbor_weighting(
        self,
        pair_features: Floats,
        neighbors: NeighborResult,
        row_slice: slice,
        is_categorical: bool,
    ) -> NeighborWeighting:
        """Fit on a slice of the leave-one-out `neighbors` of the first donors."""
        y = self.values[:, -1]
        query_targets = y[: len(neighbors.donor_indices)][row_slice]
        neighbor_targets = y[neighbors.donor_indices[row_slice]]
        return NeighborWeighting.fit(
            self.feature_weights,
            pair_features[:, row_slice],
            neighbor_targets,
            query_targets,
            is_categorical,
        )


def build_search_matrix(spec: FeatureSpec, predictor_values: Floats, y: Floats) -> Floats:
    """Return the predictors, numeric ones as normal scores, with `y` as the last column."""
    return np.column_stack([spec.to_normal_scores(predictor_values), y])


def _build_donor_arrays(training_set: TrainingSet, density_kind: DensityKind) -> dict[str, Array]:
    """Return the fields of `DonorPool` that have one entry per donor."""
    raise_if_canceled()
    features = training_set.unmasked_features
    imputed = features.impute_predictors(density_kind)
    values = build_search_matrix(features.feature_spec, imputed, training_set.y)
    return {
        "values": values.astype(np.float32),
        "row_indices": training_set.row_indices,
        "imputed_mask": np.isnan(features.predictor_values),
    }

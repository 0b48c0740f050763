"""Predicts a training row as if the fit had not seen it, so that scoring needs no refit.

A fit already holds what that takes: one density and one booster without each fold, and a search
that can skip the row itself.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from imputeflow.arrays import Array, Floats, Ints, Mask
from imputeflow.methods.supervised.feature_matrix import DensityKind, FeatureMatrix, FeatureSpec
from imputeflow.methods.supervised.gaussian_mixture import CrossFittedMixture
from imputeflow.methods.supervised.training_set import TrainingSet


@dataclass(frozen=True)
class CrossFit:
    """What out-of-fold predictions need from one target's `TrainingSet`, in its row order."""

    row_indices: Ints
    is_subsample: bool
    """Whether usable rows were left out for the budget. They may still be KNN donors."""
    fold_indices: Ints
    densities: dict[DensityKind, CrossFittedMixture]
    packed_missing_mask: Array
    """The missing features of each row, as bits."""
    predictions: Floats | None
    """The primary estimator's out-of-fold predictions from those features, if the fit made them."""

    @classmethod
    def from_training_set(cls, training_set: TrainingSet, *, is_subsample: bool) -> Self:
        return cls(
            training_set.row_indices,
            is_subsample,
            training_set.fold_indices,
            training_set.densities,
            np.packbits(np.isnan(training_set.features.standardized_values), axis=1),
            training_set.out_of_fold_predictions,
        )

    def find_positions(self, row_indices: Ints) -> Ints:
        """Return the position of each table row in the training set, or -1."""
        order = np.argsort(self.row_indices)
        positions = order[
            np.searchsorted(self.row_indices[order], row_indices).clip(max=len(order) - 1)
        ]
        return np.where(self.row_indices[positions] == row_indices, positions, -1)

    def find_cached(self, spec: FeatureSpec, rows: Floats, positions: Ints) -> Mask:
        """Return which table rows lack the same features as in training, and so are predicted."""
        missing_mask = np.packbits(np.isnan(rows[:, spec.column_indices]), axis=1)
        is_same = (missing_mask == self.packed_missing_mask[positions]).all(axis=1)
        return is_same & (positions >= 0) & (self.predictions is not None)  # type: ignore[no-any-return]

    def build_features(self, spec: FeatureSpec, rows: Floats, positions: Ints) -> FeatureMatrix:
        """Build the features of the training rows at `positions`, whose cells may be masked."""

        def condition_rows(
            kind: DensityKind, expanded: Floats, row_slice: slice
        ) -> tuple[Floats, Floats]:
            folds = self.fold_indices[positions[row_slice]]
            return self.densities[kind].compute_out_of_fold_moments(expanded, folds)

        return FeatureMatrix(spec, spec.standardize_rows(rows), condition_rows, positions)

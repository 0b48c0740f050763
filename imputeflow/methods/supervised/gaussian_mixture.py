"""Fits Gaussians and Gaussian mixtures to incomplete rows by incremental EM.

A moment matrix holds the sufficient statistics of one component: the sum of the outer products of
the rows, each extended by a final 1. Its last row is thus the column sums and the row count. A
prior has the same shape: a scatter matrix, with the number of pseudo-observations at [-1, -1].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.kernels.gaussian_conditioning import condition_mixture
from imputeflow.kernels.thread_pool import raise_if_canceled
from imputeflow.methods.base import SerializableState

FOLD_COUNT = 5
"""The number of cross-fitting folds. Row i belongs to fold `i % FOLD_COUNT`."""
# Candidate prior strengths, in pseudo-observations of independent columns per dimension.
_SHRINKAGE_STRENGTHS = (1e-4, 0.01, 0.06, 0.3, 1.5, 6.0)
_COVARIANCE_JITTER = 1e-7
_COMPONENT_ROWS_PER_DIMENSION = 16
_K_MEANS_ITERATIONS = 5


class GaussianMixture(SerializableState):
    """A mixture of full-covariance Gaussians; a single Gaussian has one component."""

    means: Floats
    """Shape (component_count, dimension_count)."""
    precisions: Floats
    """Shape (component_count, dimension_count, dimension_count)."""
    log_coefficients: Floats
    """Each component's unnormalized log weight plus half the log determinant of its precision."""

    @classmethod
    def from_moments(cls, moments: Floats, prior: Floats) -> Self:
        """Estimate the parameters from one moment matrix per component (the M-step)."""
        counts = moments[:, -1, -1] + 1e-9
        means = moments[:, -1, :-1] / counts[:, None]
        scatter = moments[:, :-1, :-1] - means[:, :, None] * moments[:, -1, None, :-1]
        covariances = (scatter + prior[:-1, :-1]) / (counts + prior[-1, -1])[:, None, None]
        covariances += _COVARIANCE_JITTER * np.eye(means.shape[1])
        return cls.model_construct(
            means=means,
            precisions=np.linalg.inv(covariances),
            log_coefficients=np.log(counts) - np.linalg.slogdet(covariances)[1] / 2,
        )

    def compute_conditional_moments(
        self, rows: Floats, moments: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return each cell's mean and variance, conditional on the observed cells of its row.

        The rows' expected moment matrices are added to `moments` in place (the E-step).
        """
        return condition_mixture(rows, self.means, self.precisions, self.log_coefficients, moments)


@dataclass(frozen=True)
class CrossFittedMixture:
    """A density for new rows and, for each fold of the training rows, one fitted without it."""

    full_mixture: GaussianMixture
    out_of_fold_mixtures: Sequence[GaussianMixture]

    @classmethod
    def from_fold_mixtures(cls, out_of_fold_mixtures: Sequence[GaussianMixture]) -> Self:
        """Build the full mixture by concatenating the components of all out-of-fold mixtures."""
        fields = {
            name: np.concatenate([getattr(mixture, name) for mixture in out_of_fold_mixtures])
            for name in GaussianMixture.model_fields
        }
        return cls(GaussianMixture(**fields), out_of_fold_mixtures)

    def compute_out_of_fold_moments(
        self, rows: Floats, fold_indices: Ints
    ) -> tuple[Floats, Floats]:
        """Return conditional means and variances, each from the mixture without the row's fold."""
        means, variances = np.empty((2, *rows.shape))
        for fold, mixture in enumerate(self.out_of_fold_mixtures):
            raise_if_canceled()
            in_fold = fold_indices == fold
            means[in_fold], variances[in_fold] = mixture.compute_conditional_moments(rows[in_fold])
        return means, variances


def fit_gaussian(rows: Floats, column_slices: Sequence[slice]) -> CrossFittedMixture:
    """Fit one Gaussian whose covariance is shrunk toward the diagonal.

    The shrinkage is cross-validated on the error of predicting each column, whose dimensions are
    one of `column_slices`, from the other columns.
    """
    row_count, dimension_count = rows.shape
    observed_mask = ~np.isnan(rows)
    observed_counts = np.maximum(observed_mask.sum(axis=0), 1)
    means = np.nansum(rows, axis=0) / observed_counts
    imputed = np.where(observed_mask, rows, means)
    variances = ((imputed - means) ** 2).sum(axis=0) / observed_counts
    initial_moments = _compute_moments(imputed, np.zeros(row_count, np.intp), 1)
    # Restore the variance that mean imputation removed.
    initial_moments[0, :-1, :-1] += np.diag(variances * (row_count - observed_counts))
    fold_moments = _split_moments_into_folds(initial_moments)

    unit_prior = np.diag(np.append(variances + 1e-6, 1)) * dimension_count
    _run_em(fold_moments, rows, unit_prior * min(dimension_count / row_count, 1), epoch_count=2)
    prior = min(
        (unit_prior * strength for strength in _SHRINKAGE_STRENGTHS),
        key=lambda candidate: _cross_validate_prior(fold_moments[:, 0], candidate, column_slices),
    )
    full_mixture = _run_em(fold_moments, rows, prior, epoch_count=3)
    # Subtracting a fold's moments replaces a refit. One Gaussian has too few parameters for the
    # fold to leak through the E-steps of the other folds.
    out_of_fold_mixtures = [
        GaussianMixture.from_moments(moments, prior)
        for moments in fold_moments.sum(axis=0) - fold_moments
    ]
    return CrossFittedMixture(full_mixture, out_of_fold_mixtures)


def fit_mixture(
    rows: Floats, gaussian: GaussianMixture, max_components: int, rng: np.random.Generator
) -> GaussianMixture:
    """Fit a mixture, initialized by k-means on `rows` after imputing them with `gaussian`."""
    row_count, dimension_count = rows.shape
    max_count_for_rows = row_count / (_COMPONENT_ROWS_PER_DIMENSION * dimension_count)
    component_count = int(np.clip(max_count_for_rows, 2, max_components))
    imputed = gaussian.compute_conditional_moments(rows)[0]
    centroids = imputed[rng.permutation(row_count)[np.arange(component_count) % row_count]]
    for _ in range(_K_MEANS_ITERATIONS):
        assignments = ((centroids**2).sum(axis=1) - 2 * imputed @ centroids.T).argmin(axis=1)
        membership = assignments == np.arange(component_count)[:, None]
        centroids = membership @ imputed / np.maximum(membership.sum(axis=1), 1)[:, None]

    # Each component's covariance is shrunk toward half that of the single Gaussian.
    prior = np.eye(dimension_count + 1)
    prior[:-1, :-1] = np.linalg.inv(gaussian.precisions[0]) / 2
    fold_moments = _split_moments_into_folds(
        _compute_moments(imputed, assignments, component_count)
    )
    return _run_em(fold_moments, rows, prior * dimension_count / 2, epoch_count=7)


def _run_em(fold_moments: Floats, rows: Floats, prior: Floats, epoch_count: int) -> GaussianMixture:
    """Update `fold_moments` in place. An M-step after every fold halves the epochs needed."""
    for _ in range(epoch_count):
        for fold in range(FOLD_COUNT):
            raise_if_canceled()
            mixture = GaussianMixture.from_moments(fold_moments.sum(axis=0), prior)
            fold_moments[fold] = 0
            mixture.compute_conditional_moments(rows[fold::FOLD_COUNT], fold_moments[fold])
    return GaussianMixture.from_moments(fold_moments.sum(axis=0), prior)


def _cross_validate_prior(
    fold_moments: Floats, prior: Floats, column_slices: Sequence[slice]
) -> float:
    """Return the mean relative out-of-fold RMSE of the columns, computed from moments alone."""
    # Component i is the Gaussian without fold i.
    out_of_fold = GaussianMixture.from_moments(fold_moments.sum(axis=0) - fold_moments, prior)
    starts = [dimensions.start for dimensions in column_slices]
    column_ids = np.searchsorted(starts, np.arange(len(prior) - 1), side="right")
    block_diagonal = out_of_fold.precisions * (column_ids[:, None] == column_ids)
    # The affine map from a row to the residuals of each column's regression on the others.
    residual_map = np.linalg.solve(block_diagonal, out_of_fold.precisions)
    residual_map = np.dstack([residual_map, -residual_map @ out_of_fold.means[:, :, None]])
    squared_errors = (residual_map @ fold_moments * residual_map).sum(axis=(0, 2)).clip(0)
    variances = np.add.reduceat(np.diag(prior)[:-1] / prior[-1, -1], starts)
    return float(np.sqrt(np.add.reduceat(squared_errors, starts) / variances).mean())


def _compute_moments(rows: Floats, assignments: Ints, component_count: int) -> Floats:
    """Return the moment matrix of the complete `rows` that are assigned to each component."""
    extended = np.column_stack([rows, np.ones(len(rows))])
    members = (extended[assignments == component] for component in range(component_count))
    return np.stack([member_rows.T @ member_rows for member_rows in members])


def _split_moments_into_folds(moments: Floats) -> Floats:
    return np.repeat(moments[None] / FOLD_COUNT, FOLD_COUNT, axis=0)

"""Forward selection of the few features that reproduce a target within its rounding error.

Each fit uses the rows in which its own features are observed, so no imputation is involved.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask

_MAX_CANDIDATES = 24
_MIN_DEGREES_OF_FREEDOM = 8
_MIN_CHI_SQUARE = 8
_MAX_COLLINEARITY = 1e-12
_MIN_T_STATISTIC = 6
# All of these are relative to the target's standard deviation.
_MAX_TOLERANCE = 0.15
_MAX_TRIMMED_RESIDUAL = 0.25
_FLOAT_ERROR = 1e-9
_OUTLIER_FACTOR = 6
_TRIMMING_ITERATIONS = 5
_EXTREME_VALUE_FACTOR = 30


@dataclass(frozen=True)
class FeatureTable:
    """Standardized features. The matrices have shape (row_count, feature_count)."""

    values: Floats
    """0 where missing."""
    observed_mask: Mask
    rounding_errors: Floats
    scales: Floats
    """The standard deviation of each original feature."""

    @classmethod
    def from_columns(cls, values: Floats, rounding_errors: Floats) -> Self:
        """Standardize `values`. Non-finite and extreme values, such as typos, count as missing."""
        observed_mask = np.isfinite(values)
        counts = observed_mask.sum(axis=0)
        ordered = np.sort(np.where(observed_mask, values, np.inf), axis=0)
        low, median, high = np.take_along_axis(
            ordered, (np.array([[0.05], [0.5], [0.95]]) * counts).astype(np.intp), axis=0
        )
        centered = values - median
        observed_mask &= (np.abs(centered) <= _EXTREME_VALUE_FACTOR * (high - low)) | (high == low)
        counts = observed_mask.sum(axis=0).clip(1)
        centered = np.where(observed_mask, centered, 0)
        centered = (centered - centered.sum(axis=0) / counts) * observed_mask
        scales = np.sqrt((centered**2).sum(axis=0) / counts)
        scales[~(scales > 0)] = 1
        errors = np.where(observed_mask, rounding_errors / scales, 0)
        return cls(
            np.asfortranarray(centered / scales),
            np.asfortranarray(observed_mask),
            np.asfortranarray(errors),
            scales,
        )

    def append(self, other: Self) -> Self:
        return type(self)(
            *(
                np.hstack(pair)
                for pair in zip(vars(self).values(), vars(other).values(), strict=True)
            )
        )


class LinearFit(NamedTuple):
    """A least-squares fit of a standardized target, without its outliers."""

    features: list[int]
    coefficients: Floats
    row_indices: Ints
    """The rows in which the target and the features are observed."""
    design: Floats
    """For those rows, a column of ones and then the features."""
    residuals: Floats
    inlier_mask: Mask
    is_close: bool
    """Whether the residuals are about as small as the rounding errors."""

    def compute_standard_errors(self) -> Floats:
        design, residuals = self.design[self.inlier_mask], self.residuals[self.inlier_mask]
        variance = (residuals**2).sum() / max(1, len(design) - design.shape[1]) + _FLOAT_ERROR**2
        return np.sqrt(variance * (np.linalg.pinv(design) ** 2).sum(axis=1))[1:]  # type: ignore[no-any-return]


def iter_forward_fits(
    table: FeatureTable, target: int, candidate_mask: Mask, max_feature_count: int
) -> Iterator[LinearFit]:
    """Add the best feature of `candidate_mask` while one helps, and yield the fit after each."""
    fit, candidate_mask = fit_features(table, target, []), candidate_mask.copy()
    while len(fit.features) < max_feature_count:
        # With n features to go, one of them must explain 1/n of the residual variance. Once the
        # fit is close, only a feature that makes it exact is of interest.
        min_fraction = (
            0.5 if fit.is_close else min(0.5, 1 / (max_feature_count - len(fit.features)))
        )
        feature = _select_feature(table, fit, fit.inlier_mask, candidate_mask, min_fraction)
        if feature is None and not fit.inlier_mask.all():
            # The outliers may be the few rows in which a further term is not zero.
            all_rows = np.ones_like(fit.inlier_mask)
            feature = _select_feature(table, fit, all_rows, candidate_mask, 0.5)
        if feature is None:
            return
        candidate_mask[feature] = False
        fit = fit_features(table, target, [*fit.features, feature])
        yield prune_features(table, target, fit) if fit.is_close else fit


def fit_features(table: FeatureTable, target: int, features: Sequence[int]) -> LinearFit:
    """Fit `target` on `features`. If the fit is good, refit it without its outliers."""
    features = list(features)
    rows = np.flatnonzero(table.observed_mask[:, [*features, target]].all(axis=1))
    design = np.ones((len(rows), len(features) + 1))
    design[:, 1:] = table.values[:, features][rows]
    y, inlier_mask = table.values[rows, target], np.ones(len(rows), bool)
    if not features or len(rows) < len(features) + _MIN_DEGREES_OF_FREEDOM:
        return LinearFit(features, np.zeros(len(features)), rows, design, y, inlier_mask, False)
    for _ in range(_TRIMMING_ITERATIONS):
        coefficients = np.linalg.lstsq(design[inlier_mask], y[inlier_mask])[0]
        residuals = y - design @ coefficients
        sizes = np.abs(residuals)
        typical_size = np.partition(sizes, len(rows) * 9 // 10)[len(rows) * 9 // 10]
        if typical_size > _MAX_TRIMMED_RESIDUAL:
            return LinearFit(
                features, coefficients[1:], rows, design, residuals, inlier_mask, False
            )
        previous_mask, inlier_mask = (
            inlier_mask,
            sizes <= _OUTLIER_FACTOR * typical_size + _FLOAT_ERROR,
        )
        if (inlier_mask == previous_mask).all():
            break
    tolerances = table.rounding_errors[:, [target, *features]][rows] @ np.append(
        1, np.abs(coefficients[1:])
    )
    # A shared allowance, because rows with large rounding errors bias the fit for the others.
    tolerances = np.minimum(1.5 * tolerances + tolerances.mean() / 4, _MAX_TOLERANCE) + _FLOAT_ERROR
    is_close = bool((sizes <= tolerances).mean() >= 0.9)
    return LinearFit(features, coefficients[1:], rows, design, residuals, inlier_mask, is_close)


def prune_features(table: FeatureTable, target: int, fit: LinearFit) -> LinearFit:
    """Remove the features that later ones have made redundant."""
    while len(fit.features) > 1:
        t_statistics = np.abs(fit.coefficients) / fit.compute_standard_errors()
        if t_statistics.min() >= _MIN_T_STATISTIC:
            break
        fit = fit_features(table, target, np.delete(fit.features, t_statistics.argmin()).tolist())
    return fit


def _select_feature(
    table: FeatureTable, fit: LinearFit, row_mask: Mask, candidate_mask: Mask, min_fraction: float
) -> int | None:
    """Return the candidate with the highest partial correlation, if that is significant."""
    rows, residuals = fit.row_indices[row_mask], fit.residuals[row_mask]
    candidates = np.flatnonzero(candidate_mask)
    if not len(candidates) or not len(rows) or np.abs(residuals).max() <= _FLOAT_ERROR:
        return None
    if len(candidates) > _MAX_CANDIDATES:
        padded = np.zeros(len(table.values))
        padded[rows] = residuals
        covariances = np.abs(padded @ table.values)[candidates]
        candidates = candidates[np.argpartition(-covariances, _MAX_CANDIDATES)[:_MAX_CANDIDATES]]
    values, observed = (
        matrix[:, candidates][rows] for matrix in (table.values, table.observed_mask)
    )

    # For each candidate, the Gram matrix of the design and the residuals on its observed rows.
    columns = np.column_stack([fit.design[row_mask], residuals])
    size = columns.shape[1]
    products = (columns[:, :, None] * columns[:, None]).reshape(len(rows), -1)
    grams = (observed.T @ products).reshape(-1, size, size)
    cross_products, squares = values.T @ columns, (values**2).sum(axis=0)
    right_sides = np.stack([grams[:, :-1, -1], cross_products[:, :-1]], axis=2)
    solutions = np.linalg.solve(grams[:, :-1, :-1] + 1e-11 * np.eye(size - 1), right_sides)
    explained = right_sides.transpose(0, 2, 1) @ solutions
    residual_sums, candidate_sums = (
        grams[:, -1, -1] - explained[:, 0, 0],
        squares - explained[:, 1, 1],
    )
    fractions = (cross_products[:, -1] - explained[:, 0, 1]) ** 2 / (residual_sums * candidate_sums)

    degrees_of_freedom = grams[:, 0, 0] - size
    min_chi_square = _MIN_CHI_SQUARE + np.log(candidate_mask.sum())
    is_valid = (
        (candidate_sums > _MAX_COLLINEARITY * squares)
        & (degrees_of_freedom >= _MIN_DEGREES_OF_FREEDOM)
        & (fractions >= min_fraction)
        & (-degrees_of_freedom * np.log1p(-fractions.clip(0, 1)) > min_chi_square)
    )
    return int(candidates[np.where(is_valid, fractions, 0).argmax()]) if is_valid.any() else None

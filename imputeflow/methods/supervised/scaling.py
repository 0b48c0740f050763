"""Scales one column: to z-scores or normal scores if it is ordered, to one-hot if it is nominal.

A normal score is the standard normal quantile of a value's rank.
"""

from typing import Self

import numpy as np
from scipy.special import ndtri

from imputeflow.arrays import Floats, Ints
from imputeflow.kernels.linear_interpolation import interpolate_knots
from imputeflow.methods.base import SerializableState

_MAX_KNOTS = 64
_MIN_KNOT_SPACING = 1e-290  # the slope between closer knots would overflow
_MAX_ONE_HOT_CATEGORIES = 32
_RARE_CATEGORY_ROWS_PER_VALUE = 200  # categories below a frequency of 1/200 are not encoded
_MAX_Z_SCORE = 1e6  # keeps an outlier from overflowing later computations
# The minimum or maximum is an outlier if its distance to the next value exceeds this multiple of
# the range without both extremes.
_OUTLIER_RANGE_FACTOR = 5
_MIN_VALUES_FOR_OUTLIERS = 20
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


class ColumnScaler(SerializableState):
    """The transformations of one column, fitted on its observed values."""

    center: float
    """The median, which z-scores are relative to."""
    standard_deviation: float
    clip_bounds: tuple[float, float] = (-_MAX_Z_SCORE, _MAX_Z_SCORE)
    """The range that z-scores are clipped to."""
    z_score_knots: Floats
    """With `normal_score_knots`, the piecewise linear map from z-scores to normal scores."""
    normal_score_knots: Floats
    one_hot_codes: Floats | None
    """The categories that are frequent enough to have a dimension; None unless nominal."""

    @classmethod
    def fit(cls, observed: Floats, is_nominal: bool) -> Self:
        """Fit on the observed values of a column, of which there may be none."""
        values, counts = np.unique(observed if len(observed) else [0.0], return_counts=True)
        if is_nominal:
            return cls(
                center=0,
                standard_deviation=1,
                z_score_knots=np.zeros(1),
                normal_score_knots=np.zeros(1),
                one_hot_codes=_select_one_hot_codes(values, counts),
            )
        # Median centering and clipping prevent an outlier from causing a loss of precision.
        median = values[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
        lower, upper = _compute_outlier_bounds(np.repeat(values - median, counts))
        offsets, inverse = np.unique((values - median).clip(lower, upper), return_inverse=True)
        counts = np.bincount(inverse, counts)
        deviations = offsets - np.average(offsets, weights=counts)
        standard_deviation = float(np.sqrt(np.average(deviations**2, weights=counts))) or 1.0

        normal_scores = ndtri((counts.cumsum() - counts / 2) / counts.sum())
        grid = np.linspace(normal_scores[0], normal_scores[-1], _MAX_KNOTS)
        knot_indices = np.unique(np.searchsorted(normal_scores, grid))
        knot_spacings = np.diff(offsets[knot_indices] / standard_deviation, prepend=-np.inf)
        knot_indices = knot_indices[knot_spacings > _MIN_KNOT_SPACING]
        return cls(
            center=median,
            standard_deviation=standard_deviation,
            clip_bounds=(
                max(lower / standard_deviation, -_MAX_Z_SCORE),
                min(upper / standard_deviation, _MAX_Z_SCORE),
            ),
            z_score_knots=offsets[knot_indices] / standard_deviation,
            normal_score_knots=normal_scores[knot_indices],
            one_hot_codes=None,
        )

    @property
    def dimension_count(self) -> int:
        """The number of columns that `expand_values` returns."""
        return 1 if self.one_hot_codes is None else len(self.one_hot_codes)

    def standardize_values(self, values: Floats) -> Floats:
        """Return clipped z-scores, or the unchanged codes of a nominal column."""
        if self.one_hot_codes is not None:
            return values
        return ((values - self.center) / self.standard_deviation).clip(*self.clip_bounds)

    def expand_values(self, standardized: Floats, use_normal_scores: bool) -> Floats:
        """Return shape (row_count, dimension_count); a missing value is NaN in every dimension."""
        if self.one_hot_codes is not None:
            zero_or_nan = standardized[:, None] * 0
            return (standardized[:, None] == self.one_hot_codes) + zero_or_nan  # type: ignore[no-any-return]
        return (self.to_normal_scores(standardized) if use_normal_scores else standardized)[:, None]

    def to_normal_scores(self, z_scores: Floats) -> Floats:
        """Convert z-scores to normal scores."""
        return interpolate_knots(z_scores, self.z_score_knots, self.normal_score_knots)

    def from_normal_scores(self, means: Floats, variances: Floats | None = None) -> Floats:
        """Convert normal scores to z-scores.

        With `variances`, return the expected z-score of normally distributed normal scores, by
        Gauss-Hermite quadrature.
        """
        if variances is None:
            return interpolate_knots(means, self.normal_score_knots, self.z_score_knots)
        standard_deviations = np.sqrt(variances)
        expectations = np.zeros(len(means))
        weights = _QUADRATURE_WEIGHTS / _QUADRATURE_WEIGHTS.sum()
        for node, weight in zip(_QUADRATURE_NODES, weights, strict=True):
            expectations += weight * self.from_normal_scores(means + node * standard_deviations)
        return expectations

    def decode_one_hot(self, probabilities: Floats) -> Floats:
        """Return the most probable code of each row of shape (row_count, dimension_count)."""
        assert self.one_hot_codes is not None
        if self.dimension_count == 1:
            # All other codes have the same encoding, so decode them as 0, or as 1 if `code` is 0.
            code = self.one_hot_codes[0]
            other_code = float(code == 0)
            return np.where(probabilities[:, 0] >= 0.5, code, other_code)
        return self.one_hot_codes[probabilities.argmax(axis=1)]  # type: ignore[no-any-return]


def _select_one_hot_codes(codes: Floats, counts: Ints) -> Floats:
    """Return the frequent codes in ascending order. A binary column needs only one."""
    max_count = 1 if len(codes) <= 2 else _MAX_ONE_HOT_CATEGORIES
    candidates = np.argsort(-counts, kind="stable")[:max_count]
    min_frequency = min(counts.sum() / _RARE_CATEGORY_ROWS_PER_VALUE, counts.max())
    return np.sort(codes[candidates[counts[candidates] >= min_frequency]])


def _compute_outlier_bounds(sorted_values: Floats) -> tuple[float, float]:
    """Return clip bounds. A side without an outlier is infinite, which allows extrapolation."""
    if len(sorted_values) < _MIN_VALUES_FOR_OUTLIERS:
        return -np.inf, np.inf
    second_lowest, second_highest = sorted_values[1], sorted_values[-2]
    margin = _OUTLIER_RANGE_FACTOR * (second_highest - second_lowest) or np.inf
    lower, upper = second_lowest - margin, second_highest + margin
    return (
        lower if sorted_values[0] < lower else -np.inf,
        upper if sorted_values[-1] > upper else np.inf,
    )

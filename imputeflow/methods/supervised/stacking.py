"""Stacking: blends out-of-fold predictions and a baseline by non-negative least squares.

Predictions and targets have shape (row_count, output_count), and a baseline (output_count,).
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from imputeflow.arrays import Floats

_MIN_WEIGHT = 0.03
_IRLS_ITERATIONS = 8
_RELATIVE_L2_PENALTY = 5  # multiplied by the mean squared error of the best model
_CRITICAL_T_STATISTIC = 1.8
# Heavy-tailed losses reduce the t statistic, so a large improvement has a lower critical value.
_LARGE_IMPROVEMENT_FRACTION = 0.25
_LARGE_IMPROVEMENT_T_STATISTIC = 0.8


def blend_predictions(
    baseline: Floats, predictions: Sequence[Floats], weights: Floats, row_count: int
) -> Floats:
    """Return the weighted sum of `predictions`, with weight `1 - sum(weights)` on `baseline`."""
    blended = np.tile(baseline, (row_count, 1))
    for prediction, weight in zip(predictions, weights, strict=True):
        blended += weight * (prediction - baseline)
    return blended


def fit_blend_weights(
    baseline: Floats, predictions: Sequence[Floats], y_true: Floats, loss: str
) -> Floats:
    """Return non-negative weights, summing to at most 1, that minimize `loss` (rmse or mae)."""
    design = np.column_stack([(prediction - baseline).ravel() for prediction in predictions])
    response = (y_true - baseline).ravel()
    row_scales = np.ones(len(response))
    # Iteratively reweighted least squares (IRLS) approximates least absolute error.
    for _ in range(_IRLS_ITERATIONS if loss == "mae" else 1):
        weights = _solve_non_negative_ridge(design * row_scales[:, None], response * row_scales)
        residuals = np.abs(response - design @ weights)
        row_scales = 1 / np.sqrt(residuals + 0.01 * residuals.mean() + 1e-12)
    total_weight = min(weights.sum(), 1)
    weights[weights < _MIN_WEIGHT] = 0
    return weights * total_weight / max(weights.sum(), 1e-12)


def is_better_than_baseline(
    predictions: Floats, baseline: Floats, y_true: Floats, loss: str
) -> bool:
    """Return whether `predictions` has a lower loss than `baseline` in a paired t-test."""
    exponent = 1 if loss == "mae" else 2
    baseline_losses = (np.abs(y_true - baseline) ** exponent).sum(axis=1)
    improvements = baseline_losses - (np.abs(y_true - predictions) ** exponent).sum(axis=1)
    is_large = improvements.mean() > _LARGE_IMPROVEMENT_FRACTION * baseline_losses.mean()
    threshold = _LARGE_IMPROVEMENT_T_STATISTIC if is_large else _CRITICAL_T_STATISTIC
    return bool(improvements.mean() * np.sqrt(len(improvements)) > threshold * improvements.std())


def _solve_non_negative_ridge(design: Floats, response: Floats) -> Floats:
    # A small L2 penalty spreads the weight over equally accurate models.
    min_error = ((design - response[:, None]) ** 2).mean(axis=0).min()
    gram = design.T @ design + (_RELATIVE_L2_PENALTY * min_error + 1e-9) * np.eye(design.shape[1])
    cholesky = np.linalg.cholesky(gram + 1e-12 * np.diag(np.diag(gram)))
    return nnls(cholesky.T, np.linalg.solve(cholesky, design.T @ response), maxiter=1000)[0]  # type: ignore[no-any-return]

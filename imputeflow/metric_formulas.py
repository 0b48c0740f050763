"""The formulas of the metrics, on valid arrays.

`weights` has the shape (..., sample_count), so one call evaluates every bootstrap resample.
"""

import numpy as np

from imputeflow.arrays import Array, Floats, Ints


def compute_mse(y_true: Floats, y_pred: Floats, weights: Floats) -> Floats:
    return _compute_mean((y_true - y_pred) ** 2, weights)


def compute_rmse(y_true: Floats, y_pred: Floats, weights: Floats) -> Floats:
    return np.sqrt(compute_mse(y_true, y_pred, weights))


def compute_mae(y_true: Floats, y_pred: Floats, weights: Floats) -> Floats:
    return _compute_mean(np.abs(y_true - y_pred), weights)


def compute_r2(y_true: Floats, y_pred: Floats, weights: Floats) -> Floats:
    value_range = np.ptp(y_true)
    if value_range == 0:
        return np.full(weights.shape[:-1], float((y_true == y_pred).all()))
    # Divide by the range first, so that the squares neither underflow nor overflow.
    deviations = (y_true - _compute_mean(y_true, weights)[..., None]) / value_range
    variance = _compute_mean(deviations**2, weights)
    error = _compute_mean(((y_true - y_pred) / value_range) ** 2, weights)
    return 1 - np.divide(error, variance, out=np.ones_like(error), where=variance != 0)


def compute_accuracy(y_true: Array, y_pred: Array, weights: Floats) -> Floats:
    return _compute_mean((y_true == y_pred) * 1.0, weights)


def compute_macro_f1(y_true: Array, y_pred: Array, weights: Floats) -> Floats:
    true_codes, predicted_codes = _encode_categories(y_true, y_pred).reshape(2, -1)
    count = max(true_codes.max(), predicted_codes.max()) + 1

    def compute_resample(weights: Floats) -> float:
        # F1 = 2 TP / (2 TP + FP + FN). The denominator is the category's weight in both sequences.
        totals = np.bincount(true_codes, weights, count) + np.bincount(
            predicted_codes, weights, count
        )
        true_positives = np.bincount(true_codes, weights * (true_codes == predicted_codes), count)
        return float(np.mean(2 * true_positives[totals > 0] / totals[totals > 0]))

    return np.apply_along_axis(compute_resample, -1, weights)


def _encode_categories(y_true: Array, y_pred: Array) -> Ints:
    if y_true.dtype.kind in "iufb" and y_pred.dtype.kind in "iufb":
        return np.unique(np.concatenate([y_true, y_pred]), return_inverse=True)[1]
    # np.unique sorts, which fails for categories of mixed types.
    codes: dict[object, int] = {}
    categories = (*y_true.tolist(), *y_pred.tolist())
    return np.array([codes.setdefault(category, len(codes)) for category in categories])


def _compute_mean(values: Floats, weights: Floats) -> Floats:
    return np.asarray((values * weights).sum(axis=-1) / weights.sum(axis=-1))

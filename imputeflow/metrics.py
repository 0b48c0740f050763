"""Regression and classification metrics with optional sample weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from imputeflow import metric_formulas
from imputeflow.argument_checks import validate_arguments
from imputeflow.errors import DataError

__all__ = ["accuracy", "macro_f1", "mae", "mse", "r2", "rmse"]


@validate_arguments()
def mse(actual: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Compute the mean squared error.

    Parameters
    ----------
    actual, predicted : array-like of shape (n_samples,)
        True and predicted numeric values.
    weights : array-like of shape (n_samples,), optional
        Sample weights: finite, non-negative and not all zero.

    Returns
    -------
    float
        The error, in the squared unit of the values. 0 is best.

    Raises
    ------
    DataError
        If `actual` and `predicted` are empty, differ in length, or contain a missing or
        non-numeric value, or if `weights` is invalid.

    Examples
    --------
    >>> mse([10, 15, 20, 25, 30], [12, 14, 18, 27, 28])
    3.4
    """
    return _evaluate(metric_formulas.compute_mse, actual, predicted, weights, np.float64)


@validate_arguments()
def rmse(actual: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Compute the root mean squared error.

    Parameters
    ----------
    actual, predicted : array-like of shape (n_samples,)
        True and predicted numeric values.
    weights : array-like of shape (n_samples,), optional
        Sample weights: finite, non-negative and not all zero.

    Returns
    -------
    float
        The error, in the unit of the values. 0 is best.

    Raises
    ------
    DataError
        If `actual` and `predicted` are empty, differ in length, or contain a missing or
        non-numeric value, or if `weights` is invalid.

    Examples
    --------
    >>> rmse([1, 2, 3, 4], [1, 2, 3, 8])
    2.0
    """
    return _evaluate(metric_formulas.compute_rmse, actual, predicted, weights, np.float64)


@validate_arguments()
def mae(actual: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Compute the mean absolute error.

    Parameters
    ----------
    actual, predicted : array-like of shape (n_samples,)
        True and predicted numeric values.
    weights : array-like of shape (n_samples,), optional
        Sample weights: finite, non-negative and not all zero.

    Returns
    -------
    float
        The error, in the unit of the values. 0 is best.

    Raises
    ------
    DataError
        If `actual` and `predicted` are empty, differ in length, or contain a missing or
        non-numeric value, or if `weights` is invalid.

    Examples
    --------
    >>> mae([1, 2], [2, 5], weights=[3, 1])
    1.5
    """
    return _evaluate(metric_formulas.compute_mae, actual, predicted, weights, np.float64)


@validate_arguments()
def r2(actual: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Compute the coefficient of determination, R².

    Parameters
    ----------
    actual, predicted : array-like of shape (n_samples,)
        True and predicted numeric values.
    weights : array-like of shape (n_samples,), optional
        Sample weights: finite, non-negative and not all zero.

    Returns
    -------
    float
        1 is best, 0 is the score of the mean, and worse predictions score below 0. If `actual` is
        constant, the score is 1 for exact predictions and 0 otherwise.

    Raises
    ------
    DataError
        If `actual` and `predicted` are empty, differ in length, or contain a missing or
        non-numeric value, or if `weights` is invalid.

    Examples
    --------
    >>> r2([0, 0, 4, 4], [1, 1, 3, 3])
    0.75
    """
    return _evaluate(metric_formulas.compute_r2, actual, predicted, weights, np.float64)


@validate_arguments()
def accuracy(actual: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Compute the fraction of correctly predicted categories.

    Parameters
    ----------
    actual, predicted : array-like of shape (n_samples,)
        True and predicted categories.
    weights : array-like of shape (n_samples,), optional
        Sample weights: finite, non-negative and not all zero.

    Returns
    -------
    float
        The score, from 0 to 1. 1 is best.

    Raises
    ------
    DataError
        If `actual` and `predicted` are empty, differ in length or contain a missing value, or if
        `weights` is invalid.

    Examples
    --------
    >>> accuracy(["a", "a", "b", "b"], ["a", "b", "b", "b"])
    0.75
    """
    return _evaluate(metric_formulas.compute_accuracy, actual, predicted, weights, None)


@validate_arguments()
def macro_f1(actual: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Compute the unweighted mean of the F1 scores of the categories in either sequence.

    Parameters
    ----------
    actual, predicted : array-like of shape (n_samples,)
        True and predicted categories.
    weights : array-like of shape (n_samples,), optional
        Sample weights: finite, non-negative and not all zero.

    Returns
    -------
    float
        The score, from 0 to 1. 1 is best.

    Raises
    ------
    DataError
        If `actual` and `predicted` are empty, differ in length or contain a missing value, or if
        `weights` is invalid.

    Examples
    --------
    >>> macro_f1(["a", "a", "b", "c"], ["a", "a", "c", "b"])
    0.3333333333333333
    """
    return _evaluate(metric_formulas.compute_macro_f1, actual, predicted, weights, None)


def _evaluate(
    compute_metric: Callable[..., NDArray[Any]],
    actual: ArrayLike,
    predicted: ArrayLike,
    weights: ArrayLike | None,
    dtype: DTypeLike | None,
) -> float:
    y_true, y_pred = _validate_inputs(actual, predicted, dtype)
    return float(compute_metric(y_true, y_pred, _validate_weights(weights, len(y_true))))


def _validate_weights(weights: ArrayLike | None, sample_count: int) -> NDArray[np.float64]:
    """Return `weights` as a float64 array, or ones if it is None."""
    if weights is None:
        return np.ones(sample_count)
    try:
        array = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"weights must be numeric: {error}") from error
    if array.shape != (sample_count,):
        raise DataError(f"weights must have shape ({sample_count},), got {array.shape}.")
    if not (array.min() >= 0 and 0 < array.max() < np.inf):
        raise DataError(
            "weights must be finite, non-negative and not all zero, got values from "
            f"{array.min():g} to {array.max():g}."
        )
    return array


def _validate_inputs(
    actual: ArrayLike, predicted: ArrayLike, dtype: DTypeLike | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return `actual` and `predicted` as 1-D arrays of equal length without missing values."""
    try:
        y_true = np.asarray(actual, dtype)
        y_pred = np.asarray(predicted, dtype)
    except (TypeError, ValueError) as error:
        raise DataError(f"actual and predicted must be sequences of numbers: {error}") from error
    if y_true.ndim != 1 or y_true.shape != y_pred.shape or not y_true.size:
        raise DataError(
            "actual and predicted must be non-empty 1-D sequences of the same length, got shapes "
            f"{y_true.shape} and {y_pred.shape}."
        )
    for name, values in (("actual", y_true), ("predicted", y_pred)):
        missing_indices = _find_missing_indices(values)
        if missing_indices.size:
            raise DataError(
                f"{name} has a missing value at index {missing_indices[0]}. "
                "Drop incomplete pairs first."
            )
    return y_true, y_pred


def _find_missing_indices(values: NDArray[Any]) -> NDArray[np.intp]:
    if values.dtype.kind != "O":
        return np.flatnonzero(values != values)
    # pd.NA == pd.NA returns pd.NA, and bool(pd.NA) raises, so compare the result as a string.
    return np.flatnonzero(
        [value is None or str(value == value) != "True" for value in values.tolist()]
    )

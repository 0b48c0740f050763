"""Metrics of one column's holdout predictions, with baselines and bootstrap standard errors."""

from dataclasses import dataclass

import numpy as np

from imputeflow import metric_formulas
from imputeflow.arrays import Floats, Ints
from imputeflow.report.records import MetricValue

_RESAMPLE_COUNT = 100
_NUMERIC_METRICS = {
    "mse": metric_formulas.compute_mse,
    "rmse": metric_formulas.compute_rmse,
    "mae": metric_formulas.compute_mae,
    "r2": metric_formulas.compute_r2,
}
_CATEGORICAL_METRICS = {
    "accuracy": metric_formulas.compute_accuracy,
    "macro_f1": metric_formulas.compute_macro_f1,
}


@dataclass(frozen=True)
class HoldoutPredictions:
    """Encoded true and predicted values of masked cells. Every array has one entry per cell."""

    y_true: Floats
    y_pred: Floats
    y_baseline: Floats
    """The mean or mode of the training fold."""
    sample_weights: Floats
    blocks: Ints | None = None
    """The block of each cell, if cells were masked in blocks, whose errors are not independent."""


def compute_metrics(
    holdout: HoldoutPredictions, is_categorical: bool, rng: np.random.Generator
) -> dict[str, MetricValue]:
    """Return each metric's value, baseline and standard error, each None if it is not finite."""
    y_true, y_pred, weights = holdout.y_true, holdout.y_pred, holdout.sample_weights
    functions = _CATEGORICAL_METRICS if is_categorical else _NUMERIC_METRICS
    blocks = (
        np.arange(len(y_true))
        if holdout.blocks is None
        else np.unique(holdout.blocks, return_inverse=True)[1]
    )
    block_count = blocks.max() + 1
    # A resample multiplies each cell's weight by the number of times that its block is drawn.
    draws = rng.integers(block_count, size=(_RESAMPLE_COUNT, block_count))
    draw_counts = np.array([np.bincount(row, minlength=block_count) for row in draws])
    resample_weights = draw_counts[:, blocks] * weights
    with np.errstate(over="ignore", invalid="ignore"):
        return {
            name: MetricValue(
                value=_to_finite(compute_metric(y_true, y_pred, weights)),
                baseline=_to_finite(compute_metric(y_true, holdout.y_baseline, weights)),
                standard_error=_to_finite(
                    compute_metric(y_true, y_pred, resample_weights).std(ddof=1)
                ),
            )
            for name, compute_metric in functions.items()
        }


def _to_finite(value: Floats | np.floating) -> float | None:
    return float(value) if np.isfinite(value) else None

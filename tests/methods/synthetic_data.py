"""Synthetic tables and an error measure for the tests of the supervised methods."""

import numpy as np
import pandas as pd

import imputeflow as imf


def make_nonlinear_frame(row_count=1200, seed=0):
    """Return a complete frame in which `y` and `level` are nonlinear functions of other columns."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, row_count))
    group = rng.choice(list("pqrs"), row_count)
    y = np.abs(a) * 2 + b + np.isin(group, ["p", "r"]) * 2 + 0.1 * rng.normal(size=row_count)
    a_proxy = a + 0.1 * rng.normal(size=row_count)
    level = np.array(["low", "mid", "high"])[np.digitize(a + b, [-0.7, 0.7])]
    return pd.DataFrame(
        {"a": a, "a_proxy": a_proxy, "b": b, "noise": noise, "group": group, "level": level, "y": y}
    )


def mask_cells(frame, missing_rate=0.2, columns=None, seed=1):
    """Mask cells of `columns`, by default all, completely at random."""
    mask = np.random.default_rng(seed).random(frame.shape) < missing_rate
    return frame.mask(mask & frame.columns.isin(columns or frame.columns))


def compute_relative_error(complete, masked, filled, column="y"):
    """Return the RMSE or misclassification rate of the fills, relative to the mean's or mode's."""
    missing_mask = masked[column].isna()
    y_true, fills = complete[column][missing_mask], filled[column][missing_mask]
    if y_true.dtype.kind != "f":
        return (y_true != fills).mean() / (y_true != masked[column].mode()[0]).mean()
    mean_fills = np.full(len(y_true), masked[column].mean())
    return imf.metrics.rmse(y_true, fills) / imf.metrics.rmse(y_true, mean_fills)

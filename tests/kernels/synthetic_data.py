"""Random tables for the kernel tests."""

import numpy as np
import pandas as pd


def make_independent_frame(row_count, column_count, seed=0):
    """Return independent standard normal columns, with 15% of the values missing."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, column_count))
    return pd.DataFrame(np.where(rng.random(values.shape) < 0.15, np.nan, values))


def make_correlated_frame(row_count, column_count):
    """Return rows that are random walks, with 10% of the values missing."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, column_count)).cumsum(axis=1)
    return pd.DataFrame(np.where(rng.random(values.shape) < 0.1, np.nan, values))

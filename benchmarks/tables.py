"""Synthetic datasets and missingness patterns shared by the benchmarks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from imputeflow.arrays import Floats, Mask

MaskGenerator = Callable[[pl.DataFrame, np.random.Generator], Mask]


def make_low_rank(row_count: int, column_count: int) -> Floats:
    """Return a rank-3 matrix plus Gaussian noise."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(row_count, 3)) @ rng.normal(size=(3, column_count))
    return signal + 0.1 * rng.normal(size=(row_count, column_count))


def make_independent(row_count: int, column_count: int) -> Floats:
    """Return a matrix of independent standard normal values."""
    return np.random.default_rng(0).normal(size=(row_count, column_count))


def add_missing_values(matrix: Floats, missing_rate: float = 0.1) -> Floats:
    """Return a copy of `matrix` in which each value is NaN with probability `missing_rate`."""
    return np.where(np.random.default_rng(1).random(matrix.shape) < missing_rate, np.nan, matrix)


def make_mcar_mask(frame: pl.DataFrame, rng: np.random.Generator, missing_rate: float) -> Mask:
    """Mask cells completely at random (MCAR)."""
    return rng.random(frame.shape) < missing_rate


def make_mar_mask(frame: pl.DataFrame, rng: np.random.Generator) -> Mask:
    """Mask cells at random given the observed values (MAR).

    A third of the columns stay complete. In every other column, the probability of masking
    depends on the value of one of the complete columns.
    """
    complete_columns = rng.permutation(frame.width)[: max(1, frame.width // 3)]
    conditioning_columns = rng.choice(complete_columns, frame.width)
    mask = _sample_mask_by_rank(_compute_relative_ranks(frame)[:, conditioning_columns], rng)
    mask[:, complete_columns] = False
    return mask


def make_mnar_mask(frame: pl.DataFrame, rng: np.random.Generator) -> Mask:
    """Mask cells not at random (MNAR): higher values are more likely to be masked."""
    return _sample_mask_by_rank(_compute_relative_ranks(frame), rng)


def make_block_mask(frame: pl.DataFrame, rng: np.random.Generator) -> Mask:
    """Mask blocks of about three columns jointly, each block in 20% of the rows."""
    block_count = max(2, frame.width // 3)
    block_mask = rng.random((frame.height, block_count)) < 0.2
    return block_mask[:, rng.permutation(frame.width) % block_count]


def make_test_row_mask(frame: pl.DataFrame, rng: np.random.Generator) -> Mask:
    """Leave the training rows complete, and mask 20% of the cells in the remaining rows."""
    mask = rng.random(frame.shape) < 0.2
    mask[: count_training_rows(frame)] = False
    return mask


def count_training_rows(frame: pl.DataFrame) -> int:
    """Return the number of leading rows (70%) that the `history` pattern leaves complete."""
    return frame.height * 7 // 10


MISSINGNESS_PATTERNS: dict[str, MaskGenerator] = {
    "20%": partial(make_mcar_mask, missing_rate=0.2),
    "5%": partial(make_mcar_mask, missing_rate=0.05),
    "50%": partial(make_mcar_mask, missing_rate=0.5),
    "by-other-column": make_mar_mask,
    "by-own-value": make_mnar_mask,
    "together": make_block_mask,
    "history": make_test_row_mask,
}


def load_masked_sample(
    path: Path, pattern: str, seed: int, max_rows: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a row sample of a complete Parquet file, and a copy masked with `pattern`.

    Numeric columns are cast to float, so that imputed values are not rounded.
    """
    rng = np.random.default_rng(seed)
    frame = pl.read_parquet(path)
    sample = frame[rng.permutation(frame.height)[:max_rows]]
    complete = pl.DataFrame(
        column.cast(pl.Float64 if column.dtype.is_numeric() else pl.String) for column in sample
    )
    mask = MISSINGNESS_PATTERNS[pattern](complete, rng)
    masked = pl.DataFrame(
        column.set(pl.Series(mask[:, index]), None) for index, column in enumerate(complete)
    )
    return complete, masked


def _compute_relative_ranks(frame: pl.DataFrame) -> Floats:
    return frame.select(pl.all().rank() / frame.height).to_numpy()


def _sample_mask_by_rank(relative_ranks: Floats, rng: np.random.Generator) -> Mask:
    """Mask with a probability that rises linearly from 3% at rank 0 to 42% at rank 1."""
    return rng.random(relative_ranks.shape) < 0.03 + 0.39 * relative_ranks

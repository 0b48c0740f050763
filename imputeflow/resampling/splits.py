"""Assignments of rows to folds.

The holdout folds that score a fit must stay independent of the folds that tune it, or the scores
are optimistic.
"""

import numpy as np

from imputeflow.arrays import Ints

_FOLD_COUNT = 5
# A small table is held out completely, and three refits cost much less than five.
_SMALL_TABLE_ROWS = range(100, 500)
_SMALL_TABLE_FOLD_COUNT = 3
_MAX_FOLD_ROWS = 20_000  # further holdout rows would not be scored, so they stay in training
_MIN_BLOCKS_PER_FOLD = 10


def split_holdout_folds(
    row_indices: Ints,
    block_length: int,
    fold_count: int | None,
    min_holdout_rows: int,
    rng: np.random.Generator,
) -> list[Ints]:
    """Shuffle blocks of consecutive rows, and split them into cross-validation folds.

    Parameters
    ----------
    row_indices : ndarray of shape (row_count,)
    block_length : int
        The number of consecutive entries of `row_indices` that are shuffled as a unit.
    fold_count : int or None
        If None, use the default count, and return only enough folds to reach `min_holdout_rows`.
    min_holdout_rows : int
    rng : numpy.random.Generator

    Returns
    -------
    list of ndarray
        The row indices of each nonempty fold.
    """
    row_count = len(row_indices)
    block_starts = rng.permutation(-(-row_count // block_length)) * block_length
    positions = (block_starts[:, None] + np.arange(block_length)).ravel()
    shuffled = row_indices[positions[positions < row_count]]
    default_count = _SMALL_TABLE_FOLD_COUNT if row_count in _SMALL_TABLE_ROWS else _FOLD_COUNT
    folds: list[Ints] = [
        fold for fold in np.array_split(shuffled, fold_count or default_count) if len(fold)
    ]
    if fold_count or not folds:
        return folds
    required_count = -(-min_holdout_rows // len(folds[0]))
    return [fold[:_MAX_FOLD_ROWS] for fold in folds[:required_count]]


def assign_stratified_folds(groups: Ints, fold_count: int, rng: np.random.Generator) -> Ints:
    """Return a random fold for each row, with each group spread evenly over the folds."""
    folds = np.empty(len(groups), np.intp)
    folds[np.lexsort((rng.random(len(groups)), groups))] = np.arange(len(groups)) % fold_count
    return folds


def assign_modulo_folds(positions: Ints, fold_count: int) -> Ints:
    """Return the fold of each row of a shuffled table: its position modulo `fold_count`."""
    return positions % fold_count


def assign_time_block_folds(time_windows: Ints, fold_count: int) -> Ints:
    """Return a fold for each row, such that rows which would be missing together share a fold.

    The rows are split, in time order, into blocks of about twice the median mask window, and the
    blocks are assigned to the folds round-robin.

    Parameters
    ----------
    time_windows : ndarray of shape (row_count, 3)
        Each row's rank in time order, and the first and last rank of its mask window.
    fold_count : int
    """
    ranks, first_ranks, last_ranks = time_windows.T
    max_block_length = len(ranks) // (_MIN_BLOCKS_PER_FOLD * fold_count) + 1
    block_length = np.clip(2 * np.median(last_ranks - first_ranks) + 1, 1, max_block_length)
    positions = np.argsort(np.argsort(ranks, kind="stable"))
    return assign_modulo_folds(positions // int(block_length), fold_count)

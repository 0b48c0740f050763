import numpy as np

from imputeflow.resampling.splits import assign_modulo_folds, assign_time_block_folds


def make_time_windows(ranks, half_width):
    return np.column_stack([ranks, ranks - half_width, ranks + half_width])


def test_assign_modulo_folds_rotates_through_folds():
    assert assign_modulo_folds(np.array([0, 1, 2, 3, 7]), 3).tolist() == [0, 1, 2, 0, 1]


def test_assign_time_block_folds_keeps_adjacent_rows_together():
    ranks = np.random.default_rng(0).permutation(600)
    folds = assign_time_block_folds(make_time_windows(ranks, 2), 3)
    np.testing.assert_array_equal(folds, ranks // 9 % 3)


def test_assign_time_block_folds_limits_block_length():
    ranks = np.arange(60)
    folds = assign_time_block_folds(make_time_windows(ranks, 1000), 3)
    np.testing.assert_array_equal(folds, ranks // 3 % 3)

import numpy as np
import pytest

from imputeflow.resampling.masking import (
    find_rows_in_mask_window,
    sample_augmentation_mask,
    sample_co_missing_training_mask,
)


def test_sample_co_missing_training_mask_selects_only_co_missing_predictors():
    rng = np.random.default_rng(0)
    missing_mask = rng.random((5000, 3)) < [0, 0.05, 0.2]
    reference_mask = rng.random((500, 3)) < [1, 1, 0.2]
    mask = sample_co_missing_training_mask(missing_mask, reference_mask, 0, rng)
    assert not mask[:, [0, 2]].any()
    assert mask[:, 1].mean() == pytest.approx(0.7, abs=0.03)


def test_sample_augmentation_mask_selects_only_requested_columns():
    mask = sample_augmentation_mask(5000, np.array([True, False]), np.random.default_rng(0))
    assert mask[:, 0].mean() == pytest.approx(0.225, abs=0.03)
    assert not mask[:, 1].any()


def test_find_rows_in_mask_window_includes_both_bounds():
    ranks = np.arange(6)
    time_windows = np.column_stack([ranks, ranks - 1, ranks + 2])
    mask = find_rows_in_mask_window(time_windows, np.array([2]), np.array([[0, 1, 3, 4, 5]]))
    assert mask.tolist() == [[False, True, True, True, False]]

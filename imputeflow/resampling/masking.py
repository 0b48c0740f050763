"""Synthetic missingness: masks observed cells so that they resemble the cells to impute.

Training features and holdout errors then have the same distribution as at prediction time. Under
`order_by`, a mask window simulates a gap: the number of rows to ignore before and after a cell.
"""

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask

UNBOUNDED_WINDOW = 2**30
"""A mask window that covers one whole side of a cell."""
_MAX_RANDOM_GAP_LENGTH = 128
_SERIES_END_FRACTION = 0.2
_MIN_Z_SCORE = 2.5
# The remaining training rows stay unmasked, to represent rows in which only the target is missing.
_CO_MISSING_ROW_FRACTION = 0.7
_AUGMENTATION_RATE_RANGE = (0.05, 0.4)


def apply_missingness_pattern(
    values: Floats,
    reference: Floats,
    gap_extents: Ints | None,
    max_window: int,
    rng: np.random.Generator,
) -> Ints:
    """Mask each row of `values`, in place, with the pattern of a random row of `reference`.

    Parameters
    ----------
    values : ndarray of shape (row_count, column_count)
    reference : ndarray of shape (reference_count, column_count)
        Rows in which the target is actually missing.
    gap_extents : ndarray of shape (reference_count, 2) or None
        The missing row counts before and after each reference row; None without `order_by`.
    max_window : int
        The upper limit of a bounded mask window.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of shape (row_count, 2)
        The mask window of each row.
    """
    no_windows = np.zeros((len(values), 2), np.intp)
    if not len(reference) or not len(values):
        return no_windows
    reference_indices = rng.integers(len(reference), size=len(values))
    values[
        sample_co_missing_mask(np.isnan(values), np.isnan(reference), reference_indices, rng)
    ] = np.nan
    if gap_extents is None:
        return no_windows
    extents = gap_extents[reference_indices]
    return np.where(extents == UNBOUNDED_WINDOW, UNBOUNDED_WINDOW, extents.clip(max=max_window))


def sample_co_missing_mask(
    missing_mask: Mask, reference_mask: Mask, reference_indices: Ints, rng: np.random.Generator
) -> Mask:
    """Select cells to mask so that each column's missing rate rises to that of the reference.

    Row i copies the pattern of reference row `reference_indices[i]`. Only a significant
    excess over the rate in `missing_mask` is added, as masking the full rate again would make the
    scores pessimistic.
    """
    if not len(reference_mask):
        return np.zeros(missing_mask.shape, bool)
    rates, reference_rates = missing_mask.mean(axis=0), reference_mask.mean(axis=0)
    standard_errors = np.sqrt(
        rates * (1 - rates) * (1 / len(missing_mask) + 1 / len(reference_mask))
    )
    differences = reference_rates - rates
    excess = np.where(differences > _MIN_Z_SCORE * standard_errors, differences, 0)
    probabilities = excess / np.maximum(reference_rates * (1 - rates), 1e-12)
    # One draw per row preserves which columns are missing together.
    return reference_mask[reference_indices] & (rng.random((len(missing_mask), 1)) < probabilities)  # type: ignore[no-any-return]


def sample_co_missing_training_mask(
    missing_mask: Mask, reference_mask: Mask, target_position: int, rng: np.random.Generator
) -> Mask:
    """Select training cells to mask in the predictors that are usually missing with the target.

    Unlike `sample_co_missing_mask`, this does not match missing rates. It affects only predictors
    whose rate is far higher in the reference, so that a model does not overfit to them.

    Parameters
    ----------
    missing_mask : ndarray of shape (row_count, column_count)
        The missing cells of the training rows.
    reference_mask : ndarray of shape (reference_count, column_count)
        The missing cells of rows in which the target is actually missing.
    target_position : int
        The target's column, which is never selected.
    rng : numpy.random.Generator
    """
    is_co_missing = reference_mask.mean(axis=0) > 2 * missing_mask.mean(axis=0) + 0.3
    is_co_missing[target_position] = False
    if not is_co_missing.any():
        return np.zeros(missing_mask.shape, bool)
    patterns = reference_mask[rng.integers(len(reference_mask), size=len(missing_mask))]
    is_selected_row = rng.random((len(missing_mask), 1)) < _CO_MISSING_ROW_FRACTION
    return patterns & is_co_missing & is_selected_row  # type: ignore[no-any-return]


def sample_augmentation_mask(row_count: int, column_mask: Mask, rng: np.random.Generator) -> Mask:
    """Select cells of the columns in `column_mask` independently, at a random rate per row."""
    uniform_draws = rng.random((row_count, len(column_mask)))
    missing_rates = rng.uniform(*_AUGMENTATION_RATE_RANGE, (row_count, 1))
    return (uniform_draws < missing_rates) & column_mask


def mask_at_random(values: Floats, missing_rates: Floats, rng: np.random.Generator) -> None:
    """Mask cells completely at random, in place, until row i has about `missing_rates[i]`."""
    current_rate = np.isnan(values).mean()
    additional_rates = missing_rates[:, None] - current_rate
    values[rng.random(values.shape) * (1 - current_rate) < additional_rates] = np.nan


def sample_mask_windows(gap_lengths: Ints, rng: np.random.Generator) -> Ints:
    """Return mask windows that put each cell at a uniform position in a gap of the given length."""
    rows_before = rng.integers(gap_lengths)
    return np.column_stack([rows_before, gap_lengths - 1 - rows_before])


def sample_varied_mask_windows(count: int, max_length: int, rng: np.random.Generator) -> Ints:
    """Return mask windows of mostly short, random gaps, some of them at the end of a series."""
    gap_lengths = min(max_length, _MAX_RANDOM_GAP_LENGTH) ** rng.random(count) ** 2
    windows = sample_mask_windows(gap_lengths.astype(np.intp), rng)
    windows[rng.random(count) < _SERIES_END_FRACTION, 1] = UNBOUNDED_WINDOW
    return windows


def find_rows_in_mask_window(time_windows: Ints, row_indices: Ints, neighbor_indices: Ints) -> Mask:
    """Return which neighbors of each row lie in its mask window, and so would be missing with it.

    Parameters
    ----------
    time_windows : ndarray of shape (table_row_count, 3)
        Each row's rank in time order, and the first and last rank of its mask window.
    row_indices : ndarray of shape (row_count,)
    neighbor_indices : ndarray of shape (row_count, neighbor_count)
    """
    neighbor_ranks = time_windows[neighbor_indices, 0]
    windows = time_windows[row_indices]
    return (windows[:, 1:2] <= neighbor_ranks) & (neighbor_ranks <= windows[:, 2:])  # type: ignore[no-any-return]

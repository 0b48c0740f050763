import numpy as np

from imputeflow.kernels.row_hashing import find_duplicate_rows


def test_find_duplicate_rows_equates_nans_and_signed_zeros_but_not_infinity():
    rows = np.array([[0.0, np.nan], [1, 2], [-0.0, -np.nan], [0, np.inf], [0, np.nan]])
    first_indices, occurrence_ranks = find_duplicate_rows(rows)
    assert first_indices.tolist() == [0, 1, 0, 3, 0]
    assert occurrence_ranks.tolist() == [0, 0, 1, 0, 2]

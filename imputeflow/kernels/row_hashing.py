"""Hashes the rows of a float matrix, and finds duplicate rows with an open-addressing hash table.

All NaNs are treated as equal, and so are 0.0 and -0.0.
"""

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.kernels.jit import jit_kernel, make_readonly_type, make_writable_type

# 2**64 divided by the golden ratio, as in Fibonacci hashing.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_row_hashes(rows: Floats) -> Ints:
    """Return a platform-independent uint64 hash for each row of a 2-D array."""
    hashes = np.empty(len(rows), np.uint64)
    _hash_rows(np.ascontiguousarray(rows, np.float64), hashes)
    return hashes


def find_duplicate_rows(rows: Floats) -> tuple[Ints, Ints]:
    """Find the equal rows of a C-contiguous float64 matrix.

    Returns
    -------
    first_indices : ndarray of shape (row_count,)
        Index of the first row equal to each row, which may be the row itself.
    occurrence_ranks : ndarray of shape (row_count,)
        Number of equal rows that precede each row.
    """
    first_indices, occurrence_ranks = np.empty((2, len(rows)), np.int64)
    # The size is a power of two that keeps the load factor below one half. -1 is an empty slot.
    hash_table = np.full(2 << len(rows).bit_length(), -1, np.int64)
    hashes = compute_row_hashes(rows).view(np.int64)
    _find_duplicate_rows(rows, hashes, hash_table, first_indices, occurrence_ranks)
    return first_indices, occurrence_ranks


@jit_kernel(make_readonly_type("float64", 2), make_writable_type("uint64"))
def _hash_rows(rows: Floats, hashes: Ints) -> None:
    for row in range(len(rows)):
        state = np.uint64(1)
        for column in range(rows.shape[1]):
            # Canonicalize the bit pattern: -0.0 becomes 0.0, and every NaN becomes infinity.
            value = rows[row, column] + 0.0
            bits = np.float64(value if value == value else np.inf).view(np.uint64)
            state = (state ^ bits ^ (bits >> np.uint64(32))) * _HASH_MULTIPLIER
            state ^= state >> np.uint64(29)
        hashes[row] = state


@jit_kernel(
    make_readonly_type("float64", 2),
    make_readonly_type("int64"),
    *[make_writable_type("int64")] * 3,
)
def _find_duplicate_rows(
    rows: Floats, hashes: Ints, hash_table: Ints, first_indices: Ints, occurrence_ranks: Ints
) -> None:
    """Probe linearly. Each slot holds the index of the latest occurrence of one distinct row."""
    slot_mask = len(hash_table) - 1
    for row in range(len(rows)):
        first_indices[row] = row
        occurrence_ranks[row] = 0
        slot = hashes[row] & slot_mask
        while hash_table[slot] >= 0:
            stored_row = hash_table[slot]
            is_equal = hashes[stored_row] == hashes[row]
            if is_equal:
                for column in range(rows.shape[1]):
                    a, b = rows[row, column], rows[stored_row, column]
                    is_equal &= a == b or (a != a and b != b)
            if is_equal:
                first_indices[row] = first_indices[stored_row]
                occurrence_ranks[row] = occurrence_ranks[stored_row] + 1
                break
            slot = (slot + 1) & slot_mask
        hash_table[slot] = row

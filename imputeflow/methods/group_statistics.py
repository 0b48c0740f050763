"""Vectorized statistics of grouped values.

Groups are integer codes from 0. A result has one entry per code, which is NaN for an empty group.
"""

import numpy as np

from imputeflow.arrays import Array, Floats, Ints
from imputeflow.methods.base import Task


def get_observed_with_groups(task: Task, column: int) -> tuple[Floats, Ints]:
    """Return a column's observed values that have a group, and their group codes.

    Without `task.group`, all values are in group 0.
    """
    if task.group is None:
        observed = task.observed(column)
        return observed, np.zeros(len(observed), np.intp)
    values, groups = task.values[:, column], task.values[:, task.group]
    is_observed = ~np.isnan(values + groups)
    return values[is_observed], groups[is_observed].astype(np.intp)


def lookup_by_group(table: Array, groups: Floats, default: float = np.nan) -> Array:
    """Return `table[groups]`, with `default` for codes that are NaN or out of range."""
    is_in_range = groups < len(table)
    entries = np.full((len(groups), *table.shape[1:]), default, table.dtype)
    entries[is_in_range] = table[groups[is_in_range].astype(np.intp)]
    return entries


def sort_within_groups(values: Floats, groups: Ints) -> Floats:
    """Return `values` sorted by group, and then by value."""
    return values[np.lexsort((values, groups))] if groups.any() else np.sort(values)


def compute_group_means(values: Floats, groups: Ints) -> Floats:
    """Return the mean of each group."""
    # Summing the offsets from one member of the group preserves the precision of large values.
    if not groups.any():
        return values[:1] + (values - values[:1]).sum() / max(1, len(values))  # type: ignore[no-any-return]
    reference_values = np.full(groups.max(initial=-1) + 1, np.nan)
    reference_values[groups] = values
    offset_sums = np.bincount(groups, values - reference_values[groups])
    return reference_values + offset_sums / np.bincount(groups).clip(1)  # type: ignore[no-any-return]


def compute_group_medians(values: Floats, groups: Ints) -> Floats:
    """Return the median of each group."""
    # The appended element keeps the indices of empty groups in range.
    sorted_values = np.append(sort_within_groups(values, groups), np.nan)
    sizes = np.bincount(groups)
    starts = sizes.cumsum() - sizes
    medians = (sorted_values[starts + (sizes - 1) // 2] + sorted_values[starts + sizes // 2]) / 2
    return np.where(sizes > 0, medians, np.nan)


def compute_group_modes(values: Floats, groups: Ints) -> Floats:
    """Return the most frequent value of each group; the smallest one if there is a tie."""
    if len(values) and not groups.any():
        unique_values, counts = np.unique(values, return_counts=True)
        return unique_values[[counts.argmax()]]
    unique_values, value_codes = np.unique(values, return_inverse=True)
    pairs, counts = np.unique(groups * len(unique_values) + value_codes, return_counts=True)
    pair_groups, pair_value_codes = np.divmod(pairs, max(len(unique_values), 1))
    order = np.lexsort((-counts, pair_groups))
    top_pairs = order[np.diff(pair_groups[order], prepend=-1) > 0]
    modes = np.full(groups.max(initial=-1) + 1, np.nan)
    modes[pair_groups[top_pairs]] = unique_values[pair_value_codes[top_pairs]]
    return modes

"""The `random` method: a random observed value of the column or group (random hot deck)."""

from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.methods import Random
from imputeflow.kernels.row_hashing import compute_row_hashes
from imputeflow.methods.base import Model, Task
from imputeflow.methods.group_statistics import (
    get_observed_with_groups,
    lookup_by_group,
    sort_within_groups,
)

_EXCESS_HASH_BITS = np.uint64(11)  # a float64 holds only 53 of the 64 bits exactly


class RandomModel(Model):
    """Selects a value by row hash, because a random generator's output depends on batching."""

    learns = False
    takes_groups = True

    seed: int
    predictor_indices: tuple[int, ...]
    """The columns that are hashed."""
    group_column_index: int | None
    observed_values: dict[int, Floats]
    """For each target, sorted by group and then by value."""
    group_sizes: dict[int, Ints]

    @classmethod
    def fit(cls, settings: Random, task: Task) -> Self:
        observed_values: dict[int, Floats] = {}
        group_sizes: dict[int, Ints] = {}
        for column in task.targets:
            values, groups = get_observed_with_groups(task, column)
            observed_values[column] = sort_within_groups(values, groups)
            group_sizes[column] = np.bincount(groups)
        return cls(
            seed=int(task.rng().integers(2**52)),
            predictor_indices=task.predictors,
            group_column_index=task.group,
            observed_values=observed_values,
            group_sizes=group_sizes,
        )

    def predict(self, values: Floats, impute_mask: Mask, threads: int | None) -> Floats:
        fills = np.full(values.shape, np.nan)
        group_column = self.group_column_index
        groups = np.zeros(len(values)) if group_column is None else values[:, group_column]
        hashes = compute_row_hashes(values[:, list(self.predictor_indices)]) >> _EXCESS_HASH_BITS
        for column, sizes in self.group_sizes.items():
            row_indices = np.flatnonzero(impute_mask[:, column])
            row_indices = row_indices[lookup_by_group(sizes, groups[row_indices], 0) > 0]
            row_groups = groups[row_indices].astype(np.intp)
            keys = np.column_stack(np.broadcast_arrays(hashes[row_indices], self.seed, column))
            offsets = compute_row_hashes(keys) % sizes[row_groups].astype(np.uint64)
            group_starts = sizes.cumsum() - sizes
            value_indices = group_starts[row_groups] + offsets.astype(np.intp)
            fills[row_indices, column] = self.observed_values[column][value_indices]
        return fills

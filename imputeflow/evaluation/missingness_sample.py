"""A bounded, mergeable sample of incomplete rows. Scoring applies their missingness patterns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.meta_estimators.time_index import TimeContext
from imputeflow.preprocessing.plan import ImputationPlan


@dataclass(frozen=True)
class MissingnessSample:
    """A bottom-k sample per column. Merging batch samples gives the whole table's sample."""

    values: Floats
    """Shape (row_count, column_count): the encoded rows."""
    missing_mask: Mask
    """The sampled missing cells, at most `max_cells` per column."""
    gap_extents: Ints | None
    """Shape (row_count, column_count, 2): missing row counts before and after each cell, or None
    without `order_by`."""
    sample_keys: Ints
    """The rows with the smallest keys are kept."""
    max_cells: int
    is_synthetic: bool = False
    """Whether the rows are random training rows, which need no importance weights."""

    @classmethod
    def from_table(
        cls,
        plan: ImputationPlan,
        values: Floats,
        missing_mask: Mask,
        row_numbers: Ints,
        time_context: TimeContext | None,
        max_cells: int,
    ) -> Self:
        """Sample the cells in `missing_mask`, by a hash of `row_numbers`."""
        sample_keys = _hash_row_numbers(row_numbers)
        rows, sampled_mask = _select_bottom_k(missing_mask, sample_keys, max_cells)
        gap_extents = None
        if time_context:
            gap_extents = np.zeros((*sampled_mask.shape, 2), np.int32)
            for column in np.flatnonzero(sampled_mask.any(axis=0)).tolist():
                is_sampled = sampled_mask[:, column]
                gap_extents[is_sampled, column] = time_context.time_index.measure_gap_extents(
                    plan.specs_by_column[column].get_series(column),
                    time_context.row_indices[rows[is_sampled]],
                )
        return cls(values[rows], sampled_mask, gap_extents, sample_keys[rows], max_cells)

    def __add__(self, other: Self) -> Self:
        sample_keys = np.concatenate([self.sample_keys, other.sample_keys])
        missing_mask = np.vstack([self.missing_mask, other.missing_mask])
        rows, sampled_mask = _select_bottom_k(missing_mask, sample_keys, self.max_cells)
        gap_extents = None
        if self.gap_extents is not None and other.gap_extents is not None:
            gap_extents = np.vstack([self.gap_extents, other.gap_extents])[rows]
        values = np.vstack([self.values, other.values])[rows]
        return type(self)(values, sampled_mask, gap_extents, sample_keys[rows], self.max_cells)

    def has_missing(self, column_index: int) -> bool:
        return bool(self.missing_mask[:, column_index].any())

    def select_column(self, column_index: int) -> tuple[Floats, Ints | None]:
        """Return a copy of the sampled rows in which a column is missing, and their gap extents."""
        mask = self.missing_mask[:, column_index]
        extents = None if self.gap_extents is None else self.gap_extents[mask, column_index]
        return self.values[mask], extents


def _select_bottom_k(missing_mask: Mask, sample_keys: Ints, k: int) -> tuple[Ints, Mask]:
    """Return the rows with a sampled cell, in the order of their keys, and their sampled cells."""
    sampled_mask = np.zeros(missing_mask.shape, bool, order="F")
    for column in range(missing_mask.shape[1]):
        rows = np.flatnonzero(missing_mask[:, column])
        if len(rows) > k:
            rows = rows[np.argpartition(sample_keys[rows], k)[:k]]
        sampled_mask[rows, column] = True
    rows = np.flatnonzero(sampled_mask.any(axis=1))
    rows = rows[np.argsort(sample_keys[rows], kind="stable")]
    return rows, sampled_mask[rows]


def _hash_row_numbers(row_numbers: Ints) -> Ints:
    """Apply a fixed bijective hash, with the multipliers of SplitMix64."""
    mixed = (row_numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)  # type: ignore[no-any-return]

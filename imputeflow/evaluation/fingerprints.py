"""Recognizes training data in a later batch, on which a model would be scored too well."""

from typing import Self

import numpy as np

from imputeflow.arrays import Array, Floats, Mask
from imputeflow.constraints.lookups import hash_rows
from imputeflow.methods.base import SerializableState

_MIN_EXCESS_OVERLAP = 0.05
_ANCHOR_COUNT = 2
_CARDINALITY_ROWS = 2000
_MAX_CELL_HASHES = 1000
_HASH_RANGE = 2**32


class RowHashes(SerializableState):
    """The 32-bit hashes of a table's rows that are below `hash_limit`: a consistent sample."""

    hashes: Array
    hash_limit: int
    repeat_fraction: float
    """The fraction of the rows that equal another one, as a new row may by chance."""

    @classmethod
    def from_table(cls, values: Floats, max_count: int) -> Self:
        hash_limit = min(_HASH_RANGE, _HASH_RANGE * max_count // max(len(values), 1))
        hashes = _hash_table(values)
        hashes, counts = np.unique(hashes[hashes < hash_limit], return_counts=True)
        repeat_fraction = counts[counts > 1].sum() / max(counts.sum(), 1)
        return cls(hashes=hashes, hash_limit=hash_limit, repeat_fraction=repeat_fraction)

    def find_matches(self, values: Floats) -> Mask:
        """Return the rows that were hashed; none if they are as few as chance would give."""
        hashes = _hash_table(values)
        is_match = np.isin(hashes, self.hashes)
        chance = self.repeat_fraction + _MIN_EXCESS_OVERLAP * (1 - self.repeat_fraction)
        count = np.count_nonzero(hashes < self.hash_limit)
        margin = 2 * np.sqrt(count * chance * (1 - chance))
        return is_match & (is_match.sum() > chance * count + margin)  # type: ignore[no-any-return]


class TrainingFingerprints(SerializableState):
    """Hashes of whole training rows, and of each column's cells along with two anchor columns."""

    rows: RowHashes
    columns_by_cardinality: tuple[int, ...]
    """The candidate anchors, which identify a row best; descending."""
    cells: tuple[RowHashes, ...]

    @classmethod
    def from_table(cls, values: Floats) -> Self:
        sample = values[:: max(1, len(values) // _CARDINALITY_ROWS)]
        order = np.argsort([-len(np.unique(column)) for column in sample.T], kind="stable")
        anchors = tuple(order[: _ANCHOR_COUNT + 1].tolist())
        return cls(
            rows=RowHashes.from_table(values, len(values)),
            columns_by_cardinality=anchors,
            cells=tuple(
                RowHashes.from_table(_select_cells(values, column, anchors), _MAX_CELL_HASHES)
                for column in range(values.shape[1])
            ),
        )

    def has_training_cells(self, values: Floats, column: int) -> bool:
        """Return whether the column repeats training cells, as a masked copy of the table does."""
        cells = _select_cells(values, column, self.columns_by_cardinality)
        return bool(self.cells[column].find_matches(cells).any())


def _select_cells(values: Floats, column: int, anchors: tuple[int, ...]) -> Floats:
    selected = values[:, [column, *[a for a in anchors if a != column][:_ANCHOR_COUNT]]]
    return selected[~np.isnan(selected).any(axis=1)]


def _hash_table(values: Floats) -> Array:
    # NaN has many bit patterns. The constant column mixes the bits of a single small number.
    columns = [np.where(np.isnan(column), np.inf, column) for column in values.T]
    return hash_rows([*columns, np.ones(len(values))]).astype(np.uint32)

"""Finds the blocks of rows in which a target goes missing together: whole entities, or runs.

A masked cell can be predicted from the other rows of its patient or its week, but an actually
missing cell cannot if all of them are missing too. Tuning and scoring must then mask whole blocks.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.name_hints import is_time_name
from imputeflow.resampling.duplicate_groups import DuplicateGroups

_MIN_MISSING_COUNT = 10
_MIN_OBSERVED_COUNT = 50
_MIN_AUTOCORRELATION = 0.3
_MIN_Z_SCORE = 5
_MIN_BLOCK_COUNT = 10
_MIN_ENTITIES_PER_RUN = 4
_MAX_TIME_COLUMNS = 2
_MAX_SERIES_COLUMNS = 3
_MAX_SERIES_COUNT = 200


class MissingBlocks(NamedTuple):
    """A partition of a table's rows. A row that goes missing on its own is a block of one."""

    kind: Literal["entities", "runs"]
    indices: Ints
    """Each row's block. Blocks that are adjacent in time have consecutive indices."""
    entity_column: int | None = None
    entity_fraction: float = 0
    """The fraction of the missing cells whose entity has no observed value."""


class BlockFinder:
    """Finds the `MissingBlocks` of each target of an encoded table.

    Columns beyond `codecs` are derived features, which are no keys.
    """

    def __init__(
        self,
        values: Floats,
        codecs: Sequence[ColumnCodec],
        duplicates: DuplicateGroups,
        *,
        has_time_order: bool,
    ) -> None:
        self._has_time_order = has_time_order
        self._values = values
        self._codecs = codecs
        self._duplicates = duplicates

    def find_blocks(self, target: int, rng: np.random.Generator) -> MissingBlocks | None:
        """Return None if the target's cells go missing one by one."""
        is_missing = np.isnan(self._values[:, target])
        if is_missing.sum() < _MIN_MISSING_COUNT or (~is_missing).sum() < _MIN_OBSERVED_COUNT:
            return None
        entities = self._find_entities(target, is_missing, rng)
        if self._has_time_order:
            # Mask windows reproduce the runs, so only whole series need blocks.
            group = self._duplicates.group_column
            return (
                entities
                if entities and group is not None and entities.entity_column == group
                else None
            )
        runs = self._find_runs(is_missing, rng)
        if not entities or not runs:
            return entities or runs
        # A date is a key of hourly rows, but the outage may last for weeks.
        entity_size, run_size = (
            compute_block_size(blocks.indices[~is_missing]) for blocks in (entities, runs)
        )
        return runs if run_size > _MIN_ENTITIES_PER_RUN * entity_size else entities

    def _find_entities(
        self, target: int, is_missing: Mask, rng: np.random.Generator
    ) -> MissingBlocks | None:
        key = self._duplicates.find_entity_key(target, len(self._codecs))
        if key is None:
            return None
        column, codes, fraction = key
        is_whole = rng.random(codes.max() + 1) < fraction
        is_whole[0] = False  # the rows without a key
        labels = np.where(is_whole[codes], codes, len(is_whole) + np.arange(len(codes)))
        return MissingBlocks("entities", _number_blocks(labels, is_missing, rng), column, fraction)

    def _find_runs(self, is_missing: Mask, rng: np.random.Generator) -> MissingBlocks | None:
        correlations = [order.measure_autocorrelation(is_missing) for order in self._row_orders]
        if max(correlations) < max(_MIN_AUTOCORRELATION, _MIN_Z_SCORE / np.sqrt(len(is_missing))):
            return None
        order = self._row_orders[int(np.argmax(correlations))].row_indices
        edges = np.flatnonzero(np.diff(is_missing[order], prepend=False, append=False))
        observed_rows = order[~is_missing[order]]
        lengths = (edges[1::2] - edges[::2]).clip(max=len(observed_rows) // _MIN_BLOCK_COUNT)
        # Cut the observed rows into runs of the same lengths; a missing row joins the prior run.
        ends = rng.choice(lengths, int(2 * len(observed_rows) / lengths.mean()) + 100).cumsum()
        indices = np.empty(len(order), np.intp)
        indices[order] = np.searchsorted(ends, (~is_missing[order]).cumsum())
        return MissingBlocks("runs", indices)

    @cached_property
    def _row_orders(self) -> list["_RowOrder"]:
        """The table's own order and that of each time column, also within each kind of series."""
        columns = list(enumerate(self._codecs))
        times = [index for index, codec in columns if is_time_column(codec)][:_MAX_TIME_COLUMNS]
        series = [
            index for index, codec in columns if 1 < len(codec.categories) <= _MAX_SERIES_COUNT
        ]
        row_count = len(self._values)
        labels = [np.zeros(row_count), *self._values[:, series[:_MAX_SERIES_COLUMNS]].T]
        return [
            _RowOrder.from_keys(time, label)
            for time in (np.arange(row_count) * 1.0, *self._values[:, times].T)
            for label in labels
        ]


class _RowOrder(NamedTuple):
    """The rows of a table, sorted by series and then by time."""

    row_indices: Ints
    series: Ints
    """The series of each sorted row. Rows that lack a label or a time form series of their own."""

    @classmethod
    def from_keys(cls, times: Floats, labels: Floats) -> Self:
        series = (2 * np.nan_to_num(labels + 1) + np.isnan(times)).astype(np.int16)
        order = np.argsort(times, kind="stable")
        order = order[np.argsort(series[order], kind="stable")]
        return cls(order, series[order])

    def measure_autocorrelation(self, is_missing: Mask) -> float:
        """Measure it within series, as rates that differ between them are no runs."""
        ordered = is_missing[self.row_indices]
        rates = np.bincount(self.series, ordered) / np.bincount(self.series).clip(1)
        centered = ordered - rates[self.series]
        return float((centered[1:] * centered[:-1]).mean() / ordered.var())


def is_time_column(codec: ColumnCodec) -> bool:
    return codec.kind == "date" or (not codec.is_label and is_time_name(codec.name))


def compute_block_size(block_indices: Ints) -> float:
    """Return the mean size of a row's block."""
    sizes = np.bincount(block_indices)
    return float((sizes**2).sum() / max(sizes.sum(), 1))


def _number_blocks(labels: Ints, is_missing: Mask, rng: np.random.Generator) -> Ints:
    """Renumber blocks at random, those with observed cells first, to balance the folds."""
    _, codes = np.unique(labels, return_inverse=True)
    observed_counts = np.bincount(codes, ~is_missing)
    order = np.lexsort(
        (rng.random(len(observed_counts)), observed_counts <= 1, observed_counts == 0)
    )
    return np.argsort(order)[codes]

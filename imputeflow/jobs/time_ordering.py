"""Support for `order_by` across batch boundaries.

If the rows of each group arrive in time order, a batch needs only some context rows from the
batches before and after it. Any other table is first range-partitioned on disk by group and time,
as in an external sample sort, which yields batches in time order.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from imputeflow.arrays import Array, Ints
from imputeflow.config.imputer_config import FillSettings
from imputeflow.core.boundary_rows import select_boundary_rows
from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.errors import DataError
from imputeflow.preprocessing.auxiliary_columns import read_frame_times
from imputeflow.storage.spill_store import SpillStore

_MAX_TRACKED_GROUPS = 2_000_000
_CONTEXT_ROWS_PER_GROUP = 100
"""The approximate number of context rows that a group needs for each batch that it spans."""
_KEY_SAMPLES_PER_BATCH = 32
_SORT_KEY_DTYPE = np.dtype([("group", np.uint64), ("time", np.float64), ("row", np.int64)])


class ContextRows(NamedTuple):
    """The rows of earlier and later batches that can be time neighbors of the rows of a batch."""

    before: pl.DataFrame | None = None
    after: pl.DataFrame | None = None


class SortPartitioner:
    """Tests incrementally whether a table is in time order, and range-partitions it if it is not.

    Pass every batch to `add_batch` before reading `is_ordered` or writing partitions.

    Attributes
    ----------
    is_ordered : bool
        Whether the batches can be filled in input order. This requires that time never decreases
        between the batches of a group, and that a bounded number of groups span batches.
    """

    def __init__(
        self, settings: FillSettings, batch_size: int, loaded_imputer: FittedImputer | None
    ) -> None:
        self.is_ordered = True
        self._settings = settings
        self._batch_size = batch_size
        self._time_categories = (
            loaded_imputer.plan.auxiliary.time_categories if loaded_imputer else ()
        )
        self._last_times = pl.DataFrame(schema={"group": pl.UInt64, "last": pl.Float64})
        self._key_samples: list[Array] = []

    def add_batch(self, frame: pl.DataFrame, row_numbers: Ints) -> None:
        """Sample the sort keys of the next batch, and update `is_ordered`."""
        sort_keys = self._compute_sort_keys(frame, row_numbers)
        # Sample at random, because a fixed stride could always select the same group.
        uniform_draws = np.random.default_rng(row_numbers[0]).random(len(sort_keys))
        is_sampled = uniform_draws < _KEY_SAMPLES_PER_BATCH / self._batch_size
        self._key_samples.append(sort_keys[is_sampled])
        if not self.is_ordered:
            return
        time_ranges = (
            pl.DataFrame({"group": sort_keys["group"].copy(), "time": sort_keys["time"].copy()})
            .filter(pl.col("time").is_finite())
            .group_by("group")
            .agg(first=pl.min("time"), last=pl.max("time"))
        )
        continued_groups = time_ranges.join(self._last_times, on="group", suffix="_before")
        last_times = pl.concat([self._last_times, time_ranges.drop("first")])
        self._last_times = last_times.unique("group", keep="last")
        # With more interleaved groups than this, the context rows would outnumber the batch.
        max_continued_groups = max(
            _CONTEXT_ROWS_PER_GROUP, self._batch_size // _CONTEXT_ROWS_PER_GROUP
        )
        self.is_ordered = (
            not (continued_groups["first"] < continued_groups["last_before"]).any()
            and continued_groups.height <= max_continued_groups
            and self._last_times.height <= _MAX_TRACKED_GROUPS
        )

    def write_partitions(
        self, frame: pl.DataFrame, row_numbers: Ints, spill_store: SpillStore
    ) -> None:
        """Distribute the rows of a batch to range partitions of (group, time, row number)."""
        sort_keys = self._compute_sort_keys(frame, row_numbers)
        partition_indices = _find_partition_indices(self._splitters, sort_keys)
        spill_store.write_partitions("ordered", frame, row_numbers, partition_indices)

    def iter_partitions(self, spill_store: SpillStore) -> Iterator[tuple[pl.DataFrame, Ints]]:
        """Yield the frame and the row numbers of each non-empty partition, in key order."""
        for partition_index in range(len(self._splitters) + 1):
            frame, row_numbers = spill_store.read_partition("ordered", partition_index)
            if len(row_numbers):
                yield frame, row_numbers

    @cached_property
    def _splitters(self) -> Array:
        """The sort keys that separate partitions of approximately one batch each."""
        sorted_keys = np.sort(np.concatenate(self._key_samples))
        return sorted_keys[_KEY_SAMPLES_PER_BATCH::_KEY_SAMPLES_PER_BATCH]

    def _compute_sort_keys(self, frame: pl.DataFrame, row_numbers: Ints) -> Array:
        sort_keys = np.empty(frame.height, _SORT_KEY_DTYPE)
        sort_keys["group"] = compute_group_hashes(frame, self._settings.group_by)
        try:
            # Dropped rows are sorted too, because `IntervalCounts` must not count them as absent.
            settings = self._settings.model_copy(update={"drop": None})
            times = read_frame_times(frame, settings, self._time_categories, row_numbers)
        except DataError:  # An invalid time is an error only in a retained row.
            times = read_frame_times(frame, self._settings, self._time_categories, row_numbers)
        sort_keys["time"] = np.where(np.isnan(times), np.inf, times)
        sort_keys["row"] = row_numbers
        return sort_keys


def compute_group_hashes(frame: pl.DataFrame, column_names: Sequence[str], seed: int = 0) -> Array:
    """Return a uint64 hash of each row's values in `column_names`; a constant if there are none."""
    if not column_names:
        return np.full(frame.height, np.random.default_rng(seed).integers(2**63), np.uint64)
    # Hash categories as strings, because their integer codes differ between processes.
    group_keys = frame.select(column_names).cast({pl.Categorical: pl.String})
    return group_keys.hash_rows(seed % 2**64).to_numpy()


def compute_context_rows(
    fitted_imputer: FittedImputer,
    batches: Iterable[tuple[pl.DataFrame, Ints]],
    spill_store: SpillStore,
) -> Iterator[ContextRows]:
    """Consume `batches`, and return an iterator of the context rows of each.

    `batches` are pairs of a frame and its row numbers, in time order within each group.
    `spill_store` must stay open until the iterator is exhausted.
    """
    group_by = fitted_imputer.settings.group_by
    group_hashes_by_batch = []
    for batch_index, (frame, row_numbers) in enumerate(batches):
        spill_store.append_value(
            ("boundary", batch_index), select_boundary_rows(fitted_imputer, frame, row_numbers)
        )
        group_hashes_by_batch.append(np.unique(compute_group_hashes(frame, group_by)))
    batch_ranges = _find_group_batch_ranges(group_hashes_by_batch)

    def accumulate_boundary_rows(batch_indices: range) -> Iterator[pl.DataFrame | None]:
        """Yield, for each batch, the boundary rows of the batches that were visited before it."""
        context = None
        for batch_index in batch_indices:
            if context is not None:
                spans_batch = pl.lit(batch_index).is_between("first", "last")
                active_groups = batch_ranges.filter(spans_batch)["group"].to_numpy()
                is_active = np.isin(compute_group_hashes(context, group_by), active_groups)
                context = context.filter(is_active)
            yield context
            (boundary_rows,) = spill_store.iter_values(("boundary", batch_index))
            frames = [boundary_rows] if context is None else [context, boundary_rows]
            if batch_indices.step < 0:
                frames.reverse()  # Keep the rows in table order, which breaks ties in time.
            context = select_boundary_rows(fitted_imputer, pl.concat(frames))

    forward_indices = range(len(group_hashes_by_batch))
    backward_indices = forward_indices[::-1]
    rows_after_batches = accumulate_boundary_rows(backward_indices)
    for batch_index, rows_after in zip(backward_indices, rows_after_batches, strict=True):
        spill_store.append_value(("after", batch_index), rows_after)
    return (
        ContextRows(rows_before, *spill_store.iter_values(("after", batch_index)))
        for batch_index, rows_before in enumerate(accumulate_boundary_rows(forward_indices))
    )


def _find_group_batch_ranges(group_hashes_by_batch: list[Array]) -> pl.DataFrame:
    """Return the `first` and `last` batch index of each `group` that spans several batches."""
    group_counts = [len(hashes) for hashes in group_hashes_by_batch]
    return (
        pl.DataFrame({"group": np.concatenate(group_hashes_by_batch)})
        .with_columns(batch=np.repeat(np.arange(len(group_counts)), group_counts))
        .group_by("group")
        .agg(first=pl.min("batch"), last=pl.max("batch"))
        .filter(pl.col("first") < pl.col("last"))
    )


def _find_partition_indices(splitters: Array, sort_keys: Array) -> Ints:
    """Compute `np.searchsorted(splitters, sort_keys, "right")`, which is slow on record arrays."""
    all_keys = np.concatenate([splitters, sort_keys])
    order = np.lexsort((all_keys["row"], all_keys["time"], all_keys["group"]))
    preceding_splitter_counts = np.empty(len(all_keys), np.intp)
    preceding_splitter_counts[order] = np.cumsum(order < len(splitters))
    return preceding_splitter_counts[len(splitters) :]

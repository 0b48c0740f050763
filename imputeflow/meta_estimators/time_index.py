"""Sorts rows by group and time, and finds the observations before and after a cell."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.methods.base import SerializableState
from imputeflow.methods.interpolation import AdjacentObservations
from imputeflow.resampling.masking import UNBOUNDED_WINDOW

MAX_TIME_NEIGHBORS = 48
"""No prediction reads more observations than this on either side of its cell."""


class AuxiliaryColumns(SerializableState):
    """The indices of the encoded table's group and time columns; None where there is none."""

    group: int | None = None
    """Group codes from 0."""
    group_keys: tuple[int, ...] = ()
    """The `group_by` columns, from which the codes are derived."""
    time: int | None = None
    wall_time: int | None = None
    """Seconds since 1970 in local time, if `order_by` holds dates."""
    past_only: bool = False


@dataclass(frozen=True)
class SeriesSpec:
    """One column, restricted to the rows in which the `condition` column is not 0."""

    column_index: int
    condition: int | None = None

    def get_applicable_mask(self, values: Floats) -> Mask:
        if self.condition is None:
            return np.ones(len(values), bool)
        return values[:, self.condition] != 0  # type: ignore[no-any-return]


class TimeIndex:
    """The rows of an encoded table, stably sorted by group and then by time.

    Attributes
    ----------
    order : ndarray of shape (sorted_row_count,)
        Row indices in sorted order, without the rows that lack their time or group.
    ranks : ndarray of shape (row_count,)
        The position of each row in `order`; -1 for an omitted row, which has no neighbors.
    """

    def __init__(self, values: Floats, auxiliary: AuxiliaryColumns) -> None:
        self.values = values
        self.auxiliary = auxiliary
        self.times: Floats = values[:, auxiliary.time]
        groups = np.zeros(len(values)) if auxiliary.group is None else values[:, auxiliary.group]
        sortable = np.flatnonzero(~np.isnan(self.times + groups))
        self.order: Ints = sortable[np.lexsort((self.times[sortable], groups[sortable]))]
        self.ranks = np.full(len(values), -1)
        self.ranks[self.order] = np.arange(len(sortable))
        self._groups = groups
        self._observations: dict[SeriesSpec, tuple[Ints, Ints]] = {}

    def with_values(self, values: Floats) -> Self:
        """Return the index of a transformed table, whose times and groups are the same."""
        index = copy(self)
        if values is not self.values:
            index.values, index._observations = values, {}
        return index

    @cached_property
    def time_step(self) -> float:
        """The median positive interval between consecutive rows of a group."""
        intervals = np.diff(self.times[self.order])
        intervals = intervals[(intervals > 0) & (np.diff(self._groups[self.order]) == 0)]
        return float(np.median(intervals)) if len(intervals) else 1.0

    def find_neighbors(
        self, series: SeriesSpec, row_indices: Ints, windows: Ints, count: int
    ) -> tuple[Ints, Ints]:
        """Find the nearest rows of the same group in which `series` is observed.

        Parameters
        ----------
        series : SeriesSpec
        row_indices : ndarray of shape (cell_count,)
        windows : ndarray of shape (cell_count, 2)
            The number of rows before and after each cell to treat as missing.
        count : int
            The number of neighbors on each side.

        Returns
        -------
        before, after : ndarray of shape (cell_count, count)
            Row indices, nearest first, padded with -1. Under `past_only`, `after` is all -1.
        """
        observed_ranks, observed_rows = self._get_observations(series)
        ranks, offsets = self.ranks[row_indices], np.arange(count)
        earlier = np.searchsorted(observed_ranks, ranks - windows[:, 0])[:, None] - 1 - offsets
        later = np.searchsorted(observed_ranks, ranks + windows[:, 1], "right")[:, None] + offsets
        groups = np.where(ranks < 0, np.nan, self._groups[row_indices])[:, None]
        # A position beyond either end selects the final -1 of `observed_rows`.
        before = observed_rows[earlier.clip(-1, len(observed_ranks))]
        after = observed_rows[later.clip(-1, len(observed_ranks))]
        before[self._groups[before] != groups] = -1
        after[(self._groups[after] != groups) | self.auxiliary.past_only] = -1
        return before, after

    def find_adjacent(
        self, series: SeriesSpec, row_indices: Ints, windows: Ints
    ) -> AdjacentObservations:
        """Return the previous and next observation of each cell; see `find_neighbors`."""
        neighbors = self.find_neighbors(series, row_indices, windows, 1)
        return self.read_adjacent(series.column_index, row_indices, neighbors)

    def read_adjacent(
        self, column_index: int, row_indices: Ints, neighbors: tuple[Ints, Ints]
    ) -> AdjacentObservations:
        """Read one column in the nearest of the `neighbors` that `find_neighbors` returned."""
        before, after = (side[:, 0] for side in neighbors)
        y, times = self.values[:, column_index], self.times[row_indices]
        rows = np.stack([before, row_indices, after])
        wall_time = self.auxiliary.wall_time or self.auxiliary.time
        clock_offsets = np.nan_to_num(self.times[rows] - self.values[rows, wall_time])
        return AdjacentObservations(
            np.where(before < 0, np.nan, y[before]),
            np.where(after < 0, np.nan, y[after]),
            np.where(before < 0, np.inf, times - self.times[before]),
            np.where(after < 0, np.inf, self.times[after] - times),
            4 * np.spacing(np.abs(times)),
            np.diff(clock_offsets, axis=0).T,
        )

    def measure_gap_extents(self, series: SeriesSpec, row_indices: Ints) -> Ints:
        """Count the rows between each missing cell and its previous and next observation.

        Returns shape (cell_count, 2), with `UNBOUNDED_WINDOW` for a side without an observation.
        """
        no_windows = np.zeros((len(row_indices), 2), np.intp)
        neighbors = np.hstack(self.find_neighbors(series, row_indices, no_windows, 1))
        row_counts = np.abs(self.ranks[neighbors] - self.ranks[row_indices, None]) - 1
        return np.where(neighbors < 0, UNBOUNDED_WINDOW, row_counts)

    def get_max_window(self, series: SeriesSpec) -> int:
        """Return the mask window limit: a third of the mean observation count per group."""
        groups = self._groups[self._get_observations(series)[1][:-1]]
        group_count = 1 + int(np.count_nonzero(np.diff(groups)))
        return max(2, len(groups) // group_count // 3)

    def find_boundary_rows(
        self, series_specs: list[SeriesSpec], count: int, *, include_first: bool
    ) -> Ints:
        """Return the ascending rows of the last `count` observations of each series and group.

        `include_first` adds the rows of the first `count` observations.
        """
        is_boundary = np.zeros(len(self.values), bool)
        for series in series_specs:
            rows = self._get_observations(series)[1][:-1]
            groups, positions = self._groups[rows], np.arange(len(rows))
            is_boundary[rows[np.searchsorted(groups, groups, "right") - positions <= count]] = True
            if include_first:
                is_boundary[rows[positions - np.searchsorted(groups, groups) < count]] = True
        return np.flatnonzero(is_boundary)

    def _get_observations(self, series: SeriesSpec) -> tuple[Ints, Ints]:
        """Return the ranks of a series' observations, and their row indices followed by -1."""
        if series not in self._observations:
            is_observed = ~np.isnan(self.values[:, series.column_index])
            is_observed &= series.get_applicable_mask(self.values)
            ranks = np.flatnonzero(is_observed[self.order])
            self._observations[series] = ranks, np.append(self.order[ranks], -1)
        return self._observations[series]


@dataclass(frozen=True)
class TimeContext:
    """The indices of rows in a `TimeIndex`, whose table also contains their neighbors."""

    time_index: TimeIndex
    row_indices: Ints
    """Shape (row_count,): indices into the table of `time_index`."""
    windows: Ints
    """Shape (row_count, 2): the number of rows to mask before and after, to simulate a gap."""

    @classmethod
    def from_rows(cls, time_index: TimeIndex, row_indices: Ints) -> Self:
        """Build a context that masks no neighbors."""
        return cls(time_index, row_indices, np.zeros((len(row_indices), 2), np.intp))

    def take_rows(self, indices: Ints | slice) -> Self:
        return type(self)(self.time_index, self.row_indices[indices], self.windows[indices])

"""Functional dependencies: columns that a key determines, and categories that bin a number."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field

from imputeflow.arrays import Array, Floats, Ints, Mask
from imputeflow.constraints.relation import Domains, Relation, RowState
from imputeflow.constraints.value_constraints import select_nearest
from imputeflow.methods.group_statistics import compute_group_modes

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Lookup(Relation):
    """A table from the values of the key columns to those of the dependent columns."""

    kind: Literal["lookup"] = "lookup"
    key_count: int = 1
    """The number of leading `columns` that form the key."""
    is_closed: bool = False
    """Whether a key that is not in the table gets each dependent's most frequent value.

    That is the only way for all of its rows to get one value, whichever batch they are in.
    """
    table: Floats = Field(default_factory=lambda: np.empty((0, 0)))
    """Shape (entry_count, len(columns)), by descending frequency of the key; NaN if unknown."""
    is_estimated: Mask = Field(default_factory=lambda: np.empty((0, 0), bool))
    """The cells of `table` that were predicted, because no row of their key has a value."""

    @property
    def key_columns(self) -> tuple[int, ...]:
        return self.columns[: self.key_count]

    @property
    def dependents(self) -> tuple[int, ...]:
        return self.columns[self.key_count :]

    def fit_table(self, values: Floats) -> Self:
        """Return a copy whose table has each key's most frequent values in the encoded `values`."""
        rows = values[:, list(self.columns)]
        rows = rows[~np.isnan(rows[:, : self.key_count]).any(axis=1)]
        _, first_rows, entries, counts = np.unique(
            hash_rows(rows.T[: self.key_count]), True, True, True
        )
        table = rows[first_rows]
        for index in range(self.key_count, len(self.columns)):
            table[:, index] = compute_observed_modes(rows[:, index], entries, len(table))
        table = table[np.argsort(-counts, kind="stable")]
        return self.replace_fields(table=table, is_estimated=np.zeros(table.shape, bool))

    def extend_table(self, values: Floats) -> Self:
        """Return a copy that also has the keys and values that only the rows `values` show."""
        new_table = self.fit_table(values).table
        entries = self.find_entries(dict(zip(self.columns, new_table.T, strict=True)))
        is_known = entries >= 0
        table, is_estimated, entries = (
            self.table.copy(),
            self.is_estimated.copy(),
            entries[is_known],
        )
        is_update = np.isnan(self._observed_table[entries]) & ~np.isnan(new_table[is_known])
        table[entries] = np.where(is_update, new_table[is_known], table[entries])
        is_estimated[entries] &= ~is_update
        return self.replace_fields(
            table=np.vstack([table, new_table[~is_known]]),
            is_estimated=np.vstack([is_estimated, np.zeros_like(new_table[~is_known], bool)]),
        )

    def add_estimates(self, values: Floats, domains: Domains) -> Self:
        """Complete the table with the mean or mode of each key's rows in the imputed `values`."""
        entries = self.find_entries(values.T)
        table, values, entries = self.table.copy(), values[entries >= 0], entries[entries >= 0]
        for index, column in enumerate(self.dependents, self.key_count):
            fills = values[:, column]
            if domains[column].is_categorical:
                estimates = compute_observed_modes(fills, entries, len(table))
            else:
                sums = np.bincount(entries, np.nan_to_num(fills), len(table))
                counts = np.bincount(entries, ~np.isnan(fills), len(table))
                estimates = domains[column].project(sums / np.where(counts, counts, np.nan))
            table[:, index] = np.where(np.isnan(table[:, index]), estimates, table[:, index])
        return self.replace_fields(table=table, is_estimated=np.isnan(self.table))

    def find_entries(self, values: Mapping[int, Floats] | Floats) -> Ints:
        """Return each row's index in `table`, or -1. `values` are indexed by column."""
        hashes, order = self._sorted_hashes
        row_hashes = hash_rows([values[column] for column in self.key_columns])
        if not len(hashes):
            return np.full(len(row_hashes), -1)
        positions = np.searchsorted(hashes, row_hashes).clip(max=len(hashes) - 1)
        return np.where(hashes[positions] == row_hashes, order[positions], -1)

    def find_violations(self, values: Mapping[int, Floats]) -> Mask:
        expected = self._observed_table[self.find_entries(values), self.key_count :]
        actual = np.column_stack([values[column] for column in self.dependents])
        return (np.abs(actual - expected) > 0).any(axis=1)  # type: ignore[return-value]

    def deduce(self, state: RowState, domains: Domains, source: int) -> bool:
        is_open = np.logical_or.reduce([state[column].errors > 0 for column in self.dependents])
        rows = np.flatnonzero(is_open & (sum(state[key].errors for key in self.key_columns) == 0))
        entries = self.find_entries({key: state[key].values[rows] for key in self.key_columns})
        return (
            sum(
                state[column].write(rows, self._observed_table[entries, index], 0, source)
                for index, column in enumerate(self.dependents, self.key_count)
                if column in self.targets
            )
            > 0
        )

    def adjust(self, state: RowState, column: int, domains: Domains, source: int) -> None:
        if not len(self.table):
            return
        if column in self.key_columns:
            if self.key_count == 1:
                self._adjust_key(state, domains[column].is_categorical, source)
            return
        entries, values = (
            self.find_entries(state.get_values()),
            self.table[:, self.columns.index(column)],
        )
        estimates = np.where(entries < 0, np.nan, values[entries])
        if self.is_closed:
            has_key = ~np.isnan(sum(state[key].values for key in self.key_columns))
            estimates[has_key & (entries < 0)] = self._default_values[column]
        state[column].move_estimates(np.arange(state.row_count), estimates, source)

    @cached_property
    def _sorted_hashes(self) -> tuple[Array, Ints]:
        hashes = hash_rows(self.table.T[: self.key_count])
        order = np.argsort(hashes)
        return hashes[order], order

    @cached_property
    def _observed_table(self) -> Floats:
        """`table` without estimates, and with a last row of NaN for the entry -1."""
        observed = np.where(self.is_estimated, np.nan, self.table)
        return np.vstack([observed, np.full(len(self.columns), np.nan)])

    @cached_property
    def _default_values(self) -> dict[int, float]:
        groups = np.zeros(len(self.table), np.intp)
        return {
            column: float(compute_observed_modes(values, groups, 1)[0])
            for column, values in zip(self.columns, self.table.T, strict=True)
        }

    def _adjust_key(self, state: RowState, is_nominal: bool, source: int) -> None:
        """Move each estimated key to one whose entry has the row's values of the dependents.

        A nominal key also follows the predicted dependents if it can, because they have fewer
        categories and are predicted better.
        """
        key, cells = self.columns[0], state[self.columns[0]]
        known = np.column_stack([state[column].values for column in self.dependents])
        attempts = [known]
        if is_nominal:
            estimated = np.column_stack([
                select_nearest(np.unique(values[~np.isnan(values)]), state[column].estimates)
                for column, values in zip(self.dependents, self.table.T[1:], strict=True)
            ])  # fmt: skip
            attempts.insert(0, np.where(np.isnan(known), estimated, known))
        keys = np.full(state.row_count, np.nan)
        for required in attempts:
            pending = np.flatnonzero(np.isnan(keys))
            patterns, inverse = np.unique(~np.isnan(required[pending]), axis=0, return_inverse=True)
            for index, pattern in enumerate(patterns):
                rows = pending[inverse.ravel() == index]
                entries = self.find_entries({key: cells.estimates[rows]})
                keys[rows] = self._match_keys(
                    required[rows], pattern, cells.estimates[rows], entries, is_nominal
                )
        cells.move_estimates(np.arange(state.row_count), keys, source)

    def _match_keys(
        self, required: Floats, pattern: Mask, estimates: Floats, entries: Ints, is_nominal: bool
    ) -> Floats:
        """Return for each row a key whose dependents in `pattern` equal `required`, or NaN.

        That is the estimate if it qualifies, and otherwise the most frequent or the nearest key.
        """
        keys = self.table[:, 0]
        if not pattern.any():
            return estimates
        hashes = hash_rows(np.vstack([self.table[:, 1:], required]).T[pattern])
        _, groups = np.unique(hashes, return_inverse=True)
        table_groups, row_groups = groups[: len(keys)], groups[len(keys) :]
        # Within its group, an entry's position from 0 to 1 is its frequency rank or its key.
        if is_nominal:
            positions, row_positions = np.arange(len(keys)) / len(keys), np.zeros(len(entries))
        else:
            positions, row_positions = (
                (values.clip(keys.min(), keys.max()) - keys.min()) / (np.ptp(keys) or 1)
                for values in (keys, estimates)
            )
        coordinates = 4 * table_groups + positions
        order = np.argsort(coordinates)
        nearest = select_nearest(coordinates[order], 4 * row_groups + row_positions)
        matches = order[np.searchsorted(coordinates[order], nearest)]
        matches = np.where((entries >= 0) & (table_groups[entries] == row_groups), entries, matches)
        return np.where(table_groups[matches] == row_groups, keys[matches], np.nan)


class BinRelation(Relation):
    """`columns` are a number and a category, which is the bin that the number lies in."""

    kind: Literal["binning"] = "binning"
    starts: Floats
    """With `ends`, the ascending observed range of each bin. The exact edges lie between them."""
    ends: Floats
    codes: Floats
    """The category of each bin."""

    def find_violations(self, values: Mapping[int, Floats]) -> Mask:
        numbers, categories = (values[column] for column in self.columns)
        return np.abs(self._find_categories(numbers) - categories) > 0

    def deduce(self, state: RowState, domains: Domains, source: int) -> bool:
        numbers, categories = (state[column] for column in self.columns)
        rows = np.flatnonzero((categories.errors > 0) & (numbers.errors == 0))
        codes = self._find_categories(numbers.values[rows])
        return self.columns[1] in self.targets and categories.write(rows, codes, 0, source)

    def adjust(self, state: RowState, column: int, domains: Domains, source: int) -> None:
        numbers, categories = (state[index] for index in self.columns)
        is_number = column == self.columns[0]
        values = numbers.estimates if is_number else numbers.values
        bins = np.searchsorted((self.ends[:-1] + self.starts[1:]) / 2, values)
        if is_number:
            matches = categories.values[:, None] == self.codes
            bins = np.where(matches.any(axis=1), matches.argmax(axis=1), bins)
            lower, upper = self._open_ranges
            estimates = values.clip(lower[bins], upper[bins])
        else:
            estimates = np.where(np.isnan(values), np.nan, self.codes[bins])
        state[column].move_estimates(np.arange(state.row_count), estimates, source)

    @cached_property
    def _open_ranges(self) -> tuple[Floats, Floats]:
        """`starts` and `ends`, with the outer bins unbounded."""
        return np.append(-np.inf, self.starts[1:]), np.append(self.ends[:-1], np.inf)

    def _find_categories(self, numbers: Floats) -> Floats:
        """Return the category of each number; NaN between the observed ranges of two bins."""
        lower, upper = self._open_ranges
        bins = np.searchsorted(lower, numbers, "right") - 1
        return np.where(numbers <= upper[bins], self.codes[bins], np.nan)


def hash_rows(columns: Sequence[Floats] | Floats) -> Array:
    """Return a uint64 hash of each row of `columns`. For a single column it has no collisions."""
    hashes = np.zeros(len(columns[0]) if len(columns) else 0, np.uint64)
    for values in columns:
        # Adding 0.0 converts -0.0 to 0.0, and makes the array contiguous.
        hashes = (hashes ^ (values + 0.0).view(np.uint64)) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


def compute_observed_modes(values: Floats, groups: Ints, group_count: int) -> Floats:
    """Return each group's most frequent observed value; NaN if it has none."""
    is_observed = ~np.isnan(values)
    modes = compute_group_modes(values[is_observed], groups[is_observed])
    return np.append(modes, np.full(group_count - len(modes), np.nan))

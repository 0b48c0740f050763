"""Detects target leakage through rows that repeat one entity, as they do after a join.

If a customer's income is missing from either all or none of their orders, a masked cell can be
copied from another order, but an actually missing cell cannot. Tuning and scoring must then count
each customer once.
"""

from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy.special import pdtrc

from imputeflow.arrays import Floats, Ints
from imputeflow.kernels.row_hashing import compute_row_hashes, find_duplicate_rows

_MIN_GROUP_COUNT = 20
_MIN_NAMED_GROUP_COUNT = 6  # of the `group_by` column
_MIN_DUPLICATE_DEFICIT = 0.5
_MIN_ENTITY_DEFICIT = 0.15
_MAX_PAIRED_COLUMNS = 6
_MAX_PAIRED_CARDINALITY = 200
_MIN_MISSING_COUNT = 5
_MIN_Z_SCORE = 4
_MAX_P_VALUE = 1e-5
_MAX_UNIQUE_FRACTION = 0.97  # a column with more unique values is considered free of repeats
# A key determines the target if the within-group mismatch rate, relative to chance, is below this.
_MAX_RELATIVE_DISAGREEMENT = 0.2
_EXCESS_HASH_BITS = 11  # a float64 holds only 53 of the 64 bits exactly


class EntityKey(NamedTuple):
    """A partition of the rows into entities, in which a target tends to be missing throughout."""

    column: int | None
    """None if the key consists of two columns."""
    codes: Ints
    """Each row's entity, from 1; 0 where the key is missing."""
    unobserved_fraction: float
    """See `_CandidateKey.measure_donor_deficit`."""


class DuplicateGroups:
    """Finds the duplicate rows of a table, separately for each target.

    Rows are duplicates if they agree in the target and in a key that leaks it. A candidate key is
    one other column, or all other columns together.
    """

    def __init__(self, values: Floats, group_column: int | None = None) -> None:
        self._values = values
        self.group_column = group_column
        self._deficits: dict[int, dict[int, float]] = {}

    def find_entity_key(self, target: int, column_count: int) -> EntityKey | None:
        """Return the key for whose values the target tends to be missing in all rows, if any.

        The key is among the first `column_count` columns.
        """
        deficits = {c: d for c, d in self._get_deficits(target).items() if d and c < column_count}
        keys: list[tuple[int | None, _CandidateKey]] = [
            (column, self._single_column_keys[column]) for column in deficits
        ]
        # Two attributes, such as age and weight, tell apart entities that share one of them.
        if len(columns := nlargest(2, deficits, key=deficits.__getitem__)) > 1:
            keys.append((None, _CandidateKey.from_values(self._values[:, columns])))
        keys += [
            (None, key)
            for pair, key in self._pair_keys.items()
            if target not in pair and max(pair) < column_count
        ]
        missing_rows = np.flatnonzero(np.isnan(self._values[:, target]))
        candidates = [
            EntityKey(column, key.codes, deficit)
            for column, key in keys
            if (deficit := key.measure_donor_deficit(missing_rows)) >= _MIN_ENTITY_DEFICIT
            and key.has_unobserved_groups(missing_rows)
        ]
        if not candidates:
            return None
        best = max(key.unobserved_fraction for key in candidates)
        # Of nested entities, such as patients and hospitals, the largest that qualify go missing.
        return min(
            (key for key in candidates if key.unobserved_fraction > 0.9 * best),
            key=lambda key: (key.codes.max(), key.column is None, key.column != self.group_column),
        )

    def find_representative_indices(self, target: int) -> Ints | None:
        """Return the index of the first row of each row's group; None if there is no leakage."""
        y = self._values[:, target]
        missing_rows = np.flatnonzero(np.isnan(y))
        observed_rows = np.flatnonzero(~np.isnan(y))
        if len(missing_rows) < _MIN_MISSING_COUNT or len(observed_rows) < _MIN_GROUP_COUNT:
            return None

        representatives = np.arange(len(y))
        for key in self._list_candidate_keys(target):
            row_indices = observed_rows[key.codes[observed_rows] > 0]
            first_rows = _find_first_duplicates(key.codes, y, row_indices)
            if first_rows is not None:
                representatives[row_indices] = np.minimum(representatives[row_indices], first_rows)
        # Under another key, a representative may itself be a duplicate: compress those paths.
        ancestors = representatives[representatives]
        while (representatives != ancestors).any():
            representatives = ancestors
            ancestors = representatives[representatives]
        return representatives if (representatives != np.arange(len(y))).any() else None

    def _get_deficits(self, target: int) -> dict[int, float]:
        if target not in self._deficits:
            missing_rows = np.flatnonzero(np.isnan(self._values[:, target]))
            self._deficits[target] = {
                column: key.measure_donor_deficit(missing_rows)
                for column, key in self._single_column_keys.items()
                if column != target
            }
        return self._deficits[target]

    def _list_candidate_keys(self, target: int) -> list["_CandidateKey"]:
        """Return the keys in whose groups missing cells have a donor far less often."""
        deficits = self._get_deficits(target)
        keys = [
            self._single_column_keys[c] for c in deficits if deficits[c] > _MIN_DUPLICATE_DEFICIT
        ]
        # One column without repeats makes all rows differ, so the composite key can be skipped.
        other_columns = set(range(self._values.shape[1])) - {target}
        if other_columns <= self._columns_with_repeats:
            hashes = (self._row_hashes - self._hash_column(target)) >> _EXCESS_HASH_BITS
            key = _CandidateKey.from_values(hashes.astype(np.float64))
            missing_rows = np.flatnonzero(np.isnan(self._values[:, target]))
            if key.measure_donor_deficit(missing_rows) > _MIN_DUPLICATE_DEFICIT:
                keys.append(key)
        return keys

    @cached_property
    def _value_counts(self) -> list[tuple[int, int]]:
        """Each column's numbers of unique values and of observed values."""
        counts = []
        for values in self._values.T:
            observed = np.sort(values[values == values])
            change_count = int(np.count_nonzero(observed[1:] != observed[:-1]))
            counts.append((change_count + 1 if len(observed) else 0, len(observed)))
        return counts

    @cached_property
    def _columns_with_repeats(self) -> set[int]:
        """The columns with repeated values, where missing values count as repeats."""
        return {
            column
            for column, (unique_count, _) in enumerate(self._value_counts)
            if unique_count < _MAX_UNIQUE_FRACTION * len(self._values)
        }

    @cached_property
    def _single_column_keys(self) -> dict[int, "_CandidateKey"]:
        return {
            column: _CandidateKey.from_values(self._values[:, column])
            for column, (unique_count, observed_count) in enumerate(self._value_counts)
            if (_MIN_NAMED_GROUP_COUNT if column == self.group_column else _MIN_GROUP_COUNT)
            <= unique_count
            < _MAX_UNIQUE_FRACTION * observed_count
        }

    @cached_property
    def _pair_keys(self) -> dict[tuple[int, int], "_CandidateKey"]:
        """The pairs of coarse columns that may identify an entity, such as store and product."""
        counts = [unique_count for unique_count, _ in self._value_counts]
        max_count = min(_MAX_PAIRED_CARDINALITY, len(self._values) // 10)
        columns = [column for column, count in enumerate(counts) if 1 < count <= max_count]
        return {
            (first, second): _CandidateKey.from_values(self._values[:, [first, second]])
            for first, second in combinations(columns[:_MAX_PAIRED_COLUMNS], 2)
            if counts[first] * counts[second] >= _MIN_GROUP_COUNT
        }

    @cached_property
    def _row_hashes(self) -> Ints:
        """The sum of each row's cell hashes, from which any one column can be subtracted."""
        return sum(map(self._hash_column, range(self._values.shape[1])), np.zeros(1, np.uint64))

    def _hash_column(self, column: int) -> Ints:
        # A distinct odd multiplier per column makes the sum depend on the order of the values.
        return compute_row_hashes(self._values[:, column, None]) * np.uint64(2 * column + 1)


@dataclass(frozen=True)
class _CandidateKey:
    """A partition of the rows into groups that may each be one entity."""

    codes: Ints
    """Each row's group, from 1; 0 where the key is missing."""
    group_sizes: Ints

    @classmethod
    def from_values(cls, values: Floats) -> Self:
        """Group the rows by `values`, which has one or several columns."""
        values = np.ascontiguousarray(values.reshape(len(values), -1))
        first_rows, occurrence_ranks = find_duplicate_rows(values)
        codes = np.cumsum(occurrence_ranks == 0, dtype=np.int32)[first_rows]
        codes *= ~np.isnan(values).any(axis=1)
        return cls(codes, np.bincount(codes))

    def measure_donor_deficit(self, missing_rows: Ints) -> float:
        """Return by what fraction missing cells have a donor less often than observed ones do.

        A donor is another row of the group in which the target is observed. `missing_rows` are
        those in which it is not. The result is 0 unless the difference is significant.
        """
        missing_counts = self._count_by_group(missing_rows)
        observed_counts = self.group_sizes[1:] - missing_counts
        if not observed_counts.any() or not missing_counts.any():
            return 0
        observed_donor_rate = 1 - (observed_counts == 1).sum() / observed_counts.sum()
        difference = (
            observed_donor_rate - missing_counts[observed_counts > 0].sum() / missing_counts.sum()
        )
        variance = observed_donor_rate * (1 - observed_donor_rate) / missing_counts.sum()
        return (
            float(difference / observed_donor_rate)
            if difference > _MIN_Z_SCORE * np.sqrt(variance)
            else 0
        )

    def has_unobserved_groups(self, missing_rows: Ints) -> bool:
        """Return whether more groups of several rows are wholly missing than chance explains."""
        missing_counts = self._count_by_group(missing_rows)
        sizes = self.group_sizes[1:]
        # Rows with one key are alike, so their rate may be well above the table's.
        rate = (missing_counts.sum() / sizes.sum()) ** 0.75
        count = np.count_nonzero((missing_counts == sizes) & (sizes > 1))
        expected_count = (rate ** sizes[sizes > 1]).sum()
        return bool(count and pdtrc(count - 1, expected_count) < _MAX_P_VALUE)

    def _count_by_group(self, row_indices: Ints) -> Ints:
        return np.bincount(self.codes[row_indices], minlength=len(self.group_sizes))[1:]


def _find_first_duplicates(key_codes: Ints, y: Floats, row_indices: Ints) -> Ints | None:
    """Map each of `row_indices` to the first row with its key if `y` agrees, else to itself.

    Returns None if the key has too few groups, or does not determine `y`.
    """
    _, first_positions, groups = np.unique(
        key_codes[row_indices], return_index=True, return_inverse=True
    )
    first_rows = row_indices[first_positions][groups]
    is_repeat = first_rows != row_indices
    is_match = y[row_indices] == y[first_rows]
    value_frequencies = np.unique(y[row_indices], return_counts=True)[1] / len(row_indices)
    chance_disagreement = 1 - (value_frequencies**2).sum()
    disagreement = (~is_match)[is_repeat].mean()
    if (
        len(first_positions) < _MIN_GROUP_COUNT
        or disagreement >= _MAX_RELATIVE_DISAGREEMENT * chance_disagreement
    ):
        return None
    return np.where(is_match, first_rows, row_indices)

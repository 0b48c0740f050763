"""Infers what one column determines: lookups by a key, bins of a number, and one-hot groups."""

from collections.abc import Iterator, Sequence

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.constraints.equations import OneHotGroup
from imputeflow.constraints.lookups import BinRelation, Lookup
from imputeflow.methods.group_statistics import compute_group_modes
from imputeflow.profiling.table_sample import TableSample

# Evidence is the number of rows that would contradict a relation if the columns were independent.
_MIN_EVIDENCE = 20
_MIN_GROUP_EVIDENCE = 6  # lower, because the user has named the key
_MAX_EXCEPTION_RATE = 0.02  # relative to the evidence
_PREFILTER_ROWS = 200
_MAX_PREFILTER_EXCEPTION_RATE = 0.15
_MAX_DISTINCT_KEY_FRACTION = 0.75
_MAX_BINS = 32
_MAX_EDGE_SPACING_RATIO = 12
_MIN_ONE_HOT_MEMBER_EVIDENCE = 3


def infer_lookups(table: TableSample, binnings: Sequence[BinRelation]) -> list[Lookup]:
    """Return a lookup, without its table, for each key that determines other columns."""
    counts, spec = table.distinct_counts, table.spec
    binned = {binning.columns for binning in binnings}
    observed_counts = (~np.isnan(table.rows)).sum(axis=0)
    entity_keys = [*([] if table.group_column is None else [table.group_column]), *spec.key_columns]
    columns = sorted(
        table.varying_columns, key=lambda c: (not table.codecs[c].is_label, -counts[c])
    )
    keys = [
        column
        for column in columns
        if table.codecs[column].is_label
        or (
            counts[column] <= _MAX_DISTINCT_KEY_FRACTION * observed_counts[column]
            and table.get_domain(column).resolution >= 1
        )
    ]
    lookups: list[Lookup] = []
    for key in [*entity_keys, *keys]:
        # An attribute that differs between most entities only stands in for the entity's key.
        is_redundant = any(
            key in lookup.dependents and 2 * counts[key] > counts[lookup.columns[0]]
            for lookup in lookups
        )
        if is_redundant and not table.codecs[key].is_label:
            continue
        is_group = key == table.group_column
        dependents = [
            column
            for column in _prefilter_dependents(
                table, key, table.values if key in entity_keys else table.rows
            )
            if (key, column) not in binned
            and not (is_group and column in spec.group_keys)
            and _is_dependent(
                table.values[:, key],
                table.values[:, column],
                _MIN_GROUP_EVIDENCE if is_group else _MIN_EVIDENCE,
            )
        ]
        is_known = key in spec.group_keys and len(spec.group_keys) == 1
        targets = (
            *table.select_targets([key], dependents),
            *table.select_targets(dependents, [key]),
        )
        if dependents and not is_known and targets:
            key_name = spec.group_name if is_group else table.codecs[key].name
            names = ", ".join(table.codecs[column].name for column in dependents)
            lookups.append(
                Lookup(
                    description=f"{key_name} determines {names}",
                    columns=(key, *dependents),
                    targets=targets,
                    is_inferred=True,
                    is_closed=is_group,
                )
            )
    return lookups


def infer_binnings(table: TableSample) -> list[BinRelation]:
    """Return the columns of few values of which each covers one range of a numeric column."""
    # The last bin of a time would claim all later times.
    counts, numeric_columns = (
        table.distinct_counts,
        np.array([c for c in table.numeric_columns if not table.is_time(c)], np.intp),
    )
    binnings = []
    for column in table.varying_columns:
        numbers = numeric_columns[counts[numeric_columns] >= 2 * counts[column]]
        if counts[column] > _MAX_BINS or not len(numbers) or column in table.spec.group_keys:
            continue
        # In the order of the right number, the category changes only once per bin.
        rows = table.rows[np.flatnonzero(~np.isnan(table.rows[:, column]))[:_PREFILTER_ROWS]]
        categories = rows[np.argsort(rows[:, numbers], axis=0), column]
        is_observed = np.arange(1, len(rows))[:, None] < (~np.isnan(rows[:, numbers])).sum(axis=0)
        change_counts = ((categories[1:] != categories[:-1]) & is_observed).sum(axis=0)
        expected_counts = is_observed.sum(axis=0) * (np.diff(rows[:, column]) != 0).mean()
        is_candidate = (
            change_counts < counts[column] + _MAX_PREFILTER_EXCEPTION_RATE * expected_counts
        )
        for number in numbers[is_candidate][np.argsort(change_counts[is_candidate], kind="stable")][
            :3
        ].tolist():
            if table.select_targets((number, column)) and (
                binning := _fit_binning(table, number, column)
            ):
                binnings.append(binning)
                break
    return binnings


def infer_one_hot_groups(table: TableSample) -> Iterator[OneHotGroup]:
    """Yield the runs of adjacent 0/1 columns of which no row has two set."""
    columns = [column for column in table.varying_columns if is_binary(table, column)]
    while len(columns) > 1:
        members, is_set = [], np.zeros(len(table.rows), bool)
        for column in columns:
            if (is_set & (table.rows[:, column] == 1)).any():
                break
            members.append(column)
            is_set |= table.rows[:, column] == 1
        values = table.rows[:, members]
        rates, counts = np.nanmean(values, axis=0), (~np.isnan(values)).sum(axis=0)
        is_exhaustive = rates.sum() > 0.9 and not (values == 0).all(axis=1).any()
        evidence = counts * rates * (rates.sum() - rates)
        # A rare flag can avoid the others by chance, unless its name shows that it is one of them.
        prefixes = np.array([table.codecs[column].name.rpartition("_")[0] for column in members])
        is_named = (prefixes != "") & (prefixes == prefixes[rates.argmax()])
        is_member = is_exhaustive | is_named | (evidence >= _MIN_ONE_HOT_MEMBER_EVIDENCE)
        group = tuple(np.array(members)[is_member].tolist())
        if len(group) < 2 or evidence[is_member].sum() < (
            _MIN_GROUP_EVIDENCE if is_exhaustive else 2 * _MIN_EVIDENCE
        ):
            columns = columns[1:]
            continue
        columns = [column for column in columns if column > group[-1]]
        if targets := table.select_targets(group):
            total = " + ".join(map(table.get_sql_name, group))
            yield OneHotGroup(
                description=f"{total} {'=' if is_exhaustive else '<='} 1",
                columns=group,
                targets=targets,
                is_inferred=True,
                is_exhaustive=bool(is_exhaustive),
            )


def is_binary(table: TableSample, column: int) -> bool:
    """Return whether a column is boolean, or is numeric with only the values 0 and 1."""
    codec = table.codecs[column]
    if codec.is_label:
        return codec.categories in ((False, True), (0, 1))
    return bool(
        table.distinct_counts[column] <= 2 and table.get_domain(column).observed_range == (0, 1)
    )


def _prefilter_dependents(table: TableSample, key: int, rows: Floats) -> list[int]:
    """Return the columns that agree in a sample of the pairs of `rows` that share a key."""
    order = np.argsort(rows[:, key], kind="stable")
    positions = np.flatnonzero(np.diff(rows[order, key]) == 0)
    positions = positions[:: len(positions) // _PREFILTER_ROWS + 1]
    columns = np.array([column for column in table.varying_columns if column != key], np.intp)
    if len(positions) < _MIN_GROUP_EVIDENCE or not len(columns):
        return []
    first, second = (rows[order[positions + offset]][:, columns] for offset in (0, 1))
    exception_counts = (np.abs(first - second) > 0).sum(axis=0)
    unrelated = second[np.random.default_rng(table.seed).permutation(len(second))]
    expected_counts = (np.abs(first - unrelated) > 0).sum(axis=0)
    return columns[exception_counts < _MAX_PREFILTER_EXCEPTION_RATE * expected_counts].tolist()  # type: ignore[no-any-return]


def _is_dependent(keys: Floats, values: Floats, min_evidence: int) -> bool:
    is_observed = ~np.isnan(keys + values)
    if not is_observed.any():
        return False
    values = values[is_observed]
    distinct_keys, groups, sizes = np.unique(
        keys[is_observed], return_inverse=True, return_counts=True
    )
    exception_count = (values != compute_group_modes(values, groups)[groups]).sum()
    # The first row of each key cannot contradict it.
    evidence = (len(values) - len(distinct_keys)) * _compute_non_modal_fraction(
        values[sizes[groups] > 1]
    )
    return bool(evidence >= min_evidence and exception_count <= _MAX_EXCEPTION_RATE * evidence)


def _fit_binning(table: TableSample, number: int, column: int) -> BinRelation | None:
    pairs = table.values[:, [number, column]]
    numbers, categories = pairs[~np.isnan(pairs).any(axis=1)].T
    codes = np.unique(categories)
    if len(codes) < 2:
        return None
    bins = [np.sort(numbers[categories == code]) for code in codes]
    order = np.argsort([values[len(values) // 2] for values in bins])
    bins = [bins[index] for index in order]
    for index in range(len(bins) - 1):  # cut between two bins where the fewest values are lost
        below, above = bins[index], bins[index + 1]
        errors = np.searchsorted(above, below, "right") - np.searchsorted(below, below, "right")
        edge = below[errors.argmin()]
        bins[index], bins[index + 1] = below[below <= edge], above[above > edge]
        if not len(bins[index + 1]):
            return None
    # Bins adjoin. Groups whose ranges merely do not overlap may come to overlap later.
    levels = np.unique(numbers)
    edges = np.searchsorted(levels, [values[0] for values in bins[1:]])
    spacings = np.diff(levels)
    ratios = [
        spacings[edge - 1] / np.median(spacings[max(edge - 10, 0) : edge + 9]) for edge in edges
    ]
    if np.median(ratios) > _MAX_EDGE_SPACING_RATIO:
        return None
    evidence = (len(numbers) - 2 * len(codes)) * _compute_non_modal_fraction(categories)
    exception_count = len(numbers) - sum(map(len, bins))
    if evidence < _MIN_EVIDENCE or exception_count > _MAX_EXCEPTION_RATE * evidence:
        return None
    return BinRelation(
        description=f"{table.codecs[column].name} is a bin of {table.codecs[number].name}",
        columns=(number, column),
        targets=table.select_targets((number, column)),
        is_inferred=True,
        starts=np.array([values[0] for values in bins]),
        ends=np.array([values[-1] for values in bins]),
        codes=codes[order],
    )


def _compute_non_modal_fraction(values: Floats) -> float:
    return (
        float(1 - np.unique(values, return_counts=True)[1].max() / len(values))
        if len(values)
        else 0
    )

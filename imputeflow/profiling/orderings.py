"""Infers inequalities between columns, monotonic series, and angles, whose order wraps around."""

import math
from collections.abc import Collection, Iterator

import numpy as np

from imputeflow.constraints.inequalities import Inequality
from imputeflow.frames.name_hints import is_angle_name
from imputeflow.profiling.table_sample import TableSample

_PREFILTER_ROWS = 100
# Evidence is the number of rows that would contradict a relation if the columns were independent.
_MIN_EVIDENCE = 12
_MIN_EVIDENCE_RATE = 0.05
_MAX_EXCEPTION_RATE = 0.03  # relative to the evidence
_MAX_NUMERIC_EXCEPTION_FRACTION = 0.0075
# An inequality is of no use if even the closest rows are this many standard deviations inside it.
_MAX_SLACK = 1.5
_MAX_CANDIDATES = 8
_MAX_INEQUALITIES = 64
_MIN_MONOTONIC_STEPS = 12
_MIN_WRAPAROUNDS = 4


def infer_inequalities(
    table: TableSample, related: Collection[Collection[int]]
) -> list[Inequality]:
    """Return the inequalities that no others imply, except within a set of `related` columns."""
    # A measurement that happens to stay above a day count will not do so forever.
    columns = np.array(
        [
            c
            for c in table.numeric_columns
            if table.codecs[c].kind == "date" or not table.is_time(c)
        ],
        np.intp,
    )
    is_date = np.array([table.codecs[column].kind == "date" for column in columns])
    head = table.rows[:_PREFILTER_ROWS, columns]
    shuffled = np.roll(head, 1, axis=0)
    candidates = []
    for index, smaller in enumerate(columns.tolist()):
        exception_counts, evidence = (
            (head[:, [index]] > rows).sum(axis=0) for rows in (head, shuffled)
        )
        is_candidate = (exception_counts < 0.2 * evidence) & (is_date == is_date[index])
        # The closest columns imply the inequalities with the others.
        order = np.argsort(
            np.nansum(head[:, is_candidate] - head[:, [index]], axis=0), kind="stable"
        )
        for larger in columns[is_candidate][order[:_MAX_CANDIDATES]].tolist():
            pair = (smaller, larger)
            is_new = larger != smaller and not any(
                smaller in group and larger in group for group in related
            )
            if is_new and table.select_targets(pair) and (tested := _test_inequality(table, *pair)):
                candidates.append(tested)

    # The tightest come first, so that an implied inequality follows the chain that implies it.
    inequalities: list[Inequality] = []
    above: dict[int, set[int]] = {column: {column} for column in columns.tolist()}
    for _, inequality in sorted(candidates, key=lambda candidate: candidate[0]):
        smaller, larger = inequality.columns
        if larger in above[smaller] or smaller in above[larger]:
            continue
        inequalities.append(inequality)
        for columns_above in above.values():
            if smaller in columns_above:
                columns_above |= above[larger]
        if len(inequalities) == _MAX_INEQUALITIES:
            break
    return inequalities


def infer_directions(table: TableSample, columns: Collection[int]) -> Iterator[tuple[int, int]]:
    """Yield each of `columns` that is monotonic but for a few resets, with its direction."""
    for column in columns if table.time_order is not None else ():
        steps = table.compute_series_steps(column)
        rise_count, fall_count = (steps > 0).sum(), (steps < 0).sum()
        count = max(rise_count, fall_count)
        if count >= _MIN_MONOTONIC_STEPS and min(rise_count, fall_count) <= 0.01 * count:
            yield column, 1 if rise_count > fall_count else -1


def infer_period(table: TableSample, column: int) -> float | None:
    """Return 360 or 2 pi if a column is an angle, by its name or by how its series wraps around."""
    minimum, maximum = table.get_domain(column).observed_range
    for period in (360, 2 * math.pi):
        limit = period * 1.001  # allows for rounding, as in 6.29
        is_in_range = maximum <= limit if minimum >= 0 else max(-minimum, maximum) <= limit / 2
        if (
            not is_in_range
            or table.get_domain(column).resolution > period / 8
            or maximum - minimum < 0.6 * period
        ):
            continue
        if is_angle_name(table.codecs[column].name):
            return period
        if table.time_order is not None and maximum - minimum > 0.9 * period:
            # Only in an angle are jumps across the whole range more common than those across half.
            jumps = np.abs(table.compute_series_steps(column)) / period
            wraparound_count = (jumps > 0.8).sum()
            if wraparound_count >= _MIN_WRAPAROUNDS + 2 * ((jumps > 0.4) & (jumps <= 0.6)).sum():
                return period
    return None


def _test_inequality(
    table: TableSample, smaller: int, larger: int
) -> tuple[float, Inequality] | None:
    """Return the mean difference and the inequality, if the sample supports it."""
    pairs = table.rows[:, [smaller, larger]]
    left, right = pairs[~np.isnan(pairs).any(axis=1)].T
    if len(left) < _MIN_EVIDENCE:
        return None
    evidence = np.searchsorted(np.sort(right), left).mean()
    differences = right - left
    # Among numbers, more exceptions mean a tendency, as of a population to grow, and not a law.
    max_exception_count = len(left) * (
        1 if table.codecs[larger].kind == "date" else _MAX_NUMERIC_EXCEPTION_FRACTION
    )
    if (
        evidence < max(_MIN_EVIDENCE, _MIN_EVIDENCE_RATE * len(left))
        or (differences < 0).sum() > min(_MAX_EXCEPTION_RATE * evidence, max_exception_count)
        or np.sort(differences)[len(left) // 20] > _MAX_SLACK * differences.std() > 0
    ):
        return None
    is_strict = bool(differences.all() and table.get_domain(larger).resolution)
    return float(differences.mean()), Inequality(
        description=(" < " if is_strict else " <= ").join(
            map(table.get_sql_name, (smaller, larger))
        ),
        columns=(smaller, larger),
        targets=table.select_targets((smaller, larger)),
        is_inferred=True,
        is_strict=is_strict,
        is_local=table.codecs[larger].kind != "date",
    )

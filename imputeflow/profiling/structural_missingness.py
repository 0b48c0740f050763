"""Infers structural missingness: a column that is missing wherever a simple condition holds.

A survey's skip logic is the typical case. The rows are split by one deciding column, at the point
that best separates two missing rates. The split is structural if one rate is almost 1.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.constraints.applicability import Applicability, Clause
from imputeflow.frames.name_hints import infer_name_hint
from imputeflow.frames.sql_text import format_literal
from imputeflow.profiling.table_sample import TableSample

_MAX_CLAUSES = 3
_MIN_ABSENT_EVENT_FRACTION = 0.3
_MAX_CATEGORIES = 50
_MAX_CANDIDATES = 6
_MIN_PREFILTER_Z_SCORE = 3.5
_MIN_EXCLUDED_ROWS = 12
_MAX_EXCEPTION_RATE = 0.03
# The more of a column's missing cells a condition explains, the fewer rows it needs.
_EXPLAINED_FRACTIONS, _MIN_SIZES = (0.15, 0.85), (80, _MIN_EXCLUDED_ROWS)
_SIGNIFICANCE_LEVEL = 1e-6  # for all splits of all columns together
# The missing rate must jump at a threshold. The rows just inside it may exceed the rate of the
# other applicable rows by only a part of the way to 1: a smaller part if few rows are excluded.
_EDGE_ROWS = (20, 100)
_EDGE_TEST_SIZES, _MAX_EDGE_EXCESSES = (100, 600), (0.3, 0.65)
# Fewer separate stretches of time or groups than this are an outage, whatever coincides with them.
_MIN_NUMERIC_RUNS = 5
_MIN_CATEGORICAL_RUNS = 2


class _Split(NamedTuple):
    log_likelihood_ratio: float
    clause: Clause


def infer_applicabilities(table: TableSample, missing_mask: Mask) -> Iterator[Applicability]:
    """Yield the condition of each optional target that has one.

    `missing_mask` has the shape of `table.values`. It excludes sentinels, which are also NaN there.
    """
    missing_counts = missing_mask.sum(axis=0)
    targets = [
        target
        for target in table.spec.optional_targets
        if target not in table.spec.condition_columns
        and _MIN_EXCLUDED_ROWS <= missing_counts[target] < len(missing_mask)
    ]
    if not targets:
        return
    deciders = [column for column in table.varying_columns if _can_decide(table, column)]
    candidates = _prefilter_deciders(table, missing_mask, targets, deciders)
    for target in targets:
        is_missing = missing_mask[:, target]
        clauses = list(_iter_event_clauses(table, is_missing))[:1]
        rows = np.arange(len(is_missing))
        if clauses:
            rows = rows[~np.isnan(table.values[:, clauses[0].column])]
        for _ in range(_MAX_CLAUSES):
            splits = [
                split
                for column in candidates[target]
                for split in _iter_splits(
                    table, column, rows, is_missing, len(targets) * len(deciders)
                )
            ]
            if not splits:
                break
            clause = max(splits, key=lambda split: split.log_likelihood_ratio).clause
            is_excluded = clause.evaluate(table.values[:, clause.column]) == 0
            if not _is_outage(table, clause.column, is_excluded):
                clauses.append(clause)
            rows = rows[~is_excluded[rows]]
        if clauses:
            columns = tuple(dict.fromkeys(clause.column for clause in clauses))
            condition = " AND ".join(clause.sql for clause in clauses)
            yield Applicability(
                description=f"{table.codecs[target].name} applies only where {condition}",
                columns=(target, *columns),
                targets=table.select_targets(columns, [target]),
                is_inferred=True,
                clauses=tuple(clauses),
            )


def _iter_event_clauses(table: TableSample, is_missing: Mask) -> Iterator[Clause]:
    """Yield the dates without which a target is missing, as a reason is without a cancellation."""
    for column in table.numeric_columns:
        spec = table.spec
        if table.codecs[column].kind != "date" or column in (
            *spec.time_keys,
            *spec.inferred_targets,
        ):
            continue
        has_date = ~np.isnan(table.values[:, column])
        if 0 < has_date.mean() < 1 - _MIN_ABSENT_EVENT_FRACTION:
            missing_counts = np.bincount(has_date[is_missing], minlength=2)
            _, ratio = _find_change_point(np.bincount(has_date), missing_counts, is_gradual=False)
            if ratio > -math.log(_SIGNIFICANCE_LEVEL / len(table.codecs)):
                sql = f"{table.get_sql_name(column)} IS NOT NULL"
                yield Clause(
                    column=column,
                    sql=sql,
                    requires_value=True,
                    nearest_value=table.get_domain(column).center,
                )


def _can_decide(table: TableSample, column: int) -> bool:
    """Exclude times, groups and entities: what is missing for one of those is an outage."""
    codec = table.codecs[column]
    is_outage_column = table.is_time(column) or column in table.spec.group_keys
    has_many_categories = len(codec.categories) > _MAX_CATEGORIES
    return not (is_outage_column or has_many_categories or infer_name_hint(codec.name) == "entity")


def _prefilter_deciders(
    table: TableSample, missing_mask: Mask, targets: list[int], deciders: list[int]
) -> dict[int, list[int]]:
    """Return, for each target, the deciders that correlate most with its missingness."""
    stride = len(missing_mask) // 20_000 + 1
    indicators = missing_mask[::stride, targets].astype(np.float32)
    indicators -= indicators.mean(axis=0)
    indicators /= indicators.std(axis=0).clip(1e-9)
    z_scores = np.zeros((len(deciders), len(targets)))
    for index, column in enumerate(deciders):
        values = table.values[::stride, column]
        if table.codecs[column].is_label:
            features = values[:, None] == np.arange(len(table.codecs[column].categories))
        else:
            ordered = np.sort(table.rows[:, column])[: (~np.isnan(table.rows[:, column])).sum()]
            levels = np.array([0, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97])
            cuts = np.unique(ordered[(levels * len(ordered)).astype(np.intp)])
            features = np.column_stack([values[:, None] <= cuts, values >= ordered[-1]])
        is_observed = ~np.isnan(values)[:, None]
        centered = (features - features.sum(axis=0) / max(1, is_observed.sum())) * is_observed
        centered /= np.sqrt((centered**2).sum(axis=0)).clip(1e-9)
        z_scores[index] = np.abs(centered.astype(np.float32).T @ indicators).max(axis=0)
    return {
        target: [
            deciders[index]
            for index in np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES]
            if scores[index] > _MIN_PREFILTER_Z_SCORE and deciders[index] != target
        ]
        for target, scores in zip(targets, z_scores.T, strict=True)
    }


def _iter_splits(
    table: TableSample, column: int, rows: Ints, missing_mask: Mask, test_count: int
) -> Iterator[_Split]:
    """Yield the structural splits of `rows` by `column`: at most one for each direction."""
    values, is_missing = table.values[rows, column], missing_mask[rows]
    is_decided, is_categorical = ~np.isnan(values), table.codecs[column].is_label
    levels, codes, counts = np.unique(values[is_decided], return_inverse=True, return_counts=True)
    if len(levels) < 2 or not is_missing[is_decided].any():
        return
    missing_counts = np.bincount(codes[is_missing[is_decided]], minlength=len(levels))
    orders = [np.arange(len(levels)), np.arange(len(levels))[::-1]]
    if is_categorical:
        orders = [np.lexsort((-counts, -missing_counts / counts))]
    split_count = 2 ** len(levels) if is_categorical else 2 * len(levels)
    undecided_observed_count = (~is_missing[~is_decided]).sum()
    holds_if_missing = undecided_observed_count > _MAX_EXCEPTION_RATE * (~is_decided).sum()

    for order in orders:
        size, ratio = _find_change_point(
            counts[order], missing_counts[order], is_gradual=not is_categorical
        )
        if ratio <= math.log(test_count * split_count / _SIGNIFICANCE_LEVEL):
            continue
        excluded, included = order[:size], order[size:]
        if is_categorical:
            included = included[np.argsort((missing_counts - counts)[included], kind="stable")]
        build_clause = _build_category_clause if is_categorical else _build_threshold_clause
        clause = build_clause(table, column, levels[excluded].tolist(), levels[included].tolist())
        yield _Split(ratio, clause.replace_fields(holds_if_missing=bool(holds_if_missing)))


def _build_category_clause(
    table: TableSample, column: int, excluded: list[float], included: list[float]
) -> Clause:
    """`included` starts with the category that is most frequent where the target is observed."""
    is_negated = len(excluded) < len(included)
    codes = sorted(excluded if is_negated else included)
    listed = ", ".join(format_literal(table.codecs[column].categories[int(code)]) for code in codes)
    if len(codes) == 1:
        comparison = f"{'<>' if is_negated else '='} {listed}"
    else:
        comparison = f"{'NOT IN' if is_negated else 'IN'} ({listed})"
    return Clause(
        column=column,
        sql=f"{table.get_sql_name(column)} {comparison}",
        excluded_codes=tuple(sorted(excluded)),
        nearest_value=included[0],
    )


def _build_threshold_clause(
    table: TableSample, column: int, excluded: list[float], included: list[float]
) -> Clause:
    """The threshold lies between the end of `excluded` and the start of `included`."""
    bound = nearest = included[0]
    is_lower_bound = nearest > excluded[-1]
    operator = ">" if is_lower_bound else "<"
    comparison = f"{operator}= {format_literal(nearest)}"
    if len(excluded) == 1 < len(included):  # any area above 0 applies, not only the observed ones
        bound = math.nextafter(excluded[0], nearest)
        comparison = f"{operator} {format_literal(excluded[0])}"
    return Clause(
        column=column,
        sql=f"{table.get_sql_name(column)} {comparison}",
        lower=bound if is_lower_bound else None,
        upper=None if is_lower_bound else bound,
        nearest_value=nearest,
    )


def _find_change_point(
    counts: Ints, missing_counts: Ints, *, is_gradual: bool
) -> tuple[int, float]:
    """Return how many leading levels are structurally missing, and the log-likelihood ratio.

    The ratio is 0 if there are none. `is_gradual` means that the levels are ordered, so that the
    missing rate might only be rising smoothly toward 1, as when values are missing at random.
    """
    sizes, missing = counts.cumsum(), missing_counts.cumsum()
    other_sizes, other_missing = sizes[-1] - sizes[:-1], missing[-1] - missing[:-1]
    ratios = _compute_log_likelihood(sizes[:-1], missing[:-1])
    ratios += _compute_log_likelihood(other_sizes, other_missing)
    ratios -= _compute_log_likelihood(sizes[-1:], missing[-1:])
    ratios[missing[:-1] / sizes[:-1] <= other_missing / other_sizes] = 0
    index = int(ratios.argmax())
    size, other_rate = sizes[index], other_missing[index] / other_sizes[index]
    if size - missing[index] > size * _MAX_EXCEPTION_RATE * min(1, 4 * (1 - other_rate)):
        # The best split may include levels at which the column applies to only some of the rows.
        ratios[missing[:-1] < sizes[:-1]] = 0
        index = int(ratios.argmax())
        size, other_rate = sizes[index], other_missing[index] / other_sizes[index]

    # Amid other missing cells, a few rows can all be missing although their rate is only high.
    min_size = np.interp(
        missing[index] / missing[-1], _EXPLAINED_FRACTIONS, _MIN_SIZES, left=np.inf
    )
    if missing[index] < min_size:
        return 0, 0
    if is_gradual:
        edge_size = np.clip(size // 2, *_EDGE_ROWS)
        edge_end = min(int(np.searchsorted(sizes, size + edge_size)), len(sizes) - 1)
        edge_rate = (missing[edge_end] - missing[index]) / (sizes[edge_end] - size)
        if edge_rate > other_rate + (1 - other_rate) * np.interp(
            size, _EDGE_TEST_SIZES, _MAX_EDGE_EXCESSES
        ):
            return 0, 0
    return index + 1, float(ratios[index])


def _compute_log_likelihood(sizes: Ints, missing_counts: Ints) -> Floats:
    """Return the binomial log-likelihood at the observed missing rate."""
    counts = np.array([missing_counts, sizes - missing_counts])
    return (counts * np.log((counts / sizes).clip(1e-300))).sum(axis=0)  # type: ignore[no-any-return]


def _is_outage(table: TableSample, column: int, is_excluded: Mask) -> bool:
    """Return whether the deciding column only stands in for `order_by` or `group_by`."""
    if table.time_order is None and table.group_column is None:
        return False
    groups = (
        np.zeros(len(is_excluded))
        if table.group_column is None
        else table.values[:, table.group_column]
    )
    order = np.argsort(groups, kind="stable") if table.time_order is None else table.time_order
    order = order[~np.isnan(table.values[order, column])]
    is_excluded, is_same_group = is_excluded[order], np.diff(groups[order]) == 0
    is_constant_in_groups = not np.diff(table.values[order, column])[is_same_group].any()
    if (
        is_constant_in_groups
        and table.distinct_counts[column] > (~is_same_group).sum()
        and table.codecs[column].is_label
    ):
        return True
    run_count = is_excluded.sum() - (is_excluded[1:] & is_excluded[:-1] & is_same_group).sum()
    return bool(
        run_count < (_MIN_CATEGORICAL_RUNS if table.codecs[column].is_label else _MIN_NUMERIC_RUNS)
    )

"""`profile_table`: fits the declared constraints of a table, and infers the others."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from imputeflow.constraints.constraint_set import AnyRelation, ConstraintSet
from imputeflow.constraints.equations import Equation, OneHotGroup
from imputeflow.constraints.inequalities import Inequality
from imputeflow.constraints.lookups import Lookup
from imputeflow.frames.polynomials import Polynomial, Terms
from imputeflow.profiling.dependencies import (
    infer_binnings,
    infer_lookups,
    infer_one_hot_groups,
    is_binary,
)
from imputeflow.profiling.equation_fitting import calibrate_equation
from imputeflow.profiling.equation_search import infer_equations
from imputeflow.profiling.orderings import infer_directions, infer_inequalities, infer_period
from imputeflow.profiling.predictability import is_unpredictable
from imputeflow.profiling.table_sample import TableSample

_MAX_ANCHORS = 3
_MIN_LOG_SCALE_VALUES = 20
_MIN_LOG10_STANDARD_DEVIATION = 0.75
_MAX_LOG_SCALE_ZERO_FRACTION = 0.2


@dataclass(frozen=True)
class TableProfile:
    """The constraints of a table, and the scales on which `auto` models its columns."""

    constraints: ConstraintSet = field(default_factory=ConstraintSet)
    log_shifts: dict[int, float] = field(default_factory=dict)
    """For each column that spans orders of magnitude, what is added before taking logarithms."""
    anchors: dict[int, list[int]] = field(default_factory=dict)
    """For each date, the other dates from which it is predicted as an offset, closest first."""


def profile_table(table: TableSample, targets: Collection[int]) -> TableProfile:
    """Return the profile for a fit of `targets`. Nothing is inferred unless `auto` fills one."""
    spec = table.spec
    relations = [
        calibrate_equation(table, relation) if isinstance(relation, Equation) else relation
        for relation in spec.relations
    ]
    inferred_targets = []
    if not set(targets).isdisjoint(spec.inferred_targets):
        inferred_targets = sorted(set(spec.inferred_targets).intersection(table.varying_columns))
    numeric_targets = [target for target in inferred_targets if not table.codecs[target].is_label]
    periods = {
        target: period
        for target in numeric_targets
        if table.codecs[target].kind != "date" and (period := infer_period(table, target))
    } | spec.periods
    for column, period in periods.items():
        table.set_period(column, period)
    if inferred_targets:
        relations += _infer_relations(table, relations, periods)
    relations = [_convert_one_hot(table, relation) for relation in relations]

    lookups = [relation for relation in relations if isinstance(relation, Lookup)]
    group_constants = {c for lookup in lookups if lookup.is_closed for c in lookup.dependents}
    series = [target for target in numeric_targets if target not in {*periods, *group_constants}]
    directions = dict(infer_directions(table, series)) | spec.directions
    unpredictable = [
        target
        for target in inferred_targets
        if target in spec.optional_targets
        and target not in directions
        and is_unpredictable(
            table, target, [lookup.columns[0] for lookup in lookups if target in lookup.dependents]
        )
    ]
    for column in directions:
        table.remove_levels(column)
    related_columns = sorted({column for relation in relations for column in relation.columns})
    gridded_columns = [
        c for c in spec.rounded_targets if c in targets and not table.codecs[c].is_label
    ]
    constraints = ConstraintSet(
        relations=tuple(relations),
        domains={
            c: table.get_domain(c)
            for c in sorted({*related_columns, *gridded_columns, *periods, *directions})
        },
        condition_columns=spec.condition_columns,
        directions=directions,
        deduced_only_columns=(*spec.deduced_only_columns, *unpredictable),
    )
    constraints = _fit_lookup_tables(table, constraints)
    if not inferred_targets:
        return TableProfile(constraints)
    return TableProfile(
        constraints,
        _infer_log_shifts(table, periods),
        _select_anchors(table, numeric_targets, relations),
    )


def _infer_relations(
    table: TableSample, declared: Sequence[AnyRelation], angles: Collection[int]
) -> list[AnyRelation]:
    one_hot_groups, binnings = list(infer_one_hot_groups(table)), infer_binnings(table)
    grouped_columns = {column for group in one_hot_groups for column in group.columns}
    equations = [
        equation
        for equation in infer_equations(table)
        if not grouped_columns.issuperset(equation.columns)
        # Evenly spaced bins look like a rounded multiple, but a bin's edges are more precise.
        and not any(
            set(binning.columns) == set(equation.columns) and any(equation.rounding_errors)
            for binning in binnings
        )
    ]
    lookups = [
        lookup
        for lookup in infer_lookups(table, binnings)
        if not grouped_columns.issuperset(lookup.columns)
        and not any(set(lookup.columns) == set(equation.columns) for equation in equations)
    ]
    # An equation comes before a lookup, because it has also been tested on unrepeated values.
    relations: list[AnyRelation] = [*one_hot_groups, *equations, *binnings, *lookups]
    equation_columns = {
        c for r in (*declared, *equations) if isinstance(r, Equation) for c in r.columns
    }
    related = [equation_columns, *(relation.columns for relation in (*one_hot_groups, *binnings))]
    related += [
        (lookup.columns[0], dependent) for lookup in lookups for dependent in lookup.dependents
    ]
    relations += [i for i in infer_inequalities(table, related) if not set(i.columns) & set(angles)]
    declared_columns = [set(relation.columns) for relation in declared if not relation.is_inferred]
    return [relation for relation in relations if set(relation.columns) not in declared_columns]


def _convert_one_hot(table: TableSample, relation: AnyRelation) -> AnyRelation:
    """Represent 0/1 columns that sum to 1 as a one-hot group, or as an equation if unrounded."""
    if not isinstance(relation, Equation | OneHotGroup):
        return relation
    fields = {
        name: getattr(relation, name)
        for name in ("description", "columns", "targets", "is_inferred")
    }
    columns, size = relation.columns, len(relation.columns)
    is_rounded = all(
        is_binary(table, c)
        and (table.codecs[c].is_label or table.get_domain(c).fill_step or c not in relation.targets)
        for c in columns
    )
    if isinstance(relation, Equation):
        # The sum is 1 if the equation holds for each single column set, and not for none.
        residuals = (
            relation.polynomial.evaluate(list(np.eye(size, size + 1)))[0]
            if relation.polynomial.is_linear
            else np.ones(1)
        )
        is_one_hot = (
            is_rounded and not residuals[:-1].any() and len(residuals) > 1 and residuals[-1]
        )
        return OneHotGroup(**fields, is_exhaustive=True) if is_one_hot else relation
    if is_rounded or not relation.is_exhaustive:
        return relation if is_rounded else relation.model_copy(update={"targets": ()})
    terms: Terms = {(): -1.0, **{((column, 1.0),): 1.0 for column in columns}}
    return Equation(
        **fields, polynomial=Polynomial.from_terms(terms, columns), rounding_errors=(0.0,) * size
    )


def _fit_lookup_tables(table: TableSample, constraints: ConstraintSet) -> ConstraintSet:
    """Fit each lookup's table on the observed cells, and again with the cells that then follow."""
    fitted = constraints.replace_lookups(lambda lookup: lookup.fit_table(table.values))
    if not any(np.isnan(lookup.table).any() for lookup in fitted.lookups):
        return fitted
    deduced = fitted.deduce_table(table.values)
    return constraints.replace_lookups(lambda lookup: lookup.fit_table(deduced))


def _infer_log_shifts(table: TableSample, angles: Collection[int]) -> dict[int, float]:
    shifts = {}
    for column in table.numeric_columns:
        values = table.rows[:, column]
        positive = values[values > 0]
        if (
            table.codecs[column].kind != "date"
            and column not in angles
            and len(positive)
            >= max(_MIN_LOG_SCALE_VALUES, (values == 0).sum() / _MAX_LOG_SCALE_ZERO_FRACTION)
            and np.log10(positive).std() >= _MIN_LOG10_STANDARD_DEVIATION
            and positive.mean() > 3 * np.median(positive)
            and (minimum := table.get_domain(column).observed_range[0]) >= 0
        ):
            shifts[column] = 0.0 if minimum else float(positive.min())
    return shifts


def _select_anchors(
    table: TableSample, targets: Sequence[int], relations: Sequence[AnyRelation]
) -> dict[int, list[int]]:
    """Pair each date with the dates that it stays close to, or that it follows or precedes."""
    dates = [column for column in table.numeric_columns if table.codecs[column].kind == "date"]
    ordered_pairs = [
        set(relation.columns) for relation in relations if isinstance(relation, Inequality)
    ]
    anchors = {}
    for target in set(targets).intersection(dates):
        spreads = {}
        for anchor in dates:
            offsets = table.rows[:, target] - table.rows[:, anchor]
            offsets = offsets[~np.isnan(offsets)]
            max_spread = table.get_domain(target).scale * (
                np.inf if {target, anchor} in ordered_pairs else 0.7
            )
            if (
                anchor != target
                and table.select_targets([target], [anchor])
                and len(offsets) >= 3
                and offsets.std() < max_spread
            ):
                spreads[anchor] = offsets.std()
        anchors[target] = sorted(spreads, key=spreads.__getitem__)[:_MAX_ANCHORS]
    return anchors

"""Solves the relations of a set of columns, row by row: deduces cells, and reconciles predictions.

Before the models run, `deduce_cells` fills what the observed cells determine. Afterwards,
`reconcile_estimates` finalizes the other cells one column at a time. It moves the column's
estimates to where the relations allow, rounds them, and deduces what then follows in the rest of
the row.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.constraints.applicability import Applicability
from imputeflow.constraints.equations import Equation, OneHotGroup, project_onto_equations
from imputeflow.constraints.inequalities import Inequality, clip_to_inequalities
from imputeflow.constraints.lookups import BinRelation, Lookup
from imputeflow.constraints.relation import Domains, Relation, RowState

_ALTERNATIVE_COUNT = 64
_MAX_SEARCH_ROWS = 2000
# Among equally consistent alternatives, those that keep the row within the observed ranges win.
_OUT_OF_RANGE_COST = 0.01

_RelationT = TypeVar("_RelationT", bound=Relation)


@dataclass(frozen=True)
class Component:
    """Relations that are connected through their targets, and are therefore solved together."""

    relations: Mapping[int, Relation]
    """By their source index."""
    domains: Domains

    @cached_property
    def columns(self) -> list[int]:
        """Every column that a relation reads."""
        return sorted({c for relation in self.relations.values() for c in relation.columns})

    @cached_property
    def estimated_columns(self) -> list[int]:
        """The columns whose predictions affect the solution."""
        return sorted({
            column
            for r in self.relations.values()
            for column in (r.targets if isinstance(r, Applicability) else r.columns)
        })  # fmt: skip

    @cached_property
    def unrounded_columns(self) -> set[int]:
        """The columns whose estimates are compared or combined before they are rounded."""
        relations = [*self._equations.values(), *self._select_relations(OneHotGroup).values()]
        return {column for relation in relations for column in relation.targets}

    @cached_property
    def targets(self) -> list[int]:
        """The columns that a relation may write, in the order in which they are finalized.

        Columns that follow from others come last, and so do those with the finest grid, which can
        absorb the rounding of the coarser ones. An inequality's smaller side precedes the larger.
        """
        lookups = self._select_relations(Lookup).values()
        key_sizes = {key: len(lookup.table) for lookup in lookups for key in lookup.key_columns}
        dependents = {column for lookup in lookups for column in lookup.dependents}
        bin_columns = {
            binning.columns[1] for binning in self._select_relations(BinRelation).values()
        }
        equation_columns = {c for equation in self._equations.values() for c in equation.targets}
        depths = dict.fromkeys(self.columns, 0)
        for inequality in [*self._inequalities.values()] * len(self._inequalities):
            smaller, larger = inequality.columns
            depths[larger] = max(depths[larger], depths[smaller] + 1)

        def get_rank(column: int) -> tuple[float, ...]:
            domain = self.domains[column]
            coarseness = domain.resolution / domain.scale if column in equation_columns else 0
            return (
                column in bin_columns,
                -key_sizes.get(column, 0),
                column not in dependents,
                -coarseness,
                depths[column],
                not domain.is_categorical,
            )

        targets = {column for relation in self.relations.values() for column in relation.targets}
        return sorted(sorted(targets), key=get_rank)

    def deduce_cells(self, state: RowState) -> None:
        """Give a value to each cell that the row's observed values determine."""
        self._propagate(state)
        if len(self._equations) > 1:
            # Only the cells that the equations determine jointly keep a value from this.
            for column in self.targets:
                state[column].estimates[:] = self.domains[column].center
            project_onto_equations(self._equations, state, self.domains)
            self._propagate(state)
        for cells in state.values():
            cells.estimates[:] = cells.values
            cells.sources[np.isnan(cells.values)] = -1

    def reconcile_estimates(self, state: RowState) -> None:
        """Give a final value to each cell that has an estimate."""
        for column, cells in state.items():
            if column not in self.targets:  # no relation may move it, so the others adapt to it
                rows = np.flatnonzero(cells.is_pending)
                cells.write(rows, self.domains[column].round_fills(cells.estimates[rows]), 0, -1)
        self._propagate(state)
        for column in self.targets:
            rows = np.flatnonzero(state[column].is_pending)
            if len(rows):
                state.put_rows(rows, self._finalize_column(state.take_rows(rows), column))

    @cached_property
    def _equations(self) -> dict[int, Equation]:
        return self._select_relations(Equation)

    @cached_property
    def _inequalities(self) -> dict[int, Inequality]:
        return self._select_relations(Inequality)

    def _select_relations(self, relation_type: type[_RelationT]) -> dict[int, _RelationT]:
        return {key: r for key, r in self.relations.items() if isinstance(r, relation_type)}

    def _propagate(self, state: RowState) -> None:
        """Deduce in chains, until no relation can improve a cell."""
        while sum(r.deduce(state, self.domains, source) for source, r in self.relations.items()):
            pass

    def _finalize_column(self, state: RowState, column: int) -> RowState:
        """Return `state`, in all of whose rows `column` is pending, with that column final."""
        cells, domain = state[column], self.domains[column]
        # A provisional value is a better estimate than the prediction, and may be out of range.
        is_deduced, deduced_values = ~np.isnan(cells.values), cells.values.copy()
        cells.estimates[is_deduced] = deduced_values[is_deduced]
        cells.values[:], cells.errors[:] = np.nan, np.inf
        is_in_equation = any(column in equation.targets for equation in self._equations.values())
        if is_in_equation and not is_deduced.all():
            sources = cells.sources.copy()
            project_onto_equations(self._equations, state, self.domains)
            cells.values[:], cells.errors[:] = np.nan, np.inf
            cells.estimates[is_deduced] = deduced_values[is_deduced]
            cells.sources[is_deduced] = sources[is_deduced]
        for source, relation in self.relations.items():
            if column in relation.targets:
                relation.adjust(state, column, self.domains, source)
        if is_in_equation:
            cells.estimates[:] = domain.snap_predictions(cells.estimates, is_deduced)
        cells.estimates[:] = domain.round_fills(cells.estimates)
        if any(column in inequality.targets for inequality in self._inequalities.values()):
            clip_to_inequalities(self._inequalities, state, column, self.domains)
        fills = domain.round_fills(cells.estimates)

        if not self._equations:
            return self._assign(state, column, fills)
        costs_before = self._count_violations(state)
        result = self._assign(state.take_rows(np.arange(len(fills))), column, fills)
        failed_rows = np.flatnonzero(self._count_violations(result) > costs_before * ~is_deduced)
        for start in range(0, len(failed_rows), _MAX_SEARCH_ROWS):
            rows = failed_rows[start : start + _MAX_SEARCH_ROWS]
            candidates = self._list_candidates(column, fills[rows])
            result.put_rows(rows, self._search(state.take_rows(rows), column, candidates))
        return result

    def _assign(self, state: RowState, column: int, fills: Floats) -> RowState:
        state[column].values[:], state[column].errors[:] = fills, 0
        self._propagate(state)
        return state

    def _list_candidates(self, column: int, fills: Floats) -> Floats:
        """Return each fill followed by its alternatives, shape (len(fills), candidate_count)."""
        domain = self.domains[column]
        if domain.is_categorical:
            lookups = [r for r in self._select_relations(Lookup).values() if r.columns[0] == column]
            keys = lookups[0].table[: 4 * _ALTERNATIVE_COUNT, 0] if lookups else np.empty(0)
            alternatives = np.tile(domain.declared.project(keys), (len(fills), 1))
        else:
            alternatives = domain.list_alternatives(
                fills, _ALTERNATIVE_COUNT * bool(domain.fill_step)
            )
        return np.column_stack([fills, alternatives])

    def _search(self, state: RowState, column: int, candidates: Floats) -> RowState:
        """Assign to each row the first of its `candidates` with the fewest violations.

        This finds, for example, a whole quantity that divides the total into whole cents.
        """
        row_count, candidate_count = candidates.shape
        candidate_states = state.take_rows(np.repeat(np.arange(row_count), candidate_count))
        costs = self._count_violations(self._assign(candidate_states, column, candidates.ravel()))
        for target in self.targets:
            minimum, maximum = self.domains[target].observed_range
            values = candidate_states[target].values
            costs += _OUT_OF_RANGE_COST * ((values < minimum) | (values > maximum))
        best = costs.reshape(candidates.shape).argmin(axis=1)
        # Leaving the observed range is no reason to change a fill that breaks no more relations.
        best[np.floor(costs.reshape(candidates.shape)).argmin(axis=1) == 0] = 0
        return candidate_states.take_rows(np.arange(row_count) * candidate_count + best)

    def _count_violations(self, state: RowState) -> Floats:
        """Count each row's broken relations, and its imputed cells that are out of bounds."""
        values, counts = state.get_values(), np.zeros(state.row_count)
        for relation in self.relations.values():
            if not isinstance(relation, Applicability):
                counts += relation.find_violations(values)
        for target in self.targets:
            lower, upper = self.domains[target].bounds
            counts += ((values[target] < lower) | (values[target] > upper)) & ~state[
                target
            ].is_observed
        return counts

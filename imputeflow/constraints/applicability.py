"""Structural missingness: the conditions under which a column applies to a row."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from imputeflow.arrays import Floats, Mask
from imputeflow.constraints.relation import Domains, Relation, RowState
from imputeflow.methods.base import SerializableState


class Clause(SerializableState):
    """A condition on one encoded column, the deciding column."""

    column: int
    sql: str
    lower: float | None = None
    """An inclusive bound of a numeric column."""
    upper: float | None = None
    excluded_codes: tuple[float, ...] = ()
    """The categories that do not satisfy it. An unseen category does."""
    requires_value: bool = False
    """Whether it is false where the deciding cell is missing, and otherwise true."""
    nearest_value: float
    """The observed value that satisfies it and is nearest to those that do not, or the mode."""
    holds_if_missing: bool = False
    """Whether it is satisfied in a row whose deciding cell stays missing."""

    def evaluate(self, values: Floats) -> Floats:
        """Return 1 (true), 0 (false) or NaN (missing) for each value of the deciding column."""
        if self.requires_value:
            return ~np.isnan(values) * 1.0
        is_false = np.isin(values, self.excluded_codes)
        if self.lower is not None:
            is_false |= values < self.lower
        if self.upper is not None:
            is_false |= values > self.upper
        return np.where(np.isnan(values), np.nan, ~is_false)


class Applicability(Relation):
    """`columns[0]` has values only in the rows that satisfy all `clauses`.

    As a relation it works backwards: a person with a degree is not imputed to be four years old.
    """

    kind: Literal["applicability"] = "applicability"
    clauses: tuple[Clause, ...]

    @property
    def sql(self) -> str:
        return " AND ".join(clause.sql for clause in self.clauses)

    def evaluate(self, values: Mapping[int, Floats] | Floats, *, is_final: bool = False) -> Floats:
        """Return 1, 0 or NaN (undecided) for each row. `values` are indexed by column.

        `is_final` means that the missing values will stay missing, so that no row is undecided.
        """
        results = np.array([clause.evaluate(values[clause.column]) for clause in self.clauses])
        if is_final:
            defaults = np.array([[clause.holds_if_missing] for clause in self.clauses])
            results = np.where(np.isnan(results), defaults, results)
        return np.where((results == 0).any(axis=0), 0, results.min(axis=0))

    def find_violations(self, values: Mapping[int, Floats]) -> Mask:
        return ~np.isnan(values[self.columns[0]]) & (self.evaluate(values) == 0)  # type: ignore[no-any-return]

    def adjust(self, state: RowState, column: int, domains: Domains, source: int) -> None:
        for clause in self.clauses:
            if clause.column == column:
                is_false = clause.evaluate(domains[column].project(state[column].estimates)) == 0
                rows = np.flatnonzero(is_false & state[self.columns[0]].is_observed)
                state[column].move_estimates(rows, np.full(len(rows), clause.nearest_value), source)

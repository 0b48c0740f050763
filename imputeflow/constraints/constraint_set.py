"""`ConstraintSet`: the fitted constraints of a table, declared and inferred."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, SerializeAsAny

from imputeflow.arrays import Floats, Ints
from imputeflow.constraints.applicability import Applicability
from imputeflow.constraints.column_domain import ColumnDomain
from imputeflow.constraints.equations import Equation, OneHotGroup
from imputeflow.constraints.inequalities import Inequality
from imputeflow.constraints.lookups import BinRelation, Lookup
from imputeflow.constraints.relation import ColumnState, RowState
from imputeflow.constraints.solver import Component
from imputeflow.methods.base import SerializableState

AnyRelation = Annotated[
    Equation | OneHotGroup | Lookup | BinRelation | Inequality | Applicability,
    Field(discriminator="kind"),
    SerializeAsAny(),
]


class ComponentRows(NamedTuple):
    """The rows of a table in which a component has a missing cell, and their state."""

    component: Component
    row_indices: Ints
    state: RowState


class ConstraintSet(SerializableState):
    """Columns are indices into the encoded table."""

    relations: tuple[AnyRelation, ...] = ()
    domains: dict[int, ColumnDomain] = Field(default_factory=dict)
    """For every column of a relation, and every target with an inferred grid or a period."""
    condition_columns: dict[int, int] = Field(default_factory=dict)
    """For a column with a `where`, the auxiliary column that is 0 where it does not apply."""
    directions: dict[int, int] = Field(default_factory=dict)
    """For each monotonic series, 1 if it never decreases and -1 if it never increases."""
    deduced_only_columns: tuple[int, ...] = ()
    """Names and foreign keys that no model can predict. Only a relation fills them."""

    @cached_property
    def components(self) -> list[Component]:
        groups: list[tuple[set[int], list[int]]] = []
        for source, relation in enumerate(self.relations):
            columns, sources = set(relation.targets), [source]
            for group in [group for group in groups if group[0] & columns]:
                groups.remove(group)
                columns, sources = columns | group[0], sources + group[1]
            groups.append((columns, sources))
        return [
            Component({source: self.relations[source] for source in sorted(sources)}, self.domains)
            for columns, sources in groups
            if columns
        ]

    @cached_property
    def periods(self) -> dict[int, float]:
        return {column: domain.period for column, domain in self.domains.items() if domain.period}

    @cached_property
    def lookups(self) -> list[Lookup]:
        return [relation for relation in self.relations if isinstance(relation, Lookup)]

    @cached_property
    def one_hot_booleans(self) -> set[int]:
        """The categorical targets of one-hot groups, which are compared by their probabilities."""
        groups = [relation for relation in self.relations if isinstance(relation, OneHotGroup)]
        return {c for group in groups for c in group.targets if self.domains[c].is_categorical}

    @cached_property
    def cell_descriptions(self) -> tuple[str, ...]:
        """For each relation, the cell log's text for a cell that it gave, and for one it moved."""
        prefixes = ("deduced from", "adjusted to")
        return tuple(f"{prefix}: {r.description}" for r in self.relations for prefix in prefixes)

    def find_related_columns(self, targets: Collection[int]) -> set[int]:
        """Return the columns whose predictions are reconciled with those of `targets`."""
        return {
            column
            for component in self.components
            if not set(targets).isdisjoint(component.targets)
            for column in component.estimated_columns
        }

    def replace_lookups(self, convert: Callable[[Lookup], Lookup]) -> Self:
        """Return a copy in which `convert` has been applied to each lookup."""
        relations = tuple(convert(r) if isinstance(r, Lookup) else r for r in self.relations)
        return self.replace_fields(relations=relations)

    def iter_deductions(self, values: Floats) -> Iterator[ComponentRows]:
        """Deduce the cells of each component. The encoded table `values` is not changed."""
        for component in self.components:
            rows = np.flatnonzero(np.isnan(values[:, component.targets]).any(axis=1))
            if not len(rows):
                continue
            state = RowState()
            for column in component.columns:
                condition = self.condition_columns.get(column)
                is_blocked = None if condition is None else values[rows, condition] == 0
                state[column] = ColumnState.from_values(values[rows, column], is_blocked)
            component.deduce_cells(state)
            yield ComponentRows(component, rows, state)

    def deduce_table(self, values: Floats) -> Floats:
        """Return the encoded table `values`, or a copy of it with the deduced cells."""
        if not self.components:
            return values
        deduced = values.copy(order="F")
        for component, rows, state in self.iter_deductions(values):
            for target in component.targets:
                deduced[rows, target] = state[target].values
        deduced.flags.writeable = False
        return deduced

"""`Relation`, the base class of constraints between columns, and `RowState`, which they update."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.constraints.column_domain import ColumnDomain
from imputeflow.methods.base import SerializableState

Domains = Mapping[int, ColumnDomain]


@dataclass
class ColumnState:
    """The cells of one column while its constraints are solved. Arrays have one entry per row."""

    values: Floats
    """Observed, deduced or final values; NaN where there is none yet."""
    errors: Floats
    """A bound on the error of `values`: 0 if it is final, and infinite if there is none."""
    estimates: Floats
    """The current estimate of a cell without a value, at first a model's prediction; or NaN."""
    sources: Ints
    """The index of the relation that last gave or moved the cell, or -1."""
    is_observed: Mask

    @classmethod
    def from_values(cls, values: Floats, is_blocked: Mask | None = None) -> Self:
        """Start from observed values. A cell that `is_blocked` is never given a value."""
        is_observed = ~np.isnan(values)
        is_final = is_observed if is_blocked is None else is_observed | is_blocked
        return cls(
            values.copy(),
            np.where(is_final, 0, np.inf),
            np.full(len(values), np.nan),
            np.full(len(values), -1, np.int32),
            is_observed,
        )

    @property
    def is_pending(self) -> Mask:
        """Which cells have an estimate, and still need their final value."""
        return (self.errors > 0) & ~np.isnan(self.estimates)

    def write(self, rows: Ints, values: Floats, errors: Floats | float, source: int) -> bool:
        """Set the cells in `rows` whose error this reduces, and return whether there were any."""
        # The margin ends a cycle of ever smaller improvements.
        is_better = np.isfinite(values) & (errors < 0.99 * self.errors[rows])
        if not is_better.any():
            return False
        rows = rows[is_better]
        self.values[rows] = values[is_better]
        self.errors[rows] = np.broadcast_to(errors, is_better.shape)[is_better]
        self.sources[rows] = source
        return True

    def move_estimates(self, rows: Ints, estimates: Floats, source: int) -> None:
        """Replace the estimates in `rows`, except by NaN."""
        is_moved = np.isfinite(estimates) & (estimates != self.estimates[rows])
        self.estimates[rows[is_moved]] = estimates[is_moved]
        self.sources[rows[is_moved]] = source


class RowState(dict[int, ColumnState]):
    """The state of each related column, by its index in the encoded table."""

    @property
    def row_count(self) -> int:
        return len(next(iter(self.values())).values)

    def get_values(self) -> dict[int, Floats]:
        return {column: state.values for column, state in self.items()}

    def take_rows(self, rows: Ints) -> "RowState":
        """Return a copy of `rows`, which may repeat."""
        return RowState(
            (column, ColumnState(*(array[rows] for array in vars(state).values())))
            for column, state in self.items()
        )

    def put_rows(self, rows: Ints, other: "RowState") -> None:
        """Overwrite `rows` with all rows of `other`."""
        for column, state in self.items():
            for name, array in vars(state).items():
                array[rows] = getattr(other[column], name)


class Relation(SerializableState):
    """A constraint between the cells of one row. Columns are indices into the encoded table."""

    description: str
    """The constraint in the user's column names, for the cell log and the report."""
    columns: tuple[int, ...]
    targets: tuple[int, ...]
    """The `columns` whose missing cells it may give or move."""
    is_inferred: bool = False

    @abstractmethod
    def find_violations(self, values: Mapping[int, Floats]) -> Mask:
        """Return the rows that contradict the relation. NaN contradicts nothing."""

    def deduce(self, state: RowState, domains: Domains, source: int) -> bool:
        """Write the cells that the row's values determine, and return whether there were any.

        `source` is the relation's index, which is recorded in the cells.
        """
        return False

    def adjust(self, state: RowState, column: int, domains: Domains, source: int) -> None:
        """Move the estimates of `column`, one of `targets`, to agree with the row's values."""

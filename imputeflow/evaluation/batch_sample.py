"""The rows of later batches on which a fitted model is scored."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from imputeflow.arrays import Array, Floats, Ints
from imputeflow.constraints.lookups import hash_rows
from imputeflow.preprocessing.plan import ImputationPlan

_TIME_BLOCK_STEPS = 500
_ORDERED_ROWS_PER_CELL = 10
_ROWS_PER_CELL = 2


@dataclass(frozen=True)
class BatchSample:
    """A bottom-k sample of encoded rows, in table order. The samples of batches add up."""

    values: Floats
    row_numbers: Ints
    sample_keys: Array
    max_rows: int

    @classmethod
    def from_table(
        cls, plan: ImputationPlan, values: Floats, row_numbers: Ints, max_cells: int
    ) -> Self:
        """Sample enough rows to score `max_cells` cells; under `order_by`, stretches of them."""
        auxiliary = plan.auxiliary.columns
        columns, max_rows = [row_numbers * 1.0], _ROWS_PER_CELL * max_cells
        if auxiliary.time is not None:
            columns = [values[:, auxiliary.time] // (_TIME_BLOCK_STEPS * plan.auxiliary.time_step)]
            columns += [values[:, column] for column in auxiliary.group_keys]
            max_rows = _ORDERED_ROWS_PER_CELL * max_cells
        # The second column mixes the bits of a single small number.
        keys = hash_rows([*columns, np.ones(len(values))])
        return cls(values, row_numbers, keys, max_rows)._truncate()

    def __add__(self, other: Self) -> Self:
        return type(self)(
            np.vstack([self.values, other.values]),
            np.append(self.row_numbers, other.row_numbers),
            np.append(self.sample_keys, other.sample_keys),
            self.max_rows,
        )._truncate()

    def _truncate(self) -> Self:
        rows = np.lexsort((self.row_numbers, self.sample_keys))[: self.max_rows]
        rows = rows[np.argsort(self.row_numbers[rows])]
        return type(self)(
            np.asfortranarray(self.values[rows]),
            self.row_numbers[rows],
            self.sample_keys[rows],
            self.max_rows,
        )

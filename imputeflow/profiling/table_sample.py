"""`TableSample`: the training table as the detectors of this package read it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.constraints.column_domain import ColumnDomain
from imputeflow.constraints.constraint_spec import ConstraintSpec
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.name_hints import has_time_suffix, is_time_name
from imputeflow.frames.sql_text import quote_identifier
from imputeflow.profiling.value_grid import fit_domain

_MAX_SAMPLE_ROWS = 5000


@dataclass
class TableSample:
    """An encoded table, a shuffled sample of its rows, and cached statistics of its columns."""

    values: Floats
    codecs: tuple[ColumnCodec, ...]
    spec: ConstraintSpec
    seed: int = 0
    group_column: int | None = None
    time_order: Ints | None = None
    """Under `order_by`, the row indices by group and then by time."""
    _domains: dict[int, ColumnDomain] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Floats:
        """The sample. Any prefix of it is a random sample too."""
        rng, row_count = np.random.default_rng(self.seed), len(self.values)
        indices = rng.choice(row_count, min(row_count, _MAX_SAMPLE_ROWS), replace=False)
        return np.asfortranarray(self.values[indices])

    @cached_property
    def distinct_counts(self) -> Ints:
        """The number of distinct observed values of each column in the sample."""
        rows = np.sort(self.rows, axis=0)
        return (rows[1:] > rows[:-1]).sum(axis=0) + (~np.isnan(rows[:1])).sum(axis=0)  # type: ignore[no-any-return]

    @cached_property
    def varying_columns(self) -> list[int]:
        """The `input_columns` that are not constant, without integers that float64 cannot hold."""
        return [
            column
            for column in self.spec.input_columns
            if self.distinct_counts[column] > 1 and not self.codecs[column].integer_offset
        ]

    @cached_property
    def numeric_columns(self) -> list[int]:
        """The `varying_columns` that hold numbers or dates."""
        return [column for column in self.varying_columns if not self.codecs[column].is_label]

    def get_domain(self, column: int) -> ColumnDomain:
        if column not in self._domains:
            self._domains[column] = fit_domain(
                self.values[:, column], self.codecs[column], self.spec, column
            )
        return self._domains[column]

    def set_period(self, column: int, period: float) -> None:
        """Make a column an angle. Its fills wrap around where its observed values do."""
        domain = self.get_domain(column)
        minimum, maximum = domain.observed_range
        start = -period / 2 if minimum < 0 else 0
        if minimum > 0 and maximum == period:  # such as the months 1 to 12
            start = domain.fill_step or domain.resolution
        changes = {"period": period, "period_start": start, "lower": None, "upper": None}
        self._domains[column] = domain.model_copy(update=changes)

    def remove_levels(self, column: int) -> None:
        """Let a column take any multiple of its step, because it keeps reaching new values."""
        self._domains[column] = self.get_domain(column).replace_fields(
            lower=None, upper=None, excluded_starts=np.empty(0), excluded_ends=np.empty(0)
        )

    def is_time(self, column: int) -> bool:
        """Return whether a column holds points in time, by its role, its kind or its name."""
        codec = self.codecs[column]
        if column in self.spec.time_keys or codec.kind == "date" or is_time_name(codec.name):
            return True
        if codec.is_label or not has_time_suffix(codec.name):
            return False
        minimum, maximum = self.get_domain(column).observed_range
        return (minimum >= 1800 and maximum <= 2200) or minimum >= 1e8  # years, or Unix time

    def get_sql_name(self, column: int) -> str:
        return quote_identifier(self.codecs[column].name)

    def select_targets(
        self, columns: Sequence[int], inputs: Collection[int] = ()
    ) -> tuple[int, ...]:
        """Return the `columns` that an inferred relation may write.

        It reads `inputs` for that or, by default, all of `columns`.
        """
        return tuple(
            column
            for column in columns
            if column in self.spec.inferred_targets
            and (
                column not in self.spec.listed_predictors
                or {column, self.group_column, *self.spec.listed_predictors[column]}.issuperset(
                    inputs or columns
                )
            )
        )

    def compute_series_steps(self, column: int) -> Floats:
        """Return the differences between consecutive observations of each group, in time order."""
        assert self.time_order is not None
        rows = self.time_order[~np.isnan(self.values[self.time_order, column])]
        steps: Floats = np.diff(self.values[rows, column])
        if self.group_column is None:
            return steps
        return np.compress(np.diff(self.values[rows, self.group_column]) == 0, steps)

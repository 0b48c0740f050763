"""Batch-wise validation that reports the same failures as validation of the whole table."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from imputeflow.arrays import Ints
from imputeflow.validation.checks.column_checks import check_column
from imputeflow.validation.checks.failures import MAX_EXAMPLE_ROWS, FailureCollector
from imputeflow.validation.checks.frame_checks import check_frame
from imputeflow.validation.checks.non_null_values import NonNullValues
from imputeflow.validation.spec import ColumnSpec, TableSpec

_KEYS_PER_PARTITION = 2_000_000


class PartitionStore(Protocol):
    """Disk-backed storage of named, partitioned frames and their row numbers."""

    def write_partitions(
        self, name: str, frame: pl.DataFrame, row_numbers: Ints, partition_indices: Ints
    ) -> None:
        """Append each row of `frame` to the partition that `partition_indices` assigns it to."""

    def read_partition(self, name: str, partition_index: int) -> tuple[pl.DataFrame, Ints]:
        """Return the rows of a partition and their row numbers."""


class _UniquenessCheck(NamedTuple):
    column_name: str | None
    """None for a composite key."""
    check_name: str

    @property
    def store_name(self) -> str:
        return f"{self.column_name} {self.check_name}"


class StreamingValidator:
    """Validates a table batch by batch, in bounded memory.

    For the output, only the cross-row checks run, because each batch is validated when it is
    imputed. To check uniqueness, keys are hash-partitioned to `spill_store` and read back one
    partition at a time.

    Attributes
    ----------
    needs_output_validation : bool
        Whether imputation can change the result of a cross-row check, given the batches so far.
    """

    def __init__(
        self, spec: TableSpec, row_count: int, spill_store: PartitionStore, *, is_output: bool
    ) -> None:
        self.needs_output_validation = False
        self._spec = spec
        self._batch_spec = remove_cross_row_checks(spec)
        self._spill_store = spill_store
        self._is_output = is_output
        self._collector = FailureCollector(is_output=is_output)
        self._partition_count = ceil(row_count / _KEYS_PER_PARTITION)
        self._uniqueness_checks: dict[_UniquenessCheck, None] = {}  # An ordered set.
        self._unique_values: dict[tuple[str, ColumnSpec], pl.Series] = {}

    def add_batch(
        self, frame: pl.DataFrame, indicator_names: Sequence[str], row_numbers: Ints
    ) -> None:
        """Validate one batch, and record its keys and distinct values for the cross-row checks."""
        if not self._is_output:
            batch_collector = FailureCollector(is_output=False, row_numbers=row_numbers)
            check_frame(self._batch_spec, frame, indicator_names, batch_collector)
            self._collector.merge_failures(batch_collector)
        for check, key_names in self._iter_uniqueness_checks(frame.columns, indicator_names):
            self._spill_keys(check, frame.select(key_names), row_numbers)
        for name, spec in self._spec.iter_column_specs(frame.columns, indicator_names):
            self._record_unique_values(frame, name, spec)

    def finalize_validation(self) -> None:
        """Run the cross-row checks, and raise `SchemaError` with the failures of all batches."""
        for check in self._uniqueness_checks:
            for partition_index in range(self._partition_count):
                self._check_partition(check, partition_index)
        for (name, spec), values in self._unique_values.items():
            check_column(name, NonNullValues.from_column(values.drop_nans()), spec, self._collector)
        self._collector.raise_on_failure()

    def _iter_uniqueness_checks(
        self, names: Sequence[str], indicator_names: Sequence[str]
    ) -> Iterator[tuple[_UniquenessCheck, list[str]]]:
        """Yield each uniqueness check that applies to the columns `names`, with its key columns."""
        spec = self._spec.model_copy(update={"columns": (*self._spec.index, *self._spec.columns)})
        column_specs = spec.iter_column_specs(names, indicator_names)
        for name in dict.fromkeys(name for name, column_spec in column_specs if column_spec.unique):
            yield _UniquenessCheck(name, "unique"), [name]
        for composite_key in spec.unique_together:
            if key_names := [name for name in composite_key if name in names]:
                yield _UniquenessCheck(None, f"unique({', '.join(key_names)})"), key_names

    def _spill_keys(self, check: _UniquenessCheck, keys: pl.DataFrame, row_numbers: Ints) -> None:
        keys = keys.cast({pl.Categorical: pl.String}).fill_nan(None)
        is_complete = keys.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        # Imputing an incomplete key can create a duplicate.
        self.needs_output_validation |= not is_complete.all()
        keys = keys.filter(is_complete)
        partition_indices = (keys.hash_rows().to_numpy() % self._partition_count).astype(np.int32)
        self._spill_store.write_partitions(
            check.store_name, keys, row_numbers[is_complete.to_numpy()], partition_indices
        )
        self._uniqueness_checks[check] = None

    def _check_partition(self, check: _UniquenessCheck, partition_index: int) -> None:
        keys, row_numbers = self._spill_store.read_partition(check.store_name, partition_index)
        if keys.n_unique() == keys.height:
            return
        duplicate_indices = np.flatnonzero(keys.is_duplicated().to_numpy())
        example_keys = keys[duplicate_indices[:MAX_EXAMPLE_ROWS]]
        is_composite = check.column_name is None
        examples = example_keys.rows() if is_composite else example_keys.to_series().to_list()
        collector = FailureCollector(is_output=self._is_output, row_numbers=row_numbers)
        collector.add_failure(check.column_name, check.check_name, duplicate_indices, examples)
        self._collector.merge_failures(collector)

    def _record_unique_values(self, frame: pl.DataFrame, name: str, spec: ColumnSpec) -> None:
        """Accumulate the distinct values of an output column that has `unique_values_eq`."""
        rules = tuple(rule for rule in spec.rules if rule.name == "unique_values_eq")
        if not rules:
            return
        self.needs_output_validation = True
        if self._is_output:
            key = name, spec.model_copy(update={"rules": rules, "unique": False})
            previous_values = self._unique_values.get(key, frame[name].clear())
            values = pl.concat([previous_values, frame[name].drop_nulls()])
            self._unique_values[key] = values.unique()


def remove_cross_row_checks(spec: TableSpec) -> TableSpec:
    """Return `spec` without uniqueness checks, and with `unique_values_eq` relaxed to `isin`."""
    shared_spec = spec.shared_column_spec
    return spec.model_copy(
        update={
            "shared_column_spec": shared_spec and _relax_column_spec(shared_spec),
            "columns": tuple(map(_relax_column_spec, spec.columns)),
            "index": tuple(map(_relax_column_spec, spec.index)),
            "unique_together": (),
        }
    )


def _relax_column_spec(spec: ColumnSpec) -> ColumnSpec:
    rules = tuple(
        rule.model_copy(update={"name": "isin"}) if rule.name == "unique_values_eq" else rule
        for rule in spec.rules
    )
    return spec.model_copy(update={"unique": False, "rules": rules})

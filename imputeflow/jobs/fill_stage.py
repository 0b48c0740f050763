"""The fill stage: fill the table batch by batch, and stage the output tables.

Filling is a generator that the writer consumes, so only a few batches are in memory at a time.
Batches are always written in input order.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice, repeat
from multiprocessing import current_process
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from imputeflow.arrays import Ints
from imputeflow.core.batch_statistics import BatchStatistics
from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.jobs.batch_imputer import (
    BatchExecutor,
    BatchImputer,
    BatchOutput,
    BatchTask,
    start_executor,
)
from imputeflow.jobs.earlier_logs import copy_earlier_log
from imputeflow.jobs.job_input import InputBatch, InputTable
from imputeflow.jobs.job_run import JobRun, measure_exclusive_time
from imputeflow.jobs.time_ordering import ContextRows, SortPartitioner, compute_context_rows
from imputeflow.jobs.validate_stage import InputScan
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.progress import report_progress
from imputeflow.report.records import ExampleRow
from imputeflow.report.run_details import build_example_row
from imputeflow.storage.commit.transaction import OutputTransaction, Sink, StagedOutput
from imputeflow.storage.sources.source import SourcePartition
from imputeflow.storage.spill_store import SpillStore

_FilledBatches = Iterator[tuple[InputBatch, BatchOutput]]


class TableShard(NamedTuple):
    """The consecutive source partitions that one of several fill tasks processes."""

    part_index: int
    """The index of this shard among the parts of each output table."""
    partitions: Sequence[SourcePartition]
    context_rows: Iterable[ContextRows]
    """One item per batch of `partitions`; empty if batches are independent."""


@dataclass(frozen=True)
class FillStageResult:
    """Staged outputs, not yet visible to readers. Results of consecutive shards can be added."""

    staged_outputs: tuple[StagedOutput, ...]
    statistics: BatchStatistics
    example_rows: tuple[ExampleRow, ...]
    inserted_row_count: int
    """The rows that `frequency` inserted into the whole table, not only into these shards."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.staged_outputs + other.staged_outputs,
            self.statistics + other.statistics,
            self.example_rows + other.example_rows,
            self.inserted_row_count,
        )


def run_fill_stage(
    run: JobRun,
    table: InputTable,
    scan: InputScan,
    batch_imputer: BatchImputer,
    transaction: OutputTransaction,
    *,
    shard: TableShard | None = None,
    encoded_batch: EncodedBatch[pl.DataFrame] | None = None,
) -> FillStageResult:
    """Fill `table`, or only `shard`, and stage the run's output tables in `transaction`.

    `encoded_batch` is the whole table, encoded by the fit stage. The local engine reuses it.
    """
    engine = run.job.engine
    if engine.name == "dask" and not engine.address and current_process().daemon:
        engine = engine.model_copy(update={"name": "local"})  # The results are the same.
        run.metadata.notes.append(
            "The rows were filled with threads instead of a local Dask cluster, which a daemonic "
            "process, such as a Celery worker, cannot start."
        )
    with (
        measure_exclusive_time("start-up", run.metadata.timings),
        start_executor(engine, batch_imputer) as executor,
    ):
        filled_batches: _FilledBatches
        if shard:
            filled_batches = _fill_shard(table, shard, executor)
        elif encoded_batch is not None and engine.name == "local":
            outputs = executor([BatchTask(encoded_batch, 0, ContextRows())])
            filled_batches = zip(table.iter_batches("Filling"), outputs, strict=True)
        else:
            filled_batches = _fill_table(table, scan, batch_imputer.fitted_imputer, executor)
        part_index = shard.part_index if shard else 0
        return _stage_outputs(run, table, scan, filled_batches, transaction, part_index)


def _fill_shard(table: InputTable, shard: TableShard, executor: BatchExecutor) -> _FilledBatches:
    batches = chain.from_iterable(
        table.iter_batches("Filling", partition) for partition in shard.partitions
    )
    return _fill_batches(batches, shard.context_rows, executor)


def _fill_table(
    table: InputTable, scan: InputScan, imputer: FittedImputer, executor: BatchExecutor
) -> _FilledBatches:
    partitioner = scan.sort_partitioner
    if partitioner is None:
        yield from _fill_batches(table.iter_batches("Filling"), (), executor)
        return
    with SpillStore() as spill_store:
        if partitioner.is_ordered:
            batches = table.iter_batches("Finding time neighbors")
            frames = ((batch.frame, batch.row_numbers) for batch in batches)
            context_rows = compute_context_rows(imputer, frames, spill_store)
            yield from _fill_batches(table.iter_batches("Filling"), context_rows, executor)
        else:
            yield from _fill_unordered_table(table, partitioner, imputer, executor, spill_store)


def _fill_batches(
    batches: Iterable[InputBatch], context_rows: Iterable[ContextRows], executor: BatchExecutor
) -> _FilledBatches:
    """Fill `batches` in input order. `context_rows` has one item per batch, or is empty."""
    pending_batches: deque[InputBatch] = deque()

    def iter_tasks() -> Iterator[BatchTask]:
        contexts = chain(context_rows, repeat(ContextRows()))
        for context, batch in zip(contexts, batches, strict=False):
            pending_batches.append(batch)
            yield BatchTask(batch.frame, batch.first_row_number, context)

    for output in executor(iter_tasks()):
        yield pending_batches.popleft(), output


def _fill_unordered_table(
    table: InputTable,
    partitioner: SortPartitioner,
    imputer: FittedImputer,
    executor: BatchExecutor,
    spill_store: SpillStore,
) -> _FilledBatches:
    """Repartition the rows by group and time, fill them, and restore the input order."""
    first_row_numbers = []
    for batch in table.iter_batches("Sorting by time"):
        first_row_numbers.append(batch.first_row_number)
        partitioner.write_partitions(batch.frame, batch.row_numbers, spill_store)
    contexts = compute_context_rows(imputer, partitioner.iter_partitions(spill_store), spill_store)
    partitions = partitioner.iter_partitions(spill_store)
    tasks = (
        BatchTask(frame, row_numbers, context)
        for context, (frame, row_numbers) in zip(contexts, partitions, strict=True)
    )

    def spill_by_input_batch(store_key: str, frame: pl.DataFrame, row_numbers: Ints) -> None:
        batch_indices = np.searchsorted(first_row_numbers, row_numbers, "right") - 1
        spill_store.write_partitions(store_key, frame, row_numbers, batch_indices)

    statistics = None
    report_progress("Filling", 0, table.row_count)
    for output in executor(tasks):
        spill_by_input_batch("filled", output.frame, output.row_numbers)
        if output.cell_log is not None:
            spill_by_input_batch("cells", output.cell_log, output.cell_log["row"].to_numpy())
        statistics = _merge_statistics(statistics, output.statistics)
        assert statistics
        processed_row_count = statistics.row_count + statistics.dropped_row_count
        report_progress("Filling", processed_row_count, table.row_count)

    for batch_index, batch in enumerate(table.iter_batches("Restoring the order")):
        frame, row_numbers = spill_store.read_partition("filled", batch_index)
        cell_log = None
        if "cells" in spill_store:
            cell_log, _ = spill_store.read_partition("cells", batch_index)
        # The statistics of the whole table are attached to the first batch.
        batch_statistics = statistics if batch_index == 0 else None
        yield batch, BatchOutput(frame, row_numbers, cell_log, batch_statistics)


def _merge_statistics(
    first: BatchStatistics | None, second: BatchStatistics | None
) -> BatchStatistics | None:
    return first + second if first and second else first or second


def _stage_outputs(
    run: JobRun,
    table: InputTable,
    scan: InputScan,
    filled_batches: _FilledBatches,
    transaction: OutputTransaction,
    part_index: int,
) -> FillStageResult:
    """Consume `filled_batches`, and write them as part `part_index` of each output table."""
    timings = run.metadata.timings
    statistics = None
    example_rows: list[ExampleRow] = []
    with measure_exclusive_time("write", timings), ExitStack() as stack:
        sinks = {
            key: stack.enter_context(
                transaction.stage_table(output_config, part_index, run.get_write_context(key))
            )
            for key, output_config in run.output_tables.items()
        }
        validator = None
        if table.validator and scan.needs_cross_batch_validation:
            validator = table.validator.create_streaming_validator(
                table.row_count, stack.enter_context(SpillStore()), is_output=True
            )
        with measure_exclusive_time("fill", timings):
            for batch, output in filled_batches:
                statistics = _merge_statistics(statistics, output.statistics)
                if len(example_rows) < run.max_example_row_count:
                    remaining_count = run.max_example_row_count - len(example_rows)
                    example_rows += islice(_iter_example_rows(output), remaining_count)
                if validator:
                    validator.add_batch(output.frame, table.indicator_names, output.row_numbers)
                with measure_exclusive_time("write", timings):
                    if batch.first_row_number == 0:
                        _copy_earlier_logs(run, batch, output, sinks)
                    _write_batch(batch, output, sinks)
        if validator:
            with measure_exclusive_time("validate", timings):
                validator.finalize_validation()
    assert statistics, "a source has at least one row"
    staged_outputs = tuple(sink.staged_output for sink in sinks.values())
    return FillStageResult(
        staged_outputs, statistics, tuple(example_rows), table.absent_rows.frame.height
    )


def _copy_earlier_logs(
    run: JobRun, batch: InputBatch, output: BatchOutput, sinks: dict[str, Sink]
) -> None:
    for key, frame in {"cells": output.cell_log, "dropped": batch.frame}.items():
        if key in sinks and frame is not None:
            copy_earlier_log(run, key, frame.schema, sinks[key])


def _write_batch(batch: InputBatch, output: BatchOutput, sinks: dict[str, Sink]) -> None:
    row_count = batch.frame.height
    retained_indices = output.row_numbers - batch.first_row_number
    source_indices = np.arange(row_count) if batch.source_indices is None else batch.source_indices
    if "output" in sinks:
        has_same_rows = batch.source_indices is None and len(retained_indices) == row_count
        row_indices = None if has_same_rows else source_indices[retained_indices]
        sinks["output"].write_batch(output.frame, batch.source_batch, row_indices)
    if "cells" in sinks and output.cell_log is not None:
        sinks["cells"].write_batch(output.cell_log)
    if "dropped" in sinks:
        dropped_indices = np.delete(np.arange(row_count), retained_indices)
        dropped_rows = batch.frame[dropped_indices]
        sinks["dropped"].write_batch(
            dropped_rows, batch.source_batch, source_indices[dropped_indices]
        )


def _iter_example_rows(output: BatchOutput) -> Iterator[ExampleRow]:
    """Yield the rows of `output` that have at least one filled cell."""
    assert output.cell_log is not None
    filled_cells = output.cell_log.drop_nulls("method")
    columns_by_row = filled_cells.group_by("row", maintain_order=True).agg("column")
    for row_number, filled_columns in columns_by_row.iter_rows():
        row_index = int(np.searchsorted(output.row_numbers, row_number))
        values = output.frame.row(row_index, named=True)
        yield build_example_row(row_number, values, filled_columns)

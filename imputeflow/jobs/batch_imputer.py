"""Imputation of one batch, and the executors that apply it locally or on Dask workers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, cast

import polars as pl

from imputeflow.arrays import Ints
from imputeflow.config.job import EngineConfig
from imputeflow.core.batch_result import PredictionIntervals
from imputeflow.core.batch_statistics import BatchStatistics
from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.core.fitted_support import FittedSupport
from imputeflow.core.model_bundle import ModelBundle
from imputeflow.jobs.job_run import JobRun
from imputeflow.jobs.time_ordering import ContextRows
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.progress import record_timing
from imputeflow.report.reference_profile import ReferenceProfile


class BatchTask(NamedTuple):
    """The input of `BatchImputer`: one batch, with its row numbers and context rows."""

    frame: pl.DataFrame | EncodedBatch[pl.DataFrame]
    row_numbers: Ints | int
    """The number of each row in the table, or that of the first row if they are consecutive."""
    context_rows: ContextRows


class BatchOutput(NamedTuple):
    """One filled batch, without the rows that `drop` removed."""

    frame: pl.DataFrame
    row_numbers: Ints
    cell_log: pl.DataFrame | None
    statistics: BatchStatistics | None
    """None if these rows are counted in the `statistics` of another batch."""


BatchExecutor = Callable[[Iterable[BatchTask]], Iterator[BatchOutput]]
"""Fills batches lazily, and yields their outputs in input order."""


@dataclass(frozen=True)
class BatchImputer:
    """A picklable callable that fills one batch. It holds all the state that a worker needs."""

    fitted_imputer: FittedImputer
    profile: ReferenceProfile
    support: FittedSupport
    include_cell_log: bool
    intervals: PredictionIntervals | None
    explain: bool
    is_model_loaded: bool

    @classmethod
    def from_run(cls, run: JobRun, model: ModelBundle) -> Self:
        """Build the imputer from `model`, and fit prediction intervals if `cells` needs them."""
        cell_log_config = run.job.cells
        coverage = cell_log_config.interval if cell_log_config else None
        with record_timing("score" if coverage else "fit", run.metadata.timings):
            intervals = model.prepare_intervals(coverage)
            profile = model.profile.get()
        imputer = model.imputer
        # Checks that span rows are applied to the whole table, not to each batch.
        validator = imputer.validator and imputer.validator.without_cross_row_checks()
        # A new fit's `history` holds rows of the input table, which the batches already contain.
        history = imputer.history if run.model_load_file else imputer.history[:0]
        return cls(
            replace(imputer, validator=validator, history=history),
            profile,
            model.support,
            include_cell_log=bool(cell_log_config or run.max_example_row_count),
            intervals=intervals,
            explain=bool(cell_log_config and cell_log_config.explain),
            is_model_loaded=run.model_load_file is not None,
        )

    def __call__(self, task: BatchTask) -> BatchOutput:
        batch = task.frame
        if not isinstance(batch, EncodedBatch):
            batch = self.fitted_imputer.encode_frame(batch, task.row_numbers)
        result = self.fitted_imputer.transform_batch(
            batch,
            *task.context_rows,
            intervals=self.intervals,
            support=self.support,
            explain=self.explain,
        )
        statistics = result.compute_statistics(self.profile, with_sample=self.is_model_loaded)
        result = result.recalibrate_intervals(self.fitted_imputer.estimator, statistics)
        cell_log = cast(pl.DataFrame, result.build_cell_log()) if self.include_cell_log else None
        return BatchOutput(result.frame, result.row_numbers, cell_log, statistics)


@contextmanager
def start_executor(engine: EngineConfig, batch_imputer: BatchImputer) -> Iterator[BatchExecutor]:
    """Yield an executor that applies `batch_imputer` in this process or on Dask workers."""
    if engine.name == "local":
        yield partial(map, batch_imputer)
        return
    from imputeflow.jobs.dask_executor import start_dask_executor

    # Dask already runs one task per worker thread, so each task is single-threaded.
    single_threaded_imputer = batch_imputer.fitted_imputer.with_settings(threads=1)
    task_function = replace(batch_imputer, fitted_imputer=single_threaded_imputer)
    with start_dask_executor(engine, task_function) as executor:
        yield executor

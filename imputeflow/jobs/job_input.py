"""The input table of a run, opened with the settings and the schema that apply to it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from imputeflow.arrays import Ints
from imputeflow.config.imputer_config import FillSettings
from imputeflow.config.job import JobConfig
from imputeflow.config.locations import FileLocation
from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.core.model_bundle import ModelBundle
from imputeflow.errors import ConfigError
from imputeflow.jobs.column_hints import (
    build_hints_from_imputer,
    build_hints_from_settings,
    get_referenced_columns,
)
from imputeflow.jobs.job_run import JobRun
from imputeflow.jobs.model_io import load_model
from imputeflow.jobs.priority_sampling import get_default_sample_size, uses_knn
from imputeflow.preprocessing.absent_rows import insert_absent_rows
from imputeflow.preprocessing.plan import get_indicator_names
from imputeflow.progress import record_timing, report_progress
from imputeflow.storage.source_batch import ColumnHints, ColumnHintsProvider, SourceBatch
from imputeflow.storage.sources.source import Source, SourcePartition, open_source

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator

_TARGET_CELLS_PER_BATCH = 1_000_000
_MIN_BATCH_SIZE = 5000
_MAX_BATCH_SIZE = 200_000
_MIN_PARALLEL_BATCH_COUNT = 16


class InputBatch(NamedTuple):
    """Consecutive rows of the input table, including those that `frequency` inserts."""

    frame: pl.DataFrame
    first_row_number: int
    source_batch: SourceBatch
    source_indices: Ints | None = None
    """Each row's index in `source_batch`, or that of the preceding row if it is inserted. None if
    `frame` is the frame of `source_batch`."""

    @property
    def row_numbers(self) -> Ints:
        return np.arange(self.first_row_number, self.first_row_number + self.frame.height)


class AbsentRows(NamedTuple):
    """The rows that `frequency` inserts into a source, in output order."""

    frame: pl.DataFrame
    """Their `group_by` and `order_by` columns."""
    preceding_rows: Ints
    """The number of the source row that each follows."""

    def insert_into(
        self, source_batch: SourceBatch, source_row_number: int, batch_size: int
    ) -> Iterator[InputBatch]:
        """Yield `source_batch`, which starts at `source_row_number`, with its absent rows."""
        if self.frame.height:
            source_batch = source_batch.to_nullable()
        frame = source_batch.frame
        bounds = [source_row_number, source_row_number + frame.height]
        start, end = np.searchsorted(self.preceding_rows, bounds).tolist()
        if start == end:
            yield InputBatch(frame, source_row_number + start, source_batch)
            return
        indices = np.append(np.arange(frame.height), self.preceding_rows[start:end] - bounds[0])
        order = np.argsort(indices, kind="stable")
        frame = pl.concat([frame, self.frame[start:end]], how="diagonal")
        for offset in range(0, len(order), batch_size):
            rows = order[offset : offset + batch_size]
            yield InputBatch(
                frame[rows], source_row_number + start + offset, source_batch, indices[rows]
            )


class InputTable:
    """An open source that can be read repeatedly, in batches of `batch_size` rows.

    Attributes
    ----------
    source : Source
    settings : FillSettings
        The settings of `loaded_imputer` if there is one, and otherwise those of the job.
    validator : SchemaValidator or None
        The validator of `loaded_imputer` if there is one, and otherwise that of the job.
    absent_rows : AbsentRows
        Finding them takes a pass over the source, unless they are passed to the constructor.
    row_count : int
        Includes `absent_rows`.
    column_names : list of str
    indicator_names : list of str
        The names of the missing-indicator columns that filling appends.
    sample_row_count : int
        The number of rows that an imputer is fitted on; `row_count` if no sample is drawn.
    batch_size : int
        The maximum number of rows per batch.
    """

    def __init__(
        self,
        run: JobRun,
        source: Source,
        validator: "SchemaValidator | None",
        loaded_imputer: FittedImputer | None,
        absent_rows: AbsentRows | None = None,
    ) -> None:
        job = run.job
        self.source = source
        self.settings = loaded_imputer.settings if loaded_imputer else _build_settings(job, source)
        self.validator = loaded_imputer.validator if loaded_imputer else validator
        if job.dropped and not self.settings.drop:
            raise ConfigError("`dropped` is set, but no rule drops rows. Set `drop` as well.")
        if (
            self.settings.frequency
            and job.output
            and job.output.table
            and job.output.overwrite_input
        ):
            raise ConfigError(
                "frequency inserts rows, which a fill of a database table in place cannot do. "
                "Write to another table, without `overwrite_input`."
            )
        with record_timing("read", run.metadata.timings):
            self.absent_rows = absent_rows or _find_absent_rows(source, self.settings)
        self.row_count = source.row_count + self.absent_rows.frame.height
        self.column_names = source.schema.names()
        self.indicator_names = list(get_indicator_names(self.column_names, self.settings).values())
        self.sample_row_count = self._choose_sample_size(job)
        self.batch_size = self._choose_batch_size(run)
        self._timings = run.metadata.timings
        self._cached_batch: InputBatch | None = None

    @property
    def is_single_batch(self) -> bool:
        return self.row_count <= self.batch_size

    def iter_batches(
        self, progress_message: str, partition: SourcePartition | None = None
    ) -> Iterator[InputBatch]:
        """Yield the batches of the table, or of `partition`. A single-batch table is cached."""
        if self._cached_batch is not None and partition is None:
            yield self._cached_batch
            return
        first_row_number = partition.first_row_number if partition else 0
        total_row_count = partition.row_count if partition else self.source.row_count
        read_row_count = 0
        source_batches = self.source.iter_batches(self.batch_size, partition)
        while True:
            report_progress(progress_message, read_row_count, total_row_count)
            with record_timing("read", self._timings):
                source_batch = next(source_batches, None)
            if source_batch is None:
                return
            for batch in self.absent_rows.insert_into(
                source_batch, first_row_number + read_row_count, self.batch_size
            ):
                if batch.frame.height == self.row_count:
                    self._cached_batch = batch
                yield batch
            read_row_count += source_batch.frame.height

    def _choose_sample_size(self, job: JobConfig) -> int:
        if job.sample == "all" or (job.sample is None and uses_knn(self.settings)):
            return self.row_count
        return min(self.row_count, job.sample or get_default_sample_size(len(self.column_names)))

    def _choose_batch_size(self, run: JobRun) -> int:
        engine = run.job.engine
        if engine.batch_rows:
            return engine.batch_rows
        column_count = len(self.column_names)
        row_limit = _TARGET_CELLS_PER_BATCH // max(column_count, 1)
        streaming_batch_size = min(_MAX_BATCH_SIZE, max(_MIN_BATCH_SIZE, row_limit))
        task_count = run.job.airflow.fan_out if run.context.run_id else 1
        if engine.name == "dask" or task_count > 1:
            batch_count = max(task_count, _MIN_PARALLEL_BATCH_COUNT)
            return min(streaming_batch_size, max(_MIN_BATCH_SIZE, self.row_count // batch_count))
        fits_in_memory = self.row_count <= get_default_sample_size(column_count)
        return self.row_count if fits_in_memory else streaming_batch_size


class JobInput(InputTable):
    """An `InputTable` with its run and loaded model, which the validate and fit stages need.

    Attributes
    ----------
    run : JobRun
    loaded_model : ModelBundle or None
        The model at `model.load`; None if the run fits a new one.
    """

    def __init__(
        self,
        run: JobRun,
        source: Source,
        validator: "SchemaValidator | None",
        loaded_model: ModelBundle | None,
        absent_rows: AbsentRows | None = None,
    ) -> None:
        imputer = loaded_model.imputer if loaded_model else None
        super().__init__(run, source, validator, imputer, absent_rows)
        self.run = run
        self.loaded_model = loaded_model


def load_validator(run: JobRun) -> "SchemaValidator | None":
    """Return the validator of the job's `schema`, or None if it has no schema."""
    if run.job.schema_ is None:
        return None
    from imputeflow.validation import SchemaValidator

    with record_timing("validate", run.metadata.timings):
        return SchemaValidator.from_schema(run.job.schema_)


@contextmanager
def open_job_source(
    run: JobRun,
    validator: "SchemaValidator | None",
    loaded_imputer: FittedImputer | None,
    work_directory: FileLocation | None = None,
    reader_state: bytes | None = None,
) -> Iterator[Source]:
    """Open the job's `input`, with parsing hints from `loaded_imputer` or else from the config.

    `work_directory` and `reader_state` are passed to `open_source`. Raises `NoInputError` if the
    input is absent or has no rows.
    """
    job = run.job
    build_hints: ColumnHintsProvider
    if loaded_imputer:
        build_hints = partial(build_hints_from_imputer, loaded_imputer)
    else:
        build_hints = partial(build_hints_from_settings, job, validator)
    if job.input.path is None and run.get_write_context("output").is_in_place:
        settings = loaded_imputer.settings if loaded_imputer else job
        build_hints = partial(_exclude_indicators, build_hints, settings)
    report_progress(f"Reading {job.input.display_name}", 0, 1)
    with ExitStack() as stack:
        with record_timing("read", run.metadata.timings):
            source = stack.enter_context(
                open_source(
                    job.input,
                    build_hints,
                    run.metadata.notes,
                    run.connections,
                    work_directory,
                    reader_state,
                )
            )
        yield source


@contextmanager
def open_job_input(
    run: JobRun,
    validator: "SchemaValidator | None",
    loaded_model: ModelBundle | None,
    work_directory: FileLocation | None = None,
    reader_state: bytes | None = None,
    absent_rows: AbsentRows | None = None,
) -> Iterator[JobInput]:
    """Open the job's `input` as a `JobInput`. See that class and `open_job_source`."""
    imputer = loaded_model.imputer if loaded_model else None
    with open_job_source(run, validator, imputer, work_directory, reader_state) as source:
        yield JobInput(run, source, validator, loaded_model, absent_rows)


@contextmanager
def open_input_for_inspection(run: JobRun) -> Iterator[JobInput]:
    """Load the job's schema and model and open its input, without writing anything."""
    validator = load_validator(run)
    with open_job_input(run, validator, load_model(run, validator)) as job_input:
        yield job_input


def _find_absent_rows(source: Source, settings: FillSettings) -> AbsentRows:
    """Apply `frequency` to the group and time columns of the whole source, in memory."""
    if settings.frequency is None:
        return AbsentRows(pl.DataFrame(), np.empty(0, np.intp))
    insert_absent_rows(pl.DataFrame(schema=source.schema), settings)  # Validates the names.
    names = dict.fromkeys([*settings.group_by, *settings.order_by])
    batch_size = max(_MIN_BATCH_SIZE, _TARGET_CELLS_PER_BATCH // len(source.schema))
    frame = pl.concat(
        pl.DataFrame({name: batch.frame[name] for name in names})
        for batch in source.iter_batches(batch_size)
    )
    expanded = insert_absent_rows(frame, settings, len(source.schema))
    indices = expanded.inserted_indices
    return AbsentRows(expanded.frame[indices], indices - np.arange(len(indices)) - 1)


def _exclude_indicators(
    build_hints: ColumnHintsProvider, settings: FillSettings, names: list[str]
) -> dict[str, ColumnHints]:
    indicator_names = set(names).intersection(get_indicator_names(names, settings).values())
    return {**build_hints(names), **dict.fromkeys(indicator_names, ColumnHints(is_excluded=True))}


def _build_settings(job: JobConfig, source: Source) -> FillSettings:
    """Return the job's settings, with unreferenced `source.non_data_columns` added to `ignore`."""
    referenced_columns = get_referenced_columns(job)
    unreferenced = [name for name in source.non_data_columns if name not in referenced_columns]
    return job.build_fill_settings().model_copy(update={"ignore": (*job.ignore, *unreferenced)})

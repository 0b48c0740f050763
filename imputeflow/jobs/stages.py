"""The stages of a job as separate calls, for an orchestrator to run on different machines.

Call `validate`, `fit`, `partitions`, `fill` once for each of its results, `publish`, and finally
`discard`. The calls exchange small JSON-serializable handles, which refer to artifacts in the
run's work directory and contain no rows. Every stage can be retried, and publishes a failure
report if it raises.

Each call takes a new `JobRun`, built from the same config and the same `RunContext.run_id`.

Examples
--------
>>> import pathlib, tempfile
>>> from imputeflow.jobs import stages
>>> directory = tempfile.TemporaryDirectory()
>>> config = pathlib.Path(directory.name, "job.yaml")
>>> _ = config.write_text("{input: in.csv, output: out.csv, strategy: mean}")
>>> _ = config.with_name("in.csv").write_text("x,y\\n1,a\\n,a\\n3,b\\n")
>>> def create_run():
...     context = stages.RunContext(run_id="run-1")
...     return stages.JobRun(stages.load_job_config(config), config, context)
>>> handle = stages.fit(create_run(), stages.validate(create_run()))
>>> task_handles = stages.partitions(create_run(), handle, max_tasks=4)
>>> fill_handles = [stages.fill(create_run(), task_handle) for task_handle in task_handles]
>>> stages.publish(create_run(), fill_handles).report.filled
1
>>> stages.discard(create_run())
>>> directory.cleanup()
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice
from operator import add
from typing import TYPE_CHECKING, NamedTuple, NotRequired, TypedDict

import polars as pl

from imputeflow.arrays import Ints
from imputeflow.config.job import load_job_config
from imputeflow.config.locations import FileLocation
from imputeflow.config.run_context import RunContext
from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.core.model_bundle import ModelBundle
from imputeflow.errors import DataError, ModelFileError, NoInputError
from imputeflow.jobs.artifact_store import ArtifactStore
from imputeflow.jobs.batch_imputer import BatchImputer
from imputeflow.jobs.fill_stage import FillStageResult, TableShard, run_fill_stage
from imputeflow.jobs.fit_stage import run_fit_stage
from imputeflow.jobs.job_input import (
    AbsentRows,
    InputTable,
    load_validator,
    open_input_for_inspection,
    open_job_input,
    open_job_source,
)
from imputeflow.jobs.job_run import JobRun, RunMetadata, measure_exclusive_time
from imputeflow.jobs.publish_stage import run_publish_stage
from imputeflow.jobs.run_report import JobResult, publish_report_on_failure
from imputeflow.jobs.time_ordering import compute_context_rows
from imputeflow.jobs.validate_stage import InputScan, run_validate_stage
from imputeflow.storage.paths import location_exists
from imputeflow.storage.sources.source import SourcePartition
from imputeflow.storage.spill_store import SpillStore

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator

__all__ = [
    "Handle",
    "JobResult",
    "JobRun",
    "RunContext",
    "discard",
    "fill",
    "fit",
    "has_input",
    "has_model",
    "load_job_config",
    "partitions",
    "publish",
    "validate",
]


class Handle(TypedDict):
    """The JSON-serializable result of a stage, which the next stage takes unchanged."""

    work: str
    """The work directory, for display."""
    rows: int
    """The row count of the input, for display."""
    state: str
    """The artifact key of the run's state."""
    partitions: NotRequired[int]
    """Set by `fit`: the number of source partitions, or 0 if one task must fill the table."""
    part: NotRequired[int]
    """Set by `partitions`: the index of the fill task."""
    range: NotRequired[list[int]]
    """Set by `partitions`: the start and the exclusive end of the task's partition indices."""
    filled: NotRequired[str]
    """Set by `fill`: the artifact key of the task's result."""


@dataclass(frozen=True)
class _RunState:
    """The state between tasks. Large objects are separate artifacts, loaded only where needed."""

    metadata: RunMetadata
    scan: InputScan
    reader_state: bytes | None
    """The inferred format of the input, so that later tasks need no inference pass."""
    absent_rows_key: str
    model_key: str | None
    """Set by `validate` for a loaded model, and otherwise by `fit`."""
    loaded_validator: "SchemaValidator | None"
    """The loaded model's validator, including the cross-row checks that `BatchImputer` omits."""
    batch_imputer_key: str | None = None
    partitions: tuple[SourcePartition, ...] = ()
    context_row_keys: tuple[str, ...] = ()
    """With `order_by`, the artifact key of each partition's list of `ContextRows`."""


class _FillTaskResult(NamedTuple):
    fill_result: FillStageResult
    timings: dict[str, float]
    """The seconds spent in this task only."""
    notes: list[str]


def has_model(run: JobRun) -> bool:
    """Return whether the model that the job loads exists.

    Parameters
    ----------
    run : JobRun

    Returns
    -------
    bool
        Always True if the job does not set `model.load`.
    """
    return run.model_load_file is None or location_exists(run.model_load_file, run.connections)


def has_input(run: JobRun) -> bool:
    """Return whether the input exists and has at least one row.

    Parameters
    ----------
    run : JobRun

    Returns
    -------
    bool
        Also True if the input or the model is unreadable, which `validate` then reports.
    """
    try:
        with open_input_for_inspection(run):
            return True
    except NoInputError:
        return False
    except (DataError, ModelFileError):
        return True


def validate(run: JobRun) -> Handle | None:
    """Create the work directory and validate the whole input.

    A model at `model.load` is copied now, so that all tasks use the same model even if that file
    is replaced during the run. If the stage fails or the run is skipped, the work directory is
    removed.

    Parameters
    ----------
    run : JobRun
        Its context must have a `run_id`.

    Returns
    -------
    Handle or None
        The handle for `fit`. None if the input is absent or empty and `if_absent` is `skip`, in
        which case the report is already published and no other stage is needed.

    Raises
    ------
    ConfigError
        If the config is invalid for this input, or `run_id` is not set.
    DataError
        If the input cannot be parsed, or if it is absent or empty and `if_absent` is not `skip`.
    SchemaError
        If the input violates the job's `schema`.
    ModelFileError
        If the file at `model.load` is missing or invalid.
    """
    run.record_startup_time()
    with publish_report_on_failure(run), ExitStack() as rollback, ExitStack() as input_stack:
        store = ArtifactStore(run)

        def create_work_directory() -> FileLocation:
            store.reset_directory()
            rollback.callback(store.remove_run_files)
            return store.directory

        validate_result = run_validate_stage(run, input_stack, create_work_directory)
        if isinstance(validate_result, JobResult):  # The run was skipped.
            return None
        job_input, scan = validate_result
        loaded_model = job_input.loaded_model
        state = _RunState(
            run.metadata,
            scan,
            reader_state=job_input.source.serialize_reader_state(),
            absent_rows_key=store.save_artifact(job_input.absent_rows),
            model_key=store.save_artifact(loaded_model) if loaded_model else None,
            loaded_validator=loaded_model.imputer.validator if loaded_model else None,
        )
        state_key = store.save_artifact(state)
        rollback.pop_all()
        return Handle(work=store.directory.display_name, rows=job_input.row_count, state=state_key)


def fit(run: JobRun, handle: Handle) -> Handle:
    """Fit the model, unless one was loaded, and divide the input into partitions.

    Parameters
    ----------
    run : JobRun
    handle : Handle
        The result of `validate`.

    Returns
    -------
    Handle
        The handle for `partitions`.

    Raises
    ------
    DataError
        If an artifact of `validate` is missing or was modified.
    """
    with publish_report_on_failure(run):
        store, state = _restore_state(run, handle)
        loaded_model = None
        if state.model_key:
            loaded_model = store.load_artifact(state.model_key, ModelBundle)
        absent_rows = store.load_artifact(state.absent_rows_key, AbsentRows)
        with open_job_input(
            run, load_validator(run), loaded_model, store.directory, state.reader_state, absent_rows
        ) as job_input:
            (model, _), batch_imputer = run_fit_stage(job_input, state.scan)
            state = replace(
                state,
                scan=replace(state.scan, sampling_statistics=None),
                # Saved after the stage, so that it includes the refits for prediction intervals.
                model_key=state.model_key or store.save_artifact(model),
                batch_imputer_key=store.save_artifact(batch_imputer),
            )
            if state.scan.is_partitionable and not job_input.is_single_batch:
                source_partitions = tuple(job_input.source.plan_partitions(job_input.batch_size))
                state = replace(state, partitions=source_partitions)
            if state.partitions and state.scan.sort_partitioner:
                with measure_exclusive_time("fit", run.metadata.timings):
                    keys = _save_context_rows(job_input, model.imputer, state.partitions, store)
                state = replace(state, context_row_keys=keys)
        return {**handle, "state": store.save_artifact(state), "partitions": len(state.partitions)}


def partitions(run: JobRun, handle: Handle, max_tasks: int) -> list[Handle]:
    """Assign the partitions of the input evenly to fill tasks.

    Parameters
    ----------
    run : JobRun
        Unused; accepted so that all stages have the same first parameter.
    handle : Handle
        The result of `fit`.
    max_tasks : int
        The maximum number of fill tasks.

    Returns
    -------
    list of Handle
        One handle for each call of `fill`. There is only one if the table is a single batch, must
        be sorted for `order_by`, or has a cross-row check that imputed values can violate.
    """
    partition_count = handle["partitions"]
    task_count = max(1, min(max_tasks, partition_count))
    boundaries = [partition_count * index // task_count for index in range(task_count + 1)]
    return [
        {**handle, "part": index, "range": boundaries[index : index + 2]}
        for index in range(task_count)
    ]


def fill(run: JobRun, handle: Handle) -> Handle:
    """Fill the rows of one task and stage them. Tasks may run concurrently and in any order.

    Parameters
    ----------
    run : JobRun
    handle : Handle
        One of the results of `partitions`.

    Returns
    -------
    Handle
        One of the handles for `publish`.

    Raises
    ------
    DataError
        If an artifact of an earlier stage is missing or was modified.
    SchemaError
        If the filled rows violate the job's `schema`.
    """
    with publish_report_on_failure(run):
        store, state = _restore_state(run, handle)
        timings = run.metadata.timings
        initial_timings = dict(timings)
        assert state.batch_imputer_key, "fit must run before fill"
        batch_imputer = store.load_artifact(state.batch_imputer_key, BatchImputer)
        absent_rows = store.load_artifact(state.absent_rows_key, AbsentRows)
        loaded_imputer = None
        if run.model_load_file:
            loaded_imputer = replace(batch_imputer.fitted_imputer, validator=state.loaded_validator)
        with measure_exclusive_time("start-up", timings):
            validator = load_validator(run)
            with open_job_source(
                run, validator, loaded_imputer, store.directory, state.reader_state
            ) as source:
                fill_result = run_fill_stage(
                    run,
                    InputTable(run, source, validator, loaded_imputer, absent_rows),
                    state.scan,
                    batch_imputer,
                    store.create_transaction(),
                    shard=_load_shard(store, state, handle),
                )
        task_timings = {
            stage: seconds - initial_timings.get(stage, 0) for stage, seconds in timings.items()
        }
        task_result = _FillTaskResult(fill_result, task_timings, run.metadata.notes)
        return {**handle, "filled": store.save_artifact(task_result)}


def publish(run: JobRun, handles: Sequence[Handle]) -> JobResult:
    """Apply the gates to the whole table, and publish all outputs or none.

    The stage can be retried until `discard` is called.

    Parameters
    ----------
    run : JobRun
    handles : sequence of Handle
        The results of all calls of `fill`, in any order.

    Returns
    -------
    JobResult

    Raises
    ------
    GateError
        If a gate fails.
    DataError
        If `handles` is incomplete or mixes attempts, or an artifact is missing or was modified.
    """
    with publish_report_on_failure(run):
        if not handles:
            raise DataError("`handles` is empty. Pass the result of every call of `fill`.")
        store, state = _restore_state(run, handles[0])
        handles = sorted(handles, key=lambda handle: handle["part"])
        _validate_fill_handles(handles)
        fill_results = _load_fill_results(store, handles, run.metadata)
        fill_result = reduce(add, fill_results)
        assert state.model_key, "fit must run before publish"
        model = store.load_artifact(state.model_key, ModelBundle)
        return run_publish_stage(run, model, fill_result, store.create_transaction())


def discard(run: JobRun) -> None:
    """Remove the work directory and the staged outputs. Call this whether or not the run failed.

    Parameters
    ----------
    run : JobRun
    """
    ArtifactStore(run).remove_run_files()


def _restore_state(run: JobRun, handle: Handle) -> tuple[ArtifactStore, _RunState]:
    """Load the state that `handle` refers to, and replace `run.metadata` with its metadata."""
    store = ArtifactStore(run)
    state = store.load_artifact(handle["state"], _RunState)
    run.metadata = state.metadata
    run.record_startup_time()
    return store, state


def _save_context_rows(
    table: InputTable,
    imputer: FittedImputer,
    source_partitions: Sequence[SourcePartition],
    store: ArtifactStore,
) -> tuple[str, ...]:
    """Save the context rows of all batches, and return one artifact key per partition."""
    batch_counts: Counter[int] = Counter()

    def iter_frames() -> Iterator[tuple[pl.DataFrame, Ints]]:
        for partition in source_partitions:
            for batch in table.iter_batches("Finding time neighbors", partition):
                batch_counts[partition.partition_index] += 1
                yield batch.frame, batch.row_numbers

    with SpillStore() as spill_store:
        context_rows = compute_context_rows(imputer, iter_frames(), spill_store)
        return tuple(
            store.save_artifact(list(islice(context_rows, batch_count)))
            for batch_count in batch_counts.values()
        )


def _load_shard(store: ArtifactStore, state: _RunState, handle: Handle) -> TableShard | None:
    """Return the shard of a fill task, or None if the task fills the whole table."""
    if not state.partitions:
        return None
    start, end = handle["range"]
    context_rows = chain.from_iterable(
        store.load_artifact(key, list) for key in state.context_row_keys[start:end]
    )
    return TableShard(handle["part"], state.partitions[start:end], context_rows)


def _validate_fill_handles(handles: Sequence[Handle]) -> None:
    """Raise `DataError` unless the sorted `handles` cover every partition in a single attempt."""
    ranges = [handle["range"] for handle in handles]
    partition_count = handles[0]["partitions"]
    attempt_count = len({handle["state"] for handle in handles})
    starts = [start for start, _ in ranges]
    ends = [end for _, end in ranges]
    if [*starts, partition_count] != [0, *ends] or attempt_count > 1:
        raise DataError(
            f"Some rows were not filled in this attempt: `handles` has the partition ranges "
            f"{ranges} from {attempt_count} attempt(s) of fit, but must cover {partition_count} "
            "partitions from one. Rerun from fit."
        )


def _load_fill_results(
    store: ArtifactStore, handles: Sequence[Handle], metadata: RunMetadata
) -> Iterator[FillStageResult]:
    """Yield the result of each fill task, and add the task's timings and notes to `metadata`."""
    for handle in handles:
        task_result = store.load_artifact(handle["filled"], _FillTaskResult)
        for stage, seconds in task_result.timings.items():
            metadata.timings[stage] = metadata.timings.get(stage, 0) + seconds
        for note in task_result.notes:
            metadata.notes.append(note)  # Unlike `extend`, `append` skips duplicates.
        yield task_result.fill_result

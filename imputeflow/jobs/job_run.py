"""One run of a job: its rendered config, its metadata and its stage timings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter

from imputeflow.config.auxiliary_files import REPORT_SUFFIXES
from imputeflow.config.job import JobConfig
from imputeflow.config.locations import FileLocation, OutputConfig
from imputeflow.config.run_context import RunContext
from imputeflow.config.templates import is_template, render_job_config
from imputeflow.progress import record_timing
from imputeflow.report.history import HISTORY_FILE_NAME
from imputeflow.report.records import ModelReference
from imputeflow.storage.commit.input_state import InputState
from imputeflow.storage.commit.path_conflicts import (
    resolve_write_contexts,
    validate_no_path_conflicts,
)
from imputeflow.storage.commit.targets import Target
from imputeflow.storage.commit.transaction import OutputTransaction
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.optional_imports import import_optional_dependency
from imputeflow.storage.write_context import WriteContext

TIMED_STAGES = ("start-up", "read", "validate", "fit", "fill", "score", "report", "write")
"""The keys of the timings in a report, in display order."""


@dataclass
class RunMetadata:
    """Information that the stages accumulate for the report."""

    start_time: datetime = field(default_factory=lambda: datetime.now(UTC))
    notes: ReaderDiagnostics = field(default_factory=ReaderDiagnostics)
    timings: dict[str, float] = field(default_factory=dict)
    """Elapsed seconds, keyed by the names in `TIMED_STAGES`."""
    model_reference: ModelReference | None = None
    """The model file that the run loaded or saved."""
    sample_row_count: int | None = None
    """The size of the training sample; None if the run drew no sample."""
    write_contexts: dict[str, WriteContext] = field(default_factory=dict)
    """By the keys of `JobRun.output_tables`. Set by `JobRun.validate_outputs`."""
    input_state: InputState = field(default_factory=InputState)


class JobRun:
    """A job config that is rendered for one run.

    Parameters
    ----------
    job : JobConfig
        The config, with its templates not yet rendered.
    config_path : Path, optional
        The file that `job` was loaded from. Relative templated paths are resolved against its
        directory, or against the working directory if it is omitted.
    context : RunContext, optional
        The date, template parameters, connections and ID of the run.

    Attributes
    ----------
    job : JobConfig
        The rendered config.
    context : RunContext
    connections : mapping of str to Connection
        The connections of `context`, by connection ID.
    history_file : FileLocation or None
        The location of `history.jsonl`; None if the job keeps no history.
    metadata : RunMetadata
        Notes and timings, which the stages update in place.

    Raises
    ------
    ConfigError
        If a template cannot be rendered, or an output would overwrite an input or another output.
    """

    def __init__(
        self, job: JobConfig, config_path: Path | None = None, context: RunContext | None = None
    ) -> None:
        config_directory = config_path.parent if config_path else Path()
        self.context = context or RunContext()
        self.connections = self.context.connections
        self.job = render_job_config(job, self.context, config_directory)
        self.history_file = _get_history_file(job, config_directory)
        self.metadata = RunMetadata()
        self._validate_paths(config_path)

    @property
    def output_tables(self) -> dict[str, OutputConfig]:
        """The tables that the run writes, by config key: `output`, `cells` and `dropped`."""
        return {
            key: location
            for key, location in self.job.get_locations().items()
            if isinstance(location, OutputConfig)
        }

    @property
    def model_save_file(self) -> FileLocation | None:
        """The value of `model.save`, if it is set."""
        return self.job.model.save if self.job.model else None

    @property
    def model_load_file(self) -> FileLocation | None:
        """The value of `model.load`, if it is set."""
        return self.job.model.load if self.job.model else None

    @property
    def max_example_row_count(self) -> int:
        """The value of `report.rows`; 0 if the job has no report."""
        return self.job.report.rows if self.job.report else 0

    def list_restricted_targets(self) -> list[Target]:
        """Return the targets that hold input values, and so must be no more readable than it.

        An existing `output` is exempt: it keeps the permissions that its consumers rely on.
        """
        job = self.job
        targets: list[Target | None] = [job.cells, job.dropped, self.model_save_file]
        if job.output and job.output.path and not Path(job.output.path).exists():
            targets.append(job.output)
        if job.report and job.report.rows:
            targets += map(job.report.get_file_location, REPORT_SUFFIXES)
        return list(filter(None, targets))

    def get_write_context(self, key: str) -> WriteContext:
        """Return how the table with the config key `key` relates to the input."""
        return self.metadata.write_contexts.get(key, WriteContext(key))

    def record_startup_time(self) -> None:
        """Add the time since `context` was created, mostly imports, to the start-up timing."""
        timings = self.metadata.timings
        timings["start-up"] = timings.get("start-up", 0) + perf_counter() - self.context.start_time

    def validate_outputs(self) -> None:
        """Fail early if an output is not writable or the engine is not installed."""
        if self.job.engine.name == "dask":
            import_optional_dependency("distributed", "dask")
        self.metadata.write_contexts = resolve_write_contexts(
            self.job.input, self.output_tables, self.connections
        )
        with OutputTransaction(connections=self.connections) as transaction:
            for key, table in self.output_tables.items():
                transaction.validate_target(table, self.get_write_context(key))
            if self.model_save_file:
                transaction.validate_target(self.model_save_file)

    def _validate_paths(self, config_path: Path | None) -> None:
        job = self.job
        inputs_by_role = {
            "config": config_path,
            "input": job.input,
            "schema": job.schema_ if isinstance(job.schema_, Path) else None,
            "model": self.model_load_file,
        }
        outputs_by_role = {
            "output": job.output,
            "cell log": job.cells,
            "dropped rows": job.dropped,
            "saved model": self.model_save_file,
            "report": job.report and job.report.get_file_location(".json"),
            "HTML report": job.report and job.report.get_file_location(".html"),
            "Markdown report": job.report and job.report.get_file_location(".md"),
            "history": self.history_file,
        }
        validate_no_path_conflicts(inputs_by_role, outputs_by_role)


@contextmanager
def measure_exclusive_time(stage: str, timings: dict[str, float]) -> Iterator[None]:
    """Add the block's duration to `timings[stage]`, excluding the time that nested timers record.

    Streaming interleaves reading, filling and writing, so their timers nest.
    """
    initial_total = sum(timings.values())
    with record_timing(stage, timings):
        try:
            yield
        finally:
            nested_seconds = sum(timings.values()) - initial_total
            timings[stage] = timings.get(stage, 0) - nested_seconds


def _get_history_file(job: JobConfig, config_directory: Path) -> FileLocation | None:
    """Return the history file, in the report path's non-templated prefix so that runs share it."""
    if not (job.report and job.report.history):
        return None
    directory = job.report.directory
    if is_template(directory.path):
        static_prefix = directory.path.partition("{{")[0].rpartition("/")[0]
        directory = directory.with_path(static_prefix or config_directory)
    return directory.join_path(HISTORY_FILE_NAME)

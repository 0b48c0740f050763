"""Publication of the report of a run that succeeded, was skipped or failed."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from imputeflow.config.imputer_config import FillSettings
from imputeflow.errors import ImputeflowError, NoInputError, redact_data, reveal_data
from imputeflow.jobs.job_run import TIMED_STAGES, JobRun
from imputeflow.progress import record_timing
from imputeflow.report.history import append_history_entry, attach_history
from imputeflow.report.models import Report
from imputeflow.report.records import RunInfo
from imputeflow.report.run_details import build_failure_report, get_library_versions
from imputeflow.storage.commit.transaction import OutputTransaction, StagedOutput
from imputeflow.storage.paths import read_file_bytes
from imputeflow.storage.write_context import LoadedTables

_logger = logging.getLogger("imputeflow")


@dataclass(frozen=True)
class JobResult:
    """The result of a job that succeeded or was skipped. See `run_job` for an example.

    Attributes
    ----------
    report : Report
        Counts, scores, gate results and timings of the run.
    written : dict of str to str
        The location of each published output, by config key: `output`, `cells`, `dropped`,
        `model` or `report`. The location under `report` is that of the HTML page.
    """

    report: Report
    written: dict[str, str] = field(default_factory=dict)

    @property
    def skipped(self) -> bool:
        """Whether the input was absent or empty, and `if_absent` is `skip`."""
        return self.report.status == "skipped"


def commit_with_report(
    run: JobRun,
    report: Report,
    staged_outputs: Sequence[StagedOutput],
    transaction: OutputTransaction,
    loaded_tables: LoadedTables | None = None,
) -> JobResult:
    """Add the run's details to `report`, and commit it with `staged_outputs` and the history."""
    report_config = run.job.report
    file_updaters = {}
    texts_by_suffix = {}
    with record_timing("report", run.metadata.timings):
        report = _attach_run_info(run, report)
        if run.history_file:
            report = attach_history(report, read_file_bytes(run.history_file, run.connections))
            file_updaters[run.history_file] = partial(append_history_entry, report=report)
        if report_config:
            texts_by_suffix = {".html": report.to_html(), ".md": report.to_markdown()}
    # The JSON is rendered last, so that its timings include the rendering of the other formats.
    assert report.run
    run_info = report.run.model_copy(update={"timings": _round_timings(run.metadata.timings)})
    report = report.model_copy(update={"run": run_info})

    staged_reports = []
    locations = {}
    if report_config:
        texts_by_suffix[".json"] = report.to_json() + "\n"
        for suffix, text in texts_by_suffix.items():
            location = report_config.get_file_location(suffix)
            staged_reports.append(transaction.stage_file(location, text.encode(errors="replace")))
        locations["report"] = report_config.get_file_location(".html").display_name
    transaction.commit([*staged_outputs, *staged_reports], file_updaters, loaded_tables)
    _invoke_report_callback(run, report)
    return JobResult(report, locations)


def handle_missing_input(run: JobRun, error: NoInputError) -> JobResult:
    """Publish a "skipped" report if `if_absent` is `skip`, and otherwise raise `NoInputError`."""
    if run.job.if_absent != "skip":
        raise NoInputError(f"{error} To skip such a run, set `if_absent: skip`.") from None
    run.metadata.notes.append(f"Nothing was filled: {error}")
    return _publish_report(run, Report(status="skipped"))


@contextmanager
def publish_report_on_failure(run: JobRun) -> Iterator[None]:
    """Publish a failure report if the block raises, and re-raise the exception.

    Otherwise the report of the previous run could be mistaken for that of this run.
    """
    try:
        yield
    except BaseException as error:  # Includes Ctrl-C and Airflow's `execution_timeout`.
        if run.metadata.model_reference and run.metadata.model_reference.fitted:
            run.metadata.model_reference = None  # The new model was staged but not published.
        report = build_failure_report(error, include_values=bool(run.max_example_row_count))
        try:
            _publish_report(run, report)
        except ImputeflowError as publish_error:
            _logger.warning("%s", publish_error)
            _invoke_report_callback(run, _attach_run_info(run, report))
        raise


def _publish_report(run: JobRun, report: Report) -> JobResult:
    with OutputTransaction(connections=run.connections) as transaction:
        transaction.protect_input(run.metadata.input_state, run.list_restricted_targets())
        return commit_with_report(run, report, [], transaction)


def _attach_run_info(run: JobRun, report: Report) -> Report:
    job, metadata = run.job, run.metadata
    # A loaded model has its own settings, so the defaults in the job config do not apply.
    unused_keys = set(FillSettings.model_fields) - {"threads"} if run.model_load_file else set()
    run_info = RunInfo(
        started=metadata.start_time,
        date=run.context.date,
        id=run.context.run_id,
        params=job.params,
        engine=job.engine.name,
        model=metadata.model_reference,
        sample_rows=metadata.sample_row_count,
        timings=_round_timings(metadata.timings),
        config=job.model_dump(mode="json", exclude_none=True, exclude=unused_keys),
        versions=get_library_versions(),
    )
    format_note = reveal_data if run.max_example_row_count else redact_data
    notes = (*map(format_note, metadata.notes), *report.notes)
    return report.model_copy(update={"name": job.name, "notes": notes, "run": run_info})


def _round_timings(timings: dict[str, float]) -> dict[str, float]:
    return {stage: round(max(0, timings[stage]), 4) for stage in TIMED_STAGES if stage in timings}


def _invoke_report_callback(run: JobRun, report: Report) -> None:
    if run.context.on_report:
        run.context.on_report(report)

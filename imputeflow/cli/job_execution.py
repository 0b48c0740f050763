"""Runs the job of `imputeflow fill` or `imputeflow run` and prints its report."""

from dataclasses import replace
from pathlib import Path

from imputeflow.cli.console import ConsoleOutput
from imputeflow.config.job import JobConfig
from imputeflow.config.locations import STDIO_PATH, OutputConfig
from imputeflow.config.run_context import RunContext
from imputeflow.errors import ConfigError, reveal_data
from imputeflow.report.gates import GateError
from imputeflow.report.models import Report
from imputeflow.report.terminal import render_terminal_report


def run_job_and_print(
    console: ConsoleOutput,
    job: JobConfig,
    config_path: Path | None,
    context: RunContext,
    *,
    as_json: bool,
    quiet: bool,
) -> None:
    """Run `job`, then print a summary and the written locations, or the report as JSON.

    Errors propagate. The JSON report is printed for any failed run that produced one, and the
    summary for a run that failed a gate.
    """
    if _writes_to_stdout(job):
        console.redirect_results_to_stderr()
        if as_json:
            raise ConfigError(
                "--json cannot be used when a table is written to standard output. "
                "Use --report instead."
            )
    show_summary = not (quiet or as_json)
    # A failed run returns no result, so its report is received through the callback.
    reports: list[Report] = []
    context = replace(context, on_report=reports.append)
    try:
        with console.show_progress():
            from imputeflow.jobs.job_run import JobRun
            from imputeflow.jobs.runner import execute_run

            run = JobRun(job, config_path, context)
            result = execute_run(run)
    except GateError:
        if show_summary:
            _print_summary(console, reports[-1], run.metadata.notes)
        raise
    finally:
        if as_json and reports:
            console.print_json(reports[-1])
    if show_summary:
        _print_summary(console, result.report, run.metadata.notes)
        for location in result.written.values():
            console.print_message(f"Wrote {location}")


def _writes_to_stdout(job: JobConfig) -> bool:
    return any(
        isinstance(location, OutputConfig) and location.path == STDIO_PATH
        for location in job.get_locations().values()
    )


def _print_summary(console: ConsoleOutput, report: Report, run_notes: list[str]) -> None:
    """Print `report` without the warnings and the error, which go to stderr.

    The report's notes start with redacted copies of `run_notes`, which are printed in full.
    """
    all_notes = (*map(reveal_data, run_notes), *report.notes[len(run_notes) :])
    notes = tuple(note for note in all_notes if note not in console.printed_warnings)
    summary = report.model_copy(update={"notes": notes, "error": None})
    console.print_renderables(render_terminal_report(summary))

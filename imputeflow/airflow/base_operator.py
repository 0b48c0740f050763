"""The base class of the operators: config loading, report copies and exception translation."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from imputeflow.airflow.checkout import validate_persistent_outputs
from imputeflow.airflow.config_source import ConfigArgument, JobConfigSource, PathArgument
from imputeflow.airflow.report_link import ReportLink
from imputeflow.airflow.report_store import RunReportStore, normalize_map_index
from imputeflow.airflow.run_context import build_run_context, fetch_connections, resolve_run_date
from imputeflow.config.airflow_config import AirflowConfig
from imputeflow.config.connections import Connection
from imputeflow.config.job import JobConfig
from imputeflow.config.locations import FileLocation
from imputeflow.config.templates import is_template
from imputeflow.errors import ImputeflowError, TransientError
from imputeflow.progress import use_progress_callback

if TYPE_CHECKING:
    from imputeflow.jobs.job_run import JobRun
    from imputeflow.report.models import Report

DurationArgument = timedelta | float | str | None

_ArgumentT = TypeVar("_ArgumentT")
_KEYS_IGNORED_FOR_WORK_DIRECTORY = ("input", "model.load", "dropped")
"""Config keys whose paths are never used to derive the default work directory."""


class BaseJobOperator(BaseOperator):
    """Loads a job config and passes it to `execute_run`. See `ImputeOperator` for the parameters.

    A `TransientError` or an unexpected exception is retried according to the task's `retries`. Any
    other `ImputeflowError` fails the task immediately.
    """

    template_fields: Sequence[str] = ("config", "input_path", "output_path", "report_path")
    operator_extra_links: Sequence[ReportLink] = (ReportLink(),)
    ui_color = "#d8ecf3"

    def __init__(
        self,
        *,
        config: ConfigArgument = None,
        input_path: PathArgument = None,
        output_path: PathArgument = None,
        report_path: PathArgument = None,
        wait_for_input: DurationArgument = None,
        poke_interval: DurationArgument = None,
        fan_out: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # An inline config is not a template field, because `render_job_config` renders it.
        self.inline_config = config if isinstance(config, Mapping) else None
        self.config = None if isinstance(config, Mapping) else _convert_path_to_string(config)
        self.input_path = _convert_path_to_string(input_path)
        self.output_path = _convert_path_to_string(output_path)
        self.report_path = _convert_path_to_string(report_path)
        self.airflow_overrides = build_airflow_overrides(wait_for_input, poke_interval, fan_out)
        self.has_report = False

    @property
    def config_source(self) -> JobConfigSource:
        dag = self.get_dag()
        return JobConfigSource(
            self.inline_config or self.config,
            {"input": self.input_path, "output": self.output_path, "report": self.report_path},
            dag_file=Path(dag.fileloc if dag else "dag.py"),
            default_job_name=self.job_id,
        )

    @property
    def job_id(self) -> str:
        """An ID that is equal for all tasks of one job, and unique among the jobs of the DAG."""
        return self.task_id

    def execute_run(self, run: "JobRun", context: Context) -> object:
        """Execute the job or one stage of it, and return the task's XCom value."""
        raise NotImplementedError

    def report_failure(self, run: "JobRun") -> AbstractContextManager[None]:
        """Return a context manager that publishes a report of a failure outside the stages."""
        from imputeflow.jobs.run_report import publish_report_on_failure

        return publish_report_on_failure(run)

    def render_template(
        self, content: object, context: Context, *args: Any, **kwargs: Any
    ) -> object:
        """Define `ds` and `ds_nodash` for manual and asset-triggered runs with no logical date."""
        if isinstance(content, str) and is_template(content) and "ds" not in context:
            run_date = resolve_run_date(context)
            context = {**context, "ds": f"{run_date:%Y-%m-%d}", "ds_nodash": f"{run_date:%Y%m%d}"}
        return super().render_template(content, context, *args, **kwargs)

    def execute(self, context: Context) -> object:
        from imputeflow.jobs.job_run import JobRun

        task_instance = context["ti"]
        update_report = partial(
            self._update_report,
            RunReportStore(task_instance.dag_id, task_instance.run_id),
            normalize_map_index(task_instance.map_index),
        )
        update_report(None)
        try:
            config_source = self.config_source
            job = _apply_default_work_directory(config_source.load_config())
            airflow_settings = self.airflow_overrides.with_defaults(job.airflow)
            job = job.model_copy(update={"airflow": airflow_settings})
            run_context = build_run_context(job, context, self._build_run_id(context))
            connections: dict[str, Connection] = {}
            run_context = replace(run_context, connections=connections, on_report=update_report)
            run = JobRun(job, config_source.config_path, run_context)
            validate_persistent_outputs(run.job)
            with self.report_failure(run):
                connections.update(fetch_connections(job))
            with use_progress_callback(self._log_progress):
                return self.execute_run(run, context)
        except TransientError:
            raise
        except ImputeflowError as error:
            raise AirflowFailException(error.without_values) from None  # It is logged.

    def _build_run_id(self, context: Context) -> str:
        task_instance = context["ti"]
        return f"{task_instance.dag_id}/{task_instance.run_id}/{self.job_id}"

    def _update_report(
        self, report_store: RunReportStore, map_index: int, report: "Report | None"
    ) -> None:
        """Log `report` and save it for the UI. None deletes the report of an earlier attempt."""
        from imputeflow.report.terminal import render_plain_text

        if report:
            self.log.info("%s", render_plain_text(report))
        try:
            if report:
                report_store.save_report(self.task_id, map_index, report.to_html())
            else:
                report_store.delete_report(self.task_id, map_index)
            self.has_report = report is not None
        # Each object store has its own exception types, and none of them should fail the job.
        except Exception as error:
            self.log.warning("Cannot update the copy of the report for the UI: %r", error)

    def _log_progress(self, activity: str, completed_steps: int, total_steps: int) -> None:
        if completed_steps % max(1, total_steps // 10) == 0:
            self.log.info("%s: %d of %d", activity, completed_steps, total_steps)


def build_airflow_overrides(
    wait_for_input: DurationArgument, poke_interval: DurationArgument, fan_out: int | None
) -> AirflowConfig:
    """Return an `AirflowConfig` whose `model_fields_set` has the arguments that are not None."""
    arguments: dict[str, Any] = {
        "wait_for_input": wait_for_input,
        "poke_interval": poke_interval,
        "fan_out": fan_out,
    }
    return AirflowConfig(**{key: value for key, value in arguments.items() if value is not None})


def _apply_default_work_directory(job: JobConfig) -> JobConfig:
    """Set `work_dir` to a directory in Airflow's home if the job writes only to databases."""
    for key, location in job.get_locations().items():
        if location.path and key not in _KEYS_IGNORED_FOR_WORK_DIRECTORY:
            return job
    airflow_home = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser()
    work_directory = FileLocation(path=str(airflow_home / "imputeflow-work"))
    return job.with_locations({"work_dir": work_directory})


def _convert_path_to_string(argument: _ArgumentT) -> _ArgumentT | str:
    """Convert a `Path`, which Airflow would not render, and return any other value unchanged.

    In particular, an `XComArg` must not be converted.
    """
    return os.fspath(argument) if isinstance(argument, Path) else argument

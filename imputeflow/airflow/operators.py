"""Operators that run a whole job, or one of its stages.

Stage operators exchange only handles through XCom, never rows, so they can run on different
workers. `imputeflow.jobs` is imported only when a task runs, so that DAG files parse quickly.
"""

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, Context
from airflow.sdk.exceptions import AirflowRescheduleException, AirflowSkipException
from pydantic_core import to_json

from imputeflow.airflow.assets import build_inlets, build_outlets
from imputeflow.airflow.base_operator import BaseJobOperator
from imputeflow.airflow.report_store import UNMAPPED_INDEX, normalize_map_index

if TYPE_CHECKING:
    from imputeflow.jobs.stages import Handle, JobResult, JobRun

_logger = logging.getLogger("imputeflow")

_MAX_SUMMARY_SCORES = 50


class ImputeOperator(BaseJobOperator):
    """Run a whole job in one task.

    The task returns a summary of the run (counts, skill scores and output locations), which is
    also the `extra` of its asset events. Inlets and outlets are declared automatically if the
    config can be loaded at parse time and the task is not mapped.

    Parameters
    ----------
    config : str, path-like or mapping, optional
        The path of a YAML config, relative to the DAG file, or the same settings as a mapping.
        Optional if `input_path` and `output_path` are set. Airflow renders templates in the path.
        The job renders the templates inside the config, and binds those in SQL as parameters.
    input_path, output_path, report_path : str or path-like, optional
        Paths that override those of the config, and that Airflow renders. They are relative to the
        config file, or to the DAG file if there is none.
    wait_for_input : timedelta, float or str, optional
        Overrides `airflow.wait_for_input`: how long to wait for the input and the model to exist.
        A float is in seconds, and a string is a duration such as "2h".
    poke_interval : timedelta, float or str, optional
        Overrides `airflow.poke_interval`: the polling interval during that wait.
    **kwargs
        Arguments of `BaseOperator`, such as `task_id`.

    See Also
    --------
    ImputeTaskGroup : Runs a job as one task per stage.

    Examples
    --------
    In a DAG file::

        with DAG("prices", schedule="@daily"):
            ImputeOperator(
                task_id="impute",
                input_path="/data/prices/{{ ds }}.csv",
                output_path="/data/filled/{{ ds }}.parquet",
                config={"strategy": "knn"},
            )
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Airflow instantiates a mapped task at run time, which is too late to declare assets.
        if kwargs.get("_airflow_from_mapped"):
            return
        job = self.config_source.try_load_at_parse_time()
        if job and "inlets" not in kwargs:
            self.add_inlets(build_inlets(job, job.airflow))
        if job and "outlets" not in kwargs:
            self.add_outlets(build_outlets(job, job.airflow))

    def execute_run(self, run: "JobRun", context: Context) -> dict[str, object]:
        from imputeflow.jobs.runner import execute_run

        _reschedule_if_input_is_absent(run, context)
        result = execute_run(run)
        if result.skipped:
            raise _make_skip_exception(run)
        return _emit_run_summary(result, run, self.outlets, context)

    def _build_run_id(self, context: Context) -> str:
        run_id = super()._build_run_id(context)
        map_index = normalize_map_index(context["ti"].map_index)
        return run_id if map_index == UNMAPPED_INDEX else f"{run_id}/{map_index}"


class _StageOperator(BaseJobOperator):
    """One stage of a job, which is identified by the enclosing task group or DAG."""

    @property
    def job_id(self) -> str:
        group_id = self.task_id.rpartition(".")[0]
        return group_id or self.dag_id


class _DownstreamStageOperator(_StageOperator):
    """A stage whose `handle` is an `XComArg`, which Airflow resolves to the upstream result."""

    template_fields: Sequence[str] = (*BaseJobOperator.template_fields, "handle")

    def __init__(self, *, handle: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.handle = handle


class ValidateOperator(_StageOperator):
    """Wait for the input, validate it, and pin any loaded model for the rest of the run."""

    def execute_run(self, run: "JobRun", context: Context) -> "Handle":
        from imputeflow.jobs import stages

        _reschedule_if_input_is_absent(run, context)
        handle = stages.validate(run)
        if handle is None:
            raise _make_skip_exception(run)
        return handle


class FitOperator(_DownstreamStageOperator):
    """Fit the model, unless one was loaded, and return one handle for each fill task."""

    def execute_run(self, run: "JobRun", context: Context) -> "Handle | list[Handle]":
        from imputeflow.jobs import stages

        fan_out = self.airflow_overrides.fan_out
        task_handles = stages.partitions(run, stages.fit(run, self.handle), fan_out)
        return task_handles if fan_out > 1 else task_handles[0]


class FillOperator(_DownstreamStageOperator):
    """Impute the rows that the handle assigns to this task, and stage them without publishing."""

    def execute_run(self, run: "JobRun", context: Context) -> "Handle":
        from imputeflow.jobs import stages

        return stages.fill(run, self.handle)


class PublishOperator(_DownstreamStageOperator):
    """Apply the gates to the whole run, publish all outputs or none, and return a summary."""

    def execute_run(self, run: "JobRun", context: Context) -> dict[str, object]:
        from imputeflow.jobs import stages

        # The result of a mapped fill task is a lazy sequence of handles.
        handles: list[Any] = [self.handle] if isinstance(self.handle, dict) else list(self.handle)
        return _emit_run_summary(stages.publish(run, handles), run, self.outlets, context)


class CleanUpOperator(_StageOperator):
    """Remove the work directory, with any copy of the data, whether or not the run failed."""

    operator_extra_links = ()

    def execute_run(self, run: "JobRun", context: Context) -> None:
        from imputeflow.jobs import stages

        stages.discard(run)

    def report_failure(self, run: "JobRun") -> AbstractContextManager[None]:
        return nullcontext()  # The run already has its report.


def _reschedule_if_input_is_absent(run: "JobRun", context: Context) -> None:
    """Release the worker slot until the next poll if the input or the model does not exist yet.

    After the `wait_for_input` deadline the job starts anyway, and fails or is skipped.
    """
    from imputeflow.jobs import stages
    from imputeflow.jobs.run_report import publish_report_on_failure

    settings = run.job.airflow
    if not settings.wait_for_input:
        return
    now = datetime.now(UTC)
    first_poll_time = context["ti"].get_first_reschedule_date(context) or now
    deadline = first_poll_time + settings.wait_for_input
    with publish_report_on_failure(run):
        should_wait = now < deadline and not (stages.has_model(run) and stages.has_input(run))
    if should_wait:
        _logger.info("The input or the model does not exist yet. Waiting until %s.", deadline)
        raise AirflowRescheduleException(min(now + settings.poke_interval, deadline))


def _make_skip_exception(run: "JobRun") -> AirflowSkipException:
    return AirflowSkipException(f"{run.job.input.display_name} is absent or has no rows.")


def _emit_run_summary(
    result: "JobResult", run: "JobRun", outlets: Iterable[object], context: Context
) -> dict[str, object]:
    """Return the summary of a published run, and attach it to the asset event of each outlet."""
    report = result.report
    columns_by_imputed_count = sorted(report.columns, key=lambda column: -column.filled)
    skill_scores = [
        (column.name, column.scores.skill) for column in columns_by_imputed_count if column.scores
    ]
    model_info = report.run.model if report.run else None
    summary = {
        **report.model_dump(include={"name", "rows", "gaps", "filled", "left", "dropped"}),
        "date": run.context.date,
        "warnings": sum(gate.outcome == "warn" for gate in report.gates),
        "skill": dict(skill_scores[:_MAX_SUMMARY_SCORES]),
        "model_sha256": model_info.sha256 if model_info else None,
        "written": result.written,
    }
    # Replace NaN with null, because Airflow rejects NaN and would fail the task after publishing.
    json_summary: dict[str, Any] = json.loads(to_json(summary, inf_nan_mode="null"))
    for outlet in outlets:
        if isinstance(outlet, Asset):
            context["outlet_events"][outlet].extra = json_summary
    return json_summary

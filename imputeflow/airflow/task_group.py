"""The task graph of a job, for a generated DAG or as a task group in a user's DAG."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import TaskGroup

from imputeflow.airflow.assets import build_inlets, build_outlets
from imputeflow.airflow.base_operator import DurationArgument, build_airflow_overrides
from imputeflow.airflow.config_source import ConfigArgument, JobConfigSource, PathArgument
from imputeflow.airflow.operators import (
    CleanUpOperator,
    FillOperator,
    FitOperator,
    PublishOperator,
    ValidateOperator,
)
from imputeflow.config.airflow_config import AirflowConfig
from imputeflow.config.job import JobConfig

if TYPE_CHECKING:
    from airflow.sdk import XComArg


class ImputeTaskGroup(TaskGroup):
    """Run a job as the tasks `validate`, `fit`, `fill`, `publish` and `clean_up`.

    Parameters
    ----------
    group_id : str, default "impute"
        The ID of the group, which prefixes the task IDs.
    config : str, path-like or mapping, optional
        As in `ImputeOperator`.
    input_path, output_path, report_path : str or path-like, optional
        As in `ImputeOperator`.
    fan_out : int, optional
        Overrides `airflow.fan_out`: the maximum number of mapped `fill` tasks.
    wait_for_input, poke_interval : timedelta, float or str, optional
        As in `ImputeOperator`.
    **kwargs
        Arguments of `TaskGroup`.

    Attributes
    ----------
    output : XComArg
        The summary of the run that `publish` returns, for downstream tasks.

    Examples
    --------
    In a DAG file::

        with DAG("orders", schedule="@daily"):
            ImputeTaskGroup("orders", config="../configs/orders.yaml", fan_out=4)
    """

    def __init__(
        self,
        group_id: str = "impute",
        *,
        config: ConfigArgument = None,
        input_path: PathArgument = None,
        output_path: PathArgument = None,
        report_path: PathArgument = None,
        fan_out: int | None = None,
        wait_for_input: DurationArgument = None,
        poke_interval: DurationArgument = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id=group_id, **kwargs)
        paths = {"input": input_path, "output": output_path, "report": report_path}
        config_source = JobConfigSource(config, paths, Path(self.dag.fileloc), group_id)
        job = config_source.try_load_at_parse_time()
        settings = build_airflow_overrides(wait_for_input, poke_interval, fan_out)
        if job:
            settings = settings.with_defaults(job.airflow)
        path_arguments = {f"{key}_path": path for key, path in paths.items()}
        with self.dag, self:
            self.output = add_stage_tasks(job, settings, {"config": config, **path_arguments})


def add_stage_tasks(
    job: JobConfig | None, settings: AirflowConfig, operator_arguments: dict[str, Any]
) -> "XComArg":
    """Add the tasks of a job to the current DAG or task group, and return the output of `publish`.

    `job` is None if the config cannot be loaded at parse time; no assets are declared then.
    """
    # `fan_out` is fixed at parse time, so that a config edit during a run cannot make the result
    # of `fit` inconsistent with the task graph.
    arguments: dict[str, Any] = operator_arguments | {"fan_out": settings.fan_out}
    wait_setting_names = {"wait_for_input", "poke_interval"} & settings.model_fields_set
    wait_arguments = {name: getattr(settings, name) for name in wait_setting_names}
    inlets = build_inlets(job, settings) if job else []
    outlets = build_outlets(job, settings) if job else []

    validate = ValidateOperator(task_id="validate", inlets=inlets, **wait_arguments, **arguments)
    fit = FitOperator(task_id="fit", handle=validate.output, **arguments)
    if settings.fan_out > 1:
        partial_fill = FillOperator.partial(task_id="fill", **arguments)
        fill_output = partial_fill.expand(handle=fit.output).output
    else:
        fill_output = FillOperator(task_id="fill", handle=fit.output, **arguments).output
    publish = PublishOperator(task_id="publish", handle=fill_output, outlets=outlets, **arguments)
    # A teardown task runs after a failure without masking it. Clearing a later task also clears
    # its setup tasks, which recreate the work directory.
    clean_up = CleanUpOperator(task_id="clean_up", **arguments)
    publish >> clean_up.as_teardown(setups=[validate, fit])
    return publish.output

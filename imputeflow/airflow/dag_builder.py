"""Construction of the DAG of one job config.

A config that cannot be loaded gets a placeholder DAG whose only task fails, so that the DAG stays
in the UI and reports the error.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

import pendulum
from airflow.sdk import DAG, BaseOperator, Context, CronDataIntervalTimetable, Param, conf
from airflow.sdk.exceptions import AirflowFailException

from imputeflow.airflow.assets import build_asset_reference, build_schedule_assets
from imputeflow.airflow.checkout import validate_persistent_outputs
from imputeflow.airflow.concurrency import has_distinct_outputs_per_run
from imputeflow.airflow.task_group import add_stage_tasks
from imputeflow.config.airflow_config import INPUT_ASSET_ALIAS, AirflowConfig
from imputeflow.config.job import JobConfig
from imputeflow.config.templates import find_template_variables
from imputeflow.config.yaml_io import read_yaml
from imputeflow.errors import ConfigError

if TYPE_CHECKING:
    from airflow.sdk.definitions.dag import ScheduleArg

_MIN_DEFAULT_RETRIES = 2
_TASK_SETTING_NAMES = (
    "owner",
    "pool",
    "queue",
    "priority_weight",
    "retries",
    "retry_delay",
    "execution_timeout",
)
_DAG_SETTING_NAMES = ("max_active_runs", "is_paused_upon_creation")
_JSON_SCHEMA_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


class BrokenConfigOperator(BaseOperator):
    """Fails without retries, with the error message of a config that cannot be loaded."""

    ui_color = "#f8d7da"

    def __init__(self, *, error_message: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.error_message = error_message

    def execute(self, context: Context) -> None:
        raise AirflowFailException(self.error_message)


def build_job_dag(
    dag_id: str,
    config_path: Path,
    job: JobConfig,
    settings: AirflowConfig,
    task_arguments: Mapping[str, object],
) -> DAG:
    """Return a DAG with one task per stage. `settings` take precedence over `task_arguments`."""
    validate_persistent_outputs(job)
    schedule: ScheduleArg
    if isinstance(settings.schedule, tuple):
        schedule = build_schedule_assets(job, settings, config_path.parent)
    else:
        variables = find_template_variables(job)
        uses_interval = any(name.startswith("data_interval") for name in variables)
        schedule = _build_cron_schedule(settings.schedule, settings.timezone, uses_interval)
    param_defaults = {**settings.params, **job.params}
    dag = _build_empty_dag(
        dag_id,
        settings,
        task_arguments,
        schedule=schedule,
        description=settings.description or _build_description(job),
        params={name: _build_param(default) for name, default in param_defaults.items()},
    )
    # Concurrent runs that write to one location could overwrite newer data with older data.
    if settings.max_active_runs is None and not has_distinct_outputs_per_run(job, settings):
        dag.max_active_runs = 1
    with dag:
        add_stage_tasks(job, settings, {"config": config_path})
    dag.validate()
    return dag


def build_broken_config_dag(
    dag_id: str,
    config_path: Path,
    error_message: str,
    settings: AirflowConfig,
    task_arguments: Mapping[str, object],
) -> DAG:
    """Return the placeholder DAG of a config that cannot be loaded.

    It keeps `settings` if Airflow accepts them, so that the scheduled runs fail and raise alerts.
    """
    uses_interval = "data_interval" in str(_read_unvalidated_config(config_path))

    def build_dag(settings: AirflowConfig) -> DAG:
        schedule: ScheduleArg
        if isinstance(settings.schedule, tuple):
            names = [name for name in settings.schedule if name != INPUT_ASSET_ALIAS]
            schedule = [build_asset_reference(name, config_path.parent) for name in names] or None
        else:
            schedule = _build_cron_schedule(settings.schedule, settings.timezone, uses_interval)
        dag = _build_empty_dag(
            dag_id,
            AirflowConfig(tags=("broken-config",)).with_defaults(settings),
            task_arguments,
            schedule=schedule,
            dag_display_name=f"{dag_id} (broken config)",
            description=f"Broken config: {error_message.splitlines()[0]}",
            doc_md=f"This config cannot be loaded:\n\n{indent(error_message, '    ')}",
        )
        BrokenConfigOperator(task_id="validate", error_message=error_message, dag=dag)
        dag.validate()
        return dag

    try:
        return build_dag(settings)
    except Exception:
        return build_dag(AirflowConfig())


def recover_dag_settings(config_path: Path) -> tuple[str, AirflowConfig]:
    """Return the job name and the valid `airflow` settings of a config that cannot be loaded."""
    config_data = _read_unvalidated_config(config_path)
    section = config_data.get("airflow")
    settings = AirflowConfig()
    if isinstance(section, dict):
        for key, value in section.items():
            with suppress(ConfigError):
                settings = AirflowConfig(**{key: value}).with_defaults(settings)
    return str(config_data.get("name") or config_path.stem), settings


def _read_unvalidated_config(config_path: Path) -> dict[str, object]:
    """Return the top-level mapping of a YAML file, or an empty dict if it has none."""
    try:
        config_data = read_yaml(config_path).data
    except ConfigError:
        return {}
    return config_data if isinstance(config_data, dict) else {}


def _build_empty_dag(
    dag_id: str, settings: AirflowConfig, task_arguments: Mapping[str, object], **dag_arguments: Any
) -> DAG:
    if settings.catchup and settings.start_date is None:
        raise ConfigError("airflow.catchup requires a start date. Set airflow.start_date.")
    retries = max(_MIN_DEFAULT_RETRIES, conf.getint("core", "default_task_retries", fallback=0))
    task_settings = _get_non_null_settings(settings, _TASK_SETTING_NAMES)
    start_date = settings.start_date
    if start_date is None and settings.timezone != "UTC":
        start_date = date(1970, 1, 2)  # A DAG takes its time zone from its start date.
    end_of_day = time.max.replace(microsecond=0)
    return DAG(
        dag_id,
        start_date=_localize_date(start_date, settings.timezone),
        end_date=_localize_date(settings.end_date, settings.timezone, end_of_day),
        catchup=settings.catchup,
        auto_register=False,  # Otherwise Airflow would collect a DAG whose construction failed.
        tags={"imputeflow", *settings.tags},
        default_args={"retries": retries, **task_arguments, **task_settings},
        **_get_non_null_settings(settings, _DAG_SETTING_NAMES),
        **dag_arguments,
    )


def _build_cron_schedule(cron: str | None, timezone: str, uses_interval: bool) -> "ScheduleArg":
    # Airflow's default cron timetable has zero-length data intervals, which would select no rows.
    if uses_interval and cron is not None and cron not in ("@once", "@continuous"):
        return CronDataIntervalTimetable(cron, timezone)
    return cron


def _build_description(job: JobConfig) -> str:
    action = "Impute missing values in" if job.output else "Fit a model on"
    input_name = job.input.display_name
    if job.input.path:
        input_name = "/".join(input_name.split("/")[-2:])
    return f"{action} {input_name}"


def _build_param(default: date | bool | float | str) -> Param:
    if isinstance(default, datetime):
        timestamp = pendulum.instance(default, tz="UTC").in_timezone("UTC")
        return Param(timestamp.isoformat(), type="string", format="date-time")
    if isinstance(default, date):
        return Param(default.isoformat(), type="string", format="date")
    return Param(default, type=_JSON_SCHEMA_TYPES[type(default)])


def _get_non_null_settings(settings: AirflowConfig, names: tuple[str, ...]) -> dict[str, Any]:
    """Return the settings in `names` that are not None, as keyword arguments."""
    values = {name: getattr(settings, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _localize_date(
    value: date | None, timezone: str, default_time: time = time.min
) -> datetime | None:
    """Return `value` as a datetime in `timezone`. A date gets the time of day `default_time`."""
    if value is None:
        return None
    timestamp = value if isinstance(value, datetime) else datetime.combine(value, default_time)
    return pendulum.instance(timestamp, tz=timezone).in_timezone(timezone)

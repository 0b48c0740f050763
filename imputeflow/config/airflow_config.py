"""The `airflow` section of a job config, and the per-directory `defaults.yaml`."""

import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    model_validator,
)

from imputeflow.config.base import (
    NonEmptyString,
    NonNegativeInteger,
    PositiveInteger,
    ScalarValue,
    Settings,
    make_validation_error,
    wrap_union_error,
)
from imputeflow.config.durations import Duration

DEFAULTS_FILE_NAMES = ("defaults.yaml", "defaults.yml")
INPUT_ASSET_ALIAS = "input"
"""In a list of assets, this name refers to the job's input."""

# Airflow handles these presets itself, and passes every other schedule string to croniter.
_AIRFLOW_PRESETS = ("@once", "@continuous", "@quarterly")
_MAX_DAG_ID_LENGTH = 240


def _validate_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise make_validation_error(
            f"unknown time zone {name!r}. Use an IANA name such as UTC or America/New_York."
        ) from None
    return name


def _validate_dag_id(dag_id: str) -> str:
    if len(dag_id) > _MAX_DAG_ID_LENGTH or not re.fullmatch(r"[\w.-]+", dag_id):
        raise make_validation_error(
            f"{dag_id!r} is not a DAG id. Use 1 to {_MAX_DAG_ID_LENGTH} letters, digits, "
            "'_', '-' and '.'."
        )
    return dag_id


def _validate_schedule(schedule: str | tuple[str, ...]) -> str | tuple[str, ...]:
    if isinstance(schedule, str) and schedule not in _AIRFLOW_PRESETS:
        from croniter import CroniterError, croniter

        try:
            croniter(schedule)
        except CroniterError as error:
            raise make_validation_error(
                f"{schedule!r} is not a valid schedule ({str(error).rstrip('.')}). Use a cron "
                "expression such as '0 6 * * *', a preset such as '@daily', or a list of assets."
            ) from None
    return schedule


def _expand_uri_shorthand(value: object) -> object:
    return {"uri": value} if isinstance(value, str) else value


class AssetConfig(Settings):
    """An Airflow asset, as another DAG declares it. A string is shorthand for `uri`."""

    uri: NonEmptyString
    """The asset's URI, such as `postgres://db.example.org:5432/shop/public/sales`."""
    name: NonEmptyString | None = None
    """The asset's name. Defaults to the URI."""


_Asset = Annotated[
    AssetConfig, BeforeValidator(_expand_uri_shorthand, json_schema_input_type=AssetConfig | str)
]
_DateOrDatetime = Annotated[date | datetime, wrap_union_error("a date such as 2026-01-31")]
_Schedule = Annotated[
    StrictStr | Annotated[tuple[StrictStr, ...], Field(min_length=1)],
    wrap_union_error("a cron expression, a preset such as '@daily', or a list of assets"),
    AfterValidator(_validate_schedule),
]


class AirflowConfig(Settings):
    """Settings of the DAG that `load_dags` builds. Keys use Airflow's names where they exist."""

    dag_id: Annotated[StrictStr, AfterValidator(_validate_dag_id)] | None = None
    """Defaults to the job's name."""
    description: StrictStr | None = None
    """Shown in the DAG list."""
    schedule: _Schedule | None = None
    """A cron expression, a preset such as `@daily`, or a list of assets, in which `input` refers to
    the job's input. By default, runs are triggered manually."""
    start_date: _DateOrDatetime | None = None
    """No run is scheduled before this date."""
    end_date: _DateOrDatetime | None = None
    """No run is scheduled after this date."""
    timezone: Annotated[StrictStr, AfterValidator(_validate_time_zone)] = "UTC"
    """Time zone of the schedule, and of dates without a UTC offset."""
    catchup: StrictBool = False
    """Backfill the runs between `start_date` and now."""
    max_active_runs: PositiveInteger | None = None
    """Defaults to 1 if two runs can write to the same location, otherwise to Airflow's setting."""
    is_paused_upon_creation: StrictBool | None = None
    """Defaults to Airflow's setting."""
    tags: tuple[StrictStr, ...] = ()
    """Added to the tag `imputeflow` and to the tags in `defaults.yaml`."""
    owner: StrictStr | None = None
    """Shown in the DAG list."""
    retries: NonNegativeInteger | None = None
    """Number of retries after a transient error. Defaults to 2. Data errors are never retried."""
    retry_delay: Duration | None = None
    """Delay before a retry."""
    execution_timeout: Duration | None = None
    """Maximum run time of one task."""
    pool: StrictStr | None = None
    """Pool of every task."""
    queue: StrictStr | None = None
    """Queue of every task."""
    priority_weight: StrictInt | None = None
    """Priority of every task."""
    params: Mapping[str, ScalarValue] = Field(default_factory=dict)
    """Default values of `{{ params.NAME }}`, in addition to the job's top-level `params`."""
    inlets: tuple[_Asset, ...] | None = None
    """Assets that the job reads. Defaults to its input and the model that it loads."""
    outlets: tuple[_Asset, ...] | None = None
    """Assets that the job updates. Defaults to its output and the model that it saves."""
    wait_for_input: Duration | None = None
    """How long a run waits for an absent or empty input, or for its model file. After this timeout,
    `if_absent` applies."""
    poke_interval: Duration = timedelta(minutes=5)
    """Polling interval of `wait_for_input`. The worker slot is released between polls."""
    fan_out: Annotated[PositiveInteger, Field(le=1024)] = 1
    """Maximum number of mapped tasks across which the rows are partitioned."""

    def with_defaults(self, defaults: Self) -> Self:
        """Return a copy that takes each unset field from `defaults`. Tags are concatenated."""
        overrides = {name: getattr(self, name) for name in self.model_fields_set}
        overrides["tags"] = (*defaults.tags, *self.tags)
        return defaults.model_copy(update=overrides)


class DefaultsFileConfig(Settings):
    """A `defaults.yaml`: `airflow` settings for the configs in its directory and subdirectories."""

    airflow: AirflowConfig = Field(default_factory=AirflowConfig)

    @model_validator(mode="after")
    def _reject_job_specific_keys(self) -> Self:
        if self.airflow.dag_id:
            raise make_validation_error("DAGs cannot share a dag_id. Set it in each config.")
        if self.airflow.params:
            raise make_validation_error(
                "set params in each config, because the command line does not read shared defaults."
            )
        return self

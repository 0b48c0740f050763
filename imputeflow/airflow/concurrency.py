"""Decision whether the runs of a DAG can be active at the same time."""

from datetime import UTC, datetime
from itertools import combinations, pairwise
from zoneinfo import ZoneInfo

from croniter import CroniterError, croniter

from imputeflow.config.airflow_config import AirflowConfig
from imputeflow.config.job import JobConfig
from imputeflow.config.run_context import RunContext
from imputeflow.config.templates import render_job_config
from imputeflow.errors import ConfigError

_PUBLISHED_KEYS = {"output", "cells", "dropped", "model.save"}
# Schedules that croniter does not know. Manual runs are assumed to be for different dates.
_CRON_BY_PRESET = {"@once": "@daily", "@continuous": "* * * * *", "@quarterly": "0 0 1 */3 *"}
_FIRST_SAMPLE_DATE = datetime(2024, 1, 1)
# If a schedule has two runs a day, two of any three consecutive runs have the same date.
_SAMPLE_RUN_COUNT = 3


def has_distinct_outputs_per_run(job: JobConfig, settings: AirflowConfig) -> bool:
    """Return whether consecutive runs render every output location differently."""
    job = job.model_copy(update={"airflow": settings})
    try:
        dates = _list_sample_dates(settings)
        rendered_locations = [
            render_job_config(job, RunContext(date=start, interval=(start, end))).get_locations()
            for start, end in pairwise(dates)
        ]
    except (ConfigError, CroniterError):  # The run reports an invalid template.
        return False
    return all(
        first[key] != second[key]
        for first, second in combinations(rendered_locations, 2)
        for key in first.keys() & _PUBLISHED_KEYS
    )


def _list_sample_dates(settings: AirflowConfig) -> list[datetime]:
    """Return the boundaries, in UTC, of `_SAMPLE_RUN_COUNT` consecutive data intervals."""
    start = _FIRST_SAMPLE_DATE.replace(tzinfo=ZoneInfo(settings.timezone))
    # Asset events can arrive at any rate.
    cron = "@continuous" if isinstance(settings.schedule, tuple) else settings.schedule or "@once"
    schedule = croniter(_CRON_BY_PRESET.get(cron, cron), start)
    return [schedule.get_next(datetime).astimezone(UTC) for _ in range(_SAMPLE_RUN_COUNT + 1)]

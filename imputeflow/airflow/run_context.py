"""Conversion of Airflow's task context to a `RunContext`: date, parameters and connections."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from airflow.sdk import BaseHook, Context
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret

from imputeflow.airflow.assets import build_location_asset
from imputeflow.config.connections import Connection
from imputeflow.config.job import JobConfig
from imputeflow.config.run_context import RunContext
from imputeflow.config.templates import find_template_variables
from imputeflow.errors import ConfigError, TransientError

if TYPE_CHECKING:
    from airflow.sdk.execution_time.comms import AssetEventDagRunReferenceResult as AssetEvent


def build_run_context(job: JobConfig, context: Context, run_id: str) -> RunContext:
    """Return the context of a run, with only the params that `job` declares, and no connections."""
    param_names = {*job.params, *job.airflow.params}
    return RunContext(
        date=resolve_run_date(context, job),
        interval=_get_data_interval(context),
        params={name: value for name, value in context["params"].items() if name in param_names},
        run_id=run_id,
    )


def fetch_connections(job: JobConfig) -> Iterator[tuple[str, Connection]]:
    """Yield the connections of `job` by ID, first the one that a failure report needs."""
    report_conn_id = job.report.conn_id if job.report else None
    for conn_id in sorted(job.conn_ids, key=lambda conn_id: conn_id != report_conn_id):
        yield conn_id, _fetch_connection(conn_id)


def resolve_run_date(context: Context, job: JobConfig | None = None) -> datetime:
    """Return the logical date, else the date of the triggering asset event, else `run_after`.

    The downstream jobs of a backfill therefore process the backfilled dates, not the current date.
    Events of the input of `job` take precedence over those of other assets.
    """
    if logical_date := context.get("logical_date"):
        return logical_date
    events_by_asset = dict(context["triggering_asset_events"])
    input_asset = build_location_asset(job.input) if job else None
    all_events: list[AssetEvent] = []
    input_events: list[AssetEvent] = []
    for asset, events in events_by_asset.items():
        all_events += events
        if input_asset and getattr(asset, "uri", None) == input_asset.uri:
            input_events += events
    dates = sorted({_get_event_date(event) for event in input_events})
    if job and len(dates) > 1 and find_template_variables(job) - {"params"}:
        raise ConfigError(
            f"This run was triggered by data for {len(dates)} dates, from {dates[0]:%Y-%m-%d} to "
            f"{dates[-1]:%Y-%m-%d}, but a run processes one date. Trigger a run for each date, and "
            "schedule the DAG on its input only, with [scheduler] batch_asset_events disabled."
        )
    if not all_events:
        return context["dag_run"].run_after
    return _get_event_date(max(input_events or all_events, key=lambda event: event.timestamp))


def _get_data_interval(context: Context) -> tuple[datetime, datetime] | None:
    start, end = context.get("data_interval_start"), context.get("data_interval_end")
    # The interval of the default cron timetable is empty, and would select no rows.
    if context.get("logical_date") is not None and start and end and start < end:
        return start, end
    return None


def _get_event_date(event: "AssetEvent") -> datetime:
    """Return `extra["date"]`, else the source run's logical date, else the event's timestamp."""
    if raw_date := event.extra.get("date"):
        try:
            return RunContext.from_arguments(str(raw_date)).date or event.timestamp
        except ConfigError as error:
            raise ConfigError(
                f'Invalid extra["date"] in the asset event of {event.asset.uri}: {error}'
            ) from None
    source_run = event.source_dag_run
    if source_run and source_run.logical_date:
        return source_run.logical_date
    return event.timestamp


def _fetch_connection(conn_id: str) -> Connection:
    try:
        airflow_connection = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        # Airflow discards the errors of its secrets backends, in the worker and in the API server.
        raise TransientError(
            f"Airflow did not find the connection {conn_id!r}: it does not exist, or a secrets "
            "backend is unavailable. Add it under Admin > Connections, or check the backend."
        ) from None
    try:
        # `extra_dejson` would be empty for invalid JSON, which selects the default endpoint.
        extra = dict(json.loads(airflow_connection.extra or "{}"))
    except (ValueError, TypeError):
        raise ConfigError(
            f"The extra of the connection {conn_id!r} is not a JSON object. Correct it."
        ) from None
    mask_secret(extra)
    return Connection(
        conn_type=airflow_connection.conn_type,
        host=airflow_connection.host,
        port=airflow_connection.port,
        schema=airflow_connection.schema,
        login=airflow_connection.login,
        password=airflow_connection.password,
        extra=extra,
    )

"""Test helpers that run in the Airflow subprocess. Each returns picklable built-in values."""

import os
from datetime import UTC, datetime
from functools import cache


def initialize_airflow(environment):
    for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
        del os.environ[name]
    os.environ.update(environment)

    from airflow.utils.db import initdb

    initdb()


def _load_dag_bag():
    from airflow import settings
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(settings.DAGS_FOLDER)
    assert bag.import_errors == {}
    return bag


def parse_dags():
    from airflow.serialization.serialized_objects import DagSerialization

    return {
        name: {
            **{key: getattr(dag, key) for key in ("tags", "doc_md", "catchup", "max_active_runs")},
            "serialized": DagSerialization.to_dict(dag)["dag"],
            "tasks": {
                task.task_id: {
                    **{key: getattr(task, key) for key in ("owner", "retries", "retry_delay")},
                    "upstream": task.upstream_task_ids,
                    "inlets": [asset.uri for asset in task.inlets],
                    "outlets": [asset.uri for asset in task.outlets],
                }
                for task in dag.tasks
            },
        }
        for name, dag in _load_dag_bag().dags.items()
    }


def run_dag(dag_id, logical_date, conf):
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session
    from sqlalchemy import select

    run_date = datetime.fromisoformat(logical_date).replace(tzinfo=UTC) if logical_date else None
    dag_run = _load_dag_bag().dags[dag_id].test(logical_date=run_date, run_conf=conf)
    tasks = {
        task.task_id + (f"[{task.map_index}]" if task.map_index >= 0 else ""): task
        for task in dag_run.get_task_instances()
    }
    with create_session() as session:
        events = session.scalars(select(AssetEvent).filter_by(source_run_id=dag_run.run_id))
        extras = {event.asset.uri: event.extra for event in events}
    return {
        "id": dag_run.run_id,
        "state": dag_run.state,
        "tasks": {name: task.state for name, task in tasks.items()},
        "tries": {name: task.try_number for name, task in tasks.items()},
        "xcoms": {
            name: task.xcom_pull(task_ids=task.task_id, map_indexes=task.map_index)
            for name, task in tasks.items()
        },
        "events": extras,
    }


def add_connection(conn_id, uri):
    from airflow.models import Connection
    from airflow.utils.session import create_session

    with create_session() as session:
        session.add(Connection(conn_id=conn_id, uri=uri))


def configure_secrets_backend(uri, failure_count):
    from tests.airflow_tasks.secrets_backend import UnreliableBackend

    UnreliableBackend.uri, UnreliableBackend.failure_count = uri, failure_count


def resolve_triggered_run_date(config_path, events):
    """Return the date of a run that `events` trigger, or the error message.

    `events` are pairs of an asset name and a date. `dag.test()` cannot simulate asset events.
    """
    from airflow.sdk.execution_time.comms import AssetEventDagRunReferenceResult
    from airflow.sdk.execution_time.context import TriggeringAssetEventsAccessor

    from imputeflow.airflow.run_context import resolve_run_date
    from imputeflow.config.job import load_job_config
    from imputeflow.errors import ConfigError

    triggers = TriggeringAssetEventsAccessor.build(
        AssetEventDagRunReferenceResult(
            asset={"name": name, "uri": f"s3://bucket/{name}/*", "extra": {}},
            extra={"date": date},
            timestamp=datetime(2026, 5, 1, hour, tzinfo=UTC),
            source_aliases=[],
            **{f"source_{key}": None for key in ("dag_id", "run_id", "task_id", "map_index")},
        )
        for hour, (name, date) in enumerate(events)
    )
    try:
        return resolve_run_date(
            {"triggering_asset_events": triggers}, load_job_config(config_path)
        ).isoformat()
    except ConfigError as error:
        return str(error)


def list_providers():
    from airflow.providers_manager import ProvidersManager

    return list(ProvidersManager().providers)


@cache
def _create_api_client():
    from airflow.api_fastapi.app import create_app
    from fastapi.testclient import TestClient

    return TestClient(create_app("core"))


def request_url(url, user):
    from airflow.api_fastapi.app import get_auth_manager
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser

    client = _create_api_client()
    headers = {}
    if user:
        token = get_auth_manager().generate_jwt(SimpleAuthManagerUser(**user))
        headers = {"Authorization": f"Bearer {token}"}
    response = client.get(url, headers=headers)
    return {
        "status": response.status_code,
        "text": response.text,
        "headers": dict(response.headers),
    }

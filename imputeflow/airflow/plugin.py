"""The Airflow plugin that adds the report route to the API server and Report tabs to the UI."""

from typing import TYPE_CHECKING, Any

from airflow.sdk.plugins_manager import AirflowPlugin

from imputeflow.airflow.report_link import URL_PREFIX, build_report_url

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

_REPORT_TABS: list[Any] = [
    {
        "name": "Report",
        "destination": "dag_run",
        "url_route": "imputeflow-run-report",
        "href": build_report_url("{DAG_ID}", "{RUN_ID}"),
        "applies_to": {"dag.tags.name": ["imputeflow"]},
    },
    {
        "name": "Report",
        "destination": "task_instance",
        "url_route": "imputeflow-task-report",
        "href": build_report_url("{DAG_ID}", "{RUN_ID}", "{TASK_ID}", "{MAP_INDEX}"),
        "applies_to": {"operator": ["ImputeOperator", "PublishOperator"]},
    },
]


async def _serve_request(scope: "Scope", receive: "Receive", send: "Send") -> None:
    """Forward an ASGI request to the report application."""
    # Task processes also load plugins, and should not spend time importing the API server.
    from imputeflow.airflow.report_route import app

    await app(scope, receive, send)


class ImputeflowPlugin(AirflowPlugin):
    """Shows the reports of runs in the Airflow UI. Airflow loads it through an entry point."""

    name = "imputeflow"
    fastapi_apps = [{"name": "imputeflow reports", "app": _serve_request, "url_prefix": URL_PREFIX}]  # noqa: RUF012
    external_views = _REPORT_TABS

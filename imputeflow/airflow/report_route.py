"""The HTTP route that serves report copies to users who may read the DAG's task logs."""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse

from imputeflow.airflow.report_store import UNMAPPED_INDEX, RunReportStore

# A report contains untrusted data, and is served from the same origin as the Airflow UI.
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_NOT_FOUND_PAGE = b"""<!doctype html><html lang="en"><meta charset="utf-8"><title>No report</title>
<body style="font: 16px/1.5 system-ui; margin: 2rem; background: white; color: #222">
<h1 style="font-size: 1.2rem">Report not found</h1>
<p>A report is written when a job publishes its output or fails. A running or skipped job has no
report. If an upstream task failed, the run's Report tab shows the error.</p>
<p>If the task's log shows a report, the API server cannot read the workers' copy. Set
<code>[imputeflow] reports_folder</code> to a location that both can access.</p></body></html>"""
_MAX_MAP_INDEX_DIGITS = 9

app = FastAPI(openapi_url=None)


@app.get(
    "/dags/{dag_id}/report",
    dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.TASK_LOGS))],
)
def serve_report(dag_id: str, run_id: str, task_id: str = "", map_index: str = "") -> HTMLResponse:
    """Return the report of a task, or the latest report of the run if `task_id` is empty."""
    report_store = RunReportStore(dag_id, run_id)
    if task_id:
        page = report_store.read_task_report(task_id, _parse_map_index(map_index))
    else:
        page = report_store.read_latest_report()
    return HTMLResponse(page or _NOT_FOUND_PAGE, 200 if page else 404, _SECURITY_HEADERS)


def _parse_map_index(text: str) -> int:
    # For a task that is not mapped, the UI leaves its placeholder in the URL.
    is_index = text.isdecimal() and len(text) <= _MAX_MAP_INDEX_DIGITS
    return int(text) if is_index else UNMAPPED_INDEX

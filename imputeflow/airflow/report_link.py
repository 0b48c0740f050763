"""The URL of a report in the Airflow UI, and the task button that links to it."""

from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from airflow.sdk import BaseOperator, BaseOperatorLink, conf

from imputeflow.airflow.report_store import normalize_map_index

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey

URL_PREFIX = "/imputeflow"


class ReportLink(BaseOperatorLink):
    """The "Open report" button of a task that produced a report."""

    name = "Open report"

    def get_link(self, operator: BaseOperator, *, ti_key: "TaskInstanceKey") -> str:
        if not getattr(operator, "has_report", False):
            return ""
        return build_report_url(
            quote(ti_key.dag_id, safe=""),
            quote(ti_key.run_id, safe=""),
            quote(ti_key.task_id, safe=""),
            str(normalize_map_index(ti_key.map_index)),
        )


def build_report_url(dag_id: str, run_id: str, task_id: str = "", map_index: str = "-1") -> str:
    """Return the URL of a task's report, or of the run's latest report if `task_id` is empty.

    The arguments must be percent-encoded, or be placeholders that the UI substitutes.
    """
    base_path = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
    task_query = f"&task_id={task_id}&map_index={map_index}" if task_id else ""
    return f"{base_path}{URL_PREFIX}/dags/{dag_id}/report?run_id={run_id}{task_query}"

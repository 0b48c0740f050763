import json
from urllib.parse import quote

import pytest

from tests.airflow_tasks import airflow_process
from tests.airflow_tasks.example_job import JOB_CONFIG

pytestmark = pytest.mark.integration

VIEWER = {"username": "viewer", "role": "viewer"}


def get_report_url(airflow, dag_id, run, task_id):
    task_url = f"/api/v2/dags/{dag_id}/dagRuns/{quote(run['id'])}/taskInstances/{task_id}"
    return json.loads(airflow.request_url(f"{task_url}/links", **VIEWER)["text"])["extra_links"][
        "Open report"
    ]


def test_provider_is_registered(airflow):
    assert "imputeflow" in airflow.call_function(airflow_process.list_providers)


def test_serve_report_returns_the_report_of_each_run_to_authorized_users(airflow):
    airflow.write_file("job.yaml", JOB_CONFIG + "report: out/report")
    urls = {}
    for column in ("earlier_column", "later_column"):
        airflow.write_file("small.csv", f"{column},b\n1,x\n,x\n3,y\n")
        run = airflow.run_dag("job")
        urls[column] = get_report_url(airflow, "job", run, "publish")
    assert get_report_url(airflow, "job", run, "fit") is None
    for column, url in urls.items():
        page = airflow.request_url(url, **VIEWER)
        assert page["status"] == 200
        assert [name for name in urls if name in page["text"]] == [column]
        assert "default-src 'none'" in page["headers"]["content-security-policy"]
    assert airflow.request_url(url)["status"] == 401
    assert airflow.request_url(url, username="no_role", role=None)["status"] == 403
    assert (
        airflow.request_url(url.replace("/job/", "/other/") + "&dag_id=job", **VIEWER)["status"]
        == 404
    )


def test_serve_report_shows_the_error_of_a_failed_run(airflow):
    airflow.write_file("job.yaml", JOB_CONFIG + "schema: {columns: {a: {max: 2}}}")
    run = airflow.run_dag("job")
    task_report = airflow.request_url(get_report_url(airflow, "job", run, "validate"), **VIEWER)[
        "text"
    ]
    run_report = airflow.request_url(
        f"/imputeflow/dags/job/report?run_id={quote(run['id'])}", **VIEWER
    )["text"]
    assert "schema" in task_report
    assert run_report == task_report


@pytest.mark.parametrize("name", ["../../../../configs", "{configs}", "*", "%00", "x" * 5000])
def test_serve_report_returns_no_file_outside_the_report_store(airflow, name):
    airflow.write_file("page.html", "not a report")
    name = name.format(configs=airflow.config_directory)
    for query in (f"run_id={name}", f"run_id={name}&task_id={name}/page&map_index={name}"):
        page = airflow.request_url(f"/imputeflow/dags/job/report?{query}", **VIEWER)
        assert page["status"] == 404
        assert "Report not found" in page["text"]

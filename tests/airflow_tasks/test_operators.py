import hashlib
import json
import runpy
import socket
import sqlite3
from contextlib import closing

import polars as pl
import pytest

import imputeflow as imf
from tests.airflow_tasks import airflow_process
from tests.airflow_tasks.example_job import EXPECTED_OUTPUT, JOB_CONFIG

pytestmark = pytest.mark.integration

CUSTOM_DAG_HEADER = """
import pathlib, shutil
from airflow.sdk import DAG, task
from imputeflow.airflow import ImputeOperator, ImputeTaskGroup

CONFIGS = pathlib.Path(__file__).parents[1] / "configs"
with DAG("custom", params={"region": "north"}):
"""


def list_files(directory):
    return sorted(
        str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()
    )


def test_operators_run_the_weather_examples_and_enforce_their_gates(airflow):
    airflow.add_examples()
    runpy.run_path(str(airflow.config_directory / "data/load_database.py"))
    output_directory = airflow.config_directory / "out"
    airflow.call_function(
        airflow_process.add_connection, "weather_db", f"sqlite:///{output_directory}/weather.db"
    )

    assert airflow.run_dag("weather_refit")["state"] == "success"
    model_checksum = hashlib.sha256(
        (output_directory / "weather/model.imf").read_bytes()
    ).hexdigest()

    successful_run = airflow.run_dag("weather_daily", "2013-01-12")
    assert successful_run["state"] == "success"
    event = successful_run["events"][f"file://{output_directory}/weather/filled/*.parquet"]
    assert event == successful_run["xcoms"]["publish"]
    assert (event["rows"], event["filled"], event["model_sha256"]) == (72, 17, model_checksum)
    assert event["date"].startswith("2013-01-12")
    assert event["skill"]["pressure"] > 0.5

    failed_run = airflow.run_dag("weather_daily", "2013-01-13")
    assert (failed_run["state"], failed_run["tasks"]["publish"]) == ("failed", "failed")
    assert (failed_run["tries"]["publish"], failed_run["events"]) == (1, {})
    assert list_files(output_directory / "weather/filled") == ["2013-01-12.parquet"]

    for _ in range(2):
        assert airflow.run_dag("weather_table", "2013-01-12")["state"] == "success"
    with closing(sqlite3.connect(output_directory / "weather.db")) as database:
        counts = database.execute("select count(*), count(pressure) from readings_filled")
        assert counts.fetchone() == (72, 72)


def test_publish_operator_keeps_the_current_model_if_a_gate_fails(airflow):
    airflow.write_file("model.imf", "the current model")
    refit_config = (
        "input: small.csv\nmodel: {save: model.imf}\nstrategy: mean\ngates: {max_missing: 0.1}"
    )
    airflow.write_file("refit.yaml", refit_config)
    assert airflow.run_dag("refit")["tasks"]["publish"] == "failed"
    assert (airflow.config_directory / "model.imf").read_text() == "the current model"


def test_mapped_fill_operator_matches_run_job_and_puts_no_rows_in_xcom(airflow):
    airflow.add_examples()
    job = "input: data/weather/*.csv\noutput: out/all.parquet\nstrategy: knn\n"
    airflow.write_file("fan_out.yaml", job + "engine: {batch_rows: 300}\nairflow: {fan_out: 3}")
    run = airflow.run_dag("fan_out")
    assert run["state"] == "success"
    assert {"fill[0]", "fill[1]", "fill[2]"} <= run["tasks"].keys()
    assert "EWR" not in json.dumps(run["xcoms"])
    assert list_files(airflow.config_directory / "out") == ["all.parquet"]
    in_process_output = airflow.config_directory / "in_process_output.parquet"
    imf.run_job(airflow.config_directory / "fan_out.yaml", output=in_process_output)
    assert pl.read_parquet(airflow.config_directory / "out/all.parquet").equals(
        pl.read_parquet(in_process_output)
    )


@pytest.mark.parametrize(
    ("config_text", "expected_tries"),
    [
        (JOB_CONFIG + "schema: {columns: {a: {max: 2}}}", 1),
        (JOB_CONFIG.replace("small.csv", "absent.csv", 1), 1),
        (JOB_CONFIG.replace("small.csv", "{url: 'postgresql://127.0.0.1:PORT/d', table: t}", 1), 3),
    ],
    ids=["bad data", "absent input", "database down"],
)
def test_operator_retries_only_transient_errors(airflow, closed_port, config_text, expected_tries):
    airflow.write_file("job.yaml", config_text.replace("PORT", str(closed_port)))
    run = airflow.run_dag("job")
    assert (run["state"], run["tries"]["validate"]) == ("failed", expected_tries)
    assert list_files(airflow.config_directory) == ["job.yaml", "small.csv"]


def read_report(airflow):
    return json.loads((airflow.config_directory / "report/report.json").read_text())


@pytest.mark.parametrize("wait_for_input", ["0", "1h"])
def test_operator_publishes_a_failure_report_on_execution_timeout(airflow, wait_for_input):
    airflow.write_file("job.yaml", JOB_CONFIG + "report: report")
    assert airflow.run_dag("job")["state"] == "success"
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        url = f"postgresql://127.0.0.1:{unresponsive_server.getsockname()[1]}/d"
        airflow.write_file(
            "job.yaml",
            JOB_CONFIG.replace("small.csv", f"{{url: '{url}', table: t}}", 1)
            + "report: report\n"
            + f"airflow: {{execution_timeout: 2s, retries: 0, wait_for_input: {wait_for_input}}}",
        )
        assert airflow.run_dag("job")["tasks"]["validate"] == "failed"
    report = read_report(airflow)
    assert (report["status"], report["error"].partition("(")[0]) == ("failed", "AirflowTaskTimeout")


# In each try, both the task and the API server query the backend.
@pytest.mark.parametrize(("failure_count", "expected_state"), [(4, "success"), (99, "failed")])
def test_operator_retries_while_a_secrets_backend_is_down(airflow, failure_count, expected_state):
    with closing(sqlite3.connect(airflow.config_directory / "shop.db")) as database:
        database.executescript("create table t (a real); insert into t values (1), (null), (3)")
    uri = f"sqlite:///{airflow.config_directory}/shop.db"
    airflow.call_function(airflow_process.configure_secrets_backend, uri, failure_count)
    source = "{conn_id: from_backend, table: t}"
    airflow.write_file("job.yaml", JOB_CONFIG.replace("small.csv", source, 1) + "report: report")
    run = airflow.run_dag("job")
    assert (run["state"], run["tries"]["validate"]) == (expected_state, 3)
    assert ("secrets backend" in str(read_report(airflow).get("error"))) == (
        expected_state == "failed"
    )


def test_operator_rejects_a_connection_whose_extra_is_not_json(airflow):
    connection = json.dumps({"conn_type": "sqlite", "host": "shop.db", "extra": "{mode: ro}"})
    airflow.call_function(airflow_process.configure_secrets_backend, connection, 0)
    source = "{conn_id: from_backend, table: t}"
    airflow.write_file("job.yaml", JOB_CONFIG.replace("small.csv", source, 1) + "report: report")
    assert airflow.run_dag("job")["state"] == "failed"
    assert "not a JSON object" in read_report(airflow)["error"]


def test_clean_up_operator_removes_the_data_of_a_failed_run(airflow):
    airflow.write_file("job.yaml", JOB_CONFIG + "gates: {max_missing: 0.1}")
    run = airflow.run_dag("job")
    assert (run["state"], run["tasks"]["clean_up"]) == ("failed", "success")
    assert list_files(airflow.config_directory) == ["job.yaml", "small.csv"]


def test_validate_operator_skips_the_run_for_an_empty_input(airflow):
    airflow.write_file("small.csv", "a,b\n")
    airflow.write_file("job.yaml", JOB_CONFIG + "if_absent: skip")
    run = airflow.run_dag("job")
    assert (run["state"], set(run["tasks"].values()), run["events"]) == ("success", {"skipped"}, {})


WAITING_TASK = """
    def create_input(context):
        if context["task_reschedule_count"]:  # Only after the task was rescheduled.
            shutil.copy(CONFIGS / "small.csv", CONFIGS / "late.csv")

    ImputeOperator(task_id="fill", config=CONFIGS / "job.yaml", on_execute_callback=create_input,
                   wait_for_input="1h", poke_interval=0)
"""


def test_impute_operator_waits_for_a_late_input(airflow):
    airflow.write_file("job.yaml", JOB_CONFIG.replace("small.csv", "late.csv", 1))
    airflow.write_file("custom.py", CUSTOM_DAG_HEADER + WAITING_TASK)
    run = airflow.run_dag("custom")
    assert (run["state"], run["tries"]) == ("success", {"fill": 1})
    assert (airflow.config_directory / "out/small.csv").read_text() == EXPECTED_OUTPUT


def test_validate_operator_applies_if_absent_after_the_wait_timeout(airflow):
    late_config = JOB_CONFIG.replace("small.csv", "late.csv", 1)
    airflow.write_file("job.yaml", late_config + "if_absent: skip\nairflow: {wait_for_input: 0.2}")
    assert airflow.run_dag("job")["tasks"]["validate"] == "skipped"


CHAINED_GROUPS = """
    @task
    def get_output_path(result):
        return result["written"]["output"]

    first = ImputeTaskGroup("first", config="../configs/job.yaml")
    ImputeTaskGroup("second", config="../configs/job.yaml",
                    input_path=get_output_path(first.output),
                    output_path="out/{{ params.region }}-{{ ds_nodash[:2] }}.csv", fan_out=2)
"""


def test_impute_task_group_passes_its_output_to_a_second_group(airflow):
    airflow.write_file("job.yaml", JOB_CONFIG)
    airflow.write_file("custom.py", CUSTOM_DAG_HEADER + CHAINED_GROUPS)
    run = airflow.run_dag("custom")
    assert run["state"] == "success"
    assert [run["xcoms"][f"{group}.publish"]["gaps"] for group in ("first", "second")] == [1, 0]
    assert (airflow.config_directory / "out/north-20.csv").read_text() == EXPECTED_OUTPUT


MAPPED_TASK = """
    ImputeOperator.partial(
        task_id="fill", input_path="../configs/small.csv", config={"strategy": "mean"},
        report_path="../configs/report-{{ ds }}-{{ ti.map_index }}",
    ).expand(output_path=["../configs/1.csv", "../configs/2.csv"])
"""


def test_impute_operator_accepts_an_inline_config_and_can_be_mapped(airflow):
    airflow.write_file("custom.py", CUSTOM_DAG_HEADER + MAPPED_TASK)
    assert airflow.run_dag("custom")["tasks"] == {"fill[0]": "success", "fill[1]": "success"}
    assert [(airflow.config_directory / f"{n}.csv").read_text() for n in (1, 2)] == [
        EXPECTED_OUTPUT,
        EXPECTED_OUTPUT,
    ]


def test_operator_needs_no_work_dir_for_a_database_output(airflow):
    table = "{url: 'sqlite:///shop.db', table: filled, replace: true}"
    airflow.write_file("job.yaml", JOB_CONFIG.replace("out/small.csv", table))
    sqlite3.connect(airflow.config_directory / "shop.db").close()
    assert airflow.run_dag("job")["state"] == "success"
    with closing(sqlite3.connect(airflow.config_directory / "shop.db")) as database:
        assert database.execute("select a from filled").fetchall() == [(1,), (2,), (3,)]

from datetime import UTC, datetime

import polars as pl
import pytest

from tests.airflow_tasks import airflow_process
from tests.airflow_tasks.example_job import EXPECTED_OUTPUT, JOB_CONFIG

pytestmark = pytest.mark.integration


def test_resolve_run_date_defaults_to_the_start_date_of_the_run(airflow):
    template = "'out/{{ params.region }}/{{ ds }}.csv'\nairflow: {params: {region: north}}"
    airflow.write_file("job.yaml", JOB_CONFIG.replace("out/small.csv", template))
    possible_dates = {f"{datetime.now(UTC):%Y-%m-%d}"}
    assert airflow.run_dag("job", region="south", unrelated=1)["state"] == "success"
    possible_dates.add(f"{datetime.now(UTC):%Y-%m-%d}")
    [output_file] = (airflow.config_directory / "out/south").glob("*.csv")
    assert output_file.stem in possible_dates
    assert output_file.read_text() == EXPECTED_OUTPUT


def test_build_run_context_supplies_query_parameters_and_connections(airflow, postgres_url):
    table = pl.DataFrame(
        {"shop": ["O'Neil", "O'Neil", "O'Neil", "Lee"], "a": [1.0, None, 3.0, 9.0]}
    )
    table.write_database("sales", postgres_url.replace("postgresql:", "postgresql+psycopg:"))
    airflow.call_function(airflow_process.add_connection, "shop", postgres_url)
    source = "{conn_id: shop, query: 'select a from sales where shop = {{ params.shop }}'}"
    airflow.write_file(
        "job.yaml", JOB_CONFIG.replace("small.csv", source, 1) + "params: {shop: Lee}"
    )
    assert airflow.run_dag("job", shop="O'Neil")["state"] == "success"
    assert pl.read_csv(airflow.config_directory / "out/small.csv")["a"].to_list() == [1, 2, 3]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([("raw", "2013-01-12")], "2013-01-12"),
        ([("raw", "2013-01-12"), ("model", "2013-01-06")], "2013-01-12"),
        ([("model", "2013-01-06")], "2013-01-06"),
        ([("raw", None)], "2026-05-01"),
        ([("raw", "2013-01-12"), ("raw", "2013-01-13")], "data for 2 dates"),
        ([("raw", "last week")], "in the asset event of s3://bucket/raw/*"),
    ],
)
def test_resolve_run_date_uses_the_date_of_the_triggering_event(airflow, events, expected):
    airflow.write_file("job.yaml", JOB_CONFIG.replace("small.csv", "'s3://bucket/raw/{{ ds }}'", 1))
    actual = airflow.call_function(
        airflow_process.resolve_triggered_run_date, airflow.config_directory / "job.yaml", events
    )
    assert expected in actual

import sqlite3

import pytest

from tests.jobs.job_directory import SMALL_BATCHES

INPUTS = {
    "csv": "in.csv",
    "directory": "partitioned",
    "sql": {"url": "sqlite:///in.db", "table": "t"},
}


@pytest.mark.slow
@pytest.mark.parametrize("source", INPUTS)
def test_iter_batches_gives_the_output_and_scores_of_a_single_batch(job, readings, source):
    table = readings.drop("time")
    table.write_csv(job / "in.csv", float_precision=3, separator=";")
    table.write_parquet(job / "partitioned", partition_by="sensor")
    with sqlite3.connect(job / "in.db") as database:
        database.execute("create table t (id integer, sensor text, level real, flow real)")
        database.executemany("insert into t values (?, ?, ?, ?)", table.rows())
    settings = {
        "input": INPUTS[source],
        "output": "out.csv",
        "strategy": "knn",
        "sample": 500,
        "effort": "low",
    }
    expected_report = job.run_in_process(**settings).report
    expected_output = (job / "out.csv").read_bytes()
    for run_job in (job.run_in_process, job.run_as_tasks):
        report = run_job(**settings, **SMALL_BATCHES).report
        assert (job / "out.csv").read_bytes() == expected_output
        assert report.columns == expected_report.columns
        assert report.run.sample_rows == 500

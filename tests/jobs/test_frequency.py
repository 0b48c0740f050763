"""A job inserts the same absent rows as `Imputer`, for any batch size, driver and file format."""

import sqlite3
from contextlib import closing
from uuid import UUID

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from tests.jobs.job_directory import SERIES_SETTINGS, SMALL_BATCHES
from tests.jobs.test_time_ordering import ROW_ORDERS, get_column_counts

SETTINGS = {"strategy": "interpolate", "frequency": "1h", **SERIES_SETTINGS}


@pytest.fixture
def table(readings):
    """`readings` without scattered rows, and with an outage that is longer than a batch."""
    return readings.filter(pl.col("id") % 13 > 0, ~pl.col("id").is_between(1200, 1500))


@pytest.mark.parametrize("row_order", ["by_time", "shuffled"])
def test_absent_rows_do_not_depend_on_the_batches(job, table, row_order):
    table = ROW_ORDERS[row_order](table)
    table.write_parquet(job / "in.parquet", row_group_size=250)
    settings = SETTINGS | {"scoring": {"enabled": False}, "drop": {"if_missing": "time"}}
    expected = imf.Imputer(**settings).run(table)
    assert expected.report.inserted > 400
    outputs = {"cells": "cells.parquet", "dropped": "dropped.parquet", "report": None}
    for run_job, batches in ((job.run_in_process, {}), (job.run_as_tasks, SMALL_BATCHES)):
        report = run_job(**outputs, **settings, **batches).report
        assert_frame_equal(job.read_table(), expected.frame, check_exact=True)
        assert_frame_equal(job.read_table("cells.parquet"), expected.cells)
        assert_frame_equal(job.read_table("dropped.parquet"), expected.dropped)
        assert get_column_counts(report) == get_column_counts(expected.report)
        assert (report.rows, report.inserted) == (expected.report.rows, expected.report.inserted)
    assert job.fill_task_count == (3 if row_order == "by_time" else 1)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", "dask"])
def test_absent_rows_are_inserted_by_a_loaded_model(job, table, engine):
    table.write_parquet(job / "in.parquet")
    job.run_in_process(model={"save": "model.imf"}, output=None, sample=500, **SETTINGS)
    job.run_in_process(model={"load": "model.imf"}, engine={"name": engine, "batch_rows": 170})
    assert_frame_equal(job.read_table(), imf.impute(table, **SETTINGS))


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_absent_rows_keep_the_text_format(job, batch_rows):
    (job / "in.csv").write_text(
        "shop;day;sales;order_id\n007;30.01.2026;1,50;a1\n007;02.02.2026;4,50;a2\n"
    )
    settings = {"strategy": "interpolate", "group_by": "shop", "order_by": "day", "frequency": "1d"}
    job.run_in_process(
        input="in.csv", output="out.csv", engine={"batch_rows": batch_rows}, **settings
    )
    assert (job / "out.csv").read_text().splitlines()[1:] == [
        "007;30.01.2026;1,50;a1",
        "007;31.01.2026;2,5;",
        "007;01.02.2026;3,5;",
        "007;02.02.2026;4,50;a2",
    ]


def test_absent_rows_make_a_required_parquet_field_nullable(job):
    schema = pa.schema([pa.field(name, pa.int64(), nullable=False) for name in ("step", "id", "x")])
    columns = {"step": [1, 2, 3, 5], "id": [1, 2, 3, 4], "x": [10, 20, 30, 50]}
    pq.write_table(pa.table(columns, schema), job / "in.parquet")
    job.run_in_process(
        strategy="interpolate", order_by="step", frequency=1, engine={"batch_rows": 2}
    )
    assert job.read_table().rows()[2:] == [(3, 3, 30), (4, None, 40), (5, 4, 50)]


def test_absent_rows_have_no_value_of_an_extension_type(job):
    uuids = [UUID(int=1), UUID(int=2)]
    column = pa.array([uuid.bytes for uuid in uuids], pa.uuid())
    pq.write_table(pa.table({"step": [1, 3], "x": [1, 3], "uuid": column}), job / "in.parquet")
    job.run_in_process(strategy="interpolate", order_by="step", frequency=1)
    assert pq.read_table(job / "out.parquet")["uuid"].to_pylist() == [uuids[0], None, uuids[1]]


def test_absent_rows_are_inserted_only_into_another_database_table(job):
    source = {"url": f"sqlite:///{job / 'data.db'}", "table": "sales"}
    settings = {"input": source, "strategy": "interpolate", "order_by": "step", "frequency": 1}
    with closing(sqlite3.connect(job / "data.db")) as connection:
        connection.executescript(
            "CREATE TABLE sales (step INTEGER, x REAL); INSERT INTO sales VALUES (1, 1), (3, 3)"
        )
        with pytest.raises(imf.ConfigError, match="Write to another table"):
            job.run_in_process(
                output=source | {"overwrite_input": True, "replace": True}, **settings
            )
        job.run_in_process(output=source | {"table": "filled"}, **settings)
        assert connection.execute("SELECT * FROM sales").fetchall() == [(1, 1), (3, 3)]
        assert connection.execute("SELECT * FROM filled").fetchall() == [(1, 1), (2, 2), (3, 3)]

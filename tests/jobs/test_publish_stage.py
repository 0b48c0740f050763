from hashlib import sha256

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from imputeflow.jobs import stages
from imputeflow.report.gates import GateError
from tests.jobs.job_directory import SMALL_BATCHES, parametrize_driver


@parametrize_driver
def test_run_publish_stage_writes_all_outputs_and_no_other_files(readings_job, readings, driver):
    job = readings_job
    result = getattr(job, driver)(
        strategy="knn",
        ignore="time",
        key="id",
        drop={"if_missing": "flow"},
        cells={"path": "cells.parquet", "interval": 0.9, "explain": True},
        dropped="dropped.parquet",
        report={"path": "report", "rows": 3},
        model={"save": "model.imf"},
    )
    assert set(result.written) == {"output", "cells", "dropped", "model", "report"}
    assert job.list_file_names() == [
        "cells.parquet",
        "dropped.parquet",
        "in.parquet",
        "job.yaml",
        "model.imf",
        "out.parquet",
        "report",
    ]
    assert_frame_equal(job.read_table("dropped.parquet"), readings.filter(pl.col("flow").is_null()))
    assert_frame_equal(job.read_table(), imf.Imputer.load(job / "model.imf").transform(readings))

    cell_log = job.read_table("cells.parquet")
    missing_ids = readings.filter(pl.col("level").is_null(), pl.col("flow").is_not_null())["id"]
    assert cell_log["id"].to_list() == cell_log["row"].to_list() == missing_ids.to_list()
    assert (cell_log["lower"] < cell_log["upper"]).all()
    assert cell_log["why"].null_count() == 0

    report = job.read_report()
    assert report == result.report
    assert [example_row.row for example_row in report.shown_rows] == missing_ids[:3].to_list()
    assert report.run.model.sha256 == sha256((job / "model.imf").read_bytes()).hexdigest()
    expected_stages = {"start-up", "read", "fit", "fill", "score", "report", "write"}
    assert expected_stages <= report.run.timings.keys()
    assert "level" in (job / "report/report.html").read_text()


@pytest.mark.slow
@parametrize_driver
def test_run_publish_stage_keeps_previous_outputs_if_a_gate_fails(readings_job, driver):
    job = readings_job
    settings = {"model": {"save": "model.imf"}, "cells": "cells.csv"}

    def read_outputs():
        return [(job / name).read_bytes() for name in ("out.parquet", "cells.csv", "model.imf")]

    job.run_in_process(strategy="linear", **settings)
    previous_outputs = read_outputs()
    with pytest.raises(GateError, match="min_skill") as error_info:
        getattr(job, driver)(strategy="mean", gates={"min_skill": 0.2}, **settings)
    assert error_info.value.exit_code == 1
    assert read_outputs() == previous_outputs
    report = job.read_report()
    assert (report.status, report.run.model) == ("failed", None)
    assert report.column("level").scores
    stages.discard(job.create_run())
    assert job.list_hidden_file_names() == []


@pytest.mark.slow
def test_run_publish_stage_gates_the_complete_columns_of_a_saved_model(job, readings):
    readings.drop_nulls().write_parquet(job / "in.parquet")
    settings = {
        "output": None,
        "model": {"save": "model.imf"},
        "ignore": ["sensor"],
        "gates": {"min_skill": 0.5},
    }
    with pytest.raises(GateError):
        job.run_in_process(strategy="mean", **settings)
    assert "model.imf" not in job.list_file_names()
    assert set(job.run_in_process(strategy="linear", **settings).written) == {"model", "report"}


def test_run_publish_stage_gates_all_rows_of_a_sampled_table(readings_job, readings):
    missing_fraction = readings["level"].null_count() / readings.height
    gates = {"max_missing": missing_fraction - 1e-6}
    with pytest.raises(imf.ImputeflowError, match="max_missing"):
        readings_job.run_in_process(strategy="mean", sample=100, gates=gates, **SMALL_BATCHES)
    values_by_column = {gate.column: gate.value for gate in readings_job.read_report().gates}
    assert values_by_column["level"] == missing_fraction


@pytest.mark.slow
def test_run_publish_stage_saves_the_drift_reference_of_all_rows(job):
    rng = np.random.default_rng(0)
    codes = np.where(rng.random(20_000) < 0.01, rng.integers(3, 23, 20_000), 0)
    columns = {"kind": codes.astype(str), "level": rng.normal(size=20_000).cumsum()}
    table = pl.DataFrame(columns).with_row_index("step")
    table.write_parquet(job / "in.parquet")
    table[::2].write_parquet(job / "half.parquet")
    settings = {"gates": {"max_drift": 0.02}, "report": None}
    fit_settings = {"strategy": "mean", "order_by": "step", "sample": 2000, "output": None}
    fit_result = job.run_in_process(model={"save": "model.imf"}, **fit_settings, **settings)
    assert {gate.outcome for gate in fit_result.report.gates} == {"skip"}
    fill_result = job.run_in_process(input="half.parquet", model={"load": "model.imf"}, **settings)
    assert {gate.outcome for gate in fill_result.report.gates} == {"pass"}

import polars as pl
import pytest

import imputeflow as imf
from imputeflow.jobs import stages
from tests.jobs.job_directory import SMALL_BATCHES, parametrize_driver


@parametrize_driver
def test_scan_input_reports_the_schema_failures_of_the_whole_table(
    job, readings, driver, monkeypatch
):
    monkeypatch.setattr("imputeflow.validation.checks.streaming_checks._KEYS_PER_PARTITION", 500)
    table = readings.with_columns(id=pl.col("id") % 1790)
    table.write_parquet(job / "in.parquet", row_group_size=200)
    schema = {"columns": {"id": {"unique": True}, "flow": {"max": 48}}}
    with pytest.raises(imf.SchemaError) as expected:
        imf.impute(table, "mean", schema=schema)
    with pytest.raises(imf.SchemaError) as actual:
        getattr(job, driver)(strategy="mean", schema=schema, **SMALL_BATCHES)
    assert set(actual.value.failures) == set(expected.value.failures)
    assert sorted(str(actual.value).split("\n")) == sorted(str(expected.value).split("\n"))
    assert len(job.read_report().failures) == 2


@pytest.mark.slow
def test_scan_input_finds_required_values_in_different_batches(job, readings):
    readings.sort("sensor").write_parquet(job / "in.parquet")

    def run_with_required_sensors(sensors):
        schema = f"columns: {{sensor: {{unique_values_eq: {sensors}}}}}\nunique: [id, sensor]"
        (job / "x.schema.yaml").write_text(schema)
        return job.run_in_process(strategy="mean", schema="x.schema.yaml", **SMALL_BATCHES)

    assert run_with_required_sensors("[a, b, c]").report.left == 0
    with pytest.raises(imf.SchemaError, match=r"never occur: \['d'\]"):
        run_with_required_sensors("[a, b, c, d]")


@pytest.mark.parametrize("setting", ["group_by", "order_by", "key", "ignore"])
def test_scan_input_suggests_a_misspelled_column(readings_job, setting):
    with pytest.raises(imf.ImputeflowError, match=f"{setting}: .* Did you mean 'time'"):
        readings_job.run_in_process(sample=200, **{setting: "tmie"})


def test_validate_stage_rejects_table_too_long_for_excel_output(job):
    pl.select(x=pl.int_range(1_060_000)).write_parquet(job / "in.parquet")
    job.write_config(output="out.xlsx")
    with pytest.raises(imf.DataError, match="at most 1,048,576 rows"):
        stages.validate(job.create_run())


@parametrize_driver
def test_frame_level_unique_values_eq_applies_to_the_whole_table(job, driver):
    pl.DataFrame({"x": [1] * 1000 + [2] * 999 + [None]}).write_parquet(job / "in.parquet")

    def run_with_values(values):
        checks = f"checks: {{unique_values_eq: {values}}}"
        (job / "schema.yaml").write_text(f"schema_type: dataframe\ncolumns: {{}}\n{checks}")
        getattr(job, driver)(strategy="mode", schema="schema.yaml", **SMALL_BATCHES)

    run_with_values([1, 2])
    assert job.read_report().filled == 1
    with pytest.raises(imf.SchemaError, match=r"never occur: \[3\]"):
        run_with_values([1, 2, 3])

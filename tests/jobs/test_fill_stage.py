import json

import polars as pl
import pytest

import imputeflow as imf
from tests.jobs.job_directory import SMALL_BATCHES, parametrize_driver
from tests.marks import mark_slow
from tests.storage.round_trip import read_table


@parametrize_driver
def test_run_fill_stage_rejects_duplicate_fills_in_different_batches(job, driver):
    codes = [None if row_number in (5, 900) else row_number + 0.5 for row_number in range(1000)]
    pl.DataFrame({"code": codes}).write_parquet(job / "in.parquet", row_group_size=200)
    settings = {
        "columns": {"code": {"strategy": {"method": "constant", "value": -1}}},
        "schema": {"columns": {"code": {"unique": True}}},
    }
    expected_message = r"(?s)filled table.*unique fails in 2 rows: 5 .* 900"
    with pytest.raises(imf.SchemaError, match=expected_message):
        getattr(job, driver)(**settings, **SMALL_BATCHES)
    assert "out.parquet" not in job.list_file_names()


@pytest.mark.parametrize("settings", [{}, *mark_slow({"order_by": "id"}, {"order_by": "day"})])
def test_run_fill_stage_reports_the_table_row_of_an_invalid_value_unless_dropped(
    job, readings, settings
):
    table = readings.select(
        "id",
        "flow",
        day=pl.col("id").cast(pl.Date).cast(pl.String),
        required=pl.when(pl.col("id") % 10 > 0).then(1),
    )
    imputer = imf.Imputer("mean", drop={"if_missing": "required"}, **settings).fit(table)
    imputer.save(job / "model.imf")

    def run_with_invalid_days(row_numbers):
        invalid_table = table.with_columns(table["day"].scatter(row_numbers, "soon"))
        invalid_table.write_parquet(job / "in.parquet")
        return job.run_in_process(model={"load": "model.imf"}, **SMALL_BATCHES)

    assert run_with_invalid_days([1230]).report.dropped == 180
    with pytest.raises(imf.DataError, match="'soon' in row 1234"):
        run_with_invalid_days([1230, 1234])


@pytest.mark.parametrize("name", ["cells.csv", "cells.xlsx", "cells.db"])
def test_fill_stage_writes_donors_as_json_text_where_format_has_no_lists(job, name):
    pl.DataFrame({"x": [1.5, None, 3.5, 9.5], "y": [1, 2, 4, 9]}).write_parquet(job / "in.parquet")
    location = {"path": job / name}
    if name == "cells.db":
        location = {"url": f"sqlite:///{job / name}", "table": "cells"}
    for cells in (location, {"path": "cells.parquet"}):
        cell_settings = {key: str(value) for key, value in cells.items()} | {"explain": True}
        job.run_in_process(strategy="knn", cells=cell_settings, scoring={"enabled": False})
    cell_log, expected = read_table(location), job.read_table("cells.parquet")
    assert expected["donors"].list.len().min() > 1
    for column in ("donors", "distances"):
        assert list(map(json.loads, cell_log[column])) == expected[column].to_list()

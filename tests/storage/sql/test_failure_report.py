"""The reports of a run that a database refused."""

import polars as pl
import pytest

import imputeflow as imf


@pytest.mark.parametrize(
    "columns",
    [
        "email varchar(40), x int CHECK (x < 2)",
        "email varchar(40) UNIQUE, x int",
        "email varchar(40), x int, absent int NOT NULL",
    ],
    ids=["check", "unique", "not_null"],
)
def test_run_job_omits_rejected_row_from_reports(job, database, columns):
    database.create_table("t", columns)
    pl.DataFrame({"email": ["canary@example.org"] * 3, "x": [1, None, 7]}).write_parquet(
        job / "in.parquet"
    )
    with pytest.raises(imf.ImputeflowError, match="Cannot write table t"):
        job.run_in_process(strategy="mean", output=database.locate("t"))
    assert "Cannot write table t" in job.read_report().error
    assert not [path for path in (job / "report").iterdir() if "canary" in path.read_text()]

import pytest

from imputeflow.errors import DataError
from tests.storage.round_trip import read_table

SETTINGS = {
    "input": "in.csv",
    "output": {"path": "in.csv", "overwrite_input": True},
    "strategy": "mode",
    "key": ["id"],
}


@pytest.mark.parametrize(
    "cells",
    [
        "log.csv",
        "log.jsonl.gz",
        "log.xlsx",
        "log.parquet",
        {"path": "log/", "partition_by": ["column"]},
    ],
    ids=str,
)
def test_copy_earlier_log_keeps_entries_of_earlier_runs(job, cells):
    (job / "in.csv").write_text("id,code,empty\n1,007,\n2,,\n3,007,\n")
    for new_row in ("", "", "4,,\n"):
        with (job / "in.csv").open("a") as file:
            file.write(new_row)
        job.run_in_process(**SETTINGS, cells=cells)
    log = read_table(job / (cells["path"] if isinstance(cells, dict) else cells))
    assert sorted(log.select("column", "id", "value").rows()) == [
        ("code", 2, "007"),
        ("code", 4, "007"),
        *(("empty", row_id, None) for row_id in (1, 2, 3, 4)),
    ]


@pytest.mark.parametrize("path", ["log.csv", "log.parquet"])
def test_copy_earlier_log_adds_new_columns(job, path):
    for row, explain in [("2,\n", False), ("3,\n", True)]:
        (job / "in.csv").write_text(f"id,x\n1,5\n{row}")
        job.run_in_process(**SETTINGS, cells={"path": path, "explain": explain})
    log = read_table(job / path)
    assert log.select("id", "method").rows() == [(2, "mode"), (3, "mode")]
    assert "why" in log


def test_copy_earlier_log_rejects_other_columns(job):
    (job / "in.csv").write_text("id,x\n1,5\n2,\n")
    (job / "log.csv").write_text("a,b\n1,2\n")
    with pytest.raises(DataError, match="Move it, or choose another path"):
        job.run_in_process(**SETTINGS, cells="log.csv")
    assert (job / "log.csv").read_text() == "a,b\n1,2\n"

"""A job that overwrites its input files loses nothing that they hold."""

import csv
import io
import os
import sys

import polars as pl
import pytest

from imputeflow.errors import ConfigError, TransientError
from imputeflow.jobs import runner, stages
from tests.storage.excel.helpers import build_workbook, openpyxl
from tests.storage.round_trip import read_table, write_table

FRAME = pl.DataFrame({"x": [1.0, None, 3.0], "shop": ["a", "a", "b"]})
FILLED_FRAME = FRAME.fill_null(2.0)
ROWS = [FRAME.columns, *FRAME.rows()]


def build_settings(path, input_path=None, **output_options):
    return {
        "input": input_path or path,
        "output": {"path": path, "overwrite_input": True, **output_options},
        "strategy": "mean",
        "scoring": {"enabled": False},
    }


@pytest.fixture
def run_before_publish(monkeypatch):
    """A function that registers a callback for the moment between the fill and the commit."""

    def register_callback(callback):
        original_stage = runner.run_publish_stage

        def call_then_publish(*arguments):
            callback()
            return original_stage(*arguments)

        for module in (runner, stages):
            monkeypatch.setattr(module, "run_publish_stage", call_then_publish)

    return register_callback


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl.gz", "t.parquet", "t.xlsx", "t/"])
def test_overwrite_input_fills_unchanged_input(job, name):
    write_table(FRAME, f"{job.path}/{name}")
    job.run_in_process(**build_settings(name))
    assert read_table(job / name).rows() == FILLED_FRAME.rows()
    assert not job.list_hidden_file_names()


@pytest.mark.parametrize("driver", ["run_in_process", "run_as_tasks"])
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet", "t/"])
def test_overwrite_input_rejects_input_changed_since_read(job, run_before_publish, driver, name):
    path = f"{job.path}/{name}"
    longer_frame = pl.concat([FRAME, FRAME])
    write_table(FRAME, path)
    run_before_publish(lambda: write_table(longer_frame, path))
    with pytest.raises(TransientError, match="has changed since it was read"):
        getattr(job, driver)(**build_settings(name))
    assert read_table(path).rows() == longer_frame.rows()


@pytest.mark.integration
@pytest.mark.parametrize("name", ["t.csv", "t/"])
def test_overwrite_input_replaces_object_only_if_unchanged(
    job, run_before_publish, s3_bucket, name
):
    path = f"{s3_bucket}/{name}"
    write_table(FRAME, path)
    job.run_in_process(**build_settings(path))
    assert read_table(path).equals(FILLED_FRAME)
    run_before_publish(lambda: write_table(FRAME.head(1), path))
    with pytest.raises(TransientError, match="has changed since it was read"):
        job.run_in_process(**build_settings(path))
    assert read_table(path).equals(FRAME.head(1))


def test_overwrite_input_rejects_older_file_of_same_size(job, run_before_publish):
    def restore_backup():
        (job / "t.csv").write_text("x,y\n7,a\n,b\n")
        os.utime(job / "t.csv", (1e9, 1e9))

    (job / "t.csv").write_text("x,y\n1,a\n,b\n")
    run_before_publish(restore_backup)
    with pytest.raises(TransientError, match="has changed since it was read"):
        job.run_in_process(**build_settings("t.csv"))


@pytest.mark.skipif(sys.platform != "linux", reason="requires file leases")
def test_overwrite_input_rejects_file_that_is_open_for_appending(job):
    FRAME.write_csv(job / "t.csv")
    with (job / "t.csv").open("a") as log_file:
        with pytest.raises(TransientError, match=r"t\.csv is open for writing"):
            job.run_in_process(**build_settings("t.csv"))
        log_file.write("4.0,c\n")
    assert read_table(job / "t.csv")["x"].to_list() == [1, None, 3, 4]


@pytest.mark.parametrize("input_path", ["t/shop=a", "t/shop=a/*.parquet"])
def test_overwrite_input_rejects_directory_that_was_read_in_part(job, input_path):
    write_table(FRAME, {"path": job / "t", "partition_by": ["shop"]})
    with pytest.raises(ConfigError, match=r"did not read .*shop=b"):
        job.run_in_process(**build_settings("t/", input_path))
    assert read_table(job / "t").equals(FRAME)


def test_overwrite_input_ignores_change_of_input_that_is_not_the_output(job, run_before_publish):
    FRAME.write_csv(job / "t.csv")
    run_before_publish((job / "t.csv").unlink)
    job.run_in_process(**build_settings("t.csv.gz", "t.csv"))
    assert read_table(job / "t.csv.gz").equals(FILLED_FRAME)


@pytest.mark.parametrize("name", ["t.csv", "t/"])
def test_publish_can_be_retried_after_overwriting_input(job, name):
    write_table(FRAME, f"{job.path}/{name}")
    job.write_config(**build_settings(name))
    handle = stages.fit(job.create_run(), stages.validate(job.create_run()))
    (task_handle,) = stages.partitions(job.create_run(), handle, 1)
    fill_handle = stages.fill(job.create_run(), task_handle)
    for _ in range(2):
        assert stages.publish(job.create_run(), [fill_handle]).report.filled == 1
    assert read_table(job / name).equals(FILLED_FRAME)


def add_comment(workbook):
    workbook.active["A2"].comment = openpyxl.comments.Comment("Checked", "QA")


@pytest.mark.parametrize("input_path", ["t.xlsx", "t.csv"])
@pytest.mark.parametrize(
    ("edit_workbook", "expected_content"),
    [
        (lambda book: book.create_sheet("Notes").append(["a"]), r"sheets \('Data', 'Notes'\)"),
        (lambda book: book.active.cell(2, 1, "=2-1"), "formulas"),
        (lambda book: setattr(book.active["B2"], "hyperlink", "#Data!A1"), "hyperlinks"),
        (lambda book: book.active.add_chart(openpyxl.chart.BarChart()), "charts"),
        (add_comment, "comments"),
    ],
)
def test_job_rejects_output_workbook_with_content_that_would_be_lost(
    job, input_path, edit_workbook, expected_content
):
    content = build_workbook(edit_workbook, Data=ROWS)
    (job / "t.xlsx").write_bytes(content)
    FRAME.write_csv(job / "t.csv")
    with pytest.raises(ConfigError, match=f"{expected_content}, which would be lost"):
        job.run_in_process(**build_settings("t.xlsx", input_path))
    assert (job / "t.xlsx").read_bytes() == content


def test_overwrite_input_accepts_workbook_whose_other_sheets_are_empty(job):
    (job / "t.xlsx").write_bytes(build_workbook(Data=ROWS, Sheet2=[]))
    job.run_in_process(**build_settings("t.xlsx"))
    assert read_table(job / "t.xlsx").rows() == FILLED_FRAME.rows()


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(
    ("rows", "input_options"),
    [
        ([["Sales by shop"], [], *ROWS], {}),
        ([["# exported daily"], *ROWS], {}),
        ([["a", "b"], *ROWS], {"skip_lines": 1}),
        ([*ROWS, [], ["Source: annual survey"]], {}),
        ([*ROWS, [4.0, "Total"]], {"skip_footer": 1}),
    ],
)
def test_overwrite_input_rejects_file_with_text_outside_table(job, name, rows, input_options):
    content = serialize_rows(rows, name)
    (job / name).write_bytes(content)
    with pytest.raises(ConfigError, match="text above or below the table"):
        job.run_in_process(**build_settings(name, {"path": name, **input_options}))
    assert (job / name).read_bytes() == content


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_overwrite_input_accepts_blank_rows_around_table(job, name):
    (job / name).write_bytes(serialize_rows([[None, None], [], *ROWS, []], name))
    job.run_in_process(**build_settings(name))
    assert read_table(job / name).rows() == FILLED_FRAME.rows()


def serialize_rows(rows, name):
    if name.endswith(".xlsx"):
        return build_workbook(Data=rows)
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue().encode("utf-8-sig")

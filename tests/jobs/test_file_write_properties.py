"""A successful job changes only the missing cells, and only in the files that its config names."""

import os
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from tests.storage.round_trip import read_table, write_table

FILE_NAMES = ["t.csv", "t.tsv.gz", "t.parquet", "t.arrow", "t.jsonl", "t.xlsx", "t/", "t.csv/"]
LABELS = ["a,b", 'say "ä"', "two\nlines", "=1+1", "007x", "\N{GRINNING FACE}"]


def build_random_frame(rng, row_count):
    frame = pl.DataFrame(
        {
            "number": rng.normal(size=row_count) * 10.0 ** rng.integers(-9, 9),
            "count": rng.integers(-(10**12), 10**12, row_count),
            "label": rng.choice(LABELS, row_count),
            "day": [
                date(2024, 1, 1) + timedelta(int(n)) for n in rng.integers(999, size=row_count)
            ],
        }
    )
    masked_columns = (column.set(pl.Series(rng.random(row_count) < 0.2), None) for column in frame)
    return pl.DataFrame(list(masked_columns)).with_columns(id=pl.int_range(row_count))


def snapshot_files(root, excluded_paths):
    """Return the content, mode and time of each file below `root` but not `excluded_paths`."""
    return {
        path: (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in root.rglob("*")
        if path.is_file() and not any(map(path.is_relative_to, excluded_paths))
    }


@pytest.mark.parametrize("write_mode", ["create", "replace", "in place"])
@pytest.mark.parametrize("input_name", FILE_NAMES)
def test_job_changes_only_missing_cells_of_named_output(job, input_name, write_mode):
    rng = np.random.default_rng([*input_name.encode(), *write_mode.encode()])
    frame = build_random_frame(rng, int(rng.integers(30, 60)))
    input_path = f"{job.path}/data/{input_name}"
    write_table(frame, input_path)
    write_table(frame, job / "data/other.parquet")
    output_path = f"{job.path}/data/out-{rng.choice(FILE_NAMES)}"
    if write_mode == "in place":
        output_path = input_path
    elif write_mode == "replace":
        write_table(build_random_frame(rng, 70), output_path)
    expected_mode = None
    if write_mode != "create":
        os.chmod(output_path, 0o750 if output_path.endswith("/") else 0o640)  # noqa: PTH101
        expected_mode = (job / output_path).stat().st_mode
    other_files = snapshot_files(job / "data", [job / output_path])

    run_job = job.run_in_process if rng.random() < 0.5 else job.run_as_tasks
    run_job(
        input=input_path,
        output={"path": output_path, "overwrite_input": write_mode == "in place"},
        strategy="mode",
        scoring={"enabled": False},
        engine={"batch_rows": int(rng.integers(10, 80))},
        report=None,
    )

    output = read_table(output_path)
    assert output.schema == frame.schema
    assert not output["number"].has_nulls()
    for column in frame:
        is_observed = column.is_not_null()
        assert output[column.name].filter(is_observed).equals(column.filter(is_observed))
    assert snapshot_files(job / "data", [job / output_path]) == other_files
    assert expected_mode in (None, (job / output_path).stat().st_mode)

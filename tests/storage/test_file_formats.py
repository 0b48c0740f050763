"""Round trips and input errors that are common to all file formats."""

import io
import json
import subprocess
import sys
import zipfile
from datetime import date
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from imputeflow.config.locations import FileLocation
from imputeflow.errors import ConfigError, DataError, NoInputError, TransientError
from imputeflow.storage import file_writers
from imputeflow.storage.diagnostics import ReaderDiagnostics
from tests.storage.round_trip import copy_table, open_table, read_table, write_table

FRAME = pl.DataFrame(
    {
        "id": [2**53 + 1, 2, 3, 4, 5],
        "code": ["007", "a,b", 'say "ä"', None, "two\nlines"],
        "x": [0.1, None, 1e-7, 2.5, -3.25],
        "day": [date(2024, 1, 31), None, date(2024, 2, 1), date(2024, 2, 2), date(2024, 2, 3)],
        "ok": [True, False, None, True, True],
    }
)
OUTPUT_NAMES = [
    *("t.csv", "t.tsv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zst", "t.parquet", "t.arrow"),
    *("t.jsonl", "t.jsonl.gz", "t.ndjson.zst", "t/", "t.csv/", "t.jsonl/", "t.arrow/"),
]


@pytest.mark.parametrize("stage_partitions", [False, True])
@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_every_format_round_trips(tmp_path, name, stage_partitions):
    pq.write_table(FRAME.to_arrow(), tmp_path / "in.parquet", row_group_size=2)
    copy_table(
        tmp_path / "in.parquet", path := f"{tmp_path}/{name}", stage_partitions=stage_partitions
    )
    assert_frame_equal(read_table(path), FRAME)
    with open_table(path) as source:
        assert source.schema == FRAME.schema
        assert [len(batch.frame) for batch in source.iter_batches(3)] == [3, 2]
        for partition in source.plan_partitions(2):
            rows = pl.concat(batch.frame for batch in source.iter_batches(1, partition))
            assert_frame_equal(rows, FRAME.slice(partition.first_row_number, partition.row_count))
        assert (
            sum(partition.row_count for partition in source.plan_partitions(2))
            == source.row_count
            == 5
        )
    assert len(list(tmp_path.iterdir())) == 2


def test_excel_round_trips(tmp_path):
    write_table(FRAME.drop("id"), tmp_path / "t.xlsx")
    assert_frame_equal(read_table(tmp_path / "t.xlsx"), FRAME.drop("id"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.arrow", "t.jsonl"])
def test_standard_streams_carry_every_format(tmp_path, name):
    write_table(FRAME, tmp_path / name)
    script = (
        "from tests.storage.round_trip import copy_table;"
        "copy_table('-', {'path': '-', 'format': 'parquet'})"
    )
    process = subprocess.run(
        [sys.executable, "-c", script],
        input=(tmp_path / name).read_bytes(),
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
        check=True,
    )
    assert_frame_equal(pl.read_parquet(io.BytesIO(process.stdout)), FRAME)


def test_zip_with_one_data_file_is_read_as_that_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
        archive.writestr("data/t.csv", "a,b\n1,x\n")
        archive.writestr("__MACOSX/data/._t.csv", "")
    assert read_table(path).rows() == [(1, "x")]


def test_hive_partitions_round_trip(tmp_path):
    frame = pl.DataFrame(
        {
            "x": [1.5, 2.5, None, 4.5],
            "month": [2, 2, 10, 10],
            "shop": ["007", "a/b=..", "007", None],
        }
    )
    write_table(frame, {"path": tmp_path / "t", "partition_by": ["month", "shop"]})
    assert_frame_equal(read_table(tmp_path / "t"), frame)
    arrow_table = pyarrow.dataset.dataset(tmp_path / "t", partitioning="hive").to_table()
    assert sorted(arrow_table["shop"].drop_null().to_pylist()) == ["007", "007", "a/b=.."]
    assert read_table(f"{tmp_path}/t/month=1*")["x"].to_list() == [None, 4.5]
    assert read_table(f"{tmp_path}/t/**/*.parquet").shape == (4, 3)


@pytest.mark.parametrize("format", ["csv", "jsonl", "arrow", "parquet"])
def test_partitioned_directory_of_any_format_keeps_columns(tmp_path, format):
    frame = pl.DataFrame({"x": [1.5, None, 3.5], "y": ["a", "b", "c"], "year": [2023, 2024, 2024]})
    write_table(frame, {"path": tmp_path / "a", "partition_by": ["year"], "format": format})
    copy_table(tmp_path / "a", tmp_path / f"b.{format}", {"x": 2.5})
    assert_frame_equal(
        read_table(tmp_path / f"b.{format}"), frame.fill_null(pl.lit(2.5)).cast(frame.schema)
    )


def test_glob_skips_hidden_files_and_treats_brackets_literally(tmp_path):
    (directory := tmp_path / "[2024]").mkdir()
    for name, value in {"d10.csv": 10, "d2.csv": 2, ".d3.csv": 3, "_d4.csv": 4}.items():
        (directory / name).write_text(f"a,b\n{value},x\n")
    assert (
        read_table(f"{directory}/*.csv")["a"].to_list()
        == read_table(directory)["a"].to_list()
        == [2, 10]
    )


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_open_source_warns_about_zero_byte_text_part(tmp_path, extension):
    write_table(FRAME, tmp_path / f"a.{extension}")
    for name in (f"b.{extension}", "_SUCCESS"):
        (tmp_path / name).touch()
    diagnostics = ReaderDiagnostics()
    assert read_table(tmp_path, diagnostics=diagnostics).height == 5
    assert f"Skipped input files of 0 bytes: 'b.{extension}'." in diagnostics


@pytest.mark.parametrize("extension", ["parquet", "arrow", "csv.gz"])
def test_open_source_rejects_zero_byte_binary_part(tmp_path, extension):
    write_table(FRAME, tmp_path / f"a.{extension}")
    (tmp_path / f"b.{extension}").touch()
    with pytest.raises(DataError, match=f"b.{extension} has 0 bytes"):
        read_table(tmp_path)


@pytest.mark.parametrize("input_path", ["..", "../..", ".", "a.parquet", "../*/*.parquet", "*"])
@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/a", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_open_source_rejects_any_path_in_table_format(
    tmp_path, monkeypatch, input_path, marker, table_format
):
    write_table(FRAME, tmp_path / "table/day=1/a.parquet")
    (marker_path := tmp_path / "table" / marker).parent.mkdir()
    monkeypatch.chdir(tmp_path / "table/day=1")
    marker_path.touch()
    with pytest.raises(DataError, match=f"table in {table_format} format"):
        read_table(input_path)


def test_open_source_accepts_directory_named_metadata(tmp_path):
    write_table(FRAME, tmp_path / "data/a.parquet")
    write_table(FRAME, tmp_path / "metadata/labels.csv")
    assert_frame_equal(read_table(tmp_path / "data"), FRAME)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.jsonl", "t.arrow", "t/"])
def test_open_source_raises_no_input_error_for_absent_or_empty_input(tmp_path, name):
    for path in (f"{tmp_path}/{name}", f"{tmp_path}/*.csv", tmp_path):
        with pytest.raises(NoInputError):
            read_table(path)
    write_table(FRAME.clear(), f"{tmp_path}/{name}")
    with pytest.raises(NoInputError):
        read_table(f"{tmp_path}/{name}")


@pytest.mark.parametrize(
    "name", [name for name in OUTPUT_NAMES if name.count(".") == 2] + ["t.parquet", "t.arrow"]
)
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) * 2 // 3], lambda b: b"junk" * 50])
def test_open_source_raises_data_error_for_damaged_file(tmp_path, name, damage):
    write_table(pl.DataFrame({"a": range(5000), "b": "x"}), path := tmp_path / name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=name) as raised:
        read_table(path)
    assert not isinstance(raised.value, NoInputError)


def test_open_source_rejects_file_changed_between_reads(tmp_path):
    write_table(FRAME, path := tmp_path / "t.parquet")
    work = FileLocation(path=tmp_path / "work")
    with open_table(path, work_directory=work) as source:
        write_table(FRAME.head(2), path)
        with pytest.raises(TransientError, match="changed while"):
            source.read_all()
    with pytest.raises(DataError, match="changed since this run began"):
        read_table(path, work_directory=work)


@pytest.mark.slow
def test_open_source_rejects_too_many_columns(tmp_path):
    names = [f"c{number}" for number in range(10_001)]
    pq.write_table(pa.table([[1]] * len(names), names), tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text(json.dumps(dict.fromkeys(names, 1)))
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match="over 10,000 columns"):
            read_table(path)


@pytest.mark.parametrize("name", ["t.doc", "t.parquet.gz", "t.csv.zip", "t.xls", "t.xlsx/"])
def test_stage_table_rejects_unwritable_format(tmp_path, name):
    with pytest.raises(ConfigError, match="t\\."):
        write_table(FRAME, f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())


def test_directory_input_skips_readme_and_accepts_files_without_extension(tmp_path):
    for name in ("000000_0", "a.parquet"):
        FRAME.write_parquet(tmp_path / name)
    (tmp_path / "README.md").write_text("About the data")
    with pytest.raises(ConfigError, match="000000_0"):
        read_table(tmp_path)
    assert read_table({"path": tmp_path, "format": "parquet"}).height == 10


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow", "t.jsonl"])
def test_any_column_name_round_trips(tmp_path, name):
    frame = pl.DataFrame({key: [1, None] for key in ("a", "", "*", "a.b", " ä ", "A")})
    write_table(frame, tmp_path / name)
    copy_table(tmp_path / name, tmp_path / f"out.{name}")
    assert read_table(tmp_path / f"out.{name}").to_dict(as_series=False) == frame.to_dict(
        as_series=False
    )


@pytest.mark.parametrize("limit", ["_MAX_FILE_BYTES", "_MAX_OPEN_FILES"])
def test_directory_output_starts_new_file_at_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(file_writers, limit, 1)
    frame = pl.DataFrame({"x": range(6), "shop": ["a", "b"] * 3})
    write_table(frame, tmp_path / "in.parquet")
    copy_table(tmp_path / "in.parquet", {"path": tmp_path / "out", "partition_by": ["shop"]})
    assert len(list(tmp_path.glob("out/*/*.parquet"))) == 6
    assert read_table(tmp_path / "out")["x"].to_list() == [0, 2, 4, 1, 3, 5]

"""Parquet and Arrow files as one table."""

from datetime import datetime

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from imputeflow.errors import DataError
from tests.storage.round_trip import copy_table, read_table


def test_arrow_reader_promotes_compatible_types(tmp_path):
    for name, values in {"a": [1, 2], "b": [2.5, None], "c": [None, None]}.items():
        pq.write_table(pa.table({"x": values}), tmp_path / f"{name}.parquet")
    assert read_table(tmp_path)["x"].to_list() == [1, 2, 2.5, None, None, None]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"x": ["a"]}, "'x' is string in .*b.parquet"),
        ({"y": [1.0]}, "same columns"),
        ({"x": [2**53 + 1]}, "b.parquet cannot be cast"),
    ],
)
def test_arrow_reader_names_incompatible_file(tmp_path, other, message):
    pq.write_table(pa.table({"x": [1.5]}), tmp_path / "a.parquet")
    pq.write_table(pa.table(other), tmp_path / "b.parquet")
    with pytest.raises(DataError, match=message):
        read_table(tmp_path)


DISTANT_TIMES = pa.array([datetime(9999, 12, 31), None, datetime(1, 1, 1, 0, 0, 0, 5)])
NANOSECOND_TIMES = pa.array([10**18 + 1, None, -1001], pa.timestamp("ns"))


def write_int96(path, **columns):
    pq.write_table(
        pa.table(columns), path, use_deprecated_int96_timestamps=True, store_schema=False
    )


@pytest.mark.parametrize("times", [DISTANT_TIMES, NANOSECOND_TIMES])
def test_arrow_reader_preserves_int96_timestamps(tmp_path, times):
    columns = {
        "time": times,
        "list": pa.ListArray.from_arrays([0, 2, 2, 3], times),
        "struct": pa.StructArray.from_arrays([times, pa.array([1, 2, 3])], ["time", "id"]),
    }
    for name, column in columns.items():
        write_int96(tmp_path / "in.parquet", **{name: column, "x": [1.0, None, 3.0]})
        copy_table(tmp_path / "in.parquet", tmp_path / "out.parquet", {"x": 2.0})
        assert pq.read_table(tmp_path / "out.parquet")[name].combine_chunks().equals(column)


def test_arrow_reader_rejects_int96_timestamps_that_fit_no_unit(tmp_path):
    write_int96(tmp_path / "in.parquet", a=DISTANT_TIMES, b=NANOSECOND_TIMES)
    with pytest.raises(DataError, match="both nanoseconds and years outside"):
        read_table(tmp_path / "in.parquet")

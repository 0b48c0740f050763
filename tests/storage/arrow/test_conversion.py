"""Arrow types and metadata survive a job."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from imputeflow.storage.arrow.conversion import convert_to_arrow_table
from tests.storage.round_trip import copy_table, open_table, read_table


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
@pytest.mark.parametrize("stage_partitions", [False, True])
def test_arrow_output_preserves_pandas_dtypes_and_index(tmp_path, name, stage_partitions):
    before = pd.DataFrame(
        {
            "count": pd.array([2**53 + 1, None, 3], "Int64"),
            "small": pd.array([1.5, None, 2.5], "float32"),
            "size": pd.Categorical(["S", None, "L"], ["XS", "S", "M", "L"], ordered=True),
            "when": pd.to_datetime(["2024-01-01", None, "2024-01-03"], utc=True),
        },
        index=pd.Index([7, 3, 5], name="key"),
    )
    before.to_parquet(source := tmp_path / "in.parquet", row_group_size=2)
    fills = {"count": 4, "small": 2.0, "size": "L"}
    copy_table(source, tmp_path / name, fills, stage_partitions=stage_partitions)
    after = (pd.read_parquet if name == "t.parquet" else pd.read_feather)(tmp_path / name)
    pd.testing.assert_frame_equal(after, pd.read_parquet(source).fillna(fills))
    with open_table(source) as table:
        assert table.non_data_columns == ("key",)


def test_arrow_output_preserves_types_and_applies_sentinels(tmp_path):
    before = pa.table(
        {
            "label": pa.array(["a", None], pa.string()),
            "price": [Decimal("1.50"), None],
            "tags": [[1], None],
            "level": pa.array([1, -99], pa.int8()),
            "at": pa.array([1, None], pa.time32("ms")),
            "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        }
    )
    pq.write_table(before, source := tmp_path / "in.parquet")
    copy_table({"path": source, "missing": [-99]}, tmp_path / "out.parquet", {"label": "a"})
    after = pq.read_table(tmp_path / "out.parquet")
    assert after.schema == pq.read_schema(source)
    assert after.to_pylist() == [
        before.to_pylist()[0],
        {**dict.fromkeys(before.column_names), "label": "a"},
    ]


def test_arrow_output_preserves_types_that_polars_lacks(tmp_path):
    before = pa.table(
        {
            "id": pa.array([UUID(int=1).bytes, None], pa.uuid()),
            "doc": pa.array(['{"a": 1}', None], pa.json_()),
            "huge": pa.array([Decimal(10**45), None], pa.decimal256(50, 0)),
            "at": pa.array([0, None], pa.timestamp("ms", "+05:30")),
        }
    )
    pq.write_table(before, source := tmp_path / "in.parquet")
    copy_table(source, tmp_path / "out.parquet", {"at": datetime(1970, 1, 1, tzinfo=UTC)})
    after = pq.read_table(tmp_path / "out.parquet")
    assert after.equals(before.set_column(3, "at", before["at"].take([0, 0])))
    copy_table(source, tmp_path / "out.jsonl")
    assert read_table(tmp_path / "out.jsonl").row(0)[:3] == (
        str(UUID(int=1)),
        '{"a": 1}',
        str(10**45),
    )


@pytest.mark.parametrize(
    ("expression", "expected_types"),
    [
        (pl.col("x").fill_null(2.0), {"x": "double", "t": "timestamp"}),
        (pl.col("x").is_null().alias("y"), {"x": "double", "t": "timestamp", "y": "boolean"}),
        (pl.col("x").cast(pl.Int64), {"x": "long", "t": "timestamp"}),
        (pl.col("x").cast(pl.UInt8), {}),
    ],
)
def test_convert_to_arrow_table_updates_or_drops_spark_schema(tmp_path, expression, expected_types):
    spark_key = b"org.apache.spark.sql.parquet.row.metadata"
    entries = [{"name": "x", "type": "double"}, {"name": "t", "type": "timestamp"}]
    metadata = {spark_key: json.dumps({"fields": entries}), "owner": "sales"}
    table = pa.table({"x": [1.0, None], "t": [datetime(2024, 1, 1)] * 2}, metadata=metadata)
    pq.write_table(table, tmp_path / "in.parquet")
    with open_table(tmp_path / "in.parquet") as source:
        batch = source.read_all()
    schema = convert_to_arrow_table(batch.frame.with_columns(expression), batch, None).schema
    entries = json.loads(schema.metadata.get(spark_key, '{"fields": []}'))["fields"]
    assert {entry["name"]: entry["type"] for entry in entries} == expected_types
    assert schema.metadata[b"owner"] == b"sales"

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf

SETTINGS = [
    {"strategy": "knn", "indicators": ["y"]},
    {"strategy": "mean", "group_by": "shop", "drop": {"if_missing": "x"}},
    {"strategy": "interpolate", "order_by": "t"},
]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((3000, 2)) < 0.2, np.nan, rng.normal(size=(3000, 2)))
    table = pl.DataFrame(values, ["x", "y"]).fill_nan(None)
    return table.with_columns(t=pl.int_range(3000), shop=(pl.int_range(3000) % 3).cast(pl.String))


@pytest.mark.parametrize("settings", SETTINGS)
def test_transform_lazy_frame_defers_execution_and_matches_eager_result(frame, settings, tmp_path):
    imputer = imf.Imputer(**settings).fit(frame)
    path = tmp_path / "in.parquet"
    query = imputer.transform(pl.scan_parquet(path, schema=frame.schema))
    # Create the file after the query, which proves that `transform` did not read it.
    frame.write_parquet(path, row_group_size=500)
    query.sink_parquet(tmp_path / "out.parquet")
    expected = imputer.transform(frame)
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), expected, check_exact=True)
    filtered = query.filter(pl.col("y") > 0).select("y").head(50).collect()
    assert_frame_equal(filtered, expected.filter(pl.col("y") > 0).select("y").head(50))


def test_transform_lazy_frame_validates_on_collect(frame):
    imputer = imf.Imputer("mean", schema={"columns": {"t": {"unique": True}}}).fit(frame)
    query = imputer.transform(pl.concat([frame.lazy(), frame.lazy().head(1)]))
    with pytest.raises(imf.SchemaError, match=r"unique fails in 2 rows: 0 .*, 3000"):
        query.collect()


@pytest.mark.parametrize("settings", SETTINGS)
def test_transform_record_batches_preserves_types_and_matches_eager_result(frame, settings):
    imputer = imf.Imputer(**settings).fit(frame)
    table = frame.to_arrow()
    table = table.cast(table.schema.set(3, pa.field("shop", pa.string())))
    imputed = pa.Table.from_batches(imputer.transform_batches(table.to_batches(700)))
    assert imputed.schema.types[:4] == table.schema.types
    assert_frame_equal(pl.DataFrame(imputed), imputer.transform(frame), check_exact=True)


@pytest.mark.parametrize("name", ["", "*", "^a.*$"])
def test_transform_treats_polars_selector_syntax_as_literal_column_name(name):
    frame = pl.DataFrame({name: [1, None, -9, 3], "ab": ["x", None, "x", "y"]})
    expected = {name: [1, 2, 2, 3], "ab": ["x", "x", "x", "y"]}
    imputer = imf.Imputer("mean", missing=-9).fit(frame)
    batches = pa.Table.from_batches(imputer.transform_batches(frame.to_arrow().to_batches()))
    assert batches.to_pydict() == expected
    for imputed in (imputer.run(frame).frame, imputer.transform(frame.lazy()).collect()):
        assert imputed.to_dict(as_series=False) == expected
    assert imf.Imputer("mean", key=name).run(frame).cells.columns[1] == name

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import imputeflow as imf
from tests.frames.helpers import (
    AWARE_DATETIMES,
    CATEGORIES,
    DATES,
    DECIMALS,
    DURATIONS,
    FORCE_IMPUTATION,
    NAIVE_DATETIMES,
    make_cases,
    make_frame,
)

# Each case has two observed values, followed by their mean or mode.
IMPUTABLE_CASES = [
    *make_cases([1.0, 2.0, 1.5], "float16", "float32", "Float32", object, "Sparse[float]"),
    *make_cases(
        [1.0, 2.0, 1.5], pd.ArrowDtype(pa.float32()), pd.ArrowDtype(pa.float64()), pl.Float32
    ),
    *make_cases([1, 5, 3], "UInt8", "Int64", object, pd.ArrowDtype(pa.int16()), pl.UInt8, pl.Int64),
    *make_cases(
        [2**64 - 5, 2**64 - 1, 2**64 - 3], "UInt64", object, pd.ArrowDtype(pa.uint64()), pl.UInt64
    ),
    *make_cases([-(2**63) + 1, -(2**63) + 5, -(2**63) + 3], "Int64", pl.Int64),
    *make_cases([2**70 + 1, 2**70 + 5, 2**70 + 3], object),
    *make_cases([True] * 3, "boolean", object, "category", pd.ArrowDtype(pa.bool_()), pl.Boolean),
    *make_cases(CATEGORIES, "str", "string[python]", object, "category", pd.SparseDtype(object)),
    *make_cases(
        CATEGORIES, pd.ArrowDtype(pa.string()), pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))
    ),
    *make_cases(CATEGORIES, pl.String, pl.Categorical, pl.Enum(["b", "a"])),
    *make_cases([7, 7, 7], pd.CategoricalDtype([9, 7]), pd.CategoricalDtype([9, 7], ordered=True)),
    *make_cases([pd.Interval(0, 1)] * 3, "category"),
    *make_cases(DECIMALS, object, pd.ArrowDtype(pa.decimal128(6, 2)), pl.Decimal(6, 2)),
    *make_cases(DATES, object, pd.ArrowDtype(pa.date32()), pd.ArrowDtype(pa.date64()), pl.Date),
    *make_cases([str(day) for day in DATES], "str", object, pl.String),
    *make_cases([str(timestamp) for timestamp in NAIVE_DATETIMES], "str", pl.String),
    *make_cases(
        NAIVE_DATETIMES,
        "M8[s]",
        "M8[ns]",
        object,
        pd.ArrowDtype(pa.timestamp("ms")),
        pl.Datetime("ns"),
    ),
    *make_cases(
        AWARE_DATETIMES, "datetime64[ns, Asia/Tokyo]", pd.ArrowDtype(pa.timestamp("s", "+02:00"))
    ),
    *make_cases(AWARE_DATETIMES, pl.Datetime("ms", "Asia/Tokyo")),
    *make_cases(DURATIONS, "m8[s]", "m8[ns]", pd.ArrowDtype(pa.duration("ms")), pl.Duration("ms")),
]


@pytest.mark.parametrize(("values", "dtype"), IMPUTABLE_CASES)
def test_write_fills_preserves_dtype_in_full_and_single_row_batches(values, dtype):
    frame = make_frame([*values[:2], None], dtype)
    imputer = imf.Imputer("mean", columns=FORCE_IMPUTATION).fit(frame)
    for row_slice in (slice(None), slice(2, 3)):
        imputed = imputer.transform(frame[row_slice])["x"]
        assert imputed.to_list() == values[row_slice]
        assert imputed.dtype == frame["x"].dtype
    assert pd.isna(frame["x"].to_list()[-1])
    assert imputer.run(frame).report.filled == 1


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        *make_cases([[1], [2]], object, pd.ArrowDtype(pa.list_(pa.int8())), pl.List(pl.Int8)),
        *make_cases([{"a": 1}, {"a": 2}], object, pl.Struct({"a": pl.Int8})),
        *make_cases([b"a", b"b"], object, pl.Binary),
        *make_cases([1j, 2j], complex),
        *make_cases([pd.Period("2024-01"), pd.Period("2024-02")], "period[M]"),
        *make_cases([pd.Interval(0, 1), pd.Interval(1, 2)], "interval[float64]"),
    ],
)
def test_unsupported_dtypes_pass_through_with_reason(values, dtype):
    frame = make_frame([*values, None], dtype)
    result = imf.Imputer("knn").run(frame)
    assert result.frame.equals(frame)
    assert (result.report.column("x").kind, result.report.left) == ("unsupported", 1)


def test_read_column_treats_all_null_representations_as_missing():
    null_values = [None, np.nan, pd.NA, pd.NaT, Decimal("NaN")]
    assert imf.impute(make_frame([2.5, *null_values], object), "mean")["x"].to_list() == [2.5] * 6
    assert imf.impute(pl.DataFrame({"x": [2.5, np.nan, None]}), "mean")["x"].to_list() == [2.5] * 3


@pytest.mark.parametrize(
    "values",
    [[1.5] * 3, [7] * 3, [True] * 3, CATEGORIES, DATES, NAIVE_DATETIMES, AWARE_DATETIMES],
    ids=str,
)
@pytest.mark.parametrize(
    "dtype",
    [float, object, "str", pd.ArrowDtype(pa.null()), pl.Null, pl.String, pl.Float64],
    ids=str,
)
def test_write_fills_replaces_dtype_of_all_missing_column(values, dtype):
    imputer = imf.Imputer("mean", columns=FORCE_IMPUTATION).fit(pl.DataFrame({"x": values}))
    [imputed_value] = imputer.transform(make_frame([None], dtype))["x"].to_list()
    assert imputed_value == values[-1]
    assert isinstance(imputed_value, bool) == isinstance(values[-1], bool)


def test_write_fills_preserves_sparse_integer_dtype():
    frame = make_frame([1, 3, None], float).astype(pd.SparseDtype("int64", np.nan))
    imputed = imf.impute(frame, "mean")["x"]
    assert (imputed.to_list(), imputed.dtype) == ([1, 3, 2], frame["x"].dtype)


@pytest.mark.parametrize(
    "names",
    [
        pd.RangeIndex(2),
        pd.Index([7, "b"], name="field"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["upper", "lower"]),
    ],
    ids=["range", "mixed", "levels"],
)
@pytest.mark.parametrize("dtype", [float, "Float64"])
def test_write_fills_preserves_column_index_row_index_and_attrs(names, dtype):
    index = pd.MultiIndex.from_tuples([("k", 1), ("k", 1), ("j", 0)])
    frame = pd.DataFrame([[1, 4], [None, 6], [3, None]], index, names, dtype)
    expected = pd.DataFrame([[1, 4], [2, 6], [3, 5]], index, names, dtype)
    pd.testing.assert_frame_equal(imf.impute(frame, "mean"), expected)
    frame.attrs["unit"] = "mm"
    with_indicators = imf.impute(frame, "mean", indicators=True)
    assert with_indicators.attrs == {"unit": "mm"}
    assert with_indicators.columns.names == names.names
    assert with_indicators.columns[:2].to_list() == names.to_list()
    assert with_indicators.iloc[:, 2].to_list() == [False, True, False]


def test_settings_accept_integer_column_names():
    frame = pd.DataFrame([[1.0, 1.0], [None, None]])
    imputed = imf.impute(frame, "mean", ignore=[0], columns={1: {"min": 5}})
    assert imputed.iloc[1].fillna(-1).to_list() == [-1, 5]


@pytest.mark.parametrize("name", [np.int64(7), ("a", "b")], ids=["numpy", "tuple"])
def test_settings_accept_numpy_and_tuple_column_names(name):
    frame = pd.DataFrame({name: [1.0, None]})
    assert imf.impute(frame, "mean", ignore=[name]).equals(frame)


@pytest.mark.parametrize("frame", [pd.DataFrame(), pd.DataFrame(index=[1, 2]), pl.DataFrame()])
def test_frame_without_columns_is_returned_unchanged(frame):
    assert imf.Imputer().run(frame).frame.equals(frame)


def test_write_fills_on_empty_batch_preserves_dtypes_and_adds_indicators(make_frame):
    training_frame = make_frame(x=[1.0, None], label=["a", "b"])
    imputed = imf.Imputer("knn", indicators=["x"]).fit(training_frame).transform(training_frame[:0])
    assert list(imputed.columns) == ["x", "label", "x_imputed"]
    assert list(imputed.dtypes)[:2] == list(training_frame.dtypes)


def test_to_input_type_returns_lazy_frame_for_lazy_input():
    imputed = pl.LazyFrame({"x": [1, 3, None]}).pipe(imf.impute, "mean")
    assert imputed.collect()["x"].to_list() == [1, 3, 2]


@pytest.mark.parametrize("other", [[1.0, 2.0], ["a", "b"]])
def test_write_fills_result_shares_no_writable_memory_with_input(other):
    frame = pd.DataFrame({"x": [1.0, None], "other": other})
    imputed = imf.impute(frame, "mean")
    imputed.iloc[0] = imputed.iloc[1]
    assert frame["other"].to_list() == other


def test_write_fills_appends_indicator_suffix_to_last_level_of_multiindex():
    names = pd.MultiIndex.from_tuples([("sales", "north"), ("sales", 2), ("total", "")])
    frame = pd.DataFrame([[1.0, 2.0, 3.0], [None, 4.0, 5.0]], columns=names)
    imputed = imf.impute(frame, "mean", indicators=True)
    assert imputed.iloc[1, 3:].to_dict() == {
        ("sales", "north_imputed"): True,
        ("sales", "2_imputed"): False,
        ("total_imputed", ""): False,
    }
    with pytest.raises(imf.DataError, match="north_imputed"):
        imf.impute(imputed, "mean", indicators=[("sales", "north")])

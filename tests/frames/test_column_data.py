from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import imputeflow as imf
from tests.frames.helpers import CATEGORIES, FORCE_IMPUTATION, make_frame


def test_unknown_category_is_added_unless_categories_are_fixed():
    imputer = imf.Imputer("mode").fit(pd.DataFrame({"x": CATEGORIES}))
    assert imputer.transform(make_frame(["b", None], "category"))["x"].to_list() == ["b", "a"]
    for dtype in (pd.CategoricalDtype(["b"], ordered=True), pl.Enum(["b"])):
        result = imputer.run(make_frame(["b", None], dtype))
        assert result.report.left == 1
        assert "'a' is not among" in result.cells["reason"][0]


def test_imputed_value_is_clipped_to_narrower_integer_dtype():
    imputer = imf.Imputer("mean").fit(pd.DataFrame({"x": [1e30]}))
    for dtype, expected_max in (("Int8", 127), (pl.UInt8, 255), ("Int64", 2**63 - 1024)):
        assert imputer.transform(make_frame([1, None], dtype))["x"].to_list() == [1, expected_max]


@pytest.mark.parametrize("dtype", [pd.ArrowDtype(pa.decimal128(4, 2)), pl.Decimal(4, 2)], ids=str)
def test_imputed_value_is_clipped_to_decimal_precision(dtype):
    imputer = imf.Imputer("mean").fit(pd.DataFrame({"x": [1e5]}))
    assert imputer.transform(make_frame([None], dtype))["x"].to_list() == [Decimal("99.99")]


def test_imputed_value_is_clipped_to_nanosecond_datetime_range():
    imputer = imf.Imputer("mean", columns=FORCE_IMPUTATION).fit(
        pl.DataFrame({"x": [date(9999, 1, 1)]})
    )
    assert imputer.transform(make_frame([None], "M8[ns]"))["x"][0] == datetime(2262, 4, 11)


@pytest.mark.parametrize("dtype", ["Int8", pl.Int8])
def test_unrepresentable_category_is_not_imputed_and_has_reason(dtype):
    imputer = imf.Imputer("mode", columns={"x": {"kind": "label"}}).fit(pl.DataFrame({"x": [700]}))
    assert "700" in imputer.run(make_frame([1, None], dtype)).cells["reason"][0]

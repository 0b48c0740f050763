from datetime import time
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import imputeflow as imf
from tests.frames.helpers import (
    DATES,
    DECIMALS,
    DURATIONS,
    FORCE_IMPUTATION,
    make_cases,
    make_frame,
)


@pytest.mark.parametrize(
    ("values", "dtype"),
    make_cases([time(1), time(3)], object, pd.ArrowDtype(pa.time64("us")), pl.Time),
)
def test_time_of_day_is_imputed_only_if_enabled(values, dtype):
    frame = make_frame([*values, None], dtype)
    assert imf.impute(frame, "mean").equals(frame)
    imputed = imf.impute(frame, "mean", columns={"x": {"fill": True}})
    assert imputed.equals(make_frame([*values, time(2)], dtype))


@pytest.mark.parametrize(
    "dtype", [object, pd.ArrowDtype(pa.decimal128(38, 2)), pl.Decimal(38, 2)], ids=str
)
def test_decode_preserves_decimal_places_and_reaches_bound(dtype):
    frame = make_frame([Decimal("0.10"), Decimal("1.00"), Decimal("1.01"), None], dtype)
    assert str(imf.impute(frame, "mean")["x"].to_list()[-1]) == "0.70"
    assert str(imf.impute(frame, "mean", columns={"x": {"max": 0.57}})["x"].to_list()[-1]) == "0.57"


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_date_codec_rounds_to_days_in_every_time_unit(unit):
    days = list(pd.date_range("2021-03-01", periods=40))
    imputed = imf.impute(make_frame([*days, None], f"M8[{unit}]"), "mean", columns=FORCE_IMPUTATION)
    assert imputed["x"].dt.normalize().equals(imputed["x"])


def test_encode_accepts_reordered_retyped_and_extra_columns(make_frame):
    training_frame = pd.DataFrame({"x": [1, 2, 9], "label": list("abc"), "y": [1.5, 2.5, 9.5]})
    batch = make_frame(y=[None, 9.0], extra=[None, 1.0], label=["b", None], x=[2.0, 9.0])
    result = imf.Imputer(imf.KNN(k=1)).fit(training_frame).run(batch)
    assert list(result.frame.columns) == list(batch.columns)
    assert result.frame["y"].to_list() == [2.5, 9]
    assert result.frame["label"].to_list() == ["b", "c"]
    assert list(result.report.column("extra").reasons) == ["not in the fitted table"]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        *make_cases(DECIMALS, object),
        *make_cases(DATES, object),
        *make_cases(DURATIONS, "m8[s]", pl.Duration("ms")),
    ],
)
def test_decode_preserves_python_type_of_categories(values, dtype):
    frame = make_frame([values[0], None], dtype)
    imputed = imf.impute(frame, "mode", columns={"x": {"kind": "label"}})
    assert imputed["x"].to_list() == [values[0]] * 2


def test_encode_distinguishes_categories_of_different_types():
    imputed = imf.impute(make_frame([1, "1", 1, "a", None], object), "mode")
    assert imputed["x"].to_list() == [1, "1", 1, "a", 1]

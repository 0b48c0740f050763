"""Bounds, rounding and forbidden values."""

import pandas as pd
import polars as pl
import pytest

import imputeflow as imf


def impute_last_cell(frame, strategy="mean", **column):
    return imf.impute(frame, strategy, columns={"x": column})["x"].to_list()[-1]


def to_list(column):
    return [None if pd.isna(cell) else cell for cell in column.to_list()]


def test_bounds_clip_fills_but_not_observed_values(make_frame):
    frame = make_frame(x=[1.0, 9.0, None])
    assert imf.impute(frame, "mean", columns={"x": {"min": 6}})["x"].to_list() == [1, 9, 6]
    assert impute_last_cell(frame, max=2.5) == 2.5


def test_bounds_round_integer_fills_inward(make_frame):
    frame = make_frame(x=[1, 2, 2, None])
    assert impute_last_cell(frame, kind="integer") == 2
    assert impute_last_cell(frame, kind="integer", max=1.9) == 1
    assert impute_last_cell(frame, kind="integer", min=2.1) == 3


def test_bounds_hold_after_rounding_to_float32():
    frame = pl.DataFrame({"x": [1.0, None]}, {"x": pl.Float32})
    assert 0.0999999 < impute_last_cell(frame, max=0.1) <= 0.1


def test_bounds_without_feasible_integer_leave_cell_missing():
    imputer = imf.Imputer("mean", columns={"x": {"min": 1.2, "max": 1.8}})
    assert "no legal value" in " ".join(
        imputer.run(pl.DataFrame({"x": [1, None]})).report.columns[0].reasons
    )


def test_bounds_never_select_unobserved_category(make_frame):
    frame = make_frame(x=["low", "low", "high", None])
    assert impute_last_cell(frame, order=["low", "middle", "high"], min="middle") == "high"


def test_fill_never_equals_sentinel(make_frame):
    assert imf.impute(make_frame(x=[-1, 0, 1]), "mean", missing=0)["x"][1] in (-1, 1)


def test_round_uses_column_precision(make_frame):
    frame = make_frame(
        tenths=[1.1, 1.2, 1.7, None], whole=[1.0, 2.0, 2.0, None], configured=[1.0, 2.0, 2.0, None],
        tens=[11, 27, 32, None], computed=[1 / 3, 1 / 7, 1.0, None],
    )  # fmt: skip
    columns = {"configured": {"round": 2}, "tens": {"round": -1}}
    result = imf.Imputer("mean", round=True, columns=columns).run(frame)
    fills = [result.frame[name][3] for name in frame.columns]
    assert fills == [1.3, 2.0, 1.67, 20, pytest.approx(31 / 63)]
    assert not any(result.cells["clipped"].to_list())


def test_fill_never_equals_sentinel_that_schema_allows(make_frame):
    schema = {"columns": {"x": {"allowed": [0.5, 1.5, 3.5]}}}
    frame = make_frame(x=[0.5, 0.5, 3.5, 1.5])
    filled = imf.impute(
        frame, "mean", missing=1.5, schema=schema, columns={"x": {"kind": "number"}}
    )
    assert filled["x"][3] == 0.5

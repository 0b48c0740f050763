"""Per-column settings: kinds, strategies, predictors and indicators."""

from datetime import date, datetime

import pandas as pd
import pytest

import imputeflow as imf


def impute_last_cell(frame, strategy="mean", **column):
    return imf.impute(frame, strategy, columns={"x": column})["x"].to_list()[-1]


def test_fill_true_imputes_dates_within_bounds(make_frame):
    frame = make_frame(x=[date(2024, 1, 1), date(2024, 1, 3), None])
    assert pd.isna(impute_last_cell(frame))
    assert impute_last_cell(frame, fill=True) == date(2024, 1, 2)
    assert impute_last_cell(frame, fill=True, min="2024-02-01") == date(2024, 2, 1)


def test_date_columns_are_predictors(make_frame):
    days = [datetime(2024, month, 1) for month in (1, 6, 7)]
    assert impute_last_cell(make_frame(day=days, x=[1.0, 6.0, None]), imf.KNN(k=1)) == 6


def test_column_strategy_overrides_table_strategy(make_frame):
    frame = make_frame(x=[1.0, 1.0, 10.0, None], y=[1.0, 1.0, 10.0, None])
    cells = imf.Imputer("mean", columns={"x": {"strategy": "median"}}).run(frame).cells
    assert [[None if pd.isna(v) else v for v in cells[name]] for name in cells.columns] == [
        [3, 3], ["x", "y"], ["1.0", "4.0"], ["median", "mean"], [None] * 2, [False] * 2, [None] * 2,
        [None] * 2, [False] * 2,
    ]  # fmt: skip


def test_predictors_restricts_features(make_frame):
    frame = make_frame(a=[0.0, 9.0, 0.0], user_id=[1, 5, 6], x=[10.0, 20.0, None])
    assert impute_last_cell(frame, imf.KNN(k=1)) == 10
    assert impute_last_cell(frame, imf.KNN(k=1), predictors=["user_id"]) == 20
    assert impute_last_cell(frame, imf.KNN(k=1), predictors=[]) == 15


def test_fill_false_keeps_predictor_and_ignore_removes_it(make_frame):
    frame = make_frame(a=[0.0, 9.0, None, 9.0], x=[10.0, 20.0, 60.0, None])
    unfilled = imf.impute(frame, imf.KNN(k=1), columns={"a": {"fill": False}})
    ignored = imf.impute(frame, imf.KNN(k=1), ignore=["a"])
    assert (unfilled["x"].to_list()[-1], ignored["x"].to_list()[-1]) == (20, 30)
    assert pd.isna([unfilled["a"].to_list()[2], ignored["a"].to_list()[2]]).all()


def test_kind_overrides_inferred_kind(make_frame):
    assert impute_last_cell(make_frame(x=[1, 1, 10, None]), kind="label") == 1
    assert impute_last_cell(make_frame(x=["1.0", "2.0", None]), kind="number") == "1.5"
    assert pd.isna(impute_last_cell(make_frame(x=[1.0, 2.0, None]), kind="identifier"))


def test_order_gives_categories_distances_and_bounds(make_frame):
    order = ["low", "middle", "high"]
    frame = make_frame(level=["low", "middle", "high"], x=[1.0, 2.0, None])
    assert impute_last_cell(frame, imf.KNN(k=1)) == 1
    assert (
        imf.impute(frame, imf.KNN(k=1), columns={"level": {"order": order}})["x"].to_list()[2] == 2
    )
    assert (
        impute_last_cell(make_frame(x=["low", "low", "middle", None]), order=order, min="middle")
        == "middle"
    )


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (["a", None], "unknown"),
        ([None, None], "unknown"),
        ([None, None], 0),
        ([True, None], False),
        ([None, None], date(2024, 1, 1)),
        ([datetime(2024, 1, 1), None], datetime(2024, 1, 1, 12, 30)),
    ],
)
def test_constant_accepts_unobserved_value(make_frame, cells, value):
    assert (
        impute_last_cell(make_frame(x=cells), strategy=imf.Constant(value=value), fill=True)
        == value
    )


def test_constant_skips_complete_columns_that_reject_it(make_frame):
    imputer = imf.Imputer(imf.Constant(value=0)).fit(make_frame(x=[1.0, None], label=["a", "b"]))
    result = imputer.run(make_frame(x=[None, 1.0], label=["a", None]))
    assert result.frame["x"].to_list() == [0, 1]
    assert "constant 0" in " ".join(result.report.column("label").reasons)


def test_indicators_flag_filled_cells(make_frame):
    frame = make_frame(x=[1.0, None], user_id=[1, None], skipped=[1.0, None])
    filled = imf.impute(frame, "mean", indicators=True, ignore=["skipped"])
    assert list(filled.columns)[3:] == ["x_imputed", "user_id_imputed"]
    assert filled["x_imputed"].to_list() == [False, True]
    assert filled["user_id_imputed"].to_list() == [False, False]


def test_integer_codes_can_be_ordinal_or_nominal(make_frame):
    frame = make_frame(pain=[1, 1, 5, 5, 5, None], site=[1, 1, 9, 9, 9, None])
    columns = {"pain": {"order": [1, 2, 3, 4, 5]}, "site": {"kind": "label"}}
    filled = imf.impute(frame, "mean", columns=columns)
    assert (filled["pain"][5], filled["site"][5]) == (5, 9)

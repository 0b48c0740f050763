"""Small cases whose results can be computed by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import imputeflow as imf

STUMP = imf.Tree(max_depth=1, min_samples_leaf=1)


def to_floats(*values):
    return [float(value) for value in values]


def fit_and_impute(strategy, history, batch, column="y"):
    return imf.Imputer(strategy).fit(history).transform(batch)[column].to_list()


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize(
    ("x", "y", "query", "expected"),
    [
        (range(1, 9), [2, 4, 5, 4, 6, 8, 7, 9], 4.5, {1: 4, 2: 5, 3: 5, 4: 5.75}),
        (range(1, 6), [3, 5, 7, 9, 11], 3.5, {1: 7, 2: 8, 3: 7, 5: 7}),
        (range(0, 30, 5), [7, 9, 12, 18, 25, 30], 16.0, {1: 18, 3: 55 / 3, 5: 18.8}),
    ],
)
def test_knn_with_one_predictor(make_frame, scale, x, y, query, expected):
    history, batch = make_frame(x=to_floats(*x), y=to_floats(*y)), make_frame(x=[query], y=[None])
    actual_values = {
        k: fit_and_impute(imf.KNN(k=k, scale=scale), history, batch)[0] for k in expected
    }
    assert actual_values == approx(expected)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"k": 1}, 12.9),
        ({"k": 3}, 13.9333),
        ({"k": 3, "weights": "distance"}, 14.5146),
        ({"k": 3, "weights": "distance", "metric": "manhattan"}, 14.6971),
        ({"k": 3, "weights": "distance", "metric": "minkowski", "p": 3}, 14.4468),
    ],
)
def test_knn_on_advertising_data(make_frame, settings, expected):
    frame = make_frame(
        tv=[44.5, 17.2, 151.5, 180.8, 8.7, 230.1],
        radio=[39.3, 45.9, 41.3, 10.8, 48.9, 37.8],
        newspaper=[45.1, 69.3, 58.5, 58.4, 75.0, 69.2],
        sales=[10.4, 9.3, 18.5, 12.9, 7.2, None],
    )
    filled = imf.impute(frame, imf.KNN(scale="none", **settings))
    assert filled["sales"].to_list()[-1] == approx(expected, abs=1e-4)


def test_tree_stump_on_house_prices(make_frame):
    area, price = to_floats(1000, 1200, 1500, 1800, 2000), to_floats(200, 220, 250, 300, 320)
    actual_values = fit_and_impute(
        STUMP, make_frame(x=area, y=price), make_frame(x=area, y=[None] * 5)
    )
    assert actual_values == approx([670 / 3] * 3 + [310] * 2)
    assert imf.metrics.mse(price, actual_values) == approx(293.333, abs=1e-3)


def test_tree_stump_on_nominal_predictors(make_frame):
    days = {
        "outlook": list("SSORRROSSRSOOR"),
        "temperature": list("HHHMCCCMCMMMHM"),
        "humidity": list("HHHHNNNHNNNHNH"),
        "wind": list("WSWWWSSWWWSSWS"),
    }
    players = to_floats(25, 30, 46, 45, 52, 23, 43, 35, 38, 46, 48, 52, 44, 30)
    actual_values = fit_and_impute(
        STUMP, make_frame(**days, y=players), make_frame(**days, y=[None] * 14)
    )
    assert actual_values == approx(
        [46.25 if outlook == "O" else 37.2 for outlook in days["outlook"]]
    )


@pytest.mark.parametrize(
    ("x", "y", "settings", "query", "expected"),
    [
        ([1.0, None], to_floats(10, 50), {"k": 2}, 0.0, 10),
        (to_floats(0, 1, 2, 3), [1e9, 2e9, 3e9, 4e9], {"k": 1}, 2.0, 3e9),
        ([1.7e9 + i for i in range(4)], to_floats(10, 20, 30, 40), {"k": 1}, 1.7e9 + 2, 30),
        (to_floats(1, 1, 2), to_floats(10, 20, 90), {"k": 3, "weights": "distance"}, 1.0, 15),
        (to_floats(1, 2, 3, 4, 5, 99), list("acacab"), {"k": 5}, 3.0, "a"),
    ],
    ids=["nothing shared", "large targets", "large predictors", "zero distance", "vote"],
)
def test_knn_numerical_edge_cases(make_frame, x, y, settings, query, expected):
    strategy = imf.KNN(scale="none", **settings)
    assert fit_and_impute(strategy, make_frame(x=x, y=y), make_frame(x=[query], y=[None])) == [
        expected
    ]


@pytest.mark.parametrize("unit", [1, 100])
def test_knn_default_scaling_is_unit_invariant(make_frame, unit):
    heights = [1.5 * unit, 1.9 * unit, 1.7 * unit]
    history = make_frame(a=heights, b=to_floats(60, 61, 90), y=to_floats(10, 20, 30))
    assert fit_and_impute(imf.KNN(k=1), history, make_frame(a=heights[:1], b=[61.0], y=[None])) == [
        10
    ]


def test_knn_without_predictors_falls_back_to_mean(make_frame):
    result = imf.Imputer("knn").run(make_frame(x=[10.0, 20.0, None, 60.0]))
    assert result.frame["x"].to_list() == [10, 20, 30, 60]
    assert result.report.column("x").fallbacks == {"mean": 1}
    assert result.cells["fallback"].to_list() == ["mean"]


def test_transform_keeps_values_of_column_that_was_empty_at_fit(make_frame):
    assert fit_and_impute(
        "knn", make_frame(x=[1.0, 2.0], y=[None, None]), make_frame(x=[1.0], y=[7.0])
    ) == [7]


def test_run_on_complete_table_only_adds_indicators(make_frame):
    result = imf.Imputer("knn", indicators=True).run(make_frame(x=[1.0, 2.0]))
    assert result.frame["x"].to_list() == [1, 2]
    assert result.frame["x_imputed"].to_list() == [False, False]
    assert result.report.filled == len(result.cells) == 0


def test_knn_takes_no_donors_from_batch(make_frame):
    history = make_frame(x=to_floats(1, 2, 3), y=to_floats(10, 20, 30))
    assert fit_and_impute(imf.KNN(k=1), history, make_frame(x=[2.0], y=[None])) == [20]
    assert fit_and_impute(imf.KNN(k=1), history, make_frame(x=[2.0, 2.0], y=[None, 999.0])) == [
        20,
        999,
    ]


@pytest.mark.parametrize(
    "batch",
    [
        pd.DataFrame({"x": pd.Categorical(["c", "a"], ["c", "a"]), "y": [None, None]}),
        pl.DataFrame({"x": pl.Series(["c", "a"], dtype=pl.Enum(["c", "a"])), "y": [None, None]}),
    ],
    ids=["category", "enum"],
)
def test_transform_matches_categories_by_value(make_frame, batch):
    assert fit_and_impute(imf.KNN(k=1), make_frame(x=list("abc"), y=to_floats(1, 2, 3)), batch) == [
        3,
        1,
    ]


def test_run_imputes_booleans_under_coercing_schema(make_frame):
    import pandera.pandas as pa

    schema = pa.DataFrameSchema({"x": pa.Column(bool)}, coerce=True)
    result = imf.Imputer("knn", schema=schema).run(make_frame(x=[None, None, False]))
    assert result.report.filled == 2
    assert result.frame["x"].to_list() == [False] * 3


def test_group_by_mean_falls_back_for_unseen_group(make_frame):
    history = make_frame(shop=["A", "A", "B"], y=[1.0, 3.0, 100.0])
    batch = make_frame(shop=["A", "B", "C"], y=[np.nan] * 3)
    result = imf.Imputer("mean", group_by="shop").fit(history).run(batch)
    assert result.frame["y"].to_list() == pytest.approx([2, 100, 34.667], abs=1e-3)
    assert result.cells["fallback"][2] == "whole table"
    assert sum(result.report.column("y").fallbacks.values()) == 1


def test_where_imputes_only_applicable_rows(make_frame):
    frame = make_frame(employed=["yes", "yes", "no"], salary=[50.0, None, None])
    columns = {"salary": {"where": "employed = 'yes'"}}
    schema = {"columns": {"salary": {"type": "number", "nullable": False}}}
    result = imf.Imputer(columns=columns, schema=schema).run(frame)
    assert result.frame["salary"].to_list()[:2] == [50, 50]
    assert pd.isna(result.frame["salary"][2])
    assert result.report.column("salary").not_applicable == 1

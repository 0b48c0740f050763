"""`group_by`: per-group and pooled models, and their fallbacks."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imputeflow as imf
from tests.marks import mark_slow

SUPERVISED_METHODS = ["knn", "adaptive_knn", "tree", "forest", "boosting", "linear", "auto"]


def build_store_frame(group_count, group_size, seed=0):
    """Each store has a random intercept, and a slope that is negative for half of them."""
    rng = np.random.default_rng(seed)
    store = rng.permutation(np.repeat(np.arange(group_count), group_size))
    x = rng.normal(size=len(store))
    y_true = rng.normal(scale=3, size=group_count)[store] + np.where(store % 2, 2, -2) * x
    y = np.where(rng.random(len(store)) < 0.15, np.nan, y_true + rng.normal(0, 0.1, len(store)))
    return pd.DataFrame({"store_id": store, "x": x, "y": y}), y_true


def compute_rmse(filled, frame, y_true):
    missing_mask = frame["y"].isna()
    return imf.metrics.rmse(y_true[missing_mask], filled["y"][missing_mask])


@pytest.mark.slow
@pytest.mark.parametrize("method", SUPERVISED_METHODS)
@pytest.mark.parametrize(("group_count", "group_size"), [(2, 200), (60, 30)])
def test_group_by_fits_group_specific_relations(method, group_count, group_size):
    frame, y_true = build_store_frame(group_count, group_size)
    grouped = imf.impute(frame, method, group_by="store_id", effort="low")
    assert compute_rmse(grouped, frame, y_true) < 0.3 * compute_rmse(
        imf.impute(frame, "mean"), frame, y_true
    )


@pytest.mark.parametrize(
    "method", ["mean", "median", "mode", "random", "knn", *mark_slow(*SUPERVISED_METHODS[1:])]
)
def test_group_by_fits_large_group_separately(method):
    frame, _ = build_store_frame(3, 60)
    in_group = frame["store_id"] == 1
    grouped = imf.impute(frame, method, group_by="store_id", effort="low")[in_group]
    separate = imf.impute(frame[in_group], method, effort="low")
    pd.testing.assert_frame_equal(grouped, separate)


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_group_by_baselines_match_pandas(statistic):
    frame, _ = build_store_frame(300, 6)
    frame["region"] = np.where(np.arange(len(frame)) % 2, "north", "south")
    groups = frame.groupby(["store_id", "region"])["y"]
    expected = frame["y"].fillna(groups.transform(statistic)).fillna(frame["y"].agg(statistic))
    filled = imf.impute(frame, statistic, group_by=["store_id", "region"])
    np.testing.assert_allclose(filled["y"], expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_group_by_knn_is_exact_for_any_group_size(seed):
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.r_[np.zeros(270), np.ones(30), 2 + np.arange(4500) % 90])
    frame = pd.DataFrame(rng.integers(6, size=(len(group), 3)) * 1.0, columns=list("abc"))
    frame = frame.mask(rng.random(frame.shape) < 0.1).assign(g=group)
    knn = imf.KNN(k=3, scale="none", weights=("uniform", "distance")[seed % 2])
    result = imf.Imputer(knn, group_by="g", scoring={"enabled": False}).run(frame)
    for code in (0, 1, 2, 57):
        rows = frame[(group == code)]
        usable = rows[list("abc")].notna().any(axis=1)
        separate = imf.impute(rows.drop(columns="g"), knn)[usable]
        pd.testing.assert_frame_equal(result.frame.loc[separate.index, list("abc")], separate)


@pytest.mark.parametrize("method", ["knn", "linear", *mark_slow("auto")])
def test_group_by_falls_back_for_small_unseen_and_missing_groups(method):
    frame, _ = build_store_frame(2, 50)
    frame.loc[len(frame)] = [7, 0.0, 1.0]
    batch = pd.DataFrame({"store_id": [0, 7, 99, None], "x": 0.5, "y": np.nan})
    result = imf.Imputer(method, group_by="store_id", effort="low").fit(frame).run(batch)
    cells = result.cells[result.cells["column"] == "y"]
    count = 2 if method == "auto" else 3  # `auto` uses a group of any size
    assert cells["fallback"].fillna("").tolist() == [""] * (4 - count) + ["whole table"] * count
    assert result.report.column("y").fallbacks == {"whole table": count}
    ungrouped = imf.Imputer(method, effort="low").fit(frame).transform(batch)
    assert result.frame["y"][-count:].tolist() == ungrouped["y"][-count:].tolist()


@pytest.mark.parametrize("method", ["tree", *mark_slow("auto")])
@pytest.mark.parametrize("group_count", [2, 40])
def test_group_by_preserves_group_constant_category(method, group_count):
    frame, _ = build_store_frame(group_count, 20)
    region = pd.Series([f"r{store % 9}" for store in frame["store_id"]])
    frame = frame.assign(region=region.mask(frame.pop("y").isna()))
    assert imf.impute(frame, method, group_by="store_id")["region"].equals(region)


def test_group_by_matches_keys_across_dtypes(make_frame):
    imputer = imf.Imputer("mean", group_by="shop_id").fit(make_frame(shop_id=[7, 8], y=[1.0, 9.0]))
    for keys in ([8, 7], [8.0, 7.0], ["8", "7"]):
        assert imputer.transform(make_frame(shop_id=keys, y=[np.nan] * 2))["y"].to_list() == [9, 1]


def test_group_by_scores_match_true_error():
    frame, y_true = build_store_frame(80, 25)
    result = imf.Imputer("linear", group_by="store_id").run(frame)
    reported = result.report.column("y").scores.metrics["rmse"].value
    assert 0.5 < reported / np.hypot(compute_rmse(result.frame, frame, y_true), 0.1) < 2


def test_group_by_matches_dates_across_dtypes():
    days = [date(2024, 1, 1), date(2024, 1, 2)]
    imputer = imf.Imputer("mean", group_by="day").fit(pd.DataFrame({"day": days, "y": [1.0, 9.0]}))
    for batch in (pl.DataFrame({"day": days}), pl.DataFrame({"day": map(str, days)})):
        assert imputer.transform(batch.with_columns(y=np.nan))["y"].to_list() == [1, 9]

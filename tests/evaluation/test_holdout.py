"""Holdout sets must not leak their targets."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.progress import use_progress_callback


def build_joined_orders():
    rng = np.random.default_rng(0)
    customers = pd.DataFrame(rng.normal(size=(400, 3)), columns=["income", "age", "tenure"])
    customers["income"] += customers["age"]
    customer_indices = rng.integers(400, size=2000)
    complete = (
        customers.iloc[customer_indices].reset_index(drop=True).assign(amount=rng.normal(size=2000))
    )
    return complete, customer_indices < 150


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["auto", "forest", imf.KNN(k="auto", weights="distance")])
def test_holdout_masks_duplicate_rows(strategy):
    complete, missing = build_joined_orders()
    result = imf.Imputer(strategy).run(complete.assign(income=complete["income"].mask(missing)))
    actual = imf.metrics.rmse(complete["income"][missing], result.frame["income"][missing])
    assert actual < 0.9 * complete["income"][missing].std()
    assert result.report.column("income").scores.metrics["rmse"].value == pytest.approx(actual, 0.2)


def test_holdout_masks_duplicates_of_complete_training_table():
    complete, is_new = build_joined_orders()
    imputer = imf.Imputer(imf.KNN(weights="distance")).fit(complete[~is_new])
    scores = imputer.run(complete[is_new].assign(income=np.nan)).report.column("income").scores
    assert scores.metrics["rmse"].value > 0.9


@pytest.mark.slow
def test_holdout_keeps_duplicates_if_missing_cells_have_them():
    complete, _ = build_joined_orders()
    missing = np.random.default_rng(1).random(len(complete)) < 0.1
    result = imf.Imputer().run(complete.assign(income=complete["income"].mask(missing)))
    assert imf.metrics.rmse(complete["income"][missing], result.frame["income"][missing]) < 0.4
    assert result.report.column("income").scores.metrics["rmse"].value < 0.5


def test_holdout_reports_out_of_support_fraction():
    rng = np.random.default_rng(0)
    age, drinks = rng.uniform(0, 80, 2000), rng.poisson(3, 2000) * 1.0
    frame = pd.DataFrame({"age": age, "adults": drinks, "anyone": drinks + rng.normal(size=2000)})
    frame.loc[age < 18, "adults"] = frame.loc[rng.random(2000) < 0.2, "anyone"] = np.nan
    report = imf.Imputer("knn").run(frame).report
    assert report.column("adults").scores.unlike > 0.8
    assert report.column("anyone").scores.unlike < 0.05


@pytest.mark.slow
def test_holdout_scores_withheld_rows_without_refit():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(40_000, 2)), ["x", "y"])
    frame = frame.with_columns(y=pl.when(pl.int_range(pl.len()) % 10 > 0).then("y"))
    overfitted, stages = imf.Tree(min_samples_leaf=2), []
    with use_progress_callback(lambda activity, *_: stages.append(activity)):
        result = imf.Imputer(overfitted, effort="low").run(frame)
    assert "Refitting for scores" not in stages
    assert result.report.column("y").scores.metrics["r2"].value < 0
    assert result.frame.equals(imf.impute(frame, overfitted, effort="low"))

"""Scores and fills where whole entities or runs are missing, and on later batches."""

import numpy as np
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.meta_estimators.table_estimator import TableEstimator
from imputeflow.report.ratings import Grade, rate_column


def build_panel(seed=0, entity_count=200):
    rng = np.random.default_rng(seed)
    entities = rng.permutation(np.repeat(np.arange(entity_count), 8))
    age, weight, level = rng.normal(size=(3, entity_count))[:, entities]
    y = age + 3 * level + rng.normal(0, 0.3, len(entities))
    return pl.DataFrame({"patient_id": entities, "age": age, "weight": weight, "y": y})


def build_series(seed=0, row_count=3000):
    rng = np.random.default_rng(seed)
    noise = np.convolve(rng.normal(size=row_count + 39), np.ones(40), "valid")
    hours = np.datetime64("2026-01-01T00", "us") + np.arange(row_count) * np.timedelta64(1, "h")
    x = rng.normal(size=row_count)
    return pl.DataFrame({"time": hours, "x": x, "y": x + noise})


def build_regression(slope, seed, row_count=1200):
    x, z, noise = np.random.default_rng(seed).normal(size=(3, row_count))
    return pl.DataFrame({"x": x, "z": z, "y": slope * x + 0.3 * noise})


def mask_target(complete, mask):
    return complete.with_columns(complete["y"].set(pl.Series(mask), None))


def measure_errors(imputer, complete, mask):
    """Return the scores of `y`, its true RMSE, that of the mean, and the interval coverage."""
    result = imputer.run(mask_target(complete, mask), interval=0.9)
    y_true = complete["y"].filter(mask)
    return (
        result.report.column("y").scores,
        imf.metrics.rmse(y_true, result.frame["y"].filter(mask)),
        np.sqrt(((y_true - complete["y"].filter(~mask).mean()) ** 2).mean()),
        y_true.is_between(result.cells["lower"], result.cells["upper"]).mean(),
    )


@pytest.mark.slow
@pytest.mark.parametrize("key", ["none", "one column", "two columns", "group_by", "order_by"])
def test_entities_without_values_are_scored_and_tuned_as_entities(key):
    complete, settings = build_panel(), {}
    mask = (complete["patient_id"] % 5 == 0).to_numpy()
    if key == "none":
        complete = complete.drop("patient_id")
    elif key == "two columns":
        number = pl.col("patient_id")
        complete = complete.select(
            store=number // 14, product=number % 14, x=pl.int_range(pl.len()), y="y"
        )
    elif key != "one column":
        settings["group_by"] = "patient_id"
        complete = complete.with_columns(visit=pl.int_range(pl.len()).over("patient_id"))
    if key == "order_by":
        settings["order_by"] = "visit"
    imputer = imf.Imputer(effort="low", **settings)
    scores, true_rmse, mean_rmse, coverage = measure_errors(imputer, complete, mask)
    assert scores.masked == "entities"
    assert 0.75 < scores.error.value / true_rmse < 1.33
    assert true_rmse < 1.05 * mean_rmse
    assert coverage > 0.8


@pytest.mark.slow
def test_outages_in_shuffled_rows_are_scored_as_runs_and_suggest_order_by():
    complete = build_series()
    order = np.random.default_rng(0).permutation(complete.height)
    mask = (np.arange(complete.height) // 50 % 4 == 1)[order]
    scores, true_rmse, mean_rmse, _ = measure_errors(
        imf.Imputer(effort="low"), complete[order], mask
    )
    assert (scores.masked, scores.suggestion) == ("runs", "order_by: time")
    assert 0.75 < scores.error.value / true_rmse < 1.33
    assert true_rmse < 1.1 * mean_rmse


def test_randomly_missing_cells_are_masked_one_by_one():
    complete = build_panel()
    mask = np.random.default_rng(1).random(complete.height) < 0.2
    scores = imf.Imputer("linear").run(mask_target(complete, mask)).report.column("y").scores
    assert (scores.masked, scores.source) == ("cells", "fit")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_later_batch_with_a_changed_relation_is_scored_on_its_own_cells(is_loaded, tmp_path):
    imputer = imf.Imputer("linear").fit(build_regression(2, seed=0))
    if is_loaded:
        imputer.save(tmp_path / "model.imf")
        imputer = imf.Imputer.load(tmp_path / "model.imf")
    complete = build_regression(-2, seed=1)
    mask = np.arange(complete.height) % 4 == 0
    scores, true_rmse, _, coverage = measure_errors(imputer, complete, mask)
    assert scores.source == "batch"
    assert scores.error.value == pytest.approx(true_rmse, rel=0.1)
    assert 0.85 < coverage < 0.95

    report = imputer.run(mask_target(complete, mask).head(12)).report
    assert report.column("y").scores.source == "stored"
    assert "Stored scores for" in report.to_markdown()


def test_training_rows_in_a_later_batch_are_not_scored():
    history, new_rows = build_regression(0, seed=0), build_regression(0, seed=1, row_count=200)
    imputer = imf.Imputer(imf.KNN(k=1)).fit(history)
    batch = pl.concat([history, mask_target(new_rows, np.arange(200) % 4 == 0)])
    scores = imputer.run(batch).report.column("y").scores
    assert (scores.source, scores.cells) == ("batch", 150)
    assert scores.metrics["r2"].value < 0


def test_rating_compares_with_interpolation_along_time():
    complete = build_series().with_columns(y=pl.col("y").abs().cum_sum())
    frame = mask_target(complete, np.arange(complete.height) % 7 == 3)
    column = imf.Imputer("forward", order_by="time").run(frame).report.column("y")
    assert column.scores.skill > 0.9
    assert rate_column(column) == (Grade.WORSE, "worse than interpolation")


@pytest.mark.slow
def test_auto_is_scored_without_a_refit(monkeypatch):
    fit, calls = TableEstimator.fit, []
    monkeypatch.setattr(TableEstimator, "fit", lambda *args: calls.append(1) or fit(*args))
    complete = build_regression(2, seed=0, row_count=2000)
    mask = np.arange(complete.height) % 4 == 0
    scores, true_rmse, _, _ = measure_errors(imf.Imputer(effort="low"), complete, mask)
    assert len(calls) == 1
    assert scores.error.value == pytest.approx(true_rmse, rel=0.1)


def test_missingness_that_depends_on_a_label_is_no_run():
    rng = np.random.default_rng(0)
    frame = build_regression(2, seed=0).with_columns(label=rng.choice(["a", "b", "c"], 1200))
    frame = mask_target(frame, rng.random(1200) < np.where(frame["label"] == "a", 0.85, 0.05))
    frame = frame.with_columns(frame["label"].set(pl.Series(rng.random(1200) < 0.2), None))
    report = imf.Imputer("linear").run(frame).report
    assert [report.column(name).scores.masked for name in ("y", "label")] == ["cells"] * 2

"""Supervised methods with `order_by` and `past_only`."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from imputeflow.core.boundary_rows import select_boundary_rows
from imputeflow.core.fitted_imputer import fit_imputer
from imputeflow.core.functional import build_settings
from tests.marks import mark_slow

SUPERVISED_METHODS = ["knn", "adaptive_knn", "tree", "forest", "boosting", "linear", "auto"]
START = datetime(2025, 3, 1)


def build_times(*counts):
    return [START + timedelta(hours=count) for count in counts]


def build_sensor_frame(row_count=1500, gap_length=1, seed=0, sensor_count=1):
    """A drifting level with a daily cycle, and an uninformative second column."""
    rng = np.random.default_rng(seed)
    y_true = rng.normal(0, 0.3, row_count).cumsum() + np.sin(np.arange(row_count) * np.pi / 12)
    missing_mask = np.zeros(row_count, bool)
    for start in rng.integers(row_count, size=row_count // gap_length // 8):
        missing_mask[start : start + gap_length] = True
    frame = pl.DataFrame({
        "at": build_times(*range(row_count)),
        "sensor_id": np.arange(row_count) % sensor_count,
        "x": rng.normal(size=row_count),
        "y": np.where(missing_mask, np.nan, y_true),
    })  # fmt: skip
    return frame.fill_nan(None), y_true, missing_mask


@pytest.mark.slow
@pytest.mark.parametrize("method", SUPERVISED_METHODS)
def test_time_features_improve_every_supervised_method(method):
    frame, y_true, missing_mask = build_sensor_frame()
    shuffled = np.random.default_rng(1).permutation(len(frame))
    filled = imf.impute(frame[shuffled], method, order_by="at", effort="low").sort("at")
    # The best possible is about 0.23, and the mean gives over 3.
    assert imf.metrics.rmse(y_true[missing_mask], filled["y"].to_numpy()[missing_mask]) < 0.5


@pytest.mark.slow
def test_calendar_features_bridge_long_gap():
    hour_indices = np.arange(24 * 42)
    y_true = (
        5.0
        * (hour_indices % 24 >= 9)
        * (hour_indices % 24 < 18)
        * ((hour_indices // 24 + 5) % 7 < 5)
    )
    missing_mask = (hour_indices >= 24 * 20) & (hour_indices < 24 * 24)
    frame = pl.DataFrame(
        {"at": build_times(*hour_indices.tolist()), "y": np.where(missing_mask, np.nan, y_true)}
    )
    filled = imf.impute(frame, order_by="at")["y"].to_numpy()
    assert imf.metrics.rmse(y_true[missing_mask], filled[missing_mask]) < 0.25 * y_true.std()


@pytest.mark.parametrize("method", ["knn", *mark_slow("tree", "auto")])
def test_time_series_estimator_extrapolates_beyond_training_range(method):
    y_true = np.random.default_rng(0).uniform(5, 15, 900).cumsum()
    frame = pl.DataFrame({"t": range(900), "y": np.where(np.arange(900) % 7 == 3, np.nan, y_true)})
    imputer = imf.Imputer(method, order_by="t", effort="low", infer_constraints=False)
    result = imputer.fit(frame[:400]).run(frame[600:])
    assert np.abs(result.frame["y"].to_numpy() - y_true[600:]).max() < 15  # one step
    assert set(result.cells["fallback"]) == {"nearby rows"}


@pytest.mark.parametrize("method", ["mean", "forward", "knn", *mark_slow("linear", "auto")])
def test_past_only_ignores_later_rows(method):
    frame, _, _ = build_sensor_frame(300, sensor_count=2)
    later = pl.int_range(300) >= 170
    changed = frame.with_columns(
        pl.when(later).then(pl.col("x", "y") * -7).otherwise(pl.col("x", "y"))
    )
    settings = {"order_by": "at", "group_by": "sensor_id", "past_only": True, "effort": "low"}
    fills = [imf.impute(table, method, **settings)[:170] for table in (frame, changed, frame[:170])]
    assert fills[0]["y"][10:].null_count() == 0
    for other in fills[1:]:
        assert_frame_equal(fills[0], other, check_exact=True)


@pytest.mark.parametrize("method", ["interpolate", "knn", *mark_slow("auto")])
def test_select_boundary_rows_makes_fills_independent_of_batching(method):
    frame, _, _ = build_sensor_frame(900, gap_length=5, sensor_count=2)
    settings = {"strategy": method, "order_by": "at", "group_by": "sensor_id", "effort": "low"}
    imputer = fit_imputer(frame, build_settings(settings)).imputer
    before, after = (
        select_boundary_rows(imputer, frame[:400]),
        select_boundary_rows(imputer, frame[470:]),
    )
    assert len(before) < 300
    result = imputer.transform_batch(imputer.encode_frame(frame[400:470], 400), before, after)
    assert_frame_equal(result.frame, imputer.transform(frame)[400:470], check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["interpolate", "auto"])
@pytest.mark.parametrize("gap_length", [1, 40])
def test_scores_simulate_real_gap_lengths(method, gap_length):
    frame, y_true, missing_mask = build_sensor_frame(6000, gap_length)
    result = imf.Imputer(method, order_by="at", effort="low").run(frame)
    actual = imf.metrics.rmse(y_true[missing_mask], result.frame["y"].to_numpy()[missing_mask])
    # There are few long gaps, so their error is noisy. Masking single cells would give 0.35.
    assert 0.7 < result.report.column("y").scores.metrics["rmse"].value / actual < 1.6


@pytest.mark.slow
def test_precomputed_scores_depend_on_gap_length(tmp_path):
    frame, _, _ = build_sensor_frame(3000)
    imf.Imputer("interpolate", order_by="at").fit(frame[:2000]).save(tmp_path / "m")
    batches = frame[2000:], build_sensor_frame(3000, gap_length=60)[0][2000:]
    reports = (imf.Imputer.load(tmp_path / "m").run(batch).report for batch in batches)
    short_rmse, long_rmse = (report.column("y").scores.metrics["rmse"].value for report in reports)
    assert long_rmse > 3 * short_rmse

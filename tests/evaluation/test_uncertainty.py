"""Prediction intervals and category probabilities."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from tests.evaluation.synthetic_data import build_heteroscedastic_frame
from tests.marks import mark_slow


@pytest.mark.parametrize("method", ["mean", "knn", *mark_slow("auto")])
def test_intervals_and_probabilities_are_calibrated(method):
    complete, frame = build_heteroscedastic_frame()
    cells = imf.Imputer(method, effort="low").run(frame, interval=0.9).cells
    numeric_cells, categorical_cells = cells.filter(column="y"), cells.filter(column="side")
    is_covered = complete["y"][numeric_cells["row"]].is_between(
        numeric_cells["lower"], numeric_cells["upper"]
    )
    assert 0.85 < is_covered.mean() < 0.95
    is_correct = complete["side"][categorical_cells["row"]] == categorical_cells["value"]
    assert categorical_cells["probability"].mean() == pytest.approx(is_correct.mean(), abs=0.07)
    if method != "mean":
        width, x = (
            numeric_cells["upper"] - numeric_cells["lower"],
            complete["x"][numeric_cells["row"]],
        )
        assert width.filter(x > 3).mean() > 2 * width.filter(x < 1).mean()
        assert is_correct.filter(categorical_cells["probability"] > 0.85).mean() > 0.85


def test_intervals_are_independent_of_batch_and_saving(tmp_path):
    _, frame = build_heteroscedastic_frame(500)
    imputer = imf.Imputer("linear", columns={"y": {"max": 9}}).fit(frame)
    imputer.save(tmp_path / "m")
    all_cells = imputer.run(frame, interval=0.8).cells
    subset = imf.Imputer.load(tmp_path / "m").run(frame[:40], interval=0.8).cells
    assert_frame_equal(subset, all_cells.filter(pl.col("row") < 40), check_exact=True)
    assert all_cells["upper"].max() == 9


@pytest.mark.parametrize(
    ("interval", "scoring", "message"), [(90, True, "interval=0.9"), (0.9, False, "turned off")]
)
def test_run_rejects_invalid_interval(interval, scoring, message):
    with pytest.raises(imf.ConfigError, match=message):
        imf.Imputer("mean", scoring={"enabled": scoring}).run(
            build_heteroscedastic_frame(50)[1], interval=interval
        )

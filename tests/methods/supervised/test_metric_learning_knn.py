"""Rows beyond the limit on training rows become donors only if that reduces the error."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.config.compute_budget import COMPUTE_BUDGETS

ROW_COUNT = 20_000
MAX_TRAINING_ROWS = 1500
MISSING_MASK = np.arange(ROW_COUNT) % 40 == 0


def make_frame(noise_scale):
    """Return a frame and its true `y`, which has a high-frequency term unless it has noise."""
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-3, 3, (2, ROW_COUNT))
    high_frequency_term = np.sin(4 * a) * np.cos(4 * b) * (noise_scale == 0)
    y = high_frequency_term + a + noise_scale * rng.normal(size=ROW_COUNT)
    b[~MISSING_MASK & (rng.random(ROW_COUNT) < 0.05)] = np.nan
    frame = pl.DataFrame({"a": a, "b": b, "y": np.where(MISSING_MASK, np.nan, y)})
    return frame.fill_nan(None), y


@pytest.fixture
def fit_imputer(monkeypatch):
    def fit_with_budget(frame, method, *, allows_extra_donors):
        budget = replace(
            COMPUTE_BUDGETS["low"],
            max_training_rows=MAX_TRAINING_ROWS,
            max_donor_cells=10**6 if allows_extra_donors else 0,
        )
        monkeypatch.setitem(COMPUTE_BUDGETS, "low", budget)
        return imf.Imputer(method, effort="low", scoring={"enabled": False}).fit(frame)

    return fit_with_budget


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "adaptive_knn"])
def test_extra_donors_reduce_error_and_are_saved(fit_imputer, method, tmp_path):
    frame, y = make_frame(noise_scale=0)

    def compute_rmse(imputer):
        fills = imputer.transform(frame)["y"].to_numpy()
        return imf.metrics.rmse(y[MISSING_MASK], fills[MISSING_MASK])

    limited = fit_imputer(frame, method, allows_extra_donors=False)
    extended = fit_imputer(frame, method, allows_extra_donors=True)
    assert compute_rmse(extended) < 0.5 * compute_rmse(limited)

    extended.save(tmp_path / "model.imf")
    loaded = imf.Imputer.load(tmp_path / "model.imf")
    assert loaded.transform(frame).equals(extended.transform(frame))


def test_explain_predictions_returns_table_indices_of_extra_donors(fit_imputer):
    frame, _ = make_frame(noise_scale=0)
    imputer = fit_imputer(frame, "adaptive_knn", allows_extra_donors=True)
    cell_log = imputer.run(frame, explain=True).cells.filter(pl.col("column") == "y")
    query_values = frame["a"].gather(cell_log["row"])
    donor_values = frame["a"].gather(cell_log["donors"].list.first())
    assert (query_values - donor_values).abs().median() < 0.04


@pytest.mark.filterwarnings("error")
def test_extra_donors_are_skipped_for_exactly_predicted_category(fit_imputer):
    size = np.arange(ROW_COUNT) % 3 + np.random.default_rng(0).random(ROW_COUNT) / 100
    category = pl.Series(np.array(["S", "M", "L"])[size.astype(int)])
    frame = pl.DataFrame({"size": size, "category": category.set(pl.Series(MISSING_MASK), None)})

    def get_cell_log(allows_extra_donors):
        imputer = fit_imputer(frame, "adaptive_knn", allows_extra_donors=allows_extra_donors)
        return imputer.run(frame, explain=True).cells

    assert get_cell_log(allows_extra_donors=True).equals(get_cell_log(allows_extra_donors=False))


@pytest.mark.slow
def test_extra_donors_are_skipped_for_noisy_target(fit_imputer):
    frame, _ = make_frame(noise_scale=1)
    expected = fit_imputer(frame, "auto", allows_extra_donors=False).transform(frame)
    filled = fit_imputer(frame, "auto", allows_extra_donors=True).transform(frame)
    assert filled["y"].equals(expected["y"])

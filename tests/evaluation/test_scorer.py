"""Reported errors against true errors, on tables whose masked values are known."""

import numpy as np
import pandas as pd
import pytest

import imputeflow as imf

ROW_COUNT = 6000


def build_correlated_frame(seed=0):
    """Noise grows with the first column, so it matters which rows have missing values."""
    rng = np.random.default_rng(seed)
    noise_scale, latent = rng.uniform(size=ROW_COUNT), rng.normal(size=ROW_COUNT)
    others = latent[:, None] + rng.normal(size=(ROW_COUNT, 6)) * (0.1 + noise_scale[:, None])
    return pd.DataFrame(np.column_stack([noise_scale, others])), rng


def mask_at_random(complete, rng):
    return rng.random(complete.shape) < 0.3


def mask_jointly(complete, rng):
    return (rng.random((ROW_COUNT, 1)) < 0.25) & (np.arange(7) > 1)


def mask_by_noise_scale(complete, rng):
    return (rng.random(complete.shape) < 0.6 * complete[[0]].to_numpy() ** 2) & (np.arange(7) > 0)


def compute_rmse_ratios(result, complete, missing_mask):
    return [
        result.report.column(column).scores.metrics["rmse"].value
        / imf.metrics.rmse(
            complete[column][missing_mask[:, column]], result.frame[column][missing_mask[:, column]]
        )
        for column in complete
        if missing_mask[:, column].any()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["knn", "linear"])
@pytest.mark.parametrize("missing", [mask_at_random, mask_jointly, mask_by_noise_scale])
def test_reported_rmse_matches_true_rmse(missing, method):
    complete, rng = build_correlated_frame()
    missing_mask = missing(complete, rng)
    ratios = compute_rmse_ratios(
        imf.Imputer(method).run(complete.mask(missing_mask)), complete, missing_mask
    )
    assert np.median(ratios) == pytest.approx(1, abs=0.07)


@pytest.mark.slow
def test_scores_follow_batch_missingness_before_and_after_saving(tmp_path):
    (history, _), (complete, rng) = build_correlated_frame(), build_correlated_frame(1)
    imputer = imf.Imputer("linear").fit(history)
    imputer.save(tmp_path / "model.imf")
    missing_mask = rng.random(complete.shape) < 0.5
    for model in (imputer, imf.Imputer.load(tmp_path / "model.imf")):
        ratios = compute_rmse_ratios(model.run(complete.mask(missing_mask)), complete, missing_mask)
        assert np.median(ratios) == pytest.approx(1, abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize(
    "strategy", ["auto", "adaptive_knn", imf.KNN(k="auto", weights="distance")]
)
def test_scores_show_no_skill_on_noise(strategy):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(400, 5)))
    imputer = imf.Imputer(strategy, effort="low").fit(noise)
    # The batch repeats the fitted rows, which would expose any leakage.
    report = imputer.run(noise.mask(rng.random(noise.shape) < 0.2)).report
    assert max(column.scores.metrics["r2"].value for column in report.columns) < 0.02


def test_scoring_folds_score_each_observed_cell_once():
    complete, rng = build_correlated_frame()
    masked = complete.mask(mask_at_random(complete, rng))
    small_scores, large_scores = (
        imf.Imputer("knn", scoring={"folds": 3}).run(masked[:rows]).report.column(1).scores
        for rows in (200, 3000)
    )
    assert (small_scores.cells, large_scores.cells) == (
        masked[1][:200].count(),
        masked[1][:3000].count(),
    )
    assert (
        large_scores.metrics["rmse"].standard_error
        < small_scores.metrics["rmse"].standard_error / 2
    )


def test_bootstrap_standard_error_matches_theory():
    values = np.append(np.random.default_rng(0).normal(size=1000), np.nan)
    scores = imf.Imputer("mean").run(pd.DataFrame({"x": values})).report.column("x").scores
    assert scores.metrics["rmse"].standard_error == pytest.approx((2 * scores.cells) ** -0.5, 0.25)

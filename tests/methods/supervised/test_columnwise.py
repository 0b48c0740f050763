"""The accuracy of every `ColumnwiseModel`, and its robustness to degenerate tables."""

import numpy as np
import pandas as pd
import pytest

import imputeflow as imf
from tests.marks import mark_slow
from tests.methods.synthetic_data import compute_relative_error, make_nonlinear_frame, mask_cells

SUPERVISED_METHODS = ["adaptive_knn", "tree", "forest", "boosting", "linear", "auto"]
pytestmark = pytest.mark.filterwarnings("error")


def parametrize_methods(*quick_methods):
    """Run a test with every supervised method, marking all but `quick_methods` as slow."""
    slow_methods = [method for method in SUPERVISED_METHODS if method not in quick_methods]
    return pytest.mark.parametrize("method", [*quick_methods, *mark_slow(*slow_methods)])


def make_degenerate_frames():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    cauchy = rng.standard_cauchy(300)
    return {
        "three_rows": make_nonlinear_frame(3),
        "twenty_rows": make_nonlinear_frame(20),
        "more_columns_than_rows": pd.DataFrame(rng.normal(size=(25, 2)) @ rng.normal(size=(2, 70))),
        "collinear": pd.DataFrame({"x": x, "copy": x, "affine": 2 * x + 1, "constant": 5.0}),
        "heavy_tails": pd.DataFrame({"x": x, "cauchy": cauchy, "cube": cauchy**3, "y": x * 2}),
        "one_outlier": pd.DataFrame({"x": np.append(x[1:], 1e120), "y": np.append(x[1:], 0)}),
        "infinities": pd.DataFrame({"x": np.where(x > 1.5, np.inf, x), "y": x * 1e-30}),
        "rare_categories": pd.DataFrame({"x": x, "y": ["once", "one", *["usual"] * 298]}),
        "many_categories": pd.DataFrame({"x": x, "y": pd.Categorical(x.argsort().argsort() // 3)}),
        "disjoint": pd.DataFrame(
            {"x": np.where(x > 0, x, np.nan), "y": np.where(x < 0, x, np.nan)}
        ),
    }


DEGENERATE_FRAMES = make_degenerate_frames()
SLOW_FRAME_NAMES = ["more_columns_than_rows"]
QUICK_FRAME_NAMES = [name for name in DEGENERATE_FRAMES if name not in SLOW_FRAME_NAMES]


@pytest.mark.parametrize(
    ("method", "max_error"),
    [("adaptive_knn", 0.2), ("tree", 0.35), ("forest", 0.25), ("boosting", 0.2), ("auto", 0.15)],
)
def test_columnwise_model_recovers_nonlinear_relation(method, max_error):
    complete = make_nonlinear_frame()
    masked = mask_cells(complete, columns=["y"])
    assert compute_relative_error(complete, masked, imf.impute(masked, method)) < max_error


@pytest.mark.parametrize("method", SUPERVISED_METHODS)
def test_columnwise_model_recovers_categories(method):
    complete = make_nonlinear_frame()
    masked = mask_cells(complete, columns=["level"])
    error = compute_relative_error(complete, masked, imf.impute(masked, method), "level")
    assert error < (0.5 if method == "linear" else 0.25)


@parametrize_methods("adaptive_knn", "linear")
def test_augmented_estimator_uses_proxy_of_predictor_that_was_complete_in_fit(method):
    complete = make_nonlinear_frame(1500)[["a", "a_proxy", "noise"]]
    complete = complete.assign(y=3 * complete["a"])
    training_frame, batch = complete[:1000], complete[1000:]
    filled = imf.Imputer(method).fit(training_frame).transform(batch.assign(a=np.nan, y=np.nan))
    assert imf.metrics.r2(batch["y"], filled["y"]) > 0.95


@parametrize_methods("linear")
@pytest.mark.parametrize("frame_name", [*QUICK_FRAME_NAMES, *mark_slow(*SLOW_FRAME_NAMES)])
def test_columnwise_model_fills_degenerate_frame_with_plausible_values(method, frame_name):
    complete = DEGENERATE_FRAMES[frame_name]
    masked = pd.concat([complete[:2], mask_cells(complete[2:])])
    filled = imf.impute(masked, method, effort="low", infer_constraints=False)
    assert filled.notna().all(axis=None)
    for name in complete:
        fills = filled[name][masked[name].isna()]
        observed = masked[name].replace(np.inf, np.nan).dropna()
        if observed.dtype.kind == "f":
            margin = np.ptp(observed) * (5 if method == "linear" else 0.51)
            assert fills.between(observed.min() - margin, observed.max() + margin).all()
        else:
            assert fills.isin(observed).all()


@parametrize_methods("adaptive_knn", "tree", "linear")
@pytest.mark.parametrize("column", ["a", "y"])
def test_columnwise_model_is_robust_to_one_outlier(method, column):
    complete = make_nonlinear_frame(800)[["a", "b"]]
    complete = complete.assign(y=complete["a"] + complete["b"])
    masked = mask_cells(complete, columns=["y"])
    with_outlier = masked.copy()
    with_outlier.loc[masked["y"].first_valid_index(), column] = 1e12
    error = compute_relative_error(complete, masked, imf.impute(with_outlier, method))
    assert error < (0.8 if method == "linear" else 0.4)


@parametrize_methods("linear")
def test_columnwise_model_fills_rows_with_unseen_category_or_no_values(method):
    training_frame = make_nonlinear_frame(300)
    batch = training_frame[:2].assign(group=["new", None], y=np.nan)
    batch.loc[1] = np.nan
    filled = imf.Imputer(method, effort="low").fit(training_frame).transform(batch)
    assert filled.notna().all(axis=None)
    assert filled["y"].between(training_frame["y"].min(), training_frame["y"].max()).all()


@pytest.mark.parametrize("method", ["auto", "adaptive_knn", "tree"])
def test_columnwise_model_predicts_rare_large_values_that_follow_a_pattern(method):
    rng = np.random.default_rng(0)
    claims = pd.DataFrame({"x": rng.normal(size=1000), "y": rng.random(1000)})
    claims.loc[:4] = [9, 30_000]
    claims.loc[5] = [9, np.nan]
    assert imf.impute(claims, method)["y"][5] > 20_000


@parametrize_methods("boosting", "linear")
@pytest.mark.parametrize("column", ["y", "level"])
def test_columnwise_model_handles_predictor_that_is_missing_only_with_target(method, column):
    frame = make_nonlinear_frame(400)
    frame.loc[:9, [column, "b"]] = np.nan
    assert imf.impute(frame, method, effort="low").notna().all(axis=None)

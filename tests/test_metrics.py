"""`imputeflow.metrics` against worked examples and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

import imputeflow as imf


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        ("mse", ([1, 2], [1]), "same length"),
        ("mae", ([], []), "non-empty"),
        ("r2", (["a"], [1]), "numbers"),
        ("rmse", ([1, None], [1, 2]), "actual has a missing value at index 1"),
        ("accuracy", (["a", "b"], ["a", None]), "predicted has a missing value at index 1"),
        ("macro_f1", (pd.array(["a", None]), ["a", "b"]), "actual has a missing value at index 1"),
        ("mse", ([1, 2], [1, 2], [1]), r"weights must have shape \(2,\), got \(1,\)"),
        ("mse", ([1, 2], [1, 2], ["a", "b"]), "weights must be numeric"),
        ("mae", ([1, 2], [1, 2], [-1, 2]), "non-negative .* from -1 to 2"),
        ("mae", ([1, 2], [1, 2], [1, np.inf]), "must be finite"),
        ("mse", ([[1, 2]], [[1, 2]]), "1-D"),
        ("macro_f1", ([1, 2], [1, 2], [0, 0]), "not all zero"),
    ],
)
def test_metrics_reject_invalid_arguments(metric, arguments, message):
    with pytest.raises(imf.DataError, match=message):
        getattr(imf.metrics, metric)(*arguments)


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 0.5, 1]])
def test_classification_metrics_match_scikit_learn(weights):
    actual, predicted = list("aabbc"), list("abbdc")
    accuracy = sklearn_metrics.accuracy_score(actual, predicted, sample_weight=weights)
    f1 = sklearn_metrics.f1_score(actual, predicted, average="macro", sample_weight=weights)
    assert imf.metrics.accuracy(actual, predicted, weights) == pytest.approx(accuracy)
    assert imf.metrics.macro_f1(actual, predicted, weights) == pytest.approx(f1)


@pytest.mark.parametrize(
    ("actual", "predicted", "expected"),
    [
        ([10, 15, 20, 25, 30], [12, 14, 18, 27, 28], (3.4, 1.8439, 1.8, 0.932)),
        ([5, 10, 15, 20], [7, 8, 16, 19], (2.5, 1.5811, 1.5, 0.92)),
        (
            [245, 312, 279, 308, 199, 219, 405, 324, 319, 255],
            [252, 273.9, 284.9, 304.1, 219, 268.4, 356.3, 367.3, 254.7, 284.9],
            (1366.607, 36.9676, 31.05, 0.5808),
        ),
    ],
)
def test_regression_metrics_match_worked_examples(make_frame, actual, predicted, expected):
    frame = make_frame(actual=actual, predicted=[float(value) for value in predicted])
    metric_functions = (imf.metrics.mse, imf.metrics.rmse, imf.metrics.mae, imf.metrics.r2)
    actual_values = [metric(frame["actual"], frame["predicted"]) for metric in metric_functions]
    assert actual_values == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("errors", "mae", "mse"),
    [([-3, -2, -1, 0, 1, 2, 3], 12 / 7, 4), ([-5, -1, -1, 0, 1, 1, 5], 2, 54 / 7)],
)
def test_mse_penalizes_large_errors_more_than_mae(errors, mae, mse):
    assert imf.metrics.mae([0] * 7, errors) == pytest.approx(mae)
    assert imf.metrics.mse([0] * 7, errors) == pytest.approx(mse)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("metric", "reference_metric"),
    [
        (imf.metrics.mse, sklearn_metrics.mean_squared_error),
        (imf.metrics.rmse, sklearn_metrics.root_mean_squared_error),
        (imf.metrics.mae, sklearn_metrics.mean_absolute_error),
        (imf.metrics.r2, sklearn_metrics.r2_score),
    ],
)
def test_regression_metrics_match_scikit_learn(metric, reference_metric, is_weighted):
    rng = np.random.default_rng(0)
    actual = rng.normal(size=50)
    predicted = actual + rng.normal(size=50)
    weights = rng.random(50) if is_weighted else None
    expected = reference_metric(actual, predicted, sample_weight=weights)
    assert metric(actual, predicted, weights) == pytest.approx(expected)


@pytest.mark.parametrize(("predicted", "expected"), [([3, 3], 1.0), ([3, 4], 0.0)])
def test_r2_of_constant_target_is_one_only_for_exact_predictions(predicted, expected):
    assert imf.metrics.r2([3, 3], predicted) == expected


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_r2_neither_underflows_nor_overflows(scale):
    actual = np.array([0, 0, 4, 4]) * scale
    predicted = np.array([1, 1, 3, 3]) * scale
    assert imf.metrics.r2(actual, predicted) == pytest.approx(0.75)


def test_macro_f1_accepts_categories_of_mixed_types():
    actual = np.array(["a", 1, 1], dtype=object)
    predicted = np.array(["a", 1, "a"], dtype=object)
    assert imf.metrics.macro_f1(actual, predicted) == pytest.approx(2 / 3)


def test_macro_f1_ignores_categories_with_zero_weight():
    assert imf.metrics.macro_f1([1, 2, 3], [1, 2, 4], weights=[1, 1, 0]) == 1

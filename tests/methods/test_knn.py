import numpy as np
import pandas as pd
import pytest

import imputeflow as imf
from benchmarks.reference import BruteForceKNN
from tests.kernels.synthetic_data import make_independent_frame


def test_knn_breaks_tied_vote_by_nearest_donor():
    frame = pd.DataFrame({"x": [9.0, 4, 3, 8, 5], "y": ["a", "b", "a", "b", None]})
    assert imf.impute(frame, imf.KNN(k=4))["y"].iloc[-1] == "b"


def test_knn_measures_ordinal_categories_by_rank():
    sizes = ["S", "M", "L", "XL"]
    frame = pd.DataFrame({"size": ["S", "L", "XL"], "price": [1.0, 3.0, None]})
    ordered_frame = frame.astype({"size": pd.CategoricalDtype(sizes, ordered=True)})
    assert imf.impute(frame, imf.KNN(k=1))["price"].iloc[-1] == 1
    assert imf.impute(ordered_frame, imf.KNN(k=1))["price"].iloc[-1] == 3
    filled = imf.impute(frame, imf.KNN(k=1), columns={"size": {"order": sizes}})
    assert filled["price"].iloc[-1] == 3


@pytest.mark.parametrize("is_categorical", [pytest.param(False, marks=pytest.mark.slow), True])
def test_knn_auto_k_minimizes_leave_one_out_error(is_categorical):
    rng = np.random.default_rng(3)
    x = rng.normal(size=90)
    y = np.sin(2 * x) + rng.normal(size=90) * 0.5
    table = np.column_stack([x, y > 0 if is_categorical else y])
    categorical_columns = [1] if is_categorical else []

    def compute_leave_one_out_error(k):
        predictions = []
        for row in range(len(table)):
            reference = BruteForceKNN(np.delete(table, row, 0), imf.KNN(k=k), categorical_columns)
            predictions.append(reference.impute_cell([x[row], np.nan], 1))
        return ((predictions - table[:, 1]) ** 2).sum()

    # Votes use only odd k.
    expected_k = min(range(1, 32, 2 if is_categorical else 1), key=compute_leave_one_out_error)
    frame = pd.DataFrame(np.vstack([table, [0, np.nan]]), columns=["x", "y"])
    columns = {"y": {"kind": "label" if is_categorical else "number"}}
    report = imf.Imputer(imf.KNN(k="auto"), columns=columns).run(frame).report
    assert report.column("y").detail == f"k={expected_k}"


def test_knn_rejects_invalid_settings():
    frame = make_independent_frame(1200, 3)
    with pytest.raises(imf.ConfigError, match="limit is 1000"):
        imf.impute(frame, imf.KNN(k=1100))
    with pytest.raises(imf.ConfigError, match="'nine'"):
        imf.impute(frame, imf.KNN(feature_weights={"nine": 2}))
    with pytest.raises(imf.ConfigError, match="minkowski"):
        imf.KNN(p=3)

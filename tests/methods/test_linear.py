import numpy as np
import pandas as pd
import pytest

import imputeflow as imf
from tests.methods.synthetic_data import mask_cells

pytestmark = pytest.mark.filterwarnings("error")


def make_sparse_linear_frame():
    """Return six predictors and `y`, which is 3 times the first and is missing where that is 2."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 6)))
    frame["y"] = 3 * frame[0]
    frame.loc[0, [0, "y"]] = 2.0, np.nan
    return frame


def test_linear_least_squares_extrapolates_polynomial_exactly():
    x = np.arange(1.0, 31)
    training_frame = pd.DataFrame({"x": x, "z": x % 7, "y": 2 * x**2 - x * (x % 7) + 1})
    batch = pd.DataFrame({"x": [100.0], "z": [3.0], "y": [np.nan]})
    imputer = imf.Imputer(imf.Linear(penalty="none", degree=2)).fit(training_frame)
    assert imputer.transform(batch)["y"][0] == pytest.approx(19_701)


def test_linear_lasso_drops_irrelevant_terms():
    result = imf.Imputer(imf.Linear(penalty="lasso", alpha=0.1)).run(make_sparse_linear_frame())
    assert result.report.column("y").detail == "lasso, 1 terms"


def test_linear_ridge_halves_coefficient_when_alpha_equals_row_count():
    filled = imf.impute(make_sparse_linear_frame(), imf.Linear(alpha=199))
    assert filled["y"][0] == pytest.approx(3, abs=0.4)


def test_linear_rejects_too_many_polynomial_terms():
    frame = mask_cells(pd.DataFrame(np.random.default_rng(0).normal(size=(50, 40))), 0.01)
    with pytest.raises(imf.ConfigError, match=r"degree=3 with 39 .* the limit is 2,500"):
        imf.impute(frame, imf.Linear(degree=3))

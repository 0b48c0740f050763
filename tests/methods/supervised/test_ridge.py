import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from imputeflow.methods.supervised.ridge import RIDGE_ALPHAS, fit_ridge

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("row_count", "term_count", "output_count"), [(200, 5, 1), (40, 25, 3), (12, 30, 2)]
)
def test_fit_ridge_matches_scikit_learn(row_count, term_count, output_count):
    rng = np.random.default_rng(row_count)
    design = rng.normal(size=(row_count, term_count)) + 3
    signal = design @ rng.normal(size=(term_count, output_count))
    targets = signal + 4 * rng.normal(size=(row_count, output_count))
    expected = RidgeCV(RIDGE_ALPHAS).fit(design, targets)
    coefficients, intercepts = fit_ridge(design, targets, RIDGE_ALPHAS)
    np.testing.assert_allclose(coefficients, np.atleast_2d(expected.coef_), atol=1e-6)
    np.testing.assert_allclose(intercepts, expected.intercept_, atol=1e-6)

"""The propensity model behind importance weights."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from imputeflow.resampling.reweighting import _fit_log_odds


@pytest.mark.parametrize(
    ("rows", "positive_count", "shift"), [(60, 20, 0.5), (3000, 10, 2), (3000, 900, 8)]
)
def test_fit_log_odds_matches_logistic_regression(rows, positive_count, shift):
    is_positive = np.arange(rows) < positive_count
    features = np.random.default_rng(rows).normal(size=(rows, 4)) + shift * is_positive[:, None]
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    expected = (
        LogisticRegression(C=0.1, tol=1e-9).fit(features, is_positive).decision_function(features)
    )
    np.testing.assert_allclose(_fit_log_odds(features, is_positive), expected, atol=0.01)

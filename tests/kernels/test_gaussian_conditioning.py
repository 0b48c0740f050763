import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from imputeflow.errors import ModelFileError
from imputeflow.kernels.gaussian_conditioning import condition_mixture

LOG_LIKELIHOOD_CUTOFF = 8


def compute_reference_moments(row, means, covariances):
    """Return each component's responsibility times the expected outer product of `[*row, 1]`."""
    is_observed = ~np.isnan(row)
    log_likelihoods = np.zeros(len(means))
    moments = []
    for component, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        observed_covariance = covariance[np.ix_(is_observed, is_observed)]
        slopes = np.linalg.solve(observed_covariance, covariance[is_observed]).T
        augmented_row = np.append(mean + slopes @ (row - mean)[is_observed], 1)
        moment = np.outer(augmented_row, augmented_row)
        moment[:-1, :-1] += covariance - slopes @ covariance[is_observed]
        moments.append(moment)
        if is_observed.any():
            marginal = multivariate_normal(mean[is_observed], observed_covariance)
            log_likelihoods[component] = marginal.logpdf(row[is_observed])
    log_likelihoods[log_likelihoods <= log_likelihoods.max() - LOG_LIKELIHOOD_CUTOFF] = -np.inf
    return softmax(log_likelihoods)[:, None, None] * moments


@pytest.mark.parametrize(
    ("component_count", "column_count"), [(1, 1), (1, 6), (3, 2), (4, 5), (2, 23)]
)
def test_condition_mixture_matches_covariance_formulas_in_any_batch(component_count, column_count):
    rng = np.random.default_rng(column_count)
    loadings = rng.normal(size=(component_count, column_count, column_count + 3))
    means = rng.normal(size=(component_count, column_count))
    covariances = loadings @ loadings.transpose(0, 2, 1) / column_count
    mixture = means, np.linalg.inv(covariances), -np.linalg.slogdet(covariances)[1] / 2
    rows = rng.normal(size=(70, column_count))
    rows[rng.random(rows.shape) < np.linspace(0, 1, len(rows))[:, None]] = np.nan

    moments = np.zeros((component_count, column_count + 1, column_count + 1))
    completed, variances = condition_mixture(rows, *mixture, moments)

    expected = np.array([compute_reference_moments(row, means, covariances) for row in rows])
    np.testing.assert_allclose(moments, expected.sum(axis=0), atol=1e-7)
    row_moments = expected.sum(axis=1)
    np.testing.assert_allclose(completed, row_moments[:, -1, :-1], atol=1e-8)
    second_moments = np.diagonal(row_moments, axis1=1, axis2=2)[:, :-1]
    np.testing.assert_allclose(variances, second_moments - completed**2, atol=1e-8)

    single_row_results = np.vstack([condition_mixture(row[None], *mixture)[0] for row in rows])
    np.testing.assert_array_equal(single_row_results, completed)


def test_condition_mixture_rejects_inconsistent_shapes():
    with pytest.raises(ModelFileError, match=r"precisions of shape \(1, 3, 3\)"):
        condition_mixture(np.ones((1, 2)), np.ones((1, 2)), np.ones((1, 3, 3)), np.ones(1))

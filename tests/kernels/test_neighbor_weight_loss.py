import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import huber

from imputeflow.kernels.neighbor_weight_loss import NeighborWeightLoss

HUBER_DELTA = 0.4


@pytest.mark.parametrize("is_categorical", [False, True])
@pytest.mark.parametrize("row_count", [1, 64, 150])
def test_compute_gradient_matches_finite_differences(row_count, is_categorical):
    rng = np.random.default_rng(row_count)
    shape = (row_count, 7)
    pair_features = np.exp(3 * rng.normal(size=(5, *shape))).astype(np.float32)
    comparisons = rng.random(shape) < 0.5 if is_categorical else rng.normal(size=shape)
    log_parameters = rng.normal(size=6) / 2

    def compute_averages(log_parameters):
        parameters = np.exp(log_parameters)
        weights = (1 + np.tensordot(parameters[:-1], pair_features, 1)) ** -parameters[-1]
        return (weights * comparisons).sum(axis=1) / weights.sum(axis=1)

    def compute_loss(log_parameters):
        averages = compute_averages(log_parameters)
        return (-np.log(averages + 0.05) if is_categorical else huber(HUBER_DELTA, averages)).sum()

    loss = NeighborWeightLoss(pair_features, comparisons, is_categorical)
    gradient, averages = loss.compute_gradient(np.exp(log_parameters), HUBER_DELTA)
    np.testing.assert_allclose(averages, compute_averages(log_parameters), atol=1e-4)
    expected_gradient = approx_fprime(log_parameters, compute_loss)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-3, atol=1e-3)

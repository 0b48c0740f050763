"""Ridge regression whose penalty is selected by leave-one-out cross-validation.

scikit-learn's `RidgeCV` gives the same result, but makes one pass over the rows per penalty.
"""

from collections.abc import Sequence

import numpy as np

from imputeflow.arrays import Floats

RIDGE_ALPHAS = tuple(np.logspace(-4, 5, 19).tolist())


def fit_ridge(design: Floats, targets: Floats, alphas: Sequence[float]) -> tuple[Floats, Floats]:
    """Fit a ridge regression with an unpenalized intercept and one alpha for all outputs.

    Parameters
    ----------
    design : ndarray of shape (row_count, term_count)
    targets : ndarray of shape (row_count, output_count)
    alphas : sequence of float
        The candidate L2 penalties.

    Returns
    -------
    coefficients : ndarray of shape (output_count, term_count)
    intercepts : ndarray of shape (output_count,)
    """
    design_means = design.mean(axis=0)
    target_means = targets.mean(axis=0)
    centered_design = design - design_means
    centered_targets = targets - target_means
    eigenvalues, eigenvectors = np.linalg.eigh(centered_design.T @ centered_design)
    components = centered_design @ eigenvectors
    inverse_eigenvalues = 1 / (eigenvalues.clip(0)[:, None] + alphas)  # one column per alpha
    projections = components.T @ centered_targets

    leverages = components**2 @ inverse_eigenvalues + 1 / len(design)
    errors = np.zeros(len(alphas))
    for y, projection in zip(centered_targets.T, projections.T, strict=True):
        residuals = y[:, None] - components @ (inverse_eigenvalues * projection[:, None])
        errors += ((residuals / (1 - leverages).clip(1e-12)) ** 2).sum(axis=0)
    coefficients = (eigenvectors @ (inverse_eigenvalues[:, [errors.argmin()]] * projections)).T
    return coefficients, target_means - coefficients @ design_means

"""Corrections for sampling bias: rejection sampling, and importance weights for covariate shift."""

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask

_MIN_REFERENCE_ROWS = 10
_MAX_FEATURES = 12
_MAX_CATEGORIES = 8
_MIN_Z_SCORE = 3.5  # high, because wide tables test many features
_L2_PENALTY = 10
_NEWTON_STEPS = 15
_MAX_RELATIVE_WEIGHT = 10  # relative to the mean; stops a few rows from dominating the score
_SUPPORT_QUANTILE = 0.995


def rejection_sample(
    mask: Mask, weights: Floats | None, rng: np.random.Generator, groups: Ints | None = None
) -> Mask:
    """Reduce the rows in `mask` of a weighted sample to a uniform sample, within each group.

    A row's weight is the number of table rows that it represents. Without weights, `mask` is
    returned unchanged.
    """
    if weights is None:
        return mask
    groups = np.zeros(len(mask), np.intp) if groups is None else groups
    max_weights = np.zeros(groups.max(initial=0) + 1)
    np.maximum.at(max_weights, groups[mask], weights[mask])
    return mask & (rng.random(len(mask)) * max_weights[groups] <= weights)


def compute_importance_weights(
    holdout: Floats, reference: Floats, is_nominal: Mask, block_size: float = 1
) -> tuple[Floats, float]:
    """Weight holdout rows by the odds, under a propensity model, that their target is missing.

    If missingness depends on other columns, the observed cells do not represent the missing ones.

    Parameters
    ----------
    holdout : ndarray of shape (holdout_count, column_count)
    reference : ndarray of shape (reference_count, column_count)
        Rows in which the target is actually missing.
    is_nominal : ndarray of shape (column_count,)
    block_size : float
        The number of similar rows that go missing together, and so count as one observation.

    Returns
    -------
    weights : ndarray of shape (holdout_count,)
    out_of_support_fraction : float
        The fraction of `reference` whose propensity exceeds that of nearly all holdout rows.
    """
    if len(reference) < _MIN_REFERENCE_ROWS:
        return np.ones(len(holdout)), 0.0
    features = _build_features(np.vstack([holdout, reference]), is_nominal)
    is_reference = np.arange(len(features)) >= len(holdout)
    z_scores = np.abs(features[is_reference].mean(axis=0) - features[~is_reference].mean(axis=0))
    z_scores /= np.sqrt(block_size * (1 / len(reference) + 1 / len(holdout)))
    selected = np.argsort(-z_scores)[: min(_MAX_FEATURES, (z_scores > _MIN_Z_SCORE).sum())]
    if not len(selected):
        return np.ones(len(holdout)), 0.0

    log_odds = _fit_log_odds(features[:, selected], is_reference)
    odds = np.exp(log_odds[~is_reference].clip(-30, 30))
    support_limit = np.quantile(log_odds[~is_reference], _SUPPORT_QUANTILE) + 1e-9
    out_of_support_fraction = float((log_odds[is_reference] > support_limit).mean())
    return np.minimum(odds, _MAX_RELATIVE_WEIGHT * odds.mean()), out_of_support_fraction


def _fit_log_odds(features: Floats, y: Mask) -> Floats:
    """Fit a logistic regression by Newton's method; this avoids importing scikit-learn."""
    design = np.column_stack([features, np.ones(len(features))])
    penalties = np.append(np.full(features.shape[1], _L2_PENALTY), 0)
    coefficients = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        probabilities = (1 + np.tanh(design @ coefficients / 2)) / 2
        variances = probabilities * (1 - probabilities) + 1e-4
        hessian = design.T * variances @ design + np.diag(penalties)
        gradient = (probabilities - y) @ design + penalties * coefficients
        coefficients -= np.linalg.solve(hessian, gradient)
    return design @ coefficients


def _build_features(values: Floats, is_nominal: Mask) -> Floats:
    """Return standardized missing indicators, quantile ranks and one-hot frequent categories."""
    missing_mask = np.isnan(values)
    features: list[Floats | Mask] = [*missing_mask.T, missing_mask.sum(axis=1)]
    for column, is_missing, nominal in zip(values.T, missing_mask.T, is_nominal, strict=True):
        unique_values, codes, counts = np.unique(
            column[~is_missing], return_inverse=True, return_counts=True
        )
        if nominal:
            frequent = unique_values[np.argsort(-counts)[:_MAX_CATEGORIES]]
            features += [column == category for category in frequent]
        elif len(unique_values) > 1:
            ranks = np.full(len(values), 0.5)
            ranks[~is_missing] = ((counts.cumsum() - counts / 2) / counts.sum())[codes]
            features += [ranks, np.where(is_missing, 0.25, np.abs(ranks - 0.5))]
    matrix = np.column_stack(features).astype(np.float64)
    return (matrix - matrix.mean(axis=0)) / np.maximum(matrix.std(axis=0), 1e-9)  # type: ignore[no-any-return]

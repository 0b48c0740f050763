"""The `linear` method: least squares, ridge or lasso regression on imputed predictors.

A categorical target is predicted by regression on its one-hot encoding.
"""

import warnings
from collections.abc import Sequence
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.config.methods import Linear
from imputeflow.errors import ConfigError
from imputeflow.frames.codec import ColumnCodec
from imputeflow.methods.explanations import ModelDiagnostics
from imputeflow.methods.supervised.column_estimator import ColumnEstimator
from imputeflow.methods.supervised.columnwise import ColumnwiseModel
from imputeflow.methods.supervised.feature_matrix import (
    FeatureMatrix,
    FeatureSpec,
    compute_row_sums,
)
from imputeflow.methods.supervised.ridge import RIDGE_ALPHAS, fit_ridge
from imputeflow.methods.supervised.training_set import TrainingSet

MAX_POLYNOMIAL_TERMS = 2500
_MIN_TERM_SCALE = 1e-9


class LinearEstimator(ColumnEstimator):
    """A linear model of the predictors and their products up to `degree`."""

    can_extrapolate = True

    degree: int
    coefficients: Floats
    """Shape (output_count, term_count)."""
    intercepts: Floats
    penalty_name: str

    def predict(self, features: FeatureMatrix) -> Floats:
        design = _build_design_matrix(features, self.degree)
        # The rounding of a matrix product would depend on the batch size.
        outputs = [compute_row_sums(design * coefficients) for coefficients in self.coefficients]
        return np.hstack(outputs) + self.intercepts

    def describe(self) -> str:
        return f"{self.penalty_name}, {np.count_nonzero(self.coefficients.any(axis=0))} terms"

    def get_diagnostics(self, spec: FeatureSpec, codecs: Sequence[ColumnCodec]) -> ModelDiagnostics:
        """Return each predictor's mean absolute first-degree coefficient as its importance."""
        term_counts = np.array([scaler.dimension_count for scaler in spec.predictor_scalers])
        magnitudes = np.abs(self.coefficients[:, : term_counts.sum()]).mean(axis=0)
        importances = np.add.reduceat(magnitudes, term_counts.cumsum() - term_counts) / term_counts
        return ModelDiagnostics(spec.map_by_predictor_name(importances, codecs))


class LinearModel(ColumnwiseModel[LinearEstimator]):
    """One `LinearEstimator` per target."""

    @staticmethod
    def fit_estimator(settings: Linear, training_set: TrainingSet) -> LinearEstimator:
        design = _build_design_matrix(training_set.features, settings.degree)
        standard_deviations = design.std(axis=0)
        # An infinite scale gives a constant term the coefficient zero.
        scales = np.where(standard_deviations > _MIN_TERM_SCALE, standard_deviations, np.inf)
        scaled_design = design / scales
        if settings.penalty == "ridge":
            alphas = [settings.alpha] if settings.alpha else RIDGE_ALPHAS
            coefficients, intercepts = fit_ridge(scaled_design, training_set.target_matrix, alphas)
        else:
            coefficients, intercepts = _fit_with_sklearn(settings, training_set, scaled_design)
        return LinearEstimator(
            degree=settings.degree,
            coefficients=coefficients / scales,
            intercepts=intercepts,
            penalty_name="least squares" if settings.penalty == "none" else settings.penalty,
        )


def _fit_with_sklearn(
    settings: Linear, training_set: TrainingSet, design: Floats
) -> tuple[Floats, Floats]:
    """Return the coefficients and intercepts of least squares or lasso."""
    from sklearn import linear_model
    from sklearn.exceptions import ConvergenceWarning

    is_categorical = training_set.class_count > 0
    if settings.penalty == "none":
        estimator = linear_model.LinearRegression()
    elif settings.alpha:
        estimator = linear_model.Lasso(settings.alpha)
    else:
        lasso_class = linear_model.MultiTaskLassoCV if is_categorical else linear_model.LassoCV
        estimator = lasso_class(alphas=20, cv=min(3, len(training_set.y)), tol=1e-3)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator.fit(design, training_set.target_matrix if is_categorical else training_set.y)
    return np.atleast_2d(estimator.coef_), np.atleast_1d(estimator.intercept_)


def _build_design_matrix(features: FeatureMatrix, degree: int) -> Floats:
    """Return the imputed, one-hot encoded predictors, and then the products of numeric ones."""
    spec = features.feature_spec
    conditional_means = features.get_conditional_moments("gaussian")[0]
    numeric_values = features.impute_predictors("gaussian")[:, ~spec.nominal_mask]
    numeric_count = numeric_values.shape[1]
    term_count = comb(numeric_count + degree, degree)
    if term_count > MAX_POLYNOMIAL_TERMS:
        raise ConfigError(
            f"degree={degree} with {numeric_count} numeric predictors gives {term_count:,} "
            f"polynomial terms; the limit is {MAX_POLYNOMIAL_TERMS:,}. "
            "Use a lower `degree` or fewer `predictors`."
        )
    products = [
        numeric_values[:, factors].cumprod(axis=1)[:, -1]
        for term_degree in range(2, degree + 1)
        for factors in combinations_with_replacement(range(numeric_count), term_degree)
    ]
    return np.column_stack([np.delete(conditional_means, spec.target_slice, axis=1), *products])

"""Prediction intervals and category probabilities for single cells, fitted on holdout errors.

A ridge regression predicts the magnitude of a cell's error, or the probability that its category is
correct. As in normalized conformal prediction, an interval is a pair of quantiles of the residuals
divided by that magnitude.
"""

from typing import NamedTuple, Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.meta_estimators.prediction import ColumnPredictions, PredictionRequest
from imputeflow.methods.base import SerializableState
from imputeflow.methods.cell_status import CellStatus
from imputeflow.preprocessing.plan import ImputationPlan

_QUANTILE_LEVELS = np.linspace(0, 1, 401)
_PENALTIES = (3, 30, 300, 3000)
_MIN_RELATIVE_SCALE = 0.3  # relative to the mean root error
_MAX_CATEGORIES = 8
_MAX_PROBABILITY = 0.99
_LOG_DISTANCE_CAPS = (2, 4, 8)


class UncertaintyFeatures(NamedTuple):
    """The inputs of `UncertaintyModel`. Every array has one entry per imputed cell."""

    fills: Floats
    missing_mask: Mask
    """Shape (cell_count, column_count): the missing cells of each row."""
    prediction_features: Floats
    """Shape (cell_count, feature_count): use of a fallback, the model's confidence (NaN if it has
    none) and, under `order_by`, the distance to the nearest observation."""

    @classmethod
    def from_predictions(
        cls,
        plan: ImputationPlan,
        request: PredictionRequest,
        predictions: ColumnPredictions,
        indices: Ints,
        fills: Floats,
    ) -> Self:
        """Build features for the cells at `indices` of `predictions`, imputed as `fills`."""
        target, rows = predictions.column_index, predictions.row_indices[indices]
        confidence = np.full(len(indices), np.nan)
        if predictions.confidence is not None:
            confidence = predictions.confidence[indices]
        features = [predictions.statuses[indices] != CellStatus.FILLED, confidence, confidence**2]
        if request.time_context:
            context = request.time_context.take_rows(rows)
            series = plan.specs_by_column[target].get_series(target)
            adjacent = context.time_index.find_adjacent(
                series, context.row_indices, context.windows
            )
            log_distance = np.log2(1 + adjacent.nearest_distances / plan.auxiliary.time_step)
            features += [log_distance.clip(max=cap) for cap in _LOG_DISTANCE_CAPS]
        missing_mask = np.isnan(request.values[rows, : len(plan.codecs)])
        return cls(fills, missing_mask, np.column_stack(features))


class UncertaintyModel(SerializableState):
    """The error model of one column."""

    knots: Floats
    """Quantiles of the fills of a numeric column, or the most frequent categorical fills."""
    feature_means: Floats
    coefficients: Floats
    intercept: float
    residual_quantiles: Floats | None
    """Evenly spaced quantiles of the normalized residuals; None for a categorical column."""
    is_non_negative: bool = False
    min_probability: float = 0.01

    @classmethod
    def fit(
        cls,
        features: UncertaintyFeatures,
        y_true: Floats,
        weights: Floats,
        is_categorical: bool,
        block_size: float = 1,
    ) -> Self:
        """Fit on holdout cells, of which `block_size` were masked together and err alike."""
        residuals = y_true - features.fills
        if is_categorical:
            categories, counts = np.unique(features.fills, return_counts=True)
            knots = categories[np.argsort(-counts)[:_MAX_CATEGORIES]]
            y = (residuals == 0) * 1.0
        else:
            knots = np.quantile(features.fills, np.linspace(0, 1, 5))
            y = np.sqrt(np.abs(residuals))  # the root limits the influence of large errors
        x = _build_design_matrix(features, knots, is_categorical)
        feature_means = np.nansum(x, axis=0) / (~np.isnan(x)).sum(axis=0).clip(1)
        x = np.nan_to_num(x - feature_means)
        feature_scales = np.maximum(x.std(axis=0), 0.1)
        intercept = float(y.mean())
        coefficients, leave_one_out = _fit_ridge(x / feature_scales, y - intercept)
        model = cls(
            knots=knots,
            feature_means=feature_means,
            coefficients=coefficients / feature_scales,
            intercept=intercept,
            residual_quantiles=None,
        )
        if is_categorical:
            # If holdout accuracy exceeds chance accuracy, the latter is the minimum probability.
            chance_accuracy = 1 / len(np.unique(y_true))
            if intercept > chance_accuracy:
                return model.model_copy(update={"min_probability": chance_accuracy})
            return model

        normalized = residuals / model._to_error_scales(leave_one_out + intercept)
        order = np.argsort(normalized)
        # The finite-sample correction adds one block, which widens a small sample's intervals.
        block_weight = block_size * weights.mean()
        ranks = weights[order].cumsum() - weights[order] / 2 + block_weight / 2
        levels = ranks / (weights.sum() + block_weight)
        return model.model_copy(
            update={
                "residual_quantiles": np.interp(_QUANTILE_LEVELS, levels, normalized[order]),
                "is_non_negative": bool(y_true.min() >= 0),
            }
        )

    def predict_interval(
        self, features: UncertaintyFeatures, coverage: float
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper endpoints of a numeric column's prediction intervals."""
        assert self.residual_quantiles is not None
        levels = [(1 - coverage) / 2, (1 + coverage) / 2]
        lower_quantile, upper_quantile = np.interp(
            levels, _QUANTILE_LEVELS, self.residual_quantiles
        )
        scales, fills = self._to_error_scales(self._predict(features)), features.fills
        lower = fills + min(lower_quantile, 0) * scales
        if self.is_non_negative:
            lower = np.maximum(lower, np.minimum(fills, 0))
        return lower, fills + max(upper_quantile, 0) * scales

    def predict_probability(self, features: UncertaintyFeatures) -> Floats:
        """Return the probability that each imputed category is correct."""
        return self._predict(features).clip(self.min_probability, _MAX_PROBABILITY)

    def _predict(self, features: UncertaintyFeatures) -> Floats:
        x = _build_design_matrix(features, self.knots, self.residual_quantiles is None)
        x = np.nan_to_num(x - self.feature_means)
        # `cumsum` adds in a fixed order, so a cell's result does not depend on its batch's size.
        return self.intercept + (x * self.coefficients).cumsum(axis=1)[:, -1]  # type: ignore[no-any-return]

    def _to_error_scales(self, root_errors: Floats) -> Floats:
        return np.maximum(root_errors, _MIN_RELATIVE_SCALE * self.intercept + 1e-150) ** 2


def _build_design_matrix(
    features: UncertaintyFeatures, knots: Floats, is_categorical: bool
) -> Floats:
    """Expand the fills one-hot or as a linear spline, and append the other features."""
    if is_categorical:
        basis = (features.fills[:, None] == knots) * 1.0
    else:
        widths = np.diff(knots)
        # Clip before dividing, because a subnormal width would overflow the quotient.
        offsets = (features.fills[:, None] - knots[:-1]).clip(0, widths * [1, 1, 1, 2])
        basis = offsets / np.where(widths > 0, widths, np.inf)
    missing_rate = features.missing_mask.mean(axis=1)
    return np.column_stack(
        [basis, features.missing_mask, missing_rate, missing_rate**2, features.prediction_features]
    )


def _fit_ridge(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients and leave-one-out predictions at the best of `_PENALTIES`."""
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    projections = u.T @ y
    candidates = []
    for penalty in _PENALTIES:
        shrinkage = s**2 / (s**2 + penalty)
        leave_one_out = y - (y - u @ (shrinkage * projections)) / (1 - u**2 @ shrinkage)
        candidates.append((vt.T @ (s / (s**2 + penalty) * projections), leave_one_out))
    return min(candidates, key=lambda candidate: float(((y - candidate[1]) ** 2).sum()))

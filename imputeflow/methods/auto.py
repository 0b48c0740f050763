"""The `auto` method: a stacked ensemble per target, weighted by out-of-fold error.

The base models are three conditional densities and metric-learning KNN. Gradient boosting starts
from their blend, and its predictions are the fifth member of the ensemble.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from imputeflow.arrays import Floats
from imputeflow.config.methods import Auto
from imputeflow.frames.codec import ColumnCodec
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics
from imputeflow.methods.supervised.column_estimator import ColumnEstimator
from imputeflow.methods.supervised.columnwise import ColumnwiseModel
from imputeflow.methods.supervised.feature_matrix import DensityKind, FeatureMatrix, FeatureSpec
from imputeflow.methods.supervised.metric_learning_knn import MetricLearningKNN
from imputeflow.methods.supervised.residual_boosting import BoostingParams, ResidualBooster
from imputeflow.methods.supervised.stacking import (
    blend_predictions,
    fit_blend_weights,
    is_better_than_baseline,
)
from imputeflow.methods.supervised.training_set import TrainingSet

_DENSITY_KINDS: tuple[DensityKind, ...] = ("gaussian", "copula", "mixture")
_MEMBER_NAMES = (*_DENSITY_KINDS, "adaptive_knn", "boosting")
_MIN_BOOSTING_ROWS = 60
_MIN_REPORTED_WEIGHT = 0.005


class StackedEnsemble(ColumnEstimator):
    """A weighted average of the ensemble's members and a constant baseline."""

    baseline_prediction: Floats
    uses_median: bool
    """Whether the baseline and the densities predict medians, for `loss="mae"`."""
    knn: MetricLearningKNN | None = None
    """None if the ensemble was not better than the baseline, which is then used alone."""
    base_weights: Floats = Field(default_factory=lambda: np.empty(0))
    """The weights of the base models in the initial prediction of `residual_booster`."""
    residual_booster: ResidualBooster | None = None
    ensemble_weights: Floats = Field(default_factory=lambda: np.empty(0))
    """The weights of the base models, and then that of `residual_booster` if there is one."""

    def predict(self, features: FeatureMatrix) -> Floats:
        baseline = self.baseline_prediction
        predictions = []
        if self.knn:
            knn_predictions = self.knn.predict(features)
            predictions = _predict_base_models(features, self.uses_median, knn_predictions)
        if self.residual_booster:
            blended = blend_predictions(baseline, predictions, self.base_weights, len(features))
            predictions.append(self.residual_booster.predict(features, [blended, *predictions]))
        return blend_predictions(baseline, predictions, self.ensemble_weights, len(features))

    def describe(self) -> str:
        if len(self.baseline_prediction) > 1:
            baseline_name = "mode"
        else:
            baseline_name = "median" if self.uses_median else "mean"
        if not self.knn:
            return f"{baseline_name}: nothing did better"
        terms = [
            *zip(self.ensemble_weights, _MEMBER_NAMES, strict=False),
            (1 - self.ensemble_weights.sum(), baseline_name),
        ]
        return " + ".join(
            f"{weight:.2f} {name}"
            for weight, name in sorted(terms, reverse=True)
            if weight > _MIN_REPORTED_WEIGHT
        )

    def explain_predictions(
        self, features: FeatureMatrix, codecs: Sequence[ColumnCodec]
    ) -> CellExplanation:
        return self.knn.explain_predictions(features, codecs) if self.knn else CellExplanation()

    def get_diagnostics(self, spec: FeatureSpec, codecs: Sequence[ColumnCodec]) -> ModelDiagnostics:
        return self.knn.get_diagnostics(spec, codecs) if self.knn else ModelDiagnostics()


class AutoModel(ColumnwiseModel[StackedEnsemble]):
    """One `StackedEnsemble` per target."""

    can_cross_fit = True

    @classmethod
    def smallest_group(cls, settings: Auto) -> int:
        return 1  # the pooled model shrinks a small group's estimate by as much as it needs

    @staticmethod
    def fit_estimator(settings: Auto, training_set: TrainingSet) -> StackedEnsemble:
        y_true = training_set.target_matrix
        row_count = len(y_true)
        loss = "rmse" if training_set.class_count else settings.loss
        uses_median = loss == "mae"
        baseline = np.median(y_true, axis=0) if uses_median else y_true.mean(axis=0)
        knn, knn_predictions = MetricLearningKNN.fit(training_set, for_stacking=True)
        predictions = _predict_base_models(training_set.features, uses_median, knn_predictions)
        base_weights = fit_blend_weights(baseline, predictions, y_true, loss)

        ensemble_weights = base_weights
        residual_booster = None
        if row_count >= _MIN_BOOSTING_ROWS:
            budget = training_set.budget
            params = BoostingParams(
                fold_count=budget.booster_count,  # every row needs an out-of-fold prediction
                booster_count=budget.booster_count,
                learning_rate=budget.learning_rate,
                loss=loss,
            )
            blended = blend_predictions(baseline, predictions, base_weights, row_count)
            booster, booster_predictions = ResidualBooster.fit(
                params, training_set, "mixture", [blended, *predictions]
            )
            weights = fit_blend_weights(baseline, [*predictions, booster_predictions], y_true, loss)
            if weights[-1]:
                residual_booster = booster
                ensemble_weights = weights
                predictions.append(booster_predictions)

        blended = blend_predictions(baseline, predictions, ensemble_weights, row_count)
        if not is_better_than_baseline(blended, baseline, y_true, loss):
            return StackedEnsemble(baseline_prediction=baseline, uses_median=uses_median)
        training_set.out_of_fold_predictions = blended
        return StackedEnsemble(
            baseline_prediction=baseline,
            uses_median=uses_median,
            knn=knn,
            base_weights=base_weights,
            residual_booster=residual_booster,
            ensemble_weights=ensemble_weights,
        )


def _predict_base_models(
    features: FeatureMatrix, use_median: bool, knn_predictions: Floats
) -> list[Floats]:
    """Return the clipped predictions of the densities and KNN, ordered as `_MEMBER_NAMES`."""
    predictions = [features.predict_target(kind, use_median=use_median) for kind in _DENSITY_KINDS]
    predictions.append(knn_predictions)
    return [prediction.clip(*features.feature_spec.prediction_bounds) for prediction in predictions]

"""The `boosting` method: gradient-boosted trees, initialized with a Gaussian conditional mean."""

from collections.abc import Sequence
from math import ceil

from imputeflow.arrays import Floats
from imputeflow.config.methods import Boosting
from imputeflow.frames.codec import ColumnCodec
from imputeflow.methods.explanations import ModelDiagnostics
from imputeflow.methods.supervised.column_estimator import ColumnEstimator
from imputeflow.methods.supervised.columnwise import ColumnwiseModel
from imputeflow.methods.supervised.feature_matrix import FeatureMatrix, FeatureSpec
from imputeflow.methods.supervised.residual_boosting import BoostingParams, ResidualBooster
from imputeflow.methods.supervised.stacking import blend_predictions, fit_blend_weights
from imputeflow.methods.supervised.training_set import TrainingSet

_FOLD_COUNT = 6
# Both are relative to the values in `ComputeBudget`, which `auto` uses unchanged.
_BOOSTER_COUNT_DIVISOR = 3
_LEARNING_RATE_FACTOR = 1.7


class BoostingEstimator(ColumnEstimator):
    """Boosts the residuals of the Gaussian conditional mean, shrunk toward the baseline."""

    baseline_prediction: Floats
    gaussian_weight: Floats
    """Shape (1,): the weight of the conditional mean. The baseline has the remaining weight."""
    residual_booster: ResidualBooster
    feature_importances: Floats

    def predict(self, features: FeatureMatrix) -> Floats:
        gaussian_predictions = features.predict_target("gaussian")
        initial_predictions = blend_predictions(
            self.baseline_prediction, [gaussian_predictions], self.gaussian_weight, len(features)
        )
        return self.residual_booster.predict(features, [initial_predictions])

    def describe(self) -> str:
        return f"{self.residual_booster.round_count} rounds"

    def get_diagnostics(self, spec: FeatureSpec, codecs: Sequence[ColumnCodec]) -> ModelDiagnostics:
        return ModelDiagnostics(spec.map_by_predictor_name(self.feature_importances, codecs))


class BoostingModel(ColumnwiseModel[BoostingEstimator]):
    """One `BoostingEstimator` per target."""

    min_training_rows = _FOLD_COUNT

    @staticmethod
    def fit_estimator(settings: Boosting, training_set: TrainingSet) -> BoostingEstimator:
        y_true = training_set.target_matrix
        baseline = y_true.mean(axis=0)
        gaussian_predictions = training_set.features.predict_target("gaussian")
        gaussian_weight = fit_blend_weights(baseline, [gaussian_predictions], y_true, "rmse")
        initial_predictions = blend_predictions(
            baseline, [gaussian_predictions], gaussian_weight, len(y_true)
        )

        budget = training_set.budget
        params = BoostingParams(
            fold_count=_FOLD_COUNT,
            booster_count=ceil(budget.booster_count / _BOOSTER_COUNT_DIVISOR),
            learning_rate=settings.learning_rate or _LEARNING_RATE_FACTOR * budget.learning_rate,
            max_depth=settings.max_depth,
            min_samples_leaf=settings.min_samples_leaf,
        )
        booster, _ = ResidualBooster.fit(params, training_set, "gaussian", [initial_predictions])
        return BoostingEstimator(
            baseline_prediction=baseline,
            gaussian_weight=gaussian_weight,
            residual_booster=booster,
            feature_importances=training_set.feature_importances,
        )

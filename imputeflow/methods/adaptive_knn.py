"""The `adaptive_knn` method: metric-learning KNN, shrunk toward the baseline."""

from collections.abc import Sequence

from imputeflow.arrays import Floats
from imputeflow.config.methods import AdaptiveKNN
from imputeflow.frames.codec import ColumnCodec
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics
from imputeflow.methods.supervised.column_estimator import ColumnEstimator
from imputeflow.methods.supervised.columnwise import ColumnwiseModel
from imputeflow.methods.supervised.feature_matrix import FeatureMatrix, FeatureSpec
from imputeflow.methods.supervised.metric_learning_knn import MetricLearningKNN
from imputeflow.methods.supervised.stacking import blend_predictions, fit_blend_weights
from imputeflow.methods.supervised.training_set import TrainingSet


class ShrinkageKNN(ColumnEstimator):
    """A weighted average of a KNN prediction and the target's mean or class frequencies."""

    knn: MetricLearningKNN
    knn_weight: Floats
    """Shape (1,). The baseline has the remaining weight."""

    def predict(self, features: FeatureMatrix) -> Floats:
        predictions = [self.knn.predict(features)]
        baseline = self.knn.baseline_prediction
        return blend_predictions(baseline, predictions, self.knn_weight, len(features))

    def describe(self) -> str:
        return self.knn.describe()

    def explain_predictions(
        self, features: FeatureMatrix, codecs: Sequence[ColumnCodec]
    ) -> CellExplanation:
        return self.knn.explain_predictions(features, codecs)

    def get_diagnostics(self, spec: FeatureSpec, codecs: Sequence[ColumnCodec]) -> ModelDiagnostics:
        return self.knn.get_diagnostics(spec, codecs)


class AdaptiveKNNModel(ColumnwiseModel[ShrinkageKNN]):
    """One `ShrinkageKNN` per target, with the shrinkage fitted on leave-one-out predictions."""

    can_cross_fit = True

    @staticmethod
    def fit_estimator(settings: AdaptiveKNN, training_set: TrainingSet) -> ShrinkageKNN:
        knn, predictions = MetricLearningKNN.fit(training_set)
        y_true = training_set.target_matrix[: len(predictions)]
        knn_weight = fit_blend_weights(knn.baseline_prediction, [predictions], y_true, "rmse")
        return ShrinkageKNN(knn=knn, knn_weight=knn_weight)

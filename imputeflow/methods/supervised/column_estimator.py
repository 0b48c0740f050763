"""The interface of a supervised method's estimator for one target column."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from imputeflow.arrays import Floats
from imputeflow.frames.codec import ColumnCodec
from imputeflow.methods.base import SerializableState
from imputeflow.methods.explanations import CellExplanation, ModelDiagnostics
from imputeflow.methods.supervised.feature_matrix import FeatureMatrix, FeatureSpec


class ColumnEstimator(SerializableState):
    """A fitted regressor or classifier of one target."""

    can_extrapolate: ClassVar[bool] = False
    """If False, predictions are clipped to `FeatureSpec.prediction_bounds`."""

    @abstractmethod
    def predict(self, features: FeatureMatrix) -> Floats:
        """Return z-scores, shape (row_count, 1), or probabilities, (row_count, class_count)."""

    @abstractmethod
    def describe(self) -> str:
        """Return a summary of the selected hyperparameters, for the report."""

    def explain_predictions(
        self, features: FeatureMatrix, codecs: Sequence[ColumnCodec]
    ) -> CellExplanation:
        """Return the donors or the rule of each row's prediction. The default is empty."""
        return CellExplanation()

    @abstractmethod
    def get_diagnostics(self, spec: FeatureSpec, codecs: Sequence[ColumnCodec]) -> ModelDiagnostics:
        """Return the feature importances, and any validation curve and rules, for the report."""

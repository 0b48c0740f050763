"""Linear regression with missing predictors, by conditioning a multivariate Gaussian.

Group and time features use it to adjust a mean for the values of the other columns.
"""

from typing import Self

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.methods.base import SerializableState, Task
from imputeflow.methods.supervised.feature_matrix import FeatureSpec
from imputeflow.methods.supervised.gaussian_mixture import GaussianMixture, fit_gaussian
from imputeflow.methods.supervised.training_set import TrainingSetFactory
from imputeflow.resampling.random_streams import FitStream

_MAX_ROWS = 10_000
_MIN_ROWS = 5


def sample_regression_rows(task: Task, target: int) -> Task:
    """Return a bounded random sample of the rows in which `target` is observed."""
    observed_rows = np.flatnonzero(~np.isnan(task.values[:, target]))
    rng = task.rng(target, FitStream.GAUSSIAN_SAMPLE)
    return task.take_rows(np.sort(rng.permutation(observed_rows)[:_MAX_ROWS]))


class GaussianRegressor(SerializableState):
    """A joint Gaussian of one target and its standardized, one-hot encoded predictors."""

    feature_spec: FeatureSpec
    gaussian: GaussianMixture

    @classmethod
    def fit(cls, task: Task, target: int) -> Self | None:
        """Fit on the result of `sample_regression_rows`; None without enough rows or predictors."""
        factory = TrainingSetFactory(task)
        rows = factory.select_training_indices(target)
        if len(rows) < _MIN_ROWS or not (spec := factory.build_feature_spec(target, rows)):
            return None
        encoded = spec.expand_columns(spec.standardize_rows(task.values), "gaussian")
        gaussian = fit_gaussian(encoded, spec.column_slices).full_mixture
        return cls.model_construct(feature_spec=spec, gaussian=gaussian)

    @property
    def target_slice(self) -> slice:
        """The dimensions of the Gaussian that encode the target."""
        return self.feature_spec.column_slices[self.feature_spec.target_position]

    def rank_nominal_predictors(self) -> list[int]:
        """Return the nominal predictors in descending order of their effect on the prediction."""
        spec = self.feature_spec
        coefficients = np.abs(self.gaussian.precisions[0, self.target_slice.start])
        weighted = coefficients * self.gaussian.means[0]
        effects = {
            column: weighted[dimensions].sum()
            for column, scaler, dimensions in zip(
                spec.column_indices, spec.scalers, spec.column_slices, strict=True
            )
            if scaler.one_hot_codes is not None
        }
        return sorted(effects, key=lambda column: -effects[column])

    def encode(self, values: Floats) -> Floats:
        """Map table rows to shape (row_count, dimension_count), with the target masked."""
        encoded = self.feature_spec.expand_columns(
            self.feature_spec.standardize_rows(values), "gaussian"
        )
        encoded[:, self.target_slice] = np.nan
        return encoded

    def impute(self, encoded: Floats) -> Floats:
        """Replace each NaN of `encoded` by its conditional mean."""
        return self.gaussian.compute_conditional_moments(encoded)[0]

    def predict(self, encoded: Floats) -> tuple[Floats, Floats]:
        """Return a numeric target's predictions, and the unexplained fraction of its variance."""
        means, variances = self.gaussian.compute_conditional_moments(encoded)
        predictions = self.feature_spec.decode_predictions(means[:, self.target_slice])
        return predictions, variances[:, self.target_slice.start]

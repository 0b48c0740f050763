"""The features of one target: scaled predictors, and their conditional Gaussian moments.

Rows pass through three representations:

- table rows: all columns of `Task.values`;
- standardized rows: the columns of a `FeatureSpec`, as z-scores or nominal category codes;
- expanded rows: the dimensions of a density, in which nominal columns are one-hot encoded.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.frames.codec import ColumnCodec
from imputeflow.methods.base import SerializableState
from imputeflow.methods.supervised.gaussian_mixture import GaussianMixture
from imputeflow.methods.supervised.scaling import ColumnScaler

DensityKind = Literal["gaussian", "copula", "mixture"]
"""A Gaussian of z-scores, a Gaussian of normal scores, or a Gaussian mixture of normal scores."""
Conditioner = Callable[[DensityKind, Floats, slice], tuple[Floats, Floats]]
"""Returns the conditional means and variances of expanded rows under a density.

The slice is the range of those rows in the `FeatureMatrix`, and determines their folds.
"""

_MIN_CLASS_PROBABILITY = 1e-3


class FeatureSpec(SerializableState):
    """The columns that one target is predicted from, and their scalers.

    The target is one of the columns, because densities are joint. It is always masked in features.
    """

    column_indices: tuple[int, ...]
    """Ascending indices into the table's columns."""
    scalers: tuple[ColumnScaler, ...]
    target_position: int
    """The target's position in `column_indices`."""
    class_codes: Floats | None
    """The observed category codes of the target; None for a numeric target."""
    prediction_bounds: tuple[float, float]
    """The range of plausible predictions, as z-scores or probabilities."""

    @property
    def target_index(self) -> int:
        """The target's index in the table's columns."""
        return self.column_indices[self.target_position]

    @property
    def target_scaler(self) -> ColumnScaler:
        return self.scalers[self.target_position]

    @property
    def target_slice(self) -> slice:
        """The target's dimensions in expanded rows."""
        return self.column_slices[self.target_position]

    @property
    def class_count(self) -> int:
        """The number of observed categories of the target; 0 for a numeric target."""
        return 0 if self.class_codes is None else len(self.class_codes)

    @cached_property
    def predictor_indices(self) -> list[int]:
        """`column_indices` without the target."""
        position = self.target_position
        return [*self.column_indices[:position], *self.column_indices[position + 1 :]]

    @property
    def predictor_scalers(self) -> tuple[ColumnScaler, ...]:
        """`scalers` without the target's."""
        return self.scalers[: self.target_position] + self.scalers[self.target_position + 1 :]

    @cached_property
    def nominal_mask(self) -> Mask:
        """Which predictors are nominal."""
        is_nominal = [scaler.one_hot_codes is not None for scaler in self.predictor_scalers]
        return np.array(is_nominal, bool)

    @cached_property
    def column_slices(self) -> list[slice]:
        """Each column's dimensions in expanded rows."""
        ends = np.cumsum([scaler.dimension_count for scaler in self.scalers]).tolist()
        return [
            slice(end - scaler.dimension_count, end)
            for end, scaler in zip(ends, self.scalers, strict=True)
        ]

    def map_by_predictor_name(
        self, values: Floats, codecs: Sequence[ColumnCodec]
    ) -> dict[str, float]:
        """Return `values`, which has one entry per predictor, keyed by column name."""
        pairs = zip(self.predictor_indices, values, strict=True)
        return {codecs[column].name: float(value) for column, value in pairs}

    def standardize_rows(self, rows: Floats) -> Floats:
        """Convert table rows to standardized rows."""
        pairs = zip(self.column_indices, self.scalers, strict=True)
        return np.array([scaler.standardize_values(rows[:, column]) for column, scaler in pairs]).T

    def expand_columns(self, standardized: Floats, density_kind: DensityKind) -> Floats:
        """Convert standardized rows to the expanded rows of a density."""
        use_normal_scores = density_kind != "gaussian"
        pairs = zip(standardized.T, self.scalers, strict=True)
        return np.hstack(
            [scaler.expand_values(values, use_normal_scores) for values, scaler in pairs]
        )

    def to_normal_scores(self, predictor_values: Floats) -> Floats:
        """Convert the predictors' z-scores to normal scores. Nominal codes are unchanged."""
        columns = [
            values if scaler.one_hot_codes is not None else scaler.to_normal_scores(values)
            for values, scaler in zip(predictor_values.T, self.predictor_scalers, strict=True)
        ]
        return np.column_stack(columns)

    def decode_predictions(self, predictions: Floats) -> Floats:
        """Convert the output of `ColumnEstimator.predict` to numbers or category codes."""
        if self.class_codes is not None:
            return self.class_codes[predictions.argmax(axis=1)]  # type: ignore[no-any-return]
        scaler = self.target_scaler
        return predictions[:, 0] * scaler.standard_deviation + scaler.center


class FeatureMatrix:
    """The features of a set of rows. Each representation is computed on first use.

    The target's column of `standardized_values` is set to NaN in place. If the rows are training
    rows, `training_positions` are their positions in the `TrainingSet`, and they are predicted out
    of fold.
    """

    def __init__(
        self,
        feature_spec: FeatureSpec,
        standardized_values: Floats,
        conditioner: Conditioner,
        training_positions: Ints | None = None,
    ) -> None:
        standardized_values[:, feature_spec.target_position] = np.nan
        self.feature_spec = feature_spec
        self.standardized_values = standardized_values
        self.conditioner = conditioner
        self.training_positions = training_positions
        self._conditional_moments: dict[DensityKind, tuple[Floats, Floats]] = {}

    @classmethod
    def from_rows(
        cls, spec: FeatureSpec, densities: dict[DensityKind, GaussianMixture], rows: Floats
    ) -> Self:
        """Build the features of table rows to predict, which need no cross-fitting."""

        def condition_rows(kind: DensityKind, expanded: Floats, _: slice) -> tuple[Floats, Floats]:
            return densities[kind].compute_conditional_moments(expanded)

        return cls(spec, spec.standardize_rows(rows), condition_rows)

    def __len__(self) -> int:
        return len(self.standardized_values)

    @cached_property
    def predictor_values(self) -> Floats:
        """Shape (row_count, predictor_count): z-scores and nominal codes, NaN where missing."""
        return np.delete(self.standardized_values, self.feature_spec.target_position, axis=1)

    def get_conditional_moments(self, density_kind: DensityKind) -> tuple[Floats, Floats]:
        """Return the means and variances of the expanded rows, conditional on observed values."""
        if density_kind not in self._conditional_moments:
            expanded = self.feature_spec.expand_columns(self.standardized_values, density_kind)
            moments = self.conditioner(density_kind, expanded, slice(None))
            self._conditional_moments[density_kind] = moments
        return self._conditional_moments[density_kind]

    def impute_predictors(self, density_kind: DensityKind) -> Floats:
        """Return `predictor_values` with each NaN imputed from the row's other predictors."""
        spec = self.feature_spec
        imputed = self.standardized_values.copy(order="F")
        imputed[:, spec.target_position] = 0
        if not np.isnan(imputed).any():
            # Only densities that were used in training are saved, and prediction may need this one.
            self.conditioner(density_kind, spec.expand_columns(imputed[:0], density_kind), slice(0))
        for values, scaler, dimensions in zip(
            imputed.T, spec.scalers, spec.column_slices, strict=True
        ):
            missing_rows = np.flatnonzero(np.isnan(values))
            if not missing_rows.size:
                continue
            means = self.get_conditional_moments(density_kind)[0][missing_rows, dimensions]
            if scaler.one_hot_codes is not None:
                values[missing_rows] = scaler.decode_one_hot(means)
            elif density_kind == "gaussian":
                values[missing_rows] = means[:, 0]
            else:
                values[missing_rows] = scaler.from_normal_scores(means[:, 0])
        return np.delete(imputed, spec.target_position, axis=1)

    def predict_target(self, density_kind: DensityKind, *, use_median: bool = False) -> Floats:
        """Predict the target from a density alone, in the form of `ColumnEstimator.predict`.

        With `use_median`, normal scores give a numeric target's conditional median, not its mean.
        """
        spec = self.feature_spec
        scaler = spec.target_scaler
        means, variances = self.get_conditional_moments(density_kind)
        means, variances = means[:, spec.target_slice], variances[:, spec.target_slice]
        if spec.class_codes is None:
            if density_kind == "gaussian":
                return means
            variance = None if use_median else variances[:, 0]
            return scaler.from_normal_scores(means[:, 0], variance)[:, None]

        if scaler.one_hot_codes is None:
            # An ordinal target has one dimension: use the Gaussian likelihood of each class value.
            z_scores = scaler.standardize_values(spec.class_codes)
            class_values = scaler.expand_values(z_scores, density_kind != "gaussian")[:, 0]
            exponents = (means - class_values) ** 2 / (2 * variances + 1e-9)
            weights = np.exp(exponents.min(axis=1, keepdims=True) - exponents)
        else:
            # The remaining probability is split equally among classes without a one-hot dimension.
            has_dimension = np.isin(spec.class_codes, scaler.one_hot_codes)
            remainder = 1 - compute_row_sums(means)
            weights = np.empty((len(self), spec.class_count))
            weights[:, has_dimension] = means[:, np.isin(scaler.one_hot_codes, spec.class_codes)]
            weights[:, ~has_dimension] = remainder / max(1, (~has_dimension).sum())
            weights = weights.clip(_MIN_CLASS_PROBABILITY)
        return weights / compute_row_sums(weights)  # type: ignore[no-any-return]


def compute_row_sums(matrix: Floats) -> Floats:
    """Return row sums, shape (row_count, 1), that depend on neither batch size nor memory layout.

    The summation order of `ndarray.sum`, and therefore its rounding error, depends on both.
    """
    return matrix.cumsum(axis=1)[:, -1:]

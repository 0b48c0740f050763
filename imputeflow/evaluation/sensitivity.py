"""Measures how much a target's predictions depend on one predictor, on synthetic rows.

The rows are drawn from the reference profile, so this needs no training table, works for every
method, and does not depend on a batch.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.constraints.constraint_set import ConstraintSet
from imputeflow.constraints.value_constraints import round_to_step
from imputeflow.meta_estimators.expanding_window import Estimator
from imputeflow.meta_estimators.prediction import PredictionRequest, merge_predictions
from imputeflow.meta_estimators.table_estimator import TableEstimator
from imputeflow.meta_estimators.time_index import TimeContext, TimeIndex
from imputeflow.preprocessing.plan import ImputationPlan
from imputeflow.report.reference_profile import ReferenceProfile

_ROW_COUNT = 128
_MAX_CATEGORIES = 32
_LEVELS = (np.arange(_ROW_COUNT) + 0.5) / _ROW_COUNT
_MISSING_RATES = np.where(_LEVELS > 0.75, 0.5, 0)  # a predictor matters more if others are missing


@dataclass(frozen=True)
class SensitivityProbe:
    """Computes each sensitivity on first use. Columns are indices into the encoded table."""

    plan: ImputationPlan
    estimator: Estimator
    profile: ReferenceProfile
    _effects: dict[tuple[int, int], float] = field(default_factory=dict)
    _references: dict[int, tuple[TimeContext | None, Floats]] = field(default_factory=dict)

    def get_effect(self, target: int, predictor: int, threads: int | None) -> float:
        """Return the RMS change of the predictions, or the fraction of categories that change.

        The change is from a fitted category of `predictor` to an unseen one, or by one standard
        deviation of a numeric `predictor`.
        """
        if (target, predictor) not in self._effects:
            self._effects[target, predictor] = self._measure_effect(target, predictor, threads)
        return self._effects[target, predictor]

    def get_spread(self, column: int) -> float:
        """Return a column's standard deviation, or the error rate of its mode."""
        if not self.plan.codecs[column].is_label:
            return float(self._rows[:, column].std())
        counts = self.profile.bins[column].compute_bin_counts(self.profile.reference_counts[column])
        return float(1 - counts[0] / max(counts.sum(), 1))

    def count_categories(self, column: int) -> int:
        """Return the number of fitted categories or groups; 0 for a numeric column."""
        if column == self.plan.auxiliary.columns.group:
            return len(self.plan.auxiliary.groups)
        return len(self.plan.codecs[column].categories)

    def _measure_effect(self, target: int, predictor: int, threads: int | None) -> float:
        if target not in self._references:
            self._references[target] = self._predict_reference(target, threads)
        context, reference = self._references[target]
        rows = self._masked_rows.copy()
        is_observed = ~np.isnan(rows[:, predictor])
        variance_factor, auxiliary = 1.0, self.plan.auxiliary.columns
        if predictor == auxiliary.group:
            for column in (predictor, *auxiliary.group_keys):
                rows[:, column] = self.count_categories(column) or rows[:, column]
            if context:  # the neighbors of a row are in its new group too
                table = rows.copy()
                table[:, target] = context.time_index.values[:, target]
                context = replace(context, time_index=context.time_index.with_values(table))
        elif category_count := self.count_categories(predictor):
            rows[:, predictor] = np.nan if self.plan.codecs[predictor].ordered else category_count
        else:
            rows[:, predictor] = np.roll(self._rows[:, predictor], _ROW_COUNT // 2)
            variance_factor = 0.5  # the difference of two draws has twice their variance
        predictions = self._predict(rows, target, context, threads)
        changes = np.nan_to_num(predictions - reference)[is_observed]
        observed_count = max(len(changes), 1)
        if self.plan.codecs[target].is_label:
            return float(np.count_nonzero(changes) / observed_count)
        return float(np.sqrt(variance_factor * (changes**2).sum() / observed_count))

    def _predict_reference(
        self, target: int, threads: int | None
    ) -> tuple[TimeContext | None, Floats]:
        rows, auxiliary, context = self._masked_rows, self.plan.auxiliary.columns, None
        if auxiliary.time is not None:
            # The neighbors in time are the model's own predictions, so that they suit their group.
            table, indices = rows.copy(), np.arange(_ROW_COUNT)
            table[:, target] = np.nan
            context = TimeContext.from_rows(TimeIndex(table.copy(), auxiliary), indices)
            table[:, target] = self._predict(rows, target, context, threads)
            context = TimeContext.from_rows(TimeIndex(table, auxiliary), indices)
        return context, self._predict(rows, target, context, threads)

    def _predict(
        self, rows: Floats, target: int, context: TimeContext | None, threads: int | None
    ) -> Floats:
        values = rows.copy(order="F")
        missing_rows: dict[int, Ints] = {target: np.arange(_ROW_COUNT)}
        values[:, target] = np.nan
        request = PredictionRequest(values, self.plan.all_codecs, missing_rows, threads, context)
        return merge_predictions(request, self._models.predict(request))[target].values

    @cached_property
    def _models(self) -> TableEstimator:
        """The estimator without constraints, which would deduce the target of a complete row."""
        estimator = self.estimator
        if not isinstance(estimator, TableEstimator):
            estimator = estimator.estimators[-1]
        return estimator.replace_fields(constraints=ConstraintSet())

    @cached_property
    def _rows(self) -> Floats:
        """Independent columns: quantiles of the numbers, and equally frequent categories."""
        rng, auxiliary = np.random.default_rng(0), self.plan.auxiliary
        rows = np.full((_ROW_COUNT, len(self.plan.all_codecs)), np.nan)
        for column in [*range(len(self.plan.codecs)), *filter(None, [auxiliary.columns.group])]:
            if count := self.count_categories(column):
                levels = np.floor(_LEVELS * _MAX_CATEGORIES) + 0.5
                codes = np.floor(levels * count / _MAX_CATEGORIES)
                # The rows of a group stay adjacent in time.
                is_group = column == auxiliary.columns.group
                rows[:, column] = codes if is_group else rng.permutation(codes)
            elif column < len(self.plan.codecs):
                rows[:, column] = rng.permutation(self._compute_quantiles(column))
        if auxiliary.groups and len(auxiliary.columns.group_keys) == len(auxiliary.groups[0]):
            keys = [auxiliary.groups[int(code)] for code in rows[:, auxiliary.columns.group]]
            for column, texts in zip(
                auxiliary.columns.group_keys, zip(*keys, strict=True), strict=True
            ):
                if categories := self.plan.codecs[column].categories:  # must agree with the group
                    codes_by_text = {str(value): code for code, value in enumerate(categories)}
                    rows[:, column] = [codes_by_text.get(text, np.nan) for text in texts]
        for column in filter(None, [auxiliary.columns.time, auxiliary.columns.wall_time]):
            rows[:, column] = np.arange(_ROW_COUNT) * auxiliary.time_step
        rows[:, list(auxiliary.condition_columns.values())] = 1
        return rows

    @cached_property
    def _masked_rows(self) -> Floats:
        rows, column_count = self._rows.copy(), len(self.plan.codecs)
        draws = np.random.default_rng(1).random((_ROW_COUNT, column_count))
        rows[:, :column_count][draws < _MISSING_RATES[:, None]] = np.nan
        return rows

    def _compute_quantiles(self, column: int) -> Floats:
        counts = self.profile.reference_counts[column]
        if not counts[-1]:
            return np.full(_ROW_COUNT, np.nan)
        points = self.profile.bins[column].cdf_points
        quantiles = np.interp(_LEVELS * counts[-1], counts[:-1], points[:-1])
        return round_to_step(quantiles, self.plan.codecs[column].rounding_step)

"""Cross-fitted target encoding of groups, so that one model scales to thousands of groups.

The features are the group's mean or mode, and the prediction of a mixed-effects linear model: fixed
effects shared by all groups, plus a ridge-penalized random intercept and slopes for each group.
"""

from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.frames.codec import ColumnCodec
from imputeflow.meta_estimators.gaussian_regressor import GaussianRegressor, sample_regression_rows
from imputeflow.methods.base import SerializableState, Task
from imputeflow.methods.baselines import get_baseline_statistic
from imputeflow.methods.group_statistics import lookup_by_group
from imputeflow.methods.supervised.feature_matrix import compute_row_sums
from imputeflow.resampling.random_streams import FitStream
from imputeflow.resampling.splits import assign_stratified_folds

_FOLD_COUNT = 8
_MAX_RANDOM_SLOPES = 4
_MAX_CATEGORIES = 3
_MAX_TUNING_GROUPS = 400
_PENALTIES = (0.01, 0.1, 0.5, 2.0, 8.0, 40.0, 1e6)
_INITIAL_INTERCEPT_PENALTY = 0.5


class GroupFeatures(SerializableState):
    """A fitted transformer from rows to the group features of one target."""

    regressor: GaussianRegressor | None
    """Imputes the missing predictors of the linear model."""
    group_baselines: Floats
    """The mean or mode of each group."""
    categories: Ints | None
    """The most frequent categories, whose probabilities are the outputs; None if numeric."""
    fixed_effects: Floats
    """Shape (term_count, output_count)."""
    random_terms: Ints
    """The indices of the terms that also have a coefficient per group."""
    random_effects: Floats
    """Shape (group_count, len(random_terms), output_count)."""

    @classmethod
    def fit(cls, task: Task, target: int, group_column: int) -> tuple[Self, Floats]:
        """Fit the transformer, and return it with the features of the rows of `task`.

        Where the target is observed, the features are out-of-fold, so that they do not leak it.
        """
        regressor = GaussianRegressor.fit(sample_regression_rows(task, target), target)
        rows = np.flatnonzero(~np.isnan(task.values[:, target] + task.values[:, group_column]))
        y = task.values[rows, target]
        groups = task.values[rows, group_column].astype(np.intp)
        group_count = int(groups.max()) + 1
        is_categorical = task.columns[target].is_label
        categories, outputs = None, y[:, None]
        if is_categorical:
            counts = np.bincount(y.astype(np.intp))
            category_count = int(np.clip(np.count_nonzero(counts) - 1, 1, _MAX_CATEGORIES))
            categories = np.argsort(-counts, kind="stable")[:category_count]
            outputs = (outputs == categories) * 1.0

        all_terms = _build_terms(regressor, task.values)
        terms = all_terms[rows]
        fixed_effects, random_terms = _fit_fixed_effects(terms, outputs, groups)
        fixed_predictions = _apply_coefficients(terms, fixed_effects[None])
        design = terms[:, random_terms]
        design_and_residuals = np.hstack([design, outputs - fixed_predictions])

        rng = task.rng(target, FitStream.GROUP_FOLDS)
        folds = assign_stratified_folds(groups, _FOLD_COUNT, rng)
        penalties = _tune_penalties(design_and_residuals, len(random_terms), groups, folds)
        moments = _compute_moments(design_and_residuals, groups, group_count)
        compute_baselines = get_baseline_statistic(is_categorical)
        transformer = cls(
            regressor=regressor,
            group_baselines=compute_baselines(y, groups),
            categories=categories,
            fixed_effects=fixed_effects,
            random_terms=random_terms,
            random_effects=_solve_ridge(moments, penalties),
        )

        features = transformer._transform_terms(all_terms, task.values[:, group_column])
        for fold in range(_FOLD_COUNT):
            is_test = folds == fold
            test_rows, test_groups = rows[is_test], groups[is_test]
            test_moments = _compute_moments(design_and_residuals[is_test], test_groups, group_count)
            effects = _solve_ridge(moments - test_moments, penalties)[test_groups]
            random_predictions = _apply_coefficients(design[is_test], effects)
            features[test_rows, :-1] = fixed_predictions[is_test] + random_predictions
            baselines = compute_baselines(y[~is_test], groups[~is_test])
            features[test_rows, -1] = lookup_by_group(baselines, test_groups * 1.0)
        return transformer, features

    def get_codecs(self, target: ColumnCodec) -> list[ColumnCodec]:
        """Return the features' codecs: the linear model's outputs, then the group baseline."""
        if self.categories is None:
            return [
                target.with_name(f"{target.name} (group's {name})") for name in ("line", "mean")
            ]
        probabilities = [
            ColumnCodec(
                f"{target.name} (group's share of {target.format_value(category)})", "number"
            )
            for category in self.categories
        ]
        return [*probabilities, target.with_name(f"{target.name} (group's mode)")]

    def transform(self, values: Floats, group_column: int) -> Floats:
        """Return the features of each row of `values`, shape (row_count, feature_count)."""
        return self._transform_terms(_build_terms(self.regressor, values), values[:, group_column])

    def _transform_terms(self, terms: Floats, groups: Floats) -> Floats:
        effects = lookup_by_group(self.random_effects, groups, 0)
        random_predictions = _apply_coefficients(terms[:, self.random_terms], effects)
        predictions = _apply_coefficients(terms, self.fixed_effects[None]) + random_predictions
        return np.column_stack([predictions, lookup_by_group(self.group_baselines, groups)])


def _build_terms(regressor: GaussianRegressor | None, values: Floats) -> Floats:
    """Return the design matrix: an intercept, then the imputed predictors."""
    intercept = np.ones((len(values), 1))
    if regressor is None:
        return intercept
    imputed = regressor.impute(regressor.encode(values))
    return np.hstack([intercept, np.delete(imputed, regressor.target_slice, axis=1)])


def _apply_coefficients(terms: Floats, coefficients: Floats) -> Floats:
    """Multiply by `coefficients` of shape (row_count or 1, term_count, output_count)."""
    return np.hstack(
        [compute_row_sums(terms * output) for output in coefficients.transpose(2, 0, 1)]
    )


def _fit_fixed_effects(terms: Floats, outputs: Floats, groups: Ints) -> tuple[Floats, Ints]:
    """Return the fixed effects, and the indices of the terms that get random effects.

    These terms are the intercept and those whose slopes vary most between groups. The fit is on
    group-centered data, as differences between group means would bias the slopes.
    """
    sizes = np.bincount(groups).clip(1)

    def center_within_groups(matrix: Floats) -> Floats:
        means = np.array([np.bincount(groups, column) / sizes for column in matrix.T])
        return matrix - means.T[groups]  # type: ignore[no-any-return]

    x, y = center_within_groups(terms), center_within_groups(outputs)
    effects = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
    effects[0] = (outputs - terms @ effects).mean(axis=0)
    residuals = (y - x @ effects)[:, 0]
    gains = np.array([
        (np.bincount(groups, term * residuals) ** 2 / (np.bincount(groups, term**2) + 1)).sum()
        for term in x.T[1:]
    ])  # fmt: skip
    return effects, np.append(0, 1 + np.argsort(-gains, kind="stable")[:_MAX_RANDOM_SLOPES])


def _compute_moments(matrix: Floats, groups: Ints, group_count: int) -> Floats:
    """Return each group's Gram matrix, shape (group_count, column_count, column_count)."""
    moments = np.empty((group_count, matrix.shape[1], matrix.shape[1]))
    columns = np.ascontiguousarray(matrix.T)
    for i, j in combinations_with_replacement(range(len(columns)), 2):
        products = np.bincount(groups, columns[i] * columns[j], group_count)
        moments[:, i, j] = moments[:, j, i] = products
    return moments


def _solve_ridge(moments: Floats, penalties: Floats) -> Floats:
    """Solve from the Gram matrices of [terms, outputs], with one penalty per term."""
    term_count = len(penalties)
    gram = moments[..., :term_count, :term_count] + np.diag(penalties)
    return np.linalg.solve(gram, moments[..., :term_count, term_count:])


def _tune_penalties(
    design_and_residuals: Floats, term_count: int, groups: Ints, folds: Ints
) -> Floats:
    """Cross-validate the slopes' penalty, then the intercept's, on a subset of the groups."""
    stride = -(-(int(groups.max()) + 1) // _MAX_TUNING_GROUPS)
    is_sampled = groups % stride == groups[0] % stride
    group_folds = groups[is_sampled] // stride * _FOLD_COUNT + folds[is_sampled]
    moments = _compute_moments(
        design_and_residuals[is_sampled], group_folds, _MAX_TUNING_GROUPS * _FOLD_COUNT
    )
    moments = moments.reshape(_MAX_TUNING_GROUPS, _FOLD_COUNT, *moments.shape[1:])
    is_nonempty = moments[..., 0, 0] > 0
    test_moments = moments[is_nonempty]
    training_moments = (moments.sum(axis=1, keepdims=True) - moments)[is_nonempty]

    def compute_loss(penalties: Floats) -> float:
        effects = _solve_ridge(training_moments, penalties)
        gram = test_moments[:, :term_count, :term_count]
        cross_products = test_moments[:, :term_count, term_count:]
        return float((effects * (gram @ effects - 2 * cross_products)).sum())

    candidates = [
        np.array([_INITIAL_INTERCEPT_PENALTY, *[penalty] * (term_count - 1)])
        for penalty in _PENALTIES
    ]
    slope_penalties = min(candidates, key=compute_loss)[1:]
    return min((np.append(penalty, slope_penalties) for penalty in _PENALTIES), key=compute_loss)

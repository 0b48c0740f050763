"""The `mean`, `median`, `mode` and `constant` methods: one value per column, or per group."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.methods import Constant, Method
from imputeflow.methods.base import Model, Task
from imputeflow.methods.group_statistics import (
    compute_group_means,
    compute_group_medians,
    compute_group_modes,
    get_observed_with_groups,
    lookup_by_group,
)

_GroupStatistic = Callable[[Floats, Ints], Floats]
"""Maps values and their group codes to one value per group."""


def get_baseline_statistic(is_categorical: bool) -> _GroupStatistic:
    """Return the function that computes group modes if `is_categorical`, else group means."""
    return compute_group_modes if is_categorical else compute_group_means


def compute_baseline_fill(task: Task, column: int) -> float:
    """Return a column's mean or mode, or NaN if it has no observed value.

    This is the last fallback of every method, and the baseline of every score.
    """
    observed = task.observed(column)
    compute_statistic = get_baseline_statistic(task.columns[column].is_label)
    fill_values = compute_statistic(observed, np.zeros(len(observed), np.intp))
    return float(fill_values[0]) if len(fill_values) else np.nan


class _GroupStatisticModel(Model):
    """Fills with a statistic of the target's observed values in the row's group."""

    learns = False
    takes_groups = True

    fill_values: dict[int, Floats]
    """For each target, one value per group. Without `group_by` there is one group."""
    group_column_index: int | None

    @staticmethod
    @abstractmethod
    def get_statistic(is_categorical: bool) -> _GroupStatistic:
        """Return the statistic for a categorical or a numeric target."""

    @classmethod
    def fit(cls, settings: Method, task: Task) -> Self:
        fill_values = {}
        for column in task.targets:
            compute_statistic = cls.get_statistic(task.columns[column].is_label)
            fill_values[column] = compute_statistic(*get_observed_with_groups(task, column))
        return cls.model_construct(fill_values=fill_values, group_column_index=task.group)

    def predict(self, values: Floats, impute_mask: Mask, threads: int | None) -> Floats:
        if self.group_column_index is None:
            fill_row = np.full(values.shape[1], np.nan)
            for column, group_values in self.fill_values.items():
                fill_row[column] = group_values[0] if len(group_values) else np.nan
            return np.broadcast_to(fill_row, values.shape)
        fills = np.empty(values.shape, order="F")
        for column, group_values in self.fill_values.items():
            row_indices = np.flatnonzero(impute_mask[:, column])
            groups = values[row_indices, self.group_column_index]
            fills[row_indices, column] = lookup_by_group(group_values, groups)
        return fills


class MeanModel(_GroupStatisticModel):
    """Fills with the mean, or with the mode of a categorical target."""

    @staticmethod
    def get_statistic(is_categorical: bool) -> _GroupStatistic:
        return get_baseline_statistic(is_categorical)


class MedianModel(_GroupStatisticModel):
    """Fills with the median, or with the mode of a categorical target."""

    @staticmethod
    def get_statistic(is_categorical: bool) -> _GroupStatistic:
        return compute_group_modes if is_categorical else compute_group_medians


class ModeModel(_GroupStatisticModel):
    """Fills with the most frequent value."""

    @staticmethod
    def get_statistic(is_categorical: bool) -> _GroupStatistic:
        return compute_group_modes


class ConstantModel(Model):
    """Fills with the configured value."""

    learns = False

    fill_values: Floats
    """The value in each column's encoding; NaN for columns that are not targets."""

    @classmethod
    def fit(cls, settings: Constant, task: Task) -> Self:
        fill_values = np.full(len(task.columns), np.nan)
        for column in task.targets:
            codec = task.columns[column]
            fill_values[column] = codec.encode_setting(settings.value, "the constant")
        return cls(fill_values=fill_values)

    def predict(self, values: Floats, impute_mask: Mask, threads: int | None) -> Floats:
        return np.broadcast_to(self.fill_values, values.shape)

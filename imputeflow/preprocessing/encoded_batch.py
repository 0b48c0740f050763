"""Encodes a preprocessed frame as the float64 matrix that every estimator works on."""

from collections.abc import Sequence
from functools import cached_property
from typing import Generic

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.imputer_config import FillSettings
from imputeflow.errors import DataError
from imputeflow.frames.adapter import FrameT
from imputeflow.meta_estimators.time_index import (
    MAX_TIME_NEIGHBORS,
    AuxiliaryColumns,
    TimeContext,
    TimeIndex,
)
from imputeflow.preprocessing.auxiliary_columns import UnseenCategories
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from imputeflow.preprocessing.plan import ImputationPlan


class EncodedBatch(Generic[FrameT]):
    """One frame, encoded according to a plan.

    Attributes
    ----------
    values : ndarray of shape (row_count, len(plan.all_codecs))
        Read-only and column-major: the encoded columns, then the auxiliary ones. NaN is missing.
    missing_mask : ndarray of the same shape
        The missing cells, except those that a `where` or an inferred condition excludes.
    conditions : dict of str to ndarray
        The result of each of those conditions, by column name: 1, 0, or NaN if it is undecided.
    sentinel_counts : dict of int to int
        The number of inferred sentinels in each column that may have any.
    unseen : UnseenCategories
        The codes of groups and categories unseen during fit. Batches whose rows are
        neighbors in time must be encoded with the same object.
    """

    def __init__(
        self,
        preprocessed: PreprocessedFrame[FrameT],
        plan: ImputationPlan,
        settings: FillSettings,
        unseen: UnseenCategories | None = None,
    ) -> None:
        absent = [codec.name for codec in plan.codecs if codec.name not in preprocessed.columns]
        if absent:
            raise DataError(
                f"Input is missing columns seen during fit: {absent}. Add them (all-null is "
                f"allowed), or refit with ignore={absent}."
            )
        self.preprocessed = preprocessed
        self.plan = plan
        self.unseen = unseen or plan.auxiliary.create_unseen_categories()
        self.values = np.empty((preprocessed.adapter.row_count, len(plan.all_codecs)), order="F")
        self.missing_mask: Mask = np.zeros(self.values.shape, bool, order="F")
        for index, codec in enumerate(plan.codecs):
            codec.encode(preprocessed.columns[codec.name], self.values[:, index])
            self.missing_mask[:, index] = preprocessed.get_impute_mask(codec.name)
        self.values[:, len(plan.codecs) :] = np.nan
        plan.auxiliary.encode(preprocessed, settings, plan.codecs, self.values, self.unseen)
        self.sentinel_counts = {}
        for index, sentinels in plan.sentinels.items():
            # Compare in float32, in which a value such as -99.9 may have been stored.
            with np.errstate(over="ignore"):
                is_sentinel = np.isin(
                    self.values[:, index].astype(np.float32), np.array(sentinels, np.float32)
                )
            self.values[is_sentinel, index] = np.nan
            self.sentinel_counts[index] = int(is_sentinel.sum())
        self.conditions = dict(preprocessed.conditions)
        for name, condition in plan.inferred_conditions.items():
            results = self.conditions[name] = condition.evaluate(self.values.T)
            self.values[:, plan.auxiliary.condition_columns[name]] = results
            self.missing_mask[:, condition.columns[0]] &= results != 0
        self.values.flags.writeable = False

    @cached_property
    def impute_mask(self) -> Mask:
        """The cells of `missing_mask` that are in target columns."""
        is_target = np.zeros(self.missing_mask.shape[1], bool)
        is_target[list(self.plan.specs_by_column)] = True
        return self.missing_mask & is_target

    @property
    def incomplete_targets(self) -> list[int]:
        """The ascending indices of the columns that have a cell to impute."""
        return np.flatnonzero(self.impute_mask.any(axis=0)).tolist()

    def find_boundary_rows(self, *, include_first: bool, count: int = MAX_TIME_NEIGHBORS) -> Ints:
        """Return possible time neighbors of later rows and, if `include_first`, earlier rows."""
        auxiliary = self.plan.auxiliary.columns
        series_specs = [
            spec.get_series(target)
            for target, spec in self.plan.specs_by_column.items()
            if spec.uses_time_neighbors or target in self.plan.constraint_spec.series_columns
        ]
        if auxiliary.time is None or not series_specs:
            return np.empty(0, np.intp)
        time_index = TimeIndex(self.values, auxiliary)
        return time_index.find_boundary_rows(series_specs, count, include_first=include_first)

    def build_time_context(
        self, history: Floats, before: Sequence[Floats], after: Sequence[Floats]
    ) -> TimeContext | None:
        """Index the batch's rows by time, together with their possible neighbors.

        `history` holds the last encoded rows of the training table, and `before` and `after` hold
        encoded rows of adjacent batches. Returns None if `order_by` is not set.
        """
        auxiliary = self.plan.auxiliary.columns
        if auxiliary.time is None:
            return None
        values = np.vstack([*before, self.values, *after]) if before or after else self.values
        if len(history):
            history = history[_find_preceding_history(values, history, auxiliary)]
            values = np.vstack([history, values])
        first_index = len(history) + sum(map(len, before))
        row_indices = first_index + np.arange(len(self.values))
        return TimeContext.from_rows(TimeIndex(values, auxiliary), row_indices)


def _find_preceding_history(values: Floats, history: Floats, auxiliary: AuxiliaryColumns) -> Mask:
    """Return the mask of the `history` rows to prepend to `values`.

    A group is selected if `values` has rows later than its history. If the two overlap in time,
    only history rows later than the last overlapping row of `values` are selected.
    """
    groups, history_groups = (
        np.zeros(len(table), np.intp)
        if auxiliary.group is None
        else np.nan_to_num(table[:, auxiliary.group], nan=-1).astype(np.intp)
        for table in (values, history)
    )
    # The extra last entry is for the rows without a group, whose code is -1.
    group_count = max(groups.max(initial=0), history_groups.max()) + 2
    history_ends, batch_ends, overlap_ends = np.full((3, group_count), -np.inf)
    times, history_times = values[:, auxiliary.time], history[:, auxiliary.time]
    np.fmax.at(history_ends, history_groups, history_times)
    np.fmax.at(batch_ends, groups, times)
    np.fmax.at(overlap_ends, groups, np.where(times <= history_ends[groups], times, -np.inf))
    is_continued = (batch_ends > history_ends)[history_groups]
    return is_continued & (history_times > overlap_ends[history_groups])  # type: ignore[no-any-return]

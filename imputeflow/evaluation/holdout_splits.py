"""Chooses each target's holdout rows, and estimators that have not seen their values of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.evaluation.training_data import TrainingData
from imputeflow.meta_estimators.expanding_window import Estimator
from imputeflow.meta_estimators.table_estimator import TableEstimator
from imputeflow.methods.base import Task
from imputeflow.progress import report_progress
from imputeflow.resampling.duplicate_groups import DuplicateGroups
from imputeflow.resampling.missing_blocks import BlockFinder, MissingBlocks, compute_block_size
from imputeflow.resampling.random_streams import EvaluationStream

# In a smaller table, the blend weights and early stopping make the fit's own errors too low.
_MIN_CROSS_FIT_ROWS = 1000
_BLOCK_FOLD_COUNT = 5
_MIN_HOLDOUT_BLOCKS = 90


@dataclass
class HoldoutSplit:
    """The holdout rows of one target."""

    row_indices: Ints
    folds: Ints
    """For each of those rows, its index in `estimators`."""
    estimators: list[Estimator] = field(default_factory=list)
    """Empty until the folds are refitted."""
    is_cross_fitted: bool = False
    """Whether the estimator was fitted on these rows, and predicts them out of fold."""
    blocks: MissingBlocks | None = None


class HoldoutSplitter:
    """Splits a training table. Refits are cached, so later batches reuse them.

    In order of preference, a target is scored on whole blocks if that is how it goes missing, on
    the rows that the final fit withheld, by the final fit's own cross-validation, or by refits.
    """

    def __init__(self, data: TrainingData, estimator: Estimator) -> None:
        self._data = data
        self._estimator = estimator
        self._duplicates = DuplicateGroups(data.values, data.plan.auxiliary.columns.group)
        self._block_finder = self._create_block_finder(data.values, self._duplicates)
        self._splits: dict[tuple[int, bool], HoldoutSplit] = {}

    def find_representatives(self, target: int, missing_rows: Floats) -> Ints | None:
        """Return each row's representative among its duplicates, if duplicates leak the target.

        Leakage is tested on the training table's missing cells or, without any, on `missing_rows`.
        """
        values = self._data.values
        if np.isnan(values[:, target]).any():
            return self._duplicates.find_representative_indices(target)
        missing_rows[:, target] = np.nan
        representatives = DuplicateGroups(
            np.vstack([values, missing_rows])
        ).find_representative_indices(target)
        return None if representatives is None else representatives[: len(values)]

    def get_split(self, target: int, *, has_duplicates: bool) -> HoldoutSplit:
        if (target, has_duplicates) not in self._splits:
            self._splits[target, has_duplicates] = self._build_split(target, has_duplicates)
        return self._splits[target, has_duplicates]

    def refit_folds(self, representatives: Mapping[int, Ints | None]) -> None:
        """Fit the estimators of the targets that have none yet; one per fold for all of them."""
        splits = {
            t: self.get_split(t, has_duplicates=rows is not None)
            for t, rows in representatives.items()
        }
        plan = self._data.plan
        for has_blocks in (False, True):
            pending = {
                t: s for t, s in splits.items() if not s.estimators and has_blocks == bool(s.blocks)
            }
            fold_count = max((int(split.folds.max()) + 1 for split in pending.values()), default=0)
            estimators: list[Estimator] = []
            for fold in range(fold_count):
                report_progress("Refitting for scores", fold, fold_count)
                if has_blocks:
                    task = self._mask_blocks(pending, fold)
                else:
                    task = self._exclude_rows({t: representatives[t] for t in pending}, fold)
                estimators.append(
                    type(self._estimator).fit(
                        plan.target_specs, plan.auxiliary.columns, plan.constraint_spec, task
                    )
                )
                report_progress("Refitting for scores", fold + 1, fold_count)
            for split in pending.values():
                split.estimators = estimators

    def _build_split(self, target: int, has_duplicates: bool) -> HoldoutSplit:
        data, estimator = self._data, self._estimator
        if blocks := self._find_blocks(target):
            return self._split_blocks(target, blocks)
        sizes = [len(fold) for fold in data.holdout_folds]
        rows = np.concatenate([np.empty(0, np.intp), *data.holdout_folds])
        split = HoldoutSplit(rows, np.repeat(np.arange(len(sizes)), sizes))
        if has_duplicates or target not in estimator.baselines:
            return split
        if data.uses_withheld_fold:
            return replace(split, estimators=[estimator])
        may_cross_fit = not data.settings.scoring.folds and len(data.values) >= _MIN_CROSS_FIT_ROWS
        if may_cross_fit and isinstance(estimator, TableEstimator):
            mask = estimator.find_cross_fitted_rows(target, data.row_numbers)
            if mask is not None:
                rows = np.flatnonzero(mask)
                return HoldoutSplit(rows, np.zeros(len(rows), np.intp), [estimator], True)
        return split

    def _create_block_finder(self, values: Floats, duplicates: DuplicateGroups) -> BlockFinder:
        codecs, has_time_order = self._data.plan.all_codecs, self._data.time_index is not None
        return BlockFinder(values, codecs, duplicates, has_time_order=has_time_order)

    def _find_blocks(self, target: int) -> MissingBlocks | None:
        data, finder, rows = self._data, self._block_finder, None
        if (condition := data.plan.specs_by_column[target].condition) is not None:
            rows = np.flatnonzero(data.values[:, condition] != 0)
            values = np.asfortranarray(data.values[rows])
            finder = self._create_block_finder(
                values, DuplicateGroups(values, self._duplicates.group_column)
            )
        blocks = finder.find_blocks(target, data.create_rng(target, EvaluationStream.BLOCKS))
        if rows is None or not blocks:
            return blocks
        indices = np.full(len(data.values), -1)
        indices[rows] = blocks.indices
        return blocks._replace(indices=indices)

    def _split_blocks(self, target: int, blocks: MissingBlocks) -> HoldoutSplit:
        data = self._data
        rows = np.flatnonzero(~np.isnan(data.values[:, target]) & (blocks.indices >= 0))
        if blocks.kind == "runs":
            # A masked run that adjoins an actual one would be a longer gap than either.
            runs = blocks.indices[rows]
            sizes = np.bincount(blocks.indices[blocks.indices >= 0])
            observed_counts = np.bincount(runs, minlength=len(sizes))
            adjacent_counts = np.convolve(sizes - observed_counts, [1, 1])  # with the prior run's
            is_isolated = 2 * adjacent_counts[runs] < observed_counts[runs]
            rows = rows[is_isolated] if 3 * is_isolated.sum() > len(rows) else rows
        fold_count = data.settings.scoring.folds or _BLOCK_FOLD_COUNT
        folds = blocks.indices[rows] % fold_count
        if not data.settings.scoring.folds:
            # The rows of a block have similar errors, so it counts as about one observation.
            effective_count = len(rows) / compute_block_size(blocks.indices[rows])
            needed_fraction = max(
                len(data.holdout_folds) / fold_count, _MIN_HOLDOUT_BLOCKS / effective_count
            )
            is_needed = folds < needed_fraction * fold_count
            rows, folds = rows[is_needed], folds[is_needed]
        return HoldoutSplit(rows, folds, blocks=blocks)

    def _mask_blocks(self, splits: Mapping[int, HoldoutSplit], fold: int) -> Task:
        """Return the task in which each target is missing in its blocks of `fold`."""
        task = self._data.build_task(splits)
        values = task.values.copy(order="F")
        for target, split in splits.items():
            values[split.row_indices[split.folds == fold], target] = np.nan
        values.flags.writeable = False
        return replace(task, values=values)

    def _exclude_rows(self, representatives: Mapping[int, Ints | None], fold: int) -> Task:
        """Return the task without the rows of `fold`, and without their duplicates' targets."""
        rows = self._data.holdout_folds[fold]
        task = self._data.build_task(representatives, excluded_rows=rows)
        leaking = {
            target: indices for target, indices in representatives.items() if indices is not None
        }
        if not leaking:
            return task
        values = task.values.copy(order="F")
        for target, indices in leaking.items():
            values[np.isin(np.delete(indices, rows), rows), target] = np.nan
        values.flags.writeable = False
        return replace(task, values=values)


class BatchSplitter:
    """The counterpart of `HoldoutSplitter` for rows that `estimator` was not fitted on."""

    def __init__(self, row_indices: Ints, estimator: Estimator) -> None:
        self._split = HoldoutSplit(row_indices, np.zeros(len(row_indices), np.intp), [estimator])

    def find_representatives(self, target: int, missing_rows: Floats) -> None:
        return None

    def get_split(self, target: int, *, has_duplicates: bool) -> HoldoutSplit:
        return self._split

    def refit_folds(self, representatives: Mapping[int, Ints | None]) -> None:
        """Do nothing: the estimator has seen none of the rows."""

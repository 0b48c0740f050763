"""The encoded training table of a fit, and its division into training and holdout rows."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.config.compute_budget import COMPUTE_BUDGETS
from imputeflow.config.imputer_config import FillSettings
from imputeflow.config.methods import OrderedMethod
from imputeflow.evaluation.missingness_sample import MissingnessSample
from imputeflow.meta_estimators.time_index import TimeContext, TimeIndex
from imputeflow.methods.base import Task, resolve_model_class
from imputeflow.preprocessing.plan import ImputationPlan
from imputeflow.resampling.masking import UNBOUNDED_WINDOW
from imputeflow.resampling.random_streams import EvaluationStream
from imputeflow.resampling.reweighting import rejection_sample
from imputeflow.resampling.splits import split_holdout_folds

_EVALUATION_NAMESPACE = 2**32 - 1  # not a column index, so the seeds differ from those of a fit
_MIN_TIME_BLOCKS = 100
_FULL_BUDGET_COLUMNS = 20
_MIN_BUDGET_FRACTION = 1 / 3


@dataclass
class TrainingData:
    """The encoded table and settings shared by the final fit and the cross-validation refits."""

    plan: ImputationPlan
    settings: FillSettings
    values: Floats
    sample_weights: Floats | None
    """If the rows are a sample, the number of table rows that each one represents."""
    is_transductive: bool
    """Whether the fit imputes only this table, and no later batch."""
    row_numbers: Ints
    """Each row's number in the whole table, which identifies it as a donor."""

    def build_task(
        self,
        targets: Collection[int],
        excluded_rows: Ints | None = None,
    ) -> Task:
        """Return the task of fitting `targets` on all rows but `excluded_rows`."""
        values, weights, row_numbers = self.values, self.sample_weights, self.row_numbers
        if excluded_rows is not None:
            rows = np.delete(np.arange(len(values)), excluded_rows)
            values = np.asfortranarray(values[rows])
            values.flags.writeable = False
            weights = None if weights is None else weights[rows]
            row_numbers = row_numbers[rows]
        return Task(
            values,
            self.plan.all_codecs,
            targets=tuple(targets),
            predictors=(),  # each `TargetSpec` supplies them
            seed=self.settings.seed,
            effort=self.settings.effort,
            threads=self.settings.threads,
            transductive=self.is_transductive,
            rows=row_numbers,
            weights=weights,
        )

    def create_rng(self, *stream: int) -> np.random.Generator:
        """Return a generator that is independent of those of `Task.rng`."""
        return np.random.default_rng([self.settings.seed, _EVALUATION_NAMESPACE, *stream])

    @cached_property
    def time_index(self) -> TimeIndex | None:
        auxiliary = self.plan.auxiliary.columns
        return None if auxiliary.time is None else TimeIndex(self.values, auxiliary)

    @cached_property
    def missingness(self) -> MissingnessSample:
        """A uniform sample of the training table's cells to impute."""
        missing_mask = np.zeros(self.values.shape, bool, order="F")
        for target, spec in self.plan.specs_by_column.items():
            is_missing = np.isnan(self.values[:, target])
            is_missing &= spec.get_series(target).get_applicable_mask(self.values)
            rng = self.create_rng(target, EvaluationStream.MISSINGNESS_SAMPLE)
            missing_mask[:, target] = rejection_sample(is_missing, self.sample_weights, rng)
        rows = np.arange(len(self.values))
        time_context = TimeContext.from_rows(self.time_index, rows) if self.time_index else None
        max_cells = COMPUTE_BUDGETS[self.settings.effort].scored_cell_count
        return MissingnessSample.from_table(
            self.plan, self.values, missing_mask, rows, time_context, max_cells
        )

    @cached_property
    def withheld_rows(self) -> Ints | None:
        """The rows excluded from the final fit, so that scoring needs no refit.

        At most 10% of the rows; None unless the table is so large that every method subsamples it.
        The selection ignores `scoring`, so that the fills do not depend on that setting.
        """
        auxiliary = self.plan.auxiliary.columns
        is_large = len(self.values) >= 4 * COMPUTE_BUDGETS[self.settings.effort].max_training_rows
        if not is_large or auxiliary.group is not None or auxiliary.past_only:
            return None
        for spec in self.plan.target_specs:
            if (
                isinstance(spec.strategy, OrderedMethod)
                or resolve_model_class(spec.strategy).uses_all_rows
            ):
                return None
        return self._split_rows(None)[0][: len(self.values) // 10]

    @property
    def uses_withheld_fold(self) -> bool:
        """Whether `withheld_rows` are the only holdout fold."""
        return self.withheld_rows is not None and not self.settings.scoring.folds

    @cached_property
    def holdout_folds(self) -> list[Ints]:
        """The row indices of each fold on which predictions are scored."""
        if self.withheld_rows is not None and self.uses_withheld_fold:
            return [self.withheld_rows]
        return self._split_rows(self.settings.scoring.folds)

    @property
    def max_scored_cells(self) -> int:
        """The number of holdout cells to score in each column."""
        return round(
            self._budget_fraction * COMPUTE_BUDGETS[self.settings.effort].scored_cell_count
        )

    @cached_property
    def _budget_fraction(self) -> float:
        """The per-column budget factor; lower for wide tables, as each cell needs a row copy."""
        targets = self.plan.specs_by_column
        incomplete_count = sum(bool(np.isnan(self.values[:, t]).any()) for t in targets)
        scored_count = incomplete_count or len(targets) or 1
        return min(1, max(_MIN_BUDGET_FRACTION, _FULL_BUDGET_COLUMNS / scored_count))

    def _split_rows(self, fold_count: int | None) -> list[Ints]:
        """Split into folds; under `order_by` in blocks, as adjacent rows leak a row's value."""
        rows, block_length = np.arange(len(self.values)), 1
        if self.time_index:
            unordered_rows = np.flatnonzero(self.time_index.ranks < 0)
            rows = np.concatenate([self.time_index.order, unordered_rows])
            assert self.missingness.gap_extents is not None
            extents = self.missingness.gap_extents[self.missingness.missing_mask]
            gap_lengths = 1 + np.where(extents == UNBOUNDED_WINDOW, 0, extents).sum(axis=1)
            gap_length_p90 = np.quantile(gap_lengths, 0.9) if len(gap_lengths) else len(rows)
            block_length = int(np.clip(2 * gap_length_p90, 1, len(rows) // _MIN_TIME_BLOCKS + 1))
        min_rows = round(
            self._budget_fraction * COMPUTE_BUDGETS[self.settings.effort].holdout_row_count
        )
        return split_holdout_folds(rows, block_length, fold_count, min_rows, self.create_rng())

"""Builds the training set of each target: row sampling, predictor selection and masking."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.compute_budget import COMPUTE_BUDGETS, ComputeBudget
from imputeflow.methods.base import Task
from imputeflow.methods.supervised.density_cache import DensityCache, ThreadSafeCache
from imputeflow.methods.supervised.feature_matrix import DensityKind, FeatureMatrix, FeatureSpec
from imputeflow.methods.supervised.feature_screening import FeatureScreen
from imputeflow.methods.supervised.gaussian_mixture import FOLD_COUNT, CrossFittedMixture
from imputeflow.methods.supervised.lightgbm_adapter import compute_feature_importances
from imputeflow.methods.supervised.scaling import ColumnScaler
from imputeflow.resampling.duplicate_groups import DuplicateGroups
from imputeflow.resampling.masking import (
    find_rows_in_mask_window,
    sample_augmentation_mask,
    sample_co_missing_training_mask,
)
from imputeflow.resampling.missing_blocks import BlockFinder
from imputeflow.resampling.random_streams import FitStream
from imputeflow.resampling.splits import assign_modulo_folds, assign_time_block_folds

_MAX_UNSCREENED_PREDICTORS = 64
# Each target stores its training rows as donors, so with more columns it gets fewer rows.
_MAX_COLUMNS_AT_FULL_BUDGET = 20
_CO_MISSING_SAMPLE_ROWS = 50_000
_MIN_CO_MISSING_REFERENCE_ROWS = 20
_DONOR_CHUNK_ROWS = 10_000
_MIN_ROWS_PER_CLASS = 20
_MIN_TIES_AT_BOUND = 3


@dataclass(frozen=True)
class ExtraDonorPool:
    """Rows beyond the limit on training rows, which may still serve as KNN donors."""

    row_count: int
    iter_chunks: Callable[[], Iterator["TrainingSet"]]


@dataclass
class TrainingSet:
    """A sample of the rows in which one target is observed, in random order."""

    features: FeatureMatrix
    """Its conditional moments are out-of-fold: a row's density was fitted without that row."""
    unmasked_features: FeatureMatrix
    """The same rows without synthetic missingness."""
    y: Floats
    """The z-scores of a numeric target, or indices into `FeatureSpec.class_codes`."""
    fold_indices: Ints
    """Each row's fold in the cross-fitting of densities."""
    row_indices: Ints
    """Each row's index in the table that the imputer is fitted on."""
    time_windows: Ints | None
    """The rows of `Task.time_windows` for this sample."""
    budget: ComputeBudget
    seed: int = 0
    densities: dict[DensityKind, CrossFittedMixture] = field(default_factory=dict)
    """The densities that `features` has used so far. They are saved for prediction."""
    extra_donors: ExtraDonorPool | None = None
    blocks: Ints | None = None
    """Each row's block, if the target goes missing in blocks. A block is never split over folds."""
    out_of_fold_predictions: Floats | None = None
    """An estimator that predicts every row out of fold leaves its predictions here, for scoring."""

    @property
    def class_count(self) -> int:
        """The number of observed categories of the target; 0 for a numeric target."""
        return self.features.feature_spec.class_count

    @cached_property
    def target_matrix(self) -> Floats:
        """`y` in the shape of predictions: one column of z-scores, or one-hot classes."""
        if self.class_count:
            return np.eye(self.class_count)[self.y.astype(np.intp)]
        return self.y[:, None]

    @cached_property
    def feature_importances(self) -> Floats:
        """The total split gain of each predictor in a small gradient boosting model."""
        y = self.y
        if self.class_count:
            # Regression on a random number per class finds the predictors that separate classes.
            y = np.random.default_rng(self.seed).normal(size=self.class_count)[y.astype(np.intp)]
        return compute_feature_importances(
            self.features.predictor_values, y, self.features.feature_spec.nominal_mask
        )

    def assign_folds(self, fold_count: int) -> Ints:
        """Return each row's fold. Under `order_by`, folds consist of blocks of adjacent rows."""
        if self.blocks is not None:
            return assign_modulo_folds(self.blocks, fold_count)
        if self.time_windows is None:
            return assign_modulo_folds(np.arange(len(self.y)), fold_count)
        return assign_time_block_folds(self.time_windows, fold_count)

    def get_co_missing_mask(self, row_indices: Ints, neighbor_indices: Ints) -> Mask:
        """Return which of each row's neighbors would be in the same gap of a time series."""
        if self.time_windows is None:
            return np.zeros(neighbor_indices.shape, bool)
        return find_rows_in_mask_window(self.time_windows, row_indices, neighbor_indices)


class TrainingSetFactory:
    """Builds the training sets of a task's targets, which share scalers and densities.

    The task's rows are shuffled once, and `shuffled_indices` are positions in that order. For one
    target, call `select_training_indices`, `build_feature_spec` and then `build_training_set`.
    Different threads may do so for different targets.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._budget = _get_compute_budget(task)
        self._permutation = task.rng().permutation(len(task.values))
        self._duplicates = DuplicateGroups(task.values, task.entity_column)
        self._block_finder = BlockFinder(
            task.values,
            task.columns[: len(task.columns) - len(task.derived_columns)],
            self._duplicates,
            has_time_order=task.time_windows is not None,
        )
        self._scalers: ThreadSafeCache[ColumnScaler] = ThreadSafeCache()
        self._column_masks: ThreadSafeCache[Mask] = ThreadSafeCache()
        # Not a bound method: a reference cycle would retain the table until garbage collection.
        self._get_scaler = partial(_get_or_fit_scaler, self._scalers, task)
        self._screen = FeatureScreen(task, self._permutation, self._get_scaler)
        self._shared_densities = DensityCache(
            task, self._permutation, self._budget, allows_mixture=True
        )

    def select_training_indices(self, target: int) -> Ints:
        """Return the shuffled indices of the rows that are usable for training, by priority.

        Those are the rows in which `target` is observed, without outliers and duplicates.
        """
        y = self._task.values[:, target]
        scaler = self._get_scaler(target)
        is_categorical = self._task.columns[target].is_label
        is_usable = ~np.isnan(y)
        if not is_categorical:
            is_usable &= ~np.isin(scaler.standardize_values(y), scaler.clip_bounds)
        representatives = self._duplicates.find_representative_indices(target)
        if representatives is not None:
            is_usable &= representatives == np.arange(len(y))

        shuffled_indices = np.flatnonzero(is_usable[self._permutation])
        max_rows = self._budget.max_training_rows
        if is_categorical and len(shuffled_indices) > max_rows:
            codes = y[self._permutation[shuffled_indices]]
            shuffled_indices = shuffled_indices[_prioritize_class_coverage(codes)]
            shuffled_indices[:max_rows].sort()
        return shuffled_indices

    def build_feature_spec(self, target: int, shuffled_indices: Ints) -> FeatureSpec | None:
        """Select predictors. Return None if `target` or all predictors are constant in training."""
        task = self._task
        rows = task.values[self._permutation[shuffled_indices[: self._budget.max_training_rows]]]
        is_varying = np.fmax.reduce(rows, initial=-np.inf) > np.fmin.reduce(rows, initial=np.inf)
        predictors = [
            column for column in task.predictors if column != target and is_varying[column]
        ]
        if not predictors or not is_varying[target]:
            return None
        if len(predictors) > _MAX_UNSCREENED_PREDICTORS:
            ranked_predictors = self._screen.rank_predictors(predictors, target)
            predictors = ranked_predictors[: self._budget.max_screened_predictors]

        column_indices = tuple(sorted([*predictors, target]))
        observed = task.observed(target)
        if task.columns[target].is_label:
            class_codes = np.unique(observed)
            prediction_bounds = (0.0, 1.0)
        else:
            class_codes = None
            prediction_bounds = _compute_prediction_bounds(observed, self._get_scaler(target))
        return FeatureSpec.model_construct(
            column_indices=column_indices,
            scalers=tuple(map(self._get_scaler, column_indices)),
            target_position=column_indices.index(target),
            class_codes=class_codes,
            prediction_bounds=prediction_bounds,
        )

    def build_training_set(
        self, spec: FeatureSpec, shuffled_indices: Ints, augmentation_mask: Mask | None = None
    ) -> TrainingSet:
        """Build the training set from as many of `shuffled_indices` as the budget allows.

        `augmentation_mask` selects columns of `spec` in which cells are also masked at random.
        """
        rng = self._task.rng(spec.target_index)
        blocks = self._find_blocks(spec.target_index)
        densities = self._get_density_cache(blocks)
        max_rows = self._budget.max_training_rows
        max_rows = min(max_rows, max_rows * _MAX_COLUMNS_AT_FULL_BUDGET // len(spec.column_indices))
        training_indices = shuffled_indices[:max_rows]
        training_set = self._build_unmasked_set(spec, training_indices, densities, blocks)

        standardized = training_set.features.standardized_values
        synthetic_mask = self._sample_co_missing_mask(spec, np.isnan(standardized))
        if augmentation_mask is not None:
            synthetic_mask |= sample_augmentation_mask(len(standardized), augmentation_mask, rng)
        elif blocks is None:
            training_set.extra_donors = self._build_extra_donor_pool(
                spec, shuffled_indices, len(training_indices), densities
            )
        if synthetic_mask.any():
            masked = np.where(synthetic_mask, np.nan, standardized)
            training_set.features = FeatureMatrix(spec, masked, training_set.features.conditioner)
        training_set.seed = int(rng.integers(2**31))
        return training_set

    def _find_blocks(self, target: int) -> Ints | None:
        """Return each row's block, if the target goes missing in blocks."""
        blocks = self._block_finder.find_blocks(target, self._task.rng(target, FitStream.BLOCKS))
        is_observed = ~np.isnan(self._task.values[:, target])
        if not blocks:
            return None
        # A few large blocks cannot be spread over the folds.
        fold_sizes = np.bincount(blocks.indices[is_observed] % FOLD_COUNT, minlength=FOLD_COUNT)
        return blocks.indices if 4 * fold_sizes.min() >= fold_sizes.mean() else None

    def _get_density_cache(self, blocks: Ints | None) -> DensityCache:
        is_narrow = len(self._task.predictors) <= _MAX_UNSCREENED_PREDICTORS
        if blocks is not None:
            # A density's folds are positions modulo their count, so interleave the blocks' folds.
            folds = [
                self._permutation[blocks[self._permutation] % FOLD_COUNT == fold]
                for fold in range(FOLD_COUNT)
            ]
            size = min(map(len, folds))
            permutation = np.column_stack([rows[:size] for rows in folds]).ravel()
            return DensityCache(
                self._task,
                permutation,
                _reduce_density_budget(self._budget),
                allows_mixture=is_narrow,
            )
        if is_narrow:
            return self._shared_densities
        # Screened predictors differ between targets, so their densities cannot be shared, and
        # fitting a mixture for each of hundreds of targets would be too slow.
        return DensityCache(self._task, self._permutation, self._budget, allows_mixture=False)

    def _build_unmasked_set(
        self,
        spec: FeatureSpec,
        shuffled_indices: Ints,
        densities: DensityCache,
        blocks: Ints | None = None,
    ) -> TrainingSet:
        task = self._task
        row_indices = self._permutation[shuffled_indices]
        blocks = None if blocks is None else blocks[row_indices]
        fold_indices = assign_modulo_folds(
            shuffled_indices if blocks is None else blocks, FOLD_COUNT
        )
        standardized = spec.standardize_rows(task.values[row_indices])
        if spec.class_codes is None:
            y = standardized[:, spec.target_position].copy()
        else:
            codes = task.values[row_indices, spec.target_index]
            y = np.searchsorted(spec.class_codes, codes).astype(np.float64)
        used_densities: dict[DensityKind, CrossFittedMixture] = {}

        def condition_out_of_fold(
            kind: DensityKind, expanded: Floats, row_slice: slice
        ) -> tuple[Floats, Floats]:
            density = used_densities[kind] = densities.get_or_fit(spec, kind)
            return density.compute_out_of_fold_moments(expanded, fold_indices[row_slice])

        features = FeatureMatrix(spec, standardized, condition_out_of_fold)
        return TrainingSet(
            features=features,
            unmasked_features=features,
            y=y,
            fold_indices=fold_indices,
            row_indices=row_indices if task.rows is None else task.rows[row_indices],
            time_windows=None if task.time_windows is None else task.time_windows[row_indices],
            budget=self._budget,
            densities=used_densities,
            blocks=blocks,
        )

    def _build_extra_donor_pool(
        self,
        spec: FeatureSpec,
        shuffled_indices: Ints,
        training_row_count: int,
        densities: DensityCache,
    ) -> ExtraDonorPool | None:
        task = self._task
        # Any column may store extra donors. The incomplete columns share a budget of
        # `max_donor_cells`, and the complete columns share a second budget of that size.
        is_incomplete = self._column_masks.get_or_compute(
            "is_incomplete", lambda: np.isnan(task.values.min(axis=0))
        )
        sharing_column_count = np.count_nonzero(is_incomplete == is_incomplete[spec.target_index])
        max_rows = self._budget.max_donor_cells // (sharing_column_count * len(spec.column_indices))
        extra_indices = shuffled_indices[training_row_count:max_rows]
        if len(extra_indices) < training_row_count // 2 or task.time_windows is not None:
            return None

        def iter_chunks() -> Iterator[TrainingSet]:
            row_indices = self._permutation[extra_indices]
            has_missing = np.zeros(len(extra_indices), bool)
            for column in spec.predictor_indices:
                has_missing |= np.isnan(task.values[row_indices, column])
            # Complete rows come first, because a chunk of them needs no conditioning.
            ordered_indices = extra_indices[np.argsort(has_missing, kind="stable")]
            for start in range(0, len(extra_indices), _DONOR_CHUNK_ROWS):
                chunk_indices = ordered_indices[start : start + _DONOR_CHUNK_ROWS]
                yield self._build_unmasked_set(spec, chunk_indices, densities)

        return ExtraDonorPool(len(extra_indices), iter_chunks)

    def _sample_co_missing_mask(self, spec: FeatureSpec, missing_mask: Mask) -> Mask:
        """Select training cells to mask, by the patterns of rows in which the target is missing."""
        task = self._task
        sample_indices = self._permutation[:_CO_MISSING_SAMPLE_ROWS]
        reference_indices = sample_indices[np.isnan(task.values[sample_indices, spec.target_index])]
        # Under `order_by`, the time series estimator has already masked the rows.
        if len(reference_indices) < _MIN_CO_MISSING_REFERENCE_ROWS or task.time_windows is not None:
            return np.zeros(missing_mask.shape, bool)
        reference_mask = np.isnan(task.values[reference_indices])[:, spec.column_indices]
        rng = task.rng(spec.target_index, FitStream.CO_MISSINGNESS)
        return sample_co_missing_training_mask(
            missing_mask, reference_mask, spec.target_position, rng
        )


def _get_compute_budget(task: Task) -> ComputeBudget:
    budget = COMPUTE_BUDGETS[task.effort]
    return _reduce_density_budget(budget) if task.derived_columns else budget


def _reduce_density_budget(budget: ComputeBudget) -> ComputeBudget:
    """Return the budget of a density that is not shared between targets."""
    return replace(
        budget,
        max_density_rows=budget.max_density_rows // 2,
        max_mixture_components=max(1, budget.max_mixture_components // 3),
    )


def _get_or_fit_scaler(
    cache: ThreadSafeCache[ColumnScaler], task: Task, column: int
) -> ColumnScaler:
    return cache.get_or_compute(
        column, lambda: ColumnScaler.fit(task.observed(column), task.columns[column].is_nominal)
    )


def _prioritize_class_coverage(codes: Floats) -> Ints:
    """Return a stable order that starts with up to `_MIN_ROWS_PER_CLASS` rows of every class."""
    order = np.argsort(codes, kind="stable")
    sorted_codes = codes[order]
    rank_in_class = np.arange(len(codes)) - np.searchsorted(sorted_codes, sorted_codes)
    is_surplus = np.empty(len(codes), bool)
    is_surplus[order] = rank_in_class >= _MIN_ROWS_PER_CLASS
    return np.argsort(is_surplus, kind="stable")


def _compute_prediction_bounds(observed: Floats, scaler: ColumnScaler) -> tuple[float, float]:
    """Return the observed range, extended by half its width on each side, as z-scores.

    A bound is not extended across zero, and not at all if its value occurs `_MIN_TIES_AT_BOUND`
    times or more, which indicates a censored or bounded variable.
    """
    lower, upper = observed.min(), observed.max()
    margin = (upper - lower) / 2
    if (observed == lower).sum() < _MIN_TIES_AT_BOUND:
        lower = lower - margin if lower < 0 else max(lower - margin, 0)
    if (observed == upper).sum() < _MIN_TIES_AT_BOUND:
        upper = upper + margin if upper > 0 else min(upper + margin, 0)
    lower, upper = scaler.standardize_values(np.array([lower, upper]))
    return float(lower), float(upper)

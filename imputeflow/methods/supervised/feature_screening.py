"""Ranks the predictors of a wide table by marginal correlation (sure independence screening)."""

from collections.abc import Callable

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.methods.base import Task
from imputeflow.methods.supervised.density_cache import ThreadSafeCache
from imputeflow.methods.supervised.scaling import ColumnScaler

_MAX_SAMPLE_ROWS = 5000


class FeatureScreen:
    """Scores a predictor by the largest absolute correlation of its features with the target's.

    A nominal column's features are its one-hot indicators. Those of any other column are its normal
    scores and their absolute values, which also detect U-shaped relations. Thread-safe.

    Parameters
    ----------
    task : Task
    permutation : ndarray of shape (row_count,)
        The shuffled order of the task's rows. Correlations are computed on a prefix of it.
    get_scaler : callable
        Returns the scaler of the column at an index.
    """

    def __init__(
        self, task: Task, permutation: Ints, get_scaler: Callable[[int], ColumnScaler]
    ) -> None:
        self._task = task
        self._sample_indices = permutation[:_MAX_SAMPLE_ROWS]
        self._get_scaler = get_scaler
        self._cache: ThreadSafeCache[tuple[Floats, Ints]] = ThreadSafeCache()

    def rank_predictors(self, predictors: list[int], target: int) -> list[int]:
        """Return `predictors`, a subset of the task's, in descending order of their score."""
        features, offsets = self._cache.get_or_compute("predictors", self._stack_predictor_features)
        correlations = np.abs(self._build_features(target).T @ features).max(axis=0)
        scores = np.maximum.reduceat(correlations, offsets)
        score_by_column = dict(zip(self._task.predictors, scores.tolist(), strict=True))
        return sorted(predictors, key=lambda column: -score_by_column[column])

    def _stack_predictor_features(self) -> tuple[Floats, Ints]:
        """Return the features of all predictors, and each predictor's first column index."""
        blocks = [self._build_features(column) for column in self._task.predictors]
        offsets = np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
        return np.hstack(blocks), offsets

    def _build_features(self, column: int) -> Floats:
        """Return a column's features, centered and of unit norm, with 0 for missing values."""
        scaler = self._get_scaler(column)
        standardized = scaler.standardize_values(self._task.values[self._sample_indices, column])
        features = scaler.expand_values(standardized, use_normal_scores=True)
        if scaler.one_hot_codes is None:
            features = np.hstack([features, np.abs(features)])
        observed_counts = (~np.isnan(features)).sum(axis=0)
        features = np.nan_to_num(features - np.nansum(features, axis=0) / observed_counts.clip(1))
        return features / (np.linalg.norm(features, axis=0) + 1e-12)  # type: ignore[no-any-return]

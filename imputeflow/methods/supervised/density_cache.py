"""Fits the joint densities of a task's columns on demand, once for all targets that share them."""

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.config.compute_budget import ComputeBudget
from imputeflow.methods.base import Task
from imputeflow.methods.supervised.feature_matrix import DensityKind, FeatureSpec
from imputeflow.methods.supervised.gaussian_mixture import (
    FOLD_COUNT,
    CrossFittedMixture,
    GaussianMixture,
    fit_gaussian,
    fit_mixture,
)
from imputeflow.resampling.random_streams import FitStream

_ValueT = TypeVar("_ValueT")


class ThreadSafeCache(Generic[_ValueT]):
    """Computes the value of each key once. Threads block only if they request the same key."""

    def __init__(self) -> None:
        self._values: dict[Hashable, _ValueT] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[[], _ValueT]) -> _ValueT:
        """Return the cached value of `key`, calling `compute` if there is none yet."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = compute()
            return self._values[key]


class DensityCache:
    """Cross-fitted densities, keyed by their columns and their kind. Thread-safe.

    Parameters
    ----------
    task : Task
    permutation : ndarray of shape (row_count,)
        The shuffled order of the task's rows. Densities are fitted on a prefix of it.
    budget : ComputeBudget
    allows_mixture : bool
        If False, the copula is returned in place of the mixture.
    """

    def __init__(
        self, task: Task, permutation: Ints, budget: ComputeBudget, *, allows_mixture: bool
    ) -> None:
        self._task = task
        self._sample_indices = permutation[: budget.max_density_rows]
        self._max_components = budget.max_mixture_components
        self._allows_mixture = allows_mixture
        self._densities: ThreadSafeCache[CrossFittedMixture] = ThreadSafeCache()
        self._fold_mixtures: ThreadSafeCache[GaussianMixture] = ThreadSafeCache()

    def get_or_fit(self, spec: FeatureSpec, kind: DensityKind) -> CrossFittedMixture:
        """Return the density of the columns of `spec`, fitting it on first use."""
        key = (spec.column_indices, kind)
        if kind != "mixture":
            return self._densities.get_or_compute(
                key, lambda: fit_gaussian(self._expand_sample(spec, kind), spec.column_slices)
            )
        copula = self.get_or_fit(spec, "copula")
        if not self._allows_mixture:
            return copula

        # Each target starts at a different fold, so that threads fit the folds concurrently
        # instead of all blocking on the first.
        mixtures = {}
        for fold in np.roll(np.arange(FOLD_COUNT), 2 * spec.target_position).tolist():
            fit = partial(self._fit_out_of_fold_mixture, spec, copula, fold)
            mixtures[fold] = self._fold_mixtures.get_or_compute((key, fold), fit)
        ordered_mixtures = [mixtures[fold] for fold in range(FOLD_COUNT)]
        return self._densities.get_or_compute(
            key, lambda: CrossFittedMixture.from_fold_mixtures(ordered_mixtures)
        )

    def _fit_out_of_fold_mixture(
        self, spec: FeatureSpec, copula: CrossFittedMixture, fold: int
    ) -> GaussianMixture:
        rows = np.delete(self._expand_sample(spec, "mixture"), np.s_[fold::FOLD_COUNT], axis=0)
        rng = self._task.rng(fold, FitStream.MIXTURE_INITIALIZATION)
        return fit_mixture(rows, copula.out_of_fold_mixtures[fold], self._max_components, rng)

    def _expand_sample(self, spec: FeatureSpec, kind: DensityKind) -> Floats:
        sample = self._task.values[self._sample_indices]
        return spec.expand_columns(spec.standardize_rows(sample), kind)

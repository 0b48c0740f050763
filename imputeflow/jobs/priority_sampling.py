"""Priority sampling of the training rows of a large table, with oversampling of rare rows.

A first pass counts the strata: the groups, the categories, and the missing and the observed cells
of each column. In a second pass, each row gets a random priority, which is divided by an
oversampling factor if the row belongs to a rare stratum. The rows with the lowest priorities form
the sample (bottom-k sampling), and each is weighted by the inverse of its inclusion probability.

The sample depends on the table and the seed, but not on the batch size.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from imputeflow.arrays import Array, Floats, Ints
from imputeflow.config.imputer_config import FillSettings
from imputeflow.config.methods import KNN
from imputeflow.frames.name_hints import infer_name_hint
from imputeflow.jobs.time_ordering import compute_group_hashes
from imputeflow.meta_estimators.target_spec import can_use_time_neighbors
from imputeflow.preprocessing.auxiliary_columns import read_preprocessed_times
from imputeflow.preprocessing.input_frame import PreprocessedFrame

MAX_DEFAULT_SAMPLE_SIZE = 500_000
_MIN_DEFAULT_SAMPLE_SIZE = 20_000
_MAX_DEFAULT_CELL_COUNT = 20_000_000

_MAX_STRATUM_QUOTA = 200
"""The number of rows to sample from each rare stratum, if the oversampling budget allows it."""
_OVERSAMPLING_BUDGET = 0.1
"""The fraction of the sample that may consist of oversampled rows."""
_MIN_CELLS_PER_COLUMN = 30
"""The number of missing cells, and of observed cells, to sample per column regardless of the
budget. A column is not imputed if the sample has no missing or no observed cell."""
_EARLY_ROW_FRACTION = 0.025
"""With `past_only`, the number of earliest rows to oversample, as a fraction of the sample size."""

_MIN_TIME_BLOCK_LENGTH = 100
_MAX_TIME_BLOCK_LENGTH = 2000
_MIN_TIME_BLOCK_COUNT = 32
_MIN_TIME_BLOCKS_PER_GROUP = 4
_TIME_SAMPLE_SIZE = 200_000
"""The approximate number of timestamps from which time quantiles are estimated."""
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
"""The multiples of this number modulo 1 form a low-discrepancy sequence."""

_DROPPED_ROW_PRIORITY = 2.0
"""The priority of a row that `drop` removes. It ranks after all other rows."""
_PRUNING_FACTOR = 1.5
"""The candidate rows are pruned when they exceed this multiple of the sample size."""


class TrainingSample(NamedTuple):
    """The rows that an imputer is fitted on."""

    frame: pl.DataFrame
    row_numbers: Ints | int = 0
    """The number of each row in the table, or that of the first row if they are consecutive."""
    weights: Floats | None = None
    """The inverse inclusion probability of each row; None if `frame` is the whole table."""


class SamplingStatistics:
    """Stratum counts of a table, from which the priorities and weights of its rows follow.

    Pass every batch to `add_batch` before calling any other method.
    """

    def __init__(
        self,
        settings: FillSettings,
        schema: Mapping[str, pl.DataType],
        row_count: int,
        sample_size: int,
    ) -> None:
        self.settings = settings
        self.sample_size = sample_size
        column_names = [name for name in schema if name not in settings.ignore]
        self._retained_row_count = 0  # Excludes the rows that `drop` removes.
        self._missing_counts = dict.fromkeys(column_names, 0)
        self._observed_counts = dict.fromkeys(column_names, 0)
        self._category_counters = {
            name: _HashCounter()
            for name in column_names
            if _is_categorical(name, schema[name], settings)
        }
        self._group_counter = _HashCounter() if settings.group_by else None
        self._time_sampling_rate = _TIME_SAMPLE_SIZE / row_count
        self._time_samples: list[Floats] = []

    def add_batch(self, preprocessed: PreprocessedFrame[pl.DataFrame]) -> None:
        """Add the rows of one batch to the counts."""
        frame = preprocessed.adapter.native_frame
        self._retained_row_count += frame.height
        for name in self._missing_counts:
            impute_mask = preprocessed.get_impute_mask(name)
            self._missing_counts[name] += int(np.count_nonzero(impute_mask))
            training_mask = preprocessed.get_training_mask(name)
            self._observed_counts[name] += int(np.count_nonzero(training_mask))
        # A counter is discarded once it has too many distinct values for the sample to cover.
        for name, counter in list(self._category_counters.items()):
            counter.add_hashes(compute_group_hashes(frame, [name]))
            if len(counter.hashes) > self.sample_size * _OVERSAMPLING_BUDGET:
                del self._category_counters[name]
        if self._group_counter:
            self._group_counter.add_hashes(compute_group_hashes(frame, self.settings.group_by))
            if len(self._group_counter.hashes) > self.sample_size // 2:
                self._group_counter = None
        if self.settings.order_by:
            times = read_preprocessed_times(preprocessed, self.settings)
            # A fixed stride could coincide with the length of the series in the table.
            quasi_random_draws = preprocessed.row_numbers * _GOLDEN_RATIO_CONJUGATE % 1
            is_sampled = quasi_random_draws < self._time_sampling_rate
            self._time_samples.append(times[is_sampled & ~np.isnan(times)])

    def compute_priorities(
        self, preprocessed: PreprocessedFrame[pl.DataFrame], uniform_draws: Floats
    ) -> Floats:
        """Return each row's priority: the minimum of `uniform_draws` / sampling factors.

        `uniform_draws` has shape (row_count, 2), as in `_compute_sampling_factors`. If time blocks
        are sampled, its first column is overwritten with one draw per group and time block.
        """
        if self._time_block_edges is not None:
            settings = self.settings
            frame = preprocessed.adapter.native_frame
            group_hashes = compute_group_hashes(frame, settings.group_by, settings.seed)
            times = read_preprocessed_times(preprocessed, settings)
            block_indices = np.searchsorted(self._time_block_edges, times, "right")
            # A low-discrepancy sequence spreads a group's sampled blocks evenly over time.
            block_draws = (group_hashes / 2.0**64 + block_indices * _GOLDEN_RATIO_CONJUGATE) % 1
            uniform_draws[:, 0] = np.where(np.isnan(times), uniform_draws[:, 0], block_draws)
        factors = self._compute_sampling_factors(preprocessed)
        scaled_draws = np.divide(
            uniform_draws, factors, out=np.full(uniform_draws.shape, np.inf), where=factors > 0
        )
        priorities: Floats = scaled_draws.min(axis=1)
        return priorities

    def compute_weights(
        self, preprocessed: PreprocessedFrame[pl.DataFrame], priority_threshold: float
    ) -> Floats:
        """Return the inverse probability of each row's priority being <= `priority_threshold`."""
        factors = self._compute_sampling_factors(preprocessed)
        draw_probabilities = (priority_threshold * factors).clip(max=1)
        inclusion_probabilities: Floats = 1 - (1 - draw_probabilities).prod(axis=1)
        return 1 / inclusion_probabilities

    def covers_incomplete_columns(self, sample: pl.DataFrame) -> bool:
        """Return whether every incomplete column of the table is also incomplete in `sample`."""
        preprocessed = PreprocessedFrame.from_frame(sample, self.settings)
        return all(
            preprocessed.get_impute_mask(name).any()
            for name, missing_count in self._missing_counts.items()
            if missing_count
        )

    @property
    def _sampling_rate(self) -> float:
        return self.sample_size / max(self._retained_row_count, self.sample_size)

    @cached_property
    def _stratum_quota(self) -> int:
        """The number of rows to sample from each rare stratum, reduced to fit the budget."""
        counters = list(self._category_counters.values())
        if self._group_counter:
            counters.append(self._group_counter)
        observed_counts = np.array(list(self._observed_counts.values()), np.int64)
        stratum_sizes = np.concatenate([observed_counts, *(counter.counts for counter in counters)])
        quota = _MAX_STRATUM_QUOTA
        while quota > 2:
            deficits = np.minimum(stratum_sizes, quota) - stratum_sizes * self._sampling_rate
            if deficits.clip(min=0).sum() <= self.sample_size * _OVERSAMPLING_BUDGET:
                break
            quota = quota * 3 // 4
        return quota

    @cached_property
    def _sorted_times(self) -> Floats:
        return np.sort(np.concatenate(self._time_samples))

    @cached_property
    def _time_block_edges(self) -> Floats | None:
        """The times that split each group into blocks of consecutive rows, which are sampled whole.

        None if no method uses time neighbors, so that rows can be sampled individually.
        """
        strategies = self.settings.list_strategies()
        if not (self._time_samples and any(map(can_use_time_neighbors, strategies))):
            return None
        times = self._sorted_times
        has_too_many_groups = self.settings.group_by and not self._group_counter
        if not len(times) or has_too_many_groups:
            return times[:0]  # Each group is one block.
        group_count = max(1, len(self._group_counter.hashes)) if self._group_counter else 1
        sampled_block_count = max(_MIN_TIME_BLOCKS_PER_GROUP * group_count, _MIN_TIME_BLOCK_COUNT)
        block_length = min(
            max(self.sample_size // sampled_block_count, _MIN_TIME_BLOCK_LENGTH),
            _MAX_TIME_BLOCK_LENGTH,
            max(1, self.sample_size // group_count // 2),  # At least two blocks for each group.
        )
        blocks_per_group = max(1, self._retained_row_count // (group_count * block_length))
        return np.unique(times[np.arange(1, blocks_per_group) * len(times) // blocks_per_group])

    def _compute_sampling_factors(self, preprocessed: PreprocessedFrame[pl.DataFrame]) -> Floats:
        """Return multiples of the base sampling rate, shape (row_count, 2), for two draws per row.

        Column 0 is for the draw among all rows. It depends only on a row's group, so that time
        blocks stay contiguous. Column 1 is for an additional draw among the rows of rare strata,
        and is 0 for other rows.
        """
        frame = preprocessed.adapter.native_frame
        quota = self._stratum_quota
        factors = np.zeros((frame.height, 2), order="F")
        factors[:, 0] = 1

        def oversample_rows(extra_rates: Floats) -> None:
            np.maximum(factors[:, 1], extra_rates, out=factors[:, 1])

        if self._group_counter:
            group_hashes = compute_group_hashes(frame, self.settings.group_by)
            group_sizes = self._group_counter.get_counts(group_hashes)
            factors[:, 0] += self._compute_extra_rate(group_sizes, quota)
        for name, counter in self._category_counters.items():
            if self._compute_extra_rate(counter.counts, quota).any():
                category_sizes = counter.get_counts(compute_group_hashes(frame, [name]))
                oversample_rows(self._compute_extra_rate(category_sizes, quota))
        for cell_counts, get_mask, cell_quota in (
            (self._missing_counts, preprocessed.get_impute_mask, _MIN_CELLS_PER_COLUMN),
            (
                self._observed_counts,
                preprocessed.get_training_mask,
                max(quota, _MIN_CELLS_PER_COLUMN),
            ),
        ):
            for name, cell_count in cell_counts.items():
                if cell_count and (extra_rate := self._compute_extra_rate(cell_count, cell_quota)):
                    oversample_rows(get_mask(name) * extra_rate)
        if self.settings.past_only and len(self._sorted_times):
            oversample_rows(self._compute_early_row_rates(preprocessed))
        return factors

    def _compute_early_row_rates(self, preprocessed: PreprocessedFrame[pl.DataFrame]) -> Floats:
        """Return extra rates for the earliest rows: `past_only` needs earlier training rows."""
        times, row_count = self._sorted_times, self._retained_row_count
        early_row_count = max(_MIN_CELLS_PER_COLUMN, int(self.sample_size * _EARLY_ROW_FRACTION))
        cutoff_time = times[min(early_row_count * len(times) // row_count, len(times) - 1)]
        stratum_size = (times <= cutoff_time).mean() * row_count
        extra_rate = self._compute_extra_rate(stratum_size, 2 * early_row_count)
        is_early = read_preprocessed_times(preprocessed, self.settings) <= cutoff_time
        rates: Floats = is_early * extra_rate
        return rates

    def _compute_extra_rate(self, stratum_size: Ints | float, quota: int) -> Floats:
        """Return the extra rate, in multiples of the base rate, that samples `quota` rows."""
        extra_rate: Floats = np.maximum(quota / (stratum_size * self._sampling_rate) - 1, 0)
        return extra_rate


def get_default_sample_size(column_count: int) -> int:
    """Return the default of `sample`, which is also the row limit for a single-batch table."""
    row_limit = _MAX_DEFAULT_CELL_COUNT // max(column_count, 1)
    return min(MAX_DEFAULT_SAMPLE_SIZE, max(_MIN_DEFAULT_SAMPLE_SIZE, row_limit))


def uses_knn(settings: FillSettings) -> bool:
    """Return whether any column uses `knn`, which by default is fitted on all rows."""
    return any(isinstance(strategy, KNN) for strategy in settings.list_strategies())


def draw_priority_sample(
    statistics: SamplingStatistics, frames: Iterable[pl.DataFrame]
) -> TrainingSample:
    """Sample exactly `statistics.sample_size` rows, in table order.

    `frames` are the batches of the table from which `statistics` was computed.
    """
    settings, sample_size = statistics.settings, statistics.sample_size
    rng = np.random.default_rng(settings.seed)
    candidates: list[_CandidateRows] = []
    first_row_number = 0
    priority_threshold = np.inf
    for frame in frames:
        preprocessed = PreprocessedFrame.from_frame(frame, settings)
        uniform_draws = rng.random((frame.height, 2))
        priorities = np.full(frame.height, _DROPPED_ROW_PRIORITY)
        priorities[preprocessed.source_indices] = statistics.compute_priorities(
            preprocessed, uniform_draws[preprocessed.source_indices]
        )
        row_indices = np.flatnonzero(priorities < priority_threshold)
        candidates.append(
            _CandidateRows(
                frame[row_indices], first_row_number + row_indices, priorities[row_indices]
            )
        )
        first_row_number += frame.height
        if sum(len(chunk.row_numbers) for chunk in candidates) > _PRUNING_FACTOR * sample_size:
            candidates = [_select_lowest_priorities(candidates, sample_size)]
            priority_threshold = candidates[0].priorities.max()

    sample = _select_lowest_priorities(candidates, sample_size)
    preprocessed = PreprocessedFrame.from_frame(sample.frame, settings)
    weights = np.ones(len(sample.row_numbers))
    weights[preprocessed.source_indices] = statistics.compute_weights(
        preprocessed, sample.priorities.max()
    )
    return TrainingSample(sample.frame, sample.row_numbers, weights)


class _CandidateRows(NamedTuple):
    frame: pl.DataFrame
    row_numbers: Ints
    priorities: Floats


class _HashCounter:
    """Occurrence counts of hashed values, in arrays that are sorted by hash."""

    def __init__(self) -> None:
        self.hashes = np.empty(0, np.uint64)
        self.counts = np.empty(0, np.int64)

    def add_hashes(self, hashes: Array) -> None:
        new_hashes, new_counts = pl.Series("key", hashes).value_counts()
        self.hashes, inverse = np.unique(np.append(self.hashes, new_hashes), return_inverse=True)
        self.counts = np.bincount(inverse, np.append(self.counts, new_counts)).astype(np.int64)

    def get_counts(self, hashes: Array) -> Ints:
        hash_indices: Ints = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return self.counts[hash_indices]


def _is_categorical(name: str, dtype: pl.DataType, settings: FillSettings) -> bool:
    """Return whether the rare values of a column are oversampled.

    A continuous column is excluded, because oversampling would distort its distribution.
    """
    column_config = settings.columns.get(name)
    if column_config and (column_config.kind or column_config.order):
        return column_config.kind in ("label", None)
    name_hint = infer_name_hint(name)
    if name_hint in ("id", "numbered", "comment"):  # Such columns are never predictors.
        return False
    if dtype.is_numeric():
        return name_hint == "code"
    return dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)


def _select_lowest_priorities(candidates: list[_CandidateRows], row_count: int) -> _CandidateRows:
    """Return the `row_count` candidates with the lowest priorities, in table order."""
    priorities = np.concatenate([chunk.priorities for chunk in candidates])
    row_numbers = np.concatenate([chunk.row_numbers for chunk in candidates])
    row_indices = np.sort(np.argsort(priorities, kind="stable")[:row_count])
    frame = pl.concat([chunk.frame for chunk in candidates])[row_indices]
    # Copy the strings: they are views that would keep the buffers of whole batches in memory.
    frame = frame.with_columns(pl.col(pl.String) + "")
    return _CandidateRows(frame, row_numbers[row_indices], priorities[row_indices])

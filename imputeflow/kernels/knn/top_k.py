"""Collects the donors that pass the prefilter, and ranks them exactly in float64.

Each query's candidate list is sorted by the prefilter's approximate keys, which suffice to tighten
the prefilter's limits. Exact keys are computed only for the candidates that remain at the end, or
when ties make the list overflow.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.kernels.jit import (
    jit_helper,
    jit_inline,
    make_named_tuple_type,
    make_readonly_type,
    make_writable_type,
)
from imputeflow.kernels.knn.prefilter import NUMERIC_TERMS, QueryBlock, QueryCells
from imputeflow.kernels.simd import count_trailing_zeros

# Sorts after every donor index.
NO_DONOR = np.iinfo(np.int32).max
FLOAT32_EPSILON = 2.0**-23
# The columns of `CandidateLists.counters`.
ENTRY_COUNT, INSERTIONS_SINCE_TIGHTENING, HAS_OVERFLOWED = range(3)

_DONOR_INDEX_MASK = 2**31 - 1
# Added to limits to cover float32 underflow, and so that a key of 0 passes a strict comparison.
_UNDERFLOW_MARGIN = 1e-30
# Larger limits become infinite, because the prefilter's sums may have saturated.
_MAX_FINITE_LIMIT = 1e20


class SearchSpace(NamedTuple):
    """The donors and the distance metric.

    Columns are ordered: numeric predictors, categorical predictors, then non-predictors.
    """

    donor_values: Floats
    observed_mask: Mask
    scale_factors: Floats
    """The multiplier of each column's differences."""
    feature_weights: Floats
    float32_weights: Floats
    quantized_weights: Floats
    """The weights rounded up to a grid on which float32 addition is exact."""
    numeric_count: int
    predictor_count: int
    minkowski_p: float
    key_resolution: float
    """With only categorical terms, a lower bound on the difference between two unequal keys."""
    key_resolution_at_one: float
    """With only categorical terms, a lower bound on the difference between 1 and any other key."""
    max_key_ratio: float
    """An upper bound on an exact key divided by its approximate key, apart from rounding."""


class CandidateLists(NamedTuple):
    """The donors that have passed the prefilter, for each query of a block."""

    entries: Ints
    """Shape (query_count, capacity): an approximate key's bits above a 32-bit donor index.

    Comparing two entries as integers therefore compares their keys, then their donor indices.
    """
    counters: Ints
    """Shape (query_count, 3), indexed by `ENTRY_COUNT` and the constants beside it."""
    rounding_tolerances: Floats
    """Shape (query_count,): a bound on the float32 rounding error of the query's distances."""


class TopKBuffer(NamedTuple):
    """The nearest donors found so far for each cell, nearest first."""

    donor_indices: Ints
    distance_keys: Floats
    neighbor_counts: Ints


SEARCH_SPACE_TYPE = make_named_tuple_type(
    SearchSpace,
    make_readonly_type("float64", 2),
    make_readonly_type("boolean", 2),
    *[make_readonly_type("float64")] * 2,
    *[make_readonly_type("float32")] * 2,
    *[types.int64] * 2,
    *[types.float64] * 4,
)
CANDIDATE_LISTS_TYPE = make_named_tuple_type(
    CandidateLists, *[make_writable_type("int64", 2)] * 2, make_writable_type("float64")
)
TOP_K_BUFFER_TYPE = make_named_tuple_type(
    TopKBuffer,
    make_writable_type("int32", 2),
    make_writable_type("float64", 2),
    make_writable_type("int64"),
)


def allocate_candidate_lists(query_count: int, capacity: int) -> CandidateLists:
    """Return uninitialized scratch space for `capacity` candidates per query."""
    return CandidateLists(
        entries=np.empty((query_count, capacity), np.int64),
        counters=np.empty((query_count, 3), np.int64),
        rounding_tolerances=np.empty(query_count),
    )


@jit_inline
def insert_candidates(
    space: SearchSpace,
    lane_donor_indices: Ints,
    lane_mask: int,
    keys: Floats,
    candidates: CandidateLists,
    queries: QueryBlock,
    query: int,
    rows: Floats,
    cells: QueryCells,
    top_k: TopKBuffer,
) -> None:
    """Add a leaf's donors in `lane_mask` to the query's list, and tighten its limits."""
    k = top_k.distance_keys.shape[1]
    tightening_interval = 2 + k // 2
    while lane_mask:
        lane = count_trailing_zeros(lane_mask)
        lane_mask &= lane_mask - 1
        if keys[lane] > queries.max_limits[query]:
            continue
        entry = np.int64(np.float32(keys[lane]).view(np.int32)) << 32 | lane_donor_indices[lane]
        # Insertion sort. After an overflow most keys are tied, so sorting would only cost time.
        position = candidates.counters[query, ENTRY_COUNT]
        is_sorted = not candidates.counters[query, HAS_OVERFLOWED]
        while is_sorted and position and candidates.entries[query, position - 1] > entry:
            candidates.entries[query, position] = candidates.entries[query, position - 1]
            position -= 1
        candidates.entries[query, position] = entry
        candidates.counters[query, ENTRY_COUNT] += 1
        candidates.counters[query, INSERTIONS_SINCE_TIGHTENING] += 1
        insertion_count = candidates.counters[query, INSERTIONS_SINCE_TIGHTENING]
        if is_sorted and insertion_count >= tightening_interval:
            queries.max_limits[query] = _tighten_by_approximate_keys(
                space, candidates, query, cells, k
            )
        if candidates.counters[query, ENTRY_COUNT] == candidates.entries.shape[1]:
            candidates.counters[query, HAS_OVERFLOWED] = 1
            rank_candidates(space, candidates, query, rows, cells, top_k)
            queries.max_limits[query] = _tighten_by_exact_keys(
                space, candidates.rounding_tolerances[query], queries, query, cells, top_k
            )


@jit_helper
def rank_candidates(
    space: SearchSpace,
    candidates: CandidateLists,
    query: int,
    rows: Floats,
    cells: QueryCells,
    top_k: TopKBuffer,
) -> None:
    """Merge the query's candidates into each of its cells' top k by exact key; clear the list."""
    last_rank = top_k.distance_keys.shape[1] - 1
    for position in range(candidates.counters[query, ENTRY_COUNT]):
        donor = candidates.entries[query, position] & _DONOR_INDEX_MASK
        key = _compute_exact_key(space, rows, query, donor)
        for cell in range(cells.query_offsets[query], cells.query_offsets[query + 1]):
            # `|` and `&` instead of `or` and `and` avoid unpredictable branches.
            kth_key = top_k.distance_keys[cell, last_rank]
            wins_tie = (key == kth_key) & (donor < top_k.donor_indices[cell, last_rank])
            is_nearer = (key < kth_key) | wins_tie
            if is_nearer & space.observed_mask[donor, cells.column_indices[cell]]:
                rank = min(top_k.neighbor_counts[cell], last_rank)
                top_k.neighbor_counts[cell] = rank + 1
                while rank:
                    previous_key = top_k.distance_keys[cell, rank - 1]
                    previous_donor = top_k.donor_indices[cell, rank - 1]
                    if (previous_key < key) | ((previous_key == key) & (previous_donor < donor)):
                        break
                    top_k.distance_keys[cell, rank] = previous_key
                    top_k.donor_indices[cell, rank] = previous_donor
                    rank -= 1
                top_k.distance_keys[cell, rank] = key
                top_k.donor_indices[cell, rank] = donor
    candidates.counters[query, ENTRY_COUNT] = 0


@jit_inline
def _compute_exact_key(space: SearchSpace, rows: Floats, query: int, donor: int) -> float:
    """Return the float64 distance key, or NaN if the rows have no observed predictor in common."""
    weighted_sum = common_weight = 0.0
    integer_power = int(space.minkowski_p)
    for column in range(space.predictor_count):
        difference = rows[query, column] - space.donor_values[donor, column]
        term = abs(difference) * space.scale_factors[column]
        weight = space.feature_weights[column] if term == term else 0.0
        term = term if term == term else 0.0
        if column >= space.numeric_count:
            term = min(term, 1.0)
        elif space.minkowski_p == 2:
            term *= term
        elif integer_power == space.minkowski_p:
            base = term
            for _ in range(1, integer_power):
                term *= base
        else:
            term **= space.minkowski_p
        weighted_sum += weight * term
        common_weight += weight
    return weighted_sum / common_weight


@jit_inline
def _unpack_approximate_key(entry: int) -> float:
    return np.int32(entry >> 32).view(np.float32)  # type: ignore[return-value]


@jit_inline
def _compute_prefilter_limit(space: SearchSpace, key: float, tolerance: float) -> float:
    """Return a limit that every donor with an exact key up to `key` passes.

    `tolerance` bounds the absolute error of a distance, which is the key's p-th root. The relative
    error of the float32 arithmetic is added to it.
    """
    if space.minkowski_p == 2:
        limit = (np.sqrt(key) + tolerance) ** 2
    elif space.minkowski_p == 1:
        limit = key + tolerance
    else:
        limit = (key ** (1 / space.minkowski_p) + tolerance) ** space.minkowski_p
    relative_error = 2 * FLOAT32_EPSILON * (space.predictor_count + 4 * space.minkowski_p + 8)
    limit = limit * (1 + relative_error) + _UNDERFLOW_MARGIN
    return limit if limit < _MAX_FINITE_LIMIT else np.inf


@jit_inline
def _tighten_by_approximate_keys(
    space: SearchSpace, candidates: CandidateLists, query: int, cells: QueryCells, k: int
) -> float:
    """Lower each cell's limits to its k-th approximate key, and return the largest limit.

    Candidates beyond that limit are dropped.
    """
    entry_count = candidates.counters[query, ENTRY_COUNT]
    max_limit = np.float32(0)
    for cell in range(cells.query_offsets[query], cells.query_offsets[query + 1]):
        eligible_count = position = 0
        while (position < entry_count) & (eligible_count < k):
            donor = candidates.entries[query, position] & _DONOR_INDEX_MASK
            eligible_count += space.observed_mask[donor, cells.column_indices[cell]]
            position += 1
        if eligible_count == k:
            kth_key = _unpack_approximate_key(candidates.entries[query, position - 1])
            key_bound = kth_key * space.max_key_ratio + _UNDERFLOW_MARGIN
            # The tolerance applies twice: from the approximate key to the exact one, and back.
            tolerance = 2 * candidates.rounding_tolerances[query]
            limit = _compute_prefilter_limit(space, key_bound, tolerance)
            cells.loose_limits[cell] = min(cells.loose_limits[cell], limit)
            cells.strict_limits[cell] = min(cells.strict_limits[cell], limit)
        max_limit = max(max_limit, cells.loose_limits[cell])
    while (
        entry_count
        and _unpack_approximate_key(candidates.entries[query, entry_count - 1]) > max_limit
    ):
        entry_count -= 1
    candidates.counters[query, ENTRY_COUNT] = entry_count
    candidates.counters[query, INSERTIONS_SINCE_TIGHTENING] = 0
    return max_limit  # type: ignore[return-value]


@jit_inline
def _tighten_by_exact_keys(
    space: SearchSpace,
    tolerance: float,
    queries: QueryBlock,
    query: int,
    cells: QueryCells,
    top_k: TopKBuffer,
) -> float:
    """Lower each cell's limits to its k-th exact key, and return the largest limit.

    The strict limit rejects donors that could at best tie with the k-th neighbor and lose. That is
    decidable if its key is 0, or if the query has no numeric term so that keys are discrete.
    """
    last_rank = top_k.distance_keys.shape[1] - 1
    max_limit = np.float32(0)
    for cell in range(cells.query_offsets[query], cells.query_offsets[query + 1]):
        if top_k.neighbor_counts[cell] > last_rank:
            key = top_k.distance_keys[cell, last_rank]
            limit = _compute_prefilter_limit(space, key, tolerance)
            resolution = space.key_resolution_at_one if key == 1 else space.key_resolution
            resolution *= queries.section_ends[query, NUMERIC_TERMS] == 0
            strict_limit = max(limit - resolution, 0.0) if key > 0 else 0.0
            cells.loose_limits[cell] = min(cells.loose_limits[cell], limit)
            cells.strict_limits[cell] = min(cells.loose_limits[cell], strict_limit)
            cells.kth_donor_indices[cell] = top_k.donor_indices[cell, last_rank]
        max_limit = max(max_limit, cells.loose_limits[cell])
    return max_limit  # type: ignore[return-value]

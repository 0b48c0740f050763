"""The float32 SIMD prefilter: selects the lanes of a tile that could contain a neighbor.

A *tile* is a float32 array of shape (tile_rows, LANE_COUNT) with one donor per lane:

    rows 0 to d - 1   the scaled values of the d columns, NaN where missing
    row d             the total weight of the lane's observed predictors
    row d + 1         the donor's index

In a tile of bounding boxes, each lane is a box: the first d rows hold its lower corner, row d + 1
holds its lowest donor index, and d further rows hold its upper corner.
"""

from typing import NamedTuple

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.kernels.jit import jit_inline, make_named_tuple_type, make_writable_type
from imputeflow.kernels.simd import (
    LANE_COUNT,
    SimdVector,
    absolute,
    compare_less,
    convert_bits_to_float,
    convert_float_to_bits,
    floor,
    load,
    maximum,
    minimum,
    multiply_add,
    select_not_nan,
    select_positive,
    splat,
    store,
)

TILE_METADATA_ROW_COUNT = 2
# Just below the largest finite float32.
MAX_FLOAT32 = 3e38
# The sections of a query's terms, in order; also the columns of `QueryBlock.section_ends`.
NUMERIC_TERMS, CATEGORICAL_TERMS, MISSING_TERMS = range(3)


class QueryBlock(NamedTuple):
    """A block of queries, each as a list of terms with one term per predictor."""

    term_offsets: Ints
    """Shape (query_count, term_count): the flat offset of each term's column within a tile."""
    term_values: Floats
    """Same shape: the scaled value or, for a missing value, its column's weight."""
    section_ends: Ints
    """Shape (query_count, 3): where each section ends. The numeric one has an even length."""
    max_limits: Floats
    """Shape (query_count,): the largest of `QueryCells.loose_limits` among the query's cells."""


class QueryCells(NamedTuple):
    """The cells to impute, and for each the distance key below which a donor is a candidate."""

    query_offsets: Ints
    """Query i owns the cells from `query_offsets[i]` up to `query_offsets[i + 1]`."""
    column_indices: Ints
    loose_limits: Floats
    """The limit for donors that would win a tie with the current k-th neighbor."""
    strict_limits: Floats
    """The limit for donors with a higher index than that neighbor, which would lose a tie."""
    kth_donor_indices: Floats
    """That neighbor's index, or infinity while it is unknown."""


QUERY_BLOCK_TYPE = make_named_tuple_type(
    QueryBlock,
    make_writable_type("int32", 2),
    make_writable_type("float32", 2),
    make_writable_type("int32", 2),
    make_writable_type("float32"),
)
QUERY_CELLS_TYPE = make_named_tuple_type(
    QueryCells, *[make_writable_type("int64")] * 2, *[make_writable_type("float32")] * 3
)


def allocate_query_block(query_count: int, predictor_count: int) -> QueryBlock:
    """Return uninitialized scratch space for `query_count` queries."""
    # One extra term pads the numeric section, and one absorbs the last branch-free write.
    shape = (query_count, predictor_count + 2)
    return QueryBlock(
        term_offsets=np.empty(shape, np.int32),
        term_values=np.empty(shape, np.float32),
        section_ends=np.empty((query_count, 3), np.int32),
        max_limits=np.empty(query_count, np.float32),
    )


@jit_inline
def slice_query_cells(cells: QueryCells, first_query: int) -> QueryCells:
    """Return a view of `cells` in which `first_query` is query 0."""
    return QueryCells(
        cells.query_offsets[first_query:],
        cells.column_indices,
        cells.loose_limits,
        cells.strict_limits,
        cells.kth_donor_indices,
    )


@jit_inline
def prefilter_tile(
    tiles: Floats,
    tile_offset: int,
    upper_corner_offset: int,
    queries: QueryBlock,
    query: int,
    cells: QueryCells,
    weights: Floats,
    power: float,
    keys: Floats,
) -> int:
    """Return a bitmask of the lanes that may improve the neighbors of any of the query's cells.

    `tile_offset` is the tile's flat offset in `tiles`. `upper_corner_offset` is the flat distance
    from a box's lower corner to its upper corner, or 0 for a tile of points. If the result is
    nonzero, `keys` holds the approximate keys of its lanes and infinity elsewhere.
    """
    distance_sum, common_weight = _compute_distance_sums(
        tiles, tile_offset, upper_corner_offset, queries, query, weights, power
    )
    # Keys are compared as `sum < limit * weight`, which avoids a division for most tiles.
    if not compare_less(distance_sum, splat(queries.max_limits[query]) * common_weight):
        return 0
    donor_indices = load(tiles, tile_offset + (len(weights) + 1) * LANE_COUNT)
    limit = splat(0)
    for cell in range(cells.query_offsets[query], cells.query_offsets[query + 1]):
        cell_limit = select_positive(
            donor_indices - splat(cells.kth_donor_indices[cell]),
            splat(cells.strict_limits[cell]),
            splat(cells.loose_limits[cell]),
        )
        target_values = load(tiles, tile_offset + np.int64(cells.column_indices[cell]) * LANE_COUNT)
        limit = select_not_nan(target_values, maximum(cell_limit, limit), limit)
    limit = limit * common_weight
    store(
        keys, 0, select_positive(limit - distance_sum, distance_sum / common_weight, splat(np.inf))
    )
    return compare_less(distance_sum, limit)  # type: ignore[no-any-return]


@jit_inline
def _compute_distance_sums(
    tiles: Floats,
    tile_offset: int,
    upper_corner_offset: int,
    queries: QueryBlock,
    query: int,
    weights: Floats,
    power: float,
) -> tuple[SimdVector, SimdVector]:
    """Return each lane's sum of `|difference| ** power` and the weight of the common predictors."""
    offsets, values = queries.term_offsets, queries.term_values
    numeric_end = queries.section_ends[query, NUMERIC_TERMS]
    categorical_end = queries.section_ends[query, CATEGORICAL_TERMS]
    # Two accumulators hide instruction latency. Sums only grow, so `maximum` with the previous
    # sum discards the NaN that a donor's missing value produces.
    first_sum = second_sum = splat(0)
    if power == 2:
        for term in range(0, numeric_end, 2):
            offset = tile_offset + offsets[query, term]
            first = _load_difference(tiles, offset, upper_corner_offset, values[query, term])
            offset = tile_offset + offsets[query, term + 1]
            second = _load_difference(tiles, offset, upper_corner_offset, values[query, term + 1])
            first_sum = maximum(multiply_add(first, first, first_sum), first_sum)
            second_sum = maximum(multiply_add(second, second, second_sum), second_sum)
    else:
        integer_power = int(power)
        for term in range(numeric_end):
            offset = tile_offset + offsets[query, term]
            difference = _load_difference(tiles, offset, upper_corner_offset, values[query, term])
            base = powered = maximum(absolute(difference), splat(0))
            if integer_power == power:
                for _ in range(1, integer_power):
                    powered = powered * base
            else:
                powered = _underestimate_power(base, power)
            first_sum = first_sum + powered
    for term in range(numeric_end, categorical_end):
        column_offset = offsets[query, term]
        offset = tile_offset + column_offset
        difference = _load_difference(tiles, offset, upper_corner_offset, values[query, term])
        mismatch_sum = second_sum + splat(weights[column_offset // LANE_COUNT])
        second_sum = select_positive(absolute(difference), mismatch_sum, second_sum)

    # Start from the donor's observed weight, and subtract the predictors that the query lacks.
    common_weight = load(tiles, tile_offset + len(weights) * LANE_COUNT)
    for term in range(categorical_end, queries.section_ends[query, MISSING_TERMS]):
        donor_values = load(tiles, tile_offset + offsets[query, term])
        reduced_weight = common_weight - splat(values[query, term])
        common_weight = select_not_nan(donor_values, reduced_weight, common_weight)
    return minimum(first_sum + second_sum, splat(MAX_FLOAT32)), common_weight


@jit_inline
def _load_difference(
    tiles: Floats, offset: int, upper_corner_offset: int, query_value: float
) -> SimdVector:
    """Return each donor's value minus `query_value`, or each box's distance from it."""
    value = splat(query_value)
    difference = load(tiles, offset) - value
    if upper_corner_offset:
        upper_corner = load(tiles, offset + upper_corner_offset)
        return maximum(maximum(difference, value - upper_corner), splat(0))
    return difference


@jit_inline
def _underestimate_power(base: SimdVector, power: float) -> SimdVector:
    """Return a lower bound on `base ** power` that is within a few percent of it.

    It evaluates `2 ** (power * log2(base))`. A float32's bit pattern, read as an integer, is a
    piecewise-linear approximation of its logarithm (with exponent bias 127 and 23 mantissa bits).
    Each direction adds a parabolic correction, and a margin keeps the result below the true value.
    """
    linear_log = convert_bits_to_float(base) * splat(2.0**-23) - splat(127)
    fraction = linear_log - floor(linear_log)
    exponent = multiply_add(splat(0.346) * fraction, splat(1) - fraction, linear_log) * splat(power)
    margin = splat(0.008 * power + 0.005)
    exponent = maximum(minimum(exponent - margin, splat(127)), splat(-127))
    fraction = exponent - floor(exponent)
    linear_log = multiply_add(splat(-0.34) * fraction, splat(1) - fraction, exponent)
    return convert_float_to_bits(maximum(linear_log + splat(127), splat(0)) * splat(2.0**23))

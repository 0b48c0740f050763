"""Builds a k-d tree in which missing values get a separate branch, and stores it as SIMD tiles.

Only two levels of the tree are kept: *leaves* of up to 64 donors, and *groups* of up to 64
consecutive leaves. `prefilter` describes the layout of a tile.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from imputeflow.arrays import Array, Floats, Ints, Mask
from imputeflow.kernels.jit import (
    jit_helper,
    jit_inline,
    jit_kernel,
    make_named_tuple_type,
    make_readonly_type,
    make_writable_type,
)
from imputeflow.kernels.knn.prefilter import MAX_FLOAT32, TILE_METADATA_ROW_COUNT
from imputeflow.kernels.knn.top_k import SearchSpace
from imputeflow.kernels.simd import LANE_COUNT

# A subtree of at most this size becomes a group. Not 64 leaves' worth, as leaves are not all full.
_MAX_GROUP_ROWS = 48 * LANE_COUNT
# A smaller branch would leave most of a leaf's lanes unused.
_MIN_BRANCH_ROWS = LANE_COUNT // 3
_SPREAD_SAMPLE_PAIRS = 24
# Knuth's multiplicative hash constant, for pseudo-random but deterministic pivots.
_PIVOT_MULTIPLIER = 2654435761
_CACHE_LINE_BYTES = 64
_FLOAT32_BYTES = 4


class KDTreeTiles(NamedTuple):
    """The donors of a k-d tree and the summaries of its nodes, as read-only arrays."""

    leaf_tiles: Floats
    """One tile per leaf."""
    leaf_donor_indices: Ints
    """Shape (leaf_count, LANE_COUNT): the donor in each lane."""
    group_offsets: Ints
    """The index of each group's first leaf."""
    bounding_boxes: Floats
    """One tile per group with a lane per leaf, followed by tiles with a lane per group."""
    centroids: Floats
    """The mean of each leaf and group, ordered like `bounding_boxes`."""


KD_TREE_TILES_TYPE = make_named_tuple_type(
    KDTreeTiles,
    make_readonly_type("float32", 3),
    make_readonly_type("int32", 2),
    make_readonly_type("int64"),
    *[make_readonly_type("float32", 3)] * 2,
)


def build_tiles(space: SearchSpace, scaled_rows: Floats, donor_indices: Ints) -> KDTreeTiles:
    """Build the tree over float32 `scaled_rows`, which are the donors at `donor_indices`."""
    column_count = scaled_rows.shape[1]
    row_order, leaf_offsets, group_offsets = partition_rows(space, scaled_rows)
    lane_positions, leaf_used_mask = _assign_lanes(leaf_offsets, len(row_order))
    lane_rows = row_order[lane_positions]
    leaf_donor_indices = donor_indices[lane_rows].astype(np.int32)
    leaf_tiles = _pack_tiles(
        space, scaled_rows.take(lane_rows, axis=0), leaf_donor_indices, leaf_used_mask
    )

    # Nodes are numbered leaves first, then groups.
    leaf_count, group_count = len(leaf_tiles), len(group_offsets)
    leaf_nodes, leaf_node_mask = _assign_lanes(group_offsets, leaf_count)
    group_nodes, group_node_mask = _assign_lanes(np.arange(0, group_count, LANE_COUNT), group_count)
    lane_nodes = np.concatenate([leaf_nodes, leaf_count + group_nodes])
    node_used_mask = np.concatenate([leaf_node_mask, group_node_mask])

    def summarize_nodes(leaf_statistics: Array, reduction: np.ufunc) -> Array:
        """Reduce per-leaf statistics over each group, and arrange both by tile and lane."""
        group_statistics = reduction.reduceat(leaf_statistics, group_offsets)
        lane_statistics: Array = np.concatenate([leaf_statistics, group_statistics])[lane_nodes]
        return lane_statistics

    values = leaf_tiles[:, :column_count]
    observed_mask = ~np.isnan(values)
    # A lower bound is NaN if any donor lacks the column; an upper bound only if all do.
    lower_bounds = summarize_nodes(values.min(axis=2), np.minimum)
    upper_bounds = summarize_nodes(np.fmax.reduce(values, axis=2), np.fmax)
    counts = summarize_nodes(observed_mask.sum(axis=2, dtype=np.float32), np.add)
    sums = summarize_nodes(np.where(observed_mask, values, np.float32(0)).sum(axis=2), np.add)
    min_donor_indices = summarize_nodes(leaf_donor_indices.min(axis=1), np.minimum)
    # A column that only some of a box's donors have gives no lower bound on their distance.
    is_partially_observed = np.isnan(lower_bounds) & ~np.isnan(upper_bounds)
    lower_bounds[is_partially_observed] = -np.inf
    upper_bounds[is_partially_observed] = np.inf

    bounding_boxes = _pack_tiles(
        space, lower_bounds, min_donor_indices, node_used_mask, upper_bounds
    )
    centroids = _pack_tiles(space, sums / counts, min_donor_indices, node_used_mask)
    tree = KDTreeTiles(leaf_tiles, leaf_donor_indices, group_offsets, bounding_boxes, centroids)
    for array in tree:
        array.flags.writeable = False
    return tree


def partition_rows(space: SearchSpace, scaled_rows: Floats) -> tuple[Ints, Ints, Ints]:
    """Split float32 `scaled_rows` recursively on the predictors of `space`.

    Returns
    -------
    row_order : ndarray
        The permutation that sorts the rows by leaf.
    leaf_offsets : ndarray
        Where each leaf starts in `row_order`.
    group_offsets : ndarray
        The index of each group's first leaf.
    """
    row_count = len(scaled_rows)
    row_order = np.arange(row_count)
    leaf_offsets, group_offsets = np.empty((2, row_count + 1), np.int64)
    leaf_count, group_count = _partition_rows(
        scaled_rows,
        space.float32_weights[: space.predictor_count],
        space.numeric_count,
        row_order,
        leaf_offsets,
        group_offsets,
        np.empty(row_count, np.float32),
        np.empty(space.predictor_count, np.float32),
        np.empty((row_count // 4 + 2, 3), np.int64),
    )
    return row_order, leaf_offsets[:leaf_count], group_offsets[:group_count]


def _assign_lanes(run_offsets: Ints, item_count: int) -> tuple[Ints, Mask]:
    """Return the item in each lane, with one tile per run of items, and a mask of used lanes.

    Unused lanes repeat the run's first item.
    """
    items = run_offsets[:, None] + np.arange(LANE_COUNT)
    used_mask = items < np.append(run_offsets[1:], item_count)[:, None]
    return np.where(used_mask, items, run_offsets[:, None]), used_mask


def _pack_tiles(
    space: SearchSpace,
    values: Floats,
    donor_indices: Ints,
    used_mask: Mask,
    upper_bounds: Floats | None = None,
) -> Floats:
    """Transpose (tile_count, LANE_COUNT, column_count) `values` into cache-aligned tiles."""
    tile_count, _, column_count = values.shape
    point_row_count = column_count + TILE_METADATA_ROW_COUNT
    row_count = point_row_count + (0 if upper_bounds is None else column_count)
    size = tile_count * row_count * LANE_COUNT
    buffer = np.empty(size + _CACHE_LINE_BYTES // _FLOAT32_BYTES, np.float32)
    aligned_start = -buffer.ctypes.data % _CACHE_LINE_BYTES // _FLOAT32_BYTES
    tiles = buffer[aligned_start : aligned_start + size].reshape(-1, row_count, LANE_COUNT)

    tiles[:, :column_count] = values.transpose(0, 2, 1)
    observed_mask = ~np.isnan(tiles[:, :column_count])
    observed_weights = np.einsum("tcl,c->tl", observed_mask, space.quantized_weights)
    # An unused lane has zero weight, so it never passes the prefilter.
    tiles[:, column_count] = observed_weights * used_mask
    tiles[:, column_count + 1] = donor_indices
    if upper_bounds is not None:
        tiles[:, point_row_count:] = upper_bounds.transpose(0, 2, 1)
    return tiles


@jit_kernel(
    make_readonly_type("float32", 2),
    make_readonly_type("float32"),
    types.int64,
    *[make_writable_type("int64")] * 3,
    *[make_writable_type("float32")] * 2,
    make_writable_type("int64", 2),
)
def _partition_rows(
    rows: Floats,
    weights: Floats,
    numeric_count: int,
    row_order: Ints,
    leaf_offsets: Ints,
    group_offsets: Ints,
    keys: Floats,
    spreads: Floats,
    stack: Ints,
) -> tuple[int, int]:
    """Split depth-first, and return the number of leaves and of groups.

    A stack entry is a node's start and end in `row_order`, and whether it is not yet in a group.
    """
    leaf_count = group_count = 0
    stack[0, 0], stack[0, 1], stack[0, 2] = 0, len(rows), True
    depth = 1
    while depth:
        depth -= 1
        start, end, is_ungrouped = stack[depth, 0], stack[depth, 1], stack[depth, 2] != 0
        is_leaf = end - start <= LANE_COUNT
        if is_ungrouped:
            starts_group = end - start <= _MAX_GROUP_ROWS
        else:
            starts_group = is_leaf and leaf_count - group_offsets[group_count - 1] == LANE_COUNT
        if starts_group:
            group_offsets[group_count] = leaf_count
            group_count += 1
        if is_leaf:
            leaf_offsets[leaf_count] = start
            leaf_count += 1
            continue

        column = _choose_split_column(rows, weights, numeric_count, row_order, start, end, spreads)
        missing_count = 0
        for position in range(start, end):
            key = rows[row_order[position], column]
            keys[position] = key if key == key else np.float32(np.inf)
            missing_count += key != key
        # Separate the missing values if both branches are large enough.
        smaller_branch_size = min(missing_count, end - start - missing_count)
        if smaller_branch_size >= _MIN_BRANCH_ROWS + (end - start) // 1024:
            split = _partition_by_pivot(keys, row_order, start, end, np.float32(MAX_FLOAT32))
        else:
            split = _split_near_median(keys, row_order, start, end)
        # The right child replaces this entry, and the left child goes on top.
        stack[depth, 0] = split
        stack[depth + 1, 0], stack[depth + 1, 1] = start, split
        stack[depth, 2] = stack[depth + 1, 2] = is_ungrouped and not starts_group
        depth += 2
    return leaf_count, group_count


@jit_inline
def _choose_split_column(
    rows: Floats,
    weights: Floats,
    numeric_count: int,
    row_order: Ints,
    start: int,
    end: int,
    spreads: Floats,
) -> int:
    """Return the column with the largest spread, estimated from a sample of row pairs."""
    for column in range(len(spreads)):
        spreads[column] = 0
    stride = (end - start) // (2 * _SPREAD_SAMPLE_PAIRS)
    for pair in range(_SPREAD_SAMPLE_PAIRS):
        first_row = row_order[start + pair * stride]
        second_row = row_order[end - 1 - pair * stride]
        for column in range(numeric_count):
            difference = abs(rows[first_row, column] - rows[second_row, column])
            # The comparison is false for NaN.
            spreads[column] += difference if difference > 0 else np.float32(0)
        for column in range(numeric_count, len(spreads)):
            if abs(rows[first_row, column] - rows[second_row, column]) > 0:
                # Counted twice, because one split can remove a categorical column's whole spread.
                spreads[column] += 2 * weights[column]
    best_column = 0
    for column in range(len(spreads)):
        if spreads[column] > spreads[best_column]:
            best_column = column
    return best_column


@jit_inline
def _split_near_median(keys: Floats, row_order: Ints, start: int, end: int) -> int:
    """Partition by quickselect, and return the split position.

    The split is at the multiple of the leaf size next to the median, so that leaves are full. It
    moves to the edge of a long run of equal keys, unless that would unbalance the tree.
    """
    target = start + (end - start + 2 * LANE_COUNT - 1) // (2 * LANE_COUNT) * LANE_COUNT
    low, high = start, end
    iteration = 0
    while True:
        iteration += 1
        pivot = keys[low + (iteration * _PIVOT_MULTIPLIER + high) % (high - low)]
        equal_end = _partition_by_pivot(keys, row_order, low, high, pivot)
        if equal_end <= target:
            low = equal_end
            continue
        below_pivot = np.nextafter(pivot, np.float32(-np.inf))
        equal_start = _partition_by_pivot(keys, row_order, low, equal_end, below_pivot)
        if equal_start > target:
            high = equal_start
            continue
        edge = equal_start if target - equal_start < equal_end - target else equal_end
        is_unbalanced = min(edge - start, end - edge) < (end - start) // 16 + _MIN_BRANCH_ROWS
        return target if is_unbalanced or equal_end - equal_start < LANE_COUNT // 2 else edge


@jit_helper
def _partition_by_pivot(
    keys: Floats, row_order: Ints, start: int, end: int, pivot: np.float32
) -> int:
    """Move keys up to `pivot` to the front (branch-free Lomuto scheme); return where they end."""
    boundary = start
    for position in range(start, end):
        key, row = keys[position], row_order[position]
        keys[position], row_order[position] = keys[boundary], row_order[boundary]
        keys[boundary], row_order[boundary] = key, row
        boundary += key <= pivot
    return boundary

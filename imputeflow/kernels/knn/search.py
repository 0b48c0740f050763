"""The exact neighbor search: prune bounding boxes, prefilter in float32, then rank in float64.

The prefilter discards only donors that cannot be among the nearest, and ties are broken by donor
index. The result therefore does not depend on the tree, the threads or the other queries.

Sets of queries and sets of lanes are represented as 64-bit masks.

A tile is a float32 array with one donor, centroid or bounding box per SIMD lane. A key is a donor's
sort key, a monotonic function of its distance. A limit is an upper bound on the key of the k-th
neighbor. A query's terms are its (column offset, value) pairs.
"""

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.kernels.jit import (
    jit_helper,
    jit_inline,
    jit_kernel,
    make_readonly_type,
    make_writable_type,
)
from imputeflow.kernels.knn.kd_tree import KD_TREE_TILES_TYPE, KDTreeTiles
from imputeflow.kernels.knn.prefilter import (
    MISSING_TERMS,
    NUMERIC_TERMS,
    QUERY_BLOCK_TYPE,
    QUERY_CELLS_TYPE,
    TILE_METADATA_ROW_COUNT,
    QueryBlock,
    QueryCells,
    allocate_query_block,
    prefilter_tile,
    slice_query_cells,
)
from imputeflow.kernels.knn.top_k import (
    CANDIDATE_LISTS_TYPE,
    ENTRY_COUNT,
    FLOAT32_EPSILON,
    HAS_OVERFLOWED,
    INSERTIONS_SINCE_TIGHTENING,
    SEARCH_SPACE_TYPE,
    TOP_K_BUFFER_TYPE,
    CandidateLists,
    SearchSpace,
    TopKBuffer,
    allocate_candidate_lists,
    insert_candidates,
    rank_candidates,
)
from imputeflow.kernels.simd import (
    LANE_COUNT,
    compare_less,
    count_trailing_zeros,
    load,
    reduce_min,
    splat,
)

# The number of queries that scan a leaf together while it is in the L1 cache.
QUERY_BLOCK_SIZE = 64
# Scaled float32 values are clipped to this magnitude.
MAX_SCALED_VALUE = 1e30
_MAX_UNCLIPPED_VALUE = 1e29


def search_neighbors(
    space: SearchSpace,
    tree: KDTreeTiles,
    rows: Floats,
    scaled_rows: Floats,
    cells: QueryCells,
    top_k: TopKBuffer,
) -> None:
    """Write the nearest donors of each of `cells` to `top_k`.

    `rows` holds the queries in the column order of `space`. `scaled_rows` holds them in float32,
    scaled like the tiles of `tree`.
    """
    k = top_k.distance_keys.shape[1]
    _search_blocks(
        space,
        tree,
        rows,
        scaled_rows,
        cells,
        top_k,
        allocate_query_block(QUERY_BLOCK_SIZE, space.predictor_count),
        allocate_candidate_lists(QUERY_BLOCK_SIZE, capacity=4 * k + 32),
        np.empty((2, LANE_COUNT), np.float32),
        np.zeros((4, LANE_COUNT), np.int64),
    )


@jit_kernel(
    SEARCH_SPACE_TYPE,
    KD_TREE_TILES_TYPE,
    make_readonly_type("float64", 2),
    make_readonly_type("float32", 2),
    QUERY_CELLS_TYPE,
    TOP_K_BUFFER_TYPE,
    QUERY_BLOCK_TYPE,
    CANDIDATE_LISTS_TYPE,
    make_writable_type("float32", 2),
    make_writable_type("int64", 2),
)
def _search_blocks(
    space: SearchSpace,
    tree: KDTreeTiles,
    all_rows: Floats,
    all_scaled_rows: Floats,
    all_cells: QueryCells,
    top_k: TopKBuffer,
    queries: QueryBlock,
    candidates: CandidateLists,
    key_scratch: Floats,
    mask_scratch: Ints,
) -> None:
    keys, centroid_keys = key_scratch[0], key_scratch[1]
    # For each query: the leaf group of its first phase, and the leaves scanned in that phase.
    seed_groups, seed_leaf_masks = mask_scratch[0], mask_scratch[1]
    # For each lane of the current box tile: the queries that must descend into it.
    group_query_masks, leaf_query_masks = mask_scratch[2], mask_scratch[3]
    group_count = len(tree.group_offsets)
    seed_leaf_count = 3 + top_k.distance_keys.shape[1] // 8

    for first_query in range(0, len(all_rows), QUERY_BLOCK_SIZE):
        rows, scaled_rows = all_rows[first_query:], all_scaled_rows[first_query:]
        cells = slice_query_cells(all_cells, first_query)
        query_count = min(QUERY_BLOCK_SIZE, len(rows))

        # Phase 1: scan the leaves with the nearest centroids, because boxes are pruned only once
        # the limits are tight.
        for query in range(query_count):
            candidates.counters[query, ENTRY_COUNT] = 0
            candidates.counters[query, INSERTIONS_SINCE_TIGHTENING] = 0
            candidates.counters[query, HAS_OVERFLOWED] = 0
            candidates.rounding_tolerances[query] = _write_terms(space, scaled_rows, queries, query)
            queries.max_limits[query] = np.inf
            seed_group = _find_nearest_group(space, tree, queries, query, cells, keys)
            seed_groups[query] = seed_group
            seed_leaf_masks[query] = 0
            lane_mask = _prefilter_nodes(
                space, tree.centroids, seed_group, queries, query, cells, centroid_keys
            )
            for _ in range(seed_leaf_count):
                if lane_mask:
                    lane = _find_nearest_lane(lane_mask, centroid_keys)
                    lane_mask ^= 1 << lane
                    centroid_keys[lane] = np.inf
                    seed_leaf_masks[query] |= 1 << lane
                    leaf = tree.group_offsets[seed_group] + lane
                    _scan_leaf(
                        space, tree, leaf, 1 << query, rows, queries, cells, top_k, candidates, keys
                    )

        # Phase 2: scan each remaining leaf once, for all queries that cannot prune its box.
        for group in range(group_count):
            group_lane = group % LANE_COUNT
            if group_lane == 0:
                tile = group_count + group // LANE_COUNT
                for query in range(query_count):
                    lane_mask = _prefilter_nodes(
                        space, tree.bounding_boxes, tile, queries, query, cells, keys
                    )
                    _add_query_to_lanes(group_query_masks, lane_mask, query)
            query_mask = group_query_masks[group_lane]
            group_query_masks[group_lane] = 0
            pending_leaf_mask = 0
            while query_mask:
                query = count_trailing_zeros(query_mask)
                query_mask &= query_mask - 1
                lane_mask = _prefilter_nodes(
                    space, tree.bounding_boxes, group, queries, query, cells, keys
                )
                if group == seed_groups[query]:
                    lane_mask &= ~seed_leaf_masks[query]
                _add_query_to_lanes(leaf_query_masks, lane_mask, query)
                pending_leaf_mask |= lane_mask
            while pending_leaf_mask:
                lane = count_trailing_zeros(pending_leaf_mask)
                pending_leaf_mask &= pending_leaf_mask - 1
                leaf = tree.group_offsets[group] + lane
                query_mask = leaf_query_masks[lane]
                leaf_query_masks[lane] = 0
                _scan_leaf(
                    space, tree, leaf, query_mask, rows, queries, cells, top_k, candidates, keys
                )

        for query in range(query_count):
            rank_candidates(space, candidates, query, rows, cells, top_k)


@jit_helper
def _write_terms(space: SearchSpace, scaled_rows: Floats, queries: QueryBlock, query: int) -> float:
    """Write a query's terms, and return a bound on the float32 rounding error of its distances."""
    term = 0
    max_magnitude = 0.0
    for section in range(3):
        for column in range(space.predictor_count):
            value = scaled_rows[query, column]
            column_section = MISSING_TERMS if value != value else int(column >= space.numeric_count)
            # Branch-free: always write the term, but advance only if it is in this section.
            queries.term_offsets[query, term] = column * LANE_COUNT
            queries.term_values[query, term] = (
                space.quantized_weights[column] if section == MISSING_TERMS else value
            )
            term += column_section == section
            if section == NUMERIC_TERMS and column_section == NUMERIC_TERMS:
                # A key is a weighted mean, so the worst column bounds its rounding error.
                weight_scale = space.feature_weights[column] ** (1 / space.minkowski_p)
                max_magnitude = max(max_magnitude, abs(value) / weight_scale)
        if section == NUMERIC_TERMS and term % 2:
            # The prefilter reads numeric terms in pairs, and a NaN term adds nothing.
            queries.term_offsets[query, term] = 0
            queries.term_values[query, term] = np.nan
            term += 1
        queries.section_ends[query, section] = term
    if max_magnitude > _MAX_UNCLIPPED_VALUE:
        return np.inf
    return float(4 * FLOAT32_EPSILON * max_magnitude)


@jit_inline
def _find_nearest_group(
    space: SearchSpace,
    tree: KDTreeTiles,
    queries: QueryBlock,
    query: int,
    cells: QueryCells,
    keys: Floats,
) -> int:
    """Return the leaf group whose centroid is nearest to the query, or 0 if none is comparable."""
    group_count = len(tree.group_offsets)
    nearest_group = 0
    min_key = np.float32(np.inf)
    for tile in range(group_count, len(tree.centroids)):
        lane_mask = _prefilter_nodes(space, tree.centroids, tile, queries, query, cells, keys)
        if lane_mask:
            lane = _find_nearest_lane(lane_mask, keys)
            if keys[lane] < min_key:
                nearest_group = (tile - group_count) * LANE_COUNT + lane
                min_key = keys[lane]
    return nearest_group


@jit_helper
def _prefilter_nodes(
    space: SearchSpace,
    tiles: Floats,
    tile: int,
    queries: QueryBlock,
    query: int,
    cells: QueryCells,
    keys: Floats,
) -> int:
    """Prefilter a tile of centroids or of bounding boxes, which have more rows."""
    point_row_count = len(space.feature_weights) + TILE_METADATA_ROW_COUNT
    upper_corner_offset = point_row_count * LANE_COUNT if tiles.shape[1] > point_row_count else 0
    return prefilter_tile(
        tiles,
        tile * tiles.shape[1] * LANE_COUNT,
        upper_corner_offset,
        queries,
        query,
        cells,
        space.float32_weights,
        space.minkowski_p,
        keys,
    )


@jit_helper
def _scan_leaf(
    space: SearchSpace,
    tree: KDTreeTiles,
    leaf: int,
    query_mask: int,
    rows: Floats,
    queries: QueryBlock,
    cells: QueryCells,
    top_k: TopKBuffer,
    candidates: CandidateLists,
    keys: Floats,
) -> None:
    """Compare a leaf's donors with each query in `query_mask`."""
    tile_offset = leaf * tree.leaf_tiles.shape[1] * LANE_COUNT
    while query_mask:
        query = count_trailing_zeros(query_mask)
        query_mask &= query_mask - 1
        lane_mask = prefilter_tile(
            tree.leaf_tiles,
            tile_offset,
            0,
            queries,
            query,
            cells,
            space.float32_weights,
            space.minkowski_p,
            keys,
        )
        if lane_mask:
            donors = tree.leaf_donor_indices[leaf]
            insert_candidates(
                space, donors, lane_mask, keys, candidates, queries, query, rows, cells, top_k
            )


@jit_inline
def _find_nearest_lane(lane_mask: int, keys: Floats) -> int:
    """Return the lane in `lane_mask` with the smallest key. Other lanes' keys must be infinite."""
    key_vector = load(keys, 0)
    nearest_mask = lane_mask & ~compare_less(splat(reduce_min(key_vector)), key_vector)
    return count_trailing_zeros(nearest_mask or lane_mask)  # type: ignore[no-any-return]


@jit_inline
def _add_query_to_lanes(query_masks: Ints, lane_mask: int, query: int) -> None:
    """Set bit `query` in `query_masks[lane]` for each lane in `lane_mask`."""
    for lane in range(LANE_COUNT):
        query_masks[lane] |= ((lane_mask >> lane) & 1) << query

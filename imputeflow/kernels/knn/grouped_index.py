"""Exact neighbor search within each row's `group_by` group.

Large groups get a k-d tree each. Small groups are searched by brute force in a single kernel call,
so the overhead does not grow with their number.
"""

from collections.abc import Callable

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.kernels.jit import jit_kernel, make_readonly_type
from imputeflow.kernels.knn.index import (
    BaseNeighborIndex,
    DistanceMetric,
    KDTreeIndex,
    NeighborResult,
)
from imputeflow.kernels.knn.prefilter import QUERY_CELLS_TYPE, QueryCells, slice_query_cells
from imputeflow.kernels.knn.top_k import (
    CANDIDATE_LISTS_TYPE,
    ENTRY_COUNT,
    SEARCH_SPACE_TYPE,
    TOP_K_BUFFER_TYPE,
    CandidateLists,
    SearchSpace,
    TopKBuffer,
    allocate_candidate_lists,
    rank_candidates,
)

_MAX_BRUTE_FORCE_GROUP_SIZE = 256
_CHUNK_ROW_COUNT = 4096


class GroupedNeighborIndex(BaseNeighborIndex):
    """Searches only the donors that have the query's code in the column `group_column_index`.

    A query whose group is missing or unseen has no neighbors.
    """

    def __init__(
        self, donors: Floats, metric: DistanceMetric, k: int, group_column_index: int
    ) -> None:
        super().__init__(donors, metric, k)
        self._group_column_index = group_column_index
        self._donor_order = np.argsort(donors[:, group_column_index], kind="stable")
        self._sorted_codes = donors[self._donor_order, group_column_index]
        codes, starts, sizes = np.unique(self._sorted_codes, return_index=True, return_counts=True)
        self._tree_indexes = {
            code: KDTreeIndex(donors[self._donor_order[start : start + size]], metric, k)
            for code, start, size in zip(codes.tolist(), starts, sizes, strict=True)
            if size > _MAX_BRUTE_FORCE_GROUP_SIZE and not np.isnan(code)
        }

    def predict_cells(
        self,
        rows: Floats,
        impute_mask: Mask,
        estimator: Callable[[NeighborResult], Floats],
        threads: int | None,
    ) -> Floats:
        query_indices = np.flatnonzero(impute_mask.any(axis=1))
        # Sorted by group, so that each chunk searches few trees.
        query_codes = rows[query_indices, self._group_column_index]
        query_indices = query_indices[np.argsort(query_codes, kind="stable")]
        chunks = [
            query_indices[start : start + _CHUNK_ROW_COUNT]
            for start in range(0, len(query_indices), _CHUNK_ROW_COUNT)
        ]
        return self._predict_chunks(rows, impute_mask, estimator, threads, chunks)

    def find_neighbors(
        self, rows: Floats, impute_mask: Mask, row_indices: Ints | None = None
    ) -> NeighborResult:
        query_codes = np.nan_to_num(rows[:, self._group_column_index], nan=-1)
        group_starts = np.searchsorted(self._sorted_codes, query_codes)
        group_sizes = np.searchsorted(self._sorted_codes, query_codes, "right") - group_starts
        has_tree = group_sizes > _MAX_BRUTE_FORCE_GROUP_SIZE

        cell_rows, cells, top_k = self._allocate_search(impute_mask)
        _search_by_brute_force(
            self._space,
            self._donor_order,
            group_starts,
            np.where(has_tree, 0, group_sizes),
            self._encode_rows(rows),
            cells,
            top_k,
            allocate_candidate_lists(1, capacity=_MAX_BRUTE_FORCE_GROUP_SIZE),
        )
        result = self._build_result(cell_rows, row_indices, cells, top_k)

        for code in np.unique(query_codes[has_tree]).tolist():
            row_mask = query_codes == code
            cell_mask = row_mask[cell_rows]
            neighbors = self._tree_indexes[code].find_neighbors(
                rows[row_mask], impute_mask[row_mask]
            )
            # The tree numbers its donors from the start of the group.
            group_start = group_starts[row_mask.argmax()]
            donor_indices = self._donor_order[group_start + neighbors.donor_indices]
            result.donor_indices[cell_mask] = np.where(
                neighbors.donor_indices < 0, -1, donor_indices
            )
            result.distances[cell_mask] = neighbors.distances
        return result


@jit_kernel(
    SEARCH_SPACE_TYPE,
    *[make_readonly_type("int64")] * 3,
    make_readonly_type("float64", 2),
    QUERY_CELLS_TYPE,
    TOP_K_BUFFER_TYPE,
    CANDIDATE_LISTS_TYPE,
)
def _search_by_brute_force(
    space: SearchSpace,
    donor_order: Ints,
    group_starts: Ints,
    group_sizes: Ints,
    rows: Floats,
    cells: QueryCells,
    top_k: TopKBuffer,
    candidates: CandidateLists,
) -> None:
    """Rank every donor of each query's group, reusing one candidate list."""
    for query in range(len(rows)):
        for position in range(group_sizes[query]):
            candidates.entries[0, position] = donor_order[group_starts[query] + position]
        candidates.counters[0, ENTRY_COUNT] = group_sizes[query]
        rank_candidates(space, candidates, 0, rows[query:], slice_query_cells(cells, query), top_k)

"""The neighbor index of all KNN methods. Donors and queries may both have missing values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.kernels.knn.kd_tree import build_tiles, partition_rows
from imputeflow.kernels.knn.prefilter import QueryCells
from imputeflow.kernels.knn.search import MAX_SCALED_VALUE, QUERY_BLOCK_SIZE, search_neighbors
from imputeflow.kernels.knn.top_k import NO_DONOR, SearchSpace, TopKBuffer
from imputeflow.kernels.row_hashing import find_duplicate_rows
from imputeflow.kernels.thread_pool import map_in_threads

# Search cost is measured in donor values compared. A chunk takes under a second, which bounds the
# latency of KeyboardInterrupt, but longer than starting a thread.
_MAX_CHUNK_COST = 2**31
_MIN_CHUNK_COST = 2**24
_COST_PER_NEIGHBOR = 4000
_PREFERRED_CHUNK_COUNT = 16
# Bounds the memory of a chunk's results.
_MAX_CHUNK_NEIGHBORS = 2**19
_CPU_CACHE_BYTES = 2**21
_CENTER_SAMPLE_SIZE = 128
_FLOAT32_MANTISSA_BITS = 23


@dataclass(frozen=True)
class DistanceMetric:
    """A weighted Minkowski distance over mixed columns. Each array has one entry per column."""

    feature_weights: Floats
    """Zero for columns that are not predictors."""
    scale_factors: Floats
    """The multiplier of each numeric column's differences."""
    hamming_mask: Mask
    """The columns whose difference is 0 for equal values and 1 otherwise."""
    minkowski_p: float = 2.0
    needs_encoding: bool = False
    """May be False only if the `hamming_mask` columns hold small integers."""


@dataclass(frozen=True)
class NeighborResult:
    """The nearest donors of some cells, nearest first. Ties go to the lower donor index."""

    row_indices: Ints
    column_indices: Ints
    donor_indices: Ints
    """Shape (cell_count, k), padded with -1."""
    distances: Floats
    """Shape (cell_count, k), up to a constant factor, padded with infinity."""


class BaseNeighborIndex(ABC):
    """An index over donor rows. It is immutable, so concurrent searches are safe.

    Parameters
    ----------
    donors : ndarray of shape (donor_count, column_count)
        NaN is missing.
    metric : DistanceMetric
    k : int
        Number of neighbors per cell.
    """

    def __init__(self, donors: Floats, metric: DistanceMetric, k: int) -> None:
        self.neighbor_count = k
        is_predictor = metric.feature_weights > 0
        # Numeric predictors (0), categorical predictors (1), then the other columns (2).
        column_ranks = np.where(is_predictor, metric.hamming_mask, 2)
        self._column_order = np.argsort(column_ranks, kind="stable")
        # Arbitrary values may coincide in float32, so they are replaced by their ranks.
        self._categories = {
            column: np.unique(donors[:, column])
            for column in np.flatnonzero(metric.hamming_mask & is_predictor & metric.needs_encoding)
        }
        self._space = _build_search_space(self._encode_rows(donors), metric, self._column_order)

    @abstractmethod
    def predict_cells(
        self,
        rows: Floats,
        impute_mask: Mask,
        estimator: Callable[[NeighborResult], Floats],
        threads: int | None,
    ) -> Floats:
        """Search in parallel chunks, and reduce each chunk's neighbors with `estimator`.

        `estimator` returns one prediction per cell. The result has the shape of `rows`, and is
        NaN outside `impute_mask`.
        """

    @abstractmethod
    def find_neighbors(
        self, rows: Floats, impute_mask: Mask, row_indices: Ints | None = None
    ) -> NeighborResult:
        """Find the neighbors of the cells in `impute_mask`, on the calling thread.

        The result identifies rows by `row_indices`, or by their position if that is None.
        """

    def find_leave_one_out_neighbors(
        self, rows: Floats, column: int, donor_indices: Ints | None = None
    ) -> NeighborResult:
        """Mask `column` in donor `rows`, and find the k - 1 nearest other donors of each.

        `donor_indices` identifies `rows` among the donors; by default they are the first ones.
        """
        if donor_indices is None:
            donor_indices = np.arange(len(rows))
        queries = rows.copy()
        queries[:, column] = np.nan
        impute_mask = np.zeros(rows.shape, bool)
        impute_mask[:, column] = True
        result = self.find_neighbors(queries, impute_mask)

        keep_mask = result.donor_indices != donor_indices[:, None]
        # A row that is not among its own k neighbors drops the farthest one instead.
        keep_mask[keep_mask.all(axis=1), -1] = False
        shape = (len(rows), self.neighbor_count - 1)
        return NeighborResult(
            result.row_indices,
            result.column_indices,
            result.donor_indices[keep_mask].reshape(shape),
            result.distances[keep_mask].reshape(shape),
        )

    def _predict_chunks(
        self,
        rows: Floats,
        impute_mask: Mask,
        estimator: Callable[[NeighborResult], Floats],
        threads: int | None,
        chunks: Sequence[Ints],
    ) -> Floats:
        """Implement `predict_cells` for the row indices in `chunks`, with one task per chunk."""
        predictions = np.full(rows.shape, np.nan, order="F")

        def predict_chunk(row_indices: Ints) -> None:
            result = self.find_neighbors(rows[row_indices], impute_mask[row_indices], row_indices)
            predictions[result.row_indices, result.column_indices] = estimator(result)

        map_in_threads(predict_chunk, chunks, threads, "Searching for neighbors")
        return predictions

    def _encode_rows(self, rows: Floats) -> Floats:
        """Reorder the columns for the search space, and replace categories by their ranks."""
        if self._categories:
            rows = rows.copy()
        for column, categories in self._categories.items():
            values = rows[:, column]
            ranks = np.searchsorted(categories, values).clip(max=len(categories) - 1)
            # An unseen category becomes -1, and NaN stays NaN.
            rows[:, column] = np.where(categories[ranks] == values, ranks, values * 0 - 1)
        return np.ascontiguousarray(rows[:, self._column_order])

    def _allocate_search(self, impute_mask: Mask) -> tuple[Ints, QueryCells, TopKBuffer]:
        """Return each cell's row index, the cells without pruning limits, and an empty buffer."""
        flat_indices = np.flatnonzero(impute_mask[:, self._column_order])
        cell_rows, cell_columns = np.divmod(flat_indices, impute_mask.shape[1])
        cell_count = len(flat_indices)
        query_offsets = np.searchsorted(cell_rows, np.arange(len(impute_mask) + 1))
        limits = np.full((3, cell_count), np.inf, np.float32)
        shape = (cell_count, self.neighbor_count)
        top_k = TopKBuffer(
            donor_indices=np.full(shape, NO_DONOR, np.int32),
            distance_keys=np.full(shape, np.inf),
            neighbor_counts=np.zeros_like(cell_columns),
        )
        return cell_rows, QueryCells(query_offsets, cell_columns, *limits), top_k

    def _build_result(
        self, cell_rows: Ints, row_indices: Ints | None, cells: QueryCells, top_k: TopKBuffer
    ) -> NeighborResult:
        top_k.donor_indices[top_k.donor_indices == NO_DONOR] = -1
        return NeighborResult(
            row_indices=cell_rows if row_indices is None else row_indices[cell_rows],
            column_indices=self._column_order[cells.column_indices],
            donor_indices=top_k.donor_indices,
            distances=top_k.distance_keys ** (1 / self._space.minkowski_p),
        )


class KDTreeIndex(BaseNeighborIndex):
    """Searches all donors through one k-d tree."""

    def __init__(self, donors: Floats, metric: DistanceMetric, k: int) -> None:
        super().__init__(donors, metric, k)
        space = self._space
        is_numeric = np.arange(space.donor_values.shape[1]) < space.numeric_count
        # Centering preserves float32 precision for the differences. Medians resist outliers.
        medians = _estimate_medians(space.donor_values)
        self._centers = np.where(is_numeric & ~np.isnan(medians), medians, 0)
        # Numeric weights are folded into the scaling, so the prefilter need not apply them.
        weighted_scales = space.scale_factors * space.feature_weights ** (1 / space.minkowski_p)
        self._scales = np.where(is_numeric, weighted_scales, 1)

        # Ties go to the lower index, so only the first k copies of a row can be neighbors.
        _, occurrence_ranks = find_duplicate_rows(space.donor_values)
        donor_indices = np.flatnonzero(occurrence_ranks < k)
        indexed_rows = space.donor_values
        if len(donor_indices) < len(donors):
            indexed_rows = indexed_rows[donor_indices]
        with np.errstate(invalid="ignore", over="ignore"):
            self._tree = build_tiles(space, self._scale_rows(indexed_rows), donor_indices)

    def predict_cells(
        self,
        rows: Floats,
        impute_mask: Mask,
        estimator: Callable[[NeighborResult], Floats],
        threads: int | None,
    ) -> Floats:
        query_indices = np.flatnonzero(impute_mask.any(axis=1))
        first_indices = _find_first_equal_queries(rows, impute_mask, query_indices)
        is_duplicate = first_indices != query_indices
        unique_indices = query_indices[~is_duplicate]
        exceeds_cache = self._tree.leaf_tiles.nbytes > _CPU_CACHE_BYTES
        if exceeds_cache and len(unique_indices) > QUERY_BLOCK_SIZE:
            # Spatially sorted queries visit the same leaves while those are in the CPU cache.
            scaled_rows = self._scale_rows(self._encode_rows(rows[unique_indices]))
            unique_indices = unique_indices[partition_rows(self._space, scaled_rows)[0]]

        chunks = self._split_into_chunks(unique_indices, int(np.count_nonzero(impute_mask)))
        predictions = self._predict_chunks(rows, impute_mask, estimator, threads, chunks)
        predictions[query_indices[is_duplicate]] = predictions[first_indices[is_duplicate]]
        return predictions

    def find_neighbors(
        self, rows: Floats, impute_mask: Mask, row_indices: Ints | None = None
    ) -> NeighborResult:
        rows = self._encode_rows(rows)
        cell_rows, cells, top_k = self._allocate_search(impute_mask)
        search_neighbors(self._space, self._tree, rows, self._scale_rows(rows), cells, top_k)
        return self._build_result(cell_rows, row_indices, cells, top_k)

    def _split_into_chunks(self, query_indices: Ints, cell_count: int) -> list[Ints]:
        """Split the queries into chunks that consist of whole query blocks."""
        query_count = len(query_indices)
        cost = query_count * (self._tree.leaf_tiles.size + _COST_PER_NEIGHBOR * self.neighbor_count)
        chunk_count = max(
            1,
            min(cost // _MIN_CHUNK_COST, _PREFERRED_CHUNK_COUNT),
            cost // _MAX_CHUNK_COST,
            cell_count * self.neighbor_count // _MAX_CHUNK_NEIGHBORS,
        )
        blocks_per_chunk = max(ceil(query_count / (chunk_count * QUERY_BLOCK_SIZE)), 1)
        size = blocks_per_chunk * QUERY_BLOCK_SIZE
        return [query_indices[start : start + size] for start in range(0, query_count, size)]

    def _scale_rows(self, rows: Floats) -> Floats:
        """Center and scale encoded rows, and convert them to float32 for the prefilter."""
        with np.errstate(over="ignore"):
            centered = rows - self._centers
            centered *= self._scales
            scaled = centered.astype(np.float32)
        # Clipping can only shrink differences, so the prefilter's distances remain lower bounds.
        return scaled.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE, out=scaled)


def _estimate_medians(rows: Floats) -> Floats:
    """Return each column's median in a strided sample; NaN if the sample has no value there."""
    sample = np.sort(rows[:: len(rows) // _CENTER_SAMPLE_SIZE + 1], axis=0)
    # NaN sorts last.
    observed_counts = (~np.isnan(sample)).sum(axis=0)
    medians: Floats = sample[observed_counts // 2, np.arange(sample.shape[1])]
    return medians


def _find_first_equal_queries(rows: Floats, impute_mask: Mask, query_indices: Ints) -> Ints:
    """For each of `query_indices`, return the first with the same values and cells to impute."""
    queries = np.ascontiguousarray(rows[query_indices])
    # Infinity distinguishes the cells to impute from other missing values.
    queries[impute_mask[query_indices]] = np.inf
    first_positions, _ = find_duplicate_rows(queries)
    return query_indices[first_positions]


def _build_search_space(donors: Floats, metric: DistanceMetric, column_order: Ints) -> SearchSpace:
    """`donors` is already in `column_order`; the arrays of `metric` are not."""
    # Normalizing by a power of two is exact, so ties stay ties.
    normalizer = 2.0 ** np.ceil(np.log2(metric.feature_weights.max()))
    weights = metric.feature_weights[column_order] / normalizer
    predictor_count = int(np.count_nonzero(weights))
    numeric_count = predictor_count - int(metric.hamming_mask[column_order][:predictor_count].sum())

    # Any sum of multiples of this step up to `len(weights)` is exact in float32.
    step = 2.0 ** (len(weights).bit_length() - _FLOAT32_MANTISSA_BITS)
    quantized_weights = (np.ceil(weights / step) * step).astype(np.float32)
    max_key_ratio = float((quantized_weights[:predictor_count] / weights[:predictor_count]).max())
    if metric.minkowski_p % 1:
        # The prefilter underestimates fractional powers by at most this factor.
        max_key_ratio *= 2 ** (0.02 * metric.minkowski_p + 0.02)

    # A key resolution is a lower bound on the difference between unequal distance keys (distance
    # ** minkowski_p). With n equal weights, keys are fractions with denominators up to n, which
    # differ by at least 1 / n**2. Both resolutions are halved, as a margin for rounding error.
    categorical_weights = weights[numeric_count:predictor_count]
    if not len(categorical_weights):
        categorical_weights = np.ones(1)
    has_equal_weights = np.ptp(categorical_weights) == 0
    space = SearchSpace(
        donor_values=donors,
        observed_mask=~np.isnan(donors),
        scale_factors=np.where(metric.hamming_mask, 1.0, metric.scale_factors)[column_order],
        feature_weights=weights,
        float32_weights=weights.astype(np.float32),
        quantized_weights=quantized_weights,
        numeric_count=numeric_count,
        predictor_count=predictor_count,
        minkowski_p=float(metric.minkowski_p),
        key_resolution=0.5 / len(categorical_weights) ** 2 if has_equal_weights else 0.0,
        key_resolution_at_one=float(categorical_weights.min() / categorical_weights.sum() / 2),
        max_key_ratio=max_key_ratio,
    )
    # The kernels' signatures require read-only arrays inside tuples.
    for field in space:
        if isinstance(field, np.ndarray):
            field.flags.writeable = False
    return space

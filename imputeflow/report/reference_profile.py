"""Summarizes the training data as histograms, and measures the drift of later batches from them.

Bins are fixed at fit time, so the counts of separate batches can be added. Drift is the
Kolmogorov-Smirnov distance for numeric columns and the total variation distance for categorical
columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.scalar_conversion import SECONDS_PER_DAY

TIME_UNIT_SECONDS = (SECONDS_PER_DAY, 3600, 60)
_MAX_NUMERIC_BINS = 30
_MAX_CATEGORIES = 30
_MAX_SAMPLE_SIZE = 50_000
_QUANTILE_COUNT = 21  # every 5%, with the minimum and the maximum
_MIN_TIME_UNITS_IN_RANGE = 16
_MAX_CO_MISSING_COLUMNS = 128  # the cost is quadratic in this number
_SORT_CHUNK_ROWS = 2**14  # fits in the CPU cache
_CO_MISSING_CHUNK_ROWS = 2**18
_KS_CRITICAL_COEFFICIENT = 1.63  # two-sample test at a significance level of 1%


class HistogramBins(BaseModel):
    """The bins of one column, and the points at which its empirical CDF is evaluated."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    is_label: bool
    """Whether the column is categorical."""
    edges_or_codes: Floats
    """Ascending bin edges, or the most frequent category codes in descending frequency."""
    cdf_points: Floats
    """Ascending, ending in infinity. Includes quantiles, to resolve skewed distributions."""

    @classmethod
    def from_values(cls, values: Floats, codec: ColumnCodec) -> Self:
        """Choose the bins for the encoded `values` of one column, ignoring NaN."""
        sample = _draw_sorted_sample(values)
        if codec.is_label:
            codes, counts = np.unique(sample, return_counts=True)
            edges_or_codes = codes[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]
            points = [edges_or_codes, edges_or_codes + 1]
        elif len(sample):
            edges_or_codes = _compute_bin_edges(sample, codec)
            quantiles = sample[np.linspace(0, len(sample) - 1, _QUANTILE_COUNT).astype(np.intp)]
            # The next float above each quantile isolates a point mass at that quantile.
            points = [edges_or_codes, quantiles, np.nextafter(quantiles, np.inf)]
        else:
            edges_or_codes = sample
            points = []
        return cls.model_construct(
            is_label=codec.is_label,
            edges_or_codes=edges_or_codes,
            cdf_points=np.unique(np.concatenate([*points, [np.inf]])),
        )

    def count_cumulative(self, values: Floats) -> Ints:
        """Count the `values` below each of `cdf_points`. The last count is the non-NaN total."""
        counts = np.zeros(len(self.cdf_points), np.int64)
        for start in range(0, len(values), _SORT_CHUNK_ROWS):
            # A vectorized sort is several times faster than a binary search for each value.
            chunk = np.sort(values[start : start + _SORT_CHUNK_ROWS])
            counts += chunk.searchsorted(self.cdf_points)
        return counts

    def compute_bin_counts(self, cumulative_counts: Ints) -> Ints:
        """Convert the result of `count_cumulative` to `len(edges_or_codes) + 1` bin counts.

        For a numeric column, the first and last bins are the underflow and the overflow. For a
        categorical column, the last bin counts all other categories.
        """
        total = cumulative_counts[-1]
        lower_counts = cumulative_counts[self.cdf_points.searchsorted(self.edges_or_codes)]
        if not self.is_label:
            return np.diff(lower_counts, prepend=0, append=total)
        upper_counts = cumulative_counts[self.cdf_points.searchsorted(self.edges_or_codes + 1)]
        category_counts = upper_counts - lower_counts
        return np.append(category_counts, total - category_counts.sum())


@dataclass(frozen=True)
class HistogramCounts:
    """Exact bin counts of one or more batches. Their sum does not depend on the batch size."""

    observed: tuple[Ints, ...]
    """`HistogramBins.count_cumulative` of the observed values, for each encoded column."""
    filled: tuple[Ints, ...]
    """Cumulative counts of the imputed values, for each encoded column."""
    co_missing_counts: Ints
    """Rows with both columns missing, for each pair of the profile's co-missingness columns."""

    def __add__(self, other: "HistogramCounts") -> "HistogramCounts":
        return HistogramCounts(
            tuple(map(np.add, self.observed, other.observed)),
            tuple(map(np.add, self.filled, other.filled)),
            self.co_missing_counts + other.co_missing_counts,
        )


class DriftStatistic(NamedTuple):
    """A distance between two samples, and its critical value at a significance level of 1%."""

    distance: float
    critical_value: float


class ReferenceProfile(BaseModel):
    """Fixed-size histograms of the training data, which are saved with a model."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    bins: tuple[HistogramBins, ...]
    reference_counts: tuple[Ints, ...]
    """Cumulative counts of the training data, for each column."""
    co_missing_column_indices: Ints
    """Columns whose co-missingness is counted: in a wide table, those most often missing."""

    @classmethod
    def from_values(cls, values: Floats, codecs: Sequence[ColumnCodec]) -> Self:
        """Profile encoded `values` of shape (row_count, column_count), with NaN where missing."""
        bins = tuple(map(HistogramBins.from_values, values.T, codecs))
        reference_counts = tuple(map(HistogramBins.count_cumulative, bins, values.T))
        observed_counts = [counts[-1] for counts in reference_counts]
        column_indices = np.argsort(observed_counts, kind="stable")[:_MAX_CO_MISSING_COLUMNS]
        return cls.model_construct(
            bins=bins,
            reference_counts=reference_counts,
            co_missing_column_indices=np.sort(column_indices),
        )

    def count_batch(
        self, values: Floats, missing_mask: Mask, imputed_values: Mapping[int, Floats]
    ) -> HistogramCounts:
        """Count one batch in the profile's bins.

        `values` and `missing_mask` have shape (row_count, column_count). `imputed_values` maps a
        column index to the encoded imputed values of that column.
        """
        empty_values = np.empty(0)
        return HistogramCounts(
            observed=tuple(map(HistogramBins.count_cumulative, self.bins, values.T)),
            filled=tuple(
                bins.count_cumulative(imputed_values.get(column_index, empty_values))
                for column_index, bins in enumerate(self.bins)
            ),
            co_missing_counts=_count_co_missing(missing_mask, self.co_missing_column_indices),
        )

    def matches(self, counts: HistogramCounts) -> bool:
        """Return whether `counts` are those of the training data itself."""
        return all(map(np.array_equal, self.reference_counts, counts.observed))

    def compute_drift(self, counts: HistogramCounts, column_index: int) -> DriftStatistic | None:
        """Compare a column's observed values with the training data; None if either is empty."""
        bins = self.bins[column_index]
        reference_counts = self.reference_counts[column_index]
        current_counts = counts.observed[column_index]
        reference_size, current_size = reference_counts[-1], current_counts[-1]
        if not reference_size or not current_size:
            return None
        noise_scale = np.sqrt(1 / reference_size + 1 / current_size)
        if not bins.is_label:
            distance = np.abs(
                reference_counts / reference_size - current_counts / current_size
            ).max()
            return DriftStatistic(float(distance), float(_KS_CRITICAL_COEFFICIENT * noise_scale))

        reference_frequencies = bins.compute_bin_counts(reference_counts) / reference_size
        current_frequencies = bins.compute_bin_counts(current_counts) / current_size
        distance = np.abs(reference_frequencies - current_frequencies).sum() / 2
        pooled_counts = bins.compute_bin_counts(reference_counts + current_counts)
        pooled_frequencies = pooled_counts / (reference_size + current_size)
        standard_errors = noise_scale * np.sqrt(pooled_frequencies * (1 - pooled_frequencies))
        # Without drift, the distance is half a sum of half-normal terms. The critical value is its
        # mean plus about three standard deviations.
        critical_value = 0.4 * standard_errors.sum() + 1.3 * np.linalg.norm(standard_errors)
        return DriftStatistic(float(distance), float(critical_value))


def _draw_sorted_sample(values: Floats) -> Floats:
    """Return the non-NaN `values` in ascending order, or a deterministic sample of them."""
    observed = values[values == values]
    if len(observed) > _MAX_SAMPLE_SIZE:
        observed = observed[np.random.default_rng(0).integers(len(observed), size=_MAX_SAMPLE_SIZE)]
    return np.sort(observed)


def _compute_trimmed_range(sorted_sample: Floats) -> tuple[float, float]:
    """Return the range without outliers, which would compress the other values into a few bins.

    Each end is the 0.5% tail quantile, or the extreme value if that is close to the quantile.
    """
    tail_size = len(sorted_sample) // 200
    low, high = sorted_sample[tail_size], sorted_sample[-1 - tail_size]
    minimum, maximum = sorted_sample[0], sorted_sample[-1]
    tolerance = (high - low) / 3 or np.inf
    return (
        minimum if low - minimum <= tolerance else low,
        maximum if maximum - high <= tolerance else high,
    )


def _compute_bin_edges(sorted_sample: Floats, codec: ColumnCodec) -> Floats:
    """Return equidistant edges whose step is 1, 2 or 5 times a power of ten.

    For dates, that step is in days, hours, minutes or seconds, depending on the range.
    """
    low, high = _compute_trimmed_range(sorted_sample)
    time_units = TIME_UNIT_SECONDS if codec.kind == "date" else ()
    unit = next((unit for unit in time_units if high - low >= _MIN_TIME_UNITS_IN_RANGE * unit), 1)
    # The spacing of discrete values: 1 if all values are integers, and 0 if they are continuous.
    resolution = codec.rounding_step or float((sorted_sample == np.rint(sorted_sample)).all())
    span = (high - low) or resolution or abs(high) or 1
    # Edges that are closer than the precision of float64 would coincide.
    precision = max(1e-12 * max(abs(low), abs(high)), 1e-290)
    min_width = max(span / _MAX_NUMERIC_BINS, resolution, precision) / unit
    exponent = int(np.floor(np.log10(min_width)))
    mantissa = next(factor for factor in (1, 2, 5, 10) if factor * 10.0**exponent >= min_width)
    width = mantissa * 10.0**exponent * unit
    multiples = np.arange(np.floor(low / width), np.floor(high / width) + 2) * mantissa * unit
    # Division gives the same float as a decimal literal: 3 / 10 == 0.3, but 3 * 0.1 != 0.3.
    edges: Floats = multiples * 10.0**exponent if exponent >= 0 else multiples / 10.0**-exponent
    # If each bin holds one discrete value, center the bin on it.
    return edges - width / 2 if width == resolution else edges


def _count_co_missing(missing_mask: Mask, column_indices: Ints) -> Ints:
    """Count the rows in which both columns are missing, for each pair of `column_indices`.

    Each column is packed into a bitset, so that one AND and popcount processes 64 rows.
    """
    column_count = len(column_indices)
    pair_counts = np.zeros((column_count, column_count), np.int64)
    for start in range(0, len(missing_mask), _CO_MISSING_CHUNK_ROWS):
        chunk = missing_mask[start : start + _CO_MISSING_CHUNK_ROWS]
        bitsets = np.zeros((column_count, ceil(len(chunk) / 64) * 8), np.uint8)
        for bitset, column_index in zip(bitsets, column_indices, strict=True):
            bitset[: ceil(len(chunk) / 8)] = np.packbits(chunk[:, column_index])
        nonempty_indices = np.flatnonzero(bitsets.any(axis=1))
        words = bitsets[nonempty_indices].view(np.uint64)
        for offset, index in enumerate(nonempty_indices):
            bit_counts = np.bitwise_count(words[offset] & words[offset:])
            pair_counts[index, nonempty_indices[offset:]] += bit_counts.sum(axis=1, dtype=np.int64)
    return pair_counts + np.triu(pair_counts, 1).T

"""Lag, lead, moving-average and calendar features of one target.

Each weighting of a cell's neighbors in time gives two estimates: their weighted mean, and that mean
adjusted by regression for how the row's other columns differ from the neighbors'. A ridge
regression combines these estimates into the first feature. It has separate coefficients for each
regime, which is a bin of the distance to the nearest observation and of the residual variance.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from imputeflow.arrays import Floats, Ints
from imputeflow.frames.codec import ColumnCodec
from imputeflow.meta_estimators.calendar_features import CalendarFeatures
from imputeflow.meta_estimators.gaussian_regressor import GaussianRegressor, sample_regression_rows
from imputeflow.meta_estimators.time_index import (
    MAX_TIME_NEIGHBORS,
    SeriesSpec,
    TimeContext,
    TimeIndex,
)
from imputeflow.methods.base import SerializableState, Task
from imputeflow.methods.interpolation import AdjacentObservations
from imputeflow.methods.supervised.feature_matrix import compute_row_sums
from imputeflow.resampling.random_streams import FitStream

_DISTANCE_BIN_EDGES = np.array([1.5, 3.5, 10, 30])  # in time steps
_REGIME_COUNT = 2 * (len(_DISTANCE_BIN_EDGES) + 1)
_MAX_MATCHING_COLUMNS = 3
_MAX_TRAINING_ROWS = 30_000
_CHUNK_ROWS = 4096
_NUMERIC_FEATURES = ("from nearby rows", "previous", "next", "local mean", "from other columns")
_CATEGORICAL_FEATURES = ("nearest", "previous", "next")


class _LocalEstimates(NamedTuple):
    adjacent: AdjacentObservations
    local_mean: Floats
    """The mean of all neighbors, or the regressor's prediction if there are none."""
    offsets: Floats
    """Shape (cell_count, estimate_count): each estimate minus `local_mean`."""
    residual_variance: Floats


class TimeFeatures(SerializableState):
    """A fitted transformer from cells of one series to their time features."""

    time_step: float
    calendar: CalendarFeatures
    regressor: GaussianRegressor | None = None
    matching_columns: tuple[int, ...] = ()
    """Categorical columns; each adds a mean over the neighbors that have the row's category."""
    variance_threshold: float = 0
    """The residual variance that separates the two regimes of a distance bin."""
    coefficients: Floats | None = None
    """Shape (regime_count, estimate_count); None for a categorical target."""

    @classmethod
    def fit(
        cls, task: Task, series: SeriesSpec, masked_values: Floats, context: TimeContext
    ) -> Self:
        """Fit on `task`. `masked_values` and `context` have one entry per row of `task`."""
        target, time_index = series.column_index, context.time_index
        wall_time = time_index.auxiliary.wall_time
        calendar = CalendarFeatures()
        if wall_time is not None:
            calendar = CalendarFeatures.fit(task.values[:, wall_time], time_index.time_step)
        features = cls(time_step=time_index.time_step, calendar=calendar)
        if task.columns[target].is_label:
            return features

        sample = sample_regression_rows(task, target)
        seasonal = features._compute_calendar_features(
            time_index, sample.values, for_linear_model=True
        )
        regressor = GaussianRegressor.fit(
            sample.append_features(*seasonal, base_estimate_index=None), target
        )
        nominal_columns = regressor.rank_nominal_predictors() if regressor else []
        matching_columns = [column for column in nominal_columns if column < len(task.columns)]
        features = features.model_copy(
            update={
                "regressor": regressor,
                "matching_columns": tuple(matching_columns[:_MAX_MATCHING_COLUMNS]),
            }
        )

        y = task.values[:, target]
        rng = task.rng(target, FitStream.TIME_FEATURE_SAMPLE)
        rows = np.sort(rng.permutation(np.flatnonzero(~np.isnan(y)))[:_MAX_TRAINING_ROWS])
        estimates = features._compute_local_estimates(
            series, masked_values[rows], context.take_rows(rows)
        )
        variance_threshold = float(estimates.residual_variance.mean()) * 1.1
        features = features.model_copy(update={"variance_threshold": variance_threshold})
        coefficients = _fit_coefficients(
            estimates.offsets, y[rows] - estimates.local_mean, features._assign_regimes(estimates)
        )
        return features.model_copy(update={"coefficients": coefficients})

    def get_codecs(self, target: ColumnCodec) -> list[ColumnCodec]:
        """Return the features' codecs: the base estimate, the lag, the lead, then the others."""
        names = _CATEGORICAL_FEATURES if self.coefficients is None else _NUMERIC_FEATURES
        return [
            *(target.with_name(f"{target.name} ({name})") for name in names),
            ColumnCodec(f"{target.name} (log2 of steps to a value)", "number"),
            *self.calendar.transform(np.empty(0), for_linear_model=False)[1],
        ]

    def transform(self, series: SeriesSpec, values: Floats, context: TimeContext) -> Floats:
        """Return the features of each row of `values`, shape (row_count, feature_count)."""
        starts = range(0, max(1, len(values)), _CHUNK_ROWS)
        chunks = [slice(start, start + _CHUNK_ROWS) for start in starts]
        return np.vstack(
            [self._transform_chunk(series, values[c], context.take_rows(c)) for c in chunks]
        )

    def _transform_chunk(self, series: SeriesSpec, values: Floats, context: TimeContext) -> Floats:
        time_index = context.time_index
        if self.coefficients is None:
            adjacent = time_index.find_adjacent(series, context.row_indices, context.windows)
            columns = [adjacent.nearest_values, adjacent.previous_values, adjacent.next_values]
        else:
            estimates = self._compute_local_estimates(series, values, context)
            adjacent, local_mean, offsets, _ = estimates
            coefficients = self.coefficients[self._assign_regimes(estimates)]
            combined = local_mean + compute_row_sums(offsets * coefficients)[:, 0]
            regression = local_mean + offsets[:, -1]
            columns = [
                combined,
                adjacent.previous_values,
                adjacent.next_values,
                local_mean,
                regression,
            ]
        distance = np.where(
            np.isinf(adjacent.nearest_distances), np.nan, adjacent.nearest_distances
        )
        log_distance = np.log2(1 + distance / self.time_step)
        seasonal = self._compute_calendar_features(time_index, values, for_linear_model=False)[0]
        return np.column_stack([*columns, log_distance, seasonal])

    def _compute_calendar_features(
        self, time_index: TimeIndex, values: Floats, *, for_linear_model: bool
    ) -> tuple[Floats, list[ColumnCodec]]:
        # Without dates the calendar has no periods, so any column gives the row count.
        seconds = values[:, time_index.auxiliary.wall_time or 0]
        return self.calendar.transform(seconds, for_linear_model=for_linear_model)

    def _assign_regimes(self, estimates: _LocalEstimates) -> Ints:
        steps = estimates.adjacent.nearest_distances / self.time_step
        distance_bins = np.searchsorted(_DISTANCE_BIN_EDGES, steps)
        return 2 * distance_bins + (estimates.residual_variance > self.variance_threshold)

    def _compute_local_estimates(
        self, series: SeriesSpec, values: Floats, context: TimeContext
    ) -> _LocalEstimates:
        time_index, row_indices = context.time_index, context.row_indices
        neighbors_by_side = time_index.find_neighbors(
            series, row_indices, context.windows, MAX_TIME_NEIGHBORS
        )
        adjacent = time_index.read_adjacent(series.column_index, row_indices, neighbors_by_side)
        neighbors = np.hstack(neighbors_by_side)
        is_neighbor = np.zeros(len(time_index.values), bool)
        is_neighbor[neighbors[neighbors >= 0]] = True
        neighbor_values = time_index.values[is_neighbor]
        compact_indices = (is_neighbor.cumsum() - 1)[neighbors]
        averaging_matrices = [
            _build_averaging_matrix(weights, compact_indices, len(neighbor_values))
            for weights in self._compute_weightings(values, context, neighbors, adjacent)
        ]
        neighbor_targets = neighbor_values[:, series.column_index, None]
        estimates = [(matrix @ neighbor_targets)[:, 0] for matrix in averaging_matrices]
        has_neighbors = [np.diff(matrix.indptr) > 0 for matrix in averaging_matrices]

        residual_variance: Floats = np.zeros(len(values))
        regression: Floats = np.full(len(values), np.nan)
        if self.regressor:
            encoded = self._encode_with_calendar(self.regressor, time_index, values)
            regression, residual_variance = self.regressor.predict(encoded)
            encoded_neighbors = self.regressor.impute(
                self._encode_with_calendar(self.regressor, time_index, neighbor_values)
            )
            # Adding `encoded * 0` masks the predictors that the row itself lacks.
            neighbor_regressions = [
                self.regressor.predict(matrix @ encoded_neighbors + encoded * 0)[0]
                for matrix in averaging_matrices
            ]
            estimates += [
                mean + regression - neighbor_regression
                for mean, neighbor_regression in zip(estimates, neighbor_regressions, strict=True)
            ]
            has_neighbors *= 2

        local_mean = np.where(np.isinf(adjacent.nearest_distances), regression, estimates[0])
        offsets = np.column_stack(estimates) - local_mean[:, None]
        offsets = np.where(np.column_stack(has_neighbors), offsets, 0)
        offsets = np.column_stack([offsets, np.nan_to_num(regression - local_mean)])
        return _LocalEstimates(adjacent, local_mean, offsets, residual_variance)

    def _encode_with_calendar(
        self, regressor: GaussianRegressor, time_index: TimeIndex, values: Floats
    ) -> Floats:
        seasonal = self._compute_calendar_features(time_index, values, for_linear_model=True)[0]
        return regressor.encode(np.hstack([values, seasonal]))

    def _compute_weightings(
        self, values: Floats, context: TimeContext, neighbors: Ints, adjacent: AdjacentObservations
    ) -> list[Floats]:
        """Return the neighbor weights of each mean, shaped as `neighbors`; the first is uniform."""
        time_index = context.time_index
        uniform = np.where(neighbors < 0, 0.0, 1.0)
        lags = np.tile(np.arange(MAX_TIME_NEIGHBORS), 2)
        side_weights = np.column_stack([1 - adjacent.next_weights, adjacent.next_weights])
        interpolating = uniform * np.repeat(side_weights, MAX_TIME_NEIGHBORS, axis=1)
        weightings = [uniform, uniform * (lags < 12)]
        weightings += [interpolating * mask for mask in (lags == 0, lags == 1, lags < 4)]
        weightings += [
            uniform * (time_index.values[:, column][neighbors] == values[:, column, None])
            for column in self.matching_columns
        ]
        if self.calendar.periods:
            # A triangular kernel around the same phase of the shortest seasonal period.
            period = self.calendar.periods[0]
            times = time_index.times
            cycles = (times[neighbors] - times[context.row_indices, None]) / period
            bandwidth = 1.2 * max(self.time_step / period, 1 / 30)
            weightings.append(
                uniform * np.fmax(1 - np.abs(cycles - np.rint(cycles)) / bandwidth, 0)
            )
        return weightings


def _build_averaging_matrix(weights: Floats, indices: Ints, column_count: int) -> csr_array:
    """Build the sparse matrix whose product gives each cell's weighted mean of its neighbors.

    A row is summed in the order of its neighbors, so the mean does not depend on the batch.
    """
    is_weighted = weights > 0
    neighbor_counts = is_weighted.sum(axis=1)
    entries = weights[is_weighted]
    entry_rows = np.repeat(np.arange(len(weights)), neighbor_counts)
    normalized = entries / np.bincount(entry_rows, entries)[entry_rows]
    row_offsets = np.append(0, neighbor_counts.cumsum())
    return csr_array(
        (normalized, indices[is_weighted], row_offsets), shape=(len(weights), column_count)
    )


def _fit_coefficients(x: Floats, y: Floats, regimes: Ints) -> Floats:
    """Fit a ridge regression per regime, shrunk toward the regression on all regimes."""
    is_usable = ~np.isnan(y)
    x, y, regimes = x[is_usable], y[is_usable], regimes[is_usable]
    # Scale outlying rows down, so that a few of them cannot determine the coefficients.
    magnitudes = np.abs(x).max(axis=1) + np.abs(y)
    limit = 3 * np.quantile(magnitudes, 0.99) if len(magnitudes) else 0
    row_scales = np.minimum(1, (limit + 1e-300) / (magnitudes + 1e-300))
    row_scales /= limit if limit > 1e-300 else 1
    x, y = x * row_scales[:, None], y * row_scales

    prior = _solve_ridge(x, y, np.zeros(x.shape[1]))
    masks = (regimes == regime for regime in range(_REGIME_COUNT))
    return np.array([_solve_ridge(x[mask], y[mask], prior) for mask in masks])


def _solve_ridge(x: Floats, y: Floats, prior: Floats) -> Floats:
    update = np.zeros(len(prior))
    for _ in range(2):  # the penalty is proportional to the residual variance of the last pass
        penalty = 10 * ((y - x @ (prior + update)) ** 2).sum() / max(1, len(y)) + 1e-12
        update = np.linalg.solve(x.T @ x + penalty * np.eye(len(prior)), x.T @ (y - x @ prior))
    return prior + update

"""The gradient of a weighted KNN prediction's loss with respect to its weighting parameters.

A neighbor's weight is proportional to `(1 + coefficients . pair_features) ** -decay_exponent`.
The kernel processes one row per SIMD lane.
"""

import numpy as np
from numba import types

from imputeflow.arrays import Floats
from imputeflow.kernels.jit import jit_inline, jit_kernel, make_readonly_type, make_writable_type
from imputeflow.kernels.simd import (
    LANE_COUNT,
    SimdVector,
    convert_bits_to_float,
    convert_float_to_bits,
    floor,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
)

_LOG_2 = float(np.log(2))
_FLOAT32_MANTISSA_SCALE = 2.0**23
_FLOAT32_EXPONENT_BIAS = 127.0
# Keeps weights out of float32's subnormal range, where arithmetic is slow.
_MIN_LOG_WEIGHT = -30.0
# Keeps the log loss finite for a row that has no matching neighbor.
_PROBABILITY_SMOOTHING = 0.05


class NeighborWeightLoss:
    """The loss of predicting each row's target as a weighted average over its k neighbors.

    Parameters
    ----------
    pair_features : ndarray of shape (feature_count, row_count, k)
        Non-negative dissimilarities between each row and each of its neighbors.
    comparisons : ndarray of shape (row_count, k)
        For a numeric target, the neighbor's target minus the row's. For a categorical target,
        whether the two are equal.
    is_categorical : bool
        Selects log loss instead of Huber loss.
    """

    def __init__(self, pair_features: Floats, comparisons: Floats, is_categorical: bool) -> None:
        self._row_count = len(comparisons)
        self._is_categorical = is_categorical
        self._pair_features = _pack_rows_into_lanes(pair_features.transpose(1, 2, 0))
        self._comparisons = _pack_rows_into_lanes(comparisons)
        # Zero in the lanes that pad the last block.
        self._row_weights = _pack_rows_into_lanes(np.ones(len(comparisons)))

    def compute_gradient(self, parameters: Floats, huber_delta: float) -> tuple[Floats, Floats]:
        """Differentiate the summed loss at `parameters`: the coefficients, then the exponent.

        Returns
        -------
        gradient : ndarray of shape (feature_count + 1,)
            With respect to the logarithm of each parameter.
        averages : ndarray of shape (row_count,)
            The weighted average of `comparisons`: a residual, or the true category's probability.
        """
        lane_gradients = np.zeros((len(parameters), LANE_COUNT), np.float32)
        averages = np.empty(self._row_weights.shape, np.float32)
        _accumulate_gradient(
            self._pair_features,
            self._comparisons,
            self._row_weights,
            parameters.astype(np.float32),
            huber_delta,
            self._is_categorical,
            lane_gradients,
            averages,
            np.empty((3, *self._comparisons.shape[1:]), np.float32),
        )
        # Chain rule for the logarithms. The kernel has already applied it for the exponent.
        gradient = lane_gradients.sum(axis=1) * np.append(parameters[:-1], 1)
        return gradient, averages.ravel()[: self._row_count]


def _pack_rows_into_lanes(rows: Floats) -> Floats:
    """Rearrange (row_count, ...) as float32 (block_count, ..., LANE_COUNT), padded with zeros."""
    block_starts = range(0, len(rows), LANE_COUNT)
    blocks = np.zeros((len(block_starts), *rows.shape[1:], LANE_COUNT), np.float32)
    for block, start in zip(blocks, block_starts, strict=True):
        block_rows = rows[start : start + LANE_COUNT]
        block[..., : len(block_rows)] = np.moveaxis(block_rows, 0, -1)
    return blocks


@jit_kernel(
    make_readonly_type("float32", 4),
    make_readonly_type("float32", 3),
    make_readonly_type("float32", 2),
    make_readonly_type("float32"),
    types.float64,
    types.boolean,
    *[make_writable_type("float32", 2)] * 2,
    make_writable_type("float32", 3),
)
def _accumulate_gradient(
    pair_features: Floats,
    comparisons: Floats,
    row_weights: Floats,
    parameters: Floats,
    huber_delta: float,
    is_categorical: bool,
    lane_gradients: Floats,
    averages: Floats,
    scratch: Floats,
) -> None:
    block_count, k, feature_count, _ = pair_features.shape
    distances, log_distances, weights = scratch[0], scratch[1], scratch[2]
    decay_exponent = splat(parameters[feature_count])
    for block in range(block_count):
        # Forward pass: distance = 1 + coefficients . pair_features.
        min_log_distance = _broadcast(np.inf)
        for neighbor in range(k):
            first_feature = (block * k + neighbor) * feature_count
            distance = _broadcast(1.0)
            for feature in range(feature_count):
                feature_values = load(pair_features, (first_feature + feature) * LANE_COUNT)
                distance = multiply_add(splat(parameters[feature]), feature_values, distance)
            log_distance = _approximate_log(distance)
            min_log_distance = minimum(min_log_distance, log_distance)
            store(distances, neighbor * LANE_COUNT, distance)
            store(log_distances, neighbor * LANE_COUNT, log_distance)

        # Weights are relative to the nearest neighbor's, as in a numerically stable softmax.
        total_weight = average = _broadcast(0.0)
        for neighbor in range(k):
            log_distance = load(log_distances, neighbor * LANE_COUNT)
            log_weight = decay_exponent * (min_log_distance - log_distance)
            weight = _approximate_exp(maximum(log_weight, _broadcast(_MIN_LOG_WEIGHT)))
            store(weights, neighbor * LANE_COUNT, weight)
            total_weight = total_weight + weight
            comparison = load(comparisons, (block * k + neighbor) * LANE_COUNT)
            average = multiply_add(weight, comparison, average)
        average = average / total_weight
        store(averages, block * LANE_COUNT, average)

        # Backward pass.
        if is_categorical:
            loss_derivative = _broadcast(-1.0) / (average + _broadcast(_PROBABILITY_SMOOTHING))
        else:
            loss_derivative = maximum(
                minimum(average, _broadcast(huber_delta)), _broadcast(-huber_delta)
            )
        row_weight = load(row_weights, block * LANE_COUNT)
        row_factor = loss_derivative * decay_exponent * row_weight / total_weight
        for neighbor in range(k):
            comparison = load(comparisons, (block * k + neighbor) * LANE_COUNT)
            first_feature = (block * k + neighbor) * feature_count
            # With respect to the log distance, and then to the distance.
            derivative = row_factor * load(weights, neighbor * LANE_COUNT) * (average - comparison)
            log_distance = load(log_distances, neighbor * LANE_COUNT)
            _add_product(lane_gradients, feature_count, derivative, log_distance)
            derivative = derivative / load(distances, neighbor * LANE_COUNT)
            for feature in range(feature_count):
                feature_values = load(pair_features, (first_feature + feature) * LANE_COUNT)
                _add_product(lane_gradients, feature, derivative, feature_values)


@jit_inline
def _add_product(sums: Floats, index: int, a: SimdVector, b: SimdVector) -> None:
    """Compute `sums[index] += a * b`."""
    store(sums, index * LANE_COUNT, multiply_add(a, b, load(sums, index * LANE_COUNT)))


@jit_inline
def _broadcast(value: float) -> SimdVector:
    return splat(np.float32(value))


@jit_inline
def _compute_power_of_two(exponent: SimdVector) -> SimdVector:
    """Return `2 ** exponent` for integral exponents, by constructing the float32 bit pattern."""
    biased_exponent = exponent + _broadcast(_FLOAT32_EXPONENT_BIAS)
    return convert_float_to_bits(biased_exponent * _broadcast(_FLOAT32_MANTISSA_SCALE))


@jit_inline
def _approximate_log(x: SimdVector) -> SimdVector:
    """Return log(x) within 2e-5 for x >= 1, using the atanh series of the mantissa."""
    biased_exponent = floor(convert_bits_to_float(x) * _broadcast(1 / _FLOAT32_MANTISSA_SCALE))
    exponent = biased_exponent - _broadcast(_FLOAT32_EXPONENT_BIAS)
    scale = _compute_power_of_two(exponent)
    z = (x - scale) / (x + scale)
    series = _broadcast(2 / 7)
    for coefficient in (2 / 5, 2 / 3, 2.0):
        series = multiply_add(series, z * z, _broadcast(coefficient))
    return multiply_add(series, z, exponent * _broadcast(_LOG_2))


@jit_inline
def _approximate_exp(x: SimdVector) -> SimdVector:
    """Return exp(x), using range reduction and a fifth-degree Taylor polynomial."""
    exponent = floor(multiply_add(x, _broadcast(1 / _LOG_2), _broadcast(0.5)))
    remainder = x - exponent * _broadcast(_LOG_2)
    series = _broadcast(1 / 120)
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = multiply_add(series, remainder, _broadcast(coefficient))
    return series * _compute_power_of_two(exponent)

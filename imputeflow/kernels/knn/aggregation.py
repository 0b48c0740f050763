"""Aggregates neighbors' target values into predictions, for every k in one pass."""

import numpy as np
from numba import types

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.kernels.jit import jit_kernel, make_readonly_type, make_writable_type


def compute_cumulative_predictions(
    values: Floats, distances: Floats, is_categorical: Mask, is_distance_weighted: bool
) -> Floats:
    """Predict each cell from its first 1, 2, ..., k neighbors.

    Parameters
    ----------
    values, distances : ndarray of shape (cell_count, k)
        The neighbors' targets and distances, nearest first. A NaN value is an absent neighbor.
    is_categorical : ndarray of shape (cell_count,)
        True selects a vote on category codes instead of a mean. A tied vote goes to the category
        with the nearest neighbor.
    is_distance_weighted : bool
        Whether to weight neighbors by inverse distance.

    Returns
    -------
    ndarray of shape (cell_count, k)
        Column j is the prediction from the first j + 1 neighbors.
    """
    predictions = np.empty(values.shape)
    category_count = int(np.fmax.reduce(values[is_categorical], axis=None, initial=0)) + 1
    _aggregate_neighbors(
        np.ascontiguousarray(values),
        distances,
        is_categorical,
        is_distance_weighted,
        predictions,
        np.zeros(category_count),
        np.full(category_count, -1),
    )
    return predictions


@jit_kernel(
    *[make_readonly_type("float64", 2)] * 2,
    make_readonly_type("boolean"),
    types.boolean,
    make_writable_type("float64", 2),
    make_writable_type("float64"),
    make_writable_type("int64"),
)
def _aggregate_neighbors(
    values: Floats,
    distances: Floats,
    is_categorical: Mask,
    is_distance_weighted: bool,
    predictions: Floats,
    votes: Floats,
    first_vote_indices: Ints,
) -> None:
    """`first_vote_indices` holds each category's first flat index within the current cell.

    An index from an earlier cell marks a stale entry, so `votes` needs no reset between cells.
    """
    cell_count, k = values.shape
    for cell in range(cell_count):
        weighted_sum = total_weight = 0.0
        prediction = np.nan
        min_distance = distances[cell, 0]
        for rank in range(k):
            value = values[cell, rank]
            # Relative to the nearest neighbor, so that at distance 0 only exact matches count.
            weight = 1.0
            if is_distance_weighted and distances[cell, rank] != min_distance:
                weight = min_distance / distances[cell, rank]
            if value >= 0 and is_categorical[cell]:
                category = int(value)
                leader = int(prediction) if prediction >= 0 else category
                if first_vote_indices[category] < cell * k:
                    first_vote_indices[category] = cell * k + rank
                    votes[category] = 0.0
                votes[category] += weight
                wins_tie = (
                    votes[category] == votes[leader]
                    and first_vote_indices[category] <= first_vote_indices[leader]
                )
                if wins_tie or votes[category] > votes[leader]:
                    prediction = value
            elif value == value and not is_categorical[cell]:
                # Summing offsets from the nearest value preserves the precision of large values.
                weighted_sum += weight * (value - values[cell, 0])
                total_weight += weight
                prediction = values[cell, 0] + weighted_sum / total_weight
            predictions[cell, rank] = prediction

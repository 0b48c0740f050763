"""The results of a model's optional hooks: explanations of cells, and diagnostics of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from imputeflow.arrays import Array, Floats, Ints


@dataclass(frozen=True)
class CellExplanation:
    """The rules or donors of one target's predictions, as returned by `Model.evidence`.

    Attributes
    ----------
    rules : ndarray of object, shape (row_count,), optional
        A string for each row, or None.
    donor_indices : ndarray of shape (row_count, donor_count), optional
        Row indices in the table that the imputer is fitted on, nearest first, padded with -1.
    donor_distances : ndarray of shape (row_count, donor_count), optional
        The distance to each donor. Required with `donor_indices`.
    """

    rules: Array | None = None
    donor_indices: Ints | None = None
    donor_distances: Floats | None = None


@dataclass(frozen=True)
class ValidationCurve:
    """The validation error at each candidate value of a hyperparameter."""

    parameter_name: str
    parameter_values: tuple[float, ...]
    errors: tuple[float, ...]
    """The RMSE in the target's units, or a loss from 0 to 1 for a categorical target."""
    selected_value: float


@dataclass(frozen=True)
class ModelDiagnostics:
    """The diagnostics of one target's fit, as returned by `Model.findings`.

    Attributes
    ----------
    feature_importances : dict of str to float
        The importance of each predictor by name, on any scale.
    validation_curve : ValidationCurve, optional
    leaf_rules : tuple of (tuple of str, str, int)
        For each leaf of a tree: its conditions, its formatted fill and its training row count.
    """

    feature_importances: dict[str, float] = field(default_factory=dict)
    validation_curve: ValidationCurve | None = None
    leaf_rules: tuple[tuple[tuple[str, ...], str, int], ...] = ()


def merge_explanations(
    subsets: Sequence[tuple[Ints, CellExplanation]], row_count: int | None = None
) -> CellExplanation:
    """Merge the explanations of disjoint subsets of rows, each paired with its row indices.

    `row_count` defaults to the total size of the subsets. Other rows get no rule and no donors.
    """
    if row_count is None:
        row_count = sum(len(row_indices) for row_indices, _ in subsets)
    donor_counts = [
        explanation.donor_indices.shape[1]
        for _, explanation in subsets
        if explanation.donor_indices is not None
    ]
    shape = (row_count, max(donor_counts, default=0))
    rules = np.full(row_count, None, object)
    donor_indices = np.full(shape, -1)
    donor_distances = np.full(shape, np.inf)
    for row_indices, explanation in subsets:
        if explanation.rules is not None:
            rules[row_indices] = explanation.rules
        if explanation.donor_indices is not None and explanation.donor_distances is not None:
            donor_count = explanation.donor_indices.shape[1]
            donor_indices[row_indices, :donor_count] = explanation.donor_indices
            donor_distances[row_indices, :donor_count] = explanation.donor_distances
    return CellExplanation(rules, donor_indices, donor_distances)

"""Prediction requests, their results, and the fallback chain that every estimator uses."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.frames.codec import ColumnCodec
from imputeflow.kernels.thread_pool import map_in_threads
from imputeflow.meta_estimators.time_index import TimeContext
from imputeflow.methods.cell_status import CellStatus
from imputeflow.methods.explanations import CellExplanation, merge_explanations

_CHUNK_ROWS = 50_000


class AppliedConstraints(NamedTuple):
    """The constraints that gave or moved predictions. Every array has one entry per cell."""

    descriptions: tuple[str, ...]
    indices: Ints
    """Into `descriptions`; -1 where no constraint had an effect."""
    unclipped_values: Floats
    """The values before an inequality clipped them."""
    deduction_errors: Floats
    """A bound on the rounding error of a deduced value; NaN for any other."""

    @classmethod
    def from_unconstrained(cls, values: Floats) -> Self:
        return cls((), np.full(len(values), -1), values, np.full(len(values), np.nan))

    def take(self, indices: Ints | Mask) -> Self:
        return type(self)(self.descriptions, *(array[indices] for array in self[1:]))  # type: ignore[arg-type]

    def overwrite(self, indices: Ints, other: Self) -> Self:
        """Return a copy in which the cells at `indices` are those of `other`."""
        offset = 0 if other.descriptions == self.descriptions else len(self.descriptions)
        result = self.take(np.arange(len(self.indices)))
        result.indices[indices] = np.where(other.indices < 0, -1, other.indices + offset)
        result.unclipped_values[indices] = other.unclipped_values
        result.deduction_errors[indices] = other.deduction_errors
        return result._replace(descriptions=self.descriptions[:offset] + other.descriptions)


@dataclass(frozen=True)
class ColumnPredictions:
    """Predictions for missing cells of one column. Every array has one entry per cell."""

    column_index: int
    row_indices: Ints
    """Ascending indices into the rows of the request."""
    values: Floats
    """Encoded predictions; NaN where the status is an unfilled one."""
    statuses: Ints
    remainders: Floats | None = None
    """Corrections to add to `values`, for integers that float64 cannot represent."""
    confidence: Floats | None = None
    """The model's probability for the predicted category; NaN where it has none."""
    explanation: CellExplanation | None = None
    applied_constraints: AppliedConstraints | None = None

    @classmethod
    def from_values(
        cls, column_index: int, row_indices: Ints, values: Floats, status: CellStatus
    ) -> Self:
        """Build predictions with a single status, omitting the cells whose value is NaN."""
        is_predicted = ~np.isnan(values)
        if not is_predicted.all():
            row_indices, values = row_indices[is_predicted], values[is_predicted]
        return cls(column_index, row_indices, values, np.full(len(values), status, np.int8))

    @classmethod
    def from_status(cls, column_index: int, row_indices: Ints, status: CellStatus | Ints) -> Self:
        """Build the result of cells that stay missing."""
        count = len(row_indices)
        return cls(
            column_index, row_indices, np.full(count, np.nan), np.full(count, status, np.int8)
        )

    def select_rows(self, row_indices: Ints) -> Self:
        """Return the predictions of those of `row_indices` that have one."""
        if np.array_equal(row_indices, self.row_indices):
            return self
        mask = np.isin(self.row_indices, row_indices, assume_unique=True)
        explanation, applied = self.explanation, self.applied_constraints
        if explanation:
            arrays = vars(explanation).values()
            explanation = CellExplanation(
                *(None if array is None else array[mask] for array in arrays)
            )
        return type(self)(
            self.column_index,
            self.row_indices[mask],
            self.values[mask],
            self.statuses[mask],
            None if self.remainders is None else self.remainders[mask],
            None if self.confidence is None else self.confidence[mask],
            explanation,
            applied and applied.take(mask),
        )


@dataclass(frozen=True)
class PredictionRequest:
    """An encoded table and the cells of it that need a prediction."""

    values: Floats
    """Shape (row_count, column_count), with NaN for missing values."""
    codecs: tuple[ColumnCodec, ...]
    missing_rows: dict[int, Ints]
    """For each column with cells to predict, their ascending row indices; never empty."""
    threads: int | None = None
    time_context: TimeContext | None = None
    """The position of each row in time order, if `order_by` is set."""
    with_confidence: bool = False
    with_explanations: bool = False
    training_row_numbers: Ints | None = None
    """If the rows are masked training rows, their numbers. They are then predicted out of fold."""

    def with_missing_rows(self, missing_rows: dict[int, Ints]) -> Self:
        """Return a copy with `missing_rows` replaced, omitting its empty entries."""
        nonempty = {column: rows for column, rows in missing_rows.items() if len(rows)}
        return replace(self, missing_rows=nonempty)

    def select_targets(self, targets: Collection[int]) -> list[int]:
        """Return the `targets` that have cells to predict, in ascending order."""
        return sorted(self.missing_rows.keys() & targets)

    def take_rows(self, row_indices: Ints) -> Self:
        """Return the request for a nonempty, ascending subset of the rows."""
        missing_rows = {}
        for column, rows in self.missing_rows.items():
            new_indices = np.searchsorted(row_indices, rows).clip(max=len(row_indices) - 1)
            missing_rows[column] = new_indices[row_indices[new_indices] == rows]
        time_context = self.time_context and self.time_context.take_rows(row_indices)
        subset = replace(self, values=self.values[row_indices], time_context=time_context)
        return subset.with_missing_rows(missing_rows)

    def append_features(self, features: Floats, codecs: Sequence[ColumnCodec]) -> Self:
        """Return the request with derived predictors, shape (row_count, len(codecs)), added."""
        values = np.hstack([self.values, features])
        return replace(self, values=values, codecs=(*self.codecs, *codecs))

    def exclude_predicted(self, predictions: Iterable[ColumnPredictions]) -> Self:
        """Return the request for the cells that `predictions` do not cover."""
        missing_rows = dict(self.missing_rows)
        for predicted in predictions:
            rows = missing_rows[predicted.column_index]
            if len(predicted.row_indices) == len(rows):
                rows = rows[:0]
            else:
                rows = np.delete(rows, np.searchsorted(rows, predicted.row_indices))
            missing_rows[predicted.column_index] = rows
        return self.with_missing_rows(missing_rows)


PredictFunction = Callable[[PredictionRequest], list[ColumnPredictions]]
"""Returns predictions for a subset of the requested cells, each at most once."""


def predict_with_fallbacks(
    request: PredictionRequest, fallback_chain: Iterable[PredictFunction]
) -> list[ColumnPredictions]:
    """Call each function of `fallback_chain` on the cells that the earlier ones omitted."""
    predictions: list[ColumnPredictions] = []
    for predict in fallback_chain:
        if not request.missing_rows:
            break
        new_predictions = predict(request)
        predictions += new_predictions
        request = request.exclude_predicted(new_predictions)
    return predictions


def predict_rows(
    predict: PredictFunction, request: PredictionRequest, row_indices: Ints
) -> list[ColumnPredictions]:
    """Call `predict` on a subset of the rows, and index its results by the rows of `request`."""
    if not len(row_indices):
        return []
    return [
        replace(predicted, row_indices=row_indices[predicted.row_indices])
        for predicted in predict(request.take_rows(row_indices))
    ]


def predict_in_chunks(
    predict: PredictFunction, request: PredictionRequest, column_index: int
) -> list[ColumnPredictions]:
    """Call `predict` on chunks of one column's missing rows, to limit the memory of features."""
    rows = request.missing_rows[column_index]
    predictions = []
    for start in range(0, len(rows), _CHUNK_ROWS):
        chunk = rows[start : start + _CHUNK_ROWS]
        chunk_request = request.with_missing_rows({column_index: chunk})
        predictions += predict_rows(predict, chunk_request, chunk)
    return predictions


def predict_columns(
    predict_column: Callable[[PredictionRequest, int], list[ColumnPredictions]],
    request: PredictionRequest,
    targets: Collection[int],
) -> list[ColumnPredictions]:
    """Call `predict_column`, in parallel, for each of `targets` that has cells to predict."""
    results = map_in_threads(
        lambda column_index: predict_column(request, column_index),
        request.select_targets(targets),
        request.threads,
        "Filling",
    )
    return [predicted for predictions in results for predicted in predictions]


def merge_predictions(
    request: PredictionRequest, predictions: Iterable[ColumnPredictions]
) -> dict[int, ColumnPredictions]:
    """Combine partial predictions into one per column, covering every requested cell."""
    by_column: dict[int, list[ColumnPredictions]] = {column: [] for column in request.missing_rows}
    for predicted in predictions:
        by_column[predicted.column_index].append(predicted)
    return {
        column: _merge_column(column, rows, by_column[column])
        for column, rows in request.missing_rows.items()
    }


def _merge_column(
    column_index: int, row_indices: Ints, subsets: Sequence[ColumnPredictions]
) -> ColumnPredictions:
    cell_count = len(row_indices)
    if len(subsets) == 1 and len(subsets[0].row_indices) == cell_count:
        return subsets[0]
    values = np.full(cell_count, np.nan)
    statuses = np.full(cell_count, CellStatus.NO_TRAINING_DATA, np.int8)
    remainders, confidence, explanations = None, None, []
    for subset in subsets:
        indices = np.searchsorted(row_indices, subset.row_indices)
        values[indices] = subset.values
        statuses[indices] = subset.statuses
        if subset.remainders is not None:
            remainders = np.zeros(cell_count) if remainders is None else remainders
            remainders[indices] = subset.remainders
        if subset.confidence is not None:
            confidence = np.full(cell_count, np.nan) if confidence is None else confidence
            confidence[indices] = subset.confidence
        if subset.explanation is not None:
            explanations.append((indices, subset.explanation))
    explanation = merge_explanations(explanations, cell_count) if explanations else None
    applied = None
    for subset in subsets:
        if subset.applied_constraints:
            applied = applied or AppliedConstraints.from_unconstrained(values)
            indices = np.searchsorted(row_indices, subset.row_indices)
            applied = applied.overwrite(indices, subset.applied_constraints)
    return ColumnPredictions(
        column_index, row_indices, values, statuses, remainders, confidence, explanation, applied
    )

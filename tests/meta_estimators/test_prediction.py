"""The fallback chain, and the merging of its partial predictions."""

import numpy as np
import pytest

from imputeflow.meta_estimators import prediction
from imputeflow.meta_estimators.prediction import (
    ColumnPredictions,
    PredictionRequest,
    merge_predictions,
    predict_in_chunks,
    predict_with_fallbacks,
)
from imputeflow.methods.cell_status import CellStatus

VALUES = np.array([[np.nan, 10], [1, 11], [np.nan, np.nan], [np.nan, 13], [np.nan, np.nan]])
REQUEST = PredictionRequest(VALUES, (), {0: np.array([0, 2, 3, 4]), 1: np.array([2, 4])})


def copy_second_column(request):
    rows = request.missing_rows[0]
    return [ColumnPredictions.from_values(0, rows, request.values[rows, 1], CellStatus.FILLED)]


def predict_zero(request):
    rows = request.missing_rows[0]
    return [
        ColumnPredictions.from_values(
            0, rows, np.zeros(len(rows)), CellStatus.FALLBACK_GLOBAL_BASELINE
        )
    ]


def test_predict_with_fallbacks_passes_on_only_omitted_cells():
    predictions = predict_with_fallbacks(REQUEST, [copy_second_column, predict_zero])
    merged = merge_predictions(REQUEST, predictions)
    assert merged[0].values.tolist() == [10, 0, 13, 0]
    assert (
        merged[0].statuses.tolist() == [CellStatus.FILLED, CellStatus.FALLBACK_GLOBAL_BASELINE] * 2
    )
    assert merged[1].statuses.tolist() == [CellStatus.NO_TRAINING_DATA] * 2


@pytest.mark.parametrize("chunk_rows", [1, 3, 10])
def test_predict_in_chunks_indexes_results_by_original_rows(monkeypatch, chunk_rows):
    monkeypatch.setattr(prediction, "_CHUNK_ROWS", chunk_rows)
    merged = merge_predictions(REQUEST, predict_in_chunks(copy_second_column, REQUEST, 0))
    np.testing.assert_array_equal(merged[0].values, [10, np.nan, 13, np.nan])

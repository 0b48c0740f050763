"""Turns one column's holdout predictions into its scores and its uncertainty model."""

from imputeflow import metrics
from imputeflow.evaluation.bootstrap import compute_metrics
from imputeflow.evaluation.holdout import HoldoutResult
from imputeflow.evaluation.setting_hints import suggest_setting
from imputeflow.evaluation.training_data import TrainingData
from imputeflow.evaluation.uncertainty import UncertaintyFeatures, UncertaintyModel
from imputeflow.kernels.thread_pool import limit_blas_threads
from imputeflow.report.distributions import build_holdout_histogram
from imputeflow.report.records import Alternative, Scores
from imputeflow.resampling.missing_blocks import compute_block_size
from imputeflow.resampling.random_streams import EvaluationStream

_MIN_PREDICTED_CELLS = 10


def compute_scores(data: TrainingData, target: int, result: HoldoutResult) -> Scores:
    codec, predictions = data.plan.codecs[target], result.predictions
    y_true, weights = predictions.y_true, predictions.sample_weights
    alternatives = [
        Alternative(
            name=name,
            error=1 - metrics.accuracy(y_true, values, weights)
            if codec.is_label
            else metrics.rmse(y_true, values, weights),
        )
        for name, values in result.alternative_predictions.items()
    ]
    scores = Scores(
        cells=len(y_true),
        masked=result.blocks.kind if result.blocks else "cells",
        unlike=result.out_of_support_fraction,
        baseline="mode" if codec.is_label else "mean",
        metrics=compute_metrics(
            predictions, codec.is_label, data.create_rng(target, EvaluationStream.BOOTSTRAP)
        ),
        suggestion=suggest_setting(data, target, result),
        held_out=build_holdout_histogram(codec, y_true, predictions.y_pred),
    )
    better_alternatives = [
        alternative
        for alternative in alternatives
        if alternative.error < (scores.error.baseline or 0)
    ]
    return scores.model_copy(
        update={
            "alternative": min(
                better_alternatives, key=lambda alternative: alternative.error, default=None
            )
        }
    )


def fit_uncertainty(
    data: TrainingData, target: int, result: HoldoutResult
) -> UncertaintyModel | None:
    """Fit on the predicted cells, if there are enough. The deduced ones have no error to model."""
    predictions, mask = result.predictions, ~result.deduced_mask
    if mask.sum() < _MIN_PREDICTED_CELLS:
        return None
    features = UncertaintyFeatures._make(field[mask] for field in result.features)
    with limit_blas_threads():
        return UncertaintyModel.fit(
            features,
            predictions.y_true[mask],
            predictions.sample_weights[mask],
            data.plan.codecs[target].is_label,
            compute_block_size(result.blocks.indices[result.row_indices]) if result.blocks else 1,
        )

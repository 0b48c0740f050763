"""Scores a fitted model on the batch that it fills, by masking that batch's observed cells."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from imputeflow.config.imputer_config import FillSettings
from imputeflow.evaluation.batch_sample import BatchSample
from imputeflow.evaluation.fingerprints import TrainingFingerprints
from imputeflow.evaluation.holdout import HoldoutEvaluator, HoldoutResult
from imputeflow.evaluation.holdout_splits import BatchSplitter
from imputeflow.evaluation.holdout_summary import compute_scores, fit_uncertainty
from imputeflow.evaluation.missingness_sample import MissingnessSample
from imputeflow.evaluation.training_data import TrainingData
from imputeflow.evaluation.uncertainty import UncertaintyModel
from imputeflow.meta_estimators.expanding_window import Estimator
from imputeflow.preprocessing.plan import ImputationPlan
from imputeflow.report.records import Scores

MIN_BATCH_CELLS = 30
"""With fewer observed cells in a batch, the scores of the fitted table are more reliable."""
_MAX_COVERAGE_Z_SCORE = 4


class BatchScorer:
    """Evaluates `estimator` on the rows of `sample` that `fingerprints` do not identify."""

    def __init__(
        self,
        plan: ImputationPlan,
        settings: FillSettings,
        estimator: Estimator,
        sample: BatchSample,
        fingerprints: TrainingFingerprints | None,
    ) -> None:
        self._data = TrainingData(plan, settings, sample.values, None, False, sample.row_numbers)
        rows = np.arange(len(sample.values))
        self._leaking_targets: set[int] = set()
        if fingerprints:
            values = sample.values[:, : len(plan.codecs)]
            rows = rows[~fingerprints.rows.find_matches(values)]
            values = values[rows]
            self._leaking_targets = {
                t for t in plan.specs_by_column if fingerprints.has_training_cells(values, t)
            }
        self._evaluator = HoldoutEvaluator(self._data, BatchSplitter(rows, estimator))

    def score_columns(
        self, targets: Sequence[int], missingness: MissingnessSample
    ) -> dict[int, Scores]:
        """Return the scores of those targets that have enough observed cells that are new."""
        targets = [target for target in targets if target not in self._leaking_targets]
        return {
            target: compute_scores(self._data, target, result).model_copy(
                update={"source": "batch"}
            )
            for target, result in self._evaluate(targets, missingness)
        }

    def recalibrate(
        self,
        models: Mapping[int, UncertaintyModel],
        missingness: MissingnessSample,
        coverage: float,
    ) -> dict[int, UncertaintyModel]:
        """Return refits of the uncertainty models that are clearly too confident on this batch."""
        targets = [target for target in models if missingness.has_missing(target)]
        recalibrated = {}
        for target, result in self._evaluate(targets, missingness, with_confidence=True):
            model, y_true, is_predicted = (
                models[target],
                result.predictions.y_true,
                ~result.deduced_mask,
            )
            if self._data.plan.codecs[target].is_label:
                expected = model.predict_probability(result.features)
                is_hit = result.features.fills == y_true
            else:
                lower, upper = model.predict_interval(result.features, coverage)
                expected, is_hit = (
                    np.full(len(y_true), coverage),
                    (lower <= y_true) & (y_true <= upper),
                )
            shortfall = (expected - is_hit)[is_predicted].sum()
            deviation = np.sqrt((expected * (1 - expected))[is_predicted].sum())
            # The second term tolerates the error of the calibration on the fitted table.
            if shortfall > _MAX_COVERAGE_Z_SCORE * deviation + 0.02 * is_predicted.sum():
                recalibrated[target] = fit_uncertainty(self._data, target, result)
        return {target: model for target, model in recalibrated.items() if model}

    def _evaluate(
        self,
        targets: Sequence[int],
        missingness: MissingnessSample,
        *,
        with_confidence: bool = False,
    ) -> Iterator[tuple[int, HoldoutResult]]:
        results = self._evaluator.evaluate(targets, missingness, with_confidence=with_confidence)
        for target, result in results:
            if not isinstance(result, str) and len(result.row_indices) >= MIN_BATCH_CELLS:
                yield target, result

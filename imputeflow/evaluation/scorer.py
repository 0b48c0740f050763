"""Scores and uncertainty models: measured by cross-validation, or looked up in a saved model."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.evaluation.fingerprints import TrainingFingerprints
from imputeflow.evaluation.holdout import HoldoutEvaluator
from imputeflow.evaluation.holdout_splits import HoldoutSplitter
from imputeflow.evaluation.holdout_summary import compute_scores, fit_uncertainty
from imputeflow.evaluation.missingness_sample import MissingnessSample
from imputeflow.evaluation.training_data import TrainingData
from imputeflow.evaluation.uncertainty import UncertaintyModel
from imputeflow.meta_estimators.expanding_window import Estimator
from imputeflow.methods.base import SerializableState
from imputeflow.preprocessing.plan import ImputationPlan
from imputeflow.report.records import Scores
from imputeflow.resampling.masking import (
    mask_at_random,
    sample_mask_windows,
    sample_varied_mask_windows,
)
from imputeflow.resampling.random_streams import EvaluationStream
from imputeflow.resampling.reweighting import rejection_sample

ScoresOrReason = Scores | str
"""A column's scores, or the reason why it has none."""

_MISSING_RATES = (0.0, 0.2, 0.5)
_TIME_SERIES_MISSING_RATES = (0.0, 0.5)
_GAP_LENGTHS = (1, 8, 64)
_MAX_GAP_LENGTH = 256
_MIN_ACTUAL_CELLS = 10
_MAX_SCENARIO_CELLS = 300
_MAX_UNCERTAINTY_CELLS = 1500


class MissingnessScenario(SerializableState):
    """A column's scores under one missing rate and gap length."""

    missing_rate: float
    """The fraction of the other columns that is missing in the scored rows."""
    log_gap_distance: float
    """The mean of log2(1 + the row count between a cell and its nearest observation)."""
    scores: ScoresOrReason


class PrecomputedScorer(SerializableState):
    """Scores for a range of scenarios, stored because a saved model has no training table."""

    scenarios: dict[int, tuple[MissingnessScenario, ...]]
    """By target. The first is the training table's actual missingness, if it had any."""
    uncertainty_models: dict[int, UncertaintyModel]
    fingerprints: TrainingFingerprints | None = None

    def score_columns(
        self, plan: ImputationPlan, targets: Sequence[int], missingness: MissingnessSample
    ) -> dict[int, ScoresOrReason]:
        """Return each target's scores in the scenario that is nearest to `missingness`."""
        scores: dict[int, ScoresOrReason] = dict.fromkeys(targets, "scoring is turned off")
        for target in self.scenarios.keys() & targets:
            missing_rate, log_gap_distance = _summarize_missingness(plan, target, missingness)
            distances = [
                abs(scenario.missing_rate - missing_rate)
                + 0.1 * abs(scenario.log_gap_distance - log_gap_distance)
                + 0.02 * (index > 0)  # break near ties in favor of the actual missingness
                for index, scenario in enumerate(self.scenarios[target])
            ]
            scores[target] = mark_as_stored(
                self.scenarios[target][int(np.argmin(distances))].scores
            )
        return scores

    def get_uncertainty_models(self, targets: Sequence[int]) -> dict[int, UncertaintyModel]:
        return {t: self.uncertainty_models[t] for t in targets if t in self.uncertainty_models}

    def precompute(self, targets: Sequence[int]) -> Self:
        return self


DISABLED_SCORER = PrecomputedScorer.model_construct(scenarios={}, uncertainty_models={})


class HoldoutScorer:
    """Scores a fit by cross-validation on its training table."""

    def __init__(self, data: TrainingData, estimator: Estimator) -> None:
        self._data = data
        self._evaluator = HoldoutEvaluator(data, HoldoutSplitter(data, estimator))
        self._uncertainty_models: dict[int, UncertaintyModel | None] = {}

    @cached_property
    def fingerprints(self) -> TrainingFingerprints:
        return TrainingFingerprints.from_table(self._data.values[:, : len(self._data.plan.codecs)])

    def score_columns(
        self,
        plan: ImputationPlan,
        targets: Sequence[int],
        missingness: MissingnessSample,
        max_cells: int | None = None,
    ) -> dict[int, ScoresOrReason]:
        """Estimate each target's error on cells with the patterns in `missingness`."""
        return {
            target: result
            if isinstance(result, str)
            else compute_scores(self._data, target, result)
            for target, result in self._evaluator.evaluate(
                targets, missingness, max_cells=max_cells
            )
        }

    def get_uncertainty_models(self, targets: Sequence[int]) -> dict[int, UncertaintyModel]:
        """Return the models of the targets with enough holdout cells, fitting them on first use.

        They depend on the training table alone; see `BatchScorer.recalibrate` for later batches.
        """
        if pending := [target for target in targets if target not in self._uncertainty_models]:
            missingness = self._sample_augmented_missingness()
            results = self._evaluator.evaluate(
                pending, missingness, with_confidence=True, max_cells=_MAX_UNCERTAINTY_CELLS
            )
            for target, result in results:
                self._uncertainty_models[target] = (
                    None if isinstance(result, str) else fit_uncertainty(self._data, target, result)
                )
        return {target: model for target in targets if (model := self._uncertainty_models[target])}

    def precompute(self, targets: Sequence[int]) -> PrecomputedScorer:
        """Score `targets` in every scenario, for a model file."""
        plan = self._data.plan
        scenarios: dict[int, tuple[MissingnessScenario, ...]] = dict.fromkeys(targets, ())
        for missingness in self._iter_scenario_samples():
            max_cells = None if missingness is self._data.missingness else _MAX_SCENARIO_CELLS
            incomplete = [target for target in targets if missingness.has_missing(target)]
            for target, scores in self.score_columns(
                plan, incomplete, missingness, max_cells
            ).items():
                missing_rate, log_gap_distance = _summarize_missingness(plan, target, missingness)
                scenarios[target] += (
                    MissingnessScenario(
                        missing_rate=missing_rate, log_gap_distance=log_gap_distance, scores=scores
                    ),
                )
        uncertainty_models = self.get_uncertainty_models(targets)
        return PrecomputedScorer(
            scenarios=scenarios,
            uncertainty_models=uncertainty_models,
            fingerprints=self.fingerprints,
        )

    def _iter_scenario_samples(self) -> Iterator[MissingnessSample]:
        yield self._data.missingness
        row_count = self._data.missingness.max_cells
        if not self._data.time_index:
            for rate in _MISSING_RATES:
                yield self._sample_synthetic_missingness(np.full(row_count, rate), None)
            return
        rng = self._data.create_rng(0, EvaluationStream.MISSINGNESS_SAMPLE)
        for rate in _TIME_SERIES_MISSING_RATES:
            for gap_length in _GAP_LENGTHS:
                windows = sample_mask_windows(np.full(row_count, gap_length), rng)
                yield self._sample_synthetic_missingness(np.full(row_count, rate), windows)

    def _sample_synthetic_missingness(
        self, missing_rates: Floats, windows: Ints | None
    ) -> MissingnessSample:
        """Draw and mask one training row per rate; each row is in the sample of every column."""
        data, rng = self._data, self._data.create_rng()
        all_rows = np.ones(len(data.values), bool)
        candidates = np.flatnonzero(rejection_sample(all_rows, data.sample_weights, rng))
        values = data.values[candidates[rng.integers(len(candidates), size=len(missing_rates))]]
        mask_at_random(values[:, : len(data.plan.codecs)], missing_rates, rng)
        gap_extents = None
        if windows is not None:
            gap_extents = np.broadcast_to(windows[:, None], (*values.shape, 2))
        sample_keys = np.arange(len(values), dtype=np.uint64)
        missing_mask = np.ones(values.shape, bool)
        return MissingnessSample(
            values, missing_mask, gap_extents, sample_keys, len(values), is_synthetic=True
        )

    def _sample_augmented_missingness(self) -> MissingnessSample:
        """Return the actual missing cells plus a fifth as many synthetic ones, per column.

        A column with fewer than `_MIN_ACTUAL_CELLS` gets `max_cells` synthetic cells.
        """
        actual = self._data.missingness
        row_count = actual.max_cells
        rng = self._data.create_rng(0, EvaluationStream.UNCERTAINTY_SAMPLE)
        windows = None
        if self._data.time_index:
            windows = sample_varied_mask_windows(row_count, _MAX_GAP_LENGTH, rng)
        synthetic = self._sample_synthetic_missingness(0.6 * rng.random(row_count) ** 2, windows)
        actual_counts = actual.missing_mask.sum(axis=0)
        synthetic_counts = np.where(
            actual_counts < _MIN_ACTUAL_CELLS, row_count, actual_counts // 5
        )
        synthetic_mask = np.arange(row_count)[:, None] < synthetic_counts
        gap_extents = None
        if actual.gap_extents is not None and synthetic.gap_extents is not None:
            gap_extents = np.vstack([actual.gap_extents, synthetic.gap_extents])
        values = np.vstack([actual.values, synthetic.values])
        missing_mask = np.vstack([actual.missing_mask, synthetic_mask])
        return MissingnessSample(
            values, missing_mask, gap_extents, np.arange(len(values)), row_count
        )


Scorer = HoldoutScorer | PrecomputedScorer


def mark_as_stored(scores: ScoresOrReason) -> ScoresOrReason:
    """Label scores of the fitted table that stand in for those of a later batch."""
    return scores if isinstance(scores, str) else scores.model_copy(update={"source": "stored"})


def _summarize_missingness(
    plan: ImputationPlan, target: int, missingness: MissingnessSample
) -> tuple[float, float]:
    """Return the `missing_rate` and `log_gap_distance` of a target's sampled cells."""
    values, gap_extents = missingness.select_column(target)
    other_columns = np.delete(np.isnan(values[:, : len(plan.codecs)]), target, axis=1)
    missing_rate = float(other_columns.mean()) if other_columns.size else 0.0
    if gap_extents is None or not len(gap_extents):
        return missing_rate, 0.0
    distances = gap_extents.min(axis=1).clip(max=_MAX_GAP_LENGTH)
    return missing_rate, float(np.log2(1 + distances).mean())

"""Masks observed cells of holdout rows like the actual missing ones, and predicts them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.constraints.column_domain import unwrap_angles
from imputeflow.evaluation.alternatives import AlternativeName, iter_alternative_predictions
from imputeflow.evaluation.bootstrap import HoldoutPredictions
from imputeflow.evaluation.holdout_splits import BatchSplitter, HoldoutSplit, HoldoutSplitter
from imputeflow.evaluation.missingness_sample import MissingnessSample
from imputeflow.evaluation.training_data import TrainingData
from imputeflow.evaluation.uncertainty import UncertaintyFeatures
from imputeflow.meta_estimators.prediction import PredictionRequest, merge_predictions
from imputeflow.meta_estimators.time_index import TimeContext
from imputeflow.methods.cell_status import CellStatus
from imputeflow.progress import report_progress
from imputeflow.resampling.masking import UNBOUNDED_WINDOW, apply_missingness_pattern
from imputeflow.resampling.missing_blocks import MissingBlocks, compute_block_size
from imputeflow.resampling.reweighting import compute_importance_weights, rejection_sample

_MIN_SCORED_CELLS = 10
_MAX_REQUEST_VALUES = 2**22


@dataclass(frozen=True)
class HoldoutResult:
    """The masked cells of one column that received a prediction."""

    row_indices: Ints
    predictions: HoldoutPredictions
    alternative_predictions: dict[AlternativeName, Floats]
    features: UncertaintyFeatures
    deduced_mask: Mask
    """The cells that a constraint determined."""
    out_of_support_fraction: float
    """The fraction of the actual missing cells outside the support of the holdout rows."""
    blocks: MissingBlocks | None


@dataclass(frozen=True)
class _HoldoutSet:
    """Holdout rows with one column masked. Every array has one entry per row."""

    split: HoldoutSplit
    values: Floats
    row_indices: Ints
    windows: Ints
    folds: Ints
    sample_weights: Floats
    out_of_support_fraction: float


class _FoldPredictions(NamedTuple):
    indices: Ints
    """Row indices into the `_HoldoutSet`."""
    baseline: float
    features: UncertaintyFeatures
    deduced_mask: Mask


class HoldoutEvaluator:
    """Predicts masked cells of `data`, with the rows and estimators that `splitter` gives."""

    def __init__(self, data: TrainingData, splitter: HoldoutSplitter | BatchSplitter) -> None:
        self.data = data
        self._splitter = splitter

    def evaluate(
        self,
        targets: Sequence[int],
        missingness: MissingnessSample,
        *,
        with_confidence: bool = False,
        max_cells: int | None = None,
    ) -> Iterator[tuple[int, HoldoutResult | str]]:
        """Mask up to `max_cells` of each target with the patterns in `missingness`, and predict.

        Yields each target with its result, or with the reason why it has none.
        """
        max_cells = min(self.data.max_scored_cells, max_cells or self.data.max_scored_cells)
        representatives, splits = {}, {}
        for target in targets:
            rows = self._splitter.find_representatives(target, missingness.select_column(target)[0])
            split = self._splitter.get_split(target, has_duplicates=rows is not None)
            count = int(np.count_nonzero(self._get_observed_mask(target, split.row_indices)))
            if count >= _MIN_SCORED_CELLS:
                representatives[target], splits[target] = rows, split
            else:
                reason = (
                    f"too few observed cells to score: {count}, and {_MIN_SCORED_CELLS} are needed"
                )
                yield target, reason
        self._splitter.refit_folds(representatives)

        scorable, (row_count, column_count) = list(splits), self.data.values.shape
        chunk_size = max(1, _MAX_REQUEST_VALUES // max(1, min(row_count, max_cells) * column_count))
        for start in range(0, len(scorable), chunk_size):
            report_progress("Scoring", start, len(scorable))
            holdout_sets = {
                t: self._build_holdout_set(t, splits[t], representatives[t], missingness, max_cells)
                for t in scorable[start : start + chunk_size]
            }
            yield from self._evaluate_chunk(holdout_sets, with_confidence)
            report_progress("Scoring", start + len(holdout_sets), len(scorable))

    def _get_observed_mask(self, target: int, row_indices: Ints) -> Mask:
        condition = self.data.plan.specs_by_column[target].condition
        is_observed: Mask = ~np.isnan(self.data.values[row_indices, target])
        if condition is not None:
            is_observed &= self.data.values[row_indices, condition] != 0
        return is_observed

    def _evaluate_chunk(
        self, holdout_sets: Mapping[int, _HoldoutSet], with_confidence: bool
    ) -> Iterator[tuple[int, HoldoutResult | str]]:
        # Targets that share their estimators are predicted in one request per fold.
        shared_sets: dict[int, dict[int, _HoldoutSet]] = defaultdict(dict)
        for target, holdout_set in holdout_sets.items():
            shared_sets[id(holdout_set.split.estimators[0])][target] = holdout_set
        fold_predictions = defaultdict(list)
        for sets in shared_sets.values():
            split = next(iter(sets.values())).split
            for fold in range(len(split.estimators)):
                for target, predicted in self._predict_fold(split, fold, sets, with_confidence):
                    fold_predictions[target].append(predicted)
        for target, holdout_set in holdout_sets.items():
            yield target, self._combine_folds(target, holdout_set, fold_predictions[target])

    def _build_holdout_set(
        self,
        target: int,
        split: HoldoutSplit,
        representatives: Ints | None,
        missingness: MissingnessSample,
        max_cells: int,
    ) -> _HoldoutSet:
        data, rows = self.data, split.row_indices
        rng = data.create_rng(target)
        is_eligible = self._get_observed_mask(target, rows)
        if representatives is not None and not split.blocks:
            is_eligible &= representatives[rows] == rows
        weights = None if data.sample_weights is None else data.sample_weights[rows]
        is_eligible = rejection_sample(is_eligible, weights, rng)
        selected = rng.permutation(np.flatnonzero(is_eligible))[:max_cells]

        values = data.values[rows[selected]]
        reference, gap_extents = missingness.select_column(target)
        values[:, target] = reference[:, target] = np.nan
        if len(selected) < _MIN_SCORED_CELLS:
            reference = reference[:0]
        series = data.plan.specs_by_column[target].get_series(target)
        max_window = data.time_index.get_max_window(series) if data.time_index else 0
        windows = apply_missingness_pattern(values, reference, gap_extents, max_window, rng)
        if split.blocks and data.time_index:
            # A series that is masked whole has no neighbors, and any other has some.
            blocks = split.blocks.indices
            is_whole = np.bincount(blocks[rows])[blocks[rows[selected]]] > 1
            partial_windows = windows[(windows != UNBOUNDED_WINDOW).any(axis=1)]
            if len(partial_windows):
                windows = partial_windows[rng.integers(len(partial_windows), size=len(windows))]
            windows[is_whole] = UNBOUNDED_WINDOW

        sample_weights: Floats = np.ones(len(values))
        out_of_support_fraction = 0.0
        if not missingness.is_synthetic:
            is_nominal = np.array([codec.is_nominal for codec in data.plan.codecs])
            sample_weights, out_of_support_fraction = compute_importance_weights(
                values[:, : len(is_nominal)],
                reference[: data.max_scored_cells, : len(is_nominal)],
                is_nominal,
                compute_block_size(split.blocks.indices[rows[selected]]) if split.blocks else 1,
            )
        return _HoldoutSet(
            split,
            values,
            rows[selected],
            windows,
            split.folds[selected],
            sample_weights,
            out_of_support_fraction,
        )

    def _predict_fold(
        self,
        split: HoldoutSplit,
        fold: int,
        holdout_sets: Mapping[int, _HoldoutSet],
        with_confidence: bool,
    ) -> Iterator[tuple[int, _FoldPredictions]]:
        data, plan, estimator = self.data, self.data.plan, split.estimators[fold]
        indices = {t: np.flatnonzero(holdout.folds == fold) for t, holdout in holdout_sets.items()}
        selections = [(holdout_sets[target], indices[target]) for target in holdout_sets]
        values = np.concatenate([holdout.values[rows] for holdout, rows in selections])
        row_indices = np.concatenate([holdout.row_indices[rows] for holdout, rows in selections])
        windows = np.concatenate([holdout.windows[rows] for holdout, rows in selections])
        row_targets = np.repeat(list(indices), [len(rows) for rows in indices.values()])
        request = PredictionRequest(
            values,
            plan.all_codecs,
            {},
            data.settings.threads,
            TimeContext(data.time_index, row_indices, windows) if data.time_index else None,
            with_confidence,
            training_row_numbers=data.row_numbers[row_indices] if split.is_cross_fitted else None,
        ).with_missing_rows({target: np.flatnonzero(row_targets == target) for target in indices})

        for target, predictions in merge_predictions(request, estimator.predict(request)).items():
            fills = plan.constraints[target].project(predictions.values)
            features = UncertaintyFeatures.from_predictions(
                plan, request, predictions, np.arange(len(fills)), fills
            )
            baseline = estimator.baselines.get(target)
            is_deduced = predictions.statuses == CellStatus.DEDUCED
            yield (
                target,
                _FoldPredictions(
                    indices[target], np.nan if baseline is None else baseline, features, is_deduced
                ),
            )

    def _combine_folds(
        self, target: int, holdout_set: _HoldoutSet, folds: Sequence[_FoldPredictions]
    ) -> HoldoutResult | str:
        reason = "too few distinct cells could be hidden and filled to score: {}"
        if not folds:
            return reason.format(0)
        baselines = np.concatenate([np.full(len(fold.indices), fold.baseline) for fold in folds])
        domain = holdout_set.split.estimators[0].constraints.domains.get(target)

        def round_like_fills(values: Floats) -> Floats:
            return self.data.plan.constraints[target].project(
                domain.snap_predictions(values) if domain else values
            )

        fills = np.concatenate([fold.features.fills for fold in folds])
        is_scorable = ~np.isnan(fills + round_like_fills(baselines))
        if is_scorable.sum() < _MIN_SCORED_CELLS:
            return reason.format(int(is_scorable.sum()))

        indices = np.concatenate([fold.indices for fold in folds])[is_scorable]
        fields = zip(*(fold.features for fold in folds), strict=True)
        features = UncertaintyFeatures(*(np.concatenate(field)[is_scorable] for field in fields))
        rows, blocks, baselines = (
            holdout_set.row_indices[indices],
            holdout_set.split.blocks,
            baselines[is_scorable],
        )
        y_true, period = self.data.values[rows, target], domain and domain.period
        if period:  # 359 is 2 away from 1
            y_true = unwrap_angles(y_true, features.fills, period)

        def convert_to_fills(values: Floats) -> Floats:
            values = round_like_fills(np.where(np.isnan(values), baselines, values))
            return unwrap_angles(values, y_true, period) if period else values

        alternatives = iter_alternative_predictions(
            self.data, target, rows, holdout_set.windows[indices], blocks
        )
        return HoldoutResult(
            rows,
            HoldoutPredictions(
                y_true,
                features.fills,
                convert_to_fills(baselines),
                holdout_set.sample_weights[indices],
                blocks.indices[rows] if blocks else None,
            ),
            {name: convert_to_fills(values) for name, values in alternatives},
            features,
            np.concatenate([fold.deduced_mask for fold in folds])[is_scorable],
            holdout_set.out_of_support_fraction,
            blocks,
        )

"""One imputed batch, from which the cell log and the report statistics are computed on demand."""

import inspect
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, Self

import numpy as np

from imputeflow.arrays import Array, Floats, Ints
from imputeflow.config.compute_budget import COMPUTE_BUDGETS
from imputeflow.config.imputer_config import FillSettings
from imputeflow.constraints.constraint_set import ConstraintSet
from imputeflow.core.batch_statistics import BatchStatistics, ColumnCounts
from imputeflow.core.constraint_report import count_violations
from imputeflow.core.fitted_support import reduce_probabilities, widen_intervals
from imputeflow.core.postprocessing import ColumnResult
from imputeflow.core.status_messages import get_fallback_messages, get_unfilled_messages
from imputeflow.evaluation.batch_sample import BatchSample
from imputeflow.evaluation.batch_scorer import BatchScorer
from imputeflow.evaluation.missingness_sample import MissingnessSample
from imputeflow.evaluation.uncertainty import UncertaintyFeatures, UncertaintyModel
from imputeflow.frames.adapter import DataFrame, FrameT
from imputeflow.meta_estimators.expanding_window import Estimator
from imputeflow.meta_estimators.prediction import ColumnPredictions, PredictionRequest
from imputeflow.methods.cell_status import CellStatus
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.preprocessing.input_frame import DroppedCellCounts
from imputeflow.preprocessing.interval_counts import IntervalCounts
from imputeflow.report.reference_profile import ReferenceProfile

if TYPE_CHECKING:
    from imputeflow.frames.cell_log import DictionaryColumn

# These cells are left on purpose, so scores do not describe them.
_UNSCORED_STATUSES = (CellStatus.MAX_GAP_EXCEEDED, CellStatus.NOT_PREDICTABLE)
_DEDUCED_PROBABILITY = 0.99


@dataclass(frozen=True)
class PredictionIntervals:
    """The coverage of the requested intervals, and the models that compute them, by target."""

    coverage: float
    models: Mapping[int, UncertaintyModel]
    recalibrated: Collection[int] = ()
    """The targets whose models were fitted on the batch, and so know its extrapolation error."""


@dataclass(frozen=True)
class BatchResult(Generic[FrameT]):
    """The return value of `FittedImputer.transform_batch`."""

    frame: FrameT
    """The imputed frame."""
    _batch: EncodedBatch[FrameT]
    _settings: FillSettings
    _constraints: ConstraintSet
    _request: PredictionRequest
    _predictions: Mapping[int, ColumnPredictions]
    _column_results: list[ColumnResult]
    _intervals: PredictionIntervals | None
    _support_errors: Mapping[str, Floats]
    """See `FittedSupport.estimate_errors`. Empty if no support was given."""

    @property
    def row_numbers(self) -> Ints:
        """For each row of `frame`, its row number in the unbatched input table."""
        return self._batch.preprocessed.row_numbers

    def warn_about_unfilled(self) -> Self:
        """Warn about the cells that an inference left missing, for callers without a report."""
        plan, names_by_reason = self._batch.plan, dict[str, list[str]]()
        for result in self._column_results:
            is_inferred = result.name in plan.inferred_conditions
            status = CellStatus.NOT_APPLICABLE if is_inferred else CellStatus.NOT_PREDICTABLE
            if count := np.count_nonzero(result.statuses == status):
                reason = get_unfilled_messages(plan, result.name, None)[status]
                names_by_reason.setdefault(reason, []).append(f"{result.name} ({count:,})")
        if names_by_reason:
            lines = "".join(
                f"\n  {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()
            )
            warnings.warn(
                f"Some cells were left missing.{lines}\nTo fill a column anyway, pass "
                "columns={name: {'fill': True}}; for all of them, infer_constraints=False.",
                stacklevel=_find_caller_stack_level(),
            )
        return self

    def compute_statistics(
        self, profile: ReferenceProfile, *, with_sample: bool = False
    ) -> BatchStatistics:
        """Count statuses, compute histograms on the bins of `profile`, and sample missingness.

        `with_sample` also samples the rows, on which a model that was fitted before is scored.
        """
        batch, plan, preprocessed = self._batch, self._batch.plan, self._batch.preprocessed
        columns = {
            name: ColumnCounts.from_dropped_counts(
                preprocessed.dropped_cell_counts.get(name, DroppedCellCounts())
            )
            for name in preprocessed.columns
        }
        fills, scored_mask = {}, batch.impute_mask.copy(order="F")
        for result in self._column_results:
            columns[result.name] = ColumnCounts(
                np.bincount(result.statuses, minlength=len(CellStatus)),
                int(result.clipped_mask.sum()),
                int(np.count_nonzero(self._get_support_errors(result))),
                columns[result.name].dropped_cell_counts,
            )
            if result.name in plan.targets:
                target = plan.targets[result.name]
                fills[target] = result.encoded_fills[result.filled_mask]
                is_unscored = np.isin(result.statuses, _UNSCORED_STATUSES)
                scored_mask[result.row_indices[is_unscored], target] = False
        table_columns = slice(len(plan.codecs))
        max_cells, sample = COMPUTE_BUDGETS[self._settings.effort].scored_cell_count, None
        if with_sample and self._settings.scoring.enabled:
            sample = BatchSample.from_table(plan, batch.values, preprocessed.row_numbers, max_cells)
        return BatchStatistics(
            preprocessed.adapter.row_count,
            preprocessed.source.row_count - preprocessed.adapter.row_count,
            columns,
            profile.count_batch(
                batch.values[:, table_columns], batch.missing_mask[:, table_columns], fills
            ),
            MissingnessSample.from_table(
                plan,
                batch.values,
                scored_mask,
                preprocessed.row_numbers,
                self._request.time_context,
                max_cells,
            ),
            IntervalCounts.from_frame(preprocessed, self._settings),
            count_violations(self._constraints, batch, self._request.time_context),
            sample,
        )

    def recalibrate_intervals(self, estimator: Estimator, statistics: BatchStatistics) -> Self:
        """Return a copy whose intervals are widened to cover the batch's observed cells."""
        if self._intervals is None or statistics.sample is None:
            return self
        # Training rows in the batch can only make the intervals look too wide, so they may stay.
        scorer = BatchScorer(self._batch.plan, self._settings, estimator, statistics.sample, None)
        coverage = self._intervals.coverage
        models = scorer.recalibrate(self._intervals.models, statistics.missingness, coverage)
        intervals = PredictionIntervals(coverage, {**self._intervals.models, **models}, set(models))
        return replace(self, _intervals=intervals)

    def build_cell_log(self) -> DataFrame:
        """Return one row per missing cell, as a pandas or polars frame to match the input."""
        from imputeflow.frames.cell_log import build_cell_log

        preprocessed = self._batch.preprocessed
        return build_cell_log(
            preprocessed.adapter,
            [self._build_log_columns(result) for result in self._column_results],
            list(preprocessed.get_columns("key", self._settings.key)),
            preprocessed.row_numbers,
            include_intervals=self._intervals is not None,
            include_explanations=self._request.with_explanations,
        )

    def _get_support_errors(self, result: ColumnResult) -> Floats:
        return self._support_errors.get(result.name, np.zeros(len(result.row_indices)))

    def _build_log_columns(self, result: ColumnResult) -> dict[str, "Array | DictionaryColumn"]:
        from imputeflow.frames.cell_log import DictionaryColumn

        plan, is_filled = self._batch.plan, result.filled_mask
        fallbacks = get_fallback_messages(plan, result.name)
        reasons = get_unfilled_messages(plan, result.name, result.rejected_value)
        fill_indices = np.where(is_filled, is_filled.cumsum() - 1, -1)
        columns: dict[str, Array | DictionaryColumn] = {
            "row": result.row_indices,
            "column": DictionaryColumn([result.name], np.zeros(len(is_filled), np.intp)),
            "value": DictionaryColumn(result.decoded_fills, fill_indices),
            "method": DictionaryColumn(
                [plan.get_method_name(result.name)], np.where(is_filled, 0, -1)
            ),
            "fallback": DictionaryColumn(
                [fallbacks.get(status) for status in CellStatus], result.statuses
            ),
            "clipped": result.clipped_mask,
            "out_of_support": self._get_support_errors(result) > 0,
            "reason": DictionaryColumn(
                [reasons.get(status) for status in CellStatus], result.statuses
            ),
        }
        if not is_filled.any():
            return columns

        predictions = self._predictions[plan.targets[result.name]]
        prediction_indices = np.searchsorted(predictions.row_indices, result.row_indices[is_filled])
        filled_cell_columns = self._compute_uncertainty(result, predictions, prediction_indices)
        if applied := predictions.applied_constraints:
            indices = np.append(applied.indices[prediction_indices], -1)[fill_indices]
            columns["constraint"] = DictionaryColumn(applied.descriptions, indices)
        if explanation := predictions.explanation:
            if explanation.rules is not None:
                columns["why"] = DictionaryColumn(
                    explanation.rules[prediction_indices], fill_indices
                )
            donors, distances = explanation.donor_indices, explanation.donor_distances
            if donors is not None and distances is not None and donors.shape[1]:
                filled_cell_columns |= {
                    "donors": donors[prediction_indices],
                    "distances": distances[prediction_indices],
                }
        for name, values in filled_cell_columns.items():
            padded = np.full(
                (len(is_filled), *values.shape[1:]), -1 if name == "donors" else np.nan
            )
            padded[is_filled] = values
            columns[name] = padded
        return columns

    def _compute_uncertainty(
        self, result: ColumnResult, predictions: ColumnPredictions, prediction_indices: Ints
    ) -> dict[str, Array]:
        """Return the log's `probability`, or `lower` and `upper`, for the filled cells."""
        plan, target = self._batch.plan, predictions.column_index
        if self._intervals is None:
            return {}
        model, codec = self._intervals.models.get(target), plan.codecs[target]
        fills = result.encoded_fills[result.filled_mask]
        features = UncertaintyFeatures.from_predictions(
            plan, self._request, predictions, prediction_indices, fills
        )
        # A deduced cell is as exact as its constraint, whatever the model's error.
        applied = predictions.applied_constraints
        errors = applied.deduction_errors[prediction_indices] if applied else fills * np.nan
        support_errors = self._get_support_errors(result)[result.filled_mask]
        support_errors = support_errors * (target not in self._intervals.recalibrated)
        # A column whose holdout cells were all deduced has no model, and only the added error.
        exact_or_unknown = np.where(support_errors > 0, 0, np.nan)
        if codec.is_label:
            probabilities = (
                model.predict_probability(features)
                if model
                else _DEDUCED_PROBABILITY + exact_or_unknown
            )
            probabilities = reduce_probabilities(
                probabilities, support_errors, len(codec.categories)
            )
            return {"probability": np.where(np.isnan(errors), probabilities, _DEDUCED_PROBABILITY)}
        intervals = (
            model.predict_interval(features, self._intervals.coverage)
            if model
            else (fills + exact_or_unknown,) * 2
        )
        intervals = widen_intervals(
            intervals,
            fills,
            support_errors,
            self._intervals.coverage,
            is_non_negative=bool(model and model.is_non_negative),
        )
        lower, upper = (
            plan.constraints[target].constrain_interval_endpoints(
                np.where(np.isnan(errors), endpoints, fills + sign * errors), fills
            )
            + float(codec.integer_offset)
            for sign, endpoints in zip((-1, 1), intervals, strict=True)
        )
        return {"lower": lower, "upper": upper}


def _find_caller_stack_level() -> int:
    """Return the `stacklevel` at which the calling function reaches code outside this package."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("imputeflow."):
        frame, level = frame.f_back, level + 1
    return level

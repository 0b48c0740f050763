"""Turns predictions into fills: enforces constraints, decodes, and assigns cell statuses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from imputeflow.arrays import Array, Floats, Ints, Mask
from imputeflow.config.imputer_config import FillSettings
from imputeflow.errors import DataError
from imputeflow.frames.adapter import DataFrame, FrameT, adapt_frame
from imputeflow.meta_estimators.prediction import ColumnPredictions
from imputeflow.methods.cell_status import MIN_UNFILLED_STATUS, CellStatus
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.preprocessing.input_frame import PreprocessedFrame, evaluate_conditions


@dataclass
class ColumnResult:
    """The final state of one column's missing cells. Arrays have one entry per cell."""

    name: str
    row_indices: Ints
    statuses: Ints
    encoded_fills: Floats
    """NaN where the cell stays missing."""
    clipped_mask: Mask
    decoded_fills: Array
    """One entry per filled cell only, in the column's storage representation."""
    rejected_value: str | None = None
    """The `repr` of one fill that the column's dtype cannot represent."""

    @classmethod
    def from_unfilled(cls, name: str, row_indices: Ints) -> Self:
        count = len(row_indices)
        statuses = np.full(count, CellStatus.NOT_REQUESTED, np.int8)
        return cls(
            name, row_indices, statuses, np.full(count, np.nan), np.zeros(count, bool), np.empty(0)
        )

    @property
    def filled_mask(self) -> Mask:
        return self.statuses < MIN_UNFILLED_STATUS

    def without_fills(self, mask: Mask, status: CellStatus) -> Self:
        """Return a copy in which the cells in `mask` stay missing, with `status`."""
        return replace(
            self,
            statuses=np.where(mask, np.int8(status), self.statuses),
            encoded_fills=np.where(mask, np.nan, self.encoded_fills),
            clipped_mask=self.clipped_mask & ~mask,
            decoded_fills=self.decoded_fills[~mask[self.filled_mask]],
        )


def postprocess_predictions(
    batch: EncodedBatch[FrameT],
    predictions: Mapping[int, ColumnPredictions],
    settings: FillSettings,
) -> list[ColumnResult]:
    """Return the result of each column that has missing cells, in the frame's order."""
    preprocessed, plan = batch.preprocessed, batch.plan
    results = {}
    for name, column in preprocessed.columns.items():
        row_indices = np.flatnonzero(column.missing_mask)
        if not len(row_indices):
            continue
        result = ColumnResult.from_unfilled(name, row_indices)
        is_requested: Mask | slice = slice(None)
        if name in batch.conditions:
            is_requested = batch.conditions[name][row_indices] != 0
            result.statuses[~is_requested] = CellStatus.NOT_APPLICABLE
        if name in plan.targets and (predicted := predictions.get(plan.targets[name])):
            result = _apply_predictions(batch, result, is_requested, predicted)
        results[name] = result
    _decide_inferred_conditions(batch, results)
    _reevaluate_conditions(preprocessed, results, settings)
    return list(results.values())


def write_fills(
    preprocessed: PreprocessedFrame[FrameT],
    results: Sequence[ColumnResult],
    indicator_names: Mapping[str, str],
) -> DataFrame:
    """Return a copy of the preprocessed frame with the fills and the indicator columns."""
    fills = {
        result.name: (result.row_indices[result.filled_mask], result.decoded_fills)
        for result in results
        if len(result.decoded_fills)
    }
    indicators = {}
    for name, indicator_name in indicator_names.items():
        if indicator_name in preprocessed.columns:
            raise DataError(
                f"The table already has a column {indicator_name!r}. Rename or drop it, "
                "or turn `indicators` off."
            )
        indicators[indicator_name] = np.zeros(preprocessed.adapter.row_count, bool)
        if name in fills:
            indicators[indicator_name][fills[name][0]] = True
    fills_by_index = {
        index: fills[name] for index, name in enumerate(preprocessed.columns) if name in fills
    }
    return preprocessed.adapter.write_fills(fills_by_index, indicators)


def _apply_predictions(
    batch: EncodedBatch[FrameT],
    result: ColumnResult,
    is_requested: Mask | slice,
    predicted: ColumnPredictions,
) -> ColumnResult:
    """Project the predictions onto the column's declared values and its dtype, and decode them."""
    target, values, applied = (
        predicted.column_index,
        predicted.values,
        predicted.applied_constraints,
    )
    codec, constraints = batch.plan.codecs[target], batch.plan.constraints[target]
    column = batch.preprocessed.columns[result.name]
    fills = constraints.project(values, None if codec.is_label else column, codec.integer_offset)
    if target in batch.plan.auxiliary.extended_code_columns:
        # An unseen category is feasible: it was observed in a batch that passed validation.
        fills = np.where(values >= len(codec.categories), values, fills)
        codec = batch.unseen.extend_codec(codec)
    is_infeasible = np.isnan(fills) & (predicted.statuses < MIN_UNFILLED_STATUS)
    unclipped_values = applied.unclipped_values if applied else values
    is_clipped = constraints.find_clipped(unclipped_values, fills, column) & ~is_infeasible
    result.statuses[is_requested] = np.where(
        is_infeasible, CellStatus.NO_VALID_VALUE, predicted.statuses
    )
    result.encoded_fills[is_requested] = fills
    result.clipped_mask[is_requested] = is_clipped
    is_filled = result.filled_mask
    if not is_filled.any():
        return result

    remainders = None
    if predicted.remainders is not None:
        # Project without dtype limits: the dtype's maximum exceeds them once rounded to float64.
        is_unchanged = (constraints.project(values) == values) & ~is_clipped
        remainders = np.where(is_unchanged, values - fills + predicted.remainders, 0)
        remainders = remainders[is_filled[is_requested]]
    result.decoded_fills = codec.decode(result.encoded_fills[is_filled], column, remainders)

    may_overflow = column.storage_type == "integer" and (codec.is_label or remainders is not None)
    if not column.has_fixed_categories and not may_overflow:
        return result
    is_rejected = ~column.get_representable_mask(result.decoded_fills)
    result.rejected_value = min(map(repr, result.decoded_fills[is_rejected].tolist()), default=None)
    rejected_mask = np.zeros(len(is_filled), bool)
    rejected_mask[is_filled] = is_rejected
    return result.without_fills(rejected_mask, CellStatus.INCOMPATIBLE_DTYPE)


def _decide_inferred_conditions(
    batch: EncodedBatch[FrameT], results: dict[str, ColumnResult]
) -> None:
    """Remove the fills whose inferred condition was undecided, and is false on the filled row.

    Removing a fill can make another condition false, so this iterates to a fixed point.
    """
    conditions = {name: c for name, c in batch.plan.inferred_conditions.items() if name in results}
    has_changed = True
    while has_changed:
        has_changed = False
        for name, condition in conditions.items():
            result = results[name]
            is_undecided = np.isnan(batch.conditions[name][result.row_indices]) & result.filled_mask
            if not is_undecided.any():
                continue
            filled = {}
            for column in condition.columns[1:]:
                values = batch.values[:, column].copy()
                if decider := results.get(batch.plan.codecs[column].name):
                    values[decider.row_indices] = decider.encoded_fills
                filled[column] = values[result.row_indices]
            is_false = is_undecided & (condition.evaluate(filled, is_final=True) == 0)
            results[name] = result.without_fills(is_false, CellStatus.NOT_APPLICABLE)
            has_changed |= bool(is_false.any())


def _reevaluate_conditions(
    preprocessed: PreprocessedFrame[FrameT],
    results: dict[str, ColumnResult],
    settings: FillSettings,
) -> None:
    """Re-evaluate on the filled frame each `where` that was unknown due to a missing operand.

    A condition may read a column that has its own `where`, so this iterates to a fixed point.
    Fills whose condition evaluates to false, or stays unknown, are removed from `results`.
    """
    unknown_masks = {
        name: np.isnan(condition[results[name].row_indices])
        for name, condition in preprocessed.conditions.items()
        if name in results
    }
    has_changed = True
    while has_changed:
        unknown_masks = {name: mask for name, mask in unknown_masks.items() if mask.any()}
        if not unknown_masks:
            return
        confirmed = [
            result.without_fills(unknown_masks[name], CellStatus.CONDITION_UNKNOWN)
            if name in unknown_masks
            else result
            for name, result in results.items()
        ]
        adapter = adapt_frame(write_fills(preprocessed, confirmed, {}))
        has_changed = False
        for name, condition in evaluate_conditions(adapter, settings, list(unknown_masks)).items():
            cell_conditions, was_unknown = condition[results[name].row_indices], unknown_masks[name]
            is_false = was_unknown & (cell_conditions == 0)
            results[name] = results[name].without_fills(is_false, CellStatus.NOT_APPLICABLE)
            unknown_masks[name] = was_unknown & np.isnan(cell_conditions)
            has_changed |= bool((unknown_masks[name] != was_unknown).any())
    for name, mask in unknown_masks.items():
        results[name] = results[name].without_fills(
            mask & results[name].filled_mask, CellStatus.CONDITION_UNKNOWN
        )

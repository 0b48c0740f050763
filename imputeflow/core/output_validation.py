"""Validates an imputed frame against the schema, and lists the fills involved in each failure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from imputeflow.arrays import Ints, Mask
from imputeflow.core.postprocessing import ColumnResult
from imputeflow.core.status_messages import get_unfilled_messages
from imputeflow.errors import SchemaError, mark_data
from imputeflow.frames.adapter import DataFrame, FrameT
from imputeflow.methods.cell_status import CellStatus
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.preprocessing.plan import ImputationPlan

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator

_VIOLATION_HINT = (
    "Constrain them with `min` and `max`, or drop such rows. Of the expressions under `checks`, "
    "only equations and comparisons of two columns constrain the fills."
)


def validate_filled_frame(
    validator: "SchemaValidator",
    filled: DataFrame,
    indicator_names: Sequence[str],
    batch: EncodedBatch[FrameT],
    results: Sequence[ColumnResult],
) -> None:
    """Raise SchemaError if `filled` violates the schema, naming the fills that are involved."""
    preprocessed = batch.preprocessed
    not_applicable_masks: dict[str, Mask] = {}
    for result in results:
        if result.name in batch.conditions:
            mask = np.zeros(preprocessed.adapter.row_count, bool)
            mask[result.row_indices] = result.statuses == CellStatus.NOT_APPLICABLE
            not_applicable_masks[result.name] = mask
    try:
        validator.validate_output(
            filled, indicator_names, preprocessed.row_numbers, not_applicable_masks
        )
    except SchemaError as error:
        raise _annotate_error(error, batch.plan, preprocessed.row_numbers, results) from None


def _annotate_error(
    error: SchemaError, plan: ImputationPlan, row_numbers: Ints, results: Sequence[ColumnResult]
) -> SchemaError:
    null_columns = {failure.column for failure in error.failures if failure.check == "not_nullable"}
    lines = [_describe_unfilled(plan, result) for result in results if result.name in null_columns]
    redacted_lines = [error.without_values, *lines]
    for failure in error.failures:
        if failure.check == "not_nullable":
            continue
        referenced_results = [
            r for r in results if r.name in failure.check or r.name == failure.column
        ]
        # A custom check may read columns that it does not name.
        fills = _format_fills(referenced_results, row_numbers, failure.rows) or _format_fills(
            results, row_numbers, failure.rows
        )
        if fills:
            lines.append(
                f"These fills violate {failure.check}: {'; '.join(fills)}. {_VIOLATION_HINT}"
            )
            redacted_lines.append(f"These fills violate {failure.check}. {_VIOLATION_HINT}")
    return SchemaError("\n".join([str(error), *lines]), error.failures, "\n".join(redacted_lines))


def _describe_unfilled(plan: ImputationPlan, result: ColumnResult) -> str:
    statuses = result.statuses[~result.filled_mask & (result.statuses != CellStatus.NOT_APPLICABLE)]
    messages = get_unfilled_messages(plan, result.name, mark_data(result.rejected_value))
    reasons = "; ".join(messages[CellStatus(status)] for status in np.unique(statuses))
    return (
        f"Missing values remain in {result.name!r}: {reasons}. Set a strategy for it under "
        "`columns`, or make it nullable."
    )


def _format_fills(
    results: Sequence[ColumnResult], row_numbers: Ints, failed_rows: Sequence[int]
) -> list[str]:
    fills = []
    for result in results:
        filled_rows = row_numbers[result.row_indices[result.filled_mask]]
        has_failed = np.isin(filled_rows, failed_rows)
        rows, values = filled_rows[has_failed].tolist(), result.decoded_fills[has_failed].tolist()
        fills += [
            (row, f"{result.name} = {value}") for row, value in zip(rows, values, strict=True)
        ]
    return [f"row {row}, {fill}" for row, fill in sorted(fills)]

"""The text of each `CellStatus` in the cell log and the report.

Reports use these strings as keys, so they are part of the stored format.
"""

from imputeflow.methods.cell_status import CellStatus
from imputeflow.preprocessing.plan import ImputationPlan

_UNFILLED_MESSAGES = {
    CellStatus.NO_TRAINING_DATA: "no finite observed value to learn from",
    CellStatus.NO_PREVIOUS_VALUE: "no earlier value to go by",
    CellStatus.MAX_GAP_EXCEEDED: "the gap is longer than `max_gap`",
    CellStatus.MISSING_ORDER_OR_GROUP_KEY: "the row lacks its `order_by` or `group_by` value",
    CellStatus.NO_VALID_VALUE: "no legal value lies within its bounds",
    CellStatus.NOT_APPLICABLE: "missing by design: the row is outside `where`",
    CellStatus.NOT_PREDICTABLE: "names or keys that the other columns do not determine",
    CellStatus.CONDITION_UNKNOWN: "gaps in the row leave its `where` undecided",
}


def get_fallback_messages(plan: ImputationPlan, name: str) -> dict[CellStatus, str]:
    """Return the text of each status with which a fallback fills a cell of column `name`."""
    column = plan.columns_by_name.get(name)
    baseline = "mode" if column and column.codec and column.codec.is_label else "mean"
    return {
        CellStatus.FALLBACK_GLOBAL_MODEL: "whole table",
        CellStatus.FALLBACK_NEAREST_VALUE: "nearest value",
        CellStatus.FALLBACK_ADJACENT_ROWS: "nearby rows",
        CellStatus.FALLBACK_GROUP_BASELINE: f"group {baseline}",
        CellStatus.FALLBACK_GLOBAL_BASELINE: baseline,
    }


def get_unfilled_messages(
    plan: ImputationPlan, name: str, rejected_value: str | None
) -> dict[CellStatus, str]:
    """Return the text of each status with which a cell of column `name` stays missing."""
    column = plan.columns_by_name.get(name)
    messages = dict(_UNFILLED_MESSAGES)
    if condition := plan.inferred_conditions.get(name):
        messages[CellStatus.NOT_APPLICABLE] = f"applies only where {condition.sql}"
    return messages | {
        CellStatus.INCOMPATIBLE_DTYPE: f"the fill {rejected_value} is not among the dtype's values",
        CellStatus.NOT_REQUESTED: (column and column.skip_reason) or "not in the fitted table",
    }

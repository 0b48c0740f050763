"""The outcome of imputing one missing cell."""

from enum import IntEnum


class CellStatus(IntEnum):
    """How a missing cell was filled, or why it was not."""

    FILLED = 0
    DEDUCED = 1
    """An equation or a lookup determines the cell, so no model was used."""
    # Filled by a fallback:
    FALLBACK_GLOBAL_MODEL = 2
    """The row's group is too small, unseen or missing, so the whole table's model was used."""
    FALLBACK_NEAREST_VALUE = 3
    """`interpolate` had an observation on one side only, and copied it."""
    FALLBACK_ADJACENT_ROWS = 4
    """The series is outside its training range, so its neighbors in time gave the estimate."""
    FALLBACK_GROUP_BASELINE = 5
    FALLBACK_GLOBAL_BASELINE = 6
    # Not filled:
    NO_TRAINING_DATA = 7
    NO_PREVIOUS_VALUE = 8
    MAX_GAP_EXCEEDED = 9
    MISSING_ORDER_OR_GROUP_KEY = 10
    NO_VALID_VALUE = 11
    """No value satisfies the column's constraints."""
    INCOMPATIBLE_DTYPE = 12
    NOT_APPLICABLE = 13
    """The row does not satisfy the column's `where`, or its inferred condition."""
    CONDITION_UNKNOWN = 14
    """`where` cannot be evaluated, because an operand is missing."""
    NOT_PREDICTABLE = 15
    """The column holds names or foreign keys that the other columns do not predict."""
    NOT_REQUESTED = 16
    """The column is not an imputation target."""


MIN_UNFILLED_STATUS = int(CellStatus.NO_TRAINING_DATA)
"""A cell with a lower status was filled."""

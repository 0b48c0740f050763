"""Factorization of the `group_by` columns into keys that are stable across frames and dtypes."""

from collections.abc import Mapping
from decimal import Decimal

import numpy as np

from imputeflow.arrays import Ints
from imputeflow.errors import DataError
from imputeflow.frames.column_data import ColumnData
from imputeflow.frames.dates import to_epoch_seconds
from imputeflow.frames.scalar_conversion import to_category

GroupKey = tuple[str, ...]


def factorize_group_keys(columns: Mapping[str, ColumnData]) -> tuple[list[GroupKey], Ints]:
    """Return the distinct keys, and each row's index into them: -1 if a key column is missing."""
    incomplete_mask = np.logical_or.reduce([column.missing_mask for column in columns.values()])
    complete_rows = np.flatnonzero(~incomplete_mask)
    codes = np.zeros(len(complete_rows), np.int64)
    for name, column in columns.items():
        if column.storage_type == "other":
            raise DataError(f"group_by: {name!r} contains nested values. Use a column of scalars.")
        unique_values, column_codes = np.unique(column.values[complete_rows], return_inverse=True)
        # Renumber after each column, so that the combined codes cannot overflow.
        _, first_indices, codes = np.unique(
            codes * len(unique_values) + column_codes, return_index=True, return_inverse=True
        )
    first_rows = complete_rows[first_indices]
    key_columns = [_format_key_values(column, first_rows) for column in columns.values()]
    group_indices = np.full(len(incomplete_mask), -1)
    group_indices[complete_rows] = codes
    return list(zip(*key_columns, strict=True)), group_indices


def _format_key_values(column: ColumnData, row_indices: Ints) -> list[str]:
    values = column.values[row_indices].tolist()
    if column.storage_type == "codes":
        values = [column.categories[code] for code in values]
    return [_format_key_value(value) for value in values]


def _format_key_value(value: object) -> str:
    """Return a canonical string, which is the same for 7, "7", Decimal(7) and 7.0.

    pandas converts integers to floats if a column has missing values. Dates and ISO 8601 strings
    become Unix time, as in a datetime column.
    """
    if isinstance(value, Decimal):
        value = float(value)
    seconds = to_epoch_seconds(value)
    category = to_category(value) if seconds is None else seconds
    if isinstance(category, float) and category.is_integer():
        category = int(category)
    return str(category)

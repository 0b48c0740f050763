"""Refuses values that a table's column types would change, such as 1.50 in `numeric(12,0)`.

Databases round, truncate and reinterpret silently, each in its own way. The values therefore make
a round trip through a temporary table that has the target's types.
"""

import json
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import DOMAIN, MONEY

from imputeflow.errors import DataError, mark_data
from imputeflow.storage.arrow.conversion import convert_to_polars_series
from imputeflow.storage.arrow.field_metadata import FieldMetadata
from imputeflow.storage.sql.backends import Expression
from imputeflow.storage.sql.target_table import ColumnMapping, StagedRows, TargetTable
from imputeflow.storage.sql.type_mapping import convert_for_database

_SqlType = sa.types.TypeEngine[Any]

_CELLS_PER_ROUND_TRIP = 500_000
_NUMERIC_TYPES = (sa.Integer, sa.Numeric, sa.Float)


def validate_values_are_preserved(
    table: TargetTable, columns: ColumnMapping, rows: StagedRows
) -> None:
    """Raise `DataError` for the first value of `columns` that the table would store differently."""
    checked_columns = {
        name: column
        for name, column in columns.items()
        if not _is_lossless(rows.schema.field(name), column["type"], table.dialect)
    }
    if not checked_columns:
        return
    for frame in rows.iter_frames():
        for chunk in frame.iter_slices(max(1, _CELLS_PER_ROUND_TRIP // len(checked_columns))):
            _validate_chunk(table, checked_columns, rows.schema, chunk)


def _is_lossless(field: pa.Field, sql_type: _SqlType, dialect: str) -> bool:
    """Return whether the type stores each value of `field` exactly, or raises an error for it."""
    dtype = convert_to_polars_series(field.name, pa.nulls(0, field.type)).dtype
    if dtype == pl.Null or (dtype.is_integer() and isinstance(sql_type, sa.Integer)):
        return True
    if dtype.is_float() and isinstance(sql_type, sa.Float):
        is_unrounded = getattr(sql_type, "scale", None) is None  # MySQL has DOUBLE(12, 2).
        is_wide_enough = dtype != pl.Float64 or isinstance(sql_type, sa.Double)
        return dialect == "sqlite" or (is_unrounded and is_wide_enough)
    if dtype in (pl.String, pl.Categorical, pl.Enum) or dtype.is_nested():
        # PostgreSQL parses its remaining types, such as uuid and arrays, strictly.
        lossy_types = (*_NUMERIC_TYPES, sa.String, sa.Date, sa.DateTime, sa.Time, DOMAIN)
        is_strict = dialect == "postgresql" and not isinstance(sql_type, lossy_types)
        return is_strict or isinstance(sql_type, sa.Text)
    if isinstance(dtype, pl.Decimal) and isinstance(sql_type, sa.NUMERIC) and dialect != "sqlite":
        return sql_type.scale is None or sql_type.scale >= dtype.scale
    return dtype == pl.Date and isinstance(sql_type, sa.Date)


def _validate_chunk(
    table: TargetTable, columns: ColumnMapping, schema: pa.Schema, chunk: pl.DataFrame
) -> None:
    # Each column is tested on its own, so its distinct values suffice.
    distinct_values = {}
    for name, column in columns.items():
        values = chunk[name]
        if values.dtype.is_nested() or values.dtype.is_float():
            values = convert_for_database(values, table.dialect)
        elif values.dtype == pl.String and isinstance(column["type"], sa.CHAR):
            values = values.str.strip_chars_end(" ")  # In CHAR, they are only padding.
        if values.count():
            distinct_values[name] = values.drop_nulls().unique(maintain_order=True)
    if not distinct_values:
        return
    columns = {name: columns[name] for name in distinct_values}
    frames = [values.to_frame() for values in distinct_values.values()]
    # The type of a column may reject the nulls that would pad it.
    frame = pl.concat(frames, how="horizontal_extend").fill_null(strategy="forward")
    with table.load_temporary(columns, [frame]) as temporary:
        selected = [
            _build_read_back(temporary.columns[name], frame[name].dtype, column["type"], table)
            for name, column in columns.items()
        ]
        stored_rows = table.connection.execute(sa.select(*selected).order_by(temporary.row_index))
        stored_columns = list(zip(*stored_rows, strict=True))
    for (name, values), stored_values in zip(distinct_values.items(), stored_columns, strict=True):
        metadata = FieldMetadata.from_field(schema.field(name))
        is_text = values.dtype == pl.String and not (metadata.text_format or metadata.opaque)
        for value, stored_value in zip(values.to_list(), stored_values, strict=False):
            if value != stored_value and not _is_equivalent(
                value, stored_value, is_text=is_text, is_float32=values.dtype == pl.Float32
            ):
                sql_type = columns[name]["type"].compile(table.connection.dialect)
                raise DataError(
                    f"The column {columns[name]['name']!r} of {table.output.display_name} has the "
                    f"type {sql_type}, which would store {mark_data(value)} as "
                    f"{mark_data(stored_value)}. Nothing was changed. Use a type that holds the "
                    "values exactly or, if only fills are too precise, set `round`."
                )


def _build_read_back(
    column: Expression, dtype: pl.DataType, sql_type: _SqlType, table: TargetTable
) -> Expression:
    if table.dialect == "postgresql":
        if isinstance(sql_type, MONEY):
            return sa.cast(column, sa.Numeric)
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            return sa.cast(column, sa.Text)  # The driver cannot load values such as infinity.
    return column


def _is_equivalent(value: Any, stored_value: Any, *, is_text: bool, is_float32: bool) -> bool:
    """Return whether `stored_value` is another representation of `value`."""
    if str(value) == str(stored_value):
        return True
    value, stored_value = _normalize_value(value), _normalize_value(stored_value)
    if isinstance(value, Decimal) and isinstance(stored_value, Decimal):
        if is_float32:
            return bool(np.float32(value) == np.float32(stored_value))
        return value == stored_value and not is_text  # The text 007 is not the number 7.
    if isinstance(value, datetime) and isinstance(stored_value, datetime):
        if not value.tzinfo:
            return value == stored_value.replace(tzinfo=None)
        return value == stored_value.replace(tzinfo=stored_value.tzinfo or UTC)
    return bool(value == stored_value)


def _normalize_value(value: Any) -> Any:
    """Convert numbers to Decimal, dates to datetime and times to timedelta, also from text."""
    if isinstance(value, str):
        for parse in (Decimal, datetime.fromisoformat, time.fromisoformat, json.loads):
            with suppress(ArithmeticError, ValueError):
                value = parse(value)
                break
    if isinstance(value, int | float):
        return Decimal(str(value) if isinstance(value, float) else value)
    if isinstance(value, time):
        return datetime.combine(date.min, value, None) - datetime.min
    return datetime.combine(value, time()) if type(value) is date else value

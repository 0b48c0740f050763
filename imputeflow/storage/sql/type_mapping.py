"""Maps dtypes to the SQL types of a new table, and values to types that drivers accept."""

import re
from typing import Any

import polars as pl
import pyarrow as pa
import sqlalchemy as sa

from imputeflow.errors import DataError
from imputeflow.storage.arrow.field_metadata import FieldMetadata

_SAFE_DECLARATION_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_ ]*(\([0-9, ]+\))?")
_SQL_TYPES: list[tuple[tuple[type[pl.DataType], ...], sa.types.TypeEngine[Any]]] = [
    ((pl.Boolean,), sa.Boolean()),
    ((pl.Int8, pl.Int16, pl.UInt8), sa.SmallInteger()),
    ((pl.Int32, pl.UInt16), sa.Integer()),
    ((pl.Int64, pl.UInt32), sa.BigInteger()),
    ((pl.UInt64,), sa.Numeric(20, 0)),
    ((pl.Float16, pl.Float32), sa.REAL()),
    ((pl.Float64,), sa.Double()),
    ((pl.Date,), sa.Date()),
    ((pl.Time,), sa.Time()),
    ((pl.Binary,), sa.LargeBinary()),
    ((pl.List, pl.Array, pl.Struct), sa.JSON()),
]
# MySQL's default types drop fractional seconds, and hold only 64 kB.
_MYSQL_TYPES: list[tuple[tuple[type[pl.DataType], ...], str]] = [
    ((pl.Datetime,), "DATETIME(6)"),
    ((pl.Time, pl.Duration), "TIME(6)"),
    ((pl.Binary,), "LONGBLOB"),
    ((pl.String, pl.Categorical, pl.Enum, pl.Null), "LONGTEXT"),
]


class _DeclaredSqlType(sa.types.UserDefinedType[Any]):
    cache_ok = True

    def __init__(self, declaration: str) -> None:
        # SQLAlchemy's cache key requires an attribute with the name of each parameter.
        self.declaration = declaration

    def get_col_spec(self, **_: Any) -> str:
        return self.declaration


def resolve_sql_type(
    column: pa.Field, dtype: pl.DataType, connection: sa.Connection, dialect: str
) -> sa.types.TypeEngine[Any]:
    """Return the column's source type if the dialects match, else the SQL type for `dtype`."""
    metadata = FieldMetadata.from_field(column)
    if metadata.sql_dialect == dialect and (declaration := metadata.sql_type):
        if dialect == "postgresql":
            from imputeflow.storage.sql.postgres import has_type

            if has_type(connection, declaration):
                return _DeclaredSqlType(declaration.replace("%", "%%"))
        elif dialect == "mysql":
            return _DeclaredSqlType(declaration.replace("%", "%%"))
        elif _SAFE_DECLARATION_PATTERN.fullmatch(declaration):
            return _DeclaredSqlType(declaration)
    for dtypes, declaration in _MYSQL_TYPES if dialect == "mysql" else ():
        if dtype in dtypes:
            return _DeclaredSqlType(declaration)
    if column.type == pa.uuid() and dialect == "postgresql":
        return sa.Uuid()
    if isinstance(dtype, pl.Decimal):
        return sa.Numeric(dtype.precision, dtype.scale)
    if isinstance(dtype, pl.Datetime):
        return sa.DateTime(timezone=dtype.time_zone is not None)
    if dtype == pl.Duration and dialect == "postgresql":
        return sa.Interval()
    return next((sql_type for dtypes, sql_type in _SQL_TYPES if dtype in dtypes), sa.Text())


def convert_for_database(column: pl.Series, dialect: str) -> pl.Series:
    """Convert a column to values that the driver stores without loss, or raise DataError."""
    if re.search(r"Extension|Object|[( ]Binary", str(column.dtype)):
        raise DataError(
            f"SQL cannot store column {column.name!r} of dtype {column.dtype}. Write Parquet."
        )
    if column.dtype.is_nested():
        value = pl.struct(v=pl.first()).struct.json_encode().str.slice(len('{"v":')).str.head(-1)
        return (
            column.to_frame()
            .select(pl.when(pl.first().is_not_null()).then(value))
            .to_series()
            .alias(column.name)
        )
    if column.dtype in (pl.Categorical, pl.Enum, pl.Null):
        return column.cast(pl.String)
    if column.dtype.is_float():
        if dialect == "mysql" and column.is_infinite().any():
            raise DataError(
                f"{column.name!r} has infinite values, which MySQL cannot store. Write Parquet."
            )
        return column.fill_nan(None)
    if dialect != "sqlite":
        is_nanoseconds = column.dtype == pl.Time or getattr(column.dtype, "time_unit", "") == "ns"
        if is_nanoseconds and (column.to_physical() % 1000 != 0).any():
            raise DataError(
                f"{column.name!r} has nanoseconds, which the database cannot store. Round the "
                "values to microseconds, or write Parquet."
            )
        if dialect == "mysql" and getattr(column.dtype, "time_zone", None):
            return column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return column
    if column.dtype == pl.Datetime:
        # The format of SQLite's date functions. %.f omits fractional seconds that are zero.
        return column.dt.to_string(
            "%F %T%.f%:z" if getattr(column.dtype, "time_zone", None) else "%F %T%.f"
        )
    if column.dtype.is_temporal():
        return column.dt.to_string("%T%.f" if column.dtype == pl.Time else "iso")
    if column.dtype == pl.UInt64 or column.dtype.is_decimal():
        return _convert_exact_for_sqlite(column)
    return column


def _convert_exact_for_sqlite(column: pl.Series) -> pl.Series:
    """Convert to text, or raise `DataError` if a value is inexact as both int64 and float64."""
    text = column.cast(pl.String)
    is_exact_as_float = text.str.replace_all("[-.]", "").str.strip_chars("0").str.len_bytes() <= 15
    if not (is_exact_as_float | text.cast(pl.Int64, strict=False).is_not_null()).all():
        raise DataError(
            f"{column.name!r} has numbers of over 15 digits, which SQLite would round. Read the "
            "column as text, or write Parquet."
        )
    return text

"""Fetch a table or a query's rows in chunks, in one read-only transaction."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from imputeflow.config.connections import Connections
from imputeflow.config.locations import InputConfig
from imputeflow.errors import ConfigError, NoInputError, format_suggestion
from imputeflow.storage.arrow.conversion import MAX_DECIMAL_PRECISION
from imputeflow.storage.arrow.field_metadata import FieldMetadata
from imputeflow.storage.arrow.mixed_types import build_arrow_array
from imputeflow.storage.source_batch import validate_source_column_names
from imputeflow.storage.sql import mysql, sqlite
from imputeflow.storage.sql.connection import (
    MYSQL_DIALECTS,
    Database,
    build_table_clause,
    quote_identifier,
    split_table_name,
)

CELLS_PER_CHUNK = 500_000


def fetch_chunks(input_config: InputConfig, connections: Connections | None) -> Generator[pa.Table]:
    """Yield the rows of the configured table or query, in chunks of about `CELLS_PER_CHUNK`."""
    database = Database(input_config, connections)
    if database.is_missing_sqlite_file and database.url.database:
        raise NoInputError(
            f"Cannot read {input_config.display_name}: the file does not exist. Check the path."
        )
    with (
        database.translate_errors("read"),
        database.begin_transaction(writable=False) as connection,
    ):
        declared_types = {}
        if input_config.table:
            table = build_table_clause(*split_table_name(input_config.table))
            declared_types = _read_declared_types(database, connection, table)
            query: sa.Select[Any] | sa.TextClause = _build_table_query(
                connection, table, declared_types, input_config.display_name
            )
        else:
            query = database.bind_statement(input_config.query or "", input_config.params)
        if database.dialect == "postgresql":
            from imputeflow.storage.sql import postgres

            yield from postgres.fetch_cursor_chunks(
                connection, query, input_config.display_name, CELLS_PER_CHUNK
            )
        else:
            yield from _fetch_generic_chunks(database, connection, query, declared_types)


def _read_declared_types(
    database: Database, connection: sa.Connection, table: sa.TableClause
) -> dict[str, str]:
    """Return the column types where the driver does not report them with the result."""
    if database.dialect == "mysql":
        return mysql.read_declared_types(connection, table)
    return sqlite.read_declared_types(connection, table) if database.dialect == "sqlite" else {}


def _build_table_query(
    connection: sa.Connection,
    table: sa.TableClause,
    declared_types: dict[str, str],
    display_name: str,
) -> sa.Select[Any]:
    inspector = sa.inspect(connection)
    if not inspector.has_table(table.name, table.schema):
        names = [*inspector.get_table_names(table.schema), *inspector.get_view_names(table.schema)]
        hint = format_suggestion(table.name, names) if names else "The database has no tables."
        raise ConfigError(f"There is no {display_name}. {hint}")
    query = sa.select(sa.text("*")).select_from(table)
    if connection.dialect.name in MYSQL_DIALECTS and "float" in declared_types.values():
        table_columns = build_table_clause(table.schema, table.name, declared_types).columns
        # MySQL sends a FLOAT with six digits, and the result of an addition with all of them.
        query = sa.select(
            *(
                (column + sa.text("0e0")).label(column.name)
                if declared_types[column.name] == "float"
                else column
                for column in table_columns
            )
        )
    # A table has no defined row order, but seeded samples depend on one.
    primary_key = inspector.get_pk_constraint(table.name, table.schema)["constrained_columns"]
    return query.order_by(*(sa.column(quote_identifier(name)) for name in primary_key))


def _fetch_generic_chunks(
    database: Database, connection: sa.Connection, query: sa.Executable, sql_types: dict[str, str]
) -> Iterator[pa.Table]:
    is_sqlite = database.dialect == "sqlite"
    result = connection.execute(query, execution_options={"stream_results": not is_sqlite})
    if not result.returns_rows:
        raise ConfigError(f"{database.name} returns no result set. Write a SELECT.")
    names = list(result.keys())
    validate_source_column_names(names, database.name)
    # SQLite's cursor always streams, and its tuples are faster than SQLAlchemy's Row objects.
    fetch_many = result.cursor.fetchmany if is_sqlite else result.fetchmany
    while rows := fetch_many(max(1, CELLS_PER_CHUNK // len(names))):
        fields, arrays = [], []
        for name, values in zip(names, zip(*rows, strict=True), strict=True):
            array = build_arrow_array(values)
            if not is_sqlite and sql_types.get(name) == "float":
                array = array.cast(pa.float32())
            elif pa.types.is_decimal128(array.type):  # Arrow infers the precision from the values.
                array = array.cast(pa.decimal128(MAX_DECIMAL_PRECISION, array.type.scale))
            arrays.append(_cast_to_declared_type(array, sql_types.get(name, "").upper()))
            metadata = FieldMetadata(database.dialect, sql_types.get(name))
            fields.append(metadata.attach_to_field(pa.field(name, arrays[-1].type)))
        yield pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _cast_to_declared_type(values: pa.Array, sql_type: str) -> pa.Array:
    """Undo the storage of true as 1, and SQLite's of 2.0 in a decimal column as 2."""
    if values.type not in (pa.int64(), pa.null()):
        return values
    if "BOOL" in sql_type or sql_type == "TINYINT(1)":
        is_boolean = set(pc.unique(values).to_pylist()) <= {0, 1, None}
        return values.cast(pa.bool_()) if is_boolean else values
    if sql_type.startswith(("ENUM", "SET")):
        return values.cast(pa.string())
    if "INT" in sql_type:
        return values.cast(pa.int64())
    if any(keyword in sql_type for keyword in ("REAL", "FLOA", "DOUB", "NUMERIC", "DECIMAL")):
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64() if sql_type.endswith((",0)", ", 0)")) else pa.float64())
    is_text = any(keyword in sql_type for keyword in ("CHAR", "CLOB", "TEXT"))
    return values.cast(pa.string()) if is_text and values.type == pa.null() else values

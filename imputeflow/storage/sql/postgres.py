"""PostgreSQL specifics: its types, loading with COPY, and the functions of `Backend`."""

import hashlib
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import polars as pl
import psycopg
import pyarrow as pa
import sqlalchemy as sa
from psycopg import sql
from psycopg.types.string import TextLoader

from imputeflow.errors import DataError
from imputeflow.storage.arrow.field_metadata import FieldMetadata
from imputeflow.storage.source_batch import validate_source_column_names
from imputeflow.storage.sql.backends import Expression
from imputeflow.storage.sql.connection import execute_with_prefix

_NATIVE_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
}
_MAX_IDENTIFIER_BYTES = 63
_TYPE_QUERY = sa.text(
    "SELECT typname, format_type(oid, :modifier), typcategory::text FROM pg_type WHERE oid = :oid"
)
# Expands the relations that `roots` selects to their partitions, child tables and views' tables.
_RELATIONS_CTE = """
    WITH RECURSIVE edges AS (
        SELECT inhparent AS parent, inhrelid AS child FROM pg_inherits
        UNION ALL
        SELECT ev_class, refobjid FROM pg_rewrite JOIN pg_depend ON objid = pg_rewrite.oid
        WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
    ), relations (id) AS ({roots} UNION SELECT child FROM relations JOIN edges ON parent = id)"""
_LOCKED_TABLES_QUERY = sa.text(
    _RELATIONS_CTE.format(roots="SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()")
    + """
    SELECT nspname || '.' || relname
    FROM relations JOIN pg_class ON pg_class.oid = id JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'f') AND nspname != 'pg_catalog'"""
)
# Deleting from a table also deletes from the tables that inherit from it.
_DEPENDENT_TABLES_QUERY = sa.text(
    _RELATIONS_CTE.format(roots="SELECT to_regclass(:table)::oid")
    + """
    SELECT conrelid::regclass::text FROM relations JOIN pg_constraint ON confrelid = id
    JOIN pg_attribute ON attrelid = id AND attnum = ANY(confkey)
    WHERE CASE WHEN :is_delete THEN confdeltype WHEN attname::text = ANY(:names) THEN confupdtype
        END IN ('c', 'n', 'd')
    UNION ALL
    SELECT inhrelid::regclass::text FROM relations JOIN pg_inherits ON inhparent = id
    JOIN pg_class ON pg_class.oid = inhrelid WHERE :is_delete AND NOT relispartition"""
)
# A restored backup has the system identifier of its original, but another start time.
_DATABASE_ID_QUERY = sa.text("""
    SELECT concat(system_identifier, '/', current_database(), '/',
        CASE WHEN NOT pg_is_in_recovery() THEN extract(epoch FROM pg_postmaster_start_time()) END)
    FROM pg_control_system()""")


def fetch_cursor_chunks(
    connection: sa.Connection, query: sa.ClauseElement, name: str, cells_per_chunk: int
) -> Iterator[pa.Table]:
    """Yield the query's rows through a server-side cursor.

    Types that Arrow lacks are fetched as text, from which PostgreSQL restores them exactly.
    """
    compiled = query.compile(connection)
    with _get_driver_connection(connection).cursor("imputeflow") as cursor:
        cursor.execute(str(compiled), compiled.params)
        result = cursor.pgresult
        assert result is not None
        names = [column.name for column in cursor.description or ()]
        validate_source_column_names(names, name)
        types = [(result.ftype(index), result.fmod(index)) for index in range(len(names))]
        descriptions = {type_key: _describe_type(connection, *type_key) for type_key in set(types)}
        for (oid, _), (type_name, _, _) in descriptions.items():
            if type_name not in _NATIVE_TYPES:
                cursor.adapters.register_loader(oid, TextLoader)
        while rows := cursor.fetchmany(max(1, cells_per_chunk // max(1, len(names)))):
            columns = zip(names, zip(*rows, strict=True), types, strict=True)
            fields, arrays = zip(
                *(
                    _build_column(column, values, *descriptions[type_key])
                    for column, values, type_key in columns
                ),
                strict=True,
            )
            yield pa.Table.from_arrays(list(arrays), schema=pa.schema(fields))


def _describe_type(connection: sa.Connection, oid: int, modifier: int) -> tuple[str, str, str]:
    type_name, sql_type, category = connection.execute(
        _TYPE_QUERY, {"oid": oid, "modifier": modifier}
    ).one()
    return type_name, sql_type, category


def _build_column(
    name: str, values: Sequence[Any], type_name: str, sql_type: str, category: str
) -> tuple[pa.Field, pa.Array]:
    array = pa.array(values, _NATIVE_TYPES.get(type_name, pa.string()))
    is_text_or_enum = category in ("S", "E")
    metadata = FieldMetadata(
        "postgresql", sql_type, opaque=not (is_text_or_enum or type_name in _NATIVE_TYPES)
    )
    return metadata.attach_to_field(pa.field(name, array.type)), array


def get_database_id(connection: sa.Connection) -> str:
    return str(connection.scalar(_DATABASE_ID_QUERY))


def list_query_tables(connection: sa.Connection, query: sa.ClauseElement) -> set[str]:
    """Return the tables that planning `query` locks. It must be the transaction's first query."""
    plan = execute_with_prefix(connection, "EXPLAIN", query).scalars().all()
    if any("Function Scan" in line for line in plan):
        # A function locks its tables only when it runs.
        execute_with_prefix(connection, "DECLARE imputeflow CURSOR FOR", query)
        connection.exec_driver_sql("MOVE 1 IN imputeflow")
    return set(connection.scalars(_LOCKED_TABLES_QUERY))


def find_dependent_table(
    connection: sa.Connection, table: sa.TableClause, updated_names: Sequence[str] | None
) -> str | None:
    parameters = {
        "table": sql.Identifier(*filter(None, (table.schema, table.name))).as_string(),
        "is_delete": updated_names is None,
        "names": list(updated_names or ()),
    }
    return connection.scalars(_DEPENDENT_TABLES_QUERY, parameters).first()


def build_row_equality(left: Sequence[Expression], right: Sequence[Expression]) -> Expression:
    # Unlike IS NOT DISTINCT FROM, this allows a hash join, and types without equality such as json.
    return sa.func.to_jsonb(sa.func.row(*left)) == sa.func.to_jsonb(sa.func.row(*right))


def lock_table(connection: sa.Connection, name: str) -> None:
    key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
    connection.execute(sa.text("SELECT pg_advisory_xact_lock(:key)"), {"key": key})


def has_type(connection: sa.Connection, sql_type: str) -> bool:
    return connection.scalar(sa.text("SELECT to_regtype(:name)"), {"name": sql_type}) is not None


def validate_identifier_lengths(names: Sequence[str]) -> None:
    for name in names:
        if len(name.encode()) > _MAX_IDENTIFIER_BYTES or not name:
            raise DataError(
                f"PostgreSQL identifiers must have 1 to {_MAX_IDENTIFIER_BYTES} bytes, "
                f"got {name!r}. Rename it."
            )


def copy_frames(
    connection: sa.Connection, table: sa.TableClause, frames: Iterator[pl.DataFrame]
) -> None:
    """Append `frames` to `table` with COPY."""
    command = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(
        sql.Identifier(*filter(None, (table.schema, table.name))),
        sql.SQL(", ").join(sql.Identifier(column.name) for column in table.columns),
    )
    with _get_driver_connection(connection).cursor() as cursor, cursor.copy(command) as stream:
        for frame in frames:
            buffer = BytesIO()
            # Quotes distinguish empty text from null, and escape the end-of-data marker \.
            pl.DataFrame([_convert_for_copy(column) for column in frame]).write_csv(
                buffer, include_header=False, quote_style="non_numeric"
            )
            stream.write(buffer.getbuffer())


def _convert_for_copy(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Binary:
        return ("\\x" + column.bin.encode("hex")).alias(column.name)
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds().cast(pl.String) + " microseconds"
    return column


def _get_driver_connection(connection: sa.Connection) -> psycopg.Connection[Any]:
    driver_connection = connection.connection.driver_connection
    assert isinstance(driver_connection, psycopg.Connection)
    return driver_connection

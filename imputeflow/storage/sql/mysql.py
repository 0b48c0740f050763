"""MariaDB and MySQL specifics: declared types, temporary indexes and the functions of `Backend`."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from imputeflow.errors import TransientError
from imputeflow.storage.optional_imports import import_optional_dependency
from imputeflow.storage.sql.backends import Expression

_LOCK_TIMEOUT_SECONDS = 24 * 3600
# An index has at most 16 columns and 3,072 bytes, and a character up to 4 bytes.
_MAX_INDEX_COLUMNS = 16
_MAX_INDEX_CHARACTERS = 700
_TABLE_CONDITION = "table_schema = coalesce(:schema, database()) AND table_name = :name"
_TABLE_QUERY = sa.text(f"""
    SELECT table_schema, table_name, table_type, engine,
        (SELECT view_definition FROM information_schema.views WHERE {_TABLE_CONDITION})
    FROM information_schema.tables WHERE {_TABLE_CONDITION}""")
_FOREIGN_KEY_QUERY = sa.text("""
    SELECT c.table_name, k.referenced_column_name, c.update_rule, c.delete_rule
    FROM information_schema.referential_constraints AS c
    JOIN information_schema.key_column_usage AS k
        USING (constraint_schema, constraint_name, table_name)
    WHERE k.referenced_table_schema = :schema AND k.referenced_table_name = :name""")


def read_declared_types(connection: sa.Connection, table: sa.TableClause) -> dict[str, str]:
    query = sa.text(
        "SELECT column_name, column_type FROM information_schema.columns "
        f"WHERE {_TABLE_CONDITION} ORDER BY ordinal_position"
    )
    rows = connection.execute(query, {"schema": table.schema, "name": table.name})
    return dict(rows.all())


def build_index_definition(types_by_name: Mapping[str, sa.types.TypeEngine[Any]]) -> str:
    """Return an index clause for CREATE TABLE. CREATE INDEX would commit the transaction."""
    indexable_types = [
        (name, sql_type)
        for name, sql_type in types_by_name.items()
        if not isinstance(sql_type, sa.JSON | sa.types.NullType)
    ][:_MAX_INDEX_COLUMNS]
    parts = []
    for name, sql_type in indexable_types:
        prefix_length = _MAX_INDEX_CHARACTERS // len(indexable_types)
        is_long = (getattr(sql_type, "length", None) or prefix_length + 1) > prefix_length
        is_string = sql_type.python_type in (str, bytes)
        needs_prefix = is_string and is_long and not isinstance(sql_type, mysql.ENUM | mysql.SET)
        parts.append(f"{name}({min(prefix_length, 60)})" if needs_prefix else name)
    return f"(INDEX ({', '.join(parts)}))" if parts else ""


def find_nontransactional_engine(connection: sa.Connection, table: sa.TableClause) -> str | None:
    """Return the table's storage engine if it cannot roll back, such as MyISAM."""
    query = sa.text("SELECT engine FROM information_schema.engines WHERE transactions = 'YES'")
    engines = {engine for *_, engine in _iter_base_tables(connection, table.schema, table.name)}
    return min(engines - {None, *connection.scalars(query)}, default=None)


def get_database_id(connection: sa.Connection) -> str:
    return str(tuple(connection.execute(sa.text("SELECT @@hostname, @@port, @@datadir")).one()))


def list_query_tables(connection: sa.Connection, query: sa.ClauseElement) -> set[str]:
    sql = str(query.compile(dialect=mysql.dialect(paramstyle="named")))
    return {
        f"{schema}.{name}"
        for reference in _parse_table_references(sql)
        for schema, name, _ in _iter_base_tables(connection, *reference)
    }


def find_dependent_table(
    connection: sa.Connection, table: sa.TableClause, updated_names: Sequence[str] | None
) -> str | None:
    for schema, name, _ in _iter_base_tables(connection, table.schema, table.name):
        foreign_keys = connection.execute(_FOREIGN_KEY_QUERY, {"schema": schema, "name": name})
        for child_name, column_name, on_update, on_delete in foreign_keys:
            if updated_names is None or column_name in updated_names:
                action = on_delete if updated_names is None else on_update
                if action not in ("NO ACTION", "RESTRICT"):
                    return str(child_name)
    return None


def lock_table(connection: sa.Connection, name: str) -> None:
    key = hashlib.sha256(name.lower().encode()).hexdigest()
    if not connection.scalar(sa.select(sa.func.get_lock(key, _LOCK_TIMEOUT_SECONDS))):
        raise TransientError(f"Another run is still writing the table {name}. Try again.")


def build_row_equality(left: Sequence[Expression], right: Sequence[Expression]) -> Expression:
    # The first test can use an index and is exact for FLOAT. The second ignores the collation.
    return sa.and_(
        *(
            first.is_not_distinct_from(second)
            & sa.func.hex(first).is_not_distinct_from(sa.func.hex(second))
            for first, second in zip(left, right, strict=True)
        )
    )


def _iter_base_tables(
    connection: sa.Connection, schema: str | None, name: str
) -> Iterator[tuple[str, str, str]]:
    """Yield the schema, name and storage engine of a table, or of the tables below a view."""
    rows = connection.execute(_TABLE_QUERY, {"schema": schema, "name": name}).all()
    for table_schema, table_name, table_type, engine, view_definition in rows:
        if table_type != "VIEW":
            yield table_schema, table_name, engine
        elif view_definition:
            for reference in _parse_table_references(view_definition):
                yield from _iter_base_tables(connection, *reference)
        else:
            # Without the SHOW VIEW privilege, the view may read any table of its schema.
            for other_name in sa.inspect(connection).get_table_names(table_schema):
                yield from _iter_base_tables(connection, table_schema, other_name)


def _parse_table_references(sql: str) -> set[tuple[str | None, str]]:
    """Return the schema and name of each table in `sql`. EXPLAIN reports only their aliases."""
    sqlglot = import_optional_dependency("sqlglot", "mysql")
    try:
        statement = sqlglot.parse_one(sql, dialect="mysql")
    except sqlglot.errors.ParseError:
        # In unknown syntax, any token may name a table, and the token before the dot its schema.
        texts = ["", "", *(token.text for token in sqlglot.tokenize(sql, dialect="mysql"))]
        triples = zip(texts, texts[1:], texts[2:], strict=False)
        return {(schema if dot == "." else None, name) for schema, dot, name in triples}
    # Unlike a search of the whole tree, scopes tell a table from a CTE with the same name.
    scopes = import_optional_dependency("sqlglot.optimizer.scope", "mysql").traverse_scope(
        statement
    )
    sources = (source for scope in scopes for source in scope.sources.values())
    return {
        (table.db or None, table.name) for table in sources if isinstance(table, sqlglot.exp.Table)
    }

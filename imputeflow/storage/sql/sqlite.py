"""SQLite specifics: declared types, and the functions of `Backend`."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa

from imputeflow.storage.sql.backends import Expression
from imputeflow.storage.sql.connection import execute_with_prefix

# A foreign key without target columns references the primary key.
_FOREIGN_KEY_QUERY = sa.text("""
    SELECT child.name, coalesce(link."to", pk.name), link.on_update, link.on_delete
    FROM sqlite_master AS child, pragma_foreign_key_list(child.name) AS link
    LEFT JOIN pragma_table_info(link."table") AS pk ON pk.pk = link.seq + 1
    WHERE child.type = 'table' AND link."table" = :name COLLATE NOCASE""")


def read_declared_types(connection: sa.Connection, table: sa.TableClause) -> dict[str, str]:
    query = sa.text("SELECT name, type FROM pragma_table_xinfo(:name) WHERE type != ''")
    return dict(connection.execute(query, {"name": table.name}).all())


def get_database_id(connection: sa.Connection) -> str:
    status = Path(connection.engine.url.database or "").stat()
    return f"{status.st_dev}/{status.st_ino}/"


def list_query_tables(connection: sa.Connection, query: sa.ClauseElement) -> set[str]:
    names = set()

    def record_access(action: int, name: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_READ and name:
            names.add(name.lower())
        return sqlite3.SQLITE_OK

    driver_connection = connection.connection.driver_connection
    assert isinstance(driver_connection, sqlite3.Connection)
    driver_connection.set_authorizer(record_access)
    execute_with_prefix(connection, "EXPLAIN", query).all()
    driver_connection.set_authorizer(None)
    table_names = sa.inspect(connection).get_table_names()
    return {f"main.{name}" for name in table_names if name.lower() in names}


def find_dependent_table(
    connection: sa.Connection, table: sa.TableClause, updated_names: Sequence[str] | None
) -> str | None:
    foreign_keys = connection.execute(_FOREIGN_KEY_QUERY, {"name": table.name}).all()
    for child_name, column_name, on_update, on_delete in foreign_keys:
        if updated_names is None or f"{column_name}".lower() in map(str.lower, updated_names):
            action = on_delete if updated_names is None else on_update
            if action not in ("NO ACTION", "RESTRICT"):
                return str(child_name)
    return None


def lock_table(connection: sa.Connection, name: str) -> None:
    """Do nothing: a write transaction already locks the whole database."""


def build_row_equality(left: Sequence[Expression], right: Sequence[Expression]) -> Expression:
    left_row = sa.tuple_(*(value.collate("BINARY") for value in left))
    return left_row.is_not_distinct_from(sa.tuple_(*right))

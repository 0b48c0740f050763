"""The operations that differ between the supported databases: PostgreSQL, SQLite and MySQL."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Protocol, cast

import sqlalchemy as sa

Expression = sa.ColumnElement[Any]

_MODULES_BY_DIALECT = {"postgresql": "postgres", "sqlite": "sqlite", "mysql": "mysql"}


class Backend(Protocol):
    """The functions of the modules `postgres`, `sqlite` and `mysql`."""

    def get_database_id(self, connection: sa.Connection) -> str:
        """Return an ID that does not depend on the URL. A replica's is a prefix of the original."""

    def list_query_tables(self, connection: sa.Connection, query: sa.ClauseElement) -> set[str]:
        """Return the base tables that `query` reads, also through views, as `schema.name`."""

    def find_dependent_table(
        self, connection: sa.Connection, table: sa.TableClause, updated_names: Sequence[str] | None
    ) -> str | None:
        """Return another table that changes when columns are updated or, for None, rows deleted."""

    def lock_table(self, connection: sa.Connection, name: str) -> None:
        """Exclude other runs from the table, which need not exist, until the connection closes."""

    def build_row_equality(
        self, left: Sequence[Expression], right: Sequence[Expression]
    ) -> Expression:
        """Return a test for identical values: case-sensitive, and with NULL equal to NULL."""


def get_backend(dialect: str) -> Backend | None:
    """Return None for a dialect that supports only reading and creating tables."""
    module_name = _MODULES_BY_DIALECT.get(dialect)
    return cast(Backend, import_module(f"{__package__}.{module_name}")) if module_name else None

"""Connects to a database, and translates its errors without disclosing credentials."""

import csv
import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from imputeflow.config.connections import Connection, Connections, resolve_connection
from imputeflow.config.locations import TableLocation
from imputeflow.config.secrets import expand_env_variables, redact_secrets
from imputeflow.errors import ConfigError, DataError, ImputeflowError, TransientError, mark_data
from imputeflow.storage.optional_imports import import_optional_dependency

MYSQL_DIALECTS = ("mysql", "mariadb")

_SECRET_OPTION_PATTERN = re.compile("password|pwd|secret|token|key|odbc_connect", re.IGNORECASE)
# Connection extras that belong to Airflow's hook, and that the driver would reject.
_AIRFLOW_EXTRAS = ("cursor", "sqlalchemy_scheme", "sqlalchemy_query", "iam", "redshift", "dialect")
_BUSY_TIMEOUT_SECONDS = 120
# SQLSTATE classes: connection, rollback, resources, lock, operator intervention and system error.
_TRANSIENT_SQLSTATES = ("08", "40", "53", "55P03", "57", "58")
_TRANSIENT_SQLITE_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR")
# Too many connections, shutdown, disk full, lock timeout, deadlock, killed, and lost connections.
_TRANSIENT_MYSQL_ERRORS = (1040, 1053, 1021, 1114, 1205, 1213, 1927, 2002, 2003, 2006, 2013)
# Truncation, a missing default, an invalid value, a trigger's SIGNAL, and failed CHECKs.
_MYSQL_DATA_ERRORS = (1265, 1364, 1292, 1366, 1644, 3819, 4025)
_MYSQL_SESSION_SETTINGS = (
    # By default, MyISAM stores invalid values, and 0 in an AUTO_INCREMENT column is renumbered.
    "SET sql_mode = concat_ws(',', nullif(@@sql_mode, ''), 'STRICT_ALL_TABLES', "
    "'NO_AUTO_VALUE_ON_ZERO') /*M! , join_cache_level = 4 */"  # Enables MariaDB's hash joins.
)
# A failed login has no SQLSTATE in libpq.
_PERMANENT_ERROR_PATTERN = re.compile(
    "authentication failed|does not exist|no password supplied|pg_hba|permission denied"
    "|Access denied|Unknown database|invalid .* value|invalid connection option|not support SSL"
)


class Database:
    """The validated URL of a database, with transactions and error translation for it."""

    def __init__(self, location: TableLocation, connections: Connections | None) -> None:
        self.name = location.display_name
        try:
            if location.url:
                url = sa.make_url(expand_env_variables(location.url))
            else:
                url = _build_url(resolve_connection(location.conn_id or "", connections))
        except (sa.exc.ArgumentError, ValueError, TypeError) as error:
            if isinstance(error, ConfigError):
                raise
            url = None
        # After an unescaped @, the rest of the password is parsed as the host.
        if url is None or (url.password and "@" in f"{url.host}{url.database}"):
            raise ConfigError(
                f"The address of {self.name} is not a database URL. Write it as "
                "postgresql://user:password@host:5432/name, with the password percent-encoded."
            )
        if url.get_backend_name() in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        elif url.drivername in MYSQL_DIALECTS:
            url = url.set(drivername="mysql+pymysql")
        elif url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            # Two connections to one file would wait for each other's locks.
            url = url.set(database=os.path.realpath(url.database or ""))
        secret_options = [
            str(value) for key, value in url.query.items() if _SECRET_OPTION_PATTERN.search(key)
        ]
        self._secrets = [str(url.password or ""), *secret_options]
        self.url = url
        self.dialect = (
            "mysql" if url.get_backend_name() in MYSQL_DIALECTS else url.get_backend_name()
        )

    @property
    def is_missing_sqlite_file(self) -> bool:
        """Whether connecting would create an empty SQLite file."""
        return self.dialect == "sqlite" and not Path(self.url.database or "").is_file()

    @contextmanager
    def begin_transaction(self, *, writable: bool) -> Iterator[sa.Connection]:
        """Yield a connection whose transaction is rolled back unless the caller commits it."""
        engine = self._create_engine(writable)
        try:
            with engine.connect() as connection:
                for statement in _list_session_statements(self.dialect, writable=writable):
                    connection.exec_driver_sql(statement)
                yield connection
        finally:
            engine.dispose()

    @contextmanager
    def translate_errors(self, operation: str) -> Iterator[None]:
        """Convert driver errors to imputeflow errors. `operation` is "read" or "write"."""
        try:
            yield
        except Exception as error:
            cause = getattr(error, "orig", None) or error
            is_driver_error = type(cause).__module__.startswith(("psycopg", "sqlite3", "pymysql"))
            if not (is_driver_error or isinstance(error, sa.exc.SQLAlchemyError)):
                raise
            raise self._convert_error(operation, cause) from None

    def bind_statement(self, sql: str, params: Mapping[str, Any]) -> sa.TextClause:
        """Return `sql` with the value in `params` bound to each `:name`."""
        # SQLAlchemy does not recognize a parameter before a cast, as in `:day::date`.
        text = sa.text(re.sub(r"(?<![:\w\\])(:\w+)(?=::)", r"(\1)", sql.strip().rstrip(";")))
        names = list(text.compile().params)
        if unbound_names := [name for name in names if name not in params]:
            raise ConfigError(
                f"The SQL for {self.name} uses :{unbound_names[0]}, which has no value. Add it to "
                "`params`, or write \\: for a literal colon."
            )
        return text.bindparams(
            *(
                sa.bindparam(name, self._adapt_parameter(params[name]), sa.types.NullType())
                for name in names
            )
        )

    def _adapt_parameter(self, value: object) -> object:
        if self.dialect == "sqlite" and isinstance(value, date):
            return value.isoformat(" ") if isinstance(value, datetime) else value.isoformat()
        return value

    def _create_engine(self, writable: bool) -> sa.Engine:
        options: dict[str, Any] = {}
        if self.dialect == "sqlite":
            if self.url.database in (None, "", ":memory:"):
                raise ConfigError(f"{self.name} has no file path. Use sqlite:///name.db.")
            options = {"timeout": _BUSY_TIMEOUT_SECONDS, "isolation_level": None}
            if writable:
                Path(self.url.database or "").parent.mkdir(parents=True, exist_ok=True)
        elif self.dialect == "postgresql":
            import_optional_dependency("psycopg", "postgres")
            defaults = {"connect_timeout": 20, "application_name": "imputeflow"}
            options = {key: value for key, value in defaults.items() if key not in self.url.query}
            options["client_encoding"] = "utf8"
        elif self.url.drivername == "mysql+pymysql":
            import_optional_dependency("pymysql", "mysql")
        try:
            return sa.create_engine(
                self.url, connect_args=options, poolclass=sa.NullPool, hide_parameters=True
            )
        except (ImportError, sa.exc.NoSuchModuleError):
            raise ConfigError(
                f"{self.name} needs a SQLAlchemy driver for {self.url.drivername}. Install it."
            ) from None

    def _convert_error(self, operation: str, cause: BaseException) -> ImputeflowError:
        sqlstate, error_type = getattr(cause, "sqlstate", None), type(cause).__name__
        mysql_code = cause.args[0] if self.dialect == "mysql" and cause.args else None
        if isinstance(cause, sqlite3.Error):
            is_transient = getattr(cause, "sqlite_errorname", "").startswith(
                _TRANSIENT_SQLITE_ERRORS
            )
        elif mysql_code:
            is_transient = mysql_code in _TRANSIENT_MYSQL_ERRORS
        elif sqlstate:
            is_transient = sqlstate.startswith(_TRANSIENT_SQLSTATES)
        else:
            is_connection_error = error_type in ("OperationalError", "InterfaceError")
            is_transient = is_connection_error and not _PERMANENT_ERROR_PATTERN.search(str(cause))
        is_data_error = (
            error_type in ("DataError", "IntegrityError")
            or (sqlstate or "").startswith(("22", "23", "P0"))
            or mysql_code in _MYSQL_DATA_ERRORS
        )
        text = redact_secrets(str(cause.args[-1] if mysql_code else cause), self._secrets)
        summary, *details = [
            line.strip() for line in text[:500].splitlines() if line.strip(" ^")
        ] or [""]
        # The details may quote a row. So may the summary of a data error, except in SQLite and for
        # PostgreSQL's constraints.
        is_postgres_constraint = self.dialect == "postgresql" and f"{sqlstate}".startswith("23")
        if is_data_error and not (self.dialect == "sqlite" or is_postgres_constraint):
            summary = mark_data(summary.rstrip("."))
        detail = mark_data(" ".join(details[:2]).rstrip(".")) if details else ""
        message = f"Cannot {operation} {self.name}: {f'{summary} {detail}'.rstrip('. ')}."
        if is_transient:
            return TransientError(f"{message} Try again.")
        if is_data_error:
            rollback_note = "Nothing was changed. " if operation == "write" else ""
            return DataError(
                f"{message} {rollback_note}Check the values against the table's definition."
            )
        return ConfigError(f"{message} Check the URL, the credentials and the SQL.")


def split_table_name(table: str) -> tuple[str | None, str]:
    """Return the schema, if any, and the unqualified table name.

    >>> split_table_name('sales."v1.2"')
    ('sales', 'v1.2')
    """
    try:
        *schema, name = next(csv.reader([table], delimiter="."))
    except (csv.Error, ValueError):
        schema, name = [], ""
    if len(schema) > 1 or not name or not all(schema):
        raise ConfigError(
            f"The table {table!r} is not `name` or `schema.name`. Double-quote a name with dots."
        )
    return (schema[0] if schema else None), name


def quote_identifier(name: str) -> str:
    """Quote `name` unconditionally, because SQLAlchemy's reserved word lists are incomplete."""
    return sa.quoted_name(name, quote=True)


def build_table_clause(
    schema: str | None, name: str, columns: Iterable[str] = ()
) -> sa.TableClause:
    clauses: list[sa.ColumnClause[Any]] = [
        sa.column(quote_identifier(column)) for column in columns
    ]
    return sa.table(quote_identifier(name), *clauses, schema=schema and quote_identifier(schema))


def execute_with_prefix(
    connection: sa.Connection, prefix: str, query: sa.ClauseElement
) -> sa.CursorResult[Any]:
    """Execute a statement that ends in `query`, such as EXPLAIN, which SQLAlchemy cannot build."""
    compiled = query.compile(connection)
    assert isinstance(compiled, sa.sql.compiler.SQLCompiler)
    values = compiled.params
    parameters = tuple(values[name] for name in compiled.positiontup or ())
    return connection.exec_driver_sql(f"{prefix} {compiled}", parameters or values)


def _list_session_statements(dialect: str, *, writable: bool) -> list[str]:
    """Return the statements that start a transaction."""
    # A stricter isolation level would hide rows committed during a lock wait.
    mode = "ISOLATION LEVEL READ COMMITTED" if writable else "READ ONLY"
    if dialect == "postgresql":
        settings = ["SET LOCAL DateStyle = ISO", "SET LOCAL extra_float_digits = 3"]
        return [f"SET TRANSACTION {mode}", *settings]
    if dialect == "mysql":
        return [f"SET SESSION TRANSACTION {mode}", _MYSQL_SESSION_SETTINGS]
    if dialect == "sqlite" and writable:
        # Python's driver would leave CREATE TABLE outside the transaction. Foreign keys are
        # checked at the commit, when the replaced rows have their successors.
        return ["PRAGMA foreign_keys = ON", "BEGIN IMMEDIATE", "PRAGMA defer_foreign_keys = ON"]
    return ["PRAGMA query_only = ON", "BEGIN"] if dialect == "sqlite" else []


def _build_url(connection: Connection) -> sa.URL:
    # Ignoring these would, for example, write to a SQLite database that has `mode=ro`.
    unsupported_keys = connection.extra if connection.conn_type == "sqlite" else ["iam"]
    for key in unsupported_keys:
        if str(connection.extra.get(key) or False).lower() != "false":
            raise ConfigError(
                f"The connection sets extra.{key}, which imputeflow cannot apply to "
                f"{connection.conn_type}. Use a connection without it."
            )
    if connection.conn_type == "sqlite":
        host = (connection.host or "").removeprefix("file:")
        return sa.URL.create("sqlite", database=host or connection.schema)
    # Forward these options to the driver, as Airflow's hook does: they may enforce TLS.
    query_options = connection.extra.get("sqlalchemy_query") or {}
    extras = {
        **connection.extra,
        **(json.loads(query_options) if isinstance(query_options, str) else query_options),
    }
    options = {
        key: str(value)
        for key, value in extras.items()
        if key not in _AIRFLOW_EXTRAS and value is not None
    }
    return sa.URL.create(
        connection.conn_type or "",
        connection.login,
        connection.password,
        connection.host,
        connection.port,
        connection.schema,
        options,
    )

"""Asks the databases which tables a job's locations really are.

Their names cannot tell: one database has many URLs, and a query or a view hides its tables.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import sqlalchemy as sa

from imputeflow.config.connections import Connections
from imputeflow.config.locations import InputConfig, OutputConfig
from imputeflow.errors import ConfigError
from imputeflow.storage.sql.backends import get_backend
from imputeflow.storage.sql.connection import Database, build_table_clause, split_table_name
from imputeflow.storage.write_context import WriteContext


class _BaseTables(NamedTuple):
    database: Database
    names: set[str]


def resolve_table_contexts(
    input_config: InputConfig, outputs: Mapping[str, OutputConfig], connections: Connections | None
) -> dict[str, WriteContext]:
    """Return the context of each output, by config key. All `outputs` are database tables.

    Raises `ConfigError` if two outputs are one table, or an output would overwrite the input.
    """
    contexts = {role: WriteContext(role) for role in outputs}
    if input_config.path is not None and len(outputs) == 1:
        return contexts
    targets = {role: _resolve_base_tables(output, connections) for role, output in outputs.items()}
    for first, second in combinations(targets, 2):
        if _share_table(targets[first], targets[second]):
            raise ConfigError(
                f"`{first}` and `{second}` both write {outputs[second].display_name}. Choose "
                "another table for one of them."
            )
    if input_config.path is not None:
        return contexts
    source = _resolve_base_tables(input_config, connections)
    for role, output in outputs.items():
        if _share_table(source, targets[role]):
            is_in_place = role == "output" and output.overwrite_input
            has_other_sources = bool(source.names - targets[role].names)
            contexts[role] = WriteContext(role, is_in_place, True, has_other_sources)
            # A query may read the target to select new rows, so the load decides in other cases.
            if not is_in_place and (output.replace is True or not has_other_sources):
                raise make_overwrite_error(output, role)
    return contexts


def make_overwrite_error(output: OutputConfig, role: str) -> ConfigError:
    hint = ", or set `overwrite_input: true` to fill it in place" if role == "output" else ""
    return ConfigError(
        f"The input reads {output.display_name}, so `{role}` would overwrite the input. "
        f"Choose another table{hint}."
    )


def _resolve_base_tables(
    location: InputConfig | OutputConfig, connections: Connections | None
) -> _BaseTables:
    database = Database(location, connections)
    backend = get_backend(database.dialect)
    if backend is None or database.is_missing_sqlite_file:
        return _BaseTables(database, set())
    with (
        database.translate_errors("read" if isinstance(location, InputConfig) else "write"),
        database.begin_transaction(writable=False) as connection,
    ):
        query: sa.ClauseElement
        if isinstance(location, InputConfig) and location.query:
            query = database.bind_statement(location.query, location.params)
        else:
            schema, name = split_table_name(location.table or "")
            inspector = sa.inspect(connection)
            if not inspector.has_table(name, schema):
                return _BaseTables(database, {f"{schema or inspector.default_schema_name}.{name}"})
            query = sa.select(sa.text("*")).select_from(build_table_clause(schema, name))
        return _BaseTables(database, backend.list_query_tables(connection, query))


def _share_table(source: _BaseTables, target: _BaseTables) -> bool:
    if source.database.dialect != target.database.dialect or not source.names & target.names:
        return False
    return _get_database_id(target.database).startswith(_get_database_id(source.database))


def _get_database_id(database: Database) -> str:
    backend = get_backend(database.dialect)
    assert backend
    with (
        database.translate_errors("read"),
        database.begin_transaction(writable=False) as connection,
    ):
        return backend.get_database_id(connection)

"""Stages the rows of database tables, and loads them in one transaction per database."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import BinaryIO

import polars as pl
import pyarrow as pa
import sqlalchemy as sa

from imputeflow.config.connections import Connections
from imputeflow.config.locations import OutputConfig
from imputeflow.storage.arrow.conversion import ArrowBatch, convert_to_polars_frame
from imputeflow.storage.arrow.writer import IpcStreamWriter
from imputeflow.storage.io_errors import translate_write_errors
from imputeflow.storage.paths import StoragePath
from imputeflow.storage.source_batch import RowIndices, SourceBatch
from imputeflow.storage.sql.backends import get_backend
from imputeflow.storage.sql.connection import Database
from imputeflow.storage.sql.in_place import build_fill_table, fill_in_place
from imputeflow.storage.sql.target_table import StagedRows, TargetTable
from imputeflow.storage.sql.write_modes import validate_write_mode, write_rows
from imputeflow.storage.write_context import LoadedTables, WriteContext

_CONTEXT_METADATA_KEY = b"write_context"


class StagingWriter(IpcStreamWriter):
    """Writes the Arrow stream that `load_staged_tables` loads, with its `WriteContext`."""

    def __init__(
        self,
        stream: BinaryIO,
        output: OutputConfig,
        context: WriteContext,
        connections: Connections | None,
    ) -> None:
        is_sqlite = Database(output, connections).dialect == "sqlite"
        super().__init__(stream, output.display_name, preserve_text_formats=is_sqlite)
        self._context = context

    def write(
        self,
        filled_frame: pl.DataFrame,
        source_batch: SourceBatch | None,
        row_indices: RowIndices = None,
    ) -> None:
        if not self._context.writes_only_fills:
            return super().write(filled_frame, source_batch, row_indices)
        assert isinstance(source_batch, ArrowBatch)
        # The fills return to their own columns, so they keep the text format of these.
        self.append_table(
            build_fill_table(filled_frame, source_batch, row_indices, preserve_text_formats=True)
        )

    def _get_output_schema(self, schema: pa.Schema) -> pa.Schema:
        return schema.with_metadata({_CONTEXT_METADATA_KEY: json.dumps(self._context)})


def validate_output_table(
    output: OutputConfig, context: WriteContext, connections: Connections | None
) -> None:
    """Raise if the database is unreachable, or the table has rows that may not be changed."""
    database = Database(output, connections)
    if not (database.is_missing_sqlite_file and database.url.database):
        with (
            database.translate_errors("write"),
            database.begin_transaction(writable=False) as connection,
        ):
            table = TargetTable(database, connection, output)
            if table.exists():
                validate_write_mode(table, context)


@contextmanager
def load_staged_tables(
    tables: list[tuple[OutputConfig, list[StoragePath]]], connections: Connections | None
) -> Iterator[LoadedTables]:
    """Load each table's staged parts. Exiting without a commit rolls them back."""
    transactions: dict[sa.URL, tuple[Database, sa.Connection]] = {}
    uncommitted_tables: list[tuple[sa.Connection, sa.Table]] = []
    loads = []
    with ExitStack() as stack:
        # All runs lock tables in the same order, which prevents deadlocks. All tables are created
        # before any row is written, because CREATE TABLE commits in MySQL.
        for output, staged_paths in sorted(tables, key=lambda table: table[0].uri or ""):
            database = Database(output, connections)
            with _translate_errors(database, staged_paths):
                if database.url not in transactions:
                    stack.enter_context(database.translate_errors("write"))
                    connection = stack.enter_context(database.begin_transaction(writable=True))
                    transactions[database.url] = database, connection
                    stack.callback(_drop_created_tables, connection, uncommitted_tables)
                table = TargetTable(database, transactions[database.url][1], output)
                with staged_paths[0].open_for_reading() as file:
                    schema = pa.ipc.open_stream(file).schema
                context = WriteContext(*json.loads(schema.metadata[_CONTEXT_METADATA_KEY]))
                if get_backend(database.dialect):
                    table.lock()
                if table.exists() or context.writes_only_fills:
                    validate_write_mode(table, context)
                else:
                    created_table = table.create(schema)
                    if database.dialect == "mysql":
                        uncommitted_tables.append((table.connection, created_table))
            loads.append((database, staged_paths, table, schema, context))

        row_counts = {}
        for database, staged_paths, table, schema, context in loads:
            load_rows = fill_in_place if context.writes_only_fills else write_rows
            rows = StagedRows(schema, partial(_iter_staged_frames, staged_paths))
            with _translate_errors(database, staged_paths):
                row_counts[database.name] = load_rows(table, rows, context)

        def commit() -> None:
            uncommitted_tables.clear()
            for database, connection in transactions.values():
                with database.translate_errors("write"):
                    connection.commit()

        yield LoadedTables(row_counts, commit)


@contextmanager
def _translate_errors(database: Database, staged_paths: list[StoragePath]) -> Iterator[None]:
    with (
        database.translate_errors("write"),
        translate_write_errors(database.name, staged_paths[0].secrets),
    ):
        yield


def _drop_created_tables(
    connection: sa.Connection, tables: list[tuple[sa.Connection, sa.Table]]
) -> None:
    """Undo CREATE TABLE in a database that cannot roll it back."""
    for owner, table in tables:
        if owner is connection:
            with suppress(sa.exc.SQLAlchemyError):  # The error that failed the run matters more.
                connection.rollback()
                table.drop(connection)


def _iter_staged_frames(staged_paths: list[StoragePath]) -> Iterator[pl.DataFrame]:
    for path in staged_paths:
        with path.open_for_reading() as file:
            yield from (
                convert_to_polars_frame(batch) for batch in pa.ipc.open_stream(file) if len(batch)
            )

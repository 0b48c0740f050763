"""The table that an output writes: its definition, insertion, and temporary copies for joins."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import polars as pl
import pyarrow as pa
import sqlalchemy as sa

from imputeflow.config.locations import OutputConfig
from imputeflow.errors import ConfigError, DataError, format_suggestion
from imputeflow.storage.arrow.conversion import convert_to_polars_frame
from imputeflow.storage.sql import mysql
from imputeflow.storage.sql.backends import Backend, Expression, get_backend
from imputeflow.storage.sql.connection import (
    Database,
    build_table_clause,
    execute_with_prefix,
    quote_identifier,
    split_table_name,
)
from imputeflow.storage.sql.type_mapping import convert_for_database, resolve_sql_type

if TYPE_CHECKING:
    from sqlalchemy.engine.interfaces import ReflectedColumn

ColumnMapping = Mapping[str, "ReflectedColumn"]
"""The table's column for each column name of the staged rows."""

FLAG_NAME = "imputeflow_flag"
"""The optional boolean column of a frame that `TargetTable.load_temporary` copies to `flag`."""

_INSERT_BATCH_ROWS = 20_000
_TEMPORARY_TABLE_NAME = "imputeflow_staged_rows"


class StagedRows(NamedTuple):
    """The rows to write, which can be read repeatedly."""

    schema: pa.Schema
    iter_frames: Callable[[], Iterator[pl.DataFrame]]


class TemporaryTable(NamedTuple):
    """Staged rows in the database, converted to the types of the target table."""

    clause: sa.TableClause
    columns: dict[str, Expression]
    """By the column names of the staged rows."""
    row_index: Expression
    flag: Expression
    row_count: int


class TargetTable:
    """An output table. If it exists, it keeps its types, constraints, indexes and grants."""

    def __init__(self, database: Database, connection: sa.Connection, output: OutputConfig) -> None:
        self.connection, self.output, self.dialect = connection, output, database.dialect
        self._schema, self.name = split_table_name(output.table or "")
        where = output.replace_where
        self.replace_condition = (
            database.bind_statement(f"({where}\n)", output.params) if where else sa.true()
        )

    @property
    def backend(self) -> Backend:
        """The dialect's operations. Only writes that change existing rows need them."""
        if backend := get_backend(self.dialect):
            return backend
        raise ConfigError(
            f"The {self.output.display_name} has rows, which can be changed only in PostgreSQL, "
            f"SQLite, MariaDB and MySQL, not in {self.dialect}. Write to a new or empty table."
        )

    @cached_property
    def columns(self) -> list["ReflectedColumn"]:
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            return sa.inspect(self.connection).get_columns(self.name, self._schema)

    @cached_property
    def clause(self) -> sa.TableClause:
        names = (column["name"] for column in self.columns)
        return build_table_clause(self._schema, self.name, names)

    def get_expression(self, column: "ReflectedColumn") -> Expression:
        return self.clause.columns[column["name"]]

    def get_primary_key(self) -> list[str]:
        constraint = sa.inspect(self.connection).get_pk_constraint(self.name, self._schema)
        return constraint["constrained_columns"]

    def lock(self) -> None:
        """Wait for other runs that write this table."""
        schema = self._schema or self.connection.dialect.default_schema_name
        self.backend.lock_table(self.connection, f"{schema}.{self.name}")

    def exists(self) -> bool:
        return sa.inspect(self.connection).has_table(self.name, self._schema)

    def has_rows(self, *conditions: Expression | sa.TextClause) -> bool:
        query = sa.select(1).select_from(self.clause).where(*conditions).limit(1)
        return bool(self.connection.scalar(query))

    def count_rows(self, *conditions: Expression | sa.TextClause) -> int:
        query = sa.select(sa.func.count()).select_from(self.clause).where(*conditions)
        return self.connection.scalar(query) or 0

    def create(self, schema: pa.Schema) -> sa.Table:
        dtypes = convert_to_polars_frame(pa.Table.from_batches([], schema)).dtypes
        if "" in schema.names:
            raise DataError(f"A column for {self.output.display_name} has no name. Name it.")
        if self.dialect == "postgresql":
            from imputeflow.storage.sql import postgres

            postgres.validate_identifier_lengths([self.name, *schema.names])
        columns = [
            sa.Column(
                quote_identifier(column.name),
                resolve_sql_type(column, dtype, self.connection, self.dialect),
            )
            for column, dtype in zip(schema, dtypes, strict=True)
        ]
        table = sa.Table(
            quote_identifier(self.name),
            sa.MetaData(),
            *columns,
            schema=self._schema and quote_identifier(self._schema),
            # The server's defaults may lack characters, and ignore case in keys.
            mysql_charset="utf8mb4",
            mysql_collate="utf8mb4_bin",
        )
        table.create(self.connection)
        return table

    def match_columns(
        self, names: Sequence[str], hint: str | None = "Add it, or write to another table."
    ) -> dict[str, "ReflectedColumn"]:
        """Return the table's column for each name. SQL folds the case of unquoted names.

        A name without a column raises `DataError` with `hint`, or is omitted if `hint` is None.
        """
        by_name = {column["name"]: column for column in self.columns}
        by_lowercase_name = {
            name.lower(): column for name, column in by_name.items() if name not in names
        }
        columns = {}
        for name in names:
            if column := by_name.get(name) or by_lowercase_name.pop(name.lower(), None):
                columns[name] = column
            elif hint:
                raise DataError(f"The {self.output.display_name} has no column {name!r}. {hint}")
        return columns

    def select_keys(
        self, setting: str, keys: Sequence[str], columns: ColumnMapping
    ) -> ColumnMapping:
        """Return the entries of `columns` for `keys`, the value of the config key `setting`."""
        for key in keys:
            if key not in columns:
                raise ConfigError(
                    f"`{setting}` lists {key!r}, which is not a column. "
                    f"{format_suggestion(key, columns)}"
                )
        return {key: columns[key] for key in keys}

    def validate_change(self, updated_columns: ColumnMapping | None) -> None:
        """Raise unless updating columns or, for None, deleting rows is atomic and stays local."""
        name, backend = self.output.display_name, self.backend
        if self.dialect == "mysql" and (
            engine := mysql.find_nontransactional_engine(self.connection, self.clause)
        ):
            raise ConfigError(
                f"The {name} uses the {engine} engine, which cannot roll back a failed write. "
                "Convert it with ALTER TABLE ... ENGINE = InnoDB."
            )
        if updated_columns is None:
            if other_table := backend.find_dependent_table(self.connection, self.clause, None):
                raise ConfigError(
                    f"Deleting rows of {name} would delete or change rows of {other_table}, which "
                    "depends on it. To update the rows instead, set `merge` to their key columns."
                )
            return
        names = [column["name"] for column in updated_columns.values()]
        if other_table := backend.find_dependent_table(self.connection, self.clause, names):
            raise ConfigError(
                f"Updating {name} could change rows of {other_table}, which references one of the "
                "updated columns. List that column in `merge`, or omit it from the input."
            )

    def delete_rows(self, *conditions: Expression | sa.TextClause) -> int:
        self.validate_change(None)
        return self.connection.execute(sa.delete(self.clause).where(*conditions)).rowcount

    def update_rows(
        self, values: Mapping[Expression, Expression], *conditions: Expression | sa.TextClause
    ) -> int:
        """Assign `values`, in their order."""
        update = sa.update(self.clause).where(*conditions).ordered_values(*values.items())
        # OR ABORT overrides a constraint's ON CONFLICT REPLACE, which deletes other rows.
        return self.connection.execute(update.prefix_with("OR ABORT", dialect="sqlite")).rowcount

    def insert_frames(self, columns: ColumnMapping, frames: Iterable[pl.DataFrame]) -> int:
        names = (column["name"] for column in columns.values())
        return self._insert_frames(
            build_table_clause(self._schema, self.name, names),
            (self._convert_columns(frame, columns) for frame in frames),
        )

    def insert_query(self, columns: ColumnMapping, query: sa.ClauseElement) -> int:
        preparer = self.connection.dialect.identifier_preparer
        names = ", ".join(preparer.quote_identifier(column["name"]) for column in columns.values())
        verb = "INSERT OR ABORT" if self.dialect == "sqlite" else "INSERT"
        # As COPY does, write the given values into identity columns.
        option = "OVERRIDING SYSTEM VALUE" if self.dialect == "postgresql" else ""
        prefix = f"{verb} INTO {preparer.format_table(self.clause)} ({names}) {option}"
        return execute_with_prefix(self.connection, prefix, query).rowcount

    @contextmanager
    def load_temporary(
        self, columns: ColumnMapping, frames: Iterable[pl.DataFrame], keys: Iterable[str] = ()
    ) -> Iterator[TemporaryTable]:
        """Copy `columns` of `frames` to a temporary table, with an index on `keys`."""
        labels = {name: f"imputeflow_{index}" for index, name in enumerate(columns)}
        clause = build_table_clause(
            None, _TEMPORARY_TABLE_NAME, [*labels.values(), "imputeflow_row", FLAG_NAME]
        )
        *value_columns, row_index, flag = clause.columns
        # The outer join copies the types of the columns, but not NOT NULL.
        no_rows = sa.select(sa.literal_column("1").label("imputeflow_one")).subquery()
        empty_query = sa.select(
            *(self.get_expression(columns[name]).label(label) for name, label in labels.items()),
            sa.literal_column("4294967296").label(row_index.name),
            sa.literal_column("0").label(FLAG_NAME),
        ).select_from(no_rows.outerjoin(self.clause, sa.false()))
        key_types = {labels[key]: columns[key]["type"] for key in keys}
        index = mysql.build_index_definition(key_types) if self.dialect == "mysql" else ""
        create = f"CREATE TEMPORARY TABLE {clause.name} {index} AS"
        execute_with_prefix(self.connection, create, empty_query.where(sa.false()))

        def iter_numbered_frames() -> Iterator[list[pl.Series]]:
            offset = 0
            for frame in frames:
                flags = frame.get_column(FLAG_NAME, default=pl.zeros(len(frame), eager=True))
                row_indices = pl.int_range(offset, offset + len(frame), eager=True)
                yield [*self._convert_columns(frame, columns), row_indices, flags.cast(pl.Int8)]
                offset += len(frame)

        row_count = self._insert_frames(clause, iter_numbered_frames())
        if key_types and self.dialect == "sqlite":
            self.connection.exec_driver_sql(
                f"CREATE INDEX temp.imputeflow_keys ON {clause.name} ({', '.join(key_types)})"
            )
        elif key_types and self.dialect == "postgresql":
            self.connection.exec_driver_sql(f"ANALYZE {clause.name}")
        columns_by_name: dict[str, Expression] = dict(zip(columns, value_columns, strict=True))
        yield TemporaryTable(clause, columns_by_name, row_index, flag, row_count)
        # In MySQL, DROP TABLE without TEMPORARY commits the transaction.
        modifier = "TEMPORARY" if self.dialect == "mysql" else ""
        self.connection.exec_driver_sql(f"DROP {modifier} TABLE {clause.name}")

    def _insert_frames(self, table: sa.TableClause, batches: Iterable[list[pl.Series]]) -> int:
        row_count = 0

        def iter_frames() -> Iterator[pl.DataFrame]:
            nonlocal row_count
            for values in batches:
                row_count += len(values[0])
                frame = pl.DataFrame({str(index): column for index, column in enumerate(values)})
                yield from frame.iter_slices(_INSERT_BATCH_ROWS)

        if self.dialect == "postgresql":
            from imputeflow.storage.sql import postgres

            postgres.copy_frames(self.connection, table, iter_frames())
            return row_count
        insert = sa.insert(table).prefix_with("OR ABORT", dialect="sqlite")
        dialect, names = self.connection.dialect, [column.name for column in table.columns]
        for frame in iter_frames():
            if dialect.positional:
                self.connection.exec_driver_sql(str(insert.compile(dialect=dialect)), frame.rows())
            else:
                rows = [dict(zip(names, row, strict=True)) for row in frame.iter_rows()]
                self.connection.execute(insert, rows)
        return row_count

    def _convert_columns(self, frame: pl.DataFrame, columns: ColumnMapping) -> list[pl.Series]:
        """Convert for the driver, casting integral floats if the SQL type is integer."""
        converted_columns = []
        for name, table_column in columns.items():
            column = convert_for_database(frame[name], self.dialect)
            if isinstance(table_column["type"], sa.Integer) and (
                column.dtype.is_float() or column.dtype.is_decimal()
            ):
                integers = column.cast(pl.Int64, strict=False)
                column = integers if integers.cast(column.dtype).equals(column) else column
            converted_columns.append(column)
        return converted_columns

"""Fills a table in place: updates the filled cells that still hold the value that was read.

Each staged row is a row as it was read, followed by its fills. Other cells and rows are never
written, so foreign keys, triggers and other clients see only the fills.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa
import sqlalchemy as sa

from imputeflow.errors import ConfigError, DataError
from imputeflow.preprocessing.plan import get_indicator_name
from imputeflow.storage.arrow.conversion import ArrowBatch, convert_to_arrow_table
from imputeflow.storage.arrow.field_metadata import FieldMetadata
from imputeflow.storage.source_batch import RowIndices, find_changed_row_indices, take_rows
from imputeflow.storage.sql.backends import Expression
from imputeflow.storage.sql.target_table import (
    FLAG_NAME,
    ColumnMapping,
    StagedRows,
    TargetTable,
    TemporaryTable,
)
from imputeflow.storage.sql.value_check import validate_values_are_preserved
from imputeflow.storage.sql.write_modes import (
    build_key_match,
    validate_row_loss,
    validate_unique_keys,
)
from imputeflow.storage.write_context import RowCounts, WriteContext

_FILL_PREFIX = "imputeflow_fill:"
_INDICATOR_METADATA_KEY = b"indicator"


def build_fill_table(
    filled_frame: pl.DataFrame,
    source_batch: ArrowBatch,
    row_indices: RowIndices,
    *,
    preserve_text_formats: bool,
) -> pa.Table:
    """Return the source rows, with a column of fills for each column and a flag if dropped."""
    table, source_frame = source_batch.arrow_table, take_rows(source_batch.frame, row_indices)
    indicator_names = {name: get_indicator_name(name) for name in source_frame.columns}
    if len(filled_frame) != len(source_frame) or not set(filled_frame.columns) <= {
        *indicator_names.keys(),
        *indicator_names.values(),
    }:
        raise ConfigError("A fill in place cannot add rows or columns. Write to another table.")
    filled_table = convert_to_arrow_table(
        filled_frame, source_batch, row_indices, preserve_text_formats=preserve_text_formats
    )
    retained_indices = np.arange(len(table)) if row_indices is None else np.asarray(row_indices)
    for name, indicator_name in indicator_names.items():
        changed_indices = find_changed_row_indices(source_frame[name], filled_frame[name])
        fill_indices = np.full(len(table), -1)
        fill_indices[retained_indices[changed_indices.to_numpy()]] = changed_indices
        fills = filled_table[name].take(pa.array(fill_indices, mask=fill_indices < 0))
        metadata = dict(filled_table.field(name).metadata or {})
        if indicator_name in filled_frame and indicator_name not in source_frame:
            metadata[_INDICATOR_METADATA_KEY] = indicator_name
        table = table.append_column(
            pa.field(_FILL_PREFIX + name, fills.type, True, metadata), fills
        )
    is_dropped = np.ones(len(table), bool)
    is_dropped[retained_indices] = False
    return table.append_column(FLAG_NAME, pa.array(is_dropped))


def fill_in_place(table: TargetTable, rows: StagedRows, context: WriteContext) -> RowCounts:
    """Write the fills of `rows`, which `build_fill_table` built, and delete the dropped rows."""
    read_names = rows.schema.names[: len(rows.schema) // 2]
    fill_counts = dict.fromkeys(read_names, 0)
    dropped_count = 0
    for frame in rows.iter_frames():
        dropped_count += int(frame[FLAG_NAME].sum())
        for name in read_names:
            fill_counts[name] += frame[_FILL_PREFIX + name].count()
    if dropped_count and table.output.replace is not True:
        raise ConfigError(
            f"`drop` would delete {dropped_count:,} of the rows of {table.output.display_name}. "
            "Nothing was changed. To allow that, set `replace: true`."
        )
    filled_names = [name for name, count in fill_counts.items() if count]
    hint = "It has fills, so add it, or set `fill: false` for it."
    targets = {
        name: column
        for name, column in table.match_columns(filled_names, hint).items()
        if not column.get("computed")
    }
    if not (targets or dropped_count or context.has_other_sources):
        return RowCounts()
    fills = {_FILL_PREFIX + name: column for name, column in targets.items()}
    indicators = _match_indicators(table, rows.schema, targets)
    table.validate_change(targets)
    validate_values_are_preserved(table, fills, rows)
    read_columns = table.match_columns(read_names, hint=None)
    keys = _choose_keys(table, read_columns)
    columns = {**(keys or read_columns), **targets, **fills}
    with table.load_temporary(columns, rows.iter_frames(), keys or read_columns) as staged:
        join = _FillJoin(table, staged, rows.schema, columns)
        if keys:
            validate_unique_keys(table, staged, keys)
            is_match = build_key_match(table, staged, keys)
        else:
            is_match = join.build_unchanged_test(*read_columns)
        written_count = join.validate_and_count_fills(is_match, list(targets), context)
        deleted_count = updated_count = 0
        if dropped_count:
            is_dropped = sa.exists().where(is_match, staged.flag == 1).correlate(table.clause)
            deleted_count = table.delete_rows(is_dropped)
            validate_row_loss(table, context, deleted_count, staged.row_count)
        if targets:
            updated_count = join.write_fills(is_match, list(targets), indicators)
    skipped_count = sum(fill_counts[name] for name in targets) - written_count
    return RowCounts(0, updated_count, deleted_count, skipped_count)


class _FillJoin:
    """Statements on the join of a table with its staged rows."""

    def __init__(
        self, table: TargetTable, staged: TemporaryTable, schema: pa.Schema, columns: ColumnMapping
    ) -> None:
        self._table, self._staged, self._schema = table, staged, schema
        self._cells = {name: table.get_expression(column) for name, column in columns.items()}

    def build_unchanged_test(self, *names: str) -> Expression:
        """Return a test that the columns `names` still have the values that were read."""
        return self._table.backend.build_row_equality(
            [self._build_value_as_read(name) for name in names],
            [self._staged.columns[name] for name in names],
        )

    def validate_and_count_fills(
        self, is_match: Expression, names: list[str], context: WriteContext
    ) -> int:
        """Return the number of writable fills. Raise if the input is not the table's own data."""
        staged, name_of_table = self._staged, self._table.output.display_name
        is_in_scope = self._table.replace_condition
        matched_count, *counts = self._table.connection.execute(
            sa.select(sa.func.count(staged.row_index.distinct()))
            .add_columns(*(count for name in names for count in self._iter_counts(name)))
            .where(is_match, is_in_scope)
        ).one()
        # Other clients explain a few differences, but not a majority.
        allowed_count = 0 if context.has_other_sources else staged.row_count // 2
        if staged.row_count - matched_count > allowed_count:
            raise DataError(
                f"{staged.row_count - matched_count:,} of the {staged.row_count:,} input rows are "
                f"not in {name_of_table}, which is filled in place. Nothing was changed. Select "
                "only its own rows, or write to another table."
            )
        for name, agreement in zip(names, counts[1::2], strict=True):
            if agreement < 0:
                raise DataError(
                    f"Most values of {name!r} differ between the input and {name_of_table}, so "
                    "the fills do not fit the table. Nothing was changed. Select the column "
                    "unchanged, or write to another table."
                )
        return sum(counts[::2])

    def write_fills(self, is_match: Expression, names: list[str], indicators: ColumnMapping) -> int:
        """Update each row once, and return the number of rows."""
        is_writable = {name: self._build_writable_test(name) for name in names}
        values: dict[Expression, Expression] = {}
        # Indicators come first, because MySQL's assignments see the results of earlier ones.
        for name, column in indicators.items():
            cell = self._table.get_expression(column)
            true = sa.text("'1'")  # Untyped, so that it suits integer columns too.
            values[cell] = sa.case((is_writable[name], true), else_=cell)
        for name in names:
            fill = self._staged.columns[_FILL_PREFIX + name]
            values[self._cells[name]] = sa.case((is_writable[name], fill), else_=self._cells[name])
        has_fill = sa.or_(*is_writable.values())
        return self._table.update_rows(values, is_match, has_fill, self._table.replace_condition)

    def _build_value_as_read(self, name: str) -> Expression:
        """Return the cell, with NULL for NaN and for the text that the reader took as missing."""
        field, cell = self._schema.field(name), self._cells[name]
        na_values = [*FieldMetadata.from_field(field).na_values]
        if self._table.dialect == "postgresql" and pa.types.is_floating(field.type):
            na_values.append("NaN")
        if not na_values:
            return cell
        return sa.case((sa.cast(cell, sa.Text).in_(na_values), sa.null()), else_=cell)

    def _build_writable_test(self, name: str) -> Expression:
        is_missing = self._cells[name].is_(None) | self.build_unchanged_test(name)
        return self._staged.columns[_FILL_PREFIX + name].is_not(None) & is_missing

    def _iter_counts(self, name: str) -> Iterator[Expression]:
        """Yield the number of writable fills, and of equal minus unequal observed values."""
        staged = self._staged
        yield sa.func.count(sa.case((self._build_writable_test(name), staged.row_index)).distinct())
        is_missing = staged.columns[name].is_(None) | staged.columns[_FILL_PREFIX + name].is_not(
            None
        )
        yield sa.func.sum(sa.case((is_missing, 0), (self.build_unchanged_test(name), 1), else_=-1))


def _match_indicators(
    table: TargetTable, schema: pa.Schema, targets: ColumnMapping
) -> ColumnMapping:
    """Return the indicator column of each filled column for which `indicators` asks for one."""
    hint = "Add it as BOOLEAN NOT NULL DEFAULT FALSE, or turn `indicators` off."
    indicators = {}
    for name in targets:
        if indicator_name := schema.field(_FILL_PREFIX + name).metadata.get(
            _INDICATOR_METADATA_KEY
        ):
            (indicators[name],) = table.match_columns([indicator_name.decode()], hint).values()
    return indicators


def _choose_keys(table: TargetTable, read_columns: ColumnMapping) -> ColumnMapping | None:
    """Return the columns that identify a row, or None to identify it by all of its values."""
    output = table.output
    if output.merge:
        return table.select_keys("merge", output.merge, read_columns)
    input_names = {column["name"]: name for name, column in read_columns.items()}
    if (primary_key := table.get_primary_key()) and set(primary_key) <= input_names.keys():
        return {input_names[key]: read_columns[input_names[key]] for key in primary_key}
    known_names = {*input_names, *map(get_indicator_name, input_names)}
    if all(column["name"] in known_names for column in table.columns):
        return None
    if isinstance(output.replace, tuple):
        return table.select_keys("replace", output.replace, read_columns)
    raise ConfigError(
        f"The input does not identify the rows of {output.display_name}. Select its primary key "
        "or all of its columns, or list a unique key in `merge`."
    )

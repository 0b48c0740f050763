"""Writes staged rows as `replace`, `replace_where` or `merge` says, refusing unintended losses."""

from collections import Counter

import sqlalchemy as sa

from imputeflow.errors import ConfigError, DataError
from imputeflow.storage.sql.backends import Expression, get_backend
from imputeflow.storage.sql.input_overlap import make_overwrite_error
from imputeflow.storage.sql.target_table import (
    ColumnMapping,
    StagedRows,
    TargetTable,
    TemporaryTable,
)
from imputeflow.storage.sql.value_check import validate_values_are_preserved
from imputeflow.storage.write_context import RowCounts, WriteContext

_DEFAULT_MAX_ROW_LOSS = 0.5

_Condition = Expression | sa.TextClause


def validate_write_mode(table: TargetTable, context: WriteContext) -> None:
    """Raise `ConfigError` if the config or the database does not allow changing existing rows."""
    output = table.output
    if not table.has_rows():
        return
    if context.is_in_place or output.merge:
        table.validate_change({})
    elif output.replace or output.replace_where:
        table.validate_change(None)
    else:
        raise ConfigError(
            f"The {output.display_name} already has rows. To replace them all, set `replace: "
            "true`; to replace a partition, `replace: [day]`; to update rows by their key and "
            "insert the others, `merge: [id]`."
        )


def write_rows(table: TargetTable, rows: StagedRows, context: WriteContext) -> RowCounts:
    """Write `rows` to an existing table that is not filled in place."""
    output = table.output
    all_columns = table.match_columns(rows.schema.names)
    columns = {name: column for name, column in all_columns.items() if not column.get("computed")}
    if not get_backend(table.dialect):
        return RowCounts(inserted=table.insert_frames(columns, rows.iter_frames()))
    if table.dialect == "mysql" and any(
        isinstance(column["type"], sa.TIMESTAMP) and getattr(rows.schema.field(name).type, "tz", "")
        for name, column in columns.items()
    ):
        # Zoned values are sent in UTC, and MySQL reads a TIMESTAMP in the session's zone.
        table.connection.exec_driver_sql("SET time_zone = '+00:00'")
    validate_values_are_preserved(table, columns, rows)
    if output.merge:
        counts = _merge_rows(
            table, rows, columns, table.select_keys("merge", output.merge, columns)
        )
    else:
        counts = _replace_rows(table, rows, columns, all_columns, context)
    if context.is_read_by_input and (counts.updated or counts.deleted):
        raise make_overwrite_error(output, context.role)
    return counts


def build_key_match(table: TargetTable, staged: TemporaryTable, keys: ColumnMapping) -> Expression:
    return sa.and_(
        *(table.get_expression(column) == staged.columns[key] for key, column in keys.items())
    )


def validate_unique_keys(table: TargetTable, staged: TemporaryTable, keys: ColumnMapping) -> None:
    """Raise `DataError` unless `keys` pair each staged row with at most one row of the table."""
    _validate_no_null_keys(table, staged, keys)
    if location := _find_duplicate_keys(table, staged, keys):
        raise DataError(
            f"Several rows of {location} have the same values in {list(keys)}, so these columns "
            "do not identify a row. Nothing was changed. List a unique key in `merge`."
        )


def validate_row_loss(
    table: TargetTable, context: WriteContext, lost_count: int, covered_count: int
) -> None:
    """Raise `DataError` if `lost_count / covered_count` exceeds the output's `max_row_loss`."""
    max_row_loss = table.output.max_row_loss
    if max_row_loss is None:
        max_row_loss = _DEFAULT_MAX_ROW_LOSS if context.role == "output" else 1
    if lost_count > max_row_loss * covered_count:
        raise DataError(
            f"{lost_count:,} of the {covered_count:,} replaced rows of {table.output.display_name} "
            f"would have no successor, but `max_row_loss` is {max_row_loss:g}. Nothing was "
            "changed. To add or update rows, use `merge`. To allow the loss, set `max_row_loss: 1`."
        )


def _merge_rows(
    table: TargetTable, rows: StagedRows, columns: ColumnMapping, keys: ColumnMapping
) -> RowCounts:
    with table.load_temporary(columns, rows.iter_frames(), keys) as staged:
        validate_unique_keys(table, staged, keys)
        is_match = build_key_match(table, staged, keys)
        table.connection.execute(sa.update(staged.clause).where(is_match).values({staged.flag: 1}))
        updated_columns = {name: column for name, column in columns.items() if name not in keys}
        values = {
            table.get_expression(column): staged.columns[name]
            for name, column in updated_columns.items()
        }
        updated_count = 0
        if values and table.has_rows():
            table.validate_change(updated_columns)
            is_unchanged = table.backend.build_row_equality(list(values), list(values.values()))
            updated_count = table.update_rows(values, is_match, ~is_unchanged)
        new_rows = sa.select(*staged.columns.values()).where(staged.flag == 0)
        inserted_count = table.insert_query(columns, new_rows.order_by(staged.row_index))
    return RowCounts(inserted=inserted_count, updated=updated_count)


def _replace_rows(
    table: TargetTable,
    rows: StagedRows,
    columns: ColumnMapping,
    all_columns: ColumnMapping,
    context: WriteContext,
) -> RowCounts:
    """Delete the rows that the config covers, which may be none, and insert `rows`."""
    output = table.output
    lost_count = None
    if isinstance(output.replace, tuple):
        keys = table.select_keys("replace", output.replace, all_columns)
        with table.load_temporary(keys, rows.iter_frames(), keys) as staged:
            _validate_no_null_keys(table, staged, keys)
            table_keys = sa.tuple_(*map(table.get_expression, keys.values()))
            is_covered = table_keys.in_(sa.select(*staged.columns.values()))
            should_merge = _find_erased_column(table, columns, is_covered) and not (
                _find_duplicate_keys(table, staged, keys) or keys.keys() - columns.keys()
            )
            if not should_merge:
                lost_count = _count_lost_rows(table, staged, keys, is_covered)
                deleted_count = _delete_covered_rows(table, columns, is_covered, context)
        if should_merge:
            # With one row per key, an update has the effect of a replacement and erases nothing.
            return _merge_rows(table, rows, columns, keys)
    else:
        deleted_count = _delete_covered_rows(table, columns, table.replace_condition, context)
    kept_count = table.count_rows(table.replace_condition) if output.replace_where else 0
    row_count = table.insert_frames(columns, rows.iter_frames())
    if output.replace_where:
        matching_count = table.count_rows(table.replace_condition) - kept_count
        if matching_count < row_count:
            raise DataError(
                f"{row_count - matching_count:,} of the {row_count:,} rows for "
                f"{output.display_name} do not meet `replace_where`, so a rerun would add them "
                "again. Nothing was changed. Widen the condition, or narrow the input."
            )
    lost_count = deleted_count - row_count if lost_count is None else lost_count
    validate_row_loss(table, context, lost_count, deleted_count)
    return RowCounts(inserted=row_count, deleted=deleted_count)


def _delete_covered_rows(
    table: TargetTable, columns: ColumnMapping, is_covered: _Condition, context: WriteContext
) -> int:
    conditions = [is_covered]
    if context.is_in_place:
        # The fills and dropped rows of earlier runs are permanent, so their log entries stay.
        if context.role != "cells":
            return 0
        conditions.append(table.get_expression(columns["method"]).is_(None))
    elif not (table.output.replace or table.output.replace_where):
        return 0
    if not table.has_rows(*conditions):
        return 0
    if name := _find_erased_column(table, columns, *conditions):
        raise DataError(
            f"Replacing rows of {table.output.display_name} would erase its column {name!r}, "
            "which the input lacks. Nothing was changed. To keep the column, use `merge` with a "
            "unique key. To reset it to its default, list it in `reset_columns`."
        )
    return table.delete_rows(*conditions)


def _find_erased_column(
    table: TargetTable, columns: ColumnMapping, *conditions: _Condition
) -> str | None:
    """Return a column that is not written, but has a value in a row that meets `conditions`."""
    reset_columns = table.match_columns(table.output.reset_columns, "Correct `reset_columns`.")
    exempt_names = {column["name"] for column in (*columns.values(), *reset_columns.values())}
    for column in table.columns:
        if column["name"] not in exempt_names and not column.get("computed"):
            has_value = table.get_expression(column).is_not(None)
            if table.has_rows(has_value, *conditions):
                return column["name"]
    return None


def _count_lost_rows(
    table: TargetTable, staged: TemporaryTable, keys: ColumnMapping, is_covered: Expression
) -> int:
    """Sum the decrease in rows over the keys, so that a key that grows cannot hide a loss."""

    def count_extra_rows(columns: list[Expression], *conditions: Expression) -> Counter[object]:
        # Each covered key keeps one row, so unique keys need not be fetched.
        query = sa.select(sa.func.count(), *columns).where(*conditions).group_by(*columns)
        groups = table.connection.execute(query.having(sa.func.count() > 1))
        return Counter({tuple(key): row_count - 1 for row_count, *key in groups})

    old_counts = count_extra_rows(list(map(table.get_expression, keys.values())), is_covered)
    return (old_counts - count_extra_rows(list(staged.columns.values()))).total()


def _validate_no_null_keys(table: TargetTable, staged: TemporaryTable, keys: ColumnMapping) -> None:
    for key in keys:
        if table.connection.scalar(sa.select(1).where(staged.columns[key].is_(None)).limit(1)):
            raise DataError(
                f"{key!r} has nulls, so it cannot identify rows of {table.output.display_name}. "
                "Nothing was changed. List columns without nulls in `merge` or `replace`."
            )


def _find_duplicate_keys(
    table: TargetTable, staged: TemporaryTable, keys: ColumnMapping
) -> str | None:
    """Return "the input" or the name of the table, if a staged key occurs twice in it."""
    duplicates = sa.select(1).select_from(staged.clause).having(sa.func.count() > 1).limit(1)
    if table.connection.scalar(duplicates.group_by(*(staged.columns[key] for key in keys))):
        return "the input"
    matches = duplicates.where(build_key_match(table, staged, keys)).group_by(staged.row_index)
    return table.output.display_name if table.connection.scalar(matches) else None

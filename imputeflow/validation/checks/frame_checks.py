"""Validation of a frame: its column names, each column, multi-column checks and the index."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from imputeflow.errors import DataError
from imputeflow.frames.adapter import (
    DataFrame,
    FrameAdapter,
    adapt_frame,
    validate_unique_column_names,
)
from imputeflow.frames.sql_predicates import SqlPredicate, parse_predicate
from imputeflow.validation.checks.column_checks import check_column
from imputeflow.validation.checks.custom_checks import CustomCheckInput, run_custom_check
from imputeflow.validation.checks.failures import MAX_EXAMPLE_ROWS, FailureCollector
from imputeflow.validation.checks.non_null_values import NonNullValues
from imputeflow.validation.spec import SQL_CHECKS_KEY_PATH, ColumnSpec, DtypeSpec, TableSpec


def check_frame(
    spec: TableSpec, frame: DataFrame, indicator_names: Sequence[str], collector: FailureCollector
) -> None:
    """Add all failures of `frame` to `collector`. Missing values fail only in the output."""
    column_keys = _get_column_keys(frame)
    if isinstance(frame, pl.DataFrame) and spec.index:
        # polars has no index, so a named level is checked as an optional column.
        levels = [level.model_copy(update={"required": False}) for level in spec.index]
        spec = spec.model_copy(update={"columns": (*levels, *spec.columns), "index": ()})
    _check_column_names(spec, list(column_keys), indicator_names, collector)
    _check_columns(spec, frame, column_keys, indicator_names, collector)
    for names in spec.unique_together:
        key_columns = {
            name: NonNullValues.from_column(frame[column_keys[name]])
            for name in names
            if name in column_keys
        }
        _check_unique_together(key_columns, collector)
    for sql in spec.sql_checks:
        predicate = parse_predicate(sql, SQL_CHECKS_KEY_PATH)
        _check_sql_predicate(predicate, adapt_frame(frame), indicator_names, collector)
    if isinstance(frame, pd.DataFrame):
        _check_index(frame, spec.index, collector)


def _get_column_keys(frame: DataFrame) -> dict[str, Any]:
    """Map each column name to its key in `frame`, which in pandas can be any hashable."""
    if not isinstance(frame, pd.DataFrame | pl.DataFrame):
        raise DataError(f"Expected a pandas or polars DataFrame, got {type(frame).__name__}.")
    keys = list(frame.columns)
    names = [str(key) for key in keys]
    validate_unique_column_names(names)
    return dict(zip(names, keys, strict=True))


def _check_column_names(
    spec: TableSpec,
    names: Sequence[str],
    indicator_names: Sequence[str],
    collector: FailureCollector,
) -> None:
    """Run the `required`, `strict` and `ordered` checks."""
    indices_by_name = {name: index for index, name in enumerate(names)}
    declared_names = dict.fromkeys(
        name
        for column_spec in spec.columns
        for name in column_spec.match_columns(indices_by_name, indicator_names)
    )
    undeclared_names = [
        name for name in names if name not in declared_names and name not in indicator_names
    ]
    output_names = indices_by_name if collector.is_output else {*names, *indicator_names}
    for column_spec in spec.columns:
        if column_spec.required and not column_spec.match_columns(output_names, indicator_names):
            detail = _describe_absent_column(column_spec, undeclared_names)
            collector.add_failure(column_spec.name, "required", detail=detail)
    if spec.strict:
        for name in undeclared_names:
            detail = "The column is not in the schema. Drop it, or add it to the schema."
            collector.add_failure(name, "strict", detail=detail)
    if spec.ordered:
        for previous_name, name in pairwise(declared_names):
            if indices_by_name[name] < indices_by_name[previous_name]:
                detail = f"The schema requires this column to follow {previous_name!r}."
                collector.add_failure(name, "ordered", detail=detail)


def _describe_absent_column(spec: ColumnSpec, candidate_names: Sequence[str]) -> str:
    detail = "No column matches this pattern." if spec.regex else "The column is missing."
    if matches := get_close_matches(str(spec.name), candidate_names, n=1):
        detail += f" Did you mean {matches[0]!r}?"
    return detail


def _check_columns(
    spec: TableSpec,
    frame: DataFrame,
    column_keys: Mapping[str, Any],
    indicator_names: Sequence[str],
    collector: FailureCollector,
) -> None:
    """Run the built-in checks of each column, then the custom checks."""
    column_specs = list(spec.iter_column_specs(column_keys, indicator_names))
    typed_columns: dict[str, tuple[DtypeSpec, NonNullValues]] = {}
    mistyped_names = set()
    for name, column_spec in column_specs:
        column = NonNullValues.from_column(frame[column_keys[name]])
        converted = check_column(name, column, column_spec, collector)
        if len(converted.values) < len(column.values):
            mistyped_names.add(name)
        elif spec.has_custom_code and column_spec.dtype.family != "any":
            typed_columns[name] = column_spec.dtype, converted
    if not spec.has_custom_code:
        return

    # Custom checks receive only the indicator columns that the schema declares.
    declared_indicators = {
        name
        for column_spec in spec.columns
        for name in column_spec.match_columns(indicator_names, indicator_names)
    }
    visible_keys = {
        name: key
        for name, key in column_keys.items()
        if name in declared_indicators or name not in indicator_names
    }
    check_input = CustomCheckInput(frame, visible_keys, typed_columns)
    for name, column_spec in column_specs:
        if name not in mistyped_names:
            for custom_check in column_spec.custom_checks:
                run_custom_check(custom_check, name, check_input, collector)
    # A frame-level check may read the declared indicators, so it runs only once they exist.
    if collector.is_output or declared_indicators <= visible_keys.keys():
        for custom_check in spec.custom_checks:
            run_custom_check(custom_check, None, check_input, collector)


def _check_sql_predicate(
    predicate: SqlPredicate,
    adapter: FrameAdapter,
    indicator_names: Sequence[str],
    collector: FailureCollector,
) -> None:
    """Check a condition. As in a SQL CHECK constraint, a row whose result is unknown passes."""
    if not collector.is_output and set(predicate.column_names) & set(indicator_names):
        return
    failing_indices = np.flatnonzero(predicate.evaluate_within_rounding(adapter) == 0)
    failing_rows = adapter.to_polars(predicate.column_names).fill_nan(None)[failing_indices]
    if not collector.is_output:
        # Imputation can still fix a row that has a missing value.
        is_complete = failing_rows.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        failing_indices = failing_indices[is_complete.to_numpy()]
        failing_rows = failing_rows.filter(is_complete)
    examples = (", ".join(map(str, row)) for row in failing_rows.head(MAX_EXAMPLE_ROWS).rows())
    collector.add_failure(None, predicate.sql, failing_indices, examples)


def _check_unique_together(
    columns: Mapping[str, NonNullValues], collector: FailureCollector
) -> None:
    """Check that a composite key is unique among the rows in which it is complete."""
    if not columns:
        return
    complete_mask = np.logical_and.reduce([column.non_null_mask for column in columns.values()])
    keys = pd.DataFrame(
        {
            name: column.values[complete_mask[column.non_null_mask]]
            for name, column in columns.items()
        }
    )
    duplicate_mask = keys.duplicated(keep=False).to_numpy()
    examples = keys[duplicate_mask].head(MAX_EXAMPLE_ROWS).itertuples(index=False, name=None)
    duplicate_rows = np.flatnonzero(complete_mask)[duplicate_mask]
    collector.add_failure(None, f"unique({', '.join(columns)})", duplicate_rows, examples)


def _check_index(
    frame: pd.DataFrame, specs: Sequence[ColumnSpec], collector: FailureCollector
) -> None:
    """Check the index levels. Named specs are matched by name, and unnamed ones by position."""
    level_names = [str(name) for name in frame.index.names]
    for level, spec in enumerate(specs):
        name = spec.name or "index"
        exists = level < len(level_names) if spec.name is None else spec.name in level_names
        if not exists:
            collector.add_failure(name, "required", detail="The index has no such level.")
            continue
        if spec.name is not None:
            level = level_names.index(spec.name)
        values = frame.index.get_level_values(level)
        check_column(name, NonNullValues.from_column(values), spec, collector)
        for custom_check in spec.custom_checks:
            check_input = CustomCheckInput(pd.DataFrame({name: values}), {name: name}, {})
            run_custom_check(custom_check, name, check_input, collector)

"""Conversion of pandera's column and schema options, shared by the object and YAML loaders.

Options that repair data (`default`, `drop_invalid_rows`, `add_missing_columns`, parsers and
`strict="filter"`) are not applied. They would repair only the validated copy and not the user's
frame, so data that needs such a repair fails validation.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from imputeflow.validation.loaders.dtype_names import parse_dtype, parse_enum_categories
from imputeflow.validation.loaders.rule_builders import convert_temporal_arguments, normalize_regex
from imputeflow.validation.spec import ColumnSpec, CustomCheck, TableSpec, ValidationRule

_Checks = Sequence[ValidationRule | CustomCheck]


class _ColumnOptions(Protocol):
    """A pandera `Column` or `Index`, or its YAML equivalent."""

    @property
    def dtype(self) -> object: ...
    @property
    def coerce(self) -> bool: ...
    @property
    def nullable(self) -> bool: ...
    @property
    def unique(self) -> bool: ...


class _SchemaOptions(Protocol):
    """A pandera `DataFrameSchema`, or its YAML equivalent."""

    @property
    def dtype(self) -> object: ...
    @property
    def coerce(self) -> bool: ...
    @property
    def strict(self) -> bool | str: ...
    @property
    def ordered(self) -> bool: ...
    @property
    def unique(self) -> object: ...


def build_column_spec(
    name: object,
    column: _ColumnOptions,
    schema: _SchemaOptions,
    checks: _Checks,
    *,
    match_full_name: bool = False,
) -> ColumnSpec:
    """Build the spec of a column or index level.

    If `match_full_name` is true, a regex `name` must match the entire column name, as in pandera's
    polars backend. Otherwise it must match a prefix.
    """
    is_regex = getattr(column, "regex", False)  # An index level has no `regex` or `required`.
    if is_regex:
        name = normalize_regex(name)
        if match_full_name and not name.endswith("$"):
            name = f"(?:{name})$"
    return _build_typed_spec(
        column.dtype,
        checks,
        name=None if name is None else str(name),
        regex=is_regex,
        coerce=column.coerce or schema.coerce,
        nullable=column.nullable,
        unique=column.unique,
        required=getattr(column, "required", True),
    )


def build_table_spec(
    schema: _SchemaOptions,
    columns: Sequence[ColumnSpec],
    index: Sequence[ColumnSpec],
    checks: _Checks,
    *,
    has_parsers: bool = False,
) -> TableSpec:
    """Build the spec of a table. `checks` are its frame-level checks."""
    rules, custom_checks = _split_checks(checks)
    shared_column_spec = None
    if rules or schema.dtype is not None:
        # Only a frame-level dtype without declared columns makes the columns non-nullable.
        nullable = bool(columns) or schema.dtype is None
        shared_column_spec = _build_typed_spec(
            schema.dtype, rules, coerce=schema.coerce, nullable=nullable
        )
    has_column_custom_checks = any(spec.custom_checks for spec in (*columns, *index))
    return TableSpec(
        columns=tuple(columns),
        shared_column_spec=shared_column_spec,
        index=tuple(index),
        strict=bool(schema.strict),
        ordered=schema.ordered,
        unique_together=_normalize_composite_keys(schema.unique),
        custom_checks=custom_checks,
        has_custom_code=has_parsers or bool(custom_checks) or has_column_custom_checks,
    )


def _build_typed_spec(declared_dtype: object, checks: _Checks, **fields: Any) -> ColumnSpec:
    """Build a `ColumnSpec`. The categories of a categorical dtype become an `isin` rule."""
    dtype_name = "any" if declared_dtype is None else str(declared_dtype)
    dtype = parse_dtype(dtype_name)
    rules, custom_checks = _split_checks(checks)
    categories = getattr(declared_dtype, "categories", None)
    if not isinstance(categories, Iterable):
        categories = parse_enum_categories(dtype_name)
    if categories is not None:
        rules = (ValidationRule(name="isin", args=tuple(categories)), *rules)
    rules = convert_temporal_arguments(rules, dtype)
    return ColumnSpec(dtype=dtype, rules=rules, custom_checks=custom_checks, **fields)


def _split_checks(checks: _Checks) -> tuple[tuple[ValidationRule, ...], tuple[CustomCheck, ...]]:
    rules = tuple(check for check in checks if isinstance(check, ValidationRule))
    custom_checks = tuple(check for check in checks if isinstance(check, CustomCheck))
    return rules, custom_checks


def _normalize_composite_keys(unique: Any) -> tuple[tuple[str, ...], ...]:
    """Normalize pandera's `unique`: a column name, a list of names, or a list of such lists."""
    if not unique:
        return ()
    if isinstance(unique, str):
        return ((unique,),)
    keys = unique if all(isinstance(key, list) for key in unique) else [unique]
    return tuple(tuple(map(str, key)) for key in keys)

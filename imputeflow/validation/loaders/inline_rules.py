"""Loader of the inline schema rules of a config."""

from imputeflow.config.schema_rules import ColumnRules, SchemaRules
from imputeflow.frames.sql_predicates import parse_predicate
from imputeflow.validation.loaders.dtype_names import parse_dtype
from imputeflow.validation.loaders.rule_builders import convert_temporal_arguments
from imputeflow.validation.spec import SQL_CHECKS_KEY_PATH, ColumnSpec, TableSpec, ValidationRule


def load_inline_rules(schema: SchemaRules) -> TableSpec:
    """Convert inline rules to a `TableSpec`. Raise `ConfigError` if a SQL check is invalid."""
    columns = tuple(_convert_column(name, column) for name, column in schema.columns.items())
    for sql in schema.checks:
        parse_predicate(sql, SQL_CHECKS_KEY_PATH)  # Report syntax errors before any data is read.
    return TableSpec(columns=columns, strict=schema.strict, sql_checks=schema.checks)


def _convert_column(name: str, column: ColumnRules) -> ColumnSpec:
    rules = []
    if column.min is not None:
        rules.append(ValidationRule(name="greater_than_or_equal_to", args=(column.min,)))
    if column.max is not None:
        rules.append(ValidationRule(name="less_than_or_equal_to", args=(column.max,)))
    if column.allowed:
        rules.append(ValidationRule(name="isin", args=column.allowed))
    if column.forbidden:
        rules.append(ValidationRule(name="notin", args=column.forbidden))
    if column.pattern is not None:
        rules.append(ValidationRule(name="str_fullmatch", args=(column.pattern,)))
    dtype = parse_dtype(column.type or "any")
    return ColumnSpec(
        name=name,
        dtype=dtype,
        nullable=column.nullable,
        unique=column.unique,
        required=column.required,
        rules=convert_temporal_arguments(rules, dtype),
    )

"""Read-only loader of pandera `DataFrameSchema` objects and `DataFrameModel` classes."""

from contextlib import suppress
from typing import Any

from pandera.api.checks import Check
from pandera.api.dataframe.container import DataFrameSchema
from pandera.api.dataframe.model import DataFrameModel
from pandera.api.function_dispatch import Dispatcher
from pandera.errors import SchemaInitError

from imputeflow.errors import ConfigError
from imputeflow.validation.loaders.rule_builders import PARAMETERS_BY_CHECK, build_rule
from imputeflow.validation.loaders.spec_builders import build_column_spec, build_table_spec
from imputeflow.validation.spec import (
    ColumnSpec,
    CustomCheck,
    FrameLibrary,
    TableSpec,
    ValidationRule,
)


def load_pandera_schema(source: object) -> TableSpec:
    """Convert a pandera schema or model class. Raise `ConfigError` if it is unsupported."""
    schema = _resolve_schema(source)
    library = _get_frame_library(schema)
    levels = [] if schema.index is None else getattr(schema.index, "indexes", [schema.index])
    columns = [
        _convert_column(name, column, schema, library) for name, column in schema.columns.items()
    ]
    index = [_convert_column(level.name, level, schema, library) for level in levels]
    has_parsers = any(
        component.parsers or hasattr(component, "parser")
        for component in (schema, *schema.columns.values(), *levels)
    )
    checks = [_convert_check(check, library) for check in schema.checks]
    try:
        return build_table_spec(schema, columns, index, checks, has_parsers=has_parsers)
    except ValueError as error:
        raise ConfigError(f"schema: {error}") from None


def _resolve_schema(source: object) -> DataFrameSchema[Any]:
    if isinstance(source, type) and issubclass(source, DataFrameModel):
        try:
            schema: DataFrameSchema[Any] = source.to_schema()
        except (SchemaInitError, TypeError) as error:
            raise ConfigError(f"schema: pandera cannot build {source.__name__}: {error}") from error
        return schema
    if isinstance(source, DataFrameSchema):
        return source
    raise ConfigError(
        "schema: expected a pandera DataFrameSchema or DataFrameModel class, the path of a pandera "
        f"YAML file, or a mapping of rules, got {type(source).__name__}."
    )


def _get_frame_library(schema: DataFrameSchema[Any]) -> FrameLibrary:
    # Compare module names, because `isinstance` would require importing both backends.
    module_names = {base_class.__module__ for base_class in type(schema).__mro__}
    if "pandera.api.polars.container" in module_names:
        return "polars"
    if "pandera.api.pandas.container" in module_names:
        return "pandas"
    raise ConfigError(
        f"schema: {type(schema).__module__} is not supported. "
        "Build the schema with pandera.pandas or pandera.polars."
    )


def _convert_column(
    name: object, column: Any, schema: DataFrameSchema[Any], library: FrameLibrary
) -> ColumnSpec:
    """Convert a pandera `Column` or `Index` of either backend."""
    checks = [_convert_check(check, library) for check in column.checks]
    try:
        return build_column_spec(name, column, schema, checks, match_full_name=library == "polars")
    except ValueError as error:
        raise ConfigError(f"schema, column {name!r}: {error}") from None


def _convert_check(check: Check, library: FrameLibrary) -> ValidationRule | CustomCheck:
    # Identify a built-in check by its function, because users can set `check.name` freely.
    function: Any = check._check_fn
    is_builtin = isinstance(function, Dispatcher) and function.__name__ in PARAMETERS_BY_CHECK
    if is_builtin and not check.groupby:
        # A check with non-scalar parameters, such as polars expressions, is run by pandera.
        with suppress(ValueError):
            return build_rule(function.__name__, check.statistics or {}, vars(check))
    return CustomCheck(check, library)

"""Loader of pandera YAML schema files.

pandera's loader is not used, because it ignores misspelled keys and parses `NO` as false.
"""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, StrictStr, field_validator, model_validator

from imputeflow.config.base import ColumnName, Settings, make_validation_error, wrap_union_error
from imputeflow.config.yaml_io import read_yaml
from imputeflow.errors import ConfigError
from imputeflow.validation.loaders.dtype_names import parse_dtype, parse_enum_categories
from imputeflow.validation.loaders.pandera_yaml_checks import NestedChecks, PanderaYamlChecks
from imputeflow.validation.loaders.rule_builders import convert_temporal_arguments
from imputeflow.validation.loaders.spec_builders import build_column_spec, build_table_spec
from imputeflow.validation.spec import ColumnSpec, TableSpec


def _validate_dtype_name(text: str) -> str:
    try:
        parse_dtype(text)
        parse_enum_categories(text)
    except ValueError as error:
        raise make_validation_error(str(error)) from None
    return text


_DtypeName = Annotated[StrictStr, AfterValidator(_validate_dtype_name)]
_StrictMode = Annotated[StrictBool | Literal["filter"], wrap_union_error("true, false or filter")]
_UniqueColumns = Annotated[
    ColumnName | list[ColumnName] | list[list[ColumnName]] | None,
    wrap_union_error("a list of columns"),
]


class _PanderaYamlColumn(PanderaYamlChecks):
    dtype: _DtypeName | None = None
    nullable: StrictBool = False
    unique: StrictBool = False
    coerce: StrictBool = False
    required: StrictBool = True
    regex: StrictBool = False
    name: object = None
    # pandera exports these keys. They are accepted and ignored.
    title: object = None
    description: object = None
    metadata: object = None
    default: object = None
    report_duplicates: object = None
    drop_invalid_rows: object = None

    @model_validator(mode="after")
    def _validate_argument_types(self) -> Self:
        dtype = parse_dtype(self.dtype or "any")
        try:
            rules = convert_temporal_arguments(self.rules, dtype)
        except ValueError as error:
            raise make_validation_error(str(error)) from None
        for rule in rules:
            if rule.name.startswith("str_"):
                continue
            for value in rule.args:
                is_string = isinstance(value, str)
                # `in_range` is exempt because its arguments include two boolean flags.
                if dtype.family == "text" and not is_string and rule.name != "in_range":
                    raise make_validation_error(
                        f"{rule.name}: {value!r} is not a string. Put it in quotes."
                    )
                if dtype.family in ("number", "integer", "boolean") and is_string:
                    raise make_validation_error(
                        f"{rule.name}: the string {value!r} is not a valid {self.dtype} value."
                    )
        return self


class _PanderaYamlSchema(Settings):
    schema_type: Literal["dataframe", "polars_dataframe"] | None = None
    columns: dict[ColumnName, _PanderaYamlColumn] = Field(default_factory=dict)
    index: tuple[_PanderaYamlColumn, ...] | None = None
    checks: NestedChecks = ()
    dtype: _DtypeName | None = None
    coerce: StrictBool = False
    strict: _StrictMode = False
    ordered: StrictBool = False
    unique: _UniqueColumns = None
    # pandera exports these keys. They are accepted and ignored.
    api: object = None
    version: object = None
    dataframe_library: object = None
    name: object = None
    title: object = None
    description: object = None
    metadata: object = None
    multiindex: object = None
    report_duplicates: object = None
    unique_column_names: object = None
    add_missing_columns: object = None
    drop_invalid_rows: object = None

    @field_validator("columns", mode="before")
    @classmethod
    def _convert_column_list(cls, columns: object) -> object:
        # pandera exports a list instead of a mapping if a column name is not a string.
        if isinstance(columns, list) and all(
            isinstance(column, dict) and "name" in column for column in columns
        ):
            return {str(_restore_tuple_name(column["name"])): column for column in columns}
        return {} if columns is None else columns


def load_pandera_yaml(path: Path) -> TableSpec:
    """Load a pandera YAML file without importing pandera. Raise `ConfigError` if it is invalid."""
    schema = read_yaml(path).validate_as(_PanderaYamlSchema)
    is_polars = schema.schema_type == "polars_dataframe"

    def convert_column(name: object, column: _PanderaYamlColumn) -> ColumnSpec:
        return build_column_spec(name, column, schema, column.rules, match_full_name=is_polars)

    try:
        columns = [convert_column(name, column) for name, column in schema.columns.items()]
        index = [
            convert_column(_restore_tuple_name(level.name), level) for level in schema.index or ()
        ]
        return build_table_spec(schema, columns, index, schema.checks)
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _restore_tuple_name(name: object) -> object:
    """Convert a list back to the tuple that names a MultiIndex column."""
    return tuple(name) if isinstance(name, list) else name

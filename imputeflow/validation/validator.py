"""`SchemaValidator`, the entry point of this package."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import polars as pl
from pydantic import ValidationError

from imputeflow.arrays import Ints, Mask
from imputeflow.config.base import format_key_path, list_validation_errors
from imputeflow.config.schema_rules import SchemaConstraints, SchemaRules
from imputeflow.errors import ConfigError, ModelFileError
from imputeflow.frames.adapter import DataFrame
from imputeflow.frames.polynomials import Comparison, parse_comparisons
from imputeflow.validation.checks.failures import FailureCollector
from imputeflow.validation.checks.frame_checks import check_frame
from imputeflow.validation.checks.streaming_checks import (
    PartitionStore,
    StreamingValidator,
    remove_cross_row_checks,
)
from imputeflow.validation.constraints import build_column_constraints
from imputeflow.validation.loaders.inline_rules import load_inline_rules
from imputeflow.validation.spec import ColumnSpec, TableSpec


class SchemaValidator:
    """Validates pandas and polars frames against a schema, before and after imputation.

    Parameters
    ----------
    spec : TableSpec
        The loaded schema. Use `from_schema` to create a validator from a user's schema.
    model_class : type, optional
        The pandera `DataFrameModel` from which `spec` is rebuilt on unpickling.
    """

    def __init__(self, spec: TableSpec, model_class: type | None = None) -> None:
        self._spec = spec
        self._model_class = model_class

    @classmethod
    def from_schema(cls, source: object) -> Self:
        """Load a pandera schema or model, the path of a pandera YAML file, or inline rules.

        Raises
        ------
        ConfigError
            If `source` is invalid or of an unsupported type.
        """
        if isinstance(source, cls):
            return source
        if isinstance(source, Mapping):
            source = _parse_inline_rules(source)
        if isinstance(source, SchemaRules):
            return cls(load_inline_rules(source))
        if isinstance(source, str | os.PathLike):
            from imputeflow.validation.loaders.pandera_yaml import load_pandera_yaml

            return cls(load_pandera_yaml(Path(source)))
        # pandera takes over a second to import, and only its schema objects require it.
        from imputeflow.validation.loaders.pandera_objects import load_pandera_schema

        spec = load_pandera_schema(source)
        return cls(spec, source if spec.has_custom_code and isinstance(source, type) else None)

    @classmethod
    def from_dict(cls, data: object) -> Self:
        """Deserialize the result of `to_dict`. No code from `data` is executed."""
        try:
            return cls(TableSpec.model_validate(data))
        except ValidationError as error:
            raise ModelFileError("The saved schema is corrupt. Save the model again.") from error

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as JSON-compatible data, without custom checks and parsers."""
        return self._spec.model_dump(mode="json")

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object]]:
        # A model class pickles by name, whereas the closures that wrap its checks do not pickle.
        if self._model_class:
            return type(self).from_schema, (self._model_class,)
        return type(self), (self._spec,)

    @property
    def is_serializable(self) -> bool:
        """False if the schema has custom checks or parsers, which `to_dict` omits."""
        return not self._spec.has_custom_code

    @property
    def column_names(self) -> list[str]:
        """The columns that the schema names literally rather than by regex."""
        return [column.name for column in self._spec.columns if column.name and not column.regex]

    @property
    def has_cross_row_checks(self) -> bool:
        """Whether a check can pass on every batch and still fail on the whole table."""
        spec = self._spec
        if spec.has_custom_code or spec.unique_together:
            return True
        return any(
            column.unique or any(rule.name == "unique_values_eq" for rule in column.rules)
            for column in filter(None, (*spec.columns, *spec.index, spec.shared_column_spec))
        )

    def get_constraints(self, names: Sequence[str]) -> dict[str, SchemaConstraints]:
        """Return the constraints on imputed values for the `names` that the schema covers."""
        specs_by_name: dict[str, list[ColumnSpec]] = {}
        for name, spec in self._spec.iter_column_specs(dict.fromkeys(names)):
            specs_by_name.setdefault(name, []).append(spec)
        return {name: build_column_constraints(specs) for name, specs in specs_by_name.items()}

    def get_polars_dtypes(self, names: Sequence[str]) -> dict[str, pl.DataType]:
        """Return the dtypes in which to parse a text file, for the `names` that imply one."""
        dtypes: dict[str, pl.DataType] = {}
        for name, spec in self._spec.iter_column_specs(dict.fromkeys(names)):
            dtype = _infer_polars_dtype(spec)
            if dtype is not None:
                dtypes.setdefault(name, dtype)
        return dtypes

    def get_comparisons(self) -> list[Comparison]:
        """Return the arithmetic comparisons among the SQL checks, such as `a + b = c`."""
        return [
            comparison for sql in self._spec.sql_checks for comparison in parse_comparisons(sql)
        ]

    def without_cross_row_checks(self) -> Self:
        """Return a validator for single batches. `StreamingValidator` runs the removed checks."""
        return type(self)(remove_cross_row_checks(self._spec))

    def create_streaming_validator(
        self, row_count: int, spill_store: PartitionStore, *, is_output: bool
    ) -> StreamingValidator:
        """Return a validator for a table of `row_count` rows that is processed in batches."""
        return StreamingValidator(self._spec, row_count, spill_store, is_output=is_output)

    def validate_input(
        self,
        frame: DataFrame,
        indicator_names: Sequence[str] = (),
        row_numbers: Ints | None = None,
    ) -> None:
        """Raise `SchemaError` for the violations that imputation cannot fix.

        Parameters
        ----------
        indicator_names : sequence of str
            The indicator columns that imputation will add.
        row_numbers : ndarray of shape (row_count,), optional
            The number to report for each row. Defaults to its index.
        """
        collector = FailureCollector(is_output=False, row_numbers=row_numbers)
        check_frame(self._spec, frame, indicator_names, collector)
        collector.raise_on_failure()

    def validate_output(
        self,
        frame: DataFrame,
        indicator_names: Sequence[str] = (),
        row_numbers: Ints | None = None,
        not_applicable_masks: Mapping[str, Mask] | None = None,
    ) -> None:
        """Raise `SchemaError` if the imputed `frame` violates the schema.

        Parameters
        ----------
        indicator_names : sequence of str
            The indicator columns that imputation added.
        row_numbers : ndarray of shape (row_count,), optional
            The number to report for each row. Defaults to its index.
        not_applicable_masks : mapping of str to ndarray, optional
            By column, the structurally missing cells, which are exempt from `nullable`.
        """
        collector = FailureCollector(
            is_output=True, row_numbers=row_numbers, not_applicable_masks=not_applicable_masks
        )
        check_frame(self._spec, frame, indicator_names, collector)
        collector.raise_on_failure()


def _parse_inline_rules(rules: Mapping[object, object]) -> SchemaRules:
    try:
        return SchemaRules.model_validate(rules)
    except ValidationError as error:
        lines = [
            f"{format_key_path(('schema', *key_path))}: {message}"
            for key_path, message in list_validation_errors(error)
        ]
        raise ConfigError("\n".join(lines)) from None


def _infer_polars_dtype(spec: ColumnSpec) -> pl.DataType | None:
    """Return the dtype in which to parse the column, or None if `spec` implies none."""
    dtype = spec.dtype
    match dtype.family:
        case "integer":
            prefix = "Int" if dtype.signed else "UInt"
            dtype_class: type[pl.DataType] = getattr(pl, f"{prefix}{dtype.bit_width}")
            return dtype_class()
        case "number":
            return pl.Float32() if dtype.bit_width == 32 else pl.Float64()
        case "boolean":
            return pl.Boolean()
        case "text":
            return pl.String()
        case "date":
            return pl.Date()
        case "datetime":
            return pl.Datetime("us", dtype.time_zone)
        case "time":
            return pl.Time()
        case "any" | "category":
            # Not Enum: an invalid category must fail validation rather than parsing.
            return pl.String() if _implies_strings(spec) else None
        case _:
            return None


def _implies_strings(spec: ColumnSpec) -> bool:
    allowed_values = [value for rule in spec.rules if rule.name == "isin" for value in rule.args]
    if allowed_values:
        return all(isinstance(value, str) for value in allowed_values)
    has_string_rule = any(rule.name.startswith("str_") for rule in spec.rules)
    return has_string_rule or spec.dtype.family == "category"

"""The library-independent representation of a schema, which every loader produces.

The field names of these models are part of the model file format.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, InstanceOf

from imputeflow.validation.scalars import SerializableScalar

FrameLibrary = Literal["pandas", "polars"]
DtypeFamily = Literal[
    "any",
    "number",
    "integer",
    "boolean",
    "text",
    "category",
    "date",
    "datetime",
    "duration",
    "time",
    "binary",
    "list",
    "struct",
    "period",
    "interval",
    "complex",
]
RuleName = Literal[
    "equal_to",
    "not_equal_to",
    "greater_than",
    "greater_than_or_equal_to",
    "less_than",
    "less_than_or_equal_to",
    "in_range",
    "isin",
    "notin",
    "unique_values_eq",
    "str_matches",
    "str_fullmatch",
    "str_contains",
    "str_startswith",
    "str_endswith",
    "str_length",
]
"""The names of pandera's built-in checks, plus `str_fullmatch` for the inline `pattern` rule."""

SQL_CHECKS_KEY_PATH = "schema.checks"
"""The config key that errors in `TableSpec.sql_checks` are reported under."""


class _SpecModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class DtypeSpec(_SpecModel):
    """A declared dtype, reduced to the properties that pandas and polars have in common."""

    family: DtypeFamily = "any"
    bit_width: Literal[8, 16, 32, 64, 128] = 64
    signed: bool = True
    time_zone: str | None = None

    @property
    def integer_range(self) -> tuple[int, int]:
        """The inclusive minimum and maximum of an integer dtype."""
        minimum = -(2 ** (self.bit_width - 1)) if self.signed else 0
        return minimum, minimum + 2**self.bit_width - 1


class ValidationRule(_SpecModel):
    """A built-in check and its arguments."""

    name: RuleName
    args: tuple[SerializableScalar, ...]
    """The positional arguments. For `isin`, `notin` and `unique_values_eq`, the listed values."""
    warn_only: bool = False
    """Whether a violation emits a warning instead of failing validation."""
    rejects_missing: bool = False
    """Whether a missing value violates the rule, as with pandera's `ignore_na=False`."""
    error_message: str | None = None
    """The custom error message from the schema."""


@dataclass(frozen=True)
class CustomCheck:
    """A pandera check that runs user code, and the frame library that the code expects."""

    check: Any
    """A `pandera.Check`. Not annotated as one, because pydantic would need to import pandera."""
    library: FrameLibrary


class ColumnSpec(_SpecModel):
    """The requirements for a column, for the columns that match a regex, or for an index level."""

    name: str | None = None
    """None for an unnamed index level and for `TableSpec.shared_column_spec`."""
    regex: bool = False
    dtype: DtypeSpec = Field(default_factory=DtypeSpec)
    coerce: bool = False
    nullable: bool = False
    unique: bool = False
    required: bool = True
    rules: tuple[ValidationRule, ...] = ()
    custom_checks: tuple[InstanceOf[CustomCheck], ...] = Field(default=(), exclude=True)

    @property
    def allows_missing(self) -> bool:
        """Whether missing values may remain after imputation."""
        return self.nullable and not any(
            rule.rejects_missing and not rule.warn_only for rule in self.rules
        )

    def match_columns(
        self, names: Collection[str], indicator_names: Collection[str] = ()
    ) -> list[str]:
        """Return the `names` that this spec applies to."""
        if self.name is None:
            return []
        if not self.regex:
            return [self.name] if self.name in names else []
        # A pattern such as `x.*` is meant for x1, not for the indicator column x1_imputed.
        excluded_names = () if self.dtype.family == "boolean" else indicator_names
        return [name for name in names if re.match(self.name, name) and name not in excluded_names]


class TableSpec(_SpecModel):
    """The requirements for a table."""

    columns: tuple[ColumnSpec, ...] = ()
    shared_column_spec: ColumnSpec | None = None
    """The frame-level dtype and built-in checks, which apply to every column."""
    index: tuple[ColumnSpec, ...] = ()
    strict: bool = False
    ordered: bool = False
    sql_checks: tuple[str, ...] = ()
    """SQL conditions that every row must satisfy."""
    unique_together: tuple[tuple[str, ...], ...] = ()
    """Composite keys: groups of columns whose combined values must be unique."""
    custom_checks: tuple[InstanceOf[CustomCheck], ...] = Field(default=(), exclude=True)
    has_custom_code: bool = False
    """Whether the source schema has custom checks or parsers, which are not serialized."""

    def iter_column_specs(
        self, names: Collection[str], indicator_names: Collection[str] = ()
    ) -> Iterator[tuple[str, ColumnSpec]]:
        """Yield `(name, spec)` for each spec that applies to each of `names`."""
        for column_spec in self.columns:
            for name in column_spec.match_columns(names, indicator_names):
                yield name, column_spec
        if self.shared_column_spec is not None:
            for name in names:
                if name not in indicator_names:
                    yield name, self.shared_column_spec

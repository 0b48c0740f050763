"""Inline schema rules, an alternative to a pandera schema, and the constraints a schema implies."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, Self

from pydantic import Field, StrictBool, StrictStr, field_validator, model_validator

from imputeflow.config.base import (
    ColumnName,
    ScalarValue,
    Settings,
    SqlExpression,
    make_validation_error,
)

# Column types whose rules take values of a broader type, such as `min: 0.5` for an integer.
_BROADER_VALUE_TYPES = {"integer": "number", "datetime": "date"}


class ColumnRules(Settings):
    """Rules that one column of the imputed table must satisfy."""

    type: Literal["number", "integer", "boolean", "text", "date", "datetime"] | None = None
    """Logical type of the values, independent of the dtype."""
    min: ScalarValue | None = None
    """Inclusive lower bound: a number or a date."""
    max: ScalarValue | None = None
    """Inclusive upper bound: a number or a date."""
    allowed: tuple[ScalarValue, ...] | None = Field(default=None, min_length=1)
    """The only values that may occur."""
    forbidden: tuple[ScalarValue, ...] = ()
    """Values that must not occur."""
    pattern: StrictStr | None = None
    """A regular expression that each value must match in full."""
    nullable: StrictBool = False
    """Whether missing values may remain after imputation. The input may always have them."""
    unique: StrictBool = False
    """Whether values must be unique. Missing values are ignored."""
    required: StrictBool = True
    """Whether the column must exist."""

    @field_validator("min", "max")
    @classmethod
    def _validate_bound_type(cls, bound: ScalarValue | None) -> ScalarValue | None:
        if bound is None or _get_value_type(bound) in ("number", "date"):
            return bound
        raise make_validation_error(
            f"expected a number or a date, got {bound!r}. Write it without quotes."
        )

    @field_validator("pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise make_validation_error(
                f"{pattern!r} is not a regular expression: {error}."
            ) from None
        return pattern

    @model_validator(mode="after")
    def _validate_value_types(self) -> Self:
        if self.type is None:
            return self
        expected_type = _BROADER_VALUE_TYPES.get(self.type, self.type)
        for value in (self.min, self.max, self.pattern, *(self.allowed or ()), *self.forbidden):
            if value is not None and _get_value_type(value) != expected_type:
                hint = "Put it in quotes" if self.type == "text" else "Remove it"
                raise make_validation_error(
                    f"{value!r} does not apply to type {self.type}. {hint}, or change the type."
                )
        return self

    @model_validator(mode="after")
    def _validate_bound_order(self) -> Self:
        if self.min is None or self.max is None:
            return self
        if _get_value_type(self.min) != _get_value_type(self.max):
            raise make_validation_error(
                f"min {self.min} and max {self.max} must have the same type."
            )
        if _get_sort_key(self.min) > _get_sort_key(self.max):
            raise make_validation_error(
                f"min {self.min} is greater than max {self.max}. Swap them."
            )
        return self


class SchemaRules(Settings):
    """Rules that the imputed table must satisfy."""

    columns: dict[ColumnName, ColumnRules] = Field(default_factory=dict)
    """Rules by column name."""
    checks: tuple[SqlExpression, ...] = ()
    """Cross-column SQL conditions that every row must satisfy, such as `start <= finish`."""
    strict: StrictBool = False
    """Reject columns that are not listed in `columns`."""


@dataclass(frozen=True)
class SchemaConstraints:
    """The constraints that a schema declares for one column, independent of pandera.

    Bounds and values are Python scalars: int, float, str, bool, date or datetime.
    """

    kind: Literal["number", "integer", "boolean", "label", "date"] | None = None
    """Column kind implied by the declared dtype. String and categorical dtypes give `label`."""
    min: object = None
    max: object = None
    is_min_exclusive: bool = False
    is_max_exclusive: bool = False
    allowed: tuple[object, ...] | None = None
    forbidden: tuple[object, ...] = ()
    nullable: bool = True
    unique: bool = False


def _get_value_type(value: ScalarValue) -> Literal["boolean", "number", "date", "text"]:
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "number"
    return "date" if isinstance(value, date) else "text"


def _get_sort_key(bound: ScalarValue) -> Any:
    # A date and a datetime cannot be compared, but their ISO 8601 strings can.
    return bound.isoformat() if isinstance(bound, date) else bound

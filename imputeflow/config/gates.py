"""Settings of quality gates: thresholds that a run must meet before its output is published."""

from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from imputeflow.config.base import ColumnName, FiniteNumber, Settings, make_validation_error

_GATES_BOUNDED_BY_ONE = (
    "max_missing",
    "max_fallback",
    "max_out_of_support",
    "max_drift",
    "min_skill",
    "min_r2",
)


class GateThresholds(Settings):
    """The thresholds of one gate. A number is shorthand for `fail`."""

    warn: FiniteNumber | None = None
    """Beyond this threshold, the run emits a warning and still publishes its output."""
    fail: FiniteNumber | None = None
    """Beyond this threshold, the run publishes no data and exits with status 1."""

    @model_validator(mode="after")
    def _require_threshold(self) -> Self:
        if self.warn is None and self.fail is None:
            raise make_validation_error("set `warn`, `fail` or both.")
        return self


def _expand_number_shorthand(value: object) -> object:
    if isinstance(value, str | bool | list):
        raise make_validation_error(
            f"expected a number, or thresholds such as {{warn: 0.2}}, got {value!r}."
        )
    return {"fail": value} if isinstance(value, int | float) else value


OptionalGateThresholds = Annotated[
    GateThresholds | None,
    BeforeValidator(_expand_number_shorthand, json_schema_input_type=GateThresholds | float | None),
]


class ColumnGatesConfig(Settings):
    """The gates of one column. Each overrides the job-level gate of that name; null disables it."""

    max_missing: OptionalGateThresholds = None
    """Maximum fraction of a column's values that are missing, from 0 to 1."""
    min_skill: OptionalGateThresholds = None
    """Minimum relative error reduction over mean or mode imputation. 0 means no improvement."""
    max_rmse: OptionalGateThresholds = None
    """Maximum root mean squared error on held-out cells, in the column's unit."""
    max_mae: OptionalGateThresholds = None
    """Maximum mean absolute error on held-out cells, in the column's unit."""
    min_r2: OptionalGateThresholds = None
    """Minimum R² on held-out cells."""
    max_fallback: OptionalGateThresholds = None
    """Maximum fraction of a column's imputed values that come from a fallback, from 0 to 1."""
    max_out_of_support: OptionalGateThresholds = None
    """Maximum fraction of a column's imputed values that rest on an unseen label or on a value far
    outside the fitted range, from 0 to 1."""
    max_drift: OptionalGateThresholds = None
    """Maximum distance between the observed and the training distribution, from 0 to 1."""

    @field_validator("*")
    @classmethod
    def _validate_gate(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, GateThresholds):
            _validate_thresholds(info.field_name or "", value)
        return value

    @model_serializer(mode="wrap")
    def _omit_unset_gates(self, handler: SerializerFunctionWrapHandler) -> dict[str, object]:
        """Omit unset gates, because an explicit null would disable the job-level gate on reload."""
        return {name: gate for name, gate in handler(self).items() if name in self.model_fields_set}


class GatesConfig(ColumnGatesConfig):
    """Quality thresholds that every column must meet."""

    columns: dict[ColumnName, ColumnGatesConfig] = Field(default_factory=dict)
    """Per-column overrides."""


def _validate_thresholds(gate_name: str, thresholds: GateThresholds) -> None:
    """Check that the thresholds are in the metric's range, and that `warn` triggers first."""
    is_lower_bound = gate_name.startswith("min_")
    warn, fail = thresholds.warn, thresholds.fail
    for threshold in (warn, fail):
        if threshold is None:
            continue
        if threshold > 1 and gate_name in _GATES_BOUNDED_BY_ONE:
            raise make_validation_error(
                f"should be at most 1, got {threshold:g}. Write 40% as 0.4."
            )
        if threshold < 0 and not is_lower_bound:
            raise make_validation_error(f"should be at least 0, got {threshold:g}.")
    if warn is None or fail is None:
        return
    fails_first = warn < fail if is_lower_bound else warn > fail
    if fails_first:
        raise make_validation_error(f"fail={fail:g} is stricter than warn={warn:g}. Swap them.")

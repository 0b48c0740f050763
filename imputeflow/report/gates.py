"""Evaluates quality gates: per-column thresholds on missingness, scores, fallbacks and drift."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from imputeflow.config.gates import ColumnGatesConfig, GatesConfig, GateThresholds
from imputeflow.errors import ConfigError, ImputeflowError, format_suggestion
from imputeflow.report.formatting import format_count
from imputeflow.report.gate_formatting import (
    METRIC_NAME_BY_GATE,
    describe_violation,
    format_gate_value,
    is_lower_bound,
)
from imputeflow.report.models import Report
from imputeflow.report.records import ColumnReport, GateOutcome, GateResult

_REGRESSION_GATES = ("max_rmse", "max_mae", "min_r2")
_FILL_FRACTION_GATES = ("max_fallback", "max_out_of_support")
_MAX_LISTED_FAILURES = 20


class GateError(ImputeflowError):
    """A job failed a quality gate, so its output was not published.

    Attributes
    ----------
    report : Report or None
        The complete report of the run, with the result of every gate.
    """

    exit_code = 1

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class _GateMeasurement(NamedTuple):
    value: float | None
    """None if it cannot be measured, which is a violation unless `forced_outcome` is set."""
    remark: str | None = None
    forced_outcome: Literal["pass", "skip"] | None = None
    """If set, `value` is not compared with the thresholds."""


def validate_gate_columns(gates: GatesConfig, column_names: Collection[str]) -> None:
    """Raise `ConfigError` if `gates.columns` has a key that is not in `column_names`.

    The gates of a misspelled column would otherwise never be evaluated.
    """
    for name in gates.columns:
        if name not in column_names:
            raise ConfigError(
                f"gates.columns: the table has no column {name!r}. "
                f"{format_suggestion(name, column_names)}"
            )


def evaluate_gates(report: Report, gates: GatesConfig) -> Report:
    """Return a copy of `report` with the gate results, and with status `failed` if any fails."""
    validate_gate_columns(gates, [column.name for column in report.columns])
    results = []
    for gate_name in ColumnGatesConfig.model_fields:
        for column in report.columns:
            if thresholds := _resolve_thresholds(gates, gate_name, column):
                measurement = _measure_column(gate_name, column, report)
                results.append(_build_result(gate_name, thresholds, column, measurement))
    update: dict[str, object] = {"gates": tuple(results)}
    if failures := [result for result in results if result.outcome == "fail"]:
        update |= {"status": "failed", "error": _format_failure_message(failures)}
    return report.model_copy(update=update)


def raise_if_gates_failed(report: Report) -> None:
    """Raise a `GateError`, with `report` attached, if any of `report.gates` failed."""
    if failures := [result for result in report.gates if result.outcome == "fail"]:
        raise GateError(_format_failure_message(failures), report)


def _resolve_thresholds(
    gates: GatesConfig, gate_name: str, column: ColumnReport
) -> GateThresholds | None:
    """Return the column's override, even if it is None, or else the job-level thresholds."""
    overrides = gates.columns.get(column.name)
    thresholds: GateThresholds | None = None
    if overrides is not None and gate_name in overrides.model_fields_set:
        thresholds = getattr(overrides, gate_name)
    elif _is_job_gate_applicable(gate_name, column):
        thresholds = getattr(gates, gate_name)
    return thresholds


def _is_job_gate_applicable(gate_name: str, column: ColumnReport) -> bool:
    if gate_name == "max_missing":
        return column.kind != "ignored"
    if gate_name == "max_drift":
        return not column.moves_on and column.distribution is not None
    if gate_name in _REGRESSION_GATES and column.kind not in ("number", "integer"):
        return False
    return _is_imputed_or_scored(gate_name, column)


def _is_imputed_or_scored(gate_name: str, column: ColumnReport) -> bool:
    if column.filled:
        return True
    # A job that saves its model also scores the columns that have no missing values.
    return gate_name not in _FILL_FRACTION_GATES and bool(column.scores or column.not_scored)


def _measure_column(gate_name: str, column: ColumnReport, report: Report) -> _GateMeasurement:
    if gate_name == "max_missing":
        return _GateMeasurement(report.missing_share(column))
    if gate_name == "max_drift":
        return _measure_drift(column)
    if not _is_imputed_or_scored(gate_name, column):
        return _GateMeasurement(None, "nothing was filled", "skip")
    if gate_name == "max_fallback":
        return _GateMeasurement(sum(column.fallbacks.values()) / column.filled)
    if gate_name == "max_out_of_support":
        return _GateMeasurement(column.out_of_support / column.filled)
    return _measure_score(gate_name, column)


def _measure_score(gate_name: str, column: ColumnReport) -> _GateMeasurement:
    scores = column.scores
    if not scores:
        return _GateMeasurement(None, column.not_scored or "it has no scores")
    metric_key = gate_name.partition("_")[2]
    metric_name = METRIC_NAME_BY_GATE[gate_name]
    if metric_key != "skill" and metric_key not in scores.metrics:
        return _GateMeasurement(None, f"labels have no {metric_name}; use min_skill")
    value = scores.skill if metric_key == "skill" else scores.metrics[metric_key].value
    if value is not None:
        return _GateMeasurement(value)
    if scores.error.value == 0:
        return _GateMeasurement(None, "every hidden cell was filled exactly", "pass")
    return _GateMeasurement(None, f"its hidden cells give no {metric_name}")


def _measure_drift(column: ColumnReport) -> _GateMeasurement:
    if column.drift and column.drift.distance <= column.drift.chance:
        return _GateMeasurement(column.drift.distance, "within chance for so few rows", "pass")
    if column.drift:
        return _GateMeasurement(column.drift.distance)
    if not column.distribution:
        return _GateMeasurement(None, "the model holds no values of it")
    if not column.distribution.fitted:
        return _GateMeasurement(None, "the model was fitted on this very table", "skip")
    return _GateMeasurement(None, "it has no observed value", "skip")


def _build_result(
    gate_name: str, thresholds: GateThresholds, column: ColumnReport, measurement: _GateMeasurement
) -> GateResult:
    outcome: GateOutcome = "pass"
    if measurement.forced_outcome:
        outcome = measurement.forced_outcome
    elif _violates_threshold(gate_name, measurement.value, thresholds.fail):
        outcome = "fail"
    elif _violates_threshold(gate_name, measurement.value, thresholds.warn):
        outcome = "warn"
    return GateResult(
        gate=gate_name,
        column=column.name,
        outcome=outcome,
        value=measurement.value,
        warn=thresholds.warn,
        fail=thresholds.fail,
        remark=measurement.remark,
    )


def _violates_threshold(gate_name: str, value: float | None, threshold: float | None) -> bool:
    if threshold is None:
        return False
    if value is None:
        return True
    return value < threshold if is_lower_bound(gate_name) else value > threshold


def _format_failure_message(failures: list[GateResult]) -> str:
    lines = [f"The run fails {format_count(len(failures), 'gate')}, so no data is published:"]
    for result in failures[:_MAX_LISTED_FAILURES]:
        description = describe_violation(result)
        if result.value is not None:
            description += f", at {format_gate_value(result.gate, result.value)}"
        lines.append(f"  column {result.column!r}: {description}.")
    if len(failures) > _MAX_LISTED_FAILURES:
        lines.append(f"  and {len(failures) - _MAX_LISTED_FAILURES:,} more")
    lines.append("Correct the data, or set another limit for the column under `gates.columns`.")
    return "\n".join(lines)

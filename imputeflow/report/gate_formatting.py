"""Groups and formats gate results for the renderers and for the message of a `GateError`."""

import re
from typing import NamedTuple

from imputeflow.report.formatting import format_number, format_percentage
from imputeflow.report.records import GateResult, ReportData

METRIC_NAME_BY_GATE = {
    "max_missing": "missing share",
    "min_skill": "skill",
    "max_rmse": "RMSE",
    "max_mae": "MAE",
    "min_r2": "R²",
    "max_fallback": "fallback share",
    "max_out_of_support": "out-of-support share",
    "max_drift": "drift",
}
_PERCENTAGE_GATES = ("max_missing", "min_skill", "max_fallback", "max_out_of_support")
_OUTCOMES_BY_SEVERITY = ("fail", "warn", "pass", "skip")
_TRAILING_ZEROS_PATTERN = re.compile(r"(?:\.0+|(\.\d*[1-9])0+)(?=%?$)")


class GateGroup(NamedTuple):
    """The results of one gate for all columns that have the same thresholds."""

    gate_name: str
    thresholds_text: str
    results: list[GateResult]
    """Sorted from worst to best."""


def is_lower_bound(gate_name: str) -> bool:
    """Return whether the gate's thresholds are minimums rather than maximums."""
    return gate_name.startswith("min_")


def group_gate_results(report: ReportData) -> list[GateGroup]:
    """Group `report.gates` by gate name and thresholds, in order of first occurrence."""
    groups: dict[tuple[str, float | None, float | None], GateGroup] = {}
    for result in report.gates:
        key = result.gate, result.warn, result.fail
        if key not in groups:
            groups[key] = GateGroup(result.gate, _format_thresholds(result), [])
        groups[key].results.append(result)
    for group in groups.values():
        group.results.sort(key=_get_severity_sort_key)
    return list(groups.values())


def format_gate_value(gate_name: str, value: float | None) -> str:
    """Format a measured value or a threshold in the gate's unit, without trailing zeros."""
    text = format_percentage(value) if gate_name in _PERCENTAGE_GATES else format_number(value)
    return _TRAILING_ZEROS_PATTERN.sub(r"\1", text)


def describe_violation(result: GateResult) -> str:
    """Return the reason why a gate warned or failed, without the column name or measured value."""
    if result.value is None:
        return f"{result.gate} cannot be checked: {result.remark}"
    threshold = result.fail if result.outcome == "fail" else result.warn
    return (
        f"the {METRIC_NAME_BY_GATE[result.gate]} is {_get_direction(result.gate)} "
        f"the {result.gate} of {format_gate_value(result.gate, threshold)}"
    )


def _format_thresholds(result: GateResult) -> str:
    return ", ".join(
        f"{action} {_get_direction(result.gate)} {format_gate_value(result.gate, threshold)}"
        for action, threshold in (("warn", result.warn), ("fail", result.fail))
        if threshold is not None
    )


def _get_direction(gate_name: str) -> str:
    return "below" if is_lower_bound(gate_name) else "above"


def _get_severity_sort_key(result: GateResult) -> tuple[int, float]:
    sign = 1 if is_lower_bound(result.gate) else -1
    return _OUTCOMES_BY_SEVERITY.index(result.outcome), (result.value or 0) * sign

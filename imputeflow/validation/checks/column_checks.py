"""Validation of one column: nullability, dtype, uniqueness and built-in rules."""

import operator
import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from imputeflow.arrays import Mask
from imputeflow.frames.dates import DAY_AND_MONTH_REGEX
from imputeflow.validation.checks.dtype_checks import convert_to_dtype, infer_dtype_family
from imputeflow.validation.checks.failures import (
    MAX_EXAMPLE_ROWS,
    FailureCollector,
    format_dtype,
    format_rule,
)
from imputeflow.validation.checks.non_null_values import NonNullValues, ValueIndex
from imputeflow.validation.spec import ColumnSpec, ValidationRule

_OPERATORS_BY_RULE = {
    "greater_than": operator.gt,
    "greater_than_or_equal_to": operator.ge,
    "less_than": operator.lt,
    "less_than_or_equal_to": operator.le,
}


def check_column(
    name: str, column: NonNullValues, spec: ColumnSpec, collector: FailureCollector
) -> NonNullValues:
    """Record the column's failures, and return its values that conform to the dtype, converted."""

    def add_row_failures(
        check_name: str,
        checked: NonNullValues,
        failure_mask: Mask,
        detail: str | None = None,
        warn_only: bool = False,
    ) -> None:
        if failure_mask.any():
            indices = np.flatnonzero(failure_mask)
            examples = checked.values[indices[:MAX_EXAMPLE_ROWS]]
            row_indices = checked.row_indices[indices]
            collector.add_failure(
                name, check_name, row_indices, examples, detail=detail, warn_only=warn_only
            )

    if collector.is_output and not spec.allows_missing and not column.non_null_mask.all():
        unfilled_mask = ~(column.non_null_mask | collector.not_applicable_masks.get(name, False))
        detail = "These values were not imputed. Set the column's strategy, or make it nullable."
        collector.add_failure(name, "not_nullable", np.flatnonzero(unfilled_mask), detail=detail)

    values, conforming_mask = convert_to_dtype(column.values, spec.dtype, spec.coerce)
    converted = NonNullValues(values, column.non_null_mask)
    if not conforming_mask.all():
        dtype_detail = _describe_dtype_failure(column.values, conforming_mask, spec)
        add_row_failures(format_dtype(spec.dtype), column, ~conforming_mask, dtype_detail)
        converted = NonNullValues(values, column.non_null_mask.copy())
        converted.non_null_mask[column.non_null_mask] = conforming_mask

    if spec.unique:
        add_row_failures("unique", converted, values.duplicated(keep=False))
    is_formatted = spec.dtype.family == "text" and column.values.dtype.kind == "f"
    for rule in spec.rules:
        evaluated_rule = _add_float_spellings(rule) if is_formatted else rule
        if len(values) and not (passed := evaluate_rule(evaluated_rule, values)).all():
            add_row_failures(
                format_rule(rule), converted, ~passed, rule.error_message, rule.warn_only
            )
        # Only the output must contain every listed value, because imputation can add one.
        if rule.name == "unique_values_eq" and collector.is_output:
            _check_all_values_occur(name, values, rule, collector)
    return converted


def evaluate_rule(rule: ValidationRule, values: ValueIndex) -> Mask:
    """Return a mask of the `values` that satisfy `rule`. A value of an incomparable type fails."""
    if rule.name.startswith("str_"):
        predicate = _build_string_predicate(rule)
        return _apply_predicate(values, lambda value: isinstance(value, str) and predicate(value))
    arguments = [_cast_argument(argument, values) for argument in rule.args]
    if rule.name in ("isin", "equal_to", "unique_values_eq"):
        return _test_membership(values, arguments)
    if rule.name in ("notin", "not_equal_to"):
        return ~_test_membership(values, arguments)
    if rule.name == "in_range":
        minimum, maximum, include_min, include_max = arguments
        above_min = _compare_values(values, operator.ge if include_min else operator.gt, minimum)
        below_max = _compare_values(values, operator.le if include_max else operator.lt, maximum)
        return above_min & below_max
    return _compare_values(values, _OPERATORS_BY_RULE[rule.name], arguments[0])


def _describe_dtype_failure(
    values: ValueIndex, conforming_mask: Mask, spec: ColumnSpec
) -> str | None:
    example = values[int(conforming_mask.argmin())]
    is_date_text = spec.dtype.family in ("date", "datetime") and isinstance(example, str)
    if is_date_text and spec.coerce and DAY_AND_MONTH_REGEX.search(example):
        return (
            "The date is invalid, or the column does not show whether the day or the month is "
            "first. Convert it to dates with an explicit format."
        )
    actual_family = infer_dtype_family(values)
    is_wrong_family = not conforming_mask.any() and actual_family != "any"
    return f"The column contains {actual_family} values." if is_wrong_family else None


def _add_float_spellings(rule: ValidationRule) -> ValidationRule:
    """Make a membership rule list both "2" and "2.0": either is the text of the float 2."""
    if rule.name not in ("isin", "notin", "unique_values_eq", "equal_to", "not_equal_to"):
        return rule
    integers = [value.removesuffix(".0") for value in rule.args if isinstance(value, str)]
    spellings = (*rule.args, *integers, *(f"{integer}.0" for integer in integers))
    return rule.model_copy(update={"args": spellings})


def _check_all_values_occur(
    name: str, values: ValueIndex, rule: ValidationRule, collector: FailureCollector
) -> None:
    unique_values = values.unique()
    absent_values = [
        expected
        for expected in rule.args
        if not _test_membership(unique_values, [_cast_argument(expected, values)]).any()
    ]
    if absent_values:
        detail = f"These values never occur: {absent_values}."
        collector.add_failure(name, format_rule(rule), detail=detail, warn_only=rule.warn_only)


def _cast_argument(argument: object, values: ValueIndex) -> object:
    """Cast a rule's argument to the time zone, float precision or Decimal type of `values`."""
    if isinstance(values, pd.DatetimeIndex) and isinstance(argument, date | str):
        timestamp: Any = pd.to_datetime(argument, errors="coerce")
        if timestamp.tz is not None:
            return timestamp.tz_convert(values.tz)
        return timestamp.tz_localize(values.tz, ambiguous=True, nonexistent="shift_forward")
    if isinstance(argument, float | Decimal):
        if values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return values.dtype.type(argument)
        if values.inferred_type == "decimal":
            return Decimal(str(argument))
    return argument


def _test_membership(values: ValueIndex, members: list[object]) -> Mask:
    if isinstance(values, pd.DatetimeIndex):
        members = [member for member in members if isinstance(member, pd.Timestamp)]
    return values.isin(members)


def _compare_values(values: ValueIndex, compare: Callable[[Any, Any], Any], bound: object) -> Mask:
    def compare_scalar(value: object) -> bool:
        try:
            return bool(compare(value, bound))
        except (TypeError, ValueError):
            return False

    try:
        return np.asarray(compare(values, bound), dtype=bool)
    except (TypeError, ValueError):
        return _apply_predicate(values, compare_scalar)


def _build_string_predicate(rule: ValidationRule) -> Callable[[str], object]:
    if rule.name == "str_length":
        min_length, max_length = rule.args
        return lambda text: (
            (min_length or 0) <= len(text) and (max_length is None or len(text) <= max_length)
        )
    [argument] = rule.args
    if rule.name == "str_startswith":
        return lambda text: text.startswith(argument)
    if rule.name == "str_endswith":
        return lambda text: text.endswith(argument)
    pattern = re.compile(argument)
    if rule.name == "str_contains":
        return pattern.search
    return pattern.match if rule.name == "str_matches" else pattern.fullmatch


def _apply_predicate(values: ValueIndex, predicate: Callable[[object], object]) -> Mask:
    if values.dtype == object:  # Objects can be unhashable, which prevents factorization.
        return np.array([bool(predicate(value)) for value in values], bool)
    codes, unique_values = values.factorize()
    results = np.array([bool(predicate(value)) for value in unique_values.tolist()], bool)
    passed: Mask = results[codes]
    return passed

"""Derivation of the constraints on imputed values from the specs of a column."""

import math
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from imputeflow.config.schema_rules import SchemaConstraints
from imputeflow.frames.scalar_conversion import MAX_EXACT_INTEGER, to_number
from imputeflow.validation.checks.column_checks import evaluate_rule
from imputeflow.validation.checks.non_null_values import to_value_index
from imputeflow.validation.spec import ColumnSpec, DtypeFamily, ValidationRule

# Ordered from most to least specific. If a column has several families, the first is used.
_KINDS_BY_FAMILY: dict[DtypeFamily, Literal["number", "integer", "boolean", "label", "date"]] = {
    "boolean": "boolean",
    "integer": "integer",
    "number": "number",
    "date": "date",
    "datetime": "date",
    "category": "label",
    "text": "label",
}


class _Bound(NamedTuple):
    value: object
    is_exclusive: bool


_UNBOUNDED = _Bound(None, is_exclusive=False)


def build_column_constraints(specs: Sequence[ColumnSpec]) -> SchemaConstraints:
    """Return the intersection of the constraints of `specs`. Warning-only rules are ignored."""
    rules = [rule for spec in specs for rule in spec.rules if not rule.warn_only]
    families = {spec.dtype.family for spec in specs}
    kinds = (kind for family, kind in _KINDS_BY_FAMILY.items() if family in families)
    lower, upper = _find_tightest_bounds(specs, rules)
    forbidden_values = [
        _convert_decimal_to_float(value)
        for rule in rules
        if rule.name in ("notin", "not_equal_to")
        for value in rule.args
    ]
    if any(spec.coerce and spec.dtype.family == "text" for spec in specs):
        # The column may hold the numbers that coerce to the forbidden text.
        texts = [value for value in forbidden_values if isinstance(value, str)]
        forbidden_values += [
            number
            for text in texts
            if (number := to_number(text)) is not None
            and text in (str(number), str(number).removesuffix(".0"))
        ]
    return SchemaConstraints(
        kind=next(kinds, None),
        min=_convert_decimal_to_float(lower.value),
        max=_convert_decimal_to_float(upper.value),
        is_min_exclusive=lower.is_exclusive,
        is_max_exclusive=upper.is_exclusive,
        allowed=_find_allowed_values(rules),
        forbidden=tuple(dict.fromkeys(forbidden_values)),
        nullable=all(spec.allows_missing for spec in specs),
        unique=any(spec.unique for spec in specs),
    )


def _find_tightest_bounds(
    specs: Sequence[ColumnSpec], rules: Sequence[ValidationRule]
) -> tuple[_Bound, _Bound]:
    """Return the largest lower and the smallest upper bound; on a tie, the exclusive one."""
    lower_bounds: list[_Bound] = []
    upper_bounds: list[_Bound] = []
    for rule in rules:
        if rule.name == "in_range":
            minimum, maximum, include_min, include_max = rule.args
            lower_bounds.append(_Bound(minimum, is_exclusive=not include_min))
            upper_bounds.append(_Bound(maximum, is_exclusive=not include_max))
        elif rule.name in ("greater_than", "greater_than_or_equal_to"):
            lower_bounds.append(_Bound(rule.args[0], is_exclusive=rule.name == "greater_than"))
        elif rule.name in ("less_than", "less_than_or_equal_to"):
            upper_bounds.append(_Bound(rule.args[0], is_exclusive=rule.name == "less_than"))
    for spec in specs:
        if spec.dtype.family == "integer":
            minimum, maximum = spec.dtype.integer_range
            # Skip the limits of 64-bit and wider dtypes, which float64 cannot represent exactly.
            if abs(minimum) < MAX_EXACT_INTEGER:
                lower_bounds.append(_Bound(minimum, is_exclusive=False))
            if maximum < MAX_EXACT_INTEGER:
                upper_bounds.append(_Bound(maximum, is_exclusive=False))
    lower = max(
        filter(_is_finite_bound, lower_bounds),
        key=lambda bound: (_get_sort_key(bound.value), bound.is_exclusive),
        default=_UNBOUNDED,
    )
    upper = min(
        filter(_is_finite_bound, upper_bounds),
        key=lambda bound: (_get_sort_key(bound.value), not bound.is_exclusive),
        default=_UNBOUNDED,
    )
    return lower, upper


def _find_allowed_values(rules: Sequence[ValidationRule]) -> tuple[object, ...] | None:
    """Return the enumerated values that satisfy all `rules`, or None if no rule enumerates any."""
    enumerations = [rule for rule in rules if rule.name in ("isin", "equal_to", "unique_values_eq")]
    if not enumerations:
        return None
    candidates = np.array(list(dict.fromkeys(enumerations[0].args)), dtype=object)
    values = to_value_index(candidates)
    valid_mask = np.logical_and.reduce([evaluate_rule(rule, values) for rule in rules])
    return tuple(map(_convert_decimal_to_float, candidates[valid_mask]))


def _is_finite_bound(bound: _Bound) -> bool:
    """Return whether the bound is a finite number or a date."""
    if isinstance(bound.value, int | date):
        return True
    return isinstance(bound.value, float | Decimal) and math.isfinite(bound.value)


def _get_sort_key(value: object) -> Any:
    # Dates, naive datetimes and aware datetimes cannot be compared with each other directly.
    return pd.Timestamp(value).timestamp() if isinstance(value, date) else value


def _convert_decimal_to_float(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else value

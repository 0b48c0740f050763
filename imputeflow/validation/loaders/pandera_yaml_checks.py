"""Parsing of the three notations for checks in a pandera YAML file.

As a key of the column: `ge: 0`. As a mapping under `checks`: `checks: {ge: 0}`. As a list under
`checks`, which is what pandera exports: `checks: [{value: 0, options: {check_name: ge}}]`.
"""

from typing import Annotated

from pydantic import PlainValidator, ValidationInfo

from imputeflow.config.base import Settings, make_validation_error
from imputeflow.errors import format_suggestion
from imputeflow.validation.loaders.rule_builders import PARAMETERS_BY_CHECK, build_rule
from imputeflow.validation.spec import ValidationRule

_CHECK_ALIASES = {
    "eq": "equal_to",
    "ne": "not_equal_to",
    "gt": "greater_than",
    "ge": "greater_than_or_equal_to",
    "lt": "less_than",
    "le": "less_than_or_equal_to",
    "between": "in_range",
}
_CHECK_NAMES = (*PARAMETERS_BY_CHECK, *_CHECK_ALIASES)
_BOOLEAN_OPTIONS = ("ignore_na", "raise_warning")
_OPTIONS = (
    *_BOOLEAN_OPTIONS,
    *("check_name", "error", "n_failure_cases", "name", "title", "description"),
)


def _parse_check(name: str, definition: object) -> ValidationRule:
    """Parse a check whose `definition` is a mapping of parameters and options, or one value."""
    name = _CHECK_ALIASES.get(name, name)
    parameter_names = PARAMETERS_BY_CHECK[name]
    parameters = dict(definition) if isinstance(definition, dict) else {"value": definition}
    nested_options = parameters.get("options")
    if isinstance(nested_options, dict):
        del parameters["options"]
        parameters |= nested_options
    options = {key: parameters.pop(key) for key in _OPTIONS if key in parameters}
    for key in parameters:
        if key not in (*parameter_names, "value"):
            suggestion = format_suggestion(key, (*parameter_names, *_OPTIONS))
            raise make_validation_error(f"unknown key {key!r}. {suggestion}")
    for key in _BOOLEAN_OPTIONS:
        if not isinstance(options.get(key, False), bool):
            raise make_validation_error(f"{key} must be true or false, got {options[key]!r}.")
    if "value" in parameters:
        primary_name = "exact_value" if name == "str_length" else parameter_names[0]
        parameters[primary_name] = parameters.pop("value")
    first_argument = parameters.get(parameter_names[0])
    if name in ("isin", "notin") and isinstance(first_argument, str):
        raise make_validation_error(
            f"expected a list of values, got {first_argument!r}. Put it in brackets."
        )
    try:
        return build_rule(name, parameters, options)
    except ValueError as error:
        raise make_validation_error(str(error)) from None


def _parse_inline_check(definition: object, info: ValidationInfo) -> ValidationRule:
    return _parse_check(str(info.field_name), definition)


def _parse_named_check(name: str, definition: object) -> ValidationRule:
    if name not in _CHECK_NAMES:
        suggestion = format_suggestion(name, _CHECK_NAMES)
        raise make_validation_error(f"unknown check {name!r}. {suggestion}")
    return _parse_check(name, definition)


def _parse_listed_check(definition: object) -> ValidationRule:
    options = definition.get("options") if isinstance(definition, dict) else None
    name = options.get("check_name") if isinstance(options, dict) else None
    if not isinstance(name, str):
        raise make_validation_error(f"a listed check needs options.check_name, got {definition!r}.")
    return _parse_named_check(name, definition)


def _parse_nested_checks(checks: object) -> tuple[ValidationRule, ...]:
    if checks is None:
        return ()
    if isinstance(checks, dict):
        return tuple(
            _parse_named_check(str(name), definition) for name, definition in checks.items()
        )
    if isinstance(checks, list):
        return tuple(map(_parse_listed_check, checks))
    raise make_validation_error(f"expected a mapping or a list of checks, got {checks!r}.")


NestedChecks = Annotated[tuple[ValidationRule, ...], PlainValidator(_parse_nested_checks)]
"""The value of a `checks` key."""
_InlineCheck = Annotated[ValidationRule | None, PlainValidator(_parse_inline_check)]


class PanderaYamlChecks(Settings):
    """The keys of a column that define checks."""

    checks: NestedChecks = ()
    equal_to: _InlineCheck = None
    eq: _InlineCheck = None
    not_equal_to: _InlineCheck = None
    ne: _InlineCheck = None
    greater_than: _InlineCheck = None
    gt: _InlineCheck = None
    greater_than_or_equal_to: _InlineCheck = None
    ge: _InlineCheck = None
    less_than: _InlineCheck = None
    lt: _InlineCheck = None
    less_than_or_equal_to: _InlineCheck = None
    le: _InlineCheck = None
    in_range: _InlineCheck = None
    between: _InlineCheck = None
    isin: _InlineCheck = None
    notin: _InlineCheck = None
    unique_values_eq: _InlineCheck = None
    str_matches: _InlineCheck = None
    str_contains: _InlineCheck = None
    str_startswith: _InlineCheck = None
    str_endswith: _InlineCheck = None
    str_length: _InlineCheck = None

    @property
    def rules(self) -> tuple[ValidationRule, ...]:
        """The checks under `checks`, followed by those that are keys of the column."""
        inline_rules = (value for _, value in self if isinstance(value, ValidationRule))
        return (*self.checks, *inline_rules)

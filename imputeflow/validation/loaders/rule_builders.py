"""Construction of `ValidationRule`s from the names and parameters of pandera's built-in checks."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import pandas as pd

from imputeflow.frames.dates import parse_iso_datetime
from imputeflow.validation.scalars import to_builtin_scalar
from imputeflow.validation.spec import DtypeSpec, ValidationRule

PARAMETERS_BY_CHECK: dict[str, tuple[str, ...]] = {
    "equal_to": ("value",),
    "not_equal_to": ("value",),
    "greater_than": ("min_value",),
    "greater_than_or_equal_to": ("min_value",),
    "less_than": ("max_value",),
    "less_than_or_equal_to": ("max_value",),
    "in_range": ("min_value", "max_value", "include_min", "include_max"),
    "isin": ("allowed_values",),
    "notin": ("forbidden_values",),
    "unique_values_eq": ("values",),
    "str_matches": ("pattern",),
    "str_contains": ("pattern",),
    "str_startswith": ("string",),
    "str_endswith": ("string",),
    "str_length": ("min_value", "max_value", "exact_value"),
}
"""The parameter names of each built-in check, in positional order."""

_REGEX_FLAGS_BY_LETTER = {
    "a": re.ASCII,
    "i": re.IGNORECASE,
    "m": re.MULTILINE,
    "s": re.DOTALL,
    "x": re.VERBOSE,
}
_POSIX_CLASS_PATTERN = re.compile(r"\[:\^?[a-z]+:\](?=.*\])")


def build_rule(
    name: str, parameters: Mapping[str, object], options: Mapping[str, object]
) -> ValidationRule:
    """Build the rule of the built-in check `name`.

    `options` are pandera's generic check options, such as `ignore_na` and `raise_warning`.

    Raises
    ------
    ValueError
        If a parameter is missing or is not a supported scalar.
    """
    # As in pandera, a missing value differs from every value, so it passes the negated checks.
    rejects_missing = not options.get("ignore_na", True) and name not in ("notin", "not_equal_to")
    error = options.get("error")
    # pandera's default message only repeats the check, as in "isin([1, 2])".
    has_custom_message = isinstance(error, str) and not error.startswith(f"{name}(")
    return ValidationRule.model_validate(
        {
            "name": name,
            "args": _build_arguments(name, parameters),
            "warn_only": options.get("raise_warning", False),
            "rejects_missing": rejects_missing,
            "error_message": error if has_custom_message else None,
        }
    )


def normalize_regex(pattern: Any) -> str:
    """Validate a regex and return it as a string, with the flags of a compiled pattern inline."""
    if isinstance(pattern, re.Pattern):
        flags = "".join(
            letter for letter, flag in _REGEX_FLAGS_BY_LETTER.items() if pattern.flags & flag
        )
        pattern = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
    # polars supports POSIX classes, but `re` would read [:alpha:] as a set of its characters.
    if isinstance(pattern, str) and (posix_class := _POSIX_CLASS_PATTERN.search(pattern)):
        raise ValueError(
            f"{pattern!r} uses the unsupported POSIX class {posix_class[0]}. "
            "List the characters, as in [a-z0-9]."
        )
    try:
        return str(re.compile(pattern).pattern)
    except (re.error, TypeError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None


def convert_temporal_arguments(
    rules: Iterable[ValidationRule], dtype: DtypeSpec
) -> tuple[ValidationRule, ...]:
    """Convert the rules' arguments to a temporal `dtype`. YAML has them as strings or numbers."""
    if dtype.family not in ("date", "datetime", "duration"):
        return tuple(rules)
    converted_rules = []
    for rule in rules:
        arguments = tuple(_convert_temporal_value(argument, dtype) for argument in rule.args)
        converted_rules.append(rule.model_copy(update={"args": arguments}))
    return tuple(converted_rules)


def _build_arguments(name: str, parameters: Mapping[str, object]) -> tuple[object, ...]:
    if name == "str_length":
        return _build_length_bounds(parameters)
    parameters = {"include_min": True, "include_max": True, **parameters}
    if missing_keys := [key for key in PARAMETERS_BY_CHECK[name] if parameters.get(key) is None]:
        raise ValueError(f"{name} needs {' and '.join(missing_keys)}.")
    arguments = [parameters[key] for key in PARAMETERS_BY_CHECK[name]]
    if name in ("isin", "notin", "unique_values_eq"):
        return _normalize_value_list(arguments[0])
    if name in ("str_matches", "str_contains"):
        return (normalize_regex(arguments[0]),)
    if name.startswith("str_") and not isinstance(arguments[0], str):
        raise ValueError(f"expected a string, got {arguments[0]!r}. Put it in quotes.")
    if name == "in_range" and not all(isinstance(flag, bool) for flag in arguments[2:]):
        raise ValueError(f"include_min and include_max must be true or false, got {arguments[2:]}.")
    return tuple(map(to_builtin_scalar, arguments))


def _build_length_bounds(parameters: Mapping[str, object]) -> tuple[object, object]:
    exact_length = parameters.get("exact_value")
    if exact_length is None:
        bounds = parameters.get("min_value"), parameters.get("max_value")
    else:
        bounds = exact_length, exact_length
    if bounds == (None, None) or not all(isinstance(bound, int | None) for bound in bounds):
        raise ValueError(f"expected integer lengths, got {dict(parameters)!r}.")
    return bounds


def _normalize_value_list(values: object) -> tuple[object, ...]:
    if not isinstance(values, Iterable):
        raise ValueError(f"expected a list of values, got {values!r}.")
    scalars = [value for value in map(to_builtin_scalar, values) if value is not None]
    if isinstance(values, set | frozenset):
        # Set order varies between processes, which would make the model file nondeterministic.
        scalars.sort(key=repr)
    return tuple(scalars)


def _convert_temporal_value(value: Any, dtype: DtypeSpec) -> object:
    if value is None or isinstance(value, bool):  # An absent bound, or a flag of `in_range`.
        return value
    if dtype.family == "duration":
        try:
            return pd.Timedelta(value).to_pytimedelta()
        except (TypeError, ValueError):
            raise ValueError(f"{value!r} is not a duration. Write it like 90s.") from None
    parsed = parse_iso_datetime(value, allow_compact=True) if isinstance(value, str) else value
    if not isinstance(parsed, date):
        raise ValueError(f"{value!r} is not a {dtype.family}. Write it like 2024-01-31.")
    timestamp = pd.Timestamp(parsed)
    if dtype.family == "date" and timestamp == timestamp.normalize():
        return timestamp.date()
    if dtype.time_zone and timestamp.tz is None:
        timestamp = timestamp.tz_localize(
            dtype.time_zone, ambiguous=True, nonexistent="shift_forward"
        )
    return to_builtin_scalar(timestamp)

"""Rendering of the Jinja expressions in a job's paths, table names and SQL.

The variables have Airflow's names, so a config renders identically on the command line and in a
DAG. Expressions run in a sandbox. In a path or table name, their values are checked for path
traversal; in SQL, they become bind parameters.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from pydantic import TypeAdapter, ValidationError

from imputeflow.config.job import JobConfig
from imputeflow.config.locations import Location, TableLocation
from imputeflow.config.run_context import RunContext
from imputeflow.errors import ConfigError, format_suggestion

_EXPRESSION_PATTERN = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
# An expression match includes single quotes directly around it. Airflow users write '{{ ds }}',
# but a bind parameter must not be quoted.
_SQL_TOKEN_PATTERN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)
      | (?P<quote>'?)\{\{(?P<expression>(?:(?!\}\}).)*)\}\}(?P=quote)(?P<cast>(?=::))?
      | (?P<literal>'[^']*'|"[^"]*")""",
    re.DOTALL | re.VERBOSE,
)
# Backslashes, glob, template and variable syntax, control characters, and a leading tilde.
_UNSAFE_NAME_PATTERN = re.compile(r"[\\*?\[\]{}$\x00-\x1f]|^~")

_DATE_VARIABLES = (
    "ds",
    "ds_nodash",
    "ts",
    "ts_nodash",
    "logical_date",
    "data_interval_start",
    "data_interval_end",
)
_NAME_KEYS = ("path", "table")
_SQL_KEYS = ("query", "replace_where")

_Evaluator = Callable[[str], object]
"""Returns the value of the Jinja expression between `{{` and `}}`."""


def is_template(text: object) -> bool:
    """Return whether `text` contains the start of a Jinja expression."""
    return "{{" in str(text)


def find_template_variables(config: JobConfig | Location | None) -> set[str]:
    """Return the variables, such as `ds` and `params`, that a job or a location references."""
    if config is None:
        return set()
    locations = config.get_locations().values() if isinstance(config, JobConfig) else [config]
    identifiers: set[str] = set()
    for location in locations:
        for text in _iter_template_fields(location):
            for expression in _EXPRESSION_PATTERN.findall(text):
                identifiers |= _find_identifiers(expression)
    return identifiers & {*_DATE_VARIABLES, "params"}


def render_job_config(
    job: JobConfig, context: RunContext, base_directory: Path = Path()
) -> JobConfig:
    """Return a copy of `job` with all templates rendered and `params` set to this run's values.

    A path that starts with a template is resolved against `base_directory`.

    Raises
    ------
    ConfigError
        If a param is unknown or has the wrong type, or if a template is invalid or unsafe.
    """
    params = _merge_params({**job.airflow.params, **job.params}, context.params)
    variables = {
        "params": params,
        "macros": SimpleNamespace(ds_add=_add_days, timedelta=timedelta),
        **_build_date_variables(context),
    }
    rendered_locations = {
        key: _render_location(key, location, variables, base_directory)
        for key, location in job.get_locations().items()
        # A Jinja statement is included so that _render_location rejects it.
        if any(map(is_template, _iter_template_fields(location))) or "{%" in location.display_name
    }
    return job.with_locations(rendered_locations).model_copy(update={"params": params})


def _iter_template_fields(location: Location) -> Iterator[str]:
    """Yield the strings of `location` in which templates are allowed."""
    values = [getattr(location, key, None) for key in (*_NAME_KEYS, *_SQL_KEYS)]
    for value in (*values, *_get_bind_parameters(location).values()):
        if isinstance(value, str):
            yield value


def _get_bind_parameters(location: Location) -> Mapping[str, object]:
    return location.params if isinstance(location, TableLocation) else {}


def _find_identifiers(expression: str) -> set[str]:
    return set(re.findall(r"\w+", expression))


def _merge_params(
    defaults: Mapping[str, object], overrides: Mapping[str, object]
) -> dict[str, object]:
    """Apply `overrides` to `defaults`, parsing each string as the type of its default."""
    params = dict(defaults)
    for name, value in overrides.items():
        if name not in defaults:
            hint = (
                format_suggestion(name, defaults)
                if defaults
                else "Declare it with a default under `params`."
            )
            raise ConfigError(f"The job has no param {name!r}. {hint}")
        params[name] = _parse_param(name, value, defaults[name])
    return params


def _parse_param(name: str, value: object, default: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return TypeAdapter(type(default)).validate_strings(value)
    except ValidationError:
        raise ConfigError(
            f"The param {name!r} must have type {type(default).__name__} like its default, "
            f"{default}, got {value!r}."
        ) from None


def _build_date_variables(context: RunContext) -> dict[str, str | datetime]:
    logical_date = context.date
    if logical_date is None:
        return {}
    start, end = context.interval or (logical_date, logical_date + timedelta(days=1))
    return {
        "ds": f"{logical_date:%Y-%m-%d}",
        "ds_nodash": f"{logical_date:%Y%m%d}",
        "ts": logical_date.isoformat(),
        "ts_nodash": f"{logical_date:%Y%m%dT%H%M%S}",
        "logical_date": _to_builtin_datetime(logical_date),
        "data_interval_start": _to_builtin_datetime(start),
        "data_interval_end": _to_builtin_datetime(end),
    }


def _to_builtin_datetime(value: datetime) -> datetime:
    # Airflow passes a subclass of datetime, which database drivers cannot bind.
    return datetime.combine(value.date(), value.timetz())


def _add_days(ds: str | date, days: float) -> str:
    """Implement Airflow's `macros.ds_add`."""
    return str(date.fromisoformat(str(ds)) + timedelta(days=days))


def _render_location(
    location_key: str, location: Location, variables: Mapping[str, object], base_directory: Path
) -> Location:
    evaluate = partial(_evaluate_expression, location_key, variables)
    update: dict[str, object] = {}
    for key in _NAME_KEYS:
        template = getattr(location, key, None) or ""
        if "{%" in template:
            raise ConfigError(
                f"{location_key}.{key}: {template} contains a Jinja statement, but only "
                "expressions are supported. Use {{ a if b else c }}."
            )
        if is_template(template):
            update[key] = _render_name(f"{location_key}.{key}", template, evaluate)

    bind_parameters = {
        name: _render_bind_parameter(value, evaluate)
        for name, value in _get_bind_parameters(location).items()
    }
    for key in _SQL_KEYS:
        template = getattr(location, key, None) or ""
        if is_template(template):
            update[key] = _render_sql(f"{location_key}.{key}", template, evaluate, bind_parameters)
    if bind_parameters:
        update["params"] = bind_parameters

    if location.path and location.path.startswith("{{"):
        # No base directory was known at load time. The ./ prefix forces a relative local path.
        location = location.with_path(f"./{update.pop('path')}", base_directory)
    return location.model_copy(update=update)


def _render_name(key_path: str, template: str, evaluate: _Evaluator) -> str:
    """Render a path or table name. Values may add subdirectories, but no `..` or glob syntax."""

    def render_match(match: re.Match[str]) -> str:
        text = str(evaluate(match[1]))
        has_unsafe_segment = any(not segment.strip(". ") for segment in text.split("/"))
        if has_unsafe_segment or _UNSAFE_NAME_PATTERN.search(text):
            raise ConfigError(
                f"{key_path}: {match[0]} evaluates to {text!r}, which is unsafe in a path or table "
                "name. Use a value without '..', a leading '/' or glob characters."
            )
        return text

    name = _EXPRESSION_PATTERN.sub(render_match, template)
    if is_template(name):
        raise ConfigError(f"{key_path}: {template} has an unclosed expression. Add }}}}.")
    return name


def _render_bind_parameter(value: object, evaluate: _Evaluator) -> object:
    """Render a bind parameter. If it is exactly one expression, the result keeps its type."""
    if not isinstance(value, str):
        return value
    first_match = _EXPRESSION_PATTERN.match(value)
    if first_match and first_match[0] == value:
        return evaluate(first_match[1])
    return _EXPRESSION_PATTERN.sub(lambda match: str(evaluate(match[1])), value)


def _render_sql(
    key_path: str, sql: str, evaluate: _Evaluator, bind_parameters: dict[str, object]
) -> str:
    """Replace each expression with a placeholder, and add its value to `bind_parameters`."""

    def render_token(token: re.Match[str]) -> str:
        if token["literal"] and is_template(token["literal"]):
            raise ConfigError(
                f"{key_path}: the template in {token[0]} is inside a quoted string, where no "
                "parameter can be bound. Build the value in one expression: {{ ds ~ ' 06:00' }}."
            )
        if token["expression"] is None:
            return token[0]
        name = f"template_{len(bind_parameters)}"
        bind_parameters[name] = evaluate(token["expression"])
        # SQLAlchemy does not recognize a placeholder that is directly followed by a :: cast.
        return f":{name}" if token["cast"] is None else f"(:{name})"

    return _SQL_TOKEN_PATTERN.sub(render_token, sql)


def _evaluate_expression(
    location_key: str, variables: Mapping[str, Any], expression: str
) -> str | int | float | date:
    prefix = f"{location_key}: {{{{{expression}}}}}"
    undefined_date_variables = _find_identifiers(expression) & (
        set(_DATE_VARIABLES) - variables.keys()
    )
    if undefined_date_variables:
        raise ConfigError(
            f"{prefix} requires a logical date to define {min(undefined_date_variables)}. "
            "Pass it, as in --date 2026-01-31."
        )
    try:
        value = _compile_expression(expression)(**variables)
        str(value)  # StrictUndefined raises only when the value is used.
    except Exception as error:
        names = [*_DATE_VARIABLES, *(f"params.{name}" for name in variables["params"])]
        raise ConfigError(
            f"{prefix} cannot be rendered: {error}. Available variables: {', '.join(names)}."
        ) from None
    if not isinstance(value, str | int | float | date):
        raise ConfigError(
            f"{prefix} must evaluate to a string, a number or a date, got {type(value).__name__}."
        )
    return value


@lru_cache
def _compile_expression(expression: str) -> Callable[..., object]:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    sandbox = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
    # Exponentiation and sequence repetition can consume unbounded time and memory.
    sandbox.intercepted_binops = frozenset(("**", "*"))
    sandbox.binop_table |= {"**": _reject_operator, "*": _multiply_numbers}
    sandbox.filters |= {"ds": "{:%Y-%m-%d}".format, "ds_nodash": "{:%Y%m%d}".format}
    return sandbox.compile_expression(expression, undefined_to_none=False)


def _reject_operator(left: object, right: object) -> NoReturn:
    raise TypeError("exponentiation and sequence repetition are not supported")


def _multiply_numbers(left: Any, right: Any) -> object:
    if not all(isinstance(factor, int | float | timedelta) for factor in (left, right)):
        _reject_operator(left, right)
    return left * right

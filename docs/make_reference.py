"""Generate reference.md from the config JSON Schema and the CLI: python docs/make_reference.py"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from typer.main import get_command

from imputeflow.cli import app
from imputeflow.cli.option_groups import strip_type_suffix
from imputeflow.config.durations import DURATION_PATTERN
from imputeflow.config.json_schema import build_config_json_schema

JsonSchema = dict[str, Any]

REFERENCE_PATH = Path(__file__).with_name("reference.md")
_INTRODUCTION = """# Reference

Every key of a [config](configs.md), and every option of the [command line](cli.md). The keys that
determine the imputed values are also the keywords of [`Imputer`](python.md).
`python docs/make_reference.py` generates this page from the code.

A *value* is a number, text, boolean or date, and *name: X* is a mapping from names to X. Wherever a
mapping has a `path`, a string is shorthand for it.

## Durations

A *duration* is a non-negative number and a unit, such as `90s`, `15min` or `1.5 h`. The units are
`ms`, `s`, `m` or `min` (both minutes), `h`, `d` and `w`. A number without a unit means seconds
under `airflow`. In `max_gap`, it is a distance along a numeric `order_by`.
"""
_ROOT_MODEL = "Job"
_TYPE_NAMES = {"string": "text"}
_FORMAT_NAMES = {"date": "date", "date-time": "date", "path": "path"}
_BOUND_OPERATORS = {
    "minimum": "≥",
    "exclusiveMinimum": ">",
    "maximum": "≤",
    "exclusiveMaximum": "<",
}


def render_reference() -> str:
    """Return the Markdown text of reference.md."""
    config_lines = ConfigRenderer(build_config_json_schema()).render_lines()
    return "\n".join([_INTRODUCTION, *config_lines, *render_commands()])


class ConfigRenderer:
    """Render a table of keys for the root model and for every model reachable from it."""

    def __init__(self, schema: JsonSchema) -> None:
        self._models: dict[str, JsonSchema] = {_ROOT_MODEL: schema, **schema["$defs"]}
        self._reachable_models = [_ROOT_MODEL]
        self._method_models = [
            name for name, model in self._models.items() if "method" in model.get("properties", ())
        ]

    def render_lines(self) -> Iterator[str]:
        yield "## Config keys\n"
        # Breadth-first traversal: `_format_type` appends to this list during the iteration.
        for name in self._reachable_models:
            yield from self._render_model(name)
        yield "## Methods\n"
        yield "Specify a method as its name, or as a mapping with its name under `method`.\n"
        for name in self._method_models:
            yield from self._render_model(name)

    def _render_model(self, name: str) -> Iterator[str]:
        model = self._models[name]
        fields = dict(model["properties"])
        method = fields.pop("method", {}).get("const")
        summary = _collapse_whitespace(model["description"])
        yield f"### {name}\n"
        yield f"`{method}`: {summary}\n" if method else f"{summary}\n"
        rows = [
            (
                f"`{key}`",
                self._format_type(field),
                _format_default(key, model),
                self._get_description(field),
            )
            for key, field in fields.items()
        ]
        yield from _render_table(("Key", "Type", "Default", "Meaning"), rows)

    def _format_type(self, field: JsonSchema) -> str:
        if name := _get_referenced_model(field):
            if name not in self._reachable_models:
                self._reachable_models.append(name)
            return f"[{name}](#{name.lower()})"
        if variants := field.get("anyOf"):
            return self._format_union(variants)
        if "enum" in field or "const" in field:
            return ", ".join(f"`{value}`" for value in field.get("enum") or [field["const"]])
        if field.get("type") == "array":
            return f"list of {self._format_element_type(field['items'])}"
        if field.get("type") == "object":
            value_schema = field.get("additionalProperties")
            if isinstance(value_schema, dict):
                return f"name: {self._format_element_type(value_schema)}"
            return "mapping"
        return _format_scalar_type(field)

    def _format_union(self, variants: list[JsonSchema]) -> str:
        if any(_get_referenced_model(variant) in self._method_models for variant in variants):
            return "[method](#methods)"
        type_names = [
            self._format_type(variant) for variant in variants if variant.get("type") != "null"
        ]
        union = ", ".join(dict.fromkeys(type_names))
        return union.replace("boolean, integer, number, text, date", "value")

    def _format_element_type(self, field: JsonSchema) -> str:
        """Format the element type of a list or mapping, in parentheses if it is a union."""
        type_name = self._format_type(field)
        return f"({type_name})" if ", " in type_name else type_name

    def _get_description(self, field: JsonSchema) -> str:
        """Return the description of `field`, or else that of the first model it references."""
        if "description" in field:
            return _collapse_whitespace(field["description"])
        model_names = map(_get_referenced_model, field.get("anyOf", [field]))
        model = self._models[next(filter(None, model_names))]
        return _collapse_whitespace(model["description"])


def render_commands() -> Iterator[str]:
    """Render a table for each command, then one for each help panel of shared options."""
    yield "## Commands\n"
    # Panel title -> option usage -> (help text, names of the commands that accept the option).
    panels: dict[str, dict[str, tuple[str, list[str]]]] = {}
    for name, command in get_command(app).commands.items():  # type: ignore[attr-defined]
        context = command.make_context(name, [], resilient_parsing=True)
        yield f"### imputeflow {name}\n\n{_collapse_whitespace(command.help)}\n"
        command_rows = []
        for parameter in command.params:
            usage = strip_type_suffix(parameter.get_help_record(context)[0])
            if panel_title := getattr(parameter, "rich_help_panel", None):
                options = panels.setdefault(panel_title, {})
                _, command_names = options.setdefault(usage, (parameter.help, []))
                command_names.append(name)
            else:
                command_rows.append((f"`{usage}`", parameter.help))
        yield from _render_table(("Argument or option", "Meaning"), command_rows)

    for panel_title, options in panels.items():
        yield f"### Options: {panel_title.lower()}\n"
        panel_rows = [
            (f"`{usage}`", help_text, ", ".join(command_names))
            for usage, (help_text, command_names) in options.items()
        ]
        yield from _render_table(("Option", "Meaning", "Commands"), panel_rows)


def _get_referenced_model(field: JsonSchema) -> str | None:
    return field["$ref"].rpartition("/")[2] if "$ref" in field else None


def _format_scalar_type(field: JsonSchema) -> str:
    if field.get("pattern") == DURATION_PATTERN:
        return "[duration](#durations)"
    json_types = field.get("type", "value")
    if isinstance(json_types, str):
        json_types = [json_types]
    type_name = _FORMAT_NAMES.get(field.get("format", "")) or ", ".join(
        _TYPE_NAMES.get(json_type, json_type) for json_type in json_types
    )
    bounds = [
        f"{operator} {field[keyword]:g}"
        for keyword, operator in _BOUND_OPERATORS.items()
        if keyword in field
    ]
    return f"{type_name} {' and '.join(bounds)}".strip()


def _format_default(key: str, model: JsonSchema) -> str:
    if key in model.get("required", ()):
        return "required"
    default = model["properties"][key].get("default")
    if default is None or default == [] or isinstance(default, dict):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _render_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if not rows:
        return
    for row in (titles, ["---"] * len(titles), *rows):
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
    yield ""


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")

"""Reading YAML files with line numbers for error messages, and writing YAML that round-trips."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from imputeflow.config.base import (
    BASE_DIRECTORY_CONTEXT_KEY,
    KeyPath,
    format_key_path,
    list_validation_errors,
)
from imputeflow.config.file_options import detect_encoding
from imputeflow.config.secrets import redact_secrets
from imputeflow.config.size_limits import MAX_CONFIG_BYTES
from imputeflow.config.yaml_parser import YamlDocument, parse_plain_scalar
from imputeflow.errors import ConfigError

_ModelT = TypeVar("_ModelT", bound=BaseModel)

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MAX_LISTED_ERRORS = 50
_MAX_MESSAGE_LENGTH = 600
_MAX_REDACTION_INPUT_LENGTH = 10 * _MAX_MESSAGE_LENGTH
_UNLIMITED_LINE_WIDTH = 2**30
# A no-break space in the indentation, after a list item's dash, or after a colon.
_NO_BREAK_SPACE_PATTERN = re.compile(r"(^ *-?|:)\xa0", re.MULTILINE)
# The first pattern that matches the line of a syntax error selects the hint.
_SYNTAX_HINTS_BY_PATTERN = {
    r"^```": "Remove the Markdown code fences.",
    r"^ *\t": "Indent with spaces, not tabs.",
    r'"[^"]*\\': "Put a Windows path in single quotes, or write it with /.",
    r"[:\[,-] *[@%*`]": "Put quotes around a value that starts with @, % or *.",
    r"\{\{|\$\{": "Put quotes around a value with {{ }} or ${ }.",
}


@dataclass(frozen=True)
class YamlFile:
    """A parsed YAML file."""

    path: Path
    data: object
    """Nested dicts with string keys, lists, strings, numbers, booleans, dates and None."""
    line_numbers: Mapping[KeyPath, int]
    """The one-based line number of each key and list item."""

    def validate_as(self, model: type[_ModelT]) -> _ModelT:
        """Validate `data` as `model`, resolving relative paths against the file's directory."""
        if self.data is None:
            raise ConfigError(f"{self.path} contains no settings. Check that it was saved.")
        context = {BASE_DIRECTORY_CONTEXT_KEY: self.path.parent}
        try:
            return model.model_validate(self.data, context=context)
        except ValidationError as error:
            raise self.build_config_error(list_validation_errors(error)) from None

    def build_config_error(self, errors: Iterable[tuple[KeyPath, str]]) -> ConfigError:
        """Return one `ConfigError` that lists the `(key_path, message)` pairs in line order."""
        sorted_errors = sorted(errors, key=lambda error: self._get_line_number(error[0]))
        lines = [self._format_error(*error) for error in sorted_errors[:_MAX_LISTED_ERRORS]]
        if omitted_count := len(sorted_errors) - len(lines):
            lines.append(f"... and {omitted_count:,} more.")
        return ConfigError("\n".join(lines))

    def _format_error(self, key_path: KeyPath, message: str) -> str:
        if key_path:
            message = f"{format_key_path(key_path)}: {message}"
        line = f"{self.path}:{self._get_line_number(key_path)}: {message}"
        # The message quotes the invalid value, which can be long or contain a password. Redact
        # before the final truncation, because a truncated URL may not match the secret patterns.
        line = redact_secrets(line[:_MAX_REDACTION_INPUT_LENGTH])
        return line if len(line) <= _MAX_MESSAGE_LENGTH else f"{line[:_MAX_MESSAGE_LENGTH]}..."

    def _get_line_number(self, key_path: KeyPath) -> int:
        """Return the line number of `key_path`, or of its closest ancestor in the file."""
        while key_path and key_path not in self.line_numbers:
            key_path = key_path[:-1]
        return self.line_numbers.get(key_path, 1)


def read_yaml(path: str | os.PathLike[str]) -> YamlFile:
    """Read and parse a YAML file encoded as UTF-8, UTF-16 or cp1252.

    Raises
    ------
    ConfigError
        If the file is unreadable, exceeds a size limit, or is not a single YAML document.
    """
    path = Path(path)
    text = _read_text(path)
    try:
        document = YamlDocument(yaml.parse(text, _LOADER))
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_format_syntax_error(path, text, error)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        reason = str(error).splitlines()[0]
        raise ConfigError(f"{path} is not YAML text ({reason}). Save it as UTF-8.") from None
    return YamlFile(path, document.data, document.line_numbers)


def dump_yaml(value: object, *, single_line: bool = False) -> str:
    """Serialize `value` as YAML that `read_yaml` parses back to an equal value."""
    return yaml.dump(
        value,
        Dumper=_ConfigDumper,
        # None selects flow style only for collections of scalars.
        default_flow_style=True if single_line else None,
        width=_UNLIMITED_LINE_WIDTH if single_line else None,
        allow_unicode=True,
        sort_keys=False,
    )


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_CONFIG_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ConfigError(f"Cannot read {path}: {reason}. Check the path.") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(
            f"{path} has over {MAX_CONFIG_BYTES:,} bytes, which is the limit for a config. Check "
            "that it is not a data file."
        )
    # The ASCII fast path avoids importing the detection library.
    encoding = "ascii" if content.isascii() else detect_encoding(content)
    if encoding is None:
        raise ConfigError(f"{path} is not YAML text. Save it as UTF-8.")
    return content.decode(encoding)


def _format_syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> str:
    # A no-break space is invisible, and the parser reports the resulting error on a later line.
    if no_break_space := _NO_BREAK_SPACE_PATTERN.search(text):
        line_number = text.count("\n", 0, no_break_space.end()) + 1
        return f"{path}:{line_number}: replace the no-break spaces (U+00A0) with spaces."
    line_index = error.problem_mark.line if error.problem_mark else 0
    message = f"{path}:{line_index + 1}: {error.problem}"
    if error.context and error.context_mark:
        message += f", {error.context} from line {error.context_mark.line + 1}"
    lines = text.splitlines()
    hint = _find_syntax_hint(lines[line_index]) if line_index < len(lines) else ""
    return redact_secrets(f"{message}. {hint}".strip())


def _find_syntax_hint(line: str) -> str:
    for pattern, hint in _SYNTAX_HINTS_BY_PATTERN.items():
        if re.search(pattern, line):
            return hint
    return ""


class _ConfigDumper(yaml.SafeDumper):
    """Emits no aliases, and quotes each string that `read_yaml` would parse as another type."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None
        if not data.isprintable():
            # Double quotes escape line breaks, so the scalar stays on one line. `imputeflow init`
            # requires that to comment out a setting with a single `#`.
            style = '"'
        elif parse_plain_scalar(data) != data:
            # For example 1e3, which is a string in PyYAML's YAML 1.1 but a float in YAML 1.2.
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)

    def ignore_aliases(self, data: object) -> bool:
        return True


_ConfigDumper.add_representer(str, _ConfigDumper.represent_str)

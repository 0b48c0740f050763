"""Renders a report as Markdown without charts, for a pull request, a chat or a CI job summary."""

import re
from functools import cache

from jinja2 import Template

from imputeflow.report.formatting import INLINE_CODE_PATTERN, escape_control_characters
from imputeflow.report.records import ReportData
from imputeflow.report.templating import build_template_context, create_environment

_SPECIAL_CHARACTER_PATTERN = re.compile(
    r"[\\`*\[\]<>|&~#$@]"  # markup, issue references, math and mentions
    r"|(?<![^\W_])_|_(?![^\W_])"  # emphasis; an underscore inside a word is literal
    r"|:(?=[/a-z])|(?<=www)\."  # autolinks and emoji codes
    r"|^[-+](?= )"  # list items
)


class _EscapedMarkdown(str):
    """Markdown that must not be escaped again."""


def render_markdown(report: ReportData) -> str:
    """Render `report`, escaping all text that comes from the data or the config."""
    return _load_template().render(build_template_context(report))


@cache
def _load_template() -> Template:
    environment = create_environment(_escape_markdown, autoescape=False)
    environment.filters |= {
        "render_code_block": _render_code_block,
        "render_inline_code": _render_inline_code,
    }
    return environment.get_template("report.md")


def _escape_markdown(value: object) -> str:
    if isinstance(value, _EscapedMarkdown):
        return value
    line = escape_control_characters(value).replace("\n", " ")
    return _SPECIAL_CHARACTER_PATTERN.sub(r"\\\g<0>", line)


def _render_code_block(text: str) -> _EscapedMarkdown:
    """Wrap `text` in a code fence that is longer than any run of backticks in it."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return _EscapedMarkdown(f"{fence}text\n{escape_control_characters(text)}\n{fence}")


def _render_inline_code(message: object) -> _EscapedMarkdown:
    """Escape `message`, except for the settings that it quotes in backticks."""
    segments = INLINE_CODE_PATTERN.split(str(message))  # odd indices hold the captured settings
    return _EscapedMarkdown(
        "".join(
            f"`{segment}`" if index % 2 else _escape_markdown(segment)
            for index, segment in enumerate(segments)
        )
    )

"""Renders a report as one self-contained HTML page, with inline CSS and SVG and no scripts."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Template
from markupsafe import Markup

from imputeflow.config.yaml_io import dump_yaml
from imputeflow.report.charts.column_charts import plot_column
from imputeflow.report.charts.history_charts import plot_column_history, plot_table_history
from imputeflow.report.charts.missingness_matrix import (
    group_co_missing_columns,
    plot_missingness_matrix,
)
from imputeflow.report.charts.svg import ChartFigure
from imputeflow.report.formatting import INLINE_CODE_PATTERN, escape_control_characters
from imputeflow.report.ratings import count_missing_by_grade
from imputeflow.report.records import ColumnReport, LeafRule, ReportData
from imputeflow.report.templating import build_template_context, create_environment

MAX_COLUMN_CARDS = 80
_MAX_OUTLINE_LINES = 40
_STYLESHEET = files("imputeflow.report").joinpath("templates/page.css").read_text("utf-8")
_STYLESHEET_HASH = b64encode(sha256(_STYLESHEET.encode()).digest()).decode()
# Allows the inline stylesheet, and blocks every script and external resource.
_CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLESHEET_HASH}'; "
    "base-uri 'none'; form-action 'none'"
)


class RuleOutlineLine(NamedTuple):
    """One node in the indented outline of a decision tree."""

    depth: int
    condition: str
    leaf: LeafRule | None
    """None for an internal node."""


class _ColumnCard(NamedTuple):
    """The section of the page that shows the details of one column."""

    column: ColumnReport
    anchor: str
    figures: list[ChartFigure]
    rule_outline: list[RuleOutlineLine]


def render_html(report: ReportData, *, page_url: str = "") -> str:
    """Render `report` as an HTML document.

    `page_url` prefixes the fragment links. A `srcdoc` iframe needs it, because it resolves
    relative links against the URL of its parent.
    """
    co_missing = report.joint_gaps
    groups = group_co_missing_columns(co_missing) if co_missing else []
    cards = _build_column_cards(report)
    return _load_template().render(
        build_template_context(report),
        page_url=page_url,
        stylesheet=Markup(_STYLESHEET),
        content_security_policy=_CONTENT_SECURITY_POLICY,
        missing_counts_by_grade=count_missing_by_grade(report),
        cards=cards,
        anchors={card.column.name: card.anchor for card in cards},
        example_columns=_order_example_columns(report),
        co_missing_groups=groups,
        missingness_matrix=plot_missingness_matrix(co_missing, groups) if co_missing else None,
        history_figures=list(plot_table_history(report.history)) if report.history else [],
    )


def render_iframe(report: ReportData) -> str:
    """Render `report` for a notebook, in a sandboxed iframe that isolates its stylesheet."""
    iframe = Markup(
        '<iframe sandbox title="imputeflow report" srcdoc="{}" '
        'style="width:100%;height:44rem;border:1px solid #d8dde5;resize:vertical"></iframe>'
    )
    return str(iframe.format(render_html(report, page_url="about:srcdoc")))


def build_rule_outline(rules: Sequence[LeafRule]) -> list[RuleOutlineLine]:
    """Return the outline of a tree, omitting its smallest leaves until the line limit is met."""
    retained_rules = list(rules)
    lines = list(_iter_outline_lines(retained_rules))
    while len(lines) > _MAX_OUTLINE_LINES and len(retained_rules) > 1:
        retained_rules.remove(min(retained_rules, key=lambda rule: rule.rows))
        lines = list(_iter_outline_lines(retained_rules))
    return lines


def _iter_outline_lines(rules: Sequence[LeafRule]) -> Iterator[RuleOutlineLine]:
    """Yield a line per condition, skipping the prefix shared with the previous rule."""
    previous_path: tuple[str, ...] = ()
    for rule in rules:
        path = rule.conditions
        for depth, condition in enumerate(path):
            if depth == len(path) - 1:
                yield RuleOutlineLine(depth, condition, rule)
            elif path[: depth + 1] != previous_path[: depth + 1]:
                yield RuleOutlineLine(depth, condition, None)
        previous_path = path


@cache
def _load_template() -> Template:
    environment = create_environment(_sanitize_value, autoescape=True)
    environment.filters |= {"render_inline_code": _render_inline_code, "dump_yaml": dump_yaml}
    return environment.get_template("page.html")


def _build_column_cards(report: ReportData) -> list[_ColumnCard]:
    selected_names = _select_card_columns(report)
    cards = []
    for index, column in enumerate(report.columns):
        if column.name not in selected_names:
            continue
        figures = list(plot_column(column))
        if report.history:
            figures += plot_column_history(report.history, column)
        rule_outline = build_rule_outline(column.insight.rules if column.insight else ())
        cards.append(_ColumnCard(column, f"column-{index}", figures, rule_outline))
    return cards


def _select_card_columns(report: ReportData) -> set[str]:
    """Select columns with a gate violation or an anomaly first, then by imputed count."""
    flagged_names = {result.column for result in report.gates if result.outcome in ("warn", "fail")}
    if report.history:
        flagged_names |= {anomaly.column for anomaly in report.history.changes}
    candidates = [
        column
        for column in report.columns
        if column.filled or column.scores or column.name in flagged_names
    ]
    candidates.sort(key=lambda column: (column.name not in flagged_names, -column.filled))
    return {column.name for column in candidates[:MAX_COLUMN_CARDS]}


def _order_example_columns(report: ReportData) -> list[str]:
    """Return the columns of the example rows, with the imputed columns first."""
    imputed_names = {name for row in report.shown_rows for name in row.filled}
    names = dict.fromkeys(name for row in report.shown_rows for name in row.values)
    return sorted(names, key=lambda name: name not in imputed_names)


def _sanitize_value(value: object) -> object:
    return value if isinstance(value, Markup) else escape_control_characters(value)


def _render_inline_code(message: str) -> Markup:
    """Escape `message`, and wrap the settings that it quotes in backticks in `<code>`."""
    escaped_message = str(Markup.escape(escape_control_characters(message)))
    return Markup(INLINE_CODE_PATTERN.sub(r"<code>\1</code>", escaped_message))

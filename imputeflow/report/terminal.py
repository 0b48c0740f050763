"""Renders a report for the terminal with rich.

Text from the data or the config is wrapped in `Text`, so that rich never parses it as markup.
"""

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from imputeflow.report.findings import (
    ReportFinding,
    build_headline,
    collect_findings,
    describe_score_coverage,
    format_totals,
)
from imputeflow.report.formatting import EMPTY_PLACEHOLDER, escape_control_characters, format_count
from imputeflow.report.ratings import (
    Grade,
    format_primary_metric,
    rate_column,
    select_summary_columns,
)
from imputeflow.report.records import ColumnReport, ReportData

_COLOR_BY_GRADE = {
    Grade.GOOD: "green",
    Grade.FAIR: "green",
    Grade.NO_GAIN: "yellow",
    Grade.DOUBTFUL: "yellow",
    Grade.WORSE: "red",
}


def build_escaped_text(text: object, style: str = "") -> Text:
    """Return `text` as a renderable in which markup and control characters have no effect."""
    return Text(escape_control_characters(text), style)


def render_terminal_report(report: ReportData) -> RenderableType:
    """Render the totals, the column table, the gate summary and the findings."""
    title = format_totals(report) if report.status == "ok" else f"{build_headline(report).title}."
    sections: list[RenderableType] = [Text(title, "bold")]
    if report.error:
        sections.append(build_escaped_text(report.error))
    if columns := select_summary_columns(report):
        sections.append(_build_column_table(columns))
    if any(column.scores for column in columns):
        legend = "Scores come from hidden observed cells. The baseline is the best simple method."
        sections += [Text(line, "dim") for line in (legend, *describe_score_coverage(report))]
    gate_outcomes = [result.outcome for result in report.gates if result.outcome != "skip"]
    if set(gate_outcomes) == {"pass"}:
        sections.append(Text(f"Passed {format_count(len(gate_outcomes), 'gate check')}.", "green"))
    if findings := collect_findings(report):
        sections.append(_build_findings_grid(findings))
    return Group(*sections)


def render_plain_text(report: ReportData) -> str:
    """Render the terminal report at a fixed width and without colors, for logs."""
    console = Console(width=100, color_system=None)
    with console.capture() as capture:
        console.print(render_terminal_report(report))
    return capture.get()


def _build_column_table(columns: list[ColumnReport]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("Column", overflow="fold")
    table.add_column("Gaps", justify="right", no_wrap=True)
    table.add_column("Method", no_wrap=True, max_width=14)
    table.add_column("Metric", no_wrap=True)
    table.add_column("Score", justify="right", no_wrap=True)
    table.add_column("Baseline", justify="right", no_wrap=True)
    table.add_column("Rating", no_wrap=True)
    for column in columns:
        grade = rate_column(column).grade
        table.add_row(
            _build_single_line_text(column.name),
            f"{column.gaps:,}",
            build_escaped_text(column.method or EMPTY_PLACEHOLDER),
            *format_primary_metric(column),
            Text(grade.value, _COLOR_BY_GRADE.get(grade, "")),
        )
    return table


def _build_findings_grid(findings: list[ReportFinding]) -> Table:
    grid = Table.grid("", "", padding=(0, 1))
    grid.columns[1].overflow = "fold"
    for finding in findings:
        bullet = Text("!", "yellow") if finding.severity == "warn" else "-"
        grid.add_row(bullet, _build_single_line_text(finding))
    return grid


def _build_single_line_text(text: object) -> Text:
    # Column names from surveys often contain line breaks, which would look like additional rows.
    return build_escaped_text(str(text).replace("\r\n", " ").replace("\n", " "))

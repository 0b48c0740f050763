"""Renders the result of `imputeflow compare`: a ranking per column, then a summary per method."""

from collections.abc import Iterator

from rich import box
from rich.columns import Columns
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Column, Table

from imputeflow.cli.console import render_escaped_line
from imputeflow.jobs.commands.compare_methods import (
    BASELINE_METHODS,
    ColumnRanking,
    MethodComparison,
)
from imputeflow.report.formatting import (
    EMPTY_PLACEHOLDER,
    format_count,
    format_duration,
    format_number,
    format_percentage,
)


def render_comparison(comparison: MethodComparison) -> Iterator[RenderableType]:
    """Yield the column rankings, the method table and the footnotes."""
    method_name_width = max(len(summary.method) for summary in comparison.methods)
    for column in comparison.columns:
        yield from _render_column_ranking(column, method_name_width)
    yield _render_method_table(comparison)
    yield from _render_footnotes(comparison)


def _render_column_ranking(
    column: ColumnRanking, method_name_width: int
) -> Iterator[RenderableType]:
    is_accuracy = column.metric == "accuracy"
    metric_name = "accuracy" if is_accuracy else "RMSE"
    details = (
        f": {format_count(column.gaps, 'missing value')}; {metric_name} on "
        f"{format_count(column.cells, 'held-out cell')}"
    )
    yield render_escaped_line(column.column, "bold") + render_escaped_line(details, "not bold")

    lines = []
    for rank, entry in enumerate(column.ranking, 1):
        score = format_percentage(entry.score) if is_accuracy else format_number(entry.score)
        asterisk = "*" if entry.near_best else " "
        style = "green" if entry.near_best else _get_method_style(entry.method)
        text = f"{rank:2} {entry.method:{method_name_width}} {score:>6}{asterisk}"
        lines.append(render_escaped_line(text, style))
    yield Padding(Columns(lines, column_first=True, padding=(0, 2)), (0, 0, 1, 0), expand=False)


def _render_method_table(comparison: MethodComparison) -> Table:
    columns = (
        Column(title, justify="right") for title in ("Relative error", "Best or near best", "Time")
    )
    table = Table("Method", *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for summary in comparison.methods:
        table.add_row(
            render_escaped_line(summary.method),
            EMPTY_PLACEHOLDER if summary.error is None else f"{summary.error:.2f}",
            f"{summary.near_best} of {len(comparison.columns)}",
            format_duration(summary.seconds),
            style=_get_method_style(summary.method),
        )
    return table


def _render_footnotes(comparison: MethodComparison) -> Iterator[RenderableType]:
    if comparison.columns:
        yield render_escaped_line("* Within one standard error of the best.", "dim")
        yield render_escaped_line(
            "The error is relative to mean or mode imputation. Time includes fitting and imputing.",
            "dim",
        )
    for column_name, reason in comparison.not_scored.items():
        yield render_escaped_line(f"No ranking for {column_name}: {reason}.")
    for method, message in comparison.failed.items():
        yield render_escaped_line(f"{method} failed: {message}", "yellow")
    if comparison.compared_rows < comparison.rows:
        yield render_escaped_line(
            f"Compared on {comparison.compared_rows:,} rows. Use --rows to change the limit."
        )
    incomplete_fraction = comparison.rows_with_gaps / max(comparison.rows, 1)
    yield render_escaped_line(
        f"Dropping incomplete rows would remove {comparison.rows_with_gaps:,} of "
        f"{format_count(comparison.rows, 'row')} ({format_percentage(incomplete_fraction)})."
    )


def _get_method_style(method: str) -> str:
    return "dim" if method in BASELINE_METHODS else ""

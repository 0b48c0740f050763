"""Renders the result of `imputeflow explain`: each imputed value of a row and its provenance."""

import re
from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Column, Table

from imputeflow.cli.console import render_escaped_line
from imputeflow.jobs.commands.explain_cells import (
    ExplainedCell,
    ExplainedDonor,
    ExplainedRow,
    JobExplanation,
)
from imputeflow.report.formatting import format_list, format_number, format_percentage

_MAX_DISPLAYED_DONORS = 10
_LONG_DECIMAL_PATTERN = re.compile(r"-?\d+\.\d{8,}")


def render_explanation(explanation: JobExplanation) -> Iterator[RenderableType]:
    """Yield a block for each explained row."""
    if not explanation.rows:
        yield render_escaped_line("No row has a missing value to impute in the selected columns.")
    for row in explanation.rows:
        yield from _render_row(row, explanation)


def _render_row(row: ExplainedRow, explanation: JobExplanation) -> Iterator[RenderableType]:
    yield render_escaped_line(f"Row {row.row}{_format_key_suffix(row.key)}", "bold")
    if row.dropped:
        yield _render_indented_line("The row is excluded by `drop` and is not imputed.")
    elif row.observed:
        values = format_list([f"{name} = {value}" for name, value in row.observed.items()])
        yield _render_indented_line(f"Observed values: {values}", "dim" if row.gaps else "")
    for cell in row.gaps:
        yield ""
        if cell.value is None:
            yield _render_indented_line(f"{cell.column} remains missing: {cell.reason}", "yellow")
        else:
            yield _render_indented_line(
                f"{cell.column} = {_format_imputed_value(cell.value)}", "bold green"
            )
            yield Padding.indent(_render_cell_details(cell, explanation), 4)


def _render_cell_details(cell: ExplainedCell, explanation: JobExplanation) -> Table:
    table = Table.grid(Column(style="dim"), Column(overflow="fold"), padding=(0, 2))
    table.add_row("Method", render_escaped_line(cell.method))
    if cell.fallback:
        table.add_row("Fallback", render_escaped_line(cell.fallback, "yellow"))
    if cell.constraint:
        table.add_row("Constraint", render_escaped_line(cell.constraint))
    if cell.out_of_support:
        reason = "a predictor is an unseen label or far outside the fitted range"
        table.add_row("Out of support", render_escaped_line(reason, "yellow"))
    if cell.why:
        table.add_row("Explanation", render_escaped_line(cell.why))
    if cell.clipped:
        table.add_row("Clipped", "to the nearest value that satisfies the constraints")
    if cell.lower is not None:
        bounds = f"{_format_value(cell.lower)} to {_format_value(cell.upper)}"
        table.add_row(
            f"{format_percentage(explanation.interval, 0)} interval", render_escaped_line(bounds)
        )
    if cell.probability is not None:
        table.add_row("Probability", format_percentage(cell.probability, 0))
    if cell.donors:
        table.add_row("Donors", _render_donors(cell.donors, explanation.model))
    return table


def _render_donors(donors: Sequence[ExplainedDonor], model_path: str | None) -> Table:
    """Tabulate the donors. Those of a saved model have no known value or key."""
    table = Table.grid(padding=(0, 2))
    for donor in donors[:_MAX_DISPLAYED_DONORS]:
        distance = f"distance {format_number(donor.distance)}"
        if model_path:
            row_description = f"row {donor.row} of the training data of {model_path}"
            table.add_row(render_escaped_line(row_description), distance)
        else:
            row_description = f"row {donor.row}{_format_key_suffix(donor.key)}"
            table.add_row(
                render_escaped_line(donor.value), render_escaped_line(row_description), distance
            )
    omitted_count = len(donors) - _MAX_DISPLAYED_DONORS
    if omitted_count > 0:
        empty_value_cell = [] if model_path else [""]
        table.add_row(*empty_value_cell, f"and {omitted_count} more")
    return table


def _render_indented_line(text: str, style: str = "") -> Padding:
    return Padding.indent(render_escaped_line(text, style), 2)


def _format_key_suffix(key: Mapping[str, object]) -> str:
    pairs = ", ".join(f"{name} = {value}" for name, value in key.items())
    return f" ({pairs})" if key else ""


def _format_imputed_value(value: str) -> str:
    """Shorten a number with many decimal places. The JSON output keeps every digit."""
    return _format_value(float(value)) if _LONG_DECIMAL_PATTERN.fullmatch(value) else value


def _format_value(value: object) -> str:
    """Round a float to six significant digits, unless that would drop integer digits."""
    return f"{value:.6g}" if isinstance(value, float) and abs(value) < 1e6 else str(value)

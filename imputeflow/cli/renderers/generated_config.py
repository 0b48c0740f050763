"""Renders the result of `imputeflow init`: the inferred settings and the next command to run."""

import shlex
from collections.abc import Iterator

from rich.console import RenderableType

from imputeflow.cli.console import render_escaped_line
from imputeflow.jobs.config_inference.generate_config import GeneratedConfig
from imputeflow.jobs.config_inference.infer_settings import InferredSettings
from imputeflow.report.formatting import format_count, format_list


def render_inference_summary(generated: GeneratedConfig) -> Iterator[RenderableType]:
    """Yield a headline, the applied settings (`-`) and the commented-out suggestions (`?`)."""
    inferred = generated.proposal
    yield render_escaped_line(_format_headline(inferred), "bold")
    for description in _describe_applied_settings(inferred):
        yield render_escaped_line(f"- {description}")
    suggestions = list(_describe_suggestions(inferred))
    for description in suggestions:
        yield render_escaped_line(f"? {description}", "yellow")
    if suggestions:
        yield render_escaped_line(
            "Suggestions (?) are commented out in the config. Uncomment one to apply it.", "dim"
        )
    next_command = f"imputeflow run {shlex.quote(str(generated.config))}"
    yield render_escaped_line(f"Wrote {generated.config}. Next: {next_command}")


def _format_headline(inferred: InferredSettings) -> str:
    missing_counts = [count for count in inferred.gaps.values() if count]
    summary = "no missing values"
    if missing_counts:
        summary = (
            f"{format_count(sum(missing_counts), 'missing value')} in "
            f"{format_count(len(missing_counts), 'column')}"
        )
    return f"Profiled {format_count(inferred.rows, 'row')}: {summary}."


def _describe_applied_settings(inferred: InferredSettings) -> Iterator[str]:
    for description in _describe_sentinels(inferred, is_certain=True):
        yield f"Sentinel value, treated as missing: {description}."
    time_order = inferred.series
    if time_order and time_order.sure:
        grouping = f", grouped by {format_list(time_order.group_by)}" if time_order.group_by else ""
        yield f"Time series ordered by {format_list(time_order.order_by)}{grouping}."
    if column_names := [condition.column for condition in inferred.conditions]:
        yield f"Columns that apply to some rows only: {format_list(column_names)}."
    if checks := [check.sql for check in inferred.checks if check.sure]:
        yield f"Equations: {format_list(checks)}."
    if inferred.constraints:
        yield f"Lookups, monotonic series or angles: {format_list(list(inferred.constraints))}."
    if inferred.ignore:
        yield f"Identifier and free-text columns, ignored: {format_list(inferred.ignore)}."


def _describe_suggestions(inferred: InferredSettings) -> Iterator[str]:
    for description in _describe_sentinels(inferred, is_certain=False):
        yield f"Possible sentinel value: {description}."
    time_order = inferred.series
    if time_order and not time_order.sure:
        yield f"Possible time series ordered by {format_list(time_order.order_by)}."
    if checks := [check.sql for check in inferred.checks if not check.sure]:
        yield f"Possible checks: {format_list(checks)}."
    if inferred.scales:
        yield f"Possible ordinal categories in {format_list(list(inferred.scales))}."
    if inferred.codes:
        yield f"Possible integer category codes in {format_list(inferred.codes)}."


def _describe_sentinels(inferred: InferredSettings, *, is_certain: bool) -> Iterator[str]:
    """Yield each distinct sentinel value with the columns that contain it."""
    columns_by_value: dict[object, list[str]] = {}
    for sentinel in inferred.markers:
        if sentinel.sure == is_certain:
            columns_by_value.setdefault(sentinel.value, []).append(sentinel.column)
    for value, column_names in columns_by_value.items():
        yield f"{value!r} in {format_list(column_names)}"

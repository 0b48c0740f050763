"""Plots missing fractions, errors and row counts over the runs of a job."""

from collections.abc import Callable, Collection, Iterator, Sequence
from math import ceil

import leather

from imputeflow.report.charts.svg import (
    AMBER,
    BLUE,
    DEFAULT_WIDTH,
    RED,
    AxisScale,
    BubbleShape,
    ChartFigure,
    SvgChart,
    build_zero_based_scale,
    format_number_tick,
    format_percentage_tick,
)
from imputeflow.report.formatting import format_duration
from imputeflow.report.ratings import is_categorical
from imputeflow.report.records import ColumnReport, HistoryEntry, HistoryMetric, RunHistory

_TABLE_CHART_WIDTH = 460
_CHART_HEIGHT = 220
_MAX_DATE_TICKS = 4
_ANOMALY_DIAMETER = 15
_FAILURE_DIAMETER = 7


def plot_table_history(history: RunHistory) -> Iterator[ChartFigure]:
    """Plot the mean missing fraction, the mean relative error and the row count of each run."""
    runs = history.runs
    yield from _plot_time_series(
        runs,
        "Share of cells missing",
        [_compute_mean_missing_fraction(run) for run in runs],
        format_percentage_tick,
        _find_anomalous_runs(history, "missing"),
        _TABLE_CHART_WIDTH,
    )
    yield from _plot_time_series(
        runs,
        "Error as a share of the baseline's",
        [_compute_mean_relative_error(run) for run in runs],
        format_percentage_tick,
        _find_anomalous_runs(history, "error"),
        _TABLE_CHART_WIDTH,
    )
    row_counts = [run.rows or None for run in runs]
    yield from _plot_time_series(
        runs, "Rows", row_counts, format_number_tick, width=_TABLE_CHART_WIDTH
    )


def plot_column_history(history: RunHistory, column: ColumnReport) -> Iterator[ChartFigure]:
    """Plot the missing fraction and the error of `column` in each run."""
    entries = [run.columns.get(column.name) for run in history.runs]
    yield from _plot_time_series(
        history.runs,
        "Missing share over time",
        [entry.missing if entry else None for entry in entries],
        format_percentage_tick,
        _find_anomalous_runs(history, "missing", column.name),
    )
    format_tick: Callable[[float], str]
    if is_categorical(column):
        title = "Wrong labels over time"
        format_tick = format_percentage_tick
    else:
        title = "RMSE over time"
        format_tick = format_duration if column.kind == "date" else format_number_tick
    yield from _plot_time_series(
        history.runs,
        title,
        [entry.error if entry else None for entry in entries],
        format_tick,
        _find_anomalous_runs(history, "error", column.name),
    )


def _compute_mean_missing_fraction(run: HistoryEntry) -> float | None:
    fractions = [column.missing for column in run.columns.values()]
    return sum(fractions) / len(fractions) if fractions else None


def _compute_mean_relative_error(run: HistoryEntry) -> float | None:
    skills = [column.skill for column in run.columns.values() if column.skill is not None]
    return 1 - sum(skills) / len(skills) if skills else None


def _find_anomalous_runs(
    history: RunHistory, metric: HistoryMetric, column_name: str | None = None
) -> set[int]:
    """Return the indices of the runs with an anomaly in `column_name`, or in any column if None."""
    return {
        anomaly.run
        for anomaly in history.changes
        if anomaly.figure == metric and column_name in (None, anomaly.column)
    }


def _plot_time_series(
    runs: Sequence[HistoryEntry],
    title: str,
    values: Sequence[float | None],
    format_tick: Callable[[float], str],
    anomaly_indices: Collection[int] = (),
    width: int = DEFAULT_WIDTH,
) -> Iterator[ChartFigure]:
    """Yield a line chart of `values`, or nothing if under two are non-null or all are 0."""
    points = [(index, value) for index, value in enumerate(values) if value is not None]
    if len(points) < 2 or not any(values):
        return
    anomaly_markers = [
        (index, value, _ANOMALY_DIAMETER) for index, value in points if index in anomaly_indices
    ]
    failure_markers = [
        (index, values[index] or 0, _FAILURE_DIAMETER)
        for index, run in enumerate(runs)
        if run.status == "failed"
    ]
    y_scale = build_zero_based_scale(max(value for _, value in points), format_tick)
    chart = SvgChart(_build_run_scale(runs), y_scale)
    chart.add_series("runs", points, leather.Line(BLUE))
    chart.add_series("sudden change", anomaly_markers, BubbleShape(AMBER))
    chart.add_series("failed", failure_markers, BubbleShape(RED))
    yield ChartFigure(title, chart.render_svg(title, width, _CHART_HEIGHT))


def _build_run_scale(runs: Sequence[HistoryEntry]) -> AxisScale:
    """Return a scale on which the runs are evenly spaced, with a tick at the last run."""
    is_single_day = runs[0].date.date() == runs[-1].date.date()
    date_format = "%H:%M" if is_single_day else "%d %b"
    tick_step = ceil(len(runs) / _MAX_DATE_TICKS)
    tick_labels = {
        float(index): runs[index].date.strftime(date_format)
        for index in range(len(runs) - 1, -1, -tick_step)
    }
    padding = len(runs) / 25
    return AxisScale(-padding, len(runs) - 1 + padding, tick_labels)

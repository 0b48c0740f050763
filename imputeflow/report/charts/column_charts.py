"""Plots one column: its distribution, holdout predictions, importances and validation curve."""

from collections.abc import Iterator, Sequence
from math import ceil

import leather

from imputeflow.report.charts.bin_scale import build_bin_scale, compute_bin_centers
from imputeflow.report.charts.svg import (
    BLUE,
    DARK_GRAY,
    GRAY,
    ORANGE,
    AxisScale,
    BubbleShape,
    ChartFigure,
    RectangleShape,
    SvgChart,
    build_categorical_x_scale,
    build_categorical_y_scale,
    build_matrix_scales,
    build_zero_based_scale,
    compute_ticks,
    format_percentage_tick,
    truncate_middle,
)
from imputeflow.report.formatting import format_count
from imputeflow.report.records import ColumnReport, Distribution, HoldoutHistogram, TuningCurve

_MAX_PREDICTORS = 7
_MAX_CANDIDATE_TICKS = 8
_MAX_X_AXIS_CHARACTERS = 28
_SELECTED_CANDIDATE_DIAMETER = 12
_OTHER_CATEGORY = "(other)"
_TRANSLUCENT_BLUE = f"{BLUE}b0"

_Rectangle = tuple[float, float, float, float]


def plot_column(column: ColumnReport) -> Iterator[ChartFigure]:
    """Yield each chart for which `column` has data."""

    def render_figure(title: str, chart: SvgChart) -> ChartFigure:
        return ChartFigure(title, chart.render_svg(f"{column.name}: {title}"))

    is_date = column.kind == "date"
    distribution = column.distribution
    if distribution and any((*distribution.observed, *distribution.filled)):
        title = "Observed and filled values" if column.filled else "Observed values"
        if distribution.labels:
            yield render_figure(title, _plot_category_frequencies(distribution))
        elif distribution.edges:
            yield render_figure(title, _plot_histogram(distribution, is_date))

    if column.scores and column.scores.held_out:
        histogram = column.scores.held_out
        title = f"{format_count(column.scores.cells, 'hidden cell')}: fill against actual"
        if histogram.labels:
            yield render_figure(title, _plot_confusion_matrix(histogram))
        else:
            yield render_figure(title, _plot_predicted_against_actual(histogram, is_date))

    summary = column.insight
    if summary and any(summary.importance.values()):
        yield render_figure("Importance of predictors", _plot_importances(summary.importance))
    if summary and summary.tuning and len(set(summary.tuning.values)) > 1:
        title = f"Tuning: {summary.tuning.metric} against {summary.tuning.setting}"
        yield render_figure(title, _plot_validation_curve(summary.tuning))


def _plot_histogram(distribution: Distribution, is_date: bool) -> SvgChart:
    """Plot observed and training values above the axis, and imputed values below it.

    Imputed values have a separate scale, because their peak frequency is often much higher.
    """
    centers = compute_bin_centers(distribution)

    def build_bars(frequencies: list[float], divisor: float) -> list[_Rectangle]:
        return [
            (center - 0.45, 0, center + 0.45, frequency / divisor)
            for center, frequency in zip(centers, frequencies, strict=False)
            if frequency
        ]

    observed, imputed, training = _compute_frequencies(distribution)
    nonempty_bins = {
        index
        for frequencies in (observed, imputed, training)
        for index, frequency in enumerate(frequencies)
        if frequency
    }
    max_upper_frequency = max(observed + training)
    max_lower_frequency = max(imputed, default=0)
    y_labels = {1.0: f"{max_upper_frequency:.0%}", 0.0: "0"}
    if imputed:
        y_labels[-1.0] = f"{max_lower_frequency:.0%}"
    x_scale = build_bin_scale(distribution, nonempty_bins, is_date)
    chart = SvgChart(x_scale, AxisScale(min(y_labels), 1.05, y_labels))
    _add_distribution_series(
        chart,
        observed=build_bars(observed, max_upper_frequency),
        imputed=build_bars(imputed, -max_lower_frequency),
        training=build_bars(training, max_upper_frequency),
    )
    return chart


def _plot_category_frequencies(distribution: Distribution) -> SvgChart:
    observed, imputed, training = _compute_frequencies(distribution)
    names = list(distribution.labels)
    if any(frequencies[-1] for frequencies in (observed, imputed, training) if frequencies):
        names.append(_OTHER_CATEGORY)
    x_scale = build_zero_based_scale(max(observed + imputed + training), format_percentage_tick)
    chart = SvgChart(x_scale, build_categorical_y_scale(names))
    _add_distribution_series(
        chart,
        observed=_build_horizontal_bars(observed, half_height=0.38),
        imputed=_build_horizontal_bars(imputed, half_height=0.16),
        training=_build_horizontal_bars(training, half_height=0.38),
    )
    return chart


def _plot_predicted_against_actual(histogram: HoldoutHistogram, is_date: bool) -> SvgChart:
    centers = compute_bin_centers(histogram)
    bin_count = len(histogram.edges) - 1
    max_diameter = min(28, max(11, 200 / bin_count))
    bubbles = [
        (centers[actual], centers[predicted], diameter)
        for actual, predicted, diameter in _compute_bubbles(histogram, 2.5, max_diameter)
    ]
    scale = build_bin_scale(histogram, {*histogram.actual, *histogram.predicted}, is_date)
    chart = SvgChart(scale, scale, "actual")
    chart.add_series("fills", bubbles, BubbleShape(_TRANSLUCENT_BLUE))
    diagonal = [(0, 0), (bin_count, bin_count)]
    chart.add_series("perfect", diagonal, leather.Line(DARK_GRAY, width=1, stroke_dasharray="5 4"))
    return chart


def _plot_confusion_matrix(histogram: HoldoutHistogram) -> SvgChart:
    category_count = max(*histogram.actual, *histogram.predicted) + 1
    names = [*histogram.labels, _OTHER_CATEGORY][:category_count]
    if len(names) * (1 + max(map(len, names))) <= _MAX_X_AXIS_CHARACTERS:
        x_scale, y_scale = build_categorical_x_scale(names), build_categorical_y_scale(names)
    else:
        x_scale, y_scale = build_matrix_scales([truncate_middle(name, 12) for name in names])
    correct_bubbles: list[tuple[int, int, float]] = []
    incorrect_bubbles: list[tuple[int, int, float]] = []
    max_diameter = min(50, 140 / len(names))
    for actual, predicted, diameter in _compute_bubbles(histogram, 3, max_diameter):
        bubbles = correct_bubbles if actual == predicted else incorrect_bubbles
        bubbles.append((actual, -predicted, diameter))
    chart = SvgChart(x_scale, y_scale, "actual")
    chart.add_series("same", correct_bubbles, BubbleShape(BLUE))
    chart.add_series("different", incorrect_bubbles, BubbleShape(ORANGE))
    return chart


def _plot_importances(importances: dict[str, float]) -> SvgChart:
    """Plot the top predictors, omitting those below 1% of the highest importance."""
    top_names = sorted(importances, key=lambda name: -importances[name])[:_MAX_PREDICTORS]
    max_importance = importances[top_names[0]]
    names = [name for name in top_names if importances[name] * 100 >= max_importance]
    x_scale = build_zero_based_scale(max_importance, format_percentage_tick)
    chart = SvgChart(x_scale, build_categorical_y_scale(names, max_length=20))
    half_height = min(0.32, 0.07 * len(names))
    bars = _build_horizontal_bars([importances[name] for name in names], half_height)
    chart.add_series("importance", bars, RectangleShape(DARK_GRAY))
    return chart


def _plot_validation_curve(curve: TuningCurve) -> SvgChart:
    """Plot the error by candidate, on an ordinal axis because the grid is often logarithmic."""
    candidates = sorted(zip(curve.values, curve.errors, strict=True))
    tick_step = ceil(len(candidates) / _MAX_CANDIDATE_TICKS)
    x_labels = {
        float(index): f"{candidates[index][0]:g}" for index in range(0, len(candidates), tick_step)
    }
    min_error, max_error = min(curve.errors), max(curve.errors)
    padding = (max_error - min_error) * 0.1 or abs(max_error) * 0.1 or 1
    low, high = min_error - padding, max_error + padding
    y_labels = {tick: f"{tick:z,.6g}" for tick in compute_ticks(low, high)}
    x_scale = AxisScale(-0.4, len(candidates) - 0.6, x_labels)
    chart = SvgChart(x_scale, AxisScale(low, high, y_labels), curve.setting)
    points = [(index, error) for index, (_, error) in enumerate(candidates)]
    selected_markers = [
        (index, error, _SELECTED_CANDIDATE_DIAMETER)
        for index, (value, error) in enumerate(candidates)
        if value == curve.chosen
    ]
    chart.add_series("error", points, leather.Line(DARK_GRAY))
    chart.add_series("chosen", selected_markers, BubbleShape(BLUE))
    return chart


def _compute_frequencies(distribution: Distribution) -> list[list[float]]:
    """Return the observed, imputed and training frequencies. Each is empty if its total is 0."""
    frequencies = []
    for counts in (distribution.observed, distribution.filled, distribution.fitted):
        total = sum(counts)
        frequencies.append([count / total for count in counts] if total else [])
    return frequencies


def _add_distribution_series(
    chart: SvgChart,
    observed: list[_Rectangle],
    imputed: list[_Rectangle],
    training: list[_Rectangle],
) -> None:
    chart.add_series("observed", observed, RectangleShape(GRAY))
    chart.add_series("filled", imputed, RectangleShape(BLUE))
    chart.add_series("fitted", training, RectangleShape(DARK_GRAY, outlined=True))


def _build_horizontal_bars(lengths: Sequence[float], half_height: float) -> list[_Rectangle]:
    """Return a bar for each nonzero length, positioned for `build_categorical_y_scale`."""
    return [
        (0, -index - half_height, length, -index + half_height)
        for index, length in enumerate(lengths)
        if length
    ]


def _compute_bubbles(
    histogram: HoldoutHistogram, min_diameter: float, max_diameter: float
) -> list[tuple[int, int, float]]:
    """Return (actual bin, predicted bin, diameter), with the area proportional to the count."""
    max_count = max(histogram.cells)
    diameters = [
        max(min_diameter, max_diameter * (count / max_count) ** 0.5) for count in histogram.cells
    ]
    return list(zip(histogram.actual, histogram.predicted, diameters, strict=True))

"""Adapts the leather charting library to small inline SVG: fixed axis ranges and compact paths."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

import leather
from markupsafe import Markup

from imputeflow.report.formatting import escape_control_characters

DEFAULT_WIDTH = 380
DEFAULT_HEIGHT = 260

GRAY = "#b4bdca"
DARK_GRAY = "#3b4555"
BLUE = "#2563c9"
ORANGE = "#d9600a"
AMBER = "#eeb02c"
RED = "#b3261e"

_EXCESS_DECIMALS_PATTERN = re.compile(r"(\.\d)\d+")
_STYLESHEET_ATTRIBUTES = ("font-family", "font-size", "fill", "stroke", "stroke-width")


class ChartFigure(NamedTuple):
    """A rendered chart and its caption."""

    title: str
    svg: Markup


class AxisScale(leather.Scale):  # type: ignore[misc]
    """A linear scale from exactly `low` to `high`, with a tick at each key of `tick_labels`."""

    def __init__(self, low: float, high: float, tick_labels: Mapping[float, str]) -> None:
        self._low = low
        self._high = high
        self._tick_labels = tick_labels

    def contains(self, value: float) -> bool:
        return True

    def project(self, value: float, start: float, end: float) -> float:
        return round(start + (end - start) * (value - self._low) / (self._high - self._low), 1)

    def ticks(self) -> list[float]:
        return list(self._tick_labels)

    def format_tick(self, value: float, index: int, count: int) -> str:
        return escape_control_characters(self._tick_labels[value])


class RectangleShape(leather.Shape):  # type: ignore[misc]
    """Draws rows of opposite corners, (x0, y0, x1, y1), as rectangles in a single SVG path."""

    def __init__(self, color: str, *, outlined: bool = False) -> None:
        self._fill_color = color  # leather reads this attribute for the legend
        self._attributes = {"fill": "none", "stroke": color} if outlined else {"fill": color}

    def validate_series(self, series: leather.Series) -> None:
        pass

    def to_svg(
        self,
        width: float,
        height: float,
        x_scale: AxisScale,
        y_scale: AxisScale,
        series: leather.Series,
        palette: object,
    ) -> Element:
        subpaths = []
        for datum in series.data():
            x0, y0, x1, y1 = datum.row
            left, right = x_scale.project(x0, 0, width), x_scale.project(x1, 0, width)
            bottom, top = y_scale.project(y0, height, 0), y_scale.project(y1, height, 0)
            subpaths.append(f"M{left:g} {bottom:g}V{top:g}H{right:g}V{bottom:g}z")
        return Element("path", self._attributes, d="".join(subpaths))


class BubbleShape(RectangleShape):
    """Draws rows of (x, y, diameter in pixels) as filled circles.

    A circle is a zero-length stroke with a round cap, which takes fewer bytes than `<circle>`.
    """

    def to_svg(
        self,
        width: float,
        height: float,
        x_scale: AxisScale,
        y_scale: AxisScale,
        series: leather.Series,
        palette: object,
    ) -> Element:
        subpaths_by_diameter: dict[int, list[str]] = {}
        for datum in series.data():
            x, y, diameter = datum.row
            subpath = f"M{x_scale.project(x, 0, width):.0f} {y_scale.project(y, height, 0):.0f}h0"
            subpaths_by_diameter.setdefault(round(diameter), []).append(subpath)
        group = Element("g", {"stroke": self._fill_color, "stroke-linecap": "round"})
        for diameter, subpaths in subpaths_by_diameter.items():
            group.append(Element("path", {"stroke-width": str(diameter), "d": "".join(subpaths)}))
        return group


class SvgChart:
    """A chart with fixed scales, to which series are added."""

    def __init__(self, x_scale: AxisScale, y_scale: AxisScale, x_title: str | None = None) -> None:
        self._chart = leather.Chart()
        self._chart.set_x_scale(x_scale)
        self._chart.set_y_scale(y_scale)
        self._chart.add_x_axis(name=x_title and escape_control_characters(x_title))

    def add_series(self, name: str, rows: Sequence[Sequence[float]], shape: leather.Shape) -> None:
        """Add a series with the legend entry `name`, unless `rows` is empty."""
        if rows:
            self._chart.add_series(leather.Series(rows, name=name), shape)

    def render_svg(
        self, aria_label: str, width: int = DEFAULT_WIDTH, height: int = DEFAULT_HEIGHT
    ) -> Markup:
        """Return the chart as an `<svg>` element."""
        content = self._chart.to_svg_group(width, height)[1]  # child 0 is the background
        _minify_elements(content)
        # Crop leather's margins, except for the space that the legend needs.
        margin = round(width * leather.theme.margin)
        view_box = f"{margin} {margin - 16} {width - 1.5 * margin:g} {height - 2 * margin + 22}"
        attributes = {
            "viewBox": view_box,
            "width": str(width - 2 * margin),
            "class": "chart",
            "role": "img",
            "aria-label": escape_control_characters(aria_label),
        }
        root = Element("svg", attributes)
        root.append(content)
        return Markup(tostring(root, encoding="unicode"))  # ElementTree escapes all text


def compute_ticks(low: float, high: float, max_count: int = 5, min_step: float = 0) -> list[float]:
    """Return up to `max_count` ticks in [low, high], spaced by 1, 2 or 5 times a power of ten."""
    min_step = max((high - low) / max_count * 1.0001, min_step)
    magnitude = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
    # The tolerance prevents rounding error from excluding a tick at `low` or `high`.
    first_index = math.ceil(low / step - 1e-9)
    last_index = math.floor(high / step + 1e-9)
    return [index * step for index in range(first_index, last_index + 1)]


def build_zero_based_scale(max_value: float, format_tick: Callable[[float], str]) -> AxisScale:
    """Return a scale from 0 to slightly above `max_value`."""
    high = max_value * 1.06 or 1
    return AxisScale(0, high, {tick: format_tick(tick) for tick in compute_ticks(0, high)})


def build_categorical_y_scale(names: Sequence[str], max_length: int = 16) -> AxisScale:
    """Return a vertical categorical scale. `names[i]` is at `-i`, so that the first is on top."""
    labels = {float(-index): truncate_middle(name, max_length) for index, name in enumerate(names)}
    return AxisScale(0.5 - len(names), 0.5, labels)


def build_categorical_x_scale(names: Sequence[str]) -> AxisScale:
    """Return a horizontal categorical scale, with `names[i]` at `i`."""
    return AxisScale(-0.5, len(names) - 0.5, dict(enumerate(names)))


def build_matrix_scales(names: Sequence[str]) -> tuple[AxisScale, AxisScale]:
    """Return the x and y scales of a square matrix whose columns are too narrow for `names`.

    Each column is labeled with a letter, which is appended to the name of the matching row.
    """
    letters = ascii_uppercase[: len(names)]
    row_names = [f"{name} · {letter}" for name, letter in zip(names, letters, strict=True)]
    return build_categorical_x_scale(letters), build_categorical_y_scale(row_names, max_length=40)


def truncate_middle(name: str, max_length: int) -> str:
    """Replace the middle of a long `name` by an ellipsis; similar names often differ at the end."""
    if len(name) <= max_length:
        return name
    suffix_length = max_length // 3
    return f"{name[: max_length - suffix_length - 1]}…{name[-suffix_length:]}"


def format_percentage_tick(fraction: float) -> str:
    """Format `fraction` as a percentage without trailing zeros."""
    return f"{fraction * 100:.4g}%"


def format_number_tick(value: float) -> str:
    """Format `value` without trailing zeros, and in scientific notation if it is large."""
    return f"{value:z,.10g}" if abs(value) < 1e7 else f"{value:.6g}"


def _minify_elements(root: Element) -> None:
    """Remove the attributes that `page.css` sets, and truncate coordinates to one decimal."""
    for element in root.iter():
        if element.tag in ("text", "line"):
            for attribute in _STYLESHEET_ATTRIBUTES:
                element.attrib.pop(attribute, None)
        for attribute in ("x", "y", "x2", "y1", "y2"):
            if value := element.get(attribute):
                element.set(attribute, _EXCESS_DECIMALS_PATTERN.sub(r"\1", value))

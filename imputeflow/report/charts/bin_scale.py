"""Builds the axis of a numeric histogram.

Coordinates are in bin widths from the first edge, and tick labels are in the column's unit. The
underflow and overflow bins are offset from the two ends of the axis.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from imputeflow.frames.scalar_conversion import SECONDS_PER_DAY
from imputeflow.report.charts.svg import AxisScale, compute_ticks, format_number_tick
from imputeflow.report.records import Binning
from imputeflow.report.reference_profile import TIME_UNIT_SECONDS

_MAX_SHORT_LABEL_LENGTH = 6
_OUTLIER_BIN_PADDING = 0.7


def compute_bin_centers(binning: Binning) -> list[float]:
    """Return the coordinate of each bin, including the underflow and overflow bins."""
    bin_count = len(binning.edges) - 1
    outlier_offset = 0.5 + bin_count / 12
    inner_centers = [index + 0.5 for index in range(bin_count)]
    return [-outlier_offset, *inner_centers, bin_count + outlier_offset]


def build_bin_scale(binning: Binning, nonempty_bins: Collection[int], is_date: bool) -> AxisScale:
    """Return the scale. It covers an outlier bin only if its index is in `nonempty_bins`."""
    bin_count = len(binning.edges) - 1
    centers = compute_bin_centers(binning)
    tick_labels = _build_tick_labels(binning, is_date)
    low, high = 0.0, float(bin_count)
    for bin_index, symbol in ((0, "<"), (bin_count + 1, ">")):
        if bin_index not in nonempty_bins:
            continue
        center = centers[bin_index]
        # Remove the labels that would overlap the symbol.
        tick_labels = {
            tick: label for tick, label in tick_labels.items() if abs(tick - center) > bin_count / 9
        }
        tick_labels[center] = symbol
        low = min(low, center - _OUTLIER_BIN_PADDING)
        high = max(high, center + _OUTLIER_BIN_PADDING)
    return AxisScale(low, high, tick_labels)


def _build_tick_labels(binning: Binning, is_date: bool) -> dict[float, str]:
    first_edge, last_edge = binning.edges[0], binning.edges[-1]
    bin_width = binning.edges[1] - first_edge
    time_units = TIME_UNIT_SECONDS if is_date else ()
    unit = next((unit for unit in time_units if last_edge - first_edge > 3 * unit), 1)
    has_long_labels = (
        is_date or binning.origin or len(format_number_tick(last_edge)) > _MAX_SHORT_LABEL_LENGTH
    )
    is_centered_on_integers = bin_width == 1 and first_edge % 1
    ticks = compute_ticks(
        first_edge / unit,
        last_edge / unit,
        max_count=3 if has_long_labels else 5,
        min_step=1 if is_centered_on_integers else 0,
    )
    values = [tick * unit for tick in ticks]
    return {
        (value - first_edge) / bin_width: _format_tick(value, binning, is_date, unit)
        for value in values
    }


def _format_tick(value: float, binning: Binning, is_date: bool, unit_seconds: float) -> str:
    if binning.origin:  # The integers are too long for a label, so show the last six digits.
        return f"…{str(binning.origin + round(value))[-6:]}"
    if not is_date:
        return format_number_tick(value)
    try:
        timestamp = datetime(1970, 1, 1) + timedelta(seconds=value)
    except OverflowError:
        return ""
    if unit_seconds == SECONDS_PER_DAY:
        return f"{timestamp:%Y-%m-%d}"
    if unit_seconds == 1:
        return f"{timestamp:%H:%M:%S}"
    is_single_day = binning.edges[-1] - binning.edges[0] < 1.2 * SECONDS_PER_DAY
    return timestamp.strftime("%H:%M" if is_single_day else "%d %b %H:%M")

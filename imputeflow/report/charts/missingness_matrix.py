"""Plots a heatmap of the Jaccard similarity between the missing rows of each pair of columns."""

from typing import NamedTuple

from markupsafe import Markup

from imputeflow.report.charts.svg import (
    RectangleShape,
    SvgChart,
    build_matrix_scales,
    truncate_middle,
)
from imputeflow.report.records import CoMissingCounts

_MIN_GROUP_SIMILARITY = 0.9
_MAX_GROUPS = 24  # each needs a letter as its axis label
_COLOR_BY_MIN_SIMILARITY = {0.9: "#173f85", 0.6: "#3f78d4", 0.3: "#93b6ec", 0.1: "#d5e3f8"}
_CHARACTER_WIDTH_PIXELS = 8.9


class CoMissingGroup(NamedTuple):
    """Columns that are missing in nearly the same rows. The first one represents the group."""

    columns: list[str]
    missing_count: int
    """Number of missing values in the first column."""
    column_index: int
    """Index of the first column in `CoMissingCounts.columns`."""


def group_co_missing_columns(counts: CoMissingCounts) -> list[CoMissingGroup]:
    """Group similar columns greedily, and return the groups with the most missing values.

    The groups are ordered so that each is followed by the most similar remaining one.
    """
    groups: list[CoMissingGroup] = []
    for index in sorted(range(len(counts.columns)), key=lambda index: -counts.rows[index][index]):
        for group in groups:
            if _compute_similarity(counts, group.column_index, index) >= _MIN_GROUP_SIMILARITY:
                group.columns.append(counts.columns[index])
                break
        else:
            groups.append(CoMissingGroup([counts.columns[index]], counts.rows[index][index], index))

    ordered_groups = groups[:1]
    remaining_groups = groups[1:_MAX_GROUPS]
    while remaining_groups:
        similarities = [
            _compute_similarity(counts, ordered_groups[-1].column_index, group.column_index)
            for group in remaining_groups
        ]
        ordered_groups.append(remaining_groups.pop(similarities.index(max(similarities))))
    return ordered_groups


def plot_missingness_matrix(counts: CoMissingCounts, groups: list[CoMissingGroup]) -> Markup | None:
    """Return the heatmap of `groups` as SVG, or None if only its diagonal would be colored."""
    cells_by_threshold: dict[float, list[tuple[float, ...]]] = {
        threshold: [] for threshold in _COLOR_BY_MIN_SIMILARITY
    }
    half_size = 0.47  # leaves a thin border between cells
    for y, row_group in enumerate(groups):
        for x, column_group in enumerate(groups):
            similarity = _compute_similarity(
                counts, row_group.column_index, column_group.column_index
            )
            for threshold, cells in cells_by_threshold.items():
                if similarity >= threshold:
                    cells.append((x - half_size, -y - half_size, x + half_size, -y + half_size))
                    break
    if sum(map(len, cells_by_threshold.values())) == len(groups):
        return None

    names = [_format_group_name(group) for group in groups]
    chart = SvgChart(*build_matrix_scales(names))
    for threshold, color in _COLOR_BY_MIN_SIMILARITY.items():
        chart.add_series(f"{threshold:.0%}+", cells_by_threshold[threshold], RectangleShape(color))
    # Cells are 20 to 36 pixels wide. The remaining space is for labels, margins and the legend.
    matrix_size = min(36 * len(groups), max(260, 20 * len(groups)))
    label_width = _CHARACTER_WIDTH_PIXELS * max(map(len, names))
    width = max(480, round(label_width + 1.3 * matrix_size) + 50)
    height = round(width / 10) + 45 + matrix_size
    return chart.render_svg("Overlap of the columns' gaps", width, height)


def _format_group_name(group: CoMissingGroup) -> str:
    first_name, *other_names = group.columns
    return truncate_middle(first_name, 20) + (f" +{len(other_names)}" if other_names else "")


def _compute_similarity(counts: CoMissingCounts, first_index: int, second_index: int) -> float:
    """Return the Jaccard index of the sets of rows in which the two columns are missing."""
    matrix = counts.rows
    intersection = matrix[first_index][second_index]
    union = matrix[first_index][first_index] + matrix[second_index][second_index] - intersection
    return intersection / union

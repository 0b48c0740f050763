"""Grades each column by its skill score, and formats its metrics in the column's unit."""

from enum import StrEnum
from typing import NamedTuple

from imputeflow.report.formatting import (
    EMPTY_PLACEHOLDER,
    format_duration,
    format_number,
    format_percentage,
    format_ratio,
)
from imputeflow.report.records import ColumnReport, ReportData, Scores

OUT_OF_SUPPORT_THRESHOLD = 0.25
"""The out-of-support fraction (`Scores.unlike`) at or above which scores are unreliable."""
_BASELINE_METHODS = ("mean", "median", "mode", "constant", "random")


class Grade(StrEnum):
    """Imputation quality. The value is displayed; the lowercase name is a class in `page.css`."""

    GOOD = "good"
    FAIR = "fair"
    WEAK = "weak"
    NO_GAIN = "no gain"
    WORSE = "worse"
    DOUBTFUL = "doubtful"
    UNSCORED = "not scored"
    LEFT = "left empty"
    NOT_APPLICABLE = "not applicable"


MIN_SKILL_BY_GRADE = {Grade.GOOD: 0.5, Grade.FAIR: 0.2, Grade.WEAK: 0.02, Grade.NO_GAIN: -0.05}


class Rating(NamedTuple):
    """The grade that a report shows for a column, and its display text."""

    grade: Grade
    description: str


def uses_baseline_method(column: ColumnReport) -> bool:
    """Return whether the method uses no predictors, and so is not expected to have skill."""
    return column.method in _BASELINE_METHODS


def is_categorical(column: ColumnReport) -> bool:
    """Return whether the column is scored with classification metrics."""
    return column.kind in ("label", "boolean")


def grade_scores(column: ColumnReport) -> Grade:
    """Grade `column` by its skill over the best alternative, whatever its support."""
    scores = column.scores
    if not scores and not column.filled:
        return Grade.LEFT if column.left > column.not_applicable else Grade.NOT_APPLICABLE
    if not scores or scores.error.value is None:
        return Grade.UNSCORED
    error = scores.error
    skill = scores.alternative_skill
    if skill is None or not scores.alternative_error:
        return Grade.WORSE if error.value else Grade.NO_GAIN
    if abs(skill) <= (error.standard_error or 0) / scores.alternative_error:
        return Grade.NO_GAIN  # within one standard error of the alternative
    for grade, min_skill in MIN_SKILL_BY_GRADE.items():
        if skill >= min_skill:
            return grade
    return Grade.WORSE


def describe_alternative(scores: Scores) -> str:
    """Return the name of the method that a rating compares with, such as "the mean"."""
    name = scores.alternative.name if scores.alternative else scores.baseline
    return name if name == "interpolation" else f"the {name}"


def compute_uncovered_fraction(column: ColumnReport) -> float:
    """Return the fraction of the fills in rows that are unlike all the scored ones."""
    if not column.scores:
        return 1
    if column.scores.source == "batch":  # its scored rows are as far out of support as its fills
        return column.scores.unlike
    return max(column.scores.unlike, column.out_of_support / max(column.filled, 1))


def rate_column(column: ColumnReport) -> Rating:
    """Rate `column`. `DOUBTFUL` overrides any grade except `NO_GAIN` and `WORSE`."""
    grade = grade_scores(column)
    scores = column.scores
    if scores and grade in (Grade.NO_GAIN, Grade.WORSE):
        comparison = "worse" if grade is Grade.WORSE else "no better"
        return Rating(grade, f"{comparison} than {describe_alternative(scores)}")
    if scores and compute_uncovered_fraction(column) >= OUT_OF_SUPPORT_THRESHOLD:
        grade = Grade.DOUBTFUL
    return Rating(grade, grade.value)


def count_missing_by_grade(report: ReportData) -> dict[Grade, int]:
    """Count missing values by grade, omitting zeros. An imputed value has its column's grade."""
    counts = dict.fromkeys(Grade, 0)
    for column in report.columns:
        counts[rate_column(column).grade] += column.filled
        counts[Grade.LEFT] += column.left - column.not_applicable
        counts[Grade.NOT_APPLICABLE] += column.not_applicable
    return {grade: count for grade, count in counts.items() if count}


def select_summary_columns(report: ReportData) -> list[ColumnReport]:
    """Return the columns that have missing values or scores, in table order."""
    return [column for column in report.columns if column.gaps or column.scores]


def format_in_column_unit(
    column: ColumnReport, value: float | None, reference: float | None = None
) -> str:
    """Format a metric as a percentage for categories, a duration for dates, or else a number.

    A number gets the precision of `reference`, if that is set.
    """
    if is_categorical(column):
        return format_percentage(value)
    return format_duration(value) if column.kind == "date" else format_number(value, reference)


def format_metric(column: ColumnReport, metric_key: str) -> tuple[str, str, str]:
    """Format the value, standard error and baseline of `column.scores.metrics[metric_key]`."""
    assert column.scores
    metric = column.scores.metrics[metric_key]
    if metric_key in ("r2", "macro_f1"):
        return (
            format_ratio(metric.value),
            format_ratio(metric.standard_error),
            format_ratio(metric.baseline),
        )
    return (
        format_in_column_unit(column, metric.value),
        format_in_column_unit(column, metric.standard_error, reference=metric.value),
        format_in_column_unit(column, metric.baseline),
    )


def format_primary_metric(column: ColumnReport) -> tuple[str, str, str]:
    """Format the name, value and best alternative of the primary metric: accuracy or RMSE."""
    if not column.scores:
        return "", EMPTY_PLACEHOLDER, EMPTY_PLACEHOLDER
    metric_key = "accuracy" if "accuracy" in column.scores.metrics else "rmse"
    value, _, baseline = format_metric(column, metric_key)
    if alternative := column.scores.alternative:
        baseline = format_in_column_unit(
            column, alternative.error if metric_key == "rmse" else 1 - alternative.error
        )
    return "RMSE" if metric_key == "rmse" else metric_key, value, baseline

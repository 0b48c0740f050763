"""Derives the headline, warnings and notes that every renderer shows for a report."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from imputeflow.report.formatting import format_count, format_list, format_percentage
from imputeflow.report.gate_formatting import (
    describe_violation,
    format_gate_value,
    group_gate_results,
)
from imputeflow.report.ratings import (
    OUT_OF_SUPPORT_THRESHOLD,
    Grade,
    compute_uncovered_fraction,
    describe_alternative,
    format_in_column_unit,
    grade_scores,
    uses_baseline_method,
)
from imputeflow.report.records import ColumnReport, ReportData

Severity = Literal["fail", "warn", "pass", "note"]

_MAX_HEADLINE_COLUMNS = 2
_MAX_HEADLINE_NAMES_LENGTH = 40
_DRIFT_NOTE_THRESHOLD = 0.2
_OUT_OF_SUPPORT_WARNING_FRACTION = 0.05
_MAX_LISTED_CONSTRAINTS = 6
_MIN_REPORTED_UNCOVERED_FRACTION = 0.05  # `unlike` is about 1% by chance


class ReportFinding(NamedTuple):
    """A warning or note, displayed as "<topic> <column> (<value>), ...: <message>"."""

    severity: Severity
    topic: str
    columns: tuple[tuple[str, str], ...]
    """Pairs of a column name and a formatted value, which may be empty."""
    message: str

    def __str__(self) -> str:
        names = [f"{name} ({value})" if value else name for name, value in self.columns]
        return f"{self.topic} {format_list(names)}: {self.message}" if names else self.message


class Headline(NamedTuple):
    """The overall assessment at the top of a report."""

    severity: Severity
    title: str
    detail: str


def build_headline(report: ReportData) -> Headline:
    """Summarize `report` by its status, warnings or grades, in that order of precedence."""
    if report.status == "failed":
        return Headline("fail", f"{_describe_failure(report)}: no data was published", "")
    if report.status == "skipped":
        return Headline("note", "Skipped: there was nothing to fill", "")

    totals = " ".join([format_totals(report), *describe_score_coverage(report)])
    warnings = [finding for finding in collect_findings(report) if finding.severity == "warn"]
    if flagged_names := {name for warning in warnings for name, _ in warning.columns}:
        subject = " and ".join(sorted(flagged_names))
        if len(flagged_names) > _MAX_HEADLINE_COLUMNS or len(subject) > _MAX_HEADLINE_NAMES_LENGTH:
            subject = format_count(len(flagged_names), "column")
        return Headline("warn", f"Check {subject} before relying on this table", totals)

    grades = {grade_scores(column) for column in report.columns if column.filled}
    if not grades:
        return Headline("note" if report.gaps else "pass", "Nothing was filled", totals)
    if grades <= {Grade.GOOD, Grade.FAIR, Grade.WEAK}:
        return Headline("pass", "The scored fills beat the simple methods in every column", totals)
    if grades == {Grade.UNSCORED}:
        return Headline("note", "Filled, but not scored", totals)
    return Headline("note", "Filled, but not every column beats the simple methods", totals)


def describe_score_coverage(report: ReportData) -> list[str]:
    """Return sentences on what the scores assume and which fills they omit; none without scores."""
    if not any(column.scores and column.filled for column in report.columns):
        return []
    sentences = ["Scores assume that a missing value is like the observed ones in similar rows."]
    uncovered_count = sum(
        round(column.filled * fraction)
        for column in report.columns
        if (fraction := compute_uncovered_fraction(column)) >= _MIN_REPORTED_UNCOVERED_FRACTION
    )
    if uncovered_count:
        sentences.append(f"No score covers {format_count(uncovered_count, 'fill')}.")
    return sentences


def format_totals(report: ReportData) -> str:
    """Format the counts of rows and of missing, imputed and unfilled values."""
    rows = format_count(report.rows, "row")
    changes = "".join(
        f" {verb} {format_count(count, 'row')}."
        for verb, count in (("Inserted", report.inserted), ("Dropped", report.dropped))
        if count
    )
    if not report.gaps:
        return f"Found no gaps in {rows}.{changes}"
    missing = format_count(report.gaps, "gap")
    unfilled = f"; left {report.left:,}" if report.left else ""
    return f"Filled {report.filled:,} of {missing} in {rows}{unfilled}.{changes}"


def collect_findings(report: ReportData) -> list[ReportFinding]:
    """Return the warnings, then the notes. Failed gates are excluded: `report.error` has them."""
    column_findings = (
        finding
        for column in sorted(report.columns, key=lambda column: -column.gaps)
        for finding in _iter_column_findings(column)
    )
    findings = [
        *_merge_findings(_iter_gate_findings(report)),
        *_merge_findings(_iter_anomaly_findings(report)),
        *_iter_table_change_findings(report),
        *_iter_dropped_row_findings(report),
        *_iter_absent_row_findings(report),
        *(
            finding._replace(message=f"{finding.message.rstrip('.')}.")
            for finding in _merge_findings(column_findings)
        ),
        *_iter_constraint_findings(report),
        *_iter_drift_findings(report),
        *_iter_excluded_predictor_findings(report),
        *(ReportFinding("note", "", (), note) for note in report.notes),
    ]
    return sorted(findings, key=lambda finding: finding.severity != "warn")


def _iter_table_change_findings(report: ReportData) -> Iterator[ReportFinding]:
    for changes in report.table_changes:
        message = (
            f"Inserted {format_count(changes.inserted, 'row')}, updated {changes.updated:,} and "
            f"deleted {changes.deleted:,} in {changes.table}."
        )
        if changes.skipped_fills:
            skipped = format_count(changes.skipped_fills, "fill")
            message += f" Skipped {skipped} whose cell or row changed during the run."
        yield ReportFinding("note", "", (), message)


def _describe_failure(report: ReportData) -> str:
    if failed_gate_count := sum(result.outcome == "fail" for result in report.gates):
        return f"Failed {format_count(failed_gate_count, 'gate')}"
    if report.failures:
        return f"Failed {format_count(len(report.failures), 'schema check')}"
    return "The run failed"


def _merge_findings(findings: Iterator[ReportFinding]) -> list[ReportFinding]:
    """Merge the findings that differ only in their columns."""
    columns_by_key: dict[tuple[Severity, str, str], list[tuple[str, str]]] = defaultdict(list)
    for severity, topic, columns, message in findings:
        columns_by_key[severity, topic, message] += columns
    return [
        ReportFinding(severity, topic, tuple(columns), message)
        for (severity, topic, message), columns in columns_by_key.items()
    ]


def _iter_column_findings(column: ColumnReport) -> Iterator[ReportFinding]:
    def build_finding(severity: Severity, topic: str, value: str, message: str) -> ReportFinding:
        return ReportFinding(severity, topic, ((column.name, value),), message)

    scores = column.scores
    if scores and scores.unlike >= OUT_OF_SUPPORT_THRESHOLD:
        message = (
            "this share of the gaps is in rows unlike any that has a value, so no score covers "
            "it. If those rows should have none, set `where` or `fill: false`"
        )
        yield build_finding("warn", "Doubtful in", format_percentage(scores.unlike, 0), message)
    has_no_skill = grade_scores(column) in (Grade.NO_GAIN, Grade.WORSE)
    if scores and has_no_skill and not uses_baseline_method(column):
        if column.filled:
            # To match an alternative that beats the mean is no reason to distrust the fills.
            is_tie = scores.alternative and grade_scores(column) is Grade.NO_GAIN
            message = f"the fills scored no better than {describe_alternative(scores)}"
            yield build_finding("note" if is_tie else "warn", "No gain in", "", message)
        else:
            message = f"later gaps would be filled no better than by {describe_alternative(scores)}"
            yield build_finding("note", "No gain to expect in", "", message)
    if scores and scores.source == "stored":
        message = "they describe the fitted table, as this batch has too few new observed cells"
        yield build_finding("note", "Stored scores for", "", message)
    if scores and scores.masked != "cells":
        message = (
            f"whole {scores.masked} are missing, so whole {scores.masked} were hidden to score"
        )
        yield build_finding("note", "Structured gaps in", "", message)
    if scores and scores.suggestion and column.filled:
        message = f"related rows have similar errors, so try `{scores.suggestion}`"
        yield build_finding("note", "Suggestion for", "", message)
    if column.out_of_support:
        is_frequent = column.out_of_support > _OUT_OF_SUPPORT_WARNING_FRACTION * column.filled
        message = (
            "these fills rest on an unseen label or a value far outside the fitted range, so no "
            "score covers them. The log of cells marks them; fit on rows like theirs"
        )
        count = f"{column.out_of_support:,}"
        yield build_finding("warn" if is_frequent else "note", "Out of support in", count, message)
    if column.deduced:
        message = "determined by an equation or a lookup"
        yield build_finding("note", "Deduced in", f"{column.deduced:,}", message)
    for fallback, filled_count in column.fallbacks.items():
        yield build_finding("note", "Fallback in", f"{filled_count:,}", fallback)
    if column.clipped:
        message = "fills were moved to a bound"
        yield build_finding("note", "Clipped in", f"{column.clipped:,}", message)
    for reason, unfilled_count in column.reasons.items():
        yield build_finding("note", "Left in", f"{unfilled_count:,}", reason)
    if column.not_scored:
        yield build_finding("note", "No score for", "", column.not_scored)


def _iter_constraint_findings(report: ReportData) -> Iterator[ReportFinding]:
    """Yield a note for the inferred constraints that bear on a fill, and one for the sentinels."""
    filled_names = {column.name for column in report.columns if column.filled}
    descriptions = [
        constraint.description
        + (
            f" (except in {format_count(constraint.violations, 'observed row')})"
            if constraint.violations
            else ""
        )
        for constraint in report.constraints
        if constraint.inferred
        and constraint.kind not in ("applicability", "sentinel", "grid")
        and not filled_names.isdisjoint(constraint.columns)
    ]
    if descriptions:
        other_count = len(descriptions) - _MAX_LISTED_CONSTRAINTS
        listed = descriptions[:_MAX_LISTED_CONSTRAINTS] + [f"and {other_count:,} more"] * (
            other_count > 0
        )
        yield ReportFinding("note", "", (), f"Inferred and kept to: {'; '.join(listed)}.")
    if sentinels := [
        constraint for constraint in report.constraints if constraint.kind == "sentinel"
    ]:
        columns = tuple((sentinel.columns[0], f"{sentinel.violations:,}") for sentinel in sentinels)
        message = "kept, but not used to predict. To fill them, list their values under `missing`."
        yield ReportFinding("note", "Sentinels in", columns, message)


def _iter_gate_findings(report: ReportData) -> Iterator[ReportFinding]:
    for group in group_gate_results(report):
        for result in group.results:
            if result.outcome != "warn":
                continue
            value = "" if result.value is None else format_gate_value(result.gate, result.value)
            message = f"{describe_violation(result)}."
            yield ReportFinding("warn", "Gate warning for", ((result.column, value),), message)


def _iter_anomaly_findings(report: ReportData) -> Iterator[ReportFinding]:
    """Yield a warning for each anomaly of the current run."""
    if not report.history:
        return
    columns_by_name = {column.name: column for column in report.columns}
    for anomaly in report.history.changes:
        if anomaly.run != len(report.history.runs) - 1:
            continue
        if anomaly.figure == "missing":
            metric_name = "missing share"
            values = (
                f"{format_percentage(anomaly.value)}, usually {format_percentage(anomaly.usual)}"
            )
        else:
            column = columns_by_name[anomaly.column]
            metric_name = "error"
            values = (
                f"{format_in_column_unit(column, anomaly.value)}, "
                f"usually {format_in_column_unit(column, anomaly.usual)}"
            )
        message = f"the {metric_name} is far from that of earlier runs."
        yield ReportFinding("warn", "Sudden change in", ((anomaly.column, values),), message)


def _iter_dropped_row_findings(report: ReportData) -> Iterator[ReportFinding]:
    """Warn if over half of the rows were dropped, and name their most incomplete columns."""
    if report.dropped <= report.rows:
        return
    max_missing_count = max((column.dropped_gaps for column in report.columns), default=0)
    columns = tuple(
        (column.name, f"{max_missing_count:,}")
        for column in report.columns
        if column.dropped_gaps == max_missing_count > 0
    )
    dropped_fraction = report.dropped / (report.rows + report.dropped)
    message = f"`drop` removed {format_percentage(dropped_fraction)} of the rows."
    yield ReportFinding("warn", "Gaps in", columns, message)


def _iter_absent_row_findings(report: ReportData) -> Iterator[ReportFinding]:
    if report.absent:
        message = (
            f"The series has a step of {report.frequency}, with "
            f"{format_count(report.absent, 'absent row')}. "
            f"To insert and fill absent rows, set `frequency: {report.frequency}`."
        )
        yield ReportFinding("note", "", (), message)


def _iter_drift_findings(report: ReportData) -> Iterator[ReportFinding]:
    """Yield a note for significant drift in the columns that have no `max_drift` gate."""
    gated_names = {result.column for result in report.gates if result.gate == "max_drift"}
    distances = {
        column.name: column.drift.distance
        for column in report.columns
        if column.drift
        and column.drift.distance > max(_DRIFT_NOTE_THRESHOLD, column.drift.chance)
        and not column.moves_on
        and column.name not in gated_names
    }
    if distances:
        names = sorted(distances, key=lambda name: -distances[name])
        columns = tuple((name, f"{distances[name]:.2f}") for name in names)
        message = "the values differ from those that were fitted on, so the scores may not hold."
        yield ReportFinding("note", "Drift in", columns, message)


def _iter_excluded_predictor_findings(report: ReportData) -> Iterator[ReportFinding]:
    """Yield a note for complete identifier and text columns, which are not used as predictors.

    The column table omits complete columns, but a wrongly inferred kind degrades every model.
    """
    names = [
        column.name
        for column in report.columns
        if column.kind in ("identifier", "text") and not column.gaps
    ]
    if names and any(
        not uses_baseline_method(column) for column in report.columns if column.filled
    ):
        message = (
            f"Taken for identifiers or text: {format_list(names)}. "
            "To predict from one, set its `kind` or list it in `predictors`."
        )
        yield ReportFinding("note", "", (), message)

"""Maintains a job's run history in JSON Lines, and detects anomalies in it.

An anomaly is an outlier relative to the rolling median and median absolute deviation (MAD) of the
preceding runs. This module does no I/O: the caller reads the file, and writes it under a lock.
"""

import json
from collections import defaultdict
from datetime import UTC, datetime
from hashlib import sha256
from statistics import median
from typing import NamedTuple, get_args

from pydantic import ValidationError

from imputeflow.report.formatting import format_count
from imputeflow.report.models import Report
from imputeflow.report.records import (
    FORMAT_VERSION,
    Anomaly,
    HistoryColumnEntry,
    HistoryEntry,
    HistoryMetric,
    RunHistory,
)

HISTORY_FILE_NAME = "history.jsonl"
# A series is the runs with the same job name and params.
_MAX_STORED_RUNS = 1000  # per series
_MAX_REPORTED_RUNS = 40

_METRICS: tuple[HistoryMetric, ...] = get_args(HistoryMetric)
_MIN_WINDOW_SIZE = 3
_MAX_WINDOW_SIZE = 14
_Z_SCORE_THRESHOLD = 4
_MAD_TO_STANDARD_DEVIATION = 1.4826  # for a normal distribution
_MIN_MISSING_FRACTION_CHANGE = 0.05
_MIN_RELATIVE_ERROR_CHANGE = 0.25


class _HistoryLine(NamedTuple):
    entry: HistoryEntry
    content: bytes
    """The line as it was read, so that rewriting the file preserves unknown fields."""


def append_history_entry(history_content: bytes | None, report: Report) -> bytes:
    """Return the content of the history file with the run of `report` added.

    The run replaces an entry with the same key. Its series keeps the last `_MAX_STORED_RUNS` runs.
    `history_content` is None if the file does not exist.
    """
    entry = _build_history_entry(report)
    lines_by_key, unparsed_lines = _parse_history(history_content)
    lines_by_key[entry.key] = _HistoryLine(entry, entry.model_dump_json(exclude_none=True).encode())
    lines = sorted(lines_by_key.values(), key=lambda line: line.entry.date)
    series_keys = [line.entry.key for line in lines if line.entry.series == entry.series]
    expired_keys = set(series_keys[:-_MAX_STORED_RUNS])
    retained_lines = [line.content for line in lines if line.entry.key not in expired_keys]
    return b"".join(line + b"\n" for line in [*unparsed_lines, *retained_lines])


def attach_history(report: Report, history_content: bytes | None) -> Report:
    """Return a copy of `report` with the preceding runs of its series and their anomalies."""
    current_entry = _build_history_entry(report)
    lines_by_key, unparsed_lines = _parse_history(history_content)
    preceding_runs = [
        entry
        for entry, _ in lines_by_key.values()
        if entry.series == current_entry.series
        and entry.key != current_entry.key
        and entry.date <= current_entry.date
    ]
    preceding_runs.sort(key=lambda entry: entry.date)
    runs = (*preceding_runs, current_entry)[-_MAX_REPORTED_RUNS:]
    notes = report.notes
    if unparsed_lines:
        count_text = format_count(len(unparsed_lines), "unreadable line")
        notes += (f"Left out {count_text} of {HISTORY_FILE_NAME}.",)
    history = RunHistory(runs=runs, changes=_detect_anomalies(runs))
    return report.model_copy(update={"history": history, "notes": notes})


def _parse_history(content: bytes | None) -> tuple[dict[str, _HistoryLine], list[bytes]]:
    """Return the valid lines by key, and the lines that are corrupt or of another version."""
    lines_by_key = {}
    unparsed_lines = []
    for line in filter(bytes.strip, (content or b"").splitlines()):
        try:
            entry = HistoryEntry.model_validate_json(line)
        except ValidationError:
            entry = None
        if entry and entry.format_version == FORMAT_VERSION:
            lines_by_key[entry.key] = _HistoryLine(entry, line)
        else:
            unparsed_lines.append(line)
    return lines_by_key, unparsed_lines


def _build_history_entry(report: Report) -> HistoryEntry:
    assert report.run, "report.run is None: only the report of a job has a history"
    date = _convert_to_utc(report.run.date or report.run.started)
    series = _compute_digest(report.name, report.run.params)
    key_fields: list[object] = [date]
    if not report.run.date:
        # Without a logical date, runs on the same day with the same counts get the same key.
        column_counts = [
            (column.name, column.gaps, column.distribution and column.distribution.observed)
            for column in report.columns
        ]
        key_fields = [date.date(), report.rows, column_counts]
    return HistoryEntry(
        series=series,
        key=_compute_digest(series, key_fields),
        date=date,
        status=report.status,
        rows=report.rows,
        columns=_build_column_entries(report) if report.rows or report.dropped else {},
    )


def _build_column_entries(report: Report) -> dict[str, HistoryColumnEntry]:
    entries = {}
    for column in report.columns:
        if column.kind == "ignored":
            continue
        error = column.scores.error if column.scores else None
        entries[column.name] = HistoryColumnEntry(
            missing=report.missing_share(column),
            error=error.value if error else None,
            standard_error=error.standard_error if error else None,
            skill=column.scores.skill if column.scores else None,
        )
    return entries


def _convert_to_utc(timestamp: datetime) -> datetime:
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _compute_digest(*values: object) -> str:
    return sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _detect_anomalies(runs: tuple[HistoryEntry, ...]) -> tuple[Anomaly, ...]:
    anomalies = []
    previous_values: dict[tuple[str, HistoryMetric], list[float]] = defaultdict(list)
    for run_index, run in enumerate(runs):
        for name, column in run.columns.items():
            for metric in _METRICS:
                value = getattr(column, metric)
                if value is None:
                    continue
                window = previous_values[name, metric][-_MAX_WINDOW_SIZE:]
                if _is_anomaly(value, window, metric, column, run.rows):
                    anomaly = Anomaly(
                        run=run_index, column=name, figure=metric, usual=median(window), value=value
                    )
                    anomalies.append(anomaly)
                previous_values[name, metric].append(value)
    return tuple(anomalies)


def _is_anomaly(
    value: float,
    window: list[float],
    metric: HistoryMetric,
    column: HistoryColumnEntry,
    row_count: int,
) -> bool:
    if len(window) < _MIN_WINDOW_SIZE:
        return False
    window_median = median(window)
    robust_std = _MAD_TO_STANDARD_DEVIATION * median(
        abs(previous - window_median) for previous in window
    )
    min_change = _compute_min_change(metric, window_median, column, row_count)
    # The value must also differ from the previous run, so that a level shift is flagged only once.
    change = min(abs(value - window_median), abs(value - window[-1]))
    return change > max(_Z_SCORE_THRESHOLD * robust_std, min_change)


def _compute_min_change(
    metric: HistoryMetric, window_median: float, column: HistoryColumnEntry, row_count: int
) -> float:
    """Return the size below which a change is negligible, or within the run's sampling error."""
    if metric == "error":
        standard_error = column.standard_error or 0
        return max(window_median * _MIN_RELATIVE_ERROR_CHANGE, _Z_SCORE_THRESHOLD * standard_error)
    pooled_fraction = (window_median + column.missing) / 2
    standard_error = float((pooled_fraction * (1 - pooled_fraction) / max(row_count, 1)) ** 0.5)
    return max(_MIN_MISSING_FRACTION_CHANGE, _Z_SCORE_THRESHOLD * standard_error)

from datetime import datetime, timedelta
from functools import reduce

import numpy as np
import pytest

from imputeflow.report.history import append_history_entry, attach_history
from imputeflow.report.records import RunInfo
from tests.report.builders import build_column, build_report, build_scores


def build_run(day, missing_count=100, rmse=1.0, row_count=1000, **fields):
    column = build_column(missing_count=missing_count, scores=build_scores(rmse, 5))
    return build_report(column, rows=row_count, day=day, **fields)


def serialize_history(reports):
    return reduce(append_history_entry, reports, None)


def attach_history_to_last(reports):
    return attach_history(reports[-1], serialize_history(reports[:-1]))


def get_missing_fractions(report):
    return [entry.columns["x"].missing for entry in report.history.runs]


def test_append_history_entry_replaces_run_with_same_date():
    reports = [
        build_run(0),
        build_run(1, status="failed"),
        build_run(2),
        build_run(1, missing_count=120),
    ]
    assert len(serialize_history(reports).splitlines()) == 3
    report = attach_history(build_run(3), serialize_history(reports))
    assert get_missing_fractions(report) == [0.1, 0.12, 0.1, 0.1]
    assert {entry.status for entry in report.history.runs} == {"ok"}


def test_history_backfill_is_order_independent_and_excludes_later_runs():
    reports = [build_run(day, missing_count=100 + day) for day in range(5)]
    assert serialize_history(reports) == serialize_history(reports[::-1])
    report = attach_history(reports[1], serialize_history(reports))
    assert get_missing_fractions(report) == [0.1, 0.101]


def test_attach_history_identifies_undated_reruns_by_day_and_counts():
    def build_undated_run(hours, missing_count):
        started = datetime(2026, 3, 1) + timedelta(hours=hours)
        return build_run(None, missing_count, run=RunInfo(started=started))

    reports = [
        build_undated_run(1, 100),
        build_undated_run(2, 100),
        build_undated_run(3, 110),
        build_undated_run(27, 110),
    ]
    assert get_missing_fractions(attach_history_to_last(reports)) == [0.1, 0.11, 0.11]


def test_history_separates_series_by_job_name_and_params():
    parameterized = build_run(0, 300)
    parameterized = parameterized.model_copy(
        update={"run": parameterized.run.model_copy(update={"params": {"a": 1}})}
    )
    reports = [build_run(0), parameterized, build_run(0, 200, name="other"), build_run(1)]
    assert len(serialize_history(reports).splitlines()) == 4
    assert get_missing_fractions(attach_history_to_last(reports)) == [0.1, 0.1]


def test_history_preserves_and_reports_unparsable_lines():
    version_2_line = serialize_history([build_run(5)]).replace(
        b'"format_version":1', b'"format_version":2'
    )
    old_content = serialize_history([build_run(0)]) + version_2_line + b'\xff{"cut sho'
    new_content = append_history_entry(old_content, build_run(1))
    assert set(old_content.splitlines()) < set(new_content.splitlines())
    report = attach_history(build_run(1), old_content)
    assert get_missing_fractions(report) == [0.1, 0.1]
    assert report.notes == ("Left out 2 unreadable lines of history.jsonl.",)


def test_append_history_entry_expires_oldest_run_of_series():
    lines = [serialize_history([build_run(day)]) for day in range(1000)]
    lines.append(serialize_history([build_run(0, name="other")]))
    new_content = append_history_entry(b"".join(lines), build_run(1000))
    assert set(lines) - set(new_content.splitlines(keepends=True)) == {lines[0]}


def test_attach_history_flags_level_shift_once():
    reports = [
        *(build_run(day, 100 + day) for day in range(5)),
        build_run(5, 400, 2.0),
        build_run(6, 410, 2.0),
    ]
    assert "Sudden change in x (40.0%, usually 10.2%)" in str(attach_history_to_last(reports[:-1]))
    report = attach_history_to_last(reports)
    anomalies = [(anomaly.run, anomaly.figure) for anomaly in report.history.changes]
    assert anomalies == [(5, "missing"), (5, "error")]
    assert "Sudden change" not in str(report)
    assert "sudden change</text>" in report.to_html()


@pytest.mark.parametrize("row_count", [20, 200, 100_000])
def test_attach_history_ignores_noise_and_gradual_trend(row_count):
    rng = np.random.default_rng(0)
    reports = [
        build_run(
            day, int(rng.binomial(row_count, 0.2 + day / 200)), rng.normal(1, 0.05), row_count
        )
        for day in range(40)
    ]
    assert attach_history_to_last(reports).history.changes == ()


def test_history_chart_marks_failed_run_without_counts():
    report = attach_history_to_last(
        [build_run(0), build_run(1), build_report(rows=0, day=2, status="failed")]
    )
    assert "failed</text>" in report.to_html()

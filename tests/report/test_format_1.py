"""Every release must read `report.json` and `history.jsonl` of format version 1.

Never regenerate the fixtures: a change that breaks these tests needs a new version and a migration.
"""

import json
from datetime import timedelta
from pathlib import Path

import imputeflow as imf
from imputeflow.report.history import append_history_entry, attach_history

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
REPORT_CONTENT = (FIXTURE_DIRECTORY / "report.json").read_bytes()
HISTORY_CONTENT = (FIXTURE_DIRECTORY / "history.jsonl").read_bytes()


def is_superset(actual, expected):
    """Compare JSON values recursively, allowing `actual` to have additional keys."""
    if isinstance(expected, dict):
        return all(key in actual and is_superset(actual[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_superset, actual, expected))
    return actual == expected


def test_from_json_preserves_and_renders_format_1_report():
    report = imf.Report.from_json(REPORT_CONTENT)
    assert is_superset(json.loads(report.to_json()), json.loads(REPORT_CONTENT))
    for rendered in (report.to_html(), report.to_markdown()):
        assert "Check rent and size before relying on this table" in rendered


def test_append_history_entry_extends_format_1_history_and_replaces_reruns():
    report = imf.Report.from_json(REPORT_CONTENT)
    assert attach_history(report, HISTORY_CONTENT).history.changes == report.history.changes
    assert len(append_history_entry(HISTORY_CONTENT, report).splitlines()) == 8
    run = report.run.model_copy(update={"date": report.run.date + timedelta(days=1)})
    next_report = report.model_copy(update={"run": run})
    assert append_history_entry(HISTORY_CONTENT, next_report).startswith(HISTORY_CONTENT)
    assert len(attach_history(next_report, HISTORY_CONTENT).history.runs) == 9

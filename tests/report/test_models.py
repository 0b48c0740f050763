import pytest

import imputeflow as imf
from imputeflow.errors import ConfigError
from tests.report.builders import build_column, build_full_report, build_report


def test_report_escapes_control_characters_in_every_format():
    report = build_full_report("\x1b[2J\u202e\x00[red]")
    for rendered in (report.to_html(), report.to_markdown(), str(report)):
        assert not set(rendered) & set("\x1b\u202e\x00")
        assert "u202e" in rendered
    assert "[red]" in str(report)


def test_from_json_round_trips_report_and_html():
    report = build_full_report("é")
    parsed = imf.Report.from_json(report.to_json())
    assert parsed == report
    assert parsed.to_html() == report.to_html()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 2, "rows": "many"}', "format version 2.*Upgrade"),
        ('{"format_version": 1, "rows": "many"}', "not a valid report: rows"),
        ("{}", "not a valid report: format_version"),
        ("out/report.json", "Pass the content"),
    ],
)
def test_from_json_rejects_invalid_documents(text, message):
    with pytest.raises(imf.DataError, match=message):
        imf.Report.from_json(text)


def test_column_suggests_closest_name():
    with pytest.raises(ConfigError, match=r"no column 'incme'\. Did you mean 'income'"):
        build_report(build_column("income")).column("incme")

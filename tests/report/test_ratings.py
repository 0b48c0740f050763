import pytest

from imputeflow.report.findings import build_headline
from imputeflow.report.ratings import rate_column
from tests.report.builders import build_column, build_report, build_scores


@pytest.mark.parametrize(
    ("score_arguments", "expected"),
    [
        ({"value": 1, "baseline": 2}, "good"),
        ({"value": 3, "baseline": 4}, "fair"),
        ({"value": 9, "baseline": 10}, "weak"),
        ({"value": 9, "baseline": 10, "standard_error": 1.5}, "no better than the mean"),
        ({"value": 10, "baseline": 10}, "no better than the mean"),
        ({"value": 12, "baseline": 10}, "worse than the mean"),
        ({"value": 1, "baseline": 0}, "worse than the mean"),
        ({"value": 1, "baseline": 10, "out_of_support": 0.6}, "doubtful"),
        ({"value": 0.96, "baseline": 0.9, "categorical": True}, "good"),
        ({"value": 0.9, "baseline": 0.9, "categorical": True}, "no better than the mode"),
    ],
)
def test_rate_column_grades_by_skill(score_arguments, expected):
    report = build_report(build_column(scores=build_scores(**score_arguments)))
    assert rate_column(report.columns[0]).description == expected
    assert f">{expected}</span>" in report.to_html()
    assert f"| {expected} |" in report.to_markdown()
    assert build_headline(report).severity == (
        "pass" if expected in ("good", "fair", "weak") else "warn"
    )

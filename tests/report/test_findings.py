from imputeflow.report.findings import build_headline, collect_findings
from tests.report.builders import build_column, build_report, build_scores


def test_build_headline_passes_only_if_every_imputed_column_has_skill():
    good_column = build_column("a", scores=build_scores(1, 2))
    baseline_column = build_column("b", method="mean", scores=build_scores(2, 2))
    for columns in (
        [good_column, build_column("b")],
        [good_column, baseline_column],
        [build_column(left=10)],
    ):
        assert build_headline(build_report(*columns)).severity == "note"


def test_collect_findings_merges_columns_and_lists_warnings_first():
    report = build_report(
        build_column("a", 5, clipped=1),
        build_column("b", 20, clipped=2),
        build_column("c", 1, scores=build_scores(2, 2)),
    )
    assert [str(finding) for finding in collect_findings(report)] == [
        "No gain in c: the fills scored no better than the mean.",
        "Clipped in b (2), a (1): fills were moved to a bound.",
    ]

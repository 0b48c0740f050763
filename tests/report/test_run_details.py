import json

import pytest

import imputeflow as imf
from imputeflow.report.run_details import build_failure_report


@pytest.mark.parametrize("schema", [{"columns": {"pay": {"max": 100}}}, {"checks": ["pay\n< 100"]}])
def test_build_failure_report_redacts_values_by_default(make_frame, schema):
    with pytest.raises(imf.SchemaError, match="987654") as exc_info:
        imf.impute(make_frame(pay=[1, None, 987654]), "mean", schema=schema)
    report = build_failure_report(exc_info.value)
    for rendered in (report.to_html(), report.to_markdown(), report.to_json(), str(report)):
        assert "987654" not in rendered
        assert "pay" in rendered
    assert json.loads(report.to_json())["failures"][0]["rows"] == [2]
    assert "987654" in build_failure_report(exc_info.value, include_values=True).to_html()


def test_build_failure_report_redacts_imputed_values(make_frame):
    schema = {"columns": {"pay": {"type": "number"}}, "checks": ["pay - 1 < cap + 1"]}
    with pytest.raises(imf.SchemaError, match="pay = 987654") as exc_info:
        imf.impute(make_frame(pay=[987654.0, None], cap=[1e7, 1.0]), "mean", schema=schema)
    error = build_failure_report(exc_info.value).error
    assert "These fills violate pay - 1 < cap + 1" in error
    assert "987654" not in error

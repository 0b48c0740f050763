"""What reports, the history and logs reveal about the data."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import imputeflow as imf
from imputeflow.cli import app
from imputeflow.errors import mark_data
from imputeflow.report.disclosure import is_reportable_label
from imputeflow.report.run_details import build_failure_report
from imputeflow.storage.diagnostics import ReaderDiagnostics

SECRET = "Canary"


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_patients(row_count=300):
    """Return a table in which exactly the labels that must not be reported contain `SECRET`."""
    rng = np.random.default_rng(0)
    doctors = rng.integers(15, size=row_count)
    diagnoses = np.where(doctors < 7, "influenza", "asthma").astype(object)
    diagnoses[:5] = [f"{SECRET} fever", *[f"{SECRET} pox"] * 4]
    frame = pl.DataFrame(
        {
            "contact": [f"{SECRET}{index}@example.org" for index in doctors],
            "doctor_name": [f"{SECRET} {'ABCD'[index % 4]}" for index in doctors],
            "diagnosis": diagnoses.tolist(),
            "cost": 10.0 * doctors + 900 * (np.arange(row_count) < 5) + rng.normal(size=row_count),
        }
    )
    is_observed = rng.random((frame.width, row_count)) > 0.1
    is_observed[:, :5] = True
    frame = frame.select(
        pl.when(pl.Series(mask)).then(name)
        for name, mask in zip(frame.columns, is_observed, strict=True)
    )
    return frame.with_row_index("day").with_columns(ward=pl.col("day") % 3)


def render_all_formats(report):
    return "\n".join([report.to_json(), report.to_html(), report.to_markdown(), str(report)])


def write_config(**settings):
    config = {"input": "in.parquet", "output": "out.parquet", "report": "report"}
    Path("job.yaml").write_text(json.dumps(config | settings))
    return "job.yaml"


def read_report_files():
    return "\n".join(path.read_text() for path in Path("report").iterdir() if path.is_file())


@pytest.mark.parametrize(
    "label",
    [
        "ann@example.org",
        "https://example.org/ann",
        "+44 20 7946 0958",
        "(202) 555-0143",
        "078-05-1120",
        "DE89370400440532013000",
        "550e8400-e29b-41d4-a716-446655440000",
        "192.0.2.1",
        "2001:db8::1",
        "1984/03/07",
        4111111111111111,
    ],
)
def test_is_reportable_label_rejects_frequent_identifier(label):
    assert not is_reportable_label("x", label, 1000)


@pytest.mark.parametrize(
    "label", ["flu", "18-24", "$50,000+", "A1", "2026-Q1", "09:00", 2.5, 94103]
)
def test_is_reportable_label_accepts_category_of_five_rows(label):
    assert is_reportable_label("x", label, 5)
    assert not is_reportable_label("x", label, 4)
    assert not is_reportable_label("patient_id", label, 5)


@pytest.mark.parametrize("settings", [{}, {"group_by": "ward"}, {"order_by": "day"}])
def test_report_omits_identifiers_and_rare_labels(settings):
    result = imf.Imputer(imf.Tree(min_samples_leaf=3), **settings).run(build_patients())
    assert result.frame.null_count().sum_horizontal().item() == 0
    assert result.report.column("cost").insight.rules
    assert SECRET not in render_all_formats(result.report)
    diagnosis = result.report.column("diagnosis")
    assert diagnosis.distribution.labels == ("asthma", "influenza", "(label 2)", "(label 1)")
    assert diagnosis.scores.held_out.labels[:2] == ("asthma", "influenza")


def test_run_job_omits_identifiers_and_rare_labels_with_saved_model():
    build_patients().write_parquet("in.parquet")
    for settings in (
        {"strategy": "mode", "model": {"save": "m.imf"}},
        {"model": {"load": "m.imf"}},
    ):
        report = imf.run_job(write_config(**settings)).report
        assert report.column("contact").scores.held_out.labels
        assert SECRET not in read_report_files()
        assert "influenza" in read_report_files()


def test_report_omits_distribution_of_few_values():
    frame = pl.DataFrame({"x": [1.0, 2, 3, 4, 5, None], "pay": [52_341, *[None] * 5]})
    imputer = imf.Imputer("mean").fit(frame)
    report = imputer.run(frame).report
    assert report.column("x").distribution.edges
    assert report.column("pay").distribution.observed == (1,)
    assert not re.search("52,?3[34]", render_all_formats(report))
    assert not imputer.run(frame[:1]).report.column("x").distribution.edges


def test_report_omits_minimum_of_large_integers():
    values = (2**60 + np.random.default_rng(0).integers(10**12, size=50)).tolist()
    report = imf.Imputer("mean").run(pl.DataFrame({"x": [*values, None]})).report
    assert str(min(values))[:-5] not in report.to_json()
    assert abs(report.column("x").distribution.origin - min(values)) < 10**10


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (["1", SECRET, None], {"columns": {"x": {"kind": "number"}}}),
        (["a", SECRET, None], {"columns": {"x": {"order": ["a", "b"]}}}),
        (["2026-01-01", SECRET, "2026-01-02"], {"order_by": "x"}),
        (["1", SECRET, "2"], {"columns": {"y": {"where": "CAST(x AS int) > 0 OR x = 'x'"}}}),
        (["a", SECRET, None], {"schema": {"columns": {"x": {"allowed": ["a"]}}}}),
    ],
)
def test_run_job_reports_invalid_value_only_on_request(values, settings):
    pl.DataFrame({"x": values, "y": [1.0, None, 3.0]}).write_parquet("in.parquet")
    with pytest.raises(imf.ImputeflowError, match=SECRET):
        imf.run_job(write_config(strategy="mode", **settings))
    assert SECRET not in read_report_files()
    assert "'x'" in imf.Report.from_json(Path("report/report.json").read_text()).error
    with pytest.raises(imf.ImputeflowError):
        imf.run_job(write_config(strategy="mode", report={"path": "report", "rows": 1}, **settings))
    assert SECRET in read_report_files()


def test_build_failure_report_omits_message_of_unexpected_exception():
    assert build_failure_report(KeyError(SECRET)).error == "KeyError(***)"
    assert SECRET in build_failure_report(KeyError(SECRET), include_values=True).error


def test_build_failure_report_omits_exception_of_custom_check():
    import pandera.pandas as pa

    schema = pa.DataFrameSchema({"x": pa.Column(checks=pa.Check(int, element_wise=True))})
    with pytest.raises(imf.SchemaError, match=SECRET) as exc_info:
        imf.impute(pl.DataFrame({"x": [SECRET, "1"]}).to_pandas(), "mode", schema=schema)
    assert SECRET not in render_all_formats(build_failure_report(exc_info.value))


def test_mark_data_survives_pickling_truncation_and_embedded_marks():
    error = pickle.loads(pickle.dumps(imf.DataError(f"a {mark_data(mark_data('b') + 'c')} d")))
    assert (str(error), error.without_values) == ("a bc d", "a *** d")
    assert imf.DataError(f"a {mark_data(SECRET)}"[:-2]).without_values == "a ***"


def test_add_warning_logs_no_value(caplog):
    ReaderDiagnostics().add_warning(f"Line 3 has {mark_data(SECRET)}.")
    assert caplog.messages == ["Line 3 has ***."]


NUMBER_ROWS = "".join(f"{row}.5,{row % 3 or ''}\n" for row in range(30))


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (f"x,y\n{NUMBER_ROWS}{SECRET},1\n", {}),
        (f"x,y\n{NUMBER_ROWS}{SECRET},1\n", {"columns": {"x": {"kind": "number"}}}),
        (f"x,y\n{NUMBER_ROWS}{SECRET},1\n", {"schema": {"columns": {"x": {"type": "number"}}}}),
        (f"x,y\n{NUMBER_ROWS}{SECRET}\n{NUMBER_ROWS}", {}),
        (f'x,y\n{NUMBER_ROWS}"{SECRET},1\n{NUMBER_ROWS}', {}),
        (f"x,y\n{NUMBER_ROWS}\nSource: interviews with {SECRET}\n", {}),
        (f"x,y\n({SECRET}),(kg)\n{NUMBER_ROWS}", {}),
        ("x,y\n" + "2026-01-31,1\n" * 30 + f"{SECRET},\n", {}),
        ("x,y\n" + "flu,1\n" * 30 + f"{SECRET} pox,\n{SECRET} Pox,2\n", {}),
        (f"<html><body>{SECRET}</body></html>\n", {}),
    ],
    ids=range(10),
)
def test_run_quotes_cell_of_csv_file_only_on_terminal(content, settings, caplog):
    Path("in.csv").write_text(content)
    config = write_config(input="in.csv", strategy="mode", **settings)
    assert CliRunner().invoke(app, ["run", config]).output.count(SECRET) in (1, 2)
    assert SECRET not in read_report_files() + caplog.text


def test_report_omits_identifiers_in_inferred_constraints():
    rng = np.random.default_rng(0)
    owners = rng.integers(4, size=400)
    frame = pl.DataFrame(
        {
            "contact": [f"{SECRET}{owner}@example.org" for owner in owners],
            "office": np.where(rng.random(400) < 0.1, np.nan, 10.0 * (owners % 2)),
            "fee": np.where(owners == 0, np.nan, rng.normal(size=400)),
        },
        nan_to_null=True,
    )
    report = imf.Imputer(effort="low", scoring=False).run(frame).report
    assert "applicability" in {constraint.kind for constraint in report.constraints}
    assert SECRET not in render_all_formats(report)

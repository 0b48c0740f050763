"""Files of format version 1 must open, and fill as they did, in every later release.

Never regenerate them: a change that breaks this test needs a new version and a migration.
Together, the fixtures give a non-default value to every field that `model.json` can hold.
Each `NAME.imf` has a batch, and the cell log and report that the saving release gave for it.
"""

import json
import shutil
from pathlib import Path
from typing import Literal

import numpy as np
import pandera.pandas as pa
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from imputeflow.arrays import Array

FIXTURES = Path(__file__).parent / "format_1"


@pytest.fixture(autouse=True)
def _disable_report_redaction(monkeypatch):
    """The batches have so few rows that redaction would leave little to compare."""
    monkeypatch.setattr("imputeflow.report.disclosure.is_reportable_label", lambda *_: True)
    monkeypatch.setattr("imputeflow.report.distributions.MIN_REPORTED_ROW_COUNT", 0)


@pytest.mark.parametrize("name", ["plain", "structured"])
def test_format_1_model_of_every_method_gives_stored_fills_and_scores(name):
    imputer = imf.Imputer.load(FIXTURES / f"{name}.imf")
    result = imputer.run(pl.read_csv(FIXTURES / f"{name}-batch.csv"), interval=0.9)
    actual_cells = result.cells.drop("constraint", "out_of_support")  # not in the stored log
    cells = pl.read_csv(FIXTURES / f"{name}-cells.csv", schema=actual_cells.schema)

    def parse_values(log):
        number = pl.col("value").cast(pl.Float64, strict=False)
        return log.with_columns(value=pl.when(number.is_null()).then("value"), number=number)

    assert_frame_equal(parse_values(actual_cells), parse_values(cells), rel_tol=1e-4)
    stored = imf.Report.from_json((FIXTURES / f"{name}-report.json").read_text())
    assert [(c.name, c.method, c.filled) for c in result.report.columns] == [
        (c.name, c.method, c.filled) for c in stored.columns
    ]
    # The batch is scored on its own cells, and a few of its rows on the model's stored scores.
    few_rows = imputer.run(pl.read_csv(FIXTURES / f"{name}-batch.csv").head(20)).report
    assert {c.scores.source for c in few_rows.columns if c.scores} == {"stored"}
    for actual, expected in zip(result.report.columns, stored.columns, strict=True):
        assert (actual.scores is None) == (expected.scores is None)
        if actual.scores and actual.scores.source == "stored":
            assert actual.scores.model_copy(update={"source": "fit"}) == expected.scores


class CollidingKeysModel(imf.Model):
    """A plugin with the field names of built-in classes, which a migration must not rename."""

    own: dict[int, float]
    shared: Array
    marks: tuple[float, ...]
    doubt: float
    ladder: dict[str, dict[str, float]]

    @classmethod
    def fit(cls, settings, task):
        return cls(
            own={column: task.observed(column).min() for column in task.targets},
            shared=np.array([0.5, 0.25]),
            marks=(1.0, 2.0),
            doubt=settings.doubt,
            ladder={"whole": {"usual": 4.0, "centres": 8.0}},
        )

    def predict(self, values, impute_mask, threads):
        nested = self.ladder["whole"]
        offset = self.shared.sum() + sum(self.marks) + self.doubt
        predictions = np.full(values.shape, np.nan)
        for column, minimum in self.own.items():
            predictions[:, column] = minimum + offset + nested["usual"] + nested["centres"]
        return predictions


@imf.register
class CollidingKeys(imf.Method):
    method: Literal["colliding_keys"] = "colliding_keys"
    model = CollidingKeysModel
    doubt: float  # required, so that `compare` in other tests skips this method


CUSTOM_CHECK_SCHEMA = pa.DataFrameSchema({"x": pa.Column(float, pa.Check(lambda x: x < 100))})

# The prediction interval of each fixture; None if it was saved with scoring disabled.
INTERVALS = {
    "column_types": None,
    "inline_schema": 0.9,
    "pandera_schema": None,
    "custom_check": None,
    "knn_options": None,
    "tree_options": None,
    "linear_options": None,
    "auto_options": None,
    "many_labels": None,
    "groups": None,
    "time_features": None,
    "along_order": None,
    "past_only": None,
    "plugin": None,
}


def run_fixture(name):
    schema = CUSTOM_CHECK_SCHEMA if name == "custom_check" else None
    imputer = imf.Imputer.load(FIXTURES / f"{name}.imf", schema=schema)
    batch = pl.read_parquet(FIXTURES / f"{name}-batch.parquet")
    return imputer.run(batch, interval=INTERVALS[name], explain=True)


def run_job_fixture(directory):
    """Fill a CSV file with a model that a job fitted on a sample of a day-first CSV file."""
    shutil.copy(FIXTURES / "sampled_job.imf", directory / "model.imf")
    shutil.copy(FIXTURES / "sampled_job-batch.csv", directory / "batch.csv")
    config = directory / "job.yaml"
    config.write_text(
        "input: batch.csv\noutput: filled.parquet\nmodel: {load: model.imf}\n"
        "cells: {path: cells.parquet, explain: true}\n"
    )
    report = imf.run_job(config).report
    return pl.read_parquet(directory / "cells.parquet"), report


def parse_cell_log(cells):
    """The rows as JSON data, with `value` as a float where it is one."""
    number = pl.col("value").cast(pl.Float64, strict=False)
    # Integers are compared as text, because the tolerance for floats would hide their last digits.
    is_float = number.is_not_null() & pl.col("value").str.contains(".", literal=True)
    cells = cells.with_columns(value=pl.when(~is_float).then("value"), number=number)
    return json.loads(cells.write_json())


def assert_json_matches(actual, expected, path):
    """Compare floats with a tolerance, and allow keys that a later release has added."""
    if isinstance(expected, dict) and expected:
        for key, value in expected.items():
            assert_json_matches(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_json_matches(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-6), path
    else:
        assert actual == expected, path


def assert_matches_fixture(name, cells, report):
    expected_cells = pl.read_ndjson(FIXTURES / f"{name}-cells.jsonl", infer_schema_length=None)
    assert_json_matches(parse_cell_log(cells), parse_cell_log(expected_cells), "cells")
    expected_report = json.loads((FIXTURES / f"{name}-report.json").read_text())
    assert_json_matches(json.loads(report.to_json()), expected_report, "report")


@pytest.mark.parametrize("name", INTERVALS)
def test_format_1_model_gives_stored_cell_log_and_report(name):
    result = run_fixture(name)
    assert_matches_fixture(name, result.cells, result.report)


def test_format_1_model_marks_cells_out_of_support():
    imputer = imf.Imputer.load(FIXTURES / "linear_options.imf")
    batch = pl.read_parquet(FIXTURES / "linear_options-batch.parquet")
    assert not imputer.run(batch).cells["out_of_support"].any()
    assert imputer.run(batch.with_columns(pl.col(pl.Float64) + 1000)).cells["out_of_support"].any()


def test_format_1_job_model_keeps_date_formats_and_categories_outside_its_sample(tmp_path):
    assert_matches_fixture("sampled_job", *run_job_fixture(tmp_path))


def test_format_1_pandera_schema_rejects_invalid_batch():
    imputer = imf.Imputer.load(FIXTURES / "pandera_schema.imf")
    with pytest.raises(imf.SchemaError) as raised:
        imputer.transform(pl.read_parquet(FIXTURES / "pandera_schema-invalid.parquet"))
    failures = [[failure.column, failure.check, failure.count] for failure in raised.value.failures]
    assert failures == json.loads((FIXTURES / "pandera_schema-failures.json").read_text())


def test_format_1_model_with_custom_check_requires_schema():
    with pytest.raises(imf.ModelFileError, match="schema="):
        imf.Imputer.load(FIXTURES / "custom_check.imf")


def test_every_format_1_model_is_tested():
    names = {"plain", "structured", "sampled_job", *INTERVALS}
    assert {path.stem for path in FIXTURES.glob("*.imf")} == names

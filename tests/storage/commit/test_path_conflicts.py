"""Detection of outputs that overlap inputs or other outputs."""

import pytest

from imputeflow.config.locations import FileLocation, InputConfig, OutputConfig
from imputeflow.errors import ConfigError
from imputeflow.storage.commit.path_conflicts import validate_no_path_conflicts


def validate_paths(input_path, output_path, report_path):
    return validate_no_path_conflicts(
        {"input": InputConfig(path=input_path)},
        {"output": OutputConfig(path=output_path), "report": FileLocation(path=report_path)},
    )


@pytest.mark.parametrize(
    ("input_path", "output_path", "report_path", "expected_message"),
    [
        ("a.csv", "x/../a.csv", "r.json", "would overwrite the input"),
        ("in/a.csv", "in/", "r.json", "would overwrite the input"),
        ("in", "in/filled.csv", "r.json", "read as part of the input"),
        ("in/*.csv", "in/filled.csv", "r.json", "read as part of the input"),
        ("s3://b/in/**/*.csv", "s3a://b/in/x/f.csv", "r.json", "read as part of the input"),
        ("a.csv", "out/", "out/r.json", "is inside the output"),
        ("a.csv", "r.json", "r.json", "would overwrite the output"),
    ],
)
def test_validate_no_path_conflicts_rejects_overlap(
    input_path, output_path, report_path, expected_message
):
    with pytest.raises(ConfigError, match=expected_message):
        validate_paths(input_path, output_path, report_path)


@pytest.mark.parametrize(
    "paths", [("in/*.csv", "in/filled.parquet", "in/r.json"), ("-", "-", "r.json")]
)
def test_validate_no_path_conflicts_accepts_disjoint_paths(paths):
    assert validate_paths(*paths) is None


def test_validate_no_path_conflicts_requires_overwrite_input_for_same_table():
    table = {"url": "sqlite:///shop.db", "table": "t"}
    inputs = {"input": InputConfig(**table)}
    with pytest.raises(ConfigError, match="overwrite_input"):
        validate_no_path_conflicts(inputs, {"output": OutputConfig(**table, replace=True)})
    validate_no_path_conflicts(inputs, {"output": OutputConfig(**table, overwrite_input=True)})

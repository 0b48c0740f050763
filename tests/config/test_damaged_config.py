"""Loading a corrupt, oversized or mistyped config succeeds or raises `ConfigError`."""

from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import imputeflow as imf
from imputeflow.config import size_limits
from imputeflow.config.job import load_job_config
from imputeflow.config.yaml_io import read_yaml
from tests.mutations import DETERMINISTIC_SETTINGS, mutate_bytes, mutate_document

CONFIG_TEXT = """\
name: größe
input: {path: "in/{{ ds }}/*.csv", missing: {x: [-99, none]}, separator: ";", encoding: cp1252}
output: {url: "sqlite:///shop.db", table: filled, replace: [day]}
report: {path: out/report}
model: {save: out/model.imf}
strategy: &knn {method: knn, k: 5, metric: minkowski, p: 3}
group_by: [shop]
order_by: day
ignore: [id]
columns:
  x: {strategy: {<<: *knn, k: auto}, min: 0, max: 1.5e3, round: 2, where: "shop = 'a'"}
  y: {strategy: {method: interpolate, max_gap: 6h}}
  size: {order: [S, M, L]}
schema:
  columns:
    x: {min: 0}
gates: {max_missing: 0.4}
airflow: {schedule: "@daily", start_date: 2026-01-31, tags: [a]}
"""


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    return tmp_path_factory.mktemp("config") / "job.yaml"


@pytest.fixture(scope="module")
def valid_document(config_path):
    """Return the parsed `CONFIG_TEXT`."""
    config_path.write_text(CONFIG_TEXT, "utf-8")
    assert load_job_config(config_path).name == "größe"
    return read_yaml(config_path).data


@pytest.mark.slow
@DETERMINISTIC_SETTINGS
@given(content=mutate_bytes(CONFIG_TEXT.encode()))
def test_load_job_config_raises_only_config_error_for_corrupt_bytes(config_path, content):
    config_path.write_bytes(content)
    with suppress(imf.ConfigError):
        assert load_job_config(config_path).input.display_name


@pytest.mark.slow
@DETERMINISTIC_SETTINGS
@given(data=st.data())
def test_load_job_config_raises_only_config_error_for_invalid_value(
    config_path, valid_document, data
):
    config_path.write_text(yaml.safe_dump(mutate_document(valid_document, data.draw)))
    with suppress(imf.ConfigError):
        assert load_job_config(config_path).input.display_name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r", "  \n\n"])
def test_read_yaml_accepts_common_encodings_and_line_endings(
    config_path, valid_document, encoding, line_ending
):
    config_path.write_bytes(CONFIG_TEXT.replace("\n", line_ending).encode(encoding))
    assert read_yaml(config_path).data == valid_document


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("#" * size_limits.MAX_CONFIG_BYTES + "\n", "over 1,000,000 bytes"),
        pytest.param(
            "a: [" + "1," * 100_000 + "]", "more than 100,000 values", marks=pytest.mark.slow
        ),
        ("[" * 900_000, "nest"),
        ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60)), "50 levels"),
        (f"a: &a {'x' * 500_000}\nb: [{'*a,' * 30}]", "10,000,000 characters"),
        ("columns:\n\tx: {min: 0}", "job.yaml:2: .*not tabs"),
        ("columns:\n\xa0\xa0x: {min: 0}", "job.yaml:2: .*no-break spaces"),
        ("name:\xa0x\ninput: a.csv", "job.yaml:1: .*no-break spaces"),
        ("```yaml\nname: x\n```", "code fences"),
        ("# to do", "contains no settings"),
        ('input: "C:\\Users\\data.csv"', "single quotes"),
        ("airflow:\n  schedule: @daily", "Put quotes around"),
        ("input: a.csv\noutput: b.csv\nseed: postgresql://ann:hunter2@db", r"ann:\*\*\*@db"),
    ],
    ids=lambda text: text[:12],
)
def test_load_job_config_explains_exceeded_limit_or_typo(config_path, text, expected_message):
    config_path.write_text(text, "utf-8")
    with pytest.raises(imf.ConfigError, match=expected_message):
        load_job_config(config_path)

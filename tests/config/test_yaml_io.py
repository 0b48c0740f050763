import pytest

from imputeflow.config.imputer_config import FillSettings
from imputeflow.config.yaml_io import dump_yaml, read_yaml
from imputeflow.errors import ConfigError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_yaml_detects_encoding_and_keeps_keys_as_strings(read_yaml_text, encoding):
    yaml_file = read_yaml_text("1.10: a\nnull: b\ngröße: c", encoding)
    assert list(yaml_file.data) == ["1.10", "null", "größe"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("a: 1\nb: [1, 2\nc: 3", "job.yaml:3: .* from line 2", id="unclosed_list"),
        pytest.param("a: \x00", "is not YAML text", id="nul_character"),
    ],
)
def test_read_yaml_reports_syntax_error(read_yaml_text, text, message):
    with pytest.raises(ConfigError, match=message):
        read_yaml_text(text)


def test_validate_as_reports_line_number_and_suggestion_for_each_error(read_yaml_text):
    yaml_file = read_yaml_text(
        "sede: 1\ncolumns:\n  age:\n    strategy:\n      method: knn\n      wieghts: x\n"
    )
    with pytest.raises(ConfigError) as error_info:
        yaml_file.validate_as(FillSettings)
    first_error, second_error = str(error_info.value).splitlines()
    assert first_error.endswith("job.yaml:1: sede: unknown key 'sede'. Did you mean 'seed'?")
    assert "job.yaml:6: columns.age.strategy.wieghts:" in second_error
    assert second_error.endswith("Did you mean 'weights'?")


def test_build_config_error_limits_error_count_and_message_length(read_yaml_text):
    errors = [(("a",), "x" * 1000)] * 53
    lines = str(read_yaml_text("a: 1").build_config_error(errors)).splitlines()
    assert lines[50:] == ["... and 3 more."]
    assert all(len(line) == 603 and line.endswith("...") for line in lines[:50])


@pytest.mark.parametrize("single_line", [False, True])
def test_dump_yaml_round_trips_through_read_yaml(tmp_path, single_line):
    data = {"strings": ["1e3", "true", "", "two\nlines", "größe"], "numbers": [1, 0.5, None]}
    text = dump_yaml(data, single_line=single_line)
    path = tmp_path / "job.yaml"
    path.write_text(text, encoding="utf-8")
    assert read_yaml(path).data == data
    assert (text.count("\n") == 1) == single_line

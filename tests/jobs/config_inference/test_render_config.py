import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from imputeflow.config.yaml_io import read_yaml
from imputeflow.jobs.config_inference.render_config import format_setting


@settings(max_examples=100, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.text(st.characters(codec="utf-8")) | st.sampled_from(["1e3", "~", "true", "2026-01-31"]))
@pytest.mark.slow
def test_format_setting_round_trips_arbitrary_text(tmp_path, text):
    lines = [
        format_setting(text, {"x": [text]}, text),
        format_setting("off", text, text, enabled=False),
    ]
    path = tmp_path / "config.yaml"
    path.write_text("\n".join(lines), encoding="utf-8")
    assert read_yaml(path).data == {text: {"x": [text]}}


@pytest.mark.parametrize(
    "text", ["1e3", "NO", "010", "a: b", "why?", "a\nb", "2026-01-31", "~", "<<", "é #1", "x" * 200]
)
def test_format_setting_quotes_ambiguous_scalars_on_one_line(tmp_path, text):
    line = format_setting("missing", {text: [text]})
    (tmp_path / "a.yaml").write_text(line, encoding="utf-8")
    assert "\n" not in line
    assert read_yaml(tmp_path / "a.yaml").data == {"missing": {text: [text]}}

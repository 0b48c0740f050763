import re
from datetime import datetime, timedelta

import polars as pl
import pytest

import imputeflow as imf
from imputeflow.config.airflow_config import AirflowConfig
from imputeflow.config.json_schema import build_config_json_schema

AIRFLOW_DURATION_KEYS = ("retry_delay", "execution_timeout", "wait_for_input", "poke_interval")
SECONDS_BY_DURATION = {
    "250ms": 0.25,
    "90s": 90,
    "15m": 900,
    "15min": 900,
    "15 min": 900,
    "1.5h": 5400,
    "2d": 172_800,
    "1w": 604_800,
}


@pytest.mark.parametrize(
    ("duration", "seconds"), [*SECONDS_BY_DURATION.items(), (timedelta(minutes=15), 900)]
)
def test_duration_has_same_length_in_max_gap_and_airflow_settings(duration, seconds):
    assert imf.Forward(max_gap=duration).numeric_max_gap == seconds
    config = AirflowConfig(**dict.fromkeys(AIRFLOW_DURATION_KEYS, duration))
    for key in AIRFLOW_DURATION_KEYS:
        assert getattr(config, key) == timedelta(seconds=seconds)


@pytest.mark.parametrize("duration", ["", "h", "-5s", "1h30m", "15M", "3 months", "1e3s", "5s\n"])
def test_invalid_duration_error_lists_units(duration):
    message = "expected a duration such as .* Valid units: ms, s, m, min, h, d, w"
    with pytest.raises(imf.ConfigError, match=f"max_gap: {message}"):
        imf.Forward(max_gap=duration)
    with pytest.raises(imf.ConfigError, match=f"retry_delay: {message}"):
        AirflowConfig(retry_delay=duration)


@pytest.mark.parametrize(("value", "seconds"), [(30, 30), (0.5, 0.5), ("30", 30), (0, 0)])
def test_airflow_duration_defaults_to_seconds(value, seconds):
    assert AirflowConfig(retry_delay=value).retry_delay == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "value", [True, -1, timedelta(seconds=-1), float("nan"), [30], 2**70, "9" * 400 + "h"]
)
def test_airflow_duration_rejects_invalid_type_or_range(value):
    with pytest.raises(imf.ConfigError, match="retry_delay: expected a duration"):
        AirflowConfig(retry_delay=value)


def test_max_gap_requires_unit_in_string():
    with pytest.raises(imf.ConfigError, match="expected a duration"):
        imf.Forward(max_gap="30")
    assert imf.Forward(max_gap=30).numeric_max_gap == 30
    assert imf.Forward().numeric_max_gap == float("inf")


@pytest.mark.parametrize("max_gap", ["15m", "15min"])
def test_max_gap_in_minutes_limits_forward_fill(max_gap):
    times = [datetime(2026, 1, 1, 0, minute) for minute in (0, 15, 16)]
    frame = pl.DataFrame({"time": times, "y": [1.5, None, None]})
    imputed = imf.impute(frame, imf.Forward(max_gap=max_gap), order_by="time")
    assert imputed["y"].to_list() == [1.5, 1.5, None]


def test_json_schema_pattern_accepts_every_unit():
    properties = build_config_json_schema()["$defs"]["AirflowConfig"]["properties"]
    pattern = properties["poke_interval"]["pattern"]
    assert all(re.search(pattern, duration) for duration in SECONDS_BY_DURATION)
    assert not re.search(pattern, "3 months")


@pytest.mark.parametrize("max_gap", [0, "0s", "0.0h", timedelta(0), timedelta(seconds=-1)])
def test_max_gap_rejects_zero_and_negative_duration(max_gap):
    with pytest.raises(imf.ConfigError, match="max_gap: expected a"):
        imf.Interpolate(max_gap=max_gap)

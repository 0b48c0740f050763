import json
import shlex

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from imputeflow.cli import app


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli():
    """Return a function that runs a command line in-process and asserts its exit code.

    With `--json`, the parsed output is the result's `data` attribute.
    """

    def invoke_command(command, exit_code=0, **options):
        arguments = shlex.split(command) if isinstance(command, str) else command
        result = CliRunner().invoke(app, arguments, catch_exceptions=False, **options)
        assert result.exit_code == exit_code, result.output
        if "--json" in arguments and result.stdout:
            result.data = json.loads(result.stdout)
        return result

    return invoke_command


@pytest.fixture
def sensors():
    """Write and return sensors.csv: two sensors' hourly rows, shuffled, 10% of `heat` missing."""
    rng = np.random.default_rng(0)
    hour_count = 60
    heat = np.concatenate([base + rng.normal(size=hour_count).cumsum() for base in (10, 30)]).round(
        2
    )
    frame = pl.DataFrame(
        {
            "reading_id": [f"R{row:04}" for row in range(2 * hour_count)],
            "sensor": np.repeat(["roof", "cellar"], hour_count),
            "time": np.datetime64("2026-03-01", "us")
            + np.tile(np.arange(hour_count), 2) * 3600 * 10**6,
            "heat": np.where(rng.random(2 * hour_count) < 0.1, np.nan, heat),
            "power": (2 * heat + rng.normal(size=2 * hour_count)).round(2),
        }
    ).fill_nan(None)[rng.permutation(2 * hour_count)]
    frame.write_csv("sensors.csv")
    return frame

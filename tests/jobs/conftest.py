from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.jobs.job_directory import JobDirectory


@pytest.fixture
def job(tmp_path):
    """An empty job directory."""
    return JobDirectory(tmp_path)


@pytest.fixture
def readings_job(job, readings):
    """A job directory whose input is `readings`, in nine row groups."""
    readings.write_parquet(job / "in.parquet", row_group_size=200)
    return job


@pytest.fixture(scope="session")
def readings():
    """Three sensors in time order, with random missing values, tied times and one long gap."""
    rng = np.random.default_rng(0)
    row_count = 1800
    steps, sensors = np.divmod(np.arange(row_count), 3)
    level = np.sin(steps / 9) * 5 + sensors * 10 + rng.normal(0, 0.3, row_count)
    flow = 2 * level + rng.normal(0, 1, row_count)
    long_gap_mask = (sensors == 1) & (steps > 100) & (steps < 380)
    level[(rng.random(row_count) < 0.15) | long_gap_mask] = np.nan
    flow[rng.random(row_count) < 0.15] = np.nan
    hours = steps - (steps % 50 == 1)
    columns = {
        "id": np.arange(row_count),
        "sensor": np.array(list("abc"))[sensors],
        "time": [datetime(2026, 1, 1) + timedelta(hours=int(hour)) for hour in hours],
        "level": level,
        "flow": flow,
    }
    return pl.DataFrame(columns).fill_nan(None)

"""Calls in a worker that was forked after its parent had used polars."""

import multiprocessing
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from imputeflow.config.imputer_config import FillSettings
from imputeflow.core import fork_safety

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

TIMEOUT_SECONDS = 120
COLUMNS = {"x": [1.0, None, 3.0] * 50, "y": [1, 2, 0] * 50, "label": ["a", "a", None] * 50}
WHERE = {"x": {"where": "y > 0"}}


@pytest.fixture(scope="module")
def call_in_worker():
    imf.Imputer("mean").run(pl.DataFrame(COLUMNS))  # Starts polars' threads.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        yield lambda function, *args: pool.apply_async(function, args).get(TIMEOUT_SECONDS)


def call_every_method(build_frame):
    frame = build_frame(COLUMNS)
    create_imputer = partial(imf.Imputer, "mean", columns=WHERE)
    fitted = create_imputer()
    result = create_imputer().run(frame)
    return [
        imf.impute(frame, "mean", schema={"checks": ["x < 100"]}),
        create_imputer().fit(frame).transform(frame),
        fitted.fit_transform(frame),
        fitted.run(frame).frame,
        result.frame,
        result.cells,
    ]


def build_chunked_frame(columns):
    return pl.DataFrame(columns).vstack(pl.DataFrame(columns))


@pytest.mark.parametrize("build_frame", [pd.DataFrame, build_chunked_frame])
def test_imputer_gives_same_result_in_forked_worker(call_in_worker, build_frame):
    actual_frames = call_in_worker(call_every_method, build_frame)
    assert_equal = (
        pd.testing.assert_frame_equal if build_frame is pd.DataFrame else assert_frame_equal
    )
    for actual, expected in zip(actual_frames, call_every_method(build_frame), strict=True):
        assert_equal(actual, expected)


def run_job_with_plugin(directory):
    class SevenModel(imf.Model):
        @classmethod
        def fit(cls, settings, task):
            return cls()

        def predict(self, values, impute_mask, threads):
            return np.full(values.shape, 7.0)

    @imf.register
    class Seven(imf.Method):
        method: Literal["seven"] = "seven"
        model = SevenModel

    os.chdir(directory)
    return imf.run_job("job.yaml").report.filled


def test_run_job_in_forked_worker_uses_its_directory_and_plugins(call_in_worker, tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n1,1\n,2\n9,3\n")
    (tmp_path / "job.yaml").write_text("{input: in.csv, output: out.csv, strategy: seven}")
    assert call_in_worker(run_job_with_plugin, tmp_path) == 1
    assert (tmp_path / "out.csv").read_text().split()[2] == "7,2"


def test_impute_raises_same_error_in_forked_worker(call_in_worker):
    impute = partial(imf.impute, strategy="mean", schema={"checks": ["x < 2"]})
    with pytest.raises(imf.SchemaError) as exc_info:
        call_in_worker(impute, pd.DataFrame(COLUMNS))
    assert exc_info.value.failures[0].count == 50


def get_task_pids():
    frame, settings = pd.DataFrame(COLUMNS), FillSettings()
    needs_polars = partial(fork_safety.requires_polars, frame, settings, None)
    call = partial(fork_safety.call_fork_safely, os.getpid)
    return os.getpid(), call(needs_polars), call(), call()


def test_call_fork_safely_reuses_helper_and_only_if_needed(call_in_worker):
    assert len(set(get_task_pids())) == 1
    worker_pid, pandas_pid, first_pid, second_pid = call_in_worker(get_task_pids)
    assert worker_pid == pandas_pid != first_pid == second_pid


def interrupt_and_crash_helper():
    def raise_timeout(*_):
        raise TimeoutError

    helper_pid = fork_safety.call_fork_safely(os.getpid)
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(TimeoutError):
        fork_safety.call_fork_safely(partial(time.sleep, 2 * TIMEOUT_SECONDS))
    assert not Path(f"/proc/{helper_pid}").exists()
    with pytest.raises(imf.TransientError, match="exited with code 3"):
        fork_safety.call_fork_safely(partial(os._exit, 3))
    return fork_safety.call_fork_safely(lambda: "recovered")


def test_call_fork_safely_stops_interrupted_helper_and_replaces_it(call_in_worker):
    assert call_in_worker(interrupt_and_crash_helper) == "recovered"

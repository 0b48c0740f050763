import socket
from multiprocessing import current_process

import psutil
import pytest

import imputeflow as imf
from imputeflow.errors import TransientError
from imputeflow.progress import use_progress_callback

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.integration

SETTINGS = {
    "input": "in.csv",
    "strategy": "linear",
    "group_by": "sensor",
    "order_by": "time",
    "output": "out.csv",
    "cells": {"path": "cells.csv", "interval": 0.8},
}


def run_with_engine(job, engine):
    """Return the content of the output files, and the columns of the report."""
    result = job.run_in_process(engine=engine | {"batch_rows": 100}, **SETTINGS)
    file_contents = [(job / name).read_bytes() for name in ("out.csv", "cells.csv")]
    (job / "out.csv").unlink()
    return file_contents, result.report.columns


@pytest.fixture
def local_outputs(job, readings):
    readings.reverse().write_csv(job / "in.csv")
    return run_with_engine(job, {})


def test_dask_executor_listens_on_loopback_and_recovers_from_a_killed_worker(job, local_outputs):
    test_process = psutil.Process()
    initial_children = set(test_process.children(recursive=True))
    initial_connections = set(test_process.net_connections())
    listening_addresses = set()
    killed_workers = []

    def kill_worker_during_fill(activity, completed_rows, total_rows):
        if killed_workers or activity != "Filling" or total_rows != 1800 or completed_rows <= 600:
            return
        new_children = set(test_process.children(recursive=True)) - initial_children
        workers = [child for child in new_children if child.net_connections()]
        for process in (test_process, *workers):
            for connection in set(process.net_connections()) - initial_connections:
                if connection.status == psutil.CONN_LISTEN:
                    listening_addresses.add(connection.laddr.ip)
        workers[0].kill()
        killed_workers.append(workers[0])

    with use_progress_callback(kill_worker_during_fill):
        outputs = run_with_engine(job, {"name": "dask", "workers": 2})
    assert killed_workers
    assert listening_addresses == {"127.0.0.1"}
    assert outputs == local_outputs


def test_dask_executor_uses_an_existing_scheduler_and_removes_its_plugin(job, local_outputs):
    with distributed.LocalCluster(
        n_workers=1,
        host="127.0.0.1",
        protocol="tcp",
        processes=False,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        engine = {"name": "dask", "address": cluster.scheduler_address, "batch_rows": 100}
        assert run_with_engine(job, engine) == local_outputs
        unfillable = {"columns": {"level": {"fill": False}}, "schema": {"columns": {"level": {}}}}
        with pytest.raises(imf.SchemaError) as error_info:
            job.run_in_process(input="in.csv", engine=engine, strategy="mean", **unfillable)
        assert [failure.check for failure in error_info.value.failures] == ["not_nullable"]
        (worker,) = cluster.workers.values()
        assert not [name for name in worker.plugins if name.startswith("imputeflow")]


def test_dask_executor_raises_transient_error_for_an_unreachable_scheduler(readings_job):
    short_timeout = {"distributed.comm.timeouts.connect": "0.2s"}
    with socket.socket() as reserved_socket, dask.config.set(short_timeout):
        reserved_socket.bind(("127.0.0.1", 0))
        engine = {"name": "dask", "address": f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"}
        with pytest.raises(TransientError, match="Cannot reach the Dask scheduler"):
            readings_job.run_in_process(strategy="mean", engine=engine)
    assert readings_job.read_report().status == "failed"


def test_dask_engine_uses_threads_in_a_daemonic_process(job, local_outputs, monkeypatch):
    monkeypatch.setattr(current_process(), "daemon", True)
    assert run_with_engine(job, {"name": "dask", "workers": 1}) == local_outputs
    assert any("daemonic" in note for note in job.read_report().notes)

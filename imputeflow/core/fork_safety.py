"""Runs calls in a helper process if `fork` has left polars unusable in this one.

A forked process inherits polars' thread pool without its threads, so a query waits forever, and the
pool cannot be restarted. The helper is a new interpreter. It is started with `subprocess`, because
the workers of `multiprocessing.Pool` and Celery are daemonic and may not start a `Process`.
"""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from io import BytesIO
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar, cast

import cloudpickle

from imputeflow.config.imputer_config import FillSettings
from imputeflow.config.methods import get_registered_methods, register
from imputeflow.errors import TransientError

_Result = TypeVar("_Result")

_IMPORTING_PID = os.getpid()
_PROBE_TIMEOUT_SECONDS = 1


def call_fork_safely(
    task: Callable[[], _Result], needs_polars: Callable[[], bool] = lambda: True
) -> _Result:
    """Return `task()`. It may run in another process, so it must not modify what it captures."""
    helper = find_helper_process(needs_polars)
    return helper.call(task) if helper else task()


def find_helper_process(needs_polars: Callable[[], bool]) -> "_HelperProcess | None":
    """Return the process that must run a task; None if this one can."""
    pid = os.getpid()
    may_be_forked = pid != _IMPORTING_PID or multiprocessing.parent_process()
    return (
        _get_helper(pid) if may_be_forked and "polars" in sys.modules and needs_polars() else None
    )


def requires_polars(frame: object, settings: FillSettings, schema: object) -> bool:
    """Return whether imputing `frame` may run a polars query. SQL conditions are such queries."""
    polars = sys.modules["polars"]
    return (
        isinstance(frame, polars.DataFrame | polars.LazyFrame)
        or schema is not None
        or any(column.where for column in settings.columns.values())
    )


class _TaskPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        polars = sys.modules["polars"]
        if isinstance(value, polars.DataFrame):
            # The frame's own pickling merges chunks on the thread pool.
            return polars.DataFrame, ([column.rechunk() for column in value.get_columns()],)
        return super().reducer_override(value)


class _HelperProcess:
    """A new interpreter that runs one task at a time, and exits when this process does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, task: Callable[[], _Result]) -> _Result:
        pickled_task = BytesIO()
        _TaskPickler(pickled_task).dump((list(get_registered_methods().values()), task))
        request = (Path.cwd(), dict(os.environ), sys.path, pickled_task.getvalue())
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._process = self._start_process()
            try:
                self._connection.send(request)
                result, error = self._connection.recv()
            except (EOFError, ConnectionError):
                raise TransientError(
                    "The process that runs polars for this forked worker exited with code "
                    f"{self._process.wait()}. Check the available memory, and try again."
                ) from None
            except BaseException:  # An interrupt or a timeout must stop the task too.
                self._connection.close()
                self._process.wait()
                raise
        if error:
            raise error
        return cast(_Result, result)

    def _start_process(self) -> "subprocess.Popen[bytes]":
        self._connection, helper_end = multiprocessing.Pipe()
        with helper_end:
            descriptor = helper_end.fileno()
            code = f"from {__name__} import _serve_tasks; _serve_tasks({descriptor})"
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            return subprocess.Popen(
                [sys.executable, "-P", "-c", code], pass_fds=[descriptor], env=environment
            )


@cache
def _get_helper(pid: int) -> _HelperProcess | None:
    """Return None if polars can run a query. `pid` serves only as the cache key."""
    query = sys.modules["polars"].LazyFrame({"x": [2, 1]}).sort("x")
    probe = threading.Thread(target=query.collect, daemon=True)
    probe.start()
    probe.join(_PROBE_TIMEOUT_SECONDS)
    return _HelperProcess() if probe.is_alive() else None


def _serve_tasks(descriptor: int) -> None:
    """Run the tasks of `_HelperProcess.call`. This is the main function of the helper."""
    connection = Connection(descriptor)
    requests: SimpleQueue[tuple[Path, dict[str, str], list[str], bytes]] = SimpleQueue()

    def receive_requests() -> None:
        with suppress(EOFError, OSError):
            while True:
                requests.put(connection.recv())
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller decides what Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=receive_requests, daemon=True).start()
    while True:
        directory, environment, sys.path[:], pickled_task = requests.get()
        try:
            os.chdir(directory)
            os.environ.clear()
            os.environ.update(environment)
            methods, task = pickle.loads(pickled_task)
            for method in methods:
                register(method)
            response = cloudpickle.dumps((task(), None))
        except Exception as error:
            response = cloudpickle.dumps((None, error))
        connection.send_bytes(response)

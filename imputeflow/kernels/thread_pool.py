"""Runs independent tasks on threads, with progress reporting and prompt cancellation.

Python threads are used instead of OpenMP because they are fork-safe and leave the main thread
free to handle signals.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from imputeflow.progress import report_progress

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _WorkerState(threading.local):
    cancel_event: threading.Event | None = None
    """None unless the current thread is a worker of `map_in_threads`."""


_worker_state = _WorkerState()
_blas_limit_lock = threading.Lock()
_active_blas_limits: list[ExitStack] = []


def map_in_threads(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    thread_count: int | None,
    progress_description: str | None = None,
) -> list[_Result]:
    """Return `[function(item) for item in items]`, computed on a thread pool.

    A nested call, or one with a single item, runs on the calling thread and reports no progress.
    When a task's exception or `KeyboardInterrupt` propagates, pending tasks are dropped and running
    ones are canceled at their next `raise_if_canceled`.

    Parameters
    ----------
    function : callable
        Runs in parallel only while it releases the GIL.
    items : sequence
    thread_count : int or None
        Maximum number of threads. None uses every available CPU.
    progress_description : str, optional
        The activity to report progress for. By default none is reported.
    """
    results: list[_Result] = []
    if len(items) < 2 or _worker_state.cancel_event is not None:
        for item in items:
            raise_if_canceled()
            results.append(function(item))
        return results

    cancel_event = threading.Event()

    def initialize_worker() -> None:
        _worker_state.cancel_event = cancel_event

    def update_progress() -> None:
        if progress_description is not None:
            report_progress(progress_description, len(results), len(items))

    worker_count = min(thread_count or get_available_cpu_count(), len(items))
    pool = ThreadPoolExecutor(worker_count, initializer=initialize_worker)
    try:
        update_progress()
        for result in pool.map(function, items):
            results.append(result)
            update_progress()
        return results
    finally:
        cancel_event.set()
        pool.shutdown(cancel_futures=True)


def raise_if_canceled() -> None:
    """Raise `CancelledError` in a worker whose `map_in_threads` call has been aborted.

    Long-running tasks call this periodically.
    """
    cancel_event = _worker_state.cancel_event
    if cancel_event is not None and cancel_event.is_set():
        raise CancelledError


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, process-wide, until the last concurrent user has exited.

    BLAS threads would oversubscribe the CPUs, and their number changes the order of summation.
    """
    with _blas_limit_lock:
        limit = ExitStack()
        limit.enter_context(_get_blas_controller().limit(limits=1))
        _active_blas_limits.append(limit)
    try:
        yield
    finally:
        # Whichever thread exits, undo the newest limit: only the oldest has the original setting.
        with _blas_limit_lock:
            _active_blas_limits.pop().close()


def get_available_cpu_count() -> int:
    """Return the number of CPUs that the process's affinity and cgroup quota allow."""
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return _read_cpu_count(len(affinity))


@cache
def _read_cpu_count(affinity_size: int) -> int:
    """Read the quota, which is slow. `affinity_size` serves only as the cache key."""
    from joblib import cpu_count

    return int(cpu_count())


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")

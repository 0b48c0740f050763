import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

import imputeflow as imf
from imputeflow.kernels import thread_pool
from imputeflow.kernels.thread_pool import (
    get_available_cpu_count,
    limit_blas_threads,
    map_in_threads,
    raise_if_canceled,
)
from imputeflow.progress import use_progress_callback
from tests.kernels.synthetic_data import make_correlated_frame

CANCELLATION_TIMEOUT_SECONDS = 10


def test_map_in_threads_preserves_order_and_reports_progress_only_on_request():
    updates = []
    with use_progress_callback(lambda *update: updates.append(update)):
        assert map_in_threads(str, range(50), 4) == [str(item) for item in range(50)]
        assert updates == []
        map_in_threads(str, range(2), 2, "Testing")
    assert updates == [("Testing", 0, 2), ("Testing", 1, 2), ("Testing", 2, 2)]


def test_map_in_threads_cancels_running_and_pending_tasks_after_error():
    started_items = []
    timed_out_items = []
    deadline = time.monotonic() + CANCELLATION_TIMEOUT_SECONDS

    def fail_or_wait_until_canceled(item):
        started_items.append(item)
        if item == 0:
            raise imf.DataError("item 0 failed")
        while time.monotonic() < deadline:
            raise_if_canceled()
            time.sleep(0.05)
        timed_out_items.append(item)

    with pytest.raises(imf.DataError):
        map_in_threads(fail_or_wait_until_canceled, range(1000), 2)
    assert timed_out_items == []
    # Three normally start. A worker may take a few more before the pool's queue is drained.
    assert len(started_items) < 100


@pytest.fixture
def default_sigint_handler():
    """Restore KeyboardInterrupt: a process that a shell starts in the background ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.slow
@pytest.mark.usefixtures("default_sigint_handler")
def test_map_in_threads_stops_knn_search_and_its_threads_on_sigint():
    updates = []
    initial_thread_count = threading.active_count()

    def interrupt_after_first_chunk(activity, completed_count, total_count):
        updates.append((completed_count, total_count))
        if completed_count == 1:
            signal.raise_signal(signal.SIGINT)

    with use_progress_callback(interrupt_after_first_chunk), pytest.raises(KeyboardInterrupt):
        imf.impute(make_correlated_frame(30_000, 30), "knn")
    completed_count, total_count = updates[-1]
    assert completed_count == 1 < total_count
    assert threading.active_count() == initial_thread_count


@pytest.mark.parametrize("method", ["knn", pytest.param("auto", marks=pytest.mark.slow)])
def test_impute_and_transform_are_thread_safe(method):
    frame = make_correlated_frame(400, 4)
    expected = imf.impute(frame, method)
    imputer = imf.Imputer(method).fit(frame)
    with ThreadPoolExecutor(6) as pool:
        futures = [pool.submit(imputer.transform, frame) for _ in range(6)]
        futures += [pool.submit(imf.impute, frame, method) for _ in range(3)]
    assert all(future.result().equals(expected) for future in futures)


def test_limit_blas_threads_restores_limits_after_last_overlapping_user():
    def get_thread_counts():
        return {library["num_threads"] for library in thread_pool._get_blas_controller().info()}

    if not get_thread_counts():
        pytest.skip("no controllable BLAS library is loaded")
    first, second = limit_blas_threads(), limit_blas_threads()
    with threadpool_limits(2, user_api="blas"):
        original_counts = get_thread_counts()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert get_thread_counts() == {1}
        assert get_thread_counts() == original_counts


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_get_available_cpu_count_respects_affinity():
    original_affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(original_affinity)})
    try:
        assert get_available_cpu_count() == 1
    finally:
        os.sched_setaffinity(0, original_affinity)


def test_thread_pool_does_not_import_numba():
    code = "import sys, imputeflow.kernels.thread_pool; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)

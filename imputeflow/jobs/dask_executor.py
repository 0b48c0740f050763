"""Order-preserving map of a function over batches on Dask workers.

Only the job's process reads and writes data. Workers therefore need no files or credentials, the
batch of a failed worker is recomputed, and the output is identical to that of a local run.
"""

import logging
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Generic, TypeVar, cast
from uuid import uuid4

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, Worker, WorkerPlugin, get_worker

from imputeflow.config.job import EngineConfig
from imputeflow.errors import ConfigError, ImputeflowError, TransientError
from imputeflow.kernels.thread_pool import get_available_cpu_count

_ItemT = TypeVar("_ItemT")
_ResultT = TypeVar("_ResultT")

_LOOPBACK_ADDRESS = "127.0.0.1"
_NO_WORKER_TIMEOUT_SECONDS = 300
_PENDING_TASKS_PER_THREAD = 2
# Omits Dask's default MALLOC_TRIM_THRESHOLD_, which causes page faults on each allocation.
_WORKER_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1"
)
_LOCAL_CLUSTER_CONFIG = {
    # Even without a dashboard, Dask would serve status pages and a proxy to every local user.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.nanny.pre-spawn-environ": _WORKER_ENVIRONMENT,
}


@contextmanager
def start_dask_executor(
    engine: EngineConfig, task_function: Callable[[_ItemT], _ResultT]
) -> Iterator[Callable[[Iterable[_ItemT]], Iterator[_ResultT]]]:
    """Send `task_function` to the workers once, and yield a function that maps it over items."""
    plugin_name = f"imputeflow-{uuid4().hex}"
    with _connect_client(engine) as client:
        try:
            client.register_plugin(_TaskFunctionPlugin(task_function), name=plugin_name)
        except (ImportError, AttributeError) as error:
            raise ConfigError(
                f"The Dask cluster cannot load the model: {error}. Install the same version of "
                "imputeflow on its scheduler and workers."
            ) from error
        try:
            yield partial(_map_in_order, client, plugin_name)
        finally:
            if engine.address and client.status == "running":
                client.unregister_worker_plugin(plugin_name)  # type: ignore[no-untyped-call]


class _TaskFunctionPlugin(WorkerPlugin, Generic[_ItemT, _ResultT]):
    """Delivers a function once to every worker, including workers that join or restart later."""

    def __init__(self, task_function: Callable[[_ItemT], _ResultT]) -> None:
        self._pickled_function = pickle.dumps(task_function)

    def setup(self, worker: Worker) -> None:
        self.task_function: Callable[[_ItemT], _ResultT] = pickle.loads(self._pickled_function)
        del self._pickled_function


@contextmanager
def _connect_client(engine: EngineConfig) -> Iterator[Client]:
    """Yield a client of the scheduler at `engine.address`, or of a temporary local cluster."""
    with ExitStack() as stack:
        # Each task embeds its batch, so that the scheduler can reassign it if a worker fails.
        stack.enter_context(
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
        )
        try:
            scheduler = engine.address or stack.enter_context(_start_local_cluster(engine))
            client = stack.enter_context(Client(scheduler, set_as_default=False))  # type: ignore[no-untyped-call]
        except (OSError, RuntimeError, ValueError) as error:
            if engine.address:
                raise TransientError(
                    f"Cannot reach the Dask scheduler at {engine.address}: {error}. Check "
                    "`engine.address`."
                ) from error
            raise TransientError(
                f"Cannot start a local Dask cluster: {error}. In a script, call run_job under "
                "`if __name__ == '__main__':`."
            ) from error
        yield client


@contextmanager
def _start_local_cluster(engine: EngineConfig) -> Iterator[LocalCluster]:
    with (
        _restore_environment(),
        dask.config.set(_LOCAL_CLUSTER_CONFIG),
        LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=engine.workers or get_available_cpu_count(),
            threads_per_worker=1,
            host=_LOOPBACK_ADDRESS,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK_ADDRESS}:0"},
            # A scheduler executes any code that it receives, so TLS must exclude other users.
            security=True,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _restore_environment() -> Iterator[None]:
    """Remove on exit the variables that Dask sets in this process for its workers to inherit."""
    unset_names = {*_WORKER_ENVIRONMENT, "PYTHONHASHSEED"} - os.environ.keys()
    try:
        yield
    finally:
        for name in unset_names:
            os.environ.pop(name, None)


def _map_in_order(client: Client, plugin_name: str, items: Iterable[_ItemT]) -> Iterator[_ResultT]:
    """Yield the results in the order of `items`, with a bounded number of pending tasks."""
    pending_futures: deque[Future[_ResultT | ImputeflowError]] = deque()
    for item in items:
        task_key = f"fill-{uuid4().hex}"
        future = client.submit(_run_task, plugin_name, pickle.dumps(item), key=task_key)
        pending_futures.append(cast("Future[_ResultT | ImputeflowError]", future))
        while len(pending_futures) > _PENDING_TASKS_PER_THREAD * max(1, _count_threads(client)):
            yield _wait_for_result(client, pending_futures.popleft())
    while pending_futures:
        yield _wait_for_result(client, pending_futures.popleft())


def _count_threads(client: Client) -> int:
    return sum(client.nthreads().values())  # type: ignore[no-untyped-call]


def _run_task(plugin_name: str, pickled_item: bytes) -> object:
    """Apply the plugin's function to one item. This runs on a worker."""
    plugin = cast(_TaskFunctionPlugin[object, object], get_worker().plugins[plugin_name])
    try:
        return plugin.task_function(pickle.loads(pickled_item))
    except ImputeflowError as error:
        # Return the error, so that the job reports it and the worker does not log it.
        return error


def _wait_for_result(client: Client, future: "Future[_ResultT | ImputeflowError]") -> _ResultT:
    """Return the result of `future`. The wait times out only if the scheduler has no worker."""
    while True:
        try:
            result = future.result(timeout=_NO_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            if _count_threads(client):
                continue
            raise TransientError(
                f"The Dask scheduler has no worker after {_NO_WORKER_TIMEOUT_SECONDS} s. Start at "
                "least one worker."
            ) from None
        except KilledWorker as error:
            raise TransientError(
                "Several Dask workers crashed on the same batch. Increase their memory, or reduce "
                "`engine.batch_rows`."
            ) from error
        except (CancelledError, OSError) as error:
            raise TransientError(
                f"The connection to the Dask scheduler was lost: {error}. Rerun the job."
            ) from error
        if isinstance(result, ImputeflowError):
            raise result
        return result

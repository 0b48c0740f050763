"""Measure the compile time, latency, peak memory, Ctrl-C response and throughput of `knn`."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from types import ModuleType

import numpy as np
import pandas as pd
import polars as pl
from threadpoolctl import threadpool_limits

import imputeflow as imf
from benchmarks.tables import add_missing_values, make_independent, make_low_rank
from benchmarks.timing import print_header, print_row, time_call

_INTERRUPT_DELAY_SECONDS = 2
_LARGE_DATASET_SCRIPT = """
import resource, time, pandas, imputeflow
from benchmarks import tables
frame = pandas.DataFrame(tables.add_missing_values(tables.make_{dataset}(1_000_000, 10)))
start = time.perf_counter()
imputeflow.impute(frame, "knn")
print(f"{{time.perf_counter() - start:.1f}} s,", end=" ")
print(f"{{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}} MB")
"""
_COMPILE_SCRIPT = """
import time, imputeflow.kernels
start = time.perf_counter()
imputeflow.kernels.compile_kernels()
print(f"{time.perf_counter() - start:.1f} s")
"""


def run_script(source: str, working_directory: str = ".") -> str:
    """Run Python `source` in a new process, and return its standard output."""
    command = [sys.executable, "-c", source]
    process = subprocess.run(
        command, cwd=working_directory, check=True, capture_output=True, text=True
    )
    return process.stdout.strip()


def measure_compile_time() -> str:
    """Time the compilation of every kernel, in a copy of the package without its caches."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(
            Path(imf.__file__).parent,
            Path(directory, "imputeflow"),
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        return run_script(_COMPILE_SCRIPT, directory)


def measure_single_row_latency(library: ModuleType) -> str:
    """Return the median time of `transform` on one row of a `library` (pandas or polars) frame."""
    matrix = add_missing_values(make_low_rank(20_000, 10))
    incomplete_rows = np.flatnonzero(np.isnan(matrix).any(axis=1))[:200]
    batches = [library.DataFrame(matrix[index : index + 1]) for index in incomplete_rows]
    imputer = imf.Imputer("knn").fit(library.DataFrame(matrix))
    seconds = median(
        time_call(partial(imputer.transform, batch), budget_seconds=0)[0] for batch in batches
    )
    return f"{seconds * 1e3:.2f} ms"


def measure_interrupt_latency() -> str:
    """Return the time from SIGINT during a neighbor search to `KeyboardInterrupt`."""
    frame = pd.DataFrame(add_missing_values(make_independent(200_000, 40)))
    start = perf_counter()
    threading.Timer(_INTERRUPT_DELAY_SECONDS, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        imf.impute(frame, "knn")
    except KeyboardInterrupt:
        return f"{perf_counter() - start - _INTERRUPT_DELAY_SECONDS:.2f} s"
    raise RuntimeError(f"The search finished before SIGINT at {_INTERRUPT_DELAY_SECONDS} s.")


def measure_search_throughput() -> str:
    """Return the single-threaded throughput of the dense neighbor search."""
    matrix = add_missing_values(make_independent(20_000, 100))
    seconds, _ = time_call(partial(imf.impute, pd.DataFrame(matrix), "knn", threads=1))
    return f"{len(matrix) * matrix.size / seconds / 1e9:.0f} billion column pairs/s"


def measure_matmul_throughput() -> str:
    """Return the single-threaded throughput of a matrix product, as a hardware baseline."""
    matrix = np.ones((2000, 2000), np.float32)
    with threadpool_limits(1):
        seconds, _ = time_call(lambda: matrix @ matrix)
    return f"{len(matrix) ** 3 / seconds / 1e9:.0f} billion multiply-adds/s"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header("measure", "result")
    print_row("compiling every kernel", measure_compile_time())
    for library in (pd, pl):
        latency = measure_single_row_latency(library)
        print_row(f"one row against 20,000 x 10, {library.__name__}", latency)
    for dataset in ("low_rank", "independent"):
        time_and_memory = run_script(_LARGE_DATASET_SCRIPT.format(dataset=dataset))
        print_row(f"1,000,000 x 10, {dataset}: time, peak memory", time_and_memory)
    print_row("from Ctrl-C to the end of a search", measure_interrupt_latency())
    print_row("dense search, 20,000 x 100, one core", measure_search_throughput())
    print_row("float32 matrix product, one core", measure_matmul_throughput())


if __name__ == "__main__":
    main()

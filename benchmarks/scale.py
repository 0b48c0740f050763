"""Measure complete `imputeflow run` processes on large datasets.

python -m benchmarks.scale speed growth dask
python -m benchmarks.scale memory --rows 50000000
python -m benchmarks.scale sampling --flights flights.parquet
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import TypeVar

import numpy as np
import polars as pl
import psutil
import pyarrow.parquet as pq

import imputeflow as imf
from benchmarks.timing import print_header, print_row
from imputeflow.arrays import Floats
from imputeflow.config.compute_budget import COMPUTE_BUDGETS

_Result = TypeVar("_Result")
_COLUMN_COUNT = 10
_BATCH_SIZE = 250_000
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class JobMeasurement:
    """Resource usage and report of one `imputeflow run` process."""

    wall_seconds: float
    cpu_seconds: float
    peak_memory_mb: float
    report: imf.Report

    def sum_stage_seconds(self, *stages: str) -> float:
        assert self.report.run
        return sum(self.report.run.timings.get(stage, 0) for stage in stages)


def benchmark_speed(directory: Path, arguments: argparse.Namespace) -> None:
    """Compare a job with `KNNImputer` on 5% of the rows."""
    row_count = arguments.rows or 1_000_000
    sklearn_row_count = row_count // 20
    (measurement,) = _measure_row_counts(directory, [row_count])
    seconds = _call_in_subprocess(partial(_time_knn_imputer, sklearn_row_count))
    print(f"\nKNNImputer on {sklearn_row_count:,} rows, without start-up or I/O: {seconds:.1f} s")
    ratio = measurement.wall_seconds / seconds
    print(f"imputeflow on {row_count:,} rows: {ratio:.2f} x that time (target: under 1)")


def benchmark_growth(directory: Path, arguments: argparse.Namespace) -> None:
    """Measure how the wall time grows with a tenfold row count."""
    row_count = arguments.rows or 5_000_000
    small_job, large_job = _measure_row_counts(directory, [row_count // 10, row_count])
    ratio = large_job.wall_seconds / small_job.wall_seconds
    print(f"\nTen times the rows: {ratio:.1f} x the time (target: 12)")


def benchmark_memory(directory: Path, arguments: argparse.Namespace) -> None:
    """Measure the peak memory of a job on a very large input."""
    _measure_row_counts(directory, [arguments.rows or 50_000_000])


def benchmark_dask(directory: Path, arguments: argparse.Namespace) -> None:
    """Measure the speedup from a second Dask worker, and recovery from a killed worker."""
    input_path = _write_dataset(directory, arguments.rows or 500_000)
    expected_path = directory / "local.parquet"
    _run_job(
        directory,
        input_path,
        output=expected_path.name,
        model={"save": "model.imf"},
        sample=30_000,
        scoring={"enabled": False},
    )
    io_and_fill = ("read", "fill", "write")

    def run_case(
        name: str, worker_count: int, on_start: Callable[[int], None] | None = None
    ) -> JobMeasurement:
        engine = {"name": "dask", "workers": worker_count}
        job = _run_job(directory, input_path, on_start, engine=engine, model={"load": "model.imf"})
        is_equal = pl.read_parquet(directory / "out.parquet").equals(pl.read_parquet(expected_path))
        print_row(name, job.sum_stage_seconds(*io_and_fill), job.wall_seconds, is_equal)
        return job

    print_header("workers", "fill seconds", "total seconds", "output equals the local run's")
    serial_job = run_case("1", 1)
    parallel_job = run_case("2", 2)
    kill_delay_seconds = serial_job.sum_stage_seconds("fill") / 4
    run_case("2, one killed", 2, partial(_kill_dask_worker, directory, kill_delay_seconds))
    serial_seconds = serial_job.sum_stage_seconds(*io_and_fill)
    parallel_seconds = parallel_job.sum_stage_seconds(*io_and_fill)
    print(f"\nTwo workers: {serial_seconds / parallel_seconds:.2f} x as fast as one (target: 1.7)")


def benchmark_sampling(directory: Path, arguments: argparse.Namespace) -> None:
    """Compare the error of a fit on a row sample with that of a fit on all rows.

    The errors are measured on 5% of the observed cells of each imputed numeric column.
    """
    original = pl.read_parquet(arguments.flights)
    report = _run_job(directory, arguments.flights).report
    print(f"\nWith default settings: {report.filled:,} of {report.gaps:,} missing values imputed")
    target_names = [
        column.name
        for column in report.columns
        if column.filled and original[column.name].dtype.is_numeric()
    ]
    rng = np.random.default_rng(0)
    masks = {
        name: original[name].is_not_null() & pl.Series(rng.random(original.height) < 0.05)
        for name in target_names
    }
    masked = original.with_columns(original[name].set(mask, None) for name, mask in masks.items())
    masked_path = directory / "flights.parquet"
    masked.write_parquet(masked_path)

    def compute_rmse_and_mae(imputed: pl.DataFrame) -> Floats:
        errors = []
        for name, mask in masks.items():
            residuals = (imputed[name] - original[name]).filter(mask).to_numpy()
            errors.append([np.sqrt(np.mean(residuals**2.0)), np.mean(np.abs(residuals))])
        return np.array(errors)

    full_errors = compute_rmse_and_mae(_call_in_subprocess(partial(_impute_unsampled, masked)))
    job = _run_job(directory, masked_path, scoring={"enabled": False})
    ratios = compute_rmse_and_mae(pl.read_parquet(directory / "out.parquet")) / full_errors
    print(f"\nThe run took {job.wall_seconds:.1f} s and {job.peak_memory_mb:,.0f} MB")
    print_header("column", "RMSE ratio to a fit on all rows", "MAE ratio")
    for name, (rmse_ratio, mae_ratio) in zip(
        [*target_names, "mean"], [*ratios, ratios.mean(axis=0)], strict=True
    ):
        print_row(name, f"{rmse_ratio:.3f}", f"{mae_ratio:.3f}")


def _generate_batches(row_count: int) -> Iterator[pl.DataFrame]:
    """Yield noisy nonlinear functions of three latent factors, with 10% missing values.

    The linear and nonlinear terms make `auto` use all of its component models.
    """
    rng = np.random.default_rng(0)
    linear_loadings, nonlinear_loadings = rng.normal(size=(2, 3, _COLUMN_COUNT))
    column_names = [f"x{index}" for index in range(_COLUMN_COUNT)]
    for start in range(0, row_count, _BATCH_SIZE):
        factors = rng.normal(size=(min(_BATCH_SIZE, row_count - start), 3))
        values = factors @ linear_loadings + np.sin(factors @ nonlinear_loadings)
        values += 0.1 * rng.normal(size=values.shape)
        values[rng.random(values.shape) < 0.1] = np.nan
        yield pl.DataFrame(values, column_names).fill_nan(None)


def _write_dataset(directory: Path, row_count: int) -> Path:
    """Write a synthetic Parquet file unless it already exists, and return its path."""
    path = directory / f"{row_count}.parquet"
    if not path.exists():
        schema = next(_generate_batches(1)).to_arrow().schema
        with pq.ParquetWriter(path, schema) as writer:
            for batch in _generate_batches(row_count):
                writer.write_table(batch.to_arrow())
    return path


def _run_job(
    directory: Path,
    input_path: Path,
    on_start: Callable[[int], None] | None = None,
    **settings: object,
) -> JobMeasurement:
    """Run a job with the config keys in `settings`. `on_start` receives its process ID."""
    config_path = directory / "job.yaml"
    defaults = {"input": str(input_path.absolute()), "output": "out.parquet", "report": "report"}
    config_path.write_text(json.dumps(defaults | settings))

    start = perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "imputeflow", "run", "--quiet", config_path])
    if on_start:
        on_start(process.pid)
    _, wait_status, usage = os.wait4(process.pid, 0)
    wall_seconds = perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode:
        sys.exit(f"imputeflow run exited with code {process.returncode}.")
    return JobMeasurement(
        wall_seconds=wall_seconds,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_memory_mb=usage.ru_maxrss * _MAXRSS_UNIT_BYTES / 1e6,
        report=imf.Report.from_json((directory / "report/report.json").read_text()),
    )


def _measure_row_counts(directory: Path, row_counts: list[int]) -> list[JobMeasurement]:
    """Run a job with default settings for each row count, and print its resource usage."""
    print_header(
        "rows", "seconds", "CPU seconds", "peak MB", "fit and score", "fill", "read and write"
    )
    measurements = []
    for row_count in row_counts:
        job = _run_job(directory, _write_dataset(directory, row_count))
        assert job.report.rows == row_count
        assert job.report.left == 0
        print_row(
            f"{row_count:,}",
            f"{job.wall_seconds:.1f}",
            f"{job.cpu_seconds:.1f}",
            f"{job.peak_memory_mb:,.0f}",
            f"{job.sum_stage_seconds('fit', 'score'):.1f}",
            f"{job.sum_stage_seconds('fill'):.1f}",
            f"{job.sum_stage_seconds('read', 'write'):.1f}",
        )
        measurements.append(job)
    return measurements


def _kill_dask_worker(directory: Path, delay_seconds: float, job_pid: int) -> None:
    """Kill one worker of the job `delay_seconds` after its first output batch is staged."""
    job_process = psutil.Process(job_pid)
    while job_process.status() != psutil.STATUS_ZOMBIE:
        sleep(0.1)
        if not any(directory.glob(".out.parquet*/0-*")):
            continue
        descendants = job_process.children(recursive=True)
        workers = [process for process in descendants if process.net_connections()]
        if workers:
            sleep(delay_seconds)
            workers[0].kill()
            return
    sys.exit("The job finished before a worker could be killed. Increase --rows.")


def _call_in_subprocess(function: Callable[[], _Result]) -> _Result:
    """Call `function` in a new process, to keep the memory usage of this one low.

    On Linux a child inherits the peak memory of its parent, which would inflate later measurements.
    """
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
        return executor.submit(function).result()


def _time_knn_imputer(row_count: int) -> float:
    from sklearn.impute import KNNImputer

    values = pl.concat(_generate_batches(row_count)).to_numpy()
    start = perf_counter()
    KNNImputer().fit_transform(values)
    return perf_counter() - start


def _impute_unsampled(frame: pl.DataFrame) -> pl.DataFrame:
    """Impute without the cap on training rows per column, which applies even without `sample`."""
    COMPUTE_BUDGETS["normal"] = replace(
        COMPUTE_BUDGETS["normal"], max_training_rows=10 * frame.height
    )
    return imf.impute(frame)


_BENCHMARKS = {
    "speed": benchmark_speed,
    "growth": benchmark_growth,
    "memory": benchmark_memory,
    "dask": benchmark_dask,
    "sampling": benchmark_sampling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=_BENCHMARKS)
    parser.add_argument("--rows", type=int, help="row count of each benchmark's largest dataset")
    parser.add_argument("--flights", type=Path, help="Parquet file of the nycflights13 flights")
    arguments = parser.parse_args()
    if "sampling" in arguments.benchmarks and not arguments.flights:
        parser.error("the sampling benchmark requires --flights")
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        _run_job(directory, _write_dataset(directory, 5000))  # Compile the kernels.
        for name in arguments.benchmarks:
            _BENCHMARKS[name](directory, arguments)


if __name__ == "__main__":
    main()

"""Measure the time and error of `group_by` with 1 group and with 10,000 groups."""

import argparse
from functools import partial

import numpy as np
import polars as pl

import imputeflow as imf
from benchmarks.accuracy import compute_relative_error
from benchmarks.tables import add_missing_values, make_low_rank
from benchmarks.timing import print_header, print_row, time_call
from imputeflow.kernels import compile_kernels

_DEFAULT_METHODS = ["mean", "median", "knn", "linear", "boosting", "auto"]
_COLUMN_COUNT = 5


def make_grouped_dataset(
    row_count: int, group_count: int
) -> tuple[pl.DataFrame, pl.DataFrame, pl.Series]:
    """Return a frame with per-group slopes and intercepts, its masked copy and the group IDs."""
    rng = np.random.default_rng(2)
    group_ids = rng.integers(group_count, size=row_count)
    slopes = rng.uniform(0.5, 1.5, (group_count, _COLUMN_COUNT))
    intercepts = rng.normal(size=(group_count, _COLUMN_COUNT))
    matrix = make_low_rank(row_count, _COLUMN_COUNT) * slopes[group_ids] + intercepts[group_ids]
    masked = pl.DataFrame(add_missing_values(matrix)).fill_nan(None)
    return pl.DataFrame(matrix), masked, pl.Series("group_id", group_ids)


def benchmark_method(method: str, row_count: int) -> None:
    """Print the time for both group counts, and the error for 10,000 groups."""
    _, warm_up_frame, _ = make_grouped_dataset(100, 1)
    imf.impute(warm_up_frame, method)  # Exclude lazy imports from the timings.

    durations = []
    for group_count in (1, 10_000):
        complete, masked, group_ids = make_grouped_dataset(row_count, group_count)
        frame = masked.with_columns(group_ids)
        seconds, imputed = time_call(partial(imf.impute, frame, method, group_by=group_ids.name))
        durations.append(seconds)
    grouped_error = compute_relative_error(complete, masked, imputed)
    ungrouped_error = compute_relative_error(complete, masked, imf.impute(masked, method))
    print_row(method, *durations, durations[1] / durations[0], grouped_error, ungrouped_error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=_DEFAULT_METHODS)
    parser.add_argument("--rows", type=int, default=200_000)
    arguments = parser.parse_args()
    compile_kernels()
    print_header(
        "method", "1 group, s", "10,000 groups, s", "ratio", "error with group_by", "without"
    )
    for method in arguments.methods:
        benchmark_method(method, arguments.rows)


if __name__ == "__main__":
    main()

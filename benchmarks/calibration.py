"""Measure the calibration of reported errors, prediction intervals and category probabilities."""

import argparse
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import imputeflow as imf
from benchmarks.accuracy import add_dataset_arguments, compute_column_error, list_dataset_paths
from benchmarks.structured_cases import GENERATED_CASES, REAL_CASES, StructuredCase
from benchmarks.tables import (
    MISSINGNESS_PATTERNS,
    add_missing_values,
    count_training_rows,
    load_masked_sample,
)
from benchmarks.timing import print_header, print_row

_MIN_COST_ROWS = 2000
_CALIBRATION_SCHEMA = dict.fromkeys(("coverage", "accuracy", "probability"), pl.Float64)


def impute_with_intervals(method: str, masked: pl.DataFrame, pattern: str) -> imf.Result:
    """Impute with 90% intervals. With `pattern="history"`, fit on the training rows only."""
    imputer = imf.Imputer(method)
    if pattern == "history":
        imputer.fit(masked.head(count_training_rows(masked)))
    return imputer.run(masked, interval=0.9)


def compute_calibration(result: imf.Result, complete: pl.DataFrame) -> pl.DataFrame:
    """Return one row per imputed column.

    A numeric column has its interval `coverage`. A categorical column has its `accuracy` and its
    mean predicted `probability`. The other fields are null.
    """
    records = []
    for (name,), cells in result.cells.group_by("column", maintain_order=True):
        y_true = complete[name][cells["row"]]
        if y_true.dtype == pl.String:
            accuracy = (y_true == cells["value"]).mean()
            records.append({"accuracy": accuracy, "probability": cells["probability"].mean()})
        else:
            records.append({"coverage": y_true.is_between(cells["lower"], cells["upper"]).mean()})
    return pl.DataFrame(records, _CALIBRATION_SCHEMA)


def compute_rmse_ratios(
    result: imf.Result, complete: pl.DataFrame, masked: pl.DataFrame
) -> list[float]:
    """Return the reported RMSE divided by the true RMSE for each scored numeric column."""
    ratios = []
    for column in result.report.columns:
        if not column.scores or column.scores.baseline != "mean":
            continue
        name = column.name
        true_rmse = compute_column_error(complete[name], result.frame[name], masked[name].is_null())
        if true_rmse:
            ratios.append((column.scores.metrics["rmse"].value or 0) / true_rmse)
    return ratios


def print_calibration_row(arguments: argparse.Namespace, pattern: str) -> None:
    """Print the calibration under `pattern`, aggregated over the datasets."""
    rmse_ratios, dataset_means = [], []
    for path in list_dataset_paths(arguments):
        complete, masked = load_masked_sample(path, pattern, arguments.seed, arguments.rows)
        result = impute_with_intervals(arguments.method, masked, pattern)
        rmse_ratios += compute_rmse_ratios(result, complete, masked)
        dataset_means.append(compute_calibration(result, complete).mean())
    coverage, accuracy, probability = pl.concat(dataset_means)
    rates = coverage.mean(), coverage.min(), coverage.max(), accuracy.mean(), probability.mean()
    print_row(
        pattern,
        len(rmse_ratios),
        f"{np.median(rmse_ratios):.3f}",
        f"{np.median(np.abs(np.array(rmse_ratios) - 1)):.1%}",
        *("-" if rate is None else f"{rate:.1%}" for rate in rates),
    )


def print_noise_scores(method: str, seed: int) -> None:
    """Print the range of R² reported for independent columns, where it should be about 0."""
    noise = np.random.default_rng(seed).normal(size=(2000, 20))
    report = imf.Imputer(method).run(pl.DataFrame(add_missing_values(noise, 0.2))).report
    r2_scores = [column.scores.metrics["r2"].value for column in report.columns if column.scores]
    print(f"\nR² on 2,000 x 20 of pure noise: from {min(r2_scores):.3f} to {max(r2_scores):.3f}")


def measure_structured_case(case: StructuredCase, method: str) -> tuple[float, float, float, float]:
    """Return the reported and the true mean squared error, that of the mean, and the coverage."""
    imputer, y_true = imf.Imputer(method, **case.settings), case.complete["y"].cast(pl.Float64)
    if case.history is not None:
        with tempfile.TemporaryDirectory() as directory:
            imputer.fit(case.history).save(Path(directory, "model.imf"))
            imputer = imf.Imputer.load(Path(directory, "model.imf"))
    y_masked = y_true.set(pl.Series(case.missing_mask), None)
    result = imputer.run(case.complete.with_columns(y_masked), interval=0.9)
    y_missing = y_true.filter(case.missing_mask)
    return (
        result.report.column("y").scores.metrics["mse"].value,
        ((result.frame["y"].filter(case.missing_mask) - y_missing) ** 2).mean(),
        ((y_masked.mean() - y_missing) ** 2).mean(),
        y_missing.is_between(result.cells["lower"], result.cells["upper"]).mean(),
    )


def print_structured_cases(arguments: argparse.Namespace) -> None:
    """Print each case's errors and coverage, pooled over the seeds."""
    cases: dict[str, Callable[[np.random.Generator], StructuredCase]] = GENERATED_CASES | {
        name: partial(load, arguments.data) for name, load in REAL_CASES.items()
    }
    print_header(
        "case", "reported RMSE", "true RMSE", "ratio", "RMSE of the mean", "90% interval coverage"
    )
    for name, make_case in cases.items():
        seeds = range(arguments.seed, arguments.seed + arguments.structured)
        results = [
            measure_structured_case(make_case(np.random.default_rng(seed)), arguments.method)
            for seed in seeds
        ]
        *squared_errors, coverage = np.mean(results, axis=0)
        reported, true, baseline = np.sqrt(squared_errors)
        print_row(name, reported, true, f"{reported / true:.2f}", baseline, f"{coverage:.1%}")


def print_scoring_costs(arguments: argparse.Namespace) -> None:
    """Print the time of `run`, of a job and of `fit` with `save`, relative to that of `impute`."""
    print_header("table", "impute, s", "run", "job", "fit and save")
    for path in list_dataset_paths(arguments):
        _, frame = load_masked_sample(path, "20%", arguments.seed, arguments.rows)
        if frame.height >= _MIN_COST_ROWS:
            seconds, *others = measure_scoring_costs(frame, arguments.method)
            print_row(path.stem, seconds, *(f"{other / seconds:.2f}" for other in others))


def measure_scoring_costs(frame: pl.DataFrame, method: str) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        frame.write_parquet(f"{directory}/input.parquet")
        config = f"name: cost\ninput: input.parquet\noutput: output.parquet\nstrategy: {method}\n"
        Path(directory, "job.yaml").write_text(config)
        calls = [
            lambda: imf.impute(frame, method),
            lambda: imf.Imputer(method).run(frame),
            lambda: imf.run_job(f"{directory}/job.yaml"),
            lambda: imf.Imputer(method).fit(frame).save(f"{directory}/model.imf"),
        ]
        return [min(timeit.repeat(call, number=1, repeat=2)) for call in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_dataset_arguments(parser, default_patterns=list(MISSINGNESS_PATTERNS))
    parser.add_argument("--method", default="auto")
    parser.add_argument(
        "--structured", type=int, metavar="SEEDS", help="run the structured cases instead"
    )
    parser.add_argument("--cost", action="store_true", help="time the scoring instead")
    arguments = parser.parse_args()
    if arguments.cost:
        print_scoring_costs(arguments)
        return
    if arguments.structured:
        print_structured_cases(arguments)
        return

    print_header(
        "pattern",
        "columns",
        "median reported / true",
        "median distance from 1",
        "90% interval coverage",
        "min coverage",
        "max coverage",
        "category accuracy",
        "mean predicted probability",
    )
    for pattern in arguments.patterns:
        print_calibration_row(arguments, pattern)
    print_noise_scores(arguments.method, arguments.seed)


if __name__ == "__main__":
    main()

"""Compare the error and wall time of imputeflow and third-party imputers on the same masked cells.

The relative error is each column's RMSE or misclassification rate, divided by that of mean or mode
imputation and averaged over the columns. 1 is no better than that baseline, and 0 is exact.
"""

import argparse
import csv
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import imputeflow as imf
from benchmarks.peers import PEER_IMPUTERS
from benchmarks.tables import MISSINGNESS_PATTERNS, count_training_rows, load_masked_sample
from benchmarks.timing import print_header, print_row, time_call
from imputeflow.kernels import compile_kernels


def compute_column_error(complete: pl.Series, imputed: pl.Series, missing_mask: pl.Series) -> float:
    """Return the RMSE in `missing_mask`, or the misclassification rate for a string column."""
    y_true = complete.filter(missing_mask).to_numpy()
    y_pred = imputed.filter(missing_mask).cast(complete.dtype).to_numpy()
    if complete.dtype == pl.String:
        return float(np.mean(y_true != y_pred))
    return imf.metrics.rmse(y_true, y_pred)


def compute_relative_error(
    complete: pl.DataFrame, masked: pl.DataFrame, imputed: pl.DataFrame
) -> float:
    """Return the mean over the columns of the error divided by that of mean or mode imputation."""
    ratios = []
    for column in masked:
        if not column.has_nulls():
            continue
        true_column = complete[column.name]
        missing_mask = column.is_null()
        baseline = column.drop_nulls().mode().min() if column.dtype == pl.String else column.mean()
        baseline_error = compute_column_error(true_column, column.fill_null(baseline), missing_mask)
        if baseline_error:
            error = compute_column_error(true_column, imputed[column.name], missing_mask)
            ratios.append(error / baseline_error)
    return float(np.mean(ratios))


def run_imputer(name: str, masked: pl.DataFrame, pattern: str | None = None) -> pl.DataFrame:
    """Impute `masked` with `name`, a key of `PEER_IMPUTERS` or an imputeflow `method[:effort]`.

    With `pattern="history"`, imputeflow is fitted on the training rows only. Third-party imputers
    are always fitted on all rows. They do not round, so neither does imputeflow.
    """
    if name in PEER_IMPUTERS:
        with warnings.catch_warnings(action="ignore"):
            return PEER_IMPUTERS[name](masked)
    method, _, effort = name.partition(":")
    if pattern == "history":
        imputer = imf.Imputer(method, effort=effort or None, round=False)
        return imputer.fit(masked.head(count_training_rows(masked))).transform(masked)
    return imf.impute(masked, method, effort=effort or None, round=False)


def read_recorded_errors(path: Path) -> dict[str, float]:
    """Return the minimum `error` for each `table` in a TSV file."""
    min_errors: dict[str, float] = {}
    for record in csv.DictReader(path.read_text().splitlines(), delimiter="\t"):
        dataset = record["table"]
        min_errors[dataset] = min(min_errors.get(dataset, np.inf), float(record["error"]))
    return min_errors


def add_dataset_arguments(parser: argparse.ArgumentParser, default_patterns: list[str]) -> None:
    """Add the arguments that select, sample and mask the datasets."""
    parser.add_argument("data", type=Path, help="directory of Parquet files without missing values")
    parser.add_argument("--tables", nargs="+", help="dataset names (default: all)")
    parser.add_argument(
        "--gaps",
        dest="patterns",
        nargs="+",
        choices=MISSINGNESS_PATTERNS,
        default=default_patterns,
        help="missingness patterns",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=5000, help="maximum rows per dataset")


def list_dataset_paths(arguments: argparse.Namespace) -> list[Path]:
    """Return the Parquet files that the arguments of `add_dataset_arguments` select."""
    names = arguments.tables or sorted(path.stem for path in arguments.data.glob("*.parquet"))
    return [arguments.data / f"{name}.parquet" for name in names]


def compare_imputers(
    arguments: argparse.Namespace, pattern: str, recorded_errors: dict[str, float]
) -> None:
    """Print the error and time of every imputer on every dataset, then summary rows."""
    imputer_names = [*arguments.methods, *arguments.peers]
    print_header(f"pattern: {pattern}", "best peer", *imputer_names)
    errors, durations, best_peer_errors = [], [], []
    for path in list_dataset_paths(arguments):
        complete, masked = load_masked_sample(path, pattern, arguments.seed, arguments.rows)
        dataset_errors, dataset_durations, cells = [], [], []
        for name in imputer_names:
            impute = partial(run_imputer, name, masked, pattern)
            seconds, imputed = time_call(impute, budget_seconds=0)
            error = compute_relative_error(complete, masked, imputed)
            dataset_errors.append(error)
            dataset_durations.append(seconds)
            cells.append(f"{error:.3f} in {seconds:.2f} s")
        peer_errors = dataset_errors[len(arguments.methods) :]
        best_peer_error = min([recorded_errors.get(path.stem, np.inf), *peer_errors])
        print_row(path.stem, f"{best_peer_error:.3f}", *cells)
        errors.append(dataset_errors)
        durations.append(dataset_durations)
        best_peer_errors.append(best_peer_error)

    mean_errors = (f"{error:.3f}" for error in np.mean(errors, axis=0))
    ratios = np.array(errors) / np.array(best_peer_errors)[:, None]
    print_row("mean error", f"{np.mean(best_peer_errors):.3f}", *mean_errors)
    print_row("mean ratio to best peer", "", *(f"{ratio:.3f}" for ratio in ratios.mean(axis=0)))
    print_row("max ratio to best peer", "", *(f"{ratio:.3f}" for ratio in ratios.max(axis=0)))
    print_row("total seconds", "", *(f"{total:.1f}" for total in np.sum(durations, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_dataset_arguments(parser, default_patterns=["20%"])
    parser.add_argument("--methods", nargs="+", default=["auto"], help="such as auto or auto:high")
    parser.add_argument(
        "--peers", nargs="*", choices=PEER_IMPUTERS, default=[], help="third-party imputers to run"
    )
    parser.add_argument(
        "--recorded", type=Path, help="TSV file of third-party results, with columns table, error"
    )
    arguments = parser.parse_args()
    recorded_errors = read_recorded_errors(arguments.recorded) if arguments.recorded else {}

    # Exclude kernel compilation and lazy imports from the timings.
    compile_kernels()
    for method in arguments.methods:
        run_imputer(method, pl.DataFrame({"x": [1.0, 2, 3, 4], "y": [1.0, 2, 3, None]}))

    for pattern in arguments.patterns:
        compare_imputers(arguments, pattern, recorded_errors)


if __name__ == "__main__":
    main()

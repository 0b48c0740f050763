"""Measure what inferring constraints gains on an orders table, and what it costs elsewhere.

`orders` fills a generated table whose relations are known. `cost` masks complete tables at random,
where there is little to find, and compares `auto` with and without inference.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

import imputeflow as imf
from benchmarks.accuracy import compute_relative_error
from benchmarks.tables import (
    MISSINGNESS_PATTERNS,
    add_missing_values,
    load_masked_sample,
    make_low_rank,
)
from benchmarks.timing import print_header, print_row
from imputeflow.arrays import Mask
from imputeflow.core.functional import build_settings
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from imputeflow.preprocessing.training_frame import build_table_sample, encode_training_frame
from imputeflow.profiling.profiler import profile_table

_LOGISTIC_SLOPE = 1.5
# For each column, the sets of other columns that determine it.
_DETERMINING_COLUMNS = {
    "quantity": [["unit_price", amount] for amount in ("net", "gross")],
    "unit_price": [["quantity", amount] for amount in ("net", "gross")],
    "net": [["quantity", "unit_price"], ["gross"]],
    "tax": [["quantity", "unit_price"], ["net"], ["gross"]],
    "gross": [["quantity", "unit_price"], ["net"]],
    "city": [["zip"]],
}


def make_orders(row_count: int, seed: int) -> pl.DataFrame:
    """Return orders with a product, a fixed rate, a sum and a lookup."""
    rng = np.random.default_rng(seed)
    zip_indices = rng.integers(0, row_count // 10, row_count)
    quantity, unit_price = rng.integers(1, 20, row_count), rng.lognormal(3, 1, row_count).round(2)
    net = (quantity * unit_price).round(2)
    tax = (0.19 * net).round(2)
    columns = {
        "zip": (10_000 + 7 * zip_indices).astype(str),
        "city": [f"city {index // 5}" for index in zip_indices],
        "quantity": quantity.astype(float),
        "unit_price": unit_price,
        "net": net,
        "tax": tax,
        "gross": (net + tax).round(2),
    }
    return pl.DataFrame(columns)


def measure_orders(row_count: int, seed: int, infer_constraints: bool) -> tuple[float, float]:
    """Return the fractions of exact determined cells and of consistent filled rows."""
    complete = make_orders(row_count, seed)
    mask = np.random.default_rng(seed).random(complete.shape) < 0.1
    masked = pl.DataFrame(
        column.set(pl.Series(mask[:, index]), None) for index, column in enumerate(complete)
    )
    filled = imf.impute(masked, infer_constraints=infer_constraints)
    exact = []
    for name, column_sets in _DETERMINING_COLUMNS.items():
        is_determined = pl.any_horizontal(
            pl.all_horizontal(pl.col(names).is_not_null()) for names in column_sets
        )
        is_selected = masked.select(is_determined & pl.col(name).is_null()).to_series()
        exact.append(filled[name].eq_missing(complete[name]).filter(is_selected))
    cities = dict(complete.select("zip", "city").iter_rows())
    is_consistent = (
        ((pl.col("quantity") * pl.col("unit_price") - pl.col("net")).abs() < 0.0051)
        & ((0.19 * pl.col("net") - pl.col("tax")).abs() < 0.0051)
        & ((pl.col("net") + pl.col("tax") - pl.col("gross")).abs() < 1e-6)
        & (pl.col("quantity") % 1 == 0)
        & (pl.col("zip").replace_strict(cities) == pl.col("city"))
    )
    rows = filled.filter(mask.any(axis=1)).select(is_consistent.fill_null(False))
    return np.concatenate(exact).mean(), rows.to_numpy().mean()


def make_logistic_mask(frame: pl.DataFrame, rng: np.random.Generator) -> Mask:
    """Keep 30% of the columns complete, and mask 25% of the others by a logistic model."""
    complete_columns = rng.permutation(frame.width)[: max(1, round(0.3 * frame.width))]
    ranks = frame[:, complete_columns.tolist()].select(pl.all().rank()).to_numpy()
    mask = np.zeros(frame.shape, bool)
    for column in np.delete(np.arange(frame.width), complete_columns):
        scores = ranks @ rng.normal(size=len(complete_columns))
        scores = _LOGISTIC_SLOPE * (scores - scores.mean()) / (scores.std() or 1)
        intercept = brentq(
            lambda shift, scores=scores: expit(scores + shift).mean() - 0.25, -20, 20
        )
        mask[:, column] = rng.random(frame.height) < expit(scores + intercept)
    return mask


def measure_cpu_seconds(
    function: Callable[[], pl.DataFrame | None],
) -> tuple[float, pl.DataFrame | None]:
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def run_inference(masked: pl.DataFrame) -> None:
    """Run every detector that `impute` runs, but fit no model."""
    settings = build_settings({})
    batch = encode_training_frame(PreprocessedFrame.from_frame(masked, settings), settings)
    profile_table(build_table_sample(batch, settings.seed), batch.incomplete_targets)


def print_cost(paths: list[Path], row_counts: list[int], seed: int) -> None:
    MISSINGNESS_PATTERNS["logistic"] = make_logistic_mask
    print_header(
        "Rows", "Mask", "Cells left", "Error without", "Error with", "Inference time", "Worst table"
    )
    for row_count in row_counts:
        for pattern in ("20%", "logistic"):
            results = []
            for path in paths:
                complete, masked = load_masked_sample(path, pattern, seed, row_count)
                seconds, plain = measure_cpu_seconds(
                    lambda masked=masked: imf.impute(masked, infer_constraints=False)
                )
                filled = imf.impute(masked, round=False)
                left_count = sum(filled.null_count().row(0))
                errors = [
                    compute_relative_error(complete, masked, frame) for frame in (plain, filled)
                ]
                inference_seconds, _ = measure_cpu_seconds(
                    lambda masked=masked: run_inference(masked)
                )
                results.append((left_count, *errors, inference_seconds, seconds))
            left, without, with_inference, inference_seconds, seconds = np.array(results).T
            print_row(
                row_count,
                pattern,
                int(left.sum()),
                f"{without.mean():.4f}",
                f"{with_inference.mean():.4f}",
                f"{inference_seconds.sum() / seconds.sum():.1%}",
                f"{(inference_seconds / seconds).max():.1%}",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["orders", "cost", "wide"])
    parser.add_argument(
        "--data", type=Path, help="a directory of complete Parquet tables, for cost"
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[50, 200, 1000, 5000])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    imf.impute(pl.DataFrame(add_missing_values(make_low_rank(200, 4))))  # loads the kernels
    if arguments.benchmark == "cost":
        print_cost(sorted(arguments.data.glob("*.parquet")), arguments.rows, arguments.seed)
    elif arguments.benchmark == "wide":
        print_header("Rows", "Columns", "Fit, CPU seconds", "Inference, CPU seconds")
        for row_count in arguments.rows:
            masked = pl.DataFrame(add_missing_values(make_low_rank(row_count, 300).round(2)))
            seconds, _ = measure_cpu_seconds(
                lambda masked=masked: imf.impute(masked, infer_constraints=False)
            )
            inference_seconds, _ = measure_cpu_seconds(lambda masked=masked: run_inference(masked))
            print_row(row_count, 300, f"{seconds:.1f}", f"{inference_seconds:.1f}")
    else:
        print_header("Rows", "Inference", "Determined cells exact", "Filled rows consistent")
        for row_count in arguments.rows:
            for infer_constraints in (False, True):
                fractions = measure_orders(row_count, arguments.seed, infer_constraints)
                print_row(row_count, infer_constraints, *(f"{value:.1%}" for value in fractions))


if __name__ == "__main__":
    main()

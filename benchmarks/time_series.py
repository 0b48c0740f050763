"""Compare imputeflow, with and without `order_by`, with other libraries on two real time series.

The error is the relative error of `benchmarks.accuracy`. For each other library, the result of its
most accurate configuration is reported.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import imputeflow as imf
from benchmarks.timing import print_header, print_row, time_call
from imputeflow.arrays import Mask

ImputeFunction = Callable[[pd.DataFrame], pd.DataFrame]
_SHORT_LAGS = (1, -1)
_LONG_LAGS = (1, 2, 3, 24, -1, -2, -3, -24)


@dataclass(frozen=True)
class TimeSeriesDataset:
    """A frame sorted by its `time` column, and the columns to mask and score."""

    frame: pd.DataFrame
    target_columns: list[str]
    group_column: str | None = None


def load_air_quality(directory: Path) -> TimeSeriesDataset:
    frame = pd.read_csv(directory / "air_quality_uci.csv", sep=";", decimal=",")
    frame = frame.dropna(how="all").dropna(how="all", axis=1).replace(-200, np.nan)
    timestamps = frame.pop("Date") + " " + frame.pop("Time")
    target_columns = [name for name in frame if name != "NMHC(GT)"]  # NMHC(GT) is 90% missing.
    frame["time"] = pd.to_datetime(timestamps, format="%d/%m/%Y %H.%M.%S")
    return TimeSeriesDataset(frame, target_columns)


def load_flights(directory: Path) -> TimeSeriesDataset:
    frame = pd.read_parquet(directory / "flights.parquet")
    frame["time"] = pd.to_datetime(frame[["year", "month", "day", "hour", "minute"]])
    target_columns = ["dep_delay", "arr_delay", "air_time"]
    # The actual departure and arrival times are excluded, because they would leak the delays.
    columns = ["time", "month", "hour", "carrier", "origin", "dest", "distance", *target_columns]
    frame = frame[columns].sort_values("time", kind="stable", ignore_index=True)
    return TimeSeriesDataset(frame, target_columns, group_column="origin")


def make_shifted_mask(missing_mask: Mask, rng: np.random.Generator) -> Mask:
    """Return the union of two random circular time shifts of the real `missing_mask`."""
    row_count = len(missing_mask)
    shifts = rng.integers(row_count // 10, 9 * row_count // 10, 2)
    return np.logical_or.reduce([np.roll(missing_mask, shift, axis=0) for shift in shifts])


def make_uniform_mask(missing_mask: Mask, rng: np.random.Generator) -> Mask:
    """Mask 10% of the cells completely at random."""
    return rng.random(missing_mask.shape) < 0.1


def make_gap_mask(missing_mask: Mask, rng: np.random.Generator) -> Mask:
    """Mask about 10% of each column, in gaps of 2 to 48 consecutive rows."""
    row_count = len(missing_mask)
    gap_count = row_count // 250  # The mean gap length is 25 rows.
    mask = np.zeros(missing_mask.shape, bool)
    for column_mask in mask.T:
        for start in rng.integers(row_count, size=gap_count):
            column_mask[start : start + rng.integers(2, 49)] = True
    return mask


DATASET_LOADERS = {"air_quality": load_air_quality, "flights": load_flights}
MISSINGNESS_PATTERNS = {
    "like-the-real": make_shifted_mask,
    "scattered": make_uniform_mask,
    "outages": make_gap_mask,
}


def mask_dataset(
    dataset: TimeSeriesDataset, pattern: str, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the original target columns, and the full frame with the targets masked."""
    targets = dataset.frame[dataset.target_columns].astype(float)
    mask = MISSINGNESS_PATTERNS[pattern](targets.isna().to_numpy(), np.random.default_rng(seed))
    return targets, dataset.frame.assign(**targets.mask(mask))


def run_pandas_interpolation(
    dataset: TimeSeriesDataset, masked: pd.DataFrame, by_group: bool
) -> pd.DataFrame:
    def interpolate_targets(frame: pd.DataFrame) -> pd.DataFrame:
        targets = frame.set_index("time")[dataset.target_columns]
        return targets.interpolate("time", limit_direction="both").set_axis(frame.index)

    if by_group and dataset.group_column:
        groups = masked.groupby(dataset.group_column)
        return pd.concat(interpolate_targets(group) for _, group in groups).sort_index()
    return interpolate_targets(masked)


def run_datafiller(
    dataset: TimeSeriesDataset, masked: pd.DataFrame, lags: tuple[int, ...]
) -> pd.DataFrame:
    from datafiller import TimeSeriesImputer

    # datafiller requires a regular time index, so replace the timestamps with evenly spaced ones.
    timestamps = masked["time"]
    step = ((timestamps.iloc[-1] - timestamps.iloc[0]) / (len(masked) - 1)).round("s")
    index = pd.date_range(timestamps.iloc[0], periods=len(masked), freq=step)
    frame = pd.get_dummies(masked.drop(columns="time"), dtype=float).set_axis(index)
    lags_by_column = {
        name: lags for name in frame if name in dataset.target_columns or frame[name].hasnans
    }
    with warnings.catch_warnings(action="ignore"):
        return TimeSeriesImputer(lags=lags_by_column)(frame).reset_index(drop=True)


def build_imputers(
    dataset: TimeSeriesDataset, method: str, short_lags_only: bool
) -> dict[str, list[ImputeFunction]]:
    """Return the configurations of each imputer. The first imputer is the one under test."""
    lag_sets = [_SHORT_LAGS] if short_lags_only else [_SHORT_LAGS, _LONG_LAGS]
    return {
        f"{method} with order_by": [partial(imf.impute, strategy=method, order_by="time")],
        "auto without": [imf.impute],
        "pandas": [
            partial(run_pandas_interpolation, dataset, by_group=by_group)
            for by_group in (False, True)
        ],
        "datafiller": [partial(run_datafiller, dataset, lags=lags) for lags in lag_sets],
    }


def compute_relative_error(
    targets: pd.DataFrame, masked: pd.DataFrame, imputed: pd.DataFrame
) -> float:
    """Return the mean over the columns of the RMSE divided by that of mean imputation."""
    ratios = []
    for name in targets:
        test_mask = masked[name].isna() & targets[name].notna()
        if not test_mask.any():
            continue
        y_true = targets[name][test_mask]
        baseline_rmse = imf.metrics.rmse(y_true, np.full(len(y_true), masked[name].mean()))
        ratios.append(imf.metrics.rmse(y_true, imputed[name][test_mask]) / baseline_rmse)
    return float(np.mean(ratios))


def evaluate_best_configuration(
    configurations: list[ImputeFunction], targets: pd.DataFrame, masked: pd.DataFrame
) -> tuple[float, float]:
    """Return the error and the seconds of the configuration with the lowest error."""
    results = []
    for impute in configurations:
        seconds, imputed = time_call(partial(impute, masked), budget_seconds=0)
        results.append((compute_relative_error(targets, masked, imputed), seconds))
    return min(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="directory with air_quality_uci.csv and flights.parquet"
    )
    parser.add_argument(
        "--tables", nargs="+", choices=DATASET_LOADERS, default=list(DATASET_LOADERS)
    )
    parser.add_argument(
        "--gaps",
        dest="patterns",
        nargs="+",
        choices=MISSINGNESS_PATTERNS,
        default=list(MISSINGNESS_PATTERNS),
        help="missingness patterns",
    )
    parser.add_argument("--method", default="auto")
    parser.add_argument("--few-lags", action="store_true", help="skip datafiller's slow lag set")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    for dataset_name in arguments.tables:
        dataset = DATASET_LOADERS[dataset_name](arguments.data)
        imputers = build_imputers(dataset, arguments.method, arguments.few_lags)
        print_header(dataset_name, *imputers, "ratio to best alternative")
        for pattern in arguments.patterns:
            targets, masked = mask_dataset(dataset, pattern, arguments.seed)
            results = [
                evaluate_best_configuration(configurations, targets, masked)
                for configurations in imputers.values()
            ]
            cells = [f"{error:.3f} in {seconds:.1f} s" for error, seconds in results]
            method_error, *alternative_errors = (error for error, _ in results)
            print_row(pattern, *cells, f"{method_error / min(alternative_errors):.3f}")


if __name__ == "__main__":
    main()

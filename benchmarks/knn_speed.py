"""Compare the wall time of `knn` with scikit-learn's KNNImputer and faiss-imputer, at k=5."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from faiss_imputer import FaissImputer
from sklearn.impute import KNNImputer

import imputeflow as imf
from benchmarks.reference import BruteForceKNN
from benchmarks.tables import add_missing_values, make_independent, make_low_rank
from benchmarks.timing import print_header, print_row, time_call
from imputeflow.arrays import Floats
from imputeflow.kernels import compile_kernels

# KNNImputer and faiss-imputer do not scale their input.
_UNSCALED_KNN = imf.KNN(k=5, scale="none")
_REAL_DATASETS = ("california_housing", "letter", "bike_sharing")
_TOLERANCE = 1e-9


def generate_datasets(data_directory: Path) -> Iterator[tuple[str, Floats]]:
    """Yield the name and the complete matrix of each dataset. Real data is standardized."""
    yield "low rank", make_low_rank(20_000, 10)
    yield "independent", make_independent(20_000, 20)
    yield "independent", make_independent(20_000, 24)
    yield "independent", make_independent(10_000, 100)
    for name in _REAL_DATASETS:
        frame = pd.read_parquet(data_directory / f"{name}.parquet").select_dtypes("number")
        yield name, ((frame - frame.mean()) / frame.std()).to_numpy()


def find_mismatches(masked: Floats, imputed: Floats, sample_size: int) -> list[bool]:
    """Return, for a sample of the imputed cells, whether each differs from brute-force KNN."""
    cells = np.random.default_rng(0).permutation(np.argwhere(np.isnan(masked)))[:sample_size]
    reference = BruteForceKNN(np.asfortranarray(masked), _UNSCALED_KNN)
    column_means = np.nanmean(masked, axis=0)
    mismatches = []
    for row, column in cells:
        expected = reference.impute_cell(masked[row], column)
        if np.isnan(expected):
            expected = column_means[column]
        mismatches.append(not abs(imputed[row, column] - expected) <= _TOLERANCE)
    return mismatches


def benchmark_peers(data_directory: Path, sample_size: int) -> None:
    """Print the speedup over both libraries, and verify `sample_size` cells per dataset."""
    print_header(
        "table", "imputeflow", "KNNImputer", "speedup", "faiss-imputer", "speedup", "mismatches"
    )
    sklearn_speedups, faiss_speedups = [], []
    for name, complete in generate_datasets(data_directory):
        masked = add_missing_values(complete)
        faiss_imputer = FaissImputer(n_neighbors=5, donor_policy="available")
        seconds, imputed = time_call(partial(imf.impute, pd.DataFrame(masked), _UNSCALED_KNN))
        sklearn_seconds, _ = time_call(partial(KNNImputer().fit_transform, masked))
        faiss_seconds, _ = time_call(partial(faiss_imputer.fit_transform, masked))
        sklearn_speedups.append(sklearn_seconds / seconds)
        faiss_speedups.append(faiss_seconds / seconds)
        mismatches = find_mismatches(masked, imputed.to_numpy(), sample_size)
        print_row(
            f"{name} {len(masked):,} x {masked.shape[1]}",
            seconds,
            sklearn_seconds,
            sklearn_speedups[-1],
            faiss_seconds,
            faiss_speedups[-1],
            f"{sum(mismatches)} of {len(mismatches):,}",
        )
    sklearn_mean = geometric_mean(sklearn_speedups)
    faiss_mean = geometric_mean(faiss_speedups)
    print_row("geometric mean", "", "", sklearn_mean, "", faiss_mean, "")


def benchmark_small_datasets() -> None:
    print_header("1,000 rows", "imputeflow ms", "KNNImputer ms")
    for column_count in (3, 10, 100):
        for missing_rate in (0.01, 0.1):
            frame = _make_masked_frame(make_independent(1000, column_count), missing_rate)
            seconds, _ = time_call(partial(imf.impute, frame, _UNSCALED_KNN))
            sklearn_seconds, _ = time_call(partial(KNNImputer().fit_transform, frame))
            name = f"{column_count} columns, {missing_rate:.0%} missing"
            print_row(name, seconds * 1e3, sklearn_seconds * 1e3)


def benchmark_variants() -> None:
    """Time `knn` with other missing rates, options, column types and numbers of ties."""
    rng = np.random.default_rng(2)
    complete = make_independent(20_000, 24)
    numeric_frame = _make_masked_frame(complete)

    def make_mixed_frame(categorical_count: int, category_count: int) -> pd.DataFrame:
        codes = _make_masked_frame(rng.integers(category_count, size=complete.shape) * 1.0)
        indices = range(categorical_count)
        columns = {f"category {index}": codes[index].astype("category") for index in indices}
        return numeric_frame.assign(**columns).drop(columns=indices)

    cases = {
        "10% missing": (numeric_frame, imf.KNN()),
        "1% missing": (_make_masked_frame(complete, 0.01), imf.KNN()),
        "50% missing": (_make_masked_frame(complete, 0.5), imf.KNN()),
        "k=50": (numeric_frame, imf.KNN(k=50)),
        "k=auto": (numeric_frame, imf.KNN(k="auto")),
        "manhattan": (numeric_frame, imf.KNN(metric="manhattan")),
        "minkowski, p=3": (numeric_frame, imf.KNN(metric="minkowski", p=3)),
        "minkowski, p=1.5": (numeric_frame, imf.KNN(metric="minkowski", p=1.5)),
        "hamming": (numeric_frame, imf.KNN(metric="hamming")),
        "hamming, weighted": (numeric_frame, imf.KNN(metric="hamming", feature_weights={0: 2.5})),
        "half categorical": (make_mixed_frame(12, 5), imf.KNN()),
        "half categorical, gower": (make_mixed_frame(12, 5), imf.KNN(metric="gower")),
        "a column with 5,000 categories": (make_mixed_frame(1, 5000), imf.KNN()),
        "50 distinct rows": (
            _make_masked_frame(complete[rng.integers(50, size=20_000)]),
            imf.KNN(),
        ),
        "only 0 and 1": (_make_masked_frame((complete > 1) * 1.0), imf.KNN(scale="none")),
    }
    print_header("20,000 x 24, independent", "imputeflow")
    for name, (frame, config) in cases.items():
        seconds, _ = time_call(partial(imf.impute, frame, config))
        print_row(name, seconds)


def _make_masked_frame(matrix: Floats, missing_rate: float = 0.1) -> pd.DataFrame:
    return pd.DataFrame(add_missing_values(matrix, missing_rate))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of Parquet files without missing values")
    parser.add_argument(
        "--cells", type=int, default=2000, help="imputed cells to verify per dataset"
    )
    arguments = parser.parse_args()
    compile_kernels()
    benchmark_peers(arguments.data, arguments.cells)
    benchmark_small_datasets()
    benchmark_variants()


if __name__ == "__main__":
    main()

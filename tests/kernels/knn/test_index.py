"""The neighbor search against brute force, on tables that stress its pruning and float32 filter."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import KNNImputer

import imputeflow as imf
from benchmarks.reference import BruteForceKNN
from imputeflow.kernels.knn.grouped_index import GroupedNeighborIndex
from imputeflow.kernels.knn.index import DistanceMetric
from tests.kernels.synthetic_data import make_independent_frame

COLUMN_GENERATORS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "ties": lambda rng, size: rng.integers(3, size=size) * 1.0,
    "large offset": lambda rng, size: 1.7e9 + rng.integers(1000, size=size),
    "distant clusters": lambda rng, size: rng.integers(2, size=size) * 1e8 + rng.normal(size=size),
    "heavy tail": lambda rng, size: rng.standard_cauchy(size) ** 3,
    "tiny": lambda rng, size: rng.normal(size=size) * 1e-14,
    "float32 overflow": lambda rng, size: (
        rng.normal(size=size) * np.where(rng.random(size) < 0.1, 1e40, 1)
    ),
    "constant": lambda rng, size: np.full(size, 0.1),
}
SEEDS = [*range(30), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(30, 300))]


def make_random_table(rng):
    """Return a matrix with missing values, and the indices of its categorical columns."""
    row_count = rng.choice([3, 40, 300, 1500, 9000])
    column_count = rng.integers(2, 9)
    distributions = rng.choice(list(COLUMN_GENERATORS), rng.integers(1, 4))
    table = np.column_stack(
        [COLUMN_GENERATORS[rng.choice(distributions)](rng, row_count) for _ in range(column_count)]
    )
    categorical_columns = [column for column in range(column_count) if rng.random() < 0.25]
    codes = rng.integers(rng.choice([2, 50]), size=(row_count, len(categorical_columns)))
    table[:, categorical_columns] = codes
    has_duplicate_rows = rng.random() < 0.3
    if has_duplicate_rows:
        table = table[rng.integers(row_count // 20 + 2, size=row_count)]
    rates = rng.choice([0, 0.02, 0.2, 0.5, 0.95], column_count, p=[0.15, 0.2, 0.4, 0.2, 0.05])
    table[1:][rng.random((row_count - 1, column_count)) < rates] = np.nan
    return table, categorical_columns


def make_random_settings(rng, column_count):
    """Return KNN settings, and their feature weights as a list or None."""
    metric = rng.choice(["euclidean", "manhattan", "minkowski", "hamming", "gower"])
    weights = rng.choice([0, 0.3, 1, 7.5], column_count).tolist() if rng.random() < 0.3 else None
    scales = ["standard", "range", "robust", "none"]
    if metric in ("hamming", "gower"):
        scales = [None] * len(scales)
    settings = imf.KNN(
        k=rng.choice([1, 2, 5, 40]),
        metric=metric,
        p=rng.choice([1.5, 3, 4.25]) if metric == "minkowski" else 2,
        weights=rng.choice(["uniform", "distance"]),
        scale=rng.choice(scales),
        feature_weights=dict(enumerate(weights or [])),
    )
    return settings, weights


@pytest.mark.parametrize("seed", SEEDS)
def test_kd_tree_index_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    table, categorical_columns = make_random_table(rng)
    column_count = table.shape[1]
    settings, weights = make_random_settings(rng, column_count)
    columns = {
        index: {"kind": "label" if index in categorical_columns else "number"}
        for index in range(column_count)
    }
    batch = table[rng.integers(len(table), size=25)]
    batch[:10] += rng.integers(2, size=(10, column_count))
    batch[np.arange(25), rng.integers(column_count, size=25)] = np.nan

    imputer = imf.Imputer(settings, columns=columns, scoring={"enabled": False})
    result = imputer.fit(pd.DataFrame(table)).run(pd.DataFrame(batch))

    reference = BruteForceKNN(table, settings, categorical_columns, weights)
    for cell in result.cells.itertuples():
        column = int(cell.column)
        expected = reference.impute_cell(batch[cell.row], column)
        assert pd.notna(cell.fallback) == np.isnan(expected)
        if pd.isna(cell.fallback):
            magnitude = np.nanmedian(np.abs(table[:, column]))
            actual = result.frame.iloc[cell.row, column]
            assert actual == pytest.approx(expected, rel=1e-9, abs=magnitude * 1e-12)
    assert len(result.cells) == np.isnan(batch).sum()


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_kd_tree_index_matches_scikit_learn_without_scaling(weights):
    frame = make_independent_frame(600, 12)
    expected = KNNImputer(n_neighbors=4, weights=weights).fit_transform(frame)
    filled = imf.impute(frame, imf.KNN(k=4, weights=weights, scale="none"))
    np.testing.assert_allclose(filled, expected, atol=1e-9)


@pytest.mark.slow
def test_kd_tree_index_matches_brute_force_with_more_than_64_leaf_groups():
    frame = make_independent_frame(220_000, 3)
    batch = make_independent_frame(250, 3, seed=1).dropna(how="all").to_numpy()
    filled = imf.Imputer("knn").fit(frame).transform(pd.DataFrame(batch)).to_numpy()
    reference = BruteForceKNN(frame.to_numpy(), imf.KNN())
    for row, column in np.argwhere(np.isnan(batch)):
        assert filled[row, column] == pytest.approx(reference.impute_cell(batch[row], column))


def test_kd_tree_index_is_independent_of_thread_count():
    frame = make_independent_frame(6000, 8).round(1)
    expected = imf.impute(frame, "knn", threads=1)
    for thread_count in (2, 7):
        assert imf.impute(frame, "knn", threads=thread_count).equals(expected)


def test_grouped_index_searches_only_the_group_of_the_query():
    rng = np.random.default_rng(0)
    # Group 0 is large enough for a tree, group 1 is searched by brute force, group 2 is unseen.
    groups = rng.permutation(np.repeat([0.0, 1.0], [400, 20]))
    donors = np.column_stack([rng.normal(size=(len(groups), 2)), groups])
    metric = DistanceMetric(np.array([1.0, 0, 0]), np.ones(3), np.zeros(3, bool))
    queries = np.array([[0.3, np.nan, 0], [0.3, np.nan, 1], [0.3, np.nan, 2]])

    result = GroupedNeighborIndex(donors, metric, 3, 2).find_neighbors(queries, np.isnan(queries))

    by_distance = np.argsort(np.abs(donors[:, 0] - 0.3))
    expected = [by_distance[groups[by_distance] == group][:3] for group in (0, 1)]
    np.testing.assert_array_equal(result.donor_indices, [*expected, [-1, -1, -1]])

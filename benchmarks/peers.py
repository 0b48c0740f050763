"""Third-party imputers, each with the preprocessing and settings that favor its accuracy.

Every function in `PEER_IMPUTERS` takes a polars frame of float and string columns with nulls,
and returns the imputed frame.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from imputeflow.arrays import Floats

_MISSFOREST_ITERATIONS = 4


def run_knn_imputer(frame: pl.DataFrame) -> pl.DataFrame:
    """Impute with scikit-learn's `KNNImputer`, weighting neighbors by inverse distance."""
    return _run_numeric_imputer(KNNImputer(weights="distance"), frame)


def run_iterative_imputer(frame: pl.DataFrame) -> pl.DataFrame:
    """Impute with scikit-learn's `IterativeImputer`."""
    imputer = IterativeImputer(max_iter=5, n_nearest_features=60, random_state=0)
    return _run_numeric_imputer(imputer, frame)


def run_missforest(frame: pl.DataFrame) -> pl.DataFrame:
    """Impute with MissForest (Stekhoven and Bühlmann), implemented on scikit-learn's forests."""
    matrix, categories = _encode_frame(frame)
    missing_mask = np.isnan(matrix)
    for index in range(frame.width):
        is_missing = missing_mask[:, index]
        observed_values = matrix[~is_missing, index]
        if index in categories:
            matrix[is_missing, index] = np.bincount(observed_values.astype(int)).argmax()
        else:
            matrix[is_missing, index] = observed_values.mean()

    missing_counts = missing_mask.sum(axis=0)
    target_indices = [index for index in np.argsort(missing_counts) if missing_counts[index]]
    for _ in range(_MISSFOREST_ITERATIONS):
        for index in target_indices:
            is_missing = missing_mask[:, index]
            predictors = np.delete(matrix, index, axis=1)
            forest = _build_forest(is_categorical=index in categories)
            forest.fit(predictors[~is_missing], matrix[~is_missing, index])
            matrix[is_missing, index] = forest.predict(predictors[is_missing])
    return _decode_matrix(matrix, categories, frame.columns)


def run_miceforest(frame: pl.DataFrame) -> pl.DataFrame:
    """Impute with three iterations of miceforest, without predictive mean matching."""
    from miceforest import ImputationKernel

    short_names = {name: f"c{index}" for index, name in enumerate(frame.columns)}
    data = frame.rename(short_names).to_pandas()
    data = data.astype({name: "category" for name in data if data[name].dtype != float})
    kernel = ImputationKernel(data, mean_match_candidates=0, random_state=0)
    kernel.mice(3)
    return pl.from_pandas(kernel.complete_data().set_axis(frame.columns, axis=1))


PEER_IMPUTERS: dict[str, Callable[[pl.DataFrame], pl.DataFrame]] = {
    "knn_imputer": run_knn_imputer,
    "iterative_imputer": run_iterative_imputer,
    "missforest": run_missforest,
    "miceforest": run_miceforest,
}


def _build_forest(is_categorical: bool) -> RandomForestClassifier | RandomForestRegressor:
    forest_class = RandomForestClassifier if is_categorical else RandomForestRegressor
    return forest_class(
        n_estimators=100,
        max_features="sqrt",
        min_samples_split=2 if is_categorical else 5,
        random_state=0,
        n_jobs=-1,
    )


def _run_numeric_imputer(
    imputer: KNNImputer | IterativeImputer, frame: pl.DataFrame
) -> pl.DataFrame:
    """Apply `imputer` to standardized numeric columns and one-hot encoded categorical columns."""
    matrix, categories = _encode_frame(frame)
    means = np.nanmean(matrix, axis=0)
    scales = np.nanstd(matrix, axis=0, ddof=1)
    scales[scales == 0] = 1

    blocks = []
    for index in range(frame.width):
        column = matrix[:, [index]]
        if index in categories:
            one_hot = column == np.arange(len(categories[index]))
            blocks.append(np.where(np.isnan(column), np.nan, one_hot))
        else:
            blocks.append((column - means[index]) / scales[index])

    block_ends = np.cumsum([block.shape[1] for block in blocks])
    imputed_blocks = np.hsplit(imputer.fit_transform(np.hstack(blocks)), block_ends[:-1])
    for index, block in enumerate(imputed_blocks):
        if index in categories:
            matrix[:, index] = block.argmax(axis=1)
        else:
            matrix[:, index] = block[:, 0] * scales[index] + means[index]
    return _decode_matrix(matrix, categories, frame.columns)


def _encode_frame(frame: pl.DataFrame) -> tuple[Floats, dict[int, pl.Series]]:
    """Return `frame` with strings ordinal-encoded, and the sorted categories by column index."""
    categories = {
        index: column.drop_nulls().unique().sort()
        for index, column in enumerate(frame)
        if column.dtype == pl.String
    }
    columns = [
        column.rank("dense") - 1 if index in categories else column
        for index, column in enumerate(frame)
    ]
    return np.column_stack([column.cast(pl.Float64).to_numpy() for column in columns]), categories


def _decode_matrix(
    matrix: Floats, categories: dict[int, pl.Series], column_names: list[str]
) -> pl.DataFrame:
    columns = [
        categories[index].gather(values.astype(int)) if index in categories else values
        for index, values in enumerate(matrix.T)
    ]
    return pl.DataFrame(dict(zip(column_names, columns, strict=True)))

"""`Imputer` as a scikit-learn transformer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import imputeflow as imf

TARGET = np.arange(60.0) % 20
FRAME = pd.DataFrame({"a": np.where(np.arange(60) % 7, TARGET, np.nan), "b": (TARGET - 9.7) ** 3})


def test_clone_copies_parameters_but_not_fit():
    schema = {"columns": {"a": {"min": 0}}}
    imputer = imf.Imputer(imf.KNN(k=2), columns={"a": {"max": 9}}, schema=schema).fit(FRAME)
    cloned = clone(imputer)
    assert cloned.get_params() == imputer.get_params()
    assert not hasattr(cloned, "n_features_in_")


def test_grid_search_sets_method_parameters():
    pipeline = make_pipeline(imf.Imputer("knn"), LinearRegression())
    search = GridSearchCV(
        pipeline, {"imputer__strategy__k": np.array([30, 1])}, error_score="raise"
    )
    assert search.fit(FRAME, TARGET).best_estimator_[0].strategy == imf.KNN(k=1)


@pytest.mark.parametrize("key", ["sead", "strategy__kk"])
def test_set_params_rejects_unknown_parameter(key):
    with pytest.raises(imf.ConfigError, match="Did you mean"):
        imf.Imputer("knn").set_params(**{key: 1})


@pytest.mark.parametrize("frame", [FRAME, pl.from_pandas(FRAME)], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    ("output", "frame_type"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)]
)
def test_set_output_selects_frame_type(frame, output, frame_type):
    imputer = imf.Imputer("mean", indicators=["a"]).set_output(transform=output)
    filled = imputer.fit_transform(frame)
    assert isinstance(filled, frame_type)
    assert list(filled.columns) == list(imputer.get_feature_names_out()) == ["a", "b", "a_imputed"]
    assert filled["a"].to_list()[0] == pytest.approx(FRAME["a"].mean())


def test_set_output_rejects_reordered_columns():
    imputer = imf.Imputer("mean").set_output(transform="pandas").fit(FRAME)
    with pytest.raises(imf.DataError, match="in their order"):
        imputer.transform(FRAME[["b", "a"]])


def test_get_feature_names_out_follows_arrays_through_pipeline():
    pipeline = make_pipeline(StandardScaler(), imf.Imputer("mean", indicators=True))
    filled = pipeline.fit_transform(FRAME)
    assert filled.dtype == np.float64
    assert filled[0, [0, 2, 3]] == pytest.approx([0, 1, 0])
    assert list(pipeline.get_feature_names_out()) == ["a", "b", "a_imputed", "b_imputed"]


def test_imputer_works_in_column_transformer():
    transformer = ColumnTransformer(
        [("fill", imf.Imputer("median"), ["a"])], remainder="passthrough"
    )
    filled = transformer.set_output(transform="pandas").fit_transform(FRAME)
    assert list(filled.columns) == ["fill__a", "remainder__b"]
    assert filled["fill__a"][0] == FRAME["a"].median()


def test_run_leaves_imputer_unfitted():
    imputer = imf.Imputer("mean")
    assert imputer.run(FRAME).report.filled == 9
    assert not hasattr(imputer, "fitted_")


@pytest.mark.parametrize("scoring", [False, True])
def test_imputer_accepts_boolean_scoring(make_frame, scoring):
    report = imf.Imputer("mean", scoring=scoring).run(make_frame(x=[*range(30), None])).report
    assert (report.column("x").scores is not None) == scoring

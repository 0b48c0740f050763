"""Errors of `impute` and `Imputer` name the setting or column at fault."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imputeflow as imf

FRAME = pl.DataFrame(
    {"age": pl.Series([1, None, 3], dtype=pl.Int8), "plan": ["a", "b", None], "n": [1.0, 2.0, 3.0]}
)


def build_constant_settings(value):
    return {"strategy": {"method": "constant", "value": value}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "knm"}, "Did you mean 'knn'"),
        ({"strategy": imf.KNN}, "expected a method's name"),
        ({"strategy": {"method": "knn", "k": 0}}, "strategy.k"),
        ({"colums": {}}, "Did you mean 'columns'"),
        ({"columns": {"agee": {}}}, "Did you mean 'age'"),
        ({"columns": {"age": {"predictors": ["plans"]}}}, "age.predictors.*Did you mean 'plan'"),
        ({"ignore": ["Age"]}, "ignore.*Did you mean 'age'"),
        ({"ignore": {"age": 1}}, "ignore"),
        ({"indicators": ["z"]}, "indicators.*'z'"),
        ({"ignore": ["age"], "columns": {"age": {"min": 0}}}, "'age' is also under `ignore`"),
        ({"columns": {"age": {"min": 5, "max": 2}}}, "'age'.*at least 5 and at most 2"),
        ({"columns": {"age": {"min": "low"}}}, "'age': min 'low'"),
        ({"columns": {"plan": {"min": "a"}}}, "'plan'.*`order`"),
        ({"columns": {"plan": {"order": ["a"]}}}, "'plan' contains 'b'"),
        ({"columns": {"plan": {"kind": "number"}}}, "'plan'.*'a' in row 0"),
        ({"columns": {"plan": {"kind": "date"}}}, "'plan'.*'a' in row 0"),
        ({"columns": {"age": {"kind": "date"}}}, "'age'.*integer values"),
        ({"columns": {"age": build_constant_settings(1.5)}}, "'age'.*constant 1.5"),
        ({"columns": {"age": build_constant_settings(300)}}, "'age'.*constant 300"),
        ({"columns": {"age": build_constant_settings(0) | {"min": 1}}}, "'age'.*constant 0"),
        (build_constant_settings(0), "'plan'.*constant 0"),
        ({"schema": 5}, "schema"),
        ({"strategy": {"method": "knn", "metric": "gower", "scale": "standard"}}, "no effect"),
        ({"strategy": {"method": "knn", "metric": "hamming", "scale": "none"}}, "no effect"),
        ({"columns": {"age": {"fill": False, "min": 0}}}, "age: `min` would have no effect"),
        ({"columns": {"age": {"strategy": "mean", "predictors": ["n"]}}}, "no effect on mean"),
        (
            {"columns": {"n": build_constant_settings(1.5) | {"round": 0}}},
            "`round` would have no effect",
        ),
        ({"columns": {"age": {"kind": "number", "order": [1, 3]}}}, "`order` would have no"),
        ({"scoring": {"enabled": False, "folds": 3}}, "`folds` would have no effect"),
    ],
)
def test_impute_names_invalid_setting(settings, message):
    with pytest.raises(imf.ImputeflowError, match=message):
        imf.impute(FRAME, **{"strategy": "mean", **settings})


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (FRAME["age"], "got Series"),
        ([[1, 2]], "got list"),
        (np.zeros(3), "got ndarray"),
        (FRAME.lazy().select("absent"), "cannot be collected"),
        (FRAME.drop("plan"), r"missing columns seen during fit: \['plan'\]"),
        (FRAME.with_columns(n=pl.Series(["1", "oops", None])), "'n'.*'oops' in row 1"),
        (FRAME.with_columns(plan=1), "'plan'.*such as 'a'.*1 in row 0"),
        (FRAME.with_columns(n=pl.date(2024, 1, 1)), "'n'.*time values"),
        (FRAME.with_columns(n=[1]), "'n'"),
        (FRAME.with_columns(age_imputed=True), "already has a column 'age_imputed'"),
        (pd.DataFrame([[1, 2]], columns=["age", "age"]), "2 columns are named 'age'"),
    ],
)
def test_transform_describes_invalid_batch(batch, message):
    with pytest.raises(imf.DataError, match=message):
        imf.Imputer("mean", indicators=True).fit(FRAME).transform(batch)


def test_fit_rejects_empty_frame():
    with pytest.raises(imf.DataError, match="no rows"):
        imf.Imputer().fit(FRAME[:0])


@pytest.mark.parametrize("call", ["transform", "save", "get_feature_names_out"])
def test_imputer_raises_not_fitted_error(call):
    with pytest.raises(imf.NotFittedError, match="Call `fit`"):
        getattr(imf.Imputer(), call)("model.imf")

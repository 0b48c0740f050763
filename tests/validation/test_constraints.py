from datetime import date
from typing import Literal

import numpy as np
import pandas as pd
import pandera.pandas as pandera_pandas
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.config.schema_rules import SchemaConstraints
from imputeflow.errors import SchemaError
from imputeflow.validation import SchemaValidator


def impute_last_value(frame, strategy, **rules):
    """Impute `frame` under inline `rules` for column x, and return the last value of x."""
    return imf.impute(frame, strategy, schema={"columns": {"x": rules}})["x"].to_list()[-1]


def impute_extrapolated_value(table, pa, *checks, dtype=float):
    """Return the imputed value of a cell whose prediction, -10, is below all observed values."""
    frame = table(a=[float(a) for a in (*range(1, 31), -10)], x=[*map(float, range(1, 31)), None])
    schema = pa.DataFrameSchema({"x": pa.Column(dtype, list(checks))})
    return imf.impute(frame, imf.Linear(penalty="none"), schema=schema)["x"].to_list()[-1]


def test_get_constraints_intersects_all_specs_of_column(pandera):
    check = pandera.Check
    schema = pandera.DataFrameSchema(
        {
            "x.*": pandera.Column(float, [check.in_range(0, 9), check.le(np.inf)], regex=True),
            "x1": pandera.Column(
                int, [check.gt(np.int64(0)), check.le(5), check.ne(3)], unique=True
            ),
            "code": pandera.Column(None, [check.isin([1, 2, 3, 4]), check.lt(4), check.notin([2])]),
            "one": pandera.Column(str, check.eq("a"), nullable=True),
            "byte": pandera.Column("uint8"),
            "label": pandera.Column(Literal["b", "a"]),
            "day": pandera.Column(
                date, [check.ge(date(2020, 1, 1)), check.ge(pd.Timestamp("2021"))]
            ),
        }
    )
    constraints = SchemaValidator.from_schema(schema).get_constraints(
        ["x1", "x2", "code", "one", "byte", "label", "day", "y"]
    )
    assert constraints == {
        "x1": SchemaConstraints("integer", 0, 5, True, forbidden=(3,), nullable=False, unique=True),
        "x2": SchemaConstraints("number", 0, 9, nullable=False),
        "code": SchemaConstraints(None, None, 4, False, True, (1, 3), (2,), nullable=False),
        "one": SchemaConstraints("label", allowed=("a",)),
        "byte": SchemaConstraints("integer", 0, 255, nullable=False),
        "label": SchemaConstraints("label", allowed=("b", "a"), nullable=False),
        "day": SchemaConstraints("date", date(2021, 1, 1), nullable=False),
    }
    assert type(constraints["x1"].min) is int


def test_imputed_value_is_nearest_allowed_value(make_frame):
    assert impute_last_value(make_frame(x=[1.0, 1.0, 10.0, None]), "mean", allowed=[1, 5, 10]) == 5


def test_imputed_value_avoids_forbidden_values(make_frame):
    assert impute_last_value(
        make_frame(x=[-1, 1, None]), "mean", type="integer", forbidden=[0]
    ) in (
        -1,
        1,
    )


def test_imputed_value_avoids_forbidden_value_at_float32_precision():
    actual = impute_last_value(
        pl.DataFrame({"x": [0.1, 0.5, None]}, {"x": pl.Float32}), "mean", forbidden=[0.3]
    )
    assert actual == pytest.approx(0.3)
    assert actual != float(np.float32(0.3))


def test_integer_schema_rounds_imputed_floats_and_preserves_dtype(pandera):
    schema = pandera.DataFrameSchema({"x": pandera.Column(int)})
    imputed = imf.impute(pd.DataFrame({"x": [1, 2, 2, None]}), "mean", schema=schema)
    pd.testing.assert_frame_equal(imputed, pd.DataFrame({"x": [1.0, 2.0, 2.0, 2.0]}))


def test_boolean_schema_restricts_imputed_floats_to_zero_or_one():
    assert impute_last_value(pd.DataFrame({"x": [1, 1, 0, None]}), "mean", type="boolean") == 1


def test_date_is_imputed_within_schema_bounds_if_enabled(make_frame):
    frame = make_frame(x=[date(2024, 1, 1), date(2024, 1, 3), None])
    schema = {"columns": {"x": {"type": "date", "min": date(2024, 1, 1)}}}
    imputed = imf.impute(frame, "mean", schema=schema, columns={"x": {"fill": True}})
    assert imputed["x"].to_list()[-1] == date(2024, 1, 2)


def test_imputed_value_is_clipped_to_tightest_bound(make_frame, pandera):
    assert impute_extrapolated_value(make_frame, pandera) == pytest.approx(-10, abs=0.1)
    assert (
        impute_extrapolated_value(
            make_frame, pandera, pandera.Check.ge(-5), pandera.Check.in_range(-2, 40)
        )
        == -2
    )
    assert 0 < impute_extrapolated_value(make_frame, pandera, pandera.Check.gt(0)) < 1e-9
    assert impute_extrapolated_value(make_frame, pandera, pandera.Check.gt(0), dtype=int) == 1


def test_imputed_value_respects_dtype_range_and_listed_values(make_frame, pandera):
    assert (
        impute_extrapolated_value(
            make_frame, pandera, dtype=np.uint8 if pandera is pandera_pandas else pl.UInt8
        )
        == 0
    )
    assert (
        impute_extrapolated_value(make_frame, pandera, pandera.Check.isin([-7, *range(31)])) == -7
    )
    assert (
        impute_extrapolated_value(
            make_frame, pandera, pandera.Check.ge(-2), pandera.Check.notin([-2, -1]), dtype=int
        )
        == 0
    )


def test_column_settings_and_schema_bounds_are_intersected(make_frame):
    frame = make_frame(x=[1.0, 3.0, None])
    schema = {"columns": {"x": {"max": 3}}}
    imputed = imf.impute(frame, "mean", schema=schema, columns={"x": {"min": 2.5}})
    assert imputed["x"].to_list()[-1] == 2.5
    with pytest.raises(imf.ConfigError, match="at least 4 and at most 3"):
        imf.impute(frame, "mean", schema=schema, columns={"x": {"min": 4}})


def test_constant_that_violates_schema_is_rejected(make_frame):
    with pytest.raises(imf.ConfigError, match="constant 'other'"):
        impute_last_value(
            make_frame(x=["a", None]), imf.Constant(value="other"), allowed=["a", "b"]
        )


def test_unique_column_is_not_imputed_and_error_gives_reason(make_frame):
    with pytest.raises(SchemaError, match="identifiers cannot be estimated"):
        impute_last_value(make_frame(x=[1, 2, None]), "mean", type="integer", unique=True)


def test_categorical_and_duration_dtypes_constrain_imputed_values():
    categories = pandera_pandas.Column(pd.CategoricalDtype([1, 2, 10]))
    duration = pandera_pandas.Column("timedelta64[ns]", pandera_pandas.Check.ge(pd.Timedelta(0)))
    schema = pandera_pandas.DataFrameSchema({"x": categories, "duration": duration})
    frame = pd.DataFrame({"x": [1, 1, 10, None], "duration": pd.to_timedelta([1, 2, 3, None], "s")})
    imputed = imf.impute(frame, "mean", schema=schema)
    assert imputed.iloc[-1].to_list() == [1, pd.Timedelta(seconds=2)]

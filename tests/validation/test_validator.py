import copy
import json
import pickle
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Literal

import numpy as np
import pandas as pd
import pandera.pandas as pandera_pandas
import pandera.polars as pandera_polars
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.config.schema_rules import SchemaConstraints
from imputeflow.errors import ConfigError, ImputeflowError, ModelFileError, SchemaError
from imputeflow.validation import SchemaValidator


class PandasPenguin(pandera_pandas.DataFrameModel):
    mass: int = pandera_pandas.Field(ge=0)

    @pandera_pandas.check("mass")
    def is_even(cls, mass):
        return mass % 2 == 0


class PolarsPenguin(pandera_polars.DataFrameModel):
    mass: int = pandera_polars.Field(ge=0)
    sex: Literal["f", "m"] = pandera_polars.Field(nullable=True)


def test_from_schema_loads_pandas_and_polars_models():
    pandas_validator = SchemaValidator.from_schema(PandasPenguin)
    polars_validator = SchemaValidator.from_schema(PolarsPenguin)
    assert pandas_validator.get_constraints(["mass"]) == polars_validator.get_constraints(["mass"])
    expected = SchemaConstraints("label", allowed=("f", "m"))
    assert polars_validator.get_constraints(["sex"]) == {"sex": expected}


def test_get_polars_dtypes_follows_schema():
    rules = {
        "zip": {"allowed": ["010"]},
        "n": {"type": "integer"},
        "day": {"type": "date"},
        "free": {"min": 0},
    }
    assert SchemaValidator.from_schema({"columns": rules}).get_polars_dtypes([*rules, "other"]) == {
        "zip": pl.String,
        "n": pl.Int64,
        "day": pl.Date,
    }
    dtypes = {"a": pl.UInt8(), "b": pl.Float32(), "c": pl.Datetime("us", "UTC"), "d": pl.Boolean()}
    schema = pandera_polars.DataFrameSchema(
        {name: pandera_polars.Column(dtype) for name, dtype in dtypes.items()}
    )
    assert SchemaValidator.from_schema(schema).get_polars_dtypes(list(dtypes)) == dtypes


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.yaml", "Cannot read absent.yaml"),
        (pandera_pandas.Column(int), "expected a pandera DataFrameSchema"),
        ({"colums": {}}, "schema.colums: unknown key 'colums'. Did you mean 'columns'"),
        ({"columns": {"x": {"min": 2, "max": 1}}}, "schema.columns.x: min 2 is greater than max 1"),
        ({"columns": {"x": {"min": "0"}}}, "expected a number or a date"),
        ({"columns": {"x": {"type": "text", "allowed": [1]}}}, "Put it in quotes"),
        ({"columns": {"x": {"pattern": "("}}}, "not a regular expression"),
    ],
)
def test_from_schema_rejects_invalid_source(source, message):
    with pytest.raises(ConfigError, match=message):
        SchemaValidator.from_schema(source)


def test_to_dict_round_trips_every_scalar_type_through_json():
    values = [True, 2**70, 0.1, np.inf, "a", Decimal("1.10"), date(2024, 1, 1), timedelta(1, 0, 1)]
    values.append(datetime(2024, 1, 1, tzinfo=UTC))
    column = pandera_pandas.Column(checks=pandera_pandas.Check.notin(values))
    validator = SchemaValidator.from_schema(pandera_pandas.DataFrameSchema({"x": column}))
    loaded = SchemaValidator.from_dict(json.loads(json.dumps(validator.to_dict(), allow_nan=False)))
    assert loaded.is_serializable
    assert repr(loaded.get_constraints(["x"])) == repr(validator.get_constraints(["x"]))


@pytest.mark.parametrize(
    "data",
    [
        [],
        {"custom_checks": [{"check": "os.system"}]},
        {"columns": [{"rules": [{"name": "eval", "args": []}]}]},
    ],
)
def test_from_dict_rejects_corrupt_data(data):
    with pytest.raises(ModelFileError, match="corrupt"):
        SchemaValidator.from_dict(data)


def test_custom_checks_are_omitted_by_to_dict_but_survive_pickle_and_copy(collect_failures):
    validator = SchemaValidator.from_schema(PandasPenguin)
    frame = pd.DataFrame({"mass": [-2, 1]})
    builtin_failures = {("mass", "greater_than_or_equal_to(0)"): (0,)}
    assert not validator.is_serializable
    assert (
        collect_failures(SchemaValidator.from_dict(validator.to_dict()).validate_output, frame)
        == builtin_failures
    )
    for clone in (pickle.loads(pickle.dumps(validator)), copy.deepcopy(validator)):
        assert collect_failures(clone.validate_output, frame) == {
            **builtin_failures,
            ("mass", "is_even"): (1,),
        }


def test_validator_without_custom_code_survives_pickle():
    validator = SchemaValidator.from_schema(PolarsPenguin)
    assert pickle.loads(pickle.dumps(validator)).to_dict() == validator.to_dict()


def test_impute_fills_missing_booleans_under_coercing_schema(pandera):
    schema = pandera.DataFrameSchema({"x": pandera.Column(bool)}, coerce=True)
    frame = pd.DataFrame({"x": [None, np.nan, False]})
    result = imf.Imputer("mode", schema=schema).fit(frame).run(frame)
    assert len(result.cells) == 2
    assert result.frame["x"].tolist() == [False, False, False]


def test_impute_validates_values_of_lazy_frame(pandera):
    schema = pandera.DataFrameSchema({"x": pandera.Column(float, pandera.Check.ge(0))})
    imputed = imf.impute(pl.LazyFrame({"x": [1.0, None]}), "mean", schema=schema)
    assert imputed.collect()["x"].to_list() == [1.0, 1.0]
    with pytest.raises(SchemaError, match=r"The input fails 1"):
        imf.impute(pl.LazyFrame({"x": [-1.0, None]}), "mean", schema=schema).collect()


def test_impute_raises_if_non_nullable_column_keeps_missing_values(make_frame):
    frame = make_frame(x=[1.0, None], y=[1.0, 2.0])
    with pytest.raises(SchemaError, match="'x'"):
        imf.impute(frame, "mean", ignore=["x"], schema={"columns": {"x": {}}})


def test_impute_adds_indicators_under_strict_schema(make_frame):
    schema = {"columns": {"x": {}}, "strict": True}
    imputed = imf.impute(make_frame(x=[1.0, None]), "mean", schema=schema, indicators=True)
    assert imputed["x_imputed"].to_list() == [False, True]


def test_loaded_model_validates_against_saved_schema(make_frame, tmp_path):
    imputer = imf.Imputer("mean", schema={"columns": {"x": {"min": 0}}})
    imputer.fit(make_frame(x=[1.0, 3.0])).save(tmp_path / "model.imf")
    with pytest.raises(SchemaError):
        imf.Imputer.load(tmp_path / "model.imf").transform(make_frame(x=[-1.0, None]))


def test_load_requires_schema_argument_if_schema_has_custom_code(tmp_path):
    column = pandera_pandas.Column(float, pandera_pandas.Check(lambda s: s > 0))
    schema = pandera_pandas.DataFrameSchema({"x": column})
    path = tmp_path / "model.imf"
    imf.Imputer("mean", schema=schema).fit(pd.DataFrame({"x": [1.0, 3.0]})).save(path)
    with pytest.raises(ImputeflowError, match="schema="):
        imf.Imputer.load(path)
    with pytest.raises(SchemaError):
        imf.Imputer.load(path, schema=schema).transform(pd.DataFrame({"x": [-1.0]}))


def test_impute_runs_custom_check_on_imputed_values():
    column = pandera_pandas.Column(float, pandera_pandas.Check(lambda s: s % 2 == 1))
    with pytest.raises(SchemaError) as error_info:
        imf.impute(
            pd.DataFrame({"x": [1.0, 3.0, None]}),
            "mean",
            schema=pandera_pandas.DataFrameSchema({"x": column}),
        )
    assert error_info.value.failures[0].rows == (2,)


def test_has_cross_row_checks_includes_frame_level_unique_values_eq(pandera):
    schema = pandera.DataFrameSchema(checks=pandera.Check.unique_values_eq([1, 2]))
    assert SchemaValidator.from_schema(schema).has_cross_row_checks

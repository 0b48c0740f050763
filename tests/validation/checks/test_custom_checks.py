from datetime import date

import pandas as pd
import pandera.pandas as pandera_pandas
import pandera.polars as pandera_polars
import polars as pl
import pytest
from pandera.pandas import Check, Column, DataFrameSchema

from imputeflow.errors import SchemaError
from imputeflow.validation import SchemaValidator


def make_polars_check(expression, name):
    return pandera_polars.Check(lambda data: data.lazyframe.select(expression), name=name)


@pytest.mark.parametrize(
    "schema",
    [
        DataFrameSchema({"x": Column(int, Check(lambda series: series % 2 == 0, name="even"))}),
        DataFrameSchema(
            {"x": Column(int, Check(lambda x: not x & 1, element_wise=True, name="even"))}
        ),
        pandera_polars.DataFrameSchema(
            {"x": pandera_polars.Column(int, make_polars_check(pl.col("x") & 1 == 0, "even"))}
        ),
    ],
)
def test_column_check_receives_declared_dtype_without_missing_values(
    schema, make_frame, collect_failures
):
    assert collect_failures(
        SchemaValidator.from_schema(schema).validate_input, make_frame(x=[2, None, 3])
    ) == {("x", "even"): (2,)}


@pytest.mark.parametrize(
    "schema",
    [
        DataFrameSchema(checks=Check(lambda df: df.low < df.high, name="order")),
        pandera_polars.DataFrameSchema(
            checks=make_polars_check(pl.col("low") < pl.col("high"), "order")
        ),
    ],
)
def test_frame_check_runs_on_complete_input_rows(schema, make_frame, collect_failures):
    frame = make_frame(low=[float("nan"), 1.0, 5.0], high=[2.0, 2.0, 2.0])
    assert collect_failures(SchemaValidator.from_schema(schema).validate_input, frame) == {
        (None, "order"): (2,)
    }


@pytest.mark.parametrize(
    "function",
    [
        lambda series: series.sum() == 6,
        lambda series: series.diff().fillna(1) == 1,
        lambda series: series.iloc[2] == 3,
    ],
)
def test_check_that_depends_on_missing_values_is_deferred_to_output(
    function, make_frame, collect_failures
):
    validator = SchemaValidator.from_schema(DataFrameSchema({"x": Column(float, Check(function))}))
    assert collect_failures(validator.validate_input, make_frame(x=[1.0, None, 3.0])) == {}
    assert collect_failures(validator.validate_output, make_frame(x=[1.0, 2.0, 3.0])) == {}
    assert list(collect_failures(validator.validate_output, make_frame(x=[1.0, 2.0, 4.0]))) == [
        ("x", "<lambda>")
    ]
    assert list(collect_failures(validator.validate_input, make_frame(x=[1.0, 2.0, 4.0]))) == [
        ("x", "<lambda>")
    ]


def test_aggregate_polars_check_reports_no_rows(make_frame, collect_failures):
    schema = pandera_polars.DataFrameSchema(
        checks=make_polars_check(pl.col("x").sum() == 3, "total")
    )
    validator = SchemaValidator.from_schema(schema)
    assert collect_failures(validator.validate_input, make_frame(x=[1, None, 1])) == {}
    assert collect_failures(validator.validate_output, make_frame(x=[1, 1, 2])) == {
        (None, "total"): ()
    }


def test_check_receives_declared_date_boolean_and_category_dtypes(make_frame, collect_failures):
    schema = DataFrameSchema(
        {
            "day": Column(date, Check(lambda series: series > date(2024, 1, 1), name="late")),
            "flag": Column(bool, Check(lambda series: ~series, name="unset")),
            "label": Column("category", Check(lambda series: series.cat.codes == 0, name="first")),
        }
    )
    frame = make_frame(
        day=[date(2024, 1, 2), None, date(2023, 1, 1)],
        flag=[False, None, True],
        label=["a", None, "b"],
    )
    assert collect_failures(SchemaValidator.from_schema(schema).validate_input, frame) == {
        ("day", "late"): (2,),
        ("flag", "unset"): (2,),
        ("label", "first"): (2,),
    }


def test_groupby_check_is_deferred_and_fails_on_output(make_frame, collect_failures):
    check = Check(lambda groups: groups["a"].mean() < groups["b"].mean(), groupby="g", name="means")
    validator = SchemaValidator.from_schema(
        DataFrameSchema({"x": Column(float, check), "g": Column(str)})
    )
    assert collect_failures(validator.validate_input, make_frame(x=[1.0, None], g=["a", "b"])) == {}
    assert collect_failures(validator.validate_output, make_frame(x=[1.0, 0.0], g=["a", "b"])) == {
        ("x", "means"): ()
    }


def test_exception_in_check_is_reported_as_failure():
    validator = SchemaValidator.from_schema(
        DataFrameSchema(checks=Check(lambda df: df["typo"] > 0))
    )
    with pytest.raises(SchemaError, match="The check raised KeyError: 'typo'"):
        validator.validate_output(pd.DataFrame({"x": [1]}))


def test_check_receives_index_and_cannot_mutate_frame(collect_failures):
    def mutate_frame(frame):
        frame.iloc[0, 0] = 99
        return pd.Series(frame.index != "b", frame.index)

    frame = pd.DataFrame({"x": [1, 2, 3]}, index=["a", "b", "a"])
    actual = collect_failures(
        SchemaValidator.from_schema(DataFrameSchema(checks=Check(mutate_frame))).validate_output,
        frame,
    )
    assert actual == {(None, "mutate_frame"): (1,)}
    assert frame.x.tolist() == [1, 2, 3]


def test_frame_check_does_not_receive_undeclared_indicators(make_frame, collect_failures):
    validator = SchemaValidator.from_schema(
        DataFrameSchema(checks=Check(lambda df: df.sum(axis=1) == 1))
    )
    frame = make_frame(a=[0.5], b=[0.5], a_imputed=[True])
    assert collect_failures(validator.validate_output, frame, indicator_names=["a_imputed"]) == {}


def test_parser_is_not_applied_before_checks(make_frame, collect_failures):
    clip = pandera_pandas.Parser(lambda series: series.clip(lower=0))
    validator = SchemaValidator.from_schema(
        DataFrameSchema({"x": Column(float, Check.ge(0), parsers=clip)})
    )
    assert list(collect_failures(validator.validate_output, make_frame(x=[-1.0])).values()) == [
        (0,)
    ]
    assert not validator.is_serializable


def test_custom_check_with_builtin_name_is_not_converted_to_rule(collect_failures):
    check = Check(lambda series: series < 0, name="greater_than", statistics={"min_value": 0})
    validator = SchemaValidator.from_schema(DataFrameSchema({"x": Column(int, check)}))
    assert collect_failures(validator.validate_output, pd.DataFrame({"x": [-1]})) == {}
    assert validator.get_constraints(["x"])["x"].min is None


def test_hypothesis_check_is_evaluated(make_frame, collect_failures):
    above_ten = pandera_pandas.Hypothesis.one_sample_ttest(
        popmean=10, relationship="greater_than", alpha=0.05
    )
    validator = SchemaValidator.from_schema(DataFrameSchema({"x": Column(float, above_ten)}))
    assert collect_failures(validator.validate_output, make_frame(x=[20.0, 21.0, 22.0])) == {}
    assert len(collect_failures(validator.validate_output, make_frame(x=[1.0, 2.0, 3.0]))) == 1


def test_builtin_check_with_polars_expression_runs_as_custom_check(make_frame, collect_failures):
    column = pandera_polars.Column(float, pandera_polars.Check.gt(pl.col("low"), error="above"))
    validator = SchemaValidator.from_schema(pandera_polars.DataFrameSchema({"high": column}))
    frame = make_frame(low=[None, 1.0, 5.0], high=[2.0, 2.0, 2.0])
    assert collect_failures(validator.validate_input, frame) == {("high", "above"): (2,)}
    assert validator.get_constraints(["high"])["high"].min is None


@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_posix_character_class_is_evaluated_by_polars(make_frame, collect_failures):
    check = pandera_polars.Check.str_matches("[[:alpha:]]+$")
    schema = pandera_polars.DataFrameSchema({"x": pandera_polars.Column(str, check)})
    actual = collect_failures(
        SchemaValidator.from_schema(schema).validate_output, make_frame(x=["ab", "a1", "zz"])
    )
    assert list(actual.values()) == [(1,)]

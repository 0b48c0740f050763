import pandas as pd
import pandera.pandas as pandera_pandas
import polars as pl
import pytest

from imputeflow.errors import DataError
from imputeflow.validation import SchemaValidator


def test_check_frame_ignores_options_that_repair_data(pandera, make_frame, collect_failures):
    schema = pandera.DataFrameSchema(
        {
            "a": pandera.Column(float, pandera.Check.ge(0), default=0.0, drop_invalid_rows=True),
            "absent": pandera.Column(float, default=1.0),
        },
        strict="filter",
        add_missing_columns=True,
        drop_invalid_rows=True,
    )
    assert collect_failures(
        SchemaValidator.from_schema(schema).validate_output,
        make_frame(a=[-1.0, None], extra=[1, 2]),
    ) == {
        ("absent", "required"): (),
        ("extra", "strict"): (),
        ("a", "not_nullable"): (1,),
        ("a", "greater_than_or_equal_to(0)"): (0,),
    }


def test_strict_schema_accepts_declared_and_undeclared_indicators(make_frame, collect_failures):
    input_frame = make_frame(x=[1.0])
    output_frame = make_frame(x=[1.0], x_imputed=[True])
    for indicator_rules in ({}, {"x_imputed": {"type": "boolean"}}):
        validator = SchemaValidator.from_schema(
            {"columns": {"x": {}, **indicator_rules}, "strict": True}
        )
        assert (
            collect_failures(validator.validate_input, input_frame, indicator_names=["x_imputed"])
            == {}
        )
        assert (
            collect_failures(validator.validate_output, output_frame, indicator_names=["x_imputed"])
            == {}
        )
        undeclared_failures = collect_failures(
            validator.validate_output, input_frame if indicator_rules else output_frame
        )
        assert undeclared_failures == {
            ("x_imputed", "required" if indicator_rules else "strict"): ()
        }


def test_regex_column_does_not_match_indicators(pandera, make_frame, collect_failures):
    validator = SchemaValidator.from_schema(
        pandera.DataFrameSchema({"x.*": pandera.Column(int, pandera.Check.gt(1), regex=True)})
    )
    frame = make_frame(x1=[2], x2=[0], y=[0], x1_imputed=[False])
    actual = collect_failures(validator.validate_output, frame, indicator_names=["x1_imputed"])
    assert actual == {("x2", "greater_than(1)"): (0,)}
    assert [
        check for _, check in collect_failures(validator.validate_input, make_frame(y=[0]))
    ] == ["required"]


def test_check_frame_reports_column_order_and_duplicate_composite_keys(
    pandera, make_frame, collect_failures
):
    columns = {"a": pandera.Column(), "b": pandera.Column(), "c": pandera.Column(required=False)}
    validator = SchemaValidator.from_schema(
        pandera.DataFrameSchema(columns, ordered=True, unique=["a", "b"])
    )
    frame = make_frame(b=["x", None, None, "y", "x"], a=[1, 1, 1, 1, 1])
    assert collect_failures(validator.validate_input, frame) == {
        ("b", "ordered"): (),
        (None, "unique(a, b)"): (0, 4),
    }


def test_frame_level_dtype_and_check_apply_to_every_column(pandera, make_frame, collect_failures):
    validator = SchemaValidator.from_schema(
        pandera.DataFrameSchema(dtype=int, checks=pandera.Check.ge(0))
    )
    assert collect_failures(validator.validate_input, make_frame(a=[1.5, None], b=[1, -1])) == {
        ("a", "dtype(integer)"): (0,),
        ("b", "greater_than_or_equal_to(0)"): (1,),
    }


def test_index_spec_applies_to_pandas_index_or_polars_column(collect_failures):
    level = pandera_pandas.Index(int, pandera_pandas.Check(lambda s: s > 0), unique=True, name="id")
    validator = SchemaValidator.from_schema(pandera_pandas.DataFrameSchema(index=level))
    frame = pd.DataFrame({"id": [1, 1, 0], "x": 0})
    expected = {("id", "unique"): (0, 1), ("id", "<lambda>"): (2,)}
    assert collect_failures(validator.validate_input, frame.set_index("id")) == expected
    assert collect_failures(validator.validate_input, pl.from_pandas(frame)) == expected
    assert collect_failures(validator.validate_input, frame) == {("id", "required"): ()}


def test_check_frame_accepts_non_string_names_and_rejects_duplicates(collect_failures):
    validator = SchemaValidator.from_schema(
        pandera_pandas.DataFrameSchema({0: pandera_pandas.Column(int)})
    )
    assert collect_failures(validator.validate_input, pd.DataFrame([[0.5]])) == {
        ("0", "dtype(integer)"): (0,)
    }
    with pytest.raises(DataError, match="2 columns are named '0'"):
        validator.validate_input(pd.DataFrame([[1, 2]], columns=[0, "0"]))

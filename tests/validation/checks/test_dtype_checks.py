import copy
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pandera.pandas as pandera_pandas
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.errors import SchemaError
from imputeflow.validation import SchemaValidator
from tests.validation.helpers import make_column_validator


@pytest.mark.parametrize("dtype", [int, bool, str, datetime])
def test_all_missing_column_conforms_to_every_dtype(pandera, make_frame, collect_failures, dtype):
    validator = make_column_validator(pandera, dtype, pandera.Check.notin([]), nullable=True)
    assert collect_failures(validator.validate_output, make_frame(x=[None, None])) == {}
    assert collect_failures(validator.validate_output, pd.DataFrame({"x": [np.nan]})) == {}


@pytest.mark.parametrize("coerce", [False, True])
@pytest.mark.parametrize(
    ("dtype", "values", "expected_rows"),
    [
        (int, [1.0, None, 1.9, float("inf"), 2.0**63], (2, 3, 4)),
        ("uint8", [0, 255, 256, -1], (2, 3)),
        (float, ["1.5", None, "n/a"], (2,)),
        (bool, [0, 1, 2], (2,)),
        (bool, ["true", "no"], (1,)),
        (date, [datetime(2024, 1, 1), datetime(2024, 1, 1, 9)], (1,)),
        (datetime, ["2024-01-01", "soon"], (1,)),
        (datetime, [1, 2], (0, 1)),
        (timedelta, [True], (0,)),
    ],
)
def test_convert_to_dtype_rejects_nonconforming_values(
    make_frame, collect_failures, dtype, values, expected_rows, coerce
):
    validator = make_column_validator(pandera_pandas, dtype, coerce=coerce)
    assert list(collect_failures(validator.validate_input, make_frame(x=values)).values()) == [
        expected_rows
    ]


def test_convert_to_dtype_parses_numeric_strings_only_with_coerce(
    pandera, make_frame, collect_failures
):
    frame = make_frame(x=["1", None, "-2"])
    strict = make_column_validator(pandera, int, pandera.Check.ge(0), coerce=False)
    coercing = make_column_validator(pandera, int, pandera.Check.ge(0), coerce=True)
    assert collect_failures(strict.validate_input, frame) == {("x", "dtype(integer)"): (0, 2)}
    assert collect_failures(coercing.validate_input, frame) == {
        ("x", "greater_than_or_equal_to(0)"): (2,)
    }


def test_coercion_preserves_missing_values_and_mutates_neither_frame_nor_schema(
    pandera, collect_failures
):
    columns = {"b": pandera.Column(bool), "s": pandera.Column(str, pandera.Check.isin(["1"]))}
    schema = pandera.DataFrameSchema(columns, coerce=True)
    frame = pd.DataFrame({"b": [None, np.nan, False], "s": [1, None, 1]})
    original_frame = frame.copy()
    original_schema = copy.deepcopy(schema)
    actual = collect_failures(SchemaValidator.from_schema(schema).validate_output, frame)
    assert actual == {("b", "not_nullable"): (0, 1), ("s", "not_nullable"): (1,)}
    pd.testing.assert_frame_equal(frame, original_frame)
    assert schema == original_schema


def test_mixed_object_column_fails_only_in_invalid_rows(collect_failures):
    frame = pd.DataFrame({"x": [1, "2", 3.0, None, -4, [5]]})
    typed_validator = make_column_validator(pandera_pandas, int, pandera_pandas.Check.ge(0))
    assert list(collect_failures(typed_validator.validate_input, frame).values()) == [(1, 5), (4,)]
    untyped_validator = SchemaValidator.from_schema({"columns": {"x": {"min": 0}}})
    assert list(collect_failures(untyped_validator.validate_input, frame).values()) == [(1, 4, 5)]


def test_time_zone_dtype_requires_aware_datetimes(make_frame, collect_failures):
    validator = make_column_validator(pandera_pandas, "datetime64[ns, Europe/Paris]")
    assert (
        collect_failures(validator.validate_input, make_frame(x=[datetime(2024, 1, 1, tzinfo=UTC)]))
        == {}
    )
    actual = collect_failures(validator.validate_input, make_frame(x=[datetime(2024, 1, 1)]))
    assert actual == {("x", "dtype(datetime, Europe/Paris)"): (0,)}


def test_infer_dtype_family_recognizes_lists_and_durations(pandera, make_frame, collect_failures):
    max_duration = pandera.Check.le(timedelta(days=1))
    schema = pandera.DataFrameSchema(
        {"l": pandera.Column(list[int]), "d": pandera.Column(timedelta, max_duration)}
    )
    frame = pl.DataFrame({"l": [[1], [2, 3]], "d": [timedelta(hours=1), timedelta(days=2)]})
    for variant in (frame, frame.to_pandas()):
        assert list(
            collect_failures(SchemaValidator.from_schema(schema).validate_output, variant).values()
        ) == [(1,)]
    assert ("l", "dtype(list)") in collect_failures(
        SchemaValidator.from_schema(schema).validate_input, make_frame(l=[1])
    )


@pytest.mark.parametrize(
    ("texts", "expected_months"),
    [
        (["01/02/2026", "13/02/2026 10:30", "2026-02-01"], {2}),
        (["01-02-26", "01-13-26", "2026-01-02"], {1}),
        (["01.02.2026"], {2}),
        (["02/02/2026", "1 Feb 2026", "2026/02/01 01:02:03.04"], {2}),
        (["01/02/2026", "03/02/2026"], None),
        (["01/02/2026", "13/02/2026", "02/13/2026"], None),
    ],
)
def test_coercion_infers_order_of_day_and_month_from_column(texts, expected_months):
    months = set()
    check = pandera_pandas.Check(lambda dates: months.update(dates.dt.month) or True)
    validator = make_column_validator(pandera_pandas, datetime, check, coerce=True)
    if expected_months is None:
        with pytest.raises(SchemaError, match=r"'01/02/2026'.* the day or the month is first"):
            validator.validate_output(pd.DataFrame({"x": texts}))
    else:
        validator.validate_output(pd.DataFrame({"x": texts}))
        assert months == expected_months


@pytest.mark.parametrize("text", ["2", "2.0"])
@pytest.mark.parametrize("other_value", [1.0, 1.5])
def test_coercing_notin_matches_either_text_of_whole_float(pandera, text, other_value):
    validator = make_column_validator(pandera, str, pandera.Check.notin([text]), coerce=True)
    with pytest.raises(SchemaError, match=r"notin.* fails in row 1 "):
        validator.validate_input(pd.DataFrame({"x": [other_value, 2.0]}))


def test_coercing_notin_excludes_number_from_fills(pandera):
    check = pandera.Check.notin(["2"])
    schema = pandera.DataFrameSchema({"x": pandera.Column(str, check, coerce=True)})
    imputer = imf.Imputer("mean", schema=schema, columns={"x": {"kind": "integer"}})
    assert imputer.fit_transform(pl.DataFrame({"x": [1, 3, None]}))["x"][2] in (1, 3)
    with pytest.raises(imf.ConfigError, match="cannot take the constant"):
        imf.impute(pl.DataFrame({"x": [1, 3, None]}), imf.Constant(value=2), schema=schema)

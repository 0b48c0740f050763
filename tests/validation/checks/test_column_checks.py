import re
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pandera.pandas as pandera_pandas
import polars as pl
import pytest
from pandera.errors import SchemaErrors

from imputeflow.errors import SchemaError
from imputeflow.validation import SchemaValidator
from tests.validation.helpers import make_column_validator

NUMBERS = [-1.5, 0.0, None, 1.0, 2.5, 10.0]

STRINGS = ["ab", "Abc", None, "b", "cab", "abé"]


@pytest.mark.parametrize(
    ("check", "args", "values"),
    [
        *((name, (1,), NUMBERS) for name in ("eq", "ne", "gt", "ge", "lt", "le")),
        ("in_range", (0, 2.5), NUMBERS),
        ("in_range", (0, 2.5, False, False), NUMBERS),
        ("isin", ([0, 1],), NUMBERS),
        ("notin", ({"ab", "b"},), STRINGS),
        ("str_matches", ("ab|b",), STRINGS),
        ("str_matches", (re.compile("ab", re.IGNORECASE),), STRINGS),
        ("str_contains", ("a.",), STRINGS),
        ("str_startswith", ("a",), STRINGS),
        ("str_endswith", ("b",), STRINGS),
        ("str_length", (3,), STRINGS),
        ("str_length", (1, 2), STRINGS),
    ],
)
def test_evaluate_rule_fails_same_rows_as_pandera(
    make_frame, collect_failures, check, args, values
):
    column = pandera_pandas.Column(
        checks=getattr(pandera_pandas.Check, check)(*args), nullable=True
    )
    schema = pandera_pandas.DataFrameSchema({"x": column})
    with pytest.raises(SchemaErrors) as reference:
        schema.validate(pd.DataFrame({"x": values}), lazy=True)
    actual = collect_failures(
        SchemaValidator.from_schema(schema).validate_output, make_frame(x=values)
    )
    assert list(actual.values()) == [tuple(reference.value.failure_cases["index"])]


def test_missing_values_pass_input_and_fail_output(pandera, make_frame, collect_failures):
    dtypes = {"n": float, "i": int, "b": bool, "s": str, "d": date, "t": datetime}
    validator = SchemaValidator.from_schema(
        pandera.DataFrameSchema(
            {name: pandera.Column(dtype, unique=True) for name, dtype in dtypes.items()}
        )
    )
    observed = [1.5, 1, True, "a", date(2024, 1, 1), datetime(2024, 1, 1, 9)]
    frame = make_frame(
        **{name: [value, None, None] for name, value in zip(dtypes, observed, strict=True)}
    )
    assert collect_failures(validator.validate_input, frame) == {}
    assert collect_failures(validator.validate_output, frame) == {
        (name, "not_nullable"): (1, 2) for name in dtypes
    }


def test_nan_counts_as_missing_in_polars_and_arrow_columns(pandera, collect_failures):
    validator = make_column_validator(pandera, float, pandera.Check.le(5))
    frame = pl.DataFrame({"x": [1.0, float("nan"), None]})
    for variant in (frame, frame.to_pandas(use_pyarrow_extension_array=True)):
        assert collect_failures(validator.validate_input, variant) == {}
        assert collect_failures(validator.validate_output, variant) == {
            ("x", "not_nullable"): (1, 2)
        }


@pytest.mark.parametrize(
    ("column", "rules"),
    [
        (pd.Series([0.1, 0.2], dtype="float32"), {"max": 0.1}),
        (pd.Series([0.1, 0.2], dtype="Float32"), {"allowed": [0.1]}),
        (pl.Series([Decimal("0.1"), Decimal("0.0")]), {"type": "number", "min": 0.1}),
        (pd.Series([2**53, 2**53 + 1, None], dtype="Int64"), {"max": 2**53, "unique": True}),
        (pl.Series([1, 2**70], dtype=pl.Int128), {"type": "integer"}),
        (pd.Series([1, 5, None], dtype="category"), {"type": "integer", "max": 2}),
        (pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"])), {"type": "text", "pattern": "a"}),
        (pl.Series(["a1", "a12"]), {"pattern": r"a\d"}),
        (pl.Series([date(2024, 1, 2), date(2023, 1, 1)]), {"min": date(2024, 1, 2)}),
        (pd.Series([date(2024, 1, 2), date(2023, 1, 1)]), {"allowed": [date(2024, 1, 2)]}),
        (
            pd.Series(pd.to_datetime(["2024-01-02 00:30", "2024-01-01 23:30"])).dt.tz_localize(
                "Asia/Tokyo"
            ),
            {"type": "datetime", "min": date(2024, 1, 2)},
        ),
    ],
)
def test_evaluate_rule_casts_arguments_to_column_dtype(collect_failures, column, rules):
    actual = collect_failures(
        SchemaValidator.from_schema({"columns": {"x": rules}}).validate_input, column.to_frame("x")
    )
    assert list(actual.values()) == [(1,)]


def test_unique_values_eq_requires_all_values_only_in_output(pandera, make_frame, collect_failures):
    validator = make_column_validator(
        pandera, str, pandera.Check.unique_values_eq(["a", "b"]), nullable=True
    )
    assert collect_failures(validator.validate_input, make_frame(x=["a", None])) == {}
    with pytest.raises(SchemaError, match=r"never occur: \['b'\]"):
        validator.validate_output(make_frame(x=["a", None]))


def test_ignore_na_false_rejects_missing_values_only_in_output(
    pandera, make_frame, collect_failures
):
    validator = make_column_validator(
        pandera, float, pandera.Check.ge(0, ignore_na=False), nullable=True
    )
    assert collect_failures(validator.validate_input, make_frame(x=[1.0, None])) == {}
    assert collect_failures(validator.validate_output, make_frame(x=[1.0, None])) == {
        ("x", "not_nullable"): (1,)
    }


def test_str_matches_anchors_every_alternative(pandera, make_frame, collect_failures):
    validator = make_column_validator(pandera, str, pandera.Check.str_matches("a|b"))
    assert list(
        collect_failures(validator.validate_output, make_frame(x=["ax", "bx", "xb"])).values()
    ) == [(2,)]

from datetime import datetime

import pandera.pandas as pandera_pandas
import pandera.polars as pandera_polars
import polars as pl
import pytest

from imputeflow.config.schema_rules import SchemaConstraints
from imputeflow.errors import ConfigError
from imputeflow.validation import SchemaValidator


@pytest.fixture
def load_yaml_schema(tmp_path):
    def write_and_load(text):
        path = tmp_path / "schema.yaml"
        path.write_text(text)
        return SchemaValidator.from_schema(path)

    return write_and_load


@pytest.mark.parametrize("minimal", [True, False])
def test_exported_yaml_loads_equal_to_schema_object(pandera, load_yaml_schema, minimal):
    check = pandera.Check
    categories = ["NO", "010", "yes"]
    columns = {
        "a": pandera.Column(float, [check.in_range(0, 1, include_max=False)], nullable=True),
        "b": pandera.Column(int, [check.ne(1), check.ne(2), check.lt(9, raise_warning=True)]),
        "c": pandera.Column(str, [check.isin(categories, error="no"), check.str_length(2, 3)]),
        "d": pandera.Column(datetime, check.ge(datetime(2020, 1, 1)), required=False),
        "e.*": pandera.Column(
            str, [check.notin(categories), check.str_length(2)], regex=True, coerce=True
        ),
    }
    if pandera is pandera_polars:
        columns["f"] = pandera.Column(pl.Enum(["x", "y"]))
    schema = pandera.DataFrameSchema(columns, checks=check.ne(7), strict=True, unique=["a", "b"])
    assert (
        load_yaml_schema(schema.to_yaml(minimal=minimal)).to_dict()
        == SchemaValidator.from_schema(schema).to_dict()
    )


def test_exported_yaml_supports_index_and_non_string_names(load_yaml_schema):
    columns = {0: pandera_pandas.Column(int), ("a", "b"): pandera_pandas.Column(float)}
    schema = pandera_pandas.DataFrameSchema(columns, index=pandera_pandas.Index(int, name="id"))
    assert (
        load_yaml_schema(schema.to_yaml()).to_dict()
        == SchemaValidator.from_schema(schema).to_dict()
    )


def test_load_pandera_yaml_keeps_ambiguous_scalars_as_strings(load_yaml_schema):
    validator = load_yaml_schema(
        "columns:\n"
        "  country: {dtype: str, isin: [NO, 010]}\n"
        "  age: {dtype: Int64, ge: 0, checks: {less_than: 120}}\n"
    )
    assert validator.get_constraints(["country", "age"]) == {
        "country": SchemaConstraints("label", allowed=("NO", "010"), nullable=False),
        "age": SchemaConstraints("integer", 0, 120, is_max_exclusive=True, nullable=False),
    }


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("nulable: true", "unknown key 'nulable'. Did you mean 'nullable'"),
        ("greater_then: 0", "Did you mean 'greater_than'"),
        ("checks: {is_in: [1]}", "unknown check 'is_in'. Did you mean 'isin'"),
        ("in_range: {min_value: 0, max_valeu: 1}", "Did you mean 'max_value'"),
        ("in_range: {min_value: 0}", "in_range needs max_value"),
        ("ge: null", "needs min_value"),
        ("dtype: flaot", "unknown dtype 'flaot'. Did you mean 'float'"),
        ("isin: abc", "expected a list"),
        ("str_matches: '('", "not a regular expression"),
        ("str_matches: '[[:alpha:]]+'", "List the characters"),
        ("dtype: str, isin: [1]", "1 is not a string"),
        ("dtype: int, ge: low", "the string 'low'"),
        ("dtype: date, ge: soon", "'soon' is not a date"),
    ],
)
def test_load_pandera_yaml_reports_error_with_line_number(load_yaml_schema, column, message):
    with pytest.raises(ConfigError, match=rf"schema\.yaml:3: columns\.x.*{message}"):
        load_yaml_schema(f"columns:\n  fine: {{}}\n  x: {{{column}}}\n")

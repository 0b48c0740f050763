from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

from imputeflow.config.file_options import ReadOptions
from imputeflow.errors import ConfigError
from imputeflow.storage.inference.na_values import (
    match_na_values,
    replace_na_values_with_null,
    resolve_na_values,
)
from imputeflow.storage.source_batch import ColumnHints
from tests.storage.csv.helpers import CLEAN_CSV, read_csv


@pytest.mark.parametrize("date_type", [date, datetime])
def test_replace_na_values_with_null_matches_dates(date_type):
    dates = pl.Series("born", [date_type(1900, 1, 1), date_type(1984, 5, 6), None])
    result = replace_na_values_with_null(dates, ["1900-01-01", "-999", "unknown"])
    assert result.to_list() == [None, date_type(1984, 5, 6), None]


@pytest.mark.parametrize(
    ("column", "na_values"),
    [
        (pl.Series([-200.0, 1.0]), ["-200,0"]),
        (pl.Series([-99.9, 1.0], dtype=pl.Float32), ["-99.9"]),
        (pl.Series([255, 1], dtype=pl.UInt8), ["-1", "255"]),
        (pl.Series([2**63 - 1, 2**63 - 2]), [str(2**63 - 1)]),
        (pl.Series([" -999.0", "a"]), ["-999"]),
        (pl.Series(["?", "a"], dtype=pl.Categorical), ["?"]),
        (pl.Series([Decimal("-9.90"), Decimal("1.00")]), ["-9.9"]),
    ],
)
def test_replace_na_values_with_null_matches_any_dtype(column, na_values):
    result = replace_na_values_with_null(column, na_values)
    assert (result.dtype, result.to_list()) == (column.dtype, [None, column[1]])


def test_match_na_values_ignores_case_and_whitespace():
    text = pl.Series([" n/a ", "UNKNOWN", "1", None])
    assert match_na_values(text, ["N/A", "unknown"]).to_list() == [True, True, False, None]


def test_resolve_na_values_combines_options_and_hints():
    options = ReadOptions(missing={"*": [-9], "y": [0]}, not_missing=["NA"])
    hints = ColumnHints(na_values=("unknown",), allowed_categories=("-",))
    assert resolve_na_values(options, "x", hints) == (["-9", "unknown"], ["NA", "-"])


def test_na_values_from_hints_are_missing_in_numeric_column():
    frame = read_csv("x\n1\nunknown\n2\n", ColumnHints(na_values=("unknown",))).frame
    assert frame["x"].to_list() == [1, None, 2]


def test_missing_option_matches_by_value_and_by_column():
    frame = read_csv("a;b\n-200,0;0\n0;-200\n1,5;1\n", missing={"*": [-200], "b": [0]}).frame
    assert frame.rows() == [(None, None), (0, None), (1.5, 1)]


def test_missing_option_rejects_unknown_column():
    with pytest.raises(ConfigError, match="Did you mean 'size'"):
        read_csv(CLEAN_CSV, missing={"sise": [0]})

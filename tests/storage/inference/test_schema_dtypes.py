import polars as pl
import pytest

from imputeflow.errors import SchemaError
from imputeflow.storage.source_batch import ColumnHints
from tests.storage.csv.helpers import read_csv

INT8_HINTS = ColumnHints(logical_type="integer", dtype=pl.Int8())


def test_schema_dtype_applies_only_if_lossless():
    assert read_csv("x\n1\n2.0\n", INT8_HINTS).frame["x"].dtype == pl.Int8
    assert read_csv("x\n1\n300\n", INT8_HINTS).frame["x"].to_list() == [1, 300]
    assert read_csv("x\n1\n2.5\n", INT8_HINTS).frame["x"].to_list() == [1, 2.5]


def test_schema_dtype_raises_schema_error_for_unparsable_value():
    with pytest.raises(SchemaError, match="csv:3: 'x' holds numbers, but also 'two'"):
        read_csv("x\n1\ntwo\n", INT8_HINTS)

import polars as pl
import pytest

from imputeflow.errors import DataError
from imputeflow.storage.source_batch import ColumnHints
from tests.storage.csv.helpers import open_csv


def test_column_names_and_categories_match_spelling_of_hints():
    hints = {
        "body_mass": ColumnHints(logical_type="number"),
        "sex": ColumnHints(allowed_categories=("male", "female")),
    }
    reader = open_csv("Body Mass ,SEX,Other\n1,MALE,x\n", lambda names: hints, merge_labels=True)
    frame = reader.read_all().frame
    assert frame.to_dicts() == [{"body_mass": 1.0, "sex": "male", "Other": "x"}]
    assert frame["body_mass"].dtype == pl.Float64


def test_align_column_names_rejects_files_with_different_columns():
    with pytest.raises(DataError, match="do not have the same columns: only one has 'x', 'y'"):
        open_csv(["id,x\n1,2\n", "id,y\n1,2\n"])

import pytest

from imputeflow.storage.source_batch import ColumnHints
from tests.storage.csv.helpers import make_column_csv, read_csv


def read_categories(cells, hints=None, **options):
    return read_csv(make_column_csv(*cells), hints, **options).frame["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["a", "A", "other"] + ["a"] * 50, ["a", "A", "other"] + ["a"] * 50),
        (["mW", "watt"] + ["MW"] * 50, ["mW", "watt"] + ["MW"] * 50),
        (["mWh", "MWh", "MWh", "MWh.", "Mb/s", "MB/s"], ["mWh", *["MWh"] * 3, "Mb/s", "MB/s"]),
        (["iPhone", "iphone", "iPhone"], ["iPhone"] * 3),
        (["New York", "new  York", "New York"], ["New York"] * 3),
        (["Yes", "yes", "Yes", "No", "NO", "No"], ["Yes"] * 3 + ["No"] * 3),
        (["Köln", "Ko\N{COMBINING DIAERESIS}ln", "Köln"], ["Köln"] * 3),
    ],
)
def test_spelling_variants_merge_only_with_merge_labels(cells, expected):
    assert read_categories(cells) == cells
    assert read_categories(cells, merge_labels=True) == expected


@pytest.mark.parametrize(
    ("cells", "allowed_categories", "expected"),
    [
        (["mW", "MW"], ("MW",), ["mW", "MW"]),
        (["Polish", "polish."], ("Polish", "polish"), ["Polish", "polish"]),
    ],
)
def test_merge_labels_preserves_significant_case(cells, allowed_categories, expected):
    hints = ColumnHints(allowed_categories=allowed_categories)
    assert read_categories(cells, hints, merge_labels=True) == expected


def test_na_is_missing_among_state_codes_if_numeric_column_has_it():
    assert read_csv("state,n\nTX,1\nNA,NA\n").frame["state"].to_list() == ["TX", None]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,n\nDE,1\nNA,NA\n", ["DE", "NA"]),
        ("x,n\nAttached,\nNA,1\n", ["Attached", "NA"]),
        ("x,n\nEurope,2\nNA,1\n", ["Europe", "NA"]),
        ("x,n\nEurope,#N/A\nNA,1\n", ["Europe", "NA"]),
        ("x,n\nNA,2\nNA,1\n", ["NA", "NA"]),
        ("x,n\nNA,NA\nNA,1\n", [None, None]),
        ('"x","n"\n"Europe",2\nNA,1\n', ["Europe", None]),
        ('"x","n"\n"Europe",2\n"NA",1\n', ["Europe", "NA"]),
        ("x,n\nAttached,NA\nNA,1\n", ["Attached", None]),
        ("x,n\nAttached,None\nNone,1\n", ["Attached", "None"]),
        ("x,n\nAttached,-\n-,1\n", ["Attached", None]),
        ("x,n\nAttached,2\n-,1\n", ["Attached", "-"]),
    ],
)
def test_text_na_values_depend_on_numeric_columns(content, expected):
    assert read_csv(content).frame["x"].to_list() == expected


def test_na_is_missing_if_allowed_categories_exclude_it():
    hints = ColumnHints(allowed_categories=("Attached", "Detached"))
    assert read_csv("x,n\nAttached,\nNA,1\n", hints).frame["x"].to_list() == ["Attached", None]


def test_na_is_category_if_not_missing_or_allowed_categories_include_it():
    cells = ["Other", "NA"]
    assert read_categories(cells, not_missing=["NA"]) == cells
    assert read_categories(cells, ColumnHints(allowed_categories=("NA",))) == cells

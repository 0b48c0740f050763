import sys
from datetime import date, datetime

import pytest

from imputeflow.errors import ConfigError, DataError, NoInputError
from tests.storage.excel.helpers import build_workbook, read_workbook

ROWS = [
    ["code", "size", "day", "ok"],
    ["007", 1.234, date(2024, 1, 2), True],
    ["010", None, date(2024, 3, 4), None],
    ["123", 2.345, None, False],
]
RECORDS = [tuple(row) for row in ROWS[1:]]


@pytest.mark.parametrize(
    "sheets",
    [
        {"Data": ROWS},
        {"Data": [["Parts,\nby size"], [], *ROWS[:2], [], *ROWS[2:]]},
        {"Data": [[], *([None, None, *row] for row in ROWS)]},
        {"Data": [*ROWS, [], ["Source: the store"]]},
        {"Cover": [["Parts"], ["2024"]], "Data": ROWS, "Sheet3": []},
        {"Data": ROWS, "Codes": [["a", "b"], [1, 2]]},
        {"Data": [*ROWS[:2], ["010", "#DIV/0!", date(2024, 3, 4), "n/a"], ROWS[3]]},
        {"Data": [*ROWS[:3], ["123", " 2.345", None, False]]},
    ],
    ids=["plain", "titles", "margin", "footnote", "cover", "lookup", "errors", "number as text"],
)
def test_read_excel_parses_sheet_variants_identically(sheets):
    batch = read_workbook(build_workbook(**sheets))
    assert (batch.sheet_name, batch.frame.columns) == ("Data", ROWS[0])
    assert batch.frame.rows() == RECORDS


def test_read_excel_skips_small_legend_sheet():
    content = build_workbook(Legend=[["a", "b"], [1, 2]], Data=ROWS + ROWS[1:] * 10)
    assert read_workbook(content).sheet_name == "Data"


def test_read_excel_requires_sheet_option_if_later_sheet_is_larger():
    content = build_workbook(Small=[["a", "b"], [1, 2]], Data=ROWS)
    with pytest.raises(DataError, match=r"'Small', 'Data'.*--sheet"):
        read_workbook(content)
    assert (
        read_workbook(content, sheet="data").sheet_name
        == read_workbook(content, sheet=2).sheet_name
        == "Data"
    )
    with pytest.raises(ConfigError, match="Did you mean 'Data'"):
        read_workbook(content, sheet="Date")


def test_read_excel_warning_names_sheet_row(caplog):
    rows = [["Two\nlines"], ["a", "b"], ["x\ny", 1], *(["x", n] for n in range(200)), ["x", "tbd"]]
    read_workbook(build_workbook(Data=rows))
    assert "book.xlsx[Data]:204: 'b' holds numbers, but also ***" in caplog.text


def test_read_excel_combines_dates_and_datetimes():
    timestamps = [datetime(2024, 1, 1), datetime(2024, 1, 1, 6, 30), datetime(2024, 1, 2)]
    frame = read_workbook(
        build_workbook(S=[["at", "clock"], *([value, value.time()] for value in timestamps)])
    ).frame
    assert frame.rows() == [(value, value.time()) for value in timestamps]


def test_read_excel_parses_text_cells_with_decimal_comma():
    rows = [["a", "b"], ["1.200,5", "1,200"], [2.25, 2.25], [3, 3]]
    assert read_workbook(build_workbook(S=rows)).frame.rows() == [
        (1200.5, 1200),
        (2.25, 2.25),
        (3, 3),
    ]


def test_read_excel_repeats_vertically_merged_value():
    rows = [["region", "n"], ["North", 1], [None, 2], [None, 3]]
    content = build_workbook(lambda book: book["S"].merge_cells("A2:A3"), S=rows)
    assert read_workbook(content).frame["region"].to_list() == ["North", "North", None]


@pytest.mark.parametrize(
    ("build_content", "error_type", "message"),
    [
        (lambda: build_workbook(S=[["a", "b"], [1, "=A2*2"]]), DataError, "B2 .* never calculated"),
        (
            lambda: build_workbook(lambda book: book["S"].cell(10**6, 9000, 1), S=ROWS),
            DataError,
            "spans more",
        ),
        (lambda: b"a,b\n1,2\n", DataError, "cannot be read as a workbook"),
        (lambda: build_workbook(S=ROWS)[:900], DataError, "cannot be read as a workbook"),
        (lambda: build_workbook(S=[]), NoInputError, "no sheet with data"),
    ],
)
def test_read_excel_error_names_cause(build_content, error_type, message):
    with pytest.raises(error_type, match=message):
        read_workbook(build_content())


def test_read_excel_names_missing_optional_dependency(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ConfigError, match=r"pip install .*\[excel\]"):
        read_workbook(build_workbook(S=ROWS))

from datetime import UTC, date, datetime, time

import pytest

from imputeflow.errors import DataError
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.source_batch import ColumnHints
from tests.storage.csv.helpers import make_column_csv, open_csv, read_csv


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12", ""], ["007", "12", None]),
        (["9007199254740993", "NA"], [9007199254740993, None]),
        (["123456789012345678901", "1"], ["123456789012345678901", "1"]),
        ([""] * 150 + ["1", "2.5"], [None] * 150 + [1.0, 2.5]),
        (["1.5", "NaN", "None", "?"], [1.5, None, None, None]),
        (["-.20", "***", ":", ": c", "....", "#####", "[x]", "(X)"], [-0.2, *[None] * 7]),
        (
            ["80.1 ", "83.1 p", "79 bep", "2.5*", "4 [1]", "7 (e)"],
            [80.1, 83.1, 79.0, 2.5, 4.0, 7.0],
        ),
        (["12 p", "13 p", "14 p", "15"], [12, 13, 14, 15]),
        (["1,5 e", "2,25"], [1.5, 2.25]),
        (["30 s", "60 s"], ["30 s", "60 s"]),
        (["0", "+", "++", "0"], ["0", "+", "++", "0"]),
        (["*", "***", "**"], ["*", "***", "**"]),
        (["TRUE", "FALSE", "NA"], [True, False, None]),
        (["Mild", "None", "-", "NA"], ["Mild", "None", "-", "NA"]),
        (["DE", "NA", ""], ["DE", "NA", None]),
        (["(1.5)", "2.5-", "\N{MINUS SIGN}3"], [-1.5, -2.5, -3.0]),
        ([f"{n} kg" for n in range(20)], list(range(20))),
        (["36 weeks", "60 weeks"], ["36 weeks", "60 weeks"]),
        (["a\0", "b"], ["a\0", "b"]),
        (["12.5%", "7%"], [12.5, 7.0]),
        (["$1,200.50", "-$3.00"], [1200.5, -3.0]),
        (["31/01/2024", "01/02/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["1/31/2024", "1/2/2024"], [date(2024, 1, 31), date(2024, 1, 2)]),
        (['5" nail', "bolt"], ['5" nail', "bolt"]),
        ([""] * 10_000 + ["2.5"], [None] * 10_000 + [2.5]),
        (["x^2", "x^3"], ["x^2", "x^3"]),
        (["+4917612345", "+4917612346"], ["+4917612345", "+4917612346"]),
        (["192.168.100.200"], ["192.168.100.200"]),
        (["1", "2", "3", "4", "C7", "C8", "C9"], ["1", "2", "3", "4", "C7", "C8", "C9"]),
        ([" $1,200.50 ", " $-  ", "$(3.00)"], [1200.5, 0.0, -3.0]),
        (["1.200,50 €", "-3,00 €"], [1200.5, -3.0]),
        (["1,23,456.5", "1'200", "\N{FULLWIDTH DIGIT ONE}"], [123456.5, 1200.0, 1.0]),
        (["1.0", "2.0"] * 10 + [""], [1, 2] * 10 + [None]),
        (["1.0", "2.0"] * 10, [1.0, 2.0] * 10),
        (["1.0", "2.0"] * 9 + [""], [1.0, 2.0] * 9 + [None]),
        (["1.0", "2.0"] * 10 + ["", "2.5"], [1.0, 2.0] * 10 + [None, 2.5]),
        (["$1.00", "$2.00"] * 10 + [""], [1.0, 2.0] * 10 + [None]),
        (["18.00.00", "9.30.00"], [time(18), time(9, 30)]),
        (["9:30", "48:00"], ["9:30", "48:00"]),
        (["31-Jan-24", "0000-00-00"], [date(2024, 1, 31), None]),
        (["1/13/2024 1:05 PM", "1/2/2024"], [datetime(2024, 1, 13, 13, 5), datetime(2024, 1, 2)]),
        (["2024-01-01T10:00:00+02:00"], [datetime(2024, 1, 1, 8, tzinfo=UTC)]),
        (["0", "1", "2", "3+"] * 3, ["0", "1", "2", "3+"] * 3),
    ],
)
def test_type_inferrer_parses_column(cells, expected):
    values = read_csv(make_column_csv(*cells)).frame["x"].to_list()
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


def test_type_inferrer_does_not_guess_ambiguous_dates():
    content = make_column_csv("01/02/2024", "03/04/2024")
    assert read_csv(content).non_data_columns == ("x",)
    assert read_csv(content, date_format="%d/%m/%Y").frame["x"][0] == date(2024, 2, 1)
    assert read_csv("x,y\n01/02/2024,13/02/2024\n").frame["x"][0] == date(2024, 2, 1)
    with pytest.raises(DataError, match=r"csv:2: .* --date-format '%d/%m/%Y' or '%m/%d/%Y'"):
        read_csv(content, ColumnHints(is_sort_key=True))


def test_type_inferrer_records_na_value_counts():
    diagnostics = ReaderDiagnostics()
    read_csv("a,b,c\n1,NA,x\n?,NA,\n-9.0,2, \n", diagnostics=diagnostics, missing=[-9])
    assert diagnostics[-1] == (
        "Read as gaps: blank (2 in 'c'), '-9.0' (1 in 'a'), '?' (1 in 'a'), 'NA' (2 in 'b')."
    )


MEASUREMENTS = [f"{index}.5" for index in range(30)]


@pytest.mark.parametrize(
    ("cells", "is_passthrough", "mentions_missing_option"),
    [
        ([str(1 + index % 16) for index in range(90)] + ["A", "B", "C", "5 7"], False, False),
        ([*map(str, range(400, 900, 10)), "V45", "E812", "V58"], False, False),
        (["1", "2", "3", "refused"] * 3, False, True),
        ([*MEASUREMENTS, "<0.5"], True, False),
        ([*MEASUREMENTS, "6 mo"], True, False),
        ([*map(str, range(18, 80)), "not telling"], True, True),
        (["1", "2", "approx 3"], True, False),
        (["12%", "0.5", "13%"], True, False),
    ],
)
def test_type_inferrer_keeps_cells_of_mixed_column(cells, is_passthrough, mentions_missing_option):
    diagnostics = ReaderDiagnostics()
    batch = read_csv(make_column_csv(*cells, ""), diagnostics=diagnostics)
    assert batch.frame["x"].to_list() == [*cells, None]
    assert batch.non_data_columns == (("x",) if is_passthrough else ())
    (warning,) = (note for note in diagnostics if "'x' holds numbers, but also" in note)
    assert ("passed through" if is_passthrough else "read as labels") in warning
    assert ("--missing" in warning) == mentions_missing_option


@pytest.mark.parametrize(
    "hints", [ColumnHints(logical_type="number"), ColumnHints(is_sort_key=True)]
)
def test_type_inferrer_rejects_mixed_column_that_must_be_numeric(hints):
    with pytest.raises(DataError, match=r"csv:6: 'b' holds numbers, but also 'approx 3'"):
        open_csv('a,b\n"two\nlines",1\n\nx,2\ny,approx 3\n', lambda names: {"b": hints})

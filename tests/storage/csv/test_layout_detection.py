import csv
from io import StringIO

import pytest

import imputeflow as imf
from tests.storage.csv.helpers import read_csv

RESPONSES = [
    [1000 + n, 20 + n, ["Agree", "Disagree"][n % 2], ["Web", ""][n % 3 > 0], "", 900 + n]
    for n in range(12)
]
RESPONSES[3][1] = ""
RESPONSES[5][5] = "Prefer not to say"
CODES = ["ResponseId", "Q1", "Q2", "Q3_1", "Q3_2", "Q4"]
QUESTIONS = ["Response ID", "How old\nare you?", "All good?", "Web?", "App?", "Income"]
ITEMS = ["", "Open-Ended Response", "Response", "Web", "App", "Open-Ended Response"]
HEADER_ROWS = {
    "qualtrics csv": [CODES, QUESTIONS, [f'{{"ImportId":"{code}"}}' for code in CODES]],
    "qualtrics sheet": [CODES, QUESTIONS],
    "surveymonkey": [["Respondent ID", "Age", "All good?", "You use", "", "Income"], ITEMS],
    "surveymonkey, translated": [["Nr", "Alter", "Alles gut?", "Sie nutzen", "", "Lohn"], ITEMS],
}


def format_csv(rows):
    buffer = StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "expected_names"),
    [
        ("1,2.5,a\n3,4.5,b\n", ["column_1", "column_2", "column_3"]),
        ("?,2.5,\n3,4.5,b\n5,1,c\n", ["column_1", "column_2", "column_3"]),
        ("country,2019,2020\nPeru,1.5,2\n", ["country", "2019", "2020"]),
        (",0,1\n0,1.5,2\n1,3,4\n", ["column_1", "0", "1"]),
        ("a,,c\n1,2,3\n4,5,6\n", ["a", "column_2", "c"]),
        ("a\n1\n2\n", ["a"]),
        ("Clinic visits,,\n1,2,3\n4,5,6\n", ["column_1", "column_2", "column_3"]),
        ("2024-01-01,a\n2024-01-02,b\n", ["column_1", "column_2"]),
        ("id,10,20,30,40\n1,5,3,2,4\n2,6,1,1,1\n", ["id", "10", "20", "30", "40"]),
        ('"a","b"\n"r1",1,2\n"r2",3,4\n', ["column_1", "a", "b"]),
        ("a,a,a_2\n1,2,3\n", ["a", "a_3", "a_2"]),
    ],
)
def test_detect_layout_distinguishes_header_from_data(content, expected_names):
    assert read_csv(content).frame.columns == expected_names


@pytest.mark.parametrize("header_rows", HEADER_ROWS.values(), ids=HEADER_ROWS)
def test_detect_layout_excludes_subheaders_from_data(header_rows):
    frame = read_csv(format_csv(header_rows + RESPONSES), missing=["Prefer not to say"]).frame
    assert frame.columns[:3] == header_rows[0][:3]
    assert frame.to_series(0).to_list() == list(range(1000, 1012))
    assert frame.to_series(5).null_count() == 1


def test_detect_layout_finds_subheader_above_text_columns():
    rows = [["Respondent ID", "Rate", ""], ["", "Staff", "Food"], *[[7, "Good", "Bad"]] * 3]
    expected_row = {"Respondent ID": 7, "Rate - Staff": "Good", "Rate - Food": "Bad"}
    assert read_csv(format_csv(rows)).frame.to_dicts() == [expected_row] * 3


def test_detect_layout_keeps_first_record_with_na_values():
    rows = [["age", "pay", "town"], ["refused", "declined", "Ulm"], *[[30, 900, "Ulm"]] * 5]
    assert read_csv(format_csv(rows), missing=["refused", "declined"]).frame.height == 6


def test_subheader_identifies_free_text_column():
    header_rows = [["age", "pay", "Q1", "Q2"], ["Age", "Pay", "Any other comments?", "Your town"]]
    rows = [[n, 900 + n, f"fine {'!' * n}", "U" + "l" * n] for n in range(12)]
    assert read_csv(format_csv(header_rows + rows)).non_data_columns == ("Q1",)


def test_run_job_preserves_subheaders_and_blank_checkboxes(tmp_path):
    header_rows = HEADER_ROWS["surveymonkey"]
    (tmp_path / "in.csv").write_text(format_csv(header_rows + RESPONSES))
    (tmp_path / "job.yaml").write_text(
        "input: {path: in.csv, missing: [Prefer not to say]}\noutput: out.csv\nstrategy: median"
    )
    imf.run_job(tmp_path / "job.yaml")
    expected_rows = [row.copy() for row in RESPONSES]
    expected_rows[3][1] = 26
    expected_rows[5][5] = 906
    assert (tmp_path / "out.csv").read_text() == format_csv(header_rows + expected_rows)

import pytest
from polars.testing import assert_frame_equal

from imputeflow.errors import DataError
from tests.storage.csv.helpers import CLEAN_CSV, CLEAN_FRAME, read_csv


def test_skip_footer_drops_or_keeps_totals_row():
    content = CLEAN_CSV + "Total,1205.75,10\n"
    assert_frame_equal(read_csv(content, skip_footer=1).frame, CLEAN_FRAME)
    assert read_csv(content, skip_footer=0).frame["city"][-1] == "Total"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n10\n\n30\n", [10, None, 30]),
        ("x\r\n\r\n10\r\n30\r\n\r\n \r\n\x1a", [None, 10, 30]),
        ('x\n10\n""\n30\n""\n', [10, None, 30, None]),
        ("x\n\n10\n\n30\n\n", [10, 30]),
        ("x,y\n10,1\n\n30,2\n", [10, 30]),
    ],
)
def test_blank_line_is_missing_value_only_in_single_column(content, expected):
    assert read_csv(content).frame["x"].to_list() == expected


@pytest.mark.parametrize(
    "first_rows", ["1,2,\n" * 200, "1,2,3\n1,2\n" * 2], ids=["empty column", "repeated"]
)
def test_short_row_is_padded_if_file_omits_trailing_fields(first_rows):
    assert read_csv(f"a,b,c\n{first_rows}4,5\n").frame.row(-1) == (4, 5, None)


def test_single_short_row_is_rejected_without_suggesting_skip_footer():
    with pytest.raises(DataError, match=r"csv:3: .*--pad-rows") as error:
        read_csv("a,b,c\n1,2,3\n4,5\n6,7,8\n")
    assert "--skip-footer" not in str(error.value)

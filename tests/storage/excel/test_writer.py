import zipfile
from datetime import UTC, date, datetime, time, timedelta
from io import BytesIO

import polars as pl
import pytest

from imputeflow.config.file_options import WriteOptions
from imputeflow.errors import ConfigError, DataError
from imputeflow.storage.excel.writer import MAX_SHEET_ROWS, ExcelWriter
from tests.storage.excel.helpers import build_workbook, load_active_sheet, read_workbook


def write_workbook(frame, batch=None, row_indices=None, **options):
    stream = BytesIO()
    writer = ExcelWriter(stream, "out.xlsx", WriteOptions(**options))
    writer.write(frame, batch, row_indices)
    writer.close()
    return stream.getvalue()


def test_writer_never_writes_formulas_or_links():
    texts = ["=1+1", "+1", "@SUM(A1)", "{=A1}", "http://example.com", "<r><t>x</t></r>", "007"]
    content = write_workbook(pl.DataFrame({"=name": texts}))
    cells = [row[0] for row in load_active_sheet(content)]
    assert [(cell.value, cell.data_type) for cell in cells] == [
        (text, "s") for text in ["=name", *texts]
    ]
    assert b"<f>" not in zipfile.ZipFile(BytesIO(content)).read("xl/worksheets/sheet1.xml")


def test_writer_round_trips_every_value():
    frame = pl.DataFrame(
        {
            "float": [0.1 + 0.2, 1e-300, None],
            "large": [2**53 + 1, -5, None],
            "day": [date(1850, 1, 1), date(2024, 2, 29), None],
            "moment": [datetime(2024, 1, 1, 1, 2, 3, 4), datetime(2024, 1, 1, 12), None],
            "zoned": [datetime(2024, 1, 1, 6, tzinfo=UTC), None, None],
            "clock": [time(18), None, time(9, 30)],
            "text": ["a\nb", "é", "x"],
        }
    )
    assert read_workbook(write_workbook(frame)).frame.rows() == frame.rows()


def test_writer_and_reader_preserve_fractional_durations():
    durations = [timedelta(seconds=83.456), timedelta(hours=30), timedelta(microseconds=1)]
    frame = read_workbook(write_workbook(pl.DataFrame({"lap": durations, "id": [1, 2, 3]}))).frame
    assert frame["lap"].to_list() == ["0:01:23.456", "30:00:00", "0:00:00.000001"]


def test_writer_changes_only_imputed_cells():
    rows = [
        [" Rooms", "share"],
        [1, "12%"],
        ["3+", "n/a"],
        [None, None],
        ["3+", "-200%"],
        ["3+", "9%"],
    ]
    batch = read_workbook(build_workbook(Flats=rows))
    filled = batch.frame[[0, 1, 2]].with_columns(pl.col("share").replace(-200, 10))
    sheet = load_active_sheet(write_workbook(filled, batch, [0, 1, 2]))
    assert sheet.title == "Flats"
    assert [list(row) for row in sheet.values] == [*rows[:3], ["3+", 10]]


def test_writer_rejects_data_beyond_excel_limits():
    with pytest.raises(DataError, match="Row 2 of 'a' has 40,000 characters"):
        write_workbook(pl.DataFrame({"a": ["x" * 40_000]}))
    with pytest.raises(DataError, match="Row 2 of 'a' has 40,000 characters"):
        write_workbook(pl.DataFrame({"a": ["\N{GRINNING FACE}" * 20_000]}))
    with pytest.raises(DataError, match="at most 1,048,576 rows"):
        write_workbook(pl.DataFrame({"a": range(MAX_SHEET_ROWS)}))
    with pytest.raises(ConfigError, match="not a valid sheet name"):
        write_workbook(pl.DataFrame({"a": [1]}), sheet="a/b")

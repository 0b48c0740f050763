"""Reading and writing JSON Lines."""

import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pytest

import imputeflow as imf
from imputeflow.errors import DataError
from imputeflow.storage import json_lines
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.source_batch import ColumnHints
from tests.storage.round_trip import copy_table, open_table, read_table


@pytest.fixture(params=[1, 1 << 20], ids=["line by line", "at once"])
def write_json_lines(request, tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_CHUNK_BYTES", request.param)

    def write_lines(*texts):
        (tmp_path / "in.jsonl").write_bytes("\r\n".join(texts).encode())
        return tmp_path / "in.jsonl"

    return write_lines


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["null", "null", "1", "2.5"], [None, None, 1.0, 2.5]),
        (["1", '"NA"', '""', "9007199254740993"], [1, None, None, 2**53 + 1]),
        (["1.5", '"2"', '"n/a"'], [1.5, 2.0, None]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["9007199254740993", "0.5"], [Decimal(2**53 + 1), Decimal("0.5")]),
        (["true", '"?"', "false"], [True, None, False]),
        (['"NA"', '"007"', '"None"'], ["NA", "007", "None"]),
        (['"2024-01-31"', '""'], [date(2024, 1, 31), None]),
        (['"01/02/2024"', '"31/01/2024"'], [date(2024, 2, 1), date(2024, 1, 31)]),
        (['"01/02/2024"'], ["01/02/2024"]),
        (['"2024-01-31 10:00"', '"2024-02-01"'], [datetime(2024, 1, 31, 10), datetime(2024, 2, 1)]),
        (['"2024-01-31T10:00:00.123456789"'], ["2024-01-31T10:00:00.123456789"]),
        (['"1.50"', '"2"', '""'], [1.5, 2.0, None]),
        (['"10115"', '"80331"'], ["10115", "80331"]),
        (['"2024-01-31"', '"soon"'], ["2024-01-31", "soon"]),
        (['"2024-01-31T10:00:00+02:00"'], [datetime(2024, 1, 31, 8, tzinfo=UTC)]),
        (['{"at":"2024-01-31"}', "null"], [{"at": "2024-01-31"}, None]),
    ],
)
def test_json_column_type_is_inferred_losslessly(write_json_lines, texts, values):
    column = read_table(write_json_lines(*(f'{{"x":{text}}}' for text in texts)))["x"]
    assert [(value, type(value)) for value in column] == [(value, type(value)) for value in values]


def test_json_reader_accepts_bom_nan_blank_lines_and_absent_keys(write_json_lines):
    path = write_json_lines('\ufeff{"a": NaN}', "", '{"b": "ä", "a": 1.5}', "{}", '{"a": "NA"}', "")
    diagnostics = ReaderDiagnostics()
    frame = read_table(path, diagnostics=diagnostics).fill_nan(None)
    assert frame.rows() == [(None, None), (1.5, "ä"), (None, None), (None, None)]
    assert "'NA' (1 in 'a')" in diagnostics[0]


def test_json_writer_preserves_date_format(write_json_lines, tmp_path):
    texts = ['{"t":"2024-01-31T10:00:00+02:00","d":"2024-01-31"}', '{"t":null,"d":null}']
    copy_table(write_json_lines(*texts), tmp_path / "out.jsonl.gz", {"d": date(2024, 2, 1)})
    written = gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).decode()
    assert written.splitlines() == [texts[0], '{"t":null,"d":"2024-02-01"}']


def test_json_writer_keeps_quoted_numbers_quoted(write_json_lines, tmp_path):
    path = write_json_lines('{"x":"1.50"}', '{"x":""}')
    copy_table(path, tmp_path / "out.jsonl", {"x": 2.25})
    assert (tmp_path / "out.jsonl").read_text().split() == ['{"x":"1.50"}', '{"x":"2.25"}']
    assert (
        read_table(write_json_lines('{"x":"7"}'), hints={"x": ColumnHints("integer")}).item() == 7
    )


def test_json_reader_does_not_guess_ambiguous_dates(write_json_lines):
    path, diagnostics = write_json_lines('{"d":"01/02/2024"}'), ReaderDiagnostics()
    with open_table(path, diagnostics=diagnostics) as source:
        assert source.non_data_columns == ("d",)
    assert "date_format" in diagnostics[0]
    with pytest.raises(DataError, match="date_format"):
        read_table(path, hints={"d": ColumnHints(is_sort_key=True)})
    assert read_table({"path": path, "date_format": "%m/%d/%Y"}).item() == date(2024, 1, 2)


def test_json_reader_names_text_in_numeric_column(write_json_lines):
    path = write_json_lines('{"x":1}', '{"x":2}', '{"x":"many"}')
    with pytest.raises(DataError, match=r"'x' .* row 3 holds 'many'"):
        read_table(path, hints={"x": ColumnHints("number")})
    assert read_table({"path": path, "missing": ["many"]})["x"].to_list() == [1, 2, None]
    assert read_table(path, hints={"x": ColumnHints("text")})["x"].to_list() == [
        "1",
        "2",
        "many",
    ]


@pytest.mark.parametrize(
    "invalid_line", ['{"x":', "[1]", '{"x":1,"x":2}', "[" * 100_000, '{"x":' * 100_000]
)
def test_json_reader_names_line_that_is_not_an_object(write_json_lines, invalid_line):
    with pytest.raises(DataError, match=r"in\.jsonl:2: "):
        read_table(write_json_lines('{"x":1}', invalid_line))


def test_json_reader_accepts_array_and_rejects_column_oriented_layout(tmp_path):
    frame = pd.DataFrame({"a": [1.5, None], "b": ["x", "y"]})
    frame.to_json(path := tmp_path / "t.json", orient="records", indent=2)
    assert read_table(path).rows() == [(1.5, "x"), (None, "y")]
    frame.to_json(path)
    with pytest.raises(DataError, match='orient="records"'):
        read_table(path)


@pytest.mark.parametrize("template", ['{{"k{}": 1}}', '{{"attributes": {{"k{}": 1}}}}'])
def test_read_json_chunks_rejects_too_many_keys_before_parsing(tmp_path, monkeypatch, template):
    (tmp_path / "in.jsonl").write_text("\n".join(map(template.format, range(10_001))))
    monkeypatch.setattr(json_lines, "_parse_with_arrow", lambda _: pytest.fail("allocates 1 GB"))
    with pytest.raises(DataError, match="over 10,000 columns or nested keys"):
        read_table(tmp_path / "in.jsonl")


def test_read_json_chunks_does_not_count_keys_within_strings(tmp_path):
    lines = (f'{{"payload": "{{\\"k{index}\\": 1}}"}}' for index in range(10_001))
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    assert read_table(tmp_path / "in.jsonl").shape == (10_001, 1)


def test_run_job_preserves_type_of_each_cell_in_mixed_column(write_json_lines, tmp_path, caplog):
    codes = [428, "V45", 2.5, "007", None, True, 'a "b"']
    lines = [
        json.dumps({"c\u00f3de": code, "x": index or None}) for index, code in enumerate(codes)
    ]
    config = {"name": "mixed", "input": str(write_json_lines(*lines)), "output": "out.jsonl"}
    (tmp_path / "job.yaml").write_text(json.dumps(config | {"strategy": "median"}))
    imf.run_job(tmp_path / "job.yaml")
    assert "types are mixed: row 2 holds" in caplog.text
    records = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [repr(record["c\u00f3de"]) for record in records] == list(map(repr, codes))
    assert records[0]["x"] in (3, 4)

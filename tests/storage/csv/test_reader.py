import re

import pytest
from polars.testing import assert_frame_equal

from imputeflow.config.file_options import ReadOptions
from imputeflow.errors import DataError, TransientError, redact_data, reveal_data
from imputeflow.storage.csv.reader import CsvReader
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.inference.na_values import warn_about_likely_sentinels
from imputeflow.storage.source_batch import ByteSource
from tests.storage.csv.helpers import CLEAN_CSV, CLEAN_FRAME, make_column_csv, open_csv, read_csv

GERMAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "cp1252": CLEAN_CSV.encode("cp1252"),
    "utf-16 with tabs": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN_CSV.replace("\n", "\r\n"),
    "classic mac os": CLEAN_CSV.replace("\n", "\r"),
    "no final line terminator": CLEAN_CSV.rstrip(),
    "decimal comma": GERMAN_CSV,
    "thousands points": GERMAN_CSV.replace("1200", "1.200"),
    "thousands commas": CLEAN_CSV.replace("1200.25", '"1,200.25"'),
    "combined variations": f"Wohnungen;;\r\n;;\r\n{GERMAN_CSV};;\n".encode("cp1252"),
    "titles": f"Flats, by city\nExported,2026-01-01\n\n{CLEAN_CSV}",
    "sep line": f"sep=;\n{GERMAN_CSV}",
    "blank lines": "\n" + CLEAN_CSV.replace("\n", "\n\n") + "   \n,,\n",
    "empty columns": CLEAN_CSV.replace("\n", ",,\n"),
    "separator after rows only": CLEAN_CSV.replace("\n", ",\n").replace("rooms,", "rooms"),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "all quoted": "".join(
        '"' + line.replace(",", '","') + '"\n' for line in CLEAN_CSV.splitlines()
    ),
    "na values": "city,size,rooms\nKöln,1.5,2\nBonn,#DIV/0!,3\nN/A,1200.25,-\nKöln,4,5\n",
    "doubled carriage returns": CLEAN_CSV.replace("\n", "\r\r\n"),
    "spaces around quotes": CLEAN_CSV.replace("Bonn,", ' "Bonn" ,'),
    "every column of a sheet": CLEAN_CSV.replace("\n", "," * 16_381 + "\n"),
    "comments": f"# by x, on y, at z, for w\n# more\n{CLEAN_CSV}",
    "more comments than sampled lines": "# by x on y\n#\n" * 100 + CLEAN_CSV,
    "group names": f"place,flat,flat\n{CLEAN_CSV}",
    "units": CLEAN_CSV.replace("rooms\n", "rooms\n,m²,count\n"),
    "dashes for units": CLEAN_CSV.replace("rooms\n", "rooms\n,-,-\n"),
    "footnotes": CLEAN_CSV + "\n* not final\nSource: the city,,\n",
    "code fence": f"```csv\n{CLEAN_CSV}```\n",
    "end-of-file character": CLEAN_CSV + "\x1a",
}


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_reader_parses_file_variants_identically(content):
    assert_frame_equal(read_csv(content).frame, CLEAN_FRAME)


@pytest.mark.parametrize(
    ("content", "expected_rows"),
    [
        ("unit,geo\t2020\nYR,AA\t80.1\nYR,BB\t\n", [("YR,AA", 80.1), ("YR,BB", None)]),
        ("size, m;name\n2;Smith, J\n;Lee, K\n", [(2, "Smith, J"), (None, "Lee, K")]),
        ("tags,more\nc|d|e,c|d|e\na|b,a|b|c\n", [("c|d|e", "c|d|e"), ("a|b", "a|b|c")]),
        ("1,2,a;b\n3,4,c;d\n", [(1, 2, "a;b"), (3, 4, "c;d")]),
        ("1,5;2,5\n3,5;4,5\n", [(1.5, 2.5), (3.5, 4.5)]),
        ("a a,b b,c\n1 ,2 ,3\n4 ,5 ,6\n", [(1, 2, 3), (4, 5, 6)]),
        ("name   age\nAnn     31\nRobert  40\n", [("Ann", 31), ("Robert", 40)]),
        ("Ozone report\n\nppb\n41\n36\n12\n", [(41,), (36,), (12,)]),
        ("<DATE>,<OPEN>\n1,2\n", [(1, 2)]),
        ("a b\n1 2\n3 NA\n4 5\n", [(1, 2), (3, None), (4, 5)]),
        (
            '18.0   4\t"a  b"\n?     12\t"c"\n9.5   3\t"d"\n',
            [(18, 4, "a  b"), (None, 12, "c"), (9.5, 3, "d")],
        ),
        ("\ufeff   x    y \r\n 1.5   20 \r\n10.5    3 \r\n", [(1.5, 20), (10.5, 3)]),
        ("1 200\t5\n3 400\t6\n", [(1200, 5), (3400, 6)]),
        ("amount\n1 200\n3 400\n", [(1200,), (3400,)]),
    ],
)
def test_reader_detects_separator(content, expected_rows):
    assert read_csv(content).frame.rows() == expected_rows


def test_reader_prefers_tab_in_tsv_file():
    content = "Life expectancy\nunit,sex,geo\t2020\n" + "YR,F,AA\t80.1\n" * 5
    assert read_csv(content, name="data.tsv.gz").frame.columns == ["unit,sex,geo", "2020"]
    assert read_csv("a,b\n1,2\n", name="data.tsv").frame.columns == ["a", "b"]


def test_reader_options_override_detection():
    content = "a:b\n1.234:č\n".encode("cp1250")
    options = {"separator": ":", "encoding": "cp1250", "decimal": ","}
    assert read_csv(content, **options, skip_lines=1, header=False).frame.rows() == [(1234, "č")]
    assert read_csv("a b c\n1  3\n4  6\n", separator=" ").frame.row(0) == (1, None, 3)
    assert read_csv("5,9\n1,2\n", header=True).frame.columns == ["5", "9"]
    assert read_csv("a,b\n1,2\n3\n", pad_rows=True).frame.rows() == [(1, 2), (3, None)]


def test_reader_combines_files_with_different_dialects_and_column_orders():
    reader = open_csv(["id,x\n1,2\n2,\n", "id,x\n", "", "X;ID;\n0,5;003;\n"])
    assert reader.read_all().frame.rows() == [("1", 2.0), ("2", None), ("003", 0.5)]
    assert reader.part_row_counts == [2, 1]
    assert reader.part_file_indices == [0, 3]


def test_reader_rejects_file_modified_between_passes(set_block_bytes, tmp_path):
    set_block_bytes(100)
    path = tmp_path / "data.csv"
    path.write_text("a,b\n1,2\n")
    byte_source = ByteSource("data.csv", lambda: path.open("rb"))
    reader = CsvReader([byte_source], ReadOptions(), lambda names: {}, ReaderDiagnostics())
    path.write_text("a,b\nx,2\n")
    with pytest.raises(TransientError, match="changed while it was being read"):
        reader.read_all()


@pytest.mark.parametrize(
    ("content", "expected_warning"),
    [
        ('a,b\n"1,234",x\n950,y\n', "1,234 were read as 1234"),
        (make_column_csv("Aa", "aa"), "were read as different labels"),
        (make_column_csv("mW", *["MW"] * 50), "'MW', 'mW', which were read as different"),
        (
            make_column_csv("York", "York", "YORK"),
            "respell 'YORK' as 'York' .cells: 1.*--merge-labels",
        ),
        (make_column_csv("DE", "NA"), "'NA' was read as a label"),
        (
            make_column_csv("2024-01-31", "2024-02-01", "31/01/24"),
            "csv:4: 'x' holds dates .* '31/01/24'",
        ),
        (CLEAN_CSV + "\nSource: the city\n", "Line 7 .* taken for notes"),
        (make_column_csv(-999, 4, 5), "--missing -999"),
        (
            make_column_csv("1.5", "2.5 p"),
            "In 'x', a number with a flag",
        ),
        ("a,b,c\n1,2,3\n4,5\n6,7\n", "Some rows have fewer fields"),
        ("3,about 1,9,2,7\n" + "1,2,3,4,5\n" * 3, "csv:1: 'column_2' holds numbers"),
        (CLEAN_CSV.replace("Bonn,,3", ",,"), "were dropped: 1"),
        ("x\n1\n2\n\n", "were dropped: 1"),
    ],
)
def test_reader_logs_and_records_uncertain_assumptions(caplog, content, expected_warning):
    diagnostics = ReaderDiagnostics()
    warn_about_likely_sentinels(read_csv(content, diagnostics=diagnostics).frame, diagnostics)
    (note,) = (note for note in diagnostics if re.search(expected_warning, reveal_data(note)))
    assert redact_data(note) in caplog.messages


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN_CSV + "Ulm,1,2,3\n", "csv:6: line 1 has 3 fields, this one 4"),
        (CLEAN_CSV + "Ulm,1,2\n" * 200 + "Ulm,1,2,3,4,5\n", "csv:206: .* this one 6"),
        (CLEAN_CSV + '"Ulm, Donau",1', "csv:6: .* this one 2"),
        (CLEAN_CSV + '"Ulm,1,2\n', "csv:6: the quotes"),
        (CLEAN_CSV + "Total,1205.75,10\n", "csv:6 looks like a row of totals"),
        ("^a$,b\n1,2\n", "treats as a regex"),
        ("a b\nx 2\n", "--separator space"),
        ("a  b  c\n1  2  3\n4     6\n7  8  9\n1  2  3\n1  2  3\n", "csv:3: line 1 has 3 fields"),
        ("<html><head><title>404</title></head>\n<body>Not Found</body></html>", "holds HTML"),
        ("\n<!DOCTYPE html>\n<p>Sorry, try again", "holds HTML"),
        ("<Error><Code>AccessDenied</Code>\n</Error>", "holds HTML, XML"),
        ('{"error": "denied",\n"status": 403}', "holds HTML, XML or JSON"),
        ('"a,b"\n"1,2"\n', "remove the quotes around its lines"),
        ("x\n1,5\n2,5\n3,25\n", "csv:2: line 1 has 1 fields"),
        (make_column_csv("1,234", "950"), "csv:2: .* decimal or a thousands separator.*--decimal"),
        ("a,b\n" + "".join(f"{900 + n},x\n1.0{n + 10},y\n" for n in range(20)), "--decimal"),
        (CLEAN_CSV.encode("utf-16-le").replace(b"\xf6", b"o"), "--encoding utf-16-le"),
        (",".join(map("c{}".format, range(200_000))) + "\n1\n", "more than 10,000 columns"),
        ("a,b\n", "no rows of data"),
        ("", "is empty"),
        (b"a,b\n\x81\x8d,1\n\x90", "is not UTF-8, UTF-16 or cp1252"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_reader_error_names_location_and_cause(content, message):
    with pytest.raises(DataError, match=message):
        read_csv(content)

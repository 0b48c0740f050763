from datetime import date, datetime, time
from io import BytesIO

import polars as pl
import pytest

from imputeflow.config.file_options import WriteOptions
from imputeflow.errors import DataError
from imputeflow.storage.csv.writer import CsvWriter
from tests.storage.csv.helpers import open_csv, read_csv


def write_csv(frame, batch, row_indices=None, name="out.csv", **options):
    stream = BytesIO()
    CsvWriter(stream, name, WriteOptions(**options)).write(frame, batch, row_indices)
    return stream.getvalue()


def fill_csv(content, **fills):
    """Read `content`, fill the named columns with constants, and return the output bytes."""
    batch = read_csv(content)
    filled = batch.frame.with_columns(
        pl.col(name).fill_null(pl.lit(value, batch.frame[name].dtype))
        for name, value in fills.items()
    )
    return write_csv(filled, batch)


@pytest.mark.parametrize(
    ("template", "fill", "expected_text"),
    [
        (
            "id,x,big,note\n007,1.50,9007199254740993,NA\n008,{},1e3, a \n009,3,,\n",
            7 / 3,
            "2.33333",
        ),
        ("x;y\r\n1,5;ä\r\n{};b\r\n3;c\r\n", 2.25, "2,25"),
        ('"x","y"\n1,"a"\n{},"b, ""c"""\n', 2, "2"),
        ('x,y\n"a,b","two\nlines"\n{},c\n', "a,b", '"a,b"'),
        ('x,y\n1,5" nail\n{},c\n', 1, "1"),
        ('x\ty\n1\t"Big" Joe\n{}\tc\n', 1, "1"),
        ('"x","y"\n1,"a"\n{},NA\n', 1, "1"),
        (" x ,X,X\n1,Male,2\n{},male ,3\n", 1, "1"),
        ("x,y\n[kg],[m]\n1,2\n{},3\n", 1, "1"),
        ("x;y\n18.00.00;a\n{};b\n", time(9), "09.00.00"),
        ("x,y\n$1.50,a\n{},b\n-$9.00,c\n", -2.4999, "-$2.50"),
        ("x,y\n" + "1.0,a\n4.0,a\n" * 10 + "{},b\n", 2, "2.0"),
        ("x;y\n" + "1,0;a\n4,0;a\n" * 10 + "{};b\n", 2, "2,0"),
        ("x,y\nTRUE,a\n{},b\n", False, "FALSE"),
        ("x,y\n31.01.2024,a\n{},b\n", date(2024, 2, 1), "01.02.2024"),
        ("x,y\n10.5%,a\n{},b\n", 10.5, "10.5%"),
        ("x,y\n1234567.25,a\n{},b\n9234567.75,c\n", 2345678.123456, "2345678.12"),
        ("x,y\n0.1,a\n{},b\n0.9,c\n", 0.99999999, "0.99999999"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_writer_changes_only_imputed_cells(template, fill, expected_text, encoding):
    content = template.format("N/A").encode(encoding)
    assert fill_csv(content, x=fill) == template.format(expected_text).encode(encoding)


def test_writer_omits_header_if_source_has_none():
    assert fill_csv(b"1,2\n?,4\n5,?\n", column_1=3) == b"1,2\n3,4\n5,?\n"


def test_writer_rejects_unencodable_fill():
    with pytest.raises(DataError, match=r"'č' cannot be written .* in cp1252"):
        fill_csv("x,y\nä,1\n,2\n".encode("cp1252"), x="č")


def test_writer_takes_dialect_from_options_or_extension():
    batch = open_csv("x\ty\na,b\t1.5\n", name="in.tsv.gz").read_all()
    assert write_csv(batch.frame, batch) == b'x,y\n"a,b",1.5\n'
    assert write_csv(batch.frame, batch, separator=";", decimal=",") == b"x;y\na,b;1,5\n"
    assert write_csv(batch.frame, None, name="out.tsv", header=False) == b"a,b\t1.5\n"


def test_writer_preserves_text_of_row_subsets():
    batch = read_csv("id,x\n01,1.50\n02,NA\n03, 2e1\n04,?\n")
    retained_frame = batch.frame[[0, 2, 3]].fill_null(3.0)
    assert write_csv(retained_frame, batch, [0, 2, 3]) == b"id,x\n01,1.50\n03, 2e1\n04,3.0\n"
    assert write_csv(batch.frame[[1]], batch, [1]) == b"id,x\n02,NA\n"
    assert write_csv(batch.frame.clear(), batch, []) == b"id,x\n"


def test_writer_rewrites_replaced_sentinels():
    batch = read_csv("a;b\n-200,0;1\n2,50;-200\n")
    filled = pl.DataFrame({"a": [2.25, 2.5], "b": [1, None], "a_low": [0.5, None]})
    assert write_csv(filled, batch) == b"a;b;a_low\n2,25;1;0,5\n2,50;;\n"


def test_writer_emits_configured_names_only_for_header_or_on_request():
    without_header = read_csv("1,2\n3,4\n", names="a,b")
    with_header = read_csv("x,y\n3,4\n", names="a,b")
    assert write_csv(without_header.frame, without_header) == b"1,2\n3,4\n"
    assert write_csv(without_header.frame, without_header, header=True) == b"a,b\n1,2\n3,4\n"
    assert write_csv(with_header.frame, with_header) == b"a,b\n3,4\n"


def test_writer_uses_full_precision_without_csv_source():
    frame = pl.DataFrame({"x": [0.1 + 0.2], "at": [datetime(2024, 1, 2, 3)], "a,b": [""]})
    assert write_csv(frame, None) == b'x,at,"a,b"\n0.30000000000000004,2024-01-02 03:00:00,""\n'
    with pytest.raises(DataError, match="CSV cannot store column 'tags'"):
        write_csv(pl.DataFrame({"tags": [[1]]}), None)

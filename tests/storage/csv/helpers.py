"""Helpers that read CSV content from memory."""

from functools import partial
from io import BytesIO

import polars as pl

from imputeflow.config.file_options import ReadOptions
from imputeflow.storage.csv.reader import CsvReader
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.source_batch import ByteSource, ColumnHints

CLEAN_CSV = "city,size,rooms\nKöln,1.5,2\nBonn,,3\n,1200.25,\nKöln,4,5\n"
CLEAN_FRAME = pl.DataFrame(
    {
        "city": ["Köln", "Bonn", None, "Köln"],
        "size": [1.5, None, 1200.25, 4.0],
        "rooms": [2, 3, None, 5],
    }
)


def make_column_csv(*cells):
    """Return CSV text with `cells` in column x. A second column prevents blank rows."""
    return "x;row\n" + "".join(f"{cell};r\n" for cell in cells)


def open_csv(
    contents, hints_provider=lambda names: {}, name="data.csv", diagnostics=None, **options
):
    """Return a `CsvReader` for the text or bytes of one file, or for a list of them."""
    byte_sources = [
        ByteSource(
            name, partial(BytesIO, content if isinstance(content, bytes) else content.encode())
        )
        for content in (contents if isinstance(contents, list) else [contents])
    ]
    diagnostics = ReaderDiagnostics() if diagnostics is None else diagnostics
    return CsvReader(byte_sources, ReadOptions(**options), hints_provider, diagnostics)


def read_csv(content, hints=None, **options):
    """Read a file as one batch, with the same `hints` for every column."""
    return open_csv(
        content, lambda names: dict.fromkeys(names, hints or ColumnHints()), **options
    ).read_all()

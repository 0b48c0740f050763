"""Helpers that build and read workbooks in memory."""

from io import BytesIO

import pytest

from imputeflow.config.file_options import ReadOptions
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.excel.reader import read_excel
from imputeflow.storage.source_batch import ByteSource

openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("python_calamine")
pytest.importorskip("xlsxwriter")


def build_workbook(edit_workbook=None, **rows_by_sheet):
    """Return the bytes of an .xlsx file, after passing the openpyxl object to `edit_workbook`."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if edit_workbook:
        edit_workbook(workbook)
    stream = BytesIO()
    workbook.save(stream)
    return stream.getvalue()


def read_workbook(content, **options):
    byte_source = ByteSource("book.xlsx", lambda: BytesIO(content))
    return read_excel(byte_source, ReadOptions(**options), lambda names: {}, ReaderDiagnostics())


def load_active_sheet(content):
    return openpyxl.load_workbook(BytesIO(content)).active

"""Write a table as one sheet of an .xlsx workbook. Text is never written as a formula or link."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import isfinite
from typing import TYPE_CHECKING, BinaryIO

import polars as pl

from imputeflow.config.file_options import WriteOptions
from imputeflow.errors import ConfigError, DataError
from imputeflow.frames.scalar_conversion import MAX_EXACT_INTEGER
from imputeflow.storage.commit.staging import create_temporary_directory
from imputeflow.storage.excel.reader import ExcelBatch
from imputeflow.storage.optional_imports import import_optional_dependency
from imputeflow.storage.source_batch import (
    RowIndices,
    SourceBatch,
    find_changed_row_indices,
    take_rows,
)

if TYPE_CHECKING:
    from xlsxwriter.worksheet import Worksheet

MAX_SHEET_ROWS = 1_048_576
_MAX_SHEET_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
_TRUNCATED_STATUS = -2
"""What `Worksheet.write_string` returns for a text that exceeds the limit."""
_ROWS_PER_CHUNK = 10_000
# Column widths in characters. Excel displays a date that does not fit as #####.
_MIN_COLUMN_WIDTH = 11
_MIN_DATETIME_COLUMN_WIDTH = 19
_MAX_COLUMN_WIDTH = 40
# The serial numbers of earlier dates differ between spreadsheet programs.
_MIN_DATE = date(1900, 3, 1)
_SHEET_NAME_PATTERN = re.compile(r"(?!')[^\[\]:*?/\\]{1,31}(?<!')")
_TEMPORAL_FORMAT_CODES: dict[type, str] = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


class _FullPrecisionFloat(float):
    """Overrides XlsxWriter's 16-digit formatting, since a float64 round trip needs up to 17."""

    def __format__(self, format_spec: str) -> str:
        return repr(float(self))


class ExcelWriter:
    """Writes batches to one worksheet. `stream` receives the workbook on `close`."""

    def __init__(self, stream: BinaryIO, name: str, options: WriteOptions) -> None:
        self._xlsxwriter = import_optional_dependency("xlsxwriter", "excel")
        if options.sheet and not _SHEET_NAME_PATTERN.fullmatch(options.sheet):
            raise ConfigError(
                f"output.sheet: {options.sheet!r} is not a valid sheet name. Use up to 31 "
                "characters, and none of []:*?/\\."
            )
        self._file_name = name
        self._options = options
        self._exit_stack = ExitStack()
        temporary_directory = self._exit_stack.enter_context(create_temporary_directory())
        self._workbook = self._xlsxwriter.Workbook(
            stream,
            {"constant_memory": True, "tmpdir": str(temporary_directory), "use_zip64": True},
        )
        self._temporal_formats = {
            cell_type: self._workbook.add_format({"num_format": code})
            for cell_type, code in _TEMPORAL_FORMAT_CODES.items()
        }
        self._sheet: Worksheet = None
        self._next_row_index = 0

    def write(
        self,
        filled_frame: pl.DataFrame,
        source_batch: SourceBatch | None,
        row_indices: RowIndices = None,
    ) -> None:
        source = source_batch if isinstance(source_batch, ExcelBatch) else None
        if self._sheet is None:
            self._create_sheet(filled_frame.schema, source)
            self._write_header(filled_frame.columns, source)
        validate_sheet_size(
            self._next_row_index + len(filled_frame), filled_frame.width, self._file_name
        )
        if source is None:
            for chunk in filled_frame.iter_slices(_ROWS_PER_CHUNK):
                self._write_columns([column.to_list() for column in chunk], filled_frame.columns)
        else:
            self._write_columns(
                _merge_with_source_cells(filled_frame, source, row_indices), filled_frame.columns
            )

    def close(self) -> None:
        """Write the workbook to the stream and delete the temporary files."""
        with self._exit_stack:
            try:
                self._workbook.close()
            except self._xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None  # The underlying OSError.

    def _create_sheet(self, schema: pl.Schema, source: ExcelBatch | None) -> None:
        for name, dtype in schema.items():
            if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
                raise DataError(
                    f"A sheet cannot store column {name!r} of dtype {dtype}. Write Parquet."
                )
        sheet_name = self._options.sheet
        if not sheet_name and source and _SHEET_NAME_PATTERN.fullmatch(source.sheet_name):
            sheet_name = source.sheet_name
        self._sheet = self._workbook.add_worksheet(sheet_name or None)
        for index, (name, dtype) in enumerate(schema.items()):
            min_width = _MIN_DATETIME_COLUMN_WIDTH if dtype == pl.Datetime else _MIN_COLUMN_WIDTH
            width = min(max(len(name) + 2, min_width), _MAX_COLUMN_WIDTH)
            self._sheet.set_column(index, index, width)

    def _write_header(self, names: list[str], source: ExcelBatch | None) -> None:
        include_header = self._options.header
        if include_header is None:
            include_header = source is None or source.has_header
        if not include_header:
            return
        if source is None:
            self._write_row(names, names)
        else:
            indices = source.column_index_by_name
            header = source.header_row
            self._write_row(
                [header[indices[name]] if header and name in indices else name for name in names],
                names,
            )
            for subheader in source.subheader_rows:
                self._write_row(
                    [subheader[indices[name]] if name in indices else None for name in names], names
                )
        self._sheet.freeze_panes(self._next_row_index, 0)

    def _write_columns(self, columns: list[list[object]], names: list[str]) -> None:
        for cells in zip(*columns, strict=True):
            self._write_row(cells, names)

    def _write_row(self, cells: Sequence[object], names: list[str]) -> None:
        for column_index, cell in enumerate(cells):
            if cell is not None:
                self._write_cell(column_index, cell, names[column_index])
        self._next_row_index += 1

    def _write_cell(self, column_index: int, cell: object, column_name: str) -> None:
        """Write `cell` with its native Excel type if that is lossless, and otherwise as text."""
        sheet = self._sheet
        row_index = self._next_row_index
        if type(cell) is float and isfinite(cell):
            sheet.write_number(row_index, column_index, _FullPrecisionFloat(cell))
        elif type(cell) is int and abs(cell) <= MAX_EXACT_INTEGER:
            sheet.write_number(row_index, column_index, cell)
        elif type(cell) is bool:
            sheet.write_boolean(row_index, column_index, cell)
        elif type(cell) is Decimal and Decimal(repr(float(cell))) == cell:
            sheet.write_number(row_index, column_index, _FullPrecisionFloat(cell))
        elif type(cell) in _TEMPORAL_FORMAT_CODES and _is_lossless_temporal(cell):
            sheet.write_datetime(row_index, column_index, cell, self._temporal_formats[type(cell)])
        else:
            text = str(getattr(cell, "value", cell))  # `CellError.value` is a text such as #DIV/0!.
            if sheet.write_string(row_index, column_index, text) == _TRUNCATED_STATUS:
                # Excel counts UTF-16 code units, of which an emoji has two.
                length = len(text.encode("utf-16-le", "surrogatepass")) // 2
                raise DataError(
                    f"Row {row_index + 1:,} of {column_name!r} has {length:,} characters, but "
                    f"the limit for a cell of {self._file_name} is {_MAX_CELL_CHARACTERS:,}. "
                    "Write CSV or Parquet."
                )


def validate_sheet_size(row_count: int, column_count: int, name: str) -> None:
    """Raise `DataError` if a sheet of the workbook `name` cannot hold that many rows or columns."""
    if row_count > MAX_SHEET_ROWS or column_count > _MAX_SHEET_COLUMNS:
        raise DataError(
            f"The table is too large for {name}: a sheet has at most {MAX_SHEET_ROWS:,} rows and "
            f"{_MAX_SHEET_COLUMNS:,} columns. Write CSV or Parquet."
        )


def _merge_with_source_cells(
    filled_frame: pl.DataFrame, source: ExcelBatch, row_indices: RowIndices
) -> list[list[object]]:
    """Return the cells of each column: the original where unchanged, else the new value."""
    source_frame = take_rows(source.frame, row_indices)
    source_rows = source.data_rows
    if row_indices is not None:
        source_rows = [source_rows[index] for index in row_indices]
    columns = []
    for column in filled_frame:
        if column.name not in source_frame:
            columns.append(column.to_list())
            continue
        column_index = source.column_index_by_name[column.name]
        cells = [row[column_index] for row in source_rows]
        changed_indices = find_changed_row_indices(source_frame[column.name], column)
        new_values = column.gather(changed_indices).to_list()
        for index, value in zip(changed_indices, new_values, strict=True):
            cells[index] = value
        columns.append(cells)
    return columns


def _is_lossless_temporal(cell: object) -> bool:
    """Return whether Excel can store `cell`: no time zone, and millisecond resolution."""
    if isinstance(cell, timedelta):
        return cell.days >= 0 and not cell.microseconds % 1000
    if isinstance(cell, datetime | time) and (cell.tzinfo is not None or cell.microsecond % 1000):
        return False
    return not isinstance(cell, date) or cell.toordinal() >= _MIN_DATE.toordinal()

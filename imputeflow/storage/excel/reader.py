"""Read a worksheet as typed columns.

The sheet is rendered as CSV and parsed by `CsvReader`, so that both formats share one
implementation of layout detection, type inference and NA values.
"""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from io import BytesIO, StringIO

from imputeflow.config.file_options import ReadOptions
from imputeflow.frames.scalar_conversion import MAX_EXACT_INTEGER
from imputeflow.storage.csv.reader import CsvReader
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.excel.workbook import CellGrid, read_sheet
from imputeflow.storage.source_batch import ByteSource, ColumnHintsProvider, SourceBatch

# A number whose comma cannot be a thousands separator.
_DECIMAL_COMMA_PATTERN = re.compile(r"\W*(0,\d+|[\d.\s]+,(\d{1,2}|\d{4,}))\W*")


@dataclass(frozen=True)
class ExcelBatch(SourceBatch):
    """A whole sheet, with the information that `ExcelWriter` needs to preserve unchanged cells."""

    sheet_name: str
    data_rows: CellGrid
    """The original cells of each row of `frame`, after `merge_labels`."""
    column_index_by_name: dict[str, int]
    """Each column's index in the sheet's rows."""
    header_row: list[object] | None
    """None if there is no header, or if the `names` option replaces it."""
    subheader_rows: CellGrid
    has_header: bool
    text_date_formats: dict[str, str]

    @property
    def date_formats(self) -> dict[str, str]:
        return self.text_date_formats


def read_excel(
    byte_source: ByteSource,
    options: ReadOptions,
    hints_provider: ColumnHintsProvider,
    diagnostics: ReaderDiagnostics,
) -> ExcelBatch:
    """Read the sheet that `options.sheet` selects into memory, as one batch."""
    sheet_name, grid = read_sheet(byte_source, options.sheet, diagnostics)
    diagnostics.append(f"Read sheet {sheet_name!r}.")
    content = _render_csv(grid, options.decimal)
    csv_source = ByteSource(
        f"{byte_source.name}[{sheet_name}]", lambda: BytesIO(content), is_worksheet=True
    )
    csv_options = options.model_copy(
        update={"separator": ",", "encoding": "utf-8", "pad_rows": False}
    )
    csv_reader = CsvReader([csv_source], csv_options, hints_provider, diagnostics)
    batch = csv_reader.read_all()

    data_rows = [grid[row_number - 1] for row_number in csv_reader.worksheet_row_numbers]
    index_by_name = {name: index for index, name in enumerate(batch.first_file.column_names)}
    for name, parser in batch.column_parsers.items():
        if not parser.category_replacements:
            continue
        column_index = index_by_name[name]
        for row in data_rows:
            cell = row[column_index]
            if isinstance(cell, str):
                row[column_index] = parser.category_replacements.get(cell.strip(), cell)

    layout = batch.first_file.layout
    header = layout.header
    return ExcelBatch(
        frame=batch.frame,
        non_data_columns=batch.non_data_columns,
        sheet_name=sheet_name,
        data_rows=data_rows,
        column_index_by_name=index_by_name,
        header_row=grid[header.line_number - 1] if header and not options.names else None,
        subheader_rows=[grid[subheader.line_number - 1] for subheader in layout.subheaders],
        has_header=header is not None,
        text_date_formats=batch.date_formats,
    )


def _render_csv(grid: CellGrid, decimal_separator: str | None) -> bytes:
    decimal_separators = [
        decimal_separator or _detect_decimal_separator(column) for column in zip(*grid, strict=True)
    ]
    buffer = StringIO()
    csv.writer(buffer).writerows(map(_render_cell, row, decimal_separators) for row in grid)
    return buffer.getvalue().encode()


def _detect_decimal_separator(column: Iterable[object]) -> str:
    """Return the decimal separator of the text cells, for rendering the numeric cells with it."""
    texts = (cell for cell in column if type(cell) is str and "," in cell)
    return "," if any(map(_DECIMAL_COMMA_PATTERN.fullmatch, texts)) else "."


def _render_cell(cell: object, decimal_separator: str) -> object:
    """Convert `cell` to a value that `csv.writer` writes in a format that the reader parses."""
    if type(cell) is float:
        return _format_number(cell).replace(".", decimal_separator)
    if type(cell) is timedelta:
        sign = "-" if cell.days < 0 else ""
        # Excel's resolution is a millisecond. Finer digits are floating-point error.
        seconds, milliseconds = divmod(round(abs(cell) / timedelta(milliseconds=1)), 1000)
        fraction = f".{milliseconds:03}" if milliseconds else ""
        return f"{sign}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"
    return getattr(cell, "value", cell)  # `CellError.value` is a text such as #DIV/0!.


def _format_number(number: float) -> str:
    if number.is_integer() and abs(number) <= MAX_EXACT_INTEGER:
        return str(int(number))
    text = repr(number)
    # The point in 1.234 could be a thousands separator, but that in 1.2340 cannot.
    has_three_decimals = text[-4:-3] == "." and "e" not in text
    return f"{text}0" if has_three_decimals else text

"""Open a workbook with python-calamine, select the sheet with the table, and read its cells."""

import zlib
from io import BytesIO
from typing import TYPE_CHECKING, cast
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from imputeflow.errors import ConfigError, DataError, NoInputError, format_suggestion
from imputeflow.storage.diagnostics import ReaderDiagnostics, format_truncated_list
from imputeflow.storage.excel.xlsx_archive import XlsxArchive
from imputeflow.storage.optional_imports import import_optional_dependency
from imputeflow.storage.source_batch import ByteSource

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

CellGrid = list[list[object]]
"""Rows of cell values: str, float, bool, a `datetime` type, calamine's `CellError`, or None."""


def read_sheet(
    byte_source: ByteSource, requested_sheet: str | None, diagnostics: ReaderDiagnostics
) -> tuple[str, CellGrid]:
    """Return a sheet's name and its cells, starting at A1.

    `requested_sheet` is a name or a one-based number. None selects the first visible sheet with a
    table, and raises `DataError` if a later one is larger.
    """
    calamine = import_optional_dependency("python_calamine", "excel")
    with byte_source.open_stream() as stream:
        content = stream.read()
    if not content:
        raise NoInputError(f"{byte_source.name} is empty. Check the step that wrote it.")
    try:
        workbook = _WorkbookReader(content, byte_source.name)
        if requested_sheet:
            sheet = workbook.load_requested_sheet(requested_sheet)
        else:
            sheet = workbook.load_default_sheet(diagnostics)
        return sheet.name, workbook.read_cells(sheet, diagnostics)
    except calamine.PasswordError:
        raise DataError(
            f"{byte_source.name} is password-protected. Save a copy without a password."
        ) from None
    except (calamine.CalamineError, BadZipFile, KeyError, ParseError, zlib.error) as error:
        raise DataError(
            f"{byte_source.name} cannot be read as a workbook: {str(error).rstrip('.')}. Save it "
            "again or, if it is text, give it the extension .csv."
        ) from None


class _WorkbookReader:
    def __init__(self, content: bytes, file_name: str) -> None:
        self._calamine = import_optional_dependency("python_calamine", "excel")
        self._file_name = file_name
        self._archive = XlsxArchive(content, file_name)
        self._workbook: CalamineWorkbook = self._calamine.load_workbook(BytesIO(content))

    def load_requested_sheet(self, requested_sheet: str) -> "CalamineSheet":
        """Load a sheet by its case-insensitive name, or else by its one-based number."""
        names = self._workbook.sheet_names
        name_by_key = {str(number): name for number, name in enumerate(names, 1)}
        name_by_key |= {name.strip().casefold(): name for name in names}
        name = name_by_key.get(requested_sheet.strip().casefold())
        if name is None:
            raise ConfigError(
                f"{self._file_name} has no sheet {requested_sheet!r}. "
                f"{format_suggestion(requested_sheet, names)}"
            )
        return self._load_sheet(name)

    def load_default_sheet(self, diagnostics: ReaderDiagnostics) -> "CalamineSheet":
        """Load the first visible sheet with a table. Raise `DataError` if another is larger."""
        sheets = [
            self._load_sheet(metadata.name)
            for metadata in self._workbook.sheets_metadata
            if metadata.typ == self._calamine.SheetTypeEnum.WorkSheet
            and metadata.visible == self._calamine.SheetVisibleEnum.Visible
        ]
        # A cover page or a legend has one row or column, or a small fraction of the cells.
        min_cell_count = max((sheet.height * sheet.width for sheet in sheets), default=0) / 10
        sheets = [sheet for sheet in sheets if sheet.height * sheet.width > min_cell_count]
        candidates = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1] or sheets
        if not candidates:
            raise NoInputError(
                f"{self._file_name} has no sheet with data. Check the step that wrote it."
            )
        names = [sheet.name for sheet in candidates]
        cell_counts = [sheet.height * sheet.width for sheet in candidates]
        if max(cell_counts) > cell_counts[0]:
            raise DataError(
                f"{self._file_name} has tables in the sheets {format_truncated_list(names, 10)}. "
                "Choose one with --sheet (input.sheet)."
            )
        if len(candidates) > 1:
            diagnostics.add_warning(
                f"Only sheet {names[0]!r} was read, and not {format_truncated_list(names[1:])}. "
                "To choose another, pass --sheet (input.sheet)."
            )
        return candidates[0]

    def read_cells(self, sheet: "CalamineSheet", diagnostics: ReaderDiagnostics) -> CellGrid:
        """Return the cells, repeating a vertically merged value in each non-empty row."""
        self._archive.reject_uncalculated_formulas(sheet.name)
        grid = cast(
            CellGrid,
            sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True),
        )
        try:
            merged_ranges = sheet.merged_cell_ranges
        except (self._calamine.MergedCellsNotSupported, self._calamine.MergedCellsNotLoaded):
            merged_ranges = []
        for (top, left), (bottom, _) in merged_ranges:
            for row in grid[top + 1 : bottom + 1]:
                if left < len(row) and any(cell is not None for cell in row):
                    row[left] = grid[top][left]
                    diagnostics.append(
                        "Cells that are merged over several rows were read in each row."
                    )
        return grid

    def _load_sheet(self, name: str) -> "CalamineSheet":
        self._archive.validate_sheet_size(name)
        try:
            return self._workbook.get_sheet_by_name(name, load_merged_cells=True)
        except self._calamine.MergedCellsNotSupported:
            return self._workbook.get_sheet_by_name(name, load_merged_cells=False)

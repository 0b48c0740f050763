"""Check the raw XML of an .xlsx file for what python-calamine does not report."""

import re
import zlib
from contextlib import suppress
from io import BytesIO
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile, is_zipfile

from imputeflow.errors import ConfigError, DataError
from imputeflow.storage.diagnostics import format_truncated_list

_MAX_SHEET_CELLS = 50_000_000
_MAX_UNCOMPRESSED_BYTES = 2_000_000_000
_DIMENSION_SEARCH_BYTES = 4096
_WORKBOOK_PATH = "xl/workbook.xml"
_RELATIONSHIPS_PATH = "xl/_rels/workbook.xml.rels"
_UNCALCULATED_FORMULA_PATTERN = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)
# Both capture the column letters and the row number of a cell reference.
_NON_EMPTY_CELL_PATTERN = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)><[vif]')
_DIMENSION_END_PATTERN = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_CELL_CONTENT_PATTERN = re.compile(rb"<(?:\w+:)?(?:v|is|f)[ >]")
_FORMULA_PATTERN = re.compile(rb"<(?:\w+:)?f[ >/]")
_HYPERLINK_PATTERN = re.compile(rb"<(?:\w+:)?hyperlink ")
_CONTENT_BY_PATH_PREFIX = {
    "xl/charts/": "charts",
    "xl/comments": "comments",
    "xl/media/": "images",
    "xl/pivotTables/": "pivot tables",
    "xl/vbaProject": "macros",
}
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


class XlsxArchive:
    """The ZIP archive of a workbook. The sheet checks are skipped for formats other than .xlsx.

    The constructor raises `DataError` if the archive exceeds `_MAX_UNCOMPRESSED_BYTES`.
    """

    def __init__(self, content: bytes, file_name: str) -> None:
        self._file_name = file_name
        self._path_by_sheet: dict[str, str] = {}
        self._is_xls = content.startswith(_XLS_SIGNATURE)
        self._member_paths: list[str] = []
        if not is_zipfile(BytesIO(content)):
            return
        self._archive = ZipFile(BytesIO(content))
        if sum(member.file_size for member in self._archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
            raise DataError(
                f"{file_name} decompresses to more than {_MAX_UNCOMPRESSED_BYTES:,} bytes, which "
                "is the limit. Save the sheet as CSV."
            )
        self._member_paths = self._archive.namelist()
        if _WORKBOOK_PATH in self._member_paths:
            self._path_by_sheet = _read_sheet_paths(self._archive)

    def validate_sheet_size(self, sheet_name: str) -> None:
        """Raise `DataError` if the sheet's bounding box is too large.

        calamine allocates the whole box, which a single distant cell can make huge.
        """
        path = self._path_by_sheet.get(sheet_name)
        if path is None:
            return
        with self._archive.open(path) as stream:
            declared_ends = _DIMENSION_END_PATTERN.findall(stream.read(_DIMENSION_SEARCH_BYTES))
        if _compute_bounding_area(declared_ends) <= _MAX_SHEET_CELLS:
            return
        # The declared dimension includes cells that are formatted but empty.
        references = _NON_EMPTY_CELL_PATTERN.findall(self._archive.read(path))
        if _compute_bounding_area(references) > _MAX_SHEET_CELLS:
            raise DataError(
                f"Sheet {sheet_name!r} of {self._file_name} spans more than {_MAX_SHEET_CELLS:,} "
                "cells, which is the limit. Delete cells far from the table, or save it as CSV."
            )

    def reject_uncalculated_formulas(self, sheet_name: str) -> None:
        """Raise `DataError` for a formula without a cached result, which would read as missing.

        Libraries such as openpyxl write formulas without evaluating them.
        """
        path = self._path_by_sheet.get(sheet_name)
        xml = b"" if path is None else self._archive.read(path)
        if b"</f>" in xml and (match := _UNCALCULATED_FORMULA_PATTERN.search(xml)):
            raise DataError(
                f"Cell {match[1].decode()} in sheet {sheet_name!r} of {self._file_name} has a "
                "formula that was never calculated. Open the workbook in a spreadsheet program "
                "and save it."
            )

    def describe_non_table_content(self) -> list[str]:
        """Describe what the workbook holds besides the values and styles of one sheet."""
        if self._is_xls or (self._member_paths and not self._path_by_sheet):
            return ["a workbook that is encrypted or of another format"]
        descriptions = {
            description
            for prefix, description in _CONTENT_BY_PATH_PREFIX.items()
            if any(path.startswith(prefix) for path in self._member_paths)
        }
        non_empty_sheets = []
        for name, path in self._path_by_sheet.items():
            xml = self._archive.read(path)
            if _CELL_CONTENT_PATTERN.search(xml):
                non_empty_sheets.append(name)
            if _FORMULA_PATTERN.search(xml):
                descriptions.add("formulas")
            if _HYPERLINK_PATTERN.search(xml):
                descriptions.add("hyperlinks")
        if len(non_empty_sheets) > 1:
            descriptions.add(f"several sheets ({format_truncated_list(non_empty_sheets)})")
        return sorted(descriptions)


def validate_workbook_replaceable(content: bytes, name: str) -> None:
    """Raise `ConfigError` if the existing workbook holds more than `ExcelWriter` would write."""
    # A file that is corrupt or exceeds the size limit cannot be inspected, nor be an input.
    with suppress(BadZipFile, DataError, KeyError, ElementTree.ParseError, zlib.error):
        if descriptions := XlsxArchive(content, name).describe_non_table_content():
            raise ConfigError(
                f"{name} holds {', '.join(descriptions)}, which would be lost: the output replaces "
                "the whole workbook with one sheet of values. Choose another output path."
            )


def _read_sheet_paths(archive: ZipFile) -> dict[str, str]:
    """Return the archive member of each sheet name."""
    relationships = ElementTree.fromstring(archive.read(_RELATIONSHIPS_PATH))
    target_by_id = {element.get("Id"): element.get("Target", "") for element in relationships}
    path_by_sheet = {}
    for sheet in ElementTree.fromstring(archive.read(_WORKBOOK_PATH)).iterfind(".//{*}sheet"):
        relationship_id = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        target = target_by_id.get(relationship_id, "")
        path = target[1:] if target.startswith("/") else f"xl/{target}"
        path_by_sheet[sheet.get("name", "")] = path
    return path_by_sheet


def _compute_bounding_area(references: list[tuple[bytes, bytes]]) -> int:
    """Count the cells from A1 to the last column and row of the (letters, row) `references`."""
    last_column = max(
        (letters for letters, _ in references),
        key=lambda letters: (len(letters), letters),
        default=b"",
    )
    column_count = 0
    for letter in last_column:
        column_count = 26 * column_count + letter - ord("A") + 1
    return column_count * max((int(row_number) for _, row_number in references), default=0)

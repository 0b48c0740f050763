"""Heuristics that classify a file's first records as titles, header, subheaders or data.

Most compare a record with the numeric columns below it: text above numbers suggests a header or
units, and a number above numbers suggests data. Dates count as numeric here.
"""

import re
from itertools import zip_longest
from typing import NamedTuple

from imputeflow.frames.dates import NUMERIC_DATETIME_REGEX
from imputeflow.storage.csv.tokenizer import CsvRecord
from imputeflow.storage.inference.na_values import NON_TEXT_NA_VALUES
from imputeflow.storage.inference.number_formats import FLAG_REGEX

_NUMBER_PATTERN = re.compile(
    r"[-+(<>]?[$€£¥]?([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\)? ?[%€]?"
)
_PLAIN_NUMBER_PATTERN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_YEAR_PATTERN = re.compile(r"(18|19|20|21)[0-9]{2}")
_UNIT_PATTERN = re.compile(r"\(\D*\)|\[\D*\]|-+|[%$€£¥]|°[CF]?|[kmc]?[mg]")
# A comment, Excel's separator declaration, a Markdown code fence, or a phrase.
_TITLE_PATTERN = re.compile(r"^#|^sep=|^```|\S[ :]")
# Qualtrics and SurveyMonkey write these below the header.
_QUESTION_FIELD_PATTERN = re.compile(r'\{"ImportId":.*|(Open-Ended )?Response')
_SURVEYMONKEY_ID_NAMES = ("Respondent ID", "RespondentID")
_MAX_SUBHEADER_ROWS = 2
_MIN_HEADER_NAMED_FRACTION = 0.8
_DATA_ROW_NUMERIC_THRESHOLD = 0.75


class _NumericColumn(NamedTuple):
    """A mostly numeric column, split into the field under test and the values below it."""

    top_field: str
    values: tuple[str, ...]


def count_title_rows(records: list[CsvRecord], *, may_have_header: bool) -> int:
    """Count the title rows, which precede the first record with a value in every used column."""
    if len(records) > 2 and _is_question_row(records[0], records[1], records[2:]):
        return 0
    # The second half of the sample is assumed to be data.
    body = records[len(records) // 2 :]
    used_indices = [index for index, fields in enumerate(_transpose_records(body)) if any(fields)]
    median_width = sorted(len(record.raw_fields) for record in body)[len(body) // 2]
    for title_count, record in enumerate(records[:-1]):
        width = len(record.raw_fields)
        # A comment may contain separators, but rarely as many as a record.
        if record.stripped_fields[0].startswith("#") and width != median_width:
            continue
        rows_below = records[title_count + 1 :]
        # With one column, a title is as wide as the header below it.
        is_title = median_width == 1 and _TITLE_PATTERN.search(record.stripped_fields[0])
        if (
            is_title
            and not count_subheader_rows(record, rows_below)
            and is_header_row(rows_below[0], rows_below[1:])
        ):
            continue
        value_indices = {index for index, field in enumerate(record.stripped_fields) if field}
        # The first column is exempt, because an exported index has no name.
        if value_indices.issuperset(used_indices[1:]):
            if title_count == 0 and _is_column_group_row(record, rows_below):
                return 1
            if may_have_header and not is_data_row(record, rows_below):
                return title_count
            are_titles = all(_is_title_row(title, median_width) for title in records[:title_count])
            return title_count if are_titles else 0
        is_dense = len(value_indices) > max(2, len(used_indices) // 2) and width >= median_width
        if is_dense and not _is_column_group_row(record, rows_below):
            is_mostly_named = len(value_indices) >= _MIN_HEADER_NAMED_FRACTION * len(used_indices)
            return title_count if is_mostly_named and is_header_row(record, rows_below) else 0
    return 0


def count_subheader_rows(header: CsvRecord, rows_below: list[CsvRecord]) -> int:
    """Count the rows of units or survey questions between `header` and the data."""
    for count in range(min(_MAX_SUBHEADER_ROWS, len(rows_below) - 1), 0, -1):
        subheaders, body = rows_below[:count], rows_below[count:]
        if _is_question_row(header, subheaders[-1], body) or all(
            _is_annotation_row(record, body) for record in subheaders
        ):
            return count
    return 0


def is_header_row(record: CsvRecord, rows_below: list[CsvRecord]) -> bool:
    """Return whether `rows_below` have numeric columns and `record` is not data."""
    return bool(_find_numeric_columns(record, rows_below)) and not is_data_row(record, rows_below)


def is_data_row(record: CsvRecord, rows_below: list[CsvRecord]) -> bool:
    """Return whether `record` has numeric values, rather than names, above the numeric columns."""
    if not rows_below:
        return all(map(_NUMBER_PATTERN.fullmatch, filter(None, record.stripped_fields)))
    top_fields = [
        column.top_field
        for column in _find_numeric_columns(record, rows_below)
        if not _is_na_value(column.top_field)
    ]
    numeric_fields = list(filter(_is_numeric, top_fields))
    if len(numeric_fields) == len(top_fields):
        return bool(top_fields) and not _has_numeric_column_names(record, rows_below)
    # Numeric column names, such as ages or wavelengths, are sorted.
    values = [float(field) for field in numeric_fields if _PLAIN_NUMBER_PATTERN.fullmatch(field)]
    is_sorted = values in (sorted(values), sorted(values, reverse=True))
    if is_sorted or all(map(_YEAR_PATTERN.fullmatch, numeric_fields)):
        return False
    return len(numeric_fields) > _DATA_ROW_NUMERIC_THRESHOLD * len(top_fields)


def _is_title_row(record: CsvRecord, table_width: int) -> bool:
    """Return whether `record` is a title above a headerless table, rather than sparse data."""
    has_title_text = bool(_TITLE_PATTERN.search(record.stripped_fields[0]))
    if len(record.raw_fields) == table_width:
        return has_title_text and table_width > 2 and record.used_field_count == 1
    return has_title_text or record.used_field_count < table_width / 2


def _is_column_group_row(record: CsvRecord, rows_below: list[CsvRecord]) -> bool:
    """Return whether `record` has group names, such as Size, Size, Weight, above the header."""
    header = rows_below[0]
    names = header.stripped_fields[: header.used_field_count]
    group_names = set(filter(None, record.stripped_fields[: len(names)]))
    has_unique_names = all(names) and len(set(names)) == len(names)
    return (
        has_unique_names
        and len(names) > len(group_names)
        and _is_annotation_row(header, rows_below[1:])
    )


def _has_numeric_column_names(record: CsvRecord, rows_below: list[CsvRecord]) -> bool:
    """Return whether the fields are years, dates, or pandas' default column names 0, 1, 2."""
    names = [field for field in record.stripped_fields if field]
    if len(names) > 1 and names == [str(index) for index in range(len(names))]:
        return True
    columns = [column for column in _find_numeric_columns(record, rows_below) if column.top_field]
    return any(
        all(
            pattern.fullmatch(top_field) and not all(map(pattern.fullmatch, values))
            for top_field, values in columns
        )
        for pattern in (_YEAR_PATTERN, NUMERIC_DATETIME_REGEX)
    )


def _is_question_row(header: CsvRecord, record: CsvRecord, rows_below: list[CsvRecord]) -> bool:
    """Return whether `record` is the subheader of a Qualtrics or SurveyMonkey export."""
    fields = record.stripped_fields
    if header.stripped_fields[0] in _SURVEYMONKEY_ID_NAMES and not fields[0]:
        has_dates = any(map(NUMERIC_DATETIME_REGEX.fullmatch, fields))
        return not has_dates and all(response.stripped_fields[0] for response in rows_below)
    if sum(bool(_QUESTION_FIELD_PATTERN.fullmatch(field)) for field in fields) < 2:
        return False
    if any(_is_numeric(column.top_field) for column in _find_numeric_columns(record, rows_below)):
        return False
    return not any(
        _QUESTION_FIELD_PATTERN.fullmatch(field)
        for response in rows_below
        for field in response.stripped_fields
    )


def _is_annotation_row(record: CsvRecord, rows_below: list[CsvRecord]) -> bool:
    """Return whether `record` describes the columns below it, as names or units do.

    Such a record has no number above a numeric column, and no field that recurs in its column.
    """
    for top_field, fields in zip(
        record.stripped_fields, _transpose_records(rows_below), strict=False
    ):
        if top_field and top_field in fields:
            return False
    columns = [
        column
        for column in _find_numeric_columns(record, rows_below)
        if not _is_na_value(column.top_field)
    ]
    if any(_is_numeric(column.top_field) for column in columns):
        return False
    # A text field indicates an annotation only above an entirely numeric column.
    if sum(all(map(_is_numeric, column.values)) for column in columns) > 1:
        return True
    return bool(rows_below) and all(
        map(_UNIT_PATTERN.fullmatch, filter(None, record.stripped_fields))
    )


def _find_numeric_columns(record: CsvRecord, rows_below: list[CsvRecord]) -> list[_NumericColumn]:
    columns = []
    for top_field, fields in zip(
        record.stripped_fields, _transpose_records(rows_below), strict=False
    ):
        values = tuple(field for field in fields if not _is_na_value(field))
        if sum(map(_is_numeric, values)) > len(values) / 2:
            columns.append(_NumericColumn(top_field, values))
    return columns


def _transpose_records(records: list[CsvRecord]) -> list[tuple[str, ...]]:
    return list(zip_longest(*(record.stripped_fields for record in records), fillvalue=""))


def _is_numeric(field: str) -> bool:
    number = re.sub(FLAG_REGEX, r"\1", field)
    return bool(_NUMBER_PATTERN.fullmatch(number) or NUMERIC_DATETIME_REGEX.fullmatch(field))


def _is_na_value(field: str) -> bool:
    return field.lower() in NON_TEXT_NA_VALUES

"""Detect where the table starts in a file, its header, its width and its quoting."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest

from imputeflow.config.file_options import ReadOptions
from imputeflow.config.size_limits import MAX_COLUMNS
from imputeflow.errors import DataError, mark_data
from imputeflow.storage.csv.row_classification import (
    count_subheader_rows,
    count_title_rows,
    is_data_row,
    is_header_row,
)
from imputeflow.storage.csv.tokenizer import COMMENT_PATTERN, CsvRecord, is_quoted, iter_records
from imputeflow.storage.diagnostics import ReaderDiagnostics, WarningTopic, format_truncated_list
from imputeflow.storage.inference.na_values import NON_TEXT_NA_VALUES
from imputeflow.storage.source_batch import ByteSource

_MIN_SAMPLE_RECORDS = 10
_MAX_SAMPLE_RECORDS = 100
_MAX_SAMPLE_FIELDS = 20_000
# A spreadsheet may export all of its 16,384 columns, including the empty ones.
_MAX_FIELDS = max(MAX_COLUMNS, 16_384) + 1
_MAX_TRAILING_EMPTY_COLUMNS = 100


@dataclass(frozen=True)
class TableLayout:
    """The position and shape of the table in a file."""

    header: CsvRecord | None
    subheaders: tuple[CsvRecord, ...]
    """The rows of units or survey questions below the header."""
    data_line_number: int
    data_offset: int
    """The character offset of the first data record."""
    column_count: int
    required_field_count: int
    """The number of fields up to the last named column."""
    min_field_count: int
    """A record with fewer fields is malformed, unless `pad_rows` is set."""
    keeps_blank_rows: bool
    """Whether a blank row is a missing value, as in a table with one column."""
    quoted_column_indices: frozenset[int]
    """The columns whose values are quoted even where the syntax does not require it."""
    quotes_na_values: bool
    """Whether every non-empty field is quoted, including NA values."""
    has_unquoted_na: bool
    """Whether a quoted column has NA without quotes, which is how R writes a missing value."""

    def get_subheader(self, column_index: int) -> str:
        """Return a column's field in the first subheader, or "" if there is none."""
        fields = self.subheaders[0].stripped_fields if self.subheaders else []
        return fields[column_index] if column_index < len(fields) else ""


def sample_leading_records(
    text: str, separator: str, options: ReadOptions, byte_source: ByteSource
) -> tuple[list[CsvRecord], bool]:
    """Return the first non-blank records after `skip_lines`, and whether the sample is full."""
    sample: list[CsvRecord] = []
    field_count = 0
    for record in iter_records(
        text, separator, _MAX_FIELDS, count_embedded_newlines=not byte_source.is_worksheet
    ):
        if record.line_number <= (options.skip_lines or 0):
            continue
        if record.used_field_count > MAX_COLUMNS or len(record.raw_fields) > _MAX_FIELDS:
            raise DataError(
                f"{byte_source.name}:{record.line_number} has more than {MAX_COLUMNS:,} columns, "
                "which is the limit. Split the table, or transpose it if each column is a record."
            )
        if not record.used_field_count:
            continue
        if all(COMMENT_PATTERN.match(row.raw_fields[0]) for row in (*sample, record)):
            sample.clear()  # Of the leading comments, only the last can be a header.
        sample.append(record)
        field_count += len(record.raw_fields)
        if len(sample) > _MAX_SAMPLE_RECORDS or (
            field_count > _MAX_SAMPLE_FIELDS and len(sample) > _MIN_SAMPLE_RECORDS
        ):
            return sample[:-1], True  # The last record may be truncated.
    return sample, False


def detect_layout(
    records: list[CsvRecord],
    text: str,
    separator: str,
    options: ReadOptions,
    diagnostics: ReaderDiagnostics,
) -> TableLayout:
    """Detect the layout from the `records` that were sampled from `text`."""
    records = _insert_row_name_header(records)
    if options.skip_lines is None:
        title_count = count_title_rows(records, may_have_header=options.header is not False)
        records = records[title_count:]
        if records[0].line_number > 1:
            diagnostics.append(
                f"Skipped the lines above line {records[0].line_number}, where the table starts."
            )
    if text[: records[0].character_offset].strip(f'{separator}" \t\r\n\ufeff'):
        diagnostics.has_skipped_text = True

    header = records[0] if _detect_header(records, options, diagnostics) else None
    body_start = 1 + count_subheader_rows(header, records[1:]) if header else 0
    subheaders, body = records[1:body_start], records[body_start:]
    for subheader in subheaders:
        fields = list(filter(None, subheader.stripped_fields))
        diagnostics.add_warning(
            f"Line {subheader.line_number} has {mark_data(format_truncated_list(fields, 3))}, so "
            "it was taken for a row of units or questions and not for a record."
        )

    width = len(records[0].raw_fields)
    used_width = max(record.used_field_count for record in records)
    required_field_count = header.used_field_count if header else min(used_width, width)
    data_offset = body[0].character_offset if body else len(text)
    data_line_number = (body or records)[0].line_number
    # If every line is followed by a blank one, the blank lines are only spacing.
    keeps_blank_rows = used_width == 1 and any(
        below.line_number == above.line_number + 1 for above, below in pairwise(records)
    )
    if keeps_blank_rows and header and not subheaders:
        data_offset = text.index("\n", header.character_offset + len(header.raw_fields[0])) + 1
        data_line_number = header.line_number + 1
    quoted_columns = _find_quoted_columns(body, separator)
    return TableLayout(
        header=header,
        subheaders=tuple(subheaders),
        data_line_number=data_line_number,
        data_offset=data_offset,
        column_count=min(width, used_width + _MAX_TRAILING_EMPTY_COLUMNS),
        required_field_count=required_field_count,
        min_field_count=_infer_min_field_count(body, required_field_count, separator),
        keeps_blank_rows=keeps_blank_rows,
        quoted_column_indices=frozenset(quoted_columns),
        has_unquoted_na=any("NA" in fields for fields in quoted_columns.values()),
        quotes_na_values=all(
            is_quoted(field) for record in body for field in record.raw_fields if field
        ),
    )


def _insert_row_name_header(records: list[CsvRecord]) -> list[CsvRecord]:
    """Add the empty header field for the row names that R's `write.table` omits."""
    header, *body = records
    row_names = {
        record.raw_fields[0]
        for record in body
        if record.used_field_count == len(header.raw_fields) + 1
    }
    has_row_names = bool(body) and len(row_names) == len(body)
    if has_row_names and all(map(is_quoted, [*row_names, *header.raw_fields])):
        return [replace(header, raw_fields=['""', *header.raw_fields]), *body]
    return records


def _detect_header(
    records: list[CsvRecord], options: ReadOptions, diagnostics: ReaderDiagnostics
) -> bool:
    if options.header is not None:
        return options.header
    first_record, *rows_below = records
    if options.names:
        configured_names = [name.casefold() for name in options.names]
        fields = [field.casefold() for field in first_record.stripped_fields]
        return fields == configured_names or is_header_row(first_record, rows_below)
    if not is_data_row(first_record, rows_below):
        return True
    diagnostics.add_warning(
        f"Line {first_record.line_number} looks like data, so the columns are column_1, column_2 "
        "and so on. Name them with --names a,b,c (input.names), or pass --header if it holds "
        "their names.",
        WarningTopic.NO_HEADER,
    )
    return False


def _infer_min_field_count(body: list[CsvRecord], column_count: int, separator: str) -> int:
    """Allow short records if the file repeatedly has them, or its last columns are mostly empty.

    Some programs omit trailing empty fields. A single short record is more likely to be damaged.
    """
    records = [record for record in body if record.used_field_count > column_count / 2]
    if len(records) < 2 or separator == " ":
        return column_count
    second_shortest = sorted(len(record.raw_fields) for record in records)[1]
    median_used = sorted(record.used_field_count for record in records)[len(records) // 2]
    return min(column_count, second_shortest, median_used)


def _find_quoted_columns(records: list[CsvRecord], separator: str) -> dict[int, tuple[str, ...]]:
    optional_quotes_pattern = re.compile(f' *"[^"\r\n{re.escape(separator)}]+" *')
    columns = zip_longest(*(record.raw_fields for record in records), fillvalue="")
    return {
        index: fields
        for index, fields in enumerate(columns)
        if any(map(optional_quotes_pattern.fullmatch, fields))
        and all('"' in field or field.strip().lower() in NON_TEXT_NA_VALUES for field in fields)
    }

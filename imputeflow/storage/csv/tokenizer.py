"""Split CSV text into records and fields: by regex for a file's head, and vectorized for blocks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from imputeflow.arrays import Ints

COMMENT_PATTERN = re.compile(r"#+(\s|$)")

_QUOTED_FIELD_REGEX = '"(?:[^"]++|"")*+"'
_QUOTE, _CARRIAGE_RETURN, _LINE_FEED = b'"\r\n'


@dataclass(frozen=True)
class CsvRecord:
    """One record from the head of a file."""

    line_number: int
    character_offset: int
    raw_fields: list[str]
    """The fields as written, including quotes and whitespace."""

    @cached_property
    def unquoted_fields(self) -> list[str]:
        return [
            field.strip()[1:-1].replace('""', '"') if is_quoted(field) else field
            for field in self.raw_fields
        ]

    @cached_property
    def stripped_fields(self) -> list[str]:
        """The fields without quotes and surrounding whitespace."""
        return [field.strip() for field in self.unquoted_fields]

    @cached_property
    def used_field_count(self) -> int:
        """The number of fields up to the last one that is not blank."""
        return max(
            (count for count, field in enumerate(self.stripped_fields, 1) if field), default=0
        )


@dataclass(frozen=True)
class RecordOffsets:
    """The byte offsets of the records and separators in a block with standard quoting."""

    separator_offsets: Ints
    end_offsets: Ints
    """The offset of each record's line feed, shape (record_count,)."""
    first_separator_indices: Ints
    """Each record's first index into `separator_offsets`, shape (record_count + 1,)."""
    line_offsets: Ints
    """The number of lines before each record, shape (record_count + 1,)."""

    @classmethod
    def from_bytes(cls, content: bytes, separator: str) -> Self:
        buffer = np.frombuffer(content, np.uint8)
        separator_offsets = np.flatnonzero(buffer == ord(separator))
        end_offsets = np.flatnonzero(buffer == _LINE_FEED)
        line_counts = np.arange(1, len(end_offsets) + 1)
        if b'"' in content:
            # A byte is outside a quoted field if an even number of quotes precedes it.
            quote_offsets = np.flatnonzero(buffer == _QUOTE)
            is_separator = quote_offsets.searchsorted(separator_offsets) & 1 == 0
            is_record_end = quote_offsets.searchsorted(end_offsets) & 1 == 0
            separator_offsets = separator_offsets[is_separator]
            end_offsets = end_offsets[is_record_end]
            line_counts = line_counts[is_record_end]
        return cls(
            separator_offsets=separator_offsets,
            end_offsets=end_offsets,
            first_separator_indices=np.r_[0, separator_offsets.searchsorted(end_offsets)],
            line_offsets=np.r_[0, line_counts],
        )

    @property
    def field_counts(self) -> Ints:
        return np.diff(self.first_separator_indices) + 1

    def find_first_overlong_record(
        self, content: bytes, separator: str, column_count: int
    ) -> int | None:
        """Return the index of the first record with text after `column_count` fields, or None.

        Blank extra fields are allowed, because some programs write trailing separators.
        """
        extra_field_counts = self.field_counts - column_count
        record_indices = np.flatnonzero(extra_field_counts > 0)
        separator_indices = self.first_separator_indices[record_indices] + column_count - 1
        starts = self.separator_offsets[separator_indices]
        ends = self.end_offsets[record_indices]
        ends = ends - (np.frombuffer(content, np.uint8)[ends - 1] == _CARRIAGE_RETURN)
        # Only a suffix that is longer than its separators can contain text.
        for index in np.flatnonzero(ends - starts > extra_field_counts[record_indices]):
            if content[starts[index] : ends[index]].strip(f'{separator} \t"'.encode()):
                return int(record_indices[index])
        return None


def is_quoted(field: str) -> bool:
    """Return whether a raw field is enclosed in quotes, ignoring spaces around them."""
    return '"' in field and bool(re.fullmatch(f" *{_QUOTED_FIELD_REGEX} *", field))


def iter_records(
    text: str, separator: str, max_fields: int, count_embedded_newlines: bool
) -> Iterator[CsvRecord]:
    """Yield the records of `text`. This is slow, but keeps the quotes, which polars removes.

    Iteration stops after the first record with more than `max_fields` fields, which is truncated
    to `max_fields + 1`. If `count_embedded_newlines` is False, line numbers count records.
    """
    delimiter = re.escape(separator)
    padding = _get_padding_regex(separator)
    field_pattern = re.compile(
        rf"({padding}{_QUOTED_FIELD_REGEX}{padding}|[^{delimiter}\n]*?)({delimiter}|\r?\n|\r?\Z)"
    )
    line_number = 1
    start = 0
    fields = []
    for match in field_pattern.finditer(text):
        field, terminator = match.groups()
        fields.append(field)
        if len(fields) > max_fields:
            yield CsvRecord(line_number, start, fields)
            return
        if terminator != separator:
            yield CsvRecord(line_number, start, fields)
            line_number += text.count("\n", start, match.end()) if count_embedded_newlines else 1
            start = match.end()
            fields = []


def find_complete_records_end(content: bytes, separator: str) -> int:
    """Return the byte length of the leading records that are complete and quoted per RFC 4180."""
    if b'"' not in content:
        return content.rfind(b"\n") + 1
    buffer = np.frombuffer(content, np.uint8)
    quote_offsets = np.flatnonzero(buffer == _QUOTE)
    opening_offsets, closing_offsets = quote_offsets[::2], quote_offsets[1::2]

    # An opening quote must follow a boundary byte. A closing quote must precede one, or CRLF.
    is_boundary = np.zeros(256, bool)
    is_boundary[[_QUOTE, _LINE_FEED, ord(separator)]] = True
    is_valid_opening = is_boundary[buffer[opening_offsets - 1]] | (opening_offsets == 0)
    next_bytes = buffer.take(closing_offsets + 1, mode="clip")
    second_bytes = buffer.take(closing_offsets + 2, mode="clip")
    precedes_crlf = (next_bytes == _CARRIAGE_RETURN) & (second_bytes == _LINE_FEED)
    is_valid_closing = is_boundary[next_bytes] | precedes_crlf
    invalid_offsets = [
        *opening_offsets[~is_valid_opening][:1],
        *closing_offsets[~is_valid_closing][:1],
    ]

    # Search backward from the first invalid quote for a line feed outside quotes.
    end = int(min(invalid_offsets, default=len(content)))
    while (end := content.rfind(b"\n", 0, end)) >= 0:
        preceding_quote_count = int(quote_offsets.searchsorted(end))
        if preceding_quote_count % 2 == 0:
            break
        end = int(quote_offsets[preceding_quote_count - 1])
    return end + 1


def normalize_quotes(content: bytes, separator: str) -> tuple[bytes, bool]:
    """Rewrite `content` with standard quoting, and return it with whether it had bare quotes.

    Spaces around quoted fields are removed. A field with a bare quote, such as `5" nail`, is
    quoted and escaped.
    """
    delimiter = re.escape(separator)
    padding = _get_padding_regex(separator)
    field_end = rf"(?={delimiter}|\r?\n)"
    ordinary_character = rf'[^{delimiter}\n"]'
    field_regex = (
        rf"(?<![^{delimiter}\n])(?:{padding}({_QUOTED_FIELD_REGEX}){padding}{field_end}"
        # An unclosed quote is left unchanged, because the next chunk may close it.
        rf'|({padding}"(?:[^"]++|"")*+\Z)'
        rf'|((?:{ordinary_character}++|"{ordinary_character}*+)"[^{delimiter}\n]*?){field_end})'
    )
    has_bare_quotes = False

    def normalize_field(match: re.Match[bytes]) -> bytes:
        nonlocal has_bare_quotes
        quoted_field, unclosed_field, bare_field = match.groups()
        if not bare_field:
            return quoted_field or unclosed_field
        has_bare_quotes = True
        return b'"' + bare_field.replace(b'"', b'""') + b'"'

    return re.sub(field_regex.encode(), normalize_field, content), has_bare_quotes


def _get_padding_regex(separator: str) -> str:
    return "" if separator == " " else " *+"

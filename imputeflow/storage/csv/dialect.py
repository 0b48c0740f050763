"""Detect a file's field separator and line terminator, and normalize its text."""

import re
from dataclasses import dataclass
from functools import partial

from imputeflow.errors import DataError
from imputeflow.storage.csv.tokenizer import COMMENT_PATTERN, CsvRecord, is_quoted

_MAX_SAMPLE_LINES = 60
_MAX_SAMPLE_CHARACTERS = 40_000
# In descending priority: the first is the least likely to occur inside a value.
_COMMON_SEPARATORS = "\t;|,"
_NUMBER_PATTERN = re.compile(r"\s*[-+]?[0-9]*[.,]?[0-9]+\.?([eE][-+]?[0-9]+)?\s*")
_PADDING_PATTERN = re.compile(rb'("[^"\n]*"?)|[ \t]+')


@dataclass(frozen=True)
class CsvDialect:
    """The formatting parameters of a CSV file."""

    encoding: str = "utf-8"
    separator: str = ","
    line_terminator: str = "\n"
    has_bare_quotes: bool = False
    """Whether unquoted fields may contain quotes, such as inch marks."""
    is_aligned: bool = False
    """Whether a run of spaces and tabs is one separator. `separator` is then a space."""

    def normalize_content(self, content: bytes) -> bytes:
        """Convert every line terminator to LF or CRLF, and remove the padding of aligned fields."""
        if self.line_terminator == "\r":
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        elif self.line_terminator == "\r\r\n":
            content = content.replace(b"\r\r\n", b"\r\n")
        if self.is_aligned:
            content = _PADDING_PATTERN.sub(lambda match: match[1] or b" ", content)
            return re.sub(rb"(?m)^(\xef\xbb\xbf)? | (?=\r?\n)", rb"\1", content)
        return content


def detect_separator(lines: list[str], file_name: str, separator: str | None) -> tuple[str, bool]:
    """Return the separator of the first `lines`, and whether their fields are aligned.

    Unless `separator` is given, it is one that occurs equally often in every line. CleverCSV
    decides if there is none, as with title lines.
    """
    sample = [line for line in lines if line.strip() and not COMMENT_PATTERN.match(line)] or lines
    text = "\n".join(sample[:_MAX_SAMPLE_LINES]).replace("\0", "")
    lines = re.sub('"[^"]*"', "x", text).split("\n")
    # The second half of the sample is assumed to be data.
    body = lines[len(lines) // 2 :]
    has_equal_word_counts = len({len(line.split()) for line in body}) == 1
    if separator is None and has_extension(file_name, "tsv") and "\t" in body[0]:
        separator = "\t"
    elif separator is None and has_equal_word_counts and len(lines[0].split()) > 1:
        separator = " " if any(map(_has_space_separated_numbers, body)) else None
    if separator:
        is_padded = any(re.search(r"^ |\s\s|\t", line) for line in body)
        # Two spaces enclose an empty field instead if that matches the header's width.
        is_padded &= any(line.count(" ") + 1 != len(lines[0].split()) for line in body)
        return separator, separator == " " and has_equal_word_counts and is_padded
    candidates = [
        candidate
        for candidate in _COMMON_SEPARATORS
        if candidate in lines[0] and len({line.count(candidate) for line in lines}) == 1
    ]
    if candidates:
        return max(candidates, key=partial(_count_number_characters, body[0])), False
    from clevercsv import Detector

    dialect = Detector().detect(text[:_MAX_SAMPLE_CHARACTERS], delimiters=_COMMON_SEPARATORS)
    return (dialect and dialect.delimiter) or ",", False


def has_extension(file_name: str, extension: str) -> bool:
    """Check the last two extensions, since the last may be that of a compression format."""
    return extension in file_name.lower().split(".")[1:][-2:]


def detect_line_terminator(content: bytes) -> str:
    """Return the first line terminator in `content`, or a line feed if there is none."""
    # On Windows, Python's csv module writes \r\r\n to a file opened without newline="".
    match = re.search(rb"\r{0,2}\n|\r", content)
    return match[0].decode() if match else "\n"


def reject_unsplit_records(records: list[CsvRecord], separator: str, file_name: str) -> None:
    """Raise `DataError` if the first record has one field and all contain a possible separator.

    Such a first record is a header that `separator` failed to split, rather than a title.
    """
    lines = [separator.join(record.stripped_fields) for record in records]
    is_unsplit = all(len(record.raw_fields) == 1 for record in records)
    has_digits = any(re.search("[0-9]", line) for line in lines)
    for candidate in _COMMON_SEPARATORS + (" :^~" if is_unsplit and has_digits else ""):
        if len(records[0].raw_fields) == 1 and all(candidate in line for line in lines):
            argument = {" ": "space", "\t": "tab"}.get(candidate, repr(candidate))
            hint = f"pass --separator {argument} (input.separator)"
            if all(is_quoted(record.raw_fields[0]) for record in records):
                hint = "remove the quotes around its lines"
            raise DataError(
                f"{file_name} has {candidate!r} in every line. If that separates its fields, "
                f"{hint}. If the file has one column, pass --separator tab."
            )


def _count_number_characters(line: str, separator: str) -> int:
    return len("".join(filter(_NUMBER_PATTERN.fullmatch, line.split(separator))))


def _has_space_separated_numbers(line: str) -> bool:
    """Return whether the text before any tab has numbers between spaces, and no other separator."""
    text, tab, _ = line.strip().partition("\t")
    number_count = len(list(filter(_NUMBER_PATTERN.fullmatch, text.split())))
    # A single space may also be part of a value, as in 1 200 or Room 12.
    is_separated = number_count > len(tab) if "  " in text else number_count > 1 and not tab
    return is_separated and not re.search("[;|,]", line)

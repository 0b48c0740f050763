"""File read and write options, and inference of a file's format, compression and encoding."""

from collections import Counter
from math import inf
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, StrictBool, StrictInt, StrictStr

from imputeflow.config.base import (
    ColumnName,
    FiniteNumber,
    NonNegativeInteger,
    Settings,
    make_validation_error,
    wrap_union_error,
)

FileFormat = Literal["csv", "parquet", "jsonl", "arrow", "excel"]
Compression = Literal["gzip", "bz2", "xz", "zstd", "zip"]

ALL_COLUMNS_KEY = "*"
"""In a per-column mapping of NA values, the key that applies to every column."""
FORMATS_BY_SUFFIX: dict[str, FileFormat] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat", ".data"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), "excel"),
}
_COMPRESSIONS_BY_SUFFIX: dict[str, Compression] = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zstd",
    ".zip": "zip",
}
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}
_DETECTABLE_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def _parse_separator(text: str) -> str:
    separator = _SEPARATOR_ALIASES.get(text, text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise make_validation_error(
            f"expected one ASCII character, 'tab' or 'space', got {text!r}."
        )
    return separator


def _validate_encoding(name: str) -> str:
    try:
        # Unlike codecs.lookup, str.encode also rejects non-text codecs such as base64.
        "x".encode(name)
    except (LookupError, ValueError):
        raise make_validation_error(
            f"unknown encoding {name!r}. Use a Python codec name such as utf-8, cp1252 or utf-16."
        ) from None
    return name


def _split_comma_separated(value: object) -> object:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _validate_header_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names or not all(names):
        raise make_validation_error(
            f"expected a non-empty name for each column, such as [age, height], got {list(names)}."
        )
    for name, count in Counter(names).items():
        if count > 1:
            raise make_validation_error(f"{name!r} occurs {count} times. Names must be unique.")
    return names


_Separator = Annotated[StrictStr, AfterValidator(_parse_separator)]
_Encoding = Annotated[StrictStr, AfterValidator(_validate_encoding)]
_HeaderNames = Annotated[
    tuple[ColumnName, ...],
    BeforeValidator(_split_comma_separated),
    AfterValidator(_validate_header_names),
]
_NaValues = tuple[StrictStr | StrictInt | FiniteNumber, ...]
NaValuesOption = Annotated[
    _NaValues | dict[ColumnName, _NaValues],
    wrap_union_error("a list of strings and numbers, or a mapping from columns to such lists"),
]


class ReadOptions(Settings):
    """How to parse a file. Options that are None are inferred from its content."""

    missing: NaValuesOption = ()
    """Additional NA values: a list for all columns, or a list per column (`*` means all)."""
    not_missing: NaValuesOption = ()
    """Default NA values, such as `NA`, to read as ordinary values."""
    separator: _Separator | None = None
    """Field separator: one character, `tab` or `space`."""
    encoding: _Encoding | None = None
    """Text encoding. Required unless it is UTF-8, UTF-16 or cp1252."""
    decimal: Literal[".", ","] | None = None
    """Decimal separator."""
    date_format: StrictStr | None = None
    """`strptime` format of dates, such as `%d/%m/%Y`."""
    header: StrictBool | None = None
    """Whether the first row is a header. If not, columns are named `column_1`, `column_2`, ..."""
    names: _HeaderNames | None = None
    """Column names, from left to right. They replace the names in the header."""
    skip_lines: NonNegativeInteger | None = None
    """Number of lines to skip before the table."""
    skip_footer: NonNegativeInteger | None = None
    """Number of trailing rows to skip, such as totals. Empty rows are not counted."""
    pad_rows: StrictBool = False
    """Pad rows that have too few fields with missing values."""
    merge_labels: StrictBool = False
    """Merge categories that differ only in case or whitespace, such as `YES` and `Yes`."""
    sheet: ColumnName | None = None
    """Worksheet to read, by name or by one-based index."""


class WriteOptions(Settings):
    """How to format an output file. Options that are None are copied from the input."""

    separator: _Separator | None = None
    """Field separator: one character, `tab` or `space`. Defaults to the input's."""
    encoding: _Encoding | None = None
    """Text encoding. Defaults to the input's."""
    decimal: Literal[".", ","] | None = None
    """Decimal separator. Defaults to the input's."""
    header: StrictBool | None = None
    """Whether to write a header row. Defaults to true unless the input had none."""
    sheet: ColumnName | None = None
    """Name of the worksheet. Defaults to the input's."""


def infer_compression(name: str) -> Compression | None:
    """Return the compression that the file name's suffix indicates, or None."""
    return _COMPRESSIONS_BY_SUFFIX.get(PurePosixPath(name).suffix.lower())


def strip_compression_suffix(name: str) -> str:
    """Return the file name without its compression suffix, if it has one.

    >>> strip_compression_suffix("in/day.tsv.gz")
    'in/day.tsv'
    """
    return name.rpartition(".")[0] if infer_compression(name) else name


def infer_file_format(name: str) -> FileFormat | None:
    """Return the format that the file name's suffix indicates, ignoring a compression suffix."""
    return FORMATS_BY_SUFFIX.get(PurePosixPath(strip_compression_suffix(name)).suffix.lower())


def detect_encoding(content: bytes) -> str | None:
    """Return "utf-8", "utf-16" or "cp1252", or None if none of them decodes `content`."""
    from charset_normalizer import from_bytes

    # The library scores a sample by its similarity to natural language, which is unreliable for
    # tabular data. A one-byte sample disables that, so the result depends only on the byte order
    # mark and on which encodings decode all of `content`, with UTF-8 preferred.
    match = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=inf,
        cp_isolation=_DETECTABLE_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    return match.encoding.replace("_", "-") if match else None

"""Infers one Arrow type for a column of JSON or SQLite values, each of which has its own type."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from imputeflow.config.locations import InputConfig
from imputeflow.errors import DataError, mark_data
from imputeflow.storage.arrow.conversion import MAX_DECIMAL_PRECISION
from imputeflow.storage.arrow.field_metadata import FieldMetadata, QuotedNumberFormat
from imputeflow.storage.inference.date_formats import (
    DateFormat,
    describe_ambiguous_date,
    detect_date_formats,
    disambiguate_date_formats,
)
from imputeflow.storage.inference.na_values import (
    NON_TEXT_NA_VALUES,
    match_na_values,
    resolve_na_values,
)
from imputeflow.storage.source_batch import ColumnHints

ChunkIteratorFactory = Callable[[], Iterator[pa.Array]]
"""Returns a new iterator over the column's chunks on each call."""

_INTEGER_PATTERN = r"^-?(0|[1-9][0-9]*)$"
_NUMBER_PATTERN = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$|^-?inf$"
_LONG_INTEGER_PATTERN = r"^-?[0-9]{16,}$"


class TextColumnScanner:
    """Iterates over a column's chunks as text, with NA values as null.

    Each iteration resets `na_value_counts` and counts the NA values in it.
    """

    def __init__(
        self,
        iter_chunks: ChunkIteratorFactory,
        na_values: Collection[str],
        non_na_values: Collection[str] = (),
    ) -> None:
        self._iter_chunks = iter_chunks
        self._na_values = na_values
        self._non_na_values = list(non_na_values)
        self.na_value_counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[pl.Series]:
        self.na_value_counts = Counter()
        for text in map(convert_to_text_series, self._iter_chunks()):
            is_na = match_na_values(text, self._na_values)
            is_na = (is_na & ~text.is_in(self._non_na_values)).fill_null(False)
            self.na_value_counts.update(dict(text.filter(is_na).value_counts().iter_rows()))
            yield text.set(is_na, None)

    def find_first_mismatch(self, pattern: str) -> tuple[int, str] | None:
        """Return the row index and text of the first value that does not match `pattern`."""
        row_offset = 0
        for text in self:
            if len(indices := (~text.str.contains(pattern)).arg_true()):
                return row_offset + indices[0], text[indices[0]]
            row_offset += len(text)
        return None

    def has_match(self, pattern: str) -> bool:
        return any(text.str.contains(pattern).any() for text in self)

    def is_parsable_by(self, parse: Callable[[pl.Series], pl.Series]) -> bool:
        return all(parse(text).null_count() == text.null_count() for text in self)


def convert_to_text_series(chunk: pa.Array) -> pl.Series:
    if pa.types.is_nested(chunk.type) or pa.types.is_binary(chunk.type):
        return pl.Series("text", list(map(format_scalar, chunk.to_pylist())), pl.String)
    return pl.Series("text", chunk).cast(pl.String)


def format_scalar(value: object) -> str | None:
    if value is None:
        return None
    return json.dumps(value) if isinstance(value, bool | list | dict) else str(value)


_MIXED_TYPE = pa.large_string()
"""The type of a chunk whose values had several types. Pure text chunks are `pa.string()`."""
_SUBMICROSECOND_PATTERN = r":[0-9]{2}[.,][0-9]{6}0*[1-9]"
_POSTGRES_TEMPORAL_TYPES = {
    "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}
_TYPES_BY_HINT = {
    "number": pa.float64(),
    "integer": pa.int64(),
    "boolean": pa.bool_(),
    "text": pa.string(),
}


@dataclass(frozen=True)
class InferredArrowType:
    """The type chosen for a column, and how to convert its chunks to it."""

    field: pa.Field
    na_value_counts: Counter[str] = field(default_factory=Counter)
    """The tokens that are read as null, with their counts."""
    passthrough_reason: str | None = None
    """The text of the warning if the column can be neither a target nor a predictor."""

    def build_snapshot_field(self) -> pa.Field:
        return _update_metadata(self.field, na_values=list(self.na_value_counts))

    def convert_chunk(self, chunk: pa.Array) -> pa.Array:
        if self.na_value_counts or (
            _is_text_type(self.field.type) and not _is_text_type(chunk.type)
        ):
            text = convert_to_text_series(chunk)
            chunk = text.set(
                text.is_in(list(self.na_value_counts)).fill_null(False), None
            ).to_arrow()
        return chunk.cast(self.field.type)


def build_arrow_array(values: Sequence[Any]) -> pa.Array:
    """Convert Python values losslessly: if their types differ, to text of `_MIXED_TYPE`."""
    python_types = set(map(type, values)) - {type(None)}
    if len(python_types) <= 1 or python_types == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return pa.array(list(map(format_scalar, values)), _MIXED_TYPE)


def infer_arrow_type(
    fields: list[pa.Field],
    iter_chunks: ChunkIteratorFactory,
    input_config: InputConfig,
    hints: ColumnHints,
) -> InferredArrowType:
    """Infer a column's type from all of its chunks, whose distinct Arrow fields are `fields`.

    Raises
    ------
    DataError
        If a column that needs one type has several, or a required date format is ambiguous.
    """
    column = fields[0]
    arrow_types = [chunk_field.type for chunk_field in fields if chunk_field.type != pa.null()]
    na_values, non_na_values = resolve_na_values(input_config, column.name, hints)
    scanner = TextColumnScanner(iter_chunks, {*NON_TEXT_NA_VALUES, *na_values}, non_na_values)
    if not arrow_types:
        return InferredArrowType(
            column.with_type(_TYPES_BY_HINT.get(hints.logical_type or "", pa.null()))
        )
    sql_dialect = FieldMetadata.from_field(column).sql_dialect
    if sql_dialect == "postgresql":
        return _infer_postgres_type(column, iter_chunks)
    if not any(map(_is_text_type, arrow_types)) and (
        arrow_type := _find_common_type(arrow_types, iter_chunks, hints)
    ):
        return InferredArrowType(column.with_type(arrow_type))
    text_field = column.with_type(pa.string())
    # Only JSON and SQLite lack the types that would make text a number or a date.
    if hints.logical_type == "text" or sql_dialect not in (None, "sqlite"):
        return InferredArrowType(text_field)
    if any(arrow_type != pa.string() for arrow_type in arrow_types):
        return _infer_mixed_type(text_field, scanner, input_config.display_name, hints)
    sample = next((values.drop_nulls().head(100) for values in scanner if values.count()), None)
    if sample is None:
        return InferredArrowType(text_field)
    return _infer_date_type(
        text_field, scanner, sample.to_list(), input_config, hints
    ) or _infer_quoted_number_type(text_field, scanner, hints)


def _is_text_type(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), _MIXED_TYPE)


def _update_metadata(column: pa.Field, **changes: Any) -> pa.Field:
    return replace(FieldMetadata.from_field(column), **changes).attach_to_field(column)


def _find_common_type(
    arrow_types: list[pa.DataType], iter_chunks: ChunkIteratorFactory, hints: ColumnHints
) -> pa.DataType | None:
    """Return a type to which all chunks can be cast losslessly, or None."""
    if hints.logical_type == "number" and arrow_types == [pa.int64()]:
        # JSON and SQLite write 2.0 as 2.
        return _find_common_type([*arrow_types, pa.float64()], iter_chunks, hints) or pa.int64()
    try:
        schemas = [pa.schema({"": arrow_type}) for arrow_type in arrow_types]
        common_type = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        for chunk in iter_chunks() if len(arrow_types) > 1 else ():
            chunk.cast(common_type)
    except pa.ArrowException:
        return None
    return common_type


def _infer_postgres_type(column: pa.Field, iter_chunks: ChunkIteratorFactory) -> InferredArrowType:
    """Infer the type of a numeric, date or timestamp column that was fetched as text."""
    sql_type = FieldMetadata.from_field(column).sql_type or ""
    data_field = _update_metadata(column, opaque=False)
    if numeric_match := re.fullmatch(r"numeric(?:\(\d+,(-?\d+)\))?", sql_type):
        return _infer_decimal_type(
            data_field, TextColumnScanner(iter_chunks, ["nan"]), int(numeric_match[1] or 0)
        )
    if arrow_type := _POSTGRES_TEMPORAL_TYPES.get(re.sub(r"\(\d\)", "", sql_type)):
        with suppress(pa.ArrowInvalid):
            for chunk in iter_chunks():
                chunk.cast(arrow_type)
            return InferredArrowType(data_field.with_type(arrow_type))
        return InferredArrowType(
            column, passthrough_reason="some times are out of range, such as infinity."
        )
    return InferredArrowType(column)


def _infer_mixed_type(
    column: pa.Field, scanner: TextColumnScanner, source_name: str, hints: ColumnHints
) -> InferredArrowType:
    if not scanner.find_first_mismatch("^(true|false)$"):
        return InferredArrowType(column.with_type(pa.bool_()), scanner.na_value_counts)
    if not scanner.find_first_mismatch(_INTEGER_PATTERN):
        for dtype, arrow_type in ((pl.Int64, pa.int64()), (pl.UInt64, pa.uint64())):
            if scanner.is_parsable_by(partial(pl.Series.cast, dtype=dtype, strict=False)):
                is_float = hints.logical_type == "number" and not scanner.has_match(
                    _LONG_INTEGER_PATTERN
                )
                return InferredArrowType(
                    column.with_type(pa.float64() if is_float else arrow_type),
                    scanner.na_value_counts,
                )
    if not (mismatch := scanner.find_first_mismatch(_NUMBER_PATTERN)):
        if scanner.has_match(_LONG_INTEGER_PATTERN):
            return _infer_decimal_type(column, scanner)
        return InferredArrowType(column.with_type(pa.float64()), scanner.na_value_counts)
    problem = (
        f"row {mismatch[0] + 1:,} holds {mark_data(repr(mismatch[1][:60]))}. If that is a missing "
        "value, add it to `missing`. If the column is categorical, set its `kind` to label."
    )
    # Of the writers with types, only that of JSON Lines can restore the type of each cell.
    is_restorable = not FieldMetadata.from_field(column).sql_dialect and not scanner.has_match(
        r"^[\[{]"
    )
    if is_restorable and (hints.is_passthrough or not (hints.logical_type or hints.is_sort_key)):
        return InferredArrowType(
            _update_metadata(column, opaque=True, has_literals=True),
            passthrough_reason=f"types are mixed: {problem}",
        )
    if hints.is_passthrough:
        return InferredArrowType(column)
    raise DataError(f"The column {column.name!r} of {source_name} mixes types: {problem}")


def _infer_decimal_type(
    column: pa.Field, scanner: TextColumnScanner, scale: int = 0
) -> InferredArrowType:
    """Choose a decimal type, or pass the column through as text if it has too many digits."""
    integer_digits = fraction_digits = 0
    for text in scanner:
        groups = text.drop_nulls().str.extract_groups(r"^-?([0-9]+)\.?([0-9]*)$").struct.unnest()
        lengths = pl.all().str.len_bytes().fill_null(MAX_DECIMAL_PRECISION)
        max_lengths = groups.select(lengths.max()).row(0)
        integer_digits, fraction_digits = (
            max(integer_digits, max_lengths[0] or 0),
            max(fraction_digits, max_lengths[1] or 0),
        )
    if integer_digits + fraction_digits > MAX_DECIMAL_PRECISION:
        reason = f"some numbers need over {MAX_DECIMAL_PRECISION} digits."
        return InferredArrowType(_update_metadata(column, opaque=True), passthrough_reason=reason)
    fraction_digits = max(fraction_digits, min(scale, MAX_DECIMAL_PRECISION - integer_digits))
    return InferredArrowType(
        column.with_type(pa.decimal128(MAX_DECIMAL_PRECISION, fraction_digits)),
        scanner.na_value_counts,
    )


def _infer_date_type(
    column: pa.Field,
    scanner: TextColumnScanner,
    sample: list[str],
    input_config: InputConfig,
    hints: ColumnHints,
) -> InferredArrowType | None:
    """Detect dates stored as text, since neither JSON nor SQLite has a date type."""
    formats = detect_date_formats(sample, input_config.date_format)
    matching_formats = [
        date_format for date_format in formats if scanner.is_parsable_by(date_format.parse_text)
    ]
    if not matching_formats:
        wider_formats = filter(None, map(DateFormat.get_wider_format, formats))
        matching_formats = [
            date_format
            for date_format in wider_formats
            if scanner.is_parsable_by(date_format.parse_text)
        ]
    if not matching_formats or scanner.has_match(_SUBMICROSECOND_PATTERN):
        return None
    if len(candidates := disambiguate_date_formats(matching_formats, hints.date_format)) == 1:
        return InferredArrowType(
            _update_metadata(column, text_format=candidates[0]), scanner.na_value_counts
        )
    reason = describe_ambiguous_date(sample[0], candidates)
    if hints.requires_dates:
        raise DataError(f"{input_config.display_name}: in {column.name!r}, {reason}")
    return InferredArrowType(_update_metadata(column, opaque=True), passthrough_reason=reason)


def _infer_quoted_number_type(
    column: pa.Field, scanner: TextColumnScanner, hints: ColumnHints
) -> InferredArrowType:
    """Detect numbers stored as text. Integers remain text, unless `hints` declares them numeric."""
    is_declared_numeric = hints.logical_type in ("number", "integer")
    if not scanner.find_first_mismatch(_NUMBER_PATTERN):
        has_fractions = scanner.has_match(r"\.")
        text_format = QuotedNumberFormat(
            is_integer=not has_fractions and hints.logical_type != "number"
        )
        is_exact = text_format.is_integer or not scanner.has_match(_LONG_INTEGER_PATTERN)
        if (
            (is_declared_numeric or has_fractions)
            and is_exact
            and scanner.is_parsable_by(text_format.parse_text)
        ):
            return InferredArrowType(
                _update_metadata(column, text_format=text_format), scanner.na_value_counts
            )
    return InferredArrowType(column)

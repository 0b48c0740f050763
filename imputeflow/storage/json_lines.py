"""Reads and writes JSON Lines: one object per line, with a key for each column."""

import codecs
import io
import json
import re
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, cast

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from imputeflow.config.size_limits import MAX_COLUMNS, MAX_JSON_LINE_BYTES
from imputeflow.errors import DataError
from imputeflow.frames.scalar_conversion import MAX_EXACT_INTEGER
from imputeflow.storage.arrow.conversion import (
    ArrowBatch,
    convert_to_arrow_table,
    convert_to_polars_frame,
)
from imputeflow.storage.arrow.field_metadata import FieldMetadata
from imputeflow.storage.arrow.mixed_types import build_arrow_array
from imputeflow.storage.io_errors import translate_read_errors
from imputeflow.storage.source_batch import RowIndices, SourceBatch, validate_source_column_names
from imputeflow.storage.sources.file_listing import InputFile
from imputeflow.storage.sources.hive_partitions import parse_partition_columns

_CHUNK_BYTES = 8 << 20
_KEY_PATTERN = re.compile(rb'"([^"]*+)(?<!\\)"\s*:')
_LITERAL_PATTERN = r"^(true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?)$"
_MAX_WIDE_CHUNK_CELLS = 10_000_000


def read_json_chunks(files: list[InputFile]) -> Generator[pa.Table]:
    """Yield the files' rows in chunks, whose types are inferred separately."""
    partition_columns = parse_partition_columns(files)
    for file_index, file in enumerate(files):
        with (
            translate_read_errors(file.name, file.storage_path.secrets),
            file.open_stream() as stream,
        ):
            first_line_number = 1
            while lines := _read_lines(stream, file.name):
                lines = lines.removeprefix(codecs.BOM_UTF8)
                if first_line_number == 1 and lines.lstrip().startswith(b"["):
                    chunk = _parse_json_array(lines + stream.read(MAX_JSON_LINE_BYTES), file.name)
                else:
                    _validate_key_count(lines, file.name)
                    chunk = _parse_with_arrow(lines) or _build_table(
                        _iter_records(lines, first_line_number, file.name), file.name
                    )
                if first_line_number == 1 and not cast(io.BufferedReader, stream).peek(1):
                    _reject_column_oriented(chunk, file.name)
                first_line_number += lines.count(b"\n")
                for partition_column in partition_columns:
                    if partition_column.name not in chunk.column_names:
                        values = build_arrow_array([partition_column[file_index]] * len(chunk))
                        chunk = chunk.append_column(partition_column.name, values)
                yield chunk


def _read_lines(stream: BinaryIO, name: str) -> bytes:
    block, line_remainder = stream.read(_CHUNK_BYTES), stream.readline(MAX_JSON_LINE_BYTES)
    if len(line_remainder) == MAX_JSON_LINE_BYTES:
        raise DataError(
            f"{name} has a line of over {MAX_JSON_LINE_BYTES // 10**6} MB. Write one object per "
            "line."
        )
    return block + line_remainder


def _validate_key_count(lines: bytes, name: str) -> None:
    """Raise `DataError` before a parser allocates a cell for every key in every row.

    Keys at any depth count, so a table is left to the exact column limit if it is cheap to parse.
    """
    key_count = len(set(_KEY_PATTERN.findall(lines)))
    if key_count > MAX_COLUMNS and key_count * lines.count(b"\n") > _MAX_WIDE_CHUNK_CELLS:
        raise DataError(
            f"{name} has over {MAX_COLUMNS:,} columns or nested keys, which is the limit. Remove "
            "the keys that the job does not need, or store varying names as values."
        )


def _parse_with_arrow(lines: bytes) -> pa.Table | None:
    """Parse with Arrow, the fast path. Return None if that fails or may have rounded a value."""

    def parse(schema: pa.Schema | None = None) -> pa.Table:
        options = pyarrow.json.ParseOptions(explicit_schema=schema)
        return pyarrow.json.read_json(pa.BufferReader(lines), parse_options=options)

    if not lines.lstrip().startswith(b"{"):
        return None
    try:
        chunk = parse()
        # Arrow parses some text as timestamps, and would write it back in another format.
        text_schema = pa.schema(
            column.with_type(_replace_timestamp_types(column.type)) for column in chunk.schema
        )
        chunk = chunk if text_schema.equals(chunk.schema) else parse(text_schema)
        chunk.validate(full=True)
    except (pa.ArrowException, UnicodeError, RecursionError):
        return None
    return None if any(map(_may_be_rounded, chunk.columns)) else chunk


def _replace_timestamp_types(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(arrow_type):
        return pa.struct(
            member.with_type(_replace_timestamp_types(member.type)) for member in arrow_type
        )
    if pa.types.is_list(arrow_type):
        return pa.list_(_replace_timestamp_types(arrow_type.value_type))
    return pa.string() if pa.types.is_timestamp(arrow_type) else arrow_type


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    is_float = pa.types.is_floating(column.type)
    return is_float and (pc.max(pc.abs(column)).as_py() or 0) >= MAX_EXACT_INTEGER


def _parse_json_array(content: bytes, name: str) -> pa.Table:
    """Parse one JSON array of objects, which cannot be streamed."""
    if len(content) >= MAX_JSON_LINE_BYTES:
        raise DataError(
            f"{name} is a JSON list of over {MAX_JSON_LINE_BYTES // 10**6} MB. Write one object "
            "per line, as `jq -c '.[]'` does."
        )
    return _build_table(
        map(partial(_validate_record, location=name), _parse_json(content, name)), name
    )


def _reject_column_oriented(chunk: pa.Table, name: str) -> None:
    """Reject pandas' default JSON layout, which would be read as a table of one row."""
    if len(chunk) == 1 and all(pa.types.is_nested(column.type) for column in chunk.schema):
        raise DataError(
            f"{name} holds one object of lists or objects, not one object for each row. From "
            'pandas, write it with to_json(orient="records", lines=True).'
        )


def _build_table(records: Iterable[dict[str, Any]], name: str) -> pa.Table:
    records = list(records)
    keys = list(dict.fromkeys(key for record in records for key in record))
    validate_source_column_names(keys, name)
    try:
        return pa.table(
            {key: build_arrow_array([record.get(key) for record in records]) for key in keys}
        )
    except UnicodeError:
        raise DataError(
            f"{name} contains an unpaired Unicode surrogate. Export it again."
        ) from None


def _iter_records(lines: bytes, first_line_number: int, name: str) -> Iterator[dict[str, Any]]:
    for line_number, line in enumerate(io.BytesIO(lines), first_line_number):
        if line.strip():
            yield _validate_record(
                _parse_json(line, f"{name}:{line_number}"), f"{name}:{line_number}"
            )


def _parse_json(content: bytes, location: str) -> Any:
    try:
        return json.loads(content.decode(), object_pairs_hook=_reject_duplicate_keys)
    except UnicodeError:
        raise DataError(f"{location}: the content is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{location}: the content is not JSON ({getattr(error, 'msg', error)}). "
            "Write one complete object per line."
        ) from None


def _validate_record(value: object, location: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise DataError(f"{location}: a row is not an object. Give it a key for each column.")
    return value


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("an object has a duplicate key")
    return record


def _format_lines(chunk: pl.DataFrame, mixed_names: set[str]) -> str:
    """Format `chunk`. In `mixed_names`, text that spells a number or a boolean is not quoted."""
    if not mixed_names:
        return chunk.write_ndjson()
    members = []
    for index, column in enumerate(chunk):
        member = pl.struct(pl.nth(index)).struct.json_encode().str.slice(1).str.head(-1)
        if column.name in mixed_names and column.dtype == pl.String:
            literal = json.dumps(column.name, ensure_ascii=False) + ":" + pl.nth(index)
            is_literal = pl.nth(index).str.contains(_LITERAL_PATTERN)
            member = pl.when(is_literal).then(literal).otherwise(member)
        members.append(member)
    return "".join(chunk.select("{" + pl.concat_str(members, separator=",") + "}\n").to_series())


class JsonLinesWriter:
    """The `BatchWriter` of JSON Lines."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream, self._name = stream, name

    def write(
        self,
        filled_frame: pl.DataFrame,
        source_batch: SourceBatch | None,
        row_indices: RowIndices = None,
    ) -> None:
        if isinstance(source_batch, ArrowBatch) and source_batch.text_formats:
            filled_frame = convert_to_polars_frame(
                convert_to_arrow_table(
                    filled_frame, source_batch, row_indices, preserve_text_formats=True
                )
            )
        for column in filled_frame:
            # polars would write null, turning an observed value into a missing one.
            if column.dtype.is_float() and column.is_infinite().any():
                raise DataError(
                    f"JSON cannot store the infinity in {column.name!r}. Write Parquet."
                )
            if re.search("Binary|Extension|Object", str(column.dtype)):
                raise DataError(
                    f"JSON cannot store column {column.name!r} of dtype {column.dtype}. "
                    "Write Parquet."
                )
        iso_timestamps = pl.selectors.datetime().dt.to_string("iso:strict")
        schema = source_batch.arrow_table.schema if isinstance(source_batch, ArrowBatch) else []
        mixed_names = {
            field.name for field in schema if FieldMetadata.from_field(field).has_literals
        }
        for chunk in filled_frame.with_columns(iso_timestamps).iter_slices(100_000):
            self._stream.write(_format_lines(chunk, mixed_names).encode())

    def close(self) -> None:
        pass

"""Converts between Arrow and polars, preserving the types and metadata that polars lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from imputeflow.errors import DataError, mark_data
from imputeflow.storage.arrow.field_metadata import StoredTextFormat
from imputeflow.storage.arrow.schema_metadata import inherit_schema_metadata
from imputeflow.storage.inference.date_formats import DateFormat
from imputeflow.storage.source_batch import RowIndices, SourceBatch

MAX_DECIMAL_PRECISION = 38


def is_opaque_type(arrow_type: pa.DataType) -> bool:
    """Return whether columns of this type are passthrough: neither targets nor predictors."""
    exceeds_max_precision = (
        pa.types.is_decimal(arrow_type) and arrow_type.precision > MAX_DECIMAL_PRECISION
    )
    return exceeds_max_precision or isinstance(arrow_type, pa.BaseExtensionType)


def convert_to_polars_series(name: str, values: pa.Array | pa.ChunkedArray) -> pl.Series:
    """Convert an Arrow column, as text or a storage type where polars has no matching dtype."""
    arrow_type = values.type
    if arrow_type == pa.uuid():
        hex_text = pl.Series(name, values.cast(arrow_type.storage_type)).bin.encode("hex")
        return hex_text.str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    if isinstance(arrow_type, pa.JsonType):
        values = values.cast(arrow_type.storage_type)
    elif pa.types.is_decimal256(arrow_type):
        fits_decimal128 = arrow_type.precision <= MAX_DECIMAL_PRECISION
        values = values.cast(
            pa.decimal128(arrow_type.precision, arrow_type.scale)
            if fits_decimal128
            else pa.string()
        )
    elif pa.types.is_timestamp(arrow_type) and (arrow_type.tz or "").startswith(("+", "-")):
        # polars supports only named time zones, not offsets such as +05:30.
        values = values.cast(pa.timestamp(arrow_type.unit, "UTC"))
    return pl.Series(name, values)


def convert_to_polars_frame(table: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    columns = zip(table.column_names, table.columns, strict=True)
    return pl.DataFrame({name: convert_to_polars_series(name, values) for name, values in columns})


@dataclass(frozen=True)
class ArrowBatch(SourceBatch):
    """A batch that keeps its Arrow table, from which unchanged columns are written back."""

    arrow_table: pa.Table
    text_formats: dict[str, StoredTextFormat]
    """The format of each column that stores dates or numbers as text."""

    @property
    def date_formats(self) -> dict[str, str]:
        formats = self.text_formats.items()
        return {
            name: text_format.pattern
            for name, text_format in formats
            if isinstance(text_format, DateFormat)
        }

    def to_nullable(self) -> Self:
        table = self.arrow_table
        schema = pa.schema(
            [field.with_nullable(True) for field in table.schema], table.schema.metadata
        )
        return replace(self, arrow_table=pa.Table.from_arrays(table.columns, schema=schema))


def convert_to_arrow_table(
    filled_frame: pl.DataFrame,
    source_batch: SourceBatch | None,
    row_indices: RowIndices,
    *,
    preserve_text_formats: bool = False,
) -> pa.Table:
    """Convert imputed rows, restoring the types and metadata of the batch that they came from.

    `row_indices` are their indices in `source_batch`. With `preserve_text_formats`, dates and
    numbers that the source stored as text are written as text again.
    """
    if not isinstance(source_batch, ArrowBatch):
        return filled_frame.to_arrow(compat_level=pl.CompatLevel.oldest())
    indices = None if row_indices is None else pl.Series(row_indices, dtype=pl.Int64)
    fields, arrays = [], []
    for column in filled_frame:
        if column.name not in source_batch.frame:
            array = column.to_arrow(compat_level=pl.CompatLevel.oldest())
            source_field = pa.field(column.name, array.type)
        else:
            source_field = source_batch.arrow_table.field(column.name)
            array = _restore_source_type(column, source_batch, indices, preserve_text_formats)
        fields.append(
            source_field.with_type(array.type).with_nullable(
                source_field.nullable or bool(array.null_count)
            )
        )
        arrays.append(array)
    schema = inherit_schema_metadata(pa.schema(fields), source_batch.arrow_table.schema)
    return pa.Table.from_arrays(arrays, schema=schema)


def _restore_source_type(
    column: pl.Series,
    source_batch: ArrowBatch,
    row_indices: pl.Series | None,
    preserve_text_format: bool,
) -> pa.Array | pa.ChunkedArray:
    source_column = source_batch.frame[column.name]
    source_array = source_batch.arrow_table[column.name]
    if text_format := source_batch.text_formats.get(column.name):
        if not preserve_text_format or column.dtype != source_column.dtype:
            return column.to_arrow(compat_level=pl.CompatLevel.oldest())
        source_text = pl.Series(source_array)
        if row_indices is not None:
            source_column = source_column.gather(row_indices)
            source_text = source_text.gather(row_indices)
        is_observed = column.eq_missing(source_column) & source_column.is_not_null()
        return (
            source_text.zip_with(is_observed, text_format.format_values(column))
            .to_arrow()
            .cast(source_array.type)
        )
    if column.dtype != source_column.dtype and not _are_categorical(
        column.dtype, source_column.dtype
    ):
        # The schema requires another dtype, or the source column was entirely null.
        return column.to_arrow(compat_level=pl.CompatLevel.oldest())
    if is_opaque_type(source_array.type) and row_indices is not None:
        # An inserted row has the index of another row, but not its value.
        row_indices = row_indices.set(column.is_null(), None)
    if is_opaque_type(source_array.type) and column.equals(
        source_column if row_indices is None else source_column.gather(row_indices)
    ):
        return source_array if row_indices is None else source_array.take(row_indices.to_arrow())
    if (
        row_indices is None
        and source_column.null_count() == source_array.null_count
        and column.equals(source_column)
    ):
        return source_array
    try:
        return _cast_to_source_type(column, source_array)
    except pa.ArrowException as error:
        raise DataError(
            f"The imputed values of {column.name!r} cannot be cast to its type, "
            f"{source_array.type} ({mark_data(error)}). Set the column's `min` and `max`, or "
            "ignore it."
        ) from None


def _are_categorical(*dtypes: pl.DataType) -> bool:
    return all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in dtypes)


def _cast_to_source_type(column: pl.Series, source_array: pa.ChunkedArray) -> pa.Array:
    if column.dtype in (pl.Categorical, pl.Enum):
        column = column.cast(pl.String)
    values = column.to_arrow(compat_level=pl.CompatLevel.oldest())
    if not pa.types.is_dictionary(source_array.type):
        return values.cast(source_array.type)
    # Preserve the order of the categories, and the unused ones.
    dictionaries = [chunk.dictionary for chunk in source_array.chunks]
    return encode_dictionary_array(values, dictionaries, source_array.type)


def encode_dictionary_array(
    values: pa.Array, known_dictionaries: Sequence[pa.Array], dictionary_type: pa.DictionaryType
) -> pa.DictionaryArray:
    """Dictionary-encode `values`, with the categories of `known_dictionaries` first."""
    values = values.cast(dictionary_type.value_type)
    categories = pc.unique(pa.concat_arrays([*known_dictionaries, values.drop_null()]))
    codes = pc.index_in(values, categories).cast(dictionary_type.index_type)
    return pa.DictionaryArray.from_arrays(codes, categories, ordered=dictionary_type.ordered)

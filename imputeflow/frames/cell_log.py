"""Construction of the cell log: a frame with one row per missing cell."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from imputeflow.arrays import Array, Ints
from imputeflow.frames.adapter import DataFrame, FrameAdapter

_BASE_SCHEMA: dict[str, pl.DataType] = {
    "row": pl.Int64(),
    "column": pl.String(),
    "value": pl.String(),
    "method": pl.String(),
    "fallback": pl.String(),
    "clipped": pl.Boolean(),
    "reason": pl.String(),
    "constraint": pl.String(),
    "out_of_support": pl.Boolean(),
}
_INTERVAL_SCHEMA: dict[str, pl.DataType] = {
    "lower": pl.Float64(),
    "upper": pl.Float64(),
    "probability": pl.Float64(),
}
_EXPLANATION_SCHEMA: dict[str, pl.DataType] = {
    "why": pl.String(),
    "donors": pl.List(pl.Int64),
    "distances": pl.List(pl.Float64),
}


class DictionaryColumn(NamedTuple):
    """A dictionary-encoded string column: `dictionary[indices]`, with null for index -1."""

    dictionary: Array | Sequence[str | None]
    indices: Ints


_Chunk = Mapping[str, Array | DictionaryColumn]


def build_cell_log(
    adapter: FrameAdapter,
    chunks: Sequence[_Chunk],
    keys: Sequence[str],
    row_numbers: Ints,
    *,
    include_intervals: bool,
    include_explanations: bool,
) -> DataFrame:
    """Concatenate `chunks` into a cell log, sorted by row, in the library of `adapter`.

    Parameters
    ----------
    chunks : sequence of mappings
        Each maps log column names to values. `row` contains row indices into `adapter`. An absent
        column and NaN become null. A 2-D array becomes a list column without its negative or
        non-finite padding.
    keys : sequence of str
        Columns of `adapter` to copy into the log, to identify the rows.
    row_numbers : ndarray of shape (row_count,)
        The number to log for each row of `adapter`.
    """
    schema = dict(_BASE_SCHEMA)
    if include_intervals:
        schema |= _INTERVAL_SCHEMA
    if include_explanations:
        schema |= _EXPLANATION_SCHEMA
    frames = [_build_chunk_frame(chunk, schema) for chunk in chunks]
    cell_log = pl.concat([pl.DataFrame(schema=schema), *frames]).sort("row", maintain_order=True)
    row_indices = cell_log["row"].to_numpy()
    cell_log = cell_log.with_columns(row=pl.Series(row_numbers[row_indices], dtype=pl.Int64))
    key_columns = {
        _get_key_column_name(key, keys, schema): adapter.column_names.index(key) for key in keys
    }
    return adapter.convert_cell_log(cell_log, key_columns, row_indices)


def _get_key_column_name(key: str, keys: Sequence[str], log_columns: Collection[str]) -> str:
    """Prefix `key` with `key_` until it collides with neither a log column nor another key."""
    name = key
    while name in log_columns or (name != key and name in keys):
        name = f"key_{name}"
    return name


def _build_chunk_frame(chunk: _Chunk, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    row_count = len(cast(Array, chunk["row"]))
    return pl.DataFrame(
        [_build_series(name, chunk.get(name), dtype, row_count) for name, dtype in schema.items()]
    )


def _build_series(
    name: str, values: Array | DictionaryColumn | None, dtype: pl.DataType, row_count: int
) -> pl.Series:
    if values is None:
        return pl.Series(name, dtype=dtype).extend_constant(None, row_count)
    if isinstance(values, DictionaryColumn):
        return _decode_dictionary_column(name, values)
    if values.ndim == 1:
        return pl.Series(name, values, dtype, nan_to_null=values.dtype.kind == "f")
    is_valid = (pl.element() >= 0) & pl.element().cast(pl.Float64).is_finite()
    lists = pl.Series(name, values).cast(dtype).list.filter(is_valid)
    return pl.select(pl.when(lists.list.len() > 0).then(lists).alias(name)).to_series()


def _decode_dictionary_column(name: str, column: DictionaryColumn) -> pl.Series:
    dictionary = column.dictionary
    if isinstance(dictionary, np.ndarray) and dictionary.dtype.kind in "iuf":
        strings = pl.Series(name, dictionary).cast(pl.String)
    else:
        values = dictionary.tolist() if isinstance(dictionary, np.ndarray) else dictionary
        strings = pl.Series(
            name, [None if value is None else str(value) for value in values], pl.String
        )
    # Index -1 wraps around to the appended null.
    return strings.extend_constant(None, 1).gather(column.indices % (len(strings) + 1))

"""Cast parsed columns to the dtypes that a schema declares, where the cast is lossless."""

from collections.abc import Callable, Iterator, Mapping

import polars as pl

from imputeflow.storage.inference.type_inference import ColumnParser
from imputeflow.storage.source_batch import ColumnHints


def cast_to_dtype(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast `values`, interpreting naive datetimes as local times in the zone of `dtype`."""
    is_naive = isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone is None
    if is_naive and isinstance(dtype, pl.Datetime):
        values = values.dt.replace_time_zone(dtype.time_zone)
    return values.cast(dtype)


def select_lossless_dtypes(
    parsers: Mapping[str, ColumnParser],
    hints_by_column: Mapping[str, ColumnHints],
    iter_blocks: Callable[[], Iterator[pl.DataFrame]],
) -> dict[str, pl.DataType]:
    """Return the declared dtypes that differ from the parsed ones and can hold every value.

    The other columns keep their parsed dtype, so that schema validation can report the offending
    values. `iter_blocks` yields the table as text, and is called only if a cast can be lossy.
    """
    dtypes = {}
    for name, parser in parsers.items():
        dtype = hints_by_column[name].dtype
        if dtype is not None and dtype != parser.parse_text(pl.Series(dtype=pl.String)).dtype:
            dtypes[name] = dtype
    unverified_names = {
        name for name, dtype in dtypes.items() if not _is_always_castable(parsers[name], dtype)
    }
    if not unverified_names:
        return dtypes
    for text_frame in iter_blocks():
        for name in unverified_names & dtypes.keys():
            if not _is_lossless_cast(parsers[name].parse_text(text_frame[name]), dtypes[name]):
                del dtypes[name]
    return dtypes


def _is_always_castable(parser: ColumnParser, dtype: pl.DataType) -> bool:
    """Return whether the cast needs no check, which saves most schemas a pass over the file."""
    return dtype == pl.Categorical if parser.value_format is None else dtype.is_float()


def _is_lossless_cast(values: pl.Series, dtype: pl.DataType) -> bool:
    try:
        cast_values = cast_to_dtype(values, dtype)
    except pl.exceptions.PolarsError:
        return False
    may_truncate = dtype.is_integer() or dtype == pl.Date
    return not may_truncate or cast_values.cast(values.dtype).equals(values)

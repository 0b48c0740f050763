"""The `FrameAdapter` implementation for polars DataFrames and LazyFrames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import cast

import numpy as np
import polars as pl

from imputeflow.arrays import Array, Ints, Mask
from imputeflow.errors import DataError
from imputeflow.frames.column_data import (
    ColumnData,
    build_decimal_column,
    build_float_column,
    build_temporal_column,
    build_time_of_day_column,
)
from imputeflow.frames.scalar_conversion import to_timedelta_array

PLACEHOLDER_SERIES_NAME = "column"
"""Temporary name of a Series, because polars treats names like `*` or `^a.*$` as selectors."""

# For fewer rows, a Python loop is faster than a polars query, which has a fixed overhead.
_MIN_ROWS_FOR_QUERY = 64
_NANOSECONDS_PER_SECOND = 1e9


class PolarsAdapter:
    """Implements `FrameAdapter`. A LazyFrame is collected on construction."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._is_lazy = isinstance(frame, pl.LazyFrame)
        if isinstance(frame, pl.LazyFrame):
            with translate_query_errors():
                frame = frame.collect()
        self.native_frame = frame
        self.column_names = frame.columns
        self.row_count = frame.height
        self._columns = [column.alias(PLACEHOLDER_SERIES_NAME) for column in frame.get_columns()]

    def read_column(self, column_index: int) -> ColumnData:
        return _read_series(self._columns[column_index])

    def get_index_readers(self) -> Mapping[str, Callable[[], ColumnData]]:
        return {}

    def write_fills(
        self, fills: Mapping[int, tuple[Ints, Array]], indicators: Mapping[str, Mask]
    ) -> pl.DataFrame:
        if not self._columns:
            return self.native_frame.clone()
        columns = list(self._columns)
        for column_index, (row_indices, values) in fills.items():
            columns[column_index] = _fill_series(columns[column_index], row_indices, values)
        return self._build_frame(columns, indicators)

    def mask_cells(self, masks: Mapping[int, Mask]) -> pl.DataFrame:
        columns = list(self._columns)
        for column_index, mask in masks.items():
            column = columns[column_index].clone()
            columns[column_index] = column.scatter(np.flatnonzero(mask), None)
        return self._build_frame(columns, indicators={})

    def restore_dtypes(self, frame: object, row_mask: Mask | None) -> pl.DataFrame:
        # All polars dtypes are nullable, so `mask_cells` converts none.
        return cast(pl.DataFrame, frame)

    def insert_rows(
        self,
        source_indices: Ints,
        inserted_indices: Ints,
        copied_names: Sequence[str],
        values: Mapping[str, Array],
    ) -> pl.DataFrame:
        nullable_indices = pl.Series(source_indices).scatter(inserted_indices, None)
        columns = []
        for name, source in zip(self.column_names, self._columns, strict=True):
            column = source.gather(source_indices if name in copied_names else nullable_indices)
            columns.append(
                _fill_series(column, inserted_indices, values[name]) if name in values else column
            )
        return self._build_frame(columns, indicators={})

    def restore_complete_dtypes(self, frame: object) -> pl.DataFrame:
        return cast(pl.DataFrame, frame)

    def take_rows(self, row_indices: Ints) -> pl.DataFrame:
        return self.native_frame[row_indices] if len(row_indices) else self.native_frame.clear()

    def to_polars(self, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame({name: self._columns[self.column_names.index(name)] for name in names})

    def convert_cell_log(
        self, cell_log: pl.DataFrame, key_columns: Mapping[str, int], row_indices: Ints
    ) -> pl.DataFrame:
        keys = {
            name: self._columns[column_index].gather(row_indices)
            for name, column_index in key_columns.items()
        }
        return pl.DataFrame({"row": cell_log["row"], **keys, **cell_log.to_dict()})

    def to_input_type(self, frame: object) -> pl.DataFrame | pl.LazyFrame:
        result = cast(pl.DataFrame, frame)
        return result.lazy() if self._is_lazy else result

    def _build_frame(
        self, columns: Sequence[pl.Series], indicators: Mapping[str, Mask]
    ) -> pl.DataFrame:
        return pl.DataFrame({**dict(zip(self.column_names, columns, strict=True)), **indicators})


@contextmanager
def translate_query_errors() -> Iterator[None]:
    """Convert an error from evaluating a user's LazyFrame to `DataError`."""
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        raise DataError(f"The LazyFrame cannot be collected. Fix its query: {error}") from error


def _read_series(column: pl.Series) -> ColumnData:
    dtype = column.dtype
    if dtype.is_float():
        return build_float_column(column.to_numpy())
    has_nulls = column.null_count() > 0
    missing_mask = column.is_null().to_numpy() if has_nulls else np.zeros(len(column), bool)
    if dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128):
        return ColumnData("integer", _to_integer_array(column), missing_mask, rounding_step=1)
    if isinstance(dtype, pl.Decimal):
        values = column.cast(pl.Float64).to_numpy()
        return build_decimal_column(values, dtype.precision, dtype.scale)
    if isinstance(dtype, pl.Date | pl.Datetime | pl.Duration):
        return build_temporal_column(
            _to_integer_array(column.to_physical()),
            getattr(dtype, "time_unit", "D"),
            missing_mask,
            getattr(dtype, "time_zone", None),
            is_duration=dtype == pl.Duration,
        )
    if dtype == pl.Time:
        seconds = _to_integer_array(column.to_physical()) / _NANOSECONDS_PER_SECOND
        return build_time_of_day_column(seconds, missing_mask)
    if isinstance(dtype, pl.Enum):
        return ColumnData(
            "codes",
            _to_integer_array(column.to_physical()),
            missing_mask,
            dtype.categories.to_list(),
            is_categorical=True,
            ordered=True,
            has_fixed_categories=True,
        )
    if dtype in (pl.Boolean, pl.Null):
        codes = _to_integer_array(column.cast(pl.UInt8))
        return ColumnData("codes", codes, missing_mask, [False, True])
    if dtype in (pl.String, pl.Categorical):
        codes, categories = _factorize_strings(column)
        is_categorical = dtype != pl.String
        return ColumnData("codes", codes, missing_mask, categories, is_categorical=is_categorical)
    return ColumnData("other", np.empty(0), missing_mask)


def _to_integer_array(column: pl.Series) -> Ints:
    """Convert to NumPy with 0 for null, because `to_numpy` converts nullable integers to floats."""
    return (column.fill_null(0) if column.null_count() else column).to_numpy()


def _factorize_strings(column: pl.Series) -> tuple[Ints, list[str]]:
    """Return `(codes, categories)`. Nulls get code 0."""
    if len(column) < _MIN_ROWS_FOR_QUERY:
        codes_by_value: dict[str, int] = {}
        codes = [
            0 if value is None else codes_by_value.setdefault(value, len(codes_by_value))
            for value in column.to_list()
        ]
        return np.array(codes, np.int64), list(codes_by_value)
    column = column.cast(pl.String)
    categories = column.drop_nulls().unique()
    return _to_integer_array(column.cast(pl.Enum(categories)).to_physical()), categories.to_list()


def _fill_series(column: pl.Series, row_indices: Ints, values: Array) -> pl.Series:
    """Return a copy of `column` with `values` at `row_indices`."""
    dtype = column.dtype
    fills = pl.Series(
        column.name, values.tolist() if values.dtype == object else values, strict=False
    )
    if not _can_store(dtype, fills.dtype) and _is_all_missing(column):
        # The dtype of an all-missing column is arbitrary, so use the dtype of `values`.
        return fills.clear(len(column)).scatter(row_indices, fills)
    if isinstance(dtype, pl.Duration):
        fills = pl.Series(to_timedelta_array(values))
    elif isinstance(dtype, pl.Datetime) and dtype.time_zone:
        fills = fills.dt.replace_time_zone("UTC")
    if fills.dtype != dtype:
        fills = fills.cast(dtype)
    return column.clone().scatter(row_indices, fills)


def _is_all_missing(column: pl.Series) -> bool:
    values = column.drop_nulls()
    return (values.drop_nans() if column.dtype.is_float() else values).is_empty()


def _can_store(column_dtype: pl.DataType, value_dtype: pl.DataType) -> bool:
    if value_dtype == pl.String:
        return column_dtype in (pl.String, pl.Categorical, pl.Enum)
    if value_dtype.is_temporal():
        return column_dtype in (pl.Date, pl.Datetime, pl.Time)
    if value_dtype == pl.Boolean:
        return column_dtype == pl.Boolean or column_dtype.is_integer()
    return column_dtype.is_numeric() or column_dtype == pl.Duration

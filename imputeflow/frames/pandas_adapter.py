"""The `FrameAdapter` implementations for pandas DataFrames and NumPy arrays."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from imputeflow.arrays import Array, Ints, Mask
from imputeflow.errors import DataError
from imputeflow.frames.column_data import (
    ColumnData,
    build_decimal_column,
    build_float_column,
    build_temporal_column,
    build_time_of_day_column,
)
from imputeflow.frames.dates import to_seconds_since_midnight
from imputeflow.frames.scalar_conversion import to_timedelta_array

if TYPE_CHECKING:
    import polars as pl

_Series: TypeAlias = "pd.Series[Any]"
# A NumPy or extension dtype. pandas-stubs does not declare the attributes that are used here.
_Dtype: TypeAlias = Any

# Values of `dtype.kind`.
_NUMERIC_KINDS = "iuf"
_TEMPORAL_KINDS = "mM"
_DATETIME_KIND = "M"
_TIMEDELTA_KIND = "m"


class PandasAdapter:
    """Implements `FrameAdapter` for NumPy-backed, nullable, sparse and Arrow-backed columns."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.native_frame = frame
        self.column_names = [str(name) for name in frame.columns.tolist()]
        self.row_count = len(frame)
        # Fast path: an all-float64 frame is read and written as one matrix, without Series objects.
        is_all_float64 = all(dtype == np.float64 for dtype in frame.dtypes.tolist())
        self._float_matrix = frame.to_numpy() if is_all_float64 else None
        self._columns = [] if is_all_float64 else [column for _, column in frame.items()]

    def read_column(self, column_index: int) -> ColumnData:
        if self._float_matrix is not None:
            return build_float_column(self._float_matrix[:, column_index])
        return _read_series(self._columns[column_index])

    def get_index_readers(self) -> Mapping[str, Callable[[], ColumnData]]:
        level_names = self.native_frame.index.names
        names = ["index"] if level_names == [None] else map(str, level_names)
        return {name: partial(self._read_index_level, level) for level, name in enumerate(names)}

    def write_fills(
        self, fills: Mapping[int, tuple[Ints, Array]], indicators: Mapping[str, Mask]
    ) -> pd.DataFrame:
        if self._float_matrix is not None and all(
            values.dtype.kind in _NUMERIC_KINDS for _, values in fills.values()
        ):
            frame = self._fill_matrix(self._float_matrix, fills)
        else:
            frame = self._fill_columns(fills)
        return self._append_indicators(frame, indicators) if indicators else frame

    def mask_cells(self, masks: Mapping[int, Mask]) -> pd.DataFrame:
        frame = self.native_frame.copy(deep=False)
        for column_index, mask in masks.items():
            column = frame.iloc[:, column_index]
            if _is_non_nullable(column.dtype):
                column = column.convert_dtypes()
            _set_column(frame, column_index, column.mask(mask))
        return frame

    def restore_dtypes(self, frame: object, row_mask: Mask | None) -> pd.DataFrame:
        """Restore NumPy integer and boolean dtypes. Unimputed cells keep their sentinel."""
        result = cast(pd.DataFrame, frame).copy(deep=False)
        for column_index, original in enumerate(self._columns):
            if not _is_non_nullable(original.dtype):
                continue
            imputed = result.iloc[:, column_index]
            if imputed.dtype == original.dtype:
                continue
            original_values = original.to_numpy()
            if row_mask is not None:
                original_values = original_values[row_mask]
            imputed_values = imputed.to_numpy(original_values.dtype, na_value=0)
            _set_column(
                result, column_index, np.where(imputed.isna(), original_values, imputed_values)
            )
        return result

    def insert_rows(
        self,
        source_indices: Ints,
        inserted_indices: Ints,
        copied_names: Sequence[str],
        values: Mapping[str, Array],
    ) -> pd.DataFrame:
        is_inserted = np.zeros(len(source_indices), bool)
        is_inserted[inserted_indices] = True
        key_names = {*copied_names, *values}

        def expand(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
            masks = {
                index: is_inserted for index, name in enumerate(names) if name not in key_names
            }
            fills = {
                index: (inserted_indices, values[name])
                for index, name in enumerate(names)
                if name in values
            }
            frame = frame.take(source_indices)
            for index, dtype in enumerate(frame.dtypes):
                if isinstance(dtype, pd.SparseDtype) and _is_non_nullable(dtype.subtype):
                    _set_column(frame, index, np.asarray(frame.iloc[:, index]))
            masked = PandasAdapter(frame).mask_cells(masks)
            return PandasAdapter(masked).write_fills(fills, {})

        frame = expand(self.native_frame.reset_index(drop=True), self.column_names)
        index, level_names = self.native_frame.index, list(self.get_index_readers())
        if index.names == [None] and index.dtype.kind in "iu" and "index" not in key_names:
            return frame.reset_index(drop=True)
        levels = expand(index.to_frame(index=False), level_names)
        if isinstance(index, pd.MultiIndex):
            return frame.set_axis(pd.MultiIndex.from_frame(levels, names=index.names))
        return frame.set_axis(pd.Index(levels.iloc[:, 0]).rename(index.name))

    def restore_complete_dtypes(self, frame: object) -> pd.DataFrame:
        result = cast(pd.DataFrame, frame)
        for column_index, original in enumerate(self._columns):
            dtype = _to_dense(original).dtype
            if _is_non_nullable(dtype) and not (column := result.iloc[:, column_index]).hasnans:
                _set_column(result, column_index, column.astype(dtype).astype(original.dtype))
        return result

    def take_rows(self, row_indices: Ints) -> pd.DataFrame:
        return self.native_frame.iloc[row_indices]

    def to_polars(self, names: Sequence[str]) -> "pl.DataFrame":
        import polars as pl

        columns = {name: self.native_frame.iloc[:, self.column_names.index(name)] for name in names}
        return pl.DataFrame(
            {name: pl.from_pandas(_to_dense(column)) for name, column in columns.items()}
        )

    def convert_cell_log(
        self, cell_log: "pl.DataFrame", key_columns: Mapping[str, int], row_indices: Ints
    ) -> pd.DataFrame:
        frame = cell_log.to_pandas()
        for log_index, (name, column_index) in enumerate(key_columns.items(), start=1):
            keys = self.native_frame.iloc[row_indices, column_index]
            frame.insert(log_index, name, keys.reset_index(drop=True))
        return frame

    def to_input_type(self, frame: object) -> pd.DataFrame | Array:
        return cast(pd.DataFrame, frame)

    def _read_index_level(self, level: int) -> ColumnData:
        level_frame = self.native_frame.index.get_level_values(level).to_frame(index=False)
        return PandasAdapter(level_frame).read_column(0)

    def _fill_matrix(self, matrix: Array, fills: Mapping[int, tuple[Ints, Array]]) -> pd.DataFrame:
        matrix = matrix.copy(order="F")
        for column_index, (row_indices, values) in fills.items():
            matrix[row_indices, column_index] = values
        # pandas' subclassing hooks preserve the frame's class, `attrs` and flags.
        source: Any = self.native_frame
        frame = source._constructor(matrix, source.index, source.columns, copy=False)
        return cast(pd.DataFrame, frame.__finalize__(source))

    def _fill_columns(self, fills: Mapping[int, tuple[Ints, Array]]) -> pd.DataFrame:
        source = self.native_frame
        frame = source.copy(deep=False)
        for column_index, (row_indices, values) in fills.items():
            column = self._columns[column_index] if self._columns else source.iloc[:, column_index]
            imputed = _fill_series(column, row_indices, values)
            if imputed.dtype == np.dtype(object):
                # Without an explicit dtype, pandas would infer a string or datetime dtype.
                imputed = pd.Series(imputed, source.index, dtype=object)
            _set_column(frame, column_index, imputed)
        return frame

    def _append_indicators(
        self, frame: pd.DataFrame, indicators: Mapping[str, Mask]
    ) -> pd.DataFrame:
        source = self.native_frame
        indicator_frame = pd.DataFrame(dict(indicators), source.index)
        if source.columns.nlevels > 1:
            keys: dict[str, Any] = {str(key): key for key in source.columns.tolist()}
            indicator_frame.columns = pd.MultiIndex.from_tuples(
                _build_indicator_key(name, keys) for name in indicators
            )
        frame = pd.concat([frame, indicator_frame], axis=1)
        frame.attrs = source.attrs
        frame.columns = frame.columns.set_names(source.columns.names)
        return frame


class NumpyAdapter(PandasAdapter):
    """Adapts a 2-D array, as passed within a scikit-learn Pipeline. Columns are named x0, x1..."""

    def __init__(self, array: Array) -> None:
        names = [f"x{index}" for index in range(array.shape[1])]
        super().__init__(pd.DataFrame(array, columns=names))
        self._dtype = array.dtype if array.dtype.kind in "iufb" else np.dtype(object)

    def insert_rows(self, *arguments: Any) -> pd.DataFrame:
        if _is_non_nullable(self._dtype):
            raise DataError(
                f"frequency cannot insert rows into an array of dtype {self._dtype}, which has no "
                "missing value. Convert it to float."
            )
        return super().insert_rows(*arguments)

    def to_input_type(self, frame: object) -> Array:
        # Without an explicit dtype, floats and boolean indicators would give an object array.
        return cast(pd.DataFrame, frame).to_numpy(self._dtype, copy=True)


def _build_indicator_key(name: str, keys: Mapping[str, tuple[object, ...]]) -> tuple[object, ...]:
    """Move the suffix of `name` to the last non-empty level of its column's MultiIndex key."""
    column_name, _, suffix = name.rpartition("_")
    key = keys[column_name]
    level = max((index for index, name in enumerate(key) if name != ""), default=0)
    indicator_key = (*key[:level], f"{key[level]}_{suffix}", *key[level + 1 :])
    if str(indicator_key) in keys:
        raise DataError(
            f"The table already has a column {indicator_key}. Rename or drop it, or turn "
            "`indicators` off."
        )
    return indicator_key


def _read_series(column: _Series) -> ColumnData:
    column = _to_dense(column)
    dtype: _Dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = cast(pd.Categorical, column.array).codes
        return ColumnData(
            "codes",
            codes,
            codes < 0,
            dtype.categories.tolist(),
            is_categorical=True,
            ordered=bool(dtype.ordered),
            has_fixed_categories=bool(dtype.ordered),
        )
    if dtype.kind == "f":
        return build_float_column(column.to_numpy(_get_numpy_dtype(dtype), na_value=np.nan))
    if dtype.kind in "iu":
        values = column.to_numpy(_get_numpy_dtype(dtype), na_value=0)
        return ColumnData("integer", values, np.asarray(column.array.isna()), rounding_step=1)
    if decimal_type := _get_decimal_type(dtype):
        values = column.to_numpy(np.float64, na_value=np.nan)
        return build_decimal_column(values, decimal_type.precision, decimal_type.scale)
    if dtype.kind in _TEMPORAL_KINDS:
        return _read_temporal_series(column)
    return _factorize_series(column)


def _read_temporal_series(column: _Series) -> ColumnData:
    if isinstance(column.dtype, np.dtype):
        values = column.to_numpy()
        time_zone = None
    else:
        arrow_array = pa.array(column)
        if pa.types.is_date(arrow_array.type):
            arrow_array = arrow_array.cast(pa.date32())
        values = arrow_array.to_numpy(zero_copy_only=False)
        time_zone = getattr(arrow_array.type, "tz", None)
    unit, _ = np.datetime_data(values.dtype)
    is_duration = values.dtype.kind == _TIMEDELTA_KIND
    return build_temporal_column(
        values.view(np.int64), unit, np.isnat(values), time_zone, is_duration=is_duration
    )


def _factorize_series(column: _Series) -> ColumnData:
    try:
        codes, unique_values = column.array.factorize()
    except (TypeError, pa.ArrowNotImplementedError):  # Lists, dicts and other nested values.
        return ColumnData("other", np.empty(0), column.isna().to_numpy())
    categories = unique_values.tolist()
    if categories and all(isinstance(category, time) for category in categories):
        seconds = np.array([to_seconds_since_midnight(category) for category in categories])
        return build_time_of_day_column(seconds[codes], codes < 0)
    return ColumnData("codes", codes, codes < 0, categories)


def _fill_series(column: _Series, row_indices: Ints, values: Array) -> Any:
    """Return a copy of `column`, as an array or a Series, with `values` at `row_indices`."""
    dtype: _Dtype = column.dtype
    if isinstance(dtype, pd.SparseDtype):
        return pd.array(_fill_series(_to_dense(column), row_indices, values), dtype)
    is_numpy_backed = isinstance(dtype, np.dtype) and dtype.kind not in _TEMPORAL_KINDS
    array: Any = column.to_numpy() if is_numpy_backed else column.array
    if isinstance(dtype, pd.CategoricalDtype):
        existing_categories = set(dtype.categories.tolist())
        new_categories = [
            value for value in dict.fromkeys(values.tolist()) if value not in existing_categories
        ]
        if new_categories:
            array = array.add_categories(new_categories)
    elif not _can_store(dtype, values[0]) and pd.isna(column.to_numpy(object)).all():
        # The dtype of an all-missing column is arbitrary, so infer a new one from `values`.
        imputed = pd.Series(values.tolist(), index=row_indices)
        return imputed.reindex(range(len(column))).set_axis(column.index)
    array = array.copy()
    array[row_indices] = _cast_values(values, dtype)
    return array


def _cast_values(values: Array, dtype: _Dtype) -> object:
    """Convert decoded values for assignment to an array of `dtype`."""
    if dtype.kind == _DATETIME_KIND:
        timestamps: Any = pd.array(values)
        if getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None):
            timestamps = timestamps.tz_localize("UTC")
        return timestamps.astype(dtype)
    if dtype.kind == _TIMEDELTA_KIND:
        return pd.array(to_timedelta_array(values)).astype(dtype)
    if dtype.kind in "iufb":
        return values.astype(_get_numpy_dtype(dtype))
    if decimal_type := _get_decimal_type(dtype):
        return [Decimal(f"{value:.{decimal_type.scale}f}") for value in values.tolist()]
    return values


def _can_store(dtype: _Dtype, value: object) -> bool:
    """Return whether `dtype` can store values of the type of `value`."""
    if dtype == np.dtype(object):
        return True
    if isinstance(value, str):
        return bool(dtype.kind in "OU" and dtype != pd.ArrowDtype(pa.null()))
    if isinstance(value, date | np.datetime64):
        return bool(dtype.kind == _DATETIME_KIND)
    if isinstance(value, bool):
        return bool(dtype.kind in "biu")
    return bool(_get_decimal_type(dtype) or dtype.kind in _NUMERIC_KINDS + _TIMEDELTA_KIND)


def _set_column(frame: pd.DataFrame, column_index: int, values: Any) -> None:
    # Unlike assignment through `iloc`, this replaces the column instead of writing into it.
    frame.isetitem(column_index, values)


def _is_non_nullable(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iub"


def _get_numpy_dtype(dtype: _Dtype) -> np.dtype[Any]:
    return cast("np.dtype[Any]", getattr(dtype, "numpy_dtype", dtype))


def _get_decimal_type(dtype: object) -> "pa.DataType | None":
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(dtype.pyarrow_dtype):
        return dtype.pyarrow_dtype
    return None


def _to_dense(column: _Series) -> _Series:
    if not isinstance(column.dtype, pd.SparseDtype):
        return column
    values = np.asarray(column.array)
    return pd.Series(values, dtype=values.dtype)

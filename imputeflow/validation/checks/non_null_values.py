"""The representation on which checks operate: a column's non-null values as a pandas Index."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from imputeflow.arrays import Mask

RowIndexArray: TypeAlias = NDArray[np.intp]
# An Index supports the required Series operations with much less overhead per call.
ValueIndex: TypeAlias = "pd.Index[Any]"

_NUMERIC_OR_BOOLEAN_KINDS = "biuf"


@dataclass(frozen=True)
class NonNullValues:
    """The values of a column that are neither null nor NaN, and their rows."""

    values: ValueIndex
    non_null_mask: Mask
    """Shape (row_count,). True for the rows that are in `values`."""

    @property
    def row_indices(self) -> RowIndexArray:
        """The row index of each element of `values`."""
        return np.flatnonzero(self.non_null_mask)

    @classmethod
    def from_column(cls, column: "pd.Series[Any] | pd.Index[Any] | pl.Series") -> Self:
        """Extract the non-null values of a pandas or polars column."""
        array: Any
        if isinstance(column, pl.Series):
            if not column.dtype.is_float():
                values = _convert_polars_series(column.drop_nulls())
                return cls(values, column.is_not_null().to_numpy())
            array = column.to_numpy()
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind in _NUMERIC_OR_BOOLEAN_KINDS:
            array = column.to_numpy()
        elif column.dtype.kind == "f":
            # Masked and Arrow float arrays can contain both NaN and NA.
            array = column.to_numpy(getattr(column.dtype, "numpy_dtype", None), na_value=np.nan)
        else:
            array = column.array
        non_null_mask = ~np.asarray(pd.isna(array))
        if not non_null_mask.all():
            array = array[non_null_mask]
        return cls(to_value_index(array), non_null_mask)


def to_value_index(array: Any) -> ValueIndex:
    """Convert a NumPy or pandas array without nulls to an Index with a canonical dtype.

    Categorical, nullable, Arrow and object storage is unwrapped, so that checks depend only on the
    values.
    """
    if isinstance(array.dtype, pd.CategoricalDtype):
        return to_value_index(array.categories.array).take(array.codes)
    if isinstance(array.dtype, pd.ArrowDtype):
        series: Any = pl.from_arrow(array.__arrow_array__())
        return _convert_polars_series(series)
    if array.dtype.kind in _NUMERIC_OR_BOOLEAN_KINDS:
        array = np.asarray(array)
        if array.dtype == np.float16:  # Index does not support float16.
            array = array.astype(np.float32)
    values: ValueIndex = pd.Index(array, copy=False, tupleize_cols=False)
    if values.dtype != object:
        return values
    values = values.infer_objects()
    if values.inferred_type == "datetime" and all(value.tzinfo for value in values):
        # `infer_objects` leaves datetimes with mixed time zones as objects.
        return pd.DatetimeIndex(pd.to_datetime(values, utc=True))
    return pd.DatetimeIndex(values) if values.inferred_type == "date" else values


def _convert_polars_series(series: pl.Series) -> ValueIndex:
    if series.dtype.is_nested() or series.dtype in (pl.Int128, pl.UInt128, pl.Object):
        return to_value_index(np.fromiter(series.to_list(), object, len(series)))
    if isinstance(series.dtype, pl.Categorical | pl.Enum):
        series = series.cast(pl.String)
    if series.dtype.is_integer() or series.dtype.is_float() or series.dtype == pl.Boolean:
        return to_value_index(series.to_numpy())
    return to_value_index(series.to_pandas().array)

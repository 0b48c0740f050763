"""The `FrameAdapter` protocol, a common interface to pandas, polars and NumPy tables."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from imputeflow.arrays import Array, Ints, Mask
from imputeflow.errors import DataError
from imputeflow.frames.column_data import ColumnData

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from imputeflow.frames.polars_adapter import PolarsAdapter

DataFrame: TypeAlias = "pd.DataFrame | pl.DataFrame"
Frame: TypeAlias = "DataFrame | pl.LazyFrame | Array"
"""Any table that the public functions accept."""
FrameT = TypeVar("FrameT", bound=Frame)


class FrameAdapter(Protocol):
    """Reads the columns of a frame as arrays, and builds modified copies in the frame's library.

    No method modifies the wrapped frame. Rows and columns are addressed by zero-based index.
    """

    native_frame: Any
    """The wrapped `DataFrame`, collected if it was lazy. In a job it is always a polars frame."""
    column_names: list[str]
    row_count: int

    def read_column(self, column_index: int) -> ColumnData:
        """Return a column as arrays, which may share memory with the frame."""

    def get_index_readers(self) -> Mapping[str, Callable[[], ColumnData]]:
        """Return a reader for each pandas index level. A single unnamed level is named `index`."""

    def write_fills(
        self, fills: Mapping[int, tuple[Ints, Array]], indicators: Mapping[str, Mask]
    ) -> DataFrame:
        """Return a copy with the imputed values written and the `indicators` columns appended.

        `fills` maps a column index to `(row_indices, values)`.
        """

    def mask_cells(self, masks: Mapping[int, Mask]) -> DataFrame:
        """Return a copy with missing values where `masks[column_index]` is true.

        A dtype that cannot represent missing values is converted to a nullable one.
        """

    def restore_dtypes(self, frame: DataFrame, row_mask: Mask | None) -> DataFrame:
        """Undo the dtype conversions of `mask_cells` in `frame`, the imputed result.

        `row_mask` selects the rows of the wrapped frame that `frame` contains. None means all.
        """

    def insert_rows(
        self,
        source_indices: Ints,
        inserted_indices: Ints,
        copied_names: Sequence[str],
        values: Mapping[str, Array],
    ) -> DataFrame:
        """Return the rows at `source_indices`, of which those at `inserted_indices` are new.

        A new row keeps the columns in `copied_names`, gets `values`, and is missing elsewhere.
        Both may name pandas index levels. Dtypes are converted as in `mask_cells`.
        """

    def restore_complete_dtypes(self, frame: DataFrame) -> DataFrame:
        """Undo the dtype conversions of `insert_rows` in the complete columns of `frame`."""

    def take_rows(self, row_indices: Ints) -> DataFrame:
        """Return the rows at `row_indices`."""

    def to_polars(self, names: Sequence[str]) -> "pl.DataFrame":
        """Return the named columns as a polars frame."""

    def convert_cell_log(
        self, cell_log: "pl.DataFrame", key_columns: Mapping[str, int], row_indices: Ints
    ) -> DataFrame:
        """Convert `cell_log` to the frame's library, and insert the key columns after `row`.

        `key_columns` maps each name in the log to a column index in the wrapped frame, whose
        values are taken at `row_indices`.
        """

    def to_input_type(self, frame: DataFrame) -> Frame:
        """Convert `frame` to a LazyFrame or an ndarray if the adapter was created from one."""


@overload
def adapt_frame(frame: "pl.DataFrame") -> "PolarsAdapter": ...
@overload
def adapt_frame(frame: object) -> FrameAdapter: ...
def adapt_frame(frame: object) -> FrameAdapter:
    """Wrap `frame` in the adapter of its library. A LazyFrame is collected.

    Raises
    ------
    DataError
        If `frame` has an unsupported type or duplicate column names.
    """
    # Avoid the imports: `frame` can only belong to a library that is already in `sys.modules`.
    pandas = sys.modules.get("pandas")
    polars = sys.modules.get("polars")
    adapter: FrameAdapter
    if pandas and isinstance(frame, pandas.DataFrame):
        from imputeflow.frames.pandas_adapter import PandasAdapter

        adapter = PandasAdapter(frame)
    elif polars and isinstance(frame, polars.DataFrame | polars.LazyFrame):
        from imputeflow.frames.polars_adapter import PolarsAdapter

        adapter = PolarsAdapter(frame)
    elif isinstance(frame, np.ndarray) and frame.ndim == 2:
        from imputeflow.frames.pandas_adapter import NumpyAdapter

        adapter = NumpyAdapter(frame)
    else:
        raise DataError(
            f"Expected a pandas or polars DataFrame, got {type(frame).__name__}. "
            "Convert the data to a DataFrame; for a Series, use .to_frame()."
        )
    validate_unique_column_names(adapter.column_names)
    return adapter


def is_lazy_frame(frame: object) -> bool:
    """Return whether `frame` is a polars LazyFrame, without importing polars."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(frame, polars.LazyFrame)


def validate_unique_column_names(names: Sequence[str]) -> None:
    """Raise `DataError` if a name occurs more than once."""
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise DataError(f"{count} columns are named {name!r}. Column names must be unique.")

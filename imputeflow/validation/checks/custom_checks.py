"""Execution of user-defined pandera checks, on frames that may have missing values."""

from collections.abc import Collection, Hashable, Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from imputeflow.arrays import Mask
from imputeflow.errors import mark_data
from imputeflow.frames.adapter import DataFrame
from imputeflow.validation.checks.failures import MAX_EXAMPLE_ROWS, FailureCollector
from imputeflow.validation.checks.non_null_values import NonNullValues, RowIndexArray
from imputeflow.validation.spec import CustomCheck, DtypeSpec, FrameLibrary

_CONVERTIBLE_FAMILIES = ("number", "integer", "boolean", "text", "date", "datetime")


class CustomCheckInput:
    """The frame that custom checks receive: converted to their library and the declared dtypes.

    Parameters
    ----------
    frame : DataFrame
        The frame under validation.
    column_keys : mapping of str to hashable
        The columns to expose, as each name's key in `frame`. pandas keys need not be strings.
    typed_columns : mapping of str to (DtypeSpec, NonNullValues)
        The converted values of the columns that have a declared dtype and conform to it.
    """

    def __init__(
        self,
        frame: DataFrame,
        column_keys: Mapping[str, Any],
        typed_columns: Mapping[str, tuple[DtypeSpec, NonNullValues]],
    ) -> None:
        self.column_names = list(column_keys)
        self._source = frame
        self._column_keys = column_keys
        self._typed_columns = typed_columns
        self._frames_by_library: dict[FrameLibrary, DataFrame] = {}
        self._non_null_masks = {
            name: column.non_null_mask for name, (_, column) in typed_columns.items()
        }

    def get_column_key(self, name: str, library: FrameLibrary) -> Any:
        """Return the key of column `name` in `get_frame(library)`."""
        return self._column_keys[name] if library == "pandas" else name

    def get_complete_row_mask(self, names: Collection[str]) -> Mask:
        """Return a mask of the rows that have no missing value in the columns `names`."""
        complete_mask = np.ones(len(self._source), bool)
        for name in names:
            if name not in self._non_null_masks:
                column = NonNullValues.from_column(self._get_source_column(name))
                self._non_null_masks[name] = column.non_null_mask
            complete_mask &= self._non_null_masks[name]
        return complete_mask

    def get_frame(self, library: FrameLibrary) -> DataFrame:
        """Return the converted frame, which is built on first use."""
        if library not in self._frames_by_library:
            frame = (
                self._build_pandas_frame() if library == "pandas" else self._build_polars_frame()
            )
            self._frames_by_library[library] = frame
        return self._frames_by_library[library]

    def _build_pandas_frame(self) -> pd.DataFrame:
        columns = {}
        for name, key in self._column_keys.items():
            column = self._convert_column(name)
            if isinstance(column, pl.Series):
                column = column.to_pandas()
            columns[key] = column.reset_index(drop=True)
        frame = pd.DataFrame(columns, index=pd.RangeIndex(len(self._source)), copy=False)
        if isinstance(self._source, pl.DataFrame):
            return frame
        return frame.set_axis(self._source.index)

    def _build_polars_frame(self) -> pl.DataFrame:
        columns = {
            name: _to_polars_series(self._convert_column(name)) for name in self.column_names
        }
        return pl.DataFrame(columns).fill_nan(None)

    def _get_source_column(self, name: str) -> Any:
        return self._source[self._column_keys[name]]

    def _convert_column(self, name: str) -> Any:
        """Return column `name` in its declared dtype, as a pandas or polars Series."""
        source_column = self._get_source_column(name)
        if name not in self._typed_columns:
            return source_column
        dtype, column = self._typed_columns[name]
        if dtype.family == "category":
            if not isinstance(source_column, pl.Series):
                return source_column.astype("category")
            is_string = source_column.dtype == pl.String
            return source_column.cast(pl.Categorical) if is_string else source_column
        if dtype.family not in _CONVERTIBLE_FAMILIES:
            return source_column
        values: Any = column.values
        if dtype.family == "date":
            values = pd.DatetimeIndex(values).date
        series = pd.Series(values, index=column.row_indices, copy=False)
        if column.non_null_mask.all():
            return series
        if dtype.family in ("integer", "boolean"):
            series = series.convert_dtypes()  # A nullable dtype is preserved by `reindex`.
        return series.reindex(range(len(column.non_null_mask)))


def run_custom_check(
    custom_check: CustomCheck,
    column_name: str | None,
    check_input: CustomCheckInput,
    collector: FailureCollector,
) -> None:
    """Run a column-level check, or a frame-level check if `column_name` is None.

    If the input has missing values in the columns that the check can read, the check runs on the
    complete rows, and only row-wise failures are recorded. Any other result could change with
    imputation, so it is deferred to the validation of the output.
    """
    check = copy(custom_check.check)  # Calling a check rebinds its function.
    if collector.is_output:
        required_names = [column_name] if column_name is not None and check.ignore_na else []
    else:
        required_names = _list_readable_columns(custom_check, column_name, check_input)
    complete_mask = check_input.get_complete_row_mask(required_names)
    is_provisional = not collector.is_output and not complete_mask.all()
    check_name = check.error or check.name
    library = custom_check.library
    try:
        frame = check_input.get_frame(library)
        key = None if column_name is None else check_input.get_column_key(column_name, library)
        failing_rows = _find_failing_rows(check, frame, key, np.flatnonzero(complete_mask))
        if is_provisional and failing_rows is not None and len(failing_rows):
            # Treat the check as row-wise only if the first failing row also fails in isolation.
            isolated_failures = _find_failing_rows(check, frame, key, failing_rows[:1])
            if isolated_failures is None or not len(isolated_failures):
                failing_rows = None
    except Exception as error:  # User code can raise any exception.
        if not is_provisional:
            detail = f"The check raised {type(error).__name__}: {mark_data(error)}"
            collector.add_failure(column_name, check_name, detail=detail)
        return
    if failing_rows is not None:
        values = []
        if key is not None:
            values = _take_rows(frame, failing_rows[:MAX_EXAMPLE_ROWS])[key].to_list()
        collector.add_failure(
            column_name, check_name, failing_rows, values, warn_only=check.raise_warning
        )
    elif not is_provisional:
        collector.add_failure(column_name, check_name, warn_only=check.raise_warning)


def _list_readable_columns(
    custom_check: CustomCheck, column_name: str | None, check_input: CustomCheckInput
) -> list[str]:
    """Return the columns that pandera passes to the check's function."""
    check = custom_check.check
    reads_one_column = check.element_wise or (
        custom_check.library == "pandas" and check.groupby is None
    )
    if column_name is not None and reads_one_column:
        return [column_name]
    return check_input.column_names


def _find_failing_rows(
    check: Any, frame: DataFrame, key: Hashable, row_indices: RowIndexArray
) -> RowIndexArray | None:
    """Return the `row_indices` that fail, or None if the check fails with an aggregate result."""
    subset = _take_rows(frame, row_indices)
    if isinstance(subset, pl.DataFrame):
        passed = _evaluate_polars_check(check, subset, key)
    else:
        passed = _evaluate_pandas_check(check, subset, key)
    if passed.shape == row_indices.shape:
        return row_indices[~passed]
    return row_indices[:0] if passed.all() else None


def _evaluate_polars_check(check: Any, frame: pl.DataFrame, key: Any) -> Mask:
    """Return one result per row, or a 0-D array for an aggregate check."""
    from pandera.backends.polars.checks import PolarsCheckBackend

    # With pandera's narwhals backend enabled, calling the check returns a different result type.
    result = (PolarsCheckBackend(check) if check.native else check)(frame.lazy(), key)
    passed: Mask = result.check_output.collect().to_series().to_numpy()
    return passed.squeeze() if len(passed) == 1 and result.failure_cases is None else passed


def _evaluate_pandas_check(check: Any, frame: pd.DataFrame, key: Hashable) -> Mask:
    """Return one result per row, or a 0-D array for an aggregate check."""
    result = check(frame, key)
    output = result.check_output
    if not isinstance(output, pd.Series | pd.DataFrame) or not output.index.equals(frame.index):
        return np.array(bool(result.check_passed))
    passed: Mask = output.to_numpy(bool)
    return passed if passed.ndim == 1 else np.asarray(passed.all(axis=1))


def _take_rows(frame: DataFrame, row_indices: RowIndexArray) -> DataFrame:
    is_all_rows = len(row_indices) == len(frame)
    if isinstance(frame, pl.DataFrame):
        return frame if is_all_rows else frame[row_indices]
    # Copy, so that a check that mutates its argument does not affect the next check.
    return frame.copy(deep=False) if is_all_rows else frame.iloc[row_indices]


def _to_polars_series(column: "pd.Series[Any] | pl.Series") -> pl.Series:
    if isinstance(column, pl.Series):
        return column
    try:
        return pl.from_pandas(column)
    except (TypeError, ValueError):  # Values of mixed types.
        return pl.Series(column.to_list(), dtype=pl.Object)

"""Applies `frequency`: inserts the absent rows of each series, before any other step."""

from dataclasses import dataclass, field
from typing import Generic, cast

import numpy as np

from imputeflow.arrays import Ints
from imputeflow.config.imputer_config import Column, FillSettings
from imputeflow.config.size_limits import MAX_INSERTED_CELLS, MAX_INSERTED_ROWS
from imputeflow.errors import DataError
from imputeflow.frames.adapter import DataFrame, FrameAdapter, FrameT
from imputeflow.frames.timestamps import COMMON_YEAR, build_time_columns
from imputeflow.preprocessing.auxiliary_columns import read_series_times
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from imputeflow.preprocessing.time_grid import find_absent_times


@dataclass(frozen=True)
class ExpandedFrame(Generic[FrameT]):
    """A frame with its absent rows, in which all but `group_by` and `order_by` is missing."""

    frame: FrameT
    inserted_indices: Ints = field(default_factory=lambda: np.empty(0, np.intp))
    source: FrameAdapter | None = None
    """The frame as the caller passed it; None if no row was inserted."""

    def restore_dtypes(self, filled: FrameT) -> FrameT:
        """Cast the complete columns of `filled`, the imputed `frame`, to the input's dtypes."""
        if self.source is None:
            return filled
        return cast(FrameT, self.source.restore_complete_dtypes(cast(DataFrame, filled)))


def insert_absent_rows(
    frame: FrameT, settings: FillSettings, column_count: int = 0
) -> ExpandedFrame[FrameT]:
    """Return `frame` with the rows that `settings.frequency` requires, if it is set.

    `column_count` is the width of the table, if `frame` has only its group and time columns.

    Raises
    ------
    DataError
        If `order_by` does not suit the frequency, or the rows would exceed the size limits.
    """
    if settings.frequency is None:
        return ExpandedFrame(frame)
    # Other settings may refer to columns that `frame` lacks.
    columns = {
        name: Column.model_construct(missing=column.missing, order=column.order)
        for name, column in settings.columns.items()
    }
    key_settings = settings.model_copy(update={"drop": None, "columns": columns})
    preprocessed = PreprocessedFrame.from_frame(frame, key_settings)
    source = preprocessed.source
    _, groups, times = read_series_times(preprocessed, key_settings)
    column_count = max(column_count, len(source.column_names), 1)
    max_count = min(MAX_INSERTED_ROWS, MAX_INSERTED_CELLS // column_count)
    absent = find_absent_times(groups, times, settings.frequency, max_count)
    if not len(absent.times):
        return ExpandedFrame(cast(FrameT, source.to_input_type(source.native_frame)))

    inserted_indices = absent.preceding_rows + 1 + np.arange(len(absent.times))
    time_columns = preprocessed.get_columns("order_by", settings.order_by, include_index=True)
    expanded = source.insert_rows(
        np.insert(np.arange(source.row_count), absent.preceding_rows + 1, absent.series_rows),
        inserted_indices,
        settings.group_by,
        build_time_columns(time_columns, absent.times, COMMON_YEAR),
    )
    # Reading the times back detects every dtype and text format that is too coarse for them.
    *_, stored = read_series_times(
        PreprocessedFrame.from_frame(expanded, key_settings), key_settings
    )
    errors = np.abs(stored.values[inserted_indices] - absent.times) + np.spacing(abs(absent.times))
    if not (errors <= absent.tolerance).all():
        raise DataError(
            f"frequency: {settings.frequency} requires times that "
            f"{', '.join(map(repr, settings.order_by))} cannot store. Use a longer frequency, or "
            "convert `order_by` to a datetime or float column."
        )
    return ExpandedFrame(cast(FrameT, source.to_input_type(expanded)), inserted_indices, source)

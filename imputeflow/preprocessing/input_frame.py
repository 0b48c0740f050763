"""The first step of every fit and transform: applies sentinels, `where` and `drop` to a frame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, NamedTuple, Self, cast

import numpy as np

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.imputer_config import Drop, FillSettings
from imputeflow.errors import DataError, format_suggestion
from imputeflow.frames.adapter import DataFrame, Frame, FrameAdapter, FrameT, adapt_frame
from imputeflow.frames.column_data import ColumnData
from imputeflow.frames.sentinels import find_sentinels
from imputeflow.preprocessing.time_zones import convert_time_zone, get_fitted_time_zones

RowNumbers = Ints | int
"""A batch's row numbers in the unbatched table, or the first one if they are consecutive."""


class DroppedCellCounts(NamedTuple):
    """The missing cells of one column that are in dropped rows."""

    missing: int = 0
    not_applicable: int = 0
    """The cells that the column's `where` excludes; not counted in `missing`."""


@dataclass
class PreprocessedFrame(Generic[FrameT]):
    """A frame with sentinels replaced by nulls, and with dropped rows removed."""

    source: FrameAdapter
    """The frame as the caller passed it."""
    adapter: FrameAdapter
    """The preprocessed frame."""
    columns: dict[str, ColumnData]
    source_row_numbers: RowNumbers = 0
    conditions: dict[str, Floats] = field(default_factory=dict)
    """For each column with a `where`, its result per row: 1, 0, or NaN if an operand is missing."""
    retained_mask: Mask | None = None
    """The rows of `source` that were not dropped; None if `drop` is not set."""
    has_sentinels: bool = False
    dropped_cell_counts: dict[str, DroppedCellCounts] = field(default_factory=dict)
    time_zones: Mapping[str, str] = field(default_factory=dict)
    """The fitted time zones, by column name. They apply to `columns`, but not to `adapter`."""

    @classmethod
    def from_frame(cls, frame: FrameT, settings: FillSettings, row_numbers: RowNumbers = 0) -> Self:
        """Preprocess `frame`, which is not modified."""
        source, time_zones = adapt_frame(frame), get_fitted_time_zones(settings)
        columns = _read_columns(source, time_zones)
        preprocessed = cls(source, source, columns, row_numbers, time_zones=time_zones)
        preprocessed._replace_sentinels(settings)
        preprocessed.conditions = evaluate_conditions(
            preprocessed.adapter, settings, source.column_names
        )
        if settings.drop:
            preprocessed._drop_rows(settings.drop, settings.ignore)
        for column in preprocessed.columns.values():
            column.row_numbers = preprocessed.row_numbers
        return preprocessed

    @cached_property
    def source_indices(self) -> Ints:
        """The index in `source` of each retained row."""
        if self.retained_mask is None:
            return np.arange(self.source.row_count)
        return np.flatnonzero(self.retained_mask)

    @cached_property
    def row_numbers(self) -> Ints:
        """For each retained row, its row number in the unbatched input table."""
        numbers = np.asarray(self.source_row_numbers, np.int64)
        return numbers[self.source_indices] if numbers.ndim else numbers + self.source_indices

    def get_impute_mask(self, name: str) -> Mask:
        """Return the rows in which a column is missing and not excluded by its `where`."""
        return self._exclude_not_applicable(name, self.columns[name].missing_mask)

    def get_training_mask(self, name: str) -> Mask:
        """Return the rows in which a column is observed and not excluded by its `where`."""
        return self._exclude_not_applicable(name, ~self.columns[name].missing_mask)

    def get_columns(
        self, setting: str, names: Sequence[str], *, include_index: bool = False
    ) -> dict[str, ColumnData]:
        """Return the columns that `setting` names; `include_index` allows pandas index levels."""
        levels = self.adapter.get_index_readers() if include_index else {}
        for name in names:
            if name not in self.columns and name not in levels:
                hint = format_suggestion(name, [*self.columns, *levels])
                raise DataError(f"{setting}: the table has no column {name!r}. {hint}")
        return {
            name: self.columns[name]
            if name in self.columns
            else convert_time_zone(levels[name](), self.time_zones.get(name))
            for name in names
        }

    def take_source_rows(self, row_indices: Ints) -> FrameT:
        """Return the retained rows at `row_indices` from `source`, with their sentinels."""
        return cast(FrameT, self.source.take_rows(self.source_indices[row_indices]))

    def take_dropped_rows(self) -> FrameT | None:
        """Return the dropped rows as the caller passed them; None if `drop` is not set."""
        if self.retained_mask is None:
            return None
        dropped = self.source.take_rows(np.flatnonzero(~self.retained_mask))
        return cast(FrameT, self.source.to_input_type(dropped))

    def restore_input_types(self, filled: DataFrame) -> FrameT:
        """Cast `filled` to the input's dtypes, and convert it to a LazyFrame if the input was."""
        if self.has_sentinels:
            filled = self.source.restore_dtypes(filled, self.retained_mask)
        return cast(FrameT, self.source.to_input_type(filled))

    def _exclude_not_applicable(self, name: str, mask: Mask) -> Mask:
        return mask & (self.conditions[name] != 0) if name in self.conditions else mask

    def _set_frame(self, frame: Frame) -> None:
        self.adapter = adapt_frame(frame)
        self.columns = _read_columns(self.adapter, self.time_zones)

    def _replace_sentinels(self, settings: FillSettings) -> None:
        masks = {}
        for index, name, sentinels in iter_column_sentinels(self.adapter.column_names, settings):
            mask = find_sentinels(self.columns[name], sentinels)
            if mask.any():
                masks[index] = mask
        if masks:
            self._set_frame(self.adapter.mask_cells(masks))
            self.has_sentinels = True

    def _drop_rows(self, drop: Drop, ignored: Sequence[str]) -> None:
        is_dropped = self._find_rows_to_drop(drop, ignored)
        self.retained_mask = retained_mask = ~is_dropped
        if not is_dropped.any():
            return
        for name, column in self.columns.items():
            missing_count = int(self.get_impute_mask(name)[is_dropped].sum())
            not_applicable_count = int(column.missing_mask[is_dropped].sum()) - missing_count
            self.dropped_cell_counts[name] = DroppedCellCounts(missing_count, not_applicable_count)
        self._set_frame(self.adapter.take_rows(np.flatnonzero(retained_mask)))
        self.conditions = {name: result[retained_mask] for name, result in self.conditions.items()}

    def _find_rows_to_drop(self, drop: Drop, ignored: Sequence[str]) -> Mask:
        is_dropped = np.zeros(self.adapter.row_count, bool)
        for name in self.get_columns("drop.if_missing", drop.if_missing):
            is_dropped |= self.get_impute_mask(name)
        if drop.max_missing is not None:
            names = [name for name in self.columns if name not in ignored]
            missing_counts = sum(self.get_impute_mask(name).astype(np.int32) for name in names)
            not_applicable_counts = sum(
                self.columns[name].missing_mask & (result == 0)
                for name, result in self.conditions.items()
            )
            applicable_counts = np.maximum(len(names) - not_applicable_counts, 1)
            is_dropped |= missing_counts / applicable_counts > drop.max_missing
        return is_dropped


def iter_column_sentinels(
    names: Sequence[str], settings: FillSettings
) -> Iterator[tuple[int, str, Sequence[object]]]:
    """Yield the index, name and sentinels of each column that has any.

    The table-wide `missing` setting does not apply to ignored, key, group and time columns.
    """
    if not settings.missing and not settings.columns:
        return
    exempt_names = {*settings.ignore, *settings.key, *settings.group_by, *settings.order_by}
    for index, name in enumerate(names):
        column_settings = settings.columns.get(name)
        sentinels = column_settings.missing if column_settings else None
        if sentinels is None:
            sentinels = () if name in exempt_names else settings.missing
        if sentinels:
            yield index, name, sentinels


def evaluate_conditions(
    adapter: FrameAdapter, settings: FillSettings, names: Sequence[str]
) -> dict[str, Floats]:
    """Evaluate the `where` of each column in `names` that has one, as 1, 0 or NaN per row."""
    predicates = {
        name: column.where
        for name, column in settings.columns.items()
        if column.where and name in names
    }
    if not predicates:
        return {}
    from imputeflow.frames.sql_predicates import parse_predicate

    return {
        name: parse_predicate(predicate, f"columns.{name}.where").evaluate_rows(
            adapter, get_fitted_time_zones(settings)
        )
        for name, predicate in predicates.items()
    }


def compute_impute_masks(frame: Frame, settings: FillSettings) -> dict[str, Mask]:
    """Return, for each column, the rows of `frame` with a cell to impute, except dropped ones."""
    preprocessed = PreprocessedFrame.from_frame(frame, settings)
    masks = {name: np.zeros(preprocessed.source.row_count, bool) for name in preprocessed.columns}
    for name, mask in masks.items():
        mask[preprocessed.source_indices] = preprocessed.get_impute_mask(name)
    return masks


def _read_columns(adapter: FrameAdapter, time_zones: Mapping[str, str]) -> dict[str, ColumnData]:
    return {
        name: convert_time_zone(adapter.read_column(index), time_zones.get(name))
        for index, name in enumerate(adapter.column_names)
    }

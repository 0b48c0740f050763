"""Encodes `group_by`, `order_by`, `where` and lookup keys as columns after the table's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import Self

import numpy as np
from pydantic import Field

from imputeflow.arrays import Floats, Ints
from imputeflow.config.imputer_config import FillSettings
from imputeflow.config.methods import OrderedMethod
from imputeflow.errors import ConfigError, DataError
from imputeflow.frames.adapter import Frame, FrameT
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.column_data import ColumnData, get_observed_categories
from imputeflow.frames.group_keys import GroupKey, factorize_group_keys
from imputeflow.frames.scalar_conversion import CategoryValue, to_category
from imputeflow.frames.timestamps import COMMON_YEAR, TimeValues, read_time_values
from imputeflow.meta_estimators.time_index import AuxiliaryColumns, TimeIndex
from imputeflow.methods.base import SerializableState
from imputeflow.preprocessing.input_frame import PreprocessedFrame, RowNumbers


@dataclass
class UnseenCategories:
    """The groups and categories that were absent at fit, in the order of their new codes."""

    groups: dict[GroupKey, int] = field(default_factory=dict)
    categories: dict[str, dict[CategoryValue, None]] = field(default_factory=dict)
    """An ordered set for each column name."""

    def extend_codec(self, codec: ColumnCodec) -> ColumnCodec:
        """Return `codec` with the unseen categories of its column appended."""
        unseen = self.categories.get(codec.name)
        return (
            replace(codec, categories=(*codec.categories, *unseen), ordered=False)
            if unseen
            else codec
        )


class AuxiliaryEncoder(SerializableState):
    """The fitted encoding of the auxiliary columns. Indices refer to the encoded table."""

    columns: AuxiliaryColumns
    codecs: tuple[ColumnCodec, ...]
    groups: tuple[GroupKey, ...]
    """The key of each group code."""
    condition_columns: dict[str, int]
    """For each column name with a `where`, the column that holds the condition's result."""
    key_columns: dict[str, int] = Field(default_factory=dict)
    """For each identifier that may be the key of a lookup, the column that holds its hash."""
    extended_code_columns: dict[int, int]
    """For each categorical target of `forward` or `interpolate`, a copy of it that also has codes
    for unseen categories, so that these can be forward-filled."""
    remainder_columns: dict[int, int] = Field(default_factory=dict)
    """For each integer target of those methods, the column of its float64 rounding errors."""
    time_categories: tuple[CategoryValue, ...]
    """The categories of `order_by` in order, if it is an ordered categorical column."""
    time_step: float
    """The median interval between consecutive training rows of a group."""
    history_categories: dict[str, tuple[CategoryValue, ...]] = Field(default_factory=dict)
    """Categories that the table's last rows have and its training sample lacks."""

    @classmethod
    def fit(
        cls,
        preprocessed: PreprocessedFrame[FrameT],
        settings: FillSettings,
        table_codecs: Sequence[ColumnCodec],
        inferred_predicates: Mapping[str, str],
        key_names: Sequence[str],
    ) -> Self:
        """Assign indices, after `table_codecs`, to the auxiliary columns that `settings` need.

        `inferred_predicates` are the SQL texts of the inferred conditions, by column name.
        """
        indices = {codec.name: index for index, codec in enumerate(table_codecs)}
        codecs: list[ColumnCodec] = []

        def append_column(name: str) -> int:
            codecs.append(ColumnCodec(name, "label" if name == "group" else "number"))
            return len(indices) + len(codecs) - 1

        keys, groups = _read_groups(preprocessed, settings) if settings.group_by else ([], None)
        time_categories = _get_time_categories(preprocessed, settings)
        times = _read_times(preprocessed, settings, time_categories) if settings.order_by else None
        if times and not np.isnan(times.values).all():
            _validate_max_gaps(settings, times)
        columns = AuxiliaryColumns.model_construct(
            group=append_column("group") if settings.group_by else None,
            group_keys=tuple(indices[name] for name in settings.group_by if name in indices),
            time=append_column("time") if times else None,
            wall_time=append_column("local time")
            if times and times.wall_clock_seconds is not None
            else None,
            past_only=settings.past_only,
        )
        # Columns with the same `where` share one condition column, and so can share a model.
        predicates = {name: str(settings.columns[name].where) for name in preprocessed.conditions}
        predicates |= inferred_predicates
        predicate_columns = {
            text: append_column(text) for text in dict.fromkeys(predicates.values())
        }
        interpolated = [
            codec
            for codec in table_codecs
            if isinstance(settings.get_column_strategy(codec.name), OrderedMethod)
        ]
        extended_code_columns = {
            indices[codec.name]: append_column(codec.name)
            for codec in interpolated
            if codec.is_label
        }
        remainder_columns = {
            indices[codec.name]: append_column(codec.name)
            for codec in interpolated
            if codec.kind == "integer"
        }
        key_columns = {name: append_column(name) for name in key_names}
        return cls.model_construct(
            columns=columns,
            codecs=tuple(codecs),
            groups=tuple(sorted(set(keys))),
            condition_columns={name: predicate_columns[text] for name, text in predicates.items()},
            key_columns=key_columns,
            extended_code_columns=extended_code_columns,
            remainder_columns=remainder_columns,
            time_categories=time_categories,
            time_step=_compute_time_step(times.values, groups) if times else 1.0,
        )

    def create_unseen_categories(self) -> UnseenCategories:
        """Return the initial `UnseenCategories` of a batch, from `history_categories`."""
        return UnseenCategories(
            categories={
                name: dict.fromkeys(categories)
                for name, categories in self.history_categories.items()
            }
        )

    def with_history(self, unseen: UnseenCategories) -> Self:
        """Return a copy that also encodes `unseen`, the history's new groups and categories."""
        return self.replace_fields(
            groups=(*self.groups, *unseen.groups),
            history_categories={name: tuple(new) for name, new in unseen.categories.items()},
        )

    def encode(
        self,
        preprocessed: PreprocessedFrame[FrameT],
        settings: FillSettings,
        table_codecs: Sequence[ColumnCodec],
        values: Floats,
        unseen: UnseenCategories,
    ) -> None:
        """Write the auxiliary columns of `values`; add new groups and categories to `unseen`."""
        if self.columns.group is not None:
            values[:, self.columns.group] = self._encode_groups(preprocessed, settings, unseen)
        if self.columns.time is not None:
            self._encode_times(preprocessed, settings, values)
        for target, index in self.extended_code_columns.items():
            codec = table_codecs[target]
            column = preprocessed.columns[codec.name]
            new_categories = set(map(to_category, get_observed_categories(column))) - set(
                codec.categories
            )
            unseen_categories = unseen.categories.setdefault(codec.name, {})
            unseen_categories.update(dict.fromkeys(sorted(new_categories, key=str)))
            unseen.extend_codec(codec).encode(column, values[:, index])
        for target, index in self.remainder_columns.items():
            codec = table_codecs[target]
            values[:, index] = codec.compute_remainders(
                preprocessed.columns[codec.name], values[:, target]
            )
        for name, index in self.key_columns.items():
            if name in preprocessed.columns:  # a batch need not have an identifier column
                values[:, index] = _hash_key_values(name, preprocessed.columns[name])
        for name, index in self.condition_columns.items():
            if name in preprocessed.conditions:
                values[:, index] = preprocessed.conditions[name]

    @cached_property
    def _group_codes(self) -> dict[GroupKey, int]:
        return {key: code for code, key in enumerate(self.groups)}

    def _encode_groups(
        self,
        preprocessed: PreprocessedFrame[FrameT],
        settings: FillSettings,
        unseen: UnseenCategories,
    ) -> Floats:
        keys, key_indices = _read_groups(preprocessed, settings)
        seen, new = self._group_codes, unseen.groups
        codes = [
            seen[key] if key in seen else new.setdefault(key, len(seen) + len(new)) for key in keys
        ]
        return np.array([*codes, np.nan])[key_indices]  # a missing key has index -1

    def _encode_times(
        self, preprocessed: PreprocessedFrame[FrameT], settings: FillSettings, values: Floats
    ) -> None:
        times = _read_times(preprocessed, settings, self.time_categories)
        values[:, self.columns.time] = times.values
        has_times = not np.isnan(times.values).all()
        if has_times and (times.wall_clock_seconds is None) != (self.columns.wall_time is None):
            actual, expected = (
                ("numbers", "dates") if times.wall_clock_seconds is None else ("dates", "numbers")
            )
            raise DataError(
                f"order_by: {', '.join(map(repr, settings.order_by))} contains {actual}, but "
                f"contained {expected} during fit. Convert it to {expected}."
            )
        if self.columns.wall_time is not None:
            values[:, self.columns.wall_time] = (
                times.values if times.wall_clock_seconds is None else times.wall_clock_seconds
            )


def read_frame_times(
    frame: Frame,
    settings: FillSettings,
    time_categories: Sequence[CategoryValue] = (),
    row_numbers: RowNumbers = 0,
) -> Floats:
    """Return the numeric `order_by` value of each row; NaN if it is missing or dropped."""
    preprocessed = PreprocessedFrame.from_frame(frame, settings, row_numbers)
    times = np.full(preprocessed.source.row_count, np.nan)
    times[preprocessed.source_indices] = read_preprocessed_times(
        preprocessed, settings, time_categories
    )
    return times


def read_preprocessed_times(
    preprocessed: PreprocessedFrame[FrameT],
    settings: FillSettings,
    time_categories: Sequence[CategoryValue] = (),
) -> Floats:
    """Return the numeric `order_by` value of each retained row; NaN if it is missing."""
    time_categories = time_categories or _get_time_categories(preprocessed, settings)
    return _read_times(preprocessed, settings, time_categories).values


def read_series_times(
    preprocessed: PreprocessedFrame[FrameT], settings: FillSettings
) -> tuple[list[GroupKey], Ints, TimeValues]:
    """Return the group keys, and the key index and time of each row, including dropped rows.

    Raises `DataError` if `order_by` is ordinal, because ranks have no intervals.
    """
    if preprocessed.adapter.row_count < preprocessed.source.row_count:
        preprocessed = PreprocessedFrame.from_frame(
            preprocessed.source.native_frame, settings.model_copy(update={"drop": None})
        )
    if _get_time_categories(preprocessed, settings):
        raise DataError(
            f"frequency requires dates or numbers, but {settings.order_by[0]!r} has ordered "
            "categories. Convert the column, or remove `frequency`."
        )
    columns = preprocessed.get_columns("order_by", settings.order_by, include_index=True)
    times = read_time_values(columns, default_year=COMMON_YEAR)
    if settings.group_by:
        return *_read_groups(preprocessed, settings), times
    return [()], np.zeros(len(times.values), np.intp), times


def _get_time_categories(
    preprocessed: PreprocessedFrame[FrameT], settings: FillSettings
) -> tuple[CategoryValue, ...]:
    if len(settings.order_by) != 1:
        return ()
    (name,) = settings.order_by
    column = preprocessed.get_columns("order_by", [name], include_index=True)[name]
    column_settings = settings.columns.get(name)
    configured = column_settings.order if column_settings else None
    return tuple(map(to_category, configured or (column.categories if column.ordered else ())))


def _read_groups(
    preprocessed: PreprocessedFrame[FrameT], settings: FillSettings
) -> tuple[list[GroupKey], Ints]:
    return factorize_group_keys(
        preprocessed.get_columns("group_by", settings.group_by, include_index=True)
    )


def _hash_key_values(name: str, column: ColumnData) -> Floats:
    """Return a 52-bit hash of each value, which float64 holds exactly; NaN where it is missing."""
    keys, key_indices = factorize_group_keys({name: column})
    digests = b"".join(
        blake2b(key[0].encode(errors="replace"), digest_size=8).digest() for key in keys
    )
    return np.append(np.frombuffer(digests, "<u8") >> np.uint64(12), np.nan)[key_indices]


def _read_times(
    preprocessed: PreprocessedFrame[FrameT],
    settings: FillSettings,
    time_categories: Sequence[CategoryValue],
) -> TimeValues:
    columns = preprocessed.get_columns("order_by", settings.order_by, include_index=True)
    return read_time_values(columns, time_categories)


def _compute_time_step(times: Floats, groups: Ints | None) -> float:
    codes = np.zeros(len(times)) if groups is None else np.where(groups < 0, np.nan, groups)
    return TimeIndex(np.column_stack([times, codes]), AuxiliaryColumns(time=0, group=1)).time_step


def _validate_max_gaps(settings: FillSettings, times: TimeValues) -> None:
    for strategy in settings.list_strategies():
        max_gap = strategy.max_gap if isinstance(strategy, OrderedMethod) else None
        if max_gap is not None and isinstance(max_gap, str) != times.is_in_seconds:
            hint = (
                f"contains times, so use a duration such as {max_gap:g}h or {max_gap:g}d"
                if isinstance(max_gap, float)
                else "contains numbers, so use a number in their unit"
            )
            raise ConfigError(f"max_gap is {max_gap}, but {settings.order_by[0]!r} {hint}.")

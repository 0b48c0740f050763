"""Infers imputation settings for a table by combining the detectors of this package."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from imputeflow.config.imputer_config import FillSettings
from imputeflow.frames.sentinel_detection import SentinelCandidate, detect_sentinels
from imputeflow.jobs.config_inference.constraint_settings import (
    InferredCheck,
    InferredCondition,
    infer_constraint_settings,
)
from imputeflow.jobs.config_inference.rating_scale_detection import infer_rating_scale_order
from imputeflow.jobs.config_inference.schema_inference import (
    InferredColumnRules,
    infer_column_rules,
)
from imputeflow.jobs.config_inference.time_order_detection import (
    InferredTimeOrder,
    detect_time_order,
)
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from imputeflow.preprocessing.plan import build_plan
from imputeflow.storage.inference.na_values import replace_na_values_with_null

_NUMERIC_KINDS = ("number", "integer")
_CATEGORICAL_KINDS = ("label", "boolean")
# Limits for an integer column to be suggested as category codes.
_MAX_CATEGORY_CODE_COUNT = 10
_MAX_CATEGORY_CODE = 12
_MIN_ROWS_PER_CATEGORY_CODE = 5


@dataclass(frozen=True)
class InferredSettings:
    """A table's profile and the settings inferred from it."""

    rows: int
    """Number of rows profiled, which may be a sample."""
    kinds: dict[str, str]
    """The kind of each column."""
    gaps: dict[str, int]
    """The missing count of each column, including high-confidence sentinels."""
    ignore: list[str]
    """Identifier and free-text columns."""
    key: str | None
    """An identifier column that is unique and complete."""
    markers: list[SentinelCandidate]
    """All sentinel candidates, of any confidence."""
    missing: list[int | float | str]
    """High-confidence sentinels that are a valid value in no column, and so apply table-wide."""
    series: InferredTimeOrder | None
    conditions: list[InferredCondition]
    checks: list[InferredCheck]
    constraints: dict[str, dict[str, object]]
    """The `determined_by`, `monotonic` and `period` of each column that has any."""
    codes: list[str]
    """Incomplete integer columns whose few distinct values may be category codes."""
    scales: dict[str, list[str]]
    """The categories of each rating-scale column, in ascending order."""
    schema: list[InferredColumnRules]


def infer_settings(
    frame: pl.DataFrame, settings: FillSettings, *, is_full_table: bool
) -> InferredSettings:
    """Profile `frame` and infer its settings.

    `is_full_table` is False for a sample, which cannot prove that negative values never occur.
    """
    plan = build_plan(PreprocessedFrame.from_frame(frame, settings), settings)
    kinds = {column.name: column.kind for column in plan.columns}

    def select_names(*selected_kinds: str) -> list[str]:
        return [name for name, kind in kinds.items() if kind in selected_kinds]

    numeric_names = [
        name for name in select_names(*_NUMERIC_KINDS) if frame[name].dtype.is_numeric()
    ]
    categorical_names = [
        name for name in select_names(*_CATEGORICAL_KINDS) if frame[name].dtype != pl.Object
    ]
    sentinels = detect_sentinels(
        _get_columns(frame, numeric_names), _get_columns(frame, categorical_names)
    )
    confident_sentinels = [sentinel for sentinel in sentinels if sentinel.sure]
    frame = _replace_sentinels_with_null(frame, confident_sentinels)
    missing_counts = {column.name: column.null_count() for column in frame}

    time_order = detect_time_order(
        frame,
        date_columns=select_names("date"),
        group_columns=select_names("identifier", "label", "integer"),
        numeric_columns=[name for name in numeric_names if missing_counts[name]] or numeric_names,
    )
    time_order_names = (*time_order.order_by, *time_order.group_by) if time_order else ()
    non_predictor_names = select_names("ignored", "identifier", "text")
    key_names = (name for name in select_names("identifier") if _is_unique_key(frame[name]))
    if time_order and time_order.sure:
        settings = settings.model_copy(
            update={"order_by": time_order.order_by, "group_by": time_order.group_by}
        )
    constraints = infer_constraint_settings(frame, settings)
    return InferredSettings(
        rows=frame.height,
        kinds=kinds,
        gaps=missing_counts,
        ignore=[name for name in non_predictor_names if name not in time_order_names],
        key=next(key_names, None),
        markers=sentinels,
        missing=_find_table_wide_sentinels(confident_sentinels, _get_columns(frame, numeric_names)),
        series=time_order,
        conditions=constraints.conditions,
        checks=constraints.checks,
        constraints=constraints.columns,
        codes=[
            name
            for name in select_names("integer")
            if missing_counts[name] and _resembles_category_codes(frame[name])
        ],
        scales=_find_rating_scales(_get_columns(frame, categorical_names), sentinels),
        schema=[
            infer_column_rules(frame[name], kinds[name], allow_negative=not is_full_table)
            for name in select_names(*_NUMERIC_KINDS, *_CATEGORICAL_KINDS, "date")
        ],
    )


def _get_columns(frame: pl.DataFrame, names: Sequence[str]) -> list[pl.Series]:
    return [frame[name] for name in names]


def _replace_sentinels_with_null(
    frame: pl.DataFrame, sentinels: Sequence[SentinelCandidate]
) -> pl.DataFrame:
    """Replace `sentinels`, and NaN in float columns, with null."""
    na_values: dict[str, list[str]] = defaultdict(list)
    for sentinel in sentinels:
        na_values[sentinel.column].append(str(sentinel.value))
    columns = (replace_na_values_with_null(column, na_values[column.name]) for column in frame)
    return pl.DataFrame(
        column.fill_nan(None) if column.dtype.is_float() else column for column in columns
    )


def _find_table_wide_sentinels(
    sentinels: Sequence[SentinelCandidate], cleaned_columns: Sequence[pl.Series]
) -> list[int | float | str]:
    """Return the distinct sentinel values that do not remain in any of `cleaned_columns`."""
    return [
        value
        for value in dict.fromkeys(sentinel.value for sentinel in sentinels)
        if not any((column.cast(pl.Float64) == value).any() for column in cleaned_columns)
    ]


def _find_rating_scales(
    columns: Sequence[pl.Series], sentinels: Sequence[SentinelCandidate]
) -> dict[str, list[str]]:
    """Return each rating scale's category order, excluding sentinels such as "don't know"."""
    orders = {}
    for column in _replace_sentinels_with_null(pl.DataFrame(columns), sentinels):
        if order := infer_rating_scale_order(column):
            orders[column.name] = order
    return orders


def _is_unique_key(column: pl.Series) -> bool:
    return not column.null_count() and column.n_unique() == len(column)


def _resembles_category_codes(column: pl.Series) -> bool:
    if not column.dtype.is_numeric():
        return False
    values = column.drop_nulls().unique()
    max_code_count = min(_MAX_CATEGORY_CODE_COUNT, column.count() / _MIN_ROWS_PER_CATEGORY_CODE)
    # A binary column is imputed the same way as a number and as a category.
    return 2 < len(values) <= max_code_count and values.is_between(0, _MAX_CATEGORY_CODE).all()

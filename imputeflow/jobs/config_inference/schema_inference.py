"""Infers a column's schema rules, conservatively, because later batches must pass them too."""

from dataclasses import dataclass

import numpy as np
import polars as pl

_NULLABLE_MISSING_FRACTION = 0.2
_MIN_OBSERVED_COUNT = 100
_MAX_MEAN_TO_STD_RATIO = 1.5
# The variance of larger values may overflow float64.
_MAX_MAGNITUDE = 1e150
_MAX_LISTED_CATEGORIES = 6
_MAX_CATEGORY_LIST_LENGTH = 50


@dataclass(frozen=True)
class InferredColumnRules:
    """The schema rules proposed for one column."""

    column: str
    rules: dict[str, object]
    """The column's mapping under `schema.columns`."""
    seen: str
    """The observed range or categories, shown as a comment to help with tightening the rules."""


def infer_column_rules(
    column: pl.Series, kind: str, *, allow_negative: bool
) -> InferredColumnRules:
    """Infer `type`, `nullable` and, unless `allow_negative`, `min: 0`.

    The observed range and categories are described, but not imposed as rules.
    """
    rules: dict[str, object] = {}
    if schema_type := _infer_schema_type(column, kind):
        rules["type"] = schema_type
    if kind in ("number", "integer") and not allow_negative and _is_bounded_at_zero(column):
        rules["min"] = 0
    # Dates are not imputed by default, and a sparse column may be entirely null in a batch.
    is_sparse = column.null_count() > _NULLABLE_MISSING_FRACTION * len(column)
    if kind in ("date", "empty") or is_sparse:
        rules["nullable"] = True
    return InferredColumnRules(column.name, rules, _describe_values(column.drop_nulls(), kind))


def _infer_schema_type(column: pl.Series, kind: str) -> str | None:
    if column.dtype in (pl.Date, pl.Datetime):
        return "date" if column.dtype == pl.Date else "datetime"
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text" if kind == "label" else None
    if kind == "integer" and column.dtype.is_integer():
        # Infer no type from few values: they may be integers by chance, and `number` would make
        # the imputed values fractional.
        return "integer" if column.count() >= _MIN_OBSERVED_COUNT else None
    is_numeric_or_boolean = column.dtype.is_numeric() or column.dtype == pl.Boolean
    return kind if is_numeric_or_boolean and kind in ("number", "boolean") else None


def _is_bounded_at_zero(column: pl.Series) -> bool:
    """Return whether the values are non-negative and concentrated near zero, like counts.

    Non-negativity alone does not imply a bound: a sample of temperatures may be all positive.
    """
    if not column.dtype.is_numeric():
        return False
    values = column.cast(pl.Float64).to_numpy()
    values = values[~np.isnan(values)]
    if len(values) < _MIN_OBSERVED_COUNT or values.min() < 0 or values.max() >= _MAX_MAGNITUDE:
        return False
    return bool(values.mean() < _MAX_MEAN_TO_STD_RATIO * values.std())


def _describe_values(observed: pl.Series, kind: str) -> str:
    if observed.is_empty() or kind == "boolean":
        return ""
    if kind in ("number", "integer", "date"):
        return f"{_format_bound(observed.min())} to {_format_bound(observed.max())}"
    categories = observed.cast(pl.String).unique().sort()
    category_list = ", ".join(categories.head(_MAX_LISTED_CATEGORIES))
    if len(categories) > _MAX_LISTED_CATEGORIES or len(category_list) > _MAX_CATEGORY_LIST_LENGTH:
        return f"{len(categories):,} labels"
    return category_list


def _format_bound(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)

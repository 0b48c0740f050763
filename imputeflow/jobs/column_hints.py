"""Parsing hints for the input reader, derived from a job's settings, schema or loaded model."""

from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from imputeflow.config.imputer_config import Column, FillSettings
from imputeflow.core.fitted_imputer import FittedImputer
from imputeflow.frames.codec import ColumnCodec
from imputeflow.preprocessing.input_frame import iter_column_sentinels
from imputeflow.storage.source_batch import ColumnHints, LogicalType

if TYPE_CHECKING:
    from imputeflow.validation import SchemaValidator

_LOGICAL_TYPE_BY_KIND: dict[str | None, LogicalType] = {
    "number": "number",
    "integer": "integer",
    "date": "date",
    "label": "text",
    "identifier": "text",
    "text": "text",
}


def get_referenced_columns(settings: FillSettings) -> set[str]:
    """Return the names of all columns that `settings` refers to."""
    return {name for _, name in settings.iter_column_references()}


def build_hints_from_settings(
    settings: FillSettings, validator: "SchemaValidator | None", column_names: list[str]
) -> dict[str, ColumnHints]:
    """Return hints for `column_names`, and empty hints for expected columns that are absent."""
    dtypes = validator.get_polars_dtypes(column_names) if validator else {}
    constraints = validator.get_constraints(column_names) if validator else {}
    sentinels = {name: values for _, name, values in iter_column_sentinels(column_names, settings)}
    schema_columns = validator.column_names if validator else ()
    expected_columns = {*get_referenced_columns(settings), *schema_columns}
    hints = dict.fromkeys(expected_columns.difference(column_names), ColumnHints())
    for name in column_names:
        column_config = settings.columns.get(name, Column())
        allowed_values = constraints[name].allowed if name in constraints else None
        categories = (*(allowed_values or ()), *(column_config.order or ()))
        text_categories = tuple(value for value in categories if isinstance(value, str))
        logical_type: LogicalType | None
        if name in dtypes:
            logical_type = _get_dtype_logical_type(dtypes[name])
        elif len(text_categories) == len(categories):
            logical_type = _LOGICAL_TYPE_BY_KIND.get(column_config.kind)
        else:
            # Categories that are configured as numbers match only if they are parsed as numbers.
            logical_type = None
        hints[name] = ColumnHints(
            logical_type=logical_type,
            dtype=dtypes.get(name),
            allowed_categories=text_categories,
            is_passthrough=name in settings.ignore,
            na_values=tuple(map(str, sentinels.get(name, ()))),
            is_sort_key=name in settings.order_by,
        )
    return hints


def build_hints_from_imputer(
    fitted_imputer: FittedImputer, column_names: list[str]
) -> dict[str, ColumnHints]:
    """Return hints that parse each column with the type and date format that it had during fit.

    Type inference is unreliable on a small input: all codes of a text column may look numeric.
    """
    hints = build_hints_from_settings(
        fitted_imputer.settings, fitted_imputer.validator, column_names
    )
    for codec in fitted_imputer.plan.codecs:
        column_hints = hints.setdefault(codec.name, ColumnHints())
        if column_hints.dtype is None:
            hints[codec.name] = replace(
                column_hints,
                logical_type=_get_codec_logical_type(codec),
                allowed_categories=_get_text_categories(codec),
            )
    for name in hints.keys() & fitted_imputer.date_formats.keys():
        hints[name] = replace(hints[name], date_format=fitted_imputer.date_formats[name])
    return hints


def _get_text_categories(codec: ColumnCodec) -> tuple[str, ...]:
    return tuple(value for value in codec.categories if isinstance(value, str))


def _get_codec_logical_type(codec: ColumnCodec) -> LogicalType:
    if codec.kind == "boolean":
        return "boolean"
    if codec.kind == "label" and not _get_text_categories(codec):
        return "integer" if all(type(value) is int for value in codec.categories) else "number"
    return _LOGICAL_TYPE_BY_KIND[codec.kind]


def _get_dtype_logical_type(dtype: pl.DataType) -> LogicalType:
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() else "number"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    return "boolean" if dtype == pl.Boolean else "text"

"""NA values: the tokens, built in or configured, that a file uses for a missing value."""

from collections.abc import Collection

import polars as pl

from imputeflow.config.file_options import ALL_COLUMNS_KEY, NaValuesOption, ReadOptions
from imputeflow.errors import ConfigError, format_suggestion
from imputeflow.frames.adapter import adapt_frame
from imputeflow.frames.sentinel_detection import detect_sentinels
from imputeflow.frames.sentinels import find_sentinels
from imputeflow.storage.diagnostics import ReaderDiagnostics, WarningTopic, format_truncated_list
from imputeflow.storage.source_batch import ColumnHints

TEXT_NA_VALUES = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?"}
)
"""NA values of all column types. `text_columns` decides when `NA` is a category instead."""

NULL_LIKE_CATEGORIES = frozenset({"none", "nil"})
"""In a text column, these are NA values only if they are configured as such."""

NON_TEXT_NA_VALUES = frozenset(
    {na_value.lower() for na_value in TEXT_NA_VALUES}
    | NULL_LIKE_CATEGORIES
    | {"0000-00-00", "0000-00-00 00:00:00"}
    | {"missing", "n.a.", "n.a", "n/d", "n.d.", "k.a.", "-nan", "(null)", "(blank)", "undefined"}
    | {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!", "#nv", "#wert!"}
    | {symbol * length for symbol in "-\u2013\u2014_.\u2026:*?#/" for length in range(1, 13)}
    | {"[x]", "[c]", "[z]", "(x)", "(d)", "(s)", "(na)"}  # British and US official statistics.
    | {f": {status_flag}" for status_flag in "bcdemnpuz"}  # Eurostat.
)
"""NA values of number, date and boolean columns, matched case-insensitively."""


def get_column_na_values(na_values: NaValuesOption, column_name: str) -> list[str]:
    """Return the values of a `missing` or `not_missing` option that apply to one column."""
    if isinstance(na_values, dict):
        na_values = (*na_values.get(ALL_COLUMNS_KEY, ()), *na_values.get(column_name, ()))
    return [str(na_value).strip() for na_value in na_values]


def resolve_na_values(
    options: ReadOptions, column_name: str, hints: ColumnHints
) -> tuple[list[str], list[str]]:
    """Return a column's additional NA values, and the values exempt from the built-in ones."""
    na_values = [*get_column_na_values(options.missing, column_name), *hints.na_values]
    non_na_values = get_column_na_values(options.not_missing, column_name)
    return na_values, [*non_na_values, *hints.allowed_categories]


def match_na_values(text: pl.Series, na_values: Collection[str]) -> pl.Series:
    """Return a mask of the strings in `na_values`, ignoring case and surrounding whitespace.

    The mask is null where `text` is null.
    """
    lowercase_na_values = [na_value.lower() for na_value in na_values]
    return text.str.strip_chars().str.to_lowercase().is_in(lowercase_na_values)


def list_na_value_columns(options: ReadOptions) -> list[str]:
    """Return the column names that the `missing` and `not_missing` options refer to."""
    return [
        name
        for option in (options.missing, options.not_missing)
        if isinstance(option, dict)
        for name in option
        if name != ALL_COLUMNS_KEY
    ]


def validate_na_value_columns(
    options: ReadOptions, column_names: Collection[str], source_name: str
) -> None:
    """Raise `ConfigError` if `missing` or `not_missing` refers to an unknown column."""
    for name in list_na_value_columns(options):
        if name not in column_names:
            raise ConfigError(
                f"input.missing or input.not_missing refers to {name!r}, which is not a column of "
                f"{source_name}. {format_suggestion(name, column_names)}"
            )


def replace_na_values_with_null(column: pl.Series, na_values: list[str]) -> pl.Series:
    """Replace `na_values` with null, matching by value as the imputer's `missing` option does."""
    if not na_values:
        return column
    if column.dtype.is_numeric():
        na_values = [na_value.replace(",", ".") for na_value in na_values]
    adapter = adapt_frame(column.to_frame())
    na_mask = find_sentinels(adapter.read_column(0), na_values)
    return adapter.mask_cells({0: na_mask}).to_series() if na_mask.any() else column


def mask_configured_na_values(
    values: pl.Series, text: pl.Series, na_values: list[str]
) -> pl.Series:
    """Replace `na_values` with null in the `values` that were parsed from `text`.

    Numbers match by value. Other types match by text, and are modified in place.
    """
    if not na_values:
        return values
    if values.dtype.is_numeric():
        return replace_na_values_with_null(values, na_values)
    return values.scatter(text.str.strip_chars().is_in(na_values).arg_true(), None)


def warn_about_likely_sentinels(frame: pl.DataFrame, diagnostics: ReaderDiagnostics) -> None:
    """Warn if a common sentinel such as -999 lies far below the other values of a column."""
    numeric_columns = frame.select(pl.selectors.integer() | pl.selectors.float()).get_columns()
    columns_by_sentinel: dict[object, list[str]] = {}
    for candidate in detect_sentinels(numeric_columns, common_only=True):
        columns_by_sentinel.setdefault(candidate.value, []).append(candidate.column)
    for sentinel, names in columns_by_sentinel.items():
        diagnostics.add_warning(
            f"{sentinel} was read as a number, but lies far below the other values of "
            f"{format_truncated_list(names)}. If it marks a gap, pass --missing {sentinel} "
            "(input.missing).",
            WarningTopic.LIKELY_SENTINEL,
        )

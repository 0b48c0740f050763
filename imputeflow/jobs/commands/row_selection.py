"""Selects the rows for `imputeflow explain` by row number, by key or by any column's value."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time

import numpy as np
import polars as pl

from imputeflow.arrays import Ints, Mask
from imputeflow.config.yaml_parser import parse_plain_scalar
from imputeflow.errors import ConfigError, format_suggestion
from imputeflow.jobs.job_input import JobInput
from imputeflow.preprocessing.input_frame import compute_impute_masks

_MAX_MATCHING_ROWS = 20


@dataclass(frozen=True)
class RowSelector:
    """The values of `--row`, `--at` and `--column`. A row must satisfy all criteria."""

    row_number: int | None = None
    filters: Sequence[str] = ()
    """Each is `COLUMN=VALUE`, or a bare value for the next unused key column."""
    columns: Sequence[str] = ()
    """The columns to explain; empty means all."""

    def validate_selection(self, job_input: JobInput) -> None:
        """Raise `ConfigError` for an unknown column or an out-of-range row number."""
        for name in self.columns:
            if name not in job_input.column_names:
                suggestion = format_suggestion(name, job_input.column_names)
                raise ConfigError(f"--column: the input has no column {name!r}. {suggestion}")
        if self.row_number is not None and self.row_number >= job_input.row_count:
            raise ConfigError(
                f"--row must be between 0 and {job_input.row_count - 1}, got {self.row_number}."
            )
        self.parse_filters(job_input)

    def parse_filters(self, job_input: JobInput) -> dict[str, str]:
        """Return the required value, as text, of each filtered column."""
        filter_values = {}
        unused_key_columns = list(job_input.settings.key)
        for text in self.filters:
            name, separator, value = text.partition("=")
            if separator and name in job_input.column_names:
                filter_values[name] = value
            elif unused_key_columns:
                filter_values[unused_key_columns.pop(0)] = text
            else:
                hint = "Use COLUMN=VALUE, or set `key`."
                if separator:
                    hint = format_suggestion(name, job_input.column_names)
                raise ConfigError(f"--at {text} does not name a column of the input. {hint}")
        return filter_values


def find_selected_rows(
    job_input: JobInput, selector: RowSelector, target_columns: Collection[str]
) -> tuple[pl.DataFrame, Ints]:
    """Return the selected rows and their row numbers.

    Without a row number or filters, the selection is the first row, if any, that has a missing
    value in `selector.columns`, or in `target_columns` if that is empty.

    Raises
    ------
    ConfigError
        If the filters match no row or too many rows.
    """
    filter_values = selector.parse_filters(job_input)
    has_criteria = selector.row_number is not None or bool(filter_values)
    frames = []
    row_numbers = np.empty(0, np.int64)
    for batch in job_input.iter_batches("Finding the row"):
        if has_criteria:
            mask = _match_filters(batch.frame, filter_values)
            if selector.row_number is not None:
                mask &= batch.row_numbers == selector.row_number
            row_indices = np.flatnonzero(mask)
        else:
            impute_masks = compute_impute_masks(batch.frame, job_input.settings)
            column_masks = [impute_masks[name] for name in selector.columns or target_columns]
            row_indices = np.flatnonzero(np.any(column_masks, axis=0))[:1]
        frames.append(batch.frame[row_indices])
        row_numbers = np.append(row_numbers, batch.row_numbers[row_indices])
        if len(row_numbers) > _MAX_MATCHING_ROWS:
            raise ConfigError(
                f"More than {_MAX_MATCHING_ROWS} rows match --at. Add another --at, or use --row."
            )
        # Only filters can match further rows in later batches.
        if len(row_numbers) and not filter_values:
            break
    if filter_values and not len(row_numbers):
        raise _build_no_match_error(filter_values, selector.row_number)
    return pl.concat(frames), row_numbers


def _match_filters(frame: pl.DataFrame, filter_values: Mapping[str, str]) -> Mask:
    mask = np.full(frame.height, True)
    for name, text in filter_values.items():
        mask &= _match_value(frame[name], text).fill_null(False).to_numpy()
    return mask


def _match_value(column: pl.Series, text: str) -> pl.Series:
    """Compare `column` with `text`, which is parsed according to the column's dtype."""
    if column.dtype.is_numeric():
        return column.is_in(pl.Series([text]).cast(column.dtype, strict=False).implode())
    if isinstance(column.dtype, pl.Datetime):
        value = parse_plain_scalar(text)
        if isinstance(value, date):
            return _match_timestamp(column, value)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        raise ConfigError(
            f"--at cannot filter on column {column.name!r} of dtype {column.dtype}. Use --row."
        )
    return column.cast(pl.String) == text


def _match_timestamp(column: pl.Series, value: date) -> pl.Series:
    """Compare as an instant if `value` has a time zone, and as local time otherwise."""
    timestamp = value if isinstance(value, datetime) else datetime.combine(value, time())
    if timestamp.tzinfo:
        return column.dt.epoch("us") == round(timestamp.timestamp() * 1e6)
    return column.dt.replace_time_zone(None) == timestamp


def _build_no_match_error(filter_values: Mapping[str, str], row_number: int | None) -> ConfigError:
    criteria = " and ".join(f"{name} = {value}" for name, value in filter_values.items())
    problem = "No row has" if row_number is None else f"Row {row_number} does not have"
    return ConfigError(f"{problem} {criteria}. Check the --at values; write dates as 2026-01-31.")

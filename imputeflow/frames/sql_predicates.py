"""Row-wise SQL conditions, as used in `where` and `schema.checks`, evaluated by polars."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import numpy as np
import polars as pl

from imputeflow.arrays import Floats
from imputeflow.errors import ConfigError, format_suggestion, mark_data
from imputeflow.frames.adapter import FrameAdapter
from imputeflow.frames.polynomials import holds_within_rounding, parse_comparisons

_QUOTED_PATTERN = re.compile(r"'[^']*'|\"[^\"]*\"")
# Subqueries are rejected before parsing, because polars can read files while it parses one.
# Comments, other quoting styles and escaped quotes are rejected because they can mask a subquery.
_FORBIDDEN_TOKEN_PATTERN = re.compile(
    r"(?<![a-z_])(?:select|table|values|with)(?![a-z_\d])|--|/\*|[$`\[]", re.IGNORECASE
)
_ESCAPED_QUOTE_PATTERN = re.compile(r"\\['\"]")

_NOT_ROW_WISE_MESSAGE = "must reference a column, and may depend only on values of the same row."
_SYNTAX_HINT = (
    "Write a SQL condition, with 'strings' in single quotes and \"column names\" in double quotes."
)


class SqlPredicate:
    """A parsed SQL condition. Create instances with `parse_predicate`.

    Attributes
    ----------
    sql : str
        The source text.
    column_names : list of str
        The columns that the condition references.
    """

    def __init__(self, sql: str, key_path: str) -> None:
        self.sql = sql
        self._key_path = key_path
        self._expression = self._parse_expression()
        self.column_names = list(dict.fromkeys(self._expression.meta.root_names()))
        if not self.column_names:
            raise self._make_error(_NOT_ROW_WISE_MESSAGE)
        # polars parses a trailing word as an alias instead of reporting a syntax error.
        if self._expression.meta.ne(self._expression.meta.undo_aliases()):
            raise self._make_error(f"has an unexpected trailing word. {_SYNTAX_HINT}")

    def evaluate_rows(
        self, adapter: FrameAdapter, time_zones: Mapping[str, str] | None = None
    ) -> Floats:
        """Return 1 (true), 0 (false) or NaN (SQL's unknown, due to a missing value) for each row.

        The zoned columns that `time_zones` names are converted to those zones first.

        Raises
        ------
        ConfigError
            If a column is absent, or if the condition is not a row-wise boolean for these dtypes.
        """
        for name in self.column_names:
            if name not in adapter.column_names:
                suggestion = format_suggestion(name, adapter.column_names)
                raise self._make_error(
                    f"references the unknown column {name!r}. {suggestion} {_SYNTAX_HINT}"
                )
        try:
            frame = adapter.to_polars(self.column_names).fill_nan(None)
            frame = frame.with_columns(
                frame[name].dt.convert_time_zone(zone)
                for name, zone in (time_zones or {}).items()
                if getattr(frame.schema.get(name), "time_zone", None)
            )
            frame = _drop_single_time_zone(self._cast_null_columns(frame))
            is_row_wise = self._expression.meta.is_row_separable(schema=frame.schema)
            results = frame.select(self._expression).to_series()
        except (pl.exceptions.PolarsError, OverflowError, TypeError, ValueError) as error:
            reason = mark_data(_summarize_error(error))
            raise self._make_error(
                f"cannot be evaluated on these columns: {reason}. {_SYNTAX_HINT}"
            ) from None
        if not is_row_wise:
            raise self._make_error(_NOT_ROW_WISE_MESSAGE)
        if results.dtype not in (pl.Boolean, pl.Null):
            raise self._make_error(
                f"returns {results.dtype} values, not true or false. {_SYNTAX_HINT}"
            )
        return np.asarray(results.cast(pl.Float64).to_numpy())

    def evaluate_within_rounding(self, adapter: FrameAdapter) -> Floats:
        """Like `evaluate_rows`, but an equation of numbers may be off by their rounding error."""
        results, comparisons = self.evaluate_rows(adapter), parse_comparisons(self.sql)
        if len(comparisons) > 1 and any(comparison.operator == "=" for comparison in comparisons):
            terms = [parse_predicate(comparison.sql, self._key_path) for comparison in comparisons]
            is_false = np.any(
                [term.evaluate_within_rounding(adapter) == 0 for term in terms], axis=0
            )
            return np.where(results == 0, ~is_false, results)
        if (
            results.all()
            or [c.operator for c in comparisons] != ["="]
            or len(self.column_names) < 2
        ):
            return results
        frame = adapter.to_polars(self.column_names)
        if not all(dtype.is_numeric() for dtype in frame.dtypes):
            return results
        # Casting via String keeps a Float32 such as 0.1 from gaining decimal places.
        frame = frame.cast({pl.Float32: pl.String}).cast(pl.Float64)
        holds = holds_within_rounding(comparisons[0], {c.name: c.to_numpy() for c in frame})
        return np.where(holds, 1, results)

    def _parse_expression(self) -> pl.Expr:
        unquoted_sql = _QUOTED_PATTERN.sub(" ", self.sql)
        forbidden_token = _FORBIDDEN_TOKEN_PATTERN.search(unquoted_sql)
        forbidden_token = forbidden_token or _ESCAPED_QUOTE_PATTERN.search(self.sql)
        if forbidden_token:
            raise self._make_error(
                f"contains {forbidden_token[0]!r}, which is not allowed. {_SYNTAX_HINT}"
            )
        try:
            return pl.sql_expr(self.sql)
        except (pl.exceptions.PolarsError, ValueError) as error:
            raise self._make_error(
                f"cannot be parsed: {_summarize_error(error)}. {_SYNTAX_HINT}"
            ) from None

    def _cast_null_columns(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Give all-null columns, whose dtype is arbitrary, a dtype that the expression accepts."""
        null_names = [column.name for column in frame if column.null_count() == len(column)]
        if not null_names:
            return frame
        for dtype in (pl.Null, pl.Float64, pl.String, pl.Datetime):
            candidate = frame.with_columns(
                pl.Series(name, dtype=dtype).clear(len(frame)) for name in null_names
            )
            with suppress(pl.exceptions.PolarsError):
                candidate.select(self._expression)
                return candidate
        return frame

    def _make_error(self, message: str) -> ConfigError:
        return ConfigError(f"{self._key_path}: {self.sql!r} {message}")


@lru_cache(maxsize=256)
def parse_predicate(text: str, key_path: str) -> SqlPredicate:
    """Parse a SQL condition, or raise a `ConfigError` that names the setting `key_path`."""
    return SqlPredicate(text, key_path)


def _drop_single_time_zone(frame: pl.DataFrame) -> pl.DataFrame:
    """If there is one temporal column, drop its time zone, so that literals are local times."""
    temporal_columns = [column for column in frame if column.dtype in (pl.Date, pl.Datetime)]
    if len(temporal_columns) == 1 and temporal_columns[0].dtype == pl.Datetime:
        return frame.with_columns(temporal_columns[0].dt.replace_time_zone(None))
    return frame


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")

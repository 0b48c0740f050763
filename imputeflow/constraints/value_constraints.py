"""Per-column constraints: bounds, allowed values and rounding, from settings, schema and dtype."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from imputeflow.arrays import Floats, Mask
from imputeflow.config.imputer_config import Column
from imputeflow.config.schema_rules import SchemaConstraints
from imputeflow.errors import ConfigError
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.column_data import ColumnData, get_observed_categories
from imputeflow.frames.scalar_conversion import SECONDS_PER_DAY, CategoryValue, to_category
from imputeflow.frames.timestamps import round_to_local_midnight

NO_SCHEMA_CONSTRAINTS = SchemaConstraints()
# Replaces `nextafter(0)`, a subnormal number that underflows to 0 when it is cast to float32.
_MIN_MAGNITUDE = 1e-12


def round_to_step(values: Floats, step: float, step_count: int = 0) -> Floats:
    """Round to the nearest multiple of `step`, and add `step_count` steps. 0 does not round."""
    if not step:
        return values
    multiples: Floats = np.rint(values / step) + step_count
    # Division is exact where multiplication is not: 3 / 10 == 0.3, but 3 * 0.1 != 0.3.
    return multiples / round(1 / step) if step < 1 else multiples * step


class _ValueGrid(NamedTuple):
    """The multiples of `step` or, if that is zero, the values of a float dtype."""

    step: float
    dtype: DTypeLike = np.float64

    def round(self, values: Floats) -> Floats:
        if self.step:
            return round_to_step(values, self.step)
        return values.astype(self.dtype, copy=False).astype(np.float64, copy=False)

    def get_adjacent_values(self, values: Floats, direction: int) -> Floats:
        """Return the adjacent grid values; `direction` is 1 for upward or -1 for downward."""
        if self.step:
            return round_to_step(values, self.step, direction)
        cast_values = values.astype(self.dtype)
        adjacent = np.nextafter(cast_values, np.full_like(cast_values, direction * np.inf))
        return np.where(cast_values == 0, direction * _MIN_MAGNITUDE, adjacent).astype(np.float64)


@dataclass(frozen=True)
class ValueConstraints:
    """The feasible values of one column, on its encoded scale. Bounds are inclusive."""

    lower: float | None = None
    upper: float | None = None
    allowed: tuple[float, ...] | None = None
    forbidden: tuple[float, ...] = ()
    step: float = 0
    """Feasible values are multiples of `step`; 0 disables rounding."""
    midnight_zone: str | None = None
    """The time zone of a column whose values are all local midnights."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The lower and upper bound, infinite where there is none."""
        return (
            -np.inf if self.lower is None else self.lower,
            np.inf if self.upper is None else self.upper,
        )

    def project(
        self, predictions: Floats, column: ColumnData | None = None, integer_offset: int = 0
    ) -> Floats:
        """Return the feasible value nearest to each prediction, or NaN if there is none.

        If `column` is given, the range and precision of its dtype also constrain the result.
        `integer_offset` is that of the column's codec.
        """
        lower, upper, grid = self._get_feasible_range(column, integer_offset)
        if self.midnight_zone:
            predictions = round_to_local_midnight(predictions, self.midnight_zone)
        if self.allowed is not None:
            candidates = np.setdiff1d(self.allowed, self.forbidden)
            candidates = candidates[(lower <= candidates) & (candidates <= upper)]
            return select_nearest(candidates, predictions)
        fills = grid.round(predictions.clip(lower, upper))
        if lower == -np.inf and upper == np.inf and not self.forbidden:
            return fills
        # Rounding may have crossed a bound.
        for is_outside, direction in ((fills < lower, 1), (fills > upper, -1)):
            if is_outside.any():
                fills[is_outside] = grid.get_adjacent_values(fills[is_outside], direction)
        # The schema compares in the column's dtype, which may be narrower than float64.
        forbidden = _ValueGrid(0, grid.dtype).round(np.array(self.forbidden, np.float64))
        if self.forbidden and (is_forbidden := np.isin(fills, forbidden)).any():
            adjacent = [
                grid.get_adjacent_values(forbidden, -1),
                grid.get_adjacent_values(forbidden, 1),
            ]
            candidates = np.setdiff1d(adjacent, forbidden)
            candidates = candidates[(lower <= candidates) & (candidates <= upper)]
            fills[is_forbidden] = select_nearest(candidates, predictions[is_forbidden])
        fills[(fills < lower) | (fills > upper)] = np.nan
        return fills

    def find_clipped(self, predictions: Floats, fills: Floats, column: ColumnData) -> Mask:
        """Return which `fills` differ from their `predictions` by more than rounding."""
        lower, upper = self.bounds
        is_outside = (predictions < lower) | (predictions > upper)
        is_narrow_float = column.storage_type == "float" and column.values.dtype.itemsize < 8
        epsilon = float(np.finfo(column.values.dtype if is_narrow_float else float).eps)
        tolerance = 0.501 * max(self.step, column.rounding_step) + np.abs(fills) * epsilon
        tolerance += 0.55 * SECONDS_PER_DAY * bool(self.midnight_zone)
        return is_outside | (np.abs(fills - predictions) > tolerance)

    def constrain_interval_endpoints(self, endpoints: Floats, fills: Floats) -> Floats:
        """Move prediction-interval endpoints toward `fills`, into the bounds and onto the grid."""
        endpoints = endpoints.clip(*self.bounds)
        if not self.step:
            return endpoints
        offsets = np.trunc((endpoints - fills) / self.step) * self.step
        return round_to_step(fills + offsets, self.step)

    def exclude_sentinels(self, codec: ColumnCodec, sentinels: Iterable[object]) -> Self:
        """Add a numeric column's `sentinels` to `forbidden`, as they would be read as missing."""
        if codec.is_label:
            return self
        forbidden = set(self.forbidden)
        for sentinel in sentinels:
            with suppress(ConfigError):  # a sentinel of another type cannot equal a fill
                forbidden.add(codec.encode_setting(sentinel, "the sentinel"))
        return replace(self, forbidden=tuple(sorted(forbidden)))

    def _get_feasible_range(
        self, column: ColumnData | None, integer_offset: int
    ) -> tuple[float, float, _ValueGrid]:
        lower, upper = self.bounds
        if column is None or column.storage_type == "codes":
            return lower, upper, _ValueGrid(self.step)
        step, dtype = max(self.step, column.rounding_step), column.values.dtype
        if column.storage_type == "integer":
            limits = np.iinfo(dtype)
            dtype_max = float(limits.max - integer_offset)
            if (
                dtype_max > limits.max - integer_offset
            ):  # the largest 64-bit integers round up as floats
                dtype_max = math.nextafter(dtype_max, -np.inf)
            return (
                max(lower, float(limits.min - integer_offset)),
                min(upper, dtype_max),
                _ValueGrid(step),
            )
        if dtype.itemsize < 8:
            dtype_max = float(np.finfo(dtype).max)
            return max(lower, -dtype_max), min(upper, dtype_max), _ValueGrid(step, dtype)
        return max(lower, -column.max_magnitude), min(upper, column.max_magnitude), _ValueGrid(step)


def build_value_constraints(
    codec: ColumnCodec,
    column: ColumnData,
    settings: Column,
    schema: SchemaConstraints,
    constant: object = None,
) -> ValueConstraints:
    """Combine the constraints that a column's settings and its schema declare.

    `column` is the training column, and `constant` the fill of the `constant` method, if any.

    Raises
    ------
    ConfigError
        If the bounds contradict each other, or are set on unordered categories.
    """
    if codec.is_label:
        return ValueConstraints(
            allowed=_find_allowed_codes(codec, column, settings, schema, constant)
        )
    midnight_zone = None
    if codec.time_zone and column.storage_type == "time" and constant is None:
        times = column.values[~column.missing_mask]
        if (round_to_local_midnight(times, codec.time_zone) == times).all():
            midnight_zone = codec.time_zone
    if schema is NO_SCHEMA_CONSTRAINTS and settings.min is None and settings.max is None:
        return ValueConstraints(step=codec.rounding_step, midnight_zone=midnight_zone)

    lower = max(
        _encode_bound(codec, settings.min, "min"),
        _encode_bound(codec, schema.min, "min", is_exclusive=schema.is_min_exclusive),
    )
    upper = min(
        _encode_bound(codec, settings.max, "max"),
        _encode_bound(codec, schema.max, "max", is_exclusive=schema.is_max_exclusive),
    )
    if lower > upper:
        raise ConfigError(
            f"Column {codec.name!r}: no value is at least "
            f"{_format_bounds(settings.min, schema.min)} "
            f"and at most {_format_bounds(settings.max, schema.max)}. "
            "Correct `min`, `max` or the schema."
        )
    return ValueConstraints(
        lower if lower > -np.inf else None,
        upper if upper < np.inf else None,
        None if schema.allowed is None else _encode_values(codec, schema.allowed),
        _encode_values(codec, schema.forbidden),
        codec.rounding_step,
        midnight_zone,
    )


def _encode_bound(
    codec: ColumnCodec,
    bound: object,
    setting_name: Literal["min", "max"],
    *,
    is_exclusive: bool = False,
) -> float:
    """Return `bound` encoded and inclusive, or an infinite bound if it is None."""
    sign = 1 if setting_name == "min" else -1
    if bound is None:
        return -sign * np.inf
    encoded = codec.encode_setting(bound, setting_name)
    if not is_exclusive:
        return encoded
    return float(np.nextafter(encoded, sign * np.inf)) if encoded else sign * _MIN_MAGNITUDE


def _encode_values(codec: ColumnCodec, values: Iterable[object]) -> tuple[float, ...]:
    non_null = (value for value in values if value is not None and value == value)
    return tuple(sorted(codec.encode_setting(value, "the schema value") for value in non_null))


def _find_allowed_codes(
    codec: ColumnCodec,
    column: ColumnData,
    settings: Column,
    schema: SchemaConstraints,
    constant: object,
) -> tuple[float, ...] | None:
    """Return the codes of the categories that may be imputed; None if unrestricted."""
    is_bounded = settings.min is not None or settings.max is not None
    if not is_bounded and schema.allowed is None and not schema.forbidden:
        return None
    if is_bounded and not codec.ordered:
        raise ConfigError(
            f"Column {codec.name!r} has unordered categories, so `min` and `max` do not apply. "
            "Remove them, or list the categories under `order`."
        )
    min_code = _encode_bound(codec, settings.min, "min")
    max_code = _encode_bound(codec, settings.max, "max")
    # `order` may list categories that never occur.
    candidates = {*map(to_category, get_observed_categories(column)), constant}
    allowed = None if schema.allowed is None else _to_categories_and_strings(schema.allowed)
    return tuple(
        float(code)
        for code, category in enumerate(codec.categories)
        if min_code <= code <= max_code
        and category in candidates
        and category not in schema.forbidden
        and (allowed is None or _to_categories_and_strings([category]) & allowed)
    )


def _to_categories_and_strings(values: Iterable[object]) -> set[CategoryValue]:
    """Return each value as a category and as a string, as a schema may list numbers as text."""
    categories = [to_category(value) for value in values]
    return {*categories, *map(str, categories)}


def _format_bounds(*bounds: object) -> str:
    return " and ".join(str(bound) for bound in bounds if bound is not None)


def select_nearest(candidates: Floats, predictions: Floats) -> Floats:
    """Return the nearest of the sorted `candidates` for each prediction."""
    if not len(candidates):
        return np.full(len(predictions), np.nan)
    midpoints = (candidates[1:] + candidates[:-1]) / 2
    nearest = candidates[np.searchsorted(midpoints, predictions)]
    return np.where(np.isnan(predictions), np.nan, nearest)

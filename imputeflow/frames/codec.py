"""`ColumnCodec` and `fit_codec`: encoding of a column as float64, and decoding of fills."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Literal

import numpy as np

from imputeflow.arrays import Array, Floats
from imputeflow.errors import ConfigError, DataError, mark_data
from imputeflow.frames.column_data import ColumnData, get_observed_categories
from imputeflow.frames.dates import (
    convert_time_like,
    format_time_like,
    parse_time_zone,
    to_epoch_seconds,
)
from imputeflow.frames.kind_inference import ColumnKind
from imputeflow.frames.scalar_conversion import (
    MAX_EXACT_INTEGER,
    MICROSECOND,
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    SECONDS_PER_MINUTE,
    CategoryValue,
    convert_number_like,
    count_decimal_places,
    to_category,
    to_float,
    to_number,
)

_MAX_ENCODED_MAGNITUDE = 1e150  # Sums of squares of larger values can overflow.
_MAX_DECIMAL_PLACES = 9
_TIME_RESOLUTIONS = (SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_MINUTE, 1)


@dataclass(frozen=True)
class ColumnCodec:
    """The mapping between the values of one column and float64.

    Numbers are unchanged, dates become Unix time in seconds, categories become indices into
    `categories`, and missing values become NaN. A custom `Model` receives the codecs as
    `task.columns`.

    Attributes
    ----------
    name : str
        Column name.
    kind : str
        "number", "integer", "boolean", "label" (categorical) or "date".
    categories : tuple
        The categories in code order. Empty unless `is_label` is true.
    ordered : bool
        Whether the categories are ordinal.
    integer_offset : int
        Subtracted from integers that are too large for float64 to represent exactly.
    rounding_step : float
        Imputed values are multiples of this. 0 means no rounding.
    time_zone : str or None
        Time zone of a datetime column.
    value_type : {"datetime", "date", "decimal", "text"} or None
        Type of the training values. It is the decoded type if a batch has no observed value.
    format_example : str
        For "text" and "decimal": zero, or the Unix epoch, in the format of the training values.
    """

    name: str
    kind: ColumnKind
    categories: tuple[CategoryValue, ...] = ()
    ordered: bool = False
    integer_offset: int = 0
    rounding_step: float = 0
    time_zone: str | None = None
    value_type: Literal["datetime", "date", "decimal", "text"] | None = None
    format_example: str = ""

    @property
    def is_label(self) -> bool:
        """Whether the column is categorical or boolean, and is therefore encoded as codes."""
        return self.kind in ("label", "boolean")

    @property
    def is_nominal(self) -> bool:
        """Whether the column is categorical without an order."""
        return self.is_label and not self.ordered

    def with_name(self, name: str) -> "ColumnCodec":
        """Return a copy with another column name."""
        return replace(self, name=name)

    def encode(self, column: ColumnData, out: Floats) -> None:
        """Encode `column` into `out`, shape (row_count,).

        Infinite and extremely large values become NaN, so that models ignore them. An unseen
        category gets the code `len(categories)`, or NaN if the column is ordinal.

        Raises
        ------
        DataError
            If the values do not match `kind`.
        """
        if column.missing_mask.all():
            out[:] = np.nan
            return
        storage_type = column.storage_type
        if storage_type == "codes" or (self.is_label and storage_type in ("float", "integer")):
            out[:] = self._encode_distinct_values(column)
        elif storage_type == "other" or (storage_type == "time") != (self.kind == "date"):
            raise self._make_mismatch_error(f"{storage_type} values")
        elif self.integer_offset and storage_type == "integer":
            # Subtract with Python integers, which neither overflow nor round.
            out[:] = column.values.astype(object) - self.integer_offset
        else:
            out[:] = column.values
            if self.integer_offset:
                out -= float(self.integer_offset)
        np.putmask(out, column.missing_mask | (np.abs(out) > _MAX_ENCODED_MAGNITUDE), np.nan)

    def encode_setting(self, value: object, setting_name: str) -> float:
        """Encode a configured bound or constant. Raise `ConfigError` if it is not of `kind`."""
        encoded = self._encode_value(value)
        is_unseen_category = self.is_label and to_category(value) not in self._codes_by_category
        if encoded is None or np.isnan(encoded) or is_unseen_category:
            raise ConfigError(
                f"Column {self.name!r}: {setting_name} {value!r} is not valid for a column of kind "
                f"{self.kind}. Set a value of that kind for this column under `columns`."
            )
        return encoded

    def compute_remainders(self, column: ColumnData, encoded: Floats) -> Floats:
        """Return the rounding error of `encode` for each integer, which `decode` adds back."""
        remainders = np.zeros(len(encoded))
        inexact_indices = np.flatnonzero(np.abs(encoded) >= MAX_EXACT_INTEGER)
        if not len(inexact_indices):
            return remainders
        values = column.values[inexact_indices].tolist()
        if column.storage_type == "codes":
            values = [to_number(column.categories[code]) for code in values]
        remainders[inexact_indices] = [
            int(value) - self.integer_offset - int(rounded)
            for value, rounded in zip(values, encoded[inexact_indices].tolist(), strict=True)
        ]
        return remainders

    def decode(
        self, encoded: Floats, column: ColumnData, remainders: Floats | None = None
    ) -> Array:
        """Convert encoded values to values that can be written to `column`.

        `encoded` must already satisfy the column's constraints. `remainders`, from
        `compute_remainders`, restores the low digits of large integers.
        """
        if self.is_label:
            return self._decode_categories(encoded, column)
        if self.kind == "date":
            return self._decode_times(encoded, column)
        values = self._decode_numbers(encoded, column, remainders)
        example = self._get_example_value(column) if column.storage_type == "codes" else None
        if example is None:
            return values
        return _to_object_array([convert_number_like(example, value) for value in values.tolist()])

    def format_value(self, encoded: float) -> str:
        """Format an encoded value compactly, for messages and explanations."""
        if self.is_label:
            return str(self.categories[int(encoded)])
        if self.kind == "date":
            timestamp = str(np.datetime64(int(encoded), "s"))
            return timestamp.removesuffix("T00:00:00").replace("T", " ")
        value = encoded + self.integer_offset
        if 1e5 <= abs(value) < 1e21:  # Avoid scientific notation in this range.
            return f"{value:.0f}"
        return f"{round(value, 12) + 0.0:.6g}"  # Adding 0.0 converts -0.0 to 0.0.

    @cached_property
    def _codes_by_category(self) -> dict[CategoryValue, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def _category_types(self) -> set[str]:
        return set(map(_get_category_type, self.categories))

    def _encode_distinct_values(self, column: ColumnData) -> Floats:
        """Encode each distinct value once, and broadcast the results to the rows."""
        if column.storage_type == "codes":
            distinct_values, codes = column.categories, column.values
        else:
            unique_array, codes = np.unique(column.values, return_inverse=True)
            distinct_values = unique_array.tolist()
        encoded_values = [self._encode_value(value) for value in distinct_values]
        for code, encoded in enumerate(encoded_values):
            if encoded is not None:
                continue
            # An invalid category of the dtype is an error only if a row uses it.
            row_mask = (codes == code) & ~column.missing_mask
            if row_mask.any():
                row_number = column.get_first_row_number(row_mask)
                value = mark_data(repr(distinct_values[code]))
                raise self._make_mismatch_error(f"{value} in row {row_number}")
        return np.array(encoded_values, np.float64)[codes]

    def _encode_value(self, value: object) -> float | None:
        """Encode one value, or return None if its type does not match `kind`."""
        if self.kind == "date":
            return to_epoch_seconds(value, self.time_zone)
        if not self.is_label:
            number = to_number(value)
            return None if number is None else to_float(number - self.integer_offset)
        category = to_category(value)
        code = self._codes_by_category.get(category)
        if code is not None:
            return code
        if _get_category_type(category) not in self._category_types:
            return None
        # An unseen category differs from all others, and has no rank in their order.
        return np.nan if self.ordered else len(self.categories)

    def _decode_categories(self, encoded: Floats, column: ColumnData) -> Array:
        # Return the column's own objects, such as dates or intervals, not their saved strings.
        native_values = {to_category(value): value for value in column.categories}
        categories = (self.categories[code] for code in encoded.astype(np.intp).tolist())
        return _to_object_array([native_values.get(category, category) for category in categories])

    def _decode_times(self, seconds: Floats, column: ColumnData) -> Array:
        if column.storage_type != "time":
            example = self._get_example_value(column)
            return _to_object_array(
                [convert_time_like(example, value) for value in seconds.tolist()]
            )
        timestamps = np.asarray(np.rint(seconds * 1e6), np.int64).view("datetime64[us]")
        if column.is_time_of_day:
            return _to_object_array([timestamp.time() for timestamp in timestamps.tolist()])
        return timestamps

    def _decode_numbers(
        self, encoded: Floats, column: ColumnData, remainders: Floats | None
    ) -> Array:
        is_integral = self.kind == "integer" and (
            self.rounding_step or (encoded == np.rint(encoded)).all()
        )
        if not is_integral and column.storage_type != "integer":
            return encoded + float(self.integer_offset)
        needs_python_integers = self.integer_offset or np.abs(encoded).max() >= MAX_EXACT_INTEGER
        if not needs_python_integers:
            return encoded.astype(np.int64)
        if remainders is None:
            remainders = np.zeros(len(encoded))
        return _to_object_array(
            [
                int(value) + int(remainder) + self.integer_offset
                for value, remainder in zip(encoded.tolist(), remainders.tolist(), strict=True)
            ]
        )

    def _get_example_value(self, column: ColumnData) -> object:
        """Return a value of the Python type that decoded values should have, or None."""
        if column.storage_type == "codes" and not column.missing_mask.all():
            return _get_first_observed_category(column)
        if self.value_type == "datetime":
            time_zone = parse_time_zone(self.time_zone) if self.time_zone else None
            return datetime(1970, 1, 1, tzinfo=time_zone)
        if self.value_type == "decimal":
            return Decimal(self.format_example)
        if self.value_type == "date":
            return date.min
        return self.format_example or None

    def _make_mismatch_error(self, description: str) -> DataError:
        example = f", such as {mark_data(repr(self.categories[0]))}" if self.categories else ""
        return DataError(
            f"Column {self.name!r} is of kind {self.kind}{example}, but contains {description}. "
            "Correct or convert the values, or add the column to `ignore`."
        )


def fit_codec(
    name: str,
    kind: ColumnKind,
    column: ColumnData,
    order: Sequence[object] | None = None,
    constant_value: object = None,
) -> ColumnCodec:
    """Fit the codec of a training column.

    Parameters
    ----------
    order : sequence, optional
        The categories in ascending order. Defaults to the order of an ordered dtype.
    constant_value : optional
        The value of the `constant` method, which must be encodable even if it was not observed.

    Raises
    ------
    ConfigError
        If `order` omits an observed category.
    """
    if kind in ("label", "boolean"):
        return _fit_categorical_codec(name, kind, column, order, constant_value)
    if kind == "date":
        return _fit_date_codec(name, column, constant_value)
    return _fit_numeric_codec(name, kind, column)


def configure_rounding(
    codec: ColumnCodec, column: ColumnData, round_setting: bool | int
) -> ColumnCodec:
    """Return `codec` with the `round` setting applied.

    `round_setting` is a number of decimal places, True to infer it from `column`, or False.
    """
    if round_setting is False or codec.kind not in ("number", "integer"):
        return codec
    decimal_places = (
        _infer_decimal_places(codec, column) if round_setting is True else round_setting
    )
    if decimal_places is None:
        return codec
    return replace(codec, rounding_step=max(codec.rounding_step, 10.0**-decimal_places))


def has_inexact_integers(codec: ColumnCodec, column: ColumnData, constant_value: object) -> bool:
    """Return whether `codec` may round an integer of `column`, or `constant_value`."""
    if codec.kind != "integer" or codec.value_type or column.storage_type == "float":
        return False
    magnitude = np.abs(_encode_observed(codec, column)).max(initial=0)
    is_large_constant = (
        isinstance(constant_value, int)
        and abs(constant_value - codec.integer_offset) >= MAX_EXACT_INTEGER
    )
    return bool(magnitude >= MAX_EXACT_INTEGER or is_large_constant)


def _fit_numeric_codec(name: str, kind: ColumnKind, column: ColumnData) -> ColumnCodec:
    decimals = [value for value in column.categories if isinstance(value, Decimal)]
    if decimals:
        decimal_places = max(map(count_decimal_places, decimals))
        return ColumnCodec(
            name,
            kind,
            rounding_step=10.0**-decimal_places if kind == "number" else 1,
            value_type="decimal",
            format_example=f"{0:.{decimal_places}f}",
        )
    if isinstance(_get_first_observed_category(column), str):
        rounding_step = 1.0 if kind == "integer" else 0.0
        return ColumnCodec(
            name, kind, rounding_step=rounding_step, value_type="text", format_example="0"
        )
    if kind == "number":
        return ColumnCodec(name, kind)
    return ColumnCodec(name, kind, integer_offset=_find_integer_offset(column), rounding_step=1)


def _find_integer_offset(column: ColumnData) -> int:
    """Return the column's minimum if it is near or beyond float64's exact range, otherwise 0."""
    if column.storage_type == "float" or column.missing_mask.all():
        return 0
    if column.storage_type == "integer":
        minimum = int(column.values[~column.missing_mask].min())
    else:
        values = get_observed_categories(column)
        integers = (int(value) for value in values if isinstance(value, int | np.integer))
        minimum = min(integers, default=0)
    return minimum if MAX_EXACT_INTEGER // 2 <= abs(minimum) <= _MAX_ENCODED_MAGNITUDE else 0


def _fit_date_codec(name: str, column: ColumnData, constant_value: object) -> ColumnCodec:
    seconds = _encode_observed(ColumnCodec(name, "date", time_zone=column.time_zone), column)
    # A constant is not rounded, because it may have a finer resolution than the observed times.
    rounding_step = _infer_time_resolution(seconds) if constant_value is None else 0
    example = _get_first_observed_category(column)
    if not example and column.storage_type != "time":
        example = constant_value
    if isinstance(example, str) and to_epoch_seconds(example) is not None:
        return ColumnCodec(
            name,
            "date",
            rounding_step=rounding_step,
            value_type="text",
            format_example=format_time_like(example, 0),
        )
    is_date_only = column.rounding_step == SECONDS_PER_DAY or type(example) is date
    return ColumnCodec(
        name,
        "date",
        rounding_step=rounding_step,
        time_zone=column.time_zone,
        value_type="date" if is_date_only else "datetime",
    )


def _infer_time_resolution(seconds: Floats) -> float:
    """Return the coarsest of day, hour, minute, second and microsecond that divides all times."""
    for resolution in _TIME_RESOLUTIONS:
        if not (seconds % resolution).any():
            return resolution
    return MICROSECOND


def _fit_categorical_codec(
    name: str,
    kind: ColumnKind,
    column: ColumnData,
    order: Sequence[object] | None,
    constant_value: object,
) -> ColumnCodec:
    observed = set(map(to_category, get_observed_categories(column)))
    if not order and column.ordered:
        order = column.categories
    if order:
        categories = list(dict.fromkeys(map(to_category, order)))
        if unlisted := observed.difference(categories):
            raise ConfigError(
                f"Column {name!r} contains {mark_data(min(map(repr, unlisted)))}, which its "
                "`order` does not list. Add it to `order`."
            )
    else:
        # Sort, so that the codes depend on neither the frame library nor the row order.
        categories = sorted(observed, key=lambda category: (isinstance(category, str), category))
    if constant_value is not None and _is_new_category(constant_value, kind, categories):
        categories.append(to_category(constant_value))
    return ColumnCodec(name, kind, tuple(categories), ordered=bool(order))


def _is_new_category(value: object, kind: ColumnKind, categories: list[CategoryValue]) -> bool:
    """Return whether `value` is absent from `categories`, and has the type of one of them."""
    if to_category(value) in categories:
        return False
    if kind == "boolean":
        return isinstance(value, bool)
    return not categories or _get_category_type(value) in map(_get_category_type, categories)


def _get_category_type(category: object) -> str:
    return "string" if isinstance(category, str) else "other"


def _infer_decimal_places(codec: ColumnCodec, column: ColumnData) -> int | None:
    """Return the fewest decimal places that represent all values, or None above the maximum."""
    values = np.abs(_encode_observed(codec, column))
    dtype = column.values.dtype if column.storage_type == "float" else np.float64
    relative_tolerance = 2 * float(np.finfo(dtype).eps)
    for decimal_places in range(_MAX_DECIMAL_PLACES + 1):
        scaled = values * 10.0**decimal_places
        values = values[np.abs(scaled - np.rint(scaled)) > relative_tolerance * scaled]
        if not len(values):
            return decimal_places
    return None


def _encode_observed(codec: ColumnCodec, column: ColumnData) -> Floats:
    encoded = np.empty(len(column.missing_mask))
    codec.encode(column, encoded)
    return encoded[~np.isnan(encoded)]


def _get_first_observed_category(column: ColumnData) -> object:
    """Return the first observed value of a "codes" column, or None."""
    if column.storage_type != "codes" or column.missing_mask.all():
        return None
    return column.categories[column.values[column.missing_mask.argmin()]]


def _to_object_array(values: Sequence[object]) -> Array:
    return np.fromiter(values, object, len(values))

"""Value-based dtype checks: a value conforms if it converts to the dtype without loss."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from imputeflow.arrays import Mask
from imputeflow.frames.dates import coerce_to_datetimes
from imputeflow.validation.checks.non_null_values import ValueIndex, to_value_index
from imputeflow.validation.spec import DtypeFamily, DtypeSpec

_ConversionResult = tuple[ValueIndex, Mask]
"""The converted conforming values, and their mask in the input."""

_FAMILIES_BY_INFERRED_TYPE: dict[str, DtypeFamily] = {
    "integer": "integer",
    "floating": "number",
    "decimal": "number",
    "boolean": "boolean",
    "string": "text",
    "datetime64": "datetime",
    "timedelta64": "duration",
    "time": "time",
    "bytes": "binary",
    "period": "period",
    "interval": "interval",
    "complex": "complex",
}
_BOOLEAN_LITERALS = {"true": 1, "false": 0, "1": 1, "0": 0}


def infer_dtype_family(values: ValueIndex) -> DtypeFamily:
    """Return the family that all `values` belong to, or "any" if their types are mixed."""
    if values.inferred_type in _FAMILIES_BY_INFERRED_TYPE:
        return _FAMILIES_BY_INFERRED_TYPE[values.inferred_type]
    if all(isinstance(value, list | tuple | np.ndarray) for value in values):
        return "list"
    return "struct" if all(isinstance(value, dict) for value in values) else "any"


def convert_to_dtype(values: ValueIndex, dtype: DtypeSpec, coerce: bool) -> _ConversionResult:
    """Return the `values` that conform to `dtype`, converted, and their mask.

    `coerce` also allows conversions from and to strings, from booleans to numbers, and from naive
    to time-zone-aware datetimes.
    """
    if dtype.family in ("any", "category") or values.empty:
        return _accept_all(values)
    actual_family = infer_dtype_family(values)
    if actual_family == "any":
        return _convert_mixed_types(values, dtype, coerce)
    if actual_family == "text" and dtype.family in _PARSERS_BY_FAMILY:
        return _convert_strings(values, dtype, coerce)
    if dtype.family in ("number", "integer", "boolean"):
        if actual_family in ("number", "integer"):
            return _convert_numbers(values, dtype)
        if actual_family == "boolean" and dtype.family != "boolean" and coerce:
            return _accept_all(values.astype(np.int64))
    if dtype.family == "date" and actual_family == "datetime":
        timestamps = pd.DatetimeIndex(values)
        return _accept_where(timestamps, timestamps == timestamps.normalize())
    if dtype.time_zone and actual_family == "datetime":
        return _convert_time_zone(values, dtype.time_zone, coerce)
    if dtype.family == "text" and actual_family != "text" and coerce:
        return _accept_all(_format_as_strings(values))
    return _accept_all(values) if actual_family == dtype.family else _reject_all(values)


def _convert_strings(values: ValueIndex, dtype: DtypeSpec, coerce: bool) -> _ConversionResult:
    parsed = _PARSERS_BY_FAMILY[dtype.family](values)
    valid_mask = ~pd.isna(parsed)
    if not coerce and valid_mask.all():
        return _reject_all(values)
    # Even without `coerce`, report only the unparsable values: they caused the string dtype.
    converted, conforming_mask = convert_to_dtype(parsed[valid_mask], dtype, coerce=True)
    valid_mask[valid_mask] = conforming_mask
    return converted, valid_mask


def _convert_numbers(values: ValueIndex, dtype: DtypeSpec) -> _ConversionResult:
    if dtype.family == "number":
        return _accept_all(values)
    array = values.to_numpy()
    if dtype.family == "boolean":
        valid_mask = (array == 0) | (array == 1)
        return values[valid_mask].astype(bool), valid_mask
    minimum, maximum = dtype.integer_range
    # `maximum + 1` is a power of two, which unlike `maximum` is exact as a float.
    valid_mask = (array >= minimum) & (array < maximum + 1)
    if array.dtype.kind in "iu":
        return _accept_where(values, valid_mask)
    valid_mask[valid_mask] = np.floor(array[valid_mask]) == array[valid_mask]
    integer_type = np.int64 if dtype.signed else np.uint64
    return values[valid_mask].astype(object if dtype.bit_width > 64 else integer_type), valid_mask


def _convert_time_zone(values: ValueIndex, time_zone: str, coerce: bool) -> _ConversionResult:
    timestamps = pd.DatetimeIndex(values)
    if timestamps.tz is not None:
        return _accept_all(timestamps.tz_convert(time_zone))
    if not coerce:
        return _reject_all(values)
    timestamps = timestamps.tz_localize(time_zone, ambiguous="NaT", nonexistent="NaT")
    return _accept_where(timestamps, np.asarray(timestamps.notna()))


def _convert_mixed_types(values: ValueIndex, dtype: DtypeSpec, coerce: bool) -> _ConversionResult:
    """Convert the values of each Python type separately."""
    type_codes, types = pd.factorize(values.map(type))
    if len(types) == 1:  # A single type that belongs to no family.
        return _reject_all(values)
    converted = np.empty(len(values), object)
    valid_mask = np.zeros(len(values), bool)
    for type_code in range(len(types)):
        indices = np.flatnonzero(type_codes == type_code)
        subset = to_value_index(values[indices].to_numpy())
        if infer_dtype_family(subset) == "text" and dtype.family != "text" and not coerce:
            continue
        converted_subset, conforming_mask = convert_to_dtype(subset, dtype, coerce)
        converted[indices[conforming_mask]] = converted_subset.to_numpy(object)
        valid_mask[indices[conforming_mask]] = True
    return to_value_index(converted[valid_mask]), valid_mask


def _format_as_strings(values: ValueIndex) -> ValueIndex:
    if values.dtype.kind == "f":
        # pandas stores integer codes with missing values as floats, so 1.0 means "1".
        integers, is_integer = _convert_numbers(values, DtypeSpec(family="integer"))
        if is_integer.all():
            values = integers
    return values.astype(str)


def _parse_numbers(strings: ValueIndex) -> ValueIndex:
    return pd.Index(pd.to_numeric(strings.to_numpy(object), errors="coerce"))


def _parse_booleans(strings: ValueIndex) -> ValueIndex:
    return pd.Index([_BOOLEAN_LITERALS.get(text.lower(), np.nan) for text in strings])


def _parse_durations(strings: ValueIndex) -> ValueIndex:
    return pd.to_timedelta(strings, errors="coerce")


# Each parser returns a missing value for a string that it cannot parse.
_PARSERS_BY_FAMILY: dict[DtypeFamily, Callable[[ValueIndex], Any]] = {
    "number": _parse_numbers,
    "integer": _parse_numbers,
    "boolean": _parse_booleans,
    "date": coerce_to_datetimes,
    "datetime": coerce_to_datetimes,
    "duration": _parse_durations,
}


def _accept_all(values: ValueIndex) -> _ConversionResult:
    return values, np.ones(len(values), bool)


def _reject_all(values: ValueIndex) -> _ConversionResult:
    return values[:0], np.zeros(len(values), bool)


def _accept_where(values: ValueIndex, mask: Mask) -> _ConversionResult:
    return (values if mask.all() else values[mask]), mask

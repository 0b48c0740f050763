"""Normalization and JSON serialization of the scalar arguments of validation rules."""

import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, PlainSerializer

BuiltinScalar = int | float | str | Decimal | date | time | timedelta

_MICROSECOND = timedelta(microseconds=1)
# A value that JSON cannot represent is stored as {tag: payload}.
# datetime must precede date, its base class.
_TYPES_BY_TAG = {"decimal": Decimal, "datetime": datetime, "date": date, "time": time}
_DECODERS_BY_TAG: dict[str, Callable[[Any], BuiltinScalar]] = {
    "float": float,
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "microseconds": lambda count: count * _MICROSECOND,
}


def to_builtin_scalar(value: Any) -> BuiltinScalar | None:
    """Convert a NumPy, pandas or enum scalar to a built-in type, or a missing value to None.

    Raises
    ------
    ValueError
        If `value` is not a scalar of a supported type.
    """
    if isinstance(value, Enum):
        value = value.value
    if pd.isna(value) is True:  # For a list, `pd.isna` returns an array.
        return None
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return pd.Timestamp(value).to_pydatetime(warn=False)
    if isinstance(value, np.timedelta64 | pd.Timedelta):
        return pd.Timedelta(value).to_pytimedelta()
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, BuiltinScalar):
        raise ValueError(f"expected a number, a string, a boolean or a date, got {value!r}.")
    return value


def _serialize_scalar(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, timedelta):
        return {"microseconds": value // _MICROSECOND}
    for tag, value_type in _TYPES_BY_TAG.items():
        if isinstance(value, value_type):
            return {tag: str(value)}
    return value


def _deserialize_scalar(value: object) -> BuiltinScalar | None:
    if not isinstance(value, dict):
        return to_builtin_scalar(value)
    try:
        [(tag, payload)] = value.items()
        return _DECODERS_BY_TAG[tag](payload)
    except (ArithmeticError, KeyError, TypeError, ValueError):
        raise ValueError(f"{value!r} is not a serialized scalar.") from None


# Annotated as Any so that pydantic does not coerce between the scalar types.
SerializableScalar = Annotated[
    Any, BeforeValidator(_deserialize_scalar), PlainSerializer(_serialize_scalar, return_type=Any)
]

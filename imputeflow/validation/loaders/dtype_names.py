"""Parsing of the dtype names of pandas, polars, Arrow and pandera."""

import ast
import re
from typing import Any

from imputeflow.errors import format_suggestion
from imputeflow.validation.spec import DtypeFamily, DtypeSpec

_NAMES_BY_FAMILY: dict[DtypeFamily, str] = {
    "any": "object any",
    "number": "float float16 float32 float64 float128 double halffloat number "
    "decimal decimal128 decimal256",
    "integer": "int int8 int16 int32 int64 int128 uint uint8 uint16 uint32 uint64 uint128 integer",
    "boolean": "bool boolean",
    "text": "str string utf8 large_string arrow_string text",
    "category": "category categorical enum dictionary",
    "date": "date date32 date64",
    "datetime": "datetime datetime64 timestamp",
    "duration": "timedelta timedelta64 duration",
    "time": "time time32 time64",
    "binary": "bytes binary large_binary fixed_size_binary",
    "list": "list large_list fixed_size_list array tuple map",
    "struct": "dict struct",
    "period": "period",
    "interval": "interval",
    "complex": "complex complex64 complex128 complex256",
}
_FAMILIES_BY_NAME = {
    name: family for family, names in _NAMES_BY_FAMILY.items() for name in names.split()
}
_SIZED_NUMBER_PATTERN = re.compile(r"(?P<unsigned>u?)(?:int|float)(?P<bit_width>\d*)")
# Matches polars' time_zone='UTC', pandas' [ns, UTC] and Arrow's [ns, tz=UTC].
_TIME_ZONE_PATTERN = re.compile(r"time_zone='([^']+)'|\[\w+, *(?:tz=)?([^\]]+)\]")
_ENUM_PATTERN = re.compile(r"Enum\((?:categories=)?(\[.*\])\)", re.DOTALL)


def parse_dtype(text: str) -> DtypeSpec:
    """Parse a dtype name such as `int`, `UInt8`, `datetime64[ns, UTC]` or `Decimal(5, 2)`.

    Raises
    ------
    ValueError
        If the name is unknown.
    """
    unprefixed_text = text.removeprefix("typing.").removeprefix("<class '")
    base_name = re.split(r"[(\[<']", unprefixed_text)[0].strip().lower()
    if base_name not in _FAMILIES_BY_NAME:
        suggestion = format_suggestion(base_name, _FAMILIES_BY_NAME)
        raise ValueError(f"unknown dtype {text!r}. {suggestion}")
    family = _FAMILIES_BY_NAME[base_name]
    fields: dict[str, Any] = {}
    if match := _SIZED_NUMBER_PATTERN.fullmatch(base_name):
        fields = {"signed": not match["unsigned"], "bit_width": int(match["bit_width"] or 64)}
    elif family == "datetime" and (match := _TIME_ZONE_PATTERN.search(text)):
        fields = {"time_zone": match[1] or match[2]}
    return DtypeSpec(family=family, **fields)


def parse_enum_categories(text: str) -> list[object] | None:
    """Return the categories of a polars dtype name like `Enum(['a', 'b'])`; None for others."""
    match = _ENUM_PATTERN.fullmatch(text)
    if match is None:
        return None
    try:
        return list(ast.literal_eval(match[1]))
    except (SyntaxError, ValueError):
        raise ValueError(f"cannot parse {text!r}. Write it as Enum(['a', 'b']).") from None

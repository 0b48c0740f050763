"""Formats column names and values as SQL, for inferred `where` conditions and `checks`."""

import re

from imputeflow.frames.scalar_conversion import CategoryValue

_PLAIN_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z\d_]*")
# The words that cannot start an expression as an unquoted column name.
_KEYWORDS = frozenset(
    [
        "all",
        "and",
        "any",
        "array",
        "as",
        "between",
        "by",
        "case",
        "cast",
        "cross",
        "current_date",
        "current_time",
        "current_timestamp",
        "current_user",
        "distinct",
        "else",
        "end",
        "exists",
        "false",
        "from",
        "full",
        "group",
        "having",
        "in",
        "inner",
        "interval",
        "is",
        "join",
        "left",
        "like",
        "limit",
        "localtime",
        "localtimestamp",
        "map",
        "not",
        "null",
        "offset",
        "on",
        "or",
        "order",
        "position",
        "right",
        "select",
        "session_user",
        "struct",
        "table",
        "then",
        "top",
        "true",
        "union",
        "user",
        "using",
        "values",
        "when",
        "where",
        "with",
    ]
)


def quote_identifier(name: str) -> str:
    """Quote a column name, if it needs quotes.

    >>> print(quote_identifier("unit_price"), quote_identifier("PM2.5"), quote_identifier("end"))
    unit_price "PM2.5" "end"
    """
    if _PLAIN_NAME_PATTERN.fullmatch(name) and name.lower() not in _KEYWORDS:
        return name
    return '"' + name.replace('"', '""') + '"'


def format_literal(value: CategoryValue) -> str:
    """Format a string, boolean or number.

    >>> print(*map(format_literal, ("it's", True, 20.0, 0.1 + 0.2)))
    'it''s' TRUE 20 0.3
    """
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value).upper() if isinstance(value, bool) else f"{value:.15g}"

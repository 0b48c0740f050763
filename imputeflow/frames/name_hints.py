"""Heuristics that infer a column's role from its name. `kind_inference` also checks the values."""

import re
from functools import lru_cache
from typing import Literal

NameHint = Literal[
    "id", "numbered", "key", "entity", "code", "comment", "free_text", "open_question"
]
"""The role that a column name suggests.

- id: an identifier, such as `userId`.
- numbered: the serial number of an entity, such as `Sample Number`.
- key: possibly an identifier, such as `email` or `education_num`.
- entity: only the name of an entity, such as `customer`, or a blank name.
- code: a categorical code, such as `zip`.
- comment: certainly free text, such as `notes`.
- free_text: possibly free text, such as `description`.
- open_question: an open-ended survey question, such as `Other (please specify)`.
"""

# Splits snake_case, camelCase and prose into words.
_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|#|[^\W\d_]+")

_ID_WORDS = {"id", "uuid", "guid", "ssn", "isbn", "iban", "passport"}
_NUMBER_WORDS = {"number", "num", "no", "nr", "#"}
_ENTITY_WORDS = {
    *("account", "booking", "card", "case", "client", "customer", "device", "employee"),
    *("hospital", "invoice", "item", "member", "order", "passenger", "patient", "phone"),
    *("policy", "product", "record", "reference", "row", "sample", "serial", "session"),
    *("student", "subject", "tail", "ticket", "tracking", "transaction", "user"),
}
_ENTITY_NUMBER_WORDS = {
    entity + suffix for entity in _ENTITY_WORDS for suffix in (*_NUMBER_WORDS, "id")
}
_KEY_WORDS = {"key", "ref", "serial", "sku", "phone", "email", "name", "idx", "rownames"}
_CODE_WORDS = {"zip", "zipcode", "postcode", "code"}
_COMMENT_WORDS = {"comment", "comments", "note", "notes", "remark", "remarks"}
_FREE_TEXT_WORDS = {"description", "feedback", "message", "review", "summary", "text"}
_OPEN_QUESTION_WORDS = {
    *_COMMENT_WORDS,
    *("feedback", "specify", "explain", "describe", "suggestions", "why"),
}
_MIN_QUESTION_WORDS = 3
_TIME_NAME_PATTERN = re.compile(
    r"(time|timestamp|date|year|quarter|month|week|day|hour|minute|step|period|cycle|epoch|wave|visit)"
    r"(_[a-z]{1,3})?"
)
_TIME_SUFFIXES = {"year", "yr", "fy", "date", "time", "timestamp", "ts", "epoch", "at"}
_ORIGIN_WORDS = {"birth", "born", "built", "construction", "founding", "model"}
_ANGLE_UNITS = {"deg", "degree", "degrees", "rad", "radians"}
_ANGLE_WORDS = {
    *("angle", "aspect", "azimuth", "bearing", "dir", "direction", "heading", "hue"),
    *("phase", "wd", "wdir", "winddir", "winddirection", "yaw"),
}


@lru_cache(maxsize=4096)
def infer_name_hint(name: str) -> NameHint | None:
    """Return the role that the column name suggests, or None.

    >>> list(map(infer_name_hint, ("userId", "Sample Number", "education_num", "citric_acid")))
    ['id', 'numbered', 'key', None]
    """
    words = [word.lower() for word in _WORD_PATTERN.findall(name)]
    if not words:
        return None if name.strip() else "entity"
    last_word = words[-1]
    if name.endswith("_TEXT"):  # The suffix of free-text answers in Qualtrics exports.
        return "comment"
    # In survey exports, the column name is the entire question.
    is_question = len(words) >= _MIN_QUESTION_WORDS and last_word not in _COMMENT_WORDS
    if is_question and _OPEN_QUESTION_WORDS.intersection(words):
        return "open_question"
    is_entity_id = last_word in _ENTITY_NUMBER_WORDS and last_word.endswith("id")
    if last_word in _ID_WORDS or words[0] == "id" or is_entity_id:
        return "id"
    if last_word in _ENTITY_NUMBER_WORDS or "".join(words[-2:]) in _ENTITY_NUMBER_WORDS:
        return "numbered"
    if last_word in _NUMBER_WORDS or last_word in _KEY_WORDS:
        return "key"
    # These must be the entire name: `price_index` and `spend_per_customer` are measurements.
    if len(words) == 1 and (last_word in _ENTITY_WORDS or last_word in ("index", "unnamed")):
        return "entity"
    if last_word in _CODE_WORDS:
        return "code"
    if last_word in _COMMENT_WORDS:
        return "comment"
    return "free_text" if last_word in _FREE_TEXT_WORDS else None


def is_time_name(name: str) -> bool:
    """Return whether a column name denotes a point in time, such as `Year` or `time_s`."""
    return bool(_TIME_NAME_PATTERN.fullmatch(name.strip().lower()))


def has_time_suffix(name: str) -> bool:
    """Return whether a name such as `fiscal_year` or `created_at` may denote when a row arose."""
    words = [word.lower() for word in _WORD_PATTERN.findall(name)]
    return bool(words) and words[-1] in _TIME_SUFFIXES and not _ORIGIN_WORDS.intersection(words)


def is_angle_name(name: str) -> bool:
    """Return whether a column name denotes a direction, such as `windDir` or `heading_deg`."""
    words = [word.lower() for word in _WORD_PATTERN.findall(name)]
    if words[-1:] and words[-1] in _ANGLE_UNITS:
        return bool(_ANGLE_WORDS.intersection(words) or "wind" in words)
    return bool(
        {"direction", "azimuth"}.intersection(words) or _ANGLE_WORDS.intersection(words[-1:])
    )

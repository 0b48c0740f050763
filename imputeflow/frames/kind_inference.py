"""Heuristic inference of a column's kind from its dtype, name and values.

The main purpose is to detect identifiers and free text, which are not imputed by default.
"""

import re
from collections.abc import Callable, Collection
from datetime import date
from decimal import Decimal
from typing import Literal

import numpy as np

from imputeflow.arrays import Array, Mask
from imputeflow.frames.column_data import ColumnData, get_observed_categories
from imputeflow.frames.dates import DATE_PREFIX_REGEX, to_epoch_seconds
from imputeflow.frames.name_hints import NameHint, infer_name_hint
from imputeflow.frames.scalar_conversion import to_float

ColumnKind = Literal[
    "number", "integer", "boolean", "label", "date", "identifier", "text", "empty", "unsupported"
]
"""The semantic type of a column. "label" is categorical, and "text" is free text."""

_DIGIT_OR_AT_SIGN_PATTERN = re.compile(r"[\d@]")

_INTEGER_TYPES = (int, np.integer)
_NUMBER_TYPES = (*_INTEGER_TYPES, float, np.floating)

_MIN_CHECKBOX_ROWS = 20

_NUMERIC_SAMPLE_ROWS = 64
_MIN_NUMERIC_SAMPLE_VALUES = 20
_MIN_LARGE_IDENTIFIER = 10_000
_MIN_IDENTIFIER_COUNT = 10

_CATEGORY_SAMPLE_SIZE = 200
_MAX_CLOSED_QUESTION_CHOICES = 9
_MAX_ABBREVIATION_LENGTH = 3
_NEARLY_UNIQUE_FRACTION = 0.9
_MEDIUM_CARDINALITY = 20
_HIGH_CARDINALITY = 100


def infer_kind(name: str, column: ColumnData, source_row_count: int = 0) -> ColumnKind:
    """Infer the kind of `column`. If it is a sample, `source_row_count` is the table's size."""
    if column.storage_type == "other":
        return "unsupported"
    if column.missing_mask.all():
        return "empty"
    if column.storage_type == "time":
        return "date"
    hint = infer_name_hint(name)
    if column.storage_type == "codes":
        return _infer_kind_from_categories(hint, column)
    default_kind: ColumnKind = "integer" if column.storage_type == "integer" else "number"
    row_count = max(source_row_count, len(column.missing_mask))
    return (
        _infer_identifier_or_label(hint, column.values, column.missing_mask, row_count)
        or default_kind
    )


def is_checkbox_column(kind: ColumnKind, column: ColumnData, min_missing_fraction: float) -> bool:
    """Return whether `column` looks like a survey checkbox: one category, blank if unchecked."""
    return bool(
        kind in ("label", "boolean")
        and len(column.missing_mask) >= _MIN_CHECKBOX_ROWS
        and column.missing_mask.mean() > min_missing_fraction
        and len(get_observed_categories(column)) == 1
    )


def _infer_identifier_or_label(
    hint: NameHint | None, values: Array, missing_mask: Mask, row_count: int
) -> Literal["identifier", "label"] | None:
    """Return the kind of numbers that are identifiers or category codes; None for quantities."""
    has_code_name = hint in ("id", "numbered", "key", "entity", "code")
    if not has_code_name and not _may_be_serial_numbers(values, missing_mask, row_count):
        return None
    observed = values[~missing_mask]
    if observed.dtype.kind == "f" and (observed != np.rint(observed)).any():
        return None
    if hint in ("id", "numbered"):
        return "identifier"
    sorted_values = np.unique(observed)
    if len(sorted_values) == len(observed) >= _MIN_IDENTIFIER_COUNT:
        # A small sample of a quantity is also unique, but it is sparse and unsorted.
        is_dense = float(sorted_values[-1]) - float(sorted_values[0]) < 2 * row_count
        if is_dense:
            return "identifier"
        if hint in ("key", "entity") and (
            sorted_values[0] >= _MIN_LARGE_IDENTIFIER or (sorted_values == observed).all()
        ):
            return "identifier"
    return "label" if hint == "code" else None


def _may_be_serial_numbers(values: Array, missing_mask: Mask, row_count: int) -> bool:
    """Prefilter: return whether the first values are large and span at most `row_count`."""
    sample = values[:_NUMERIC_SAMPLE_ROWS][~missing_mask[:_NUMERIC_SAMPLE_ROWS]]
    if len(sample) < _MIN_NUMERIC_SAMPLE_VALUES:
        return False
    return float(sample.min()) >= max(_MIN_LARGE_IDENTIFIER, float(sample.max()) - row_count)


def _infer_kind_from_categories(hint: NameHint | None, column: ColumnData) -> ColumnKind:
    categories = get_observed_categories(column)
    types = set(map(type, categories))
    if _are_all_subclasses(types, bool, np.bool_):
        return "boolean"
    if column.ordered:
        return "label"
    if _are_all_subclasses(types, date) or all(
        to_epoch_seconds(category) is not None for category in categories
    ):
        return "date"
    if not column.is_categorical:
        if _are_all_subclasses(types, *_NUMBER_TYPES, Decimal):
            is_integer = _are_all_subclasses(types, *_INTEGER_TYPES)
            values = np.array(list(map(to_float, column.categories)))[column.values]
            code_kind = _infer_identifier_or_label(hint, values, column.missing_mask, len(values))
            return code_kind or ("integer" if is_integer else "number")
        if not _are_all_subclasses(types, *_NUMBER_TYPES, str):
            return "unsupported"

    observed_count = int(np.count_nonzero(~column.missing_mask))
    strings = [category for category in categories if isinstance(category, str)]
    if strings:
        # Sort, so that the sample does not depend on the order of the categories.
        sample = sorted(strings)[:: len(strings) // _CATEGORY_SAMPLE_SIZE + 1]
        if _is_free_text(hint, sample, len(categories), observed_count):
            return "text"
    else:
        sample = [str(category) for category in categories[:_CATEGORY_SAMPLE_SIZE]]
    is_identifier = _is_identifier(hint, sample, len(categories), observed_count)
    return "identifier" if is_identifier else "label"


def _is_free_text(
    hint: NameHint | None, sample: list[str], unique_count: int, observed_count: int
) -> bool:
    """Detect comments, sentences, and non-ISO dates, whose day and month order is ambiguous."""
    if hint == "open_question" and unique_count > _MAX_CLOSED_QUESTION_CHOICES:
        return True
    if hint == "comment" or _compute_match_fraction(DATE_PREFIX_REGEX.match, sample) > 0.5:
        return True
    is_nearly_unique = unique_count > 1 and unique_count >= _NEARLY_UNIQUE_FRACTION * observed_count
    has_high_cardinality = unique_count > _HIGH_CARDINALITY or unique_count >= max(
        8, observed_count / 10
    )
    if not (is_nearly_unique or has_high_cardinality):
        # A few repeated phrases, such as the choices of a survey question, are categories.
        return False
    mean_word_count = sum(len(text.split()) for text in sample) / len(sample)
    has_long_values = mean_word_count >= 8
    has_sentences = mean_word_count >= 4 and _compute_match_fraction(_is_sentence, sample) > 0.5
    return has_long_values or has_sentences or (is_nearly_unique and hint == "free_text")


def _is_identifier(
    hint: NameHint | None, sample: list[str], unique_count: int, observed_count: int
) -> bool:
    if hint in ("id", "numbered"):
        return True
    has_key_name = hint in ("key", "entity")
    unique_fraction = unique_count / observed_count
    if has_key_name and unique_count > 2 and unique_fraction > _NEARLY_UNIQUE_FRACTION:
        return True
    is_nearly_unique = unique_fraction >= _NEARLY_UNIQUE_FRACTION
    has_serial_format = _compute_match_fraction(_DIGIT_OR_AT_SIGN_PATTERN.search, sample) > 0.9
    if has_serial_format:
        if unique_count > _MEDIUM_CARDINALITY and (has_key_name or unique_fraction > 0.5):
            return True
    elif max(map(len, sample)) <= _MAX_ABBREVIATION_LENGTH:
        # Abbreviations such as airport or state codes rarely repeat in a small table.
        return is_nearly_unique and observed_count >= 50
    if is_nearly_unique and observed_count >= _MIN_IDENTIFIER_COUNT:
        return True
    return unique_fraction > 0.5 and unique_count > _HIGH_CARDINALITY


def _are_all_subclasses(types: Collection[type], *base_classes: type) -> bool:
    return all(issubclass(value_type, base_classes) for value_type in types)


def _is_sentence(text: str) -> bool:
    return text.rstrip().endswith((".", "!", "?"))


def _compute_match_fraction(predicate: Callable[[str], object], sample: list[str]) -> float:
    return sum(bool(predicate(text)) for text in sample) / len(sample)

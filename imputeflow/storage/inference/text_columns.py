"""Infer the NA values of a text column, and find spelling variants of its categories."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from imputeflow.errors import mark_data
from imputeflow.frames.name_hints import infer_name_hint
from imputeflow.storage.diagnostics import ReaderDiagnostics, format_truncated_list
from imputeflow.storage.inference.column_statistics import ColumnStatistics
from imputeflow.storage.inference.na_values import NULL_LIKE_CATEGORIES, TEXT_NA_VALUES

_REGION_CODE_PATTERN = re.compile("[A-Z]{2}|APAC|EMEA|LATAM|AMER|APJ|ASIA|MEA|ROW|EUW|OCE")
# The US state codes that are not also country codes.
_US_STATE_PATTERN = re.compile("AK|CT|DC|FL|HI|IA|KS|MI|N[DHJMVY]|O[HKR]|RI|TX|UT|VT|W[AIVY]")
_TWO_LETTER_WORDS = ("no", "ok", "ja", "si", "sí")
_MAX_CODE_LENGTH = 2
_MAX_SYMBOL_LENGTH = 4
_IDENTIFIER_CARDINALITY_THRESHOLD = 20
_MAX_REPORTED_REPLACEMENTS = 5
_MAX_REPORTED_LENGTH = 60


def infer_text_na_values(
    column: ColumnStatistics, file_na_values: Collection[str], diagnostics: ReaderDiagnostics
) -> list[str]:
    """Return the NA candidates that are missing values in `column`. Warn about ambiguous ones."""
    na_values = []
    for token in sorted(column.na_candidate_counts):
        if is_text_na_value(token, column, file_na_values):
            na_values.append(token)
        elif (token == "NA" or token in file_na_values) and not column.hints.is_passthrough:
            diagnostics.add_warning(
                f"In {column.name!r}, {token!r} was read as a label, since it may be a real "
                f"value. If it marks a gap, pass --missing '{column.name}={token}' "
                "(input.missing)."
            )
    return na_values


def build_category_replacements(
    column: ColumnStatistics, diagnostics: ReaderDiagnostics
) -> dict[str, str]:
    """Map each spelling variant to its allowed category, or else to the most frequent variant.

    Replacing changes observed values, so without `merge_labels` this only warns, and returns an
    empty mapping.
    """
    counts = column.category_counts or Counter[str]()
    allowed_categories = set(column.hints.allowed_categories)
    has_identifier_name = infer_name_hint(column.name) in ("id", "numbered", "key")
    has_high_cardinality = len(counts) > max(_IDENTIFIER_CARDINALITY_THRESHOLD, counts.total() / 2)
    is_identifier = not allowed_categories and (has_identifier_name or has_high_cardinality)
    if column.hints.is_passthrough or is_identifier:
        return {}

    replacements, unmerged_variants = _find_spelling_variants(counts, allowed_categories)
    if replacements:
        description = mark_data(_describe_replacements(replacements, counts))
        if column.options.merge_labels:
            diagnostics.append(f"In {column.name!r}, respelled {description}.")
        else:
            diagnostics.add_warning(
                f"{column.name!r} has labels that differ only in spelling, which were kept apart. "
                f"To respell {description}, pass --merge-labels (input.merge_labels)."
            )
    if unmerged_variants:
        diagnostics.add_warning(
            f"{column.name!r} has {mark_data(format_truncated_list(sorted(unmerged_variants)))}, "
            "which were read as different labels. If they mean the same, correct the file."
        )
    return replacements if column.options.merge_labels else {}


def is_text_na_value(token: str, column: ColumnStatistics, file_na_values: Collection[str]) -> bool:
    """Return whether the NA candidate `token` is a missing value among the categories of `column`.

    `file_na_values` are the tokens that the file is known to write for a missing value.
    """
    if not token or token in column.configured_na_values:
        return True
    if token.lower() in NULL_LIKE_CATEGORIES:
        return False
    is_file_na_value = token in file_na_values
    if token != "NA":
        has_blanks = "" in column.na_candidate_counts
        return token in TEXT_NA_VALUES or (is_file_na_value and not has_blanks)
    # Among region codes other than US states, NA is Namibia or North America.
    categories = column.category_counts or ()
    if categories and all(map(_REGION_CODE_PATTERN.fullmatch, categories)):
        return is_file_na_value and any(map(_US_STATE_PATTERN.fullmatch, categories))
    # If NA were a category, `allowed_categories` would list it and it would not be a candidate.
    return is_file_na_value or bool(column.hints.allowed_categories)


def _find_spelling_variants(
    counts: Counter[str], allowed_categories: set[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the replacement of each variant, and the variants whose case may be significant."""
    categories_by_priority = sorted(
        allowed_categories | set(counts),
        key=lambda category: (category not in allowed_categories, -counts[category], category),
    )
    variants_by_key = defaultdict(list)
    for category in categories_by_priority:
        variants_by_key[_normalize_category(category).casefold()].append(category)

    replacements = {}
    unmerged_variants: list[str] = []
    for variants in variants_by_key.values():
        ignore_case = _is_case_insignificant(variants, allowed_categories)
        canonical_by_form: dict[str, str] = {}
        for variant in variants:
            form = "" if ignore_case else _normalize_category(variant)
            canonical = canonical_by_form.setdefault(form, variant)
            if variant != canonical and variant not in allowed_categories:
                replacements[variant] = canonical
        canonical_variants = canonical_by_form.values()
        if len(canonical_variants) > 1 and not allowed_categories.issuperset(canonical_variants):
            unmerged_variants += canonical_variants
    return replacements, unmerged_variants


def _describe_replacements(replacements: Mapping[str, str], counts: Counter[str]) -> str:
    pairs = [
        f"{variant[:_MAX_REPORTED_LENGTH]!r} as {canonical[:_MAX_REPORTED_LENGTH]!r}"
        for variant, canonical in replacements.items()
    ]
    description = ", ".join(pairs[:_MAX_REPORTED_REPLACEMENTS])
    if len(pairs) > _MAX_REPORTED_REPLACEMENTS:
        description += f" and {len(pairs) - _MAX_REPORTED_REPLACEMENTS:,} more spellings"
    return f"{description} (cells: {sum(counts[variant] for variant in replacements):,})"


def _is_case_insignificant(variants: list[str], allowed_categories: Collection[str]) -> bool:
    """Return whether `variants` are equivalent, unlike the symbols a/A, mW/MW or AaBb/Aabb."""
    forms = {_normalize_category(variant) for variant in variants}
    mixed_case_count = sum(not _has_standard_case(form) for form in forms)
    allowed_count = len(
        {_normalize_category(variant) for variant in variants if variant in allowed_categories}
    )
    if allowed_count > 1 or mixed_case_count > 1:
        return False
    folded_form = _normalize_category(variants[0]).casefold()
    max_word_length = max(map(len, re.findall(r"[^\W\d_]+", folded_form)), default=0)
    if mixed_case_count:
        return max_word_length > _MAX_SYMBOL_LENGTH or all(
            _has_standard_case(word) and len(word) > _MAX_CODE_LENGTH
            for form in forms
            for word in form.split()
        )
    is_word = max_word_length > _MAX_CODE_LENGTH or folded_form in _TWO_LETTER_WORDS
    return is_word or allowed_count == 1


def _normalize_category(category: str) -> str:
    """Normalize accents, full-width characters, whitespace and a final period, but not case."""
    # macOS writes accents in decomposed form (NFD).
    normalized = "".join(
        unicodedata.normalize("NFKC", character)
        if unicodedata.east_asian_width(character) == "F"
        else character
        for character in unicodedata.normalize("NFC", category)
    )
    return re.sub(r"(?<=\w)\.$", "", " ".join(normalized.split()))


def _has_standard_case(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())

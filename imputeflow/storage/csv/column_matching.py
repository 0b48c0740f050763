"""Match the column names of several files with each other and with those that the job uses."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from imputeflow.config.file_options import ReadOptions
from imputeflow.errors import DataError
from imputeflow.storage.csv.block_reader import CsvFile
from imputeflow.storage.csv.column_names import get_header_names
from imputeflow.storage.diagnostics import ReaderDiagnostics, format_truncated_list
from imputeflow.storage.inference.na_values import list_na_value_columns, validate_na_value_columns
from imputeflow.storage.source_batch import (
    ColumnHints,
    ColumnHintsProvider,
    reject_regex_column_names,
)

# Whitespace, underscores, and a hyphen or period that joins two words.
_WORD_SEPARATOR_PATTERN = re.compile(r"[\s_]+|(?<=\w)[-.](?=[^\W\d])")


def align_column_names(
    files: list[CsvFile],
    options: ReadOptions,
    hints_provider: ColumnHintsProvider,
    diagnostics: ReaderDiagnostics,
) -> dict[str, ColumnHints]:
    """Rename the columns of `files` in place to match the job config, and return their hints.

    Raises `DataError` if the files have different named columns.
    """
    first_file = files[0]
    first_file_name = first_file.byte_source.name
    original_names = first_file.column_names
    reject_regex_column_names(original_names, first_file_name)
    hints = hints_provider(original_names)
    expected_names = {*(hints.keys() - original_names), *list_na_value_columns(options)}
    names = match_name_variants(original_names, expected_names)
    renames = {old: new for old, new in zip(original_names, names, strict=True) if old != new}
    if renames:
        diagnostics.append(
            f"The columns {format_truncated_list(list(renames), 3)} were taken for "
            f"{format_truncated_list(list(renames.values()), 3)}."
        )
        first_file.column_names = names
        hints = hints_provider(names)
    validate_na_value_columns(options, names, first_file_name)

    for file in files[1:]:
        file.column_names = match_name_variants(file.column_names, names)
        if unmatched_names := sorted(get_named_columns(file) ^ get_named_columns(first_file)):
            raise DataError(
                f"{file.byte_source.name} and {first_file_name} do not have the same columns: "
                f"only one has {format_truncated_list(unmatched_names)}. Exclude the file that is "
                "not part of the table."
            )
    all_names = dict.fromkeys(name for file in files for name in file.column_names)
    return {name: hints.get(name, ColumnHints()) for name in all_names}


def match_name_variants(names: list[str], expected_names: Collection[str]) -> list[str]:
    """Replace each name with the expected name that differs only in case or word separators.

    A name is kept if it is not the only variant of the expected name.

    >>> match_name_variants(["Body Mass", "sex"], ["body_mass", "age"])
    ['body_mass', 'sex']
    """
    absent_name_by_key = {
        _normalize_column_name(name): name for name in sorted(set(expected_names) - set(names))
    }
    if not absent_name_by_key:
        return names
    key_by_name = {
        name: _normalize_column_name(name) for name in names if name not in expected_names
    }
    key_counts = Counter(key_by_name.values())
    replacements = {
        name: absent_name_by_key[key]
        for name, key in key_by_name.items()
        if key in absent_name_by_key and key_counts[key] == 1
    }
    return [replacements.get(name, name) for name in names]


def get_named_columns(file: CsvFile) -> set[str]:
    """Return the columns with a header name or, if there is no header, the required columns."""
    if file.layout.header is None:
        return set(file.column_names[: file.layout.required_field_count])
    header_names = get_header_names(file.layout)
    return {file.column_names[index] for index, name in enumerate(header_names) if name}


def _normalize_column_name(name: str) -> str:
    return _WORD_SEPARATOR_PATTERN.sub("", unicodedata.normalize("NFKC", name)).casefold()

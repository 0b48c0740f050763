"""Derive unique column names from a file's header or from the `names` option."""

from collections import Counter

from imputeflow.config.file_options import ReadOptions
from imputeflow.errors import ConfigError
from imputeflow.storage.csv.layout_detection import TableLayout
from imputeflow.storage.diagnostics import ReaderDiagnostics, format_truncated_list


def get_header_names(layout: TableLayout) -> list[str]:
    """Return the names in the header, with "" for an unnamed column.

    The columns of a survey question that spans several items are named `Question - Item`.
    """
    fields = layout.header.stripped_fields[: layout.column_count] if layout.header else []
    names = list(fields)
    question_index = 0
    for index, field in enumerate(fields):
        if field:
            question_index = index
            continue
        question = fields[question_index]
        first_item = layout.get_subheader(question_index)
        item = layout.get_subheader(index)
        if question and first_item and item:
            names[question_index] = f"{question} - {first_item}"
            names[index] = f"{question} - {item}"
    return names


def resolve_column_names(
    layout: TableLayout, options: ReadOptions, file_name: str, diagnostics: ReaderDiagnostics
) -> list[str]:
    """Return a unique name for each column: `column_3` if unnamed, `id_2` for a second `id`."""
    raw_names = list(options.names) if options.names else get_header_names(layout)
    if options.names and not layout.required_field_count <= len(raw_names) <= layout.column_count:
        raise ConfigError(
            f"{file_name}:{layout.data_line_number} has {layout.required_field_count} columns, "
            f"but --names (input.names) gives {len(raw_names)}. Give one name for each column."
        )
    raw_names += [""] * (layout.column_count - len(raw_names))

    reserved_names = set(raw_names)
    unique_names: dict[str, None] = {}  # An ordered set.
    renamed_duplicates = []
    duplicate_counts = Counter[str]()
    for column_number, raw_name in enumerate(raw_names, 1):
        name = stem = raw_name or f"column_{column_number}"
        while name in unique_names or (name != raw_name and name in reserved_names):
            duplicate_counts[stem] += 1
            name = f"{stem}_{duplicate_counts[stem] + 1}"
        if raw_name and name != raw_name:
            renamed_duplicates.append(name)
        unique_names[name] = None
    if renamed_duplicates:
        diagnostics.add_warning(
            "Some columns share a name, so the later ones are called "
            f"{format_truncated_list(renamed_duplicates)}."
        )
    return list(unique_names)

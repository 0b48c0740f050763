"""Writes a snapshot: a temporary Arrow file with one type per column, from mixed-type chunks.

JSON and SQLite give each value its own type, so a column's type is known only after its last row.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from imputeflow.config.locations import InputConfig
from imputeflow.errors import NoInputError
from imputeflow.storage.arrow.mixed_types import infer_arrow_type
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.source_batch import (
    ColumnHints,
    ColumnHintsProvider,
    validate_source_column_names,
)


def write_snapshot(
    chunks: Iterable[pa.Table],
    directory: Path,
    input_config: InputConfig,
    hints_provider: ColumnHintsProvider,
    diagnostics: ReaderDiagnostics,
) -> Path:
    """Spill `chunks` to `directory`, infer the column types, and return the snapshot's path."""
    chunk_paths: list[Path] = []
    fields_by_name: dict[str, list[pa.Field]] = {}
    for chunk in chunks:
        validate_source_column_names(chunk.column_names, input_config.display_name)
        for column in chunk.schema:
            fields = fields_by_name.setdefault(column.name, [])
            if not any(column.equals(seen_field, check_metadata=True) for seen_field in fields):
                fields.append(column)
        validate_source_column_names(list(fields_by_name), input_config.display_name)
        chunk_paths.append(directory / f"{len(chunk_paths)}.arrow")
        with (
            pa.OSFile(str(chunk_paths[-1]), "w") as file,
            pa.ipc.new_file(file, chunk.schema) as writer,
        ):
            writer.write_table(chunk)
    if not fields_by_name:
        raise NoInputError(
            f"{input_config.display_name} has no rows. Check the step that wrote it."
        )

    hints = hints_provider(list(fields_by_name))
    columns = [
        infer_arrow_type(
            fields,
            partial(_iter_column_chunks, chunk_paths, name),
            input_config,
            hints.get(name, ColumnHints()),
        )
        for name, fields in fields_by_name.items()
        if not hints.get(name, ColumnHints()).is_excluded
    ]
    na_value_counts: dict[str, dict[str, int]] = {}
    for column in columns:
        if (
            column.passthrough_reason
            and not hints.get(column.field.name, ColumnHints()).is_passthrough
        ):
            diagnostics.add_warning(
                f"In {column.field.name!r}, {column.passthrough_reason} It was neither filled nor "
                "used."
            )
        for text, count in column.na_value_counts.items():
            na_value_counts.setdefault(text, {})[column.field.name] = count
    if na_value_counts:
        diagnostics.add_na_value_counts(na_value_counts)
    schema = pa.schema(column.build_snapshot_field() for column in columns)
    snapshot_path = directory / "snapshot.arrow"
    with pa.OSFile(str(snapshot_path), "w") as file, pa.ipc.new_file(file, schema) as writer:
        for path in chunk_paths:
            chunk = _read_chunk(path)
            arrays = [
                column.convert_chunk(_get_column_or_nulls(chunk, column.field.name))
                for column in columns
            ]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
            del chunk, arrays  # Windows cannot delete a memory-mapped file
            path.unlink()
    return snapshot_path


def _read_chunk(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def _get_column_or_nulls(chunk: pa.Table, name: str) -> pa.Array:
    if chunk.schema.get_field_index(name) < 0:
        return pa.nulls(len(chunk))
    return chunk[name].combine_chunks()


def _iter_column_chunks(chunk_paths: list[Path], name: str) -> Iterator[pa.Array]:
    return (_get_column_or_nulls(_read_chunk(path), name) for path in chunk_paths)

"""Resolve any input to files that can be read more than once.

A stream can be read only once, so it is spooled to a temporary file. A query may return different
rows each time, and the column types of JSON Lines are known only after the last line, so both are
copied to an Arrow file, called a snapshot.
"""

import hashlib
import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO, TypeVar

from imputeflow.config.connections import Connections
from imputeflow.config.file_options import Compression, FileFormat
from imputeflow.config.locations import STDIO_PATH, FileLocation, InputConfig
from imputeflow.errors import ConfigError, DataError, NoInputError
from imputeflow.storage.commit.input_state import InputState
from imputeflow.storage.commit.staging import create_temporary_directory
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.io_errors import translate_read_errors, translate_write_errors
from imputeflow.storage.paths import (
    COPY_BUFFER_BYTES,
    LocalPath,
    StoragePath,
    build_storage_path,
    copy_file,
)
from imputeflow.storage.permissions import ReadAccess
from imputeflow.storage.source_batch import ByteSource, ColumnHintsProvider
from imputeflow.storage.sources.file_listing import InputFile, list_input_files

_COMPRESSIONS_BY_SIGNATURE: dict[bytes, Compression] = {
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}
_FORMATS_BY_SIGNATURE: dict[bytes, FileFormat] = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "excel",
    b"{": "jsonl",
}
_MAX_SIGNATURE_BYTES = 8

_T = TypeVar("_T")


@dataclass(frozen=True)
class ResolvedInput:
    """The files of an input, all in one format."""

    files: list[InputFile]
    format: FileFormat
    is_snapshot: bool = False
    state: InputState = field(default_factory=InputState)
    """The state of the original files, even if `files` is a snapshot of them."""

    @cached_property
    def byte_sources(self) -> list[ByteSource]:
        """One source per file. Cached because pickled readers refer to them by identity."""
        return [ByteSource(file.name, file.open_stream) for file in self.files]


@contextmanager
def resolve_input(
    input_config: InputConfig,
    hints_provider: ColumnHintsProvider,
    diagnostics: ReaderDiagnostics,
    connections: Connections | None,
    work_directory: FileLocation | None,
) -> Iterator[ResolvedInput]:
    """Yield the input's files, and delete temporary copies on exit.

    All processes that pass the same `work_directory` reuse one snapshot, or get a `DataError` if
    the files have changed since the first call.
    """
    with create_temporary_directory() as directory:
        cache = _InputCache(input_config, work_directory, connections) if work_directory else None
        resolved_input = cache.load_snapshot(diagnostics) if cache else None
        if resolved_input is not None:
            yield resolved_input
            return
        resolved_input = _resolve_files(input_config, directory, diagnostics, connections)
        if resolved_input is None or resolved_input.format == "jsonl":
            previous_note_count = len(diagnostics)
            snapshot_path = _create_snapshot(
                resolved_input, input_config, hints_provider, diagnostics, connections, directory
            )
            if cache:
                cache.save_snapshot(snapshot_path, diagnostics[previous_note_count:])
            state = (
                resolved_input.state
                if resolved_input
                else _get_database_state(input_config, connections)
            )
            snapshot = _resolve_snapshot(snapshot_path, input_config.display_name)
            resolved_input = replace(snapshot, state=state)
        elif cache and input_config.path != STDIO_PATH:
            cache.validate_files_unchanged(resolved_input.files)
        yield resolved_input


class _InputCache:
    """The snapshot or file fingerprint of one input, stored in the work directory of a run."""

    def __init__(
        self,
        input_config: InputConfig,
        work_directory: FileLocation,
        connections: Connections | None,
    ) -> None:
        config_digest = hashlib.sha256(input_config.model_dump_json().encode()).hexdigest()[:16]
        self._input_name = input_config.display_name
        self._directory = build_storage_path(work_directory, connections) / f"input-{config_digest}"
        self._metadata_path = self._directory / "snapshot"
        self._fingerprint_path = self._directory / "files"

    def save_snapshot(self, snapshot_path: StoragePath, notes: list[str]) -> None:
        file_name = token_hex(4)  # Without an extension, which a glob pattern could match.
        with translate_write_errors(self._directory.path, self._directory.secrets):
            copy_file(snapshot_path, self._directory / file_name)
            # Written last and atomically, so that a partial copy is never loaded.
            self._metadata_path.write_bytes(json.dumps([file_name, *notes]).encode())

    def load_snapshot(self, diagnostics: ReaderDiagnostics) -> ResolvedInput | None:
        """Return the saved snapshot, if any, and add its notes to `diagnostics`."""
        with translate_read_errors(self._directory.path, self._directory.secrets):
            metadata = self._metadata_path.read_bytes()
            if metadata is None:
                return None
            file_name, *notes = json.loads(metadata)
            diagnostics.extend(notes)
            return _resolve_snapshot(self._directory / file_name, self._input_name)

    def validate_files_unchanged(self, files: list[InputFile]) -> None:
        """Record a fingerprint of `files` on the first call, and compare with it on later ones."""
        listing = [(file.name, file.status.size_bytes, file.status.modified_time) for file in files]
        fingerprint = hashlib.sha256(repr(listing).encode(errors="replace")).hexdigest().encode()
        with translate_write_errors(self._fingerprint_path.path, self._directory.secrets):
            recorded_fingerprint = self._fingerprint_path.read_bytes()
            if recorded_fingerprint is None:
                self._fingerprint_path.write_bytes(fingerprint)
            elif recorded_fingerprint != fingerprint:
                raise DataError(
                    f"{self._input_name} has changed since this run began. Restart the run."
                )


def _resolve_files(
    input_config: InputConfig,
    temporary_directory: Path,
    diagnostics: ReaderDiagnostics,
    connections: Connections | None,
) -> ResolvedInput | None:
    """Return the input's files, or None for a database input."""
    if input_config.path is None:
        return None
    if input_config.path == STDIO_PATH:
        if sys.stdin is None or sys.stdin.isatty():
            raise ConfigError(
                "The input path is - (standard input), but nothing is piped in. Pipe a table, or "
                "set a file path."
            )
        return _spool_stream(sys.stdin.buffer, input_config, temporary_directory)
    storage_path = build_storage_path(input_config, connections)
    with translate_read_errors(input_config.display_name, storage_path.secrets):
        if isinstance(storage_path, LocalPath) and Path(storage_path.path).is_fifo():
            with storage_path.open_for_reading() as pipe:
                return _spool_stream(pipe, input_config, temporary_directory)
        files, file_format = list_input_files(input_config, storage_path, diagnostics)
        return ResolvedInput(
            files, file_format, state=InputState.from_files(files, storage_path.path)
        )


def _spool_stream(
    stream: BinaryIO, input_config: InputConfig, temporary_directory: Path
) -> ResolvedInput:
    """Copy `stream` to a file, and detect compression and format from the leading bytes."""
    name = input_config.display_name
    spool_path = LocalPath(str(temporary_directory / "stream"))
    with translate_write_errors(f"a copy of {name}"), spool_path.open_for_writing() as spool_file:
        shutil.copyfileobj(stream, spool_file, COPY_BUFFER_BYTES)
    with translate_read_errors(name):
        with spool_path.open_for_reading() as raw_stream:
            raw_prefix = raw_stream.read(_MAX_SIGNATURE_BYTES)
        compression = _match_signature(raw_prefix, _COMPRESSIONS_BY_SIGNATURE)
        file = _build_input_file(spool_path, name, compression)
        with file.open_stream() as decompressed_stream:
            prefix = decompressed_stream.read(_MAX_SIGNATURE_BYTES)
    if not prefix:
        raise NoInputError(f"{name} is empty. Check the command that writes to the pipe.")
    file_format = input_config.format or _match_signature(prefix, _FORMATS_BY_SIGNATURE) or "csv"
    return ResolvedInput([file], file_format)


def _match_signature(prefix: bytes, values_by_signature: Mapping[bytes, _T]) -> _T | None:
    for signature, value in values_by_signature.items():
        if prefix.startswith(signature):
            return value
    return None


def _create_snapshot(
    json_input: ResolvedInput | None,
    input_config: InputConfig,
    hints_provider: ColumnHintsProvider,
    diagnostics: ReaderDiagnostics,
    connections: Connections | None,
    directory: Path,
) -> StoragePath:
    """Copy `json_input`, or the database rows if it is None, to an Arrow file in `directory`."""
    from imputeflow.storage.arrow.snapshot import write_snapshot

    if json_input:
        from imputeflow.storage.json_lines import read_json_chunks

        chunks = read_json_chunks(json_input.files)
    else:
        from imputeflow.storage.sql.reader import fetch_chunks

        chunks = fetch_chunks(input_config, connections)
    description = f"a copy of {input_config.display_name} in {directory}"
    with translate_write_errors(description), closing(chunks):
        path = write_snapshot(chunks, directory, input_config, hints_provider, diagnostics)
    return LocalPath(str(path))


def _get_database_state(input_config: InputConfig, connections: Connections | None) -> InputState:
    """Return who can read an SQLite file. A server's privileges have no file equivalent."""
    from imputeflow.storage.sql.connection import Database

    database = Database(input_config, connections)
    if database.dialect != "sqlite" or database.is_missing_sqlite_file:
        return InputState()
    return InputState(
        access_limits=frozenset([ReadAccess.from_path(Path(database.url.database or ""))])
    )


def _resolve_snapshot(snapshot_path: StoragePath, input_name: str) -> ResolvedInput:
    return ResolvedInput([_build_input_file(snapshot_path, input_name)], "arrow", is_snapshot=True)


def _build_input_file(
    storage_path: StoragePath, name: str, compression: Compression | None = None
) -> InputFile:
    status = storage_path.get_status()
    if status is None:
        raise FileNotFoundError
    return InputFile(storage_path, name, status, compression)

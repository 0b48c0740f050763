"""The container of a model file: an uncompressed zip of `model.json` and `.npy` arrays.

In the JSON document, `{"$array": "0.npy"}` refers to an array entry. Nothing is pickled, so
loading a model cannot execute code.
"""

import hashlib
import json
import math
import os
import struct
import zipfile
from datetime import date
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imputeflow.config.size_limits import MAX_MODEL_BYTES, MAX_MODEL_DOCUMENT_BYTES
from imputeflow.errors import ModelFileError
from imputeflow.storage.atomic_write import replace_atomically

FORMAT_VERSION = 2
_FORMAT_NAME = "imputeflow-model"
_DOCUMENT_ENTRY_NAME = "model.json"
_ARRAY_REFERENCE_KEY = "$array"
_SIZE_LIMIT_HINT = "Fit on fewer rows or columns, or use a method that stores no training rows."
_PATH_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
# Everything that zipfile, json and NumPy's header parser raise for corrupt input.
_CORRUPTION_ERRORS = (
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
)

_ArraysByEntryName = dict[str, NDArray[np.generic]]


def write_model_archive(path: str | os.PathLike[str], state: dict[str, Any]) -> None:
    """Write `state`, which holds JSON values, dates and NumPy arrays, to `path` atomically.

    Raises
    ------
    ModelFileError
        If `state` contains another type or exceeds a size limit, or `path` is not writable.
    """
    document_text, arrays = _serialize_state(state, path)
    # Apply the reader's size limits, so that an unloadable file never replaces a loadable one.
    _validate_size(path, sum(array.nbytes for array in arrays.values()), len(document_text))
    try:
        with replace_atomically(path) as temporary_path:
            with zipfile.ZipFile(temporary_path, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_DOCUMENT_ENTRY_NAME), document_text)
                for entry_name, array in arrays.items():
                    with archive.open(entry_name, "w", force_zip64=True) as entry:
                        np.lib.format.write_array(entry, array, allow_pickle=False)
                archive.comment = compute_archive_digest(archive)
            _validate_size(path, temporary_path.stat().st_size)
    except OSError as error:
        raise ModelFileError(f"Cannot write {path}: {error}. Choose another path.") from error


def read_model_archive(path: str | os.PathLike[str]) -> tuple[int, Any]:
    """Return the format version and the state. The caller validates the state's structure.

    Raises
    ------
    ModelFileError
        If the file is unreadable, corrupt, modified, too large, or has a newer format version.
    """
    try:
        document_bytes, arrays = _read_entries(path)

        def resolve_array_reference(node: dict[str, object]) -> object:
            entry_name = node.get(_ARRAY_REFERENCE_KEY)
            return arrays[entry_name] if len(node) == 1 and isinstance(entry_name, str) else node

        document = json.loads(document_bytes, object_hook=resolve_array_reference)
        return document["format_version"], document["state"]
    except _PATH_ERRORS as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except _CORRUPTION_ERRORS as error:
        raise ModelFileError(
            f"{path} is damaged or is not an imputeflow model ({error!s:.200}). "
            "Restore it from a copy, or fit and save the model again."
        ) from error


def compute_archive_digest(archive: zipfile.ZipFile) -> bytes:
    """Return a SHA-256 digest of the names, sizes and CRCs of all entries.

    It is stored as the zip comment, and detects an entry that was replaced with a zip tool. Such
    an entry has a valid CRC, but may be inconsistent with the others.
    """
    entries = [(entry.filename, entry.file_size, entry.CRC) for entry in archive.infolist()]
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest().encode()


def _serialize_state(
    state: dict[str, Any], path: str | os.PathLike[str]
) -> tuple[str, _ArraysByEntryName]:
    """Return the JSON document and its arrays. An array referenced twice is stored once."""
    arrays: _ArraysByEntryName = {}
    entry_names_by_id: dict[int, str] = {}

    def encode_value(value: object) -> object:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            entry_name = entry_names_by_id.setdefault(id(value), f"{len(arrays)}.npy")
            arrays[entry_name] = value
            return {_ARRAY_REFERENCE_KEY: entry_name}
        if isinstance(value, np.integer | np.floating | np.bool_):
            return value.item()
        if isinstance(value, date):
            return value.isoformat()
        raise ModelFileError(
            f"Cannot write {path}: a value of type {type(value).__name__} is not serializable. "
            "Restrict a model's fields to JSON-compatible values and numeric arrays."
        )

    document = {"format": _FORMAT_NAME, "format_version": FORMAT_VERSION, "state": state}
    return json.dumps(document, default=encode_value), arrays


def _read_entries(path: str | os.PathLike[str]) -> tuple[bytes, _ArraysByEntryName]:
    """Verify the archive, and return its JSON document and arrays."""
    file_bytes = Path(path).stat().st_size
    _validate_size(path, file_bytes)
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        # Without compressed or overlapping entries, the file size bounds memory use.
        is_compressed = any(entry.compress_type != zipfile.ZIP_STORED for entry in entries)
        if is_compressed or sum(entry.file_size for entry in entries) > file_bytes:
            raise ValueError("it was repacked with compressed or overlapping entries")
        _validate_size(path, file_bytes, archive.getinfo(_DOCUMENT_ENTRY_NAME).file_size)
        document_bytes = archive.read(_DOCUMENT_ENTRY_NAME)
        _validate_format(path, json.loads(document_bytes))
        if archive.comment != compute_archive_digest(archive):
            raise ValueError("digest mismatch: it was edited or repacked")
        arrays = {
            entry_name: _read_array(archive, entry_name)
            for entry_name in archive.namelist()
            if entry_name != _DOCUMENT_ENTRY_NAME
        }
    return document_bytes, arrays


def _read_array(archive: zipfile.ZipFile, entry_name: str) -> NDArray[np.generic]:
    with archive.open(entry_name) as entry:
        # Check the header before NumPy allocates, because a corrupt one can declare any shape.
        np.lib.format.read_magic(entry)
        shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
        declared_bytes = entry.tell() + math.prod(shape) * dtype.itemsize
        if declared_bytes != archive.getinfo(entry_name).file_size or not dtype.itemsize:
            raise ValueError(f"the size of {entry_name} does not match its header")
        entry.seek(0)
        return np.lib.format.read_array(entry, allow_pickle=False)


def _validate_format(path: str | os.PathLike[str], document: dict[str, object]) -> None:
    version = document["format_version"]
    if document["format"] != _FORMAT_NAME or type(version) is not int or version < 1:
        raise ValueError("invalid format or format_version")
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {version}, but the installed imputeflow supports versions "
            f"up to {FORMAT_VERSION}. Upgrade imputeflow to load this newer model."
        )


def _validate_size(path: str | os.PathLike[str], total_bytes: int, document_bytes: int = 0) -> None:
    if total_bytes > MAX_MODEL_BYTES:
        raise ModelFileError(
            f"The model {path} exceeds {MAX_MODEL_BYTES // 10**9} GB, which is the limit. "
            f"{_SIZE_LIMIT_HINT}"
        )
    if document_bytes > MAX_MODEL_DOCUMENT_BYTES:
        raise ModelFileError(
            f"The categories and settings of the model {path} exceed "
            f"{MAX_MODEL_DOCUMENT_BYTES // 10**6} MB, which is the limit. {_SIZE_LIMIT_HINT}"
        )

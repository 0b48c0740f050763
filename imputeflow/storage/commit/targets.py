"""Validate the files and directories that a commit replaces, and write their new content."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import file_digest
from io import BufferedReader
from pathlib import Path
from secrets import token_hex
from typing import cast

from imputeflow.config.connections import Connections
from imputeflow.config.locations import FileLocation, OutputConfig
from imputeflow.config.size_limits import MAX_OBJECT_BYTES
from imputeflow.errors import ConfigError, TransientError
from imputeflow.storage.atomic_write import build_hidden_name, fsync_path
from imputeflow.storage.commit.atomic_swap import link_or_copy_file, resolve_target_path
from imputeflow.storage.commit.input_state import InputState, list_target_files, reject_open_writers
from imputeflow.storage.io_errors import translate_write_errors
from imputeflow.storage.manifest import MANIFEST_FILE_NAME, read_manifest, serialize_manifest
from imputeflow.storage.paths import LocalPath, StoragePath, build_storage_path
from imputeflow.storage.permissions import copy_permissions, set_mode

Target = OutputConfig | FileLocation
"""The destination of a table, or of another file such as a model or a report."""

_OS_METADATA_FILE_NAMES = {".DS_Store", "Thumbs.db"}
_PART_FILE_PATTERN = re.compile(r"part-\d{5,}-\d{5,}(-[0-9a-f]{8})?\.(parquet|csv|jsonl|arrow)")
# A kill during an atomic write of the manifest can leave its temporary file.
_TEMPORARY_MANIFEST_PREFIX = build_hidden_name(MANIFEST_FILE_NAME, "")


@dataclass(frozen=True)
class PendingWrite:
    """A file or directory to replace, and its staged content."""

    display_name: str
    target_path: StoragePath
    staged_content: StoragePath | dict[str, StoragePath]
    """One staged file or, for a directory, the staged files by relative path."""
    input_state: InputState = field(default_factory=InputState)
    is_restricted: bool = False
    """Whether only those who can read the input may read the new content."""

    @property
    def _staged_files(self) -> list[StoragePath]:
        content = self.staged_content
        return list(content.values()) if isinstance(content, dict) else [content]

    def validate(self) -> None:
        """Raise `ConfigError` if the target is not replaceable, or a staged file is unusable."""
        is_directory = isinstance(self.staged_content, dict)
        with translate_write_errors(self.display_name, self.target_path.secrets):
            validate_replaceable(self.target_path, self.display_name, is_directory=is_directory)
            for staged_file in self._staged_files:
                status = staged_file.get_status()
                if status is None:
                    raise make_missing_staging_error(self.display_name)
                if status.size_bytes > MAX_OBJECT_BYTES and not isinstance(staged_file, LocalPath):
                    raise ConfigError(
                        f"{self.display_name} would exceed the object size limit of "
                        f"{MAX_OBJECT_BYTES // 10**9} GB. Append / to the path to write a "
                        "directory of smaller files."
                    )
        self.validate_input_unchanged()

    def validate_input_unchanged(self) -> None:
        """Raise if the target is the run's input, and replacing it would discard a later write."""
        with translate_write_errors(self.display_name, self.target_path.secrets):
            try:
                self.input_state.validate_overwrite(self.target_path)
            except TransientError:
                # An earlier attempt of this commit may have made the change.
                target_files = (file for file, _ in list_target_files(self.target_path))
                if _hash_files(target_files) != _hash_files(self._staged_files):
                    raise
                return
            if isinstance(self.target_path, LocalPath):
                overwritten_paths = self.input_state.list_overwritten_files(self.target_path)
                reject_open_writers(overwritten_paths, Path(self._staged_files[0].path))

    def build_local_content(self, destination: Path) -> None:
        """Create the new content at `destination`, keeping the staged files for a retry."""
        content = self.staged_content
        with translate_write_errors(self.display_name):
            if isinstance(content, dict):
                destination.mkdir()
                for relative_path, staged_file in content.items():
                    link_or_copy_file(Path(staged_file.path), destination / relative_path)
                (destination / MANIFEST_FILE_NAME).touch()
                for path in (destination, *filter(Path.is_dir, destination.rglob("*"))):
                    fsync_path(path)
            else:
                link_or_copy_file(Path(content.path), destination)
            self._assign_permissions(destination)

    def _assign_permissions(self, destination: Path) -> None:
        """Give each new path the permissions of the one it replaces, or else of a similar one."""
        target = Path(self.target_path.path)
        # The caller has just created the parent, so its mode reflects the umask or default ACL.
        default_mode = destination.parent.stat().st_mode
        limits = self.input_state.access_limits if self.is_restricted else ()
        old_part = next(target.rglob("part-*.*"), None)
        for path in (destination, *destination.rglob("*")):
            old_path = target / path.relative_to(destination)
            if not old_path.exists() and old_part:
                old_path = old_part.parent if path.is_dir() else old_part
            if old_path.exists():
                copy_permissions(old_path, path, limits)
            else:
                set_mode(path, default_mode if path.is_dir() else default_mode & 0o666, limits)

    def copy_to_object_store(self, validate_locks: Callable[[], None]) -> None:
        """Replace the target in an object store, keeping the staged files for a retry.

        `validate_locks` is called before each request that modifies the target.
        """
        with translate_write_errors(self.display_name, self.target_path.secrets):
            if isinstance(self.staged_content, dict):
                _replace_remote_directory(self.target_path, self.staged_content, validate_locks)
            else:
                validate_locks()
                self.staged_content.copy_to(self.target_path)


def build_target_path(target: Target, connections: Connections | None) -> StoragePath:
    """Return the path that a commit to `target` replaces, with local symlinks resolved."""
    path = build_storage_path(target, connections)
    if not isinstance(path, LocalPath):
        return path
    with translate_write_errors(target.display_name):
        return path.with_path(str(resolve_target_path(path.path)))


def validate_replaceable(target_path: StoragePath, name: str, *, is_directory: bool) -> None:
    """Raise `ConfigError` if `target_path` exists and must not be replaced.

    `is_directory` is the kind of the new content, and `name` identifies the target in messages.
    """
    status = target_path.get_status()
    if status is None:
        return
    if status.is_directory and not is_directory:
        raise ConfigError(
            f"{name} is a directory. Use a file path, or append / to write a directory."
        )
    if is_directory and not status.is_directory:
        raise ConfigError(f"{name} is a file, but the output is a directory. Choose another path.")
    if is_directory:
        # A directory is replaced as a whole, so it may contain only a previous output.
        unmanaged_path = _find_unmanaged_entry(target_path)
        if unmanaged_path is not None:
            raise ConfigError(
                f"{name} contains {unmanaged_path}, which imputeflow did not write, and the whole "
                "directory would be replaced. Move that file, or choose a new directory."
            )
    elif isinstance(target_path, LocalPath) and not Path(target_path.path).is_file():
        raise ConfigError(f"{name} is not a regular file. For standard output, use the path -.")


def make_missing_staging_error(name: str) -> ConfigError:
    """Return the error for a target whose staged files do not exist at commit time."""
    return ConfigError(
        f"The staged files for {name} were deleted or are on another machine. Run the fill again, "
        "with paths that all workers can access."
    )


def _replace_remote_directory(
    directory: StoragePath, staged_files: dict[str, StoragePath], validate_locks: Callable[[], None]
) -> None:
    """Copy the files under unique names, commit by replacing the manifest, and delete old files.

    Object stores cannot rename a directory, so readers rely on the manifest instead.
    """

    def get_locked_path(relative_path: str) -> StoragePath:
        validate_locks()
        return directory / relative_path

    if read_manifest(directory) is None:
        # Listing the old files hides the new ones from readers until all are copied.
        old_files = filter(_is_part_file, _iter_relative_paths(directory))
        old_manifest = serialize_manifest(old_files)
        get_locked_path(MANIFEST_FILE_NAME).write_bytes(old_manifest)
    commit_id = token_hex(4)
    new_files = {}
    for relative_path, staged_file in staged_files.items():
        stem, _, extension = relative_path.rpartition(".")
        new_files[f"{stem}-{commit_id}.{extension}"] = staged_file
    for relative_path, staged_file in new_files.items():
        staged_file.copy_to(get_locked_path(relative_path))
    get_locked_path(MANIFEST_FILE_NAME).write_bytes(serialize_manifest(new_files))
    for relative_path in list(_iter_relative_paths(directory)):
        if relative_path not in new_files and _is_disposable(relative_path):
            get_locked_path(relative_path).remove()
    get_locked_path(MANIFEST_FILE_NAME).write_bytes(b"")


def _hash_files(files: Iterable[StoragePath]) -> list[bytes]:
    """Return the sorted digests of the content of `files`."""
    digests = []
    for file in files:
        with file.open_for_reading() as stream:
            digests.append(file_digest(cast(BufferedReader, stream), "sha256").digest())
    return sorted(digests)


def _find_unmanaged_entry(directory: StoragePath) -> str | None:
    """Return the relative path of an entry that imputeflow did not write, if there is one."""
    if (directory / MANIFEST_FILE_NAME).get_status() is None:
        # A concurrent commit may have created the manifest since the check above.
        ignored_names = {*_OS_METADATA_FILE_NAMES, MANIFEST_FILE_NAME}
        names = directory.list_entries().keys() - ignored_names
        return min((name for name in names if not _is_temporary_manifest(name)), default=None)
    for relative_path in _iter_relative_paths(directory):
        if relative_path != MANIFEST_FILE_NAME and not _is_disposable(relative_path):
            return relative_path
    return None


def _is_disposable(relative_path: str) -> bool:
    return _is_part_file(relative_path) or _is_temporary_manifest(relative_path)


def _is_temporary_manifest(relative_path: str) -> bool:
    return relative_path.startswith(_TEMPORARY_MANIFEST_PREFIX)


def _is_part_file(relative_path: str) -> bool:
    return _PART_FILE_PATTERN.fullmatch(Path(relative_path).name) is not None


def _iter_relative_paths(directory: StoragePath) -> Iterator[str]:
    """Yield the relative path of every file below `directory`, except OS metadata files."""
    for name, status in directory.list_entries().items():
        if status.is_directory:
            for relative_path in _iter_relative_paths(directory / name):
                yield f"{name}/{relative_path}"
        elif name not in _OS_METADATA_FILE_NAMES:
            yield name

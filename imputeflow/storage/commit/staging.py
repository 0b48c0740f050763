"""Create and remove the staging directories that hold a run's outputs until the commit.

Each target has one staging directory per run, named `.<target name>.<run key>.staged`. It is a
sibling of the target, because a rename works only within one file system. Its files are private,
and have no extension or partition directory, so that a pattern such as `**/*.parquet` skips them.

A killed run leaves its directories behind, until another run stages in the same parent directory.
A single-process run holds a lock on each local directory, so an unlocked one can be removed
immediately. All others are removed after a week without modification. In an object store, an empty
`.owner` object makes the directory discoverable without a recursive listing of its parent.
"""

import hashlib
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from tempfile import gettempdir
from typing import BinaryIO

from pydantic import BaseModel

from imputeflow.config.connections import Connections
from imputeflow.config.locations import STDIO_PATH, FileLocation, OutputConfig
from imputeflow.storage.atomic_write import build_hidden_name, build_hidden_sibling, is_hashed_name
from imputeflow.storage.commit.atomic_swap import finalize_target
from imputeflow.storage.commit.locks import acquire_file_lock
from imputeflow.storage.commit.targets import Target, build_target_path
from imputeflow.storage.io_errors import translate_write_errors
from imputeflow.storage.paths import FileStatus, LocalPath, StoragePath, build_storage_path
from imputeflow.storage.permissions import PRIVATE_FILE_MODE, ReadAccess, set_mode

_SINGLE_PROCESS_PREFIX = "p"
"""Prefix of the run key of a single-process run."""
_STAGING_NAME_PATTERN = re.compile(
    rf"\.(?P<name>.+)\.(?P<run_key>{_SINGLE_PROCESS_PREFIX}?[0-9a-f]{{12}})\.(staged|owner)"
)
_MAX_IDLE_SECONDS = 7 * 24 * 3600


class StagedOutput(BaseModel, frozen=True):
    """A serializable reference to a staged file or table part, without data or credentials."""

    table_target: OutputConfig | None = None
    file_target: FileLocation | None = None
    staged_name: str
    """The name in the staging directory. It is unique per attempt, so retries cannot collide."""
    part_index: int = 0
    row_count: int = 0
    relative_paths: tuple[str, ...] = ()
    """The files of a directory output. See `get_staged_part_path` for where they are staged."""

    @property
    def target(self) -> Target:
        """Whichever of `table_target` and `file_target` is set."""
        target = self.table_target or self.file_target
        assert target is not None
        return target


class StagingArea:
    """The staging directories of one run. See `OutputTransaction` for the parameters."""

    def __init__(
        self,
        run_id: str | None,
        connections: Connections | None,
        work_directory: FileLocation | None,
    ) -> None:
        self._run_key = _hash_text(run_id) if run_id else _SINGLE_PROCESS_PREFIX + token_hex(6)
        self._connections = connections
        self._work_directory = work_directory
        self._locks = ExitStack()
        self._directories_by_path: dict[str, StoragePath] = {}
        self._created_parents: list[Path] = []
        self._swept_parents: set[str] = set()

    def get_directory(self, target: Target) -> StoragePath:
        """Return the staging directory of `target`, without creating it."""
        return _build_staging_path(self._get_base_path(target), self._run_key)

    def allocate_path(self, target: Target, part_index: int = 0) -> StoragePath:
        """Return an unused path in the staging directory of `target`.

        The first call for a target creates the directory, and removes those of killed runs.
        """
        base_path = self._get_base_path(target)
        directory = _build_staging_path(base_path, self._run_key)
        if directory.path not in self._directories_by_path:
            self._directories_by_path[directory.path] = directory
            parent = base_path.get_sibling("")
            if parent.path not in self._swept_parents:
                self._swept_parents.add(parent.path)
                _remove_abandoned_directories(parent)
            # Next to a target, a private directory would make other users' glob patterns fail.
            is_private = not _has_file_path(target) and self._work_directory is None
            with translate_write_errors(target.display_name, directory.secrets):
                if isinstance(directory, LocalPath):
                    self._create_local_directory(
                        Path(directory.path), Path(base_path.path), is_private=is_private
                    )
                else:
                    _get_owner_path(directory).write_bytes(b"")
        return directory / f"{part_index}-{token_hex(4)}"

    def remove_directories(self, targets: Iterable[Target] = ()) -> None:
        """Remove the staging directories that this object used, and those of `targets`.

        Parent directories that were created for them are also removed, if they are empty.
        """
        for target in targets:
            directory = self.get_directory(target)
            self._directories_by_path[directory.path] = directory
        for directory in self._directories_by_path.values():
            with suppress(OSError):
                _remove_staging_directory(directory)
        self._directories_by_path.clear()
        self._locks.close()
        for parent in sorted(self._created_parents, reverse=True):
            with suppress(OSError):
                parent.rmdir()

    def _get_base_path(self, target: Target) -> StoragePath:
        """Return the path whose sibling is the staging directory of `target`."""
        if _has_file_path(target):
            return build_target_path(target, self._connections)
        if self._work_directory:
            parent = build_storage_path(self._work_directory, self._connections)
        else:
            parent = LocalPath(gettempdir())
        return parent / f"imputeflow-{_hash_text(target.display_name)}"

    def _create_local_directory(self, directory: Path, target: Path, *, is_private: bool) -> None:
        self._created_parents += [parent for parent in directory.parents if not parent.exists()]
        directory.parent.mkdir(parents=True, exist_ok=True)
        if self._run_key.startswith(_SINGLE_PROCESS_PREFIX):
            # Lock first, so that another run never sees the directory unlocked.
            self._locks.enter_context(_lock_directory(directory))
        directory.mkdir(0o700 if is_private else 0o777, exist_ok=True)
        if target.is_dir():
            set_mode(directory, directory.stat().st_mode, [ReadAccess.from_path(target)])


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a private directory in `TMPDIR`, which a later run removes if this one is killed."""
    parent = LocalPath(gettempdir())
    directory = _build_staging_path(parent / "imputeflow", _SINGLE_PROCESS_PREFIX + token_hex(6))
    _remove_abandoned_directories(parent)
    with ExitStack() as exit_stack:
        with translate_write_errors(f"a temporary directory in {parent.path}"):
            exit_stack.enter_context(_lock_directory(Path(directory.path)))
            exit_stack.callback(shutil.rmtree, directory.path, ignore_errors=True)
            Path(directory.path).mkdir(0o700)
        yield Path(directory.path)


def create_staged_file(staged_path: StoragePath) -> BinaryIO:
    """Open a new file for writing. A local one is private until the commit sets its mode."""
    if isinstance(staged_path, LocalPath):
        Path(staged_path.path).touch(PRIVATE_FILE_MODE)
    return staged_path.open_for_writing()


def get_staged_part_path(staged_path: StoragePath, file_index: int) -> StoragePath:
    """Return where the file `StagedOutput.relative_paths[file_index]` is staged."""
    return staged_path.get_sibling(f"{staged_path.name}-{file_index}")


def _has_file_path(target: Target) -> bool:
    """Return False for a database table and for standard output."""
    return target.path not in (None, STDIO_PATH)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _build_staging_path(base_path: StoragePath, run_key: str) -> StoragePath:
    return base_path.get_sibling(build_hidden_name(base_path.name, f"{run_key}.staged"))


def _get_owner_path(directory: StoragePath) -> StoragePath:
    return directory.with_path(f"{directory.path.removesuffix('staged')}owner")


def _remove_staging_directory(directory: StoragePath) -> None:
    directory.remove()
    if not isinstance(directory, LocalPath):  # A local owner file is removed with its lock.
        _get_owner_path(directory).remove()


def _lock_directory(directory: Path, *, blocking: bool = True) -> AbstractContextManager[None]:
    return acquire_file_lock(directory.with_suffix(".owner"), blocking=blocking)


def _remove_abandoned_directories(parent: StoragePath) -> None:
    """Remove the staging directories in `parent` that belong to killed runs, of any target."""
    entries = {}
    with suppress(OSError):
        entries = parent.list_entries(".")
    for name, status in entries.items():
        match = _STAGING_NAME_PATTERN.fullmatch(name)
        if match is None:
            continue
        directory = parent / f".{match['name']}.{match['run_key']}.staged"
        # BlockingIOError, an OSError, means that the run is still active.
        with suppress(OSError):
            if match["run_key"].startswith(_SINGLE_PROCESS_PREFIX) and isinstance(
                parent, LocalPath
            ):
                with _lock_directory(Path(directory.path), blocking=False):
                    _finish_interrupted_swap(Path(parent.path, match["name"]))
                    directory.remove()
            elif 0 < _get_last_modified_time(directory, status) < time.time() - _MAX_IDLE_SECONDS:
                _remove_staging_directory(directory)


def _finish_interrupted_swap(target: Path) -> None:
    """Remove the copies of `target` that a run left if it was killed during its commit."""
    lock_path = build_hidden_sibling(target, "lock")
    if lock_path.exists() and not is_hashed_name(target.name):
        with suppress(BlockingIOError), acquire_file_lock(lock_path, blocking=False):
            finalize_target(target)


def _get_last_modified_time(directory: StoragePath, status: FileStatus) -> float:
    """Return the latest modification time of the files below `directory`, or 0 if unknown.

    The directory's own time is only a fallback, because object stores do not record one.
    """
    modified_times = [
        _get_last_modified_time(directory / name, entry)
        if entry.is_directory
        else entry.modified_time
        for name, entry in directory.list_entries().items()
    ]
    return max(modified_times, default=status.modified_time)

"""The state of a run's input files, which limits what the run may overwrite and disclose."""

import os
import signal
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from imputeflow.config.locations import is_remote_path
from imputeflow.errors import ConfigError, TransientError
from imputeflow.storage.commit.atomic_swap import resolve_target_path
from imputeflow.storage.paths import FileStatus, StoragePath
from imputeflow.storage.permissions import ReadAccess
from imputeflow.storage.sources.file_listing import InputFile, is_same_version, iter_matches


@dataclass(frozen=True)
class InputState:
    """The input files as they were when the run listed them. It holds no rows or credentials."""

    statuses_by_path: dict[str, FileStatus] = field(default_factory=dict)
    access_limits: frozenset[ReadAccess] = frozenset()
    """Only a user whom each of these admits can read the whole input."""
    has_skipped_text: bool = False
    """Whether a file has titles, comments or footnotes, which no output contains."""

    @classmethod
    def from_files(cls, files: list[InputFile], input_path: str) -> Self:
        """Record `files`, which were listed from the file, directory or pattern `input_path`."""
        statuses = {_canonicalize_path(file.storage_path.path): file.status for file in files}
        local_paths = [Path(path) for path in (*statuses, input_path) if not is_remote_path(path)]
        return cls(statuses, frozenset(map(ReadAccess.from_path, filter(Path.exists, local_paths))))

    def list_overwritten_files(self, target_path: StoragePath) -> list[str]:
        """Return the input files that are, or are below, `target_path`."""
        prefix = f"{_canonicalize_path(target_path.path)}/"
        return [path for path in self.statuses_by_path if f"{path}/".startswith(prefix)]

    def validate_overwrite(self, target_path: StoragePath) -> None:
        """Raise if `target_path` holds input files, and also content that the run did not read."""
        overwritten_paths = self.list_overwritten_files(target_path)
        if not overwritten_paths:
            return
        if self.has_skipped_text:
            raise ConfigError(
                f"{target_path.path} has text above or below the table, such as a title or a "
                "footnote, which overwriting it would delete. Choose another output path."
            )
        root = _canonicalize_path(target_path.path)
        current_statuses = {
            root + file.path.removeprefix(target_path.path.rstrip("/")): status
            for file, status in list_target_files(target_path)
        }
        for path in overwritten_paths:
            current_status = current_statuses.pop(path, None)
            if not is_same_version(target_path, self.statuses_by_path[path], current_status):
                raise TransientError(
                    f"{path} has changed since it was read, and overwriting it would discard that "
                    "change. Stop the program that writes it, and try again."
                )
        if current_statuses:
            raise ConfigError(
                f"{target_path.path} is replaced as a whole, but the run did not read "
                f"{min(current_statuses)}. Read the whole directory, or choose another output path."
            )


def list_target_files(target_path: StoragePath) -> list[tuple[StoragePath, FileStatus]]:
    """Return the non-empty data files that are, or are below, `target_path`."""
    status = target_path.get_status()
    if status is None:
        return []
    files = iter_matches(target_path, []) if status.is_directory else [(target_path, status)]
    return [(file, file_status) for file, file_status in files if file_status.size_bytes]


def reject_open_writers(paths: Iterable[str], closed_file: Path) -> None:
    """Raise `TransientError` if a process has one of the local `paths` open for writing.

    It would go on appending to the deleted file. `closed_file` is on the same file system and has
    no writer, and so reveals a file system that grants no leases at all, such as NFS.
    """
    for path in paths:
        if _is_read_lease_denied(Path(path)) and not _is_read_lease_denied(closed_file):
            raise TransientError(
                f"{path} is open for writing, and whatever is written after it is replaced would "
                "be lost. Close it in the program that writes it, and try again."
            )


def _is_read_lease_denied(path: Path) -> bool:
    """Return whether Linux denies a read lease, as it does while the file has a writer."""
    if sys.platform != "linux":
        return False
    import fcntl

    with path.open("rb") as file:
        try:
            # A lease is broken with SIGIO by default, which would terminate the process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def _canonicalize_path(path: str) -> str:
    if is_remote_path(path):
        return path.partition("://")[2].rstrip("/")  # A store has several schemes: s3 and s3a.
    return os.path.normcase(resolve_target_path(path)).replace(os.sep, "/")

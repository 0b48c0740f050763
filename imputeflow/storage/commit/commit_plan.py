"""Execute a commit: lock and validate all targets, then replace them."""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from imputeflow.errors import ConfigError
from imputeflow.storage.commit.atomic_swap import swap_targets
from imputeflow.storage.commit.locks import Lease, lock_target
from imputeflow.storage.commit.targets import PendingWrite
from imputeflow.storage.io_errors import translate_write_errors
from imputeflow.storage.paths import COPY_BUFFER_BYTES, LocalPath, StoragePath
from imputeflow.storage.termination import defer_termination

ContentUpdater = Callable[[bytes | None], bytes]
"""Maps a file's current content, or None if it does not exist, to its new content."""


class CommitPlan:
    """The writes of one commit.

    Attributes
    ----------
    pending_writes : list of PendingWrite
        Files and directories to replace.
    stdout_files : list of StoragePath
        Staged files to copy to standard output.
    """

    def __init__(self) -> None:
        self._updates: list[tuple[PendingWrite, StoragePath, ContentUpdater]] = []
        self._leases: list[tuple[PendingWrite, Lease]] = []
        self.pending_writes: list[PendingWrite] = []
        self.stdout_files: list[StoragePath] = []

    def add_update(
        self,
        display_name: str,
        target_path: StoragePath,
        staged_path: StoragePath,
        update_content: ContentUpdater,
    ) -> None:
        """Add a read-modify-write of `target_path`, which is staged once the lock is held."""
        write = PendingWrite(display_name, target_path, staged_path)
        self.pending_writes.append(write)
        self._updates.append((write, staged_path, update_content))

    def execute(self, commit_tables: Callable[[], None]) -> None:
        """Commit the database tables, then the object store targets, then the local targets.

        Every step that is likely to fail runs before the first target is modified.
        """
        local_writes = [write for write in self.pending_writes if _has_local_target(write)]
        remote_writes = [write for write in self.pending_writes if not _has_local_target(write)]
        with ExitStack() as exit_stack:
            self._lock_targets(exit_stack)
            for write, staged_path, update_content in self._updates:
                with translate_write_errors(write.display_name, staged_path.secrets):
                    staged_path.write_bytes(update_content(write.target_path.read_bytes()))
            for write in self.pending_writes:
                write.validate()
            for staged_path in self.stdout_files:
                _copy_to_stdout(staged_path)

            def commit_non_local_targets() -> None:
                # Once more, because building the new directories can take long.
                for write in self.pending_writes:
                    write.validate_input_unchanged()
                self._validate_leases()
                commit_tables()
                for write in remote_writes:
                    write.copy_to_object_store(self._validate_leases)

            builders = {
                Path(write.target_path.path): write.build_local_content for write in local_writes
            }
            local_names = " and ".join(write.display_name for write in local_writes)
            with defer_termination(), translate_write_errors(local_names):
                swap_targets(builders, before_swap=commit_non_local_targets)

    def _lock_targets(self, exit_stack: ExitStack) -> None:
        writes_by_path: dict[str, PendingWrite] = {}
        for write in self.pending_writes:
            path = write.target_path.path.rstrip("/")
            if path in writes_by_path:
                raise ConfigError(
                    f"{write.display_name} and {writes_by_path[path].display_name} resolve to the "
                    "same file. Change one of the paths."
                )
            writes_by_path[path] = write
        # All runs lock in sorted order, which prevents deadlock.
        for _, write in sorted(writes_by_path.items()):
            with translate_write_errors(write.display_name, write.target_path.secrets):
                if lease := exit_stack.enter_context(lock_target(write.target_path)):
                    self._leases.append((write, lease))

    def _validate_leases(self) -> None:
        for write, lease in self._leases:
            with translate_write_errors(write.display_name, write.target_path.secrets):
                lease.validate()


def _has_local_target(write: PendingWrite) -> bool:
    return isinstance(write.target_path, LocalPath)


def _copy_to_stdout(staged_path: StoragePath) -> None:
    with translate_write_errors("standard output"), staged_path.open_for_reading() as stream:
        try:
            sys.stdout.flush()
            shutil.copyfileobj(stream, sys.stdout.buffer, COPY_BUFFER_BYTES)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            # A consumer such as `head` closed the pipe. Redirect the descriptor, or the flush at
            # interpreter exit would raise the same error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

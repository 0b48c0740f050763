"""Mutual exclusion between runs that write the same target.

A local path uses a file lock, which the operating system releases if the process dies.

An object store path uses a lease. Each contender writes an empty object to a lease directory and
then lists the directory. Listings are strongly consistent, so at least one of two contenders sees
the other, deletes its own object and retries. A lease expires unless its holder renews it.
The holder validates it before each write, and stops well before a contender may take it over.
"""

import errno
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from threading import Event, Thread

from imputeflow.storage.atomic_write import build_hidden_name, build_hidden_sibling
from imputeflow.storage.paths import LocalPath, StoragePath

_LEASE_DURATION_SECONDS = 30.0
_RENEWALS_PER_LEASE_DURATION = 6
# The rest of the duration allows for a request in flight, and for timestamps in whole seconds.
_USABLE_LEASE_FRACTION = 2 / 3
_ACQUIRE_TIMEOUT_SECONDS = 600.0
_RETRY_DELAY_RANGE_SECONDS = (0.05, 1.0)


class Lease:
    """The lease object of one contender, and the time until which it is certain to be valid."""

    def __init__(self, path: StoragePath) -> None:
        self.path = path
        self._expiry_time = 0.0

    def write(self, *, is_renewal: bool = False) -> None:
        """Write the lease object, which restarts its duration unless a renewal was too late."""
        # Wall-clock time, because the monotonic clock stops while the machine is suspended.
        start_time = time.time()
        self.path.write_bytes(b"")
        if is_renewal:
            self.validate()
        self._expiry_time = start_time + _LEASE_DURATION_SECONDS * _USABLE_LEASE_FRACTION

    def renew_until(self, stop_event: Event) -> None:
        """Renew the lease periodically. Once expired, it stays so: another run may have held it."""
        interval_seconds = _LEASE_DURATION_SECONDS / _RENEWALS_PER_LEASE_DURATION
        while not stop_event.wait(interval_seconds):
            with suppress(OSError):  # The next renewal may succeed, or else `validate` raises.
                self.validate()
                self.write(is_renewal=True)

    def validate(self) -> None:
        """Raise `OSError` with `ETIMEDOUT` if the lease may have passed to another run."""
        if time.time() > self._expiry_time:
            raise OSError(
                errno.ETIMEDOUT,
                f"the lease {self.path.path} was not renewed in time, so another run may hold it",
            )


def lock_target(target_path: StoragePath) -> AbstractContextManager[Lease | None]:
    """Return a context manager that holds the lock of `target_path`, and yields any lease."""
    if isinstance(target_path, LocalPath):
        return acquire_file_lock(build_hidden_sibling(Path(target_path.path), "lock"))
    return acquire_lease(target_path.get_sibling(build_hidden_name(target_path.name, "lock")))


if sys.platform == "win32":
    from filelock import FileLock, Timeout

    @contextmanager
    def acquire_file_lock(lock_path: Path, *, blocking: bool = True) -> Iterator[None]:
        """Hold an exclusive lock on `lock_path`. See the Unix implementation below."""
        try:
            lock = FileLock(lock_path).acquire(blocking=blocking)
        except Timeout:
            raise BlockingIOError from None
        with lock:
            yield

else:
    # On Unix, filelock never deletes its lock files, which would remain next to every output.
    import fcntl

    @contextmanager
    def acquire_file_lock(lock_path: Path, *, blocking: bool = True) -> Iterator[None]:
        """Hold an exclusive lock on `lock_path`, and delete the file on exit.

        Raises `BlockingIOError` if the lock is already held and `blocking` is false.
        """
        while True:
            with lock_path.open("ab") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
                # If the previous holder deleted the file, another process may have created and
                # locked a new one at the same path.
                if not _is_same_file(lock_file.fileno(), lock_path):
                    continue
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock_path.unlink()
                return

    def _is_same_file(descriptor: int, path: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), path.stat())
        except FileNotFoundError:
            return False


@contextmanager
def acquire_lease(lease_directory: StoragePath) -> Iterator[Lease]:
    """Hold the lease of `lease_directory`, renewing it in a background thread.

    Raises `OSError` with `EBUSY` if it is not acquired within `_ACQUIRE_TIMEOUT_SECONDS`.
    """
    lease = Lease(lease_directory / token_hex(8))
    stop_event = Event()
    renewal_thread = Thread(target=lease.renew_until, args=(stop_event,), daemon=True)
    try:
        _wait_for_lease(lease_directory, lease)
        renewal_thread.start()
        yield lease
    finally:
        stop_event.set()
        if renewal_thread.is_alive():
            renewal_thread.join()
        with suppress(OSError):
            lease.path.remove()


def _wait_for_lease(lease_directory: StoragePath, lease: Lease) -> None:
    deadline = time.monotonic() + _ACQUIRE_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        lease.write()
        other_leases = lease_directory.list_entries()
        lease_status = other_leases.pop(lease.path.name, None)
        if lease_status is not None:
            # Compare the object store's timestamps, because the contenders' clocks may differ.
            expired_names = [
                name
                for name, status in other_leases.items()
                if lease_status.modified_time - status.modified_time > _LEASE_DURATION_SECONDS
            ]
            for name in expired_names:
                (lease_directory / name).remove()
            if len(expired_names) == len(other_leases):
                return
        lease.path.remove()
        # SystemRandom, because processes with the same seed would retry simultaneously.
        time.sleep(random.SystemRandom().uniform(*_RETRY_DELAY_RANGE_SECONDS))
    raise OSError(
        errno.EBUSY,
        f"lock {lease_directory.path} is held by another run, and was not acquired within "
        f"{_ACQUIRE_TIMEOUT_SECONDS:g} s",
    )

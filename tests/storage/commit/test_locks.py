"""File locks and leases."""

import errno
import os
import time

import pytest

from imputeflow.storage.commit import locks
from imputeflow.storage.commit.locks import acquire_file_lock, acquire_lease
from imputeflow.storage.paths import LocalPath


@pytest.mark.skipif(os.name == "nt", reason="filelock manages the lock file")
def test_acquire_file_lock_is_exclusive_and_deletes_its_file(tmp_path):
    lock_path = tmp_path / "lock"
    with (
        acquire_file_lock(lock_path),
        pytest.raises(BlockingIOError),
        acquire_file_lock(lock_path, blocking=False),
    ):
        pass
    assert not lock_path.exists()


def test_acquire_lease_times_out_under_contention(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_RETRY_DELAY_RANGE_SECONDS", (0.01, 0.01))
    lease_directory = LocalPath(str(tmp_path))
    with acquire_lease(lease_directory):
        monkeypatch.setattr(locks, "_ACQUIRE_TIMEOUT_SECONDS", 0.05)
        with (
            pytest.raises(OSError, match=r"not acquired within 0\.05 s") as raised,
            acquire_lease(lease_directory),
        ):
            pass
    assert raised.value.errno == errno.EBUSY
    assert not list(tmp_path.iterdir())


def test_lease_is_renewed_and_stays_expired_after_renewals_failed(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_LEASE_DURATION_SECONDS", 0.9)
    with acquire_lease(LocalPath(str(tmp_path / "lock"))) as lease:
        time.sleep(0.9)
        lease.validate()
        (tmp_path / "lock").rename(tmp_path / "moved")
        (tmp_path / "lock").touch()  # No file can be created below a regular file.
        time.sleep(0.7)
        (tmp_path / "lock").unlink()
        time.sleep(0.3)
        with pytest.raises(OSError, match="not renewed in time"):
            lease.validate()

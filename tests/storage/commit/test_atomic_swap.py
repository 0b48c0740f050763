"""All local outputs of a commit are replaced together, even after a crash or a full disk."""

import itertools
import os
import signal
import subprocess
import sys

import polars as pl
import pytest

from imputeflow.storage.commit import atomic_swap
from tests.storage.commit.publisher import (
    TRANSIENT_ERROR_EXIT_CODE,
    list_temporary_paths,
    publish_version,
    read_published_version,
    start_python,
)
from tests.storage.round_trip import write_table

requires_posix = pytest.mark.skipif(os.name == "nt", reason="requires signals and symlinks")


@pytest.fixture(scope="module")
def publish_with_fault():
    """Yield a function that runs a faulty commit, and returns its exit code and the version."""
    code = "from tests.storage.commit import publisher; publisher.serve_faulty_commits()"
    with start_python(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def send_request(root, version, step, fault):
            print(root, version, step, fault, file=server.stdin, flush=True)
            exit_code = int(server.stdout.readline())
            published_version = read_published_version(root)
            print(file=server.stdin, flush=True)
            assert server.stdout.readline() == "ready\n"
            return exit_code, published_version

        yield send_request


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exchanges directories atomically")
@pytest.mark.parametrize(
    ("fault", "old_version", "stride"), [("kill", 1, 1), ("kill", None, 3), ("disk_full", 1, 3)]
)
def test_swap_targets_leaves_old_or_new_version_after_fault_at_any_step(
    tmp_path, monkeypatch, publish_with_fault, fault, old_version, stride
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    # An OSError during cleanup is suppressed, so one success does not imply the last step.
    required_success_count = 31 if fault == "disk_full" else 1
    consecutive_success_count = 0
    outcomes = set()
    for step in itertools.count(1, stride):
        root = tmp_path / str(step)
        if old_version:
            publish_version(root, old_version)
        exit_code, published_version = publish_with_fault(root, 2, step, fault)
        outcomes.add((exit_code, published_version))

        publish_version(root, 3)
        assert read_published_version(root) == 3
        versions = dict.fromkeys((old_version, published_version, 3))
        expected_history = [str(version) for version in versions if version]
        assert (root / "report/history").read_text().split() == expected_history
        assert not list_temporary_paths(root)

        consecutive_success_count = consecutive_success_count + 1 if exit_code == 0 else 0
        if consecutive_success_count == required_success_count:
            break
    if fault == "kill":
        assert outcomes == {(-signal.SIGKILL, old_version), (-signal.SIGKILL, 2), (0, 2)}
    else:
        assert outcomes == {(TRANSIENT_ERROR_EXIT_CODE, old_version), (0, 2)}


@pytest.mark.slow
@requires_posix
def test_staging_area_removes_copies_that_killed_commit_left_for_another_target(tmp_path):
    directory = f"{tmp_path}/day=1/"
    write_table(pl.DataFrame({"a": [1]}), directory)
    code = (
        "import os, polars as pl; from tests.storage.round_trip import write_table; "
        "from imputeflow.storage.commit import atomic_swap; "
        "atomic_swap._move_to_target = lambda *_: os._exit(9); "
        f"write_table(pl.DataFrame({{'a': [2]}}), {directory!r})"
    )
    assert start_python(code).wait() == 9
    assert list_temporary_paths(tmp_path)
    write_table(pl.DataFrame({"a": [3]}), f"{tmp_path}/day=2/")
    assert not list_temporary_paths(tmp_path)
    assert pl.read_parquet(tmp_path).rows() == [(2, 1), (3, 2)]


@requires_posix
@pytest.mark.parametrize(
    ("signal_number", "expected_versions"), [(signal.SIGINT, []), (signal.SIGTERM, [1])]
)
def test_swap_targets_is_not_interrupted_by_signal(
    tmp_path, monkeypatch, signal_number, expected_versions
):
    original_redirect = atomic_swap._redirect_target
    versions_seen_by_handler = []

    def signal_then_redirect(target):
        signal.raise_signal(signal_number)
        original_redirect(target)

    def record_version(*_):
        versions_seen_by_handler.append(read_published_version(tmp_path))

    monkeypatch.setattr(atomic_swap, "_redirect_target", signal_then_redirect)
    previous_handler = signal.signal(signal_number, record_version)
    try:
        publish_version(tmp_path, 1)
    finally:
        signal.signal(signal_number, previous_handler)
    assert versions_seen_by_handler == expected_versions
    assert read_published_version(tmp_path) == 1


@pytest.mark.parametrize("function_name", ["_exchange_paths", "_supports_symlinks"])
def test_swap_targets_works_without_exchange_or_symlinks(tmp_path, monkeypatch, function_name):
    monkeypatch.setattr(atomic_swap, function_name, lambda *_: False)
    for version in (1, 2):
        publish_version(tmp_path, version)
        assert read_published_version(tmp_path) == version
        assert not list_temporary_paths(tmp_path)


@requires_posix
def test_swap_targets_preserves_symlink_and_permissions(tmp_path):
    link = tmp_path / "data.csv"
    private_path = tmp_path / "private.csv"
    publish_version(tmp_path, 1)
    link.rename(private_path)
    private_path.chmod(0o600)
    link.symlink_to(private_path)
    publish_version(tmp_path, 2)
    assert read_published_version(tmp_path) == 2
    assert list_temporary_paths(tmp_path) == [link]
    assert private_path.stat().st_mode & 0o777 == 0o600


@requires_posix
def test_resolve_target_path_tolerates_link_replaced_by_concurrent_commit(tmp_path, monkeypatch):
    target = tmp_path / "out.csv"
    target.symlink_to(".out.csv.swap/current")
    read_link = os.readlink

    def finish_commit_and_read_link(path):
        if target.is_symlink():
            target.unlink()
            target.write_text("new")
        return read_link(path)

    monkeypatch.setattr(os, "readlink", finish_commit_and_read_link)
    assert atomic_swap.resolve_target_path(target) == target

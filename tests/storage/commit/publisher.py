"""Publish numbered versions of a set of outputs, optionally with an injected fault."""

import errno
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import polars as pl

from imputeflow.config.locations import FileLocation, OutputConfig
from imputeflow.errors import TransientError
from imputeflow.storage.commit.transaction import OutputTransaction

TRANSIENT_ERROR_EXIT_CODE = 3
_UNEXPECTED_ERROR_EXIT_CODE = 4
_REPOSITORY_ROOT = Path(__file__).parents[3]
# Audit events that precede a file system modification. `ctypes.dlsym` precedes renameat2.
_MODIFICATION_EVENTS = {
    "ctypes.dlsym",
    "os.chmod",
    "os.link",
    "os.mkdir",
    "os.remove",
    "os.rename",
    "os.rmdir",
    "os.symlink",
}


def publish_version(root, version, before_commit=lambda: None):
    """Commit a CSV file, a partitioned directory, a report and a history line below `root`."""
    frame = pl.DataFrame({"version": [version] * 2, "key": [version, -version]})
    outputs = [
        OutputConfig(path=f"{root}/data.csv"),
        OutputConfig(path=f"{root}/logs/cells/", partition_by=["key"], format="csv"),
    ]
    report_file = FileLocation(path=f"{root}/report/report.json")
    history_file = FileLocation(path=f"{root}/report/history")
    with OutputTransaction() as transaction:
        staged_outputs = []
        for output in outputs:
            with transaction.stage_table(output) as sink:
                sink.write_batch(frame)
            staged_outputs.append(sink.staged_output)
        staged_outputs.append(transaction.stage_file(report_file, b"%d" % version))
        before_commit()
        updates = {history_file: lambda content: (content or b"") + b"%d\n" % version}
        transaction.commit(staged_outputs, updates)


def read_published_version(root):
    """Assert that all outputs below `root` have the same version, and return it or None."""

    def read_version(path):
        return int(path.read_text().split()[-1].split(",")[0]) if path.exists() else None

    partition_versions = [read_version(path) for path in root.glob("logs/cells/key=*/*.csv")]
    assert len(partition_versions) in (0, 2)
    file_names = ("data.csv", "report/report.json", "report/history")
    versions = {read_version(root / name) for name in file_names}
    versions.update(partition_versions or [None])
    assert len(versions) == 1
    return versions.pop()


def list_temporary_paths(root):
    """Return the hidden files and the symlinks below `root`."""
    return [path for path in root.rglob("*") if path.name.startswith(".") or path.is_symlink()]


def start_python(code, **popen_options):
    """Run `code` in a subprocess that can import `tests`."""
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, cwd=_REPOSITORY_ROOT, text=True, **popen_options)


def serve_faulty_commits():
    """Run a commit with an injected fault for each line `root version step fault` on stdin.

    The commit runs in a forked child. The server prints the child's exit code, waits for a blank
    line, removes the staged files and prints `ready`. It forks after staging, because polars does
    not work in a forked child.
    """
    os.fsync = lambda _: None  # fsync is slow, and matters only for a power failure.
    server_pid = os.getpid()
    for line in sys.stdin:
        root, version, step, fault = line.split()
        try:
            publish_version(root, int(version), partial(_fork_with_fault, int(step), fault))
        except InterruptedError:
            print("ready", flush=True)
        except BaseException as error:
            if os.getpid() == server_pid:
                raise
            is_transient = isinstance(error, TransientError)
            os._exit(TRANSIENT_ERROR_EXIT_CODE if is_transient else _UNEXPECTED_ERROR_EXIT_CODE)
        else:
            os._exit(0)


def _fork_with_fault(step, fault):
    """Return in the child, with the fault installed. Raise `InterruptedError` in the parent."""
    child_pid = os.fork()
    if child_pid == 0:
        _inject_fault(step, fault)
        return
    _, wait_status = os.waitpid(child_pid, 0)
    print(os.waitstatus_to_exitcode(wait_status), flush=True)
    sys.stdin.readline()  # The test inspects the files before this process cleans up.
    raise InterruptedError


def _inject_fault(step, fault):
    """Cause `fault`, "kill" or "disk_full", before the `step`-th file system modification."""
    remaining_steps = step

    def handle_audit_event(event, _):
        nonlocal remaining_steps
        if event not in _MODIFICATION_EVENTS:
            return
        remaining_steps -= 1
        if remaining_steps == 0:
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(handle_audit_event)

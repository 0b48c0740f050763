"""A terminated run leaves no copy of its rows."""

import os
import signal
import tempfile

import pytest

from imputeflow import Report
from imputeflow.storage.termination import unwind_on_termination
from tests.storage.commit.publisher import list_temporary_paths, start_python
from tests.storage.round_trip import read_table

pytestmark = pytest.mark.skipif(os.name == "nt", reason="requires signals")

JOB_CONFIG = (
    "{input: in.jsonl, output: out.xlsx, cells: cells/, report: report, strategy: mean,"
    " scoring: {enabled: false}}"
)
JOB_SCRIPT = """
import os, imputeflow
from imputeflow.storage.commit import atomic_swap, transaction

def signal_then_call(*arguments, original={function}):
    os.kill(os.getpid(), {signal_number})
    return original(*arguments)

{function} = signal_then_call
imputeflow.run_job({config_path!r})
"""


def run_job_with_signal(directory, signal_number, function):
    """Run a job in a process that signals itself in `function`, and return its `TMPDIR`."""
    (directory / "in.jsonl").write_text('{"x": 1, "y": "a"}\n{"x": null, "y": "b"}\n')
    (config_path := directory / "job.yaml").write_text(JOB_CONFIG)
    (temporary_directory := directory / "tmp").mkdir()
    code = JOB_SCRIPT.format(
        function=function, signal_number=signal_number, config_path=str(config_path)
    )
    process = start_python(code, env=os.environ | {"TMPDIR": str(temporary_directory)})
    assert process.wait() == -signal_number
    return temporary_directory


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "is_published"),
    [("transaction.Sink.write_batch", False), ("atomic_swap._redirect_target", True)],
)
def test_run_job_removes_temporary_files_on_sigterm(tmp_path, function, is_published):
    temporary_directory = run_job_with_signal(tmp_path, signal.SIGTERM, function)
    assert not list(temporary_directory.iterdir())
    assert not list_temporary_paths(tmp_path)
    assert (tmp_path / "out.xlsx").exists() == is_published
    report = Report.from_json((tmp_path / "report/report.json").read_text())
    assert report.error == (None if is_published else "TerminationSignal()")


@pytest.mark.slow
def test_create_temporary_directory_removes_those_of_killed_run(tmp_path, monkeypatch):
    directory = run_job_with_signal(tmp_path, signal.SIGKILL, "transaction.Sink.write_batch")
    assert list(directory.rglob("*.arrow"))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    read_table(tmp_path / "in.jsonl")
    assert not list(directory.iterdir())


def test_unwind_on_termination_keeps_handler_of_application():
    received_signals = []
    previous_handler = signal.signal(
        signal.SIGTERM, lambda number, _: received_signals.append(number)
    )
    try:
        with unwind_on_termination():
            signal.raise_signal(signal.SIGTERM)
            assert received_signals == [signal.SIGTERM]
    finally:
        signal.signal(signal.SIGTERM, previous_handler)

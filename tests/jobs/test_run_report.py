import pytest

from imputeflow.errors import NoInputError
from imputeflow.jobs import stages
from tests.marks import mark_slow


@pytest.mark.parametrize("content", [None, *mark_slow("", "a,b\n")])
def test_handle_missing_input_fails_or_skips_and_keeps_the_previous_output(readings_job, content):
    job = readings_job
    job.run_in_process(strategy="mean")
    previous_output = (job / "out.parquet").read_bytes()
    assert stages.has_input(job.create_run())
    if content is not None:
        (job / "today.csv").write_text(content)

    with pytest.raises(NoInputError, match="if_absent: skip"):
        job.run_in_process(input="today.csv")
    assert job.read_report().status == "failed"

    assert job.run_in_process(input="today.csv", if_absent="skip").skipped
    assert not stages.has_input(job.create_run())
    assert stages.validate(job.create_run()) is None
    assert job.read_report().status == "skipped"
    assert (job / "out.parquet").read_bytes() == previous_output
    assert job.list_hidden_file_names() == []


@pytest.mark.slow
def test_commit_with_report_keeps_one_history_entry_per_date(readings_job):
    settings = {"strategy": "mean", "output": "out/{{ ds }}.csv", "report": "reports/{{ ds }}"}
    for run_date in ("2026-01-01", "2026-01-02", "2026-01-02", "2026-01-03"):
        result = readings_job.run_in_process(run_date, **settings)
    assert [entry.date.day for entry in result.report.history.runs] == [1, 2, 3]
    assert len((readings_job / "reports/history.jsonl").read_text().splitlines()) == 3

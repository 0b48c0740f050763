import pytest

import imputeflow as imf
from imputeflow.jobs import job_input


def test_run_job_opens_and_reads_a_small_input_once(readings_job, monkeypatch):
    """All four stages use one pass, because the input stays open and cached between them."""
    scanned_sources = []
    iter_batches = job_input.Source.iter_batches

    def record_pass(source, *arguments):
        scanned_sources.append(source)
        return iter_batches(source, *arguments)

    monkeypatch.setattr(job_input.Source, "iter_batches", record_pass)
    readings_job.run_in_process(strategy="mean", schema={"columns": {"id": {"min": 0}}})
    assert len(scanned_sources) == 1


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"output": None}, "set `output`"),
        ({"dropped": "dropped.csv"}, "Set `drop`"),
        ({"cells": "in.parquet"}, "would overwrite the input"),
        ({"model": {"load": "m.imf"}, "sample": 10}, "Remove sample"),
        ({"engine": {"workers": 2}}, "name: dask"),
        ({"gates": {"columns": {"levl": {"max_missing": 0.5}}}}, "Did you mean 'level'"),
    ],
)
def test_run_job_rejects_invalid_settings(readings_job, settings, expected_message):
    with pytest.raises(imf.ConfigError, match=expected_message):
        readings_job.run_in_process(**settings)
    assert "out.parquet" not in readings_job.list_file_names()

import pytest

import imputeflow as imf
from imputeflow.jobs import stages


def test_load_model_reports_a_missing_file_with_a_hint(readings_job):
    with pytest.raises(imf.ModelFileError, match="Run the job that saves it"):
        readings_job.run_in_process(model={"load": "model.imf"})
    assert readings_job.read_report().status == "failed"
    assert not stages.has_model(readings_job.create_run())

import pytest

import imputeflow as imf
from imputeflow.jobs import stages


def test_load_artifact_rejects_modified_content(readings_job):
    readings_job.write_config(strategy="mean", work_dir="shared")
    handle = stages.validate(readings_job.create_run())
    (state_file,) = (readings_job / "shared").glob(f"*/{handle['state']}")
    state_file.write_bytes(state_file.read_bytes() + b" ")
    with pytest.raises(imf.DataError, match="or was modified"):
        stages.fit(readings_job.create_run(), handle)


def test_artifact_store_requires_a_run_id(readings_job):
    config_path = readings_job.write_config(strategy="mean")
    with pytest.raises(imf.ConfigError, match=r"context\.run_id is None"):
        stages.validate(stages.JobRun(stages.load_job_config(config_path), config_path))

from pathlib import Path

import pytest

from imputeflow.config.job import load_job_config

EXAMPLE_CONFIGS = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))


@pytest.mark.parametrize("path", EXAMPLE_CONFIGS, ids=lambda path: path.stem)
def test_example_config_is_valid_and_named_after_its_input(path):
    assert Path(load_job_config(path).input.path).stem == path.stem

import pytest

from imputeflow.config.yaml_io import read_yaml


@pytest.fixture
def read_yaml_text(tmp_path):
    """Return a function that writes its argument to job.yaml and parses that file."""

    def write_and_read(text, encoding="utf-8"):
        path = tmp_path / "job.yaml"
        path.write_text(text, encoding=encoding)
        return read_yaml(path)

    return write_and_read

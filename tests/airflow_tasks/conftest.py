import shutil
import socket
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import pytest

from tests.airflow_tasks import airflow_process

REPOSITORY_ROOT = Path(__file__).parents[2]

collect_ignore = ["secrets_backend.py"]


class AirflowInstallation:
    """Airflow in a subprocess, because it reads its settings only once, at import time."""

    def __init__(self, home):
        self.dag_directory = home / "dags"
        self.config_directory = home / "configs"
        self.bundle_directory = home / "bundles"
        environment = {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY": "0",
            "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",  # Tests reuse DAG ids.
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": str(self.bundle_directory),
            "AIRFLOW__SECRETS__BACKEND": f"{__package__}.secrets_backend.UnreliableBackend",
            "AIRFLOW__API_AUTH__JWT_SECRET": "for tests only " * 8,
        }
        self.executor = ProcessPoolExecutor(
            1, get_context("spawn"), airflow_process.initialize_airflow, (environment,)
        )

    def call_function(self, function, *arguments):
        return self.executor.submit(function, *arguments).result(timeout=600)

    def write_file(self, name, text):
        """Write a Python file to the DAG directory, and any other to the config directory."""
        file = (self.dag_directory if name.endswith(".py") else self.config_directory) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def add_examples(self):
        ignore = shutil.ignore_patterns("out")
        shutil.copytree(
            REPOSITORY_ROOT / "configs", self.config_directory, ignore=ignore, dirs_exist_ok=True
        )
        self.write_file("defaults.yaml", "airflow: {retry_delay: 0}")

    def parse_dags(self):
        return self.call_function(airflow_process.parse_dags)

    def run_dag(self, dag_id, logical_date=None, **conf):
        return self.call_function(airflow_process.run_dag, dag_id, logical_date, conf)

    def request_url(self, url, **user):
        return self.call_function(airflow_process.request_url, url, user)


@pytest.fixture(scope="package")
def installation(tmp_path_factory):
    if find_spec("airflow") is None:
        pytest.skip("requires the airflow extra")
    airflow = AirflowInstallation(tmp_path_factory.mktemp("airflow"))
    with airflow.executor:
        yield airflow


@pytest.fixture
def airflow(installation):
    """The installation, reset to the repository's DAG file, one small table and no configs."""
    for directory in (installation.dag_directory, installation.config_directory):
        shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(REPOSITORY_ROOT / "dags", installation.dag_directory)
    installation.write_file("small.csv", "a,b\n1,x\n,x\n3,y\n")
    return installation


@pytest.fixture
def closed_port():
    """A port that is bound, so that no server can use it, but is not listening."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield reserved_socket.getsockname()[1]

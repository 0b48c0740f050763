"""Run Python, imputeflow and Airflow as subprocesses in an isolated working directory."""

import os
import subprocess
import sys
from pathlib import Path

_DAG_SOURCE = "from imputeflow.airflow import load_dags\nload_dags('.', globals())\n"


def run_python(directory: Path, *arguments: str, timeout: float | None = None) -> str:
    """Run the interpreter with `arguments` in `directory`, and return its standard output.

    Raise `CalledProcessError` on a nonzero exit code, or `TimeoutExpired` after `timeout` seconds.
    """
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "AIRFLOW_HOME": str(directory / ".airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(directory),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    }
    # Without cached bytecode, every measurement would include compiling the sources.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        env=environment,
        check=True,
        capture_output=True,
        text=True,
        timeout=timeout,
    ).stdout


def set_up_airflow(directory: Path) -> None:
    """Initialize Airflow so that `airflow dags test job` runs `job.yaml` in `directory`."""
    (directory / "dag.py").write_text(_DAG_SOURCE)
    run_python(directory, "-m", "airflow", "db", "migrate")

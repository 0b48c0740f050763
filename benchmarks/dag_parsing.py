"""Time building DAGs from a directory of configs in a new process, apart from importing Airflow."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import print_header, print_row

CONFIG_TEMPLATE = """
input: "raw/{number}/{{{{ ds }}}}.csv"
output: "filled/{number}/{{{{ ds }}}}.parquet"
report: "reports/{number}/{{{{ ds }}}}"
params: {{region: north}}
strategy: {{method: knn, k: 5, weights: distance}}
columns:
  income: {{strategy: {{method: tree, max_depth: 4}}, min: 0}}
  plan: {{strategy: mode}}
ignore: [customer_id]
schema:
  columns:
    age: {{type: integer, min: 18, max: 110}}
    income: {{type: number, min: 0}}
    plan: {{type: text, allowed: [free, paid]}}
gates: {{max_missing: 0.4}}
airflow: {{schedule: "@daily", start_date: 2026-01-01, tags: [sales]}}
"""
_PARSE_SCRIPT = """
import json, sys, time
start = time.perf_counter()
from airflow.sdk import DAG, Asset, BaseOperator
import_end = time.perf_counter()
from imputeflow.airflow import load_dags
dags = load_dags(sys.argv[1], {})
parse_end = time.perf_counter()
libraries = {"lightgbm", "numba", "numpy", "pandas", "pandera", "polars", "pyarrow", "sklearn"}
print(json.dumps({
    "parse_seconds": parse_end - import_end,
    "import_seconds": import_end - start,
    "valid_dag_count": sum("broken-config" not in dag.tags for dag in dags.values()),
    "data_libraries": sorted(libraries & set(sys.modules)),
}))
"""


class ParseMeasurement(NamedTuple):
    """Result of one parse. `data_libraries` lists the heavy libraries that it imported."""

    parse_seconds: float
    import_seconds: float
    valid_dag_count: int
    data_libraries: list[str]


def measure_parsing(config_directory: Path) -> ParseMeasurement:
    """Build the DAGs for `config_directory` in a new process."""
    environment = os.environ | {"AIRFLOW_HOME": str(config_directory / ".airflow")}
    command = [sys.executable, "-c", _PARSE_SCRIPT, str(config_directory)]
    stdout = subprocess.check_output(command, env=environment)
    return ParseMeasurement(**json.loads(stdout.splitlines()[-1]))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header("configs", "DAGs built", "importing Airflow", "parsing", "data libraries loaded")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "defaults.yaml").write_text("airflow: {owner: data, retries: 3}\n")
        for config_count in (1, 200, 1000):
            for number in range(config_count):
                (directory / f"job_{number}.yaml").write_text(CONFIG_TEMPLATE.format(number=number))
            fastest = min(measure_parsing(directory) for _ in range(3))
            print_row(
                config_count,
                fastest.valid_dag_count,
                fastest.import_seconds,
                fastest.parse_seconds,
                ", ".join(fastest.data_libraries) or "none",
            )


if __name__ == "__main__":
    main()

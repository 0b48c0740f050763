"""Time `knn` without scoring through each interface, and compare it with faiss-imputer."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl
from faiss_imputer import FaissImputer

import imputeflow as imf
from benchmarks.processes import run_python, set_up_airflow
from benchmarks.tables import add_missing_values, make_low_rank
from benchmarks.timing import print_header, print_row, time_call

_CONFIG = "input: in.parquet\noutput: out.parquet\nstrategy: knn\nscoring: {enabled: false}\n"
_FAISS_SCRIPT = """
import polars, faiss_imputer
imputer = faiss_imputer.FaissImputer(n_neighbors=5, donor_policy="available")
imputed = imputer.fit_transform(polars.read_parquet("in.parquet").to_numpy())
polars.DataFrame(imputed).write_parquet("out.parquet")
"""


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header(
        "table", "pandas", "polars", "faiss-imputer", "CLI", "faiss script", "Airflow DAG test"
    )
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "job.yaml").write_text(_CONFIG)
        set_up_airflow(directory)
        for row_count, column_count in ((2000, 7), (60_000, 14)):
            matrix = add_missing_values(make_low_rank(row_count, column_count))
            pl.DataFrame(matrix).write_parquet(directory / "in.parquet")
            faiss_imputer = FaissImputer(n_neighbors=5, donor_policy="available")
            cases = (
                partial(imf.impute, pd.DataFrame(matrix), "knn"),
                partial(imf.impute, pl.DataFrame(matrix), "knn"),
                partial(faiss_imputer.fit_transform, matrix),
                partial(run_python, directory, "-m", "imputeflow", "run", "job.yaml"),
                partial(run_python, directory, "-c", _FAISS_SCRIPT),
                partial(run_python, directory, "-m", "airflow", "dags", "test", "job"),
            )
            durations = [time_call(case, budget_seconds=3)[0] for case in cases]
            print_row(f"{row_count:,} x {column_count}", *durations)


if __name__ == "__main__":
    main()

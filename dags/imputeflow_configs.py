"""Define one Airflow DAG for each config in configs/."""

from imputeflow.airflow import load_dags

load_dags("../configs", globals())

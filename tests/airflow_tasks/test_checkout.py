"""Configs in the directory layouts of a Git DAG bundle and of git-sync."""

import shutil

import pytest

from tests.airflow_tasks.example_job import EXPECTED_OUTPUT, JOB_CONFIG

pytestmark = pytest.mark.integration

COMMIT = "0c3b5ae1" * 5


@pytest.fixture(params=["bundle parser", "bundle worker", "git-sync"])
def checkout(request, airflow, tmp_path):
    """A temporary checkout with a table, from which Airflow loads the configs."""
    directory = {
        "bundle parser": airflow.bundle_directory / "dags/tracking_repo",
        "bundle worker": airflow.bundle_directory / "dags/versions" / COMMIT,
        "git-sync": tmp_path / ".worktrees" / COMMIT,
    }[request.param]
    directory.mkdir(parents=True)
    (directory / ".git").touch()
    shutil.copy(airflow.config_directory / "small.csv", directory)
    (tmp_path / "current").symlink_to(directory)
    airflow.write_file(
        "imputeflow_configs.py",
        f"from imputeflow.airflow import load_dags\nload_dags('{tmp_path}/current', globals())",
    )
    yield directory
    shutil.rmtree(directory)


def test_load_dags_rejects_outputs_in_a_temporary_checkout(airflow, checkout, tmp_path):
    persistent_output = f"output: {tmp_path}/out.csv\n"
    settings_by_key = {
        "output": "output: '{{ ds }}.csv'",
        "cells": persistent_output + "cells: {url: 'sqlite:///cells.db', table: t}",
        "report": persistent_output + "report: reports",
        "model.save": "model: {save: model.imf}",
        "airflow.schedule": persistent_output + "airflow: {schedule: [raw/t.csv]}",
    }
    for index, settings in enumerate(settings_by_key.values()):
        (checkout / f"job{index}.yaml").write_text(f"input: small.csv\n{settings}")
    dags = airflow.parse_dags()
    for index, key in enumerate(settings_by_key):
        assert f"{key}: " in dags[f"job{index}"]["doc_md"]
        assert "temporary checkout" in dags[f"job{index}"]["doc_md"]


def test_load_dags_declares_the_same_assets_in_every_checkout(airflow, checkout, tmp_path):
    (tmp_path / "volume").mkdir()
    (checkout / "out").symlink_to(tmp_path / "volume")
    (checkout / "job.yaml").write_text(JOB_CONFIG)
    tasks = airflow.parse_dags()["job"]["tasks"]
    assert tasks["validate"]["inlets"] == []
    assert tasks["publish"]["outlets"] == [f"file://{tmp_path}/volume/small.csv"]


@pytest.mark.parametrize("checkout", ["git-sync"], indirect=True)
def test_impute_operator_reads_but_does_not_write_a_temporary_checkout(airflow, checkout, tmp_path):
    (checkout / "job.yaml").write_text(JOB_CONFIG)
    airflow.write_file(
        "imputeflow_configs.py",
        "from airflow.sdk import DAG\n"
        "from imputeflow.airflow import ImputeOperator\n"
        f"with DAG('custom', default_args={{'config': '{tmp_path}/current/job.yaml'}}):\n"
        "    ImputeOperator(task_id='relative')\n"
        f"    ImputeOperator(task_id='absolute', output_path='{tmp_path}/out.csv')",
    )
    assert airflow.run_dag("custom")["tasks"] == {"relative": "failed", "absolute": "success"}
    assert (tmp_path / "out.csv").read_text() == EXPECTED_OUTPUT
    assert not (checkout / "out").exists()

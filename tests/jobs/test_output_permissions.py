"""The owner, group and mode of the files that a job writes."""

import os
import stat
import struct

import polars as pl
import pytest

import imputeflow as imf
from imputeflow.config.locations import OutputConfig
from imputeflow.storage.commit.transaction import OutputTransaction
from imputeflow.storage.permissions import copy_permissions
from tests.jobs.job_directory import parametrize_driver
from tests.storage.round_trip import write_table

pytestmark = pytest.mark.skipif(os.name == "nt", reason="requires POSIX permissions")
requires_root = pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="requires chown")

FRAME = pl.DataFrame({"x": [1.0, None, 3.0], "shop": ["a", "a", "b"]})
SETTINGS = {"strategy": "mean", "scoring": {"enabled": False}}
DERIVED_FILES = {"cells": "cells.csv", "model": {"save": "model.imf"}}


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@parametrize_driver
@pytest.mark.parametrize("input_name", ["in.csv", "in.jsonl"])
@pytest.mark.parametrize(
    ("input_mode", "expected_mode"), [(0o600, 0o600), (0o440, 0o640), (0o666, 0o644)]
)
def test_job_writes_files_no_more_readable_than_input(
    job, driver, input_name, input_mode, expected_mode
):
    (FRAME.write_csv if input_name == "in.csv" else FRAME.write_ndjson)(job / input_name)
    (job / input_name).chmod(input_mode)
    getattr(job, driver)(input=input_name, **SETTINGS, **DERIVED_FILES)
    for name in ("out.parquet", "cells.csv", "model.imf"):
        assert get_mode(job / name) == expected_mode
    assert get_mode(job / "report/report.html") == 0o644


def test_job_restricts_existing_model_and_report_with_rows_but_not_existing_output(job):
    FRAME.write_parquet(job / "in.parquet")
    settings = {**SETTINGS, **DERIVED_FILES, "report": {"path": "report", "rows": 1}}
    job.run_in_process(**settings)
    (job / "in.parquet").chmod(0o600)
    job.run_in_process(**settings)
    for name in ("cells.csv", "model.imf", "report/report.json"):
        assert get_mode(job / name) == 0o600
    assert get_mode(job / "out.parquet") == 0o644


def test_job_restricts_model_to_readers_of_sqlite_input(job):
    table = {"url": f"sqlite:///{job / 'in.db'}", "table": "t"}
    write_table(FRAME, table)
    (job / "in.db").chmod(0o600)
    job.run_in_process(input=table, **SETTINGS, **DERIVED_FILES)
    assert get_mode(job / "model.imf") == 0o600


def test_job_restricts_failure_report_with_rows(job):
    FRAME.write_parquet(job / "in.parquet")
    (job / "in.parquet").chmod(0o600)
    schema = {"columns": {"shop": {"allowed": ["a"]}}}
    with pytest.raises(imf.SchemaError):
        job.run_in_process(schema=schema, report={"path": "report", "rows": 1}, **SETTINGS)
    assert get_mode(job / "report/report.json") == 0o600


def test_job_restricts_directory_output_to_readers_of_input_directory(job):
    (job / "in").mkdir(0o750)
    FRAME.write_parquet(job / "in/a.parquet")
    job.run_in_process(input="in", output="out/", **SETTINGS)
    assert get_mode(job / "out") == 0o750
    assert {get_mode(path) for path in (job / "out").iterdir()} == {0o640}


@requires_root
def test_job_denies_access_to_group_that_cannot_read_input(job):
    FRAME.write_parquet(job / "in.parquet")
    os.chown(job / "in.parquet", -1, 4321)
    (job / "in.parquet").chmod(0o640)
    job.run_in_process(**SETTINGS, **DERIVED_FILES)
    assert get_mode(job / "model.imf") == 0o600


@pytest.mark.parametrize("owner", [None, pytest.param((1234, 4321), marks=requires_root)])
def test_job_rerun_keeps_owner_group_and_mode(job, owner):
    def list_output_paths():
        return [path for path in job.path.rglob("*") if path.stem not in ("in", "job", "report")]

    owner = owner or (os.geteuid(), os.getegid())
    settings = {**SETTINGS, **DERIVED_FILES, "output": {"path": "out", "partition_by": ["shop"]}}
    FRAME.write_parquet(job / "in.parquet")
    job.run_in_process(**settings)
    for path in list_output_paths():
        os.chown(path, *owner)
        path.chmod(0o750 if path.is_dir() else 0o640)
    FRAME.with_columns(shop=pl.Series(["a", "c", "d"])).write_parquet(job / "in.parquet")
    job.run_in_process(**settings)
    assert (job / "out/shop=d").is_dir()
    for path in list_output_paths():
        assert (path.stat().st_uid, path.stat().st_gid) == owner, path
        assert get_mode(path) == (0o750 if path.is_dir() else 0o640), path


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="requires Linux ACLs")
def test_job_rerun_keeps_access_control_list(job):
    # user::rw-, user:1234:r--, group::---, mask::r--, other::---
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    FRAME.write_parquet(job / "in.parquet")
    (job / "out.parquet").touch()
    try:
        os.setxattr(job / "out.parquet", "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("the file system has no ACLs")
    job.run_in_process(**SETTINGS)
    assert os.getxattr(job / "out.parquet", "system.posix_acl_access") == acl


@requires_root
@pytest.mark.parametrize(("mode", "expected_mode"), [(0o664, 0o644), (0o640, 0o600)])
def test_copy_permissions_gives_other_group_no_additional_access(
    tmp_path, monkeypatch, mode, expected_mode
):
    source, destination = tmp_path / "source", tmp_path / "destination"
    source.touch()
    destination.touch()
    os.chown(source, -1, 4321)
    source.chmod(mode)
    monkeypatch.setattr(os, "chown", lambda *_: None)  # As for a user outside the group.
    copy_permissions(source, destination)
    assert get_mode(destination) == expected_mode


def test_stage_table_keeps_staged_rows_private(tmp_path):
    (tmp_path / "out").mkdir(0o750)
    output = OutputConfig(path=tmp_path / "out", partition_by=["shop"])
    with OutputTransaction() as transaction, transaction.stage_table(output) as sink:
        sink.write_batch(FRAME)
        (staging_directory,) = tmp_path.glob("*.staged")
        assert get_mode(staging_directory) == 0o750
        assert [get_mode(path) for path in staging_directory.iterdir()] == [0o600, 0o600]

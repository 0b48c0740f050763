"""Staging, committing and cleaning up local outputs."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import polars as pl
import pytest

from imputeflow.config.locations import OutputConfig
from imputeflow.errors import ConfigError, TransientError
from imputeflow.storage.commit.transaction import OutputTransaction, StagedOutput
from tests.storage.commit.publisher import (
    list_temporary_paths,
    publish_version,
    read_published_version,
    start_python,
)
from tests.storage.round_trip import read_table, write_table

FRAME = pl.DataFrame({"a": [1, 2], "b": ["x", "y"]})
requires_posix = pytest.mark.skipif(os.name == "nt", reason="requires signals and resource limits")


@requires_posix
@pytest.mark.slow
def test_transaction_removes_staging_directories_of_killed_run(tmp_path):
    code = (
        "import os, signal; from tests.storage.commit.publisher import publish_version; "
        f"publish_version({str(tmp_path)!r}, 1, lambda: os.kill(os.getpid(), signal.SIGKILL))"
    )
    assert start_python(code).wait() == -signal.SIGKILL
    assert read_published_version(tmp_path) is None
    assert list_temporary_paths(tmp_path)
    publish_version(tmp_path, 2)
    assert not list_temporary_paths(tmp_path)


def test_stage_table_hides_staged_files_from_glob_patterns(tmp_path):
    output = OutputConfig(path=tmp_path / "sales", partition_by=["b"])
    write_table(FRAME, {"path": output.path, "partition_by": ["b"]})
    with OutputTransaction() as transaction:
        for target in (output, OutputConfig(path=tmp_path / "t.parquet")):
            with transaction.stage_table(target) as sink:
                sink.write_batch(FRAME)
        assert pl.read_parquet(f"{tmp_path}/**/*.parquet")["a"].to_list() == [1, 2]


@pytest.mark.parametrize("partition_by", [[], ["b"]])
def test_commit_writes_directory_that_polars_and_pandas_read(tmp_path, partition_by):
    for _ in range(2):
        write_table(FRAME, {"path": f"{tmp_path}/sales/", "partition_by": partition_by})
        assert pl.read_parquet(f"{tmp_path}/sales/").equals(FRAME)
        assert pd.read_parquet(tmp_path / "sales")["a"].tolist() == [1, 2]


@requires_posix
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.arrow", "t.jsonl", "t/"])
def test_stage_table_raises_transient_error_and_keeps_output_when_out_of_space(tmp_path, name):
    import resource

    path = f"{tmp_path}/{name}"
    write_table(FRAME, path)
    incompressible_frame = pl.DataFrame({"a": pl.int_range(100_000, eager=True).hash() // 2})
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, hard_limit))
    try:
        with pytest.raises(TransientError, match="Free disk space"):
            write_table(incompressible_frame, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert read_table(path).equals(FRAME)
    assert not list_temporary_paths(tmp_path)


@pytest.mark.slow
def test_commit_serializes_concurrent_runs(tmp_path):
    versions = list(range(1, 25))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda version: publish_version(tmp_path, version), versions))
    assert read_published_version(tmp_path)
    assert sorted(map(int, (tmp_path / "report/history").read_text().split())) == versions
    assert not list_temporary_paths(tmp_path)


def test_commit_concatenates_parts_of_separate_tasks_and_can_be_retried(tmp_path):
    path = tmp_path / "t.csv"
    output = OutputConfig(path=path, encoding="utf-16")

    def stage_part(part_index):
        with OutputTransaction("run 1").stage_table(output, part_index) as sink:
            sink.write_batch(FRAME.slice(part_index, 1))
        return StagedOutput.model_validate_json(sink.staged_output.model_dump_json())

    stage_part(1)  # An attempt whose result is lost.
    staged_outputs = [stage_part(1), stage_part(0)]
    write_table(FRAME.head(1), path)  # Another run must not remove the staged parts.
    for _ in range(2):
        OutputTransaction("run 1").commit(staged_outputs)
        assert path.read_text("utf-16") == "a,b\n1,x\n2,y\n"
    OutputTransaction("run 1").discard_staged([output])
    assert not list_temporary_paths(tmp_path)
    with pytest.raises(ConfigError, match=r"staged files .* were deleted"):
        OutputTransaction("run 1").commit(staged_outputs)


def test_commit_rejects_directory_without_manifest(tmp_path):
    directory = tmp_path / "output"
    directory.mkdir()
    existing_file = directory / "part-00000-00000.parquet"
    existing_file.touch()
    with pytest.raises(ConfigError, match="did not write"):
        write_table(FRAME, f"{directory}/")
    assert list(directory.iterdir()) == [existing_file]


def test_commit_rejects_output_directory_with_added_file(tmp_path):
    write_table(FRAME, f"{tmp_path}/output/")
    (tmp_path / "output/notes.txt").touch()
    with pytest.raises(ConfigError, match=r"notes\.txt, which imputeflow did not write"):
        write_table(FRAME, f"{tmp_path}/output/")
    assert len(list((tmp_path / "output").iterdir())) == 3

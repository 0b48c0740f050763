"""Reading and committing against local emulators of S3, Azure Blob Storage and GCS."""

import hmac
import shutil
import socket
import time
import traceback
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from types import SimpleNamespace
from urllib.parse import urlencode

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from imputeflow.config.connections import Connection
from imputeflow.config.locations import FileLocation, OutputConfig
from imputeflow.errors import ConfigError, NoInputError, TransientError
from imputeflow.storage.commit import locks, staging
from imputeflow.storage.commit.targets import PendingWrite
from imputeflow.storage.commit.transaction import OutputTransaction
from imputeflow.storage.paths import (
    build_storage_path,
    ensure_local_file,
    read_file_bytes,
    write_file_bytes,
)
from imputeflow.storage.paths.object_store import ObjectStorePath
from tests.services.servers import AZURE_ACCOUNT, AZURE_KEY, HOST, S3_ACCESS_KEY, S3_SECRET_KEY
from tests.storage.commit.publisher import publish_version
from tests.storage.round_trip import copy_table, open_table, read_table, write_table

pytestmark = pytest.mark.integration

STORE_NAMES = ("s3", "azure", "gcs")
FRAME = pl.DataFrame({"x": [1.5, None, 3.5], "y": ["a", "b", "ä"], "shop": ["a b", "c/d", "c/d"]})


@pytest.fixture(params=STORE_NAMES)
def store_name(request):
    return request.param


@pytest.fixture
def bucket(store_name, request):
    """Return the URL of an empty bucket, once for each object store."""
    return request.getfixturevalue(f"{store_name}_bucket")


@pytest.fixture
def connections(store_name, request):
    """Return the connection `lake`, which points to the server of `bucket`."""
    server = request.getfixturevalue(f"{store_name}_server")
    if store_name == "azure":
        return {"lake": Connection("wasb", server, login=AZURE_ACCOUNT, password=AZURE_KEY)}
    if store_name == "gcs":
        return {"lake": Connection(extra={"gcs.endpoint": server, "is_anonymous": True})}
    extra = {"endpoint_url": server["AWS_ENDPOINT_URL"]}
    return {"lake": Connection("aws", login=S3_ACCESS_KEY, password=S3_SECRET_KEY, extra=extra)}


@pytest.fixture
def unreachable_endpoint():
    """Yield the URL of a socket that is bound but not listening, so connections are refused."""
    with socket.socket() as bound_socket:
        bound_socket.bind((HOST, 0))
        yield f"http://{HOST}:{bound_socket.getsockname()[1]}"


def build_sas_token(account_key):
    """Return an account SAS token with all blob permissions, without a leading question mark."""
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "st": "", "se": "2100-01-01T00:00:00Z"}
    fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
    signed_text = "\n".join([AZURE_ACCOUNT, *fields.values(), ""])
    fields["sig"] = b64encode(hmac.digest(b64decode(account_key), signed_text.encode(), "sha256"))
    return urlencode({name: value for name, value in fields.items() if value})


def list_object_keys(url):
    """Return the sorted keys of all objects below `url`, relative to it."""
    keys = []
    for name, status in build_storage_path(FileLocation(path=url)).list_entries().items():
        if status.is_directory:
            keys += [f"{name}/{key}" for key in list_object_keys(f"{url}/{name}")]
        else:
            keys.append(name)
    return sorted(keys)


@pytest.mark.parametrize(
    ("store_name", "name"),
    [
        *product(["s3"], ["t.csv", "t.csv.zst", "t.arrow", "t.jsonl"]),
        *product(STORE_NAMES, ["t.csv.gz", "t.parquet", "t.xlsx"]),
    ],
)
def test_object_store_round_trips_format_and_removes_staged_objects(bucket, name):
    write_table(FRAME, {"path": f"{bucket}/in", "partition_by": ["shop"]})
    copy_table(
        f"{bucket}/in/*/*.parquet", f"{bucket}/out/{name}", stage_partitions=name != "t.xlsx"
    )
    assert_frame_equal(read_table(f"{bucket}/out/{name}"), FRAME)
    assert list_object_keys(f"{bucket}/out") == [name]


def test_commit_replaces_directory_only_when_manifest_is_written(bucket, monkeypatch):
    output = {"path": f"{bucket}/t", "partition_by": ["shop"]}
    write_table(FRAME, output)
    original_copy_to = ObjectStorePath.copy_to

    def copy_then_fail(source, target):
        original_copy_to(source, target)
        raise ConnectionResetError(104, "Connection reset")

    with monkeypatch.context() as patch:
        patch.setattr(ObjectStorePath, "copy_to", copy_then_fail)
        with pytest.raises(TransientError):
            write_table(FRAME.fill_null(9), output)
    assert_frame_equal(read_table(f"{bucket}/t"), FRAME)
    write_table(FRAME.head(1), output)
    assert_frame_equal(read_table(f"{bucket}/t/"), FRAME.head(1))
    assert len(list_object_keys(bucket)) == 2  # The manifest and one data file.
    # polars rejects a directory that has a non-empty file of another format.
    assert read_file_bytes(FileLocation(path=f"{bucket}/t/_imputeflow.manifest")) == b""


def test_commit_serializes_concurrent_runs(bucket):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda version: publish_version(bucket, version), (1, 2, 3)))
    history = read_file_bytes(FileLocation(path=f"{bucket}/report/history")).split()
    assert sorted(history) == [b"1", b"2", b"3"]
    assert read_file_bytes(FileLocation(path=f"{bucket}/report/report.json")) == history[-1]
    for name in ("data.csv", "logs/cells"):
        assert read_table(f"{bucket}/{name}")["version"].to_list() == [int(history[-1])] * 2


def test_lease_expires_without_renewal(bucket, monkeypatch):
    monkeypatch.setattr(locks, "_LEASE_DURATION_SECONDS", 0.5)
    write_file_bytes(FileLocation(path=f"{bucket}/.t.csv.lock/abandoned"), b"")
    with locks.lock_target(build_storage_path(FileLocation(path=f"{bucket}/t.csv"))) as lease:
        assert list_object_keys(bucket) == [f".t.csv.lock/{lease.path.name}"]
    assert list_object_keys(bucket) == []


@pytest.mark.parametrize("name", ["t.parquet", "t/"])
def test_commit_stops_if_another_run_took_over_its_lease(s3_bucket, monkeypatch, name):
    output = f"{s3_bucket}/{name}"
    original_validate = PendingWrite.validate

    def pause_while_another_run_commits(write):
        original_validate(write)
        monkeypatch.setattr(PendingWrite, "validate", original_validate)
        # The other run deletes the lease as expired, which it is after a pause of this length.
        write.target_path.get_sibling(f".{write.target_path.name}.lock").remove()
        write_table(FRAME.head(1), output)
        monkeypatch.setattr(locks, "time", SimpleNamespace(time=lambda: time.time() + 31))

    monkeypatch.setattr(PendingWrite, "validate", pause_while_another_run_commits)
    with pytest.raises(TransientError, match="not renewed in time"):
        write_table(FRAME, output)
    assert_frame_equal(read_table(output), FRAME.head(1))


@pytest.mark.parametrize("has_old_output", [False, True])
def test_commit_removes_temporary_manifest_of_killed_run(azure_bucket, has_old_output):
    if has_old_output:
        write_table(FRAME.head(1), f"{azure_bucket}/t/")
    write_file_bytes(FileLocation(path=f"{azure_bucket}/t/._imputeflow.manifest.0a.tmp"), b"{")
    write_table(FRAME, f"{azure_bucket}/t/")
    assert len(list_object_keys(azure_bucket)) == 2  # The manifest and one data file.


def test_staging_cleanup_removes_objects_of_killed_run(bucket, monkeypatch):
    OutputTransaction().stage_file(FileLocation(path=f"{bucket}/old.csv"), b"x")
    monkeypatch.setattr(staging, "_MAX_IDLE_SECONDS", -60)
    write_table(FRAME, f"{bucket}/t.csv")
    assert list_object_keys(bucket) == ["t.csv"]


def test_stage_table_stages_database_rows_in_remote_work_directory(bucket, tmp_path):
    table = {"url": f"sqlite:///{tmp_path}/a.db", "table": "t"}
    work_directory = FileLocation(path=f"{bucket}/work")
    staging_transaction = OutputTransaction("run", work_directory=work_directory)
    with staging_transaction.stage_table(OutputConfig(**table)) as sink:
        sink.write_batch(FRAME)
    OutputTransaction("run", work_directory=work_directory).commit([sink.staged_output])
    for _ in range(2):  # The second read uses the snapshot that the first one saved.
        assert_frame_equal(read_table(table, work_directory=work_directory), FRAME)


def test_ensure_local_file_downloads_file_staged_by_callback(bucket):
    model_file = FileLocation(path=f"{bucket}/model.imf")
    with OutputTransaction() as transaction:
        staged_output = transaction.stage_file(model_file, lambda path: path.write_text("fit"))
        transaction.commit([staged_output])
    with ensure_local_file(model_file) as local_path:
        assert local_path.read_text() == "fit"


def test_object_store_distinguishes_missing_key_from_missing_bucket(bucket):
    for name in ("t.csv", "day=1/", "*/t.parquet"):
        with pytest.raises(NoInputError):
            read_table(f"{bucket}/{name}")
    with pytest.raises(ConfigError, match="bucket"):
        write_table(FRAME, f"{bucket}-absent/t.csv")
    with pytest.raises(ConfigError, match="bucket"):
        read_table(f"{bucket}-absent/t.csv")


def test_list_entries_finds_directories_without_marker_objects(bucket):
    for key in ("day=1/shop=a/t.csv", "day=2/shop=b/t.csv", "day=2/shop=c/t.csv"):
        write_file_bytes(FileLocation(path=f"{bucket}/t/{key}"), b"x\n1\n")
    write_file_bytes(FileLocation(path=f"{bucket}/t2/t.csv"), b"x\n2\n")
    for path in ("t", "t/*/*/*.csv", "t/**/*.csv"):
        assert read_table(f"{bucket}/{path}").rows() == [(1, 1, "a"), (1, 2, "b"), (1, 2, "c")]


def test_write_bytes_keeps_old_content_until_new_content_is_complete(bucket, monkeypatch):
    file = FileLocation(path=f"{bucket}/manifest")
    write_file_bytes(file, b"old")
    observed_contents = []
    original_open = ObjectStorePath.open_for_writing

    def open_and_observe(storage_path):
        stream = original_open(storage_path)
        observed_contents.append(read_file_bytes(file))  # What a kill at this point would leave.
        return stream

    monkeypatch.setattr(ObjectStorePath, "open_for_writing", open_and_observe)
    write_file_bytes(file, b"new")
    assert (observed_contents, read_file_bytes(file)) == ([b"old"], b"new")
    assert list_object_keys(bucket) == ["manifest"]


def test_connection_overrides_environment(bucket, connections, unreachable_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", unreachable_endpoint)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", unreachable_endpoint)
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING", f"AccountKey=AAAA;BlobEndpoint={unreachable_endpoint}/a"
    )
    location = {"path": f"{bucket}/t.csv", "conn_id": "lake"}
    write_table(FRAME, location, connections)
    assert_frame_equal(read_table(location, connections=connections), FRAME)


def test_s3_connection_prefers_service_endpoint(s3_bucket, s3_server, unreachable_endpoint):
    service_config = {"s3": {"endpoint_url": s3_server["AWS_ENDPOINT_URL"]}}
    extra = {"endpoint_url": unreachable_endpoint, "service_config": service_config}
    location = {"path": f"{s3_bucket}/t.csv", "conn_id": "lake"}
    write_table(FRAME, location, {"lake": Connection("aws", extra=extra)})
    assert_frame_equal(read_table(location["path"]), FRAME)


def test_azure_connection_accepts_sas_token(azure_bucket, azure_server):
    location = {"path": f"{azure_bucket}/t.csv", "conn_id": "lake"}
    sas_token = build_sas_token(AZURE_KEY)
    token_connection = Connection(host=azure_server, extra={"sas_token": sas_token})
    url_connection = Connection(extra={"sas_token": f"{azure_server}?{sas_token}"})
    write_table(FRAME, location, {"lake": token_connection})
    assert_frame_equal(read_table(location, connections={"lake": url_connection}), FRAME)


@pytest.mark.parametrize("credential_name", ["account_key", "sas_token"])
def test_invalid_azure_credential_raises_config_error_without_exposing_it(
    azure_bucket, azure_server, credential_name
):
    secret = b64encode(b"wrong-secret").decode()
    if credential_name == "sas_token":
        secret = build_sas_token(secret)
    connections = {"lake": Connection(host=azure_server, extra={credential_name: secret})}
    location = {"path": f"{azure_bucket}/t.csv", "conn_id": "lake"}
    for operation in (read_table, partial(write_table, FRAME)):
        with pytest.raises(ConfigError, match="credentials") as raised:
            operation(location, connections=connections)
        assert secret[-16:-4] not in "".join(traceback.format_exception(raised.value))


def test_unreachable_endpoint_raises_transient_error(s3_bucket, unreachable_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", unreachable_endpoint)
    with pytest.raises(TransientError):
        read_table(f"{s3_bucket}/t.csv")


@pytest.mark.skipif(not shutil.which("minio"), reason="moto does not verify credentials")
def test_invalid_secret_key_raises_config_error_without_exposing_it(s3_bucket, monkeypatch):
    secret = "wrong-secret-0815"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    for operation in (read_table, lambda path: write_table(FRAME, path)):
        with pytest.raises(ConfigError, match="credentials") as raised:
            operation(f"{s3_bucket}/t.csv")
        assert secret not in "".join(traceback.format_exception(raised.value))


def test_open_source_with_reader_state_opens_only_files_of_partition(
    bucket, connections, monkeypatch
):
    write_table(FRAME, {"path": f"{bucket}/t", "partition_by": ["shop"], "format": "csv"})
    location = {"path": f"{bucket}/t", "conn_id": "lake"}
    with open_table(location, connections=connections) as source:
        reader_state = source.serialize_reader_state()
        last_partition = source.plan_partitions(1)[-1]
    assert not any(secret.encode() in reader_state for secret in (S3_SECRET_KEY, AZURE_KEY))
    opened_paths = []
    original_open = ObjectStorePath.open_for_reading

    def record_and_open(storage_path):
        opened_paths.append(storage_path.path)
        return original_open(storage_path)

    monkeypatch.setattr(ObjectStorePath, "open_for_reading", record_and_open)
    with open_table(location, connections=connections, reader_state=reader_state) as source:
        assert_frame_equal(next(source.iter_batches(9, last_partition)).frame, FRAME.tail(2))
    assert sum(path.endswith(".csv") for path in opened_paths) == 1


def test_staging_cleanup_keeps_partitioned_directory_of_active_run(bucket):
    publish_version(bucket, 1, before_commit=lambda: publish_version(bucket, 2))
    assert read_file_bytes(FileLocation(path=f"{bucket}/report/history")) == b"2\n1\n"

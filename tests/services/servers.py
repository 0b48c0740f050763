"""Fixtures for database and object store servers on the loopback interface, one per session."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from secrets import token_hex
from urllib.parse import quote

import pytest

from imputeflow.config.connections import Connection

HOST = "127.0.0.1"
# Requires percent-encoding in a URL, and is distinctive enough to search for in messages.
POSTGRES_PASSWORD = "only/for@tests:9%x"
S3_ACCESS_KEY = "imputeflow-tests"
S3_SECRET_KEY = "only-for-tests-4711"
AZURE_ACCOUNT = "imputeflow"
AZURE_KEY = b64encode(b"only-for-tests-4711").decode()
_S3_REGION = "us-east-1"
_STARTUP_TIMEOUT_SECONDS = 120


def find_free_port():
    """Return a TCP port on `HOST` that is currently unused."""
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="session")
def postgres_server():
    """Start PostgreSQL, and yield its URL without a database name."""
    # Debian does not put the server executables on PATH.
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not initdb or not find_spec("psycopg") or os.name == "nt":
        _skip_or_fail("requires PostgreSQL (apt-get install postgresql) and the `postgres` extra")
    bin_directory = Path(initdb).resolve().parent
    port = str(find_free_port())
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(POSTGRES_PASSWORD)
        popen_options = {"cwd": directory}
        if os.geteuid() == 0:  # PostgreSQL does not run as root.
            shutil.chown(directory, "nobody")
            popen_options["user"] = "nobody"
        initdb_options = (
            "-D data -U tester -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        )
        subprocess.run(
            [initdb, *initdb_options.split()], check=True, capture_output=True, **popen_options
        )
        address = ["-h", HOST, "-p", port]
        # `-k ""` disables the Unix socket, and `-F` disables fsync.
        command = [bin_directory / "postgres", "-D", "data", *address, "-k", "", "-F"]

        def is_ready():
            return subprocess.call([bin_directory / "pg_isready", "-q", *address]) == 0

        with _run_server(command, is_ready, **popen_options):
            yield f"postgresql://tester:{quote(POSTGRES_PASSWORD, safe='')}@{HOST}:{port}"


@pytest.fixture
def postgres_url(postgres_server):
    """Create an empty database, and yield its URL.

    The URL contains a password, so a config must reference it as `${VARIABLE}`.
    """
    import psycopg

    database_name = f"test_{token_hex(4)}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database_name}")
        yield f"{postgres_server}/{database_name}"
        # Its files are cheaper to delete now than after they have reached the disk.
        connection.execute(f"DROP DATABASE {database_name} WITH (FORCE)")


@pytest.fixture(scope="session")
def mariadb_server():
    """Start MariaDB, and yield its port."""
    # Debian installs the server in /usr/sbin, which only root has on PATH.
    server = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not server or not find_spec("pymysql"):
        _skip_or_fail("requires MariaDB (apt-get install mariadb-server-core) and the mysql extra")
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "init.sql").write_text(
            f"GRANT ALL ON *.* TO tester@'{HOST}' IDENTIFIED BY '{POSTGRES_PASSWORD}' "
            "WITH GRANT OPTION;"
        )
        options = [
            "--no-defaults",
            f"--datadir={directory}/data",
            "--skip-name-resolve",
            "--innodb-log-file-size=16M",
            "--innodb-file-per-table=0",
            "--innodb-flush-log-at-trx-commit=0",
            "--debug-no-sync",
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]
        subprocess.run(["mariadb-install-db", *options], check=True, capture_output=True)
        options += [f"--bind-address={HOST}", f"--port={port}", f"--socket={directory}/socket"]
        # `--gdb` makes SIGINT stop the server.
        command = [server, *options, f"--init-file={directory}/init.sql", "--gdb"]
        with _run_server(command, partial(_is_listening, port)):
            yield port


@pytest.fixture
def mariadb_url(mariadb_server, monkeypatch):
    """Create an empty database, and return its URL, which contains a password."""
    import pymysql

    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)  # Each connection would parse all certificates.
    database_name = f"test_{token_hex(4)}"
    login = {"host": HOST, "port": mariadb_server, "user": "tester", "password": POSTGRES_PASSWORD}
    with pymysql.connect(**login) as connection:
        connection.cursor().execute(f"CREATE DATABASE {database_name}")
    password = quote(POSTGRES_PASSWORD, safe="")
    return f"mysql://tester:{password}@{HOST}:{mariadb_server}/{database_name}"


@pytest.fixture(scope="session")
def s3_server():
    """Start MinIO or moto, and yield environment variables that restrict clients to it."""
    port = find_free_port()
    client_environment = {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": S3_ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET_KEY,
        "AWS_SESSION_TOKEN": "",
        "AWS_REGION": _S3_REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    server_environment = {
        **os.environ,
        **client_environment,
        "MINIO_ROOT_USER": S3_ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": S3_SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    with tempfile.TemporaryDirectory() as directory:
        command = _build_s3_command(directory, port)
        with _run_server(command, partial(_is_listening, port), env=server_environment):
            yield client_environment


@pytest.fixture
def s3_bucket(s3_server, monkeypatch):
    """Create an empty bucket, export the credentials, and return the bucket's `s3://` URL."""
    from pyarrow.fs import S3FileSystem

    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    bucket_name = f"test-{token_hex(4)}"
    file_system = S3FileSystem(
        access_key=S3_ACCESS_KEY,
        secret_key=S3_SECRET_KEY,
        region=_S3_REGION,
        endpoint_override=s3_server["AWS_ENDPOINT_URL"],
        allow_bucket_creation=True,
    )
    file_system.create_dir(bucket_name)
    return f"s3://{bucket_name}"


@pytest.fixture(scope="session")
def azure_server():
    """Start Azurite without telemetry, and yield the URL of its storage account."""
    if not shutil.which("azurite-blob") or os.name == "nt":
        _skip_or_fail("requires Azurite on PATH: npm install azurite")
    port = find_free_port()
    options = "--disableTelemetry --inMemoryPersistence --skipApiVersionCheck --silent"
    # Azure's client stalls for 7 s if it reads "100 Continue" and an error response at once. With
    # the server at the lowest priority, the client is scheduled between the two.
    command = f"nice -n 19 azurite-blob --blobHost {HOST} --blobPort {port} {options}".split()
    environment = {**os.environ, "AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    with _run_server(command, partial(_is_listening, port), env=environment):
        yield f"http://{HOST}:{port}/{AZURE_ACCOUNT}"


@pytest.fixture
def azure_bucket(azure_server, monkeypatch):
    """Create an empty container, export the credentials, and return its `az://` URL."""
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT", raising=False)
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING",
        f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint={azure_server}",
    )
    return _create_bucket("az", Connection())


@pytest.fixture(scope="session")
def gcs_server():
    """Start the Google Cloud Storage emulator, and yield its URL."""
    if not find_spec("gcp_storage_emulator"):
        _skip_or_fail("requires gcp-storage-emulator, from the `dev` extra")
    port = find_free_port()
    options = ["start", "--host", HOST, "--port", str(port), "--in-memory", "--quiet"]
    command = [sys.executable, "-m", "gcp_storage_emulator", *options]
    with _run_server(command, partial(_is_listening, port)):
        yield f"http://{HOST}:{port}"


@pytest.fixture
def gcs_bucket(gcs_server, monkeypatch):
    """Create an empty bucket, export the endpoint, and return the bucket's `gs://` URL."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_server)
    return _create_bucket("gs", Connection(extra={"project": "tests"}))


def _create_bucket(scheme, connection):
    from imputeflow.storage.paths.filesystems import create_filesystem

    bucket_name = f"test-{token_hex(4)}"
    create_filesystem(scheme, connection)[0].create_dir(bucket_name)
    return f"{scheme}://{bucket_name}"


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _build_s3_command(directory, port):
    if shutil.which("minio"):
        addresses = [
            "--address",
            f"{HOST}:{port}",
            "--console-address",
            f"{HOST}:{find_free_port()}",
        ]
        paths = ["--certs-dir", f"{directory}/certs", f"{directory}/data"]
        return ["minio", "server", *addresses, *paths]
    if not find_spec("moto"):
        _skip_or_fail('requires an S3 server: MinIO on PATH, or pip install "moto[server]"')
    return [sys.executable, "-m", "moto.server", "-H", HOST, "-p", str(port)]


def _skip_or_fail(reason):
    """Skip the test, or fail it if IMPUTEFLOW_REQUIRE_SERVICES=1, as in CI."""
    if os.environ.get("IMPUTEFLOW_REQUIRE_SERVICES") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


@contextmanager
def _run_server(command, is_ready, **popen_options):
    """Start `command`, wait until `is_ready()` is true, and stop the server on exit."""
    with tempfile.TemporaryFile() as log_file:
        server = subprocess.Popen(command, stdout=log_file, stderr=log_file, **popen_options)
        try:
            deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
            while not is_ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    log_file.seek(0)
                    pytest.fail(f"{command[0]} did not start:\n{log_file.read().decode()}")
                time.sleep(0.1)
            yield
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()

"""Conversion of connections to Arrow's options. No test creates a client."""

import os

import pytest

from imputeflow.config.connections import Connection
from imputeflow.config.locations import FileLocation
from imputeflow.errors import ConfigError
from imputeflow.storage.paths import build_storage_path
from imputeflow.storage.paths.filesystems import build_filesystem_options

SECRET = "c2VjcmV0"
ROLE = "arn:aws:iam::1:role/etl"


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "STORAGE_EMULATOR_")):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("scheme", "connection", "expected_options"),
    [
        ("s3", Connection(extra={"verify": "/etc/ca.pem"}), {"tls_ca_file_path": "/etc/ca.pem"}),
        (
            "s3",
            Connection(extra={"role_arn": ROLE, "assume_role_kwargs": {"ExternalId": "x"}}),
            {"role_arn": ROLE, "external_id": "x"},
        ),
        (
            "s3",
            Connection(extra={"config_kwargs": {"signature_version": "unsigned"}, "verify": True}),
            {"anonymous": True},
        ),
        (
            "s3",
            Connection(
                extra={"region_name": "r", "service_config": {"sqs": {"endpoint_url": "u"}}}
            ),
            {"region": "r", "endpoint_override": None},
        ),
        (
            "gs",
            Connection(extra={"extra__google_cloud_platform__impersonation_chain": ["etl@p"]}),
            {"target_service_account": "etl@p"},
        ),
        (
            "gs",
            Connection(extra={"key_path": "", "num_retries": 5, "is_anonymous": False}),
            {"anonymous": None},
        ),
        (
            "az",
            Connection(login="lake", password=SECRET, extra={"sas_token": None}),
            {"account_name": "lake", "blob_storage_authority": ".blob.core.windows.net"},
        ),
        (
            "az",
            Connection(
                host="lake.dfs.core.usgovcloudapi.net",
                login="app",
                password=SECRET,
                extra={"tenant_id": "tenant"},
            ),
            {
                "account_name": "lake",
                "account_key": None,
                "client_id": "app",
                "client_secret": SECRET,
                "blob_storage_authority": ".blob.core.usgovcloudapi.net",
            },
        ),
        (
            "az",
            Connection(
                extra={"connection_string": "AccountName=a;AccountKey=k==;EndpointSuffix=b"}
            ),
            {"account_name": "a", "account_key": "k==", "dfs_storage_authority": ".dfs.b"},
        ),
        (
            "az",
            Connection(login="lake", extra={"managed_identity_client_id": "identity"}),
            {"client_id": "identity"},
        ),
    ],
)
def test_build_filesystem_options_applies_supported_fields(scheme, connection, expected_options):
    _, options = build_filesystem_options(scheme, connection)
    assert {name: options.get(name) for name in expected_options} == expected_options


@pytest.mark.parametrize(
    ("scheme", "fields", "expected_message"),
    [
        ("s3", {"host": "minio", "port": 9000}, "host, port, .* endpoint_url"),
        ("s3", {"extra": {"verify": False}}, "extra.verify, .* CA bundle"),
        ("s3", {"extra": {"profile_name": "etl"}}, "AWS_PROFILE"),
        ("s3", {"extra": {"endpoint_ulr": SECRET}}, "extra.endpoint_ulr"),
        ("s3", {"login": "a", "password": SECRET, "extra": {"role_arn": ROLE}}, "either"),
        ("s3", {"extra": {"config_kwargs": {"proxies": {"https": SECRET}}}}, "proxies.https"),
        ("s3", {"extra": {"service_config": {"sts": {"endpoint_url": "u"}}}}, "sts.endpoint_url"),
        ("gs", {"login": "a", "password": SECRET}, "login, password"),
        ("gs", {"extra": {"keyfile_dict": {"private_key": SECRET}}}, "GOOGLE_APPLICATION"),
        ("gs", {"extra": {"impersonation_chain": "a@p,b@p"}}, "single service account"),
        ("gs", {"extra": {"scope": "devstorage.read_only"}}, "extra.scope"),
        ("az", {"login": "a", "password": SECRET, "extra": {"sas_token": SECRET}}, "sas_token"),
        ("az", {"login": "a", "host": "https://b.blob.core.windows.net"}, "https://a.blob"),
        ("az", {"extra": {"connection_string": "AccountName=a;Proxy=p"}}, "Proxy"),
        ("az", {"extra": {"connection_string": f"{SECRET}=="}}, "Name=value"),
        ("az", {}, "account name"),
    ],
)
def test_build_filesystem_options_rejects_unsupported_fields(scheme, fields, expected_message):
    with pytest.raises(ConfigError, match=expected_message) as raised:
        build_filesystem_options(scheme, Connection(**fields))
    assert SECRET not in str(raised.value)


def test_build_filesystem_options_prefers_connection_credential_to_environment(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "lake")
    monkeypatch.setenv("AZURE_STORAGE_KEY", SECRET)
    assert build_filesystem_options("az", Connection())[1]["account_key"] == SECRET
    _, options = build_filesystem_options("az", Connection(extra={"sas_token": "sig=1"}))
    assert (options["sas_token"], options.get("account_key")) == ("?sig=1", None)


def test_build_storage_path_names_location_and_connection_in_error():
    location = FileLocation(path="az://container/t.csv", conn_id="lake")
    with pytest.raises(ConfigError, match=r"az://container/t\.csv with conn_id 'lake'"):
        build_storage_path(location, {"lake": Connection()})

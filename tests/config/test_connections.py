import pytest

from imputeflow.config.connections import Connection, resolve_connection
from imputeflow.errors import ConfigError


def test_resolve_connection_keeps_scheme_of_host(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", "wasb://https://a:k%3D@a.blob.example?tenant_id=t")
    assert resolve_connection("lake", None) == Connection(
        "wasb", "https://a.blob.example", login="a", password="k=", extra={"tenant_id": "t"}
    )


def test_resolve_connection_rejects_unknown_json_key(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", '{"conn_type": "aws", "endpoint_url": "http://s3"}')
    with pytest.raises(ConfigError, match=r"AIRFLOW_CONN_LAKE: .* no field 'endpoint_url'"):
        resolve_connection("lake", None)

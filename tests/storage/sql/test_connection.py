import polars as pl
import pytest

from imputeflow.errors import ConfigError
from tests.services.servers import HOST, find_free_port
from tests.storage.round_trip import write_table


@pytest.mark.parametrize(
    ("uri", "key"),
    [("sqlite:///shop.db?mode=ro", "mode"), (f"postgres://{HOST}:PORT/shop?iam=true", "iam")],
)
def test_database_rejects_unsupported_connection_extra(tmp_path, monkeypatch, uri, key):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", uri.replace("PORT", str(find_free_port())))
    with pytest.raises(ConfigError, match=f"extra.{key}, which imputeflow cannot apply"):
        write_table(pl.DataFrame({"x": [1]}), {"conn_id": "shop", "table": "t"})
    assert not list(tmp_path.iterdir())

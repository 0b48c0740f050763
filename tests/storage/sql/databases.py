"""Fixtures for an empty database on each supported server, with an independent client."""

import sqlite3
from contextlib import closing
from urllib.parse import unquote, urlsplit

import pytest

from imputeflow.storage.sql import reader

DATABASE_FIXTURES = [
    "sqlite",
    pytest.param("postgres", marks=pytest.mark.integration),
    pytest.param("mariadb", marks=pytest.mark.integration),
]


class DatabaseClient:
    """Runs SQL with the plain driver. A call commits, and returns the last statement's rows."""

    def __init__(self, name, url):
        self.name, self.url = name, url

    def __call__(self, *statements):
        with closing(self._connect()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None

    def locate(self, table=None, **settings):
        return {"url": f"${{{self.name.upper()}_URL}}", "table": table, **settings}

    def create_table(self, name, columns, rows=()):
        """Create the table `name` with the definitions `columns`, and insert `rows`."""
        literals = (("NULL" if value is None else repr(value) for value in row) for row in rows)
        values = ", ".join(f"({', '.join(row)})" for row in literals)
        inserts = [f"INSERT INTO {name} VALUES {values}"] if values else []
        self(f"CREATE TABLE {name} ({columns})", *inserts)

    def _connect(self):
        if self.name == "sqlite":
            return sqlite3.connect(self.url.removeprefix("sqlite:///"), isolation_level=None)
        if self.name == "postgres":
            import psycopg

            return psycopg.connect(self.url, autocommit=True)
        import pymysql

        url = urlsplit(self.url)
        return pymysql.connect(
            host=url.hostname,
            port=url.port,
            user=url.username,
            password=unquote(url.password),
            database=url.path[1:],
            autocommit=True,
        )


def _create_client(name, url, monkeypatch):
    monkeypatch.setenv(f"{name.upper()}_URL", url)
    return DatabaseClient(name, url)


@pytest.fixture
def sqlite(tmp_path, monkeypatch):
    return _create_client("sqlite", f"sqlite:///{tmp_path}/shop.db", monkeypatch)


@pytest.fixture
def postgres(postgres_url, monkeypatch):
    return _create_client("postgres", postgres_url, monkeypatch)


@pytest.fixture
def mariadb(mariadb_url, monkeypatch):
    return _create_client("mariadb", mariadb_url, monkeypatch)


@pytest.fixture(params=DATABASE_FIXTURES)
def database(request, monkeypatch):
    """Each of the `sqlite`, `postgres` and `mariadb` fixtures, read in small chunks."""
    monkeypatch.setattr(reader, "CELLS_PER_CHUNK", 16)
    return request.getfixturevalue(request.param)

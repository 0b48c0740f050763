"""The contract of readers and writers on SQLite, PostgreSQL and MariaDB, and their specifics."""

import json
import os
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote, urlsplit

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from imputeflow.config.connections import Connection
from imputeflow.config.locations import FileLocation, InputConfig, OutputConfig
from imputeflow.errors import ConfigError, DataError, NoInputError, TransientError
from imputeflow.storage.commit.transaction import OutputTransaction
from tests.services.servers import POSTGRES_PASSWORD, find_free_port
from tests.storage.round_trip import copy_table, open_table, read_table, write_table

SPECIAL_NAME = 'select"; DROP TABLE t; -- %s :x %(y)s ä'


def build_day_frame(day_number, *values):
    return pl.DataFrame(
        {"day": date(2024, 1, day_number), "x": pl.Series(values, dtype=pl.Float64)}
    )


def test_table_round_trips_values_and_special_names(database):
    frame = pl.DataFrame(
        {
            SPECIAL_NAME: ["", None, '\\.\n"a",\\N', "007"],
            "Big": [2**63 - 1, None, -(2**63), 0],
            "x": [0.1 + 0.2, None, 5e-324, 1e308 if database.name == "mariadb" else float("inf")],
            "ok": [True, None, False, True],
            "day": [date(2024, 2, 29), None, date(1, 1, 1), date(9999, 12, 31)],
            "at": [datetime(2024, 1, 1, 1, 2, 3, 456789), None, datetime(2024, 1, 1), None],
            "utc": [datetime(2024, 1, 1, tzinfo=UTC), None, None, None],
            "returning": [1, 2, 3, 4],
            "lateral": [1, 2, 3, 4],
            "raw": [b"\0\xff", None, b"", b"a"],
        }
    )
    table = '"' + SPECIAL_NAME.replace('"', '""') + '"'
    for _ in range(2):
        write_table(frame, database.locate(table, replace=True))
    if database.name == "mariadb":  # It has no type with a time zone.
        frame = frame.with_columns(pl.col("utc").dt.replace_time_zone(None))
    assert_frame_equal(read_table(database.locate(table)), frame)
    write_table(frame, database.locate(table, merge=["returning"]))
    write_table(frame.head(1), database.locate(table, replace=[SPECIAL_NAME]))
    assert read_table(database.locate(table)).height == 4


@pytest.mark.integration
def test_postgres_preserves_every_type(postgres):
    postgres("""
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE a (
            id int PRIMARY KEY, small smallint, r real, price numeric(8,2), free numeric,
            huge numeric, code varchar(5), pad char(3), m mood, u uuid, doc jsonb, tags int[],
            span interval, until date, at timestamptz(3), ip inet, clock time, nothing float8);
        INSERT INTO a VALUES
            (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
             NULL, NULL, NULL, NULL),
            (1, 1, 0.1, 1.5, 1.2345, 1e50, '007', 'a', 'sad', gen_random_uuid(), '{"a": [1]}',
             '{1,NULL}', '1 mon 2 days', 'infinity', '2024-01-01 10:00:00.123+02', '10.0.0.1',
             '10:00', NULL)""")
    copy_table(
        postgres.locate("a"),
        postgres.locate("b"),
        {"price": Decimal("2.25"), "m": "glad", "small": 3},
    )
    types = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = '{}'::regclass AND attnum > 0"""
    assert postgres(types.format("b")) == postgres(types.format("a"))
    assert postgres("SELECT b::text FROM b WHERE id = 1") == postgres(
        "SELECT a::text FROM a WHERE id = 1"
    )
    assert postgres("SELECT small, price, m FROM b WHERE id = 2") == [(3, Decimal("2.25"), "glad")]
    with open_table(postgres.locate("a")) as source:
        assert source.read_all().frame["id"].to_list() == [1, 2]
        assert set(source.non_data_columns) == {
            "huge",
            "u",
            "doc",
            "tags",
            "span",
            "until",
            "ip",
            "clock",
        }
        assert source.schema["at"] == pl.Datetime("us", "UTC")
        assert source.schema["nothing"] == pl.Float64


@pytest.mark.integration
def test_postgres_accepts_file_types(postgres):
    row = ([1, None], {"a": "x"}, timedelta(days=1, microseconds=5), time(1, 2), Decimal("1.50"))
    write_table(pl.DataFrame([row, (None,) * 5], orient="row"), postgres.locate("t"))
    assert postgres("SELECT * FROM t") == [row, (None,) * 5]
    with pytest.raises(DataError, match="nanoseconds"):
        write_table(pl.Series("at", [1]).cast(pl.Datetime("ns")).to_frame(), postgres.locate("u"))
    with pytest.raises(DataError, match="63 bytes"):
        write_table(pl.DataFrame({"x" * 64: [1]}), postgres.locate("u"))


def test_sqlite_preserves_declarations_and_reads_mixed_values(sqlite):
    sqlite("CREATE TABLE a (n INT, price DECIMAL(8,2), ok BOOLEAN, day DATE, code VARCHAR(5))")
    sqlite("""INSERT INTO a VALUES (1, 2, 1, '2024-01-31', 'NA'), ('', 3, 0, NULL, '007'),
        ('NA', NULL, NULL, '2024-02-01', NULL)""")
    assert read_table(sqlite.locate("a")).rows() == [
        (1, 2.0, True, date(2024, 1, 31), "NA"),
        (None, 3.0, False, None, "007"),
        (None, None, None, date(2024, 2, 1), None),
    ]
    copy_table(
        sqlite.locate("a"), sqlite.locate("b"), {"n": 5, "price": 2.5, "day": date(2024, 3, 1)}
    )
    assert sqlite("PRAGMA table_info(b)") == sqlite("PRAGMA table_info(a)")
    assert sqlite("SELECT n, price, day FROM b") == [
        (1, 2, "2024-01-31"),
        (5, 3, "2024-03-01"),
        (5, 2.5, "2024-02-01"),
    ]


@pytest.mark.integration
def test_mariadb_preserves_every_type(mariadb):
    mariadb(
        """CREATE TABLE a (
            id int PRIMARY KEY, big bigint unsigned, ok boolean, f float, price decimal(8,2),
            huge decimal(60,2), version varchar(5), day_text varchar(10), m enum('sad', '5%'),
            tags set('a', 'b'), doc json, span time(3), at datetime(1), stamp timestamp NULL,
            y year, bits bit(3), raw blob, nothing double)""",
        """INSERT INTO a VALUES (1, 18446744073709551615, true, 1.2345678, 1.5, 1e50, '1.10',
            '2024-1-2', '5%', 'a,b', '{"a":  1}', '-100:00:00.5', '2024-01-01 23:59:59.7',
            '2024-01-01 10:00', 2024, b'101', x'00ff', NULL)""",
        "INSERT INTO a (id) VALUES (2)",
    )
    copy_table(mariadb.locate("a"), mariadb.locate("b"), {"price": Decimal("2.25"), "m": "sad"})
    assert [row[:2] for row in mariadb("DESCRIBE b")] == [row[:2] for row in mariadb("DESCRIBE a")]
    query = "SELECT *, f + 0e0 FROM {} WHERE id = 1"
    assert mariadb(query.format("b")) == mariadb(query.format("a"))
    assert mariadb("SELECT price, m FROM b WHERE id = 2") == [(Decimal("2.25"), "sad")]
    copy_table(mariadb.locate(query="SELECT version, at FROM a WHERE id = 1"), mariadb.locate("c"))
    assert mariadb("SELECT * FROM c") == [("1.10", datetime(2024, 1, 1, 23, 59, 59, 700_000))]


@pytest.mark.integration
def test_mariadb_stores_zero_keys_long_text_and_instants(mariadb, monkeypatch):
    mariadb.create_table("t", "id int AUTO_INCREMENT PRIMARY KEY, at timestamp NULL")
    monkeypatch.setenv("MARIADB_URL", mariadb.url + "?init_command=SET time_zone = '%2B02:00'")
    instant = datetime(2024, 1, 1, tzinfo=UTC)
    write_table(pl.DataFrame({"id": [0], "at": [instant]}), mariadb.locate("t"))
    assert mariadb("SELECT id, unix_timestamp(at) FROM t") == [(0, instant.timestamp())]
    write_table(pl.DataFrame({"text": ["\N{GRINNING FACE}" * 20_000]}), mariadb.locate("u"))
    assert mariadb("SELECT * FROM u") == [("\N{GRINNING FACE}" * 20_000,)]
    with pytest.raises(DataError, match="infinite"):
        write_table(pl.DataFrame({"x": [float("inf")]}), mariadb.locate("v"))


def test_query_parameters_are_bound(database):
    write_table(
        pl.DataFrame({"who": ["ann", "' OR '1'='1"], "day": date(2024, 1, 1)}), database.locate("t")
    )
    query = "SELECT who FROM t WHERE who = :who AND day = :day AND who LIKE '%' ;"
    for day_value in ("2024-01-01", date(2024, 1, 1)):
        params = {"who": "' OR '1'='1", "day": day_value, "unused": 1}
        assert read_table(database.locate(query=query, params=params)).rows() == [("' OR '1'='1",)]
    with pytest.raises(ConfigError, match=":who, which has no value"):
        read_table(database.locate(query=query))


@pytest.mark.integration
def test_postgres_query_allows_cast_after_parameter(postgres):
    query = postgres.locate(query="SELECT :day::date + 1 AS next", params={"day": "2024-01-01"})
    assert read_table(query).item() == date(2024, 1, 2)


def test_query_cannot_write(database):
    write_table(build_day_frame(1, 1.0), database.locate("t"))
    for query in ("DELETE FROM t RETURNING *", "SELECT 1; COMMIT; DELETE FROM t", "DROP TABLE t"):
        with pytest.raises(ConfigError):
            read_table(database.locate(query=query))
    assert database("SELECT count(*) FROM t") == [(1,)]


def test_write_requires_replace_for_nonempty_table(database):
    write_table(build_day_frame(1, 1.0), database.locate("t"))
    with pytest.raises(ConfigError, match="already has rows"):
        OutputTransaction().validate_target(OutputConfig(**database.locate("t")))
    with pytest.raises(ConfigError, match="replace: true"):
        write_table(build_day_frame(2, 2.0), database.locate("t"))
    assert database("SELECT x FROM t") == [(1.0,)]


@pytest.mark.parametrize(
    "rule",
    [{"replace": ["day"]}, {"replace_where": "day = :day -- one", "params": {"day": "2024-01-02"}}],
)
def test_replace_is_idempotent_for_one_day(database, rule):
    write_table(build_day_frame(1, 1.0, 1.5), database.locate("t"))
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda _: write_table(
                    build_day_frame(2, 2.0, 2.5, 2.75), database.locate("t", **rule)
                ),
                range(3),
            )
        )
    assert database("SELECT count(*) FROM t") == [(5,)]
    write_table(build_day_frame(2, 3.0), database.locate("t", **rule, max_row_loss=1))
    assert database("SELECT x FROM t ORDER BY x") == [(1.0,), (1.5,), (3.0,)]


def test_concurrent_first_writes_create_table_once(database):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda n: write_table(build_day_frame(n, n), database.locate("t", replace=["day"])),
                range(1, 5),
            )
        )
    assert database("SELECT x FROM t ORDER BY x") == [(1,), (2,), (3,), (4,)]


def test_replace_rejects_rows_that_a_rerun_would_duplicate(database):
    write_table(build_day_frame(1, 1.0), database.locate("t"))
    with pytest.raises(DataError, match="1 of the 2 rows"):
        write_table(
            pl.concat([build_day_frame(1, 5), build_day_frame(2, 6)]),
            database.locate("t", replace_where="day = '2024-01-01'"),
        )
    with pytest.raises(DataError, match="'x' has nulls"):
        write_table(build_day_frame(1, None), database.locate("t", replace=["x"]))
    assert database("SELECT x FROM t") == [(1.0,)]


def test_commit_rolls_back_all_outputs_on_constraint_violation(database, tmp_path):
    database("CREATE TABLE z (day date, x float CHECK (x < 10))")
    database("INSERT INTO z VALUES ('2024-01-01', 1)")
    with OutputTransaction() as transaction:
        staged = [transaction.stage_file(FileLocation(path=tmp_path / "report.json"), b"{}")]
        for name in ("a", "z"):
            with transaction.stage_table(
                OutputConfig(**database.locate(name, replace=True))
            ) as sink:
                sink.write_batch(build_day_frame(1, 2, 3, 99))
            staged.append(sink.staged_output)
        with pytest.raises(DataError, match="Nothing was changed"):
            transaction.commit(staged)
    assert database("SELECT x FROM z") == [(1.0,)]
    assert not (tmp_path / "report.json").exists()
    with pytest.raises(ConfigError, match="There is no table a"):
        read_table(database.locate("a"))


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_kill_before_commit_keeps_old_rows(database):
    write_table(build_day_frame(1, 1.0), database.locate("t"))
    target = database.locate("t", replace=True, reset_columns=["day"])
    code = f"""
import os, polars as pl
from imputeflow.storage.sql import writer
from tests.storage.round_trip import write_table
write_rows = writer.write_rows
writer.write_rows = lambda *args: (write_rows(*args), os.kill(os.getpid(), 9))
write_table(pl.DataFrame({{"x": range(50_000)}}), {target})"""
    assert subprocess.call([sys.executable, "-c", code], cwd=Path(__file__).parents[3]) == -9
    assert read_table(database.locate("t"))["x"].to_list() == [1.0]


def test_write_keeps_existing_table_definition(database):
    database(
        "CREATE TABLE t (n int, twice int GENERATED ALWAYS AS (n * 2) STORED, o int DEFAULT 7)"
    )
    write_table(pl.DataFrame({"N": [3.0], "twice": [0]}), database.locate("t"))
    assert database("SELECT * FROM t") == [(3, 6, 7)]
    with pytest.raises(DataError, match="has no column 'other'"):
        write_table(pl.DataFrame({"other": [1]}), database.locate("t", replace=True))


def test_snapshot_gives_all_tasks_the_same_rows(database, tmp_path):
    write_table(build_day_frame(1, 1.0, 2.0), database.locate("t"))
    work_directory = FileLocation(path=tmp_path / "work")
    first = read_table(database.locate("t"), work_directory=work_directory)
    database("DELETE FROM t")
    assert_frame_equal(read_table(database.locate("t"), work_directory=work_directory), first)
    with pytest.raises(NoInputError, match="no rows"):
        read_table(database.locate("t"))


def test_absent_sqlite_file_is_not_created(sqlite, tmp_path):
    with pytest.raises(NoInputError):
        read_table(sqlite.locate("t"))
    OutputTransaction().validate_target(OutputConfig(**sqlite.locate("t")))
    assert not list(tmp_path.iterdir())


@pytest.mark.integration
def test_credentials_come_from_connection_or_environment(postgres, monkeypatch):
    url = urlsplit(postgres.url)
    fields = {"conn_type": "postgres", "host": url.hostname, "port": url.port}
    fields |= {"schema": url.path[1:], "login": "tester", "password": POSTGRES_PASSWORD}
    table = {"conn_id": "shop", "table": "public.t"}
    write_table(build_day_frame(1, 1.0), table, {"shop": Connection(**fields)})
    for text in (postgres.url, json.dumps(fields)):
        monkeypatch.setenv("AIRFLOW_CONN_SHOP", text)
        assert read_table(table).height == 1
    for extra in ({"sslmode": "require"}, {"sqlalchemy_query": {"sslmode": "require"}}):
        monkeypatch.setenv("AIRFLOW_CONN_SHOP", json.dumps(fields | {"extra": extra}))
        with pytest.raises(ConfigError, match="SSL"):
            read_table(table)
    monkeypatch.setenv("SECRET", POSTGRES_PASSWORD)
    with_variable = postgres.url.replace(quote(POSTGRES_PASSWORD, safe=""), "${SECRET}")
    assert read_table({"url": with_variable, "table": "t"}).height == 1


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda url: url.replace("only", "wrong-only"), ConfigError),
        (lambda url: url + "_absent", ConfigError),
        (
            lambda url: url.replace(quote(POSTGRES_PASSWORD, safe=""), POSTGRES_PASSWORD),
            ConfigError,
        ),
        (lambda url: "nosuch" + url, ConfigError),
        (lambda url: url.replace("://", ":"), ConfigError),
        (lambda url: url.replace(f":{urlsplit(url).port}", f":{find_free_port()}"), TransientError),
    ],
)
@pytest.mark.parametrize("server", ["postgres", "mariadb"])
@pytest.mark.integration
def test_login_errors_are_classified_and_redacted(request, monkeypatch, server, change, error):
    database = request.getfixturevalue(server)
    monkeypatch.setenv(f"{server.upper()}_URL", change(database.url))
    for operation in (read_table, lambda table: write_table(build_day_frame(1, 1.0), table)):
        with pytest.raises(error) as raised:
            operation(database.locate("t"))
        formatted = "".join(traceback.format_exception(raised.value))
        assert not any(
            fragment in formatted for fragment in ("only/for", "only%2F", "tests:9", "tests%3A")
        )


@pytest.mark.integration
def test_lost_connection_is_transient(postgres):
    with pytest.raises(TransientError):
        read_table(
            postgres.locate(query="SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(1)")
        )


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "postgresql://ann:hunter2@db/shop", "table": "t"},
        {"url": "postgresql://db/shop?password=hunter2", "table": "t"},
        {"path": "postgresql://ann:hunter2@db/shop"},
        {"path": "s3://key:hunter2@bucket/t.csv"},
        {"url": ["postgresql://ann:hunter2@db/shop"], "table": "t"},
    ],
)
def test_password_in_config_is_rejected_and_redacted(settings):
    with pytest.raises(ConfigError) as raised:
        InputConfig(**settings)
    assert "hunter2" not in str(raised.value)


def test_missing_sqlalchemy_error_gives_install_command(sqlite, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    for name in [name for name in sys.modules if name.startswith("imputeflow.storage.sql")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ConfigError, match=r'pip install "\.\[sql\]"'):
        read_table(sqlite.locate("t"))


def test_missing_driver_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[postgres\]"'):
        read_table({"url": "postgresql://127.0.0.1/shop", "table": "t"})


@pytest.mark.integration
def test_commit_writes_every_table_if_url_names_another_driver(postgres, monkeypatch):
    monkeypatch.setenv("POSTGRES_URL", postgres.url.replace("://", "+psycopg2://", 1))
    with OutputTransaction() as transaction:
        staged_outputs = []
        for name in ("a", "b"):
            with transaction.stage_table(OutputConfig(**postgres.locate(name))) as sink:
                sink.write_batch(build_day_frame(1, 2.0))
            staged_outputs.append(sink.staged_output)
        transaction.commit(staged_outputs)
    assert postgres("SELECT a.x, b.x FROM a, b") == [(2.0, 2.0)]

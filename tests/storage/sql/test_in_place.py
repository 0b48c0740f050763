"""Jobs that fill a database table in place."""

from decimal import Decimal

import polars as pl
import pytest

from imputeflow.errors import ConfigError, DataError
from imputeflow.jobs import stages
from tests.services.servers import HOST, POSTGRES_PASSWORD

COLUMNS = "id int PRIMARY KEY, x double precision, y double precision"
ROWS = [(1, 1.0, 10.0), (2, None, None), (3, 3.0, 30.0), (4, None, 20.0)]
FILLED_ROWS = [(1, 1.0, 10.0), (2, 2.0, 20.0), (3, 3.0, 30.0), (4, 2.0, 20.0)]


def build_settings(database, query=None, **output_settings):
    return {
        "input": database.locate(query=query) if query else database.locate("t"),
        "output": database.locate("t", overwrite_input=True, **output_settings),
        "strategy": "mean",
    }


def get_counts(report):
    changes = next(entry for entry in report.table_changes if entry.table.startswith("table t "))
    return changes.inserted, changes.updated, changes.deleted, changes.skipped_fills


@pytest.mark.parametrize("mode", [{}, {"replace": True}])
def test_fill_in_place_updates_only_filled_rows(database, job, mode):
    database.create_table("t", COLUMNS, ROWS)
    foreign_key = "FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE"
    database.create_table("orders", f"id int, {foreign_key}", [(1,), (2,)])
    database.create_table("audit", "id int")
    action = "BEGIN INSERT INTO audit VALUES (NEW.id); END"
    if database.name == "postgres":
        body = action.replace("END", "RETURN NEW; END")
        database(f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
        action = "EXECUTE FUNCTION f()"
    for event in ("INSERT", "UPDATE"):
        database(f"CREATE TRIGGER on_{event} AFTER {event} ON t FOR EACH ROW {action}")
    job.run_in_process(**build_settings(database, **mode))
    assert database("SELECT * FROM t ORDER BY id") == FILLED_ROWS
    assert database("SELECT * FROM audit ORDER BY id") == [(2,), (4,)]
    assert database("SELECT count(*) FROM orders") == [(2,)]
    assert get_counts(job.read_report()) == (0, 2, 0, 0)
    assert "Inserted 0 rows, updated 2 and deleted 0" in (job / "report/report.md").read_text()


def test_fill_in_place_keeps_changes_of_other_clients(database, job):
    database.create_table("t", COLUMNS, ROWS)
    job.write_config(**build_settings(database, replace=True))
    handle = stages.fit(job.create_run(), stages.validate(job.create_run()))
    (task_handle,) = stages.partitions(job.create_run(), handle, 1)
    fill_handle = stages.fill(job.create_run(), task_handle)
    database(
        "INSERT INTO t VALUES (5, NULL, 50)",
        "UPDATE t SET x = 7 WHERE id <= 2",
        "DELETE FROM t WHERE id = 4",
    )
    report = stages.publish(job.create_run(), [fill_handle]).report
    expected_rows = [(1, 7.0, 10.0), (2, 7.0, 20.0), (3, 3.0, 30.0), (5, None, 50.0)]
    assert database("SELECT * FROM t ORDER BY id") == expected_rows
    assert get_counts(report) == (0, 1, 0, 2)


def test_fill_in_place_keeps_rows_and_columns_outside_the_query(database, job):
    database.create_table("t", COLUMNS, ROWS)
    job.run_in_process(**build_settings(database, "SELECT id, x FROM t WHERE id < 4", replace=True))
    assert database("SELECT * FROM t ORDER BY id") == [ROWS[0], (2, 2.0, None), *ROWS[2:]]


def test_fill_in_place_identifies_rows_by_all_values_without_a_key(database, job):
    rows = [("a", None, 1.5), ("A", 1.0, None), ("a", None, 1.5), (None, 3.0, 4.5), ("b", 2.0, 2.5)]
    database.create_table("t", "name text, x double precision, y numeric(8,2)", rows)
    with pytest.raises(ConfigError, match="does not identify the rows"):
        job.run_in_process(**build_settings(database, "SELECT x FROM t"))
    job.run_in_process(**build_settings(database), ignore=["name"])
    assert set(database("SELECT name, x, y, count(*) FROM t GROUP BY name, x, y")) == {
        ("a", 2.0, 1.5, 2),
        ("A", 1.0, 2.5, 1),
        (None, 3.0, 4.5, 1),
        ("b", 2.0, 2.5, 1),
    }


def test_fill_in_place_replaces_missing_value_markers(database, job):
    marker = {"sqlite": "NA", "postgres": "NaN", "mariadb": -999}[database.name]
    rows = [(1, 1, 1, "a"), (2, -999, marker, ""), (3, marker, -999, "a"), (4, 3, 3, "a")]
    database.create_table("t", "id int, x double precision, y numeric(8,2), name text", rows)
    job.run_in_process(**build_settings(database), missing=[-999, ""])
    expected_rows = [(2.0, Decimal(2), "a")] * 2
    assert database("SELECT x, y, name FROM t WHERE id IN (2, 3)") == expected_rows


def test_fill_in_place_rejects_input_that_differs_from_the_table(database, job):
    database.create_table("t", COLUMNS, ROWS)
    database.create_table("other", COLUMNS, [(9, 2.0, 2.0)])
    for query, message in [
        ("SELECT id, x * 100 AS x FROM t", "Most values of 'x' differ"),
        ("SELECT id + 3 AS id, x FROM t", "3 of the 4 input rows are not in"),
        ("SELECT * FROM t UNION SELECT * FROM other", "1 of the 5 input rows are not in"),
        ("SELECT id, x AS z FROM t", "has no column 'z'"),
    ]:
        with pytest.raises(DataError, match=message):
            job.run_in_process(**build_settings(database, query))
    assert database("SELECT * FROM t ORDER BY id") == ROWS


def test_fill_in_place_keeps_logs_and_indicators_on_rerun(database, job):
    database.create_table("t", COLUMNS, ROWS)
    settings = build_settings(database) | {"indicators": ["x"], "key": ["id"]}
    settings |= {"cells": database.locate("log", replace=True), "columns": {"y": {"fill": False}}}
    with pytest.raises(DataError, match=r"'x_imputed'\. Add it as BOOLEAN"):
        job.run_in_process(**settings)
    database("ALTER TABLE t ADD x_imputed BOOLEAN NOT NULL DEFAULT FALSE")
    job.run_in_process(**settings)
    first_log = set(database("SELECT * FROM log"))
    assert get_counts(job.run_in_process(**settings).report) == (0, 0, 0, 0)
    assert sorted(database("SELECT * FROM log"), key=str) == sorted(first_log, key=str)
    database("INSERT INTO t (id, y) VALUES (5, 1)")
    job.run_in_process(**settings)
    filled_ids = [(2,), (4,), (5,)]
    assert database("SELECT id FROM log WHERE method = 'mean' ORDER BY id") == filled_ids
    assert database("SELECT id FROM t WHERE x_imputed ORDER BY id") == filled_ids


def test_fill_in_place_deletes_dropped_rows_only_with_replace(database, job):
    database.create_table("t", COLUMNS, ROWS)
    settings = {"drop": {"if_missing": ["y"]}, "dropped": "dropped.csv"}
    with pytest.raises(ConfigError, match="`drop` would delete 1 of the rows"):
        job.run_in_process(**build_settings(database), **settings)
    for expected_counts in [(0, 1, 1, 0), (0, 0, 0, 0)]:
        result = job.run_in_process(**build_settings(database, replace=True), **settings)
        assert get_counts(result.report) == expected_counts
        assert pl.read_csv(job / "dropped.csv")["id"].to_list() == [2]
    assert database("SELECT * FROM t ORDER BY id") == [FILLED_ROWS[0], *FILLED_ROWS[2:]]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_fill_in_place_fills_each_type_and_keeps_observed_values(database, job, key):
    values_by_type = {
        "smallint": (1, 2, 4),
        "float4": (0.1, 1.2345678, 3),
        "numeric(8,2)": (1.5, 2.25, 3),
        "boolean": (True, False, True),
        "date": ("2024-01-01", "2024-01-02", "2024-02-02"),
        "timestamp(0)": ("2024-01-01 10:00:01", "2024-01-02 00:00:00", "2024-02-02 00:00:07"),
        "char(3)": ("a", "b", "a"),
        "text": ("x:y%s", "x:y%s", "z"),
    }
    if database.name == "postgres":
        database("CREATE TYPE mood AS ENUM ('a', 'b')")
        values_by_type |= {"mood": "aba", "timestamptz": values_by_type["timestamp(0)"]}
    elif database.name == "mariadb":
        values_by_type |= {"enum('a', 'b')": "aba", "time": ("1:00", "2:00", "99:00")}
    quote = "`" if database.name == "mariadb" else '"'
    columns = [
        f"{quote}:C {index}%{quote} {sql_type} NULL"
        for index, sql_type in enumerate(values_by_type)
    ]
    rows = [
        *zip((1, 2, 3), "123", *values_by_type.values(), strict=True),
        (4, "4", *[None] * len(columns)),
    ]
    database.create_table("t", ", ".join([f"id int {key}", "doc json", *columns]), rows)
    old_rows = database("SELECT * FROM t ORDER BY id")
    settings = {f":C {index}%": {"fill": True} for index in range(len(columns))}
    job.run_in_process(**build_settings(database), columns=settings)
    *observed_rows, filled_row = database("SELECT * FROM t ORDER BY id")
    assert observed_rows == old_rows[:3]
    assert None not in filled_row


@pytest.mark.integration
@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_fill_in_place_needs_no_right_to_insert_or_delete(request, job, monkeypatch, server):
    database = request.getfixturevalue(server)
    database.create_table("t", COLUMNS, ROWS)
    database("CREATE VIEW v AS SELECT * FROM t")
    if server == "postgres":
        database(f"CREATE USER filler PASSWORD '{POSTGRES_PASSWORD}'")
        database("GRANT SELECT, UPDATE (x, y) ON t, v TO filler")
    else:
        rights = "SELECT, UPDATE, CREATE TEMPORARY TABLES"
        database(f"GRANT {rights} ON * TO filler@'{HOST}' IDENTIFIED BY '{POSTGRES_PASSWORD}'")
    monkeypatch.setenv(f"{server.upper()}_URL", database.url.replace("tester", "filler"))
    job.run_in_process(**build_settings(database) | {"input": database.locate("v")})
    assert database("SELECT * FROM t ORDER BY id") == FILLED_ROWS

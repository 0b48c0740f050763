"""What `merge`, `replace` and `replace_where` change, and what they refuse."""

import polars as pl
import pytest
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

from imputeflow.errors import ConfigError, DataError
from imputeflow.storage.write_context import RowCounts
from tests.storage.round_trip import read_table, write_table

CUSTOMER_COLUMNS = "id int PRIMARY KEY, x double precision, name varchar(9) DEFAULT 'new'"
CUSTOMERS = [(1, None, "ann"), (2, 2.0, "bob"), (3, 3.0, "cy")]


class UnsupportedDialect(SQLiteDialect_pysqlite):
    name = "unsupported"
    supports_statement_cache = True


@pytest.mark.parametrize("mode", ["merge", "replace"])
def test_write_rows_by_unique_key_keeps_other_columns(database, mode):
    database.create_table("t", CUSTOMER_COLUMNS, CUSTOMERS)
    database.create_table("orders", "id int, FOREIGN KEY (id) REFERENCES t (id)", [(1,), (2,)])
    frame = pl.DataFrame({"id": [1, 2, 4], "x": [1.5, 2.0, 4.0]})
    target = database.locate("t", **{mode: ["id"]})
    assert write_table(frame, target) == RowCounts(inserted=1, updated=1)
    assert write_table(frame, target) == RowCounts()
    assert database("SELECT * FROM t ORDER BY id") == [
        (1, 1.5, "ann"),
        *CUSTOMERS[1:],
        (4, 4.0, "new"),
    ]


def test_merge_creates_table_and_distinguishes_case(database):
    target = database.locate("t", merge=["code", "day"])
    frame = pl.DataFrame({"code": ["a", "A"], "day": 1, "label": ["x", None]})
    assert write_table(frame, target) == RowCounts(inserted=2)
    database("UPDATE t SET label = 'X'")
    assert write_table(frame, target) == RowCounts(updated=2)
    assert set(database("SELECT * FROM t")) == set(frame.rows())


@pytest.mark.integration
def test_merge_writes_identity_and_json_columns(postgres):
    postgres.create_table("t", "id int GENERATED ALWAYS AS IDENTITY, doc json")
    for document in ('{"a": 1}', '{"a": 2}'):
        write_table(
            pl.DataFrame({"id": [7], "doc": [document]}), postgres.locate("t", merge=["id"])
        )
    assert postgres("SELECT * FROM t") == [(7, {"a": 2})]


def test_merge_rejects_keys_that_identify_no_row(database):
    rows = [(1, 1), (2, 2), (2, 3)]
    database.create_table("t", "id int, x int", rows)
    for ids, message in [([1, 1], "of the input"), ([1, 2], "of table t"), ([1, None], "nulls")]:
        with pytest.raises(DataError, match=message):
            write_table(pl.DataFrame({"id": ids, "x": 9}), database.locate("t", merge=["id"]))
    with pytest.raises(ConfigError, match="Did you mean 'id'"):
        write_table(pl.DataFrame({"id": [1]}), database.locate("t", merge=["idd"]))
    assert database("SELECT * FROM t ORDER BY x") == rows


@pytest.mark.parametrize(
    "mode", [{"replace": True}, {"replace": ["day"]}, {"replace_where": "day=1"}]
)
def test_replace_erases_only_listed_columns(database, mode):
    rows = [(1, 1, "a"), (1, 2, None)]
    database.create_table("t", "day int, x int, note varchar(9)", rows)
    frame = pl.DataFrame({"day": 1, "x": [5, 6]})
    with pytest.raises(DataError, match="would erase its column 'note'"):
        write_table(frame, database.locate("t", **mode))
    assert database("SELECT * FROM t ORDER BY x") == rows
    counts = write_table(frame, database.locate("t", **mode, reset_columns=["note"]))
    assert counts == write_table(frame, database.locate("t", **mode)) == RowCounts(2, 0, 2)


@pytest.mark.parametrize(
    "mode", [{"replace": True}, {"replace": ["day"]}, {"replace_where": "day=1"}]
)
def test_replace_rejects_loss_of_most_rows(database, mode):
    database.create_table("t", "day int, x int", [(1, x) for x in range(100)])
    late_rows = pl.DataFrame({"day": 1, "x": range(10)})
    with pytest.raises(DataError, match="90 of the 100 replaced rows"):
        write_table(late_rows, database.locate("t", **mode))
    assert database("SELECT count(*) FROM t") == [(100,)]
    assert write_table(late_rows, database.locate("t", **mode, max_row_loss=0.9)) == (10, 0, 100, 0)


def test_replace_does_not_offset_loss_by_other_keys(database):
    database.create_table("t", "day text, x int", [("a", x) for x in range(10)])
    frame = pl.DataFrame({"day": ["a", *"b" * 20], "x": 0})
    with pytest.raises(DataError, match="9 of the 10 replaced rows"):
        write_table(frame, database.locate("t", replace=["day"]))


@pytest.mark.parametrize("mode", ["merge", "replace"])
def test_write_rows_keeps_old_rows_if_a_check_fails(database, mode):
    rows = [(1, 1), (2, 2), (3, 3)]
    database.create_table("t", "id int, x int CHECK (x < 10)", rows)
    frame = pl.DataFrame({"id": [1, 2, 3, 4], "x": [4, 5, 6, 4711]})
    with pytest.raises(DataError, match="Nothing was changed") as raised:
        write_table(frame, database.locate("t", **{mode: ["id"]}))
    assert "4711" not in raised.value.without_values.replace(database.url, "")
    assert database("SELECT * FROM t ORDER BY id") == rows


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_write_rows_rejects_cascades(database, action):
    database.create_table("t", "id int PRIMARY KEY, code int UNIQUE", [(1, 1)])
    foreign_key = f"FOREIGN KEY (code) REFERENCES t (code) ON DELETE {action} ON UPDATE {action}"
    database.create_table("orders", f"code int, {foreign_key}", [(1,)])
    for mode in ({"replace": True}, {"replace": ["id"]}, {"merge": ["id"]}):
        with pytest.raises(ConfigError, match="rows of orders"):
            write_table(pl.DataFrame({"id": [1], "code": [2]}), database.locate("t", **mode))
    write_table(pl.DataFrame({"id": [2], "code": [1]}), database.locate("t", merge=["code"]))
    assert database("SELECT t.id FROM orders JOIN t USING (code)") == [(2,)]


def test_replace_leaves_no_orphans(database):
    database.create_table("t", "id int PRIMARY KEY", [(1,)])
    database.create_table("orders", "id int, FOREIGN KEY (id) REFERENCES t (id)", [(1,)])
    with pytest.raises(DataError, match=r"(?i)foreign key"):
        write_table(pl.DataFrame({"id": [2]}), database.locate("t", replace=True))
    assert database("SELECT * FROM t") == [(1,)]


@pytest.mark.integration
@pytest.mark.parametrize(
    "definitions",
    [
        """CREATE TABLE t (id int) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF t (PRIMARY KEY (id)) DEFAULT; INSERT INTO t VALUES (1);
        CREATE TABLE child (id int REFERENCES part ON DELETE CASCADE)""",
        "CREATE TABLE t (id int); CREATE TABLE child (extra int) INHERITS (t)",
        """CREATE TABLE base (id int PRIMARY KEY); CREATE VIEW t AS SELECT * FROM base;
        INSERT INTO t VALUES (1); CREATE TABLE child (id int REFERENCES base ON DELETE CASCADE)""",
    ],
    ids=["partition", "inheritance", "view"],
)
def test_replace_rejects_indirect_cascades(postgres, definitions):
    postgres(definitions, "INSERT INTO child (id) VALUES (1)")
    with pytest.raises(ConfigError, match="rows of child"):
        write_table(pl.DataFrame({"id": [1]}), postgres.locate("t", replace=True))
    assert postgres("SELECT id FROM child") == [(1,)]


def test_write_rows_overrides_on_conflict_replace(sqlite):
    rows = [(1, "a"), (2, "b")]
    sqlite.create_table("t", "id int, code text UNIQUE ON CONFLICT REPLACE", rows)
    for mode, row_id in [("merge", 2), ("merge", 3), ("replace", 3)]:
        with pytest.raises(DataError, match="UNIQUE"):
            write_table(
                pl.DataFrame({"id": row_id, "code": "a"}), sqlite.locate("t", **{mode: ["id"]})
            )
    assert sqlite("SELECT * FROM t") == rows


@pytest.mark.integration
def test_replace_rejects_engine_without_rollback(mariadb):
    mariadb("CREATE TABLE t (id int) ENGINE = MyISAM", "INSERT INTO t VALUES (1)")
    with pytest.raises(ConfigError, match="MyISAM"):
        write_table(pl.DataFrame({"id": [2]}), mariadb.locate("t", replace=True))


def test_write_rows_on_unsupported_dialect_only_creates(tmp_path):
    registry.register("unsupported", __name__, "UnsupportedDialect")
    table = {"url": f"unsupported:///{tmp_path}/shop.db", "table": "t"}
    frame = pl.DataFrame({"id": [1, 2], "version": ["1.10", "1.2"]})
    assert write_table(frame, table) == RowCounts(inserted=2)
    for mode in [{"replace": True}, {"replace": ["id"]}, {"replace_where": "1"}, {"merge": ["id"]}]:
        with pytest.raises(ConfigError, match="not in unsupported"):
            write_table(frame.head(1), table | mode)
    assert read_table(table).equals(frame)

"""Values that the type of a table's column would change."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest

from imputeflow.errors import DataError
from tests.storage.round_trip import write_table

SERVERS = ("postgres", "mariadb")
ALL_DATABASES = ("sqlite", *SERVERS)
FRACTIONAL_TIMESTAMP = datetime(2024, 1, 1, 23, 59, 59, 700_000)
# The databases, the SQL type, a value that it holds, and one that it would change.
CASES = [
    (SERVERS, "numeric(12,0)", Decimal("2.00"), Decimal("1.50")),
    (SERVERS, "numeric(12,2)", 0.1, 0.125),
    (SERVERS, "float4", 0.1, 0.123456789),
    (SERVERS, "date", datetime(2024, 1, 1), FRACTIONAL_TIMESTAMP),
    (SERVERS, "date", "2024-01-01", "2024-01-01 10:00"),
    (SERVERS, "time(0)", time(1, 2, 3), time(1, 2, 3, 500_000)),
    (SERVERS, "varchar(3)", "ab ", "abc  "),
    (ALL_DATABASES, "double precision", 2**53, 2**53 + 1),
    (ALL_DATABASES, "int", "7", "007"),
    (
        ["postgres"],
        "timestamp(0)",
        datetime(2024, 1, 1, tzinfo=UTC),
        FRACTIONAL_TIMESTAMP.replace(tzinfo=UTC),
    ),
    (["postgres"], "timestamptz(0)", datetime(2024, 1, 1), FRACTIONAL_TIMESTAMP),
    (["postgres"], "money", 1.5, 1.505),
    (["mariadb"], "datetime", datetime(2024, 1, 1), FRACTIONAL_TIMESTAMP),
    (["mariadb"], "int", 2.0, 1.5),
    (["mariadb"], "double(12,1)", 1.5, 1.55),
    (["mariadb"], "year", 2024, 24),
    (["mariadb"], "enum('a', 'b')", "a", "A"),
    (["sqlite"], "real", "1.1", "1.10"),
    (["sqlite"], "text", 0.5, 0.1 + 0.2),
]


def test_validate_values_are_preserved_rejects_only_changed_values(database):
    cases = [case[1:] for case in CASES if database.name in case[0]]
    for index, (sql_type, exact_value, changed_value) in enumerate(cases):
        database.create_table(f"t{index}", f"x {sql_type}")
        target = database.locate(f"t{index}")
        with pytest.raises(DataError, match=r"'x' of table .* would store") as raised:
            write_table(pl.DataFrame({"x": [exact_value, None, changed_value]}), target)
        assert "would store *** as ***." in raised.value.without_values
        assert write_table(pl.DataFrame({"x": [exact_value, None]}), target).inserted == 2


def test_validate_values_are_preserved_accepts_wider_types(database):
    timestamp = "datetime(6)" if database.name == "mariadb" else "timestamp"
    values_by_type = {
        "numeric(12,4)": pl.Series([0.1], dtype=pl.Float32),
        "text": [12],
        "varchar(30)": [date(2024, 1, 1)],
        "bigint": [Decimal("2.00")],
        "double precision": [Decimal("1.10")],
        timestamp: [date(2024, 1, 1)],
        "boolean": [True],
        "char(5)": ["a"],
        "json": [[1, 2]],
    }
    names = [f"c{index}" for index in range(len(values_by_type))]
    database.create_table("t", ", ".join(map("{} {}".format, names, values_by_type)))
    frame = pl.DataFrame(dict(zip(names, values_by_type.values(), strict=True)))
    assert write_table(frame, database.locate("t")).inserted == 1


@pytest.mark.integration
def test_validate_values_are_preserved_sees_through_domains(postgres):
    postgres("CREATE DOMAIN price AS numeric(8,1); CREATE TABLE t (x price)")
    with pytest.raises(DataError, match=r"would store 1\.25 as 1\.3"):
        write_table(pl.DataFrame({"x": [Decimal("1.25")]}), postgres.locate("t"))

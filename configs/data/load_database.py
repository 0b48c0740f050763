"""Load the weather CSV files into out/weather.db, the SQLite database of weather_table.yaml."""

import csv
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

DATA_DIRECTORY = Path(__file__).resolve().parent
DATABASE_PATH = DATA_DIRECTORY.parent / "out/weather.db"
CREATE_TABLE_SQL = """
create table readings (
    day text, origin text, time_hour text, temp real, dewp real, humid real, wind_dir integer,
    wind_speed real, precip real, pressure real, visib real
)
"""
INSERT_SQL = """
insert into readings values (
    :day, :origin, :time_hour, :temp, :dewp, :humid, :wind_dir,
    :wind_speed, :precip, :pressure, :visib
)
"""


def read_records() -> Iterator[dict[str, str | None]]:
    """Yield every CSV row, with None for empty fields and the file name as `day`."""
    for path in sorted(DATA_DIRECTORY.glob("weather/*.csv")):
        for row in csv.DictReader(path.read_text().splitlines()):
            yield {name: value or None for name, value in row.items()} | {"day": path.stem}


DATABASE_PATH.parent.mkdir(exist_ok=True)
with closing(sqlite3.connect(DATABASE_PATH)) as connection, connection:
    connection.execute("drop table if exists readings")
    connection.execute(CREATE_TABLE_SQL)
    connection.executemany(INSERT_SQL, read_records())
print(f"Wrote the table readings to {DATABASE_PATH}")

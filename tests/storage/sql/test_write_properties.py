"""A run changes nothing but what its config names, for any source, output and write mode.

Each case draws its rows, tables and settings from a generator that is seeded with the case.
"""

from collections import Counter
from itertools import product
from random import Random

import polars as pl
import pytest

from imputeflow.errors import ConfigError, DataError
from tests.storage.round_trip import read_table, write_table

pytestmark = pytest.mark.slow

FILL_VALUE = 77.25
SQL_TYPES = {"id": "bigint", "day": "bigint", "x": "double precision", "code": "varchar(9)"}
DTYPES = {"id": pl.Int64, "day": pl.Int64, "x": pl.Float64, "code": pl.String}
FILE_SOURCES = ["csv", "parquet", "jsonl"]
MODES = [
    {},
    {"replace": True},
    {"replace": ["id"]},
    {"replace": ["day"]},
    {"replace_where": "day < 2"},
    {"merge": ["id"]},
]


def draw_rows(rng, days=(0, 1, 2)):
    """Return rows with unique IDs, of which at least one lacks `x` and one has it."""
    ids = sorted(rng.sample(range(14), rng.randint(5, 12)))
    values = [0.1 + 0.2, None, *(rng.choice([None, rng.uniform(-9, 9)]) for _ in ids)]
    codes = ["1.10", "007", "a b", "A b", "x,y", None]
    return [
        {"id": row_id, "day": rng.choice(days), "x": x, "code": rng.choice(codes) if index else "z"}
        for index, (row_id, x) in enumerate(zip(ids, values, strict=False))
    ]


def create_table(database, name, rows, rng):
    key = rng.choice(["", ", PRIMARY KEY (id)"])
    columns = ", ".join(map(" ".join, SQL_TYPES.items())) + key
    database.create_table(name, columns, [row.values() for row in rows])


def fetch_rows(database, name):
    return [dict(zip(SQL_TYPES, row, strict=True)) for row in database(f"SELECT * FROM {name}")]


def count_rows(rows):
    return Counter(tuple(row.get(name) for name in SQL_TYPES) for row in rows)


def fill_row(row):
    return row | {"x": FILL_VALUE if row["x"] is None else row["x"]}


def create_source(kind, database, job, name, rows, rng):
    """Return the input's settings and rows. A database source reads the existing table `name`."""
    if kind == "table":
        return database.locate(name), rows
    names = rng.choice([list(SQL_TYPES), ["id", "day", "x"]])
    rows = [{key: row[key] for key in names} for row in rows[: rng.randint(2, len(rows))]]
    if kind in FILE_SOURCES:
        write_table(pl.DataFrame(rows, {key: DTYPES[key] for key in names}), job / f"{name}.{kind}")
        return f"{name}.{kind}", rows
    query = f"SELECT {', '.join(names)} FROM {name} WHERE id <= {rows[-1]['id']}"
    if kind == "query":
        return database.locate(query=query), rows
    database(f"CREATE VIEW {name}_view AS {query}")
    return database.locate(f"{name}_view"), rows


def run_job(job, rng, source, output, rows):
    """Return the report, or None if the run was refused."""
    run = rng.choice([job.run_in_process, job.run_in_process, job.run_as_tasks])
    try:
        return run(
            input=source,
            output=output,
            report=None,
            work_dir="work",
            ignore=[name for name in rows[0] if name != "x"],
            columns={"x": {"strategy": {"method": "constant", "value": FILL_VALUE}}},
            scoring={"enabled": False},
            engine={"batch_rows": rng.choice([3, 100])},
        ).report
    except (ConfigError, DataError):
        return None


def predict_rows(old_rows, new_rows, mode):
    """Return the table's rows after the write, or None if the write must be refused."""
    (setting, value), *_ = mode.items() or [(None, None)]
    key = value[0] if isinstance(value, list) else None
    new_keys = Counter(row.get(key) for row in new_rows)
    if setting == "replace_where":
        if any(row["day"] >= 2 for row in new_rows):
            return None
        covered_rows = [row for row in old_rows if row["day"] < 2]
    else:
        covered_rows = [row for row in old_rows if row.get(key) in new_keys]
    kept_rows = [row for row in old_rows if row not in covered_rows]
    if key == "id":
        old_by_id = {row["id"]: row for row in old_rows}
        return kept_rows + [old_by_id.get(row["id"], {}) | row for row in new_rows]
    lost_count = (Counter(row.get(key) for row in covered_rows) - new_keys).total()
    erases_code = "code" not in new_rows[0] and any(row["code"] for row in covered_rows)
    if (old_rows and not mode) or erases_code or lost_count > len(covered_rows) / 2:
        return None
    return kept_rows + new_rows


def test_run_job_changes_only_the_covered_rows_of_a_table(database, job):
    outcomes = Counter()
    for index, (kinds, mode) in enumerate(product([FILE_SOURCES, ["table", "query"]], MODES)):
        rng = Random(f"{database.name} {kinds} {mode}")
        kind = rng.choice(kinds)
        source_rows = draw_rows(rng, rng.choice([(0, 1), (0, 1), (1, 2)]))
        old_rows = draw_rows(rng) if mode or rng.random() < 0.5 else []
        create_table(database, f"s{index}", source_rows, rng)
        # Without a key, so that only the write mode decides whether the run succeeds.
        database.create_table(
            f"t{index}", ", ".join(map(" ".join, SQL_TYPES.items())), map(dict.values, old_rows)
        )
        source, rows = create_source(kind, database, job, f"s{index}", source_rows, rng)
        report = run_job(job, rng, source, database.locate(f"t{index}", **mode), rows)
        expected_rows = predict_rows(old_rows, list(map(fill_row, rows)), mode)
        actual_rows = fetch_rows(database, f"t{index}")
        case = (kind, mode)
        assert (report is None) == (expected_rows is None), case
        assert count_rows(actual_rows) == count_rows(expected_rows or old_rows), case
        assert count_rows(fetch_rows(database, f"s{index}")) == count_rows(source_rows), case
        if report:
            (changes,) = report.table_changes
            assert changes.inserted - changes.deleted == len(actual_rows) - len(old_rows), case
        outcomes[report is None] += 1
    assert outcomes[False] >= 5
    assert outcomes[True] >= 1


def test_run_job_changes_only_the_missing_cells_of_its_source_table(database, job):
    success_count = 0
    for index, (kinds, mode) in enumerate(product([["table"], ["query", "view"]], MODES)):
        rng = Random(f"{database.name} {kinds} {mode}")
        kind = rng.choice(kinds)
        old_rows, is_allowed = draw_rows(rng, (0, 1)), rng.random() < 0.8
        create_table(database, f"t{index}", old_rows, rng)
        source, rows = create_source(kind, database, job, f"t{index}", old_rows, rng)
        output = database.locate(f"t{index}", **mode, overwrite_input=is_allowed)
        report = run_job(job, rng, source, output, rows)
        filled_ids = {row["id"] for row in rows if row["x"] is None and report}
        expected_rows = [fill_row(row) if row["id"] in filled_ids else row for row in old_rows]
        assert count_rows(fetch_rows(database, f"t{index}")) == count_rows(expected_rows), kind
        if report:
            (changes,) = report.table_changes
            assert is_allowed
            assert (changes.inserted, changes.updated, changes.deleted) == (0, len(filled_ids), 0)
            success_count += 1
    assert success_count >= 6


@pytest.mark.parametrize("kind", [*FILE_SOURCES, "table", "query"])
def test_run_job_changes_only_its_output_file(sqlite, job, kind):
    def read_files():
        paths = [path for path in job.path.rglob("*") if path.is_file()]
        return {path: path.read_bytes() for path in paths if path != job.config_path}

    outputs = ["out.csv", "out.parquet", "out.jsonl", "out.xlsx", "out/", "in place"]
    for index, output_path in enumerate(outputs if kind in FILE_SOURCES else outputs[:-1]):
        rng = Random(f"{kind} {output_path}")
        source_rows = draw_rows(rng)
        create_table(sqlite, f"s{index}", source_rows, rng)
        source, rows = create_source(kind, sqlite, job, f"s{index}", source_rows, rng)
        is_in_place = output_path == "in place"
        output = {"path": source if is_in_place else output_path, "overwrite_input": is_in_place}
        target = job / output["path"]
        if not is_in_place and rng.random() < 0.5:
            write_table(pl.DataFrame(draw_rows(rng)), f"{job.path}/{output_path}")
        old_files = read_files()
        assert run_job(job, rng, source, output, rows), output_path
        changed_paths = {path for path, _ in old_files.items() ^ read_files().items()}
        assert all(path.is_relative_to(target) for path in changed_paths), output_path
        assert count_rows(read_table(target).to_dicts()) == count_rows(map(fill_row, rows))

"""Small blocks put a boundary at every position at which a large file could have one."""

import csv
import pickle
import random
from datetime import date, timedelta
from io import BytesIO, StringIO

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from imputeflow.config.file_options import WriteOptions
from imputeflow.errors import (
    DataError,
    ImputeflowError,
)
from imputeflow.storage.csv.writer import CsvWriter
from imputeflow.storage.diagnostics import ReaderDiagnostics
from imputeflow.storage.source_batch import ColumnHints
from tests.storage.csv.helpers import open_csv, read_csv

CATEGORIES = ["Köln", "a,b", "a;b", 'say "hi"', "two\nlines", "€ x", "plain"]


def list_seeds(seed_count, fast_count):
    """Return seeds as parameters, with all but the first `fast_count` marked slow."""
    slow_seeds = range(fast_count, seed_count)
    return [
        *range(fast_count),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in slow_seeds),
    ]


def generate_csv(rng):
    """Return a random frame, and its bytes from `csv.writer` in a random dialect and encoding."""
    generators = {
        "count": lambda: rng.randrange(-5, 5000),
        "size": lambda: rng.randrange(-999, 99_999) / 100,
        "day": lambda: date(2024, 1, 13) + timedelta(rng.randrange(300)),
        "category": lambda: rng.choice(CATEGORIES),
    }
    columns = {"code": [f"{index:04}" for index in range(60)]}
    for name, generate_value in generators.items():
        leading_null_count = rng.choice([0, 0, 40])
        columns[name] = [
            None if index < leading_null_count or rng.random() < 0.2 else generate_value()
            for index in range(60)
        ]
    separator = rng.choice(",;\t|")
    date_pattern = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"])
    decimal_separator = rng.choice(".,") if separator == ";" else "."
    na_value = rng.choice(["", "N/A", "?"])

    def format_value(value):
        if isinstance(value, date):
            return value.strftime(date_pattern)
        return na_value if value is None else str(value).replace(".", decimal_separator)

    buffer = StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    terminator = rng.choice(["\n", "\r\n"])
    writer = csv.writer(buffer, delimiter=separator, lineterminator=terminator, quoting=quoting)
    writer.writerow(columns)
    writer.writerows(map(format_value, row) for row in zip(*columns.values(), strict=True))
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    return pl.DataFrame(columns), buffer.getvalue().encode(encoding)


def write_batches(batches, transform=lambda frame: frame, is_first_part=True):
    stream = BytesIO()
    writer = CsvWriter(stream, "out", WriteOptions(), is_first_part)
    for batch in batches:
        writer.write(transform(batch.frame), batch)
    return stream.getvalue()


def fill_sizes(frame):
    return frame.with_columns(pl.col("size").fill_null(100 / 3))


@pytest.mark.parametrize("seed", list_seeds(25, fast_count=2))
def test_block_size_does_not_affect_values_diagnostics_or_output(set_block_bytes, seed):
    rng = random.Random(seed)
    expected_frame, content = generate_csv(rng)
    expected_diagnostics = ReaderDiagnostics()
    single_batch = open_csv(content, diagnostics=expected_diagnostics).read_all()
    assert_frame_equal(single_batch.frame, expected_frame)
    assert write_batches([single_batch]) == content
    expected_output = write_batches([single_batch], fill_sizes)

    set_block_bytes(2 * rng.randrange(60, 300))
    diagnostics = ReaderDiagnostics()
    reader = pickle.loads(pickle.dumps(open_csv(content, diagnostics=diagnostics)))
    assert diagnostics == expected_diagnostics
    batches = list(reader.iter_batches(25))
    assert [len(batch.frame) for batch in batches] == [25, 25, 10]
    assert_frame_equal(pl.concat(batch.frame for batch in batches), expected_frame)
    assert write_batches(batches, fill_sizes) == expected_output

    part_outputs = [
        write_batches(reader.iter_batches(25, index), fill_sizes, is_first_part=index == 0)
        for index in range(len(reader.part_row_counts))
    ]
    assert len(part_outputs) > 1
    assert b"".join(part_outputs) == expected_output


@pytest.mark.parametrize("seed", list_seeds(60, fast_count=10))
def test_reader_parses_corrupted_file_or_raises_error_with_file_name(set_block_bytes, seed):
    rng = random.Random(seed)
    content = bytearray(generate_csv(rng)[1][: rng.choice([60, 400, 1200])])
    for _ in range(rng.randrange(1, 6)):
        offset = rng.randrange(len(content))
        content[offset : offset + rng.randrange(3)] = bytes(
            rng.choices(b'",;\n\r \0\xff1x', k=rng.randrange(3))
        )
    set_block_bytes(rng.choice([200, 1 << 20]))
    try:
        reader = open_csv(bytes(content))
    except ImputeflowError as error:
        message = str(error)
    else:
        assert reader.read_all().frame.shape == (reader.row_count, len(reader.schema))
        return
    assert "data.csv" in message


@pytest.mark.parametrize(
    ("first_cell", "last_cell", "expected"),
    [
        ("1", "2.5", [1.0, 2.5]),
        ("1", "007", ["1", "007"]),
        ("1.234", "0,5", [1234.0, 0.5]),
        ("", "é", [None, "é"]),
        ("01/02/2024", "01/13/2024", [date(2024, 1, 2), date(2024, 1, 13)]),
    ],
)
def test_last_block_affects_type_of_first_block(set_block_bytes, first_cell, last_cell, expected):
    set_block_bytes(1 << 14)
    content = "x;y\n" + f"{first_cell};row\n" * 15_000 + f"{last_cell};row\n"
    assert read_csv(content.encode("cp1252")).frame["x"].gather([0, -1]).to_list() == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("soon,x\n", "csv:202: 'a' holds numbers, but also 'soon'"),
        ("1\n", "csv:202: line 1 has 2 fields, this one 1"),
        ("1,x,y\n", "csv:202: line 1 has 2 fields, this one 3"),
        ('1,"x\n', "csv:202: the quotes"),
    ],
)
def test_line_numbers_continue_across_blocks(set_block_bytes, line, message):
    set_block_bytes(100)
    content = "a,b\n" + '1,"two\nlines"\n' * 100 + line + "2,y\n" * 100
    with pytest.raises(DataError, match=message):
        open_csv(content, lambda names: {"a": ColumnHints(logical_type="integer")})


@pytest.mark.parametrize("block_bytes", [37, 64, 101])
def test_aligned_fields_are_split_across_blocks(set_block_bytes, block_bytes):
    set_block_bytes(block_bytes)
    rows = [(index, index**3, f"a  {index}") for index in range(50)]
    content = "  x  y  z\r\n" + "".join(f'{x:5} {y:8}\t"{z}"  \r\n' for x, y, z in rows)
    assert read_csv(content).frame.rows() == rows

"""`where`, `missing` and `drop`."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imputeflow as imf

EMPLOYED = {"salary": {"where": "employed = 'yes'"}}


def to_list(column):
    return [None if pd.isna(cell) else cell for cell in column.to_list()]


def test_where_excludes_rows_from_training(make_frame):
    frame = make_frame(employed=["yes", "no", "no", "yes"], salary=[50.0, 0.0, 0.0, None])
    assert to_list(imf.impute(frame, "mean", columns=EMPLOYED)["salary"]) == [50, 0, 0, 50]


def test_where_is_resolved_by_fills_if_operands_are_missing(make_frame):
    frame = make_frame(
        age=[40, 41, 8, 9, 42, 7],
        employed=["yes", "yes", "no", "no", None, None],
        salary=[50.0, 50.0, None, None, None, None],
        bonus=[5.0, 5.0, None, None, None, None],
    )
    columns = {"bonus": {"where": "salary > 0"}} | EMPLOYED
    result = imf.Imputer(imf.KNN(k=1), columns=columns).run(frame)
    assert to_list(result.frame["salary"]) == [50, 50, None, None, 50, None]
    assert to_list(result.frame["bonus"]) == [5, 5, None, None, 5, None]
    assert result.report.column("salary").not_applicable == 3
    assert "undecided" in " ".join(result.report.column("bonus").reasons)


def test_where_null_test_refers_to_input(make_frame):
    frame = make_frame(left_at=[1.0, 2.0, None], delay=[4.0, None, None])
    filled = imf.impute(frame, "mean", columns={"delay": {"where": "left_at IS NOT NULL"}})
    assert to_list(filled["delay"]) == [4, 4, None]


def test_where_evaluates_on_all_null_batch_column(make_frame):
    imputer = imf.Imputer("mode", columns=EMPLOYED).fit(make_frame(employed=["yes"], salary=[5.0]))
    assert to_list(imputer.transform(make_frame(employed=[np.nan], salary=[np.nan]))["salary"]) == [
        5
    ]


def test_where_compares_dates(make_frame):
    frame = make_frame(day=[date(2025, 1, d) for d in (1, 2, 3)], y=[None, None, 3.0])
    filled = imf.impute(frame, "mean", columns={"y": {"where": "day >= DATE '2025-01-02'"}})
    assert to_list(filled["y"]) == [None, 3, 3]


def test_where_reads_dates_in_column_time_zone():
    times = pd.to_datetime(["2026-01-30 20:00", "2026-01-31 05:00", "2026-02-01 00:00"])
    for zone in ("Asia/Tokyo", "America/New_York"):
        frame = pd.DataFrame({"t": times.tz_localize(zone), "y": [None, None, 3.0]})
        filled = imf.impute(frame, "mean", columns={"y": {"where": "t >= DATE '2026-01-31'"}})
        assert to_list(filled["y"]) == [None, 3, 3]


@pytest.mark.parametrize(
    "where",
    [
        "p IN ('a', 'c')", "p NOT IN ('b')", "n IN (1, 3)", "n NOT BETWEEN 2 AND 2", "n % 2 = 1",
        "p NOT LIKE 'b%'", "upper(p) <> 'B'", "CASE WHEN n = 2 THEN false ELSE true END",
    ],
)  # fmt: skip
def test_where_supports_common_sql(make_frame, where):
    frame = make_frame(p=["a", "b", "c"], n=[1, 2, 3], y=[None, None, 3.0])
    assert to_list(imf.impute(frame, "mean", columns={"y": {"where": where}})["y"]) == [3, None, 3]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("employd = 'yes'", "Did you mean 'employed'"),
        ('employed = "yes"', "single quotes"),
        ("employed = ", "cannot be parsed"),
        ("employed > 3", "cannot be evaluated"),
        ("salary > 1 oops", "trailing word"),
        ("salary + 1", "not true or false"),
        ("salary > avg(salary)", "values of the same row"),
        ("salary IN (SELECT * FROM read_csv('other.csv'))", "'SELECT'"),
        ("__import__('os').getcwd()", "cannot be parsed"),
    ],
)
def test_where_errors_name_the_cause(where, message):
    frame = pl.DataFrame({"employed": ["yes", "no"], "salary": [1.0, None]})
    with pytest.raises(imf.ConfigError, match=f"columns.salary.where.*{message}"):
        imf.impute(frame, "mean", columns={"salary": {"where": where}})


@pytest.mark.parametrize(
    "where",
    [
        *("n IN (2, 4)", "n * 2 > 3 AND n / 2 <> 1.5", "n % 2 = 0", "abs(n - 3) = 1"),
        *("round(n, 0) IN (2, 4)", "job IN ('b', 'd')", "upper(job) IN ('B', 'D')"),
    ],
)
def test_where_arithmetic_evaluates_on_all_null_batch(make_frame, where):
    frame = make_frame(n=[1.0, 2, 3, 4], job=list("abcd"), pay=[None, 5.0, None, None])
    columns = {"pay": {"where": where}, "n": {"fill": False}, "job": {"fill": False}}
    imputer = imf.Imputer("mean", columns=columns).fit(frame)
    pay = imputer.run(frame).report.column("pay")
    assert (pay.filled, pay.not_applicable) == (1, 2)
    empty = make_frame(n=[None], job=[None], pay=[None])
    assert "undecided" in " ".join(imputer.run(empty).report.column("pay").reasons)


def test_sentinels_apply_per_column(make_frame):
    frame = make_frame(
        births=[0, 2, 4], sugar=[0, 90, 110], air=[-200.0, 1.5, 2.5], k=["?", "a", "a"]
    )
    columns = {"sugar": {"missing": 0}}
    schema = {"columns": {"sugar": {"min": 40}, "air": {"min": 0}}}
    result = imf.Imputer("mean", missing=[-200, "?"], columns=columns, schema=schema).run(frame)
    assert [result.frame[name][0] for name in frame.columns] == [0, 100, 2.0, "a"]
    assert list(result.frame.dtypes) == list(frame.dtypes)
    assert (result.report.filled, frame["sugar"][0]) == (3, 0)


def test_unfilled_sentinel_becomes_null_if_dtype_allows():
    frame = pd.DataFrame({"a": [-9.0, 1.0], "b": pd.array([-9, 1]), "c": [-9, 1]})
    filled = imf.impute(frame, "mean", missing=-9, columns={n: {"fill": False} for n in frame})
    assert [to_list(filled[name])[0] for name in frame] == [None, None, -9]
    assert filled.dtypes.equals(frame.dtypes)


def test_sentinels_match_float32_and_dates():
    frame = pl.DataFrame({
        "x": pl.Series([-99.9, 1.0], dtype=pl.Float32), "d": [date(1900, 1, 1), date(2025, 1, 1)],
    })  # fmt: skip
    filled = imf.impute(frame, "mean", missing=[-99.9, date(1900, 1, 1)])
    assert filled.row(0) == (1.0, None)


def test_drop_returns_removed_rows(make_frame):
    frame = make_frame(
        target=[1.0, -9.0, 3.0, 5.0], a=[1.0, 500.0, None, None], b=[1.0, 2.0, None, 3.0],
    )  # fmt: skip
    assert imf.Imputer("mean").run(frame).dropped is None
    drop = {"if_missing": "target", "max_missing": 0.5}
    schema = {"columns": {"a": {"max": 9}}}
    result = imf.Imputer("mean", missing=-9, drop=drop, schema=schema).run(frame)
    assert to_list(result.frame["a"]) == [1, 1]
    assert to_list(result.dropped["target"]) == [-9, 3]
    assert result.cells["row"].to_list() == [3]
    assert (result.report.rows, result.report.dropped) == (2, 2)


def test_drop_ignores_not_applicable_cells(make_frame):
    frame = make_frame(employed=["yes", "no", "yes"], salary=[5.0, None, None])
    for drop in ({"if_missing": ["salary"]}, {"max_missing": 0}):
        filled = imf.impute(frame, "mean", columns=EMPLOYED, drop=drop)
        assert filled["employed"].to_list() == ["yes", "no"]


def test_drop_preserves_row_numbers_in_schema_errors(make_frame):
    frame = make_frame(a=[None, 1.0, 99.0])
    with pytest.raises(imf.SchemaError, match=r"row 2 \(99"):
        imf.impute(frame, "mean", drop={"if_missing": "a"}, schema={"columns": {"a": {"max": 9}}})

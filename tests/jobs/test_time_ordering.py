"""The batch size and the number of tasks do not change fills that depend on groups or time."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from tests.jobs.job_directory import SERIES_SETTINGS, SMALL_BATCHES

ROW_ORDERS = {
    "by_time": lambda table: table,
    "by_group": lambda table: table.sort("sensor", maintain_order=True),
    "reversed": lambda table: table.reverse(),
    "shuffled": lambda table: table.sample(fraction=1, shuffle=True, seed=0).with_columns(
        time=pl.when(pl.col("id") % 97 > 0).then("time"),
        sensor=pl.when(pl.col("id") % 89 > 0).then("sensor"),
    ),
}
SETTINGS = {
    "interpolate": {"strategy": "interpolate", **SERIES_SETTINGS},
    "forward": {
        "strategy": {"method": "forward", "max_gap": "9h"},
        "past_only": True,
        **SERIES_SETTINGS,
    },
    "linear": {
        "strategy": "linear",
        "drop": {"if_missing": "flow"},
        "indicators": True,
        **SERIES_SETTINGS,
    },
    "single_series": {"strategy": "interpolate", "order_by": "time"},
    "groups_only": {"strategy": "random", "group_by": "sensor"},
}
QUICK_CASES = {("interpolate", "by_time"), ("interpolate", "shuffled")}


def get_column_counts(report):
    return [
        (column.name, column.gaps, column.filled, column.fallbacks, column.distribution)
        for column in report.columns
    ]


@pytest.mark.parametrize(
    ("settings_name", "row_order"),
    [
        pytest.param(name, order, marks=() if (name, order) in QUICK_CASES else pytest.mark.slow)
        for name in SETTINGS
        for order in ROW_ORDERS
    ],
)
def test_compute_context_rows_makes_batches_match_the_whole_table(
    job, readings, settings_name, row_order
):
    table = ROW_ORDERS[row_order](readings)
    table.write_parquet(job / "in.parquet", row_group_size=250)
    settings = SETTINGS[settings_name] | {"scoring": {"enabled": False}, "ignore": ["id"]}
    expected = imf.Imputer(**settings).run(table)
    for run_job in (job.run_in_process, job.run_as_tasks):
        report = run_job(cells="cells.parquet", report=None, **settings, **SMALL_BATCHES).report
        assert_frame_equal(job.read_table(), expected.frame, check_exact=True)
        assert_frame_equal(job.read_table("cells.parquet"), expected.cells)
        assert get_column_counts(report) == get_column_counts(expected.report)
    if row_order == "by_time":
        assert job.fill_task_count == 3


@pytest.mark.slow
def test_sort_partitioner_handles_many_interleaved_groups(job):
    rng = np.random.default_rng(0)
    steps, groups = np.divmod(np.arange(3000), 300)
    values = np.where(rng.random(3000) < 0.3, np.nan, rng.random(3000))
    table = pl.DataFrame({"step": steps, "group": groups, "x": values}).fill_nan(None)
    table.write_parquet(job / "in.parquet")
    settings = {"strategy": "interpolate", "group_by": "group", "order_by": "step"}
    job.run_in_process(engine={"batch_rows": 400}, **settings)
    assert_frame_equal(job.read_table(), imf.impute(table, **settings))


def test_sort_partitioner_uses_the_category_order_of_a_loaded_model(job):
    growth_stages = ["seed", "leaf", "flower", "fruit"]
    table = pl.DataFrame({"stage": growth_stages[::-1], "height": [None, 9.5, None, 0.5]})
    training_table = table.cast({"stage": pl.Enum(growth_stages)})
    imf.Imputer("forward", order_by="stage").fit(training_table).save(job / "model.imf")
    table.write_parquet(job / "in.parquet")
    job.run_in_process(model={"load": "model.imf"}, engine={"batch_rows": 2})
    assert job.read_table()["height"].to_list() == [9.5, 9.5, 0.5, 0.5]


@pytest.mark.parametrize("row_order", ["by_time", "shuffled"])
def test_interval_counts_do_not_depend_on_the_batches(job, readings, row_order):
    table = ROW_ORDERS[row_order](readings.filter(pl.col("id") % 13 > 0))
    table.write_parquet(job / "in.parquet", row_group_size=250)
    hours = pl.col("time").dt.epoch("s") // 3600
    series = table.drop_nulls(["sensor", "time"]).group_by("sensor")
    expected = series.agg(count=hours.max() - hours.min() + 1 - hours.n_unique())["count"]
    settings = {"strategy": "mean", "drop": {"if_missing": "flow"}, **SERIES_SETTINGS}
    for report in (
        imf.Imputer(**settings).run(table).report,
        job.run_in_process(report=None, engine={"batch_rows": 90}, **settings).report,
        job.run_as_tasks(report=None, **settings, **SMALL_BATCHES).report,
    ):
        assert (report.frequency, report.absent) == ("1h", expected.sum())

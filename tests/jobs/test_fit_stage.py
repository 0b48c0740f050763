import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from tests.constraints.tables import make_orders, mask_at_random, mask_rows
from tests.jobs.job_directory import SERIES_SETTINGS, SMALL_BATCHES, parametrize_driver
from tests.marks import mark_slow


@pytest.mark.slow
@pytest.mark.parametrize("is_reversed", [False, *mark_slow(True)])
def test_run_fit_stage_saves_the_last_rows_of_a_sampled_table(job, readings, is_reversed):
    history = readings.head(-30).reverse() if is_reversed else readings.head(-30)
    new_rows = readings.tail(30).with_columns(level=pl.lit(None, pl.Float64))
    history.write_parquet(job / "in.parquet")
    settings = {"strategy": "forward", **SERIES_SETTINGS}
    job.run_in_process(sample=200, model={"save": "model.imf"}, **settings, **SMALL_BATCHES)
    expected = imf.Imputer(**settings).fit(history).transform(new_rows)
    assert_frame_equal(imf.Imputer.load(job / "model.imf").transform(new_rows), expected)


@pytest.mark.slow
def test_run_fit_stage_saves_history_for_groups_and_categories_outside_the_sample(job):
    steps, customers = np.divmod(np.arange(3000), 300)
    plans = [f"plan {chr(97 + code % 26)}{chr(97 + code // 26)}" for code in customers // 2]
    history = pl.DataFrame(
        {"customer": customers, "step": steps, "plan": plans, "x": steps + customers}
    )
    history.write_parquet(job / "in.parquet")
    settings = {"strategy": "forward", "group_by": "customer", "order_by": "step"}
    job.run_in_process(
        sample=200, model={"save": "model.imf"}, engine={"batch_rows": 1000}, **settings
    )
    expected = history.tail(300).with_columns(step=pl.col("step") + 1)
    new_rows = expected.with_columns(pl.when(pl.col("customer") == 299).then(pl.col("plan", "x")))
    assert_frame_equal(imf.Imputer.load(job / "model.imf").transform(new_rows), expected)


@pytest.mark.slow
@parametrize_driver
def test_job_keeps_inferred_constraints_in_any_batching(job, driver):
    masked = mask_at_random(make_orders(500), 0.15)
    masked.write_parquet(job / "in.parquet")
    getattr(job, driver)(effort="low", **SMALL_BATCHES)
    expected = imf.Imputer(effort="low").run(masked)
    assert_frame_equal(job.read_table(), expected.frame, check_exact=True)
    assert job.read_report().constraints == expected.report.constraints


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"group_by": "customer_id"}])
def test_run_fit_stage_completes_lookups_from_rows_outside_the_sample(job, settings):
    customers = np.repeat(np.arange(1000), 3)
    birth_years = np.random.default_rng(0).integers(1940, 2000, 1000)
    complete = pl.DataFrame({"customer_id": customers, "birth_year": birth_years[customers]})
    mask_rows(complete, range(0, 3000, 6), "birth_year").write_parquet(job / "in.parquet")
    job.run_in_process(sample=800, effort="low", **settings, **SMALL_BATCHES)
    assert_frame_equal(job.read_table(), complete)

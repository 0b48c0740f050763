import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from imputeflow.config.imputer_config import FillSettings
from imputeflow.jobs.priority_sampling import SamplingStatistics, draw_priority_sample
from imputeflow.preprocessing.input_frame import PreprocessedFrame
from tests.marks import mark_slow

ROW_COUNT = 60_000


def draw_sample(table, sample_size, batch_size=7000, **options):
    """Draw a sample, and check that it has `sample_size` rows of `table` in their order."""
    settings = FillSettings(**options)
    statistics = SamplingStatistics(settings, table.schema, table.height, sample_size)
    for start in range(0, table.height, batch_size):
        batch = table.slice(start, batch_size)
        statistics.add_batch(PreprocessedFrame.from_frame(batch, settings, start))
    sample = draw_priority_sample(statistics, table.iter_slices(batch_size))
    assert_frame_equal(sample.frame, table[sample.row_numbers])
    assert len(sample.row_numbers) == sample_size
    assert (np.diff(sample.row_numbers) > 0).all()
    return sample


@pytest.fixture(scope="module")
def rare_strata_table():
    """A rare group, category, missing value and sentinel, and a mostly missing column."""
    row_number = pl.int_range(ROW_COUNT)
    common_categories = (row_number % 3).cast(pl.String)
    return pl.select(
        step=row_number // 10,
        shop=pl.when(row_number % 20_001 == 7).then(99).otherwise(row_number % 10),
        category=pl.when(row_number == 41_234).then(pl.lit("rare")).otherwise(common_categories),
        name=row_number.cast(pl.String),
        amount=pl.when(row_number != 555).then(row_number / ROW_COUNT),
        with_sentinel=pl.when(row_number == 777).then(-999).otherwise(row_number % 7),
        sparse=pl.when(row_number % 6000 == 1).then(1.5),
    )


@pytest.fixture(scope="module")
def shops():
    """2% of the rows belong to 40 rare shops, whose sales are 11 times as high."""
    rng = np.random.default_rng(0)
    row_count = 40_000
    is_rare = rng.random(row_count) < 0.02
    codes = np.where(is_rare, rng.integers(3, 43, row_count), rng.integers(3, size=row_count))
    missing_mask = rng.random(row_count) < 0.1
    sales = np.where(missing_mask, np.nan, rng.normal(10, 2, row_count) + 100 * is_rare)
    columns = {
        "shop": np.char.add("s", codes.astype(str)),
        "x": rng.random(row_count),
        "sales": sales,
        "day": np.arange(row_count) // 7,
    }
    return pl.DataFrame(columns).fill_nan(None)


@pytest.fixture
def linear_trend(job):
    """Write and return an increasing series in which every tenth value is missing."""
    row_number = pl.int_range(20_000)
    table = pl.select(step=row_number, level=pl.when(row_number % 10 != 9).then(row_number / 200))
    table.write_parquet(job / "in.parquet")
    return table


@pytest.mark.parametrize("order_by", [(), "step"])
@pytest.mark.parametrize("seed", [0, *mark_slow(1, 2, 3)])
def test_draw_priority_sample_includes_rare_strata(rare_strata_table, seed, order_by):
    options = {"group_by": "shop", "order_by": order_by, "missing": [-999], "seed": seed}
    frame = draw_sample(rare_strata_table, 2000, **options).frame
    assert set(frame["shop"]) == set(rare_strata_table["shop"])
    assert "rare" in frame["category"]
    assert -999 in frame["with_sentinel"]
    assert frame["amount"].null_count() == 1
    assert frame["sparse"].count() == 10
    assert frame["amount"].mean() == pytest.approx(0.5, abs=0.08 if order_by else 0.025)


@pytest.mark.parametrize("options", [{}, *mark_slow({"group_by": "shop", "order_by": "step"})])
def test_draw_priority_sample_depends_on_seed_but_not_on_batch_size(rare_strata_table, options):
    frame = draw_sample(rare_strata_table, 2000, **options).frame
    assert frame.equals(draw_sample(rare_strata_table, 2000, batch_size=1111, **options).frame)
    assert not frame.equals(draw_sample(rare_strata_table, 2000, seed=1, **options).frame)


@pytest.mark.parametrize("group_count", [1, 10, 6000])
def test_draw_priority_sample_takes_time_blocks_from_a_shuffled_table(group_count):
    steps, groups = np.divmod(np.random.default_rng(0).permutation(ROW_COUNT), group_count)
    table = pl.DataFrame({"step": steps, "group": groups})
    frame = draw_sample(table, 6000, order_by="step", group_by="group").frame.sort("group", "step")
    step_differences = frame.select(pl.col("step").diff().over("group")).to_series().drop_nulls()
    assert (step_differences == 1).mean() > 0.98
    assert np.ptp(frame["step"].to_numpy()) > 0.5 * steps.max()


def test_draw_priority_sample_includes_rows_without_a_time():
    table = pl.DataFrame({"step": pl.Series([None] * 5000, dtype=pl.Int64), "x": range(5000)})
    assert draw_sample(table, 500, order_by="step").frame["x"].max() > 4500


@pytest.mark.parametrize("options", [{}, {"group_by": "shop", "order_by": "day"}])
def test_compute_weights_estimates_the_row_counts_of_the_table(shops, options):
    frame, _, weights = draw_sample(shops, 3000, batch_size=shops.height, **options)
    is_rare = (frame["sales"] > 50).fill_null(False).to_numpy()
    assert is_rare.mean() > 0.07
    assert weights.sum() == pytest.approx(shops.height, rel=0.1)
    assert weights[is_rare].sum() == pytest.approx((shops["sales"] > 50).sum(), rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "expected_fill", "tolerance"),
    [("mean", 12, 1), ("median", 10.05, 0.15), ("random", 12, 1.5)],
)
def test_sample_weights_debias_baselines_and_scores(job, shops, strategy, expected_fill, tolerance):
    """The unweighted mean of the sample is above 20."""
    shops.write_parquet(job / "in.parquet")
    result = job.run_in_process(strategy=strategy, sample=3000, model={"save": "model.imf"})
    fills = job.read_table().filter(shops["sales"].is_null())["sales"]
    assert fills.mean() == pytest.approx(expected_fill, abs=tolerance)
    expected_mae = (shops["sales"] - shops["sales"].mean()).abs().mean()
    loaded_model_result = imf.Imputer.load(job / "model.imf").run(shops.head(500))
    for report in (result.report, loaded_model_result.report):
        baseline_mae = report.column("sales").scores.metrics["mae"].baseline
        assert baseline_mae == pytest.approx(expected_mae, abs=1.5)


def test_sample_weights_debias_a_model_without_the_rare_category_as_predictor(job, shops):
    shops.write_parquet(job / "in.parquet")
    columns = {"sales": {"predictors": ["x"]}}
    job.run_in_process(strategy="linear", columns=columns, sample=3000, report=None)
    fills = job.read_table().filter(shops["sales"].is_null())["sales"]
    assert fills.mean() == pytest.approx(shops["sales"].mean(), abs=2)


@pytest.mark.slow
def test_sampled_median_is_accurate_for_rare_groups_and_rows_without_a_group(job, shops):
    ungrouped_rows = pl.DataFrame({"shop": None, "sales": [None] + [10.0] * 4000})
    table = pl.concat([ungrouped_rows, shops], how="diagonal_relaxed")
    table.write_parquet(job / "in.parquet")
    result = job.run_in_process(
        strategy="median", group_by="shop", sample=3000, ignore=["x", "day"]
    )
    expected = table.select(pl.col("sales").fill_null(pl.median("sales").over("shop")))["sales"]
    errors = (job.read_table()["sales"] - expected).abs()
    assert errors[0] < 0.1
    assert errors.max() < 4
    assert result.report.column("sales").fallbacks == {"whole table": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"drop": {"if_missing": "answered"}},
        {"columns": {"pension": {"where": "step < 1000"}}, "ignore": ["answered", "score"]},
    ],
    ids=["drop", "where"],
)
def test_sample_prefers_training_rows_to_excluded_rows(job, settings):
    row_number = pl.int_range(20_000)
    table = pl.select(
        answered=pl.when(row_number % 100 == 0).then(1.0),
        step=row_number,
        score=pl.when(row_number % 300 > 0).then(row_number / 7),
        pension=pl.when(row_number.is_in([0, 400, 800])).then(row_number / 4),
    )
    table.write_parquet(job / "in.parquet")
    job.run_in_process(strategy="mean", sample=300, **settings)
    assert_frame_equal(job.read_table(), imf.impute(table, "mean", **settings))


@pytest.mark.parametrize("seed", [0, *mark_slow(1, 2)])
def test_sample_has_no_time_blocks_if_the_method_needs_no_time_neighbors(job, linear_trend, seed):
    job.run_in_process(strategy="mean", order_by="step", sample=1000, seed=seed, report=None)
    assert job.read_table()["level"][9] == pytest.approx(linear_trend["level"].mean(), abs=2.5)


@pytest.mark.usefixtures("linear_trend")
@pytest.mark.parametrize("strategy", ["mean", *mark_slow("linear")])
def test_sample_includes_the_earliest_rows_with_past_only(job, strategy):
    settings = {"order_by": "step", "past_only": True, "scoring": {"enabled": False}}
    result = job.run_in_process(strategy=strategy, sample=400, report=None, **settings)
    assert result.report.left == 0
    assert job.read_table()["level"][9] < 0.06

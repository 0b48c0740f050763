import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf


def build_curve(rng, row_count, x_range=(0, 10), exponent=1):
    """Return a table in which `y` depends on `x`, and on neither `noise` nor `color`."""
    x = rng.uniform(*x_range, row_count)
    return pl.DataFrame({
        "x": x,
        "noise": rng.normal(size=row_count),
        "color": rng.choice(["red", "green", "blue"], row_count),
        "y": 20 * (x / 10) ** exponent + rng.normal(size=row_count),
    })  # fmt: skip


def build_shops(rng, row_count, shop_count, prefix):
    shops = rng.integers(shop_count, size=row_count)
    y = rng.normal(0, 3, shop_count)[shops] + rng.normal(size=row_count)
    return pl.DataFrame({"shop": [f"{prefix}{shop}" for shop in shops], "y": y})


def mask_column(frame, name="y"):
    return frame.with_columns(pl.lit(None, frame[name].dtype).alias(name))


def compute_coverage(imputer, batch):
    cells = imputer.run(mask_column(batch), interval=0.9).cells
    assert cells["out_of_support"].all()
    return batch["y"].is_between(cells["lower"], cells["upper"]).mean()


@pytest.fixture(scope="module")
def curve_imputer():
    return imf.Imputer(effort="low").fit(build_curve(np.random.default_rng(0), 400))


def test_run_marks_only_relevant_predictors_far_outside_fitted_range(curve_imputer):
    batch = pl.DataFrame({
        "x": [5.0, 11, 30, -20, 5, 5],
        "noise": [0.0, 0, 0, 0, 12, 0],
        "color": ["red"] * 5 + ["purple"],
        "y": pl.Series([None] * 6, dtype=pl.Float64),
    })  # fmt: skip
    result = curve_imputer.run(batch, interval=0.9)
    assert result.cells["out_of_support"].to_list() == [False, False, True, True, False, False]
    widths = result.cells["upper"] - result.cells["lower"]
    assert widths[2] > 5 * widths[0]
    assert result.report.column("y").out_of_support == 2
    assert "Out of support in y (2)" in str(result.report)
    single_rows = [curve_imputer.run(row, interval=0.9).cells for row in batch.iter_slices(1)]
    assert_frame_equal(pl.concat(single_rows).drop("row"), result.cells.drop("row"))


def test_run_marks_almost_no_cell_of_batch_like_fitted_table():
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(size=(3300, 1)) + 0.5 * rng.normal(size=(3300, 4)))
    frame = pl.DataFrame(np.where(rng.random(values.shape) < 0.2, np.nan, values))
    cells = imf.Imputer("linear", scoring=False).fit(frame[:300]).run(frame[300:]).cells
    assert cells["out_of_support"].mean() < 0.01


@pytest.mark.parametrize(
    ("keys", "unseen_key"), [(["DE", "FR", "US", "GB", "JP"], "CH"), ([10, 20, 30, 40, 50], 35)]
)
def test_run_lowers_probability_for_unseen_lookup_key(keys, unseen_key):
    currencies = ["EUR", "EUR", "USD", "GBP", "JPY"]
    frame = pl.DataFrame({"country": keys * 40, "currency": currencies * 40})
    batch = mask_column(frame[:2], "currency").with_columns(
        country=pl.Series([keys[2], unseen_key])
    )
    cells = imf.Imputer(effort="low").fit(frame).run(batch, interval=0.9).cells
    assert cells["out_of_support"].to_list() == [False, True]
    assert cells["probability"][0] == 0.99
    assert cells["probability"][1] < 0.5


def test_run_does_not_mark_deduced_cell():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"quantity": rng.integers(1, 9, 100), "price": rng.integers(5, 30, 100)})
    frame = frame.with_columns(total=pl.col("quantity") * pl.col("price"))
    batch = pl.DataFrame([(500, 20, None), (500, None, None)], frame.schema, orient="row")
    cells = imf.Imputer(effort="low", scoring=False).fit(frame).run(batch).cells
    totals = cells.filter(column="total")
    assert totals["value"][0] == "10000"
    assert totals["out_of_support"].to_list() == [False, True]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"strategy": "linear"}, True),
        ({"strategy": "knn"}, True),
        ({"strategy": "mean"}, False),
        ({"strategy": "mean", "group_by": "shop"}, True),
        ({"strategy": "linear", "group_by": "shop", "order_by": "x", "past_only": True}, True),
        ({"strategy": "interpolate", "group_by": "shop", "order_by": "x"}, False),
        ({"strategy": "linear", "columns": {"y": {"predictors": ["x"]}}}, False),
        ({"strategy": "linear", "columns": {"shop": {"order": ["a0", "a1", "a2"]}}}, True),
    ],
)
def test_run_marks_unseen_label_only_if_method_uses_it(settings, expected):
    rng = np.random.default_rng(0)
    shops = np.arange(120) % 3
    y = 5 * shops + rng.normal(size=120)
    frame = pl.DataFrame({"shop": [f"a{shop}" for shop in shops], "x": rng.random(120), "y": y})
    batch = pl.DataFrame(
        {"shop": ["a1", "b"] * 2, "x": [0.9, 0.9, 1, 1], "y": [5, 7, None, None]}, frame.schema
    )
    cells = imf.Imputer(**settings, scoring=False).fit(frame).run(batch).cells
    assert cells["out_of_support"].to_list() == [False, expected]


@pytest.mark.parametrize(
    ("name", "dtype", "settings"),
    [
        ("x", pl.Date, {}),
        ("year", pl.Int64, {}),
        ("x", pl.Float64, {"order_by": "x"}),
        ("x", pl.Float64, {"key": "x", "columns": {"y": {"predictors": ["x"]}}}),
    ],
)
def test_run_does_not_mark_later_times_or_keys(name, dtype, settings):
    frame = pl.DataFrame({name: pl.Series(np.arange(300)).cast(dtype), "y": np.arange(300) ** 0.5})
    imputer = imf.Imputer("linear", **settings, scoring=False).fit(frame[:100])
    assert imputer.run(mask_column(frame[200:])).report.column("y").out_of_support == 0


@pytest.mark.parametrize(
    "settings", [{"strategy": "linear"}, {"strategy": "mean", "group_by": "shop"}]
)
def test_run_intervals_cover_unseen_labels(settings):
    rng = np.random.default_rng(0)
    coverages = [
        compute_coverage(
            imf.Imputer(**settings).fit(build_shops(rng, 300, shop_count, "a")),
            build_shops(rng, 500, 200, "b"),
        )
        for shop_count in (5, 10, 15, 20, 30) * 2
    ]
    assert 0.85 <= np.mean(coverages) <= 0.95


def test_run_intervals_cover_extrapolation_on_average_over_curves():
    rng = np.random.default_rng(0)
    coverages = [
        compute_coverage(
            imf.Imputer("linear").fit(build_curve(rng, 200, exponent=exponent)),
            build_curve(rng, 200, (13, 30), exponent),
        )
        for exponent in np.linspace(0.3, 1.7, 15)
    ]
    assert 0.85 <= np.mean(coverages) <= 0.95


def test_run_job_gates_out_of_support_fills_of_loaded_model(tmp_path):
    rng = np.random.default_rng(0)
    imf.Imputer("linear").fit(build_curve(rng, 200)).save(tmp_path / "model.imf")
    batch = pl.concat([build_curve(rng, 90), build_curve(rng, 10, (40, 50))])
    mask_column(batch).write_parquet(tmp_path / "batch.parquet")
    config = tmp_path / "job.yaml"
    config.write_text(
        "input: batch.parquet\noutput: out.parquet\nmodel: {load: model.imf}\n"
        "engine: {batch_rows: 7}\ngates: {max_out_of_support: 0.05}\n"
    )
    with pytest.raises(imf.GateError, match="above the max_out_of_support of 5%, at 10%"):
        imf.run_job(config)
    assert not (tmp_path / "out.parquet").exists()

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf
from tests.constraints.tables import (
    ORDER_CHECKS,
    compute_consistent_fraction,
    make_orders,
    mask_at_random,
    mask_rows,
)
from tests.marks import mark_slow

AMOUNTS = ["quantity", "unit_price", "net", "tax", "gross"]


@pytest.fixture(scope="module")
def orders_imputer():
    return imf.Imputer(effort="low").fit(mask_at_random(make_orders(400), 0.1))


@pytest.mark.parametrize(
    "names",
    [
        *([name] for name in AMOUNTS),
        ["net", "tax"],
        ["net", "tax", "gross"],
        ["quantity", "net", "tax"],
    ],
    ids="+".join,
)
def test_auto_deduces_determined_cells_exactly(orders_imputer, names):
    orders = make_orders(200, seed=5)
    result = orders_imputer.run(mask_rows(orders, range(200), *names))
    assert (result.frame == orders).to_numpy().all(axis=1).mean() >= 0.99
    assert result.cells["constraint"].str.starts_with("deduced from: ").all()
    assert [result.report.column(name).deduced for name in names] == [200] * len(names)


def test_auto_deduces_outside_the_fitted_range(orders_imputer):
    batch = make_orders(1).clear(1).with_columns(quantity=500.0, unit_price=2000.0)
    assert orders_imputer.transform(batch).select("net", "gross").row(0) == (1e6, 1.19e6)


@pytest.mark.parametrize("seed", range(3))
def test_auto_reconciles_several_missing_terms(orders_imputer, seed):
    filled = orders_imputer.transform(mask_at_random(make_orders(400, seed), 0.35, seed))
    assert compute_consistent_fraction(filled) >= 0.99
    assert (filled["quantity"] % 1 == 0).all()
    assert filled.select(AMOUNTS).to_numpy().min() >= 0


def test_fills_are_independent_of_batch_log_options_and_saving(orders_imputer, tmp_path):
    masked = mask_at_random(make_orders(60, seed=7), 0.4)
    expected = orders_imputer.transform(masked)
    orders_imputer.save(tmp_path / "model.imf")
    loaded = imf.Imputer.load(tmp_path / "model.imf")
    assert_frame_equal(
        pl.concat(map(loaded.transform, masked.iter_slices(1))), expected, check_exact=True
    )
    assert_frame_equal(
        loaded.run(masked, interval=0.9, explain=True).frame, expected, check_exact=True
    )


def test_scores_and_intervals_include_deductions():
    result = imf.Imputer(effort="low").run(
        mask_rows(make_orders(300), range(30), "net"), interval=0.9
    )
    assert result.report.column("net").scores.error.value == 0
    assert result.cells["lower"].equals(result.cells["upper"].alias("lower"))


def test_observed_violation_is_reported_and_kept():
    orders = make_orders(300)
    orders[7, "gross"] = 1.0
    result = imf.Imputer(effort="low").run(mask_rows(orders, [0], "gross"))
    assert result.frame["gross"].equals(orders["gross"])
    assert {c.description: c.violations for c in result.report.constraints}[
        "gross = net + tax"
    ] == 1


@pytest.mark.parametrize(
    "method", ["mean", "median", "random", "knn", *mark_slow("tree", "linear")]
)
def test_declared_equations_bind_every_method(method):
    masked = mask_at_random(make_orders(200).cast({"quantity": pl.Int64}), 0.2)
    filled = imf.impute(masked, method, schema={"checks": ORDER_CHECKS})
    assert compute_consistent_fraction(filled) >= 0.99


def test_declared_equations_determine_cells_jointly():
    frame = pl.DataFrame(
        {
            "a": [3.0, 10.0, None],
            "b": [1.0, 4.0, None],
            "s": [4.0, 14.0, 50.0],
            "d": [2.0, 6.0, 10.0],
        }
    )
    filled = imf.impute(frame, "mean", schema={"checks": ["a + b = s AND a - b = d"]})
    assert filled.row(2) == pytest.approx((30, 20, 50, 10))


def test_parts_of_a_total_stay_non_negative():
    frame = pl.DataFrame({"a": [90, 70, None], "b": [5, 20, None], "c": [5, 10, 96]})
    filled = imf.impute(frame, "mean", schema={"checks": ["a + b + c = 100"]})
    assert sum(filled.row(2)) == 100
    assert min(filled.row(2)) >= 0


def test_equation_skips_cells_that_do_not_apply():
    frame = pl.DataFrame({"base": [1, 2, 3], "bonus": [1, 2, None], "pay": [2, 4, 9]})
    keywords = {
        "columns": {"bonus": {"where": "base < 3"}},
        "schema": {"checks": ["pay = base + bonus"]},
    }
    assert imf.impute(frame, "mean", **keywords)["bonus"][2] is None


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64, pl.Boolean])
@pytest.mark.parametrize("drop_first", [False, True])
def test_auto_sets_the_likeliest_column_of_a_one_hot_group(dtype, drop_first):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 4, 400)
    names = [f"region_{suffix}" for suffix in "nesw"][drop_first:]
    frame = pl.DataFrame(np.eye(4)[codes][:, drop_first:], schema=names).cast(dtype)
    masked = mask_rows(frame.with_columns(x=codes + rng.normal(0, 0.4, 400)), range(60), *names)
    filled = imf.impute(masked, effort="low").select(names).to_numpy()[:60]
    assert set(filled.sum(axis=1)) == ({0, 1} if drop_first else {1})
    assert (filled == frame.to_numpy()[:60]).all(axis=1).mean() > 0.65


@pytest.mark.parametrize("method", ["mean", "auto"])
def test_equations_hold_in_float32(method):
    masked = mask_at_random(make_orders(300), 0.1).cast({"unit_price": pl.Float32})
    schema = {"checks": ORDER_CHECKS} if method == "mean" else None
    filled = imf.impute(masked, method, schema=schema, effort="low")
    assert (
        compute_consistent_fraction(
            filled.with_columns(pl.col("unit_price").cast(pl.Float64).round(2))
        )
        >= 0.99
    )

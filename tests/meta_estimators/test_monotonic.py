import numpy as np
import polars as pl
import pytest

import imputeflow as imf
from tests.constraints.tables import mask_at_random


def make_meters(sign=1):
    rng = np.random.default_rng(0)
    readings = sign * rng.poisson(rng.gamma(0.5, 200, (2, 150))).cumsum(axis=1)
    frame = pl.DataFrame(
        {
            "site": np.repeat(["a", "b"], 150),
            "t": np.tile(np.arange(150), 2),
            "meter": readings.ravel(),
            "x": rng.normal(size=300),
        }
    )
    return mask_at_random(frame, 0.4, keep=["site", "t"]).sample(fraction=1, shuffle=True, seed=0)


def compute_steps(frame):
    return frame.sort("t").select(pl.col("meter").diff().over("site")).to_series().drop_nulls()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("past_only", [False, True])
def test_auto_keeps_a_series_monotonic(sign, past_only):
    frame = make_meters(sign).drop("x")
    filled = imf.impute(frame, order_by="t", group_by="site", past_only=past_only, effort="low")
    # Under `past_only`, the first rows are too few to show the direction.
    assert (sign * compute_steps(filled.filter(pl.col("t") >= 40 * past_only))).min() >= 0


@pytest.mark.parametrize("method", ["mean", "knn", "interpolate"])
def test_declared_monotonic_series_binds_every_method(method):
    columns = {"meter": {"monotonic": "increasing"}}
    filled = imf.impute(make_meters(), method, order_by="t", group_by="site", columns=columns)
    assert filled["meter"].null_count() == 0
    assert compute_steps(filled).min() >= 0


def test_monotonic_series_continues_its_slope_and_reports_resets():
    frame = pl.DataFrame({"t": range(8), "meter": [None, 5.0, 10.0, 0.0, None, 20.0, 30.0, None]})
    imputer = imf.Imputer("mean", order_by="t", columns={"meter": {"monotonic": "increasing"}})
    result = imputer.run(frame)
    assert result.frame["meter"].to_list() == [0, 5, 10, 0, 10, 20, 30, 35]
    assert result.report.constraints[0].violations == 1

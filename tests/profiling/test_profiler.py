from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imputeflow as imf
from tests.constraints.tables import mask_at_random, mask_rows
from tests.profiling.helpers import list_relations, profile_columns

LOW_EFFORT = {"effort": "low"}
NAMES = [f"{first}ana {second}orin" for first in "BDFGHJKLMN" for second in "BDFGHJKLMN"]


@pytest.mark.parametrize(
    ("draw", "is_on_grid"),
    [
        (lambda rng, x: rng.poisson(np.exp(x)), lambda y: (y % 1 == 0) & (y >= 0)),
        (lambda rng, x: x + rng.normal(size=200) > 0, lambda y: np.isin(y, [0, 1])),
        (lambda rng, x: rng.choice([180, 360, 480], 200), lambda y: np.isin(y, [180, 360, 480])),
        (lambda rng, x: (50 * x + 4000) // 25 * 25, lambda y: y % 25 == 0),
        (lambda rng, x: (30 * x).round(1), lambda y: y.round(1) == y),
        (lambda rng, x: (x > 1) * rng.integers(400, 800, 200), lambda y: (y == 0) | (y >= 400)),
    ],
    ids=["count", "flag", "levels", "multiples", "decimals", "zero_or_large"],
)
def test_auto_keeps_value_grid_unless_round_is_false(draw, is_on_grid):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    frame = pl.DataFrame({"x": x + rng.normal(0, 0.5, 200), "y": draw(rng, x) * 1.0})
    frame = mask_rows(frame, range(30), "y")
    assert is_on_grid(imf.impute(frame, **LOW_EFFORT)["y"].to_numpy()).all()
    assert not is_on_grid(imf.impute(frame, round=False, **LOW_EFFORT)["y"].to_numpy()).all()


def test_auto_fills_integer_and_float_dtypes_alike():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    frame = mask_at_random(pl.DataFrame({"x": x.round(2), "children": rng.poisson(np.exp(x))}), 0.2)
    assert (
        imf.impute(frame, **LOW_EFFORT).rows()
        == imf.impute(frame.cast(pl.Float64), **LOW_EFFORT).rows()
    )


@pytest.mark.parametrize("method", ["mean", "auto"])
def test_zoned_date_is_filled_with_local_midnight(method):
    days = pd.date_range("2026-03-10", periods=40, tz="Europe/Berlin")  # spans a clock change
    frame = pd.DataFrame({"x": np.sqrt(np.arange(40)), "day": days})
    frame.loc[[5, 30], "day"] = pd.NaT
    filled = imf.impute(frame, method, columns={"day": {"fill": True}}, **LOW_EFFORT)["day"]
    assert filled.equals(filled.dt.normalize())
    assert filled.notna().all()


def test_auto_models_heavy_tailed_columns_on_log_scale():
    rng = np.random.default_rng(0)
    sizes = np.sort(rng.lognormal(15, 2.8, 200))
    complete = pl.DataFrame((sizes[:, None] * rng.lognormal(0, 0.05, (200, 3))).round())
    filled = imf.impute(mask_rows(complete, [2, 5, 8], "column_0"), **LOW_EFFORT)
    assert (filled["column_0"] / complete["column_0"]).is_between(0.5, 2).all()


@pytest.mark.parametrize("sentinel", [-999, -200, 9999])
def test_auto_learns_nothing_from_sentinel_and_keeps_it(sentinel):
    rng = np.random.default_rng(0)
    x = rng.normal(20, 3, 200).round(1)
    clean = mask_rows(
        pl.DataFrame({"x": x, "y": (x + rng.normal(size=200)).round(1)}), range(10), "y"
    )
    marked = clean.with_columns(clean["y"].clone().scatter(range(100, 140), sentinel))
    result = imf.Imputer(**LOW_EFFORT).run(marked)
    assert (result.frame["y"][:10] - x[:10]).abs().max() < 2
    assert result.frame["y"][100:140].to_list() == [sentinel] * 40
    assert [c.violations for c in result.report.constraints if c.kind == "sentinel"] == [40]


def test_auto_leaves_names_and_foreign_keys_that_nothing_predicts():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "director": rng.choice(NAMES, 300),
            "capital": rng.permutation(900)[:300] * 1.0 + 1,
            "x": rng.normal(size=300),
        }
    )
    result = imf.Imputer(**LOW_EFFORT).run(mask_rows(frame, range(5), "director", "capital"))
    assert set(result.cells["reason"]) == {"names or keys that the other columns do not determine"}


def test_auto_fills_name_only_where_lookup_determines_it():
    keys = np.random.default_rng(0).integers(0, 100, 400)
    frame = pl.DataFrame({"author_id": keys, "author": np.array(NAMES)[keys]})
    masked = mask_rows(mask_rows(frame, [0, 1], "author"), [1], "author_id")
    assert imf.Imputer(**LOW_EFFORT).run(masked).frame["author"][:2].to_list() == [
        frame["author"][0],
        None,
    ]


def test_auto_predicts_date_as_offset_beyond_the_fitted_range():
    rng = np.random.default_rng(0)
    ordered = [datetime(2026, 1, 1) + timedelta(days=int(day)) for day in rng.integers(0, 60, 300)]
    frame = pl.DataFrame({"ordered": ordered, "lag": rng.integers(2, 5, 300)})
    frame = frame.select("ordered", shipped=pl.col("ordered") + pl.duration(days="lag"))
    imputer = imf.Imputer(columns={"shipped": {"fill": True}}, **LOW_EFFORT).fit(frame)
    batch = frame.clear(1).with_columns(ordered=datetime(2026, 9, 1))
    assert imputer.transform(batch)["shipped"][0] == datetime(2026, 9, 4)


def test_infer_inequalities_omits_implied_and_trivial_pairs():
    rng = np.random.default_rng(0)
    low = rng.normal(0, 10, 300)
    middle = low + rng.exponential(size=300)
    columns = {
        "low": low,
        "middle": middle,
        "high": middle + rng.exponential(size=300),
        "far": rng.normal(500, 10, 300),
    }
    assert sorted(list_relations(columns)) == ["low <= middle", "middle <= high"]


@pytest.mark.parametrize(
    ("name", "keywords", "expected"),
    [("wind_dir", {}, {1: 360}), ("x", {"order_by": "t"}, {1: 360}), ("x", {}, {})],
)
def test_infer_period_needs_a_name_or_a_wrapping_series(name, keywords, expected):
    angles = np.random.default_rng(0).normal(0, 25, 600).cumsum() % 360
    profile = profile_columns({"t": np.arange(600), name: angles}, **keywords)
    assert profile.constraints.periods == expected


def test_inferred_relation_respects_listed_predictors():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 100, (2, 100))
    frame = mask_rows(pl.DataFrame({"a": a, "b": b, "total": a + b}), range(5), "total")
    cells = imf.Imputer(columns={"total": {"predictors": ["a"]}}, **LOW_EFFORT).run(frame).cells
    assert cells["constraint"].null_count() == 5


def test_named_method_infers_nothing():
    a = np.arange(50.0)
    frame = pl.DataFrame({"a": a, "b": 2 * a}).with_columns(b=pl.when(pl.col("a") > 1).then("b"))
    result = imf.Imputer("mean").run(frame)
    assert result.frame["b"][0] == 51
    assert result.report.constraints == ()


def test_shared_trend_is_no_inequality_and_disjoint_groups_are_no_bins():
    rng = np.random.default_rng(0)
    day = np.tile(np.arange(100), 2)
    columns = {
        "day": day,
        "store": np.repeat(["a", "b"], 100),
        "height": day + rng.uniform(1, 9, 200),
        "sales": np.repeat([100, 300], 100) + rng.normal(size=200),
    }
    assert list_relations(columns) == []


def test_auto_does_not_deduce_a_negative_count_from_an_exception():
    rng = np.random.default_rng(0)
    adults, infants = rng.integers(1, 30, 300), rng.poisson(1, 300)
    frame = pl.DataFrame({"adults": adults, "infants": infants, "total": adults + infants})
    batch = frame.clear(1).with_columns(adults=20, total=12)
    assert imf.Imputer(**LOW_EFFORT).fit(frame).transform(batch)["infants"][0] == 0


def test_highest_of_a_few_prices_is_no_sentinel():
    tiers = np.random.default_rng(0).integers(0, 3, 200)
    frame = pl.DataFrame(
        {"tier": np.array(["s", "m", "l"])[tiers], "price": np.array([9, 19, 999])[tiers]}
    )
    assert imf.impute(mask_rows(frame, range(20), "price"), **LOW_EFFORT).equals(frame)


def test_auto_keeps_the_form_of_clock_times():
    rng = np.random.default_rng(0)
    minutes = rng.integers(300, 1400, 300)
    frame = pl.DataFrame(
        {"x": minutes + rng.normal(0, 60, 300), "departure": minutes // 60 * 100 + minutes % 60}
    )
    assert (
        imf.impute(mask_rows(frame, range(60), "departure"), **LOW_EFFORT)["departure"] % 100
    ).max() < 60


def test_absent_date_decides_whether_a_column_applies():
    rng = np.random.default_rng(0)
    days = [datetime(2026, 1, 1 + row % 28) if row % 5 == 0 else None for row in range(200)]
    reasons = [rng.choice(["price", "moved"]) if day else None for day in days]
    relations = list_relations({"cancelled_at": days, "reason": reasons})
    assert relations == ["reason applies only where cancelled_at IS NOT NULL"]


@pytest.mark.parametrize(("name", "first"), [("fiscal_year", 1900), ("created_at", 1.7e9)])
def test_numeric_time_marks_an_outage(name, first):
    values = np.where(np.arange(200) < 80, np.nan, np.random.default_rng(0).normal(size=200))
    assert list_relations({name: first + np.arange(200) // 2, "x": values}) == []


@pytest.mark.parametrize("name", ["bearing_temp", "course_hours", "phase_days"])
def test_infer_period_ignores_incidental_words(name):
    assert not profile_columns({name: np.linspace(5, 355, 50)}).constraints.periods

"""Reading `order_by` and `group_by`, and continuing from the training table."""

from datetime import datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imputeflow as imf

START = datetime(2025, 3, 1)


def build_times(*counts):
    return [START + timedelta(hours=count) for count in counts]


def test_order_by_uses_local_hours_across_daylight_saving():
    days = pd.to_datetime(["2024-03-31", "2024-03-31", "2024-04-01"]).tz_localize("Europe/Berlin")
    frame = pd.DataFrame({"d": days, "hour": [23, 23, 0], "minute": [0, 30, 15], "y": [1, None, 3]})
    assert imf.impute(frame, "forward", order_by=["d", "hour", "minute"])["y"][1] == 1


def test_order_by_accepts_ordered_categories_and_months():
    def build_months(names, categories, values):
        return pd.DataFrame({"m": pd.Categorical(names, categories, ordered=True), "y": values})

    first = ["Jan", "Feb", "Mar"]
    imputer = imf.Imputer("forward", order_by="m").fit(build_months(first, first, [1.0, 2, 3]))
    assert imputer.transform(build_months(["Apr"], ["Mar", "Apr"], [np.nan]))["y"][0] == 3
    with pytest.raises(imf.DataError, match="'May' in row 0, which is not in its order"):
        imputer.transform(build_months(["May"], ["May"], [np.nan]))
    texts = ["2024-03", "2024-01", "2024-02"]
    for names, column_settings in (
        (texts, {}),
        (pd.PeriodIndex(texts, freq="M"), {}),
        (["Mar", "Jan", "Feb"], {"order": first}),
    ):
        frame = pd.DataFrame({"m": names, "y": [None, 1.0, 2.0]})
        assert (
            imf.impute(frame, "forward", order_by="m", columns={"m": column_settings})["y"][0] == 2
        )


@pytest.mark.parametrize("late_time", [10, 190])
def test_history_is_kept_when_batch_has_late_row(late_time):
    history = pl.DataFrame({"t": range(200), "y": np.arange(200) + 0.5})
    batch = pl.DataFrame({"t": [late_time, 200], "y": [0.0, None]})
    assert imf.Imputer("forward", order_by="t").fit(history).transform(batch)["y"][1] == 199.5


@pytest.mark.parametrize(
    "columns",
    [
        {"day": [3, 2, 2], "hour": [1, 21, 22]},
        {"Month": [2, 1, 1], "Day": [3, 30, 31]},
        {"year": [2025] * 3, "month": [2, 1, 1], "day": [3, 30, 31], "hour": [5] * 3},
        {"day": ["2025-01-02", "2025-01-01", "2025-01-01"], "clock": ["01.00", "21.00", "22.00"]},
        {"day": build_times(24, 0, 0), "clock": [time(1), time(21), time(22)]},
        {"day": build_times(24, 0, 0), "hour": [1, 21, 22]},
        {"at": ["2025-01-01T04:00+02:00", "2024-12-31T22:00Z", "2024-12-31T23:00Z"]},
    ],
)
def test_order_by_combines_several_columns(columns):
    for library in (pd.DataFrame, pl.DataFrame):
        frame = library(columns | {"y": [4.0, 0.0, None]})
        assert imf.impute(frame, "interpolate", order_by=list(columns))["y"][2] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "forward"}, "forward requires `order_by`"),
        ({"past_only": True}, "past_only requires `order_by`"),
        ({"strategy": "interpolate", "order_by": "at", "past_only": True}, "looks ahead"),
        ({"order_by": "At"}, "order_by.*Did you mean 'at'"),
        ({"group_by": "plann"}, "group_by.*Did you mean 'plan'"),
        ({"order_by": "plan"}, "'plan' contains 'a' in row 0"),
        ({"order_by": ["y", "at"]}, "cannot be combined"),
        ({"strategy": {"method": "forward", "max_gap": 3}, "order_by": "at"}, "such as 3h or 3d"),
        ({"strategy": {"method": "forward", "max_gap": "3h"}, "order_by": "y"}, "use a number"),
        ({"strategy": {"method": "forward", "max_gap": "3 moons"}, "order_by": "at"}, "duration"),
    ],
)
def test_order_by_errors_name_the_cause(settings, message):
    frame = pl.DataFrame({"at": build_times(0, 1), "plan": ["a", "b"], "y": [1.0, None]})
    with pytest.raises(imf.ImputeflowError, match=message):
        imf.impute(frame, **settings)


def test_order_by_and_group_by_accept_index_levels():
    frame = pd.DataFrame({"y": [0, np.nan, 8]}, pd.DatetimeIndex(build_times(0, 1, 4)))
    assert imf.impute(frame, "interpolate", order_by="index")["y"].iloc[1] == 2
    frame = pd.concat({"a": frame, "b": frame * 2}, names=["site", "at"])
    filled = imf.impute(frame, "interpolate", order_by="at", group_by="site")
    assert filled["y"].tolist() == [0, 2, 8, 0, 4, 16]


def test_history_precedes_later_batch(tmp_path):
    history = pl.DataFrame({"at": build_times(0, 1, 0), "site": list("aab"), "y": [1.0, 2.0, 7.0]})
    imf.Imputer("forward", order_by="at", group_by="site").fit(history).save(tmp_path / "m")
    loaded = imf.Imputer.load(tmp_path / "m")
    batch = pl.DataFrame({"at": build_times(5, 5, 5), "site": list("bac"), "y": [None] * 3})
    assert loaded.transform(batch)["y"].to_list() == [7, 2, None]
    earlier = batch.with_columns(at=pl.lit(START - timedelta(days=1)))
    assert loaded.transform(earlier)["y"].to_list() == [None] * 3

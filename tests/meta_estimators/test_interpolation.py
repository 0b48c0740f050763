"""`forward` and `interpolate`."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imputeflow as imf

START = datetime(2025, 3, 1)
LARGE_INTEGER = 2**60 + 1


def build_times(*counts):
    return [START + timedelta(hours=count) for count in counts]


def test_interpolation_follows_irregular_unsorted_times(make_frame):
    frame = make_frame(at=build_times(10, 1, 0, 4), y=[20.0, None, 0.0, None])
    assert imf.impute(frame, "interpolate", order_by="at")["y"].to_list() == [20, 2, 0, 8]
    assert imf.impute(frame, "forward", order_by="at")["y"].to_list() == [20, 0, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_interpolation_within_groups_matches_pandas(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"g": rng.integers(5, size=200), "t": rng.random(200)})
    frame["y"] = np.where(rng.random(200) < 0.4, np.nan, rng.normal(size=200))
    series = frame.sort_values("t").set_index("t").groupby("g")["y"]
    interpolated = series.transform(lambda y: y.interpolate("index", limit_direction="both"))
    for method, expected in (("interpolate", interpolated), ("forward", series.ffill())):
        filled = imf.impute(frame, method, order_by="t", group_by="g")
        np.testing.assert_allclose(filled["y"], expected[frame["t"]])


def test_interpolation_logs_long_gaps_and_series_ends(make_frame):
    frame = make_frame(
        at=[*build_times(0, 1, 2, 3, 4, 5, 9, 10), None],
        y=[None, 1.0, None, 3.0, None, None, 9.0, None, None],
    )

    def summarize_log(strategy):
        cells = imf.Imputer(strategy, order_by="at").run(frame).cells
        columns = (cells[name].to_list() for name in ("column", "value", "fallback", "reason"))
        return [
            " ".join(item for item in fields if isinstance(item, str))
            for column, *fields in zip(*columns, strict=True)
            if column == "y"
        ]

    long_gap, no_time = (
        "the gap is longer than `max_gap`",
        "the row lacks its `order_by` or `group_by` value",
    )
    assert summarize_log(imf.Interpolate(max_gap="2h")) == [
        "1.0 nearest value", "2.0", long_gap, long_gap, "9.0 nearest value", no_time,
    ]  # fmt: skip
    assert summarize_log(imf.Forward(max_gap=timedelta(hours=1))) == [
        "no earlier value to go by", "1.0", "3.0", long_gap, "9.0", no_time,
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("times", "max_gap"),
    [
        (pd.date_range("2024", periods=200, freq="100ms"), "0.1s"),
        (np.arange(200) * 0.1, 0.1),
        (pd.date_range("2024-10-01", periods=200, freq="D", tz="Europe/Berlin"), "1d"),
    ],
)
def test_max_gap_is_inclusive(times, max_gap):
    for values in ([1, None] * 100, [1, *[1, None] * 99, 1]):
        frame = pd.DataFrame({"t": times, "y": values})
        assert imf.impute(frame, imf.Forward(max_gap=max_gap), order_by="t")["y"].notna().all()


def test_forward_copies_value_finer_than_training_values(make_frame):
    imputer = imf.Imputer("forward", order_by="t").fit(make_frame(t=[0, 1], y=[1, 2]))
    assert imputer.transform(make_frame(t=[2, 3], y=[3.45, None]))["y"][1] == 3.45


def test_interpolate_takes_nearest_category(make_frame):
    frame = make_frame(t=[0, 1, 8, 9], state=["on", None, None, "off"])
    filled = imf.impute(frame, "interpolate", order_by="t")
    assert filled["state"].to_list() == ["on", "on", "off", "off"]


@pytest.mark.parametrize("columns", [{}, {"state": {"order": ["off", "on"]}}])
def test_forward_copies_unseen_category(make_frame, columns):
    imputer = imf.Imputer("forward", order_by="t", columns=columns)
    imputer.fit(make_frame(t=[0, 1], state=["off", "on"]))
    result = imputer.run(make_frame(t=[2, 3, 4, 5, 6], state=[None, "idle", None, "dead", None]))
    assert result.frame["state"].to_list() == ["on", "idle", "idle", "dead", "dead"]


def test_interpolation_explains_adjacent_values():
    frame = pl.DataFrame({"at": build_times(0, 1, 4), "y": [0.5, None, 8.0]})
    explanations = [
        imf.Imputer(method, order_by="at").run(frame, explain=True).cells["why"][0]
        for method in ("interpolate", "forward")
    ]
    assert explanations == ["0.5 at 1:00:00 before, 8 at 3:00:00 after", "0.5 at 1:00:00 before"]


@pytest.mark.parametrize(
    "training_values", [[1, 2], [LARGE_INTEGER, LARGE_INTEGER + 2], [1, LARGE_INTEGER]]
)
@pytest.mark.parametrize(
    "values", [[5, 9], [-LARGE_INTEGER, -LARGE_INTEGER - 4], [2**63 - 5, 2**63 - 1]]
)
def test_interpolation_is_exact_for_large_integers(training_values, values, tmp_path):
    history, (first, last) = pl.DataFrame({"t": [0, 1], "n": training_values}), values
    batch = pl.DataFrame({"t": range(2, 7), "n": [None, first, None, last, None]})
    imf.Imputer("forward", order_by="t").fit(history).save(tmp_path / "m.imf")
    result = imf.Imputer.load(tmp_path / "m.imf").run(batch)
    assert result.frame["n"].to_list() == [training_values[1], first, first, last, last]
    assert not result.cells["clipped"].any()
    interpolated = imf.Imputer("interpolate", order_by="t").fit(history).transform(batch)
    assert interpolated["n"].to_list()[1:] == [first, (first + last) // 2, last, last]


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", object])
def test_forward_clips_large_integers_to_bound(dtype):
    values = pd.Series([3, LARGE_INTEGER, None, 2**62 + 1, None], dtype=object).astype(dtype)
    frame = pd.DataFrame({"t": range(5), "n": values})
    filled = imf.impute(frame, "forward", order_by="t", columns={"n": {"max": 2**61}})
    assert filled["n"].tolist() == [3, LARGE_INTEGER, LARGE_INTEGER, 2**62 + 1, 2**61]


def test_forward_is_exact_for_large_integers_in_every_past_only_window():
    values = [1, None, *(v for i in range(8) for v in (LARGE_INTEGER + 2 * i, None))]
    frame = pl.DataFrame({"t": range(len(values)), "n": values})
    filled = imf.impute(frame, "forward", order_by="t", past_only=True)
    assert filled["n"].to_list() == frame["n"].forward_fill().to_list()

"""`frequency` inserts the absent rows of each series, and changes no existing row."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import imputeflow as imf

ABSENT = [3, 4, 8]
DAYS = pd.date_range("2026-03-25", periods=12)
HOURS = pd.date_range("2026-02-28 20:00", periods=12, freq="h")
BERLIN = {"periods": 12, "tz": "Europe/Berlin"}

TIME_COLUMNS = {
    "days": ("1d", {"time": DAYS}),
    "dates": (timedelta(days=1), {"time": DAYS.date}),
    "local_days": ("1d", {"time": pd.date_range("2026-03-25", **BERLIN)}),
    "elapsed_days": ("24h", {"time": pd.date_range("2026-03-25", freq="24h", **BERLIN)}),
    "repeated_hour": ("1h", {"time": pd.date_range("2026-10-25", freq="h", **BERLIN)}),
    "milliseconds": ("1ms", {"time": pd.date_range("2026-01-01", periods=12, freq="ms")}),
    "weeks": ("1w", {"time": pd.date_range("1969-12-01", periods=12, freq="W")}),
    "month_starts": ("1mo", {"time": pd.date_range("2026-01-01", freq="MS", **BERLIN)}),
    "month_ends": ("1mo", {"time": pd.date_range("2023-11-01", periods=12, freq="ME")}),
    "day_30": ("1mo", {"time": [DAYS[5] + pd.DateOffset(months=n) for n in range(8, 20)]}),
    "years": ("1y", {"time": pd.date_range("1965", periods=12, freq="YS")}),
    "month_text": ("1mo", {"time": pd.date_range("2026", periods=12, freq="MS").strftime("%Y-%m")}),
    "minute_text": ("1h", {"time": HOURS.strftime("%Y-%m-%dT%H:%M+02:00")}),
    "times_of_day": ("1h", {"time": (HOURS + timedelta(hours=6)).time}),
    "durations": ("1d", {"time": DAYS - DAYS[0]}),
    "integers": (5, {"time": np.arange(-10, 50, 5)}),
    "floats": (0.1, {"time": np.arange(12) / 10}),
    "decimals": (0.5, {"time": [Decimal(index * 5).scaleb(-1) for index in range(12)]}),
    "date_and_time": ("1h", {"date": HOURS.date, "time": HOURS.strftime("%H.%M.%S")}),
    "date_and_hour": (
        "1h",
        {"date": HOURS.tz_localize("Asia/Tokyo").normalize(), "hour": HOURS.hour},
    ),
    "month_and_day": ("1h", {"Month": HOURS.month, "Day": HOURS.day, "Hour": HOURS.hour}),
    "hours_1_to_24": ("8h", {"date": DAYS[np.arange(12) // 3], "hour": np.arange(12) % 3 * 8 + 8}),
    "day_and_hour": ("12h", {"day": np.arange(12) // 2 + 40, "hour": np.arange(12) % 2 * 12}),
    "year_and_month": (
        "3mo",
        {"year": np.arange(12) // 4 + 1968, "month": np.arange(12) % 4 * 3 + 1},
    ),
}


def build_panel(seed=0):
    """Return three hourly series in time order, without a third of their rows."""
    steps, sensors = np.divmod(np.arange(120), 3)
    times = HOURS[0] + pd.to_timedelta(steps * 60 + sensors * 7, "min")
    complete = pd.DataFrame({"sensor": sensors, "time": times, "x": steps * 2.0 + sensors})
    is_kept = (np.random.default_rng(seed).random(120) > 0.33) | (steps % 39 == 0)
    return complete, complete[is_kept]


PANEL_SETTINGS = {
    "strategy": "interpolate",
    "group_by": "sensor",
    "order_by": "time",
    "frequency": "1h",
}


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_insert_absent_rows_restores_the_time_columns(name):
    frequency, columns = TIME_COLUMNS[name]
    complete = pd.DataFrame({**columns, "x": 7})
    settings = {"order_by": list(columns), "frequency": frequency}
    filled = imf.impute(complete.drop(ABSENT), "mean", **settings)
    pd.testing.assert_frame_equal(filled, complete, check_exact=True)
    filled = imf.impute(pl.from_pandas(complete.drop(ABSENT)), "mean", **settings)
    assert_frame_equal(filled, pl.from_pandas(complete), check_exact=True)


@pytest.mark.parametrize(
    ("index", "frequency"),
    [
        (DAYS, "1d"),
        (pd.date_range("2026-03-25", name="time", **BERLIN), "1d"),
        (pd.period_range("2026Q1", periods=12, freq="Q"), "3mo"),
        (pd.Index(range(5, 17)), 1),
    ],
)
def test_insert_absent_rows_extends_a_time_index(index, frequency):
    complete = pd.DataFrame({"x": 1.5}, index)
    frame = complete.drop(index[ABSENT])
    filled = imf.impute(frame, "forward", order_by=index.name or "index", frequency=frequency)
    pd.testing.assert_frame_equal(filled, complete, check_freq=False)


def test_insert_absent_rows_extends_a_multiindex():
    complete, frame = (table.set_index(["sensor", "time"]).sort_index() for table in build_panel())
    pd.testing.assert_frame_equal(imf.impute(frame, **PANEL_SETTINGS), complete)


@pytest.mark.parametrize("value", [True, 2**60 + 1])
def test_insert_absent_rows_keeps_a_sparse_dtype(value):
    complete = pd.DataFrame({"step": [1, 2, 3], "x": pd.arrays.SparseArray([value] * 3)})
    filled = imf.impute(complete.drop(1), "forward", order_by="step", frequency=1)
    pd.testing.assert_frame_equal(filled, complete, check_exact=True)


def test_insert_absent_rows_keeps_other_index_labels():
    frame = pd.DataFrame({"step": [1, 3], "x": [1.0, 3.0]}, pd.Index([70, 90], name="order"))
    filled = imf.impute(frame, "interpolate", order_by="step", frequency=1)
    assert filled.index.tolist() == [70, pd.NA, 90]


@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize("sort_keys", [["time"], ["sensor", "time"]])
def test_insert_absent_rows_keeps_a_table_sorted(sort_keys, ascending):
    complete, frame = (
        table.sort_values(sort_keys, ascending=ascending, ignore_index=True)
        for table in build_panel()
    )
    pd.testing.assert_frame_equal(imf.impute(frame, **PANEL_SETTINGS), complete)


@pytest.mark.parametrize("seed", range(5))
def test_insert_absent_rows_keeps_every_existing_row_in_order(seed):
    complete, frame = build_panel(seed)
    extra_rows = [
        frame[5:8],
        frame[:3].assign(time=frame["time"] - timedelta(minutes=25)),
        frame[20:24].assign(time=frame["time"] + timedelta(minutes=30)),
        frame[:2].assign(time=frame["time"].where(frame["x"] < 0)),
        frame.iloc[[0, -1]].assign(sensor=np.nan),
    ]
    frame = pd.concat([frame, *extra_rows]).sample(frac=1, random_state=seed, ignore_index=True)
    frame["id"] = [f"row{index}" for index in frame.index]
    result = imf.Imputer(**PANEL_SETTINGS).run(frame)
    is_inserted = result.frame["id"].isna()
    pd.testing.assert_frame_equal(result.frame[~is_inserted].reset_index(drop=True), frame)
    expected = complete["time"].drop(build_panel(seed)[1].index)
    assert sorted(result.frame["time"][is_inserted]) == sorted(expected)
    assert result.report.inserted == len(expected)


def test_insert_absent_rows_accepts_local_midnights_in_utc():
    days = pd.date_range("2026-03-25", **BERLIN).tz_convert("UTC")
    frame = pd.DataFrame({"time": days.delete(8), "x": 1.0})
    assert imf.impute(frame, "mean", order_by="time", frequency="1d")["time"].tolist() == list(days)


def test_insert_absent_rows_reports_logs_and_flags_the_cells():
    frame = pd.DataFrame(
        {"day": DAYS, "order_id": range(12), "count": np.arange(12, dtype=np.int8), "open": True}
    ).drop(ABSENT)
    original = frame.copy()
    imputer = imf.Imputer(
        "interpolate",
        order_by="day",
        frequency="1d",
        indicators=["count"],
        key="day",
        columns={"open": {"fill": True}},
    )
    result = imputer.run(frame)
    assert result.frame.dtypes.astype(str).tolist()[1:] == ["Int64", "int8", "bool", "bool"]
    assert result.frame["count"].tolist() == list(range(12))
    assert np.flatnonzero(result.frame["count_imputed"]).tolist() == ABSENT
    cells = result.cells[result.cells["column"] == "order_id"]
    assert (cells["row"].tolist(), cells["day"].tolist()) == (ABSENT, list(DAYS[ABSENT]))
    assert set(cells["reason"]) == {"identifiers cannot be estimated"}
    assert "Filled 6 of 9 gaps in 12 rows; left 3. Inserted 3 rows." in str(result.report)
    pd.testing.assert_frame_equal(frame, original)


def test_insert_absent_rows_applies_to_a_saved_model(tmp_path):
    complete, frame = map(pl.from_pandas, build_panel())
    imputer = imf.Imputer(**PANEL_SETTINGS)
    assert_frame_equal(imputer.fit_transform(frame), complete)
    imputer.save(tmp_path / "model.imf")
    imputer = imf.Imputer.load(tmp_path / "model.imf")
    assert_frame_equal(imputer.run(frame).frame, complete)
    assert_frame_equal(imf.impute(frame.lazy(), **PANEL_SETTINGS).collect(), complete)
    query = imputer.transform(frame.lazy())
    assert_frame_equal(query.collect(engine="streaming"), complete)
    assert query.select(pl.len()).collect().item() == 120
    batches = imputer.transform_batches(frame.to_arrow().to_batches(10))
    assert_frame_equal(pl.DataFrame(pa.Table.from_batches(batches)), complete)
    assert imputer.transform(frame.clear()).is_empty()


@pytest.mark.parametrize(
    ("times", "frequency", "message"),
    [
        (pd.to_datetime(["2016", "2026"]), "1ms", "315,619,199,999 rows.*10,000,000.*rows 0 and 1"),
        (DAYS.date, "1h", "'time' cannot store"),
        ([1, 3], 0.5, "'time' cannot store"),
        ([2**60, 2**60 + 1024], 1, "'time' cannot store"),
        (DAYS, 1, "contains times. Use a duration such as 1h"),
        ([1, 3], "1d", "contains numbers"),
        (HOURS.time, "1mo", "contains no dates"),
        (pd.Categorical(["a", "b"], ordered=True), 1, "ordered categories"),
    ],
)
def test_insert_absent_rows_rejects_an_unsuitable_frequency(times, frequency, message):
    with pytest.raises(imf.DataError, match=message):
        imf.impute(pd.DataFrame({"time": times, "x": 1.0}), order_by="time", frequency=frequency)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({"frequency": value}, "positive duration")
            for value in ("1M", "0h", "0mo", -1, True, np.inf)
        ),
        ({"order_by": None}, "frequency requires `order_by`"),
        ({"drop": {"max_missing": 0.5}}, "would remove the rows"),
        ({"drop": {"if_missing": "x"}}, "would remove the rows"),
    ],
)
def test_fill_settings_reject_an_invalid_frequency(settings, message):
    with pytest.raises(imf.ConfigError, match=message):
        imf.impute(build_panel()[1], **PANEL_SETTINGS | settings)


def test_insert_absent_rows_rejects_outputs_that_cannot_take_rows():
    imputer = imf.Imputer("interpolate", order_by="x0", frequency=1)
    array = np.array([[1, 10], [3, 30]])
    assert imputer.fit_transform(array.astype(float)).tolist() == [[1, 10], [2, 20], [3, 30]]
    with pytest.raises(imf.DataError, match="Convert it to float"):
        imputer.fit_transform(array)
    with pytest.raises(imf.ConfigError, match="align with `y`"):
        imputer.fit_transform(array.astype(float), [0, 1])

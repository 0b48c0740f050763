import numpy as np
import pandas as pd
import polars as pl
import pytest

import imputeflow as imf

FITTED_ZONE = "America/New_York"


def build_series(start, row_count, frequency="h"):
    """Return a load that follows the local hour, with gaps of 12 rows."""
    times = pd.date_range(start, periods=row_count, freq=frequency, tz=FITTED_ZONE)
    noise = np.random.default_rng(0).normal(0, 0.1, row_count)
    load = 10 * np.sin(times.hour.to_numpy() * np.pi / 12) + noise
    return pd.DataFrame(
        {"time": times, "load": np.where(np.arange(row_count) % 50 > 37, np.nan, load)}
    )


def convert_zone(frame, zone):
    return frame.assign(time=frame["time"].dt.tz_convert(zone))


def format_times(frame):
    return frame.assign(time=frame["time"].map(pd.Timestamp.isoformat))


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.imf"
    imputer = imf.Imputer("linear", order_by="time", scoring=False)
    imputer.fit(build_series("2026-02-01", 700)).save(path)
    return path


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.copy,
        pl.from_pandas,
        format_times,
        lambda frame: frame.astype({"time": object}),
    ],
)
def test_loaded_imputer_gives_same_fills_in_any_time_zone(model_path, zone, convert):
    imputer, batch = imf.Imputer.load(model_path), build_series("2026-03-05", 200)  # spans DST
    converted = convert(convert_zone(batch, zone))
    filled = imputer.transform(converted)
    np.testing.assert_array_equal(filled["load"], imputer.transform(batch)["load"])
    assert filled["time"].equals(converted["time"])


def test_run_job_reads_csv_times_in_fitted_time_zone(model_path, tmp_path):
    batch = build_series("2026-03-05", 200)
    convert_zone(batch, "UTC").to_csv(tmp_path / "batch.csv", index=False)
    config = tmp_path / "job.yaml"
    config.write_text(f"input: batch.csv\noutput: out.parquet\nmodel: {{load: {model_path}}}\n")
    imf.run_job(config)
    expected = imf.Imputer.load(model_path).transform(batch)["load"]
    np.testing.assert_allclose(pl.read_parquet(tmp_path / "out.parquet")["load"], expected)


@pytest.mark.parametrize("convert", [lambda frame: frame.set_index("time"), format_times])
def test_fitted_imputer_keeps_time_zone_of_index_or_text(convert):
    imputer = imf.Imputer("linear", order_by="time").fit(convert(build_series("2026-02-01", 700)))
    batch = build_series("2026-03-05", 200)
    expected = imputer.transform(convert(batch))["load"]
    actual = imputer.transform(convert_zone(batch, "Asia/Tokyo").set_index("time", drop=False))
    np.testing.assert_array_equal(actual["load"], expected)


def test_fitted_imputer_evaluates_where_and_sentinels_in_fitted_time_zone():
    columns = {
        "load": {"where": "EXTRACT(hour FROM time) < 18"},
        "time": {"missing": ["2026-02-01 05:00"]},
    }
    frame = build_series("2026-02-01", 200)
    imputer = imf.Imputer("mean", columns=columns).fit(frame)
    expected = imputer.transform(frame)
    assert 0 < expected["load"].isna().sum() < frame["load"].isna().sum()
    assert expected["time"][5] != frame["time"][5]
    actual = imputer.transform(convert_zone(frame, "UTC"))
    pd.testing.assert_frame_equal(convert_zone(actual, FITTED_ZONE), expected)


def test_fitted_imputer_inserts_absent_days_in_fitted_time_zone():
    imputer = imf.Imputer("interpolate", order_by="time", frequency="1d")
    imputer.fit(build_series("2026-01-01", 30, "D"))
    complete = build_series("2026-03-01", 20, "D")
    filled = imputer.transform(convert_zone(complete.drop(index=[3, 15]), "UTC"))
    assert filled["time"].tolist() == complete["time"].tolist()

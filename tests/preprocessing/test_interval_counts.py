"""The report counts the absent rows of regular series, and names their frequency."""

import numpy as np
import pandas as pd
import pytest

import imputeflow as imf


def run_report(times, **settings):
    frame = pd.DataFrame({"time": times, "x": 1.0})
    return imf.Imputer("mean", order_by="time", **settings).run(frame).report


@pytest.mark.parametrize(
    ("times", "frequency"),
    [
        (pd.date_range("2026-05-01", periods=30), "1d"),
        (pd.date_range("2026-03-15", periods=30, tz="Europe/Berlin"), "1d"),
        (pd.date_range("2026-03-15", periods=30, freq="24h", tz="Europe/Berlin"), "24h"),
        (pd.date_range("2026-10-24 12:00", periods=30, freq="h", tz="Europe/Berlin"), "1h"),
        (pd.date_range("2026-05-01", periods=30, freq="90min"), "90min"),
        (pd.date_range("2026-05-01", periods=30, freq="100ms"), "100ms"),
        (pd.date_range("2026-05-01", periods=30, freq="28D"), "4w"),
        (pd.date_range("2026-05-01", periods=30, freq="30D"), "30d"),
        (pd.date_range("2026-05-01", periods=30, freq="MS"), "1mo"),
        (pd.date_range("2026-05-01", periods=30, freq="QE"), "3mo"),
        (pd.period_range("1990", periods=30, freq="Y"), "1y"),
        (np.arange(30) * 10, "10"),
        (np.arange(30) * 0.1, "0.1"),
    ],
)
def test_infer_frequency_names_the_step(times, frequency):
    report = run_report(pd.Index(times).delete([10, 11, 20]))
    assert (report.frequency, report.absent) == (frequency, 3)


def test_infer_frequency_is_shown_by_every_renderer():
    report = run_report(pd.date_range("2026-05-01", periods=30).delete([10, 11]))
    for text in (str(report), report.to_markdown(), report.to_html()):
        assert "2 absent rows" in text
        assert "frequency: 1d" in " ".join(text.split())
    assert imf.Report.from_json(report.to_json()).absent == 2
    assert "absent" not in str(run_report(pd.date_range("2026-05-01", periods=30)))


def test_infer_frequency_tolerates_duplicate_and_off_grid_rows():
    times = [*np.delete(np.arange(40.0), [10, 11, 20]), 3, 3, 5.5, 10.25, np.nan]
    assert run_report(times).absent == 3


@pytest.mark.parametrize("mean_interval", [0.2, 0.7, 1.5, 3, 60, 5000])
def test_infer_frequency_ignores_random_events(mean_interval):
    seconds = np.random.default_rng(0).exponential(mean_interval, 500).cumsum().astype(int)
    report = run_report(pd.to_datetime(seconds, unit="s"))
    assert (report.frequency, report.absent) == (None, 0)


@pytest.mark.parametrize(
    "times",
    [
        [year * 100 + month for year in (2025, 2026) for month in range(1, 13)],
        pd.Categorical([1, 2, 3, 4, 5, 7], ordered=True),
        [1, 2, 4],
    ],
)
def test_infer_frequency_ignores_codes_ranks_and_short_series(times):
    assert run_report(times).absent == 0


def test_infer_frequency_does_not_expect_february_29_without_a_year():
    days = pd.date_range("2026-02-20", periods=20).delete(15)
    frame = pd.DataFrame({"month": days.month, "day": days.day, "x": 1.0})
    assert imf.Imputer("mean", order_by=["month", "day"]).run(frame).report.absent == 1

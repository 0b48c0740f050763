from datetime import UTC, date, datetime, time, timedelta, timezone

import pandas as pd
import polars as pl
import pytest

from imputeflow.errors import ConfigError
from imputeflow.frames.dates import (
    DATE_PREFIX_REGEX,
    NUMERIC_DATETIME_REGEX,
    coerce_to_datetimes,
    convert_time_like,
    find_matching_patterns,
    parse_iso_datetime,
    parse_with_pattern,
    to_epoch_seconds,
    to_period_start,
    to_seconds_since_midnight,
)

DATE = date(2026, 1, 31)
EPOCH_SECONDS = datetime(2026, 1, 31, tzinfo=UTC).timestamp()


def parse_with_matching_patterns(text):
    """Return the distinct values that the format table's patterns give for `text`."""
    patterns = [pattern for pattern, _ in find_matching_patterns(text)]
    return {parse_with_pattern(pl.Series([text]), pattern).item() for pattern in patterns} - {None}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-01-31", datetime(2026, 1, 31)),
        ("2026-01-31 18:30", datetime(2026, 1, 31, 18, 30)),
        (
            "2026-01-31T18:30+02:00",
            datetime(2026, 1, 31, 18, 30, 0, 0, timezone(timedelta(hours=2))),
        ),
        ("2026-02-30", None),
        ("2026-1-31", None),
        ("01/02/2026", None),
        ("", None),
    ],
)
def test_parse_iso_datetime_accepts_only_valid_iso_dates(text, expected):
    assert parse_iso_datetime(text) == expected


@pytest.mark.parametrize("text", ["20260131", "2026-W05-6"])
def test_parse_iso_datetime_accepts_compact_forms_only_on_request(text):
    assert parse_iso_datetime(text) is None
    assert parse_iso_datetime(text, allow_compact=True) == datetime(2026, 1, 31)


@pytest.mark.parametrize(
    "text",
    [
        *("2026-1-31", "2026/01/31", "2026.01.31", "2026年1月31日"),
        *("31/01/2026", "1/31/2026", "31/01/26", "31-01-2026", "01-31-26", "31.1.2026"),
        *("31 Jan 2026", "31 January 2026", "31-Jan-2026", "31-Jan-26", "31JAN2026"),
        *("Jan 31, 2026", "January 31 2026"),
    ],
)
def test_format_table_parses_unambiguous_date(text):
    assert parse_with_matching_patterns(text) == {DATE}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("31/01/2026 6:30 PM", {datetime(2026, 1, 31, 18, 30)}),
        ("2026-01-31T18:30:00+02:00", {datetime(2026, 1, 31, 16, 30, tzinfo=UTC)}),
        ("18:30:05.25", {time(18, 30, 5, 250_000)}),
        ("01/02/2026", {date(2026, 2, 1), date(2026, 1, 2)}),
        ("10.01.26", {date(2026, 1, 10), time(10, 1, 26)}),
        ("20260131", set()),
    ],
)
def test_format_table_returns_every_interpretation(text, expected):
    assert parse_with_matching_patterns(text) == expected


def test_find_matching_patterns_separates_date_part():
    assert find_matching_patterns("2026-01-31 18:30") == [("%Y-%m-%d %H:%M", "%Y-%m-%d")]
    assert find_matching_patterns("18:30") == [("%H:%M", "")]


def test_parse_with_pattern_rejects_two_digits_for_four_digit_year():
    text = pl.Series(["31/01/2026", "31/01/26", None])
    assert parse_with_pattern(text, "%d/%m/%Y").to_list() == [DATE, None, None]


def test_parse_with_pattern_raises_config_error_for_invalid_pattern():
    with pytest.raises(ConfigError, match="Invalid date format '%Y-%m-%d %H'"):
        parse_with_pattern(pl.Series(["2026-01-31 18"]), "%Y-%m-%d %H")


def test_coerce_to_datetimes_infers_format_per_value():
    parsed = coerce_to_datetimes(pd.Index(["2026-01-31", "Jan 31, 2026", "never"]))
    assert parsed[:2].tolist() == [pd.Timestamp(DATE)] * 2
    assert pd.isna(parsed[2])


def test_coerce_to_datetimes_converts_mixed_offsets_to_utc():
    parsed = coerce_to_datetimes(pd.Index(["2026-01-31T01:00+01:00", "2026-01-31T02:00+02:00"]))
    assert parsed.tolist() == [pd.Timestamp(DATE, tz="UTC")] * 2


@pytest.mark.parametrize(
    ("value", "time_zone", "expected"),
    [
        (DATE, None, EPOCH_SECONDS),
        ("2026-01-31", "Europe/Berlin", EPOCH_SECONDS - 3600),
        ("2026-01-31T02:00+02:00", "Europe/Berlin", EPOCH_SECONDS),
        ("31/01/2026", None, None),
        (20260131, None, None),
    ],
)
def test_to_epoch_seconds_applies_time_zone_only_to_naive_values(value, time_zone, expected):
    assert to_epoch_seconds(value, time_zone) == expected


@pytest.mark.parametrize("value", ["2026-01", "2026-01-01", pd.Period("2026Q1")])
def test_to_period_start_returns_first_instant(value):
    assert to_period_start(value) == datetime(2026, 1, 1, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("value", "expected"),
    [("1:30", 5400), ("01.30.05", 5405), ("24:00", 86400), (time(1, 30), 5400), ("25:00", None)],
)
def test_to_seconds_since_midnight_parses_time_of_day(value, expected):
    assert to_seconds_since_midnight(value) == expected


@pytest.mark.parametrize(
    "value", ["2026-01-31", "2026-01-31 18:30:00", "2026-01-31T18:30:00+02:00", DATE]
)
def test_convert_time_like_inverts_to_epoch_seconds(value):
    assert convert_time_like(value, to_epoch_seconds(value)) == value


@pytest.mark.parametrize(
    ("text", "has_date_prefix", "is_numeric_datetime"),
    [
        ("31/01/2026 18:30", True, True),
        ("31/01/2026 (estimated)", True, False),
        ("31 Jan. 2026", True, False),
        ("31/01-2026", False, False),
        ("1.2.34567", False, False),
    ],
)
def test_date_regexes_classify_text(text, has_date_prefix, is_numeric_datetime):
    assert bool(DATE_PREFIX_REGEX.match(text)) == has_date_prefix
    assert bool(NUMERIC_DATETIME_REGEX.fullmatch(text)) == is_numeric_datetime

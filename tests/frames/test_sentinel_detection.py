import numpy as np
import polars as pl
import pytest

from imputeflow.frames.sentinel_detection import detect_sentinels


def make_rng():
    return np.random.default_rng(0)


def append_value(values, value, count=10):
    return np.concatenate([values, np.full(count, value)])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (append_value(make_rng().normal(5, 10, 200).round(1), -999, 1), {-999: True}),
        (append_value(make_rng().integers(0, 50_000, 200), -9999), {-9999: True}),
        (append_value(make_rng().normal(5, 10, 200).round(1), -99.9), {-99.9: True}),
        (append_value(make_rng().integers(1, 400, 200), -1, 40), {-1: False}),
        (append_value(make_rng().integers(10, 900, 200), -50, 3), {-50: False}),
        (
            append_value(append_value(make_rng().integers(1, 6, 200), 98), 99),
            {98: False, 99: False},
        ),
        (
            append_value(append_value(make_rng().integers(1, 6, 200), -8), -9),
            {-8: False, -9: False},
        ),
        (append_value(make_rng().normal(120, 25, 300).round(), 0), {0: False}),
        (append_value(make_rng().normal(0, 400, 200).round(), -999), {}),
        (append_value(make_rng().integers(0, 99, 200), 99), {}),
        (append_value(make_rng().exponential(5, 300).round(1), 0, 100), {}),
        (make_rng().integers(-2, 3, 200), {}),
        (make_rng().poisson(20, 300) * (make_rng().random(300) < 0.2), {}),
        (np.array([np.nan, np.inf, 1e308]), {}),
    ],
)
def test_detect_sentinels_finds_candidates_and_marks_only_impossible_values_certain(
    values, expected
):
    candidates = detect_sentinels([pl.Series("x", values)], [])
    assert {candidate.value: candidate.sure for candidate in candidates} == expected


@pytest.mark.parametrize(("column_count", "is_certain"), [(2, False), (3, True)])
def test_detect_sentinels_is_certain_of_negative_code_in_three_columns(column_count, is_certain):
    values = append_value(make_rng().integers(1, 6, 200), -9)
    columns = [pl.Series(f"x{index}", values) for index in range(column_count)]
    candidates = detect_sentinels(columns, [])
    assert [candidate.sure for candidate in candidates] == [is_certain] * column_count


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-999, 3, -999, None], [(-999, 2)]),
        ([-999.0, float("nan"), 3.5], [(-999, 1)]),
        ([-9999, -9999], [(-9999, 2)]),
        ([-200, -100, 5], [(-200, 1)]),
        ([-200, -101, 5], []),
        ([-1000, -999, 5], []),
        ([-9, 1, 2, 3, 999], []),
        ([], []),
    ],
)
def test_detect_sentinels_with_common_only_requires_isolated_common_minimum(values, expected):
    candidates = detect_sentinels([pl.Series("x", values)], common_only=True)
    assert [(candidate.value, candidate.cells) for candidate in candidates] == expected


def test_detect_sentinels_counts_non_response_categories():
    column = pl.Series("x", ["yes", "Unknown", "Unknown", None, "refused"])
    candidates = detect_sentinels([], [column])
    assert [(candidate.value, candidate.cells, candidate.sure) for candidate in candidates] == [
        ("Unknown", 2, False),
        ("refused", 1, False),
    ]

import pytest

from imputeflow.report.charts.svg import compute_ticks, truncate_middle


@pytest.mark.parametrize(
    ("low", "high", "min_step", "expected"),
    [(0, 9, 0, [0, 2, 4, 6, 8]), (-12, 12, 0, [-10, -5, 0, 5, 10]), (-0.5, 1.5, 1, [0, 1])],
)
def test_compute_ticks_returns_round_values_within_range(low, high, min_step, expected):
    assert compute_ticks(low, high, min_step=min_step) == expected


def test_truncate_middle_keeps_both_ends():
    assert truncate_middle("question_number_12", 9) == "quest…_12"
    assert truncate_middle("question1", 9) == "question1"

import pytest

from imputeflow.report import formatting


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (formatting.format_percentage(1e-7), "<0.1%"),
        (formatting.format_percentage(1 - 1e-7), ">99.9%"),
        (formatting.format_percentage(-1e-7, 0), "0%"),
        (formatting.format_number(99.97), "100"),
        (formatting.format_number(1234567.8), "1,234,568"),
        (formatting.format_number(0.001234), "0.00123"),
        (formatting.format_number(0.1403, reference=3.04), "0.14"),
        (formatting.format_duration(3 * 86_400), "3.0 days"),
    ],
)
def test_formatters_round_without_misleading(text, expected):
    assert text == expected

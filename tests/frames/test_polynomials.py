import numpy as np
import polars as pl
import pytest

import imputeflow as imf
from imputeflow.frames.polynomials import parse_comparisons


@pytest.mark.parametrize(
    "sql",
    [
        "y = a * b * (1 - c / 100)",
        "y = a / (b + c)",
        "y = ROUND(10000 * a / POWER(b, 2), 1)",
        "-y = 1.5e1 * SQRT(a) - (b - c)",
        'y = "a" - -b',
    ],
)
def test_parse_comparisons_solves_to_the_value_that_sql_computes(sql):
    frame = pl.DataFrame(np.random.default_rng(0).uniform(1, 5, (10, 3)), schema=list("abc"))
    left, right = sql.split(" = ")
    expected = frame.select(pl.sql_expr(right)).to_series() * (-1 if left == "-y" else 1)
    (comparison,) = parse_comparisons(sql)
    variables = [np.zeros(10), *(frame[name].to_numpy() for name in comparison.names[1:])]
    tolerance = 0.05 if "ROUND" in sql else 1e-9
    np.testing.assert_allclose(comparison.difference.solve(variables, 0), expected, atol=tolerance)


@pytest.mark.parametrize(
    "sql",
    [
        "a = b OR a = 1",
        "a BETWEEN 1 AND b",
        "a = 'x'",
        "a <> b",
        "a = ABS(b)",
        "a = b / 0",
        "1 = 1",
        "a = POWER(b + c, 99)",
    ],
)
def test_parse_comparisons_ignores_other_sql(sql):
    assert parse_comparisons(sql) == []


@pytest.mark.parametrize(
    ("sql", "row", "is_valid"),
    [
        ("c = a * b", (3, 0.1, 0.3), True),
        ("c = a * b", (1.234, 2.99, 3.69), True),
        ("c = a * b", (3, 2.99, 9.01), False),
        ("a + b = c", (0.1, 0.2, 0.3), True),
        ("a + b = c", (10.25, 1.35, 12.0), False),
        ("a + b = c", (10**13, 1, 10**13), False),
        ("a + b + c = 100", (33.3, 33.3, 33.3), True),
        ("a = b", (1.1, 1.2, 0), False),
        ("a + b = c AND a < b", (0.2, 0.1, 0.3), False),
        ("a + b - c BETWEEN 0 AND 0", (0.1, 0.2, 0.3), False),
    ],
)
def test_equation_check_allows_only_rounding_error(sql, row, is_valid):
    frame = pl.DataFrame(dict(zip("abc", row, strict=True)))
    if is_valid:
        assert imf.impute(frame, "mean", schema={"checks": [sql]}).equals(frame)
    else:
        with pytest.raises(imf.SchemaError):
            imf.impute(frame, "mean", schema={"checks": [sql]})

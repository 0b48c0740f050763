import numpy as np
import polars as pl
import pytest

from tests.constraints.tables import make_orders, mask_at_random
from tests.profiling.helpers import list_relations


def make_inputs(seed, row_count=300):
    rng = np.random.default_rng(seed)
    return {
        "a": rng.integers(1, 20, row_count) * 1.0,
        "b": rng.lognormal(3, 0.7, row_count).round(2),
        "c": rng.normal(170, 10, row_count).round(1),
        "rate": rng.choice([0, 0.05, 0.1, 0.2], row_count),
        "noise": rng.normal(size=row_count),
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("compute", "decimals", "expected"),
    [
        (lambda a, b, **_: a + b, 2, "y = a + b"),
        (lambda b, c, **_: c - b, 2, "c = b + y"),
        (lambda b, **_: 0.19 * b, 2, "y = 0.19 * b"),
        (lambda c, **_: 1.8 * c + 32, 1, "y = 1.8 * c + 32"),
        (lambda a, b, **_: a * b, 2, "y = a * b"),
        (lambda b, c, **_: 100 * b / c, 2, "y = 100 * b / c"),
        (lambda b, c, **_: 10_000 * b / c**2, 2, "y = 10000 * b / POWER(c, 2)"),
        (lambda a, b, rate, **_: a * b * (1 - rate), 2, "y = a * b * (1 - rate)"),
        (lambda a, b, c, **_: a * b + c, 2, "y = a * b + c"),
        (lambda a, b, c, rate, **_: a * b * (1 - rate) + c, 2, "y = a * b * (1 - rate) + c"),
    ],
)
def test_infer_equations_finds_exactly_the_generating_equation(compute, decimals, expected, seed):
    columns = make_inputs(seed)
    frame = pl.DataFrame(columns | {"y": compute(**columns).round(decimals)})
    assert list_relations(mask_at_random(frame, 0.1), "equation") == [expected]


def test_infer_equations_finds_each_link_of_a_chain():
    expected = {"net = quantity * unit_price", "tax = 0.19 * net", "gross = net + tax"}
    assert expected <= set(list_relations(mask_at_random(make_orders(500), 0.1)))


def test_infer_equations_finds_constant_with_many_rounded_parts():
    parts = (100 * np.random.default_rng(0).dirichlet(np.ones(9), 400)).round(1)
    frame = mask_at_random(pl.DataFrame(parts, schema=list("abcdefghi")), 0.05)
    assert list_relations(frame, "equation") == ["a + b + c + d + e + f + g + h + i = 100"]


def test_infer_equations_tolerates_typos_and_mixed_decimals():
    columns = make_inputs(0, 600)
    y = (columns["b"] / columns["c"] * 100).round(2)
    y[300:] = y[300:].round(1)
    y[:6] *= [10, 1000, 0.1, 2, 1.1, -1]
    assert list_relations(columns | {"y": y}, "equation") == ["y = 100 * b / c"]


def test_infer_equations_keeps_a_term_that_is_rarely_nonzero():
    columns = make_inputs(0, 600)
    fee = np.where(np.arange(600) % 50 == 0, 25.0, 0)
    frame = columns | {"fee": fee, "y": (columns["a"] + columns["b"] + fee).round(2)}
    assert list_relations(frame, "equation") == ["y = a + b + fee"]


@pytest.mark.parametrize("row_count", [30, 300])
@pytest.mark.parametrize("decimals", [0, 1, 6])
@pytest.mark.parametrize("seed", range(3))
def test_infer_equations_rejects_mere_correlation(row_count, decimals, seed):
    rng = np.random.default_rng(seed)
    values = 20 * rng.normal(size=(row_count, 2)) @ rng.normal(size=(2, 8))
    values += rng.normal(size=values.shape) * 3 * 10.0 ** -min(decimals, 1)
    sparse = rng.poisson(0.03, (row_count, 3))
    assert list_relations(np.hstack([values.round(decimals), sparse]), "equation") == []

"""The cell log: keys, donors and rules."""

import numpy as np
import pandas as pd
import pytest

import imputeflow as imf
from tests.evaluation.synthetic_data import build_heteroscedastic_frame


def test_cell_log_keeps_key_dtypes(make_frame):
    frame = make_frame(ticket=[2**60, 2**60 + 1], value=["a", "b"], y=[4.0, None])
    cells = imf.Imputer("mean", key=["ticket", "value"]).run(frame).cells
    assert list(cells.columns)[:5] == ["row", "ticket", "key_value", "column", "value"]
    assert [cells[name][0] for name in cells.columns[:5]] == [1, 2**60 + 1, "b", "y", "4.0"]


def test_cell_log_lists_knn_donors_and_distances(make_frame):
    frame = make_frame(g=list("babab"), x=[0.0, 1.0, 5.0, 2.0, 2.0], y=[10.0, 7.0, 20.0, 7.0, None])
    knn = imf.KNN(k=2, scale="none")
    cells = imf.Imputer(knn, group_by="g").run(frame, explain=True).cells
    assert (list(cells["donors"][0]), cells["value"][0]) == ([0, 2], "15.0")
    # As in scikit-learn: one shared column of two.
    assert list(cells["distances"][0]) == pytest.approx([2 * 2**0.5, 3 * 2**0.5])


def test_cell_log_numbers_donors_before_dropping_rows(make_frame):
    frame = make_frame(x=[None, 5.0, 1.0, 1.0], y=[1.0, 2.0, 3.0, None])
    cells = imf.Imputer(imf.KNN(k=1), drop={"if_missing": "x"}).run(frame, explain=True).cells
    assert (cells["row"][0], list(cells["donors"][0])) == (3, [2])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["adaptive_knn", "auto"])
def test_cell_log_donors_are_observed_and_close(method):
    _, frame = build_heteroscedastic_frame(600)
    cells = imf.Imputer(method, scoring={"enabled": False}).run(frame, explain=True).cells
    cells = cells.filter(column="y").explode("donors")
    assert frame["y"][cells["donors"]].null_count() == 0
    assert (frame["x"][cells["donors"]] - frame["x"][cells["row"]]).abs().median() < 0.2


def test_cell_log_shows_tree_rule(make_frame):
    frame = make_frame(
        area=[1000, 1200, 1500, 1800, 2000, 1900], price=[200.0, 220, 250, 300, 320, None],
    )  # fmt: skip
    result = imf.Imputer(imf.Tree(max_depth=1, min_samples_leaf=1)).run(frame, explain=True)
    assert result.cells["why"][0] == "area > 1500"
    rules = result.report.column("price").insight.rules
    assert [(rule.fill, rule.rows) for rule in rules] == [("223.333", 3)]


@pytest.mark.parametrize("target", ["number", "label"])
@pytest.mark.slow
def test_cell_log_rules_hold_for_their_rows(target):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.integers(50, size=600) * 1.0, "c": rng.choice(list("pqrs"), 600)}
    )
    score = frame["x"] // 20 + frame["c"].isin(["p", "s"]) * 3
    frame["y"] = score if target == "number" else "k" + score.astype(str)
    frame = frame.mask(rng.random(frame.shape) < 0.2)
    cells = imf.Imputer(imf.Tree(max_depth=4)).run(frame, explain=True).cells

    def is_satisfied(condition, row):
        name = "c" if condition.lstrip("(").startswith("c") else "x"
        if pd.isna(row[name]) or condition.endswith(" missing"):
            return pd.isna(row[name]) == ("missing" in condition and "not missing" not in condition)
        expression = condition.strip("()").removesuffix(" or missing")
        if name == "x":
            return bool(pd.eval(expression, local_dict={"x": row["x"]}))
        return (row["c"] in expression.replace(",", "").split()) != (
            " not " in expression or "none" in expression
        )

    for cell in cells[cells["column"] == "y"].itertuples():
        assert all(is_satisfied(term, frame.loc[cell.row]) for term in cell.why.split(" and ")), (
            cell
        )

"""Inequalities between two columns under `schema.checks` constrain the fills."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import imputeflow as imf


def test_inequality_moves_fill_and_logs_it_as_clipped(make_frame):
    frame = make_frame(start=[1, 2, 50, None], finish=[3, 5, None, 2])
    result = imf.Imputer("mean", schema={"checks": ["start < finish"]}, round=True).run(frame)
    assert (result.frame["finish"][2], result.frame["start"][3]) == (51, 1)
    assert result.cells["clipped"].to_list() == [True, True]
    assert result.report.column("finish").clipped == 1


def test_inequality_applies_to_dates(make_frame):
    frame = make_frame(start=[date(2025, 1, 1), date(2025, 6, 1)], end=[date(2025, 1, 5), None])
    schema, columns = {"checks": ['"end" >= start']}, {"end": {"fill": True}}
    filled = imf.impute(frame, "mean", schema=schema, columns=columns)
    assert filled["end"][1] == filled["start"][1]


@pytest.mark.parametrize("seed", range(10))
def test_inequality_chain_always_holds(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 50, (60, 1)) + rng.uniform(3, 5, (60, 4)).cumsum(axis=1)
    frame = pd.DataFrame(values.round(seed % 3), columns=list("abcd"))
    frame = frame.mask(rng.random(frame.shape) < 0.4).astype({"c": "float32"})
    schema = {"checks": ["c < d", "a <= b AND b < c"]}
    filled = imf.impute(frame, "random", schema=schema, round=seed % 2 == 0)
    assert filled.eval("a <= b < c < d").all()

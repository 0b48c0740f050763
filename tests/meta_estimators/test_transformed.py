import numpy as np
import polars as pl
import pytest

import imputeflow as imf
from tests.constraints.tables import mask_rows

PERIOD = {"columns": {"wind": {"period": 360}}}


def measure_arcs(left, right):
    return np.abs((np.asarray(left) - np.asarray(right) + 180) % 360 - 180)


@pytest.mark.parametrize(
    ("angles", "period", "expected"),
    [
        ([350.0, None, None, 20.0], 360, [350, 0, 10, 20]),
        ([170.0, None, None, -160.0], 360, [170, -180, -170, -160]),
        ([11, None, None, 2, 12], 12, [11, 12, 1, 2, 12]),
    ],
)
def test_interpolate_takes_the_shorter_arc(angles, period, expected):
    frame = pl.DataFrame({"t": range(len(angles)), "x": angles})
    filled = imf.impute(frame, "interpolate", order_by="t", columns={"x": {"period": period}})
    assert filled["x"].to_list() == expected


@pytest.mark.parametrize(
    ("method", "keywords"), [("mean", PERIOD), ("median", PERIOD), ("auto", {})]
)
def test_mean_of_angles_is_circular(method, keywords):
    frame = pl.DataFrame({"wind_direction": [350.0, None, 10.0]})
    frame = frame.rename({"wind_direction": "wind"}) if keywords else frame
    assert imf.impute(frame, method, **keywords).item(1, 0) == 0


@pytest.mark.parametrize("method", ["knn", "auto"])
def test_learned_method_predicts_and_scores_around_the_circle(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-40, 40, 300)
    frame = pl.DataFrame({"x": x, "wind": (x + rng.normal(0, 5, 300)) % 360})
    result = imf.Imputer(method, effort="low", **PERIOD).run(mask_rows(frame, range(50), "wind"))
    assert result.frame["wind"].is_between(0, 360, "left").all()
    assert measure_arcs(result.frame["wind"], frame["wind"]).max() < 25
    assert result.report.column("wind").scores.error.value < 8

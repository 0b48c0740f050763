"""Numbers at the limits of float64: subnormal floats, and integers that it cannot represent."""

import numpy as np
import pandas as pd
import pytest

import imputeflow as imf

LARGE = 2**60

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    ("strategy", "settings"),
    [("auto", {"order_by": "time"}), ("adaptive_knn", {}), ("forest", {}), ("random", {})],
)
def test_imputer_fills_subnormal_floats(strategy, settings):
    rng = np.random.default_rng(0)
    subnormals = rng.random(60) * 1e-310
    mixed = np.where(np.arange(60) < 50, subnormals, rng.normal(size=60))
    frame = pd.DataFrame({"x": subnormals, "mixed": mixed, "y": rng.normal(size=60)})
    frame = frame.mask(rng.random(frame.shape) < 0.05).assign(time=np.arange(60))
    result = imf.Imputer(strategy, **settings).run(frame, interval=0.9)
    assert np.isfinite(result.frame).all(axis=None)
    assert result.frame["x"].between(-1e-309, 1e-309).all()
    assert result.frame[frame.notna()].equals(frame)


@pytest.mark.parametrize("huge", [10**400, -(10**400), 10**200], ids=["1e400", "-1e400", "1e200"])
def test_imputer_keeps_and_ignores_huge_integers(huge):
    columns = {"x": [huge, 2, 4, None], "mixed": [huge, 2.5, 3.5, None], "all": [*[huge] * 3, None]}
    result = imf.Imputer("mean").run(pd.DataFrame(columns, dtype=object))
    assert result.frame.to_dict("list") == {
        "x": [huge, 2, 4, 3],
        "mixed": [huge, 2.5, 3.5, 3.0],
        "all": columns["all"],
    }
    assert result.report.column("all").reasons == {"no finite observed value to learn from": 1}


@pytest.mark.parametrize("strategy", ["mode", "random", imf.Constant(value=LARGE + 1)])
def test_imputer_copies_large_integer_exactly(make_frame, strategy, tmp_path):
    frame = make_frame(x=[0, *[LARGE + 1] * 30, None])
    if isinstance(frame, pd.DataFrame):
        frame["x"] = pd.array([0, *[LARGE + 1] * 30, None], "Int64")
    imf.Imputer(strategy, columns={"x": {"min": 1}}).fit(frame).save(tmp_path / "model.imf")
    assert imf.Imputer.load(tmp_path / "model.imf").transform(frame)["x"][31] == LARGE + 1


def test_mode_distinguishes_integers_that_are_equal_as_floats():
    values = [0, 0, 0, LARGE + 1, LARGE + 1, LARGE + 2, LARGE + 2, None, LARGE + 3, None]
    frame = pd.DataFrame({"x": pd.array(values, "Int64"), "group": [*"aaaaaaaabb"]})
    assert imf.impute(frame, "mode", group_by="group")["x"][[7, 9]].tolist() == [0, LARGE + 3]


def test_constant_keeps_large_integer_in_column_of_small_ones():
    frame = pd.DataFrame({"x": pd.array([1, None], "Int64")})
    assert imf.impute(frame, imf.Constant(value=LARGE + 1))["x"][1] == LARGE + 1
    with pytest.raises(imf.ConfigError, match="cannot take the constant"):
        imf.impute(frame, imf.Constant(value=2**63))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"order_by": "huge"}, "'huge' contains an integer beyond 1e308"),
        ({"columns": {"x": {"where": "huge > 1"}}}, "'huge > 1' cannot be evaluated"),
    ],
)
def test_impute_rejects_huge_integer_in_order_or_condition(settings, message):
    frame = pd.DataFrame({"huge": pd.Series([1, 10**400], dtype=object), "x": [1.0, None]})
    with pytest.raises(imf.ImputeflowError, match=message):
        imf.impute(frame, "mean", **settings)

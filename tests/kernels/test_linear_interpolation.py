import numpy as np
import pytest

from imputeflow.errors import ModelFileError
from imputeflow.kernels.linear_interpolation import interpolate_knots


@pytest.mark.parametrize("knot_count", [1, 2, 7, 64])
def test_interpolate_knots_matches_numpy_interp(knot_count):
    rng = np.random.default_rng(knot_count)
    knots = np.sort(rng.normal(size=knot_count))
    knot_values = rng.normal(size=knot_count)
    points = np.concatenate([rng.normal(size=500) * 2, knots, [-np.inf, np.inf]])
    expected = np.interp(points, knots, knot_values)
    np.testing.assert_allclose(interpolate_knots(points, knots, knot_values), expected)
    assert np.isnan(interpolate_knots(np.array([np.nan]), knots, knot_values)).all()


def test_interpolate_knots_rejects_unequal_lengths():
    with pytest.raises(ModelFileError, match="2 interpolation knots and 3 knot values"):
        interpolate_knots(np.ones(1), np.ones(2), np.ones(3))

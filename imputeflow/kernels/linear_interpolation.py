"""Piecewise-linear interpolation, optimized for few knots and unsorted points.

The binary search of `numpy.interp` mispredicts branches on unsorted points. Counting the knots
below each point is branch-free and vectorizes.
"""

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.errors import ModelFileError
from imputeflow.kernels.jit import jit_kernel, make_readonly_type, make_writable_type


def interpolate_knots(points: Floats, knots: Floats, knot_values: Floats) -> Floats:
    """Return the equivalent of `numpy.interp(points, knots, knot_values)` for ascending `knots`.

    The result is constant beyond the outer knots, and NaN where `points` is NaN.
    """
    if not 0 < len(knots) == len(knot_values):
        raise ModelFileError(
            f"The model is corrupt: it has {len(knots)} interpolation knots and "
            f"{len(knot_values)} knot values. Fit and save it again."
        )
    slopes = np.zeros(len(knots))
    results = np.empty(len(points))
    _interpolate(np.ascontiguousarray(points, np.float64), knots, knot_values, slopes, results)
    return results


@jit_kernel(*[make_readonly_type("float64")] * 3, *[make_writable_type("float64")] * 2)
def _interpolate(
    points: Floats, knots: Floats, knot_values: Floats, slopes: Floats, results: Floats
) -> None:
    last_knot = len(knots) - 1
    for knot in range(last_knot):
        if knots[knot + 1] > knots[knot]:
            rise = knot_values[knot + 1] - knot_values[knot]
            slopes[knot] = rise / (knots[knot + 1] - knots[knot])
    for index in range(len(points)):
        point = min(max(points[index], knots[0]), knots[last_knot])
        lower_knot_count = 0
        for knot in range(len(knots)):
            lower_knot_count += knots[knot] <= point
        segment = max(lower_knot_count - 1, 0)
        value = knot_values[segment] + slopes[segment] * (point - knots[segment])
        results[index] = value if points[index] == points[index] else np.nan

"""Infers a column's value grid: its decimals or multiples, its levels and its sign."""

import math
from dataclasses import replace

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.constraints.column_domain import ColumnDomain
from imputeflow.constraints.constraint_spec import ConstraintSpec
from imputeflow.constraints.value_constraints import ValueConstraints
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.scalar_conversion import MAX_EXACT_INTEGER

_MAX_DECIMAL_PLACES = 9
_MAX_RESOLUTION_VALUES = 2000
_MAX_OFF_GRID_FRACTION = 0.01
# The values are multiples of a number such as 25 if that has at most this probability by chance.
_MAX_COMMON_DIVISOR_P_VALUE = 1e-5
# A column has discrete levels if a new value is unlikely to be an unseen one. The fraction of the
# values that occur once estimates that probability (Good-Turing).
_MAX_UNSEEN_PROBABILITY = 0.02
_MIN_VALUES_PER_LEVEL = 4
_MAX_LEVELS = 2048
_MAX_BOUNDED_LEVELS = 12
_MIN_CODE_LEVELS = 30
_MIN_POINT_MASS_FRACTION = 0.2
_MAX_EMPTY_INTERVAL_P_VALUE = 0.02


def fit_domain(
    values: Floats, codec: ColumnCodec, spec: ConstraintSpec, column: int
) -> ColumnDomain:
    """Measure one encoded column. Its grid binds fills only if it is in `spec.rounded_targets`."""
    is_auxiliary = column >= len(spec.value_constraints)
    declared = ValueConstraints() if is_auxiliary else spec.value_constraints[column]
    if codec.is_label and not is_auxiliary:
        declared = replace(declared, lower=0, upper=len(codec.categories) - 1, step=1)
    observed = values[~np.isnan(values)]
    if is_auxiliary or not len(observed):
        return ColumnDomain(declared=declared, is_categorical=codec.is_label)
    levels, counts = np.unique(observed, return_counts=True)
    resolution = declared.step
    if codec.kind in ("number", "integer"):
        resolution = _measure_resolution(levels, counts) if not codec.integer_offset else 1
    domain = ColumnDomain(
        declared=declared,
        is_categorical=codec.is_label,
        resolution=resolution,
        observed_range=(levels[0], levels[-1]),
        center=float(observed.mean()),
        scale=float(observed.std()) or 1,
    )
    if codec.kind not in ("number", "integer") or codec.integer_offset:
        return domain
    if column not in spec.rounded_targets:
        return domain.replace_fields(step=resolution * (column in spec.rounded_terms))

    lower = upper = None
    if levels[0] >= 0:
        lower = min(levels[0], resolution)
    starts, ends = (
        _find_unused_digit_ranges(levels) if resolution == 1 else (levels[:0], levels[:0])
    )
    if _has_discrete_levels(counts):
        starts, ends = levels[:-1], levels[1:]
        if len(levels) <= _MAX_BOUNDED_LEVELS:
            lower, upper = float(levels[0]), float(levels[-1])
    elif _has_isolated_minimum(levels, counts):
        starts, ends = levels[:1], levels[1:2]
    is_wide = ends - starts > 1.5 * resolution
    return domain.replace_fields(
        step=resolution,
        lower=lower,
        upper=upper,
        excluded_starts=starts[is_wide],
        excluded_ends=ends[is_wide],
    )


def _find_unused_digit_ranges(levels: Floats) -> tuple[Floats, Floats]:
    """Return the open intervals between 1459 and 1500, or 201812 and 201901, in such codes."""
    hundreds, remainders = np.divmod(levels, 100)
    if (
        len(levels) < _MIN_CODE_LEVELS
        or remainders.max() >= 60
        or not 2 <= np.ptp(hundreds) < _MAX_LEVELS
    ):
        return levels[:0], levels[:0]
    bases = 100 * np.arange(hundreds[0], hundreds[-1] + 1)
    return bases + remainders.max(), bases + 100 + remainders.min()


def _measure_resolution(levels: Floats, counts: Ints) -> float:
    """Return the coarsest step of which nearly all values are multiples, or 0 if there is none."""
    stride = len(levels) // _MAX_RESOLUTION_VALUES + 1
    levels, counts = levels[::stride], counts[::stride]
    with np.errstate(over="ignore"):
        is_float32 = (levels.astype(np.float32) == levels).all()
    epsilon = np.finfo(np.float32 if is_float32 else np.float64).eps
    for decimal_places in range(_MAX_DECIMAL_PLACES + 1):
        scaled = levels * 10.0**decimal_places
        multiples = np.rint(scaled)
        tolerances = 4 * epsilon * np.abs(scaled) if decimal_places else 0
        is_on_grid = np.abs(scaled - multiples) <= tolerances
        # A value that would be rounded to zero is no exception, but the small end of a wide range.
        if (
            counts[~is_on_grid].sum() > _MAX_OFF_GRID_FRACTION * counts.sum()
            or not multiples[~is_on_grid].all()
        ):
            continue
        if np.max(tolerances) > 0.1 or np.abs(multiples).max() >= MAX_EXACT_INTEGER:
            return 0  # the float's own precision is reached
        divisor = int(np.gcd.reduce(multiples[is_on_grid].astype(np.int64))) or 1
        is_significant = (is_on_grid.sum() - 1) * math.log(divisor) > -math.log(
            _MAX_COMMON_DIVISOR_P_VALUE
        )
        is_exact = not decimal_places or 10**decimal_places % divisor == 0
        return (divisor if is_significant and is_exact else 1) / 10.0**decimal_places
    return 0


def _has_discrete_levels(counts: Ints) -> bool:
    value_count = counts.sum()
    return bool(
        len(counts) <= min(_MAX_LEVELS, value_count / _MIN_VALUES_PER_LEVEL)
        and (counts == 1).sum() <= _MAX_UNSEEN_PROBABILITY * value_count
    )


def _has_isolated_minimum(levels: Floats, counts: Ints) -> bool:
    """Return whether the minimum is a point mass far from the rest, as for a pool's area."""
    if counts[0] < _MIN_POINT_MASS_FRACTION * counts.sum() or len(levels) < 3:
        return False
    # The probability that the k smallest other values avoid the interval, if they are uniform.
    distances = levels[1:] - levels[0]
    log_p_values = counts[1:-1].cumsum() * np.log((1 - distances[0] / distances[1:]).clip(1e-300))
    return bool(
        log_p_values[len(log_p_values) // 2 :].min() < math.log(_MAX_EMPTY_INTERVAL_P_VALUE)
    )

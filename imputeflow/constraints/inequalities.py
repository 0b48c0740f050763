"""Inequalities between two columns, such as `start <= finish`, enforced by bound propagation."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from imputeflow.arrays import Floats, Mask
from imputeflow.constraints.relation import Domains, Relation, RowState

_GRID_TOLERANCE = 1e-9  # in units of the rounding step
_STRICT_MARGIN = 1e-6  # relative; separates the two sides of a strict inequality of floats


class Inequality(Relation):
    """`columns[0] <= columns[1]`, or `<` if strict."""

    kind: Literal["inequality"] = "inequality"
    is_strict: bool = False
    is_local: bool = False
    """Whether a value bounds the other column only while it is within its own fitted range."""
    offset: float = 0
    """The `integer_offset` of the first column's codec minus that of the second."""

    def find_violations(self, values: Mapping[int, Floats]) -> Mask:
        smaller, larger = values[self.columns[0]] + self.offset, values[self.columns[1]]
        return smaller >= larger if self.is_strict else smaller > larger


def clip_to_inequalities(
    inequalities: Mapping[int, Inequality], state: RowState, column: int, domains: Domains
) -> None:
    """Clip the estimates of `column` to the range in which all `inequalities` can still hold.

    `inequalities` are keyed by their source index. If the range is empty, the lower bound wins.
    """
    lower, upper = {}, {}
    for index in {index for inequality in inequalities.values() for index in inequality.columns}:
        lower[index], upper[index] = (
            np.where(np.isnan(state[index].values), bound, state[index].values)
            for bound in domains[index].declared.bounds
        )

    def compute_bounds(inequality: Inequality) -> tuple[Floats, Floats]:
        """Return the minimum of the larger column and the maximum of the smaller one."""
        (smaller, larger), is_strict = inequality.columns, inequality.is_strict
        minimum, maximum = lower[smaller] + inequality.offset, upper[larger] - inequality.offset
        if inequality.is_local:
            minimum[minimum > domains[smaller].observed_range[1]] = -np.inf
            maximum[maximum < domains[larger].observed_range[0]] = np.inf
        return (
            _round_bound(minimum, domains[larger].fill_step, is_strict, 1),
            _round_bound(maximum, domains[smaller].fill_step, is_strict, -1),
        )

    cells, rows = state[column], np.arange(state.row_count)
    with np.errstate(over="ignore", invalid="ignore"):
        # Each pass propagates a bound across one more inequality of a chain such as a < b < c.
        for _ in range(len(inequalities) - 1):
            has_changed = False
            for inequality in inequalities.values():
                (smaller, larger), (minimum, maximum) = (
                    inequality.columns,
                    compute_bounds(inequality),
                )
                is_raised = (minimum > lower[larger]) & np.isnan(state[larger].values)
                is_lowered = (maximum < upper[smaller]) & np.isnan(state[smaller].values)
                lower[larger][is_raised] = minimum[is_raised]
                upper[smaller][is_lowered] = maximum[is_lowered]
                has_changed |= bool(is_raised.any() or is_lowered.any())
            if not has_changed:
                break
        for side, clip in enumerate((np.fmin, np.fmax)):
            for source, inequality in inequalities.items():
                if inequality.columns[side] == column and column in inequality.targets:
                    bound = compute_bounds(inequality)[1 - side]
                    cells.move_estimates(rows, clip(cells.estimates, bound), source)


def _round_bound(bounds: Floats, step: float, is_strict: bool, direction: int) -> Floats:
    """Round `bounds` up (`direction` 1) or down (-1) to `step`; `is_strict` excludes equality."""
    if not step:
        return bounds + is_strict * direction * _STRICT_MARGIN * (np.abs(bounds) + _STRICT_MARGIN)
    steps = direction * bounds / step
    multiples: Floats = (
        np.floor(steps + _GRID_TOLERANCE) + 1 if is_strict else np.ceil(steps - _GRID_TOLERANCE)
    )
    return direction * step * multiples

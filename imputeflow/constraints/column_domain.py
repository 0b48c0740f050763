"""`ColumnDomain`: the values that a column takes, as far as its training values show."""

import numpy as np
from pydantic import Field

from imputeflow.arrays import Floats, Mask
from imputeflow.constraints.value_constraints import ValueConstraints, round_to_step
from imputeflow.methods.base import SerializableState


class ColumnDomain(SerializableState):
    """The value grid and the range of one encoded column."""

    declared: ValueConstraints = Field(default_factory=ValueConstraints)
    """What the settings, the schema and the column's kind require."""
    is_categorical: bool = False
    resolution: float = 0
    """The training values are multiples of this; 0 if they are continuous."""
    step: float = 0
    """The inferred rounding step of fills: `resolution`, or 0 if fills are not rounded."""
    lower: float | None = None
    """An inferred bound of predictions. Unlike a declared one, it does not limit deductions."""
    upper: float | None = None
    excluded_starts: Floats = Field(default_factory=lambda: np.empty(0))
    """With `excluded_ends`, the ascending open intervals in which the column has no values."""
    excluded_ends: Floats = Field(default_factory=lambda: np.empty(0))
    period: float | None = None
    """The period of an angle, whose fills lie in [`period_start`, `period_start + period`)."""
    period_start: float = 0
    observed_range: tuple[float, float] = (0, 0)
    center: float = 0
    scale: float = 1
    """The standard deviation of the training values, or 1 if it is 0."""

    @property
    def fill_step(self) -> float:
        """The rounding step of fills, declared or inferred."""
        return max(self.step, self.declared.step)

    @property
    def bounds(self) -> tuple[float, float]:
        """The range within which an equation may move a prediction."""
        lower, upper = self.declared.bounds
        if (minimum := self.observed_range[0]) >= 0:  # a column that is never zero stays positive
            lower = max(lower, self.lower or min(minimum, self.fill_step))
        return lower, upper if self.upper is None else min(upper, self.upper)

    @property
    def has_floor(self) -> bool:
        """Whether the values pile up at zero or have few levels, so that the lowest is a limit."""
        return self.observed_range[0] == 0 or self.upper is not None

    def snap_predictions(self, predictions: Floats, is_extrapolated: Mask | None = None) -> Floats:
        """Return the nearest values of the inferred grid.

        A prediction that `is_extrapolated` follows a series that has left its training range, so
        it is only rounded.
        """
        values = predictions
        if self.lower is not None or self.upper is not None:
            values = np.clip(values, self.lower, self.upper)
        if len(self.excluded_starts):
            indices = (np.searchsorted(self.excluded_starts, values) - 1).clip(0)
            starts, ends = self.excluded_starts[indices], self.excluded_ends[indices]
            nearest = np.where(values - starts <= ends - values, starts, ends)
            values = np.where((starts < values) & (values < ends), nearest, values)
        if is_extrapolated is not None:
            values = np.where(is_extrapolated, predictions, values)
        if self.period:
            # Round first, or a value just below the period would be rounded up to it.
            offsets = round_to_step(values, self.fill_step or 1e-9)
            values = (offsets - self.period_start) % self.period + self.period_start
        return round_to_step(values, self.step)

    def round_fills(self, values: Floats) -> Floats:
        """Round to the step and apply the declared constraints, ignoring the inferred range."""
        return self.declared.project(round_to_step(values, self.step))

    def project(self, predictions: Floats) -> Floats:
        """Return the nearest values that are on the inferred grid and are declared feasible."""
        return self.declared.project(self.snap_predictions(predictions))

    def list_alternatives(self, fills: Floats, count: int) -> Floats:
        """Return a row of up to 2 * `count` grid values around each fill, nearest first."""
        offsets = np.arange(count) - count // 2
        alternatives = fills[:, None] + offsets * self.fill_step
        if len(self.excluded_starts):  # the adjacent levels may be many steps away
            levels = np.union1d(self.excluded_starts, self.excluded_ends)
            indices = (np.searchsorted(levels, fills)[:, None] + offsets).clip(0, len(levels) - 1)
            alternatives = np.hstack([alternatives, levels[indices]])
        alternatives = self.project(alternatives.clip(*self.bounds).ravel()).reshape(
            alternatives.shape
        )
        order = np.argsort(np.abs(alternatives - fills[:, None]), kind="stable")
        return np.take_along_axis(alternatives, order, axis=1)


def unwrap_angles(angles: Floats, references: Floats, period: float) -> Floats:
    """Shift each angle by whole periods toward its reference, unless that is NaN."""
    return angles - period * np.nan_to_num(np.rint((angles - references) / period))  # type: ignore[no-any-return]

"""Equations between columns, such as `total = quantity * unit_price`, and one-hot groups."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from imputeflow.arrays import Floats, Mask
from imputeflow.constraints.relation import Domains, Relation, RowState
from imputeflow.constraints.value_constraints import round_to_step
from imputeflow.frames.polynomials import Polynomial

# A deduction whose error exceeds this fraction of the column's standard deviation is left to the
# model. That happens when the cell's term is about as small as the rounding of the others.
_MAX_RELATIVE_ERROR = 0.1
_NEGLIGIBLE_RELATIVE_ERROR = 1e-9
_GAUSS_NEWTON_ITERATIONS = 8
_MAX_STEP_FACTOR = 8
_MAX_JACOBIAN_ENTRIES = 2**22


class Equation(Relation):
    """`polynomial(columns) = 0`, within the rounding of the columns."""

    kind: Literal["equation"] = "equation"
    polynomial: Polynomial
    rounding_errors: tuple[float, ...] = ()
    """For each column, the largest error from rounding; 0 if it enters the equation exactly."""
    has_exceptions: bool = False
    """Whether some training rows violate it."""

    def find_violations(self, values: Mapping[int, Floats]) -> Mask:
        variables = [values[column] for column in self.columns]
        with np.errstate(all="ignore"):
            residuals, float_errors = self.polynomial.evaluate(variables)
            tolerances = self.polynomial.propagate_errors(variables, self.rounding_errors)
            return np.abs(residuals) > tolerances + float_errors

    def deduce(self, state: RowState, domains: Domains, source: int) -> bool:
        has_changed = False
        unknown_counts = sum(np.isnan(state[column].values) * 1 for column in self.columns)
        for index, column in enumerate(self.columns):
            cells = state[column]
            rows = np.flatnonzero((cells.errors > 0) & (unknown_counts == np.isnan(cells.values)))
            if len(rows) and column in self.targets:
                variables = [state[other].values[rows] for other in self.columns]
                errors = [state[other].errors[rows] for other in self.columns]
                values, value_errors = self._solve(variables, errors, index, domains)
                has_changed |= cells.write(rows, values, value_errors, source)
        return has_changed

    def _solve(
        self, variables: list[Floats], errors: list[Floats], index: int, domains: Domains
    ) -> tuple[Floats, Floats]:
        """Return the values of variable `index`, rounded to its grid, and their error bounds."""
        domain = domains[self.columns[index]]
        with np.errstate(all="ignore"):
            values = variables[index] = self.polynomial.solve(variables, index) + 0.0
            errors[index] = np.zeros(len(values))
            errors = [
                error + rounding
                for error, rounding in zip(errors, self.rounding_errors, strict=True)
            ]
            slack = self.polynomial.propagate_errors(variables, errors)
            slack += self.polynomial.evaluate(variables)[1]
            value_errors = slack / np.abs(self.polynomial.differentiate(variables, index))
            is_informative = (
                value_errors <= _MAX_RELATIVE_ERROR * domain.scale + domain.resolution / 2
            )
            negligible = _NEGLIGIBLE_RELATIVE_ERROR * (domain.scale + np.abs(values))

            # Rounding can put a part of a total just below zero.
            lower = domain.bounds[0]
            values = np.where((values < lower) & (lower <= values + value_errors), lower, values)
            # A negative count or rate shows that the row is an exception, unless it is a refund.
            if self.is_inferred and lower >= 0 and (self.has_exceptions or domain.has_floor):
                is_refund = np.any(
                    [other < 0 for other in variables[:index] + variables[index + 1 :]], axis=0
                )
                is_informative &= (values >= 0) | is_refund
            on_grid = round_to_step(values, domain.resolution)
            # Halfway between two grid values, another equation may know which one it is.
            is_unique = value_errors <= 0.501 * domain.resolution + negligible
            is_unique &= np.abs(on_grid - values) <= 0.499 * domain.resolution
            is_exact = is_unique & (np.abs(on_grid - values) <= value_errors + negligible)
            rounded = np.where(is_exact, on_grid, round_to_step(values, domain.fill_step))
            value_errors = np.where(is_exact, 0, value_errors + np.abs(rounded - values))
        return np.where(is_informative, rounded, np.nan), value_errors


class OneHotGroup(Relation):
    """Columns of 0 and 1, of which no row has more than one set."""

    kind: Literal["one_hot"] = "one_hot"
    is_exhaustive: bool
    """Whether every row has one set. Otherwise a row of zeros stands for a reference category."""

    def find_violations(self, values: Mapping[int, Floats]) -> Mask:
        matrix = np.array([values[column] for column in self.columns])
        is_empty = (matrix == 0).all(axis=0) & self.is_exhaustive
        return ((matrix == 1).sum(axis=0) > 1) | is_empty  # type: ignore[no-any-return]

    def deduce(self, state: RowState, domains: Domains, source: int) -> bool:
        matrix = np.array([state[column].values for column in self.columns])
        is_set = (matrix == 1).any(axis=0)
        is_last = ((matrix == 0).sum(axis=0) == len(matrix) - 1) & self.is_exhaustive
        rows = np.flatnonzero(is_set | is_last)
        values = np.where(is_set[rows], 0.0, 1.0)
        return sum(state[column].write(rows, values, 0, source) for column in self.targets) > 0

    def adjust(self, state: RowState, column: int, domains: Domains, source: int) -> None:
        """Set the most probable column. The estimates are the probabilities of 1."""
        probabilities = np.array([
            np.where(np.isnan(cells.values), np.nan_to_num(cells.estimates), cells.values)
            for cells in map(state.__getitem__, self.columns)
        ])  # fmt: skip
        reference = -np.inf if self.is_exhaustive else 1 - probabilities.cumsum(axis=0)[-1]
        winners = np.where(probabilities.max(axis=0) > reference, probabilities.argmax(axis=0), -1)
        for target in self.targets:
            rows = np.flatnonzero(state[target].is_pending)
            is_winner = winners[rows] == self.columns.index(target)
            state[target].move_estimates(rows, is_winner * 1.0, source)


def project_onto_equations(
    equations: Mapping[int, Equation], state: RowState, domains: Domains
) -> None:
    """Move the pending estimates as little as possible for all `equations` to hold at once.

    `equations` are keyed by their source index. A cell that they determine jointly, although no
    single one does, also gets a provisional value.
    """
    columns = sorted({column for equation in equations.values() for column in equation.targets})
    is_free = np.array([state[c].is_pending & np.isnan(state[c].values) for c in columns])
    rows = np.flatnonzero(is_free.any(axis=0))
    chunk_size = max(
        1, _MAX_JACOBIAN_ENTRIES // (len(equations) * max(len(columns), len(equations)))
    )
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        points = {
            column: np.where(np.isnan(cells.values), cells.estimates, cells.values)[chunk]
            for column, cells in state.items()
        }
        with np.errstate(all="ignore"):
            deviations = _run_gauss_newton(
                list(equations.values()), points, columns, is_free[:, chunk].T, domains
            )
        for index, column in enumerate(columns):
            source = next(key for key, equation in equations.items() if column in equation.targets)
            domain, selected = domains[column], is_free[index, chunk]
            values, errors = points[column][selected], 2 * deviations[selected, index]
            state[column].move_estimates(chunk[selected], values, source)
            is_determined = errors < _MAX_RELATIVE_ERROR**2 * domain.scale
            values = np.where(is_determined, round_to_step(values, domain.fill_step), np.nan)
            state[column].write(chunk[selected], values, errors + domain.fill_step, source)


def _run_gauss_newton(
    equations: Sequence[Equation],
    points: dict[int, Floats],
    columns: Sequence[int],
    is_free: Mask,
    domains: Domains,
) -> Floats:
    """Update `points` in place, and return the standard deviation that remains in each cell.

    Each step is a Kalman update: a free cell has its column's standard deviation, and an equation
    is a measurement whose noise is its rounding tolerance. That also handles redundant equations.
    `is_free` and the result have shape (row_count, len(columns)).
    """
    scales = np.array([domains[column].scale for column in columns])
    lower, upper = np.array([domains[column].bounds for column in columns]).T
    deviations = is_free * scales
    is_linear = all(equation.polynomial.is_linear for equation in equations)
    diagonal = np.arange(len(equations))
    remaining = np.tile(scales, (len(is_free), 1))
    rows = np.arange(len(is_free))
    for iteration in range(_GAUSS_NEWTON_ITERATIONS):
        jacobian = np.zeros((len(rows), len(equations), len(columns)))
        residuals, noise = np.empty((2, len(rows), len(equations)))
        for index, equation in enumerate(equations):
            variables = [points[column][rows] for column in equation.columns]
            polynomial = equation.polynomial
            residuals[:, index], noise[:, index] = polynomial.evaluate(variables)
            noise[:, index] += polynomial.propagate_errors(variables, equation.rounding_errors)
            for column in equation.targets:
                derivative = polynomial.differentiate(variables, equation.columns.index(column))
                jacobian[:, index, columns.index(column)] = derivative
        jacobian *= deviations[rows, None]
        norms = np.sqrt((jacobian**2).sum(axis=2))
        is_active = np.isfinite(residuals + noise + norms) & (norms > 0)
        jacobian = np.where(is_active[..., None], jacobian / norms[..., None], 0)
        residuals = np.where(is_active, residuals / norms, 0)
        gram = np.einsum("rec,rfc->ref", jacobian, jacobian)
        gram[:, diagonal, diagonal] += np.where(is_active, (noise / norms) ** 2 + 1e-13, 1)
        gains = np.linalg.solve(gram, jacobian)
        steps = -np.einsum("rec,re->rc", gains, residuals) * deviations[rows]
        explained = np.einsum("rec,rec->rc", gains, jacobian)
        if not iteration or not is_linear:
            was_clipped = (deviations[rows] == 0) & is_free[rows]
            is_usable = ~was_clipped.any(axis=1)
            remaining[rows[is_usable]] = np.sqrt((1 - explained[is_usable]).clip(1e-18)) * scales

        current = np.column_stack([points[column][rows] for column in columns])
        moved = current + steps
        if not is_linear:  # a full step can overshoot to zero, where a product has no gradient
            moved = np.where(
                (current > 0) & (lower >= 0), np.maximum(moved, current / _MAX_STEP_FACTOR), moved
            )
        clipped = np.where(deviations[rows] > 0, moved.clip(lower, upper), current)
        deviations[rows] *= clipped == moved if is_linear else (lower < clipped) & (clipped < upper)
        for index, column in enumerate(columns):
            points[column][rows] = clipped[:, index]
        # Rows converge one by one, so that a row's result does not depend on the others.
        rows = rows[(np.abs(clipped - current) > _NEGLIGIBLE_RELATIVE_ERROR * scales).any(axis=1)]
        if not len(rows):
            break
    return remaining

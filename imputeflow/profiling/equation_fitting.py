"""Turns an approximate fit into an `Equation`: simple coefficients, a tolerance, and a test."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.constraints.equations import Equation
from imputeflow.constraints.value_constraints import round_to_step
from imputeflow.frames.polynomials import Polynomial, Terms, multiply_terms
from imputeflow.frames.sql_text import format_literal
from imputeflow.profiling.table_sample import TableSample

_MAX_EXCEPTION_RATE = 0.03
_MIN_INFORMATIVE_ROWS = 8  # in addition to one for each coefficient
_RELATIVE_PRINT_ERROR = 1e-6  # of a value in float32, or printed with seven digits
_MAX_STANDARD_ERRORS = 4
# Correlated columns can imitate an equation within their rounding. Such a fit has arbitrary and
# imprecise coefficients, or residuals whose variance is not that of rounding errors.
_MAX_RELATIVE_MARGIN = 0.02
_MAX_DENOMINATOR = 12
_MIN_VARIANCE_RATIO, _MAX_VARIANCE_RATIO = 0.1, 1.5
_MAX_EXPONENT = 4
_MAX_EXPONENT_ERROR = 0.05


class Factor(NamedTuple):
    """A summand or a factor of an equation: a column, or a short expression."""

    sql: str
    terms: tuple[tuple[tuple[tuple[int, float], ...], float], ...]
    """The items of its `Terms`, whose variables are column indices."""

    @classmethod
    def from_column(cls, table: TableSample, column: int) -> Self:
        return cls(table.get_sql_name(column), ((((column, 1.0),), 1.0),))

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted({column for monomial, _ in self.terms for column, _ in monomial}))

    @property
    def is_column(self) -> bool:
        return len(self.terms) == len(self.columns) == 1

    def evaluate(self, rows: Floats) -> Floats:
        polynomial = Polynomial.from_terms(dict(self.terms), self.columns)
        return polynomial.evaluate([rows[:, column] for column in self.columns])[0]


class FittedEquation(NamedTuple):
    equation: Equation
    exception_rate: float
    relative_tolerance: float
    """The median rounding tolerance of the equation's subject, over its standard deviation."""


def build_sum_equation(
    table: TableSample, summands: Sequence[Factor], weights: Floats, standard_errors: Floats
) -> FittedEquation | None:
    """Test that the sum of `weights * summands` is constant. The weights may have any scale."""
    is_minority = (weights > 0) == (2 * (weights > 0).sum() <= len(weights))
    # A total has the opposite sign of its parts, and a derived column tends to come last.
    subject = max(
        (index for index, summand in enumerate(summands) if summand.is_column),
        key=lambda index: (
            is_minority[index] and 1 == is_minority.sum() < len(weights) - 1,
            summands[index].columns,
        ),
    )
    others = sorted(
        set(range(len(summands))) - {subject},
        key=lambda index: (weights[index] * weights[subject] > 0, summands[index].columns),
    )
    estimates = -weights[others] / weights[subject]
    relative_errors = standard_errors / np.abs(weights)
    margins = (
        _MAX_STANDARD_ERRORS
        * np.abs(estimates)
        * np.hypot(relative_errors[others], relative_errors[subject])
    )
    coefficients = _simplify_coefficients(estimates, margins)
    if coefficients is None:
        return None

    y = summands[subject].evaluate(table.rows)
    parts = [
        coefficient * summands[index].evaluate(table.rows)
        for index, coefficient in zip(others, coefficients, strict=True)
    ]
    constant = _estimate_constant(y - sum(parts), 1e-12 * np.nanmax(np.abs(y)))
    terms: Terms = dict(summands[subject].terms) | ({(): -constant} if constant else {})
    texts = []
    for index, coefficient in zip(others, coefficients.tolist(), strict=True):
        for monomial, value in summands[index].terms:
            terms[monomial] = terms.get(monomial, 0) - coefficient * value
        texts.append(
            ("- " if coefficient < 0 else "+ ")
            + _format_multiple(abs(coefficient), summands[index].sql)
        )
    if (coefficients == -1).all():
        names = [summand.sql for summand in sorted(summands, key=lambda summand: summand.columns)]
        sql = f"{' + '.join(names)} = {format_literal(constant)}"
    else:
        texts += [f"{'-' if constant < 0 else '+'} {format_literal(abs(constant))}"] * bool(
            constant
        )
        sql = f"{summands[subject].sql} = {' '.join(texts).removeprefix('+ ')}"
    return _test_equation(table, sql, terms, summands[subject].columns[0])


def build_product_equation(
    table: TableSample, factors: Sequence[Factor], weights: Floats, standard_errors: Floats
) -> FittedEquation | None:
    """Test that the product of `factors ** weights` is constant, for small integer exponents."""
    exponents = weights / np.abs(weights).min()
    powers = np.rint(exponents).astype(int).tolist()
    if (
        np.abs(exponents / powers - 1).max() > _MAX_EXPONENT_ERROR
        or max(map(abs, powers)) > _MAX_EXPONENT
    ):
        return None
    candidates = [
        index
        for index, factor in enumerate(factors)
        if factor.is_column and abs(powers[index]) == 1
    ]
    if not candidates:
        return None
    subject = max(candidates, key=lambda index: factors[index].columns)
    powers = [-power * powers[subject] for power in powers]
    others = sorted(
        set(range(len(factors))) - {subject},
        key=lambda index: (powers[index] < 0, factors[index].columns),
    )
    ratios = factors[subject].evaluate(table.rows)
    for index in others:
        ratios /= factors[index].evaluate(table.rows) ** powers[index]
    constant = _estimate_constant(ratios, 0)

    # Denominators move to the subject's side, so that the equation is also defined at zero.
    sides: list[list[Terms]] = [[dict(factors[subject].terms)], [{(): -constant}]]
    texts = []
    for index in others:
        power, sql = powers[index], factors[index].sql
        sides[power > 0] += [dict(factors[index].terms)] * abs(power)
        texts.append(
            ("* " if power > 0 else "/ ")
            + (sql if abs(power) == 1 else f"POWER({sql}, {abs(power)})")
        )
    left, right = (reduce(multiply_terms, side) for side in sides)
    text = " ".join(texts)
    text = (
        _format_multiple(constant, text[2:])
        if text.startswith("*")
        else f"{format_literal(constant)} {text}"
    )
    return _test_equation(
        table, f"{factors[subject].sql} = {text}", left | right, factors[subject].columns[0]
    )


def calibrate_equation(table: TableSample, equation: Equation) -> Equation:
    """Return a copy with the smallest `rounding_errors` under which the observed rows satisfy it.

    The candidates are: no column is rounded, one is, those with decimals are, or all are.
    """
    variables = [table.rows[:, column] for column in equation.columns]
    errors = np.array([get_rounding_error(table, column) for column in equation.columns])
    finest = np.minimum(
        errors, [table.get_domain(c).resolution / 2 or np.inf for c in equation.columns]
    )
    options = np.vstack(
        [
            0 * errors,
            *(
                option
                for sizes in (errors, finest)
                for option in (np.diag(sizes), sizes * (sizes < 0.5), sizes)
            ),
        ]
    )
    options = np.maximum(options, [_measure_storage_error(table, c) for c in equation.columns])
    with np.errstate(all="ignore"):
        residuals, float_errors = equation.polynomial.evaluate(variables)
        is_complete = np.isfinite(residuals)
        slopes = np.abs(
            [equation.polynomial.differentiate(variables, index) for index in range(len(errors))]
        )
        tolerances = (options @ np.nan_to_num(slopes) + float_errors)[:, is_complete]
    if not is_complete.any():
        return equation.model_copy(update={"rounding_errors": tuple(options[-2].tolist())})
    counts = (np.abs(residuals[is_complete]) > tolerances).sum(axis=1)
    is_sufficient = counts <= 1.25 * counts.min()
    best = np.where(is_sufficient, tolerances.mean(axis=1), np.inf).argmin()
    return equation.replace_fields(
        rounding_errors=tuple(options[best].tolist()), has_exceptions=bool(counts[best])
    )


def _measure_storage_error(table: TableSample, column: int) -> float:
    """Return how far float32 has moved a column's values off their grid; 0 for float64."""
    values = table.rows[:, column]
    distances = np.abs(values - round_to_step(values, table.get_domain(column).resolution))
    is_single_precision = (distances > 1e-12 * np.abs(values)) & (distances < 1e-7 * np.abs(values))
    return float(distances[is_single_precision].max(initial=0))


def get_rounding_error(table: TableSample, column: int) -> float:
    """Return the largest error with which the column's values may have been stored."""
    domain = table.get_domain(column)
    if table.codecs[column].is_label:
        return 0
    if not domain.resolution:
        return _RELATIVE_PRINT_ERROR * max(map(abs, domain.observed_range))
    # A column that joins two sources may have one decimal place fewer in some of its rows.
    multiples = np.rint(table.rows[:, column] / domain.resolution)
    is_mixed = (
        domain.resolution < 1 and (multiples % 10 == 0).sum() > 0.25 * (multiples % 10 >= 0).sum()
    )
    return domain.resolution / 2 * (10 if is_mixed else 1)


def _test_equation(
    table: TableSample, sql: str, terms: Terms, subject: int
) -> FittedEquation | None:
    columns = tuple(sorted({column for monomial in terms for column, _ in monomial}))
    if not all(map(math.isfinite, terms.values())):
        return None
    polynomial = Polynomial.from_terms(terms, columns)
    equation = calibrate_equation(
        table,
        Equation(
            description=sql,
            columns=columns,
            targets=table.select_targets(columns),
            is_inferred=True,
            polynomial=polynomial,
        ),
    )
    rows = table.rows[~np.isnan(table.rows[:, columns]).any(axis=1)]
    variables = [rows[:, column] for column in columns]
    is_exception = equation.find_violations(dict(zip(columns, variables, strict=True)))

    # Any equation holds in the rows where the columns have their usual value, such as zero.
    y, slopes = rows[:, subject], polynomial.differentiate(variables, columns.index(subject))
    tolerances = polynomial.propagate_errors(variables, equation.rounding_errors)
    is_informative = np.abs((y - np.median(y)) * slopes) > 3 * tolerances
    informative_count = (is_informative & ~is_exception).sum()
    if (
        informative_count < _MIN_INFORMATIVE_ROWS + len(terms)
        or is_exception.sum() > _MAX_EXCEPTION_RATE * informative_count
    ):
        return None
    variances = sum(
        (polynomial.differentiate(variables, index) * error) ** 2 / 3
        for index, error in enumerate(equation.rounding_errors)
    )
    # The nominal rounding error of a continuous column is only an upper bound.
    is_gridded = all(
        table.get_domain(c).resolution
        for c, error in zip(columns, equation.rounding_errors, strict=True)
        if error > _measure_storage_error(table, c)
    )
    ratios = (polynomial.evaluate(variables)[0] ** 2 / variances)[~is_exception & (tolerances > 0)]
    if (
        len(ratios)
        and not _MIN_VARIANCE_RATIO * is_gridded
        <= ratios.mean()
        < _MAX_VARIANCE_RATIO + 3 / math.sqrt(len(ratios))
    ):
        return None
    tolerance = float(np.nanmedian(tolerances / np.abs(slopes))) / table.get_domain(subject).scale
    return FittedEquation(equation, float(is_exception.mean()), tolerance)


def _estimate_constant(estimates: Floats, float_error: float) -> float:
    """Return the simplest number near the center of the rows' `estimates`, ignoring outliers."""
    estimates = np.sort(estimates[np.isfinite(estimates)])
    if not len(estimates):
        return math.nan
    central = estimates[len(estimates) // 20 : len(estimates) - len(estimates) // 20]
    margin = 2 * _MAX_STANDARD_ERRORS * central.std() / math.sqrt(len(central)) + float_error
    return 0.0 if abs(central.mean()) <= margin else _simplify_number(central.mean(), margin)


def _simplify_coefficients(estimates: Floats, margins: Floats) -> Floats | None:
    """Return simple coefficients within `margins`; None if the estimates are too imprecise."""
    margins, magnitude = margins + 1e-11 * np.abs(estimates), np.abs(estimates).mean()
    if len(estimates) > 1 and (np.abs(np.abs(estimates) - magnitude) <= margins).all():
        return np.sign(estimates) * _simplify_number(magnitude, margins.min())
    if (margins <= _MAX_RELATIVE_MARGIN * np.abs(estimates)).all():
        return np.array(list(map(_simplify_number, estimates, margins)))
    for denominator in range(1, _MAX_DENOMINATOR + 1):  # as in a weighted mean of months
        fractions: Floats = np.rint(estimates * denominator) / denominator
        is_resolved = margins.max() * denominator < 0.4 and fractions.all()
        if is_resolved and (np.abs(fractions - estimates) <= margins).all():
            return fractions
    return None


def _simplify_number(value: float, margin: float) -> float:
    """Return the number within `margin` of `value` that, or whose inverse, has the fewest digits.

    >>> _simplify_number(0.18997, 1e-4), 1 / _simplify_number(0.08331, 1e-4)
    (0.19, 12.0)
    """
    for digits in range(1, 12):
        candidates = [float(f"{value:.{digits}g}"), 1 / float(f"{1 / value:.{digits}g}")]
        nearest = min(candidates, key=lambda candidate: round(abs(candidate / value - 1), 12))
        if abs(nearest - value) <= margin + 1e-11 * abs(value):
            return nearest
    return float(value)


def _format_multiple(coefficient: float, sql: str) -> str:
    multiplier, divisor = (
        format_literal(coefficient),
        format_literal(1 / coefficient if coefficient else math.inf),
    )
    if len(divisor) + 3 < len(multiplier):
        return f"{sql} / {float(divisor)}"  # SQL divides an integer by an integer with truncation
    return sql if coefficient == 1 else f"{multiplier} * {sql}"

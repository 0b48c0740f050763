"""Polynomials in columns, and the parser that extracts them from SQL comparisons."""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from imputeflow.arrays import Floats, Mask

RELATIVE_FLOAT_ERROR = 1e-12
"""A bound on the floating-point error of a polynomial, relative to the sum of its terms' sizes."""

_TOKEN_PATTERN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<function>\w+)(?=\s*\()"
    r'|(?P<name>"(?:[^"]|"")+"|[^\W\d]\w*)|(?P<equals>(?<![<>!=])==?)'
)
_AND_PATTERN = re.compile(r"\sand\s", re.IGNORECASE)
_OPERATORS = {ast.Eq: "=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MAX_TERMS = 256
_MAX_EXPANDED_POWER = 4

Terms = dict[tuple[tuple[int, float], ...], float]
"""The coefficient of each monomial, which is a sorted tuple of (variable, exponent)."""
_Fraction = tuple[Terms, Terms]
_ONE: Terms = {(): 1.0}


@dataclass(frozen=True)
class Polynomial:
    """A sum of terms, each a coefficient times real powers of the variables.

    The methods take one array per variable, all of one shape. Callers suppress NumPy's warnings
    about division by zero, which gives a non-finite result.
    """

    coefficients: tuple[float, ...]
    exponents: tuple[tuple[float, ...], ...]
    """Shape (term_count, variable_count)."""

    @classmethod
    def from_terms(cls, terms: Terms, variables: Sequence[int]) -> Self:
        return cls(
            tuple(terms.values()),
            tuple(tuple(dict(monomial).get(v, 0.0) for v in variables) for monomial in terms),
        )

    @property
    def is_linear(self) -> bool:
        return all(set(row) <= {0, 1} and sum(row) <= 1 for row in self.exponents)

    @property
    def is_plain_sum(self) -> bool:
        """Whether the variables are only added and subtracted."""
        terms = zip(self.coefficients, self.exponents, strict=True)
        return self.is_linear and all(abs(factor) == 1 for factor, row in terms if any(row))

    def evaluate(self, variables: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Return the value, and a bound on its floating-point error."""
        total, magnitude = np.zeros((2, *variables[0].shape))
        for coefficient, row in zip(self.coefficients, self.exponents, strict=True):
            term = _evaluate_term(coefficient, row, variables)
            total += term
            magnitude += np.abs(term)
        return total, RELATIVE_FLOAT_ERROR * magnitude

    def differentiate(self, variables: Sequence[Floats], index: int) -> Floats:
        """Return the partial derivative with respect to variable `index`."""
        derivative = np.zeros(variables[0].shape)
        for coefficient, row in zip(self.coefficients, self.exponents, strict=True):
            if exponent := row[index]:
                lowered = (*row[:index], exponent - 1, *row[index + 1 :])
                derivative += _evaluate_term(coefficient * exponent, lowered, variables)
        return derivative

    def solve(self, variables: Sequence[Floats], index: int) -> Floats:
        """Return the root in variable `index`; NaN if it occurs with several exponents.

        Of the two roots of an even power, this is the positive one.
        """
        powers = {row[index] for row in self.exponents} - {0}
        factor, remainder = np.zeros((2, *variables[0].shape))
        if len(powers) != 1:
            return np.full(variables[0].shape, np.nan)
        for coefficient, row in zip(self.coefficients, self.exponents, strict=True):
            total = factor if row[index] else remainder
            total += _evaluate_term(coefficient, (*row[:index], 0, *row[index + 1 :]), variables)
        return _raise_to_power(-remainder / factor, 1 / powers.pop())

    def propagate_errors(
        self, variables: Sequence[Floats], errors: Sequence[Floats | float]
    ) -> Floats:
        """Return the first-order bound on the value's error, given one for each variable."""
        bound = np.zeros(variables[0].shape)
        for index, error in enumerate(errors):
            if np.any(error):
                bound += np.abs(self.differentiate(variables, index)) * error
        return bound


class Comparison(NamedTuple):
    """`left <operator> right`, as `left - right` with its denominators multiplied out."""

    sql: str
    operator: str
    names: tuple[str, ...]
    """The column of each variable of `difference`, in order of appearance."""
    difference: Polynomial
    lone_names: tuple[str, ...]
    """The sides that consist of a single column."""


def parse_comparisons(sql: str) -> list[Comparison]:
    """Split a conjunction of arithmetic comparisons; the result is empty for any other SQL.

    >>> (comparison,) = parse_comparisons('total = quantity * "unit price"')
    >>> comparison.names, comparison.difference.exponents
    (('total', 'quantity', 'unit price'), ((1.0, 0.0, 0.0), (0.0, 1.0, 1.0)))
    >>> parse_comparisons("a <= b OR c = 1")
    []
    """
    try:
        return [_parse_comparison(text.strip()) for text in _AND_PATTERN.split(sql)]
    except (SyntaxError, ValueError, ArithmeticError, RecursionError):
        return []


def multiply_terms(left: Terms, right: Terms) -> Terms:
    """Return the product of two polynomials."""
    if len(left) * len(right) > _MAX_TERMS:
        raise ValueError("the expanded expression has too many terms")
    product: Terms = defaultdict(float)
    for left_monomial, left_coefficient in left.items():
        for right_monomial, right_coefficient in right.items():
            powers = dict(left_monomial)
            for variable, exponent in right_monomial:
                powers[variable] = powers.get(variable, 0) + exponent
            monomial = tuple(sorted(item for item in powers.items() if item[1]))
            product[monomial] += left_coefficient * right_coefficient
    return dict(product)


def _parse_comparison(sql: str) -> Comparison:
    variables: dict[str, int] = {}

    def translate_token(match: re.Match[str]) -> str:
        if name := match["name"]:
            name = name[1:-1].replace('""', '"') if name.startswith('"') else name
            return f"x{variables.setdefault(name, len(variables))}"
        if match["number"]:
            return repr(float(match["number"]))
        return match["function"].lower() if match["function"] else "=="

    # With columns replaced by x0, x1, ..., SQL arithmetic is a Python expression. It is only
    # parsed, never executed.
    node = ast.parse(_TOKEN_PATTERN.sub(translate_token, " ".join(sql.splitlines())), mode="eval")
    match node.body:
        case ast.Compare(left, [operator], [right]) if type(operator) in _OPERATORS and variables:
            difference, _ = _convert_node(ast.BinOp(left, ast.Sub(), right))
        case _:
            raise ValueError("not a comparison")
    names = tuple(variables)
    return Comparison(
        sql,
        _OPERATORS[type(operator)],
        names,
        Polynomial.from_terms(difference, range(len(names))),
        tuple(names[int(side.id[1:])] for side in (left, right) if isinstance(side, ast.Name)),
    )


def _convert_node(node: ast.expr) -> _Fraction:
    """Return the numerator and the denominator of an arithmetic expression."""
    match node:
        case ast.Constant(float(value)) if math.isfinite(value):
            return {(): value}, _ONE
        case ast.Name(name):
            return {((int(name[1:]), 1.0),): 1.0}, _ONE
        case ast.UnaryOp(ast.USub(), operand):
            return _convert_node(ast.BinOp(ast.Constant(-1.0), ast.Mult(), operand))
        case ast.Call(ast.Name("round"), [operand, *_]):  # equations hold within rounding anyway
            return _convert_node(operand)
        case ast.Call(ast.Name("sqrt"), [base]):
            return _raise_fraction(_convert_node(base), 0.5)
        case ast.Call(ast.Name("pow" | "power"), [base, exponent]):
            return _raise_fraction(_convert_node(base), float(ast.literal_eval(exponent)))
        case ast.BinOp(left, ast.Mult() | ast.Div() | ast.Add() | ast.Sub() as operator, right):
            (a, b), (c, d) = _convert_node(left), _convert_node(right)
            if isinstance(operator, ast.Div):
                c, d = _raise_fraction((c, d), -1)
            if isinstance(operator, ast.Mult | ast.Div):
                return multiply_terms(a, c), multiply_terms(b, d)
            sign = 1 if isinstance(operator, ast.Add) else -1
            total = multiply_terms(a, d)
            for monomial, coefficient in multiply_terms(c, b).items():
                total[monomial] = total.get(monomial, 0) + sign * coefficient
            return {key: value for key, value in total.items() if value}, multiply_terms(b, d)
    raise ValueError("not an arithmetic expression")


def _raise_fraction(fraction: _Fraction, exponent: float) -> _Fraction:
    numerator, denominator = fraction
    if len(numerator) == 1 and denominator == _ONE:
        ((monomial, coefficient),) = numerator.items()
        powers = tuple((variable, power * exponent) for variable, power in monomial)
        return {powers: math.pow(coefficient, exponent)}, _ONE
    if exponent % 1 or abs(exponent) > _MAX_EXPANDED_POWER:
        raise ValueError("the power of a sum is not a polynomial")
    a, b = _ONE, _ONE
    for _ in range(int(abs(exponent))):
        a, b = multiply_terms(a, numerator), multiply_terms(b, denominator)
    return (a, b) if exponent > 0 else (b, a)


def _evaluate_term(
    coefficient: float, exponents: Sequence[float], variables: Sequence[Floats]
) -> Floats:
    term = np.full(variables[0].shape, coefficient)
    for values, exponent in zip(variables, exponents, strict=True):
        if exponent > 0:
            term *= _raise_to_power(values, exponent)
        elif exponent < 0:
            term /= _raise_to_power(values, -exponent)
    return term


def _raise_to_power(values: Floats, exponent: float) -> Floats:
    return values if exponent == 1 else values**exponent


def holds_within_rounding(comparison: Comparison, columns: Mapping[str, Floats]) -> Mask:
    """Return whether each row satisfies an equation, given that its values are rounded.

    A value is uncertain by half a unit of its last decimal place. The terms of a plain sum share
    the finest of those. Elsewhere, a whole number is exact, unless it is a side of its own or its
    column also has fractions.
    """
    variables = [columns[name] for name in comparison.names]
    steps = [_measure_decimal_steps(values) for values in variables]
    if comparison.difference.is_plain_sum:
        finest = np.minimum.reduce(steps)
        errors = [np.where(finest < 1, finest / 2, 0)] * len(steps)
    else:
        errors = [
            np.where(step < 1, step, 1 if name in comparison.lone_names else step.min() % 1) / 2
            for name, step in zip(comparison.names, steps, strict=True)
        ]
    with np.errstate(all="ignore"):
        residuals, float_errors = comparison.difference.evaluate(variables)
        tolerances = comparison.difference.propagate_errors(variables, errors)
        # A difference of exactly the tolerance, as in 1.1 = 1.2, does not come from rounding.
        tolerances *= 0.999 if len(comparison.lone_names) == 2 else 1
        # Whole numbers of any size must add up exactly.
        return np.abs(residuals) <= tolerances + float_errors * (tolerances > 0)


def _measure_decimal_steps(values: Floats) -> Floats:
    """Return the unit of each value's last decimal place: 1 for a whole number, at least 1e-9."""
    steps = np.full(len(values), 1e-9)
    for decimal_places in range(8, -1, -1):
        steps[np.round(values, decimal_places) == values] = 10.0**-decimal_places
    return steps

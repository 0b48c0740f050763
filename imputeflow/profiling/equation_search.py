"""Searches for equations: sums among the columns, and products as sums among their logarithms."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.constraints.equations import Equation
from imputeflow.frames.polynomials import Polynomial, multiply_terms
from imputeflow.profiling.equation_fitting import (
    Factor,
    FittedEquation,
    build_product_equation,
    build_sum_equation,
    get_rounding_error,
)
from imputeflow.profiling.sparse_regression import (
    FeatureTable,
    LinearFit,
    fit_features,
    iter_forward_fits,
    prune_features,
)
from imputeflow.profiling.table_sample import TableSample

_MAX_SEARCH_ROWS = 600
_MIN_SEARCH_ROWS = 12
_MAX_COMPLETE_TARGETS = 32
_MAX_PERCENTAGE_LEVELS = 32
_MAX_MULTIPLES = 4
_MAX_SUMMANDS = 26
_MAX_FACTORS = 6
_MAX_RATES = 4
_GRADIENT_ROWS = 5
_MAX_GRADIENT_RESIDUAL = 1e-3
_MAX_CONSTANT_SUM_CANDIDATES = 8
_MAX_CONSTANT_SUM_PARTS = 64
_MAX_CONSTANT_SUM_VARIANCE = 0.2  # relative to the sum of the parts' variances


def infer_equations(table: TableSample) -> list[Equation]:
    """Return the equations that hold within rounding, in all but a few of the observed rows."""
    columns = [
        column
        for column in table.varying_columns
        if not table.codecs[column].is_label or table.codecs[column].kind == "boolean"
    ]
    if len(columns) < 2 or len(table.rows) < _MIN_SEARCH_ROWS:
        return []
    with np.errstate(all="ignore"):
        fitted = list(_EquationSearch(table, columns).iter_equations())
        # A term that is rarely nonzero turns a shorter equation's exceptions into a longer one.
        fitted = [
            candidate
            for candidate in fitted
            if not any(
                set(candidate.equation.columns) < set(other.equation.columns)
                and other.exception_rate < candidate.exception_rate / 2
                for other in fitted
            )
        ]
        equations: list[Equation] = []
        fitted.sort(
            key=lambda item: (round(item.relative_tolerance, 9), len(item.equation.columns))
        )
        for equation, _, _ in fitted:
            if equation.targets and not _is_implied(table, equation, equations):
                equations.append(equation)
    return equations


def _is_implied(table: TableSample, equation: Equation, others: Sequence[Equation]) -> bool:
    """Return whether the gradient of `equation` is a combination of those of `others`.

    A plain rate, such as `tax = 0.19 * net`, is worth keeping even then.
    """
    columns = set(equation.columns)
    for _ in range(2):
        neighbors = [other for other in others if not columns.isdisjoint(other.columns)]
        columns.update(*(other.columns for other in neighbors))
    is_plain_rate = len(equation.columns) == 2 and all(
        float(f"{coefficient:.3g}") == coefficient
        for coefficient in equation.polynomial.coefficients
    )
    rows = table.rows[~np.isnan(table.rows[:, sorted(columns)]).any(axis=1)][:_GRADIENT_ROWS]
    if is_plain_rate or not neighbors or not len(rows):
        return False
    gradients = np.zeros((len(rows), len(table.codecs), len(neighbors) + 1))
    for position, member in enumerate([equation, *neighbors]):
        variables = [rows[:, column] for column in member.columns]
        for index, column in enumerate(member.columns):
            derivatives = member.polynomial.differentiate(variables, index)
            gradients[:, column, position] = derivatives * table.get_domain(column).scale
    gradients = np.nan_to_num(gradients / np.linalg.norm(gradients, axis=1, keepdims=True))
    target, basis = gradients[..., :1], gradients[..., 1:]
    residuals = target - basis @ np.linalg.pinv(basis, _MAX_GRADIENT_RESIDUAL) @ target
    return bool(np.median(np.linalg.norm(residuals, axis=1)) < _MAX_GRADIENT_RESIDUAL)


class _EquationSearch:
    def __init__(self, table: TableSample, columns: Sequence[int]) -> None:
        self._table = table
        self._rows = table.rows[:_MAX_SEARCH_ROWS]
        self._rounding_errors = {column: get_rounding_error(table, column) for column in columns}
        self._summands = [Factor.from_column(table, column) for column in columns]
        self._summand_features = self._build_features(self._summands, as_logarithm=False)
        self._factors = [factor for column in columns for factor in self._list_factors(column)]
        self._factor_features = self._build_features(self._factors, as_logarithm=True)
        self._columns = columns
        self._factor_indices = {factor: index for index, factor in enumerate(self._factors)}
        self._factor_columns = np.array([factor.columns[0] for factor in self._factors])
        self._column_sets: set[frozenset[int]] = set()

    def iter_equations(self) -> Iterator[FittedEquation]:
        # Any column of an equation may reveal it, so complete columns are searched from too.
        is_complete = self._summand_features.observed_mask.all(axis=0)
        indices = np.append(
            np.flatnonzero(~is_complete), np.flatnonzero(is_complete)[-_MAX_COMPLETE_TARGETS:]
        )
        for index in indices.tolist():
            # A multiple of the target, such as its value with tax, masks its other equations.
            excluded = set(self._summands[index].columns)
            for _ in range(_MAX_MULTIPLES):
                excluded_count = len(excluded)
                yield from self._search_target(index, excluded)
                if len(excluded) == excluded_count:
                    break

        features = self._summand_features
        for parts in _find_constant_sum_candidates(features):
            fit = fit_features(features, parts[0], parts[1:].tolist())
            if fit.is_close:
                fit = prune_features(features, parts[0], fit)
                yield from self._test_fit(self._summands, features, parts[0], fit)

    def _search_target(self, index: int, excluded: set[int]) -> Iterator[FittedEquation]:
        """Search from summand `index` without the `excluded` columns, and add its multiples."""
        summands, features = self._summands, self._summand_features
        if (target := self._factor_indices.get(summands[index])) is not None:
            candidates = ~np.isin(self._factor_columns, list(excluded))
            product_fits = list(
                iter_forward_fits(self._factor_features, target, candidates, _MAX_FACTORS)
            )
            for fit in product_fits:
                yield from self._test_fit(self._factors, self._factor_features, target, fit)
            if products := self._list_products(product_fits):
                summands = summands + products  # as in total = quantity * price + shipping
                features = features.append(self._build_features(products, as_logarithm=False))
        candidates = np.ones(len(summands), bool)
        max_summands = min(_MAX_SUMMANDS, 2 * len(summands))
        candidates[np.searchsorted(self._columns, list(excluded))] = False
        for fit in iter_forward_fits(features, index, candidates, max_summands):
            yield from self._test_fit(summands, features, index, fit)
            if fit.is_close and len(fit.features) == 1 and summands[fit.features[0]].is_column:
                excluded.update(summands[fit.features[0]].columns)

    def _test_fit(
        self, factors: Sequence[Factor], features: FeatureTable, target: int, fit: LinearFit
    ) -> Iterator[FittedEquation]:
        indices = [target, *fit.features]
        selected = [factors[index] for index in indices]
        column_set = frozenset(column for factor in selected for column in factor.columns)
        if not fit.is_close or column_set in self._column_sets:
            return
        # In the original units, the weighted features add up to a constant.
        weights = np.append(-1, fit.coefficients) / features.scales[indices]
        standard_errors = np.append(0, fit.compute_standard_errors()) / features.scales[indices]
        build = build_product_equation if factors is self._factors else build_sum_equation
        if fitted := build(self._table, selected, weights, standard_errors):
            self._column_sets.add(column_set)
            yield fitted

    def _list_factors(self, column: int) -> Iterator[Factor]:
        """Yield the column if it has logarithms and, if it may be a rate, 1 plus and minus it."""
        table, values = self._table, self._rows[:, column]
        minimum, maximum = table.get_domain(column).observed_range
        if table.codecs[column].kind not in ("number", "integer"):
            return
        if (values > 0).sum() > (values <= 0).sum() and table.distinct_counts[column] > 1:
            yield Factor.from_column(table, column)
        is_percentage = maximum < 100 and table.distinct_counts[column] <= _MAX_PERCENTAGE_LEVELS
        if minimum >= 0 and (maximum < 1 or is_percentage):
            divisor, name = (1, "") if maximum < 1 else (100, " / 100.0")
            for sign, operator in ((1, "+"), (-1, "-")):
                terms = (((), 1.0), (((column, 1.0),), sign / divisor))
                yield Factor(f"(1 {operator} {table.get_sql_name(column)}{name})", terms)

    def _list_products(self, fits: Sequence[LinearFit]) -> list[Factor]:
        """Return the products of the first few factors with which the target's logarithm rises."""
        if not fits:
            return []
        indices = np.array(fits[:3][-1].features)[fits[:3][-1].coefficients > 0]
        factors = [self._factors[index] for index in sorted(indices)]
        columns = [Factor.from_column(self._table, factor.columns[0]) for factor in factors]
        subsets = [*combinations(dict.fromkeys(columns), 2), *combinations(factors, 3)]
        # A discount is too small a factor to be selected next to a large added term.
        rates = [factor for factor in self._factors if factor.sql.startswith("(1 -")][-_MAX_RATES:]
        subsets += [
            (*subsets[0], rate)
            for rate in rates
            if subsets and rate.columns not in [c.columns for c in subsets[0]]
        ]
        return [
            Factor(
                " * ".join(factor.sql for factor in subset),
                tuple(reduce(multiply_terms, (dict(factor.terms) for factor in subset)).items()),
            )
            for subset in dict.fromkeys(subsets)
        ]

    def _build_features(self, factors: Sequence[Factor], *, as_logarithm: bool) -> FeatureTable:
        values, errors = np.empty((2, len(self._rows), len(factors)))
        for index, factor in enumerate(factors):
            polynomial = Polynomial.from_terms(dict(factor.terms), factor.columns)
            variables: list[Floats] = [self._rows[:, column] for column in factor.columns]
            rounding_errors = [self._rounding_errors[column] for column in factor.columns]
            values[:, index] = polynomial.evaluate(variables)[0]
            errors[:, index] = polynomial.propagate_errors(variables, rounding_errors)
        if as_logarithm:
            values, errors = np.log(values), errors / values
        return FeatureTable.from_columns(values, errors)


def _find_constant_sum_candidates(features: FeatureTable) -> list[Ints]:
    """Return runs of adjacent columns whose sum varies little.

    Forward selection misses a constant with many parts, because no two of them correlate much.
    """
    values, observed = features.values * features.scales, features.observed_mask * 1.0
    variances, covariances = features.scales**2, values.T @ values / (observed.T @ observed).clip(1)
    candidates = []
    for start in range(len(variances) - 3):
        run = slice(start, start + _MAX_CONSTANT_SUM_PARTS)
        sum_variances = covariances[run, run].cumsum(axis=0).cumsum(axis=1).diagonal()
        ratios = np.abs(sum_variances / variances[run].cumsum())
        for end in np.argsort(ratios[3:])[:2] + 3:
            if ratios[end] < _MAX_CONSTANT_SUM_VARIANCE:
                candidates.append((ratios[end], start, start + end + 1))
    return [np.arange(*run) for _, *run in sorted(candidates)[:_MAX_CONSTANT_SUM_CANDIDATES]]

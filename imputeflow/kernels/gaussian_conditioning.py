"""Conditions a Gaussian mixture on each row's observed values, in the precision parameterization.

For one component with precision P, let r be the row minus the mean, with zeros in the missing
columns m, and let L be the Cholesky factor of P[m, m]. With z = inv(L) (P r)[m]:

    conditional mean        = mean[m] - inv(L).T z
    conditional covariance  = inv(L).T inv(L)
    marginal log-likelihood = log_coefficient - (r.P r - z.z + log det P[m, m]) / 2 + constant

Each row is summed separately, so its result does not depend on the batch as it would with BLAS.
"""

import numpy as np
from numba import types

from imputeflow.arrays import Floats, Ints
from imputeflow.errors import ModelFileError
from imputeflow.kernels.jit import jit_inline, jit_kernel, make_readonly_type, make_writable_type
from imputeflow.kernels.row_hashing import compute_row_hashes

# The number of rows multiplied by a component's precision while that is in the CPU cache.
_TILE_ROW_COUNT = 16
# A component whose log-likelihood is this far below the best one gets zero responsibility.
_LOG_LIKELIHOOD_CUTOFF = 8
_MIN_RELATIVE_PIVOT = 1e-14


def condition_mixture(
    rows: Floats,
    means: Floats,
    precisions: Floats,
    log_coefficients: Floats,
    moments: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Return the mean and variance of each cell, conditional on its row's observed values.

    Parameters
    ----------
    rows : ndarray of shape (row_count, column_count)
        NaN is missing.
    means : ndarray of shape (component_count, column_count)
    precisions : ndarray of shape (component_count, column_count, column_count)
    log_coefficients : ndarray of shape (component_count,)
        Each component's log weight plus half the log determinant of its precision.
    moments : ndarray of shape (component_count, column_count + 1, column_count + 1), optional
        Accumulates the sufficient statistics of an EM step in place: the expected outer product
        of each row with a 1 appended, weighted by the component's responsibility.

    Returns
    -------
    completed, variances : ndarray of shape (row_count, column_count)
        Observed cells keep their values and have zero variance.
    """
    component_count, column_count = means.shape
    if (
        precisions.shape != (component_count, column_count, column_count)
        or len(log_coefficients) != component_count
        or rows.shape[1] != column_count
    ):
        raise ModelFileError(
            f"The model is corrupt: mixture means of shape {means.shape} do not match precisions "
            f"of shape {precisions.shape}, {len(log_coefficients)} coefficients and "
            f"{rows.shape[1]} input columns. Fit and save it again."
        )
    completed = np.empty(rows.shape)
    variances = np.zeros(rows.shape)
    _condition_rows(
        rows=np.ascontiguousarray(rows),
        # Rows with the same missingness pattern become adjacent and reuse the Cholesky factors.
        row_order=np.argsort(compute_row_hashes(np.isnan(rows)), kind="stable"),
        means=means,
        precisions=precisions,
        log_coefficients=log_coefficients,
        completed=completed,
        variances=variances,
        moments=np.empty((0, 0, 0)) if moments is None else moments,
        missing_columns=np.full(column_count, -1),
        factors=np.empty((component_count, column_count, column_count)),
        augmented_row=np.ones(column_count + 1),
        # Padded by four columns, because `_multiply_by_precision` writes four at a time.
        products=np.empty((_TILE_ROW_COUNT, component_count + 1, column_count + 4)),
        whitened=np.empty((component_count, column_count)),
        component_scratch=np.empty((3, component_count)),
        accumulate_moments=moments is not None,
    )
    return completed, variances


@jit_kernel(
    make_readonly_type("float64", 2),
    make_readonly_type("int64"),
    make_readonly_type("float64", 2),
    make_readonly_type("float64", 3),
    make_readonly_type("float64"),
    *[make_writable_type("float64", 2)] * 2,
    make_writable_type("float64", 3),
    make_writable_type("int64"),
    make_writable_type("float64", 3),
    make_writable_type("float64"),
    make_writable_type("float64", 3),
    *[make_writable_type("float64", 2)] * 2,
    types.boolean,
    allow_reassociation=True,
)
def _condition_rows(
    rows: Floats,
    row_order: Ints,
    means: Floats,
    precisions: Floats,
    log_coefficients: Floats,
    completed: Floats,
    variances: Floats,
    moments: Floats,
    missing_columns: Ints,
    factors: Floats,
    augmented_row: Floats,
    products: Floats,
    whitened: Floats,
    component_scratch: Floats,
    accumulate_moments: bool,
) -> None:
    """Implement `condition_mixture`. The arrays after `moments` are scratch space.

    In the module's notation, `factors[component]` holds L, `whitened[component]` holds z, and
    `products[slot, component]` holds P r for the row in that slot of the current tile.
    `products[slot, component_count]` holds r itself.
    """
    component_count, column_count = means.shape
    responsibilities = component_scratch[0]
    log_determinants = component_scratch[1]
    is_inverted = component_scratch[2]
    missing_count = -1
    for position, row in enumerate(row_order):
        # At the start of a tile, compute P r for all of its rows.
        slot = position % _TILE_ROW_COUNT
        if slot == 0:
            for component in range(component_count):
                for tile_slot in range(min(_TILE_ROW_COUNT, len(row_order) - position)):
                    tile_row = row_order[position + tile_slot]
                    for column in range(column_count):
                        residual = rows[tile_row, column] - means[component, column]
                        products[tile_slot, component_count, column] = (
                            residual if residual == residual else 0.0
                        )
                    if component_count > 1:
                        _multiply_by_precision(precisions, component, products, tile_slot)

        # List the missing columns, and factorize if they differ from the previous row's.
        count = 0
        is_new_pattern = False
        for column in range(column_count):
            completed[row, column] = augmented_row[column] = value = rows[row, column]
            if value != value:
                is_new_pattern |= missing_columns[count] != column
                missing_columns[count] = column
                completed[row, column] = 0.0
                count += 1
        is_new_pattern = is_new_pattern or count != missing_count
        missing_count = count
        if is_new_pattern:
            for component in range(component_count):
                log_determinants[component] = _factorize_missing_block(
                    precisions, missing_columns, missing_count, factors, component
                )
                is_inverted[component] = 0

        # A single component needs no likelihood, so only (P r)[m] is computed.
        if component_count == 1:
            for i in range(missing_count):
                total = 0.0
                for column in range(column_count):
                    total += precisions[0, missing_columns[i], column] * products[slot, 1, column]
                products[slot, 0, missing_columns[i]] = total

        # Solve for z by forward substitution, then take the softmax of the log-likelihoods.
        max_log_likelihood = -np.inf
        for component in range(component_count):
            deviance = products[slot, component, column_count] + log_determinants[component]
            for i in range(missing_count):
                remainder = products[slot, component, missing_columns[i]]
                for j in range(i):
                    remainder -= factors[component, i, j] * whitened[component, j]
                whitened[component, i] = remainder * factors[component, i, i]
                deviance -= whitened[component, i] ** 2
            responsibilities[component] = (
                log_coefficients[component] - deviance / 2 if component_count > 1 else 0.0
            )
            max_log_likelihood = max(max_log_likelihood, responsibilities[component])
        normalizer = 0.0
        for component in range(component_count):
            responsibilities[component] = (
                np.exp(responsibilities[component] - max_log_likelihood)
                if responsibilities[component] > max_log_likelihood - _LOG_LIKELIHOOD_CUTOFF
                else 0.0
            )
            normalizer += responsibilities[component]

        # Average the components' first and second moments, then convert to a variance.
        for component in range(component_count):
            if not responsibilities[component]:
                continue
            if not is_inverted[component]:
                _invert_factor(factors, component, missing_count)
                is_inverted[component] = 1
            weight = responsibilities[component] / normalizer
            for i in range(missing_count):
                mean = means[component, missing_columns[i]]
                variance = 0.0
                for j in range(i, missing_count):
                    mean -= factors[component, i, j] * whitened[component, j]
                    variance += factors[component, i, j] ** 2
                augmented_row[missing_columns[i]] = mean
                completed[row, missing_columns[i]] += weight * mean
                variances[row, missing_columns[i]] += weight * (mean * mean + variance)
            if accumulate_moments:
                _add_moments(
                    moments,
                    component,
                    weight,
                    augmented_row,
                    factors,
                    missing_columns,
                    missing_count,
                )
        for i in range(missing_count):
            column = missing_columns[i]
            variances[row, column] = max(variances[row, column] - completed[row, column] ** 2, 0.0)


@jit_inline
def _multiply_by_precision(precisions: Floats, component: int, products: Floats, slot: int) -> None:
    """Write P r to `products[slot, component]`, followed by the scalar r.P r."""
    component_count, column_count, _ = precisions.shape
    last_column = column_count - 1
    # Four independent sums hide the latency of floating-point addition.
    for i in range(0, column_count, 4):
        i1, i2, i3 = min(i + 1, last_column), min(i + 2, last_column), min(i + 3, last_column)
        sum0 = sum1 = sum2 = sum3 = 0.0
        for column in range(column_count):
            residual = products[slot, component_count, column]
            sum0 += precisions[component, i, column] * residual
            sum1 += precisions[component, i1, column] * residual
            sum2 += precisions[component, i2, column] * residual
            sum3 += precisions[component, i3, column] * residual
        products[slot, component, i] = sum0
        products[slot, component, i + 1] = sum1
        products[slot, component, i + 2] = sum2
        products[slot, component, i + 3] = sum3
    quadratic_form = 0.0
    for column in range(column_count):
        quadratic_form += (
            products[slot, component, column] * products[slot, component_count, column]
        )
    products[slot, component, column_count] = quadratic_form


@jit_inline
def _factorize_missing_block(
    precisions: Floats, missing_columns: Ints, missing_count: int, factors: Floats, component: int
) -> float:
    """Write L, with reciprocals on its diagonal, to `factors`, and return log det P[m, m]."""
    log_determinant = 0.0
    pivot_product = 1.0
    for i in range(missing_count):
        for j in range(i + 1):
            remainder = precisions[component, missing_columns[i], missing_columns[j]]
            for k in range(j):
                remainder -= factors[component, i, k] * factors[component, j, k]
            factors[component, i, j] = remainder * factors[component, j, j] if j < i else remainder
        # Rounding could make the pivot of a collinear column negative.
        diagonal = precisions[component, missing_columns[i], missing_columns[i]]
        pivot = max(factors[component, i, i], _MIN_RELATIVE_PIVOT * diagonal)
        factors[component, i, i] = 1 / np.sqrt(pivot)
        # Logarithms are slow, so one is taken only when the product nears overflow or underflow.
        pivot_product *= pivot
        if not 1e-100 < pivot_product < 1e100:
            log_determinant += np.log(pivot_product)
            pivot_product = 1.0
    return float(log_determinant + np.log(pivot_product))


@jit_inline
def _invert_factor(factors: Floats, component: int, missing_count: int) -> None:
    """Write inv(L).T to the upper triangle, whose diagonal already holds the reciprocals."""
    for i in range(missing_count):
        for j in range(i + 1, missing_count):
            total = 0.0
            for k in range(i, j):
                total -= factors[component, i, k] * factors[component, j, k]
            factors[component, i, j] = total * factors[component, j, j]


@jit_inline
def _add_moments(
    moments: Floats,
    component: int,
    weight: float,
    augmented_row: Floats,
    factors: Floats,
    missing_columns: Ints,
    missing_count: int,
) -> None:
    """Add `weight` times the row's outer product and its conditional covariance to `moments`."""
    for i in range(len(augmented_row)):
        weighted_value = weight * augmented_row[i]
        for j in range(len(augmented_row)):
            moments[component, i, j] += weighted_value * augmented_row[j]
    for i in range(missing_count):
        for j in range(i + 1):
            covariance = 0.0
            for k in range(i, missing_count):
                covariance += factors[component, i, k] * factors[component, j, k]
            column_i, column_j = missing_columns[i], missing_columns[j]
            moments[component, column_i, column_j] += weight * covariance
            moments[component, column_j, column_i] += weight * covariance * (i != j)

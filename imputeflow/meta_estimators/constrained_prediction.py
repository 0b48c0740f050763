"""Applies a `ConstraintSet` around an estimator: deduce first, predict the rest, then reconcile."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.constraints.constraint_set import ComponentRows, ConstraintSet
from imputeflow.constraints.inequalities import Inequality
from imputeflow.constraints.lookups import Lookup
from imputeflow.meta_estimators.prediction import (
    AppliedConstraints,
    ColumnPredictions,
    PredictFunction,
    PredictionRequest,
    merge_predictions,
)
from imputeflow.meta_estimators.time_index import SeriesSpec, TimeContext
from imputeflow.methods.cell_status import MIN_UNFILLED_STATUS, CellStatus

_DEFAULT_CONFIDENCE = 0.75  # of a model that reports none


def predict_with_constraints(
    constraints: ConstraintSet,
    predict: PredictFunction,
    fitted_targets: Collection[int],
    request: PredictionRequest,
) -> list[ColumnPredictions]:
    """Return the predictions of `predict`, which covers `fitted_targets`, within `constraints`."""
    solutions = list(constraints.iter_deductions(request.values))
    if request.time_context:
        for solution in solutions:
            _copy_group_constants(constraints, solution, request.time_context)
    model_request = _build_model_request(constraints, solutions, fitted_targets, request)
    predictions = {
        column: _snap_to_grid(constraints, predicted)
        for column, predicted in merge_predictions(model_request, predict(model_request)).items()
    }
    results = {column: snapped for column, (snapped, _) in predictions.items()}
    for solution in solutions:
        results |= _reconcile(constraints, solution, predictions, request)
    unpredictable = [
        ColumnPredictions.from_status(column, rows, CellStatus.NOT_PREDICTABLE)
        for column, rows in request.missing_rows.items()
        if column in constraints.deduced_only_columns and column not in results
    ]
    return [
        results[column].select_rows(rows)
        for column, rows in request.missing_rows.items()
        if column in results
    ] + unpredictable


def _copy_group_constants(
    constraints: ConstraintSet, solution: ComponentRows, context: TimeContext
) -> None:
    """Copy what a `group_by` group determines from adjacent rows, if the fit lacks it."""
    component, rows, state = solution
    context = context.take_rows(rows)
    has_changed = False
    for source, lookup in component.relations.items():
        if isinstance(lookup, Lookup) and lookup.key_columns == (
            context.time_index.auxiliary.group,
        ):
            for column in lookup.targets:
                series = SeriesSpec(column, constraints.condition_columns.get(column))
                adjacent = context.time_index.find_adjacent(
                    series, context.row_indices, context.windows
                )
                values = adjacent.nearest_values
                if constraints.domains[
                    column
                ].is_categorical:  # an unseen category cannot be decoded
                    values[values > constraints.domains[column].observed_range[1]] = np.nan
                has_changed |= state[column].write(np.arange(len(rows)), values, 0, source)
    if has_changed:
        component.deduce_cells(state)


def _build_model_request(
    constraints: ConstraintSet,
    solutions: Collection[ComponentRows],
    fitted_targets: Collection[int],
    request: PredictionRequest,
) -> PredictionRequest:
    """Return the request for what is not deduced, with the deduced cells as predictors.

    A cell is reconciled with the other missing cells of its row, so those are requested too. That
    matters in scoring, which requests one column at a time.
    """
    values = request.values.copy(order="F") if solutions else request.values
    missing_rows = dict(request.missing_rows)
    for component, rows, state in solutions:
        is_requested = np.zeros(len(values), bool)
        for column in request.select_targets(component.targets):
            is_requested[request.missing_rows[column]] = True
        for column in component.targets:
            values[rows, column] = state[column].values
            missing_rows[column] = rows[:0]
        for column in set(component.estimated_columns).intersection(fitted_targets):
            related_rows = rows[is_requested[rows] & np.isinf(state[column].errors)]
            missing_rows[column] = np.union1d(missing_rows.get(column, rows[:0]), related_rows)
    for column in constraints.deduced_only_columns:
        missing_rows.pop(column, None)
    with_confidence = request.with_confidence or bool(constraints.one_hot_booleans)
    return replace(request, values=values, with_confidence=with_confidence).with_missing_rows(
        missing_rows
    )


def _snap_to_grid(
    constraints: ConstraintSet, predicted: ColumnPredictions
) -> tuple[ColumnPredictions, Floats]:
    """Return the predictions on their column's inferred grid, and their values before that."""
    domain = constraints.domains.get(predicted.column_index)
    if domain is None:
        return predicted, predicted.values
    is_extrapolated = predicted.statuses == CellStatus.FALLBACK_ADJACENT_ROWS
    return replace(
        predicted, values=domain.snap_predictions(predicted.values, is_extrapolated)
    ), predicted.values


def _reconcile(
    constraints: ConstraintSet,
    solution: ComponentRows,
    predictions: Mapping[int, tuple[ColumnPredictions, Floats]],
    request: PredictionRequest,
) -> dict[int, ColumnPredictions]:
    """Return the final values of the requested cells of one component's targets."""
    component, rows, state = solution
    targets = request.select_targets(component.targets)
    if not targets:
        return {}
    deduction_errors = {column: state[column].errors.copy() for column in targets}
    for column in predictions.keys() & component.estimated_columns:
        predicted, unrounded_values = predictions[column]
        estimates = unrounded_values if column in component.unrounded_columns else predicted.values
        if column in constraints.one_hot_booleans and predicted.confidence is not None:
            confidence = np.nan_to_num(predicted.confidence, nan=_DEFAULT_CONFIDENCE)
            estimates = estimates * confidence + (1 - estimates) * (1 - confidence)
        is_related = np.isin(predicted.row_indices, rows, assume_unique=True)
        indices = np.searchsorted(rows, predicted.row_indices[is_related])
        state[column].estimates[indices] = estimates[is_related]
    component.reconcile_estimates(state)

    results = {}
    for column in targets:
        requested_rows = request.missing_rows[column]
        subsets = (
            [predictions[column][0].select_rows(requested_rows)] if column in predictions else []
        )
        merged = merge_predictions(request.with_missing_rows({column: requested_rows}), subsets)
        indices = np.searchsorted(rows, requested_rows)
        cells = state[column]
        results[column] = _apply_solution(
            constraints,
            merged[column],
            cells.values[indices],
            cells.sources[indices],
            deduction_errors[column][indices],
        )
    return results


def _apply_solution(
    constraints: ConstraintSet,
    predicted: ColumnPredictions,
    values: Floats,
    sources: Ints,
    deduction_errors: Floats,
) -> ColumnPredictions:
    """Replace the predictions that the solver has changed, and record the relation that did so."""
    domain = constraints.domains[predicted.column_index]
    values = domain.declared.project(values) if domain.is_categorical else values
    is_deduced = np.isfinite(deduction_errors) & ~np.isnan(values)
    is_changed = ~np.isnan(values) & (values != domain.declared.project(predicted.values))
    statuses = np.where(is_deduced, np.int8(CellStatus.DEDUCED), predicted.statuses)
    if predicted.column_index in constraints.deduced_only_columns:
        statuses[~is_deduced], is_changed[:] = CellStatus.NOT_PREDICTABLE, False
    is_changed |= is_deduced
    statuses[is_changed & (statuses >= MIN_UNFILLED_STATUS)] = CellStatus.FILLED

    # The source -1, of a cell that no relation has touched, selects the last entry.
    is_bound = np.array([*(isinstance(r, Inequality) for r in constraints.relations), True])
    changes = AppliedConstraints(
        constraints.cell_descriptions,
        np.where(sources < 0, -1, 2 * sources + ~is_deduced),
        np.where(is_bound[sources] & ~is_deduced, predicted.values, values),
        np.where(is_deduced, deduction_errors, np.nan),
    )
    applied = predicted.applied_constraints or AppliedConstraints.from_unconstrained(
        predicted.values
    )
    remainders, confidence = predicted.remainders, predicted.confidence
    return replace(
        predicted,
        values=np.where(is_changed, values, predicted.values),
        statuses=statuses,
        remainders=None if remainders is None else np.where(is_changed, 0, remainders),
        confidence=None if confidence is None else np.where(is_changed, np.nan, confidence),
        applied_constraints=applied.overwrite(np.flatnonzero(is_changed), changes.take(is_changed)),
    )

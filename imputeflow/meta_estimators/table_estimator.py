"""Selects and fits an estimator for each target specification of a table."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, SerializeAsAny

from imputeflow.arrays import Floats, Ints, Mask
from imputeflow.config.methods import OrderedMethod
from imputeflow.constraints.constraint_set import ConstraintSet
from imputeflow.constraints.constraint_spec import ConstraintSpec
from imputeflow.frames.codec import ColumnCodec
from imputeflow.kernels.thread_pool import limit_blas_threads
from imputeflow.meta_estimators.constrained_prediction import predict_with_constraints
from imputeflow.meta_estimators.grouped import GroupedEstimator, needs_grouping
from imputeflow.meta_estimators.interpolation import InterpolationEstimator
from imputeflow.meta_estimators.method_estimator import (
    MethodEstimator,
    subsample_targets_to_uniform,
)
from imputeflow.meta_estimators.monotonic import MonotonicEstimator
from imputeflow.meta_estimators.prediction import (
    ColumnPredictions,
    PredictionRequest,
    predict_with_fallbacks,
)
from imputeflow.meta_estimators.target_spec import TargetSpec
from imputeflow.meta_estimators.time_index import AuxiliaryColumns, TimeContext, TimeIndex
from imputeflow.meta_estimators.time_series import TimeSeriesEstimator
from imputeflow.meta_estimators.transformed import (
    FittedEstimator,
    TransformedEstimator,
    plan_transforms,
)
from imputeflow.methods.base import SerializableState, Task, resolve_model_class
from imputeflow.methods.baselines import compute_baseline_fill
from imputeflow.methods.cell_status import CellStatus
from imputeflow.methods.explanations import ModelDiagnostics
from imputeflow.profiling.profiler import profile_table
from imputeflow.profiling.table_sample import TableSample

_MAX_CROSS_FIT_ENTRY_FRACTION = 0.01
TargetEstimator = Annotated[
    MethodEstimator
    | GroupedEstimator
    | TimeSeriesEstimator
    | TransformedEstimator
    | InterpolationEstimator
    | MonotonicEstimator,
    Field(discriminator="kind"),
    SerializeAsAny(),
]


class TableEstimator(SerializableState):
    """The constraints and the estimators of all targets, with the mean or mode as a fallback."""

    kind: Literal["table"] = "table"
    estimators: tuple[TargetEstimator, ...]
    """A fallback chain. Only a date that is predicted as an offset occurs in several of them."""
    baselines: dict[int, float | None]
    """The mean or mode of each target; None if it has no observed value."""
    constraints: ConstraintSet = Field(default_factory=ConstraintSet)

    @classmethod
    def fit(
        cls,
        specs: Sequence[TargetSpec],
        auxiliary: AuxiliaryColumns,
        constraint_spec: ConstraintSpec,
        task: Task,
    ) -> Self:
        """Fit the constraints, and then each column in `task.targets` by its entry in `specs`.

        Constraints belong to this fit, so that a holdout fold or a `past_only` window uses only
        what its own rows show. A method is wrapped in a grouped or time-series estimator only if
        `auxiliary` has a group or time column.
        """
        time_index = None if auxiliary.time is None else TimeIndex(task.values, auxiliary)
        task = replace(task, entity_column=auxiliary.group)
        time_order = time_index.order if time_index else None
        sample = TableSample(
            task.values, task.columns, constraint_spec, task.seed, auxiliary.group, time_order
        )
        profile = profile_table(sample, task.targets)
        constraints = profile.constraints
        requested_targets = {*task.targets} | {
            column
            for column in constraints.find_related_columns(task.targets)
            if not task.transductive or np.isnan(task.values[:, column]).any()
        }
        # Lags and leads are observed cells only, as they are in the batches to be filled.
        values = task.values if time_index else constraints.deduce_table(task.values)

        estimators: list[TargetEstimator] = []
        baselines: dict[int, float | None] = {}
        for spec in specs:
            targets = tuple(target for target in spec.targets if target in requested_targets)
            if not targets:
                continue
            spec_task = replace(task, targets=targets, predictors=spec.predictors)
            baselines |= _compute_baselines(
                _select_applicable_rows(spec_task, spec), constraints.periods
            )

            strategy = spec.strategy
            uses_time = time_index is not None and spec.uses_time_neighbors
            if isinstance(strategy, OrderedMethod):
                if uses_time:
                    estimators.append(
                        InterpolationEstimator.from_spec(spec, targets, constraints.periods)
                    )
                continue
            if directions := {
                t: constraints.directions[t] for t in targets if t in constraints.directions
            }:
                estimators.append(
                    MonotonicEstimator(directions=directions, condition=spec.condition)
                )
            targets = tuple(
                target
                for target in targets
                if target not in (*directions, *constraints.deduced_only_columns)
                and (baselines[target] is not None or not resolve_model_class(strategy).learns)
            )
            columns = auxiliary if spec.uses_group_and_time else AuxiliaryColumns()
            # Meta-estimators fit columns in parallel; BLAS threads would oversubscribe the CPUs.
            is_unwrapped = columns.group is None and columns.time is None
            for transform in plan_transforms(strategy, targets, profile):
                fitted: list[FittedEstimator] = []
                for table in transform.iter_tables(values):
                    full_task = replace(spec_task, values=table, targets=transform.targets)
                    with nullcontext() if is_unwrapped else limit_blas_threads():
                        if time_index and uses_time:
                            fitted.append(
                                TimeSeriesEstimator.fit(
                                    spec, full_task, time_index.with_values(table)
                                )
                            )
                            continue
                        applicable_task = _select_applicable_rows(full_task, spec)
                        if needs_grouping(strategy, columns):
                            fitted.append(GroupedEstimator.fit(strategy, applicable_task, columns))
                        else:
                            fitted.append(MethodEstimator.fit(strategy, applicable_task))
                transformed = TransformedEstimator.model_construct(
                    transform=transform, estimators=tuple(fitted)
                )
                estimators.append(fitted[0] if transform.is_identity else transformed)
        estimator = cls.model_construct(
            estimators=tuple(estimators), baselines=baselines, constraints=constraints
        )
        return estimator._estimate_lookup_entries(task, time_index)

    def predict(self, request: PredictionRequest) -> list[ColumnPredictions]:
        """Deduce each requested cell, or else predict it by its estimator or by the baseline."""
        fallback_chain = [
            *(estimator.predict for estimator in self.estimators),
            self._predict_baselines,
        ]
        predict = partial(predict_with_fallbacks, fallback_chain=fallback_chain)
        if not self.constraints.domains and not self.constraints.deduced_only_columns:
            return predict(request)
        return predict_with_constraints(self.constraints, predict, self.baselines, request)

    def find_cross_fitted_rows(self, target: int, row_numbers: Ints) -> Mask | None:
        """Return the training rows in which `target` can be scored without a refit, or None.

        A large lookup table, group features and time features would all leak the row's own value.
        """
        related = {target, *self.constraints.find_related_columns([target])}
        # With few entries, hardly any row is the only source of its entry.
        max_entries = _MAX_CROSS_FIT_ENTRY_FRACTION * len(row_numbers)
        if any(
            related.intersection(lookup.targets) and len(lookup.table) > max_entries
            for lookup in self.constraints.lookups
        ):
            return None
        mask = np.ones(len(row_numbers), bool)
        for outer in self.estimators:
            for estimator in (
                outer.estimators if isinstance(outer, TransformedEstimator) else [outer]
            ):
                for column in related.intersection(outer.targets):
                    if not isinstance(estimator, MethodEstimator):
                        return None
                    rows = estimator.find_cross_fitted_rows(column, row_numbers)
                    if rows is None:
                        return None
                    mask &= rows | (column != target)
        return mask

    def extend_lookups(self, values: Floats, codecs: Sequence[ColumnCodec]) -> Self:
        """Return a copy whose lookups also cover `values`, encoded rows that were not fitted on."""
        values = values.copy(order="F")
        for column, codec in enumerate(codecs):
            if codec.categories:  # all unseen categories share one code
                values[values[:, column] >= len(codec.categories), column] = np.nan
        return self.replace_fields(
            constraints=self.constraints.replace_lookups(lambda lookup: lookup.extend_table(values))
        )

    def describe(
        self, column_index: int, codecs: Sequence[ColumnCodec]
    ) -> tuple[str | None, ModelDiagnostics]:
        """Return the report's description of one target's model, and its diagnostics."""
        for estimator in self.estimators:
            if column_index in estimator.targets:
                return estimator.describe(column_index, codecs)
        return None, ModelDiagnostics()

    def _estimate_lookup_entries(self, task: Task, time_index: TimeIndex | None) -> Self:
        """Give each key without an observed value the mean or mode of its rows' predictions."""
        constraints = self.constraints
        is_unknown = np.zeros(task.values.shape, bool)
        for lookup in constraints.lookups:
            entries = lookup.find_entries(task.values.T)
            rows = np.flatnonzero(entries >= 0)
            is_unknown[rows[:, None], lookup.columns] |= np.isnan(lookup.table[entries[rows]])
        for column, condition in constraints.condition_columns.items():
            is_unknown[:, column] &= task.values[:, condition] != 0
        rows = np.flatnonzero(is_unknown.any(axis=1))
        if not len(rows):
            return self
        values = task.values[rows]
        context = TimeContext.from_rows(time_index, rows) if time_index else None
        missing_rows: dict[int, Ints] = {
            target: np.flatnonzero(is_unknown[rows, target]) for target in self.baselines
        }
        request = PredictionRequest(values, task.columns, {}, task.threads, context)
        for predicted in self.predict(request.with_missing_rows(missing_rows)):
            values[predicted.row_indices, predicted.column_index] = predicted.values
        return self.replace_fields(
            constraints=constraints.replace_lookups(
                lambda lookup: lookup.add_estimates(values, constraints.domains)
            )
        )

    def _predict_baselines(self, request: PredictionRequest) -> list[ColumnPredictions]:
        return [
            ColumnPredictions.from_values(
                target, rows, np.full(len(rows), baseline), CellStatus.FALLBACK_GLOBAL_BASELINE
            )
            for target, rows in request.missing_rows.items()
            if (baseline := self.baselines.get(target)) is not None
        ]


def _select_applicable_rows(task: Task, spec: TargetSpec) -> Task:
    if spec.condition is None:
        return task
    series = spec.get_series(task.targets[0])
    return task.take_rows(np.flatnonzero(series.get_applicable_mask(task.values)))


def _compute_baselines(task: Task, periods: Mapping[int, float]) -> dict[int, float | None]:
    task = subsample_targets_to_uniform(task)
    baselines = {target: compute_baseline_fill(task, target) for target in task.targets}
    for target in periods.keys() & baselines.keys():
        if len(angles := task.observed(target) * (2 * np.pi / periods[target])):
            baselines[target] = float(
                np.angle(np.exp(1j * angles).mean()) * periods[target] / (2 * np.pi)
            )
    return {target: None if np.isnan(value) else value for target, value in baselines.items()}

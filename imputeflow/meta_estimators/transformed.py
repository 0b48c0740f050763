"""Models a column on another scale: as a logarithm, an offset from another column, or an angle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, SerializeAsAny

from imputeflow.arrays import Floats
from imputeflow.config.methods import Auto, Constant, Method, Mode, Random
from imputeflow.frames.codec import ColumnCodec
from imputeflow.meta_estimators.grouped import GroupedEstimator
from imputeflow.meta_estimators.method_estimator import MethodEstimator
from imputeflow.meta_estimators.prediction import (
    ColumnPredictions,
    PredictionRequest,
    merge_predictions,
)
from imputeflow.meta_estimators.time_series import TimeSeriesEstimator
from imputeflow.methods.base import SerializableState
from imputeflow.methods.explanations import ModelDiagnostics
from imputeflow.profiling.profiler import TableProfile

FittedEstimator = Annotated[
    MethodEstimator | GroupedEstimator | TimeSeriesEstimator,
    Field(discriminator="kind"),
    SerializeAsAny(),
]


class ScaleTransform(SerializableState):
    """A change of the encoded table, and its inverse for the predictions of `targets`."""

    targets: tuple[int, ...]
    log_shifts: dict[int, float] = Field(default_factory=dict)
    """See `TableProfile.log_shifts`. These columns are transformed as predictors too."""
    anchor: int | None = None
    """The column that is subtracted from the single target."""
    period: float | None = None
    """The period of the single target, which is modeled twice: as its cosine and as its sine."""

    @property
    def is_identity(self) -> bool:
        return not self.log_shifts and self.anchor is None and self.period is None

    def iter_tables(self, values: Floats) -> Iterator[Floats]:
        """Yield the transformed table of each model."""
        if self.is_identity:
            yield values
            return
        target = self.targets[0]
        for function in (np.cos, np.sin) if self.period else (None,):
            table = values.copy(order="F")
            for column, shift in self.log_shifts.items():
                shifted = values[:, column] + shift
                table[:, column] = np.log(np.where(shifted > 0, shifted, np.nan))
            if self.anchor is not None:
                table[:, target] -= values[:, self.anchor]
            if function and self.period:
                table[:, target] = function(values[:, target] * (2 * np.pi / self.period))
            table.flags.writeable = False
            yield table

    def invert(self, target: int, predictions: Sequence[Floats], rows: Floats) -> Floats:
        """Convert the predictions of each model to encoded values. `rows` are not transformed."""
        if self.period:
            return np.arctan2(predictions[1], predictions[0]) * (self.period / (2 * np.pi))
        if self.anchor is not None:
            return predictions[0] + rows[:, self.anchor]
        if target in self.log_shifts:
            return np.maximum(np.exp(predictions[0].clip(max=300)) - self.log_shifts[target], 0)  # type: ignore[no-any-return]
        return predictions[0]


class TransformedEstimator(SerializableState):
    """One estimator for each table of a `ScaleTransform`."""

    kind: Literal["transformed"] = "transformed"
    transform: ScaleTransform
    estimators: tuple[FittedEstimator, ...]

    @property
    def targets(self) -> tuple[int, ...]:
        return self.transform.targets

    def predict(self, request: PredictionRequest) -> list[ColumnPredictions]:
        """Predict the requested cells of `targets`, omitting those whose anchor is missing."""
        request = request.with_missing_rows(
            {t: request.missing_rows[t] for t in request.select_targets(self.targets)}
        )
        if not request.missing_rows:
            return []
        context, results = request.time_context, []
        indexed_tables = (
            self.transform.iter_tables(context.time_index.values) if context else iter(())
        )
        for estimator, table in zip(
            self.estimators, self.transform.iter_tables(request.values), strict=True
        ):
            if context:
                context = replace(
                    context, time_index=context.time_index.with_values(next(indexed_tables))
                )
            transformed = replace(request, values=table, time_context=context)
            results.append(merge_predictions(request, estimator.predict(transformed)))
        predictions = []
        for target, rows in request.missing_rows.items():
            values = self.transform.invert(
                target, [result[target].values for result in results], request.values[rows]
            )
            predictions.append(
                replace(results[0][target], values=values).select_rows(rows[~np.isnan(values)])
            )
        return predictions

    def describe(
        self, column_index: int, codecs: Sequence[ColumnCodec]
    ) -> tuple[str | None, ModelDiagnostics]:
        """Return the report's description of one target's model, and its diagnostics."""
        description, diagnostics = self.estimators[0].describe(column_index, codecs)
        if self.transform.period:  # the cosine's model alone would mislead
            return "as an angle, from its cosine and sine", ModelDiagnostics()
        prefix = "on a log scale" if column_index in self.transform.log_shifts else None
        if self.transform.anchor is not None:
            prefix = f"as an offset from {codecs[self.transform.anchor].name}"
        return "; ".join(filter(None, (prefix, description))) or None, diagnostics


def plan_transforms(
    strategy: Method, targets: Sequence[int], profile: TableProfile
) -> list[ScaleTransform]:
    """Divide `targets` by their scale, in the order of a fallback chain."""
    is_auto = isinstance(strategy, Auto)
    log_shifts = profile.log_shifts if is_auto else {}
    anchors = profile.anchors if is_auto else {}
    # These methods fill with existing values, which need no averaging around the circle.
    periods = {} if isinstance(strategy, Mode | Constant | Random) else profile.constraints.periods
    transforms = [
        ScaleTransform(
            targets=(target,), log_shifts=log_shifts, anchor=anchor, period=periods.get(target)
        )
        for target in targets
        for anchor in ([None] if target in periods else anchors.get(target, []))
    ]
    # A date also needs a plain model, for the rows in which its anchors are missing.
    if plain_targets := tuple(target for target in targets if target not in periods):
        transforms.append(ScaleTransform(targets=plain_targets, log_shifts=log_shifts))
    return transforms

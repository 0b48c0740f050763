"""Finds the fills that rest on an unseen category or an extrapolation, and their added error."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from imputeflow.arrays import Floats, Ints
from imputeflow.config.imputer_config import FillSettings
from imputeflow.config.methods import OrderedMethod
from imputeflow.core.postprocessing import ColumnResult
from imputeflow.evaluation.sensitivity import SensitivityProbe
from imputeflow.frames.adapter import FrameT
from imputeflow.frames.name_hints import is_time_name
from imputeflow.meta_estimators.expanding_window import Estimator
from imputeflow.methods.base import resolve_model_class
from imputeflow.methods.cell_status import CellStatus
from imputeflow.preprocessing.encoded_batch import EncodedBatch
from imputeflow.preprocessing.plan import ImputationPlan
from imputeflow.report.reference_profile import ReferenceProfile

_RANGE_MARGIN = 0.25  # relative to the width of the fitted range
_MIN_RELATIVE_EFFECT = 0.15  # relative to the target's spread
_REFERENCE_DISTANCE = 10  # standard deviations; farther out, a smaller effect suffices
_EXTRAPOLATION_ERROR = 0.75  # relative to the change that the fitted slope would give
_MAX_DISTANCE = 1e12  # keeps squared errors finite


class FittedSupport:
    """The categories, keys and ranges that a model was fitted on."""

    def __init__(
        self,
        plan: ImputationPlan,
        settings: FillSettings,
        estimator: Estimator,
        profile: ReferenceProfile,
    ) -> None:
        self._plan, self._settings, self._profile = plan, settings, profile
        self._constraints = estimator.constraints
        self._probe = SensitivityProbe(plan, estimator, profile)

    def estimate_errors(
        self, batch: EncodedBatch[FrameT], results: list[ColumnResult], threads: int | None
    ) -> dict[str, Floats]:
        """Return, by column name, the error that each cell of `results` has beyond its scores.

        It is an RMS error, or for a category the probability that the fill becomes wrong. It is
        positive for the cells that are out of support, and 0 for all others.
        """
        distances = dict(self._iter_distances(batch))
        errors: dict[str, Floats] = {
            result.name: np.zeros(len(result.row_indices)) for result in results
        }
        for result in results:
            is_predicted = result.filled_mask & (result.statuses != CellStatus.DEDUCED)
            if not is_predicted.any():
                continue
            target, rows = self._plan.targets[result.name], result.row_indices[is_predicted]
            model_errors = np.zeros(len(rows))
            for predictor in sorted(distances.keys() & self._list_predictors(target)):
                if (cell_distances := distances[predictor][rows]).any():
                    added = self._scale_effect(target, predictor, cell_distances, threads)
                    if self._plan.codecs[target].is_label:
                        model_errors += added * (1 - model_errors)
                    else:
                        model_errors = np.hypot(model_errors, added)
            fills = result.encoded_fills[is_predicted]
            errors[result.name][is_predicted] = np.maximum.reduce(
                [model_errors, *self._iter_lookup_errors(target, batch.values, rows, fills)]
            )
        return errors

    def _iter_distances(self, batch: EncodedBatch[FrameT]) -> Iterator[tuple[int, Floats]]:
        """Yield each column that has rows out of support, with each row's distance from it.

        That is 1 for an unseen category, and for a number in standard deviations.
        """
        group = self._plan.auxiliary.columns.group
        if group is not None and group not in self._moving_columns:
            yield group, 1.0 * (batch.values[:, group] >= len(self._plan.auxiliary.groups))
        for column, codec in enumerate(self._plan.codecs):
            values, counts = batch.values[:, column], self._profile.reference_counts[column]
            if column in self._moving_columns or not counts[-1]:
                continue
            if codec.is_label:
                # An unseen ordinal category is encoded as NaN.
                is_observed = ~batch.preprocessed.columns[codec.name].missing_mask
                if (is_unseen := is_observed & ~(values < len(codec.categories))).any():
                    yield column, 1.0 * is_unseen
                continue
            points = self._profile.bins[column].cdf_points[:-1]
            lower, upper = (
                points[counts[:-1] == 0].max(initial=points[0]),
                points[counts[:-1] < counts[-1]][-1],
            )
            margin = max(_RANGE_MARGIN * (upper - lower), codec.rounding_step)
            is_far = (values < lower - margin) | (values > upper + margin)
            if is_far.any() and (spread := self._probe.get_spread(column)):
                excess = np.maximum(lower - values, values - upper).clip(max=_MAX_DISTANCE * spread)
                yield column, np.where(is_far, excess, 0) / spread

    def _list_predictors(self, target: int) -> set[int]:
        spec, auxiliary = self._plan.specs_by_column[target], self._plan.auxiliary.columns
        if isinstance(spec.strategy, OrderedMethod):
            return set()
        predictors = set(spec.predictors if resolve_model_class(spec.strategy).learns else ())
        if auxiliary.group is not None and spec.uses_group_and_time:
            predictors = predictors.difference(auxiliary.group_keys) | {auxiliary.group}
        return predictors - {target}

    def _scale_effect(
        self, target: int, predictor: int, distances: Floats, threads: int | None
    ) -> Floats:
        """Return the error that `predictor` adds at `distances`; 0 where it is negligible."""
        effect = self._probe.get_effect(target, predictor, threads)
        is_group = predictor == self._plan.auxiliary.columns.group
        threshold = 0 if is_group else _MIN_RELATIVE_EFFECT * self._probe.get_spread(target)
        if self._plan.codecs[target].is_label:
            return effect * (distances > 0) * (effect > threshold)
        factor = _EXTRAPOLATION_ERROR
        if count := self._probe.count_categories(predictor):
            # Approximates Student's prediction interval for a new category, from `count` others.
            factor = np.sqrt((count + 1) / max(count - 2.5, 0.5))
        is_relevant = effect * np.maximum(distances / _REFERENCE_DISTANCE, 1) > threshold
        return is_relevant * factor * effect * distances

    def _iter_lookup_errors(
        self, target: int, values: Floats, rows: Ints, fills: Floats
    ) -> Iterator[Floats]:
        """Yield the error of the fills whose key is unseen, as if it were like the fitted keys."""
        for lookup in self._constraints.lookups:
            if target not in lookup.dependents or self._moving_columns & {*lookup.key_columns}:
                continue
            keys = {key: values[rows, key] for key in lookup.key_columns}
            is_unseen = (lookup.find_entries(keys) < 0) & ~np.isnan(sum(keys.values()))
            known = lookup.table[:, lookup.columns.index(target)]
            if not is_unseen.any() or not len(known := known[~np.isnan(known)]):
                continue
            if self._plan.codecs[target].is_label:
                counts = np.bincount(known.astype(np.intp), minlength=int(fills.max()) + 1)
                yield is_unseen * (1 - counts[fills.astype(np.intp)] / (len(known) + 1))
            else:
                yield is_unseen * np.hypot(known.std(), fills - known.mean())

    @cached_property
    def _moving_columns(self) -> set[int]:
        """The times, row keys and counters, in which every later batch has new values."""
        settings, plan = self._settings, self._plan
        names = {*settings.order_by, *settings.key} - {*settings.group_by}
        columns = {
            column
            for column, codec in enumerate(plan.codecs)
            if codec.kind == "date" or codec.name in names or is_time_name(codec.name)
        }
        columns |= {column for name, column in plan.auxiliary.key_columns.items() if name in names}
        group = plan.auxiliary.columns.group
        if group is not None and columns.intersection(plan.auxiliary.columns.group_keys):
            columns.add(group)
        return columns | self._constraints.directions.keys()


def widen_intervals(
    intervals: tuple[Floats, Floats],
    fills: Floats,
    errors: Floats,
    coverage: float,
    *,
    is_non_negative: bool,
) -> tuple[Floats, Floats]:
    """Return the endpoints with `errors`, which are independent and normal, added."""
    margins = ndtri((1 + coverage) / 2) * errors
    lower, upper = intervals
    minimum = np.minimum(fills, 0) if is_non_negative else -np.inf
    return (
        np.where(errors > 0, np.maximum(fills - np.hypot(fills - lower, margins), minimum), lower),
        np.where(errors > 0, fills + np.hypot(upper - fills, margins), upper),
    )


def reduce_probabilities(probabilities: Floats, errors: Floats, category_count: int) -> Floats:
    """Return `probabilities` if, with probability `errors`, the true category is another one."""
    alternatives = (1 - probabilities) / max(category_count - 1, 1)
    return probabilities - errors * np.maximum(probabilities - alternatives, probabilities / 10)

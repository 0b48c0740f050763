"""The simple methods that a fill must beat besides the mean: time neighbors and group means."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.config.methods import Forward, Interpolate, Mean, Median, Mode
from imputeflow.evaluation.training_data import TrainingData
from imputeflow.methods.baselines import get_baseline_statistic
from imputeflow.methods.group_statistics import lookup_by_group
from imputeflow.resampling.missing_blocks import MissingBlocks

AlternativeName = Literal["interpolation", "last value", "group mean", "group mode"]

_FOLD_COUNT = 10


def iter_alternative_predictions(
    data: TrainingData, target: int, row_indices: Ints, windows: Ints, blocks: MissingBlocks | None
) -> Iterator[tuple[AlternativeName, Floats]]:
    """Yield each applicable method but the target's own; NaN where it has no prediction."""
    spec, auxiliary = data.plan.specs_by_column[target], data.plan.auxiliary.columns
    is_categorical, strategy = data.plan.codecs[target].is_label, spec.strategy
    if not spec.uses_group_and_time:
        return
    if data.time_index and not isinstance(
        strategy, Forward if auxiliary.past_only else Interpolate
    ):
        series = spec.get_series(target)
        adjacent = data.time_index.find_adjacent(series, row_indices, windows)
        values = adjacent.nearest_values if is_categorical else adjacent.interpolated_values
        yield "last value" if auxiliary.past_only else "interpolation", values
    if auxiliary.group is not None and not isinstance(strategy, Mean | Median | Mode):
        y, groups = data.values[:, target], data.values[:, auxiliary.group]
        folds = (blocks.indices if blocks else data.create_rng().permutation(len(y))) % _FOLD_COUNT
        is_usable, values = ~np.isnan(y + groups), np.empty(len(row_indices))
        compute_statistic = get_baseline_statistic(is_categorical)
        for fold in range(_FOLD_COUNT):
            is_training, is_test = is_usable & (folds != fold), folds[row_indices] == fold
            statistics = compute_statistic(y[is_training], groups[is_training].astype(np.intp))
            values[is_test] = lookup_by_group(statistics, groups[row_indices[is_test]])
        yield "group mode" if is_categorical else "group mean", values

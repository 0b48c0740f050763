"""Suggests `order_by` or `group_by` where holdout errors follow a time or an entity."""

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.evaluation.holdout import HoldoutResult
from imputeflow.evaluation.training_data import TrainingData
from imputeflow.resampling.missing_blocks import is_time_column

_MIN_CORRELATION = 0.3
_MIN_Z_SCORE = 5
_MIN_ENTITY_CATEGORIES = 20
_MAX_UNOBSERVED_ENTITY_FRACTION = 0.9


def suggest_setting(data: TrainingData, target: int, result: HoldoutResult) -> str | None:
    """Return the setting along which the errors of adjacent rows correlate most, if they do."""
    plan, predictions, blocks = data.plan, result.predictions, result.blocks
    if plan.codecs[target].is_label:
        return None
    candidates = []
    if not data.settings.order_by:
        candidates += [
            ("order_by", c) for c, codec in enumerate(plan.codecs) if is_time_column(codec)
        ]
    # An entity's other rows do not help if the target is missing in all of them.
    if not data.settings.group_by and not (
        blocks and blocks.entity_fraction > _MAX_UNOBSERVED_ENTITY_FRACTION
    ):
        labels = [
            c
            for c, codec in enumerate(plan.codecs)
            if len(codec.categories) >= _MIN_ENTITY_CATEGORIES
        ]
        candidates += [("group_by", c) for c in (*plan.auxiliary.key_columns.values(), *labels)]
    signs = np.sign(predictions.y_true - predictions.y_pred)  # robust to heavy tails
    correlations = {
        f"{setting}: {plan.all_codecs[column].name}": _correlate_adjacent(
            signs, data.values[result.row_indices, column], needs_equal_keys=setting == "group_by"
        )
        for setting, column in candidates
        if column != target
    }
    best = max(correlations, key=correlations.__getitem__, default=None)
    return best if best and correlations[best] >= _MIN_CORRELATION else None


def _correlate_adjacent(values: Floats, keys: Floats, *, needs_equal_keys: bool) -> float:
    """Return the lag-1 autocorrelation in the order of `keys`, or 0 if it is not significant."""
    order = np.argsort(keys, kind="stable")
    steps, centered = np.diff(keys[order]), values[order] - values.mean()
    products = (centered[1:] * centered[:-1])[steps == 0 if needs_equal_keys else steps >= 0]
    if not len(products) or not centered.any():
        return 0
    correlation = float(products.mean() / centered.var())
    return correlation if correlation * np.sqrt(len(products)) > _MIN_Z_SCORE else 0

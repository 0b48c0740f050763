"""Finds the names and foreign keys that no other column predicts."""

from collections.abc import Collection

import numpy as np

from imputeflow.arrays import Floats
from imputeflow.frames.name_hints import infer_name_hint
from imputeflow.profiling.table_sample import TableSample

_MIN_CATEGORIES = 30
_MIN_NAMED_CATEGORIES = 12
_MAX_MODE_FRACTION = 0.2
_MAX_UNSEEN_PROBABILITY = 0.2
_MIN_NAME_AGREEMENT = 0.25
_MIN_AGREEMENT_RATIO = 3
_MIN_AGREEMENT_Z_SCORE = 5
_MIN_EXPECTED_COLLISIONS = 7
_SPACING_WINDOW = 8
_MAX_KEY_CORRELATION = 0.4


def is_unpredictable(table: TableSample, column: int, lookup_keys: Collection[int]) -> bool:
    """Return whether a column refers to entities, and the other columns do not tell which.

    `lookup_keys` are the keys that determine it. They give a name only where they are observed.
    """
    codec = table.codecs[column]
    is_name = infer_name_hint(codec.name) in ("key", "entity") or _has_proper_names(
        codec.categories
    )
    rows = table.rows[~np.isnan(table.rows[:, column])]
    values, predictors = rows[:, column], [c for c in table.varying_columns if c != column]
    if not codec.is_label:
        return _has_unique_integers(table, column, values) and not any(
            _is_correlated(values, rows[:, other])
            for other in predictors
            if not table.codecs[other].is_nominal
        )
    if not codec.is_nominal or table.distinct_counts[column] < (
        _MIN_NAMED_CATEGORIES if is_name else _MIN_CATEGORIES
    ):
        return False
    counts = np.unique(values, return_counts=True)[1]
    if counts.max() > _MAX_MODE_FRACTION * len(values):
        return False
    # The fraction of values that occur once estimates how often the true one was never observed.
    if len(counts) >= _MIN_CATEGORIES and (counts == 1).sum() > _MAX_UNSEEN_PROBABILITY * len(
        values
    ):
        return True
    if lookup_keys and not is_name:
        return False

    # Agreement is the accuracy of the nearest neighbor along one column, or along time.
    chance = max((counts * (counts - 1)).sum(), 1) / (len(values) * (len(values) - 1))
    steps = [] if table.time_order is None else [table.compute_series_steps(column)]
    for other in set(predictors).difference(lookup_keys):
        order = np.argsort(rows[:, other], kind="stable")[: (~np.isnan(rows[:, other])).sum()]
        steps.append(np.diff(values[order]))
    for differences in steps:
        match_count, expected_count = (differences == 0).sum(), chance * len(differences)
        threshold = max(
            _MIN_NAME_AGREEMENT * len(differences)
            if is_name
            else _MIN_AGREEMENT_RATIO * expected_count,
            expected_count + _MIN_AGREEMENT_Z_SCORE * np.sqrt(expected_count),
        )
        if match_count > threshold:
            return False
    return True


def _has_proper_names(categories: Collection[object]) -> bool:
    """Return whether nearly all categories are a few capitalized words, like a person's name."""
    word_lists = [str(category).split() for category in categories]
    count = sum(
        2 <= len(words) <= 4 and words[0].istitle() and words[-1].istitle() for words in word_lists
    )
    return count > 0.8 * len(categories)


def _has_unique_integers(table: TableSample, column: int, values: Floats) -> bool:
    """Return whether whole numbers never repeat, although a quantity this dense would."""
    is_unique = table.distinct_counts[column] == len(values) > _SPACING_WINDOW
    if (
        not is_unique
        or table.codecs[column].kind == "date"
        or table.get_domain(column).resolution != 1
    ):
        return False
    ordered = np.sort(values)
    spacings = (ordered[_SPACING_WINDOW:] - ordered[:-_SPACING_WINDOW]) / (_SPACING_WINDOW - 1)
    return bool((1 / (2 * spacings)).sum() >= _MIN_EXPECTED_COLLISIONS)


def _is_correlated(left: Floats, right: Floats) -> bool:
    is_observed = ~np.isnan(right)
    if is_observed.sum() <= _SPACING_WINDOW:
        return False
    ranks = [np.argsort(np.argsort(values[is_observed], kind="stable")) for values in (left, right)]
    return bool(np.abs(np.corrcoef(ranks)).min() > _MAX_KEY_CORRELATION)

"""Detects English Likert-type rating scales, whose categories are ordinal."""

import polars as pl

_MIN_LEVEL_COUNT = 3
_MAX_LEVEL_COUNT = 11
_ANTONYM_PAIRS = (
    ("disagree", "agree"),
    ("dissatisfied", "satisfied"),
    ("unsatisfied", "satisfied"),
    ("unlikely", "likely"),
    ("unimportant", "important"),
    ("difficult", "easy"),
    ("poor", "good"),
    ("bad", "good"),
    ("low", "high"),
)
# From weakest to strongest.
_INTENSIFIERS = ("slightly ", "somewhat ", "", "very ", "strongly ", "extremely ", "completely ")


def _build_bipolar_scale(negative: str, positive: str) -> list[str]:
    return [
        *(intensifier + negative for intensifier in reversed(_INTENSIFIERS)),
        f"neither {positive} nor {negative}",
        f"neither {negative} nor {positive}",
        "neutral",
        "medium",
        *(intensifier + positive for intensifier in _INTENSIFIERS),
    ]


# Each scale lists its possible levels in ascending order; a column may use any subset.
_SCALES = (
    *(_build_bipolar_scale(negative, positive) for negative, positive in _ANTONYM_PAIRS),
    ["never", "rarely", "seldom", "occasionally", "sometimes", "often", "very often", "always"],
    ["very poor", "poor", "fair", "average", "good", "very good", "excellent"],
)


def infer_rating_scale_order(column: pl.Series) -> list[str] | None:
    """Return the categories in ascending order, or None unless all belong to one known scale.

    >>> infer_rating_scale_order(pl.Series(["Often", "Never", None, "Rarely"]))
    ['Never', 'Rarely', 'Often']
    """
    categories = column.drop_nulls().unique()
    if not _MIN_LEVEL_COUNT <= len(categories) <= _MAX_LEVEL_COUNT:
        return None
    category_by_level = {category.lower(): category for category in categories.cast(pl.String)}
    for scale in _SCALES:
        order = [category_by_level[level] for level in scale if level in category_by_level]
        if len(order) == len(categories):
            return order
    return None

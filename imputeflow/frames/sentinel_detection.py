"""Detects sentinels: values that encode "missing", such as -999, "unknown" or a weight of 0.

Numeric sentinels are found by heuristics on a column's sorted distinct values: they are the
lowest or highest, are far from the remaining values, and are conventional codes or occur often.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from imputeflow.arrays import Floats, Ints
from imputeflow.frames.scalar_conversion import MAX_EXACT_INTEGER

if TYPE_CHECKING:
    import polars as pl

# Absolute values such as 9, 999, 99.9, 997, 77 and 888.
_CONVENTIONAL_CODE_PATTERN = re.compile(r"9+(\.9+)?|9+[5-8]|77+|88+")
_COMMON_SENTINELS = (-99, -200, -999, -9999, -99999)
_NON_RESPONSE_CATEGORIES = (
    *("unknown", "missing", "not known", "not recorded", "not available", "no data", "-"),
    *("don't know", "no answer", "refused", "prefer not to say", "prefer not to answer"),
)
# Surveys use consecutive codes, such as 997, 998 and 999.
_MAX_SENTINELS_PER_TAIL = 4
_MIN_UNCONVENTIONAL_CODE_COUNT = 3
# A candidate is certain if it is at most -99, conventional and far below the other values, or
# if it is at most -9 and a candidate in several columns.
_MAX_CERTAIN_VALUE = -99
_MAX_CERTAIN_SHARED_VALUE = -9
_MIN_COLUMNS_WITH_SHARED_VALUE = 3
_MIN_DISTINCT_VALUES_FOR_ZERO = 20
# A high code is no measurement if it is this many times the largest of values that vary little.
_MIN_EVIDENT_HIGH_FACTOR = 5


@dataclass(frozen=True)
class SentinelCandidate:
    """A value that may encode "missing" in one column."""

    column: str
    value: int | float | str
    cells: int
    """Number of occurrences."""
    others: tuple[int | float, int | float] | None = None
    """The minimum and maximum of the remaining values; None if categorical or `common_only`."""
    sure: bool = False
    """Whether it is certain to be a sentinel. Only then is it enabled in the generated config."""


def detect_sentinels(
    numeric_columns: Sequence["pl.Series"],
    categorical_columns: Sequence["pl.Series"] = (),
    *,
    common_only: bool = False,
) -> list[SentinelCandidate]:
    """Return the candidates of the numeric columns, then those of the categorical columns.

    `common_only` looks only for a few common negative numbers, such as -999, and marks none as
    certain. It does not sort the values and has few false positives, so it can run on every input.
    """
    if common_only:
        return [
            candidate for column in numeric_columns for candidate in _find_common_sentinel(column)
        ]
    candidates = _detect_numeric_sentinels(
        {c.name: c.cast(float).to_numpy() for c in numeric_columns}
    )
    for column in categorical_columns:
        candidates.extend(_find_categorical_sentinels(column))
    return candidates


def find_evident_sentinels(columns: Mapping[int, Floats]) -> dict[int, tuple[float, ...]]:
    """Return the values that are certain to be no measurement, for each of the numeric `columns`.

    A table's negative sentinel is also listed for the columns in which it would be one.
    """
    ranges = {
        index: (np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf))
        for index, values in columns.items()
    }
    suspects = {
        str(index): columns[index]
        for index, (minimum, maximum) in ranges.items()
        if minimum <= _MAX_CERTAIN_SHARED_VALUE
        or (maximum >= 999 and _is_conventional_code(maximum))
    }
    sentinels: dict[int, set[float]] = {}
    for candidate in _detect_numeric_sentinels(suspects):
        assert candidate.others
        value, index, maximum = float(candidate.value), int(candidate.column), candidate.others[1]
        is_far_above = value >= max(999, _MIN_EVIDENT_HIGH_FACTOR * maximum)
        is_far_below = (
            value <= _MAX_CERTAIN_VALUE
            and value % 100 == 0
            and 2 * candidate.others[0] - value > maximum
        )
        if (
            candidate.sure
            or is_far_below
            or (is_far_above and _is_narrow_scale(columns[index], value))
        ):
            sentinels.setdefault(index, set()).add(value)
    for value in {
        value for values in sentinels.values() for value in values if value <= _MAX_CERTAIN_VALUE
    }:
        for index, (minimum, _) in ranges.items():
            if minimum >= 0 or (
                minimum == value and not (columns[index] < 0)[columns[index] != value].any()
            ):
                sentinels.setdefault(index, set()).add(value)
    return {index: tuple(sorted(values)) for index, values in sorted(sentinels.items())}


def _is_narrow_scale(values: Floats, sentinel: float) -> bool:
    """Return whether the values below `sentinel` are evenly spread, unlike 9, 19 and 99."""
    regular = values[values < sentinel]
    levels = np.unique(regular)
    is_dense = len(levels) >= 10 or np.diff(levels).max(initial=0) <= 1
    return bool(is_dense and 10 * np.median(regular) > levels[-1])


def _detect_numeric_sentinels(columns: Mapping[str, Floats]) -> list[SentinelCandidate]:
    candidates = [
        candidate
        for name, values in columns.items()
        for candidate in _find_numeric_sentinels(name, values)
    ]
    # A negative outlier may be a valid value, but not if several columns contain the same one.
    column_counts = Counter(candidate.value for candidate in candidates)
    for index, candidate in enumerate(candidates):
        is_shared = column_counts[candidate.value] >= _MIN_COLUMNS_WITH_SHARED_VALUE
        if is_shared and float(candidate.value) <= _MAX_CERTAIN_SHARED_VALUE:
            candidates[index] = replace(candidate, sure=True)
    return candidates


def _find_common_sentinel(column: "pl.Series") -> Iterator[SentinelCandidate]:
    """Yield the minimum if it is a common sentinel and no other value is below half of it."""
    minimum = column.min()
    for sentinel in _COMMON_SENTINELS:
        if minimum == sentinel:
            count = int((column == sentinel).sum())
            if (column < sentinel / 2).sum() == count:
                yield SentinelCandidate(column.name, sentinel, count)


def _find_numeric_sentinels(name: str, observed: Floats) -> Iterator[SentinelCandidate]:
    values, counts = np.unique(observed[np.isfinite(observed)], return_counts=True)
    with np.errstate(over="ignore"):
        if (values.astype(np.float32) == values).all():
            # The shortest text of a float32 turns -99.90000152587891 back into -99.9.
            for tail in (
                values[: _MAX_SENTINELS_PER_TAIL + 1],
                values[-_MAX_SENTINELS_PER_TAIL - 1 :],
            ):
                tail[tail % 1 != 0] = (
                    tail[tail % 1 != 0].astype(np.float32).astype(str).astype(float)
                )

    # values[start:stop] are the regular values.
    start = _count_low_sentinels(values, counts)
    stop = len(values) - _count_high_sentinels(values[start:], counts[start:])
    sentinel_indices = [*range(start), *range(stop, len(values))]
    if _starts_with_isolated_zero(values[start:stop], counts[start:stop]):
        sentinel_indices.append(start)
        start += 1

    for index in sentinel_indices:
        value = values[index]
        minimum, maximum = values[start], values[stop - 1]
        is_far_below = value < 2 * minimum and (minimum >= 0 or minimum - value > maximum - minimum)
        # A high code is never certain, because it may be top-coding, as in "99999 or more".
        is_certain = value <= _MAX_CERTAIN_VALUE and is_far_below and _is_conventional_code(value)
        yield SentinelCandidate(
            column=name,
            value=_to_python_number(value),
            cells=int(counts[index]),
            others=(_to_python_number(minimum), _to_python_number(maximum)),
            sure=bool(is_certain),
        )


def _count_low_sentinels(values: Floats, counts: Ints) -> int:
    """Return how many of the lowest sorted distinct `values` are negative sentinels."""
    for code_count in range(min(_MAX_SENTINELS_PER_TAIL, len(values) - 2), 0, -1):
        codes, regular = values[:code_count], values[code_count:]
        if codes[-1] >= 0:
            continue
        if not all(code.is_integer() or _is_conventional_code(code) for code in codes):
            continue
        is_conventional = all(_is_conventional_code(code) or code % 100 == 0 for code in codes)
        is_repeated = counts[:code_count].min() >= _MIN_UNCONVENTIONAL_CODE_COUNT
        is_plausible = is_conventional or is_repeated
        distance = regular[0] - codes[-1]
        if is_plausible and distance > regular[-1] - regular[0]:
            return code_count
        if regular[0] < 0:
            continue
        # In an otherwise non-negative column a smaller distance or a frequency spike suffices,
        # which excludes the negative values of a rating scale such as -2, -1, 0, 1, 2.
        is_separated = distance > 3 * np.diff(regular[:10]).min()
        is_frequency_spike = code_count == 1 and len(regular) >= 10 and counts[0] > 5 * counts[1]
        if (is_plausible and is_separated) or is_frequency_spike:
            return code_count
    return 0


def _count_high_sentinels(values: Floats, counts: Ints) -> int:
    """Return how many of the highest sorted distinct `values` are sentinels."""
    for code_count in range(min(_MAX_SENTINELS_PER_TAIL, len(values) - 2), 0, -1):
        codes, regular = values[-code_count:], values[:-code_count]
        # A two-digit code must repeat, because a single 99 is as likely to be an outlier.
        is_plausible = codes[0] >= 777 or (codes[0] >= 77 and counts[-code_count:].sum() > 1)
        if is_plausible and all(map(_is_conventional_code, codes)):
            half_range = (regular[-1] - regular[0]) / 2
            max_spacing = np.diff(regular).max()
            if codes[0] - regular[-1] > max(half_range, 2 * max_spacing):
                return code_count
    return 0


def _starts_with_isolated_zero(values: Floats, counts: Ints) -> bool:
    """Return whether the minimum is zero and lies well below the other values.

    The smallest positive value must be large relative both to the typical spacing of the values
    and to their first decile. A column that is mostly zero does not qualify.
    """
    if len(values) < _MIN_DISTINCT_VALUES_FOR_ZERO or values[0] != 0:
        return False
    if 2 * counts[0] > counts.sum():
        return False
    positive_values, positive_counts = values[1:], counts[1:]
    median_spacing = np.median(np.diff(values[1 : len(values) // 2]))
    decile_index = np.searchsorted(positive_counts.cumsum(), positive_counts.sum() / 10)
    return bool(positive_values[0] >= max(6 * median_spacing, positive_values[decile_index] / 4))


def _find_categorical_sentinels(column: "pl.Series") -> Iterator[SentinelCandidate]:
    texts = column.cast(str).alias("text")
    non_responses = texts.filter(texts.str.to_lowercase().is_in(_NON_RESPONSE_CATEGORIES))
    for text, count in non_responses.value_counts().sort("text").iter_rows():
        yield SentinelCandidate(column.name, text, count)


def _is_conventional_code(value: float) -> bool:
    return bool(_CONVENTIONAL_CODE_PATTERN.fullmatch(str(_to_python_number(abs(value)))))


def _to_python_number(value: float) -> int | float:
    return int(value) if value.is_integer() and abs(value) < MAX_EXACT_INTEGER else float(value)

"""Identifiers of independent random streams.

A generator is seeded with the user's seed, a column or fold index, and one of these values.
Changing a value changes the results of every seed.
"""

from enum import IntEnum


class FitStream(IntEnum):
    """Streams of `Task.rng`."""

    MIXTURE_INITIALIZATION = 1
    GAUSSIAN_SAMPLE = 2
    TIME_FEATURE_SAMPLE = 3
    GROUP_FOLDS = 4
    TIME_MASKING = 5
    CO_MISSINGNESS = 6
    BLOCKS = 7
    DEBIASING = 9


class EvaluationStream(IntEnum):
    """Streams of `TrainingData.create_rng`."""

    BOOTSTRAP = 1
    MISSINGNESS_SAMPLE = 2
    UNCERTAINTY_SAMPLE = 3
    BLOCKS = 4

"""Seasonal features: the hour of the day, the day of the week and the time of the year."""

from typing import Self

import numpy as np

from imputeflow.arrays import Floats, Mask
from imputeflow.frames.codec import ColumnCodec
from imputeflow.frames.scalar_conversion import SECONDS_PER_DAY
from imputeflow.methods.base import SerializableState

_SECONDS_PER_WEEK = 7 * SECONDS_PER_DAY
_SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_EPOCH_WEEKDAY = 3  # 1 January 1970 was a Thursday
_MIN_CYCLES = 1.5  # with fewer cycles, a seasonal feature is only a proxy for the timestamp


class CalendarFeatures(SerializableState):
    """The seasonal periods of at least two time steps that recur in the training data."""

    periods: tuple[float, ...] = ()
    """In seconds, ascending."""

    @classmethod
    def fit(cls, seconds: Floats, time_step: float) -> Self:
        """Select the periods for local timestamps that are `time_step` seconds apart."""
        span = np.fmax.reduce(seconds, initial=-np.inf) - np.fmin.reduce(seconds, initial=np.inf)
        periods = (SECONDS_PER_DAY, _SECONDS_PER_WEEK, _SECONDS_PER_YEAR)
        return cls(periods=tuple(p for p in periods if 2 * time_step <= p <= span / _MIN_CYCLES))

    def transform(
        self, seconds: Floats, *, for_linear_model: bool
    ) -> tuple[Floats, list[ColumnCodec]]:
        """Return the features, shape (len(seconds), feature_count), and their codecs.

        `for_linear_model` gives categorical hours and weekdays and more Fourier terms, with which
        a linear model can fit nonlinear seasonality.
        """
        hours = seconds % SECONDS_PER_DAY / 3600
        weekdays = (seconds // SECONDS_PER_DAY + _EPOCH_WEEKDAY) % 7
        columns: dict[ColumnCodec, Floats] = {}
        if SECONDS_PER_DAY in self.periods:
            if for_linear_model:
                columns[ColumnCodec("hour of day", "label", tuple(range(24)))] = hours // 1
            else:
                columns[ColumnCodec("hour of day", "number")] = hours
        if _SECONDS_PER_WEEK in self.periods:
            columns[
                ColumnCodec("day of week", "label", _WEEKDAYS, ordered=not for_linear_model)
            ] = weekdays
        if for_linear_model and {SECONDS_PER_DAY, _SECONDS_PER_WEEK} <= set(self.periods):
            columns |= _build_fourier_terms("weekend hours", hours / 24, 3, weekdays >= 5)
        if _SECONDS_PER_YEAR in self.periods:
            harmonic_count = 4 if for_linear_model else 1
            columns |= _build_fourier_terms(
                "time of year", seconds / _SECONDS_PER_YEAR, harmonic_count
            )
        features = np.array(list(columns.values())).reshape(len(columns), len(seconds)).T
        return features, list(columns)


def _build_fourier_terms(
    name: str, cycles: Floats, harmonic_count: int, mask: Mask | bool = True
) -> dict[ColumnCodec, Floats]:
    return {
        ColumnCodec(f"{name} ({wave.__name__} {n})", "number"): wave(2 * np.pi * n * cycles) * mask
        for n in range(1, harmonic_count + 1)
        for wave in (np.sin, np.cos)
    }

"""Sample values and frame builders shared by the dtype tests."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest

DATES = [date(2024, 1, 1), date(2024, 1, 5), date(2024, 1, 3)]

NAIVE_DATETIMES = [datetime(2024, 1, day, 6, 30, 1) for day in (1, 5, 3)]

AWARE_DATETIMES = [timestamp.replace(tzinfo=UTC) for timestamp in NAIVE_DATETIMES]

DURATIONS = [timedelta(seconds=seconds) for seconds in (1, 5, 3)]

DECIMALS = [Decimal("1.10"), Decimal("1.50"), Decimal("1.30")]

CATEGORIES = ["a", "a", "a"]

FORCE_IMPUTATION = {"x": {"fill": True}}


def make_frame(values, dtype):
    if isinstance(dtype, pl.DataType | type(pl.Int8)):
        return pl.DataFrame({"x": pl.Series(values, dtype=dtype)})
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def make_cases(values, *dtypes):
    return [pytest.param(values, dtype, id=f"{values[-1]}-{dtype}") for dtype in dtypes]

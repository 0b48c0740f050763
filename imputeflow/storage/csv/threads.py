"""Process the columns of a large frame in a thread pool. polars releases the GIL."""

from collections.abc import Callable
from typing import TypeVar

import polars as pl

from imputeflow.kernels.thread_pool import map_in_threads

_ResultT = TypeVar("_ResultT")
_MIN_PARALLEL_ROWS = 20_000


def map_columns(function: Callable[[pl.Series], _ResultT], frame: pl.DataFrame) -> list[_ResultT]:
    """Apply `function` to each column of `frame`, and return the results in column order."""
    if len(frame) < _MIN_PARALLEL_ROWS or pl.thread_pool_size() == 1:
        return [function(column) for column in frame.get_columns()]
    return map_in_threads(function, frame.get_columns(), pl.thread_pool_size())

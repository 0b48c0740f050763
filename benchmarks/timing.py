"""Wall-clock timing and Markdown table output."""

from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

_Result = TypeVar("_Result")
_MAX_REPEATS = 25


def time_call(
    function: Callable[[], _Result], budget_seconds: float = 1.0
) -> tuple[float, _Result]:
    """Return the minimum wall time of `function` in seconds, and its last result.

    Repeat the call until the total time reaches `budget_seconds`, at most 25 times.
    With `budget_seconds=0`, call it once.
    """
    durations: list[float] = []
    while True:
        start = perf_counter()
        result = function()
        durations.append(perf_counter() - start)
        if sum(durations) >= budget_seconds or len(durations) == _MAX_REPEATS:
            return min(durations), result


def print_header(*titles: str) -> None:
    """Start a Markdown table in which every column but the first is right-aligned."""
    print()
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))


def print_row(*cells: object) -> None:
    """Print a Markdown table row, with floats rounded to three significant digits."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)

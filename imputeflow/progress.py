"""Progress reporting through a context-local callback, and stage timing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

ProgressCallback = Callable[[str, int, int], None]
"""Called as `callback(activity, completed_steps, total_steps)`."""

_current_callback: ContextVar[ProgressCallback | None] = ContextVar(
    "progress_callback", default=None
)


@contextmanager
def use_progress_callback(callback: ProgressCallback) -> Iterator[None]:
    """Route `report_progress` calls made inside the `with` block to `callback`."""
    token = _current_callback.set(callback)
    try:
        yield
    finally:
        _current_callback.reset(token)


def report_progress(activity: str, completed_steps: int, total_steps: int) -> None:
    """Call the current progress callback, if one is set."""
    if callback := _current_callback.get():
        callback(activity, completed_steps, total_steps)


@contextmanager
def record_timing(stage: str, timings: dict[str, float]) -> Iterator[None]:
    """Add the elapsed seconds of the `with` block to `timings[stage]`, even if it raises."""
    start_time = perf_counter()
    try:
        yield
    finally:
        timings[stage] = timings.get(stage, 0) + perf_counter() - start_time

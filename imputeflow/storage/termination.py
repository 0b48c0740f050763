"""Handle termination signals, so that temporary files are removed and a commit is completed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Windows has no SIGHUP.
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class TerminationSignal(KeyboardInterrupt):
    """Raised for SIGTERM or SIGHUP. Libraries that stop cleanly on Ctrl-C do so for it too."""


class _SignalRecorder:
    """A signal handler that records the signal and, if `should_raise`, interrupts the thread."""

    def __init__(self, *, should_raise: bool) -> None:
        self.should_raise = should_raise
        self.received_signals: list[int] = []

    def __call__(self, signal_number: int, _: FrameType | None) -> None:
        self.received_signals.append(signal_number)
        if self.should_raise:
            self.should_raise = False  # A repeated signal must not interrupt the cleanup.
            raise TerminationSignal


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Exit the block as on Ctrl-C before SIGTERM or SIGHUP terminates the process.

    A signal that the application handles or ignores is left to the application.
    """
    signals = [
        number for number in _TERMINATION_SIGNALS if signal.getsignal(number) is signal.SIG_DFL
    ]
    with _intercept_signals(signals, _SignalRecorder(should_raise=True)):
        yield


@contextmanager
def defer_termination() -> Iterator[None]:
    """Defer SIGTERM and SIGHUP until the block, or an enclosing `unwind_on_termination`, exits.

    SIGINT is discarded. An exception after the block would report a published run as failed.
    """
    with _intercept_signals(
        [signal.SIGINT, *_TERMINATION_SIGNALS], _SignalRecorder(should_raise=False)
    ):
        yield


@contextmanager
def _intercept_signals(signals: list[signal.Signals], recorder: _SignalRecorder) -> Iterator[None]:
    """Install `recorder`, and on exit deliver what it received, except SIGINT."""
    # Only the main thread can set handlers, and one installed outside Python cannot be restored.
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, recorder)
        for number in signals
        if is_main_thread and signal.getsignal(number) is not None
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            if isinstance(handler, _SignalRecorder):
                handler.should_raise = False
            signal.signal(number, handler)
        for signal_number in set(recorder.received_signals) - {signal.SIGINT}:
            signal.raise_signal(signal_number)

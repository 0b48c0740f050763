"""Console output of a command: results on stdout; progress, warnings and errors on stderr."""

import io
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console, RenderableType
from rich.text import Text

from imputeflow.errors import ImputeflowError
from imputeflow.progress import use_progress_callback
from imputeflow.report.run_details import build_failure_report
from imputeflow.report.terminal import build_escaped_text

_MIN_REDIRECTED_WIDTH = 120
_MAX_ACTIVITY_LENGTH = 50
# Below 1, because rich stops the spinner and the timer of a completed task.
_MAX_PROGRESS_FRACTION = 0.99


class ConsoleOutput(logging.Handler):
    """Prints a command's results and, as a logging handler, the package's warnings.

    Attributes
    ----------
    printed_warnings : set of str
        Messages already printed, which the job summary does not repeat.
    has_printed_json : bool
        Whether the command's single JSON document has been printed.
    """

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A non-ASCII column name must not crash a finished run under an ASCII locale.
            sys.stdout.reconfigure(errors="backslashreplace")
        self._result_console = _create_console(stderr=False)
        self._error_console = _create_console(stderr=True)
        self.printed_warnings: set[str] = set()
        self.has_printed_json = False

    def redirect_results_to_stderr(self) -> None:
        """Print results to stderr from now on, because a table is written to stdout."""
        self._result_console = self._error_console

    def emit(self, record: logging.LogRecord) -> None:
        message = getattr(record, "message_with_values", record.getMessage())
        self.printed_warnings.add(message)
        self._print_diagnostic("Warning", message, "yellow")

    def print_error(self, message: object) -> None:
        """Print `message` to stderr after the prefix `Error:`."""
        self._print_diagnostic("Error", message, "red")

    def print_message(self, message: str) -> None:
        """Print `message` unwrapped, with control characters escaped."""
        self._result_console.print(build_escaped_text(message), soft_wrap=True)

    def print_verbatim(self, text: str) -> None:
        """Write `text` without styling, escaping or a trailing newline."""
        self._result_console.file.write(text)

    def print_renderables(self, *renderables: RenderableType) -> None:
        """Print rich renderables without the trailing spaces that rich pads lines with."""
        with self._result_console.capture() as capture:
            for renderable in renderables:
                self._result_console.print(renderable, soft_wrap=isinstance(renderable, Text))
        self.print_verbatim("".join(f"{line.rstrip()}\n" for line in capture.get().splitlines()))

    def print_json(self, result: object) -> None:
        """Print the fields of `result` as a JSON object, with `status` defaulting to "ok".

        The output is ASCII, so data in it cannot inject terminal escape sequences.
        """
        fields = to_jsonable_python(result, inf_nan_mode="null", bytes_mode="base64", fallback=str)
        self.print_verbatim(json.dumps({"status": "ok"} | fields, indent=2) + "\n")
        self.has_printed_json = True

    @contextmanager
    def show_progress(self) -> Iterator[None]:
        """Show a progress bar while the block runs, if stderr is a terminal."""
        if not self._error_console.is_terminal:
            yield
            return
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        progress_bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            console=self._error_console,
            transient=True,
            redirect_stdout=False,
        )
        task_id = progress_bar.add_task("Starting", total=None)

        def update_progress(activity: str, completed_count: int, total_count: int) -> None:
            fraction = min(completed_count / max(total_count, 1), _MAX_PROGRESS_FRACTION)
            description = build_escaped_text(activity).plain[:_MAX_ACTIVITY_LENGTH]
            progress_bar.update(task_id, description=description, completed=fraction, total=1)

        with progress_bar, use_progress_callback(update_progress):
            yield

    def _print_diagnostic(self, severity: str, message: object, color: str) -> None:
        prefix = Text(f"{severity}: ", f"bold {color}")
        line = Text.assemble(prefix, build_escaped_text(message))
        self._error_console.print(line, soft_wrap=True)


@contextmanager
def open_console(*, as_json: bool = False) -> Iterator[ConsoleOutput]:
    """Print warnings logged in the block, and convert an `ImputeflowError` to an exit code.

    The error goes to stderr. With `as_json` it is also printed as JSON, unless the block has
    already printed a JSON document.
    """
    console = ConsoleOutput()
    logger = logging.getLogger("imputeflow")
    logger.addHandler(console)
    try:
        yield console
    except ImputeflowError as error:
        console.print_error(error)
        if as_json and not console.has_printed_json:
            report = build_failure_report(error)
            console.print_json(report.model_dump(include={"status", "error", "failures"}))
        raise typer.Exit(error.exit_code) from None
    finally:
        logger.removeHandler(console)


def render_escaped_line(text: object, style: str = "") -> Text:
    """Return `text` as a single line, with control characters escaped.

    Newlines are escaped too, so that a column name or value cannot forge a line of output.
    """
    return build_escaped_text(str(text).replace("\n", "\\n"), style)


def _create_console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, _MIN_REDIRECTED_WIDTH)
    return console

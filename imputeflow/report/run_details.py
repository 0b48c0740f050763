"""Builds the job-specific parts of a report: library versions, failure details and example rows."""

import platform
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.metadata import version
from itertools import islice

import imputeflow
from imputeflow.errors import REDACTION_MASK, ImputeflowError, SchemaError
from imputeflow.report.formatting import escape_control_characters
from imputeflow.report.gates import GateError
from imputeflow.report.models import Report
from imputeflow.report.records import ExampleRow

_LIBRARY_NAMES = ("numpy", "numba", "polars", "pandas", "pandera", "scikit-learn", "lightgbm")
_MAX_EXAMPLE_VALUE_LENGTH = 60
_MAX_EXAMPLE_COLUMNS = 100


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of every library that can affect imputed values."""
    versions = {"imputeflow": imputeflow.__version__, "Python": platform.python_version()}
    return versions | {name: version(name) for name in _LIBRARY_NAMES}


def build_failure_report(error: BaseException, *, include_values: bool = False) -> Report:
    """Return the report of a run that raised `error`.

    Unless `include_values` is true, it omits cell values, and the message of an unexpected
    exception, which may quote some.
    """
    if isinstance(error, GateError) and error.report:
        return error.report
    if isinstance(error, ImputeflowError):
        message = str(error) if include_values else error.without_values
    elif include_values or not error.args:
        message = repr(error)
    else:
        message = f"{type(error).__name__}({REDACTION_MASK})"
    failures = error.failures if isinstance(error, SchemaError) else ()
    if not include_values:
        failures = tuple(replace(failure, values=()) for failure in failures)
    update = {"status": "failed", "error": escape_control_characters(message), "failures": failures}
    return Report().model_copy(update=update)


def build_example_row(
    row_number: int, values: Mapping[str, object], filled_columns: Iterable[str]
) -> ExampleRow:
    """Return the record of one imputed row, truncating long values and wide rows."""
    formatted_values = {
        name: None if value is None else str(value)[:_MAX_EXAMPLE_VALUE_LENGTH]
        for name, value in islice(values.items(), _MAX_EXAMPLE_COLUMNS)
    }
    return ExampleRow(row=row_number, values=formatted_values, filled=tuple(filled_columns))

"""The exception hierarchy, and helpers for messages: redactable data and suggestions."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

REDACTION_MASK = "***"

_MAX_LISTED_CHOICES = 20
# Unicode reserves these noncharacters for a program's internal use.
_DATA_START, _DATA_END = "\ufdd0", "\ufdd1"
_MARKED_DATA_PATTERN = re.compile(f"{_DATA_START}[^{_DATA_END}]*{_DATA_END}?")


class ImputeflowError(Exception):
    """Base class of all imputeflow exceptions.

    Attributes
    ----------
    exit_code : int
        Exit status of the command line: 1 if the data failed a schema or a gate, otherwise 2.
    without_values : str
        The message without cell values, for reports and logs that must not contain data.

    Examples
    --------
    >>> import imputeflow as imf
    >>> try:
    ...     imf.KNN(k=0)
    ... except imf.ImputeflowError as error:
    ...     print(type(error).__name__, error.exit_code)
    ConfigError 2
    """

    exit_code = 2

    def __init__(self, message: str = "") -> None:
        super().__init__(reveal_data(message))
        self.without_values = redact_data(message)


class ConfigError(ImputeflowError, ValueError):
    """A setting, a config file or an argument is invalid.

    Examples
    --------
    >>> import imputeflow as imf
    >>> imf.KNN(wieghts="distance")
    Traceback (most recent call last):
    imputeflow.errors.ConfigError: wieghts: unknown key 'wieghts'. Did you mean 'weights'?
    """


class CallError(ConfigError, TypeError):
    """An argument is unknown, missing or of the wrong type."""


class DataError(ImputeflowError, ValueError):
    """A data frame or data file is invalid, for example because a column name is duplicated."""


class NoInputError(DataError):
    """The input does not exist or has no rows."""


class TransientError(ImputeflowError):
    """An I/O operation failed, but a retry may succeed: a lost connection, timeout or full disk."""


class ModelFileError(ImputeflowError):
    """A model file cannot be written or read."""


class NotFittedError(ImputeflowError, ValueError, AttributeError):
    """An `Imputer` was used before `fit`.

    Like `sklearn.exceptions.NotFittedError`, it is also a `ValueError` and an `AttributeError`.
    """


@dataclass(frozen=True)
class Failure:
    """One failed schema check.

    Attributes
    ----------
    column : str or None
        Name of the column, or None for a table-level check.
    check : str
        Name of the check.
    count : int
        Number of failures.
    rows : tuple of int
        Zero-based indices of the first failing rows.
    values : tuple of str
        The values in `rows`, as strings.
    """

    column: str | None
    check: str
    count: int
    rows: tuple[int, ...] = ()
    values: tuple[str, ...] = ()


class SchemaError(ImputeflowError, ValueError):
    """The input or the imputed data violates the schema.

    Attributes
    ----------
    failures : tuple of Failure
        All failed checks.

    Examples
    --------
    >>> import imputeflow as imf
    >>> import polars as pl
    >>> frame = pl.DataFrame({"age": [34.0, None, -1.0]})
    >>> try:
    ...     imf.impute(frame, "mean", schema={"columns": {"age": {"min": 0}}})
    ... except imf.SchemaError as error:
    ...     print([(failure.column, failure.rows) for failure in error.failures])
    [('age', (2,))]
    """

    exit_code = 1

    def __init__(
        self, message: str, failures: Sequence[Failure] = (), without_values: str | None = None
    ) -> None:
        super().__init__(message)
        self.failures = tuple(failures)
        self.without_values = redact_data(without_values or message)


def mark_data(text: object) -> str:
    """Mark the part of an error message or note that may quote a cell, so that reports omit it.

    >>> error = DataError(f"Row 3 contains {mark_data(repr('kuru'))}.")
    >>> str(error), error.without_values
    ("Row 3 contains 'kuru'.", 'Row 3 contains ***.')
    """
    return f"{_DATA_START}{reveal_data(str(text))}{_DATA_END}"


def reveal_data(message: str) -> str:
    """Return `message` with the text that `mark_data` marked, but without the marks."""
    return message.replace(_DATA_START, "").replace(_DATA_END, "")


def redact_data(message: str) -> str:
    """Return `message` with a mask in place of each text that `mark_data` marked."""
    return _MARKED_DATA_PATTERN.sub(REDACTION_MASK, message)


def format_suggestion(unknown_name: object, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest choice, or lists `choices` if none is close.

    Matching is case-insensitive.

    >>> format_suggestion("wieghts", ["k", "weights"])
    "Did you mean 'weights'?"
    >>> format_suggestion("depth", ["k", "weights"])
    'Choose from: k, weights.'
    """
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(str(unknown_name).casefold(), choices_by_casefold, n=1)
    if matches:
        return f"Did you mean {choices_by_casefold[matches[0]]!r}?"
    names = list(choices_by_casefold.values())
    if len(names) > _MAX_LISTED_CHOICES:
        names = [*names[:_MAX_LISTED_CHOICES], "..."]
    return f"Choose from: {', '.join(names)}."

"""Collection of failed checks, and formatting of the `SchemaError` message."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, repeat

import numpy as np

from imputeflow.arrays import Ints, Mask
from imputeflow.errors import Failure, SchemaError
from imputeflow.validation.checks.non_null_values import RowIndexArray
from imputeflow.validation.spec import DtypeSpec, ValidationRule

MAX_EXAMPLE_ROWS = 5
_MAX_LISTED_ARGUMENTS = 10
_MAX_LISTED_FAILURES = 50
_MAX_VALUE_LENGTH = 60
_NO_VALUE = object()


@dataclass(frozen=True)
class _FailureRecord:
    column: str | None
    check: str
    detail: str | None
    row_count: int
    """Number of failing rows, or 0 if the failure is not attributable to rows."""
    examples: tuple[tuple[int, object], ...]
    """`(row_number, value)` of the first failing rows. The value can be `_NO_VALUE`."""

    def merge_with(self, other: "_FailureRecord") -> "_FailureRecord":
        examples = sorted((*self.examples, *other.examples), key=lambda example: example[0])
        return replace(
            self,
            row_count=self.row_count + other.row_count,
            examples=tuple(examples[:MAX_EXAMPLE_ROWS]),
        )

    def to_failure(self) -> Failure:
        rows = tuple(row for row, _ in self.examples)
        values = tuple(
            _truncate_text(str(value)) for _, value in self.examples if value is not _NO_VALUE
        )
        return Failure(self.column, self.check, self.row_count or 1, rows, values)

    def without_values(self) -> "_FailureRecord":
        return replace(self, examples=tuple((row, _NO_VALUE) for row, _ in self.examples))

    def __str__(self) -> str:
        subject = "table" if self.column is None else f"column {self.column!r}"
        line = f"{subject}: {self.check} fails"
        if self.examples:
            line += f" in {self.row_count:,} rows: " if self.row_count > 1 else " in row "
            line += ", ".join(
                str(row) if value is _NO_VALUE else f"{row} ({_format_value(value)})"
                for row, value in self.examples
            )
            if self.row_count > len(self.examples):
                line += ", ..."
        return f"{line}. {self.detail}" if self.detail else line


class FailureCollector:
    """Accumulates the failed checks of one table, so that they are reported together.

    Parameters
    ----------
    is_output : bool
        Whether the table is the imputed output rather than the input.
    row_numbers : ndarray of shape (row_count,), optional
        The number to report for each row. Defaults to its index.
    not_applicable_masks : mapping of str to ndarray, optional
        By column, the structurally missing cells, which may remain missing.
    """

    def __init__(
        self,
        *,
        is_output: bool,
        row_numbers: Ints | None = None,
        not_applicable_masks: Mapping[str, Mask] | None = None,
    ) -> None:
        self.is_output = is_output
        self.not_applicable_masks = not_applicable_masks or {}
        self._row_numbers = row_numbers
        # Keyed by failure, because several specs of one column can report the same one.
        self._records: dict[Failure, _FailureRecord] = {}

    def add_failure(
        self,
        column: str | None,
        check: str,
        row_indices: RowIndexArray | None = None,
        values: Iterable[object] = (),
        *,
        detail: str | None = None,
        warn_only: bool = False,
    ) -> None:
        """Record a failed check.

        Parameters
        ----------
        row_indices : ndarray, optional
            The failing rows. If it is empty, nothing is recorded. None means that the failure is
            not attributable to rows.
        values : iterable
            The values of the first `MAX_EXAMPLE_ROWS` failing rows.
        warn_only : bool
            Emit a warning for the output instead, and ignore the failure in the input.
        """
        if row_indices is None:
            row_indices = np.empty(0, np.intp)
        elif not len(row_indices):
            return
        example_rows: Ints = row_indices[:MAX_EXAMPLE_ROWS]
        if self._row_numbers is not None:
            example_rows = self._row_numbers[example_rows]
        examples = tuple(zip(example_rows.tolist(), chain(values, repeat(_NO_VALUE)), strict=False))
        record = _FailureRecord(column, check, detail, len(row_indices), examples)
        if not warn_only:
            self._records.setdefault(record.to_failure(), record)
        elif self.is_output:
            # A warning ends up in logs, so it names only the rows.
            warnings.warn(f"The filled table, {record.without_values()}", UserWarning, stacklevel=2)

    def merge_failures(self, other: "FailureCollector") -> None:
        """Add the failures that `other` collected for different rows of the same table."""
        merged = self._get_records_by_check()
        for key, record in other._get_records_by_check().items():
            merged[key] = merged[key].merge_with(record) if key in merged else record
        self._records = {record.to_failure(): record for record in merged.values()}

    def raise_on_failure(self) -> None:
        """Raise `SchemaError` if any failure was recorded."""
        if not self._records:
            return
        records = list(self._records.values())
        raise SchemaError(
            self._format_message(records),
            failures=list(self._records),
            without_values=self._format_message([record.without_values() for record in records]),
        )

    def _get_records_by_check(self) -> dict[tuple[str | None, str], _FailureRecord]:
        return {(record.column, record.check): record for record in self._records.values()}

    def _format_message(self, records: list[_FailureRecord]) -> str:
        subject = "The filled table" if self.is_output else "The input"
        noun = "check" if len(records) == 1 else "checks"
        note = " (rows count from 0)" if any(record.examples for record in records) else ""
        lines = [f"{subject} fails {len(records):,} schema {noun}{note}:"]
        lines += [f"  {record}" for record in records[:_MAX_LISTED_FAILURES]]
        if len(records) > _MAX_LISTED_FAILURES:
            lines.append(f"  and {len(records) - _MAX_LISTED_FAILURES:,} more")
        return "\n".join(lines)


def format_rule(rule: ValidationRule) -> str:
    """Return the check name of `rule`, such as `isin(['f', 'm'])`."""
    arguments = [_format_value(value) for value in rule.args[:_MAX_LISTED_ARGUMENTS]]
    if rule.name == "in_range":
        flags = zip(("include_min", "include_max"), rule.args[2:], strict=True)
        arguments[2:] = [f"{name}=False" for name, is_inclusive in flags if not is_inclusive]
    if len(rule.args) > _MAX_LISTED_ARGUMENTS:
        arguments.append("...")
    argument_list = ", ".join(arguments)
    if rule.name in ("isin", "notin", "unique_values_eq"):
        argument_list = f"[{argument_list}]"
    return f"{rule.name}({argument_list})"


def format_dtype(dtype: DtypeSpec) -> str:
    """Return the check name of `dtype`, such as `dtype(uint8)`."""
    if dtype.family == "integer" and (dtype.bit_width != 64 or not dtype.signed):
        return f"dtype({'int' if dtype.signed else 'uint'}{dtype.bit_width})"
    if dtype.time_zone:
        return f"dtype({dtype.family}, {dtype.time_zone})"
    return f"dtype({dtype.family})"


def _format_value(value: object) -> str:
    return repr(_truncate_text(value)) if isinstance(value, str) else _truncate_text(str(value))


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."

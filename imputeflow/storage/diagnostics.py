"""Collect the assumptions that readers make about an input, for the report's `notes`."""

import logging
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from imputeflow.errors import redact_data, reveal_data

_MAX_LISTED_COLUMNS = 2
_MAX_ITEM_CHARACTERS = 60

_logger = logging.getLogger("imputeflow")


class WarningTopic(Enum):
    """Identifies a warning that other modules check for."""

    NO_HEADER = auto()
    LIKELY_SENTINEL = auto()


class ReaderDiagnostics(list[str]):
    """Distinct notes and warnings about an input, in the order of their first occurrence.

    A note must quote cells with `mark_data`. The report and the log omit those; the command line
    prints them.
    """

    warning_topics: frozenset[WarningTopic] = frozenset()
    has_skipped_text = False
    """Whether the input has text above or below the table, which no output contains."""

    def append(self, note: str) -> None:
        """Add `note`, unless another file or column has already produced it."""
        if note not in self:
            super().append(note)

    def add_warning(self, note: str, topic: WarningTopic | None = None) -> None:
        """Add and log a note about an assumption that changes the result if it is wrong."""
        if note not in self:
            self.append(note)
            extra = {"topic": topic, "message_with_values": reveal_data(note)}
            _logger.warning("%s", redact_data(note), extra=extra)
        if topic:
            self.warning_topics |= {topic}

    def add_na_value_counts(self, counts_by_na_value: Mapping[str, Mapping[str, int]]) -> None:
        """Add a note on the text read as missing, from `{na_value: {column_name: cell_count}}`."""
        descriptions = [
            _describe_na_value(na_value, counts_by_column)
            for na_value, counts_by_column in counts_by_na_value.items()
        ]
        if descriptions:
            self.append(f"Read as gaps: {', '.join(descriptions)}.")


def format_truncated_list(items: Sequence[object], max_items: int = 5) -> str:
    """Format the first `max_items` of `items` for a message, truncating long strings.

    >>> format_truncated_list(["a", "b", "c"], max_items=2)
    "'a', 'b' and 1 more"
    """
    text = ", ".join(
        repr(item[:_MAX_ITEM_CHARACTERS] if isinstance(item, str) else item)
        for item in items[:max_items]
    )
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items:,} more"


def _describe_na_value(na_value: str, counts_by_column: Mapping[str, int]) -> str:
    if len(counts_by_column) <= _MAX_LISTED_COLUMNS:
        columns_text = format_truncated_list(list(counts_by_column))
    else:
        columns_text = f"{len(counts_by_column):,} columns"
    na_value_text = repr(na_value) if na_value else "blank"
    return f"{na_value_text} ({sum(counts_by_column.values()):,} in {columns_text})"

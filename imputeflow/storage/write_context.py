"""How an output table relates to the input of its job, and what writing it changed."""

from collections.abc import Callable
from typing import NamedTuple


class WriteContext(NamedTuple):
    """The facts about a job that decide which rows a write may change."""

    role: str = "output"
    """The config key of the table: `output`, `cells` or `dropped`."""
    is_in_place: bool = False
    """Whether the job's `output` overwrites its input. `cells` and `dropped` then accumulate."""
    is_read_by_input: bool = False
    """Whether the input reads this database table, under any name or through a query or view."""
    has_other_sources: bool = False
    """Whether the input reads other tables too."""

    @property
    def writes_only_fills(self) -> bool:
        return self.role == "output" and self.is_in_place


class RowCounts(NamedTuple):
    """The changes to one database table."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    skipped_fills: int = 0
    """The fills that were not written, because their cell or row changed after it was read."""


class LoadedTables(NamedTuple):
    """Database tables whose changes are written, but not yet committed."""

    row_counts: dict[str, RowCounts]
    """By the display name of the table."""
    commit: Callable[[], None]

"""Types and batch operations that the readers and writers of all file formats have in common."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Literal, Protocol, Self, TypeVar

import polars as pl

from imputeflow.arrays import Ints
from imputeflow.config.size_limits import MAX_COLUMNS
from imputeflow.errors import DataError

LogicalType = Literal["number", "integer", "boolean", "date", "text"]

RowIndices = pl.Series | Ints | Sequence[int] | None
"""For each row of a filled frame, its index in the source batch. None means all rows, in order."""


@dataclass(frozen=True)
class ColumnHints:
    """Parsing hints for one column, derived from the job config and the schema."""

    logical_type: LogicalType | None = None
    dtype: pl.DataType | None = None
    """The dtype that the schema requires."""
    allowed_categories: tuple[str, ...] = ()
    """Values that the schema allows, which are therefore never read as missing."""
    is_passthrough: bool = False
    """Whether the job copies the column to the output without using it."""
    date_format: str | None = None
    """A `strftime` format that resolves ambiguous dates."""
    na_values: tuple[str, ...] = ()
    """Text that the imputer config declares as missing."""
    is_sort_key: bool = False
    """Whether rows are sorted by the column, so that its dates must not fall back to text."""
    is_excluded: bool = False
    """Whether a database input omits the column: an indicator that a fill in place maintains."""

    @property
    def requires_dates(self) -> bool:
        """Whether unparsable dates are an error, instead of being passed through as text."""
        return self.is_sort_key or self.logical_type == "date"


ColumnHintsProvider = Callable[[list[str]], Mapping[str, ColumnHints]]
"""Maps a file's column names to hints by column name.

The result may have additional keys: columns that the job config refers to. A header name that
is a variant spelling of such a key is matched to it.
"""


@dataclass(frozen=True)
class ByteSource:
    """A file whose content can be read repeatedly."""

    name: str
    """The name shown in messages. It contains no credentials."""
    open_stream: Callable[[], BinaryIO]
    """Returns a new stream of the decompressed content on each call."""
    is_worksheet: bool = False
    """Whether the content is a worksheet rendered as CSV.

    Messages then cite row numbers instead of line numbers, which differ for multiline cells.
    """


@dataclass(frozen=True)
class SourceBatch:
    """Consecutive rows of an input.

    Each file format has a subclass with the metadata needed to preserve formatting on output.
    """

    frame: pl.DataFrame
    """Parsed columns, with null for missing values."""
    non_data_columns: tuple[str, ...]
    """Columns that are neither imputed nor used as predictors, such as a stored pandas index."""

    @property
    def date_formats(self) -> dict[str, str]:
        """The format of each date column that the file stores as text."""
        return {}

    def to_nullable(self) -> Self:
        """Return a batch whose output accepts nulls in every column, as inserted rows require."""
        return self


def validate_source_column_names(names: list[str], source_name: str) -> None:
    """Raise `DataError` for too many columns, duplicate names, or regex-like names."""
    if len(names) > MAX_COLUMNS:
        raise DataError(
            f"{source_name} has over {MAX_COLUMNS:,} columns, which is the limit. Remove the "
            "columns that the job does not need."
        )
    duplicates = [name for name, count in Counter(names).items() if count > 1]
    if duplicates:
        raise DataError(
            f"{source_name} has several columns named {duplicates[0]!r}. Rename or drop one."
        )
    reject_regex_column_names(names, source_name)


def reject_regex_column_names(names: list[str], source_name: str) -> None:
    """Raise `DataError` for a name of the form `^...$`, which polars treats as a regex."""
    for name in names:
        if name.startswith("^") and name.endswith("$"):
            raise DataError(
                f"{source_name} has a column named {name!r}, which polars treats as a regex. "
                "Rename the column."
            )


class _SliceableTable(Protocol):
    def __len__(self) -> int: ...
    def slice(self, offset: int, length: int | None = None) -> Self: ...


_TableT = TypeVar("_TableT", bound=_SliceableTable)


def rebatch_tables(
    tables: Iterable[_TableT], batch_size: int, concat: Callable[[list[_TableT]], _TableT]
) -> Iterator[_TableT]:
    """Yield the rows of polars or Arrow `tables` in batches of `batch_size`, then the remainder.

    >>> frames = [pl.DataFrame({"x": range(length)}) for length in (1, 4, 2)]
    >>> [len(batch) for batch in rebatch_tables(frames, 3, pl.concat)]
    [3, 3, 1]
    """
    buffer: list[_TableT] = []
    buffered_row_count = 0
    for table in tables:
        buffer.append(table)
        buffered_row_count += len(table)
        while buffered_row_count >= batch_size:
            combined_table = concat(buffer)
            yield combined_table.slice(0, batch_size)
            buffer = [combined_table.slice(batch_size)]
            buffered_row_count -= batch_size
    if buffered_row_count:
        yield concat(buffer)


def take_rows(frame: pl.DataFrame, row_indices: RowIndices) -> pl.DataFrame:
    """Return the rows of `frame` at `row_indices`."""
    return frame if row_indices is None else frame[pl.Series(row_indices, dtype=pl.Int64)]


def find_changed_row_indices(before: pl.Series, after: pl.Series) -> pl.Series:
    """Return the indices at which `after` differs from `before`, with null equal to null.

    Writers use this to copy unchanged cells verbatim. If `before` cannot be cast to the dtype of
    `after`, every non-null value counts as changed.
    """
    if before.dtype == after.dtype:
        return before.ne_missing(after).arg_true()
    try:
        return before.cast(after.dtype, strict=False).ne_missing(after).arg_true()
    except pl.exceptions.PolarsError:
        return after.is_not_null().arg_true()

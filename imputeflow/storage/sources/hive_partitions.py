"""Restore the columns that a Hive-partitioned directory encodes in `column=value` names."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from imputeflow.errors import DataError
from imputeflow.storage.source_batch import SourceBatch
from imputeflow.storage.sources.file_listing import InputFile


@dataclass(frozen=True)
class HivePartitionedBatch(SourceBatch):
    """A batch whose `frame` includes the partition columns."""

    file_batch: SourceBatch
    """The batch as read from the files, without the partition columns."""

    @property
    def date_formats(self) -> dict[str, str]:
        return self.file_batch.date_formats

    def to_nullable(self) -> Self:
        return replace(self, file_batch=self.file_batch.to_nullable())


class HivePartitionColumns:
    """Looks up the partition values of an input's rows by row number.

    Parameters
    ----------
    files : list of InputFile
        The file of each consecutive range of rows. A file may occur more than once.
    row_offsets : list of int
        `files[i]` contains the rows from `row_offsets[i]` up to `row_offsets[i + 1]`.
    file_schema : polars.Schema
        The columns stored in the files, which override partition columns of the same name.
    """

    def __init__(
        self, files: list[InputFile], row_offsets: list[int], file_schema: pl.Schema
    ) -> None:
        self._end_offsets = pl.Series(row_offsets[1:], dtype=pl.Int64)
        self._values_by_file = pl.DataFrame(
            [column for column in parse_partition_columns(files) if column.name not in file_schema]
        )
        self.schema = self._values_by_file.schema

    def append_to_batch(self, batch: SourceBatch, first_row_number: int) -> SourceBatch:
        """Return `batch` with the partition columns appended, if there are any."""
        if not self.schema:
            return batch
        end_row_number = first_row_number + len(batch.frame)
        row_numbers = pl.int_range(first_row_number, end_row_number, eager=True)
        file_indices = self._end_offsets.search_sorted(row_numbers, side="right")
        frame = batch.frame.hstack(self._values_by_file[file_indices])
        return HivePartitionedBatch(frame, batch.non_data_columns, batch)


def parse_partition_columns(files: list[InputFile]) -> list[pl.Series]:
    """Return one typed series per partition column, with one value per file."""
    if not files:
        return []
    column_names = files[0].partition_values.keys()
    for file in files:
        if file.partition_values.keys() != column_names:
            raise DataError(
                f"{file.name} and {files[0].name} are not partitioned by the same columns. "
                "Move one of them out of the input path."
            )
    return [
        _cast_losslessly(
            pl.Series(name, [file.partition_values[name] for file in files], pl.String)
        )
        for name in column_names
    ]


def _cast_losslessly(text: pl.Series) -> pl.Series:
    """Cast `text` to the first dtype that round-trips, so that a value like `007` stays text."""
    candidates = (
        text.cast(pl.Int64, strict=False),
        text.str.to_date("%Y-%m-%d", strict=False),
        text.replace_strict({"true": True, "false": False}, default=None),
        text.cast(pl.Float64, strict=False),
    )
    for candidate in candidates:
        if candidate.cast(pl.String).equals(text):
            return candidate
    return text

"""Disk-backed storage for repartitioning a table that is larger than memory."""

import os
import pickle
from collections import defaultdict
from collections.abc import Hashable, Iterator
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any, Self

import numpy as np
import polars as pl

from imputeflow.arrays import Ints
from imputeflow.errors import TransientError

_MAX_IN_MEMORY_BYTES = 32 * 2**20


class SpillStore:
    """An append-only multimap of pickled values that spills to a temporary file.

    The file is anonymous, so the operating system deletes it even if the process is killed.
    """

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115 (see __exit__)
        self._offsets_by_key: dict[Hashable, list[int]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._offsets_by_key

    def append_value(self, key: Hashable, value: object) -> None:
        """Append `value` to the values stored under `key`."""
        try:
            self._offsets_by_key[key].append(self._file.seek(0, os.SEEK_END))
            self._file.write(pickle.dumps(value, protocol=5))
            self._file.flush()
        except OSError as error:
            raise TransientError(
                f"Cannot write temporary data to {gettempdir()}: {error.strerror or error}. "
                "Free disk space, or set TMPDIR to a directory on a larger disk."
            ) from error

    def iter_values(self, key: Hashable) -> Iterator[Any]:
        """Yield the values stored under `key`, in insertion order."""
        for offset in self._offsets_by_key.get(key, ()):
            self._file.seek(offset)
            yield pickle.load(self._file)

    def write_partitions(
        self, name: str, frame: pl.DataFrame, row_numbers: Ints, partition_indices: Ints
    ) -> None:
        """Append each row of `frame` to a partition of the table `name`.

        Parameters
        ----------
        name : str
            Key of the partitioned table.
        frame : polars.DataFrame
        row_numbers : ndarray of shape (len(frame),)
            Stored with the rows. `read_partition` sorts by them.
        partition_indices : ndarray of shape (len(frame),)
            Destination partition of each row.
        """
        sort_order = np.argsort(partition_indices, kind="stable")
        unique_partitions, offsets = np.unique(partition_indices[sort_order], return_index=True)
        row_groups = np.split(sort_order, offsets[1:])
        # Not strict, because np.split returns one group for an empty frame.
        for partition_index, indices in zip(unique_partitions.tolist(), row_groups, strict=False):
            self.append_value((name, partition_index), (frame[indices], row_numbers[indices]))
        if name not in self:
            # A zero-row chunk supplies the schema when an empty partition is read.
            self.append_value(name, (frame.clear(), row_numbers[:0]))

    def read_partition(self, name: str, partition_index: int) -> tuple[pl.DataFrame, Ints]:
        """Return a partition of the table `name` and its row numbers, sorted by row number."""
        frames, row_number_chunks = zip(
            *self.iter_values(name), *self.iter_values((name, partition_index)), strict=True
        )
        row_numbers = np.concatenate(row_number_chunks)
        sort_order = np.argsort(row_numbers, kind="stable")
        return pl.concat(frames, how="vertical_relaxed")[sort_order], row_numbers[sort_order]

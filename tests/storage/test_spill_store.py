"""Storing and repartitioning rows in a `SpillStore`."""

import numpy as np
import polars as pl
import pytest

from imputeflow.storage import spill_store
from imputeflow.storage.spill_store import SpillStore


@pytest.mark.parametrize("max_bytes", [1, 2**20], ids=["on disk", "in memory"])
def test_read_partition_returns_rows_sorted_by_row_number(monkeypatch, max_bytes):
    monkeypatch.setattr(spill_store, "_MAX_IN_MEMORY_BYTES", max_bytes)
    with SpillStore() as store:
        for row_numbers in (np.array([4, 1, 2]), np.array([3, 0])):
            frame = pl.DataFrame({"x": row_numbers * 10})
            store.write_partitions("table", frame, row_numbers, row_numbers % 2)
        even_frame, even_row_numbers = store.read_partition("table", 0)
        empty_frame, _ = store.read_partition("table", 2)
    assert even_row_numbers.tolist() == [0, 2, 4]
    assert even_frame["x"].to_list() == [0, 20, 40]
    assert empty_frame.is_empty()
    assert empty_frame.schema == even_frame.schema

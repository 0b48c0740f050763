import pytest

from imputeflow.storage.csv import block_reader, reader


@pytest.fixture
def set_block_bytes(monkeypatch):
    """Return a function that sets the block size and disables the first-pass cache."""

    def patch_block_bytes(block_bytes):
        monkeypatch.setattr(block_reader, "BLOCK_BYTES", block_bytes)
        monkeypatch.setattr(reader, "MAX_CACHED_BYTES", 0)

    return patch_block_bytes

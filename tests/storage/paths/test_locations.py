"""File operations on local job locations."""

from imputeflow.config.locations import FileLocation
from imputeflow.storage.paths import (
    ensure_local_file,
    location_exists,
    read_file_bytes,
    remove_directory,
    write_file_bytes,
)


def test_file_operations_write_read_and_remove_local_file(tmp_path):
    file = FileLocation(path=tmp_path / "work" / "state")
    assert read_file_bytes(file) is None
    write_file_bytes(file, b"content")
    assert location_exists(file)
    assert read_file_bytes(file) == b"content"
    with ensure_local_file(file) as local_path:
        assert local_path == tmp_path / "work" / "state"
    remove_directory(FileLocation(path=tmp_path / "work"))
    assert not location_exists(file)

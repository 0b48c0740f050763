"""Atomic replacement of one local file."""

import pytest

from imputeflow.storage.atomic_write import replace_atomically


def write_then_interrupt(path):
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt


def test_replace_atomically_keeps_old_file_and_cleans_up_on_failure(tmp_path):
    old_path = tmp_path / "old.csv"
    old_path.write_text("complete")
    for path in (old_path, tmp_path / "new" / "directory" / "new.csv"):
        with pytest.raises(KeyboardInterrupt):
            write_then_interrupt(path)
    assert list(tmp_path.iterdir()) == [old_path]
    assert old_path.read_text() == "complete"


def test_replace_atomically_creates_file_with_default_permissions(tmp_path):
    reference_path = tmp_path / "reference"
    reference_path.touch()
    new_path = tmp_path / "directory" / "new"
    with replace_atomically(new_path) as temporary_path:
        temporary_path.write_text("x")
    assert new_path.stat().st_mode == reference_path.stat().st_mode


def test_replace_atomically_preserves_symlink_and_permissions(tmp_path):
    private_path = tmp_path / "private"
    private_path.touch(mode=0o600)
    link = tmp_path / "link"
    link.symlink_to(private_path)
    with replace_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink()
    assert private_path.read_text() == "new"
    assert private_path.stat().st_mode & 0o777 == 0o600

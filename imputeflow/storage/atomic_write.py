"""Replace one local file atomically, by writing a temporary file and renaming it."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from imputeflow.storage.permissions import PRIVATE_FILE_MODE, copy_permissions

_MAX_STEM_BYTES = 100


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block exits without an exception.

    Missing parent directories are created, a symlink is followed, and an existing file keeps its
    owner and permissions. On failure, the temporary file and the new directories are removed.

    Raises
    ------
    OSError
        If `path` exists and is not a regular file, or a file system operation fails.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{target} is not a regular file")
    new_directories = [parent for parent in target.parents if not parent.exists()]
    # A rename is atomic only within one file system, so use the target's directory.
    temporary_path = build_hidden_sibling(target, f"{token_hex(4)}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch(PRIVATE_FILE_MODE if target.exists() else 0o666, exist_ok=False)
        yield temporary_path
        fsync_path(temporary_path)
        if target.exists():
            copy_permissions(target, temporary_path)
        temporary_path.replace(target)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        for directory in new_directories:
            with suppress(OSError):
                directory.rmdir()
        raise


def build_hidden_name(name: str, suffix: str) -> str:
    """Return `.name.suffix`, hashing a long `name` to stay within the file name length limit.

    >>> build_hidden_name("sales.csv", "lock")
    '.sales.csv.lock'
    """
    encoded_name = os.fsencode(name)
    if len(encoded_name) > _MAX_STEM_BYTES:
        name = hashlib.sha256(encoded_name).hexdigest()[:32]
    return f".{name}.{suffix}"


def is_hashed_name(name: str) -> bool:
    """Return whether `name` may be the hash that `build_hidden_name` substitutes for a long one."""
    return re.fullmatch("[0-9a-f]{32}", name) is not None


def build_hidden_sibling(path: Path, suffix: str) -> Path:
    """Return the path named by `build_hidden_name` in the directory of `path`."""
    return path.with_name(build_hidden_name(path.name, suffix))


def fsync_path(path: Path) -> None:
    """Flush a file's content or a directory's entries to disk, so they survive a power failure."""
    if not path.is_dir():
        # Windows requires write access for fsync.
        with path.open("r+b" if os.name == "nt" else "rb") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError):  # Windows and some network file systems cannot fsync a directory.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

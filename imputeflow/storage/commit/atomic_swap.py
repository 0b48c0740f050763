"""Replace several local files and directories in one atomic step.

A rename replaces only one path, so the targets are temporarily redirected through one symlink:

1. Each target gets a swap directory, `.<name>.swap`, with its `old` and `new` content.
2. One coordinator directory, `.<first name>.<random>.hub`, links to the content of all targets.
3. Each target becomes a symlink that resolves, through the coordinator, to its old content.
4. One rename changes the coordinator's `current` link from `old` to `new`. This is the commit.
5. Each target becomes a regular file or directory again.

The symlinks of the target with index 0 are::

    target                -> .target.swap/current
    .target.swap/current  -> coordinator/current/0
    .target.swap/hub      -> coordinator
    coordinator/current   -> coordinator/old, and after step 4 coordinator/new
    coordinator/old/0     -> .target.swap/old
    coordinator/new/0     -> .target.swap/new
    coordinator/members/0 -> .target.swap/member (dangling; identifies the swap directory)

If the process dies at any point, the targets resolve either all to old or all to new content, and
the next run performs step 5. Callers must hold the lock of every target.
"""

import ctypes
import errno
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from imputeflow.storage.atomic_write import build_hidden_sibling, fsync_path
from imputeflow.storage.permissions import PRIVATE_FILE_MODE, copy_permissions

_MAX_SYMLINK_DEPTH = 40
# Arguments of the Linux system call renameat2.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_LINK_UNSUPPORTED_ERRNOS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.EACCES)


def swap_targets(
    builders: Mapping[Path, Callable[[Path], None]], before_swap: Callable[[], None]
) -> None:
    """Replace all targets atomically, or one by one if symlinks are not supported.

    Parameters
    ----------
    builders : mapping of Path to callable
        For each target, a function that creates the new content at the path passed to it.
    before_swap : callable
        Called immediately before the commit, for changes that cannot be part of the swap. If it
        raises, all targets keep their old content.
    """
    targets = list(builders)
    for target in targets:
        finalize_target(target)  # Recover from a run that was killed during its swap.
    try:
        for target, build_content in builders.items():
            swap_directory = _get_swap_directory(target)
            swap_directory.mkdir()
            build_content(swap_directory / "new")
        is_single_file = len(targets) == 1 and not targets[0].is_dir()
        if targets and not is_single_file and all(map(_supports_symlinks, targets)):
            _swap_through_symlink(targets, before_swap)
        else:
            before_swap()
            for target in targets:
                _move_to_target(_get_swap_directory(target) / "new", target)
                fsync_path(target.parent)
    finally:
        for target in targets:
            # The target already resolves to the correct content, and the next run can finalize it.
            with suppress(OSError):
                finalize_target(target)


def resolve_target_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute `path` with all symlinks resolved, except that of an unfinished swap.

    An output therefore replaces the file that a user's symlink points to, not the symlink.
    """
    target = Path(path).absolute()
    for _ in range(_MAX_SYMLINK_DEPTH):
        target = _resolve_symlinks(target.parent) / target.name
        link = _read_symlink(target)
        if link is None or link == _get_redirect_path(target):
            return target
        target = target.parent / link
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def link_or_copy_file(source: Path, target: Path) -> None:
    """Create `target` as a hard link to `source`, or as a copy where that is not supported."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError as error:
        if error.errno not in (*_LINK_UNSUPPORTED_ERRNOS, errno.EXDEV):
            raise
        target.touch(PRIVATE_FILE_MODE)
        shutil.copy2(source, target)
        fsync_path(target)
        copy_permissions(source, target)


def _swap_through_symlink(targets: list[Path], before_swap: Callable[[], None]) -> None:
    """Perform steps 2 to 4."""
    coordinator = build_hidden_sibling(targets[0], f"{token_hex(4)}.hub")
    swap_directories = [_get_swap_directory(target) for target in targets]
    # These links come first, so that recovery can find a partially created coordinator.
    for swap_directory in swap_directories:
        _create_relative_symlink(swap_directory / "hub", coordinator)
    for subdirectory_name, entry_name in (("old", "old"), ("new", "new"), ("members", "member")):
        subdirectory = coordinator / subdirectory_name
        subdirectory.mkdir(parents=True)
        for index, swap_directory in enumerate(swap_directories):
            _create_relative_symlink(subdirectory / str(index), swap_directory / entry_name)
        fsync_path(subdirectory)
    _create_relative_symlink(coordinator / "current", coordinator / "old")
    _create_relative_symlink(coordinator / "next", coordinator / "new")
    fsync_path(coordinator)
    for index, target in enumerate(targets):
        current_link = swap_directories[index] / "current"
        _create_relative_symlink(current_link, coordinator / "current" / str(index))
        _redirect_target(target)
    before_swap()
    (coordinator / "next").replace(coordinator / "current")
    fsync_path(coordinator)


def _redirect_target(target: Path) -> None:
    """Replace `target` by a symlink that resolves to the same content (step 3)."""
    swap_directory = _get_swap_directory(target)
    old_content = swap_directory / "old"
    temporary_link = swap_directory / "link"
    if target.is_dir():
        old_content.symlink_to(_get_redirect_path(target))
        fsync_path(swap_directory)
        if not _exchange_paths(old_content, target):
            old_content.rename(temporary_link)
            target.rename(old_content)
            temporary_link.rename(target)
    else:
        if target.exists():
            link_or_copy_file(target, old_content)
        temporary_link.symlink_to(_get_redirect_path(target))
        fsync_path(swap_directory)
        temporary_link.replace(target)
    fsync_path(target.parent)


def finalize_target(target: Path) -> None:
    """Move the content that `target` resolves to into its path, and delete swap state (step 5)."""
    swap_directory = _get_swap_directory(target)
    if not swap_directory.exists():
        return
    content = _resolve_symlinks(swap_directory / "current")
    coordinator = _resolve_symlinks(swap_directory / "hub")
    if _is_redirected(target) or not os.path.lexists(target):
        displaced_path = swap_directory / "displaced"
        if content.parent == swap_directory and content.exists():
            _move_to_target(content, target)
        elif _is_redirected(target):
            target.unlink()  # The target did not exist before the uncommitted swap.
        elif displaced_path.is_dir() and not displaced_path.is_symlink():
            displaced_path.rename(target)  # `_move_to_target` stopped between its two renames.
        fsync_path(target.parent)
    member_directories = [_resolve_symlinks(link).parent for link in coordinator.glob("members/*")]
    is_coordinator_in_use = any(
        directory != swap_directory and _resolve_symlinks(directory / "hub") == coordinator
        for directory in member_directories
    )
    if coordinator.match(".*.hub") and not is_coordinator_in_use:
        with suppress(FileNotFoundError):
            shutil.rmtree(coordinator)
    shutil.rmtree(swap_directory)


def _move_to_target(content: Path, target: Path) -> None:
    """Rename `content` to `target`, replacing whatever is there."""
    if not (content.is_dir() and os.path.lexists(target)):
        content.replace(target)
    # Renaming a directory cannot replace a symlink or a non-empty directory.
    elif not _exchange_paths(content, target):
        target.rename(_get_swap_directory(target) / "displaced")
        content.rename(target)


def _exchange_paths(first: Path, second: Path) -> bool:
    """Exchange two paths atomically, and return whether that succeeded. It requires Linux."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if renameat2 is None:
        return False
    status: int = renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    return status == 0


def _supports_symlinks(target: Path) -> bool:
    if os.name == "nt":
        return False
    try:
        (_get_swap_directory(target) / "probe").symlink_to("new")
    except OSError as error:
        if error.errno not in _LINK_UNSUPPORTED_ERRNOS:
            raise
        return False
    return True


def _create_relative_symlink(link: Path, destination: Path) -> None:
    # A relative link stays valid if the file system is mounted at another path.
    link.symlink_to(os.path.relpath(destination, link.parent))


def _resolve_symlinks(path: Path) -> Path:
    # Unlike Path.resolve, this does not raise for a symlink loop.
    return Path(os.path.realpath(path))


def _get_swap_directory(target: Path) -> Path:
    return build_hidden_sibling(target, "swap")


def _get_redirect_path(target: Path) -> Path:
    """Return the relative path that `target` links to during a swap."""
    return Path(_get_swap_directory(target).name, "current")


def _is_redirected(target: Path) -> bool:
    return _read_symlink(target) == _get_redirect_path(target)


def _read_symlink(path: Path) -> Path | None:
    """Return what `path` links to, or None if it is not a symlink."""
    # Testing `is_symlink` first would race with another run's commit, which replaces the link.
    try:
        return path.readlink()
    except OSError:
        return None

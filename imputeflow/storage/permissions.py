"""Carry the owner, group, mode and ACL of local files over to the files that replace them."""

import errno
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

PRIVATE_FILE_MODE = 0o600
_ACL_ATTRIBUTES = ("system.posix_acl_access", "system.posix_acl_default")
# File systems such as FAT and SMB have no modes.
_CHMOD_UNSUPPORTED_ERRNOS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


class ReadAccess(NamedTuple):
    """Who can read a file or directory, apart from its owner."""

    group_id: int | None
    """The group that has access, if any."""
    is_public: bool

    @classmethod
    def from_path(cls, path: Path) -> Self:
        status = path.stat()
        # A directory exposes its files to those who can search it.
        access_bit = stat.S_IXOTH if path.is_dir() else stat.S_IROTH
        group_id = status.st_gid if status.st_mode & access_bit << 3 else None
        return cls(group_id, is_public=bool(status.st_mode & access_bit))


def copy_permissions(source: Path, destination: Path, limits: Iterable[ReadAccess] = ()) -> None:
    """Give `destination` the owner, group, ACL and mode of `source`, as far as the process may.

    If the group cannot be set, the new group gets at most the permissions of other users.
    `limits` is passed to `set_mode`.
    """
    status = source.stat()
    if sys.platform != "win32":
        for owner_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(destination, owner_id, group_id)
    if sys.platform == "linux":
        for name in _ACL_ATTRIBUTES:
            with suppress(OSError):  # An ACL that was inherited from the parent directory.
                os.removexattr(destination, name)
            with suppress(OSError):
                os.setxattr(destination, name, os.getxattr(source, name))
    mode = status.st_mode
    if destination.stat().st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    set_mode(destination, mode, limits)


def set_mode(path: Path, mode: int, limits: Iterable[ReadAccess]) -> None:
    """Set the mode of `path`, without the permissions of users whom one of `limits` excludes."""
    group_id = path.stat().st_gid
    for limit in limits:
        if not limit.is_public:
            mode &= ~(stat.S_IRWXO | (0 if limit.group_id == group_id else stat.S_IRWXG))
    try:
        path.chmod(stat.S_IMODE(mode))
    except OSError as error:
        if error.errno not in _CHMOD_UNSUPPORTED_ERRNOS:
            raise

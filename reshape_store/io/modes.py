"""Keep the permissions of an output within those of its source, as `cp` does."""

import errno
import os
import stat
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from reshape_store.errors import os_errors
from reshape_store.system.threads import parallel_for

_OTHERS = 0o077


class Access(NamedTuple):
    """What a file or a folder allows to its group and to others, as the mode bits of a folder."""

    group: int
    mode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Access":
        """Who may read a file, or both list and enter a folder."""
        mode = status.st_mode & _OTHERS
        readable = mode & 0o044 & (mode << 2 if stat.S_ISDIR(status.st_mode) else _OTHERS)
        return cls(status.st_gid, readable | readable >> 2 | mode & 0o022)

    @classmethod
    def through(cls, folder: Path) -> "Access":
        """Who may pass through a folder to the files below it."""
        with os_errors(folder, "open it"):
            status = folder.stat()
        return cls(status.st_gid, (status.st_mode & 0o011) * 0o7)

    def allows(self, group: int) -> int:
        """The mode bits that an output of this group may have."""
        if group == self.group:
            return self.mode
        # Members of the output's group, and others, may each be inside or outside of ours.
        return (self.mode >> 3 & self.mode) * 0o011


PRIVATE = Access(-1, 0)


def access_to(path: Path) -> Access:
    with os_errors(path, "open it"):
        return Access.of(path.stat())


def excess(path: Path, limits: Collection[Access]) -> int:
    """The mode bits of a file or a folder that one of the limits does not allow."""
    status, allowed = path.stat(), _OTHERS
    for limit in limits:
        allowed &= limit.allows(status.st_gid)
    return status.st_mode & _OTHERS & ~allowed


def close_to(path: Path, limits: Collection[Access]) -> None:
    """Clear the mode bits of one file or folder that the limits do not allow. The owner's stay."""
    _clear_bits(path, excess(path, limits))


def restrict(path: Path, limits: Collection[Access]) -> None:
    """Clear the mode bits that the limits do not allow, from a file or from a whole tree."""
    if bits := excess(path, limits):
        _clear_bits(path, bits)
        parallel_for(lambda each: _clear_bits(each, bits), path.rglob("*") if path.is_dir() else ())


def _clear_bits(path: Path, bits: int) -> None:
    status = path.lstat()
    if status.st_mode & bits and not stat.S_ISLNK(status.st_mode):
        try:
            path.chmod(stat.S_IMODE(status.st_mode) & ~bits)
        except OSError as error:
            # On FAT, or a share of Windows, the mount decides every file's mode.
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise

"""The one rule for whether a file or a folder is still the same, without reading it.

Staging, the store cache, `--each`, `--resume` and `info` all go by it. `julia/src/sources.jl` repeats it.
"""

import contextlib
import enum
import hashlib
import os
import stat
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from reshape_store.errors import Error, os_errors
from reshape_store.io.folders import list_folder
from reshape_store.system.threads import parallel_for

_SECOND = 10**9
# Linux dates files by a clock that ticks at least a hundred times a second.
_TICK = _SECOND // 100
# By default Linux writes a changed page to the disk within 35 seconds.
_WRITEBACK = 60 * _SECOND

T = TypeVar("T")


class Identity(NamedTuple):
    """What shows that a file has changed. `ctime_ns` and `inode` are 0 if unknown, as for a URL."""

    size: int
    mtime_ns: int
    # No program can set the change time, so it also shows a write that kept the modification time.
    ctime_ns: int = 0
    # Renaming a folder changes no time of its files, and files that were written together share theirs.
    inode: int = 0

    @classmethod
    def of(cls, status: os.stat_result) -> "Identity":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)

    def without_inode(self) -> "Identity":
        """The part that is the same on every machine. FUSE may give a file another inode on each."""
        return self._replace(inode=0)


class Match(enum.Enum):
    SAME = enum.auto()
    CHANGED = enum.auto()
    # As after a chmod, a copy or a swap of two names: only the contents can tell.
    UNDECIDED = enum.auto()


def match(then: Identity, now: Identity) -> Match:
    # Some servers tell no time at all.
    if then == now and (now.mtime_ns or now.ctime_ns):
        return Match.SAME
    return Match.UNDECIDED if (then.size, then.mtime_ns) == (now.size, now.mtime_ns) else Match.CHANGED


def identify(path: Path, *, revalidate: bool = False) -> Identity:
    """A file's identity, or a folder's, which covers its NumPy files, or all the files of a Zarr store.

    A file is always revalidated with an NFS server. For a folder's members that is costly, and optional.
    """
    if not _is_folder(path):
        return Identity.of(current_status(path))
    return _of_folder(_members(path, revalidate))


def identify_before_reading(path: Path) -> Identity:
    """An identity to record before a source is read. Any later write is certain to change it."""
    if not _is_folder(path):
        identity = Identity.of(current_status(path))
        settle({"": identity.ctime_ns}, path)
        return identity
    members = _members(path, revalidate=False)
    settle({"/".join(names): each.ctime_ns for names, each in members.items()}, path)
    return _of_folder(members)


def current_status(path: Path) -> os.stat_result:
    """`stat` that bypasses the attribute cache of NFS, which asks the server when a file is opened."""
    with os_errors(path, "open it"):
        if not stat.S_ISREG((status := path.stat()).st_mode):
            return status
        return _with_descriptor(path, os.fstat)


def settle(changed_ns: Mapping[str, int], root: Path) -> None:
    """Make sure that the next write to any of these files below `root` changes its times.

    A write within the same tick of the clock would not, and Lustre's tick is a second. Nor would a write
    through a memory map to a page that is changed already, until that page has gone to the disk.
    """
    newest = max(changed_ns.values(), default=0)
    tick, age = _TICK if newest % _SECOND else _SECOND, time.time_ns() - newest
    if abs(age) < tick + _TICK:
        time.sleep((tick + _TICK - age) / _SECOND)

    def write_back(name: str) -> None:
        with contextlib.suppress(OSError):  # Reading it will say what is wrong.
            _with_descriptor(root / name, os.fsync)

    since = time.time_ns() - _WRITEBACK
    parallel_for(write_back, [name for name, changed in changed_ns.items() if changed > since])


def _with_descriptor(path: Path, use: Callable[[int], T]) -> T:
    # Without O_NONBLOCK, opening a pipe would wait for ever.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return use(descriptor)
    finally:
        os.close(descriptor)


def _is_folder(path: Path) -> bool:
    with os_errors(path, "open it"):
        return stat.S_ISDIR(path.stat().st_mode)


def _members(folder: Path, revalidate: bool) -> dict[tuple[str, ...], Identity]:
    listing = list_folder(folder)
    members = {names: Identity(*facts, *listing.changes[names]) for names, facts in listing.members.items()}

    def refresh(names: tuple[str, ...]) -> None:
        with contextlib.suppress(Error):
            members[names] = Identity.of(current_status(folder.joinpath(*names)))

    if revalidate:
        parallel_for(refresh, list(members))
    return members


def _of_folder(members: Mapping[tuple[str, ...], Identity]) -> Identity:
    """Combine the members' identities. A time is the newest second, with a digest as its fraction.

    The newest time alone would miss a renamed member, or one that was replaced by an older file.
    """
    listed = sorted(members.items())

    def digest(facts: Callable[[Identity], object]) -> int:
        text = ascii([(names, facts(each)) for names, each in listed])
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())

    modified = max((each.mtime_ns for each in members.values()), default=0)
    changed = max((each.ctime_ns for each in members.values()), default=0)
    return Identity(
        sum(each.size for each in members.values()),
        modified // _SECOND * _SECOND + digest(lambda each: (each.size, each.mtime_ns)) % _SECOND,
        changed // _SECOND * _SECOND + digest(lambda each: each.ctime_ns) % _SECOND,
        digest(lambda each: each.inode),
    )

"""A hidden work folder beside a destination, which one process owns at a time.

File locks fail on real clusters, so the owner is named by a file, and taking over is one rename of that.
On its own machine an owner is asked whether it lives. From another, its file must be seen to be touched.
"""

import contextlib
import os
import socket
import threading
import time
import zlib
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.io.modes import PRIVATE, close_to
from reshape_store.io.removing import remove
from reshape_store.system import processes

_OWNER = "owner."
_NOBODY = f"{_OWNER}none"
_BEAT = 2.0
# An owner elsewhere is dead after this long without a beat; or at once, if the last is much older.
_PATIENCE = 20.0
_LONG_AGO = 600.0


class LockedError(Error):
    """A live process owns the work folder."""


def work_folder(destination: Path) -> Path:
    return hidden_beside(destination, "partial")


def hidden_beside(destination: Path, suffix: str) -> Path:
    name = os.fsencode(destination.name)
    short = name if len(name) <= 200 else b"%s-%08x" % (name[:100], zlib.crc32(name))
    return destination.with_name(f".{os.fsdecode(short)}.{suffix}")


class DestinationLock:
    def __init__(self, destination: Path) -> None:
        self.folder = work_folder(destination)
        self._destination = destination
        self._mark = self.folder / ".".join(map(str, [_OWNER + _machine(), *processes.own()]))
        self._ended = threading.Event()
        with contextlib.suppress(FileExistsError):
            # What is written here gets its own mode only once it is whole.
            self.folder.mkdir(0o700)
        if self.folder.is_symlink() or self.folder.stat().st_uid != (probe := self._probe()).st_uid:
            raise Error(f"{self.folder}: it is in the way, and belongs to another user")
        close_to(self.folder, [PRIVATE])  # It may have been there before.
        self._take(probe.st_mtime)
        threading.Thread(target=self._beat, name="reshape-store-claim", daemon=True).start()

    def confirm(self) -> None:
        """A process that was suspended for long may have been taken for dead."""
        if not self._mark.exists():
            raise Error(f"{self._destination}: another run has taken over writing it")

    def release(self, keep: bool = False) -> None:
        """Remove the folder, or leave it for a later run."""
        self._ended.set()
        with contextlib.suppress(OSError, Error):
            self.confirm()
            if not keep:
                self.clear()
            self._mark.rename(self.folder / _NOBODY)
            # On NFS a file that is open elsewhere cannot be deleted yet. A later run tries again.
            if not keep and len(list(self.folder.iterdir())) == 1:
                (self.folder / _NOBODY).unlink()
                self.folder.rmdir()

    def clear(self) -> None:
        for each in self.folder.iterdir():
            if not each.name.startswith(_OWNER):
                remove(each)

    def _probe(self) -> os.stat_result:
        """Our user and the time as the filesystem sees them. A server has users and a clock of its own."""
        probe = self.folder / f"probe.{os.urandom(4).hex()}"
        probe.mkdir()
        try:
            return probe.stat()
        finally:
            probe.rmdir()

    def _take(self, now: float) -> None:
        busy = LockedError(f"{self._destination}: another run is writing it; wait for that to end")
        try:
            if not (marks := self._marks()):
                marks = [self.folder / _NOBODY]
                marks[0].touch(exist_ok=False)
            if any(_is_alive(mark, now) for mark in marks):
                raise busy
            marks[0].rename(self._mark)
            for each in marks[1:]:
                each.unlink()
            os.utime(self._mark)
        except (FileNotFoundError, FileExistsError):
            raise busy from None
        if self._marks() != [self._mark]:
            self._mark.unlink()
            raise busy

    def _marks(self) -> list[Path]:
        return sorted(self.folder.glob(f"{_OWNER}*"))

    def _beat(self) -> None:
        while not self._ended.wait(_BEAT):
            with contextlib.suppress(OSError):
                os.utime(self._mark)


def _machine() -> str:
    return f"{zlib.crc32(f'{socket.gethostname()} {processes.boot()} {processes.namespace()}'.encode()):08x}"


def _is_alive(mark: Path, now: float) -> bool:
    machine, *numbers = mark.name.removeprefix(_OWNER).split(".")
    if len(numbers) != 2 or not all(map(str.isdecimal, numbers)):
        return False
    if machine == _machine():
        return processes.is_running(processes.Process(*map(int, numbers)))
    first, deadline = _last_beat(mark), time.monotonic() + _PATIENCE
    while now - first < _LONG_AGO and time.monotonic() < deadline:
        time.sleep(_BEAT / 4)
        if _last_beat(mark) != first:
            return True
    return False


def _last_beat(mark: Path) -> float:
    # Opening makes NFS ask the server, where a stat may be answered from a cache.
    with mark.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime

"""A hidden work folder beside a destination, which one process owns at a time.

File locks fail on real clusters, so the owner is named by a file, and taking over is one rename of that.
An owner on this machine is looked up by its process id. One on another machine touches its file regularly.
"""

import contextlib
import os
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
_HEARTBEAT_SECONDS = 2.0
# An owner on another machine counts as dead if no heartbeat comes within the timeout, or its last is stale.
_TIMEOUT_SECONDS = 20.0
_STALE_SECONDS = 600.0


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
        self._owner_file = self.folder / ".".join(map(str, [_OWNER + _machine(), *processes.own()]))
        self._ended = threading.Event()
        with contextlib.suppress(FileExistsError):
            # What is written here gets its own mode only once it is whole.
            self.folder.mkdir(0o700)
        try:
            if self.folder.is_symlink() or self.folder.stat().st_uid != (probe := self._probe()).st_uid:
                raise Error("it is in the way, and belongs to another user", file=self.folder)
            close_to(self.folder, [PRIVATE])  # It may have been there before.
        except FileNotFoundError:  # Another run has just ended, and removed the folder.
            raise self._busy() from None
        self._acquire(probe.st_mtime)
        threading.Thread(target=self._heartbeat, name="reshape-store-heartbeat", daemon=True).start()

    def new_path(self) -> Path:
        """A path to write at. It is unique, since a run that was taken for dead may wake up and write on."""
        return self.folder / f"new.{os.urandom(4).hex()}"

    def confirm(self) -> None:
        """Raise if another run has taken the lock, as it may while this process is suspended."""
        if not self._owner_file.exists():
            raise Error("another run has taken over writing it", file=self._destination)

    def release(self, keep: bool = False) -> None:
        """Remove the folder, or leave it for a later run."""
        self._ended.set()
        with contextlib.suppress(OSError, Error):
            self.confirm()
            if not keep:
                self.clear()
            self._owner_file.rename(self.folder / _NOBODY)
            # On NFS a file that is open elsewhere cannot be deleted yet. A later run tries again.
            if not keep and len(list(self.folder.iterdir())) == 1:
                (self.folder / _NOBODY).unlink()
                self.folder.rmdir()

    def clear(self) -> None:
        for each in self.folder.iterdir():
            if not each.name.startswith(_OWNER):
                remove(each)

    def _probe(self) -> os.stat_result:
        """Create an entry, to learn our user id and the time as the server sees them."""
        probe = self.folder / f"probe.{os.urandom(4).hex()}"
        probe.mkdir()
        try:
            return probe.stat()
        finally:
            probe.rmdir()

    def _busy(self) -> LockedError:
        return LockedError("another run is writing it", file=self._destination, hint="wait for that to end")

    def _acquire(self, now: float) -> None:
        try:
            if not (owners := self._owner_files()):
                owners = [self.folder / _NOBODY]
                owners[0].touch(exist_ok=False)
            if any(_is_alive(owner, now) for owner in owners):
                raise self._busy()
            owners[0].rename(self._owner_file)
            for each in owners[1:]:
                each.unlink()
            os.utime(self._owner_file)
        except (FileNotFoundError, FileExistsError):
            raise self._busy() from None
        if self._owner_files() != [self._owner_file]:
            self._owner_file.unlink()
            raise self._busy()

    def _owner_files(self) -> list[Path]:
        return sorted(self.folder.glob(f"{_OWNER}*"))

    def _heartbeat(self) -> None:
        while not self._ended.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._owner_file)


def _machine() -> str:
    return f"{zlib.crc32(f'{os.uname().nodename} {processes.boot()} {processes.namespace()}'.encode()):08x}"


def _is_alive(owner: Path, now: float) -> bool:
    machine, *numbers = owner.name.removeprefix(_OWNER).split(".")
    if len(numbers) != 2 or not all(map(str.isdecimal, numbers)):
        return False
    if machine == _machine():
        return processes.is_running(processes.Process(*map(int, numbers)))
    first, deadline = _last_heartbeat(owner), time.monotonic() + _TIMEOUT_SECONDS
    while now - first < _STALE_SECONDS and time.monotonic() < deadline:
        time.sleep(_HEARTBEAT_SECONDS / 4)
        if _last_heartbeat(owner) != first:
            return True
    return False


def _last_heartbeat(owner: Path) -> float:
    # Opening makes NFS ask the server, where a stat may be answered from a cache.
    with owner.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime

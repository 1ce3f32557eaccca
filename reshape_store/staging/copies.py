"""Get a node's copy of a source, making it if no other process has; list copies; let them go."""

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store.errors import Error, os_errors
from reshape_store.io.location import Location
from reshape_store.staging import leases
from reshape_store.staging.jobs import LiveJobs
from reshape_store.staging.leases import Holder, Locks
from reshape_store.staging.scratch import StagingUnavailableError, candidates, check
from reshape_store.staging.scratch_cache import Entry, Links, ScratchCache, usage
from reshape_store.staging.snapshot import digest

_FULL = (errno.ENOSPC, errno.EDQUOT)
_WRITE_FAULTS = (*_FULL, errno.EFBIG, errno.EROFS)
_MANY_LEASES = 64
_WATCH_SECONDS = 0.05


class Space:
    """The room for what is being written. On a shared disk it is not ours to manage."""

    def claim(self, total: int) -> None:
        """Raise Unavailable if there is no room for so many bytes in all."""

    def watch(self) -> None:
        """The same, to be called often while writing something whose size is not known."""


class _Scratch(Space):
    def __init__(self, area: ScratchCache, entry: Entry) -> None:
        self._area = area
        self._entry = entry
        self._next_look = 0.0

    def claim(self, total: int) -> None:
        with self._area.locked():
            self._area.claim(self._entry, total)

    def watch(self) -> None:
        started = time.monotonic()
        if started >= self._next_look:
            self.claim(max(usage(self._entry.partial), self._entry.record["bytes"]))
            self._next_look = started + max(_WATCH_SECONDS, 20 * (time.monotonic() - started))


class Made(NamedTuple):
    checksums: dict[Path, int]  # The CRC-32C of each file for which that is known.
    links: Links


class Recipe(NamedTuple):
    source: Location  # With links resolved.
    version: str
    name: str  # Of the copy.
    convert: bool
    select: tuple[str, ...]
    with_links: bool  # Whether the copy includes the files that HDF5 files link to.
    make: Callable[[Path, Space], Made]
    # Given a whole copy, whether the other files that the source led to are as they were.
    is_current: Callable[[Path, Links], bool]

    @property
    def key(self) -> str:
        return digest(str(self.source), self.version, self.name, self.convert, self.select, self.with_links)


class StagedCopy:
    """A copy, with a lease of this process on it."""

    def __init__(self, area: ScratchCache, recipe: Recipe, locks: Locks) -> None:
        self._area = area
        self._pid = os.getpid()
        self.is_new = False
        record = {name: getattr(recipe, name) for name in ("version", "name", "convert", "select")}
        with area.locked():
            self._entry, self._was_ready = _entry_for(area, recipe)
            self._entry.create(record | {"source": str(recipe.source)})
            self._lease: Path | None = locks.hold(self._entry.leases)
        self.path = self._entry.copy / recipe.name

    def complete(self, recipe: Recipe, on_wait: Callable[[], None]) -> None:
        """The lock dies with its holder, so if a maker is killed the next in line starts again."""
        area, entry = self._area, self._entry
        if self._was_ready:
            return
        with entry.lock.open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                with area.locked():
                    area.sweep(entry)
                while not self.is_new and not entry.is_whole():
                    self._attempt(recipe)
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)

    def _attempt(self, recipe: Recipe) -> None:
        area, entry = self._area, self._entry
        entry.begin()
        try:
            entry.seal(*recipe.make(entry.partial / recipe.name, _Scratch(area, entry)))
            with area.locked():
                area.claim(entry, usage(entry.partial))
                entry.publish()
            self.is_new = True
        except (Error, OSError) as error:
            cause = write_fault(error)
            if cause is None:
                raise
            # A quota does not show in the free space, and others write to the disk as well.
            with area.locked():
                if cause.errno not in _FULL or not area.evict_oldest(entry):
                    raise cause from None
        finally:
            entry.abandon()

    def written_files(self) -> list[Path]:
        return self._entry.written_files()

    def lend(self, holder: Holder) -> None:
        with os_errors(self._entry.leases, "write a lease"), self._area.locked():
            leases.lend(self._entry.leases, holder)
            if len(list(self._entry.leases.iterdir())) > _MANY_LEASES:
                self._entry.live_leases(LiveJobs())

    def release(self, *, keep: bool) -> Path | None:
        """Returns what `Entry.remove` does."""
        lease, self._lease = self._lease, None
        # A forked child has no say over its parent's lease.
        if lease is None or os.getpid() != self._pid:
            return None
        # Scratch itself may be gone by now.
        with contextlib.suppress(FileNotFoundError), self._area.locked():
            lease.unlink(missing_ok=True)
            self._entry.touch()
            if not (keep and self._entry.copy.exists()) and not self._entry.live_leases(LiveJobs()):
                return self._entry.remove()
        return None


def _entry_for(area: ScratchCache, recipe: Recipe) -> tuple[Entry, bool]:
    """Where the copy is or is to be made, and whether it is there.

    A copy that has been changed, or is of a linked file as it no longer is, stays while a job reads it.
    """
    key = recipe.key
    while (entry := area.entry(key)).copy.exists():
        if entry.is_whole() and recipe.is_current(entry.copy / recipe.name, entry.links):
            return entry, True
        if not entry.live_leases(LiveJobs()):
            entry.remove()
            break
        key = digest(key)
    return entry, False


def write_fault(error: Exception) -> OSError | None:
    """The failed write behind an error, if it is not the source's fault."""
    if isinstance(error, OSError):
        return error
    cause = error.__cause__
    return cause if isinstance(cause, OSError) and cause.errno in _WRITE_FAULTS else None


def is_staged(recipe: Recipe, scratch: Path | None) -> bool:
    """Whether this node has such a copy, or is making one."""
    return any(_has(area, recipe) for area in map(ScratchCache, candidates(scratch)))


def _has(area: ScratchCache, recipe: Recipe) -> bool:
    return area.is_ours and area.entry(recipe.key).folder.exists()


def obtain(
    recipe: Recipe, scratch: Path | None, locks: Locks, on_wait: Callable[[], None] = lambda: None
) -> StagedCopy:
    """Raises Unavailable, with the cause for each scratch folder, if none can take the copy."""
    areas, causes = [ScratchCache(folder) for folder in candidates(scratch)], []
    areas.sort(key=lambda area: not _has(area, recipe))
    for area in areas:
        try:
            if recipe.source.local and area.folder.is_relative_to(recipe.source.local):
                raise StagingUnavailableError(f"{area.scratch} is inside it")
            check(area.scratch)
            area.create()
            held = StagedCopy(area, recipe, locks)
            try:
                held.complete(recipe, on_wait)
            except BaseException:
                held.release(keep=False)
                raise
            return held
        except StagingUnavailableError as error:
            causes.append(error.args[0])
        except OSError as error:
            causes.append(f"{area.scratch}: {error.strerror}")
    raise StagingUnavailableError("; ".join(dict.fromkeys(causes)) or "there is no scratch folder")


def list_copies(scratch: Path | None) -> list[dict[str, Any]]:
    census = LiveJobs()
    return [_describe(entry, entry.live_leases(census)) for entry in _entries(scratch) if entry.record]


def list_written(scratch: Path | None) -> list[Path]:
    areas = map(ScratchCache, candidates(scratch))
    return [folder for area in areas if area.is_ours for folder in area.written_folders()]


def release_copies(
    paths: Collection[Location], holder: Holder, scratch: Path | None, *, keep: bool, unused: bool
) -> list[dict[str, Any]]:
    """End the holder's leases on the copies of `paths`, or on all, and remove those that nobody else holds.

    With `paths` or `unused`, that includes copies on which the holder had no lease.
    """
    wanted = {str(path.resolve()) for path in paths}
    census, results = LiveJobs(), []
    for entry in _entries(scratch):
        facts = _describe(entry, [])
        if wanted and wanted.isdisjoint((facts["source"], facts["path"])):
            continue
        own = [lease for lease in entry.all_leases() if lease.belongs_to(holder)]
        for lease in own:
            lease.path.unlink()
            entry.touch()
        if own or unused or (wanted and not holder.proxy):
            others = entry.live_leases(census)
            results.append(_describe(entry, others) | {"removed": not keep and not others})
            results[-1]["written"] = entry.remove() if results[-1]["removed"] else None
    return results


def _entries(scratch: Path | None) -> Iterator[Entry]:
    """Each while its area is locked."""
    for area in map(ScratchCache, candidates(scratch)):
        if area.is_ours:
            with os_errors(area.folder, "use it"), area.locked():
                yield from area.entries()


def _describe(entry: Entry, live: list[leases.Lease]) -> dict[str, Any]:
    record = entry.record
    holders = {(lease.job and lease.job.id, lease.owner and lease.owner.pid) for lease in live}
    return {
        "source": record.get("source", ""),
        "path": str(entry.copy / record.get("name", "")),
        "convert": record.get("convert", False),
        "select": record.get("select", []),
        "bytes": record.get("bytes", 0),
        "whole": entry.is_whole(),
        "used": datetime.fromtimestamp(entry.used, UTC).isoformat(timespec="seconds"),
        "leases": [{"job": job, "pid": pid} for job, pid in sorted(holders, key=str)],
    }

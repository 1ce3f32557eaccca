"""Acquire this node's copy of a source, making it if no other process has. List copies, and release them."""

import contextlib
import errno
import fcntl
import logging
import os
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reshape_store.errors import Error, os_errors
from reshape_store.io.location import Location
from reshape_store.staging.jobs import LiveJobs
from reshape_store.staging.leases import Holder, Lease, ProcessLeases, write_lease
from reshape_store.staging.requests import StageRequest
from reshape_store.staging.scratch import StagingUnavailableError, candidates, require_usable, write_failure
from reshape_store.staging.scratch_cache import Entry, ScratchCache, ScratchReservation, disk_usage
from reshape_store.staging.snapshot import digest

_log = logging.getLogger(__name__)

# Expired leases are deleted once a copy has more than this many.
_MAX_UNCHECKED_LEASES = 64


class StagedCopy:
    """A copy on scratch, with a lease of this process on it. It exists once `complete` has returned."""

    def __init__(self, cache: ScratchCache, request: StageRequest, leases: ProcessLeases) -> None:
        self._cache = cache
        self._request = request
        self._pid = os.getpid()
        self.is_new = False
        record = {name: getattr(request, name) for name in ("version", "name", "convert", "select")}
        with cache.locked():
            self._entry, self._was_ready = _find_entry(cache, request)
            self._entry.create(record | {"source": str(request.real_source)})
            self._lease: Path | None = leases.add(self._entry.leases)
        self.path = self._entry.copy / request.name

    def complete(self) -> None:
        """Make the copy, or wait for the process that is making it. If that one is killed, take over."""
        if self._was_ready:
            return
        with self._entry.lock.open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._request.listener.note(f"Waiting for another process to stage {self._request.source}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                with self._cache.locked():
                    self._cache.remove_obsolete(self._entry)
                while not self.is_new and not self._entry.is_intact():
                    self._try_to_make()
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)

    def _try_to_make(self) -> None:
        """Make the copy. If the disk fills up, evict another copy instead, so that it can be tried again."""
        from reshape_store.staging.materialize import materialize

        cache, entry = self._cache, self._entry
        entry.begin()
        try:
            target = entry.partial / self._request.name
            entry.seal(*materialize(self._request, target, ScratchReservation(cache, entry)))
            with cache.locked():
                cache.reserve(entry, disk_usage(entry.partial))
                entry.publish()
            self.is_new = True
        except (Error, OSError) as error:
            cause = write_failure(error)
            if cause is None:
                raise
            # A quota does not show in the free space, and others write to the disk as well.
            with cache.locked():
                if cause.errno not in (errno.ENOSPC, errno.EDQUOT) or not cache.evict_oldest(entry):
                    raise cause from None
        finally:
            entry.discard_partial()

    def written_files(self) -> list[Path]:
        """The files that a job has added to the copy, or changed in it."""
        return self._entry.written_files()

    def add_lease(self, holder: Holder) -> None:
        """Keep the copy for as long as `holder` lives."""
        with os_errors(self._entry.leases, "write a lease"), self._cache.locked():
            write_lease(self._entry.leases, holder)
            if len(list(self._entry.leases.iterdir())) > _MAX_UNCHECKED_LEASES:
                self._entry.live_leases(LiveJobs())

    def release(self, *, keep: bool) -> Path | None:
        """End this process's lease. Unless `keep` is set, remove the copy if it has no other.

        If a job wrote files into a removed copy, returns the folder to which they were moved.
        """
        lease, self._lease = self._lease, None
        # A forked child must not end its parent's lease.
        if lease is None or os.getpid() != self._pid:
            return None
        # Scratch itself may be gone by now.
        with contextlib.suppress(FileNotFoundError), self._cache.locked():
            lease.unlink(missing_ok=True)
            self._entry.touch()
            if not (keep and self._entry.copy.exists()) and not self._entry.live_leases(LiveJobs()):
                return self._entry.remove()
        return None


def _find_entry(cache: ScratchCache, request: StageRequest) -> tuple[Entry, bool]:
    """The entry for a request's copy, and whether the copy is ready in it.

    An outdated or altered copy stays while a job reads it, and the new one goes under the next key.
    """
    key = request.key
    while (entry := cache.entry(key)).copy.exists():
        if entry.is_intact() and request.has_current_links(entry.copy / request.name, entry.links):
            return entry, True
        if not entry.live_leases(LiveJobs()):
            entry.remove()
            break
        key = digest(key)
    return entry, False


def is_staged(request: StageRequest, scratch: Path | None) -> bool:
    """Whether this node has the request's copy, or is making it."""
    return any(cache.has(request.key) for cache in _caches(scratch))


def acquire(request: StageRequest, scratch: Path | None, leases: ProcessLeases) -> StagedCopy:
    """Take a lease on the request's copy, making the copy if need be.

    If no scratch folder can take it, raises StagingUnavailableError with the cause for each.
    """
    causes, source = [], request.real_source.local
    for cache in sorted(_caches(scratch), key=lambda cache: not cache.has(request.key)):
        try:
            if source and cache.folder.is_relative_to(source):
                raise StagingUnavailableError(f"{cache.scratch} is inside it")
            require_usable(cache.scratch)
            cache.create()
            copy = StagedCopy(cache, request, leases)
            try:
                copy.complete()
            except BaseException:
                copy.release(keep=False)
                raise
            _log.info("%s: %s the copy %s", request.source, "made" if copy.is_new else "reusing", copy.path)
            return copy
        except StagingUnavailableError as error:
            causes.append(error.message)
        except OSError as error:
            causes.append(f"{cache.scratch}: {error.strerror}")
        _log.info("%s: not staged in %s: %s", request.source, cache.scratch, causes[-1])
    raise StagingUnavailableError("; ".join(dict.fromkeys(causes)) or "there is no scratch folder")


def list_copies(scratch: Path | None) -> list[dict[str, Any]]:
    """Describe this user's copies, as `staged --json` prints them."""
    live_jobs = LiveJobs()
    return [_describe(entry, entry.live_leases(live_jobs)) for entry in _entries(scratch) if entry.record]


def list_rescued(scratch: Path | None) -> list[Path]:
    """The folders with files that jobs wrote into copies which have since been removed."""
    return [folder for cache in _caches(scratch) if cache.is_private for folder in cache.rescue_folders()]


def release_copies(
    paths: Collection[Location], holder: Holder, scratch: Path | None, *, keep: bool, unused: bool
) -> list[dict[str, Any]]:
    """End the holder's leases on the copies of `paths`, or on all, and remove those that nobody else holds.

    With `paths` or `unused`, that includes copies on which the holder had no lease. Each copy is described as
    by `list_copies`, with the further keys `removed` and `rescued` (the result of `Entry.remove`).
    """
    wanted = {str(path.resolve()) for path in paths}
    live_jobs, results = LiveJobs(), []
    for entry in _entries(scratch):
        description = _describe(entry, [])
        if wanted and wanted.isdisjoint((description["source"], description["path"])):
            continue
        own = [lease for lease in entry.all_leases() if lease.belongs_to(holder)]
        for lease in own:
            lease.path.unlink()
            entry.touch()
        if own or unused or (wanted and not holder.request_id):
            others = entry.live_leases(live_jobs)
            results.append(_describe(entry, others) | {"removed": not keep and not others})
            results[-1]["rescued"] = entry.remove() if results[-1]["removed"] else None
    return results


def _caches(scratch: Path | None) -> list[ScratchCache]:
    return [ScratchCache(folder) for folder in candidates(scratch)]


def _entries(scratch: Path | None) -> Iterator[Entry]:
    """Yield every entry, each while its cache is locked."""
    for cache in _caches(scratch):
        if cache.is_private:
            with os_errors(cache.folder, "use it"), cache.locked():
                yield from cache.entries()


def _describe(entry: Entry, leases: list[Lease]) -> dict[str, Any]:
    record = entry.record
    holders = {(lease.job and lease.job.id, lease.owner and lease.owner.pid) for lease in leases}
    return {
        "source": record.get("source", ""),
        "path": str(entry.copy / record.get("name", "")),
        "convert": record.get("convert", False),
        "select": record.get("select", []),
        "bytes": record.get("bytes", 0),
        "whole": entry.is_intact(),
        "used": datetime.fromtimestamp(entry.last_used, UTC).isoformat(timespec="seconds"),
        "leases": [{"job": job, "pid": pid} for job, pid in sorted(holders, key=str)],
    }

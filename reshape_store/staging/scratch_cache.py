"""One user's folder on one scratch disk, and the copies in it.

The folder, `reshape-store-UID`, is locked while any lease or record changes. Each copy has an entry in it: a
folder with a record, the leases, and a lock that is held while the copy is written. The copy is written in
`partial`, which is renamed to `copy` once it is complete.
"""

import contextlib
import fcntl
import json
import logging
import os
import re
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store.io.removing import remove
from reshape_store.staging.jobs import LiveJobs
from reshape_store.staging.leases import Lease, is_locked
from reshape_store.staging.scratch import StagingUnavailableError, free_bytes, no_space_error
from reshape_store.staging.sealing import SealedFile, files_below, seal, unseal
from reshape_store.system import processes
from reshape_store.system.mounts import mount_of

_log = logging.getLogger(__name__)

_KEY = re.compile(r"[0-9a-f]{20}")
_BLOCK = 4096
_RESCUE_PREFIX = "written-"
_MIN_SECONDS_BETWEEN_MEASUREMENTS = 0.05


class Links(NamedTuple):
    """The files that a copy's HDF5 files link to, including those that were looked for and are missing."""

    folder: str  # The folder in which the source was opened.
    versions: dict[str, str]  # By path. A missing file has an empty version.


NO_LINKS = Links("", {})


class Entry:
    """The folder that holds one copy, with its record and its leases."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.leases = folder / "leases"
        self.lock = folder / "lock"
        self.partial = folder / "partial"
        self.copy = folder / "copy"
        self._record = folder / "record.json"
        self._draft = folder / "record.new"
        self._seal_file = folder / "sealed.json"

    def create(self, record: dict[str, Any]) -> None:
        self.leases.mkdir(parents=True, exist_ok=True)
        self.lock.touch()
        if self.record:
            self.touch()
        else:
            self.update(**record, bytes=0)

    @property
    def record(self) -> dict[str, Any]:
        return _load(self._record)

    def update(self, **changes: Any) -> None:
        self._draft.write_text(json.dumps(self.record | changes))
        self._draft.rename(self._record)

    def touch(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._record)

    @property
    def last_used(self) -> float:
        return self._record.stat().st_mtime if self._record.exists() else 0

    def live_leases(self, live_jobs: LiveJobs) -> list[Lease]:
        """The leases that are still in force. Expired ones are deleted."""
        live = []
        for lease in self.all_leases():
            if lease.is_live(live_jobs):
                live.append(lease)
            else:
                lease.path.unlink()
        return live

    def all_leases(self) -> list[Lease]:
        return [Lease(path) for path in self.leases.glob("*")]

    @property
    def is_being_made(self) -> bool:
        return self.partial.exists() and self.lock.exists() and is_locked(self.lock)

    def is_intact(self) -> bool:
        """Whether the copy is as it was made. A job, or a service that cleans /tmp, may have changed it."""
        contents = _load(self._seal_file)
        # A copy is never synced to disk, so one from before a reboot may have lost data.
        if contents.get("boot") != processes.boot() or not self.copy.exists():
            return False
        sealed = self._sealed(contents)
        try:
            return set(files_below(self.copy)) == sealed.keys() and all(
                file.is_untouched(path) for path, file in sealed.items()
            )
        except OSError:
            return False

    @property
    def links(self) -> Links:
        """The linked files of an intact copy."""
        return Links(*_load(self._seal_file)["links"])

    def begin(self) -> None:
        """Clear the entry, and make an empty `partial` folder."""
        self._empty()
        self.partial.mkdir()

    def seal(self, checksums: Mapping[Path, int], links: Links) -> None:
        """Make the finished copy read-only: jobs share it, and what one wrote there would be lost."""
        files = seal(self.partial, checksums)
        self._seal_file.write_text(json.dumps({"boot": processes.boot(), "files": files, "links": links}))

    def publish(self) -> None:
        self.partial.rename(self.copy)

    def discard_partial(self) -> None:
        unseal(self.partial)
        remove(self.partial)

    def written_files(self) -> list[Path]:
        """The files that a job has added or changed. Root can, and so can the owner after a chmod."""
        sealed = self._sealed(_load(self._seal_file))
        found = []
        for path in files_below(self.copy):
            try:
                if path not in sealed or not sealed[path].has_same_data(path):
                    found.append(path)
            except FileNotFoundError:
                continue
            except OSError:
                found.append(path)
        return found

    def remove(self) -> Path | None:
        """Delete the entry. Files that a job wrote there go to a rescue folder, which is returned."""
        written = self._empty()
        remove(self.folder)
        return written

    def _empty(self) -> Path | None:
        """Delete the staged files. Any others are moved to a rescue folder, which is returned."""
        self.discard_partial()
        unseal(self.copy)
        written, rescue = (
            set(self.written_files()),
            self.folder.with_name(_RESCUE_PREFIX + os.urandom(4).hex()),
        )
        for path in set(files_below(self.copy)) & self._sealed(_load(self._seal_file)).keys() - written:
            path.unlink(missing_ok=True)
        if any(files_below(self.copy)):
            self.copy.rename(rescue)
        else:
            remove(self.copy)
        self._seal_file.unlink(missing_ok=True)
        for path in set(self.folder.glob("*")) - {self.leases, self.lock, self._record, self._draft}:
            rescue.mkdir(exist_ok=True)
            path.rename(rescue / f"{self.folder.name}-{path.name}")
        return rescue if rescue.exists() else None

    def _sealed(self, contents: dict[str, Any]) -> dict[Path, SealedFile]:
        return {self.copy / name: SealedFile(*fields) for name, fields in contents.get("files", {}).items()}

    def is_evictable_for(self, new: "Entry", live_jobs: LiveJobs) -> bool:
        """Whether nobody holds this copy, and it is not itself the source of the `new` one."""
        is_source = Path(new.record.get("source", "")).is_relative_to(self.folder)
        return not is_source and not self.live_leases(live_jobs)


class ScratchCache:
    """The current user's copies on one scratch disk."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.folder = scratch / f"reshape-store-{os.geteuid()}"

    def create(self) -> None:
        """Make the folder if it is missing. Raises StagingUnavailableError if it is not safe to use."""
        # Leases go by this node's processes, so another node would remove a copy that is in use here.
        if (mount := mount_of(self.scratch)).may_be_shared:
            raise StagingUnavailableError(
                f"{self.scratch} is on a filesystem that other nodes may share ({mount.type})"
            )
        if (mode := self.scratch.stat().st_mode) & stat.S_IWOTH and not mode & stat.S_ISVTX:
            raise StagingUnavailableError(
                f"any user could replace a copy in {self.scratch}, which all may write to and is not sticky"
            )
        with contextlib.suppress(FileExistsError):
            self.folder.mkdir(0o700)
        if not self.is_private:
            raise StagingUnavailableError(
                f"{self.folder} is a link, or another user's, or open to others' writing"
            )
        self.folder.chmod(0o700)

    @property
    def is_private(self) -> bool:
        """Whether the folder exists and only this user can write to it, so that it can be trusted."""
        try:
            status = self.folder.lstat()
        except OSError:
            return False
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the cache. The lock is on the folder itself, which also keeps systemd's cleaner out."""
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            # Closing would not be enough if another thread has forked.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def entry(self, key: str) -> Entry:
        return Entry(self.folder / key)

    def has(self, key: str) -> bool:
        return self.is_private and self.entry(key).folder.exists()

    def entries(self) -> list[Entry]:
        """All entries, the least recently used first."""
        found = (
            Entry(each)
            for each in self.folder.iterdir()
            if _KEY.fullmatch(each.name) and not each.is_symlink()
        )
        return sorted((each for each in found if each.folder.is_dir()), key=lambda each: each.last_used)

    def rescue_folders(self) -> list[Path]:
        return sorted(self.folder.glob(f"{_RESCUE_PREFIX}*"))

    def remove_obsolete(self, new: Entry) -> None:
        """Remove abandoned partial copies, and copies of other versions of the `new` entry's source."""
        live_jobs, new_record = LiveJobs(), new.record
        for entry in self.entries():
            record = entry.record
            is_outdated = (
                record.get("source") == new_record["source"] and record["version"] != new_record["version"]
            )
            if (is_outdated or not entry.copy.exists()) and not entry.live_leases(live_jobs):
                entry.remove()

    def reserve(self, entry: Entry, total: int) -> None:
        """Reserve `total` bytes for a copy. Unused copies are evicted only if that frees enough."""
        written = disk_usage(entry.partial)
        others = [each for each in self.entries() if each.folder != entry.folder]
        sizes = {each: each.record.get("bytes", 0) for each in others}
        reserved = sum(
            max(0, sizes[each] - disk_usage(each.partial)) for each in others if each.is_being_made
        )
        left = free_bytes(self.scratch, sum(sizes.values()) + written - reserved) - reserved + written
        live_jobs, evicted = LiveJobs(), []
        for each in others:
            if left < total and each.is_evictable_for(entry, live_jobs):
                evicted.append(each)
                left += sizes[each]
        if left < total:
            raise no_space_error(self.scratch, total, left)
        for each in evicted:
            _log.info("evicting the unused copy %s", each.copy)
            each.remove()
        entry.update(bytes=total)

    def evict_oldest(self, new: Entry) -> bool:
        """Remove the least recently used copy that nobody holds. Returns whether there was one."""
        live_jobs = LiveJobs()
        for entry in self.entries():
            if entry.is_evictable_for(new, live_jobs):
                entry.remove()
                return True
        return False


class Reservation:
    """The disk space for a copy that is being written. This base class reserves nothing."""

    def reserve(self, total: int) -> None:
        """Reserve `total` bytes in all, or raise StagingUnavailableError."""

    def grow(self) -> None:
        """Reserve what has been written so far. Call it often while writing something of unknown size."""


class ScratchReservation(Reservation):
    def __init__(self, cache: ScratchCache, entry: Entry) -> None:
        self._cache = cache
        self._entry = entry
        self._next_measurement = 0.0

    def reserve(self, total: int) -> None:
        with self._cache.locked():
            self._cache.reserve(self._entry, total)

    def grow(self) -> None:
        started = time.monotonic()
        if started >= self._next_measurement:
            self.reserve(max(disk_usage(self._entry.partial), self._entry.record["bytes"]))
            # Measuring walks the folder, and is to take at most a twentieth of the time.
            pause = max(_MIN_SECONDS_BETWEEN_MEASUREMENTS, 20 * (time.monotonic() - started))
            self._next_measurement = started + pause


def disk_usage(folder: Path) -> int:
    """The bytes that the files below a folder take on disk."""
    total = 0
    for path in files_below(folder):
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            total += min(status.st_blocks * 512, on_disk(status.st_size))
    return total


def on_disk(size: int) -> int:
    """A file's size, rounded up to whole blocks."""
    return -(-size // _BLOCK) * _BLOCK


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}

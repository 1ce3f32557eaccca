"""Leases record who is using a copy. A lease is a small file, and expires however its holder ends."""

import fcntl
import json
import os
import time
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from reshape_store.staging import jobs
from reshape_store.staging.jobs import Job, LiveJobs
from reshape_store.staging.snapshot import digest
from reshape_store.system import processes
from reshape_store.system.processes import Process

# How long a lease lasts if there is no way to tell from here whether its holder still runs.
MAX_LEASE_SECONDS = 7 * 24 * 3600


class Holder(NamedTuple):
    """Who a lease is for: a job, or the processes that ran a command. It outlives the command itself."""

    job: Job | None
    processes: list[Process]
    # Set if the request came from another node of the job. A prefix matches every id that starts with it.
    request_id: str = ""

    @classmethod
    def of_command(cls, *, readers: bool) -> "Holder":
        return cls(jobs.current_job(), processes.callers(readers=readers))


class Lease:
    """A lease as read from its file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._fields: dict[str, Any] = json.loads(path.read_bytes())
        except ValueError:  # Its writer was killed.
            self._fields = {}
        self.job = Job(*self._fields["job"]) if self._fields.get("job") else None
        self._processes = [Process(*each) for each in self._fields.get("processes", ())]

    def is_live(self, live_jobs: LiveJobs) -> bool:
        if self._fields.get("boot") != processes.boot():
            return False
        if self._fields["locked"]:
            return is_locked(self.path)
        if self.owner or self.job in (live_jobs.on_this_node if self.job else ()):
            return True
        if self.job and self._fields["may_pause"]:
            if live_jobs.in_slurm is not None:
                return self.job.id in live_jobs.in_slurm
        elif self._is_visible:
            return False
        return time.time() - self.path.stat().st_mtime < MAX_LEASE_SECONDS

    def belongs_to(self, holder: Holder) -> bool:
        """Whether `holder` may end this lease. A process may not end that of another that still runs."""
        if self._fields.get("locked", True) or self.job != holder.job:
            return False
        if jobs.is_in_epilog():
            return True
        if (request_id := self._fields.get("request_id", "")) or holder.request_id:
            return bool(holder.request_id and request_id.startswith(holder.request_id))
        return self.owner in holder.processes if self.owner else self.job is not None

    @property
    def owner(self) -> Process | None:
        """The holder's innermost process that still runs."""
        return next(filter(processes.is_running, self._processes), None) if self._is_visible else None

    @property
    def _is_visible(self) -> bool:
        """Whether the holder's processes can be seen from here, which they cannot from another container."""
        return self._fields.get("namespace") == processes.namespace()


def write_lease(folder: Path, holder: Holder) -> None:
    """Write a lease that lasts as long as the holder."""
    # The first process is this one. It is left out, so that staging twice from one shell gives one lease.
    holder = holder._replace(processes=holder.processes[1:])
    (folder / digest(holder)).write_bytes(_lease_json(holder, locked=False))


class ProcessLeases:
    """Leases that last while this object is open, in this process or in a child that inherits it.

    Those on one disk are hard links to one locked file, so any number of them take one descriptor.
    """

    def __init__(self) -> None:
        self._files: list[BinaryIO] = []
        self._leases: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        for file in self._files:
            file.close()

    @property
    def descriptors(self) -> list[int]:
        return [file.fileno() for file in self._files]

    def add(self, folder: Path) -> Path:
        """Add a lease to a copy's folder of leases, and return its path."""
        lease = folder / os.urandom(10).hex()
        if not any(_link(other, lease) for other in reversed(self._leases)):
            self._files.append(file := lease.open("xb", buffering=0))
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(_lease_json(Holder(jobs.current_job(), [processes.own()]), locked=True))
        self._leases.append(lease)
        return lease


def _link(existing: Path, new: Path) -> bool:
    """Make a hard link. Returns False if the existing lease has been released, or is on another disk."""
    try:
        new.hardlink_to(existing)
    except OSError:
        return False
    return True


def is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _lease_json(holder: Holder, locked: bool) -> bytes:
    where = {"boot": processes.boot(), "namespace": processes.namespace()}
    return json.dumps(holder._asdict() | where | {"locked": locked, "may_pause": jobs.may_pause()}).encode()

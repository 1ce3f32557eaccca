"""Who is using a copy. A lease is a small file that lapses by itself, however its holder ends."""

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

# How long a lease lasts whose holder cannot be seen from here.
UNSEEN_SECONDS = 7 * 24 * 3600


class Holder(NamedTuple):
    """A job, or the processes that ran a command. It outlives the process that takes the lease."""

    job: Job | None
    processes: list[Process]
    # Names the request, if that came from another node of the job. The start of a name stands for all such.
    proxy: str = ""

    @classmethod
    def of_command(cls, *, readers: bool) -> "Holder":
        return cls(jobs.current_job(), processes.callers(readers=readers))


class Lease:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._facts: dict[str, Any] = json.loads(path.read_bytes())
        except ValueError:  # Its writer was killed.
            self._facts = {}
        self.job = Job(*self._facts["job"]) if self._facts.get("job") else None
        self._processes = [Process(*each) for each in self._facts.get("processes", ())]

    def is_live(self, census: LiveJobs) -> bool:
        if self._facts.get("boot") != processes.boot():
            return False
        if self._facts["locked"]:
            return is_locked(self.path)
        if self.owner or self.job in (census.on_this_node if self.job else ()):
            return True
        if self.job and self._facts["may_pause"]:
            if census.in_slurm is not None:
                return self.job.id in census.in_slurm
        elif self._is_in_sight:
            return False
        return time.time() - self.path.stat().st_mtime < UNSEEN_SECONDS

    def belongs_to(self, holder: Holder) -> bool:
        """One part of a job does not end the lease of another part that still runs."""
        if self._facts.get("locked", True) or self.job != holder.job:
            return False
        if jobs.is_over():
            return True
        if holder.proxy or self._facts["proxy"]:
            return bool(holder.proxy and self._facts["proxy"].startswith(holder.proxy))
        return self.owner in holder.processes if self.owner else self.job is not None

    @property
    def owner(self) -> Process | None:
        """The nearest of the processes that still runs."""
        return next(filter(processes.is_running, self._processes), None) if self._is_in_sight else None

    @property
    def _is_in_sight(self) -> bool:
        return self._facts.get("namespace") == processes.namespace()


def lend(folder: Path, holder: Holder) -> None:
    """A lease that lasts as long as the holder."""
    # The first process is this one. Without it, asking twice gives one lease.
    holder = holder._replace(processes=holder.processes[1:])
    (folder / digest(holder)).write_bytes(_facts(holder, locked=False))


class Locks:
    """Leases that last while this is open, here or in a child.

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

    def hold(self, folder: Path) -> Path:
        """Add a lease to a copy's folder of leases, and return its path."""
        lease = folder / os.urandom(10).hex()
        if not any(_link(other, lease) for other in reversed(self._leases)):
            self._files.append(file := lease.open("xb", buffering=0))
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(_facts(Holder(jobs.current_job(), [processes.own()]), locked=True))
        self._leases.append(lease)
        return lease


def _link(existing: Path, new: Path) -> bool:
    """It fails if the existing lease has been released, or is on another disk."""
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


def _facts(holder: Holder, locked: bool) -> bytes:
    where = {"boot": processes.boot(), "namespace": processes.namespace()}
    return json.dumps(holder._asdict() | where | {"locked": locked, "may_pause": jobs.may_pause()}).encode()

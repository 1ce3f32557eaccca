"""Find node-local scratch. A folder is judged by what it is mounted on, never by its name."""

import os
from pathlib import Path

from reshape_store import display
from reshape_store.errors import Error
from reshape_store.system.limits import memory_limit
from reshape_store.system.mounts import mount_of

# Set by schedulers and by sites, the most specific first.
_VARIABLES = ("SLURM_TMPDIR", "PBS_JOBFS", "__LSF_JOB_TMPDIR__", "LOCAL_SCRATCH", "L_SCRATCH", "TMPDIR")
_MAX_SPARED = 1 << 30


class StagingUnavailableError(Error):
    """No local copy can be had, though the source itself may be fine."""


def choose_scratch(given: Path | None = None, needed: int = 0) -> Path | None:
    """The first candidate that is local, writable and has `needed` bytes free."""
    for folder in candidates(given):
        try:
            check(folder)
            if room(folder) >= needed:
                return folder
        except (StagingUnavailableError, OSError):
            continue
    return None


def candidates(given: Path | None = None) -> list[Path]:
    """Where to look, in order. A folder that the user names is the only one."""
    if named := given or os.path.expanduser(os.environ.get("RESHAPE_STORE_SCRATCH", "")):  # noqa: PTH111
        return [Path(os.path.realpath(named))]
    found = [*filter(None, map(os.environ.get, _VARIABLES)), "/tmp"]
    return [folder for folder in dict.fromkeys(Path(os.path.realpath(each)) for each in found) if _is(folder)]


def _is(folder: Path) -> bool:
    return os.path.isdir(folder)  # noqa: PTH112 (Path's own raises where a parent is closed to us)


def check(folder: Path) -> None:
    """Raise Unavailable unless this can serve as scratch. A missing folder is made."""
    mount = mount_of(folder)
    if mount.kind == "network":
        raise StagingUnavailableError(f"{folder} is on a network mount ({mount.type})")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StagingUnavailableError(f"{folder} cannot be made a folder ({error.strerror})") from error
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StagingUnavailableError(f"{folder} is not writable")


def room(folder: Path, ours: int = 0) -> int:
    """The bytes that may be added, leaving some for the node's other work. It may be negative.

    Files in memory count against the job's limit, so with the `ours` there already they get half of it.
    """
    disk = os.statvfs(folder)
    free = disk.f_bavail * disk.f_frsize - min(_MAX_SPARED, disk.f_blocks * disk.f_frsize // 50)
    return min(free, memory_limit() // 2 - ours) if mount_of(folder).kind == "memory" else free


def no_room(folder: Path, needed: int, left: int) -> StagingUnavailableError:
    cause = f"{folder} has room for {display.size(max(left, 0))}, not {display.size(needed)}"
    if mount_of(folder).kind == "memory":
        cause += f" (it is memory, and may take half of the job's {display.size(memory_limit())})"
    return StagingUnavailableError(cause)

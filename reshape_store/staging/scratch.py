"""Find node-local scratch. A folder is judged by what it is mounted on, never by its name."""

import errno
import os
from pathlib import Path

from reshape_store import display
from reshape_store.errors import Error
from reshape_store.io.urls import located
from reshape_store.system.limits import memory_limit
from reshape_store.system.mounts import mount_of

# Set by schedulers and by sites, the most specific first.
_VARIABLES = ("SLURM_TMPDIR", "PBS_JOBFS", "__LSF_JOB_TMPDIR__", "LOCAL_SCRATCH", "L_SCRATCH", "TMPDIR")
# A fiftieth of a disk, up to this many bytes, is left free for the node's other work.
_MAX_HEADROOM = 1 << 30
_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class StagingUnavailableError(Error):
    """No local copy can be made, though the source itself may be fine."""


def choose_scratch(given: Path | None = None, needed: int = 0) -> Path | None:
    """The first candidate that is local, writable and has `needed` bytes free."""
    for folder in candidates(given):
        try:
            require_usable(folder)
            if free_bytes(folder) >= needed:
                return folder
        except (StagingUnavailableError, OSError):
            continue
    return None


def candidates(given: Path | None = None) -> list[Path]:
    """The folders that may serve as scratch, best first. If the user names one, it is the only one."""
    if named := given or os.path.expanduser(os.environ.get("RESHAPE_STORE_SCRATCH", "")):  # noqa: PTH111
        return [Path(os.path.realpath(named))]
    found = [*filter(None, map(os.environ.get, _VARIABLES)), "/tmp"]
    # Unlike Path.is_dir, os.path.isdir does not raise if a parent folder is unreadable.
    return list(map(Path, filter(os.path.isdir, dict.fromkeys(map(os.path.realpath, found)))))


def store_cache_folder() -> Path | None:
    """The shared folder in which converted stores are kept, if RESHAPE_STORE_CACHE names one."""
    if not (text := os.environ.get("RESHAPE_STORE_CACHE")):
        return None
    if not (folder := located(os.path.expanduser(text)).local):  # noqa: PTH111
        raise Error("RESHAPE_STORE_CACHE must be a path, not a URL")
    return folder.absolute()


def require_usable(folder: Path) -> None:
    """Raise StagingUnavailableError unless a folder can serve as scratch. A missing folder is made."""
    mount = mount_of(folder)
    if mount.kind == "network":
        raise StagingUnavailableError(f"{folder} is on a network mount ({mount.type})")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StagingUnavailableError(f"{folder} cannot be made a folder ({error.strerror})") from error
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StagingUnavailableError(f"{folder} is not writable")


def free_bytes(folder: Path, staged_bytes: int = 0) -> int:
    """The bytes that may be added, leaving some for the node's other work. It may be negative.

    Files on a tmpfs count against the job's memory limit. There, the `staged_bytes` that exist and the new
    ones may together take half of that limit.
    """
    disk = os.statvfs(folder)
    free = disk.f_bavail * disk.f_frsize - min(_MAX_HEADROOM, disk.f_blocks * disk.f_frsize // 50)
    return min(free, memory_limit() // 2 - staged_bytes) if mount_of(folder).kind == "memory" else free


def no_space_error(folder: Path, needed: int, left: int) -> StagingUnavailableError:
    cause = f"{folder} has room for {display.size(max(left, 0))}, not {display.size(needed)}"
    if mount_of(folder).kind == "memory":
        cause += f" (it is memory, and may take half of the job's {display.size(memory_limit())})"
    return StagingUnavailableError(cause)


def write_failure(error: Exception) -> OSError | None:
    """The failed write that caused an error, or None if the source is at fault."""
    if isinstance(error, OSError):
        return error
    cause = error.__cause__
    return cause if isinstance(cause, OSError) and cause.errno in _WRITE_ERRNOS else None

"""The memory and CPUs that this job may use, which on a cluster are not the machine's."""

import os
import re
import resource
import sys
import threading
from pathlib import Path

from reshape_store.errors import Error

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_PREFIXES = "kmgt"


def parse_size(text: str) -> int:
    """Parse a number of bytes. `512MB` is decimal. `512MiB` and Slurm's `512M` are binary."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([kmgt])(i?b|i)?|b)?", text.strip().lower(), re.ASCII)
    if not found:
        raise Error(f"{text!r} is not a size", hint="write it as 512MB or 4GiB")
    number, prefix, suffix = found.groups()
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    return int(float(number) * (1000 if suffix == "b" else 1024) ** power)


def cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_limit() -> int:
    """The smallest of the machine's memory and the limits of the cgroup, Slurm and ulimit."""
    return min([_resident_limit(), *_address_limits()])


def memory_left(statm: Path = Path("/proc/self/statm")) -> int:
    """The bytes that this process may still allocate."""
    pages = statm.read_text().split()[:2] if statm.exists() else ("0", "0")
    mapped, resident = (int(each) * os.sysconf("SC_PAGE_SIZE") for each in pages)
    return min([_resident_limit() - resident, *(limit - mapped for limit in _address_limits())])


def tune_allocation() -> None:
    """Set how this process gets memory. Only the command calls it, since a user's process is not ours."""
    if sys.platform != "linux":
        return
    import ctypes

    # By default each thread reserves 72 MB for its stack and its own heap, which `ulimit -v` counts.
    if _address_limits():
        threading.stack_size(2 << 20)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none.
        mallopt(_M_ARENA_MAX, 1)
        # A batch then reuses the memory of the one before it. Fresh pages cost as much as filling them.
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _address_limits() -> list[int]:
    limits = (resource.getrlimit(each)[0] for each in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return [limit for limit in limits if limit > 0]


def _resident_limit() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()]
    per_node, per_cpu, count = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    limits += [per_node << 20, per_cpu * (count or cpus()) << 20]
    return min(limit for limit in limits if limit > 0)


def _cgroup_limits(own: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """The memory limits of our cgroup and its ancestors. Slurm sets one on the job, above the task."""
    found = []
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for each in (group, *group.parents):
            file = root / controllers / each / ("memory.limit_in_bytes" if controllers else "memory.max")
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdecimal():
                found.append(int(text))
    return found

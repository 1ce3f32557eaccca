"""Measure a filesystem's latency and throughput."""

import mmap
import os
import random
import re
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reshape_store.benchmark.caches import cache_of
from reshape_store.benchmark.copies import write_file
from reshape_store.errors import os_errors
from reshape_store.io.files import PIECE, File
from reshape_store.kernels.ranges import Ranges
from reshape_store.system.mounts import mount_of

SMALL_READ = 4 << 10

_PROBE_SIZES = (4 << 20, 64 << 20)
_SECONDS = 0.5
_MAX_CALLS = 200
_MAX_SETTLING = 0.025


@dataclass(frozen=True)
class Filesystem:
    folder: Path  # As the user named it.
    private: Path | None  # Our temporary folder in it, or None if it is read-only.
    open_s: float
    small_read_s: float
    # In bytes a second.
    read_rate: float
    write_rate: float | None
    readahead_kb: int | None
    evicted: bool | None

    @property
    def settling(self) -> float:
        """About how many seconds readahead takes to finish."""
        return min(_MAX_SETTLING, self.small_read_s + 1024 * (self.readahead_kb or 0) / self.read_rate)

    def to_json(self) -> dict[str, Any]:
        mount = mount_of(self.folder)
        return {
            "path": str(self.folder),
            "type": mount.type,
            "network": None if mount.kind == "unknown" else mount.kind == "network",
            "options": ",".join(dict.fromkeys(mount.options.split(","))),
            "readahead_kb": self.readahead_kb,
            "writable": self.private is not None,
            "open_us": round(self.open_s * 1e6, 1),
            "small_read_us": round(self.small_read_s * 1e6, 1),
            "stream_bytes_per_s": round(self.read_rate),
            "evicted": self.evicted,
        }


def probe_folder(folder: Path, private: Path) -> Filesystem:
    """Measure a filesystem by writing and reading a file of random bytes, as large as time allows."""
    path, noise = private / "probe", random.Random(0).randbytes(2 * PIECE)

    def write(size: int) -> float:
        started = time.perf_counter()
        # Each block starts at another byte of the noise, which defeats deduplication.
        write_file(path, size, Ranges.span(0, size), lambda at, count: noise[at // PIECE :][:count])
        return size / (time.perf_counter() - started)

    min_size, max_size = _PROBE_SIZES
    rate = write(min_size)
    if (size := min(max_size, int(2 * _SECONDS * rate))) > min_size:
        rate = write(size)
    found = probe_file(folder, path, private, rate)
    with os_errors(path, "remove it"):
        path.unlink()
    return found


def probe_file(
    folder: Path, path: Path, private: Path | None = None, write_rate: float | None = None
) -> Filesystem:
    with closing(File(path)) as file:
        size = min(file.size, _PROBE_SIZES[1])
        with os_errors(path, "open it"):
            opens = _times(lambda _: os.close(os.open(path, os.O_RDONLY)), range(_MAX_CALLS))
        with cache_of(path, Ranges.span(0, size)) as cache:
            cache.evict()
            block_times = _times(lambda at: file.read(at, PIECE), range(0, size, PIECE))
            time.sleep(min(_SECONDS, 8 * max(block_times)))  # For readahead to arrive.
            cache.evict()
            # No page is read twice, and none is read ahead.
            os.posix_fadvise(file.descriptor, 0, 0, os.POSIX_FADV_RANDOM)
            pages = range(0, size, mmap.PAGESIZE)
            reads = _times(
                lambda at: file.read(at, SMALL_READ),
                random.Random(0).sample(pages, min(len(pages), _MAX_CALLS)),
            )
    rate = min(size, len(block_times) * PIECE) / sum(block_times)
    latencies = statistics.median(opens), statistics.median(reads)
    return Filesystem(folder, private, *latencies, rate, write_rate, _readahead(path), cache.confirmed)


def nfs_reads(point: str, table: Path = Path("/proc/self/mountstats")) -> int | None:
    """Count the READ calls that this machine has sent for a mount. None unless it is NFS."""
    found = None
    for device in re.split(r"(?m)^device ", os.fsdecode(table.read_bytes())) if table.exists() else ():
        mounted = re.match(r".* mounted on (\S+) with fstype nfs4? ", device)
        if mounted and re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), mounted[1]) == point:
            found = sum(map(int, re.findall(r"(?m)^\s*READ(?:_PLUS)?: (\d+)", device)))
    return found


def _times(call: Callable[[int], object], arguments: Iterable[int]) -> list[float]:
    """Time a call with each argument, until the time limit is reached."""
    times: list[float] = []
    for argument in arguments:
        started = time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - started)
        if sum(times) > _SECONDS:
            break
    return times


def _readahead(path: Path) -> int | None:
    device = path.stat().st_dev
    name = f"{os.major(device)}:{os.minor(device)}"
    # A partition has the setting of its disk.
    settings = (
        Path(f"/sys/class/bdi/{name}/read_ahead_kb"),
        Path(f"/sys/dev/block/{name}/../bdi/read_ahead_kb"),
    )
    return next((int(each.read_text()) for each in settings if os.access(each, os.R_OK)), None)

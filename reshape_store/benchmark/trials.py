"""Time one reader on one filesystem, cold and warm, and scale the times to more rows."""

import functools
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from reshape_store.benchmark.caches import Cache, cache_of
from reshape_store.benchmark.filesystems import Filesystem, nfs_reads
from reshape_store.benchmark.readers import Job, Reader
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Ranges
from reshape_store.system.mounts import mount_of

Warmth = Literal["cold", "warm"]
WARMTHS: tuple[Warmth, ...] = ("cold", "warm")

# Limits on the single rows read at random in one round.
_MAX_ROWS = 80
_ROW_SECONDS = 0.8


class Run(NamedTuple):
    seconds: float
    cpu: float
    nfs_reads: int | None = None


@dataclass
class Times:
    # Opening and reading the first row, which is the part that does not grow with the rows.
    first: list[Run] = field(default_factory=list)
    whole: list[Run] = field(default_factory=list)
    rows: list[float] = field(default_factory=list)


class Estimate(NamedTuple):
    """The seconds that a full read takes, with one entry for each round."""

    cold: list[float]
    warm: list[float]

    @property
    def waiting(self) -> list[float]:
        return [max(0, cold - statistics.median(self.warm)) for cold in self.cold]


@dataclass
class Trial:
    reader: Reader
    path: Path
    filesystem: Filesystem
    count: int
    # The parts of a source that these rows lie in. None for a store, which holds only these rows.
    extents: Ranges | None
    times: dict[Warmth, Times] = field(default_factory=lambda: {each: Times() for each in WARMTHS})
    evicted: bool | None = True

    def run_round(self, number: int) -> None:
        first, whole = self.reader.first(self.path, 1), self.reader.first(self.path, self.count)
        cold, warm, point = self.times["cold"], self.times["warm"], mount_of(self.path).point

        def counted() -> Run:
            before = nfs_reads(point)
            run = self._timed(whole)
            cache.settle()
            after = nfs_reads(point)
            return run if before is None or after is None else run._replace(nfs_reads=after - before)

        with cache_of(self.path, self.extents, self.filesystem.settling) as cache:
            cache.evict()
            cold.first.append(self._timed(first))
            warm.first.append(self._timed(first))
            cache.evict()
            cold.whole.append(counted())
            warm.whole.append(counted())
            with self.reader.row_jobs(self.path) as job:
                if job:
                    self._time_rows(job, cache, number)
        self.evicted = self.evicted and cache.confirmed

    def _time_rows(self, job: Callable[[int], Job], cache: Cache, number: int) -> None:
        """Time random rows. Each cold read follows an eviction, since readahead would cache other rows."""
        rows = random.Random(number).sample(range(self.count), min(self.count, _MAX_ROWS))
        self._timed(job(0))  # Opens the files that the reader opens on first use.
        for warmth in reversed(WARMTHS):
            deadline, done = time.monotonic() + _ROW_SECONDS, []
            for row in rows:
                ready = job(row)
                if warmth == "cold":
                    cache.evict()
                self.times[warmth].rows.append(self._timed(ready).seconds)
                done.append(row)
                if time.monotonic() > deadline:
                    break
            rows = done

    def _timed(self, job: Job) -> Run:
        cpu, started = time.process_time(), time.perf_counter()
        values = job.run()
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        if not job.is_right(values):
            raise Error(f"{self.path}: two reads of it gave different values, so no time is reported")
        return Run(seconds, cpu)

    def estimate(self, rows: int, within: int, clock: Literal["seconds", "cpu"] = "seconds") -> Estimate:
        """Extrapolate the times to `rows` rows, which lie in `within` bytes of the source.

        Scattered rows soon share their blocks, so the waiting grows no further than the bytes can.
        """
        cold, warm = ([getattr(run, clock) for run in self.times[each].whole] for each in WARMTHS)
        if rows == self.count:
            return Estimate(cold, warm)
        first_cold, first_warm = (
            statistics.median(getattr(run, clock) for run in self.times[each].first) for each in WARMTHS
        )
        factor = rows / self.count
        blocks = factor if self.extents is None else max(1, min(factor, within / self.extents.total))
        waited = functools.partial(scaled, first_cold - first_warm, factor=blocks, count=self.count)
        warmer = [scaled(first_warm, each, factor, self.count) for each in warm]
        return Estimate([more + waited(max(0, a - b)) for more, a, b in zip(warmer, cold, warm)], warmer)


def scaled(first: float, seconds: float, factor: float, count: int) -> float:
    """Extrapolate to `factor * count` rows from the times for one row (`first`) and for `count`."""
    growing = max(0, seconds - max(0, first)) * count / (count - 1) if count > 1 else seconds
    return seconds + growing * (factor - 1)

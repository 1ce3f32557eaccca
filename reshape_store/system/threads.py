"""Run jobs on shared pools of threads: all at once, or a few ahead of a consumer."""

import functools
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

# It loads a dozen modules, which opening a store and reading a row do not need.
if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

# The threads mostly wait for round trips, so their number does not follow the CPUs.
THREADS = 16
# Cached reads are quicker in sequence than on threads. With this many jobs, that is tried first.
_MIN_JOBS_TO_PROBE = 64
_CACHED_SECONDS = 50e-6

T = TypeVar("T")


@functools.cache
def _pool(threads: int, purpose: str) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads, f"reshape-store-{purpose}")


# A forked child inherits the pool but none of its threads.
os.register_at_fork(after_in_child=_pool.cache_clear)


def prefetch(jobs: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """Yield each job's result in order, while the next few jobs run on threads."""
    from concurrent.futures import wait

    waiting: deque[tuple[Callable[[], T], Future[T] | None]] = deque()

    def result() -> T:
        job, future = waiting.popleft()
        # Doing a job that has not started avoids a deadlock where the caller is itself one of the threads.
        return job() if future is None or future.cancel() else future.result()

    depth = threads + 1 if threads else 0
    try:
        for job in jobs:
            waiting.append((job, _pool(threads, "decode").submit(job) if waiting else None))
            if len(waiting) > depth:
                yield result()
        while waiting:
            yield result()
    finally:
        wait([future for _, future in waiting if future and not future.cancel()])


def parallel_for(work: Callable[[T], object], jobs: Iterable[T]) -> None:
    """Call `work` on every job, on a shared pool of threads. The first error is raised."""
    listed = list(jobs)
    remaining, started = iter(listed), time.perf_counter()
    if len(listed) >= _MIN_JOBS_TO_PROBE:
        for done, job in enumerate(remaining, 1):
            work(job)
            if time.perf_counter() - started > done * _CACHED_SECONDS:
                break
        else:
            return

    def drain() -> None:
        for job in remaining:
            work(job)

    helpers = [_pool(THREADS, "io").submit(drain) for _ in listed[1:THREADS]]
    try:
        drain()
    finally:
        listed.clear()  # After an error or Ctrl-C, the helpers find nothing more to do.
        for helper in helpers:
            if not helper.cancel():
                helper.result()

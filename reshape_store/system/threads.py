"""Work ahead of a consumer on a shared pool of threads."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "reshape-store-decode")


# A forked child inherits the pool but none of its threads.
os.register_at_fork(after_in_child=_pool.cache_clear)


def prefetch(jobs: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """Yield each job's result in order, while the next few jobs run on threads."""
    waiting: deque[tuple[Callable[[], T], Future[T] | None]] = deque()

    def result() -> T:
        job, future = waiting.popleft()
        # Doing a job that has not started avoids a deadlock where the caller is itself one of the threads.
        return job() if future is None or future.cancel() else future.result()

    depth = threads + 1 if threads else 0
    try:
        for job in jobs:
            waiting.append((job, _pool(threads).submit(job) if waiting else None))
            if len(waiting) > depth:
                yield result()
        while waiting:
            yield result()
    finally:
        wait([future for _, future in waiting if future and not future.cancel()])

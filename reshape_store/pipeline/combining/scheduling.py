"""Read many files in order, several at a time."""

import contextlib
import functools
import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain
from pathlib import Path
from typing import Any

from reshape_store.external.spill_sink import SpillSink
from reshape_store.pipeline.combining.parts import Part
from reshape_store.pipeline.combining.reading import GROUP_BYTES, FileReader, Outcome, SourceFile
from reshape_store.sources.session import Session
from reshape_store.system.limits import cpus, memory_limit
from reshape_store.system.threads import parallel_for, prefetch
from reshape_store.system.workers import Submit, worker_processes

_GROUP_FILES = 128
_MAX_WORKERS = 8
# What one worker may take, and the parts that wait for their turn.
_WORKER_MEMORY = 150_000_000

_log = logging.getLogger(__name__)


class Schedule:
    def __init__(self, reader: FileReader, memory: int | None = None, client: Any = None) -> None:
        """With `client`, the workers of that Dask cluster read the small files."""
        self.reader = reader
        self.scratch: Path | None = None
        self._memory = memory
        self._client = client

    def parts(
        self, files: Sequence[SourceFile], on_outcome: Callable[[Outcome], None]
    ) -> Generator[Part, None, None]:
        """Yield the files that can be read, in order. A part is valid until the next is asked for."""
        # Files are looked up while earlier ones are read, and so shortly before they are opened that the
        # client of a network filesystem still has the answers.
        starts = range(0, len(files), _GROUP_FILES)
        lookups = prefetch((functools.partial(_groups, files[at : at + _GROUP_FILES]) for at in starts), 1)
        first: list[list[SourceFile]] = next(lookups, [])
        expected = max(len(starts), sum(len(group) > 1 for group in first))
        waiting: deque[tuple[list[SourceFile], Future[Outcome] | None]] = deque()
        with self._workers(expected) as (submit, count):
            for group in chain(first, chain.from_iterable(lookups)):
                is_small = group[0].size <= GROUP_BYTES
                waiting.append(
                    (group, submit(self.reader.read_group, group) if submit and is_small else None)
                )
                while len(waiting) > (count + 1 if count else 0):
                    yield from self._finished(*waiting.popleft(), on_outcome)
            while waiting:
                yield from self._finished(*waiting.popleft(), on_outcome)

    def _finished(
        self, group: list[SourceFile], future: "Future[Outcome] | None", on_outcome: Callable[[Outcome], None]
    ) -> Iterator[Part]:
        if group[0].size > GROUP_BYTES:
            yield from self.alone(group[0], on_outcome)
            return
        outcome = future.result() if future else self.reader.read_group(group)
        on_outcome(outcome)
        yield outcome.part
        for file in outcome.deferred:
            yield from self.alone(file, on_outcome)

    def alone(self, file: SourceFile, on_outcome: Callable[[Outcome], None]) -> Iterator[Part]:
        """Yield a file of any size, if it can be read. Its values wait in temporary files."""
        with Session(self.reader.budget, self.scratch) as session:
            outcome = Outcome(Part([], {}, self.reader.concat))
            outcome.part = (
                self.reader.read(file, SpillSink(session), outcome, None, self.scratch) or outcome.part
            )
            on_outcome(outcome)
            yield outcome.part

    @contextlib.contextmanager
    def _workers(self, groups: int) -> Iterator[tuple[Submit | None, int]]:
        if self._client is not None:
            threads = sum(self._client.nthreads().values())
            yield lambda function, files: self._client.submit(function, files, pure=False), min(threads, 32)
            return
        count = min(cpus(), _MAX_WORKERS, groups // 2, (self._memory or memory_limit()) // _WORKER_MEMORY - 1)
        if count < 2:
            yield None, 0
            return
        _log.info("reading the files in %d processes", count)
        with worker_processes(count) as submit:
            yield submit, count


def _groups(files: Sequence[SourceFile]) -> list[list[SourceFile]]:
    """Look the files up, and cut them into runs that fit in memory together. A large file is alone."""
    examined = list(files)
    parallel_for(lambda at: examined.__setitem__(at, files[at].examined()), range(len(files)))
    groups: list[list[SourceFile]] = []
    size = 0
    for file in examined:
        size += file.size
        if not groups or size > GROUP_BYTES:
            groups.append([])
            size = file.size
        groups[-1].append(file)
    return groups

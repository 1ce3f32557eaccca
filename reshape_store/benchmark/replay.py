"""Read a JLD2 file as JLD2.jl does: each object's header, then its data, through a mapping.

Decoding in Python would add time that is not the file's fault. So the byte ranges are found beforehand,
by tracing our own decoder, and only the accesses are timed.
"""

import functools
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from reshape_store.benchmark.copies import joined
from reshape_store.benchmark.readers import Job, column_check
from reshape_store.benchmark.sample import Sample
from reshape_store.benchmark.tracing import HEADER_BYTES, Trace
from reshape_store.benchmark.variables import without_census
from reshape_store.build.buffers import DiscardingSink, MemorySink
from reshape_store.build.builders import Building, build
from reshape_store.errors import Error, os_errors
from reshape_store.io.files import File
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.base import Entry
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget

# The start offsets and the stop offsets of a series of accesses.
_Accesses = tuple[list[int], list[int]]


class Replay:
    name = "a replay of JLD2.jl's accesses"

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._plans = functools.lru_cache(2)(self._plan)
        self._row_plans: dict[int, tuple[_Accesses, bytes]] = {}

    def touches(self, count: int) -> Ranges:
        return self._plans(count)[0]

    def first(self, path: Path, count: int) -> Job:
        _, accesses, is_right = self._plans(count)

        def run() -> list[bytes]:
            with _mapped(path) as mapping:
                return _replayed(mapping, accesses)

        return Job(run, is_right)

    @contextmanager
    def row_jobs(self, path: Path) -> Iterator[Callable[[int], Job]]:
        def job(row: int) -> Job:
            if row not in self._row_plans:
                self._read(entry, row, row + 1)
                traced = _accesses(trace.take())
                self._row_plans[row] = (
                    traced,
                    b"".join(file.read(a, b - a) for a, b in zip(*traced)),
                )
            accesses, known = self._row_plans[row]
            return Job(lambda: _replayed(mapping, accesses), lambda read: b"".join(read) == known)

        with (
            self._traced() as (entry, trace),
            _mapped(path) as mapping,
            closing(File(self._sample.file)) as file,
        ):
            self._read(entry, 0, 1)  # Types are read once, not for each row.
            trace.take()
            yield job

    def _plan(self, count: int) -> tuple[Ranges, _Accesses, Callable[[list[bytes]], bool]]:
        with self._traced() as (entry, trace):
            opening = trace.take()
            self._read(entry, 0, count)
            ranges = joined([Ranges.span(0, HEADER_BYTES), opening, trace.take()])
        accesses, known = _accesses(ranges), list[list[bytes]]()

        def is_right(read: list[bytes]) -> bool:
            if not known and self._decodes(ranges, read, count):
                known.append(read)
            return read in known

        return ranges, accesses, is_right

    def _decodes(self, ranges: Ranges, read: list[bytes], count: int) -> bool:
        """Whether a file of only these bytes gives the sample's values."""
        with open(os.memfd_create("replayed"), "wb") as image:  # noqa: PTH123
            image.truncate(self._sample.size)
            with mmap.mmap(image.fileno(), 0) as mapping:
                for start, data in zip(ranges.starts.tolist(), read):
                    mapping[start : start + len(data)] = data
            try:
                values = self._sample.variable.read(
                    Path(f"/proc/self/fd/{image.fileno()}"), count, Building(MemorySink())
                )
            except Error:
                return False
        return column_check(self._sample, count)(values)

    @contextmanager
    def _traced(self) -> Iterator[tuple[Entry, Trace]]:
        trace, variable = Trace(), self._sample.variable
        with without_census(Session(Budget(threads=0))) as session, variable.naming_errors(self._sample.file):
            yield variable.find(trace.open(self._sample.file, session)), trace

    def _read(self, entry: Entry, start: int, stop: int) -> None:
        build(self._sample.variable.rows(entry, start, stop), Building(DiscardingSink()))


def _accesses(ranges: Ranges) -> _Accesses:
    return ranges.starts.tolist(), ranges.stops.tolist()


def _replayed(mapping: mmap.mmap, accesses: _Accesses) -> list[bytes]:
    return [mapping[start:stop] for start, stop in zip(*accesses)]


def _mapped(path: Path) -> mmap.mmap:
    with closing(File(path)) as file, os_errors(path, "map it"):
        return mmap.mmap(file.descriptor, 0, access=mmap.ACCESS_READ)

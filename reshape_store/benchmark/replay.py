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

import numpy as np

from reshape_store.benchmark.copies import joined
from reshape_store.benchmark.readers import Job, column_check
from reshape_store.benchmark.sample import Sample
from reshape_store.build.buffers import DiscardingSink, MemorySink
from reshape_store.build.builders import Building, build
from reshape_store.errors import Error, os_errors
from reshape_store.io.files import File
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.sources.base import Entry
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget

# Addresses count from the superblock, which ends within the first kilobyte.
_BASE = 512
_START = Ranges.span(0, 1024)

# The start offsets and the stop offsets of a series of accesses.
_Accesses = tuple[list[int], list[int]]


class _Trace:
    """Takes notes for a Reading."""

    def __init__(self) -> None:
        self._ranges: list[Ranges] = []
        self._objects: list[tuple[Indices, Indices]] = []

    def on_bytes(self, ranges: Ranges) -> None:
        self._ranges.append(ranges)

    def on_objects(self, addresses: Indices, ancestors: Indices) -> None:
        self._objects.append((addresses, ancestors))

    def take(self) -> Ranges:
        """Return the accesses since the last call, row by row, and in file order within a row."""
        ranges, objects = joined([Ranges.span(0, 0), *self._ranges]), self._objects
        self._ranges, self._objects = [], []
        # A header's first bytes are looked at before the whole of it.
        ranges = ranges[ranges.lengths > 0]
        ranges = ranges[np.lexsort((-ranges.lengths, ranges.starts))]
        ranges = ranges[np.diff(ranges.starts, prepend=-1) != 0]
        return ranges[np.argsort(_rows_of(ranges.starts, objects), kind="stable")] if objects else ranges


def _rows_of(starts: Indices, objects: list[tuple[Indices, Indices]]) -> Indices:
    """For each access, the first row that leads to the object before it; -1 if there is none."""
    top = min(ancestors.shape[1] for _, ancestors in objects)
    rows, firsts = np.unique(
        np.concatenate([own for own, ancestors in objects if ancestors.shape[1] == top]), return_index=True
    )
    owners = np.concatenate([own if above.shape[1] == top else above[:, top] for own, above in objects])
    ranks = firsts[np.minimum(np.searchsorted(rows, owners), len(rows) - 1)]
    addresses, which = np.unique(np.concatenate([own for own, _ in objects]), return_index=True)
    found: Indices = np.append(ranks[which], -1)[np.searchsorted(addresses + _BASE, starts, "right") - 1]
    return found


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
            ranges = joined([_START, opening, trace.take()])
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
    def _traced(self) -> Iterator[tuple[Entry, _Trace]]:
        trace = _Trace()
        session = Session(Budget(threads=0), on_bytes=trace.on_bytes, on_objects=trace.on_objects)
        with self._sample.variable.opened(self._sample.file, session) as entry:
            yield entry, trace

    def _read(self, entry: Entry, start: int, stop: int) -> None:
        build(self._sample.variable.rows(entry, start, stop), Building(DiscardingSink()))


def _accesses(ranges: Ranges) -> _Accesses:
    return ranges.starts.tolist(), ranges.stops.tolist()


def _replayed(mapping: mmap.mmap, accesses: _Accesses) -> list[bytes]:
    return [mapping[start:stop] for start, stop in zip(*accesses)]


def _mapped(path: Path) -> mmap.mmap:
    with closing(File(path)) as file, os_errors(path, "map it"):
        return mmap.mmap(file.descriptor, 0, access=mmap.ACCESS_READ)

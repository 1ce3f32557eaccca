"""The interface of a reader to be timed, the readers for `rs.load` and a store, and checks of results."""

import functools
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from reshape_store.benchmark.sample import Sample
from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Building
from reshape_store.columns.arrays import as_bytes
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Record, Table
from reshape_store.columns.summary import descendants
from reshape_store.pipeline.load import load_store
from reshape_store.pipeline.options import Options
from reshape_store.store.manifest import read_manifest
from reshape_store.store.reader import open_store

STORED = "rows"


class Job(NamedTuple):
    """A read to time. `run` returns the values in memory, and `is_right` checks them, untimed."""

    run: Callable[[], Any]
    is_right: Callable[[Any], bool]


class Reader(Protocol):
    def first(self, path: Path, count: int) -> Job:
        """Return a job that opens the data and reads its first `count` rows."""

    def row_jobs(self, path: Path) -> AbstractContextManager[Callable[[int], Job] | None]:
        """Open the data, and yield a function from a row number to its job, or None if unsupported."""


class Loader:
    def __init__(self, sample: Sample) -> None:
        self._variable = sample.variable
        self._checks = functools.cache(functools.partial(column_check, sample))

    def first(self, path: Path, count: int) -> Job:
        return Job(lambda: self._variable.read(path, count, Building(MemorySink())), self._checks(count))

    def row_jobs(self, path: Path) -> AbstractContextManager[None]:
        return nullcontext()


class StoreReader:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample

    def first(self, path: Path, count: int) -> Job:
        def load() -> Any:
            return load_store(read_manifest(path), Options())[STORED]

        def index() -> list[Any]:
            rows = open_store(read_manifest(path))[STORED]
            return [_touched(rows[row]) for row in range(count)]

        if count == len(self._sample.values):
            return Job(load, column_check(self._sample, count))
        return Job(index, lambda read: matches_sample(read, self._sample))

    @contextmanager
    def row_jobs(self, path: Path) -> Iterator[Callable[[int], Job]]:
        rows, values = open_store(read_manifest(path))[STORED], self._sample.values
        yield lambda row: Job(
            lambda: _touched(rows[row]), lambda read: fingerprint(read) == fingerprint(values[row])
        )


def _touched(value: Any) -> Any:
    """Force a row to be read: one that is itself a column would otherwise stay lazy."""
    match value:
        case Record():
            return {name: _touched(field) for name, field in value.fields.items()}
        case tuple():
            return tuple(map(_touched, value))
        case Node():
            _arrays(value)
    return value


def column_check(sample: Sample, count: int) -> Callable[[Column], bool]:
    """Return a function that checks whether a column equals the sample's first `count` rows."""
    # A part of the sample may get another layout than the whole, so it is read again.
    is_all = count == len(sample.values)
    known = _arrays(
        sample.values if is_all else sample.variable.read(sample.file, count, Building(MemorySink()))
    )
    return lambda read: _arrays(read) == known


def matches_sample(read: NDArray[Any] | list[Any], sample: Sample) -> bool:
    """Whether these are the sample's first rows, in whatever containers."""
    values = sample.values
    if isinstance(read, np.ndarray):
        return fingerprint(read) == fingerprint(values.slice_rows(0, len(read)))
    return all(fingerprint(row) == fingerprint(known) for row, known in zip(read, values))


def _arrays(node: Node) -> list[tuple[Any, ...]]:
    arrays = (np.asarray(part) for part in descendants(node) if not isinstance(part, Node))
    return [(array.dtype, array.shape, zlib.crc32(as_bytes(array).data)) for array in arrays]


def fingerprint(value: Any, crc: int = 1) -> int:
    """Checksum all numbers and text in a value, in whatever containers a reader puts them."""
    parts: Any
    match value:
        case None:
            return crc
        case str():
            return fingerprint(value.encode(errors="surrogateescape"), crc)
        case bytes():
            return zlib.crc32(value, crc)
        case np.ndarray() | np.generic() if value.dtype.names:
            records: Any = value
            parts = [records[name] for name in sorted(value.dtype.names)]
        case np.ndarray() if value.dtype.kind in "OSU":
            parts = value.flat
        case np.ndarray() | np.generic():
            return zlib.crc32(as_bytes(np.asarray(value, value.dtype.newbyteorder("<"))).data, crc)
        case Dense():
            parts = [value.block]
        case Ragged():
            parts = [value.items]
        case Table():
            parts = [value.fields]
        case Mapping():
            parts = [value[key] for key in sorted(value, key=str)]
        case Column() | list() | tuple():
            parts = value
        case _:
            parts = [repr(value)]
    for part in parts:
        crc = fingerprint(part, crc)
    return crc

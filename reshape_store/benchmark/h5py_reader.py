"""Read an HDF5 file as a user of h5py does: one object after another."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from reshape_store.benchmark.readers import Job, fingerprint, matches_sample
from reshape_store.benchmark.sample import Sample, WatchedFile
from reshape_store.errors import Error
from reshape_store.io.files import Seekable
from reshape_store.kernels.ranges import Ranges


class H5pyReader:
    name = "h5py"

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._variable = sample.variable
        self._names = list(itertools.islice((self._variable.members or {}).values(), len(sample.values)))

    def touches(self, count: int) -> Ranges:
        path = self._sample.file
        with closing(WatchedFile(path)) as watched, self._opened(path, Seekable(watched)) as file:
            self._first(file, count)
        return watched.ranges_read

    def first(self, path: Path, count: int) -> Job:
        def run() -> Any:
            with self._opened(path) as file:
                return self._first(file, count)

        return Job(run, lambda read: len(read) == count and matches_sample(read, self._sample))

    @contextmanager
    def row_jobs(self, path: Path) -> Iterator[Callable[[int], Job]]:
        def job(row: int) -> Job:
            # An open dataset keeps what it last read, where no eviction reaches.
            current.clear()
            current.append(file[self._variable.path])
            if self._names:
                key: Any = self._names[row]
            else:
                key = np.unravel_index(row, current[0].shape) if self._is_flattened(current[0]) else row
            known = fingerprint(self._sample.values[row])
            return Job(lambda: _value(file, current[0][key]), lambda read: fingerprint(read) == known)

        current: list[Any] = []
        with self._opened(path) as file:
            yield job

    def _first(self, file: Any, count: int) -> Any:
        found = file[self._variable.path]
        if self._names:
            return [_value(file, found[name]) for name in self._names[:count]]
        if not isinstance(found, h5py.Dataset):
            raise TypeError("its rows are spread over a group")
        if self._is_flattened(found):
            rows = found[: -(-count // math.prod(found.shape[1:]))].reshape(-1)[:count]
        else:
            rows = found[:count]
        return [_value(file, row) for row in rows] if rows.dtype.hasobject else rows

    def _is_flattened(self, dataset: Any) -> bool:
        return len(dataset) != self._variable.length

    @contextmanager
    def _opened(self, path: Path, through: Seekable | None = None) -> Iterator[Any]:
        try:
            with h5py.File(through or path, "r", locking=False) as file:
                yield file
        except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise Error(f"h5py cannot read {self._variable.path}: {error}", file=path) from error


def _value(file: Any, item: Any) -> Any:
    """Read an item, following every reference in it."""
    match item:
        case h5py.Reference():
            return _value(file, file[item]) if item else None
        case h5py.Dataset():
            values = item[()]
            # In place of an empty array, MATLAB stores its shape.
            is_empty = getattr(values, "dtype", None) == np.uint64 and "MATLAB_empty" in item.attrs
            return None if is_empty else _value(file, values)
        case h5py.Group():
            return {name: _value(file, member) for name, member in item.items()}
        case np.ndarray() | np.void() if item.dtype.hasobject:
            if item.dtype.names:
                return {name: _value(file, item[name]) for name in item.dtype.names}
            return [_value(file, each) for each in item.flat]
    return item

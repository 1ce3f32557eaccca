"""One temporary file for all of a new store's small arrays, since many of them may end up in one block."""

import contextlib
import os
import threading
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import LazyArray, Reader, pick
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Ranges


class Spool:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()

    def add(self, data: bytearray, dtype: np.dtype[Any]) -> LazyArray:
        """Write an array's bytes. The result can be read until the spool is closed."""
        with self._lock:
            self._file = self._file or self._path.open("w+b")
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
        return LazyArray(_Spooled(self, offset, dtype), (len(data) // dtype.itemsize,), dtype)

    def read(self, offset: int, count: int) -> bytes:
        assert self._file
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(count)
        if len(data) < count:
            raise Error("this temporary file was cut short", file=self._path)
        return data

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # What is still unwritten is no longer needed.
                self._file.close()


class _Spooled(Reader):
    def __init__(self, spool: Spool, offset: int, dtype: np.dtype[Any]) -> None:
        self._spool = spool
        self._offset = offset
        self._dtype = dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        size = self._dtype.itemsize
        return np.frombuffer(
            self._spool.read(self._offset + start * size, (stop - start) * size), self._dtype
        )

    def gather(self, ranges: Ranges) -> NDArray[Any]:
        first = int(ranges.starts.min())
        return pick(self.read(first, int(ranges.stops.max())), Ranges(ranges.starts - first, ranges.lengths))

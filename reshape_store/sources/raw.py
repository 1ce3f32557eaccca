"""Files of numbers with no header."""

import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store import display
from reshape_store.columns.arrays import as_bytes
from reshape_store.columns.dense import Dense
from reshape_store.columns.streams import Stream
from reshape_store.errors import Error
from reshape_store.fs.files import File, pieces
from reshape_store.sources.batching import ahead
from reshape_store.sources.reading import Reading
from reshape_store.sources.source import Members
from reshape_store.sources.stated import Stated

_HEADERS = (b"\x93NUMPY", b"PK\x03\x04", b"\x89HDF\r\n", b"HDF5-based Julia", b"Julia data file", b"MATLAB ")
_TEXT = re.compile(rb"(\xef\xbb\xbf)?(?=.*[0-9][\r\n])[\t\n\r -~]{12,}", re.DOTALL)


class Numbers:
    """A file as rows of `width` numbers."""

    def __init__(self, file: File, dtype: str, width: int, row_name: str) -> None:
        self.file = file
        self._written = np.dtype(dtype)
        self.dtype = self._written.newbyteorder("=")
        self._check_start(file.read(0, 1024))
        row_bytes = width * self.dtype.itemsize
        self.rows, remainder = divmod(file.size, row_bytes)
        if remainder:
            raise Error(
                f"{file.path}: its {file.size:,} bytes are {display.counted(self.rows, row_name)} of "
                f"{row_bytes:,} bytes, with a remainder of {display.counted(remainder, 'byte')}; "
                "it is cut short, has a header, or is not what the options say"
            )

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """By the numbers' flat places."""
        numbers = np.empty(stop - start, self._written)
        self.file.read_all(pieces(start * self.dtype.itemsize, as_bytes(numbers).data))
        return numbers.astype(self.dtype, copy=False)

    def _check_start(self, start: bytes) -> None:
        """Any bytes read as some numbers, so the usual mistakes would otherwise pass in silence."""
        path = self.file.path
        if start.startswith(_HEADERS):
            raise Error(f"{path}: it has a header that says what it holds; leave out --from and its options")
        if start.startswith(b"\x1f\x8b\x08") and path.suffix.lower() == ".gz":
            raise Error(f"{path}: it is gzipped, and binary numbers are read by position; unpack it first")
        if self.dtype.itemsize >= 4 and _TEXT.fullmatch(start):
            raise Error(f"{path}: it is text, not binary {self.dtype}: it starts with {start[:16]!r}")


class RawSource:
    format = "raw"

    def __init__(self, file: File, stated: Stated, reading: Reading) -> None:
        self._reading = reading
        self._columns = stated.columns
        self._numbers = Numbers(file, stated.dtype, stated.columns or 1, "row" if stated.columns else "value")

    def root(self) -> Members:
        return Members("group", ["data"], lambda _: self._data())

    def _data(self) -> Stream:
        numbers, step = self._numbers, max(1, self._reading.batch // self._numbers.dtype.itemsize)

        def read(start: int, stop: int) -> "map[Dense]":
            starts = range(start, max(stop, start + 1), step)
            jobs = (partial(numbers.read, at, min(at + step, stop)) for at in starts)
            return map(Dense, ahead(jobs, self._reading.threads))

        # The stream is flat, so that a row need not fit in memory.
        shape = (numbers.rows, self._columns) if self._columns else None
        return Stream(numbers.rows * (self._columns or 1), read, source_shape=shape)

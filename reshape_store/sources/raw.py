"""Files of numbers with no header."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store import display
from reshape_store.columns.arrays import as_bytes
from reshape_store.columns.dense import Dense
from reshape_store.columns.streams import Stream
from reshape_store.errors import Error
from reshape_store.io.files import File, pieces
from reshape_store.sources.base import Group
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.h5.signature import find_superblock
from reshape_store.sources.jld2.source import NEVER_CLOSED, is_unclosed
from reshape_store.sources.session import Session
from reshape_store.sources.signatures import NUMPY_SIGNATURES, is_gzip, is_text
from reshape_store.spelling import option
from reshape_store.system.threads import prefetch

_HEADERS = (*NUMPY_SIGNATURES, b"HDF5-based Julia", b"Julia data file", b"MATLAB ")
# Classic netCDF, and HDF4, which is not read but gets advice once the format options are left out.
_OLD_HEADERS = (b"CDF\1", b"CDF\2", b"CDF\5", b"\x0e\x03\x13\x01")


class Numbers:
    """A file as rows of `width` numbers."""

    def __init__(self, file: File, dtype: str, width: int, row_name: str) -> None:
        self.file = file
        self._written = np.dtype(dtype)
        self.dtype = self._written.newbyteorder("=")
        # Text may be wanted as bytes, as for a language model, but never as edges.
        self._check_start(file.read(0, 1024), may_be_text=self.dtype.itemsize == 1 and row_name != "edge")
        row_bytes = width * self.dtype.itemsize
        self.rows, remainder = divmod(file.size, row_bytes)
        if remainder:
            raise Error(
                f"its {file.size:,} bytes are {display.counted(self.rows, row_name)} of "
                f"{row_bytes:,} bytes, with a remainder of {display.counted(remainder, 'byte')}",
                file=file.path,
                hint="it is cut short, has a header, or is not what the options say",
            )

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Read the numbers from start to stop, counting along the rows."""
        numbers = np.empty(stop - start, self._written)
        self.file.read_all(pieces(start * self.dtype.itemsize, as_bytes(numbers).data))
        return numbers.astype(self.dtype, copy=False)

    def _check_start(self, start: bytes, may_be_text: bool) -> None:
        """Refuse a file that is plainly something else, since any bytes can be read as numbers."""
        file, path = self.file, self.file.path
        if start.startswith(_HEADERS + _OLD_HEADERS) or find_superblock(file, start) is not None:
            hint = f"leave out {option('format')} and its options"
            raise Error("it has a header that says what it holds", file=path, hint=hint)
        if is_unclosed(file, start):
            raise Error(NEVER_CLOSED, file=path)
        if is_gzip(file):
            raise Error(
                "it is gzipped, and binary numbers are read by position", file=path, hint="unpack it first"
            )
        if not may_be_text and is_text(file):
            raise Error(f"it is text, not binary {self.dtype}: it starts with {start[:16]!r}", file=path)


class RawSource:
    format = "raw"

    def __init__(self, file: File, format_options: FormatOptions, session: Session) -> None:
        self._session = session
        self._columns = format_options.columns
        self._numbers = Numbers(
            file,
            format_options.dtype,
            format_options.columns or 1,
            "row" if format_options.columns else "value",
        )

    def root(self) -> Group:
        return Group("group", ["data"], lambda _: self._data())

    def _data(self) -> Stream:
        numbers, step = self._numbers, max(1, self._session.budget.batch // self._numbers.dtype.itemsize)

        def read(start: int, stop: int) -> Iterator[Dense]:
            starts = range(start, max(stop, start + 1), step)
            jobs = (partial(numbers.read, at, min(at + step, stop)) for at in starts)
            return map(Dense, prefetch(jobs, self._session.budget.threads))

        # The stream is flat, so that a row need not fit in memory.
        shape = (numbers.rows, self._columns) if self._columns else None
        return Stream(numbers.rows * (self._columns or 1), read, source_shape=shape)

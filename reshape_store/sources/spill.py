"""Arrays set aside on scratch, to be read back by position."""

import os
import tempfile
from typing import Any, BinaryIO

from numpy.typing import NDArray

from reshape_store.columns.arrays import as_bytes
from reshape_store.errors import os_errors
from reshape_store.sources.reading import Reading


class Spill:
    """One thread appends, and any may read what has been appended. The first `kept` bytes need no file."""

    def __init__(self, reading: Reading, kept: int = 0) -> None:
        self._reading = reading
        self._kept = kept
        self._memory = bytearray()
        self._file: BinaryIO | None = None
        self._size = 0

    def append(self, array: NDArray[Any]) -> int:
        """Returns the offset of its first byte."""
        offset, data = self._size, as_bytes(array).data
        self._size += len(data)
        room = max(0, self._kept - offset)
        if room:
            self._memory += data[:room]
        if len(data) > room:
            with os_errors(self._reading.scratch or tempfile.gettempdir(), "write a temporary file there"):
                self._file = self._file or self._reading.spill_file()
                self._file.write(data[room:])
                self._file.flush()
        return offset

    def read_into(self, offset: int, array: NDArray[Any]) -> None:
        target = array.data.cast("B")
        if offset < self._kept:
            held = self._memory[offset : offset + len(target)]
            target[: len(held)] = held
            offset, target = offset + len(held), target[len(held) :]
        while target:
            assert self._file
            count = os.preadv(self._file.fileno(), [target], offset - self._kept)
            assert count, "a read past what was appended"
            offset, target = offset + count, target[count:]

"""Arrays set aside on scratch, to be read back by position."""

import os
import tempfile
import threading
import weakref
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import as_bytes
from reshape_store.errors import os_errors
from reshape_store.sources.session import Session


def working_room(session: Session) -> int:
    """A reading that only samples holds nothing, but turning an array needs some room."""
    return session.budget.held or 16 << 20


class Spill:
    """Any thread may read and write; only one may append. The first `kept` bytes appended need no file."""

    def __init__(self, session: Session, kept: int = 0) -> None:
        self._session = session
        self._where = session.scratch or tempfile.gettempdir()
        self._kept = kept
        self._memory = bytearray()
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()
        self._size = 0

    def append(self, values: NDArray[Any]) -> int:
        """Returns the offset of its first byte."""
        offset, data = self._size, as_bytes(values)
        self._size += len(data)
        room = max(0, self._kept - offset)
        if room:
            self._memory += data[:room].data
        self.write(offset + room, data[room:])
        return offset

    def write(self, offset: int, values: NDArray[Any]) -> None:
        data = as_bytes(values).data
        with os_errors(self._where, "write a temporary file there"):
            while data:
                count = os.pwrite(self._descriptor(), data, offset - self._kept)
                offset, data = offset + count, data[count:]

    def read(self, offset: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        values = np.empty(count, dtype)
        self.read_into(offset, values)
        return values

    def read_into(self, offset: int, values: NDArray[Any]) -> None:
        assert values.flags.c_contiguous  # Else a copy would be filled.
        room = as_bytes(values).data
        held = self._memory[offset : offset + len(room)]
        room[: len(held)] = held
        offset, room = offset + len(held), room[len(held) :]
        with os_errors(self._where, "read a temporary file there"):
            while room:
                if not (count := os.preadv(self._descriptor(), [room], offset - self._kept)):
                    raise OSError("it is cut short")
                offset, room = offset + count, room[count:]

    def _descriptor(self) -> int:
        with self._lock:
            if self._file is None:
                self._file = self._session.spill_file()
                weakref.finalize(self, self._file.close)
        return self._file.fileno()

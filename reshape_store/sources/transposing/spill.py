"""A nameless file on scratch that holds arrays between two passes."""

import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import as_bytes
from reshape_store.errors import os_errors
from reshape_store.sources.reading import Reading


def working_room(reading: Reading) -> int:
    """A reading that only samples holds nothing, but turning an array needs some room."""
    return reading.held or 16 << 20


class Spill:
    def __init__(self, reading: Reading) -> None:
        self._where = reading.scratch or "the folder for temporary files"
        with os_errors(self._where, "make a scratch file"):
            self._file = reading.spill_file()
        weakref.finalize(self, self._file.close)

    def write(self, offset: int, values: NDArray[Any]) -> None:
        data = as_bytes(values).data
        with os_errors(self._where, "write a scratch file"):
            while data:
                count = os.pwrite(self._file.fileno(), data, offset)
                offset, data = offset + count, data[count:]

    def read(self, offset: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        values = np.empty(count, dtype)
        self.read_into(offset, values)
        return values

    def read_into(self, offset: int, values: NDArray[Any]) -> None:
        room = as_bytes(values).data
        with os_errors(self._where, "read a scratch file"):
            while room:
                if not (done := os.preadv(self._file.fileno(), [room], offset)):
                    raise OSError("it is cut short")
                offset, room = offset + done, room[done:]

"""Write arrays to a temporary file, and read them back by their offsets."""

import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import as_bytes
from reshape_store.errors import os_errors
from reshape_store.system.budget import Budget


class Workspace(Protocol):
    """The memory and the spill files that an external algorithm may use. A source's `Session` is one."""

    budget: Budget
    scratch: Path | None

    def spill_file(self) -> BinaryIO: ...

    def require(self, count: int, what: str) -> None: ...

    def spend(self, count: int) -> None: ...


class Spill:
    """Any thread may read and write, but only one may append."""

    def __init__(self, workspace: Workspace, buffered: int = 0) -> None:
        """The first `buffered` bytes that are appended stay in memory, so a small spill needs no file."""
        self._workspace = workspace
        self._folder = workspace.scratch or tempfile.gettempdir()
        self._buffered = buffered
        self._memory = bytearray()
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()
        self._size = 0

    def append(self, values: NDArray[Any]) -> int:
        """Write after all that has been appended, and return the offset of the first byte."""
        offset, data = self._size, as_bytes(values)
        self._size += len(data)
        free = max(0, self._buffered - offset)
        if free:
            self._memory += data[:free].data
        self.write(offset + free, data[free:])
        return offset

    def write(self, offset: int, values: NDArray[Any]) -> None:
        data = as_bytes(values).data
        with os_errors(self._folder, "write a temporary file there"):
            while data:
                count = os.pwrite(self._descriptor(), data, offset - self._buffered)
                offset, data = offset + count, data[count:]

    def read(self, offset: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        values = np.empty(count, dtype)
        self.read_into(offset, values)
        return values

    def read_into(self, offset: int, values: NDArray[Any]) -> None:
        assert values.flags.c_contiguous  # Otherwise `as_bytes` would give a copy to fill.
        target = as_bytes(values).data
        buffered = self._memory[offset : offset + len(target)]
        target[: len(buffered)] = buffered
        offset, target = offset + len(buffered), target[len(buffered) :]
        with os_errors(self._folder, "read a temporary file there"):
            while target:
                if not (count := os.preadv(self._descriptor(), [target], offset - self._buffered)):
                    raise OSError("it is cut short")
                offset, target = offset + count, target[count:]

    def _descriptor(self) -> int:
        with self._lock:
            if self._file is None:
                self._file = self._workspace.spill_file()
                weakref.finalize(self, self._file.close)
        return self._file.fileno()

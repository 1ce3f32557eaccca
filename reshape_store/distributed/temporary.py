"""Flat arrays in temporary files, which any process on the filesystem can read."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Buffer, Guess, Sink
from reshape_store.build.states import State
from reshape_store.columns.arrays import Array, LazyArray, Reader, as_bytes, rows_of
from reshape_store.errors import Error
from reshape_store.io.files import File, pieces
from reshape_store.io.publish import sync
from reshape_store.kernels.ranges import Bytes, Ranges

# An array this small is sent in its builder's state, since a file would cost more.
_TINY = 1 << 10
_MAX_PENDING = 1 << 20


def unique_name() -> str:
    """A random file name. Two attempts at one task thus never share a file."""
    return os.urandom(12).hex()


class _TemporaryFile(Reader):
    def __init__(self, path: Path, size: int, dtype: np.dtype[Any]) -> None:
        self.path = path
        self.size = size
        self._dtype = dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        file, values = File(self.path), np.empty(stop - start, self._dtype)
        try:
            if file.size != self.size:
                raise Error(f"it has {file.size:,} of the {self.size:,} bytes written to it", file=self.path)
            file.read_all(pieces(start * self._dtype.itemsize, as_bytes(values).data))
        finally:
            file.close()
        return values


class Concatenated(Reader):
    """Flat arrays end to end."""

    def __init__(self, arrays: list[Array], guess: Guess) -> None:
        self.guess = guess
        self._arrays = arrays
        lengths = np.array([len(array) for array in arrays], np.int64)
        self._whole = Ranges(np.zeros_like(lengths), lengths)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        if start == stop:
            return np.empty(0, self._arrays[0].dtype)
        which, own = self._whole.cut(start, stop)
        parts = list(map(rows_of, self._arrays[which], own.starts.tolist(), own.stops.tolist()))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


class TemporaryBuffer(Buffer):
    """Writes appended values to a temporary file. For `extend` it only keeps a reference to the array."""

    def __init__(self, folder: Path, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> None:
        self.written = 0  # Bytes, including those still in memory.
        self._folder = folder
        self._dtype = dtype
        self._guess = guess
        self._arrays: list[Array] = []
        self._pending = bytearray()
        self._path: Path | None = None
        self._size = 0

    def append(self, values: NDArray[Any]) -> None:
        data = as_bytes(values)
        self.written += len(data)
        if len(self._pending) + len(data) <= _MAX_PENDING:
            self._pending += data.data
        else:
            self._write(data)

    def extend(self, array: Array) -> None:
        self._seal()
        if len(array):
            self._arrays.append(array)

    def _seal(self) -> None:
        """Make what was appended readable elsewhere, even if this machine dies."""
        if self._path or len(self._pending) > _TINY:
            path = self._write(np.empty(0, np.uint8))
            sync(path)
            self._add_file(path, self._size)
        elif self._pending:
            self._arrays.append(np.frombuffer(self._pending, self._dtype))
        self._pending, self._path, self._size = bytearray(), None, 0

    def _add_file(self, path: Path, size: int) -> None:
        reader = _TemporaryFile(path, size, self._dtype)
        self._arrays.append(LazyArray(reader, (size // self._dtype.itemsize,), self._dtype))

    def state(self) -> State:
        self._seal()
        segments: list[Any] = []
        for array in self._arrays:
            file = array.reader if isinstance(array, LazyArray) else None
            segments.append(
                [file.path.name, file.size] if isinstance(file, _TemporaryFile) else np.asarray(array)
            )
        return {"segments": segments}

    def restore(self, state: State) -> None:
        for segment in state["segments"]:
            if isinstance(segment, list):
                self._add_file(self._folder / segment[0], segment[1])
            else:
                self._arrays.append(segment)

    def finish(self) -> Array:
        self._seal()
        if not self._arrays:
            return np.empty(0, self._dtype)
        return LazyArray(
            Concatenated(self._arrays, self._guess()), (sum(map(len, self._arrays)),), self._dtype
        )

    def _write(self, data: Bytes) -> Path:
        self._path = self._path or self._folder / unique_name()
        # It is not kept open, since a table may have more fields than a process may have files.
        with self._path.open("ab") as file:
            self._size += file.write(self._pending) + file.write(data.data)
        self._pending = bytearray()
        return self._path


class TemporarySink(Sink):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._buffers: list[TemporaryBuffer] = []

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        self._buffers.append(TemporaryBuffer(self._folder, dtype, guess))
        return self._buffers[-1]

    @property
    def written(self) -> int:
        return sum(buffer.written for buffer in self._buffers)

"""Flat arrays that lie in temporary files, which any process on the filesystem can read."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Buffer, Guess, Sink
from reshape_store.columns.arrays import Array, LazyArray, Reader, as_bytes, rows_of
from reshape_store.errors import Error
from reshape_store.io.files import File, pieces
from reshape_store.io.publish import sync
from reshape_store.kernels.ranges import Bytes, Ranges

# An array this small travels with the facts about it, where a file would cost more than it holds.
_TINY = 1 << 10
_HELD = 1 << 20


def unique_name() -> str:
    """Two tries at one task never share a file, so it does not matter how either ends."""
    return os.urandom(12).hex()


class _Piece(Reader):
    def __init__(self, path: Path, size: int, dtype: np.dtype[Any]) -> None:
        self._path = path
        self._size = size
        self._dtype = dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        file, values = File(self._path), np.empty(stop - start, self._dtype)
        try:
            if file.size != self._size:
                raise Error(f"{self._path}: it has {file.size:,} of the {self._size:,} bytes written to it")
            file.read_all(pieces(start * self._dtype.itemsize, as_bytes(values).data))
        finally:
            file.close()
        return values


class Joined(Reader):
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


class PieceBuffer:
    """Takes values, which it writes, and whole arrays, which it only refers to."""

    def __init__(self, folder: Path, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> None:
        self.written = 0  # Bytes, with those that are still held.
        self._folder = folder
        self._dtype = dtype
        self._guess = guess
        self._arrays: list[Array] = []
        self._held = bytearray()
        self._path: Path | None = None
        self._size = 0

    def append(self, values: NDArray[Any]) -> None:
        data = as_bytes(values)
        self.written += len(data)
        if len(self._held) + len(data) <= _HELD:
            self._held += data.data
        else:
            self._write(data)

    def extend(self, array: Array) -> None:
        self.seal()
        if len(array):
            self._arrays.append(array)

    def seal(self) -> None:
        """Make what was appended readable elsewhere, even if this machine dies."""
        if self._path or len(self._held) > _TINY:
            path = self._write(np.empty(0, np.uint8))
            sync(path)
            reader = _Piece(path, self._size, self._dtype)
            self._arrays.append(LazyArray(reader, (self._size // self._dtype.itemsize,), self._dtype))
        elif self._held:
            self._arrays.append(np.frombuffer(self._held, self._dtype))
        self._held, self._path, self._size = bytearray(), None, 0

    def finish(self) -> Array:
        self.seal()
        if not self._arrays:
            return np.empty(0, self._dtype)
        return LazyArray(Joined(self._arrays, self._guess()), (sum(map(len, self._arrays)),), self._dtype)

    def _write(self, data: Bytes) -> Path:
        self._path = self._path or self._folder / unique_name()
        # It is not kept open, since a table may have more fields than a process may have files.
        with self._path.open("ab") as file:
            self._size += file.write(self._held) + file.write(data.data)
        self._held = bytearray()
        return self._path


class PieceSink(Sink):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._buffers: list[PieceBuffer] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return PieceSink, (self._folder,)

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        self._buffers.append(PieceBuffer(self._folder, dtype, guess))
        return self._buffers[-1]

    @property
    def written(self) -> int:
        return sum(buffer.written for buffer in self._buffers)

    def seal(self) -> None:
        for buffer in self._buffers:
            buffer.seal()

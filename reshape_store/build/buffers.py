"""Buffers are the growing arrays of a builder. A sink creates them, and so decides where the values go."""

import contextlib
import mmap
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.states import State
from reshape_store.columns.arrays import Array, LazyArray, Reader, Shape, as_bytes, blocks, read_only
from reshape_store.display import size
from reshape_store.errors import ObjectError
from reshape_store.kernels.ranges import Bytes
from reshape_store.spelling import option

MAX_ARRAYS = 100_000


class Guess(NamedTuple):
    """The expected shape of an array's rows, from the first non-empty one. A store chooses chunks by it."""

    row_shape: Shape = ()
    certain: bool = False


class Buffer(ABC):
    """A flat array that grows."""

    @abstractmethod
    def append(self, values: NDArray[Any]) -> None:
        """Add values. The buffer may keep a reference to them, so the caller must not change them."""

    def extend(self, array: Array) -> None:
        """Add an array that may be lazy, and larger than memory."""
        for block in blocks(array):
            self.append(block)

    @abstractmethod
    def state(self) -> State:
        """The values so far, or the files that have them, as plain data."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Continue from the state of a buffer of the same class. This one must be empty."""

    @abstractmethod
    def finish(self) -> Array:
        """All the values. Nothing may be added afterwards."""


class Sink(ABC):
    def __init__(self) -> None:
        self.buffer_count = 0

    def buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess] = Guess) -> Buffer:
        self.buffer_count += 1
        if self.buffer_count > MAX_ARRAYS:
            raise ObjectError(
                f"the result would have over {MAX_ARRAYS:,} arrays",
                hint=f"take a part of it with {option('select')}",
            )
        return self._new_buffer(dtype, guess)

    @abstractmethod
    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer: ...


class MemorySink(Sink):
    def __init__(self, check: Callable[[int], None] = lambda used: None) -> None:
        """`check` is called with the new total of bytes before each allocation, and may raise."""
        super().__init__()
        self._check = check
        self._used = 0

    def _reserve(self, count: int) -> None:
        self._used += count
        self._check(self._used)

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return MemoryBuffer(dtype, self._reserve)


class MemoryBuffer(Buffer):
    """A buffer in memory. A large one grows by remapping, which copies nothing and touches no new page."""

    _LARGE = 4 << 20

    def __init__(self, dtype: np.dtype[Any], reserve: Callable[[int], None]) -> None:
        self._dtype = dtype
        self._reserve = reserve
        self._memory: bytearray | mmap.mmap = bytearray()
        self._used = 0

    def append(self, values: NDArray[Any]) -> None:
        self.grow(values.nbytes)[:] = as_bytes(values)

    def grow(self, count: int) -> Bytes:
        """Add `count` bytes, and return a view to fill. The view must be dropped before the next call."""
        self._reserve(count)
        start, self._used = self._used, self._used + count
        try:
            self._allocate(start)
        except OSError as error:
            raise ObjectError(f"cannot allocate {size(self._used)} for it: {error.strerror}") from None
        return np.frombuffer(self._memory, np.uint8, count, start)

    def _allocate(self, start: int) -> None:
        if isinstance(self._memory, mmap.mmap):
            if self._used > len(self._memory):
                self._memory.resize(self._capacity())
        elif self._used < self._LARGE or sys.platform != "linux":
            self._memory += bytes(self._used - start)
        else:
            small, self._memory = self._memory, mmap.mmap(-1, self._capacity(), mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):  # Not every kernel has huge pages.
                self._memory.madvise(mmap.MADV_HUGEPAGE)
            self._memory[:start] = small

    def _capacity(self) -> int:
        # Whole huge pages, so that remapping does not split them.
        return ((self._used + min(self._used, 1 << 28)) // self._LARGE + 1) * self._LARGE

    def state(self) -> State:
        return {"bytes": np.frombuffer(self._memory, np.uint8, self._used).copy()}

    def restore(self, state: State) -> None:
        self.append(state["bytes"])

    def finish(self) -> NDArray[Any]:
        if isinstance(self._memory, mmap.mmap):
            self._memory.resize(self._used)
        return read_only(np.frombuffer(self._memory, self._dtype))


class DiscardingSink(Sink):
    """Keeps only each array's length. Its columns show layouts and sizes, and cannot be read."""

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return Discarded(dtype)


class Discarded(Reader, Buffer):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.length = 0

    def append(self, values: NDArray[Any]) -> None:
        self.length += values.size

    def state(self) -> State:
        return {"length": self.length}

    def restore(self, state: State) -> None:
        self.length = state["length"]

    def finish(self) -> LazyArray:
        return LazyArray(self, (self.length,), self.dtype)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        raise TypeError("these values were not kept")

"""Where a builder puts its arrays. Memory is one such place, and a store another."""

import contextlib
import mmap
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Array, LazyArray, Reader, Shape, as_bytes, read_only
from reshape_store.columns.column import Column
from reshape_store.columns.streams import Stream
from reshape_store.display import size
from reshape_store.errors import ObjectError
from reshape_store.kernels.ranges import Bytes

T = TypeVar("T")

MAX_ARRAYS = 100_000


class Guess(NamedTuple):
    """The shape that each row of an array will have, if all are like the first non-empty one."""

    row_shape: Shape = ()
    certain: bool = False


class Buffer(Protocol):
    """A flat array that grows."""

    def append(self, values: NDArray[Any]) -> None:
        """The buffer may keep `values`, so the caller must not change them."""

    def finish(self) -> Array: ...


class Sink(ABC):
    def __init__(self) -> None:
        self.on_batch: Callable[[], None] = lambda: None
        self._arrays = 0

    def buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess] = Guess) -> Buffer:
        self._arrays += 1
        if self._arrays > MAX_ARRAYS:
            raise ObjectError(
                f"the result would have over {MAX_ARRAYS:,} arrays; take a part of it with --select"
            )
        return self._new_buffer(dtype, guess)

    @abstractmethod
    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer: ...

    @contextmanager
    def task(self, begin: Callable[[], T], *shared: object) -> Iterator[tuple[T, Callable[[], None]]]:
        """Yield the state of a piece of work, and a function to call wherever that state is whole.

        A sink that resumes a run yields the last such state in place of a new one. It may refer to `shared`.
        """
        yield begin(), lambda: None

    def batches(self, stream: Stream) -> Iterator[tuple[int, Column]]:
        """The batches to build from, each with its first row's number."""
        start = 0
        for batch in stream.read(0, len(stream)):
            yield start, batch
            start += len(batch)
            self.on_batch()


class MemorySink(Sink):
    def __init__(self, check: Callable[[int], None] = lambda used: None) -> None:
        """`check` is told the bytes in all before more are taken, and may refuse."""
        super().__init__()
        self._check = check
        self._used = 0

    def _take(self, count: int) -> None:
        self._used += count
        self._check(self._used)

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return MemoryBuffer(dtype, self._take)


class MemoryBuffer:
    """Large ones grow by remapping, which copies nothing and touches no page before it is needed."""

    _LARGE = 4 << 20

    def __init__(self, dtype: np.dtype[Any], take: Callable[[int], None]) -> None:
        self._dtype = dtype
        self._take = take
        self._memory: bytearray | mmap.mmap = bytearray()
        self._used = 0

    def append(self, values: NDArray[Any]) -> None:
        self.grow(values.nbytes)[:] = as_bytes(values)

    def grow(self, count: int) -> Bytes:
        """The new bytes, for the caller to fill and let go of."""
        self._take(count)
        start, self._used = self._used, self._used + count
        try:
            self._make_room(start)
        except OSError as error:
            raise ObjectError(f"holding {size(self._used)} of it fails: {error.strerror}") from None
        return np.frombuffer(self._memory, np.uint8, count, start)

    def _make_room(self, start: int) -> None:
        if isinstance(self._memory, mmap.mmap):
            if self._used > len(self._memory):
                self._memory.resize(self._room())
        elif self._used < self._LARGE or sys.platform != "linux":
            self._memory += bytes(self._used - start)
        else:
            small, self._memory = self._memory, mmap.mmap(-1, self._room(), mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):  # Not every kernel has huge pages.
                self._memory.madvise(mmap.MADV_HUGEPAGE)
            self._memory[:start] = small

    def _room(self) -> int:
        # Whole huge pages, so that they survive a move.
        return ((self._used + min(self._used, 1 << 28)) // self._LARGE + 1) * self._LARGE

    def finish(self) -> NDArray[Any]:
        if isinstance(self._memory, mmap.mmap):
            self._memory.resize(self._used)
        return read_only(np.frombuffer(self._memory, self._dtype))


class DiscardingSink(Sink):
    """Keeps only each array's length. What is built from it tells layouts and sizes, and cannot be read."""

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return Discarded(dtype)


class Discarded(Reader):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.length = 0

    def append(self, values: NDArray[Any]) -> None:
        self.length += values.size

    def finish(self) -> LazyArray:
        return LazyArray(self, (self.length,), self.dtype)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        raise TypeError("these values were not kept")

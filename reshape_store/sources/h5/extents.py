"""The bytes of many objects end to end, whether they are stored plain or compressed."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import LazyArray, Scattered
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, cuts, gather_bytes
from reshape_store.sources.h5.filters import READ_SIZE, Filter, FilterError, decode_chunk, decode_stream
from reshape_store.sources.read_cache import ReadCache

# No supported filter compresses better than this, except bzip2 on megabytes of one byte.
_MAX_RATIO = 50_000
# Rows of this many bytes are most of what the read cache holds, so keeping that costs little memory.
_MIN_RUN = 256


class Extents:
    """The data of some datasets, each of which is one range of the file."""

    def __init__(
        self,
        cache: ReadCache,
        stored: Ranges,
        sizes: Indices,
        filters: tuple[Filter, ...] = (),
        compressed: NDArray[np.bool_] | None = None,
    ) -> None:
        """`sizes` are the decompressed lengths. `compressed` marks the objects that were filtered."""
        self._compressed = np.full(len(sizes), bool(filters)) if compressed is None else compressed
        filters = filters if self._compressed.any() else ()
        for each in filters:
            if not each.is_supported:
                raise UnreadableError(f"it is compressed with filter {each.label}, which is not read in JLD2")
        wrong = sizes != stored.lengths
        if filters:
            wrong &= ~self._compressed
            if (vast := self._compressed & (sizes // _MAX_RATIO > stored.lengths)).any():
                raise UnreadableError(
                    f"the data at byte {stored.starts[vast][0]:,} claims to be compressed "
                    f"over {_MAX_RATIO:,} to 1, which is the limit"
                )
        if wrong.any():
            raise UnreadableError(
                f"the data at byte {stored.starts[wrong][0]:,} has the wrong size for its shape"
            )
        self._cache = cache
        self._stored = stored
        self._sizes = Ranges(stored.starts, sizes) if filters else stored
        self.total = self._sizes.total
        self._filters = filters
        # A filter that is not streamed has its input and its output in memory at once.
        self.working_memory = 0 if all(each.is_streamed for each in filters) else 2 * int(sizes.max())
        # What this counts against the limit on expansion. Compression is discounted: it has its own limit.
        self.cost = max(stored.total, self.total // 64)

    def read(self) -> Bytes:
        return self._read(0, self.total)

    def long_runs(self, dtype: np.dtype[Any]) -> LazyArray:
        """The same elements as `read`, as a view of the read cache with no copy. Needs `has_long_runs`."""
        stored = self._stored[self._stored.lengths > 0]
        data, starts = self._cache.view(stored)
        return LazyArray(
            Scattered(data, Ranges(starts, stored.lengths), dtype), (self.total // dtype.itemsize,), dtype
        )

    def is_splittable(self, batch: int) -> bool:
        """Whether a range of one dataset is cheap to read. A compressed stream is read from its start."""
        return not self._filters or self.total <= batch

    @property
    def has_long_runs(self) -> bool:
        return not self._filters and 1 < len(self._stored) <= self.total // _MIN_RUN

    def read_jobs(self, start: int, stop: int, step: int) -> Iterator[tuple[int, int, Callable[[], Bytes]]]:
        """Bytes `start` to `stop` in pieces of about `step`: each one's bounds, and a job that gives it."""
        if not self._filters:
            for at in range(start, stop, step):
                yield at, min(at + step, stop), functools.partial(self._read, at, min(at + step, stop))
            return
        # A chunk that is split would be decompressed twice, so only long ones are, and those are streamed.
        offsets = self._sizes.offsets
        for first, last in cuts(offsets, step):
            long = offsets[last] - offsets[last - 1] > step
            end_of_short = offsets[last - 1] if long else offsets[last]
            low, high = max(start, int(offsets[first])), min(stop, int(end_of_short))
            if low < high:
                yield low, high, functools.partial(self._read, low, high)
            if long and start < offsets[last] and offsets[last - 1] < stop:
                yield from self._streamed(last - 1, start, stop, step)

    def _read(self, start: int, stop: int) -> Bytes:
        which, wanted = (
            (slice(None), self._sizes) if stop - start == self.total else self._sizes.cut(start, stop)
        )
        if not self._filters or start == stop:
            return self._cache.gather(wanted)
        stored, sizes = self._stored[which], self._sizes[which]
        compressed, bounds = self._cache.gather(stored).data, stored.offsets.tolist()
        whole, is_compressed = np.empty(sizes.total, np.uint8), self._compressed[which]
        target, ends = whole.data, sizes.offsets.tolist()
        for row, filtered in enumerate(is_compressed.tolist()):
            chunk, size = compressed[bounds[row] : bounds[row + 1]], ends[row + 1] - ends[row]
            try:
                target[ends[row] : ends[row + 1]] = decode_chunk(
                    chunk, self._filters if filtered else (), size
                )
            except FilterError as error:
                raise _damaged(int(stored.starts[row]), error) from None
        if wanted.total == sizes.total:
            return whole
        return gather_bytes(whole, Ranges(sizes.offsets[:-1] + wanted.starts - sizes.starts, wanted.lengths))

    def _streamed(
        self, row: int, start: int, stop: int, step: int
    ) -> Iterator[tuple[int, int, Callable[[], Bytes]]]:
        first, last = self._sizes.offsets[row : row + 2].tolist()
        address = int(self._stored.starts[row])
        with _decompressing(address):
            stream = _RangeReader(self._cache, address, int(self._stored.stops[row]))
            stream = decode_stream(stream, self._filters, last - first) if self._compressed[row] else stream
            for at in range(first, min(last, stop), step):
                piece = np.empty(min(step, last - at), np.uint8)
                _fill(stream, piece, is_last=at + step >= last)
                low, high = max(at, start), min(at + len(piece), stop)
                if low < high:
                    yield low, high, piece[low - at : high - at].view


@contextmanager
def _decompressing(address: int) -> Iterator[None]:
    try:
        yield
    except FilterError as error:
        raise _damaged(address, error) from None


def _damaged(address: int, error: FilterError) -> UnreadableError:
    return UnreadableError(f"the compressed data at byte {address:,} is damaged: {error.cause}")


def _fill(stream: Any, target: Bytes, is_last: bool) -> None:
    while len(target):
        data = stream.read(min(len(target), READ_SIZE))
        if not data:
            raise FilterError("it is shorter than its shape says")
        target[: len(data)] = np.frombuffer(data, np.uint8)
        target = target[len(data) :]
    # Reading to the end also makes the decompressor test its checksum.
    if is_last and stream.read(1):
        raise FilterError("it is longer than its shape says")


class _RangeReader:
    def __init__(self, cache: ReadCache, start: int, stop: int) -> None:
        self._cache = cache
        self._at = start
        self._stop = stop

    def read(self, count: int) -> bytes:
        start, self._at = self._at, min(self._at + count, self._stop)
        return self._cache.read(start, self._at - start) if start < self._stop else b""

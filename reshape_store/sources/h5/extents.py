"""The bytes of many objects end to end, whether they are stored plain or compressed."""

import bz2
import functools
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import LazyArray, Scattered
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, cuts, gather_bytes
from reshape_store.sources.h5.headers import Filter
from reshape_store.sources.read_cache import ReadCache

_DEFLATE, _SHUFFLE, _BZIP2, _ZSTD = 1, 2, 307, 32015
_OTHERS = {32001: " (Blosc)", 32004: " (LZ4)", 32008: " (bitshuffle)"}
# No filter here packs tighter, except bzip2 on megabytes of one byte.
_MAX_RATIO = 50_000
_LONG = 4 << 10
_INPUT = 1 << 20


class Extents:
    def __init__(
        self,
        cache: ReadCache,
        stored: Ranges,
        sizes: Indices,
        filters: tuple[Filter, ...] = (),
        packed: NDArray[np.bool_] | None = None,
    ) -> None:
        """`sizes` are the lengths once unpacked. Only `packed` objects went through the filters."""
        self._packed = np.full(len(sizes), bool(filters)) if packed is None else packed
        filters = filters if self._packed.any() else ()
        for each in filters:
            if each.number not in (_DEFLATE, _SHUFFLE, _BZIP2, _ZSTD):
                name = f"{each.number}{_OTHERS.get(each.number, '')}"
                raise UnreadableError(
                    f"it is packed with filter {name}; only deflate, shuffle, bzip2 and zstd are read"
                )
        wrong = sizes != stored.lengths
        if filters:
            wrong &= ~self._packed
            if (vast := self._packed & (sizes // _MAX_RATIO > stored.lengths)).any():
                raise UnreadableError(
                    f"the data at byte {stored.starts[vast][0]:,} claims to be packed over {_MAX_RATIO:,} "
                    "to 1, which is the limit"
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
        # A shuffled chunk is held twice over while it is put in order.
        is_shuffled = len(sizes) and any(each.number == _SHUFFLE for each in filters)
        self.held_whole = 2 * int(sizes.max()) if is_shuffled else 0
        # Against the limit on expansion. Compression has a limit of its own, so it counts for little.
        self.cost = max(stored.total, self.total // 64)

    def read(self) -> Bytes:
        return self._read(0, self.total)

    def long_runs(self, dtype: np.dtype[Any]) -> LazyArray:
        """As `read`, but left where they lie in their window. Only if they `are_long`."""
        stored = self._stored[self._stored.lengths > 0]
        data, places = self._cache.view(stored)
        return LazyArray(
            Scattered(data, Ranges(places, stored.lengths), dtype), (self.total // dtype.itemsize,), dtype
        )

    @property
    def are_long(self) -> bool:
        return not self._filters and 1 < len(self._stored) <= self.total // _LONG

    def pieces(self, start: int, stop: int, step: int) -> Iterator[tuple[int, int, Callable[[], Bytes]]]:
        """Bytes `start` to `stop` in pieces of about `step`: each one's bounds, and a job that gives it."""
        if not self._filters:
            for at in range(start, stop, step):
                yield at, min(at + step, stop), functools.partial(self._read, at, min(at + step, stop))
            return
        # A piece must not cut a chunk, or that would be unpacked twice; a long one is unpacked as it goes.
        offsets = self._sizes.offsets
        for first, last in cuts(offsets, step):
            long = offsets[last] - offsets[last - 1] > step
            low, high = max(start, int(offsets[first])), min(stop, int(offsets[last - long]))
            if low < high:
                yield low, high, functools.partial(self._read, low, high)
            if long and start < offsets[last] and offsets[last - 1] < stop:
                yield from self._long(last - 1, start, stop, step)

    def _read(self, start: int, stop: int) -> Bytes:
        which, wanted = (
            (slice(None), self._sizes) if stop - start == self.total else self._sizes.cut(start, stop)
        )
        if not self._filters or start == stop:
            return self._cache.gather(wanted)
        stored, sizes = self._stored[which], self._sizes[which]
        packed, bounds = self._cache.gather(stored).data, stored.offsets.tolist()
        whole, is_packed = np.empty(sizes.total, np.uint8), self._packed[which]
        for row, (a, b) in enumerate(zip(sizes.offsets.tolist(), sizes.offsets[1:].tolist())):
            with _unpacking(int(stored.starts[row])):
                stream = io.BytesIO(packed[bounds[row] : bounds[row + 1]])
                _fill(self._open(stream, b - a) if is_packed[row] else stream, whole[a:b], is_last=True)
        return gather_bytes(whole, Ranges(sizes.offsets[:-1] + wanted.starts - sizes.starts, wanted.lengths))

    def _long(
        self, row: int, start: int, stop: int, step: int
    ) -> Iterator[tuple[int, int, Callable[[], Bytes]]]:
        first, last = self._sizes.offsets[row : row + 2].tolist()
        address = int(self._stored.starts[row])
        self._cache.on_detour(max(0, start - first))
        with _unpacking(address):
            stream = _Stored(self._cache, address, int(self._stored.stops[row]))
            stream = self._open(stream, last - first) if self._packed[row] else stream
            for at in range(first, min(last, stop), step):
                piece = np.empty(min(step, last - at), np.uint8)
                _fill(stream, piece, is_last=at + step >= last)
                low, high = max(at, start), min(at + len(piece), stop)
                if low < high:
                    yield low, high, piece[low - at : high - at].view

    def _open(self, stream: Any, size: int) -> Any:
        for each in reversed(self._filters):
            if each.number == _DEFLATE:
                stream = _Inflating(stream)
            elif each.number == _BZIP2:
                stream = bz2.BZ2File(stream)
            elif each.number == _ZSTD:
                import zstandard

                stream = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
            else:
                stream = _unshuffled(stream, size, max(1, each.options[0] if each.options else 1))
        return stream


@contextmanager
def _unpacking(address: int) -> Iterator[None]:
    import zstandard

    try:
        yield
    except (zlib.error, zstandard.ZstdError, EOFError, OSError) as error:
        raise UnreadableError(f"the compressed data at byte {address:,} is damaged: {error}") from None


def _fill(stream: Any, target: Bytes, is_last: bool) -> None:
    while len(target):
        data = stream.read(min(len(target), _INPUT))
        if not data:
            raise EOFError("it is shorter than its shape says")
        target[: len(data)] = np.frombuffer(data, np.uint8)
        target = target[len(data) :]
    # Reading on to the end also has the stream's own checksum tested.
    if is_last and stream.read(1):
        raise EOFError("it is longer than its shape says")


def _unshuffled(stream: Any, size: int, width: int) -> io.BytesIO:
    """The first bytes of all elements come first, so nothing is ready until all is read."""
    shuffled, plain, whole = np.empty(size, np.uint8), io.BytesIO(bytes(size)), size // width * width
    _fill(stream, shuffled, is_last=True)
    target = np.frombuffer(plain.getbuffer(), np.uint8)
    target[:whole].reshape(-1, width)[:] = shuffled[:whole].reshape(width, -1).T
    target[whole:] = shuffled[whole:]
    return plain


class _Stored:
    def __init__(self, cache: ReadCache, start: int, stop: int) -> None:
        self._cache = cache
        self._at = start
        self._stop = stop

    def read(self, count: int) -> bytes:
        start, self._at = self._at, min(self._at + count, self._stop)
        return self._cache.read(start, self._at - start) if start < self._stop else b""


class _Inflating:
    """The standard library has a file-like reader for gzip, but none for zlib."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._inflater = zlib.decompressobj()

    def read(self, count: int) -> bytes:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._stream.read(_INPUT)
            if data := self._inflater.decompress(packed, count):
                return data
            if not packed and not self._inflater.eof:
                raise EOFError("it is cut short")
        return b""

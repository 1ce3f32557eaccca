"""Global heaps, which hold variable-length text and lists."""

import functools
import struct

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.kernels.hdf5 import HEAP_HEADER, follow_heap_pointers, heap_objects
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, cuts, distinct, gather_bytes
from reshape_store.sources.read_cache import ReadCache
from reshape_store.sources.session import Session

POINTER = np.dtype([("count", "<u4"), ("heap", "<i8"), ("index", "<u4")])

_SIGNATURE = int.from_bytes(b"GCOL\x01", "little")
_USUAL_SIZE = 4096 + 16


class Heaps:
    def __init__(self, cache: ReadCache, base: int, session: Session, size_includes_header: bool) -> None:
        self._cache = cache
        self._base = base
        self._session = session
        self._extra = 0 if size_includes_header else HEAP_HEADER
        self._one = functools.lru_cache(16)(self._index_one)

    def locate(self, raw: Bytes, itemsize: int, is_prefix: bool = False) -> Ranges:
        """The byte range that each pointer leads to. With `is_prefix`, its heap object may be longer."""
        raw = np.ascontiguousarray(raw).reshape(-1)
        pointers = raw.view(POINTER)
        stored = pointers["heap"][pointers["count"] != 0] if itemsize else np.empty(0, np.int64)
        self._session.diagnostics.count_objects(0, len(raw) + len(stored) * HEAP_HEADER)
        if not len(stored):
            return Ranges.each(np.zeros(len(pointers), np.int64), 0)
        heaps = distinct(stored[np.append(True, stored[1:] != stored[:-1])])
        objects = (
            self._one(int(heaps[0]) + self._base) if len(heaps) == 1 else self._index(heaps + self._base)
        )
        found, wrong = follow_heap_pointers(raw, itemsize, is_prefix, heaps, objects)
        if wrong >= 0:
            raise _damaged(int(pointers["heap"][wrong]) + self._base)
        return found

    def read(self, pointer: bytes, itemsize: int) -> bytes:
        """The items of one pointer."""
        count, heap, number = struct.unpack("<IqI", pointer)
        if not count:
            return b""
        keys, starts, sizes = self._one(self._base + heap)
        at = keys.searchsorted(number)
        if at == len(keys) or keys[at] != number or sizes[at] != count * itemsize:
            raise _damaged(self._base + heap)
        return self._cache.read(int(starts[at]), count * itemsize)

    def _index_one(self, address: int) -> Indices:
        return self._index(np.array([min(address, self._cache.size)]))

    def _index(self, heaps: Indices) -> Indices:
        """The key, start and size of each object of some heaps, as three rows that are sorted by key."""
        data, indices = self._cache.view(Ranges.each(heaps, HEAP_HEADER), _USUAL_SIZE)
        heads = gather_bytes(data, Ranges.each(indices, HEAP_HEADER)).view("<i8").reshape(-1, 2)
        wrong = (heads[:, 0] & 0xFFFFFFFFFF != _SIGNATURE) | (heads[:, 1] < HEAP_HEADER)
        if wrong.any():
            raise _damaged(heaps[wrong][0])
        # Heaps do not overlap, and the last may be cut off where its free space begins.
        available = np.diff(heaps, append=self._cache.size)
        sizes = np.minimum(np.minimum(heads[:, 1], available) + self._extra, available)
        whole, max_bytes = (
            Ranges(heaps, np.maximum(sizes, HEAP_HEADER) // 8 * 8),
            self._session.budget.max_batch,
        )
        large = np.flatnonzero(whole.lengths > max_bytes)
        found = [self._walk(int(heaps[position]), int(sizes[position]), int(position)) for position in large]
        small = np.flatnonzero(whole.lengths <= max_bytes)
        if len(small):
            found += [
                self._follow(whole[small[a:b]], small[a:b]) for a, b in cuts(whole[small].offsets, max_bytes)
            ]
        table = found[0] if len(found) == 1 else np.concatenate(found, axis=1)
        is_sorted = (table[0, 1:] >= table[0, :-1]).all()
        return table if is_sorted else table[:, np.argsort(table[0], kind="stable")]

    def _follow(self, heaps: Ranges, indices: Indices) -> Indices:
        """Each object's key, start and size, from heaps that fit in a batch together."""
        data, positions = self._cache.view(heaps)
        return heap_objects(data, Ranges(positions, heaps.lengths), indices, heaps.starts)

    def _walk(self, start: int, size: int, position: int) -> Indices:
        """Each object's key, start and size, read in pieces from a heap that is too large for a batch."""
        found, count, step = [np.empty((3, 0), np.int64)], 0, self._session.budget.max_batch
        at, stop = start + HEAP_HEADER, start + size
        while at + HEAP_HEADER <= stop and count < 0xFFFF:
            number, length = struct.unpack("<H6xQ", self._cache.read(at, HEAP_HEADER))
            if not number or at + HEAP_HEADER + length > stop:
                break
            if HEAP_HEADER + length > step // 64:  # A long object is skipped, not read.
                part = np.array([[position << 32 | number], [at + HEAP_HEADER], [length]])
            else:
                # The piece is walked like a heap, so it starts a heap's header before its first object.
                piece = Ranges.span(at - HEAP_HEADER, min(stop, at + step))
                part = self._follow(piece, np.array([position])).copy()
            found.append(part)
            count += part.shape[1]
            at = int(part[1, -1]) + (int(part[2, -1]) + 7) // 8 * 8
        return np.concatenate(found, axis=1)


def _damaged(address: int) -> UnreadableError:
    return UnreadableError(
        f"the heap at byte {address:,} does not hold what is said to be in it, so the file is damaged"
    )

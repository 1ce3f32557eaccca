"""The loops over HDF5's small structures: checksums, comparing object headers, and walking global heaps."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from reshape_store.kernels.compiled import BYTES, INDICES, INT, Pointer, kernel
from reshape_store.kernels.ranges import Bytes, Indices, Ranges

_lookup3 = kernel("lookup3", ctypes.c_uint32, ctypes.c_char_p, INT)
_are_intact = kernel("are_intact", ctypes.c_bool, BYTES, INT, INDICES, INDICES, INT)
_match = kernel(
    "match",
    INT,
    BYTES,
    INT,
    INDICES,
    INT,
    ctypes.c_char_p,
    BYTES,
    INT,
    INDICES,
    INT,
    Pointer(np.bool_),
    INDICES,
)
_heap_objects = kernel("heap_objects", INT, BYTES, INT, INDICES, INDICES, INT, *[INDICES] * 3, INT)
_follow_heap_pointers = kernel(
    "follow_heap_pointers",
    INT,
    BYTES,
    INT,
    INT,
    ctypes.c_bool,
    INDICES,
    INT,
    *[INDICES] * 3,
    INT,
    INDICES,
    INDICES,
)

# The bytes before a global heap's first object, and before each object's data.
HEAP_HEADER = 16


def checksum(data: bytes) -> int:
    """Bob Jenkins's lookup3 hash, which is the checksum of HDF5's metadata."""
    return int(_lookup3(data, len(data)))


def are_intact(data: Bytes, ranges: Ranges) -> bool:
    """Whether every range lies inside `data` and ends with the checksum of its other bytes."""
    return bool(_are_intact(data, len(data), *ranges.as_arguments()))


def matches(
    data: Bytes, starts: Indices, model: bytes, varying: list[tuple[int, int]], fields_at: list[int]
) -> tuple[NDArray[np.bool_], Indices]:
    """Find the headers that equal the model outside the `varying` spans, and have a right checksum.

    Returns which of the starts have one, and a row for each of `fields_at` with their 64-bit numbers there.
    """
    mask = np.full(len(model), 0xFF, np.uint8)
    for start, stop in [*varying, (len(model) - 4, len(model))]:
        mask[start:stop] = 0
    starts, offsets = np.ascontiguousarray(starts), np.array(fields_at, np.int64)
    same, fields = np.empty(len(starts), bool), np.empty((len(offsets), len(starts)), np.int64)
    count = _match(
        data, len(data), starts, len(starts), model, mask, len(model), offsets, len(offsets), same, fields
    )
    if count < 0:
        raise IndexError("a field lies outside its header")
    return same, fields[:, :count]


def heap_objects(data: Bytes, heaps: Ranges, labels: Indices, origins: Indices) -> Indices:
    """Three rows with a column for each object of some global heaps: its key, its start and its size.

    A key is the heap's label times 2^32, plus the object's number. A start counts from the heap's origin.
    """
    if not len(heaps) == len(labels) == len(origins):
        raise ValueError("each heap needs a label and an origin")
    found = np.empty((3, heaps.total // HEAP_HEADER), np.int64)
    count = _heap_objects(data, len(data), *heaps.as_arguments(), labels, origins, found, found.shape[1])
    if count < 0:
        raise IndexError("a heap lies outside its buffer")
    return found[:, :count]


def follow_heap_pointers(
    pointers: Bytes, itemsize: int, is_prefix: bool, heaps: Indices, objects: Indices
) -> tuple[Ranges, int]:
    """The data of each 16-byte pointer, and the index of the first that fits no object, or -1.

    `heaps` are sorted addresses. `objects` are theirs, sorted by key, with the heaps' indices as labels.
    """
    count = len(pointers) // 16
    starts, sizes = np.empty(count, np.int64), np.empty(count, np.int64)
    table = [np.ascontiguousarray(row) for row in objects]
    wrong = _follow_heap_pointers(
        pointers, count, itemsize, is_prefix, heaps, len(heaps), *table, objects.shape[1], starts, sizes
    )
    return Ranges(starts, sizes), wrong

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
_heap_objects = kernel("heap_objects", INT, BYTES, INT, INDICES, INDICES, INT, INDICES, INT)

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


def heap_objects(data: Bytes, heaps: Ranges) -> Indices:
    """Four rows with a column for each object: its heap's index, its number, its start there and its size."""
    found = np.empty((heaps.total // HEAP_HEADER, 4), np.int64)
    count = _heap_objects(data, len(data), *heaps.as_arguments(), found, len(found))
    if count < 0:
        raise IndexError("a heap lies outside its buffer")
    return found[:count].T

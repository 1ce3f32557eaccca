"""Give Python objects addresses, as if they lay end to end in a file in the order of their first visit.

`id()` would not do: it differs between a run and its resumption, and says nothing about sizes.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.python.packed import Container, Packed
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    FileArray,
    Frame,
    Masked,
    Objects,
    Series,
    SparseParts,
    Structs,
)

# Python shares these freely and no program can tell, so a store does not record their identity.
_IMMUTABLE = (tuple, frozenset, range, np.generic)
# The size of an object without its contents, and of each value in a container.
_HEADER = 16
_SLOT = 8


class Addresses:
    """The addresses of the objects of one source."""

    def __init__(self) -> None:
        self._by_id: dict[int, int] = {}
        # Python gives the id of a freed object to another, so every object with an address is kept alive.
        self._alive: list[Any] = []
        self._kept = 0
        self._next = 1

    def assign(self, objects: Sequence[Any], sizes: Indices) -> Indices:
        """Return the address of each object, and give one to each that has none."""
        known, bounds = len(self._by_id), self._next + offsets_of(sizes)
        found = map(self._by_id.setdefault, map(id, objects), bounds.tolist())
        addresses = np.fromiter(found, np.int64, len(objects))
        if len(self._by_id) - known == len(objects):
            self._alive += objects
            self._next = int(bounds[-1])
            return addresses
        # An object that was met before takes no room, so the new ones move up.
        rows = np.flatnonzero(addresses == bounds[:-1])
        new, bounds = [objects[at] for at in rows.tolist()], self._next + offsets_of(sizes[rows])
        self._by_id.update(zip(map(id, new), bounds.tolist()))
        self._alive += new
        self._next = int(bounds[-1])
        return self.find(objects)

    def assign_packed(self, values: Packed, sizes: Indices) -> Indices:
        """Like `assign`. A value that has no Python object is met once, so it only takes room."""
        rows, own_sizes = np.flatnonzero(values.have_objects()), sizes.copy()
        own_sizes[rows] = 0
        bounds = self._next + offsets_of(own_sizes)
        addresses, self._next = bounds[:-1], int(bounds[-1])
        objects, codes = values[rows].distinct_values()
        object_sizes = np.empty(len(objects), np.int64)
        object_sizes[codes] = sizes[rows]
        addresses[rows] = self.assign(objects, object_sizes).take(codes)
        return addresses

    def assign_one(self, value: Any, size: int) -> int:
        address = self._by_id.setdefault(id(value), self._next)
        if address == self._next:
            self._alive.append(value)
            self._next += size
        return address

    def find(self, values: Sequence[Any]) -> Indices:
        """Return the address of each value, or 0 if it has none."""
        found = map(self._by_id.get, map(id, values), itertools.repeat(0))
        return np.fromiter(found, np.int64, len(values))

    def keep(self) -> None:
        """Make the addresses given so far permanent."""
        self._kept = len(self._alive)

    def restart(self, address: int) -> None:
        """Let go of the objects whose addresses are not permanent, and continue from this address."""
        if not self._kept:
            self._by_id, self._alive = {}, []
        while len(self._alive) > self._kept:
            del self._by_id[id(self._alive.pop())]
        self._next = address


def are_immutable(objects: Sequence[Any]) -> NDArray[np.bool_]:
    types: Iterable[type] = map(type, objects)
    if Container in (found := set(map(type, objects))):
        types = (each.cls if type(each) is Container else type(each) for each in objects)
    elif len(answers := {issubclass(cls, _IMMUTABLE) for cls in found}) == 1:
        return np.full(len(objects), answers.pop())
    return np.fromiter(map(issubclass, types, itertools.repeat(_IMMUTABLE)), bool, len(objects))


def size_of(value: Any) -> int:
    """Estimate the stored bytes of an object in normal form, without the objects and text that it holds."""
    match value:
        case list() | tuple():
            return _HEADER + _SLOT * len(value)
        case np.ndarray() | FileArray():
            return _HEADER + math.prod(value.shape) * value.dtype.itemsize
        case ArrayRef():
            return size_of(value.table.array(value))
        case Objects():
            return _HEADER + _SLOT * len(value.items)
        case Structs():
            return _HEADER + _SLOT * math.prod(value.shape) * len(value.fields)
        case Masked():
            return size_of(value.data)
        case SparseParts() if isinstance(data := value.parts.get("data"), np.ndarray | FileArray | ArrayRef):
            return 2 * size_of(data)
        case Frame():
            return _HEADER + _SLOT * value.length * value.width
        case Series():
            return _HEADER + _SLOT * value.length
    return _HEADER


def sizes_of(values: Sequence[Any], first: Any) -> Indices:
    """Return `size_of` each of many objects that have the signature of `first`."""
    count = len(values)
    if isinstance(values, Packed):
        width = first.table.dtype.itemsize if isinstance(first, ArrayRef) else _SLOT
        return _HEADER + width * values.ranges.lengths
    if isinstance(first, list | tuple):
        return _HEADER + _SLOT * np.fromiter(map(len, values), np.int64, count)
    types = set(map(type, values))
    if types == {np.ndarray}:
        return _HEADER + np.array([each.nbytes for each in values], np.int64)
    if len(types) == 1 and isinstance(first, ArrayRef):
        shapes = first.table.shapes(np.fromiter(values, np.int64, count))
        return np.asarray(_HEADER + shapes.prod(axis=1) * first.table.dtype.itemsize)
    return np.fromiter(map(size_of, values), np.int64, count)

"""Visit each object that a variable leads to once, and list the objects and the references between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, distinct, offsets_of
from reshape_store.sources.graph.addresses import AddressMap, positions
from reshape_store.sources.graph.protocol import Described, Graph, ObjectType

Numbers = NDArray[np.int32]
Flags = NDArray[np.bool_]

# The measured peak memory of a census and the choices made from it, per object and per reference.
_OBJECT_BYTES = 44
_EDGE_BYTES = 24
# The most objects that are described at once.
_STEP = 1 << 18
# A level takes a fixed time that would serve for hundreds of objects. After this many levels in a row with
# fewer than _NARROW objects, the source is asked to guess what follows.
_PATIENCE = 12
_NARROW = 512
# Guessing goes on while at least this share of the guesses is right.
_MIN_YIELD = 1 / 32
_MAX_GUESSES = 1 << 16

# The types of the object that stands for the variable itself, and of objects that cannot be read.
_VARIABLE, _UNREADABLE = ObjectType("", "variable"), ObjectType("", "unreadable")


class Site(NamedTuple):
    """The references from one field of one type to objects of one type. All are pooled, or none."""

    holder: int
    field: tuple[str, ...]
    is_part: bool
    target: int


@dataclass(frozen=True)
class Census:
    """Objects and references by their numbers. Object 0, of type 0, refers to the variable's own objects."""

    types: list[ObjectType]
    sites: list[Site]
    # For each object.
    addresses: Indices
    type_of: Numbers
    sizes: Indices
    # Whether an earlier census has followed its references, so that this one has not.
    is_known: Flags
    # For each reference.
    holders: Numbers
    targets: Numbers
    site_of: Numbers


class _Level(NamedTuple):
    """Some objects, and their references."""

    addresses: Indices
    type_of: Numbers
    sizes: Indices
    is_known: Flags
    holders: Numbers  # Indices among these objects.
    targets: Indices  # Addresses.
    field_of: Numbers


def take_census(graph: Graph, roots: Indices, known: AddressMap, *, allow_unreadable: bool) -> Census:
    """List what the objects at `roots` lead to, breadth first, without going beyond the `known` objects."""
    return _Traversal(graph, known, allow_unreadable).run(roots[roots != 0])


class _Traversal:
    def __init__(self, graph: Graph, known: AddressMap, allow_unreadable: bool) -> None:
        self._graph = graph
        self._known = known
        self._allow_unreadable = allow_unreadable
        self._types = {_VARIABLE: 0, _UNREADABLE: 1}
        self._fields: dict[tuple[int, tuple[str, ...], bool], int] = {(0, (), False): 0}
        self._numbers = AddressMap()
        self._levels: list[_Level] = []
        self._objects = self._edges = 0

    def run(self, roots: Indices) -> Census:
        zero, zeros = np.zeros(1, np.int64), np.zeros(len(roots), np.int32)
        frontier = self._add(_Level(zero, np.zeros(1, np.int32), zero, zero != 0, zeros, roots, zeros))
        narrow, patience, count = 0, _PATIENCE, 4 * _NARROW
        while len(frontier):
            narrow = narrow + 1 if len(frontier) < _NARROW else 0
            if narrow <= patience:
                steps = range(0, len(frontier), _STEP)
                found = [self._add(self._describe(frontier[at : at + _STEP]), frontier) for at in steps]
                frontier = found[0] if len(found) == 1 else distinct(np.concatenate(found))
                continue
            guesses = self._unseen(np.concatenate([frontier, self._graph.nearby(frontier, count)]))
            level = _reached(self._describe(guesses, are_guesses=True), frontier)
            if (level.type_of == 1).any():
                level = self._describe(level.addresses)
            if len(level.addresses) - len(frontier) > _MIN_YIELD * len(guesses):
                count = min(4 * count, _MAX_GUESSES)
            else:
                narrow, patience, count = 0, 2 * patience, 4 * _NARROW
            frontier = self._add(level)
        return self._joined()

    def _unseen(self, addresses: Indices) -> Indices:
        addresses = distinct(addresses)
        return addresses[self._numbers.get(addresses) < 0]

    def _add(self, level: _Level, waiting: Indices | None = None) -> Indices:
        """Keep a level. Returns the addresses that it refers to which are neither kept nor `waiting`."""
        count = len(level.addresses)
        self._numbers.add(level.addresses, np.arange(self._objects, self._objects + count))
        self._levels.append(level._replace(holders=level.holders + np.int32(self._objects)))
        self._objects += count
        self._edges += len(level.targets)
        needed = _OBJECT_BYTES * self._objects + _EDGE_BYTES * self._edges
        self._graph.session.require(needed, "listing its objects and their references")
        if self._objects >= 1 << 31:
            raise UnreadableError("it is a graph of over 2 billion objects, which is the limit")
        found = self._unseen(level.targets)
        return found if waiting is None or len(waiting) == count else found[positions(waiting, found) < 0]

    def _describe(self, addresses: Indices, *, are_guesses: bool = False) -> _Level:
        type_of, sizes = np.ones(len(addresses), np.int32), np.zeros(len(addresses), np.int64)
        is_known = self._known.get(addresses) >= 0
        holders, targets, fields = [np.empty(0, np.int32)], [np.empty(0, np.int64)], [np.empty(0, np.int32)]
        for each in self._readable(addresses, 0, are_guesses or self._allow_unreadable):
            type_of[each.rows] = number = self._types.setdefault(each.type, len(self._types))
            sizes[each.rows] = each.sizes
            for edges in each.edges:
                field = self._fields.setdefault((number, edges.field, edges.are_parts), len(self._fields))
                own = each.rows[edges.holders]
                wanted = (edges.targets != 0) & ~is_known[own]
                holders.append(own[wanted].astype(np.int32))
                targets.append(edges.targets[wanted])
                fields.append(np.full(len(targets[-1]), field, np.int32))
        references = np.concatenate(holders), np.concatenate(targets), np.concatenate(fields)
        return _Level(addresses, type_of, sizes, is_known, *references)

    def _readable(self, addresses: Indices, first: int, allow_unreadable: bool) -> Iterator[Described]:
        """Describe the objects. If some may be unreadable, they are found by bisection and left out."""
        try:
            found = list(self._graph.describe(addresses))
        except UnreadableError:
            if not allow_unreadable:
                raise
            if half := len(addresses) // 2:
                yield from self._readable(addresses[:half], first, True)
                yield from self._readable(addresses[half:], first + half, True)
        else:
            yield from (each._replace(rows=each.rows + first) for each in found)

    def _joined(self) -> Census:
        addresses, type_of, sizes, is_known, holders, targets, field_of = map(list, zip(*self._levels))
        self._levels.clear()
        types, fields = np.concatenate(type_of), list(self._fields)
        sites: dict[Site, int] = {}
        # A level at a time, so that its 64-bit arrays are freed as their replacements are made.
        for at in range(len(targets)):
            targets[at] = self._numbers.get(targets[at]).astype(np.int32)
            keys = field_of[at].astype(np.int64) << 32 | types[targets[at]]
            used = distinct(keys)
            own = [Site._make((*fields[key >> 32], key & 0xFFFFFFFF)) for key in used.tolist()]
            numbers = np.array([sites.setdefault(site, len(sites)) for site in own], np.int32)
            field_of[at] = numbers[np.searchsorted(used, keys)]
        self._numbers = AddressMap()
        return Census(
            list(self._types),
            list(sites),
            _drained(addresses),
            types,
            _drained(sizes),
            _drained(is_known),
            _drained(holders),
            _drained(targets),
            _drained(field_of),
        )


def _drained(parts: list[NDArray[Any]]) -> NDArray[Any]:
    joined = np.concatenate(parts)
    parts.clear()
    return joined


def by_holder(holders: Numbers, count: int) -> tuple[Indices, Indices]:
    """An order of references that groups them by holder, and where each of `count` holders' group starts."""
    return np.argsort(holders, kind="stable"), offsets_of(np.bincount(holders, minlength=count))


def _reached(level: _Level, start: Indices) -> _Level:
    """The part of a level that the objects at `start` lead to, without leaving the level."""
    targets = positions(level.addresses, level.targets)
    inside = targets >= 0
    order, offsets = by_holder(level.holders[inside], len(level.addresses))
    following, bounds = targets[inside][order].tolist(), offsets.tolist()
    is_reached, waiting = bytearray(len(level.addresses)), positions(level.addresses, start).tolist()
    while waiting:
        if not is_reached[at := waiting.pop()]:
            is_reached[at] = True
            waiting += following[bounds[at] : bounds[at + 1]]
    kept = np.frombuffer(is_reached, bool)
    edges, numbers = kept[level.holders], np.cumsum(kept, dtype=np.int32) - np.int32(1)
    return _Level(
        level.addresses[kept],
        level.type_of[kept],
        level.sizes[kept],
        level.is_known[kept],
        numbers[level.holders[edges]],
        level.targets[edges],
        level.field_of[edges],
    )

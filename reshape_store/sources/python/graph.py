"""Python's objects and the references between them, for the census of a variable that is no tree."""

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.streams import as_stream, flagged
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.graph.protocol import Described, Edges, ObjectType
from reshape_store.sources.python.addresses import Addresses, size_of
from reshape_store.sources.python.grouping import MAX_FIELDS, signature_of
from reshape_store.sources.python.loading import Loader
from reshape_store.sources.python.normal import SCALARS, normal
from reshape_store.sources.python.packed import Container
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    Deferred,
    Fields,
    FileGroup,
    Frame,
    Loaded,
    Objects,
    Pairs,
    Series,
    SetItems,
    SparseParts,
    Structs,
)
from reshape_store.sources.python.rows import Rows, type_of
from reshape_store.sources.session import Session

# Dictionaries with one set of text keys count as a struct type. Where keys are data there are countless such
# sets, so only the most common ones count, and the other dictionaries are containers.
_MAX_KEY_SETS = 32
_DICT = ObjectType("dict")
# The memory for the record of an object, and how many are visited between two checks of the limit.
_OBJECT_COST = 500
_CHECK_EVERY = 1 << 14
_FILE_RANGE = 1 << 40


@dataclass(slots=True)
class _Object:
    original: Any
    address: int
    size: int
    position: int  # In the order of visits.
    type: ObjectType = _DICT
    # The addresses of the objects that it holds, and the field that each is in, if it has fields.
    targets: Sequence[int] = ()
    fields: Sequence[str] = ()


class PythonGraph:
    """The objects of one source. They are visited only when a census asks for a variable's address."""

    def __init__(self, session: Session, *, from_file: bool) -> None:
        self.session = session
        self.from_file = from_file
        self.addresses = Addresses()
        self._loader = Loader(session, from_file=from_file, may_share=True)
        self._visited: list[_Object] = []
        self._by_id: dict[int, _Object] = {}
        self._by_address: dict[int, _Object] = {}
        self._waiting: deque[tuple[_Object, Any]] = deque()
        # One instance of each type, for all its objects.
        self._types: dict[ObjectType, ObjectType] = {}
        self._key_sets: set[ObjectType] = set()
        # The variable being read, its first address, and whether its objects have been visited.
        self._variable: Hashable = None
        self._origin = 0
        self._is_visited = False

    def begin(self, variable: Hashable) -> None:
        """Start to read a variable. Files share no objects, so each has its own range of addresses.

        Starting again gives the same addresses, so they do not depend on an attempt that --resume skips.
        """
        if variable != self._variable:
            self._variable, self._is_visited = variable, False
            self._origin += _FILE_RANGE
        if self.from_file and not self._is_visited:
            self.addresses.restart(self._origin)

    def visit(self, values: Sequence[Any]) -> Indices:
        """Record every object that the values lead to. Return their addresses, with 0 for no object."""
        first, addresses = len(self._visited), list(map(self._address, values))
        while self._waiting:
            self._follow(*self._waiting.popleft())
        self._choose_key_sets(self._visited[first:])
        self.addresses.keep()
        self._is_visited = True
        return np.array(addresses, np.int64)

    def describe(self, addresses: Indices) -> Iterator[Described]:
        objects = [self._by_address[address] for address in addresses.tolist()]
        by_type: dict[ObjectType, list[int]] = defaultdict(list)
        for row, each in enumerate(objects):
            by_type[each.type].append(row)
        for object_type, rows in by_type.items():
            alike = [objects[row] for row in rows]
            sizes = np.array([each.size for each in alike], np.int64)
            yield Described(object_type, np.array(rows), sizes, _edges(alike))

    def nearby(self, addresses: Indices, count: int) -> Indices:
        start = max(self._by_address[address].position for address in addresses.tolist()) + 1
        return np.array([each.address for each in self._visited[start : start + count]], np.int64)

    def rows(self, addresses: Indices) -> Column:
        objects = [self._by_address[address].original for address in addresses.tolist()]
        column = Rows(self._loader, self.addresses).inlined(objects, set(map(type, objects)), ())
        return flagged(as_stream(column), in_memory=True)

    def _address(self, value: Any) -> int:
        """Return a value's address. An object that is new waits to be followed."""
        if type(value) in SCALARS:
            return 0
        if known := self._by_id.get(id(value)):
            return known.address
        if type(value) in (dict, list, Pairs, Container):
            form = normal(value)
        else:
            try:
                (original,), types = self._loader.originals([value])
                if original is not value:
                    return self._address(original)
                (form,), _ = self._loader.normal_forms([value], types)
            except UnreadableError:
                return 0  # Reading the variable reports it with its path, unless it is not selected.
            if type(form) in SCALARS or isinstance(form, np.generic):
                return 0
        size = size_of(form)
        found = _Object(value, self.addresses.assign_one(value, size), size, len(self._visited))
        self._by_id[id(value)] = self._by_address[found.address] = found
        self._visited.append(found)
        self._waiting.append((found, form))
        if not len(self._visited) % _CHECK_EVERY:
            self.session.require(_OBJECT_COST * len(self._visited), "its index of Python objects")
        return found.address

    def _follow(self, holder: _Object, form: Any) -> None:
        if type(form) is FileGroup:
            keep_loaded(form, range(1, len(form), 2))
        names, values = _contents(form)
        addresses = list(map(self._address, values))
        holder.targets = tuple(filter(None, addresses))
        holder.fields = tuple(name for name, address in zip(names, addresses) if address)
        if isinstance(form, Pairs):
            name = type(holder.original).__name__ if type(form) is Fields else "dict"
            found = ObjectType(name, frozenset(names), is_struct=True) if names else _DICT
        else:
            # Were all lists one type, a struct with a list of numbers would seem to hold itself.
            found = ObjectType(_name(form), (signature_of(form), bool(holder.targets)))
        holder.type = self._types.setdefault(found, found)

    def _choose_key_sets(self, objects: list[_Object]) -> None:
        dictionaries = [each for each in objects if each.type.is_struct and each.type.name == "dict"]
        counts = Counter(each.type for each in dictionaries)
        least = 0 if len(counts) <= _MAX_KEY_SETS else len(dictionaries) / _MAX_KEY_SETS
        self._key_sets.update(key_set for key_set, count in counts.items() if count >= least)
        for each in dictionaries:
            if each.type not in self._key_sets:
                each.type, each.fields = _DICT, ()


def keep_loaded(values: list[Any], indices: Sequence[int]) -> None:
    """Replace deferred values by what they load, since loading one again would make other objects."""
    for at in indices:
        if isinstance(values[at], Deferred):
            with contextlib.suppress(UnreadableError):  # Reading the variable reports it.
                values[at] = Loaded(type(values[at]).load_all([values[at]])[0], values[at])


def _contents(form: Any) -> tuple[Sequence[str], Sequence[Any]]:
    """Return the values that an object in normal form holds, and the field of each, if it has fields."""
    match form:
        case Pairs():
            keys = form[::2]
            is_struct = type(form) is Fields or (len(keys) <= MAX_FIELDS and set(map(type, keys)) == {str})
            return (keys, form[1::2]) if is_struct else ((), form)
        case list() | tuple():
            return (), form
        case Objects():
            return (), form.items
        case Series() if form.objects:
            return (), form.objects()
        case Structs():
            return _columns({name: normal(each) for name, each in form.fields.items()})
        case Frame():
            return _columns(form.columns())
    return (), ()


def _columns(columns: dict[str, Any]) -> tuple[list[str], list[Any]]:
    cells = [(name, value) for name, column in columns.items() for value in _contents(column)[1]]
    return [name for name, _ in cells], [value for _, value in cells]


def _name(form: Any) -> str:
    if isinstance(form, list | tuple):
        return "set" if type(form) is SetItems else type(form).__name__
    if isinstance(form, SparseParts):
        return form.source_type
    return type_of(form.table.array(form) if isinstance(form, ArrayRef) else form)


def _edges(objects: list[_Object]) -> list[Edges]:
    found: dict[tuple[str, ...], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for row, each in enumerate(objects):
        for name, target in zip(each.fields, each.targets):
            holders, targets = found[name,]
            holders.append(row)
            targets.append(target)
        if each.targets and not each.fields:
            holders, targets = found[()]
            holders += [row] * len(each.targets)
            targets += each.targets
    return [
        Edges(field, np.array(holders, np.int64), np.array(targets, np.int64))
        for field, (holders, targets) in found.items()
    ]

"""The subsystem of a MAT file, which holds the properties of all its objects.

MathWorks does not document it. It is one cell array: first the metadata, then an empty cell, then the values
of properties, and last a cell with each class's defaults. An object elsewhere in the file is only a handle:
the uint32 numbers HANDLE_TAG, a rank, the dimensions, an object number for each element, and a class number.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.streams import MixedPart, mixed, sliced
from reshape_store.errors import UnreadableError
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.sources.batching import Trail
from reshape_store.sources.following import Follow
from reshape_store.sources.h5.block import rows_by_key
from reshape_store.sources.matlab.values import loaded_integers, single
from reshape_store.sources.reshaping import only_row
from reshape_store.sources.session import Session

HANDLE_TAG = 0xDD000000
NO_SUBSYSTEM = "it is a MATLAB object, and the subsystem that holds its value is missing or damaged"

# Stands for the subsystem among a trail's ancestors. No object has a negative address.
_INSIDE = -1
_VERSIONS = (2, 3, 4)
# The version, the number of names, and where each of eight regions starts. The names follow.
_HEADER_BYTES = 40
# How a property is stored: as one of the names, in a cell, or as the number itself.
_NAME, _CELL, _NUMBER = 0, 1, 2
_UNSAVED = (-1, 0)
_FIRST_VALUE = 2
# The memory that each byte of the metadata takes once it is parsed.
_METADATA_COST = 16


def is_inside(trail: Trail) -> bool:
    """Whether these rows are part of a property. There, nothing but its content marks an object."""
    return bool((trail.ancestors[:1] == _INSIDE).any())


def is_enumeration(fields: Sequence[str], trail: Trail) -> bool:
    return "EnumerationInstanceTag" in fields and is_inside(trail)


class Subsystem:
    def __init__(self, cells: Indices, follow: Follow, session: Session, file: Location) -> None:
        """`cells` has the address of each cell, and `follow` decodes the values at some addresses."""
        self.session, self.file = session, file
        self._cells, self._follow = cells, follow
        _check(len(cells) > _FIRST_VALUE)
        stored = only_row(follow(cells[:1], Trail.start()))
        session.require(_METADATA_COST * len(stored), "the list of its objects")
        data = loaded_integers(stored.evolve(source_shape=None)).astype(np.uint8).tobytes()
        _check(len(data) >= _HEADER_BYTES)
        version, _, *starts = np.frombuffer(data, "<u4", 7).tolist()
        if version not in _VERSIONS:
            raise UnreadableError(f"it is a MATLAB object in a subsystem of the unknown version {version}")
        _check(all(a <= b for a, b in pairwise([_HEADER_BYTES, *starts, len(data)])))
        names = data[_HEADER_BYTES : starts[0]].decode(errors="replace").split("\0")
        self._names = ["", *filter(None, names)]
        self._classes, by_method, self._objects, plain = (
            np.frombuffer(data, "<u4", (b - a) // 4, a).tolist() for a, b in pairwise(starts)
        )
        # A class with a `saveobj` method has its properties in a region of their own.
        self._by_method, self._plain = _Records(by_method), _Records(plain)

    def class_name(self, number: int) -> str:
        _check(0 < number < len(self._classes) // 4)
        return ".".join(filter(None, map(self._name, self._classes[4 * number : 4 * number + 2])))

    def property(self, objects: Indices, name: str, trail: Trail) -> Column:
        """One row for each of these objects of one class, with the value of one property."""
        kinds, values = np.array([self._find(each, name) for each in objects.tolist()], np.int64).T
        trail, parts = trail.descend(np.full(len(objects), _INSIDE)), list[MixedPart]()
        for rows in rows_by_key(kinds):
            kind, own = kinds[rows[0]], values[rows]
            if kind == _CELL:
                _check(own.max() + _FIRST_VALUE < len(self._cells))
                parts.append((rows, self._follow(self._cells[own + _FIRST_VALUE], trail[rows])))
            elif kind == _NAME:
                parts.append((rows, text_column(list(map(self._name, own.tolist())), source_type="char")))
            elif kind == _NUMBER:
                parts.append((rows, Ragged(np.arange(len(own) + 1), Dense(own), np.ones((len(own), 2), int))))
            else:
                _check(kind == _UNSAVED[0])
                default = self._default(int(objects[0]), name, trail[rows[:1]])
                parts.append((rows, collect(default).gather(Ranges.each(np.zeros_like(rows)))))
        return mixed(len(objects), parts)

    def _name(self, number: int) -> str:
        _check(number < len(self._names))
        return self._names[number]

    def _find(self, number: int, name: str) -> tuple[int, int]:
        """How an object stores a property, and the number that goes with that."""
        _check(0 < number < len(self._objects) // 6)
        by_method, plain = self._objects[6 * number + 3 : 6 * number + 5]
        record = self._by_method[by_method] if by_method else self._plain[plain]
        for at in range(0, len(record), 3):
            if self._name(record[at]) == name:
                return record[at + 1], record[at + 2]
        return _UNSAVED

    def _default(self, number: int, name: str, trail: Trail) -> Column:
        classes, own = only_row(self._follow(self._cells[-1:], trail)), self._objects[6 * number]
        _check(own < len(classes))
        defaults = single(sliced(classes, own, own + 1))
        if not isinstance(defaults, Table) or name not in defaults.fields:
            raise UnreadableError(f"it lacks the property {name!r}")
        return defaults.fields[name]


class _Records:
    """A region of records. Each is a count and that many triples, padded to an even number of words."""

    def __init__(self, words: list[int]) -> None:
        self._words, self._starts, at = words, list[int](), 0
        while at < len(words):
            self._starts.append(at)
            at += 2 + 3 * words[at] & ~1

    def __getitem__(self, number: int) -> list[int]:
        _check(number < len(self._starts))
        start = self._starts[number] + 1
        stop = start + 3 * self._words[start - 1]
        _check(stop <= len(self._words))
        return self._words[start:stop]


def _check(is_right: object) -> None:
    if not is_right:
        raise UnreadableError(NO_SUBSYSTEM)

"""Values of a pickle that are still nodes, so that a column of them needs no Python object for each."""

import datetime
import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol, overload

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text, TextKind
from reshape_store.kernels import pickles
from reshape_store.kernels.pickles import Ids, Nodes
from reshape_store.kernels.ranges import Indices, Ranges, gather_bytes
from reshape_store.sources.python.placeholders import Pairs, SetItems

CONTAINER_TYPES: dict[int, type] = {
    pickles.TUPLE: tuple,
    pickles.LIST: list,
    pickles.DICT: Pairs,
    pickles.SET: SetItems,
}
_EXAMPLES = {kind: cls() for kind, cls in CONTAINER_TYPES.items()}
_EXAMPLES |= {pickles.NONE: None, pickles.BOOL: False, pickles.INT: 0, pickles.FLOAT: 0.0}
_EXAMPLES |= {pickles.TEXT: "", pickles.BYTES: b""}
_EXAMPLES |= {pickles.DATE: datetime.date.min, pickles.DATETIME: datetime.datetime.min}
_EXAMPLES |= {pickles.TIMEDELTA: datetime.timedelta(0)}
_EXAMPLES |= {pickles.ZONED: datetime.datetime.min.replace(tzinfo=datetime.UTC)}
_MAX_TYPES = 64
# Fewer values are made faster one by one than with NumPy.
MANY_VALUES = 64


class Pickle(Protocol):
    """Makes the Python values of a pickle's nodes. An object is the same one each time."""

    nodes: Nodes

    def values(self, ids: Ids) -> list[Any]: ...
    def numpy_example(self, node: int) -> Any: ...


class Container:
    """A list, tuple, dictionary or set of a pickle whose items have not been made."""

    __slots__ = ("cls", "node", "pickle")

    def __init__(self, pickle: Pickle, node: int, cls: type) -> None:
        self.pickle, self.node, self.cls = pickle, node, cls

    def packed(self) -> "Packed":
        return Packed(self.pickle, self._items())

    def unpacked(self) -> Any:
        """The Python container. Those among its items stay packed."""
        return self.cls(self.pickle.values(self._items()))

    def _items(self) -> Ids:
        nodes = self.pickle.nodes
        start = nodes.values.item(self.node)
        return nodes.edges[start : start + nodes.lengths.item(self.node)]


class Packed(Sequence[Any]):
    """Some nodes of a pickle. Indexing and iterating make their Python values, and no other method does."""

    def __init__(self, pickle: Pickle, ids: Ids) -> None:
        self.pickle = pickle
        self.ids = ids
        self._nodes = pickle.nodes

    @classmethod
    def of(cls, containers: Sequence[Container]) -> "Packed | None":
        """The containers as one sequence, or None if they are from several pickles."""
        if len({each.pickle for each in containers}) > 1:
            return None
        return cls(containers[0].pickle, np.array([each.node for each in containers], np.int32))

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, which: int) -> Any: ...
    @overload
    def __getitem__(self, which: slice | Indices) -> "Packed": ...
    def __getitem__(self, which: int | slice | Indices) -> Any:
        if isinstance(which, slice | np.ndarray):
            return Packed(self.pickle, self.ids[which])
        return self.pickle.values(self.ids[[which]])[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.pickle.values(self.ids))

    def examples(self) -> tuple[list[Any], Indices] | None:
        """An example of each type, dtype and rank among the values, and for each value the index of its own.

        Returns None if some value is of a type that cannot be read in bulk.
        """
        nodes = self._nodes
        kinds = nodes.kinds.take(self.ids)
        kinds[kinds == pickles.STRING] = pickles.TEXT
        found, codes = distinct(kinds)
        examples = [_EXAMPLES.get(kind) for kind in found.tolist()]
        for code, kind in enumerate(found.tolist()):
            if kind in _EXAMPLES:
                continue
            if kind not in (pickles.NUMBER, pickles.ARRAY):
                return None
            rows = np.flatnonzero(kinds == kind)
            ids = self.ids[rows]
            _, types = distinct(nodes.child(ids, 1))
            if kind == pickles.ARRAY:
                ranks = nodes.lengths[nodes.child(ids, 2)]
                _, types = distinct(types * (ranks.max() + 1) + ranks)
            if (count := int(types.max()) + 1) > _MAX_TYPES:
                return None
            own = [self.pickle.numpy_example(int(ids[np.argmax(types == at)])) for at in range(count)]
            if any(each is None for each in own):
                return None
            codes[rows] = np.where(types, types + len(examples) - 1, code)
            examples[code] = own[0]
            examples += own[1:]
        return examples, codes

    def distinct_values(self) -> tuple[list[Any], Indices]:
        """The value of each distinct node, and for each value its index among those."""
        ids, codes = distinct(self.ids)
        return self.pickle.values(ids.astype(np.int32)), codes

    def have_objects(self) -> NDArray[np.bool_]:
        """Whether each value has a Python object already. Only those can be shared, apart from constants."""
        return self._nodes.flags.take(self.ids) & pickles.NEEDED > 0

    @cached_property
    def ranges(self) -> Ranges:
        """Where the items of containers lie among the edges, or the bytes of text in the pool.

        The length of an array is its number of elements, and that of a number or None is 0.
        """
        return Ranges(self._nodes.values.take(self.ids), self._nodes.lengths.take(self.ids))

    def items(self) -> "Packed":
        """The items of containers, end to end."""
        edges = self._nodes.edges
        found = gather_bytes(edges.view(np.uint8), self.ranges.scaled(edges.itemsize))
        return Packed(self.pickle, found.view(edges.dtype))

    def moments_and_zones(self) -> tuple["Packed", "Packed"]:
        """The two parts of datetimes that have time zones."""
        moments, zones = (Packed(self.pickle, self._nodes.child(self.ids, at)) for at in (0, 1))
        return moments, zones

    def text(self, kind: TextKind) -> Text:
        return Text(self.ranges.offsets, Dense(gather_bytes(self._nodes.pool, self.ranges)), kind=kind)

    def numbers(self, example: Any) -> NDArray[Any]:
        """The values as an array. They are all of the example's type."""
        nodes = self._nodes
        if not isinstance(example, np.generic):
            bits = nodes.values.take(self.ids)
            if time_dtype := pickles.TIME_DTYPES.get(nodes.kinds.item(self.ids[0])):
                return bits.view(time_dtype)
            return bits.astype(bool) if type(example) is bool else bits.view(type(example))
        (dtype,) = self.pickle.values(nodes.child(self.ids[:1], 1))
        data = gather_bytes(nodes.pool, Packed(self.pickle, nodes.child(self.ids, 0)).ranges)
        return data.astype(bool) if dtype.dtype.kind == "b" else data.copy().view(dtype.dtype)


def unpack_all(containers: Sequence[Container]) -> list[Any]:
    """Each container `unpacked`, with the items of many made at once."""
    found: list[Any] = []
    for _, group in itertools.groupby(containers, operator.attrgetter("pickle")):
        run = list(group)
        if len(run) < MANY_VALUES or not (packed := Packed.of(run)):
            found += map(Container.unpacked, run)
            continue
        items, bounds = list(packed.items()), itertools.pairwise(packed.ranges.offsets.tolist())
        found += [each.cls(items[start:stop]) for each, (start, stop) in zip(run, bounds)]
    return found


def take(values: Sequence[Any], rows: Indices) -> Sequence[Any]:
    return values[rows] if isinstance(values, Packed) else list(map(values.__getitem__, rows.tolist()))


def distinct(numbers: NDArray[Any]) -> tuple[Indices, Indices]:
    """Like `np.unique` with `return_inverse`, but with no sorting unless the numbers lie far apart."""
    low, high = (int(numbers.min()), int(numbers.max())) if len(numbers) else (0, -1)
    if low >= high:
        return np.arange(low, high + 1), np.zeros(len(numbers), np.int64)
    if high - low > 4 * len(numbers):
        found, codes = np.unique(numbers, return_inverse=True)
        return found.astype(np.int64), codes
    shifted, is_used = np.subtract(numbers, low, dtype=np.int64), np.zeros(high - low + 1, bool)
    is_used[shifted] = True
    return np.flatnonzero(is_used) + low, (np.cumsum(is_used) - 1).take(shifted)

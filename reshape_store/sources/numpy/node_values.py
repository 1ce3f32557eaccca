"""Make the Python values of a pickle's nodes: the needed ones at once, and the others on demand."""

import codecs
import contextlib
import datetime
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.kernels import pickles
from reshape_store.kernels.pickles import NEEDED, RECALLED, Ids, Nodes
from reshape_store.sources.numpy import constructors
from reshape_store.sources.numpy.array_table import ArrayUnpickler
from reshape_store.sources.numpy.constructors import Dtype, Name, Span, construct, dtype_of, require
from reshape_store.sources.numpy.evaluation import Evaluator
from reshape_store.sources.numpy.headers import MalformedError
from reshape_store.sources.numpy.regions import Region
from reshape_store.sources.python.normal import SCALARS
from reshape_store.sources.python.packed import CONTAINER_TYPES, MANY_VALUES, Container, Packed, distinct
from reshape_store.sources.python.placeholders import ArrayRef, Call, Global, Pairs, SetItems
from reshape_store.sources.session import Session

# Nodes are evaluated, and their memory is accounted for, this many at a time.
_CHUNK = 1 << 14
# The memory for a Python value without its contents, and for an entry of a dictionary.
_VALUE_COST = 48
_ENTRY_COST = 100
# Ordinary pickles take these from the memo again and again. None holds other objects or has an identity.
_NO_IDENTITY = SCALARS | {Name, Global, Dtype, Span, datetime.timezone}
_EXTENDED: dict[int, type[list[Any]]] = {
    pickles.APPEND: list,
    pickles.SET_ITEMS: Pairs,
    pickles.ADD_ITEMS: SetItems,
}
# By kind, the memory that a value takes for each unit of its node's length.
_LENGTH_COSTS = np.zeros(pickles.DISCARD + 1, np.int64)
_LENGTH_COSTS[[pickles.TEXT, pickles.BYTES, pickles.STRING, pickles.LITERAL]] = 1
_LENGTH_COSTS[[pickles.TUPLE, *_EXTENDED]] = 8


class NodeValues:
    def __init__(
        self,
        nodes: Nodes,
        region: Region,
        session: Session,
        charge: Callable[[int], None],
        read: Callable[[Call], Any] | None,
    ) -> None:
        self.nodes = nodes
        self._region = region
        self._charge = charge
        self._arrays = ArrayUnpickler(nodes, region, session, charge)
        self.evaluator = Evaluator(self._arrays, session, charge, read)
        # A memoryview is faster to index than an array, and gives Python's own numbers.
        self._kinds, self._flags, self._lengths = nodes.kinds.data, nodes.flags.data, nodes.lengths.data
        self._values, self._floats = nodes.values.data, nodes.values.view(np.float64).data
        self._edges, self._pool = nodes.edges.data, nodes.pool.data
        # The values of the needed nodes, and of those made since that must stay the same objects.
        self._needed: Any = {}
        self._kept: dict[int, Any] = {}

    def check_names(self) -> None:
        """Raise if the pickle has a name that ends its reading."""
        for node in np.flatnonzero(self.nodes.kinds == pickles.GLOBAL).tolist():
            parts = self._edges[self._values[node] :][:2]
            if all(self._kinds[each] == pickles.TEXT for each in parts):
                with contextlib.suppress(MalformedError):
                    self.evaluator.find(*map(self._plain, parts))

    def evaluate(self, root: int) -> tuple[Any, bool]:
        """Evaluate the needed nodes in order. Return the root's value, and whether any object is shared."""
        nodes = self.nodes
        count = int(np.count_nonzero(nodes.flags & NEEDED))
        self._charge(min(8 * len(nodes), _ENTRY_COST * count))
        if 8 * len(nodes) < _ENTRY_COST * count:
            self._needed = [None] * len(nodes)
        for start in range(0, len(nodes), _CHUNK):
            ids = np.flatnonzero(nodes.flags[start : start + _CHUNK] & NEEDED) + start
            self._charge(_VALUE_COST * len(ids) + int(_LENGTH_COSTS[nodes.kinds[ids]] @ nodes.lengths[ids]))
            if len(ids) >= MANY_VALUES:
                is_simple, simple = self._simple(ids)
                for node, value in zip(ids[is_simple].tolist(), simple[is_simple].tolist()):
                    self._needed[node] = value
                ids = ids[~is_simple]
            self._evaluate(
                *(each.tolist() for each in (ids, nodes.kinds[ids], nodes.values[ids], nodes.lengths[ids]))
            )
        self.evaluator.objects += self._arrays.check_sizes(self._needed)
        recalled = np.flatnonzero((nodes.flags & RECALLED > 0) & (nodes.kinds > pickles.LITERAL)).tolist()
        shares = nodes.shares or not {type(self._needed[node]) for node in recalled} <= _NO_IDENTITY
        return self._value(root), shares

    def values(self, ids: Ids) -> list[Any]:
        self._charge(_VALUE_COST * len(ids))
        if len(ids) < MANY_VALUES:
            return list(map(self._value, ids.tolist()))
        found: list[Any] = []
        for start in range(0, len(ids), _CHUNK):
            own = ids[start : start + _CHUNK]
            is_simple, values = self._simple(own)
            self._charge(int(self.nodes.lengths[own[is_simple]].sum()))
            others, codes = distinct(own[~is_simple])
            values[~is_simple] = np.fromiter(map(self._value, others.tolist()), object, len(others))[codes]
            found += values.tolist()
        return found

    def numpy_example(self, node: int) -> Any:
        """The value of a NumPy scalar or array, or None if those like it cannot be read in bulk."""
        value = self._value(node)
        return value if isinstance(value, np.generic | ArrayRef) else None

    def _simple(self, ids: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """Make numbers, dates, and text that is used once. Return which nodes those are, and the values."""
        nodes = self.nodes
        kinds, numbers, values = nodes.kinds[ids], nodes.values[ids], np.empty(len(ids), object)
        is_int, is_float = kinds == pickles.INT, kinds == pickles.FLOAT
        is_text = (kinds == pickles.TEXT) & (nodes.flags[ids] & RECALLED == 0)
        values[is_int], values[is_float] = numbers[is_int], numbers[is_float].view(np.float64)
        for kind, dtype in pickles.TIME_DTYPES.items():
            values[kinds == kind] = numbers[kinds == kind].view(dtype)
        values[is_text] = Packed(self, ids[is_text]).text("string").read_objects()
        return ((kinds >= pickles.INT) & (kinds <= pickles.TIMEDELTA)) | is_text, values

    def _evaluate(self, ids: list[int], kinds: list[int], starts: list[int], lengths: list[int]) -> None:
        made, edges, evaluator = self._needed, self._edges, self.evaluator
        value_of = made.__getitem__
        for node, kind, start, length in zip(ids, kinds, starts, lengths):
            if kind <= pickles.ARRAY:
                made[node] = self._plain(node)
            elif kind == pickles.TUPLE:
                made[node] = tuple(map(value_of, edges[start : start + length]))
            elif kind <= pickles.SET:
                made[node] = CONTAINER_TYPES[kind]()
            elif kind <= pickles.ADD_ITEMS:
                items = map(value_of, edges[start : start + length])
                evaluator.extend(made[edges[start - 1]], _EXTENDED[kind], items)
            elif kind == pickles.CALL:
                made[node] = evaluator.call(made[edges[start]], made[edges[start + 1]])
            elif kind == pickles.LITERAL:
                made[node] = construct(_literal, bytes(self._pool[start : start + length]))
            else:
                made[node] = self._effect(kind, *edges[start : start + length])

    def _effect(self, kind: int, first: int, *others: int) -> Any:
        made, evaluator = self._needed, self.evaluator
        match kind:
            case pickles.PERSISTENT:
                return evaluator.persistent(made[first])
            case pickles.GLOBAL:
                return evaluator.find(made[first], made[others[0]])
            case pickles.INSTANCE:
                return evaluator.instance(made[first], made[others[0]])
            case pickles.OBJECT_ARRAY:
                dtype, listed = others
                items = (
                    made[listed] if self._flags[listed] & NEEDED else Container(self, listed, list).packed()
                )
                evaluator.objects += 1
                return self._arrays.build((made[first], made[dtype], False, items))
            case pickles.BUILD:
                made[first] = evaluator.with_state(made[first], made[others[0]])
            case pickles.DISCARD:
                evaluator.discard(made[first])
        return None

    def _value(self, node: int) -> Any:
        flags, kind = self._flags[node], self._kinds[node]
        if flags & NEEDED:
            return self._needed[node]
        if kind <= pickles.TIMEDELTA:
            return self._plain(node)
        if (value := self._kept.get(node)) is None:
            value = (
                Container(self, node, CONTAINER_TYPES[kind]) if kind > pickles.ARRAY else self._plain(node)
            )
            if kind >= pickles.ARRAY or flags & RECALLED:
                self._kept[node] = value
                self._charge(_ENTRY_COST)
            if kind <= pickles.STRING:
                self._charge(self._lengths[node])
        return value

    def _plain(self, node: int) -> Any:
        """The value of a node that holds no other values."""
        kind, start = self._kinds[node], self._values[node]
        if kind <= pickles.FLOAT:
            return (None, start != 0, start, self._floats[node])[kind]
        if kind <= pickles.TIMEDELTA:
            return self.nodes.values[node].view(pickles.TIME_DTYPES[kind]).item()
        if kind <= pickles.STRING:
            data = self._pool[start : start + self._lengths[node]]
            return bytes(data) if kind == pickles.BYTES else str(data, "utf-8", "surrogateescape")
        if kind <= pickles.STRING_SPAN:
            return Span(self._region, start, self._lengths[node], kind == pickles.STRING_SPAN, self._charge)
        if kind == pickles.ZONED:
            return self._plain(self._edges[start]).replace(tzinfo=self._needed[self._edges[start + 1]])
        dtype = self._needed[self._edges[start + 1]]
        if kind == pickles.ARRAY:
            return self._arrays.of_node(node, dtype_of(dtype), self._lengths[self._edges[start + 2]])
        return constructors.scalar(dtype, self._plain(self._edges[start]))


def _literal(text: bytes) -> Any:
    """The value of an opcode and its argument. Most are lines of text, as protocol 0 has them."""
    code, line = chr(text[0]), text[1:]
    match code:
        case "I" if line in (b"00", b"01"):
            return line == b"01"
        case "I" | "L":
            return int(line.removesuffix(b"L"))
        case "F":
            return float(line)
        case "V":
            return line.decode("raw-unicode-escape")
        case "X":
            return line.decode("utf-8", "surrogatepass")
        case "\x8a":
            return int.from_bytes(line, "little", signed=True)
    require(len(line) > 1 and line[0] == line[-1] and line[0] in b"'\"")
    with warnings.catch_warnings(action="ignore"):  # An unknown escape stays as it is, as in `pickle`.
        return codecs.escape_decode(line[1:-1])[0].decode(errors="surrogateescape")

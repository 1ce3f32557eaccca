"""Follow a pickle's opcodes, and record what they make as numbered nodes in flat arrays.

Nothing is hashed, called or recursed into, and every size is checked against the file. Nodes are numbered in
the order of their opcodes. Each has a kind, a value and a length:

| Kind | Value and length |
|---|---|
| `NONE`, `BOOL`, `INT`, `FLOAT` | The value is the number, or its bits |
| `DATE`, `DATETIME`, `TIMEDELTA` | The value is that of NumPy's type in `TIME_DTYPES` |
| `TEXT`, `BYTES`, `STRING` | A range of `pool`. `TEXT` is valid UTF-8, and `STRING` is Python 2's string |
| `SPAN`, `STRING_SPAN` | A range of the file, for bytes that were skipped |
| `LITERAL` | A range of `pool`: an opcode, and its argument, which the kernel does not decode |
| `TUPLE`, `LIST`, `DICT`, `SET` | A range of `edges`, which lists the items. Keys and values alternate |
| `APPEND`, `SET_ITEMS`, `ADD_ITEMS` | A range of `edges`. The edge before it leads to the container |
| `ZONED` | A range of `edges`: a `DATETIME`, and the call that makes its `datetime.timezone` |
| `NUMBER` | A range of `edges`: the bytes and the dtype of a NumPy scalar |
| `ARRAY` | Where `edges` has the span, dtype and shape of an array, and how many elements that has |
| `OBJECT_ARRAY` | A range of `edges`: a shape, a dtype and a list |
| `ALIAS` | A call that another node has replaced. No edge leads to it |
| The others | A range of `edges`: the operands of the opcode |
"""

import ctypes
import enum
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.errors import UnreadableError
from reshape_store.kernels import compiled
from reshape_store.kernels.ranges import Bytes, Indices

NONE, BOOL, INT, FLOAT, DATE, DATETIME, TIMEDELTA, TEXT, BYTES, STRING, SPAN, STRING_SPAN = range(12)
ZONED, NUMBER, ARRAY, TUPLE, LIST, DICT, SET, ALIAS, APPEND, SET_ITEMS, ADD_ITEMS = range(12, 23)
LITERAL, GLOBAL, CALL, INSTANCE, OBJECT_ARRAY, PERSISTENT, BUILD, DISCARD = range(23, 31)
TIME_DTYPES = {DATE: "M8[D]", DATETIME: "M8[us]", TIMEDELTA: "m8[us]"}
# The flags of a node: that it must be evaluated, and that the pickle refers to it more than once.
NEEDED, RECALLED = 1, 2

Ids = NDArray[np.int32]

_MAX_NODES = (1 << 31) - 2
# The arrays of the kernel's `Machine` in order, each with its dtype and the extent that counts its entries.
_ARRAYS = (
    ("kinds", np.uint8, "nodes"),
    ("flags", np.uint8, "nodes"),
    ("values", np.int64, "nodes"),
    ("lengths", np.int64, "nodes"),
    ("edges", np.int32, "edges"),
    ("pool", np.uint8, "pool"),
    ("stack", np.int32, "stack"),
    ("marks", np.int64, "marks"),
    ("memo", np.int64, "memo"),
)
_EXTENTS = ("nodes", "edges", "pool", "stack", "marks", "memo")
_FIRST_CAPACITY = 64


class Status(enum.IntEnum):
    DONE = 0
    NEEDS_INPUT = 1
    NEEDS_ROOM = 2
    CUT_SHORT = 3
    DAMAGED = 4
    UNKNOWN_OPCODE = 5
    OUT_OF_BAND = 6


class _Extent(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("used", "capacity", "wanted")]


class _State(ctypes.Structure):
    _fields_ = [
        *((name, _Extent) for name in _EXTENTS),
        *((name, ctypes.c_int64) for name in ("position", "scattered_items", "shares")),
        ("counters", ctypes.c_int64 * 3),
        ("tables", ctypes.c_int32 * (3 + 256 + 2048 + 16 + 16)),
    ]


_Machine = ctypes.c_void_p * (1 + len(_ARRAYS))
_follow = compiled.kernel("follow_pickle", compiled.INT, _Machine, compiled.BYTES, *[compiled.INT] * 3)
_finish = compiled.kernel("finish_pickle", None, _Machine)


class Nodes:
    """The nodes of one pickle."""

    kinds: Bytes
    flags: Bytes
    values: Indices
    lengths: Indices
    edges: Ids
    pool: Bytes
    stack: Ids

    def __init__(self, offset: int, charge: Callable[[int], None]) -> None:
        """The pickle starts at `offset` in its file. `charge` gets the memory that is about to be used."""
        self._charge = charge
        self._state = _State(*[_Extent(capacity=_FIRST_CAPACITY)] * len(_EXTENTS), offset)
        self._machine = _Machine(ctypes.addressof(self._state))
        for at, (name, dtype, _) in enumerate(_ARRAYS, 1):
            setattr(self, name, array := np.empty(_FIRST_CAPACITY, dtype))
            self._machine[at] = array.ctypes.data

    def __len__(self) -> int:
        return int(self._state.nodes.used)

    @property
    def position(self) -> int:
        """Where the next opcode is in the file."""
        return int(self._state.position)

    @property
    def shares(self) -> bool:
        """Whether the pickle refers to an array or a container, other than a constant tuple, twice."""
        return bool(self._state.shares)

    def follow(self, window: Bytes, base: int, end: int) -> Status:
        """Follow the opcodes in a window that starts at `base`, in a file that ends at `end`."""
        while (status := _follow(self._machine, window, len(window), base, end)) == Status.NEEDS_ROOM:
            for name in _EXTENTS:
                extent = getattr(self._state, name)
                if extent.wanted > extent.capacity:
                    # Small steps waste little memory, and large arrays grow without being copied.
                    self._resize(name, extent.wanted + max(extent.capacity // 8, min(extent.wanted, 1 << 16)))
        return Status(status)

    def finish(self, root: int | None) -> None:
        """Make the nodes ready for use. All that `root` holds is flagged as needed."""
        if root is not None:
            self.flags[root] |= NEEDED
        self._resize("edges", self._state.edges.used + self._state.scattered_items)
        _finish(self._machine)
        for name in _EXTENTS:
            self._resize(name, getattr(self._state, name).used if name in ("nodes", "edges", "pool") else 0)

    def child(self, ids: NDArray[Any], index: int) -> Ids:
        """The node at this index among the edges of each node."""
        return self.edges.take(self.values.take(ids) + index)

    def _resize(self, extent_name: str, capacity: int) -> None:
        extent = getattr(self._state, extent_name)
        if extent_name == "nodes" and capacity > _MAX_NODES:
            raise UnreadableError(f"its pickle has about {_MAX_NODES:,} values or more, which is the limit")
        for at, (name, _, counted_by) in enumerate(_ARRAYS, 1):
            if counted_by == extent_name:
                array = getattr(self, name)
                self._charge(max(0, capacity - len(array)) * array.itemsize)
                array.resize(capacity, refcheck=False)  # No view is made until the nodes are finished.
                self._machine[at] = array.ctypes.data
        extent.capacity = capacity

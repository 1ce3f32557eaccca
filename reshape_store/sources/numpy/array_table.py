"""The arrays of a pickle, as positions and shapes. Their elements stay in the file."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.kernels import pickles
from reshape_store.kernels.pickles import Nodes
from reshape_store.kernels.ranges import Indices, Ranges, gather_bytes
from reshape_store.sources.numpy.constructors import Span, bytes_of, construct, dtype_of, require
from reshape_store.sources.numpy.headers import checked_shape
from reshape_store.sources.numpy.regions import Region
from reshape_store.sources.numpy.stored import Stored
from reshape_store.sources.numpy.views import Storage, View
from reshape_store.sources.python.packed import Packed, distinct
from reshape_store.sources.python.placeholders import ArrayRef, Masked, Objects, Structs
from reshape_store.sources.session import Session

_MAX_TABLES = 64
# A table pays off only in a pickle with many arrays, and each has several nodes.
_MIN_NODES = 200
# So many nodes are checked at a time.
_CHECKED = 1 << 18
# The Python types in which NumPy lists the fields of a structured array, by the kind of their dtype.
_LISTED: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {float}, "c": {complex}}


class ArrayTable:
    """C-order arrays of numbers that have one dtype and rank. An array's number is that of its node."""

    def __init__(
        self, nodes: Nodes, region: Region, dtype: np.dtype[Any], rank: int, session: Session
    ) -> None:
        self.dtype = dtype
        self.rank = rank
        # A subclass for this table, so that a reference is only an int and still knows its table.
        self.ref_class: type[ArrayRef] = type("ArrayRef", (ArrayRef,), {"__slots__": (), "table": self})
        self._region = region
        self._session = session
        self._nodes = nodes

    def array(self, number: int) -> Stored:
        return _stored(self._nodes, number, self._region, self.dtype, self._session)

    def shapes(self, numbers: Indices) -> Indices:
        shapes = self._nodes.child(numbers, 2)
        return np.stack([self._nodes.values[self._nodes.child(shapes, at)] for at in range(self.rank)], 1)

    def gather(self, numbers: Indices, elements: Ranges) -> NDArray[Any]:
        size = self.dtype.itemsize
        offsets = self._nodes.values[self._nodes.child(numbers, 0)]
        wanted = Ranges(offsets + elements.starts * size, elements.lengths * size)
        return self._gathered(wanted[wanted.lengths > 0]).view(self.dtype)

    def _gathered(self, wanted: Ranges) -> NDArray[np.uint8]:
        if not len(wanted):
            return np.empty(0, np.uint8)
        cover, in_cover = wanted.cover(self._session.budget.gap)
        if cover.total > self._session.budget.max_batch and len(wanted) > 1:
            # The reads would span too much else that lies between these arrays, so take half at a time.
            half = len(wanted) // 2
            return np.concatenate([self._gathered(wanted[:half]), self._gathered(wanted[half:])])
        parts = list(map(self._region.read, cover.starts.tolist(), cover.lengths.tolist()))
        return gather_bytes(parts[0] if len(parts) == 1 else np.concatenate(parts), in_cover)


class ArrayUnpickler:
    """Makes each array of one pickle, from its node or from its state."""

    def __init__(self, nodes: Nodes, region: Region, session: Session, charge: Callable[[int], None]) -> None:
        self._nodes = nodes
        self._region = region
        self._session = session
        self._charge = charge
        self._tables: dict[tuple[np.dtype[Any], int], ArrayTable] = {}
        self._max_tables = _MAX_TABLES if len(nodes) >= _MIN_NODES else 0

    def of_node(self, node: int, dtype: np.dtype[Any], rank: int) -> ArrayRef | Stored:
        """The array that an `ARRAY` node stands for. It may be read only after `check_sizes`."""
        if (table := self._tables.get((dtype, rank))) is None:
            if len(self._tables) >= self._max_tables:
                return _stored(self._nodes, node, self._region, dtype, self._session)
            table = self._tables[dtype, rank] = ArrayTable(
                self._nodes, self._region, dtype, rank, self._session
            )
        return table.ref_class(node)

    def check_sizes(self, made: Any) -> int:
        """Check that the bytes of each `ARRAY` and `NUMBER` node fit its dtype, and count the arrays.

        `made` gives the value of each dtype's node.
        """
        nodes, count = self._nodes, 0
        for start in range(0, len(nodes), _CHECKED):
            kinds = nodes.kinds[start : start + _CHECKED]
            if not len(ids := np.flatnonzero((kinds == pickles.ARRAY) | (kinds == pickles.NUMBER)) + start):
                continue
            found, codes = distinct(nodes.child(ids, 1))
            dtypes = [dtype_of(made[node]) for node in found.tolist()]
            require(all(each.kind in "biufcmM" for each in dtypes))
            is_array = nodes.kinds[ids] == pickles.ARRAY
            sizes = (
                np.where(is_array, nodes.lengths[ids], 1)
                * np.array([each.itemsize for each in dtypes])[codes]
            )
            require(np.array_equal(sizes, nodes.lengths[nodes.child(ids, 0)]))
            count += int(is_array.sum())
        return count

    def build(self, state: Any) -> Any:
        require(type(state) is tuple and len(state) >= 4)
        shape, given, is_fortran, data = state[-4:]
        shape, dtype = checked_shape(shape), dtype_of(given)
        require(type(is_fortran) in (bool, int) and not dtype.subdtype)
        if dtype.hasobject:
            require(type(data) in (list, Packed) and len(data) == math.prod(shape))
            self._charge(8 * len(data))
            # Objects are listed in C order, whatever the order in memory was.
            return Objects(shape, data[:]) if dtype.names is None else self._structs(shape, dtype, data)
        size = data.size if type(data) is Span else len(data := bytes_of(data))
        require(size == math.prod(shape) * dtype.itemsize)
        if type(data) is not Span and size:
            self._charge(size)
            return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
        offset = data.offset if size else 0
        return Stored(self._region, offset, dtype, shape, bool(is_fortran), self._session)

    def from_buffer(self, arguments: tuple[Any, ...]) -> Any:
        """Make an array as protocol 5 does. With the order `K`, its axes are permuted."""
        require(len(arguments) in (4, 5))
        data, given, shape, order = arguments[:4]
        require(type(order) is str and order in ("C", "F", "K") and not dtype_of(given).hasobject)
        if order != "K":
            return self.build((shape, given, order == "F", data))
        stored = self.build((shape, given, False, data))
        axes = checked_shape(arguments[-1])
        require(sorted(axes) == list(range(len(shape))))
        if isinstance(stored, np.ndarray):
            return stored.transpose(axes)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in axes)
        storage = Storage(self._region, stored.offset, math.prod(shape) * stored.dtype.itemsize)
        return View(storage, stored.dtype, 0, tuple(shape[axis] for axis in axes), strides, self._session)

    def masked(self, state: Any) -> Masked:
        require(len(state) == 7)
        _, shape, given, is_fortran, data, mask, _ = state
        dtype = dtype_of(given)
        values = self.build((shape, given, is_fortran, data))
        if dtype.hasobject or dtype.names is not None:
            return Masked(values, None)
        flags = np.frombuffer(bytes_of(mask), np.uint8) != 0
        require(len(flags) == math.prod(shape))
        self._charge(len(flags))
        return Masked(values, flags.reshape(shape, order="F" if is_fortran else "C"))

    def _structs(self, shape: Shape, dtype: np.dtype[Any], rows: list[Any]) -> Structs:
        names = dtype.names or ()
        self._charge(8 * len(rows) * len(names))
        require(all(type(row) is tuple and len(row) == len(names) for row in rows))
        return Structs(
            shape,
            {name: self._field(dtype[name], [row[at] for row in rows]) for at, name in enumerate(names)},
        )

    def _field(self, dtype: np.dtype[Any], values: list[Any]) -> Any:
        """Restore the dtype of a field, which NumPy pickles as a list of Python values."""
        if dtype.names is not None:
            return self._structs((len(values),), dtype, values)
        types = set(map(type, values))
        is_time = dtype.kind in "mM" and all(
            each.__module__ == "datetime" or each in (int, type(None)) for each in types
        )
        if is_time or (dtype.kind in _LISTED and types <= _LISTED[dtype.kind]):
            return construct(np.array, values, dtype)
        return Objects((len(values),), values)


def _stored(nodes: Nodes, node: int, region: Region, dtype: np.dtype[Any], session: Session) -> Stored:
    values, edges = nodes.values.data, nodes.edges.data
    span, _, shape = edges[values[node] : values[node] + 3]
    sizes = edges[values[shape] : values[shape] + nodes.lengths.item(shape)]
    return Stored(region, values[span], dtype, tuple(map(values.__getitem__, sizes)), False, session)

"""The arrays of a pickle, as positions and shapes. Their elements stay in the file."""

import array
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.kernels.ranges import Indices, Ranges, gather_bytes
from reshape_store.sources.numpy.constructors import Span, bytes_of, construct, dtype_of, require
from reshape_store.sources.numpy.headers import checked_shape
from reshape_store.sources.numpy.regions import SMALL, Region
from reshape_store.sources.numpy.stored import Stored
from reshape_store.sources.numpy.views import Storage, View
from reshape_store.sources.python.placeholders import ArrayRef, Masked, Objects, Structs
from reshape_store.sources.session import Session

_MAX_TABLES = 64
# The Python types in which NumPy lists the fields of a structured array, by the kind of their dtype.
_LISTED: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {float}, "c": {complex}}


class ArrayTable:
    """C-order arrays of numbers that have one dtype and rank."""

    def __init__(self, region: Region, dtype: np.dtype[Any], rank: int, session: Session) -> None:
        self.dtype = dtype
        self.rank = rank
        # A subclass for this table, so that a reference is only an int and still knows its table.
        self.ref_class: type[ArrayRef] = type("ArrayRef", (ArrayRef,), {"__slots__": (), "table": self})
        self._region = region
        self._session = session
        self._records = array.array("q")  # For each array its offset, and then its shape.

    def __len__(self) -> int:
        return len(self._records) // (1 + self.rank)

    def add(self, offset: int, shape: Shape) -> ArrayRef:
        self._records.extend((offset, *shape))
        return self.ref_class(len(self) - 1)

    def add_all(self, records: Indices) -> range:
        first = len(self)
        self._records.frombytes(records.tobytes())
        return range(first, len(self))

    def array(self, number: int) -> Stored:
        offset, *shape = self._records[number * (1 + self.rank) : (number + 1) * (1 + self.rank)]
        return Stored(self._region, offset, self.dtype, tuple(shape), False, self._session)

    def shapes(self, numbers: Indices) -> Indices:
        return self._as_matrix()[numbers, 1:]

    def gather(self, numbers: Indices, elements: Ranges) -> NDArray[Any]:
        size = self.dtype.itemsize
        wanted = Ranges(self._as_matrix()[numbers, 0] + elements.starts * size, elements.lengths * size)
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

    def _as_matrix(self) -> Indices:
        return np.frombuffer(self._records, np.int64).reshape(-1, 1 + self.rank)


class ArrayUnpickler:
    """Makes each array of one pickle from its state."""

    def __init__(self, region: Region, session: Session, charge: Callable[[int], None]) -> None:
        self._region = region
        self._session = session
        self._charge = charge
        self._tables: dict[tuple[np.dtype[Any], int], ArrayTable] = {}

    def build(self, state: Any, offset: int | None) -> Any:
        """Make an array. `offset` is that of its elements in the file, if they are stored there unchanged."""
        require(type(state) is tuple and len(state) >= 4)
        shape, given, is_fortran, data = state[-4:]
        shape, dtype = checked_shape(shape), dtype_of(given)
        require(type(is_fortran) in (bool, int) and not dtype.subdtype)
        if dtype.hasobject:
            require(type(data) is list and len(data) == math.prod(shape))
            self._charge(8 * len(data))
            # Objects are listed in C order, whatever the order in memory was.
            return Objects(shape, data.copy()) if dtype.names is None else self._structs(shape, dtype, data)
        if type(data) is Span:
            offset, size = data.offset, data.size
        else:
            size = len(data := bytes_of(data))
        require(size == math.prod(shape) * dtype.itemsize)
        if offset is None and size:
            self._charge(size)
            return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
        # A table pays off only in a pickle with many arrays.
        if (
            shape
            and dtype.kind in "biufcmM"
            and self._region.size > SMALL
            and not (is_fortran and len(shape) > 1)
        ):
            key = dtype, len(shape)
            if key not in self._tables and len(self._tables) < _MAX_TABLES:
                self._tables[key] = ArrayTable(self._region, *key, self._session)
            if key in self._tables:
                return self._tables[key].add(offset or 0, shape)
        return Stored(self._region, offset or 0, dtype, shape, bool(is_fortran), self._session)

    def from_buffer(self, arguments: tuple[Any, ...]) -> Any:
        """Make an array as protocol 5 does. With the order `K`, its axes are permuted."""
        require(len(arguments) in (4, 5))
        data, given, shape, order = arguments[:4]
        require(type(order) is str and order in ("C", "F", "K") and not dtype_of(given).hasobject)
        if order != "K":
            return self.build((shape, given, order == "F", data), None)
        stored = _resolved(self.build((shape, given, False, data), None))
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
        values = _resolved(self.build((shape, given, is_fortran, data), None))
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


def _resolved(value: Any) -> Any:
    return value.table.array(value) if isinstance(value, ArrayRef) else value

"""SciPy's sparse formats as compressed rows. SciPy trusts indices, so none of its code sees a file's."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import sliced
from reshape_store.errors import UnreadableError
from reshape_store.external.sparse import (
    checked_indptr,
    csr_from_entries,
    indices_below,
    read_indices,
    transposed_sparse,
)
from reshape_store.sources.python.arrays import Plain, elements_of, whole
from reshape_store.sources.python.placeholders import ArrayRef, FileArray, SparseParts
from reshape_store.sources.session import Session

# The arrays that each format has.
PARTS = {
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "bsr": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
    "dia": ("data", "offsets"),
}


def parts_of(matrix: Any) -> SparseParts:
    """The parts of a SciPy sparse array that is in memory."""
    name = type(matrix).__name__
    if matrix.ndim > 2:
        raise UnreadableError(f"it is a sparse array of {matrix.ndim} dimensions, and the limit is 2")
    supported = matrix if matrix.format in PARTS else matrix.tocsr()
    return SparseParts(
        supported.format,
        supported.shape,
        {key: getattr(supported, key) for key in PARTS[supported.format]},
        name,
    )


def sparse_matrix(given: SparseParts, session: Session) -> Sparse:
    shape = given.shape
    if not (
        type(shape) is tuple
        and len(shape) in (1, 2)
        and all(isinstance(size, int | np.integer) and 0 <= size < 1 << 62 for size in shape)
    ):
        raise UnreadableError("it is a sparse array whose shape is not one or two sizes")
    shape = tuple(map(int, shape))
    matrix = _Parts(given, (1, *shape)[-2:], session).to_csr()
    return matrix.evolve(shape=shape, source_type=given.source_type)


def sparse_row(matrix: Sparse) -> Table:
    """A matrix as one row of a table."""
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": Dense(matrix.indptr)}
    fields: dict[str, Column] = {"dims": Dense(np.array([matrix.shape], np.int64), (1,))}
    fields |= {name: Ragged(np.array([0, len(part)]), part) for name, part in parts.items()}
    return Table(fields, 1, "sparse", source_type=matrix.source_type)


class _Parts:
    def __init__(self, given: SparseParts, shape: Shape, session: Session) -> None:
        self._given = given
        self._shape = shape
        self._session = session

    def to_csr(self) -> Sparse:
        height, width = self._shape
        match self._given.format:
            case "csr":
                return self._csr(height, width)
            case "csc":
                return transposed_sparse(self._csr(width, height), self._session)
            case "coo":
                return self._coordinates()
        entries = self._blocks() if self._given.format == "bsr" else self._diagonals()
        rows, columns, data = (elements_of(each, self._session) for each in entries)
        return csr_from_entries(self._shape, rows, columns, data, self._session)

    def _array(self, name: str, rank: int = 1) -> Plain:
        array = self._given.parts.get(name)
        if isinstance(array, ArrayRef):
            array = array.table.array(array)
        kinds = "biufc" if name == "data" else "iu"
        if (
            not isinstance(array, np.ndarray | FileArray)
            or len(array.shape) != rank
            or array.dtype.kind not in kinds
        ):
            raise UnreadableError(
                f"it is a sparse matrix whose {name!r} is not the array that its format needs"
            )
        if array.dtype.itemsize > (16 if array.dtype.kind == "c" else 8):
            raise UnreadableError("it is a sparse matrix of long doubles, which Zarr has no type for")
        return array

    def _column(self, name: str) -> Column:
        return elements_of(self._array(name), self._session)

    def _whole(self, name: str, rank: int = 1) -> NDArray[Any]:
        return whole(self._array(name, rank), self._session)

    def _csr(self, height: int, width: int) -> Sparse:
        indices, data = self._column("indices"), self._column("data")
        indptr = checked_indptr(self._whole("indptr"), height, min(len(indices), len(data)))
        # SciPy may keep unused space after the last entry.
        indices, data = (sliced(part, 0, int(indptr[-1])) for part in (indices, data))
        checked = indices_below(indices, width)
        return Sparse(indptr, checked, data, (height, width))

    def _coordinates(self) -> Sparse:
        columns, data = self._column("col"), self._column("data")
        is_vector = len(self._given.shape) == 1
        rows = Dense(np.broadcast_to(np.int8(0), len(data))) if is_vector else self._column("row")
        if not len(rows) == len(columns) == len(data):
            raise UnreadableError("it is a sparse matrix whose rows, columns and data differ in length")
        return csr_from_entries(self._shape, rows, columns, data, self._session)

    def _blocks(self) -> list[NDArray[Any]]:
        data = self._data_in_memory(3)
        _, tall, wide = data.shape
        if not tall or not wide or self._shape[0] % tall or self._shape[1] % wide:
            raise UnreadableError("it is a sparse matrix whose blocks do not divide its shape")
        indices = self._column("indices")
        indptr = checked_indptr(self._whole("indptr"), self._shape[0] // tall, min(len(indices), len(data)))
        count = int(indptr[-1])
        tops = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr)) * tall
        lefts = read_indices(indices, 0, count, self._shape[1] // wide).astype(np.int64) * wide
        block, down, across = np.unravel_index(np.arange(count * tall * wide), (count or 1, tall, wide))
        return [tops[block] + down, lefts[block] + across, data[:count]]

    def _diagonals(self) -> list[NDArray[Any]]:
        data, offsets = self._data_in_memory(2), self._whole("offsets").astype(np.int64)
        if len(offsets) != len(data):
            raise UnreadableError("it is a sparse matrix with more or fewer diagonals than offsets")
        # Zeros only fill a diagonal up, and SciPy drops them too.
        diagonal, columns = np.nonzero(data[:, : self._shape[1]])
        rows = columns - offsets[diagonal]
        by_column = np.argsort(columns, kind="stable")
        kept = by_column[((rows >= 0) & (rows < self._shape[0]))[by_column]]
        return [rows[kept], columns[kept], data[diagonal[kept], columns[kept]]]

    def _data_in_memory(self, rank: int) -> NDArray[Any]:
        size = math.prod(self._array("data", rank).shape)
        self._session.require(80 * size, f"a {self._given.format} matrix of {size:,} entries")
        return self._whole("data", rank)

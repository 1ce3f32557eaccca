"""The sparse layout: matrices in compressed sparse row (CSR) form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import Array, Shape, pick_bounds
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.indexing import axes_used, chosen, entries_of
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of


@dataclass(frozen=True, eq=False, repr=False)
class Sparse(Column):
    """A sparse matrix. Each row is a SciPy array, and a sparse vector is a matrix of one row."""

    layout = "sparse"

    indptr: Array
    indices: Column
    data: Column
    shape: Shape

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        raise ValueError("a sparse array is not made dense implicitly; use to_python(...).toarray()")

    def to_numpy(self) -> Any:
        return self.__array__()

    def read_array(self) -> Any:
        return self.to_scipy()

    def array_shape(self) -> Shape:
        return len(self), self.shape[-1]

    @property
    def has_array_rows(self) -> bool:
        return True

    @property
    def is_list(self) -> bool:
        return False

    def _element(self, key: tuple[Any, ...]) -> Any:
        """Read the rows that the key names, and leave the rest of it to SciPy."""
        entries = entries_of(key)
        first, *others = entries or [slice(None)]
        if axes_used(first) != 1:
            return self.to_scipy()[tuple(entries)]
        row_key: Any
        if isinstance(first, slice):
            rows, row_key = chosen(first, len(self)), slice(None)
        else:
            rows = chosen(np.ravel(first), len(self))
            row_key = np.arange(len(rows)).reshape(
                -1 if axes_used(first) == np.ndim(first) else np.shape(first)
            )
        return self.gather(rows).to_scipy()[(0 if isinstance(first, int) else row_key, *others)]

    @property
    def _listed_shape(self) -> Shape:
        return self.shape

    def describe(self, path: tuple[str, ...] = ()) -> dict[str, Any]:
        entry = super().describe(path)
        if isinstance(self.data, Dense):
            entry["dense_bytes"] = math.prod(self.shape) * self.data.dtype.itemsize
        return entry

    @property
    def iterates_as_values(self) -> bool:
        return False  # Each row is a matrix of one row, which would add an axis.

    def children(self) -> dict[str, Node | Array]:
        return {"data": self.data, "indices": self.indices, "indptr": self.indptr}

    def gather(self, ranges: Ranges) -> "Sparse":
        lengths, entries = pick_bounds(self.indptr, ranges)
        shape = self.shape if len(self.shape) == 1 == ranges.total else (ranges.total, self.shape[-1])
        parts = {"indices": self.indices.gather(entries), "data": self.data.gather(entries)}
        return self.evolve_rows(ranges, indptr=offsets_of(lengths), shape=shape, **parts)

    def row(self, index: int) -> Any:
        return self.gather(Ranges.span(index, index + 1)).to_scipy()

    def to_scipy(self) -> Any:
        from reshape_store.extras import extra

        with extra("scipy", "computing with a sparse matrix"):
            from scipy.sparse import csr_array

        data = np.array(self.data)
        # SciPy has no half precision.
        parts = (data.astype(np.float32) if data.dtype == np.float16 else data, np.array(self.indices))
        try:
            matrix = csr_array((*parts, np.array(self.indptr)), (len(self), self.shape[-1]))
            # SciPy trusts indices, and a bad one crashes it with no message.
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise Error(f"a sparse array's parts do not fit together: {error}") from None
        return matrix


def are_valid_offsets(indptr: Indices, bounds: Indices) -> bool:
    """Check concatenated `indptr` arrays, which `bounds` delimits: each must start at 0 and never fall."""
    falls = np.flatnonzero(indptr[1:] < indptr[:-1]) + 1
    return bool(np.diff(bounds).all() and not indptr[bounds[:-1]].any() and np.isin(falls, bounds).all())


def sparse_from_fields(row: Mapping[str, Any]) -> Sparse:
    """Build a sparse array from one row of a table whose role is "sparse"."""
    # Where rows differ in their type of number the data is a union, of which each row has one variant.
    data = np.array(list(row["data"])) if isinstance(row["data"], Column) else row["data"]
    return Sparse(row["indptr"], Dense(row["indices"]), Dense(data), tuple(row["dims"].tolist()))

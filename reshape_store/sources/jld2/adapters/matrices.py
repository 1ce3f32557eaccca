"""The matrix types of LinearAlgebra, as the matrices that they stand for. Their data is read into memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.jld2.adapters import views
from reshape_store.sources.jld2.adapters.arrays import computed, max_computed, numbers_in
from reshape_store.sources.jld2.encoded import Encoded, as_arrays, expect, julia_dims, split

# For each type, the triangle of the data that it uses ("" if its `uplo` tells), and what the diagonal is.
TRIANGLES = {
    "LinearAlgebra.Symmetric": ("", "stored"),
    "LinearAlgebra.Hermitian": ("", "real"),
    "LinearAlgebra.UpperTriangular": ("U", "stored"),
    "LinearAlgebra.LowerTriangular": ("L", "stored"),
    "LinearAlgebra.UnitUpperTriangular": ("U", "ones"),
    "LinearAlgebra.UnitLowerTriangular": ("L", "ones"),
    "LinearAlgebra.UpperHessenberg": ("U", "hessenberg"),
}
# For each type, the field of each diagonal, by its column minus its row. A lower Bidiagonal is mirrored.
BANDS = {
    "LinearAlgebra.Diagonal": {0: "diag"},
    "LinearAlgebra.Bidiagonal": {0: "dv", 1: "ev"},
    "LinearAlgebra.Tridiagonal": {0: "d", -1: "dl", 1: "du"},
    "LinearAlgebra.SymTridiagonal": {0: "dv", -1: "ev", 1: "ev"},
}
_SPARSE = ("SparseArrays.SparseMatrixCSC", "SparseArrays.SparseVector")


def triangles(encoded: Encoded) -> Column:
    return _by_uplo(encoded, _sparse_triangles if _wraps_sparse(encoded) else _dense_triangles)


def bands(encoded: Encoded) -> Column:
    return _by_uplo(encoded, _bands)


def transposed(encoded: Encoded) -> Column:
    if not _wraps_sparse(encoded):
        return views.transposed(encoded)
    dims, (matrix, row, column, values) = _entries(encoded.field("parent"))
    values = _conjugate(values) if encoded.encoding.julia.name == "LinearAlgebra.Adjoint" else values
    return _sparse(encoded, dims[:, ::-1], _Entries(matrix, column, row, values))


def _conjugate(numbers: NDArray[Any]) -> NDArray[Any]:
    return numbers.conj() if numbers.dtype.kind == "c" else numbers


def _wraps_sparse(encoded: Encoded) -> bool:
    return encoded.encoding.julia.parameter(1).name in _SPARSE


def _by_uplo(encoded: Encoded, decode: Callable[[Encoded, str], Column]) -> Column:
    """Decode the matrices of each `uplo` apart, and record it in their type."""
    if "uplo" not in encoded.encoding.fields:
        return decode(encoded, "")

    def decoder(uplo: str) -> Callable[[Encoded], Column]:
        source_type = encoded.encoding.julia.whole.refined(uplo=uplo)
        return lambda part: decode(part, uplo).evolve(source_type=source_type)

    letters = encoded.field("uplo").view("<u4") >> 24
    expect((letters == ord("U")) | (letters == ord("L")))
    return split(encoded, letters == ord("L"), decoder("L"), decoder("U"))


def _bands(encoded: Encoded, uplo: str) -> Column:
    sign = -1 if uplo == "L" else 1
    vectors = {
        sign * band: encoded.field(name).loaded_arrays()
        for band, name in BANDS[encoded.encoding.julia.name].items()
    }
    sizes, numbers = vectors[0].lengths, {band: numbers_in(each.items) for band, each in vectors.items()}
    expect(sizes**2 <= max_computed(encoded))
    for band, each in vectors.items():
        expect(each.shapes is None and numbers[band].dtype == numbers[0].dtype)
        expect(each.lengths >= sizes - abs(band))

    def make(matrix: Indices, indices: Indices) -> Column:
        column, row = np.divmod(indices, sizes[matrix])
        values = np.zeros(len(indices), numbers[0].dtype)
        for band, each in vectors.items():
            on = np.flatnonzero(column - row == band)
            values[on] = numbers[band][np.asarray(each.offsets)[matrix[on]] + np.minimum(row[on], column[on])]
        return Dense(values)

    return computed(encoded, np.column_stack([sizes, sizes]), make)


def _is_used(encoded: Encoded, uplo: str, row: Indices, column: Indices) -> NDArray[np.bool_]:
    """Which places of the wrapped matrix count."""
    triangle, diagonal = TRIANGLES[encoded.encoding.julia.name]
    distance = column - row if (triangle or uplo) == "U" else row - column
    return distance >= {"ones": 1, "hessenberg": -1}.get(diagonal, 0)


def _dense_triangles(encoded: Encoded, uplo: str) -> Column:
    data, diagonal = encoded.field("data").loaded_arrays(), TRIANGLES[encoded.encoding.julia.name][1]
    numbers, dims, starts = numbers_in(data.items), julia_dims(data), np.asarray(data.offsets)
    expect(dims.shape[1] == 2)
    expect((dims[:, 0] == dims[:, 1]) | (diagonal == "hessenberg"))

    def make(matrix: Indices, indices: Indices) -> Column:
        column, row = np.divmod(indices, dims[matrix, 0])
        other = (
            numbers[starts[matrix] + row * dims[matrix, 0] + column] if uplo else np.zeros(1, numbers.dtype)
        )
        other = _conjugate(other) if diagonal == "real" else other
        values = np.where(_is_used(encoded, uplo, row, column), numbers[starts[matrix] + indices], other)
        if diagonal in ("real", "ones"):
            values[row == column] = values[row == column].real if diagonal == "real" else 1
        return Dense(values)

    return computed(encoded, dims, make)


class _Entries(NamedTuple):
    """The stored entries of some sparse matrices. Rows and columns are Julia's, from 0."""

    matrix: Indices
    row: Indices
    column: Indices
    values: NDArray[Any]


def _sparse_triangles(encoded: Encoded, uplo: str) -> Column:
    dims, stored = _entries(encoded.field("data"))
    diagonal = TRIANGLES[encoded.encoding.julia.name][1]
    expect((dims[:, 0] == dims[:, 1]) | (diagonal == "hessenberg"))
    used = _is_used(encoded, uplo, stored.row, stored.column)
    parts = [own := _Entries(*(each[used] for each in stored))]
    on_diagonal = own.row == own.column
    if uplo:
        matrix, row, column, values = (each[~on_diagonal] for each in own)
        parts.append(_Entries(matrix, column, row, _conjugate(values) if diagonal == "real" else values))
    if diagonal == "real":
        own.values[on_diagonal] = own.values[on_diagonal].real
    if diagonal == "ones":
        places = Ranges(np.zeros(len(dims), np.int64), dims[:, 0]).indices()
        matrix = np.repeat(np.arange(len(dims)), dims[:, 0])
        parts.append(_Entries(matrix, places, places, np.ones(len(places), own.values.dtype)))
    return _sparse(encoded, dims, _Entries(*map(np.concatenate, zip(*parts))))


def _entries(wrapped: Encoded) -> tuple[Indices, _Entries]:
    """The sizes and the entries of sparse matrices. A sparse vector counts as one column."""
    table = wrapped.load(wrapped.column())
    expect(isinstance(table, Table) and table.role == "sparse")
    assert isinstance(table, Table)
    wrapped.decoder.session.require(12 * table.nbytes, "rearranging it")
    shape = np.asarray(table.fields["dims"])
    dims = np.column_stack([shape[:, -1], shape[:, 0] if shape.shape[1] == 2 else np.ones_like(shape[:, 0])])
    data, indices, indptr = (as_arrays(table.fields[name]) for name in ("data", "indices", "indptr"))
    counts = np.delete(np.diff(numbers_in(indptr.items)), np.asarray(indptr.offsets)[1:-1] - 1)
    columns = Ranges(np.zeros(len(dims), np.int64), dims[:, 1]).indices()
    matrix, rows = np.repeat(np.arange(len(dims)), data.lengths), numbers_in(indices.items).astype(np.int64)
    if ((rows < 0) | (rows >= dims[matrix, 0])).any():
        raise UnreadableError("it has an entry outside its sparse matrix")
    return dims, _Entries(matrix, rows, np.repeat(columns, counts), numbers_in(data.items))


def _sparse(encoded: Encoded, dims: Indices, entries: _Entries) -> Column:
    """Sparse matrices as rows, from their entries in any order."""
    encoded.decoder.session.require(int(32 * dims[:, 1].sum(dtype=float)), "rearranging it")
    order = np.lexsort((entries.row, entries.column, entries.matrix))
    offsets, pointers = (
        offsets_of(np.bincount(entries.matrix, minlength=len(dims))),
        offsets_of(dims[:, 1] + 1),
    )
    counts = np.bincount(pointers[entries.matrix] + entries.column + 1, minlength=pointers[-1])
    fields: dict[str, Column] = {
        "dims": Dense(np.ascontiguousarray(dims[:, ::-1]), (1,)),
        "data": Ragged(offsets, Dense(entries.values[order])),
        "indices": Ragged(offsets, Dense(entries.row[order])),
        "indptr": Ragged(pointers, Dense(np.cumsum(counts) - np.repeat(offsets[:-1], dims[:, 1] + 1))),
    }
    return Table(fields, len(encoded), "sparse", source_type=encoded.encoding.julia.text)

"""MATLAB's arrays as columns with one row for each array. Every version of the MAT file uses these.

`dims` always has one row for each array, with MATLAB's dimensions reversed.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, text_column
from reshape_store.columns.records import Keyed, Table
from reshape_store.columns.sparse import Sparse, are_valid_offsets
from reshape_store.columns.streams import MixedPart, as_stream, mixed, take_apart, transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.h5.block import rows_by_key
from reshape_store.sources.matlab.empties import with_typed_empties
from reshape_store.sources.reshaping import only_row
from reshape_store.sources.session import Session

# The NumPy type of each numeric class.
NUMBERS = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
MAX_RANK = 32


def check_dims(dims: Indices) -> Indices:
    """Return the dimensions, unless they are negative or impossibly large, even for an empty array."""
    with np.errstate(over="ignore"):
        if (dims < 0).any() or np.maximum(dims, 1).prod(axis=1, dtype=float).sum() > 2**55:
            raise UnreadableError("it claims a shape that no array can have")
    return dims


def single(column: Column) -> Column:
    """A column of one row, with the streams and parts around that row removed."""
    mask, parts = take_apart(column)
    return parts[0][1] if mask is None else absent(1, Absence(mask[0]))


def as_variable(column: Column) -> Column | Keyed:
    """The one row of a column as a variable, or as a field of a single struct."""
    row = single(column)
    if isinstance(row, Table) and row.role == "sparse":
        indptr, indices, data = (only_row(row.fields[each]) for each in ("indptr", "indices", "data"))
        indices, data = indices.evolve(source_type=""), data.evolve(source_type="")
        dims = tuple(row.fields["dims"][0].tolist())
        return Sparse(np.asarray(collect(indptr)), indices, data, dims, source_type=row.source_type)
    if isinstance(row, Ragged) and row.role == "dict":
        assert isinstance(row.items, Table)
        keys, values = (as_stream(row.items.fields[each]) for each in ("keys", "values"))
        return Keyed(keys, values, "dict", source_type=row.source_type)
    return with_typed_empties(only_row(row), NUMBERS).evolve(attrs=row.attrs)


def as_scalar(numbers: Column) -> Column:
    """MATLAB has no scalars, so a variable of 1x1 numbers becomes one."""
    return collect(numbers).evolve(source_shape=()) if numbers.source_shape == (1, 1) else numbers


def column_pointers(pointers: Column) -> tuple[Ragged, Indices]:
    """Load and check the column pointers of sparse matrices. Also returns how many entries each one has."""
    rows = vectors(collect(pointers))
    indptr, offsets = loaded_integers(rows.items).astype(np.int64), np.asarray(rows.offsets)
    if not are_valid_offsets(indptr, offsets):
        raise UnreadableError("the column pointers of a sparse array are out of order")
    return Ragged(offsets, Dense(indptr)), indptr[offsets[1:] - 1]


def sparse_rows(name: str, heights: Indices, pointers: Ragged, indices: Ragged, data: Ragged) -> Table:
    """CSC matrices as rows. With their dimensions reversed, the same arrays are CSR."""

    def checked(part: Column) -> Column:
        rows = loaded_integers(part).astype(np.int64)
        limits = heights if len(heights) == 1 else heights.repeat(indices.lengths)
        if ((rows < 0) | (rows >= limits)).any():
            raise UnreadableError("a sparse array has an entry outside its rows")
        return Dense(rows)

    items = transformed(indices.items, checked) if len(heights) == 1 else checked(indices.items)
    columns: dict[str, Column] = {
        "dims": Dense(np.column_stack([pointers.lengths - 1, heights]).astype(np.int64), (1,)),
        "data": data,
        "indices": indices.evolve(items=items),
        "indptr": pointers,
    }
    return Table(columns, len(heights), "sparse", source_type=f"sparse {name}")


def loaded_integers(column: Column) -> NDArray[Any]:
    loaded = collect(column)
    if not isinstance(loaded, Dense) or loaded.block.ndim != 1 or loaded.dtype.kind not in "biu":
        raise UnreadableError("it does not hold the integers that its MATLAB class needs")
    return np.asarray(loaded)


def logical(column: Column) -> Column:
    return Dense(loaded_integers(column) != 0)


def vectors(column: Column) -> Ragged:
    mask, parts = take_apart(column)
    rows = parts[0][1] if mask is None and len(parts) == 1 else collect(column)
    if type(rows) is not Ragged:
        raise UnreadableError("the parts of a sparse array are not vectors")
    return rows


def lists(dims: Indices, name: str, items: Callable[[Indices], Column]) -> Column:
    """Cell or struct arrays. One row or column of them is a plain list, and so is an empty one."""
    counts, parts = dims.prod(axis=1), []
    is_list = ((dims != 1).sum(axis=1) < 2) | (counts == 0)
    for own in rows_by_key(is_list):
        shapes = None if is_list[own[0]] else dims[own]
        parts.append((own, Ragged(offsets_of(counts[own]), items(own), shapes, source_type=name)))
    return mixed(len(dims), parts)


def without_data(dims: Indices, name: str, fields: tuple[str, ...], session: Session) -> Column:
    """Cell or struct arrays with no elements, or structs with no fields."""
    session.spend(int(dims.prod(axis=1, dtype=float).sum()))

    def items(rows: Indices) -> Column:
        count = int(dims[rows].prod(axis=1).sum())
        return Table(
            {each: Table({}, 0) for each in fields}, count, source_type=name if name != "cell" else ""
        )

    is_lone = (dims == 1).all(axis=1)
    lone, arrays = np.flatnonzero(is_lone), np.flatnonzero(~is_lone)
    return mixed(
        len(dims), [(lone, items(lone)), (arrays, lists(dims[arrays], name, lambda own: items(arrays[own])))]
    )


def are_strings(dims: Indices) -> NDArray[np.bool_]:
    """Which char arrays have at most one row."""
    return np.asarray(dims[:, -1] * dims[:, :-2].prod(axis=1) <= 1)


def char_rows(dims: Indices, codes: NDArray[Any], session: Session) -> Column:
    """One row of characters is a string, and any other array is its rows as strings."""
    dims = dims if dims.shape[1] > 1 else np.column_stack([dims, np.ones(len(dims), np.int64)])
    # Empty rows count as expansion: they take no space but become strings.
    session.spend(8 * int(np.delete(dims, -2, axis=1).prod(axis=1).sum()))
    whole = Ranges(offsets_of(dims.prod(axis=1))[:-1], dims.prod(axis=1))
    is_string = are_strings(dims)
    parts: list[MixedPart] = []
    for own in rows_by_key(is_string):
        if is_string[own[0]]:
            units = codes if len(own) == len(dims) else codes[whole[own].indices()]
            parts.append((own, decoded_text(units, whole.lengths[own])))
            continue
        pages = [codes[whole.starts[at] : whole.stops[at]].reshape(dims[at]).swapaxes(-1, -2) for at in own]
        shapes = np.delete(dims[own], -2, axis=1)
        counts = shapes.prod(axis=1)
        lines = decoded_text(
            np.concatenate([each.reshape(-1) for each in pages]), dims[own, -2].repeat(counts)
        )
        shaped = shapes if shapes.shape[1] > 1 else None
        parts.append((own, Ragged(offsets_of(counts), lines, shaped, source_type="char")))
    return mixed(len(dims), parts)


def decoded_text(units: NDArray[Any], lengths: Indices) -> Text:
    """UTF-16, or UTF-32 as Python's writers store it. Half a surrogate pair is kept, as invalid UTF-8."""
    offsets = offsets_of(lengths)
    if units.itemsize == 1 or units.max(initial=0) < 0x80:
        return Text(offsets, Dense(units.astype(np.uint8)), source_type="char")
    codec = f"utf-{8 * units.itemsize}-le"
    try:
        rows = [units[a:b].tobytes().decode(codec, "surrogatepass") for a, b in pairwise(offsets.tolist())]
    except (UnicodeError, LookupError):
        raise UnreadableError("its characters are not Unicode") from None
    return text_column([row.encode(errors="surrogatepass") for row in rows], "string", "char")

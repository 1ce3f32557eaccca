"""anndata's h5ad: tables, categories, missing values and sparse matrices.

Its encoding attributes are dropped, since they would make anndata misread the store.
"""

import dataclasses
from collections.abc import Callable

from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import sliced, stepwise
from reshape_store.errors import UnreadableError
from reshape_store.external.sparse import checked_indptr, indices_below, transposed_sparse
from reshape_store.sources.base import Entry
from reshape_store.sources.hdf5.conventions.anndata_frames import frame, is_old_root, old_root
from reshape_store.sources.hdf5.conventions.base import Convention, Item, as_column, coded
from reshape_store.sources.reshaping import integers, read_rows, read_whole, rows_per_batch, with_missing

_OWN_ATTRIBUTES = ("encoding-type", "encoding-version")
_PLAIN = ("array", "string-array", "rec-array", "string", "bytes", "numeric-scalar", "dict", "raw")


def _decode(item: Item) -> Entry | None:
    entry = _element(item)
    if entry is None or entry.source_type != "AnnData":
        return entry
    # Without an encoding, anndata.read_zarr would guess, and give NaN for a store's text and categories.
    return dataclasses.replace(entry, attrs={**entry.attrs, "encoding-type": "reshape-store"})


def _element(item: Item) -> Entry | None:
    attrs = item.attrs
    if is_old_root(item):
        return old_root(item)
    if "h5sparse_format" in attrs:  # From before anndata 0.7.
        kind = f"{attrs['h5sparse_format']}_matrix"
    elif (kind := attrs.get("encoding-type", "")) == "" or "encoding-version" not in attrs:
        return None
    if kind in _PLAIN:
        return dataclasses.replace(item.entry, attrs=item.attrs_without(_OWN_ATTRIBUTES))
    if kind not in _DECODERS:
        raise UnreadableError(f"it has the encoding {kind!r}, which is not read")
    decode, used = _DECODERS[kind]
    kept = item.attrs_without([*_OWN_ATTRIBUTES, *used])
    return dataclasses.replace(decode(item), attrs=kept, object_id=item.entry.object_id)


def _frame(item: Item) -> Entry:
    keys = [item.attrs["_index"], *(item.attrs["column-order"] or [])]
    if others := set(item.group.names) - {*keys, "__categories"}:
        raise UnreadableError(f"its member {min(others)!r} is not among its columns")

    def column(key: str) -> Column:
        found = as_column(item.member(key))
        if "__categories" not in item.group.names or "categories" not in found.attrs:
            return found
        # Before anndata 0.8, codes refer to their categories through an attribute.
        categories = item.child("__categories").child(key)
        return coded(found, categories.column, bool(categories.attrs.get("ordered")), item.session)

    return frame(keys, column)


def _categorical(item: Item) -> Entry:
    codes, categories = as_column(item.member("codes")), as_column(item.member("categories"))
    return coded(codes, categories, bool(item.attrs.get("ordered")), item.session)


def _nullable(item: Item) -> Entry:
    values, mask = as_column(item.member("values")), as_column(item.member("mask"))
    if (len(values), values.source_shape) != (len(mask), mask.source_shape):
        raise UnreadableError("its mask does not fit its values")

    def batch(start: int, stop: int) -> Column:
        return with_missing(read_rows(values, start, stop), integers(read_rows(mask, start, stop)) != 0)

    return stepwise(len(values), rows_per_batch(item.session, 4), batch).evolve(
        source_shape=values.source_shape, source_type=item.attrs["encoding-type"]
    )


def _sparse(item: Item) -> Entry:
    by_columns = "csc" in item.attrs.get("h5sparse_format", item.attrs.get("encoding-type"))
    shape = item.attrs["shape" if "shape" in item.attrs else "h5sparse_shape"]
    height, width = map(int, shape[::-1] if by_columns else shape)
    if not (height >= 0 and 0 <= width < 1 << 56):
        raise UnreadableError("its shape is not two sizes")
    indptr, indices, data = (
        as_column(item.member(name)).evolve(attrs={}, object_id=None)
        for name in ("indptr", "indices", "data")
    )
    offsets = integers(read_whole(indptr, item.session, "the row offsets of a sparse matrix"))
    offsets = checked_indptr(offsets, height, min(len(indices), len(data)))
    indices, data = (sliced(part, 0, int(offsets[-1])) for part in (indices, data))
    if not isinstance(read_rows(data, 0, min(1, len(data))), Dense) and len(data):
        raise UnreadableError("its entries are not numbers")
    checked = indices_below(indices, width)
    matrix = Sparse(offsets, checked, data, (height, width))
    return transposed_sparse(matrix, item.session) if by_columns else matrix


_SPARSE = _sparse, ("shape", "h5sparse_format", "h5sparse_shape")
# For each encoding, its decoder and the attributes that this uses up.
_DECODERS: dict[str, tuple[Callable[[Item], Entry], tuple[str, ...]]] = {
    "anndata": (lambda item: dataclasses.replace(item.group, source_type="AnnData"), ()),
    "dataframe": (_frame, ("_index", "column-order")),
    "categorical": (_categorical, ("ordered",)),
    "nullable-integer": (_nullable, ()),
    "nullable-boolean": (_nullable, ()),
    "nullable-string-array": (_nullable, ("na-value",)),
    "csr_matrix": _SPARSE,
    "csc_matrix": _SPARSE,
    "null": (lambda _: absent(1, Absence.NOTHING).evolve(source_shape=()), ()),
}

CONVENTION = Convention("an anndata element", ("encoding-type", "h5sparse_format"), _decode)

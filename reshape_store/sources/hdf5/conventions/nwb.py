"""NWB's DynamicTable as a table, in which a column with an `_index` has a list in each row."""

import math

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, slices_of
from reshape_store.columns.streams import as_stream, stepwise
from reshape_store.errors import UnreadableError
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.hdf5.conventions.base import Convention, Item, as_column, beside_members, coded
from reshape_store.sources.reshaping import integers, read_rows, read_whole, rows_per_batch


def _decode(item: Item) -> Entry | None:
    attrs, group = item.attrs, item.entry
    if not (
        isinstance(group, Group) and "colnames" in attrs and attrs.keys() & {"neurodata_type", "data_type"}
    ):
        return None
    members, listed = set(group.names), attrs["colnames"] or []
    columns = ["id", *(name for name in listed if not (name.endswith("_index") and name[:-6] in listed))]
    # An AlignedDynamicTable has further tables with the same rows.
    columns += attrs.get("categories") or []
    indexes = {name: _indexes(name, members) for name in columns}
    if len(indexes) < len(columns):
        raise UnreadableError("two of its columns have one name")

    # An EnumData column holds codes, and refers to a sibling that has their values.
    elements = {
        name: f"{name}_elements"
        for name in columns
        if f"{name}_elements" in members and "elements" in item.child(name).attrs
    }

    def column(at: int) -> Entry:
        entry = item.member(columns[at])
        if "elements" in entry.attrs:
            entry = _enumerated(as_column(entry), elements.get(columns[at]), item)
        if not indexes[columns[at]] and len(getattr(entry, "source_shape", None) or ()) < 2:
            return entry
        rows = _by_first_axis(as_column(entry), item)
        for name in indexes[columns[at]]:
            rows = _indexed(rows, as_column(item.member(name)), item)
        return as_stream(rows).evolve(attrs=entry.attrs)

    used = {*columns, *(name for names in indexes.values() for name in names), *elements.values()}
    return beside_members(
        item,
        Group("frame", columns, column, ordered=True, source_type="DynamicTable"),
        [name for name in group.names if name not in used],
        item.attrs_without(["colnames"]),
    )


def _enumerated(codes: Column, elements: str | None, item: Item) -> Column:
    attrs = dict(codes.attrs)
    if elements is None or str(attrs.pop("elements")).rpartition("/")[2] != elements:
        raise UnreadableError("it is an NWB EnumData column whose elements are not beside it")
    return coded(codes, as_column(item.member(elements)), False, item.session).evolve(attrs=attrs)


def _indexes(name: str, members: set[str]) -> list[str]:
    """A column's index, that index's own index, and so on."""
    return [index, *_indexes(index, members)] if (index := f"{name}_index") in members else []


def _by_first_axis(array: Column, item: Item) -> Column:
    """An N-d array as rows of one dimension less."""
    count, *shape = array.source_shape or (len(array),)
    if not shape:
        return array.evolve(attrs={}, object_id=None)
    size = math.prod(shape)

    def batch(start: int, stop: int) -> Column:
        items = read_rows(array, start * size, stop * size)
        if isinstance(items, Dense) and items.block.ndim == 1:
            return items.evolve(block=np.asarray(items).reshape(stop - start, *shape))
        return slices_of(items, (stop - start, *shape))

    return stepwise(count, rows_per_batch(item.session, size), batch)


def _indexed(values: Column, index: Column, item: Item) -> Column:
    """Cut values into rows. `index` has the position at which each row ends."""
    ends = integers(read_whole(index, item.session, "the index of a column")) if len(index) else np.empty(0)
    offsets = np.concatenate([[0], ends.astype(np.int64)])
    if (np.diff(offsets) < 0).any() or offsets[-1] != len(values):
        raise UnreadableError("it is a column of an NWB table whose index does not fit its values")
    return Ragged(offsets, values)


CONVENTION = Convention("an NWB table", ("colnames",), _decode)

"""A list of values as a column, one level of nesting at a time.

Every choice is made for the whole list, so it cannot depend on batches. Only arrays' elements stream.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import NO_ID, Column
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Role, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.streams import Stream, chained, identified, mixed, sliced, stepwise
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.graph.reading import TREE_DEPTH
from reshape_store.sources.python.addresses import Addresses, are_immutable, sizes_of
from reshape_store.sources.python.arrays import (
    Plain,
    array_type,
    elements_of,
    flat_batches,
    is_splittable,
    rows_of_arrays,
    rows_of_table,
)
from reshape_store.sources.python.dtypes import checked_names, elements_column, label
from reshape_store.sources.python.grouping import (
    groups_of,
    is_record,
    key_sets,
    numbered,
    packed_groups,
    shape_of,
)
from reshape_store.sources.python.loading import Loader
from reshape_store.sources.python.normal import SCALARS, normal
from reshape_store.sources.python.packed import Container, Packed, take
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    Fields,
    FileArray,
    Frame,
    Masked,
    Objects,
    Pairs,
    Series,
    SetItems,
    SparseParts,
    Structs,
)
from reshape_store.sources.python.scalars import scalars_column
from reshape_store.sources.python.sparse import sparse_matrix, sparse_row
from reshape_store.sources.session import MAX_DEPTH

# What a value takes in memory while its column is made.
_VALUE_COST = 32
# What it takes to remember an object's address.
_ADDRESS_COST = 120
# Dictionaries with the same keys may lie within each other this deep before they count as a recursive type.
_MAX_RECURSION = 2

# For each object that holds some values, from the outermost: its keys if it is like a struct, else None.
Holders = tuple[frozenset[str] | None, ...]


class Rows:
    """Makes the columns of one variable."""

    def __init__(self, loader: Loader, addresses: Addresses) -> None:
        self.session = loader.session
        self._loader = loader
        self._addresses = addresses
        self._index_bytes = 0

    def within(self, holders: Holders, keys: frozenset[str] | None = None) -> Holders:
        """Go one level down, and stop for a census if the variable does not look like a tree."""
        reading = self.session.reading
        if len(holders) >= MAX_DEPTH:
            reading.refuse(f"it is nested more than {MAX_DEPTH} levels deep, which is the limit")
        if len(holders) >= TREE_DEPTH:
            reading.suspect("it holds itself, or is nested deeply")
        if keys and holders.count(keys) >= _MAX_RECURSION:
            reading.suspect("its dictionaries hold others with the same keys")
        return (*holders, keys)

    def references(self, originals: Sequence[Any]) -> Indices | None:
        """The value of a reference to each object, or -1 if it is not pooled. None if none is pooled."""
        reading = self.session.reading
        return reading.references(self._addresses.find(originals)) if len(reading.addresses) else None

    def column(self, values: Sequence[Any], holders: Holders) -> Column:
        if not len(values):
            return Table({}, 0)
        self._reserve(_VALUE_COST * len(values))
        if isinstance(values, Packed):
            may_be_pooled = bool(len(self.session.reading.addresses))
            if (column := self._packed(values, holders, only_scalars=may_be_pooled)) is not None:
                return column
            values = list(values)
        originals, types = self._loader.originals(values)
        codes = None if types <= SCALARS else self.references(originals)
        if codes is None:
            packed = Packed.of(originals) if types == {Container} else None
            if packed and (column := self._packed(packed, holders, only_scalars=False)) is not None:
                return column
            return self.inlined(originals, types, holders)
        pooled, others = np.flatnonzero(codes >= 0), np.flatnonzero(codes < 0)
        rest = self.column([originals[at] for at in others.tolist()], holders)
        return mixed(len(values), [(pooled, Reference(codes[pooled])), (others, rest)])

    def inlined(self, originals: Sequence[Any], types: set[type], holders: Holders) -> Column:
        """A column of the values themselves, even if they are pooled."""
        values, types = self._loader.normal_forms(originals, types)
        is_uniform = len(types) == 1 and _has_one_signature(next(iter(types)))
        if is_uniform or len(groups := groups_of(values)) == 1:
            return self._uniform(values, values[0], originals, holders)
        parts = [
            (rows, self._uniform(take(values, rows), values[rows[0]], take(originals, rows), holders))
            for rows in groups
        ]
        return mixed(len(values), parts)

    def elements(self, array: Any, holders: Holders) -> Column:
        """The flat elements of any array, series or frame."""
        match array := normal(array):
            case ArrayRef():
                return self.elements(array.table.array(array), holders)
            case Objects():
                return self.column(array.items, holders)
            case Structs():
                names = checked_names(list(array.fields))
                fields = {
                    name: self._when_selected(array.shape, self.elements, array.fields[name], holders)
                    for name in names
                }
                return Table(fields, math.prod(array.shape))
            case Masked():
                return self._masked(array)
            case Series():
                return array.column(lambda values: self.elements(values, holders))
            case Frame():
                fields = {
                    name: self._when_selected((array.length,), self.elements, each, holders)
                    for name, each in array.columns().items()
                }
                return Table(fields, array.length, "frame")
        self._loader.spend(math.prod(array.shape) * max(array.dtype.itemsize, 1))
        return elements_of(array, self.session)

    def _reserve(self, count: int) -> None:
        self._index_bytes += count
        self.session.require(self._index_bytes, "its index of Python objects")

    def _packed(self, values: Packed, holders: Holders, *, only_scalars: bool) -> Column | None:
        """A column of nodes, made in bulk. None if that takes their Python objects."""
        if (groups := packed_groups(values, only_scalars=only_scalars)) is None:
            return None
        parts = []
        for rows, example in groups:
            alike = values if len(groups) == 1 else values[rows]
            parts.append((rows, self._uniform(alike, example, alike, holders)))
        return mixed(len(values), parts)

    def _uniform(
        self, values: Sequence[Any], first: Any, originals: Sequence[Any], holders: Holders
    ) -> Column:
        """A column of values that all have the signature of `first`. They are packed or in normal form."""
        cls = type(first)
        self._loader.spend(8 * len(values), 0.25)
        if cls in (str, bytes):
            size = values.ranges.total if isinstance(values, Packed) else sum(map(len, values))
            self._loader.spend(size)
            return stepwise(
                len(values),
                max(1, self.session.budget.batch * len(values) // (size + 8 * len(values))),
                lambda a, b: scalars_column(values[a:b] or values[:1], first).slice_rows(0, b - a),
            )
        if cls in SCALARS or isinstance(first, np.generic):
            return scalars_column(values, first)
        self.session.diagnostics.count_objects(len(values))
        if not self._loader.may_share:
            return self._objects(values, first, holders)
        sizes = sizes_of(values, first)
        if isinstance(values, Packed):
            has_id = values.have_objects()
            self._reserve(_ADDRESS_COST * int(has_id.sum()))
            addresses = self._addresses.assign_packed(values, sizes)
            has_id &= cls is not tuple
        else:
            self._reserve(_ADDRESS_COST * len(values))
            addresses, has_id = self._addresses.assign(originals, sizes), ~are_immutable(originals)
        self.session.reading.count(addresses, sizes)
        column = self._objects(values, first, holders)
        return identified(column, np.where(has_id, addresses, NO_ID)) if has_id.any() else column

    def _objects(self, values: Sequence[Any], first: Any, holders: Holders) -> Column:
        """A column of arrays or containers that all have one signature."""
        cls = type(first)
        if isinstance(first, ArrayRef | FileArray | np.ndarray):
            return self._arrays(values, first)
        if isinstance(first, Pairs):
            return self._dictionaries(values, cls is Fields, holders)
        holders = self.within(holders)
        if cls is tuple and is_record(first):
            items, width = self._flat(values)[1], len(first)
            fields = {str(at + 1): self._field(items[at::width], holders) for at in range(width)}
            return Table(fields, len(values), "tuple", source_type="tuple")
        if cls in (list, tuple, SetItems):
            offsets, items = self._flat(values)
            name = "set" if cls is SetItems else cls.__name__
            return Ragged(
                offsets,
                self.column(items, holders),
                role="set" if cls is SetItems else None,
                source_type=name,
            )
        if cls is SparseParts:
            self._loader.spend(0, len(values))
            return chained([sparse_row(sparse_matrix(each, self.session)) for each in values])
        shapes = np.array(list(map(shape_of, values)), np.int64).reshape(len(values), -1)
        if cls is Objects:
            column = self.column(self._flat([each.items for each in values])[1], holders)
        else:
            self._loader.spend(0, len(values))
            column = chained([self.elements(each, holders).evolve(attrs={}) for each in values])
        if not shapes.size:
            return column
        rank = shapes.shape[1]
        return Ragged(
            offsets_of(shapes.prod(axis=1)), column, shapes if rank > 1 else None, source_type=type_of(first)
        )

    def _arrays(self, values: Sequence[Any], first: Any) -> Column:
        if isinstance(first, ArrayRef) and (isinstance(values, Packed) or len(set(map(type, values))) == 1):
            table = first.table
            numbers = values.ids if isinstance(values, Packed) else np.fromiter(values, np.int64, len(values))
            rows = rows_of_table(table, numbers.astype(np.int64), self.session)
            self._loader.spend(len(rows.items) * table.dtype.itemsize)
            return rows
        arrays: list[Plain] = [
            each.table.array(each) if isinstance(each, ArrayRef) else each for each in values
        ]
        typed = next((each.dtype for each in arrays if label(each.dtype) != "float64"), None)
        if typed is not None:
            empty = np.empty(0, typed)
            arrays = [empty if each.shape == (0,) else each for each in arrays]
        self._loader.spend(sum(math.prod(each.shape) * max(each.dtype.itemsize, 1) for each in arrays))
        return rows_of_arrays(arrays, self.session)

    def _flat(self, rows: Sequence[Any]) -> tuple[Indices, Sequence[Any]]:
        if isinstance(rows, Packed):
            offsets = rows.ranges.offsets
        else:
            offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        self._loader.spend(8 * int(offsets[-1]))
        self.session.require(
            self._index_bytes + _VALUE_COST * int(offsets[-1]), "its index of Python objects"
        )
        if isinstance(rows, Packed):
            return offsets, rows.items()
        if all(type(row) is Packed and row.pickle is rows[0].pickle for row in rows):
            return offsets, Packed(rows[0].pickle, np.concatenate([row.ids for row in rows]))
        return offsets, list(itertools.chain.from_iterable(rows))

    def _dictionaries(self, rows: Sequence[Any], is_struct: bool, holders: Holders) -> Column:
        offsets, flat = self._flat(rows)
        offsets, keys, values = offsets // 2, flat[::2], flat[1::2]
        keys, types = self._loader.keys(keys)
        groups = key_sets(*numbered(keys), offsets, is_limited=not is_struct) if types == {str} else None
        if groups is None:
            holders = self.within(holders)
            entries = {"keys": self.column(keys, holders), "values": self.column(values, holders)}
            return Ragged(offsets, Table(entries, len(keys)), role="dict", source_type="dict")
        role: Role = "struct" if is_struct else "dict"
        parts = []
        for names, indices, positions in groups:
            below = self.within(holders, frozenset(names))
            fields = {
                name: self._field(take(values, positions[:, at]), below)
                for at, name in enumerate(checked_names(names))
            }
            parts.append((indices, Table(fields, len(indices), role, source_type=role)))
        return mixed(len(rows), parts)

    def _field(self, values: Sequence[Any], holders: Holders) -> Column:
        return self._when_selected((len(values),), self.column, values, holders)

    def _when_selected(
        self, shape: tuple[int, ...], make: Callable[[Any, Holders], Column], values: Any, holders: Holders
    ) -> Column:
        """Make a field's column. If the census left fields out, wait until this one proves to be selected."""
        if not (self.session.reading.has_census and self.session.reading.is_partial):
            return make(values, holders)
        column = functools.cache(lambda: make(values, holders))
        return Stream(math.prod(shape), lambda start, stop: [sliced(column(), start, stop)], in_memory=True)

    def _masked(self, array: Masked) -> Column:
        data, mask = array.data, array.mask
        if isinstance(data, Objects | Structs) or data.dtype.names or data.dtype.hasobject:
            raise UnreadableError(
                "it is a masked array of objects or with fields", hint="save its data and mask apart"
            )
        self._loader.spend(math.prod(data.shape) * max(data.dtype.itemsize, 1))

        def read(start: int, stop: int) -> Any:
            if start == stop:
                yield elements_column(np.empty(0, data.dtype))
            for batch in flat_batches(data, start, stop, self.session) if start < stop else ():
                is_missing = np.concatenate(list(flat_batches(mask, start, start + len(batch), self.session)))
                missing = absent(int(is_missing.sum()), Absence.MISSING)
                present = np.flatnonzero(~is_missing)
                yield mixed(
                    len(batch),
                    [(present, elements_column(batch[present])), (np.flatnonzero(is_missing), missing)],
                )
                start += len(batch)

        return Stream(math.prod(data.shape), read, splittable=is_splittable(data))


def type_of(array: Any) -> str:
    if isinstance(array, Frame | Series):
        return array.source_type if isinstance(array, Frame) else "Series"
    element = {Objects: "object", Structs: "struct", Masked: "masked"}.get(type(array))
    return array_type(element or label(array.dtype), len(shape_of(array)))


def _has_one_signature(cls: type) -> bool:
    if issubclass(cls, np.generic):
        return not issubclass(cls, np.datetime64 | np.timedelta64)
    return cls in SCALARS or issubclass(cls, list | ArrayRef)

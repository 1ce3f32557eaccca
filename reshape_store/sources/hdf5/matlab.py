"""MAT files of v7.3, where attributes say what each object means to MATLAB."""

import dataclasses
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import to_python
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.columns.streams import MixedPart, mixed, sliced, transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.batching import Trail
from reshape_store.sources.graph.protocol import ObjectType
from reshape_store.sources.h5.block import numbered, rows_by_key
from reshape_store.sources.hdf5 import attributes, entries
from reshape_store.sources.hdf5.decoder import Decoder, GroupForm
from reshape_store.sources.hdf5.elements import MAX_TYPE_LENGTH
from reshape_store.sources.hdf5.objects import Objects, check_shapes
from reshape_store.sources.matlab.classes import CLASSES, decode_objects, with_objects
from reshape_store.sources.matlab.empties import with_typed_empties
from reshape_store.sources.matlab.properties import left_out
from reshape_store.sources.matlab.subsystem import NO_SUBSYSTEM, Subsystem, is_enumeration
from reshape_store.sources.matlab.values import (
    NUMBERS,
    as_scalar,
    as_variable,
    char_rows,
    column_pointers,
    lists,
    loaded_integers,
    logical,
    sparse_rows,
    vectors,
    without_data,
)
from reshape_store.sources.reshaping import only_row

_CLASS, _EMPTY, _OBJECT = "MATLAB_class", "MATLAB_empty", "MATLAB_object_decode"
_FIELDS, _SPARSE = "MATLAB_fields", "MATLAB_sparse"
_SUBSYSTEM = "#subsystem#"
# The value of _OBJECT for an object of an old-style class, which is a struct with the class's name.
_OLD_OBJECT = b"\2"


class MatlabDecoder(Decoder):
    format = "mat73"
    hidden = ("#refs#", _SUBSYSTEM)
    has_plain_groups = False
    class_attrs = (_CLASS, _EMPTY, _OBJECT)
    own_attributes = (*class_attrs, _FIELDS, _SPARSE, "MATLAB_int_decode", "H5PATH")

    def signature(self, objects: Objects) -> Hashable:
        return _class(objects) or super().signature(objects)

    def has_identity(self, objects: Objects) -> bool:
        """MATLAB writes one object for all its empty matrices, which does not make them one value."""
        is_value = (
            _class(objects) == "char" or objects.class_attrs.get(_EMPTY) or objects.class_attrs.get(_OBJECT)
        )
        return not is_value and super().has_identity(objects)

    def sizes(self, objects: Objects) -> Indices:
        """An empty array counts for nothing, since a reference to it would be no smaller."""
        return super().sizes(objects) * (not objects.class_attrs.get(_EMPTY))

    def object_type(self, objects: Objects, names: list[str]) -> ObjectType:
        if not _class(objects):
            return super().object_type(objects, names)
        if objects.what == "group":
            return ObjectType(_class(objects), frozenset(names), is_struct=True)
        return ObjectType(_type(objects))

    def group_forms(self, objects: Objects, links: Indices) -> Iterator[tuple[Indices, GroupForm]]:
        if not _class(objects) or (links < 0).any():
            yield from super().group_forms(objects, links)
            return
        is_sparse = np.array([each is not None for each in self._values(objects, _SPARSE)])
        is_array = self._is_struct_array(links)
        for own in rows_by_key(is_sparse, is_array):
            yield own, "parts" if is_sparse[own[0]] else "columns" if is_array[own[0]] else "fields"

    def entry(self, objects: Objects, trail: Trail) -> Entry | None:
        name = _class(objects)
        if not name:
            return None
        if _is_opaque(objects):
            return as_variable(self._opaque(objects, trail.deferred(), is_variable=True))
        if objects.what == "group":
            return self._group(objects, trail)
        if name not in NUMBERS or objects.class_attrs.get(_EMPTY) or objects.rank < 1:
            return with_typed_empties(only_row(self.rows(objects, trail.deferred())), NUMBERS)
        value = _numbers(objects, entries.array(self, objects, trail))
        return as_scalar(value.evolve(source_type=_type(objects)))

    def _group(self, objects: Objects, trail: Trail) -> Entry:
        members, ((_, names, links),) = entries.group(self, objects, trail), objects.by_names()
        is_sparse = self._values(objects, _SPARSE)[0] is not None
        if not is_sparse and not self._is_struct_array(links)[0]:
            order = [names.index(each) for each in _ordered(names, self._values(objects, _FIELDS)[0])]
            own = [names[index] for index in order]
            return Group("struct", own, lambda at: members.open(order[at]), source_type=_class(objects))
        return as_variable(self.rows(objects, trail))

    def rows(self, objects: Objects, trail: Trail) -> Column:
        name = _class(objects)
        if _is_opaque(objects):
            return self._opaque(objects, trail)
        if not name or objects.what != "dataset" or objects.rank < 1:
            return super().rows(objects, trail)
        if objects.class_attrs.get(_EMPTY):
            return self._empties(objects, trail)
        if name == "char":
            return char_rows(objects.dims, self._load_integers(objects, trail), self.session)
        if objects.datatype.family == "reference":
            return lists(objects.dims, name, lambda own: self.items(objects[own], trail[own]))
        items, shapes = (
            _numbers(objects, self.items(objects, trail)),
            objects.dims if objects.rank > 1 else None,
        )
        rows = Ragged(offsets_of(objects.counts), items, shapes, source_type=_type(objects))
        return with_objects(rows, trail, lambda: self._subsystem)

    def _load_integers(self, objects: Objects, trail: Trail) -> NDArray[Any]:
        """The integers of some datasets, in memory."""
        self.session.require(4 * objects.datatype.size * int(objects.counts.sum()), "its text or metadata")
        return loaded_integers(self.items(objects, trail))

    def _empties(self, objects: Objects, trail: Trail) -> Column:
        """Decode empty arrays, which store their size instead of their data."""
        name, sizes, parts = _class(objects), self._load_integers(objects, trail).astype(np.int64), []
        starts, fields = offsets_of(objects.counts), self._values(objects, _FIELDS)
        # `[]` gets a part of its own, since it may take the class of its neighbours.
        has_extent = np.diff(offsets_of(sizes != 0)[starts]) > 0
        for own in rows_by_key(objects.counts, numbered(fields)[1], has_extent):
            dims = sizes[starts[own, None] + np.arange(objects.counts[own[0]])][:, ::-1]
            # A struct with no fields is also marked as empty, whatever its size.
            is_full = dims.all(axis=1).any() and (name != "struct" or fields[own[0]])
            if not dims.size or is_full or (dims < 0).any():
                raise UnreadableError("it is marked as empty, but its size is not that of an empty array")
            check_shapes(dims, 8)
            if name == "char":
                parts.append((own, char_rows(dims, np.empty(0, np.uint16), self.session)))
            elif name in NUMBERS:
                items = Dense(np.empty(0, NUMBERS[name]))
                shapes = dims if dims.shape[1] > 1 else None
                parts.append((own, Ragged(np.zeros(len(own) + 1, np.int64), items, shapes, source_type=name)))
            else:
                parts.append((own, without_data(dims, name, fields[own[0]] or (), self.session)))
        return mixed(len(objects), parts)

    def _opaque(self, objects: Objects, trail: Trail, *, is_variable: bool = False) -> Column:
        """Decode function handles and objects of classes. Most hold only their numbers in the subsystem."""
        name = _class(objects)
        is_handle = objects.what == "dataset" and objects.datatype.family == "uint" and objects.rank > 0
        if name not in CLASSES or not is_handle:
            return left_out(name, len(objects), self.session, self.h5file.file.path)
        handles = Ragged(offsets_of(objects.counts), Dense(self._load_integers(objects, trail)))
        return decode_objects(self._subsystem, handles, trail, is_variable=is_variable)

    @cached_property
    def _subsystem(self) -> Subsystem:
        address = self.h5file.root
        for name in (_SUBSYSTEM, "MCOS"):
            (group,) = self.scan(np.array([address]))
            ((_, names, links),) = group.by_names()
            if name not in names or (address := int(links[0, names.index(name)])) <= 0:
                raise UnreadableError(NO_SUBSYSTEM)
        (cells,) = self.scan(np.array([address]))
        if cells.what != "dataset" or cells.datatype.family != "reference":
            raise UnreadableError(NO_SUBSYSTEM)
        self.session.require(32 * int(cells.counts[0]), "the list of its objects")
        addresses = self.elements.addresses(self.contents(cells).read().reshape(-1, cells.datatype.size))
        return Subsystem(addresses, self.members, self.session, self.h5file.file.path)

    def groups(self, objects: Objects, names: list[str], links: Indices, trail: Trail) -> Column:
        if not _class(objects):
            return super().groups(objects, names, links, trail)
        if is_enumeration(names, trail):
            return left_out("enumeration", len(objects), self.session, self.h5file.file.path)
        links, others = self.resolved(objects, links)
        if others:
            raise UnreadableError(
                "it has a link that leads nowhere or to another file, which MATLAB never writes"
            )
        heights, (orders, ordered) = self._values(objects, _SPARSE), numbered(self._values(objects, _FIELDS))
        is_sparse, is_array = np.array([each is not None for each in heights]), self._is_struct_array(links)
        parts: list[MixedPart] = []
        for own in rows_by_key(is_sparse, is_array, ordered):
            fields = {
                each: links[own, names.index(each)] for each in _ordered(names, orders[ordered[own[0]]])
            }
            if is_sparse[own[0]]:
                column = self._sparse(
                    _class(objects), [heights[at] for at in own], fields, trail[own].inlined()
                )
            elif is_array[own[0]]:
                column = self._struct_arrays(_class(objects), fields, trail[own])
            else:
                columns = {name: self.members(each, trail[own]) for name, each in fields.items()}
                column = Table(columns, len(own), source_type=_class(objects))
            parts.append((own, column))
        return mixed(len(objects), parts)

    def _values(self, objects: Objects, name: str) -> list[Any]:
        """An attribute of each object, or None. Names of fields are stored as lists of characters."""
        found = {owner: value for _, owner, value in attributes.values(self, objects.scan, [name])}
        for each in objects.scan.attributes([name]) if name == _FIELDS else ():
            # A list that is too long for an attribute is a dataset, to which the attribute refers.
            if each.datatype.family == "reference" and each.raw.shape[1] == each.datatype.size:
                for owner, address in zip(each.owners.tolist(), self.elements.addresses(each.raw)[:, None]):
                    found[owner] = to_python(collect(super().rows(self.scan(address)[0], Trail.start())))[0]
        values = [found.get(row) for row in objects.rows.tolist()]
        if name == _FIELDS:
            return [tuple(map(_field_name, each)) if isinstance(each, list) else None for each in values]
        return values

    def _is_struct_array(self, links: Indices) -> NDArray[np.bool_]:
        """Which groups are struct arrays, whose fields are arrays of references with no class."""
        found = np.zeros(len(links), bool)
        for each in self.scan(links[:, 0].copy()) if links.size else ():
            found[each.rows] = each.datatype.family == "reference" and not _class(each) and each.rank > 0
        return found

    def _struct_arrays(self, name: str, fields: dict[str, Indices], trail: Trail) -> Column:
        scans = [self.scan(each) for each in fields.values()]
        parts, class_codes = [], np.empty((len(scans), len(trail.ancestors)), np.int64)
        for codes, scan in zip(class_codes, scans):
            for index, each in enumerate(scan):
                codes[each.rows] = index
        for own in rows_by_key(*class_codes):
            alike = [
                dataclasses.replace(scan[codes[own[0]]], rows=own) for codes, scan in zip(class_codes, scans)
            ]
            if any(each.what != "dataset" or not np.array_equal(each.dims, alike[0].dims) for each in alike):
                raise UnreadableError("the fields of a struct array differ in size")

            def table(rows: Indices, alike: list[Objects] = alike, own: Indices = own) -> Column:
                columns = [self.items(each[rows], trail[own[rows]]) for each in alike]
                return Table(dict(zip(fields, columns)), len(columns[0]), source_type=name)

            parts.append((own, lists(alike[0].dims, name, table)))
        return mixed(len(class_codes[0]), parts)

    def _sparse(self, name: str, heights: list[Any], fields: dict[str, Indices], trail: Trail) -> Column:
        count = len(heights)
        has_heights = all(isinstance(each, int) and 0 <= each < 2**55 for each in heights)
        if "jc" not in fields or name not in NUMBERS or not has_heights:
            raise UnreadableError("it is marked as sparse, but is not stored so")
        pointers, counts = column_pointers(self.members(fields["jc"], trail))

        def part(key: str, dtype: str) -> Ragged:
            """The values or the row indices. MATLAB leaves both out of a matrix with no entries."""
            rows = Ragged(np.zeros(count + 1, np.int64), Dense(np.empty(0, dtype)))
            rows = vectors(self.members(fields[key], trail)) if key in fields else rows
            if count == 1 and counts[0] < len(rows.items):
                rows = Ragged(offsets_of(counts), sliced(rows.items, 0, int(counts[0])))
            if not np.array_equal(rows.lengths, counts):
                raise UnreadableError("the parts of a sparse array differ in length")
            return rows

        data = part("data", NUMBERS[name])
        if name == "logical":
            data = data.evolve(items=transformed(data.items, logical))
        return sparse_rows(name, np.array(heights, np.int64), pointers, part("ir", "i8"), data)


def _class(objects: Objects) -> str:
    name = objects.class_attrs.get(_CLASS, b"").decode(errors="surrogateescape")[:MAX_TYPE_LENGTH]
    return "double" if name == "canonical empty" else name


def _is_opaque(objects: Objects) -> bool:
    return _class(objects) == "function_handle" or objects.class_attrs.get(_OBJECT, b"") not in (
        b"",
        _OLD_OBJECT,
    )


def _type(objects: Objects) -> str:
    return f"complex {_class(objects)}" if objects.datatype.family == "compound" else _class(objects)


def _numbers(objects: Objects, stored: Column) -> Column:
    return transformed(stored, logical) if _class(objects) == "logical" else stored


def _field_name(value: Any) -> str:
    return "".join(map(str, value)) if isinstance(value, list) else str(value)


def _ordered(names: list[str], listed: tuple[str, ...] | None) -> list[str]:
    """A struct's fields in their original order, which MATLAB lists because HDF5 sorts them."""
    return list(listed) if listed and sorted(listed) == sorted(names) else names

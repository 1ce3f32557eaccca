"""MAT files of v7.3, where attributes say what each object means to MATLAB."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.sparse import Sparse, are_valid_offsets
from reshape_store.columns.streams import Part, mixed, sliced, take_apart, transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.batching import Trail
from reshape_store.sources.graph.protocol import ObjectType
from reshape_store.sources.h5.block import numbered, rows_by_key
from reshape_store.sources.hdf5 import attributes, entries
from reshape_store.sources.hdf5.decoder import Decoder, GroupForm
from reshape_store.sources.hdf5.elements import MAX_TYPE_LENGTH
from reshape_store.sources.hdf5.matlab_empties import with_typed_empties
from reshape_store.sources.hdf5.objects import Objects, check_shapes

_CLASS, _EMPTY, _OBJECT = "MATLAB_class", "MATLAB_empty", "MATLAB_object_decode"
_FIELDS, _SPARSE = "MATLAB_fields", "MATLAB_sparse"
_NUMBERS = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


class MatlabDecoder(Decoder):
    format = "mat73"
    hidden = ("#refs#",)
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
        if objects.what == "group":
            return self._group(objects, trail)
        if name not in _NUMBERS or objects.class_attrs.get(_EMPTY) or objects.rank < 1:
            return with_typed_empties(entries.only_row(self.rows(objects, trail.deferred())), _NUMBERS)
        value = _numbers(objects, entries.array(self, objects, trail)).evolve(source_type=_type(objects))
        return collect(value).evolve(source_shape=()) if value.source_shape == (1, 1) else value

    def _group(self, objects: Objects, trail: Trail) -> Entry:
        members, ((_, names, links),) = entries.group(self, objects, trail), objects.by_names()
        is_sparse = self._values(objects, _SPARSE)[0] is not None
        if not is_sparse and not self._is_struct_array(links)[0]:
            order = [names.index(each) for each in _ordered(names, self._values(objects, _FIELDS)[0])]
            own = [names[index] for index in order]
            return Group("struct", own, lambda at: members.open(order[at]), source_type=_class(objects))
        row = entries.only_row(self.rows(objects, trail))
        if not is_sparse:
            return with_typed_empties(row, _NUMBERS)
        assert isinstance(row, Table)
        indptr, indices, data = (entries.only_row(row.fields[each]) for each in ("indptr", "indices", "data"))
        indices, data = indices.evolve(source_type=""), data.evolve(source_type="")
        dims = tuple(row.fields["dims"][0].tolist())
        return Sparse(np.asarray(collect(indptr)), indices, data, dims, source_type=row.source_type)

    def rows(self, objects: Objects, trail: Trail) -> Column:
        name = _class(objects)
        if not name or objects.what != "dataset" or objects.rank < 1:
            return super().rows(objects, trail)
        if objects.class_attrs.get(_EMPTY):
            return self._empties(objects, trail)
        if objects.class_attrs.get(_OBJECT) and objects.datatype.family == "uint":
            return self._handles(objects, trail)
        if name == "char":
            return self._chars(objects.dims, self._load_integers(objects, trail))
        if objects.datatype.family == "reference":
            return _lists(objects.dims, name, lambda own: self.items(objects[own], trail[own]))
        items, shapes = (
            _numbers(objects, self.items(objects, trail)),
            objects.dims if objects.rank > 1 else None,
        )
        return Ragged(offsets_of(objects.counts), items, shapes, source_type=_type(objects))

    def _load_integers(self, objects: Objects, trail: Trail) -> NDArray[Any]:
        """The integers of some datasets, in memory."""
        self.session.require(4 * objects.datatype.size * int(objects.counts.sum()), "its text or metadata")
        return _integers(self.items(objects, trail))

    def _chars(self, dims: Indices, codes: NDArray[Any]) -> Column:
        """Decode char arrays. Empty rows count as expansion: they take no space but become strings."""
        if dims.shape[1] > 1:
            self.session.spend(8 * int(np.delete(dims, -2, axis=1).prod(axis=1).sum()))
        return _strings(dims, codes)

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
                parts.append((own, self._chars(dims, np.empty(0, np.uint16))))
            elif name in _NUMBERS:
                items = Dense(np.empty(0, _NUMBERS[name]))
                shapes = dims if dims.shape[1] > 1 else None
                parts.append((own, Ragged(np.zeros(len(own) + 1, np.int64), items, shapes, source_type=name)))
            else:
                self.session.spend(int(dims.prod(axis=1, dtype=float).sum()))
                parts.append((own, _without_data(dims, name, fields[own[0]] or ())))
        return mixed(len(objects), parts)

    def _handles(self, objects: Objects, trail: Trail) -> Column:
        """Describe objects of MATLAB classes. Each is a handle into an undocumented part of the file."""
        name, numbers = _class(objects), self._load_integers(objects, trail).tolist()
        texts = [
            f"a MATLAB {name}, stored in #subsystem# under the handle {numbers[a:b]}"
            for a, b in pairwise(offsets_of(objects.counts).tolist())
        ]
        return text_column(texts, "description", name)

    def groups(self, objects: Objects, names: list[str], links: Indices, trail: Trail) -> Column:
        if not _class(objects):
            return super().groups(objects, names, links, trail)
        links, others = self.resolved(objects, links)
        if others:
            raise UnreadableError(
                "it has a link that leads nowhere or to another file, which MATLAB never writes"
            )
        heights, (orders, ordered) = self._values(objects, _SPARSE), numbered(self._values(objects, _FIELDS))
        is_sparse, is_array = np.array([each is not None for each in heights]), self._is_struct_array(links)
        parts: list[Part] = []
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

            parts.append((own, _lists(alike[0].dims, name, table)))
        return mixed(len(class_codes[0]), parts)

    def _sparse(self, name: str, heights: list[Any], fields: dict[str, Indices], trail: Trail) -> Column:
        """Decode CSC matrices. With their dimensions reversed, the same arrays are CSR."""
        count = len(heights)
        has_heights = all(isinstance(each, int) and 0 <= each < 2**55 for each in heights)
        if "jc" not in fields or name not in _NUMBERS or not has_heights:
            raise UnreadableError("it is marked as sparse, but is not stored so")
        pointers = _vectors(collect(self.members(fields["jc"], trail)))
        indptr, offsets = _integers(pointers.items).astype(np.int64), np.asarray(pointers.offsets)
        if not are_valid_offsets(indptr, offsets):
            raise UnreadableError("the column pointers of a sparse array are out of order")
        counts = indptr[offsets[1:] - 1]

        def part(key: str, dtype: str, change: Any) -> Column:
            """The values or the row indices. MATLAB leaves both out of a matrix with no entries."""
            rows = Ragged(np.zeros(count + 1, np.int64), Dense(np.empty(0, dtype)))
            rows = _vectors(self.members(fields[key], trail)) if key in fields else rows
            if count == 1 and counts[0] < len(rows.items):
                rows = Ragged(offsets_of(counts), sliced(rows.items, 0, int(counts[0])))
            if not np.array_equal(rows.lengths, counts):
                raise UnreadableError("the parts of a sparse array differ in length")
            return rows.evolve(items=transformed(rows.items, change))

        columns = {
            "dims": Dense(np.column_stack([pointers.lengths - 1, heights]).astype(np.int64), (1,)),
            "data": part("data", _NUMBERS[name], _logical if name == "logical" else lambda each: each),
            "indices": part("ir", "i8", lambda each: Dense(_integers(each).astype(np.int64))),
            "indptr": Ragged(offsets, Dense(indptr)),
        }
        return Table(columns, count, "sparse", source_type=f"sparse {name}")


def _class(objects: Objects) -> str:
    name = objects.class_attrs.get(_CLASS, b"").decode(errors="surrogateescape")[:MAX_TYPE_LENGTH]
    return "double" if name == "canonical empty" else name


def _type(objects: Objects) -> str:
    return f"complex {_class(objects)}" if objects.datatype.family == "compound" else _class(objects)


def _numbers(objects: Objects, stored: Column) -> Column:
    return transformed(stored, _logical) if _class(objects) == "logical" else stored


def _field_name(value: Any) -> str:
    return "".join(map(str, value)) if isinstance(value, list) else str(value)


def _ordered(names: list[str], listed: tuple[str, ...] | None) -> list[str]:
    """A struct's fields in their original order, which MATLAB lists because HDF5 sorts them."""
    return list(listed) if listed and sorted(listed) == sorted(names) else names


def _integers(column: Column) -> NDArray[Any]:
    loaded = collect(column)
    if not isinstance(loaded, Dense) or loaded.block.ndim != 1 or loaded.dtype.kind not in "biu":
        raise UnreadableError("it does not hold the integers that its MATLAB class needs")
    return np.asarray(loaded)


def _logical(column: Column) -> Column:
    return Dense(_integers(column) != 0)


def _vectors(column: Column) -> Ragged:
    mask, parts = take_apart(column)
    rows = parts[0][1] if mask is None and len(parts) == 1 else collect(column)
    if type(rows) is not Ragged:
        raise UnreadableError("the parts of a sparse array are not vectors")
    return rows


def _lists(dims: Indices, name: str, items: Callable[[Indices], Column]) -> Column:
    """Cell or struct arrays. One row or column of them is a plain list, and so is an empty one."""
    counts, parts = dims.prod(axis=1), []
    is_list = ((dims != 1).sum(axis=1) < 2) | (counts == 0)
    for own in rows_by_key(is_list):
        shapes = None if is_list[own[0]] else dims[own]
        parts.append((own, Ragged(offsets_of(counts[own]), items(own), shapes, source_type=name)))
    return mixed(len(dims), parts)


def _without_data(dims: Indices, name: str, fields: tuple[str, ...]) -> Column:
    """Cell or struct arrays with no elements, or structs with no fields."""

    def items(rows: Indices) -> Column:
        count = int(dims[rows].prod(axis=1).sum())
        return Table(
            {each: Table({}, 0) for each in fields}, count, source_type=name if name != "cell" else ""
        )

    is_lone = (dims == 1).all(axis=1)
    lone, arrays = np.flatnonzero(is_lone), np.flatnonzero(~is_lone)
    return mixed(
        len(dims), [(lone, items(lone)), (arrays, _lists(dims[arrays], name, lambda own: items(arrays[own])))]
    )


def _strings(dims: Indices, codes: NDArray[Any]) -> Column:
    """One row of characters is a string, and any other array is its rows as strings."""
    dims = dims if dims.shape[1] > 1 else np.column_stack([dims, np.ones(len(dims), np.int64)])
    whole = Ranges(offsets_of(dims.prod(axis=1))[:-1], dims.prod(axis=1))
    is_string = dims[:, -1] * dims[:, :-2].prod(axis=1) <= 1
    parts: list[Part] = []
    for own in rows_by_key(is_string):
        if is_string[own[0]]:
            units = codes if len(own) == len(dims) else codes[whole[own].indices()]
            parts.append((own, _text(units, whole.lengths[own])))
            continue
        pages = [codes[whole.starts[at] : whole.stops[at]].reshape(dims[at]).swapaxes(-1, -2) for at in own]
        shapes = np.delete(dims[own], -2, axis=1)
        counts = shapes.prod(axis=1)
        lines = _text(np.concatenate([each.reshape(-1) for each in pages]), dims[own, -2].repeat(counts))
        shaped = shapes if shapes.shape[1] > 1 else None
        parts.append((own, Ragged(offsets_of(counts), lines, shaped, source_type="char")))
    return mixed(len(dims), parts)


def _text(units: NDArray[Any], lengths: Indices) -> Text:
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

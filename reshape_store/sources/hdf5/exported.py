"""Read an HDF5 file that `export` wrote, in which an attribute describes each object's layout.

The file is opened as a tree of lazy columns, which is then read as a store's is. An object without the
attribute, such as one that a user has added, is read as plain HDF5.
"""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.arrays import Array, LazyArray, Reader
from reshape_store.columns.choices import Absence, Categorical, Nullable, Union, absent
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, TextKind, text_column
from reshape_store.columns.records import Keyed, Link, Names, Record, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.resolving import UnresolvedError, resolved
from reshape_store.columns.source_type import read_types
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import as_stream, chained, sliced, transformed
from reshape_store.errors import Error, ObjectError
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.reshaping import shape_of
from reshape_store.sources.session import Session
from reshape_store.sources.store import TreeSource
from reshape_store.store.consistency import is_consistent
from reshape_store.store.manifest import Json
from reshape_store.store.schema import is_exported_description
from reshape_store.store.values import decode

# The attribute that describes an object, as JSON.
MARK = "reshape_store"
VERSION = 1


def is_exported(root: Group) -> bool:
    return isinstance(mark := root.attrs.get(MARK), str) and mark.startswith('{"layout"')


def exported_root(root: Group, session: Session, file: Location) -> Group:
    opener = _Opener()
    try:
        tree = opener.root(root)
    except ObjectError as error:
        raise Error(error.cause, file=file, object=opener.place, hint=error.hint) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, UnresolvedError) as error:
        raise Error(
            f"it does not match its attribute {MARK!r} ({error})",
            file=file,
            object=opener.place,
            hint="delete that attribute to read it as plain HDF5",
        ) from None
    found = _Source(tree, session, "convert", may_be_stacked=True).entry(tree, ())
    assert isinstance(found, Group)
    return found


@dataclass(frozen=True, eq=False, repr=False)
class _Unread(Column):
    """Rows that are decoded from the file when they are gathered."""

    layout = "unread"

    stream: Column
    size: int
    # Opens one row as the member of a group that it is.
    open: Callable[[int], Entry] | None = None

    def __len__(self) -> int:
        return len(self.stream)

    @property
    def nbytes(self) -> int:
        return self.size

    def children(self) -> dict[str, Node]:
        return {}

    def row(self, index: int) -> Any:
        return self.slice_rows(index, index + 1).row(0)

    def gather(self, ranges: Ranges) -> Column:
        start, stop = (int(ranges.starts.min()), int(ranges.stops.max())) if len(ranges) else (0, 0)
        if start < 0 or stop > len(self):
            raise ObjectError("it has an index or offset that is out of bounds")
        if stop - start > 16 * ranges.total:
            bounds = zip(ranges.starts.tolist(), ranges.stops.tolist())
            return collect(chained([sliced(self.stream, a, b) for a, b in bounds]))
        return collect(sliced(self.stream, start, stop)).gather(Ranges(ranges.starts - start, ranges.lengths))


class _Elements(Reader):
    def __init__(self, stream: Column) -> None:
        self._rows = _Unread(stream, 0)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self.gather(Ranges.span(start, stop))

    def gather(self, ranges: Ranges) -> NDArray[Any]:
        return np.asarray(self._rows.gather(ranges))


class _Source(TreeSource):
    def variable(self, column: Column) -> Column:
        if not isinstance(column, _Unread):
            return super().variable(column)
        common = {name: getattr(column, name) for name in ("source_type", "source_shape", "attrs")}
        return column.stream.evolve(**common)

    def member(self, column: Column, row: int, attrs: Mapping[str, Any]) -> Entry:
        if isinstance(column, _Unread) and column.open:
            return column.open(row)
        return super().member(column, row, attrs)


class _Opener:
    def __init__(self) -> None:
        self._types: list[Any] = []
        # Where each object was first met, since a second hard link to it is a link.
        self._paths: dict[int | None, Names] = {}
        # The keys that lead to the object that is being opened.
        self._keys: list[str] = []

    @property
    def place(self) -> str:
        return "/".join(self._keys) or "/"

    def root(self, root: Group) -> Record | Keyed:
        mark = _mark(root)
        if mark["version"] != VERSION:
            raise ObjectError("a later release of reshape-store exported it", hint="upgrade to read it")
        self._types, self._paths = read_types(mark["types"]), {root.object_id: ()}
        members, objects = _members(root), {}
        if "objects" in mark:
            tables = _members(root.open(members.pop(mark["objects"])[1]))
            objects = {number: self._child(tables, str(number), None) for number in range(len(tables))}
        tree: Record | Keyed = self._common(self._group(root, members, mark, ()), root, mark)
        return resolved(tree.evolve(objects=objects))

    def _child(self, members: dict[str, tuple[Group, int]], key: str, path: Names | None) -> Any:
        """Open and remove one of a group's members. `path` is None where it cannot be a link."""
        self._keys.append(key)
        group, index = members.pop(key)
        entry = group.open(index)
        node: Node
        if path and entry.object_id is not None and self._paths.setdefault(entry.object_id, path) != path:
            node = Link(self._paths[entry.object_id])
        elif isinstance(entry, Group):
            node = self._common(self._group(entry, _members(entry), mark := _mark(entry), path), entry, mark)
        else:
            assert isinstance(entry, Column)
            node = self._common(self._dataset(entry, mark := _mark(entry)), entry, mark)
        self._keys.pop()
        return node

    def _common(self, node: Node, entry: Entry, mark: Json) -> Any:
        _require(isinstance(node, _Unread) or is_consistent(node))
        own = {MARK, *(("encoding-type", "encoding-version", "shape") if isinstance(node, Sparse) else ())}
        attrs = {name: value for name, value in entry.attrs.items() if name not in own}
        source_type = self._type(mark) if mark else entry.source_type
        node = node.evolve(source_type=source_type, attrs=attrs | dict(mark.get("attrs", ())))
        if isinstance(node, Column) and "shape" in mark:
            _require(math.prod(mark["shape"]) == len(node))
            return node.evolve(source_shape=tuple(mark["shape"]))
        return node

    def _type(self, mark: Json, key: str = "type") -> Any:
        found = mark.get(key, "")
        return found if isinstance(found, str) else self._types[found]

    def _dataset(self, entry: Column, mark: Json) -> Column:
        shape = shape_of(entry)
        rows = entry.evolve(source_shape=None, attrs={}, object_id=None)
        match mark.get("layout", "dense" if _holds_numbers(rows) else None):
            case "dense" | "reference":
                if (outer := mark.get("shape", None if shape else ())) is not None:
                    shape = (math.prod(outer), *shape[len(outer) :])
                dtype = np.asarray(_first_row(rows)).dtype
                _require(dtype.kind in "biufcmM" and math.prod(shape) == len(rows))
                array = LazyArray(_Elements(rows), shape, dtype)
                if "tables" in mark:
                    return Reference(_integers(Dense(array)), tuple(mark["tables"]))
                stacked = tuple(mark.get("stacked", ()))
                return Dense(array, stacked, mark.get("meaning"), source_shape=() if outer == () else None)
            case "nullable":
                return absent(1, Absence(mark["mask"]))
            case None:
                return _Unread(rows, 64 * len(rows), source_shape=entry.source_shape)
        own_type, item_type = self._type(mark), self._type(mark, "item_type")

        def typed(batch: Column) -> Column:
            if isinstance(batch, Dense):  # A single value of variable length is opened as its items.
                batch = Ragged(np.array([0, len(batch)]), batch)
            if not isinstance(batch, Ragged):
                raise ObjectError(f"it does not hold the rows that its attribute {MARK!r} describes")
            items = transformed(batch.items, lambda part: part.evolve(source_type=item_type))
            if "kind" in mark:
                return Text(batch.offsets, items, kind=mark["kind"], source_type=own_type)
            return Ragged(batch.offsets, items, source_type=own_type)

        if mark.get("shape") == []:
            return typed(collect(rows))
        return _Unread(transformed(as_stream(rows), typed), int(mark["bytes"]))

    def _group(
        self, group: Group, members: dict[str, tuple[Group, int]], mark: Json, path: Names | None
    ) -> Node:
        def child(key: str) -> Any:
            return self._child(members, key, None)

        def optional(key: str) -> Any:
            return child(key) if key in members else None

        node: Node
        same_length: list[Any] = []
        match mark.get("layout", "record"):
            case "record" if "rows" in mark:
                node = Table(self._fields(members, mark, None), mark["rows"], mark["role"])
                same_length = [node, *node.fields.values()]
            case "record":
                node = Record(self._fields(members, mark, path), mark.get("role", group.role))
            case "keyed" if "members" in mark:
                node = self._keyed_members(group, members, mark, path)
            case "keyed":
                rest = None
                if "rest" in members:
                    inner = group.open(members.pop("rest")[1])
                    assert isinstance(inner, Group)
                    rest = self._group(inner, _members(inner), _mark(inner), path)
                assert isinstance(rest, Record | None)
                _require(rest is None or is_consistent(rest))
                keys = child("keys")
                keys = keys.slice_rows(0, len(keys)) if isinstance(keys, _Unread) else keys
                node = Keyed(keys, rows := optional("values"), mark["role"], rest)
                same_length = [keys] if rows is None else [keys, rows]
            case "csr" | "text":
                offsets, items, shapes = _integers(child("offsets")), child("values"), optional("shapes")
                _require(offsets[0] == 0 and offsets[-1] == len(items))
                node = Ragged(offsets, items, None if shapes is None else shapes.block, mark["role"])
                node = Text(offsets, items, kind=mark["kind"]) if "kind" in mark else node
                same_length = [] if shapes is None else [node, shapes]
            case "nullable":
                node = Nullable(_integers(child("mask")), child("values"))
                same_length = [node, node.slots]
            case "union":
                tags, index = _integers(child("tags")), _integers(child("index"))
                node = Union(tags, index, tuple(child(str(tag)) for tag in range(len(members))))
                same_length = [tags, index]
            case "categorical":
                node = Categorical(_integers(child("codes")), child("categories"), mark["ordered"])
            case "sparse":
                node = Sparse(
                    _integers(child("indptr")), child("indices"), child("data"), tuple(mark["dims"])
                )
                same_length = [node.indices, node.data]
            case other:
                raise ValueError(f"no layout is called {other!r}")
        _require(not members and len(set(map(len, same_length))) < 2)
        return node

    def _fields(self, members: dict[str, tuple[Group, int]], mark: Json, path: Names | None) -> Json:
        """Open the listed members that are still there, in their order, and then any others."""
        names = {key: name for name, key in mark.get("fields", ()) if key in members}
        names |= {key: key for key in members if key not in names}
        _require(len(set(names.values())) == len(names))
        return {
            name: self._child(members, key, None if path is None else (*path, name))
            for key, name in names.items()
        }

    def _keyed_members(
        self, group: Group, members: dict[str, tuple[Group, int]], mark: Json, path: Names | None
    ) -> Keyed:
        assert group.bulk
        names = [name for name in mark["members"] if name in members]
        indices = np.array([members.pop(name)[1] for name in names], np.int64)
        stream = transformed(group.bulk.column(indices), lambda batch: _ordered(batch, mark["order"]))
        rows = _Unread(
            stream,
            int(mark["bytes"]),
            lambda row: group.open(int(indices[row])),
            source_type=self._type(mark, "item_type"),
            attrs=stream.attrs,
        )
        rest = self._fields(members, mark, path)
        return Keyed(text_column(names, mark["kind"]), rows, mark["role"], Record(rest) if rest else None)


def _mark(entry: Entry) -> Json:
    mark: Json = decode(json.loads(entry.attrs.get(MARK, "{}")))
    if not is_exported_description(mark) or mark.get("kind", "string") not in get_args(TextKind):
        raise ValueError("one of its values is not valid")
    return mark


def _members(group: Entry) -> dict[str, tuple[Group, int]]:
    if not isinstance(group, Group):
        raise TypeError("it is not a group")
    return {name: (group, index) for index, name in enumerate(group.names)}


def _first_row(rows: Column) -> Column:
    return collect(sliced(as_stream(rows), 0, min(1, len(rows))))


def _holds_numbers(rows: Column) -> bool:
    first = _first_row(rows)
    return isinstance(first, Dense) and first.block.ndim == 1


def _integers(column: Column) -> Array:
    if not (isinstance(column, Dense) and column.dtype.kind in "iu" and column.block.ndim == 1):
        raise TypeError("a part of it is not a vector of integers")
    return column.block


def _require(fits: bool) -> None:
    if not fits:
        raise ValueError("its parts do not fit together")


def _ordered(batch: Column, order: list[Any]) -> Column:
    """Put the fields of groups back in their order, since HDF5 lists them by name."""
    if not isinstance(batch, Table):
        return batch
    listed = {
        name: transformed(batch.fields[name], lambda part, inner=inner: _ordered(part, inner))  # type: ignore[misc]
        for name, inner in order
        if name in batch.fields
    }
    return batch.evolve(
        fields=listed | {name: batch.fields[name] for name in batch.fields if name not in listed}
    )

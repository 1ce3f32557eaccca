"""Add what a source holds to a tree of finished columns: rows to variables, and members to groups."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.build.continuing import Continuing
from reshape_store.columns.arrays import Array, as_bytes
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import hashable_rows
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import (
    Keyed,
    Link,
    Names,
    Record,
    Table,
    attribute_by_row,
    is_frame,
    member_at,
)
from reshape_store.columns.references import has_references
from reshape_store.columns.sparse import Sparse
from reshape_store.errors import ObjectError
from reshape_store.pipeline.object_growth import GrowingObjects
from reshape_store.pipeline.variable_growth import GrowingVariable, first_different


class _GrowingRecord:
    """A group, a struct or a frame whose members grow."""

    def __init__(self, header: Record | Table, members: Mapping[str, Any]) -> None:
        self.header = header.evolve(object_id=None)
        self.members = dict(members)

    def finish(self) -> Record | Table:
        fields = {name: _finished(member) for name, member in self.members.items()}
        if isinstance(self.header, Table):
            return self.header.evolve(fields=fields, length=len(next(iter(fields.values()))))
        return self.header.evolve(fields=fields)


class _GrowingKeyed:
    def __init__(self, header: Keyed, is_stored: bool, how: Continuing) -> None:
        self.header = header.evolve(object_id=None)
        self.known = set(hashable_rows(header.key_column)) if is_stored else set()
        self.keys = GrowingVariable(
            header.key_column if is_stored else None, dataclasses.replace(how, layout="auto")
        )
        self.rows = None if header.rows is None else GrowingVariable(header.rows if is_stored else None, how)
        self.row_attrs = dict(header.rows.attrs) if is_stored and header.rows is not None else {}
        self.rest: Any = header.rest if is_stored else None

    def append(self, entry: Keyed) -> None:
        if (self.rows is None) != (entry.rows is None):
            raise ObjectError("a set and a dictionary cannot be joined")
        key_column = collect(entry.key_column)
        keys = hashable_rows(key_column)
        self.require_new(keys, taken=_members(self.rest))
        self.known.update(keys)
        if self.rows is not None and entry.rows is not None:
            self.row_attrs = _joined_attrs(self.row_attrs, self.rows.length, entry.rows.attrs, len(keys))
            self.rows.append(entry.rows)
        self.keys.append(key_column)

    def require_new(self, keys: list[Any], taken: Mapping[str, Any]) -> None:
        for key in keys:
            if key in self.known or key in taken:
                raise ObjectError(f"the store has the key {key!r} already")

    def finish(self) -> Keyed:
        rows = None if self.rows is None else self.rows.finish().evolve(attrs=self.row_attrs)
        return self.header.evolve(key_column=self.keys.finish(), rows=rows, rest=_finished(self.rest))


class Growth:
    """A tree that grows. After an error it must not be used again."""

    def __init__(self, stored: Record | Keyed, how: Continuing) -> None:
        self._root: Any = stored
        self._how = how
        self.objects = GrowingObjects(stored.objects, how)
        # The paths of variables that were given references, which a stream does not show.
        self.graphs: set[Names] = set()
        self._links = dict(_links_in(stored, ()))
        self._tree: Record | Keyed
        self._reporting: Callable[[Names], AbstractContextManager[None]]
        # The groups whose attributes differ from those of a later source. They keep their own.
        self.other_attrs: list[Names] = []
        # The variables and groups that the tree lacked, outermost first.
        self.added: list[Names] = []

    def add(self, tree: Record | Keyed, reporting: Callable[[Names], AbstractContextManager[None]]) -> None:
        """Read a tree whose variables are still in the source. `reporting` names the object in an error."""
        self._tree, self._reporting = tree, reporting
        self._separate_links()
        self._root = self._grown(self._root, tree, ())
        self._how.appends.count += 1

    def finish(self) -> Record | Keyed:
        root: Record | Keyed = _finished(self._root)
        return root.evolve(objects=self.objects.finish())

    def has_references(self, path: Names) -> bool:
        node = self._at(path)
        node = node.rows if isinstance(node, Keyed | _GrowingKeyed) else node
        if isinstance(node, Node):
            return has_references(node)
        return path in self.graphs or (isinstance(node, GrowingVariable) and node.has_references)

    def has(self, path: Names) -> bool:
        node = self._at(path)
        return node is not None and not (isinstance(node, Record) and not node.fields)

    def unkeyed_names(self, path: Names) -> Mapping[str, Any] | None:
        """The members of the keyed node at a path that are not among its rows. None for any other node."""
        node = self._at(path)
        return _members(node.rest) if isinstance(node, Keyed | _GrowingKeyed) else None

    def _at(self, path: Names) -> Any:
        node = self._root
        for name in path:
            node = _members(node.rest if isinstance(node, Keyed | _GrowingKeyed) else node).get(name)
        return node

    def _separate_links(self) -> None:
        """Replace a link by a copy of its target if the two are about to get different rows."""
        waiting = list(self._links.items())
        for path, link in waiting:
            entry = member_at(self._tree, path)
            is_touched = entry is not None or member_at(self._tree, link.path) is not None
            if is_touched and not _is_same_link(link, entry) and not _is_within(path, link.path):
                self._root = _replaced(self._root, path, link.target)
                del self._links[path]
                inner = dict(_links_in(link.target, path))
                self._links |= inner
                waiting += inner.items()

    def _grown(self, ours: Any, entry: Node, path: Names) -> Any:
        if ours is None:
            self.added.append(path)
        with self._reporting(path):
            if isinstance(ours, Link) or isinstance(entry, Link):
                return self._linked(ours, entry, path)
            if isinstance(ours, Keyed | _GrowingKeyed) or isinstance(entry, Keyed):
                return self._keyed(ours, entry, path)
            if _is_record(ours) or (ours is None and _is_record(entry)):
                return self._record(ours, entry, path)
            return self._variable(ours, entry)

    def _linked(self, ours: Any, entry: Node, path: Names) -> Any:
        if _is_same_link(ours, entry):
            return ours
        if isinstance(entry, Link) and not isinstance(ours, Link):
            is_cycle = _is_within(path, entry.path)
            if ours is None and (is_cycle or any(_is_within(entry.path, each) for each in self.added)):
                return entry
            if not is_cycle and (target := member_at(self._tree, entry.path)) is not None:
                return self._grown(ours, target, path)
        raise ObjectError(
            "it leads to a group that it is in, in only one of the store and the new data",
            hint="leave it out",
        )

    def _variable(self, ours: Any, entry: Node) -> Any:
        if not isinstance(entry, Column):
            raise ObjectError("cannot append a group to a variable")
        if _is_single(entry) or _is_single(ours):
            value = collect(entry) if _is_single(entry) else None
            if any(isinstance(each, Node) and has_references(each) for each in (ours, value)):
                raise ObjectError(
                    "it is one object of a graph, and has no rows to append", hint="leave it out"
                )
            if ours is None and value is not None:
                return self._how.build(value).evolve(object_id=None)
            if value is None or not _is_single(ours) or not _is_equal(ours, value):
                raise ObjectError(
                    "it differs from the store's, and a single value has no rows to append",
                    hint="leave it out, or make it a list of rows from the start",
                )
            if name := first_different(ours.attrs, entry.attrs):
                raise ObjectError(f"its attribute {name!r} differs from the store's")
            return ours
        if not isinstance(ours, GrowingVariable):
            ours = GrowingVariable(ours, self._how)
        ours.require_same_attrs(entry.attrs)
        ours.append(entry)
        return ours

    def _record(self, ours: Any, entry: Node, path: Names) -> _GrowingRecord:
        if not isinstance(entry, Record | Table) or not _is_record(entry):
            raise ObjectError(f"cannot append rows to a {'frame' if _is_frame(ours) else 'group'}")
        if ours is None or (not path and isinstance(ours, Record) and not (ours.fields or ours.attrs)):
            ours = _GrowingRecord(entry.evolve(fields={}), {})
        elif not isinstance(ours, _GrowingRecord):
            ours = _GrowingRecord(ours, ours.fields)
        if first_different(ours.header.attrs, entry.attrs):
            self.other_attrs.append(path)
        fields = dict(entry.fields)
        if isinstance(ours.header, Table) and ours.members:
            fields = _frame_columns(ours.members, fields)
        for name, member in fields.items():
            ours.members[name] = self._grown(ours.members.get(name), member, (*path, name))
        if isinstance(ours.header, Table) and len(set(map(_length, ours.members.values()))) > 1:
            raise ObjectError("the new columns of this frame differ in length")
        record: _GrowingRecord = ours
        return record

    def _keyed(self, ours: Any, entry: Node, path: Names) -> _GrowingKeyed:
        is_new = ours is None or (isinstance(ours, Record) and not ours.fields)
        if is_new and isinstance(entry, Keyed):
            ours = _GrowingKeyed(entry, False, self._how)
        elif isinstance(ours, Keyed):
            ours = _GrowingKeyed(ours, True, self._how)
        if not isinstance(ours, _GrowingKeyed) or not isinstance(entry, Keyed | Record):
            raise ObjectError("it is a keyed group in only one of the store and the new data")
        if first_different(ours.header.attrs, entry.attrs):
            self.other_attrs.append(path)
        if isinstance(entry, Keyed):
            ours.append(entry)
        if rest := entry.rest if isinstance(entry, Keyed) else Record(entry.fields, entry.role):
            if ours.header.role == "set" or not all(isinstance(key, str) for key in ours.known):
                raise ObjectError("cannot append named members, since its keys are not text")
            ours.require_new(list(rest.fields), taken={})
            ours.rest = self._record(ours.rest, rest, path)
        return ours


def _links_in(node: Node, path: Names) -> Iterator[tuple[Names, Link]]:
    if isinstance(node, Link):
        yield path, node
    for name, member in _members(node.rest if isinstance(node, Keyed) else node).items():
        yield from _links_in(member, (*path, name))


def _is_same_link(ours: object, theirs: object) -> bool:
    return isinstance(ours, Link) and isinstance(theirs, Link) and ours.path == theirs.path


def _is_within(path: Names, group: Names) -> bool:
    return path[: len(group)] == group


def _replaced(node: Any, path: Names, new: Node) -> Any:
    """A tree, finished or growing, with another member at a path."""
    if not path:
        return new
    if isinstance(node, Keyed):
        return node.evolve(rest=_replaced(node.rest, path, new))
    if isinstance(node, _GrowingKeyed):
        node.rest = _replaced(node.rest, path, new)
        return node
    members = {**_members(node), path[0]: _replaced(_members(node)[path[0]], path[1:], new)}
    return (
        _GrowingRecord(node.header, members)
        if isinstance(node, _GrowingRecord)
        else node.evolve(fields=members)
    )


def _finished(node: Any) -> Any:
    return node.finish() if isinstance(node, GrowingVariable | _GrowingRecord | _GrowingKeyed) else node


def _members(node: Any) -> Mapping[str, Any]:
    return node.members if isinstance(node, _GrowingRecord) else node.fields if _is_record(node) else {}


def _length(node: Any) -> int:
    return node.length if isinstance(node, GrowingVariable) else len(node)


def _is_frame(node: Any) -> bool:
    return is_frame(node.header if isinstance(node, _GrowingRecord) else node)


def _is_record(node: Any) -> bool:
    """Whether a node grows member by member, as a group, a struct and a frame do."""
    return isinstance(node, Record | _GrowingRecord) or (_is_frame(node) and bool(node.fields))


def _is_single(node: Any) -> bool:
    is_vector = isinstance(node, Sparse) and len(node.shape) == 1
    return is_vector or (isinstance(node, Column) and node.source_shape == ())


def _is_equal(ours: Node | Array, theirs: Node | Array) -> bool:
    """Whether two small columns have the same layout and bytes."""
    if not (isinstance(ours, Node) and isinstance(theirs, Node)):
        arrays = np.asarray(ours), np.asarray(theirs)
        return len({(each.dtype, each.shape, as_bytes(each).tobytes()) for each in arrays}) == 1
    parts = ours.children(), theirs.children()
    return (
        _kind(ours) == _kind(theirs)
        and parts[0].keys() == parts[1].keys()
        and all(_is_equal(parts[0][name], parts[1][name]) for name in parts[0])
    )


def _kind(node: Node) -> object:
    return type(node), isinstance(node, Text) and node.kind, isinstance(node, Sparse) and node.shape


def _frame_columns(ours: Mapping[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """The new columns of a frame, without an index that only goes on counting the rows."""
    if "index" not in ours and isinstance(index := theirs.get("index"), Column):
        index, start = collect(index), _length(next(iter(ours.values())))
        if isinstance(index, Dense) and np.array_equal(index.block, np.arange(start, start + len(index))):
            del theirs["index"]
    if ours.keys() != theirs.keys():
        raise ObjectError(f"cannot append the columns {', '.join(theirs)} to the columns {', '.join(ours)}")
    if not all(isinstance(each, Column) and not each.source_shape for each in theirs.values()):
        raise ObjectError("the new columns of this frame are not all vectors")
    return theirs


def _joined_attrs(
    ours: Mapping[str, Any], our_count: int, theirs: Mapping[str, Any], their_count: int
) -> dict[str, Any]:
    """The attributes of keyed members. One that they do not all share is a list with an entry for each."""
    if not our_count:
        return dict(theirs)

    joined = {}
    for name in {**ours, **theirs}:
        values = attribute_by_row(ours.get(name), our_count) + attribute_by_row(theirs.get(name), their_count)
        is_shared = not isinstance(values[0], list) and len(set(map(repr, values))) == 1
        joined[name] = values[0] if is_shared else values
    return joined

"""Make entries of Python values: a dictionary becomes a group, and a list or an array a column."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.records import Keyed, Role
from reshape_store.columns.references import Reference
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import as_stream, flagged
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.diagnostics import Pickled
from reshape_store.sources.python.addresses import are_immutable, size_of
from reshape_store.sources.python.dtypes import checked_names
from reshape_store.sources.python.graph import PythonGraph, keep_loaded
from reshape_store.sources.python.grouping import (
    is_record,
    key_sets,
    numbered,
    packed_groups,
    shape_of,
    signature_of,
)
from reshape_store.sources.python.loading import Loader
from reshape_store.sources.python.normal import SCALARS
from reshape_store.sources.python.packed import Container, Packed, take
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    Deferred,
    Fields,
    FileGroup,
    Frame,
    Loaded,
    Pairs,
    Series,
    SetItems,
    SparseParts,
)
from reshape_store.sources.python.rows import Holders, Rows, type_of
from reshape_store.sources.python.sparse import sparse_matrix
from reshape_store.sources.python.streamed import StreamedValues, is_small_array, is_streamed
from reshape_store.sources.session import Session


def root_of_files(files: FileGroup, session: Session) -> Group:
    entries = _Entries(PythonGraph(session, from_file=True), may_share=False, in_pickle=False)
    return entries.variables(files[::2], files[1::2], ordered=False)


def root_of_values(variables: Mapping[str, Any], session: Session, *, may_share: bool = True) -> Group:
    """Without `may_share`, an object that occurs twice is read as two values."""
    graph, values = PythonGraph(session, from_file=False), list(variables.values())
    root = _Entries(graph, may_share=may_share, in_pickle=False).variables(
        list(variables), values, ordered=True
    )
    return dataclasses.replace(root, object_id=graph.addresses.assign_one(variables, size_of(values)))


class _Entries:
    """Makes the entry of one member of a group, or the column of several."""

    def __init__(
        self, graph: PythonGraph, *, may_share: bool, in_pickle: bool, streamed: StreamedValues | None = None
    ) -> None:
        self._streamed = streamed or StreamedValues(graph.session)
        self.graph = graph
        self.loader = Loader(graph.session, from_file=graph.from_file, may_share=may_share)
        self._rows = Rows(self.loader, graph.addresses)
        self._in_pickle = in_pickle

    def for_member(self) -> "_Entries":
        return _Entries(
            self.graph, may_share=self.loader.may_share, in_pickle=self._in_pickle, streamed=self._streamed
        )

    def variables(self, names: Sequence[str], values: list[Any], *, ordered: bool) -> Group:
        members = _Variables(self, values)
        return Group(
            "group",
            checked_names(names),
            members.open,
            members,
            ordered,
            graph=self.graph,
            addresses=members.addresses,
        )

    def column(self, values: Sequence[Any], holders: Holders) -> Column:
        column = as_stream(self._rows.column(values, holders))
        self._record_unpickling()
        return _in_memory(column) if self._in_pickle else column

    def entry(self, value: Any, holders: Holders) -> Entry:
        self.loader.spend(0, 0.1)
        originals, types = self.loader.originals([value])
        self._record_unpickling()
        if (codes := self._rows.references(originals)) is not None:
            return Reference(codes, source_shape=())
        if is_streamed(originals[0]):
            return self._streamed.entry(originals[0])
        original, object_id = originals[0], None
        if type(original) is Container and original.cls in (list, Pairs):
            entry = self._packed(original, holders)
        else:
            (form,), _ = self.loader.normal_forms(originals, types)
            if type(form) in SCALARS or isinstance(form, np.generic):
                return collect(self._rows.column([form], holders)).evolve(source_shape=())
            object_id = self._identify(original, form)
            entry = self._entry(form, holders)
        if object_id:
            entry = dataclasses.replace(entry, object_id=object_id)
        if not self._in_pickle or isinstance(entry, Group):
            return entry
        if isinstance(entry, Keyed):
            rows = None if entry.rows is None else _in_memory(entry.rows)
            return dataclasses.replace(entry, key_column=_in_memory(entry.key_column), rows=rows)
        return _in_memory(entry)

    def _record_unpickling(self) -> None:
        if count := self.loader.pickled_objects:
            self.graph.session.diagnostics.record_slowdown(Pickled(count))
            self._in_pickle = True

    def _identify(self, original: Any, form: Any) -> int | None:
        if not self.loader.may_share:
            return None
        size = size_of(form)
        address = self.graph.addresses.assign_one(original, size)
        if not are_immutable([original])[0]:
            return address
        # With no id it cannot become a link, so it is decoded for each use, as a row is.
        self.graph.session.reading.count(np.array([address]), np.array([size]))
        return None

    def _packed(self, container: Container, holders: Holders) -> Entry:
        items = container.packed()
        if container.cls is Pairs:
            return self._dictionary(items, holders)
        return as_stream(self._rows.column(items, self._rows.within(holders))).evolve(source_type="list")

    def _entry(self, value: Any, holders: Holders) -> Entry:
        rows = self._rows
        if isinstance(value, Pairs):
            return self._dictionary(value, holders)
        holders = rows.within(holders)
        match value:
            case SetItems():
                return Keyed(as_stream(rows.column(value, holders)), None, "set", source_type="set")
            case tuple() if is_record(value):
                return self._group("tuple", [str(at + 1) for at in range(len(value))], list(value), holders)
            case list() | tuple():
                return as_stream(rows.column(value, holders)).evolve(source_type=type(value).__name__)
            case Frame():
                named = value.columns()
                group = self._group("frame", list(named), list(named.values()), holders)
                return dataclasses.replace(group, source_type=value.source_type, attrs=value.attrs)
            case Series():
                return rows.elements(value, holders)
            case SparseParts():
                return sparse_matrix(value, rows.session)
        array = value.table.array(value) if isinstance(value, ArrayRef) else value
        shape, column = shape_of(array), rows.elements(array, holders)
        column = as_stream(column) if shape else collect(column)
        return column.evolve(source_shape=None if len(shape) == 1 else shape, source_type=type_of(array))

    def _group(self, role: Role, names: Sequence[str], values: Sequence[Any], holders: Holders) -> Group:
        members = _Members(self, values, holders)
        name = role if role in ("dict", "tuple") else ""
        return Group(
            role, checked_names(names), members.open, members if role == "dict" else None, True, name
        )

    def _dictionary(self, pairs: Pairs | Packed, holders: Holders) -> Entry:
        self.loader.spend(8 * len(pairs))
        (keys, types), values = self.loader.keys(pairs[::2]), pairs[1::2]
        if types <= {str} and len(key_set := frozenset(names := list(keys))) == len(names):
            if type(pairs) is FileGroup:
                return self.variables(names, list(values), ordered=False)
            role: Role = "struct" if type(pairs) is Fields else "dict"
            return self._group(role, names, values, self._rows.within(holders, key_set))
        holders = self._rows.within(holders)
        columns = [as_stream(self._rows.column(each, holders)) for each in (pairs[::2], values)]
        return Keyed(columns[0], columns[1], "dict", source_type="dict")


class _Members:
    """Reads the members of a group, one at a time or in bulk."""

    def __init__(self, entries: _Entries, values: Sequence[Any], holders: Holders) -> None:
        self._entries = entries
        self._values = values
        self._holders = holders

    def open(self, index: int) -> Entry:
        return self._entries.for_member().entry(self._values[index], self._holders)

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        loader, given = self._entries.for_member().loader, take(self._values, indices)
        if isinstance(given, Packed) and (found := _packed_signatures(given)) is not None:
            return found
        originals, types = loader.originals(list(given))
        if isinstance(self._values, list):
            # What was loaded is kept, so that no header is read twice.
            for at, old, value in zip(indices.tolist(), given, originals):
                if isinstance(old, Deferred):
                    self._values[at] = Loaded(value, old)
        # A value that is streamed stays a variable of its own, since a row would have to be read whole.
        apart = (
            {at for at, each in enumerate(originals) if is_streamed(each) and not is_small_array(each)}
            if not loader.from_file
            else set()
        )
        if apart:
            originals = [None if at in apart else each for at, each in enumerate(originals)]
            types = set(map(type, originals))
        if Container in types:  # A list's signature does not depend on its items, so they stay packed.
            originals = [[] if type(each) is Container and each.cls is list else each for each in originals]
            types = set(map(type, originals))
        forms = loader.normal_forms(originals, types)[0]
        return [None if at in apart else _signature(each) for at, each in enumerate(forms)]

    def column(self, indices: Indices) -> Column:
        return self._entries.for_member().column(take(self._values, indices), self._holders)


class _Variables(_Members):
    """The members of the root, a folder or an archive. Each gets a census of its own, if it needs one."""

    _values: list[Any]

    def __init__(self, entries: _Entries, values: list[Any]) -> None:
        super().__init__(entries, values, ())
        self._group_id = object()
        # The index of the file that was opened last, and what it holds, so that a census need not reread it.
        self._latest: tuple[int, Loaded] | None = None

    def open(self, index: int) -> Entry:
        self._begin([index])
        value, self._latest = self._values[index], None
        if isinstance(value, Deferred):
            value = Loaded(type(value).load_all([value])[0], value)
            self._latest = index, value
        return self._entries.for_member().entry(value, ())

    def column(self, indices: Indices) -> Column:
        self._begin(indices.tolist())
        return super().column(indices)

    def addresses(self, indices: Indices) -> Indices:
        self._begin(indices.tolist())
        if self._latest and self._latest[0] in indices:
            self._values[self._latest[0]] = self._latest[1]
        keep_loaded(self._values, indices.tolist())
        return self._entries.graph.visit([self._values[at] for at in indices.tolist()])

    def _begin(self, indices: list[int]) -> None:
        self._entries.graph.begin((self._group_id, indices[0], len(indices)))


def _in_memory(column: Column) -> Column:
    """Mark a column from a pickle, so that no Dask worker unpickles the whole file again for a part of it."""
    if isinstance(column, Sparse):
        return column.evolve(indices=_in_memory(column.indices), data=_in_memory(column.data))
    return flagged(column, in_memory=True)


def _packed_signatures(values: Packed) -> list[Hashable] | None:
    """The `_signature` of each value, or None if that takes their Python objects."""
    if (groups := packed_groups(values, only_scalars=False)) is None:
        return None
    signatures: list[Hashable] = []
    codes = np.empty(len(values), np.int64)
    for rows, example in groups:
        parts = [(rows, signature_of(example))]
        if type(example) is Pairs:
            alike = values[rows]
            keys, offsets = alike.items()[::2], alike.ranges.offsets // 2
            has_text_keys = (found := keys.examples()) and list(map(type, found[0])) == [str]
            if not (has_text_keys and (sets := key_sets(*numbered(keys), offsets, is_limited=True))):
                return None
            parts = [(rows[own], (Pairs, frozenset(names))) for names, own, _ in sets]
        for own, signature in parts:
            codes[own] = len(signatures)
            signatures.append(signature)
    return list(map(signatures.__getitem__, codes.tolist()))


def _signature(value: Any) -> Any:
    if isinstance(value, Pairs) and all(type(key) is str for key in value[::2]):
        return type(value), frozenset(value[::2])
    return signature_of(value)

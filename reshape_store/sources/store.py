"""A store as a source, so that it can be converted, loaded, analysed and compared like any file."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from reshape_store.columns.choices import Nullable, Union, without_mask
from reshape_store.columns.column import NO_ID, Column, Node
from reshape_store.columns.python import to_python
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Link, Record, Role, Table, is_frame
from reshape_store.columns.references import has_references
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.sources.base import AlreadyKeyed, Entry, Group
from reshape_store.sources.session import Session
from reshape_store.sources.stored_links import stored_links
from reshape_store.sources.stored_objects import StoredObjects
from reshape_store.sources.stored_rows import RowReader
from reshape_store.store.checking import require_undamaged
from reshape_store.store.manifest import Manifest
from reshape_store.store.reader import data_files, open_store

# "convert": variables come as batches, so that any layout can be built.
# "copy": whole variables come as the lazy columns that are stored.
# "load": as "copy", and a selection from a keyed node stays keyed.
# A variable with references always comes as batches, since its object tables may lose rows.
Purpose = Literal["convert", "copy", "load"]

# The ids of the targets of links start here, above any number in an identity table.
_LINKED = 1 << 62


class TreeSource:
    """Gives a tree of finished columns as the entries of a source."""

    def __init__(
        self, tree: Record | Keyed, session: Session, purpose: Purpose, may_be_stacked: bool
    ) -> None:
        self.purpose = purpose
        self._tree = tree
        self._objects = StoredObjects(tree.objects, session, self._streamed_rows)
        self._reader = RowReader(session, may_be_stacked, self._objects.batch)
        targets = dict.fromkeys(node.path for _, node in tree.walk() if isinstance(node, Link))
        self._linked = {path: _LINKED + number for number, path in enumerate(targets)}
        self._streamed_files: set[str] = set()

    def variable(self, column: Column) -> Column:
        """All the rows of a stored column."""
        if self.purpose != "convert" and not has_references(column):
            return column
        self.note_streamed(column)
        return self._reader.variable(column)

    def rows(self, column: Column, rows: Ranges) -> Column:
        """Some rows of a stored column."""
        if self.purpose == "load" and not has_references(column):
            return column.gather(rows)
        return self._reader.stream(column, rows)

    def _streamed_rows(self, column: Column, rows: Ranges) -> Column:
        self.note_streamed(column)
        return self._reader.stream(column, rows)

    def note_streamed(self, column: Column) -> None:
        self._streamed_files.update(data_files(column))

    def member(self, column: Column, row: int, attrs: Mapping[str, Any]) -> Entry:
        """One row of a keyed column, as the variable or group that it was in the original source."""
        entry = self._member(column, row, attrs)
        number = NO_ID if column.object_ids is None else int(column.object_ids[row])
        return entry if number == NO_ID else dataclasses.replace(entry, object_id=number)

    def _member(self, column: Column, row: int, attrs: Mapping[str, Any]) -> Entry:
        own = {name: value for name, value in attrs.items() if "/" not in name}
        match column:
            case Nullable() if not column.mask[row]:
                return self.member(column.slots, row, attrs)
            case Union():
                return self.member(column.variants[column.tags[row]], int(column.index[row]), attrs)
            case Table(role="sparse"):
                matrix = self._reader.variable(column.row(row))
                return matrix.evolve(source_type=column.source_type, attrs=own)
            case Table(role="offset"):
                offsets = {"offsets": to_python(column.fields["offsets"].row(row))}
                parent = self.member(column.fields["parent"], row, own | offsets)
                return dataclasses.replace(parent, source_type=column.source_type)
            case Table():
                names = column.member_names_at(row)

                def open_field(index: int) -> Entry:
                    return self.member(column.fields[names[index]], row, _below(attrs, names[index]))

                return Group(
                    column.role, names, open_field, ordered=True, source_type=column.source_type, attrs=own
                )
            case Ragged(role="dict" | "set"):
                return self._collection(column, row, own)
        return self._reader.row(column, row).evolve(attrs=own)

    def _collection(self, column: Ragged, row: int, attrs: Mapping[str, Any]) -> Entry:
        """The dictionary or set that is one row of a column."""
        start, stop = column.offsets[row : row + 2].tolist()
        entries, source_type = Ranges.span(start, stop), column.source_type
        if column.role == "set":
            elements = self._reader.stream(column.items, entries)
            return Keyed(elements, None, "set", source_type=source_type, attrs=attrs)
        assert isinstance(column.items, Table)
        keys, values = column.items.fields["keys"], column.items.fields["values"]
        if not _are_names(keys):
            keys, values = self._reader.stream(keys, entries), self._reader.stream(values, entries)
            return Keyed(keys, values, "dict", source_type=source_type, attrs=attrs)
        node = Keyed(keys.gather(entries), values.gather(entries), "dict")
        members = KeyedMembers(self, node, None)
        # Unlike the rows of a keyed node, these values need not be alike.
        return Group(members.role, members, members.open, _BulkByVariant(members), True, source_type, attrs)

    def entry(self, node: Node, path: tuple[str, ...]) -> Entry:
        if isinstance(node, Link):
            return self.entry(node.target, node.path)
        entry = self._contents(node, path)
        object_id = self._linked.get(path) if node.object_id is None else node.object_id
        if isinstance(entry, Group) and self._tree.objects:
            entry = dataclasses.replace(entry, graph=self._objects, addresses=self._addresses(node))
        return entry if entry.object_id == object_id else dataclasses.replace(entry, object_id=object_id)

    def _addresses(self, node: Node) -> Callable[[Indices], Indices]:
        """The addresses of a node's members: any keyed rows, and then the named members."""
        rows = node.rows if isinstance(node, Keyed) else None
        count, named = 0 if rows is None else len(rows), list(node.named_members().values())

        def addresses(indices: Indices) -> Indices:
            found = indices + (0 if rows is None else self._objects.address_of(rows, by_row=True))
            for at in np.flatnonzero(indices >= count).tolist():
                member = named[indices[at] - count]
                found[at] = self._objects.address_of(member.target if isinstance(member, Link) else member)
            return found

        return addresses

    def _contents(self, node: Node, path: tuple[str, ...]) -> Entry:
        if isinstance(node, Record) or (is_frame(node) and node.named_members()):
            assert isinstance(node, Record | Table)
            names, fields = list(node.fields), list(node.fields.values())

            def open_field(index: int) -> Entry:
                return self.entry(fields[index], (*path, names[index]))

            return Group(
                node.role, names, open_field, ordered=True, source_type=node.source_type, attrs=node.attrs
            )
        if isinstance(node, Column):
            return self.variable(node)
        assert isinstance(node, Keyed)
        if node.rows is None or not _are_names(node.key_column):
            rows = None if node.rows is None else self.variable(node.rows)
            return node.evolve(key_column=self.variable(node.key_column), rows=rows)
        rest = None if node.rest is None else self._rest(node.rest, path)
        members = KeyedMembers(self, node, rest)
        return Group(members.role, members, members.open, members, True, node.source_type, node.attrs)

    def _rest(self, rest: Record, path: tuple[str, ...]) -> Group:
        group = self.entry(rest, path)
        assert isinstance(group, Group)
        return dataclasses.replace(group, object_id=None)


class StoreSource(TreeSource):
    format = "store"

    def __init__(self, manifest: Manifest, session: Session, purpose: Purpose = "convert") -> None:
        self.manifest = manifest
        if "links" in manifest.root:
            session.diagnostics.record_link()
        may_be_stacked = manifest.root["options"].get("layout") == "auto"
        super().__init__(open_store(manifest), session, purpose, may_be_stacked)

    def root(self) -> Group:
        if not isinstance(root := self.entry(self._tree, ()), Group):
            raise Error("its root has no named members", file=self.manifest.folder)
        if "links" not in self.manifest.root:
            return root
        return dataclasses.replace(root, link_graphs=lambda: stored_links(self.manifest))

    def check_streamed_files(self) -> None:
        """Raise if a file that batches came from is damaged. Reads of less than a chunk are not checked."""
        require_undamaged(self.manifest, self._streamed_files)


class KeyedMembers(Sequence[str], AlreadyKeyed):
    """The names of a keyed node's members, and their bulk reader. The keys are read on first use."""

    def __init__(self, source: TreeSource, node: Keyed, rest: Group | None) -> None:
        assert node.rows is not None and isinstance(node.key_column, Text)
        self.rest = rest
        self.stays_keyed = source.purpose == "load"
        is_symbols = node.key_column.kind == "symbol"
        self.role: Role = "group" if node.role == "group" else "symbol_dict" if is_symbols else "dict"
        self._source = source
        self._node = node
        self._rows = node.rows
        self.row_count = len(node.rows)

    @cached_property
    def _names(self) -> list[str]:
        self._source.note_streamed(self._node.key_column)
        self._source.note_streamed(self._rows)
        return [*self._node.key_column.to_numpy(), *(self.rest.names if self.rest else ())]

    def __len__(self) -> int:
        return len(self._node)

    def __getitem__(self, index: Any) -> Any:
        return self._names[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def whole(self) -> Keyed:
        keys, rows = self._source.variable(self._node.key_column), self._source.variable(self._rows)
        return Keyed(keys, rows, self._node.role)

    def open(self, index: int) -> Entry:
        if index >= self.row_count:
            assert self.rest
            return self.rest.open(index - self.row_count)
        return self._source.member(self._rows, index, self._attrs(np.array([index]), as_rows=False))

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        is_row = indices < self.row_count
        if is_row.sum() == self.row_count or self.stays_keyed:
            return [0 if each else None for each in is_row.tolist()]
        return self.variants(indices)

    def variants(self, indices: Indices) -> Sequence[Hashable]:
        """The variant of each member's row, where the rows are a union. None for a member of the `rest`."""
        rows = without_mask(self._rows)
        tags = np.asarray(rows.tags) if isinstance(rows, Union) else np.zeros(self.row_count, np.int8)
        return [int(tags[index]) if index < self.row_count else None for index in indices.tolist()]

    def column(self, indices: Indices) -> Column:
        if np.array_equal(indices, np.arange(self.row_count)):
            return self._source.variable(self._rows)
        rows = self._source.rows(self._rows, Ranges.each(indices).joined())
        return rows.evolve(source_type=self._rows.source_type, attrs=self._attrs(indices, as_rows=True))

    def _attrs(self, indices: Indices, as_rows: bool) -> dict[str, Any]:
        """The attributes of some members. A stored list has one entry for each row, and None for no value."""
        attrs = {}
        for name, value in self._rows.attrs.items():
            if not (isinstance(value, list) and len(value) == self.row_count):
                attrs[name] = value
                continue
            values = [value[index] for index in indices.tolist()]
            is_shared = len(set(map(repr, values))) == 1 and not (as_rows and isinstance(values[0], list))
            if any(each is not None for each in values):
                attrs[name] = values[0] if is_shared else values
        return attrs


class _BulkByVariant:
    """Reads the values of a dictionary in bulk, and tells them apart by their variants."""

    def __init__(self, members: KeyedMembers) -> None:
        self.signature = members.variants
        self.column = members.column


def _are_names(keys: Column) -> bool:
    return isinstance(keys, Text) and keys.kind in ("string", "symbol")


def _below(attrs: Mapping[str, Any], field: str) -> dict[str, Any]:
    """The attributes of one field of a row, which are stored under paths such as `signal/unit`."""
    prefix = f"{field}/"
    return {name.removeprefix(prefix): value for name, value in attrs.items() if name.startswith(prefix)}

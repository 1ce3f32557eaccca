"""Turn the variables of one file into the rows that it adds to a combined store."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from reshape_store.build.builders import Building, batches
from reshape_store.columns.arrays import blocks
from reshape_store.columns.choices import Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, row_rank, slices_of, text_column
from reshape_store.columns.records import Keyed, Link, Names, Record, Table, member_at
from reshape_store.columns.references import Reference, pack
from reshape_store.columns.source_type import Definition, SourceType, row_type
from reshape_store.columns.sparse import Sparse
from reshape_store.errors import Error
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.walk import Walk
from reshape_store.sources.base import Group
from reshape_store.sources.session import Session
from reshape_store.spelling import command, option

# Each member of a group or a struct becomes a column, which has a slot for every file.
_MAX_MEMBERS = 5_000


class FileRows:
    """Reads one file. Its results are finished columns in the flat layout."""

    def __init__(self, walk: Walk, how: Building, session: Session) -> None:
        self._walk = walk
        self._how = how
        self._session = session
        self.tree: Record | Keyed = Record({})
        # The type of each variable as a whole. Its column in the tree has the type of its elements.
        self._types: dict[Names, str] = {}
        # By the path of their object, followed by their name.
        self._attributes: dict[Names, Any] = {}
        # The path and the target of each link that was followed.
        self._links: list[tuple[Names, Names]] = []
        self._member_count = 0

    def read(self, root: Group, concat: bool) -> tuple[dict[Names, Column], dict[int, Column]]:
        """Return the rows of each variable and attribute by its path, and the object tables."""
        if len(root.names) > _MAX_MEMBERS and not self._walk.options.select:
            raise self._too_many_members()
        # Without a bulk reader, variables that are alike stay apart, and so each becomes a column.
        root = dataclasses.replace(root, bulk=None)
        self.tree = tree = self._walk.tree(root, self._visit, sink=self._how.sink, require_matches=False)
        assert isinstance(tree, Record)
        if concat:
            columns = dict(self._concatenated(tree, (), ()))
        else:
            self._note_attributes(tree, ())
            columns = {(name,): self._row(each, (name,), ((),)) for name, each in tree.fields.items()}
        return columns | self._attribute_columns(columns.keys()), dict(tree.objects)

    def _visit(self, path: Names, entry: Column | Keyed) -> Node:
        if isinstance(entry, Keyed):
            rows = None if entry.rows is None else self._elements(entry.rows)
            return entry.evolve(key_column=self._elements(entry.key_column), rows=rows)
        self._types[path] = entry.source_type
        return self._elements(entry)

    def _elements(self, column: Column) -> Column:
        builder = self._how.builder()
        for batch in batches(column, self._how):
            builder.append(batch)
        rows = builder.finish()
        source_type = rows.source_type
        if column.source_shape == () or isinstance(rows, Sparse):
            source_type = column.source_type or source_type
        elif source_type == column.source_type and isinstance(rows, Dense | Text | Table):
            # The batches of a store have the type of their whole variable.
            source_type = row_type(source_type)
        return rows.evolve(source_type=source_type, source_shape=column.source_shape, attrs=column.attrs)

    def _concatenated(
        self, node: Node, path: Names, ancestors: tuple[Names, ...]
    ) -> Iterator[tuple[Names, Column]]:
        """Yield the rows of each array below a node. Any other value is one row."""
        node, real = self._followed(node, path, ancestors)
        if isinstance(node, Record) and node.fields and node.role != "tuple":
            self._note_attributes(node, path)
            for name, each in node.fields.items():
                for below, column in self._concatenated(each, (*real, name), (*ancestors, real)):
                    yield (*path, *below[len(real) :]), column
        elif isinstance(node, Column) and node.source_shape != () and not _is_sparse_vector(node):
            self._note_attributes(node, path)
            yield path, _with_array_type(_along_first_axis(node), self._types.get(real, ""))
        else:
            yield path, self._row(node, real, ancestors)

    def _followed(self, node: Node, path: Names, ancestors: tuple[Names, ...]) -> tuple[Node, Names]:
        """A link's target and its path, or any other node as it is."""
        self._member_count += 1
        if self._member_count > _MAX_MEMBERS:
            raise self._too_many_members()
        if not isinstance(node, Link):
            return node, path
        if node.path in ancestors or (target := member_at(self.tree, node.path)) is None:
            raise Error(
                "it refers to a group or a struct that it is in, which a row of a table cannot hold",
                file=self._walk.file,
                object="/".join(path),
                hint=f"leave it out with {option('exclude')}, or use `{command('convert')}`",
            )
        self._links.append((path, node.path))
        return target, node.path

    def _too_many_members(self) -> Error:
        return Error(
            f"it has over {_MAX_MEMBERS:,} variables and fields, and each would become a column",
            file=self._walk.file,
            hint=f"take some of them with {option('select')}",
        )

    def _row(self, node: Node, path: Names, ancestors: tuple[Names, ...]) -> Column:
        """A column whose only row is this node."""
        node, path = self._followed(node, path, ancestors)
        self._note_attributes(node, path)
        if (reference := self._reference_to(node)) is not None:
            return reference
        source_type = self._types.get(path, node.source_type)
        row: Column
        match node:
            case Record():
                inside = (*ancestors, path)
                fields = {name: self._row(each, (*path, name), inside) for name, each in node.fields.items()}
                row = Table(fields, 1, node.role, source_type=node.source_type)
            case Keyed():
                row = self._collection(node, path, ancestors)
            case Sparse():
                parts = {"data": node.data, "indices": node.indices, "indptr": Dense(node.indptr)}
                dims: dict[str, Column] = {"dims": Dense(np.array([node.shape], np.int64), (1,))}
                fields = dims | {name: _one_row(each.evolve(source_type="")) for name, each in parts.items()}
                row = Table(fields, 1, "sparse", source_type=source_type)
            case Column() if node.source_shape == ():
                return _bare(node)
            case _:
                assert isinstance(node, Column)
                shapes = np.array([node.source_shape], np.int64) if len(node.source_shape or ()) > 1 else None
                items = node.evolve(source_type="") if getattr(node, "role", "") == "frame" else node
                row = _one_row(items).evolve(shapes=shapes, source_type=source_type)
        return row if node.object_id is None else row.evolve(object_ids=np.array([node.object_id], np.int64))

    def _reference_to(self, node: Node) -> Reference | None:
        """A row that refers to a node's object, if an object table has that, as when it is on a cycle."""
        for number, table in self.tree.objects.items() if node.object_id is not None else ():
            start = 0
            for ids in () if table.object_ids is None else blocks(table.object_ids):
                if len(rows := np.flatnonzero(ids == node.object_id)):
                    return Reference(pack(number, start + rows[:1]))
                start += len(ids)
        return None

    def _collection(self, node: Keyed, path: Names, ancestors: tuple[Names, ...]) -> Ragged:
        """A set or a dictionary as one row. A keyed group becomes a dictionary."""
        keys, values = _bare(node.key_column), node.rows
        if values is None:
            return _one_row(keys).evolve(role="set", source_type=node.source_type)
        self._note_attributes(values, (*path, "*"))
        values = _bare(values)
        if node.rest:
            assert isinstance(keys, Text)
            rest = [
                self._row(each, (*path, name), (*ancestors, path)) for name, each in node.rest.fields.items()
            ]
            tags = np.concatenate([np.zeros(len(keys), np.int32), np.arange(1, len(rest) + 1)])
            index = np.concatenate([np.arange(len(keys)), np.zeros(len(rest), np.int64)])
            values = Union(tags, index, (values, *rest))
            keys = text_column([*keys.decode_all(), *node.rest.fields], keys.kind, keys.source_type)
        entries = Table({"keys": keys, "values": values}, len(keys))
        return _one_row(entries).evolve(role="dict", source_type=node.source_type)

    def _note_attributes(self, node: Node, path: Names) -> None:
        self._attributes |= {(*path, name): value for name, value in node.attrs.items()}
        for name, field in node.fields.items() if isinstance(node, Table) else ():
            self._note_attributes(field, (*path, name))

    def _attribute_columns(self, variables: Collection[Names]) -> dict[Names, Column]:
        """Attributes differ from file to file, so each becomes a column."""
        if not self._attributes:
            return {}
        from reshape_store.sources.python.entries import root_of_values

        # A link inside another's target was followed later, and must have its attributes first.
        for path, target in reversed(self._links):
            self._attributes |= {
                (*path, *key[len(target) :]): value
                for key, value in self._attributes.items()
                if key[:-1][: len(target)] == target
            }
        named = {}
        for key, value in self._attributes.items():
            if (name := f"{'.'.join(key[:-1])}@{key[-1]}") in named or (name,) in variables:
                raise Error(
                    f"an attribute and another column would both be named {name!r}", file=self._walk.file
                )
            named[name] = value
        values = FileRows(Walk(self._walk.file, Options(), can_skip=False), self._how, self._session)
        return values.read(root_of_values(named, self._session), concat=False)[0]


def _bare(column: Column) -> Column:
    """The rows of a variable, without what describes it as a whole."""
    return column.evolve(source_shape=None, attrs={}, object_id=None)


def _one_row(items: Column) -> Ragged:
    return Ragged(np.array([0, len(items)], np.int64), _bare(items))


def _is_sparse_vector(column: Column) -> bool:
    return isinstance(column, Sparse) and len(column.shape) == 1


def _with_array_type(rows: Column, whole: str) -> Column:
    """Give a Julia type to rows that are slices of the array of the type `whole`, and so have none.

    Otherwise a store that stacks them would record their items' type as theirs.
    """
    if type(rows) is not Ragged or rows.source_type or not isinstance(whole, SourceType):
        return rows
    is_array = (whole.module, whole.name) == ("Core", "Array")
    element = row_type(whole.declared) if is_array else rows.items.source_type
    if not isinstance(element, SourceType):
        return rows
    rank = row_rank(rows)
    integer = SourceType("Int64", Definition("type", "Core", "Int64"))
    parameters = element.declared, SourceType(str(rank), Definition("value", value=rank, type=integer))
    text = {1: f"Vector{{{element}}}", 2: f"Matrix{{{element}}}"}.get(rank, f"Array{{{element}, {rank}}}")
    return rows.evolve(source_type=SourceType(text, Definition("type", "Core", "Array", parameters)))


def _along_first_axis(column: Column) -> Column:
    """The rows of an array, whose elements `column` has in C order."""
    shape, items = column.source_shape or (), _bare(column)
    if len(shape) < 2:
        return items
    if isinstance(items, Dense) and not items.stacked:
        return items.evolve(block=items.block.reshape((*shape, *items.shape[1:])))
    return slices_of(items, shape)

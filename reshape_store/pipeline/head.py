"""Read the first rows of the variables of a store or a source, for `show`."""

import math
from collections.abc import Iterator

from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Building
from reshape_store.columns.column import Column, Node
from reshape_store.columns.records import RESERVED, Keyed, Link, Names, Record, Table
from reshape_store.columns.resolving import resolved
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import sliced
from reshape_store.errors import Error, UnknownNameError
from reshape_store.io.location import Location
from reshape_store.pipeline.opening import opened
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.walk import Walk, built
from reshape_store.sources.netcdf.unpacking import unpacking
from reshape_store.sources.session import Session
from reshape_store.store.foreign import foreign_root
from reshape_store.store.locating import has_root
from reshape_store.store.manifest import read_manifest
from reshape_store.store.reader import open_store


def variables_at(file: Location, path: str, count: int) -> Iterator[tuple[str, Node]]:
    """Yield the variables at or below a path, by name. Those of a source have only `count` rows."""
    path = path.strip("/")
    if not has_root(file) or foreign_root(file):
        return _variables(_first_rows_of_source(file, path, count), "")
    try:
        return _variables(_member(open_store(read_manifest(file), unpack=True), path), path)
    except UnknownNameError as error:
        raise Error(str(error), file=file) from None


def _member(root: Record | Keyed, path: str) -> Node:
    """Look up a path in a store. A single value, or a keyed member, comes as a column of one row."""
    found = root[path] if path else root
    parent_path, _, name = path.rpartition("/")
    if isinstance(found, Node):
        return found
    parent = root[parent_path] if parent_path and path not in root.named_members() else root
    name = path if parent is root else name
    if isinstance(parent, Keyed) and parent.rows is not None and name in parent.row_by_key:
        row = parent.row_by_key[name]
        return parent.rows.slice_rows(row, row + 1).evolve(source_shape=())
    if isinstance(parent, Node) and isinstance(member := parent.named_members().get(name), Node):
        return member
    raise UnknownNameError(f"{path!r} is a part of one row; show {parent_path!r} instead")


def _variables(node: Node, path: str) -> Iterator[tuple[str, Node]]:
    if not isinstance(node, Record):
        yield path, node
    if not isinstance(node, Table | Link):
        for name, member in node.named_members().items():
            yield from _variables(member, f"{path}/{name}" if path else name)


def _first_rows_of_source(file: Location, path: str, count: int) -> Node:
    session, how, options = Session(), Building(MemorySink()), Options(select=(path,) if path else ())
    session.budget = session.budget.for_sampling()

    def visit(names: Names, entry: Column | Keyed) -> Node:
        if names[:1] == (RESERVED,):  # The first rows of a graph may refer to any of its objects.
            return built(entry, how)
        if isinstance(entry, Column):
            return built(_first_rows(entry, count), how)
        rows = None if entry.rows is None else _first_rows(entry.rows, count)
        return built(entry.evolve(key_column=_first_rows(entry.key_column, count), rows=rows), how)

    with opened(file, session, options) as (source, _):
        root = unpacking(source.root(), session)
        return resolved(Walk(file, options, can_skip=False).tree(root, visit, sink=how.sink))


def _first_rows(column: Column, count: int) -> Column:
    total, *shape = column.source_shape or (len(column),)
    if total <= count:
        return column
    if isinstance(column, Sparse):
        entries = int(column.indptr[count])
        return column.evolve(
            indptr=column.indptr[: count + 1],
            indices=sliced(column.indices, 0, entries),
            data=sliced(column.data, 0, entries),
            shape=(count, column.shape[1]),
        )
    rows = sliced(column, 0, count * math.prod(shape))
    return rows.evolve(source_shape=(count, *shape) if shape else None)

"""List the names of a store's objects, so that what is excluded is left out under all of them."""

import numpy as np

from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import NO_ID, Column, Node
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Link, Table
from reshape_store.columns.summary import descendants
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.base import LinkEdge, LinkGraph


def link_graph(root: Node) -> LinkGraph:
    """A store does not record which links were soft, so all count as hard, which leaves out the most."""
    return _Lister(root).graph


class _Lister:
    """The root has the number 0, an object of the identity table a negative one, and any other a new one."""

    def __init__(self, root: Node) -> None:
        self.graph: LinkGraph = {}
        self._root_id = root.object_id
        self._count = 1
        self._numbers: dict[tuple[str, ...], int] = {(): 0}
        waiting: list[tuple[tuple[str, ...], Node]] = [((), root)]
        while waiting:
            path, node = waiting.pop()
            number = self._number(path, node)
            if isinstance(node, Keyed) and node.rows is not None and isinstance(node.key_column, Text):
                self._add(number, list(map(str, node.key_column)), self._rows(node.rows))
            for name, member in node.named_members().items():
                if isinstance(member, Link):
                    self._add(number, [name], [self._number(member.path, member.target)])
                else:
                    self._add(number, [name], [self._number((*path, name), member)])
                    waiting.append(((*path, name), member))

    def _add(self, group: int, names: list[str], targets: Indices | list[int]) -> None:
        links = (LinkEdge(int(each), is_soft=False) for each in targets)
        self.graph.setdefault(int(group), {}).update(zip(names, links))

    def _new(self, count: int) -> Indices:
        self._count += count
        return np.arange(self._count - count, self._count)

    def _number(self, path: tuple[str, ...], node: Node) -> int:
        if node.object_id is not None:
            return 0 if node.object_id == self._root_id else -1 - node.object_id
        if path not in self._numbers:
            self._numbers[path] = int(self._new(1)[0])
        return self._numbers[path]

    def _rows(self, column: Column) -> Indices:
        """Number the rows of a keyed group, and add the members of those that are groups."""
        if all(each.object_ids is None for each in descendants(column) if isinstance(each, Column)):
            return self._new(len(column))
        if isinstance(column, Nullable):
            numbers = np.where(np.asarray(column.mask), self._new(len(column)), self._rows(column.slots))
        else:
            numbers = self._new(len(column))
        if isinstance(column, Union):
            tags, index = np.asarray(column.tags), np.asarray(column.index)
            for tag, variant in enumerate(column.variants):
                numbers[tags == tag] = self._rows(variant)[index[tags == tag]]
        if column.object_ids is not None:
            ids = np.asarray(column.object_ids)
            numbers = np.where(ids == NO_ID, numbers, -1 - ids)
        if isinstance(column, Table) and column.role == "group":
            members = np.column_stack([self._rows(each) for each in column.fields.values()] or [numbers])
            for number, targets in zip(numbers, members):
                self._add(number, list(column.fields), targets)
        elif isinstance(column, Ragged) and column.role == "dict" and isinstance(column.items, Table):
            # A group of many members.
            names, members = (
                list(map(str, column.items.fields["keys"])),
                self._rows(column.items.fields["values"]),
            )
            offsets = np.asarray(column.offsets)
            for number, start, stop in zip(numbers, offsets, offsets[1:]):
                self._add(number, names[start:stop], members[start:stop])
        return numbers

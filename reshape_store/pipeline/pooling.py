"""Read each variable as a tree or, where that fails, again after a census. Then build the object tables."""

import copy
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import numpy as np

from reshape_store.build.buffers import Sink
from reshape_store.columns.column import Column, Node
from reshape_store.columns.records import Keyed, Names
from reshape_store.columns.references import pack
from reshape_store.columns.streams import Stream, as_stream
from reshape_store.kernels.ranges import Indices
from reshape_store.pipeline.selection import EVERYTHING, Selection
from reshape_store.sources.base import Group
from reshape_store.sources.graph.addresses import AddressMap
from reshape_store.sources.graph.protocol import Graph, ObjectType
from reshape_store.sources.graph.reading import NotATreeError, Reading
from reshape_store.sources.session import Session

if TYPE_CHECKING:
    from reshape_store.sources.graph.census import Census, Flags

_log = logging.getLogger(__name__)

# Takes a variable's path and its batches, and returns the node that stands for it in the tree.
Visit = Callable[[Names, Column | Keyed], Node]

T = TypeVar("T")


class Restarts(Protocol):
    """Remembers for a resumed run which variables were begun again after a census."""

    def begin_variable(self, name: str) -> bool:
        """Start reading a variable. Returns whether an interrupted run had begun it again."""

    def restart_variable(self, name: str) -> None: ...


class Pooled(NamedTuple):
    """What a census found in a variable."""

    path: Names
    is_graph: bool  # If not, it only shares objects.
    # The objects that it leads to, and their stored bytes.
    objects: int
    size: int
    # The type of each object table that it refers to, and how many of its objects that has.
    tables: list[tuple[str, int]]


@dataclass(eq=False, repr=False)
class ObjectTable:
    number: int
    name: str
    # The first variable that refers to it, and the fields that its rows keep.
    path: Names
    selection: Selection
    # Of its rows: an array for each variable that added some.
    addresses: list[Indices] = field(default_factory=list)
    length: int = 0


class _Pool:
    """The object tables of all the variables that are selected whole, or of one that is selected in part."""

    def __init__(self, graph: Graph, is_partial: bool) -> None:
        self.graph = graph
        self.is_partial = is_partial
        self.tables: dict[ObjectType, ObjectTable] = {}
        # The value of a reference to each object, and the objects that a later census need not go beyond.
        self.values, self.recursive = AddressMap(), AddressMap()

    def reading(self, addresses: Indices) -> Reading:
        """How to read a variable in which these objects are pooled."""
        addresses = np.sort(addresses)
        return Reading(True, addresses, self.values.get(addresses), self.is_partial)


class Pooling:
    def __init__(
        self,
        mark: Callable[[], Callable[[], None]],
        sink: Sink | None = None,
        restarts: Restarts | None = None,
        takes_census: bool = True,
    ) -> None:
        """`mark` returns a function that undoes later work. `sink` is what the visits build into.

        Without `takes_census`, a variable that needs a census is passed over.
        """
        self.found: list[Pooled] = []
        # How many variables are being read as trees, one inside another.
        self.attempts = 0
        self._sink = sink
        self._restarts = restarts
        self._mark = mark
        self._takes_census = takes_census
        self._pools: list[_Pool] = []
        self._shared: _Pool | None = None
        self._table_count = 0

    def variable(
        self,
        group: Group,
        indices: Sequence[int],
        path: Names,
        selection: Selection,
        read: Callable[[Visit], T],
        visit: Visit,
    ) -> T | None:
        """Call `read` on some members of a group, and again if they turn out to need a census."""
        graph, restarts = group.graph, self._restarts
        if graph is None or group.addresses is None or graph.session.reading.has_census:
            return read(visit)
        session, is_partial = graph.session, not selection.takes_all
        undo = self._undoing(session)
        name = repr((path, len(indices)))
        if not (restarts and restarts.begin_variable(name)):
            self.attempts += 1
            try:
                with _using(session, Reading(is_partial=is_partial)):
                    return read(visit)
            except NotATreeError as error:
                _log.info("%s: taking a census of its objects, since %s", "/".join(path), error.cause)
            finally:
                self.attempts -= 1
            undo()
            if restarts:
                restarts.restart_variable(name)
        if not self._takes_census:
            return None
        if is_partial or self._shared is None:
            self._pools.append(_Pool(graph, is_partial))
            self._shared = self._shared if is_partial else self._pools[-1]
        pool = self._pools[-1] if is_partial or self._shared is None else self._shared
        reading = self._plan(pool, group.addresses(np.array(indices)), path, read)
        with _using(session, reading):
            return read(visit)

    def tables(self, build: Callable[[ObjectTable, Callable[[], Stream]], Node]) -> dict[int, Node]:
        """Call `build` on each object table and a function that opens its rows. Returns the results."""
        built = {}
        if self._pools and self._restarts:
            self._restarts.begin_variable("object tables")
        for pool in self._pools:
            if not pool.tables:
                continue
            addresses = np.concatenate([each for table in pool.tables.values() for each in table.addresses])
            with _using(pool.graph.session, pool.reading(addresses)):
                for table in pool.tables.values():
                    built[table.number] = build(table, functools.partial(_rows, pool.graph, table))
        return dict(sorted(built.items()))

    def _undoing(self, session: Session) -> Callable[[], None]:
        """A function that forgets what is read from now on."""
        sink, undo_walk, cost = self._sink, self._mark(), copy.copy(session.expansion.cost)
        buffers = sink.buffer_count if sink else 0

        def undo() -> None:
            undo_walk()
            session.expansion.cost = copy.copy(cost)
            if sink:
                sink.buffer_count = buffers

        return undo

    def _plan(self, pool: _Pool, roots: Indices, path: Names, read: Callable[[Visit], object]) -> Reading:
        """Take a census of a variable, and give its pooled objects their rows."""
        from reshape_store.pipeline.reachable import Reached
        from reshape_store.sources.graph.census import take_census
        from reshape_store.sources.graph.choosing import choose

        session = pool.graph.session
        # A fault in a part that is left out is no error.
        census = take_census(pool.graph, roots, pool.recursive, allow_unreadable=pool.is_partial)
        choice = choose(census)
        objects = choice.objects
        selections: dict[int, Selection] = {}
        if pool.is_partial and objects.any():
            # Which references the selection keeps is only known by applying it, so the variable is read once
            # with references that hold the numbers of their objects.
            numbers = np.flatnonzero(objects)
            numbers = numbers[np.argsort(census.addresses[numbers])]
            reached, undo = Reached(census, choice.sites, pool.graph.rows), self._undoing(session)
            with _using(session, Reading(True, census.addresses[numbers], numbers, is_partial=True)):
                read(reached.visit)
                objects, selections = reached.pooled_objects()
            undo()
        counts = self._add_rows(pool, census, objects, path, selections)
        added = np.sort(census.addresses[choice.recursive & ~census.is_known])
        pool.recursive.add(added, np.zeros(len(added), np.int8))
        if counts:
            self.found.append(
                Pooled(path, bool(choice.recursive.any()), len(objects) - 1, int(census.sizes.sum()), counts)
            )
        return pool.reading(census.addresses[objects])

    def _add_rows(
        self, pool: _Pool, census: "Census", objects: "Flags", path: Names, selections: dict[int, Selection]
    ) -> list[tuple[str, int]]:
        """Append the objects that are not in a table yet. Returns how many of them all each table has."""
        addresses, types = census.addresses[objects], census.type_of[objects]
        order = np.lexsort((addresses, types))
        parts = np.split(order, np.flatnonzero(np.diff(types[order])) + 1) if len(order) else []
        counts = []
        for rows in sorted(parts, key=lambda rows: addresses[rows[0]]):
            number = int(types[rows[0]])
            if (kind := census.types[number]) not in pool.tables:
                selection = selections.get(number, EVERYTHING)
                pool.tables[kind] = ObjectTable(self._table_count, kind.name, path, selection)
                self._table_count += 1
            table, own = pool.tables[kind], addresses[rows]
            new = own[pool.values.get(own) < 0]
            pool.values.add(new, pack(table.number, np.arange(table.length, table.length + len(new))))
            table.addresses.append(new)
            table.length += len(new)
            counts.append((kind.name, len(own)))
        return counts


def _rows(graph: Graph, table: ObjectTable) -> Stream:
    return as_stream(graph.rows(np.concatenate(table.addresses))).evolve(source_type=table.name)


@contextmanager
def _using(session: Session, reading: Reading) -> Iterator[None]:
    outer, session.reading = session.reading, reading
    try:
        yield
    finally:
        session.reading = outer

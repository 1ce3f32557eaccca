"""Choose the variable of a source that is measured, and read some of its rows as `load` does."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reshape_store import display
from reshape_store.build.buffers import DiscardingSink
from reshape_store.build.builders import Building, build
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.records import Keyed
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import sliced
from reshape_store.errors import Error, ObjectError, suggestion
from reshape_store.io.location import LocalPath
from reshape_store.pipeline.keying import MIN_NUMBERED, keyed_indices
from reshape_store.pipeline.opening import opened
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import Selection
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.graph.reading import Reading
from reshape_store.sources.session import MAX_DEPTH, Session

MAX_BYTES = 256_000_000

_SEARCH_SECONDS = 4
_MEMBERS_COMPARED = 256
_ROWS_TRIED = 16
# What following a pointer is taken to cost, as bytes, in ranking the variables.
_OBJECT_COST = 4 << 10


class TooLargeError(Exception):
    """Some rows hold more than a sample may."""


@dataclass(frozen=True)
class Variable:
    names: tuple[str, ...]
    # The index of each name among the members of its group.
    indices: tuple[int, ...]
    # How many of the names are the file's own. The others are fields of the value that those lead to.
    depth: int
    length: int
    # Where the rows are the similar members of a group: their indices and names.
    members: dict[int, str] | None = None
    # Where the rows are slices of an N-d array of numbers: their shape.
    row_shape: tuple[int, ...] = ()

    @property
    def path(self) -> str:
        return "/".join(self.names) or "/"

    def find(self, root: Group) -> Entry:
        entry: Entry = root
        for index in self.indices:
            assert isinstance(entry, Group)
            entry = entry.open(index)
        return entry

    def rows(self, entry: Entry, start: int, stop: int) -> Column:
        """Return a range of rows of the entry that `find` returned, as a batch."""
        if isinstance(entry, Group):
            assert entry.bulk and self.members
            return entry.bulk.column(np.fromiter(self.members, np.int64, stop)[start:])
        column, width = entry.rows if isinstance(entry, Keyed) else entry, math.prod(self.row_shape)
        assert column is not None
        shape = (stop - start, *self.row_shape) if self.row_shape else None
        return sliced(column, start * width, stop * width).evolve(source_shape=shape)

    @contextmanager
    def opened(self, file: Path, session: Session) -> Iterator[Entry]:
        with (
            self.naming_errors(file),
            opened(LocalPath(file), without_census(session), Options()) as (source, _),
        ):
            yield self.find(source.root())

    @contextmanager
    def naming_errors(self, file: Path) -> Iterator[None]:
        """Add the file and this variable to an error about an object."""
        try:
            yield
        except ObjectError as error:
            raise Error(error.cause, file=file, object=self.path, hint=error.hint) from error

    def read(self, file: Path, count: int, how: Building, session: Session | None = None) -> Column:
        """Open the file, and build the first rows."""
        with self.opened(file, session or Session()) as entry:
            return build(self.rows(entry, 0, count), how)


def without_census(session: Session) -> Session:
    """Make a session read shared objects for each use. A census would read far more than a sample."""
    session.reading = Reading(has_census=True)
    return session


def bounded(session: Session) -> Building:
    """Build without keeping values, and raise TooLargeError once too much has been read."""
    before = session.bytes_read

    def check() -> None:
        if session.bytes_read - before > 2 * MAX_BYTES:
            raise TooLargeError

    return Building(DiscardingSink(), on_batch=check)


@dataclass(frozen=True)
class Choice:
    variable: Variable
    format: str
    is_all: bool  # Whether the source has no other variable with rows.


def choose_variable(file: Path, select: str | None) -> Choice:
    """Choose the variable that looks slowest to read, of those that can be tried in a few seconds."""
    session = Session()
    with opened(LocalPath(file), without_census(session), Options()) as (source, _):
        search = _Search(session)
        search.visit(source.root(), Variable((), (), 0, 0), Selection.of([select] if select else [], []))
    if search.costs:
        variable = max(search.costs, key=lambda each: each[0])[1]
        logging.getLogger(__name__).info("%s: measuring %s, which looks slowest to read", file, variable.path)
        return Choice(
            variable, source.format, len(search.costs) == 1 and not search.errors and not search.skipped_any
        )
    if search.errors:
        raise search.errors[0].with_context(file=file)
    if select and not search.matched:
        raise Error(f"nothing to select matches {select!r}. {suggestion(select, search.seen)}", file=file)
    raise Error(f"{repr(select) if select else 'it'} has no variable with rows to measure", file=file)


class _Search:
    """Estimates the cost of reading each variable from its first rows.

    The pipeline's walk would compare the headers of all members of a group, which can take longer than the
    whole benchmark. This search compares the first few, and stops at a deadline.
    """

    def __init__(self, session: Session) -> None:
        self.costs: list[tuple[float, Variable]] = []
        self.errors: list[Error] = []
        self.matched: set[str] = set()
        self.seen: list[str] = []
        self.skipped_any = False
        self._session = session
        self._deadline = time.monotonic() + _SEARCH_SECONDS

    def visit(self, members: Group, at: Variable, selection: Selection) -> None:
        selection = selection.among(members.names)
        similar = self._similar_members(members) if selection.is_selected else {}
        if similar:
            self._try(members, Variable(at.names, at.indices, at.depth, len(similar), similar))
        for index, name in enumerate(members.names):
            if index in similar:
                continue
            depth = at.depth + (members.role == "group" and at.depth == len(at.names))
            inner = Variable((*at.names, name), (*at.indices, index), depth, 0)
            self.seen.append(inner.path)
            below = selection.below(name, self.matched)
            if not below or depth > MAX_DEPTH or (self.costs and time.monotonic() > self._deadline):
                self.skipped_any = True
                continue
            try:
                entry = members.open(index)
                if isinstance(entry, Group):
                    self.visit(entry, inner, below)
                elif below.is_selected:
                    self._visit_rows(entry, inner)
            except ObjectError as error:
                self.errors.append(error.with_context(object=inner.path))

    def _similar_members(self, members: Group) -> dict[int, str]:
        """Return the members that form one column. All after the first few are assumed to be similar."""
        names, known = members.names, min(len(members.names), _MEMBERS_COMPARED)
        if not members.bulk or known < MIN_NUMBERED:
            return {}
        try:
            indices = keyed_indices(names[:known], members.bulk.signature(np.arange(known)), True)
        except ObjectError:
            return {}  # Opened one by one, the member at fault is named.
        return {index: names[index] for index in [*indices, *range(known, len(names))]} if indices else {}

    def _visit_rows(self, entry: Column | Keyed, at: Variable) -> None:
        column = entry.rows if isinstance(entry, Keyed) else entry
        if column is None or isinstance(column, Sparse):
            self.skipped_any = True
        elif len(column) and column.source_shape != ():
            shape = column.source_shape or (len(column),)
            if len(shape) > 1:
                first = build(sliced(column, 0, 1).evolve(source_shape=None), Building(DiscardingSink()))
                shape = shape if isinstance(first, Dense) and not first.stacked else (len(column),)
            self._try(entry, Variable(at.names, at.indices, at.depth, shape[0], None, shape[1:]))

    def _try(self, entry: Entry, variable: Variable) -> None:
        session, cost = self._session, 0.0
        try:
            for count in (1, min(variable.length, _ROWS_TRIED)):
                before = session.diagnostics.objects
                size = build(variable.rows(entry, 0, count), bounded(session)).nbytes
                if count == 1 and size > MAX_BYTES:
                    raise TooLargeError
                cost = (size + _OBJECT_COST * (session.diagnostics.objects - before)) / count
                if size * _ROWS_TRIED > session.budget.batch:
                    break
        except TooLargeError:
            cause = f"a row of it is larger than a sample may be ({display.size(MAX_BYTES)})"
            self.errors.append(Error(cause, object=variable.path))
        except ObjectError as error:
            self.errors.append(error.with_context(object=variable.path))
        else:
            self.costs.append((cost * variable.length, variable))

"""Share a source's rows out among the workers.

The source is walked twice. The first walk lists the variables, so that all can be built at once. The second
takes up what became of each, so faults are named and skipped just as in a local run.
"""

import copy
import hashlib
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from reshape_store.build.builders import Building
from reshape_store.columns.arrays import LazyArray
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.streams import Mixed, Stream
from reshape_store.distributed.cluster import Tasks, check_client, threads_of
from reshape_store.distributed.joining import Builder, MergeError
from reshape_store.distributed.placing import ClusterSink, Prebuilt
from reshape_store.distributed.routes import Route, Tracker
from reshape_store.distributed.tasks import Piece, ReadAmplificationError, Report, Run, Span, build_spans
from reshape_store.errors import Error, ExpansionError, ObjectError, UnreadableError
from reshape_store.io.identity import Identity
from reshape_store.io.location import Location
from reshape_store.pipeline.selection import Selection
from reshape_store.pipeline.walk import Names, Walk, built
from reshape_store.sources.base import Group
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes

# Each task opens the source anew, so what is left of a span is cut into no more than this, or the threads.
_MAX_CUTS = 64


def check_format(source: Location, format: str | None) -> None:
    if format in ("edges", "libsvm"):
        raise Error(f"{source}: every Dask task would have to read all of its {format}; run it without Dask")


class Cluster:
    """One conversion on a Dask cluster."""

    def __init__(
        self, client: Any, new_session: Callable[[], Session], progress: Callable[[int, int], None] | None
    ) -> None:
        """`new_reading` is called on a worker, for each task."""
        check_client(client)
        self.new_session = new_session
        self.progress = progress or (lambda done, total: None)
        self._client = client

    def sink(self, folder: Path, zstd: bool, sizes: Sizes) -> ClusterSink:
        return ClusterSink(folder, zstd, sizes, self._client)

    def tree(
        self, walk: Walk, format: str, root: Group, how: Building, session: Session, identity: Identity
    ) -> Record | Keyed:
        """What `walk.tree` would build. The values lie in temporary files."""
        check_format(walk._file, format)
        assert isinstance(how.sink, ClusterSink)
        size = identity.size
        how.sink.on_batch = lambda: None
        how.sink.on_shards = lambda share: self.progress(min(size, round(size * (1 + share) / 2)), size)
        run = Run(walk._file.absolute(), identity, walk._options, how.sink.pieces, self.new_session)
        return _Spreading(self, run, walk, how, how.sink, session).tree(root)


@dataclass
class _Variable:
    number: int
    path: Names
    route: Route
    length: int
    can_cut: bool
    pieces: list[Piece] = field(default_factory=list)
    fault: ObjectError | RecursionError | None = None

    def spans(self, count: int, start: int = 0, stop: int | None = None) -> list[Span]:
        rows = (self.length if stop is None else stop) - start
        count = max(1, min(count, rows)) if self.can_cut else 1
        shares = max(1 + bool(start), count * self.length // rows) if self.can_cut else 0
        edges = [start + rows * at // count for at in range(count + 1)]
        return [Span(self.number, self.route, a, b, shares) for a, b in pairwise(edges)]


class _Listing(Walk):
    def _require(self, matched: set[str]) -> None:
        """A pattern may yet name a field of rows that only workers read."""
        if matched is not self._matched:
            super()._require(matched)


class _Spreading:
    def __init__(
        self, cluster: Cluster, run: Run, walk: Walk, how: Building, sink: ClusterSink, session: Session
    ) -> None:
        self._cluster = cluster
        self._run = run
        self._walk = walk
        self._how = how
        self._sink = sink
        self._session = session
        self._tracker = Tracker()
        self._variables: list[_Variable] = []
        self._known: dict[Hashable, _Variable] = {}

    def tree(self, root: Group) -> Record | Keyed:
        root, session = self._tracker.watched(root), self._session
        before = copy.copy(session.expansion.cost)
        _Listing(self._walk._file, self._run.options).tree(root, self._list)
        session.expansion.cost = before
        self._build(self._variables)
        return self._walk.tree(root, self._take_up)

    def _list(self, path: Names, entry: Column | Keyed) -> Node:
        self._variables_of(path, entry)
        return entry

    def _take_up(self, path: Names, entry: Column | Keyed) -> Node:
        variables = self._variables_of(path, entry)
        # A keyed column is a new one once its unreadable members are left out.
        self._build([each for each in variables.values() if not (each.pieces or each.fault)])
        arrays = self._sink._arrays
        try:
            return built(_with_pieces(entry, variables), self._how)
        except MergeError:
            self._sink._arrays = arrays
        for each in variables.values():
            each.can_cut, each.pieces = False, []
        self._build(list(variables.values()))
        return built(_with_pieces(entry, variables), self._how)

    def _variables_of(self, path: Names, entry: Column | Keyed) -> dict[str, _Variable]:
        """The columns that workers build, by their side. Opening has read the others already."""
        if self._session.diagnostics.hints.pop("pickled", None):
            return {}
        places, members = self._tracker.places, self._tracker.members
        sides = (
            {"key_column": entry.key_column, "rows": entry.rows} if isinstance(entry, Keyed) else {"": entry}
        )
        found = {}
        for side, column in sides.items():
            if column is None or not len(column) or not _is_lazy(column):
                continue
            key = places, side, None if members is None else hashlib.sha256(members.tobytes()).digest()
            if key not in self._known:
                stored = None
                if members is not None:
                    # There may be millions, which would go through the scheduler with every task.
                    buffer = self._sink.buffer(members.dtype)
                    buffer.append(members)
                    stored = buffer.finish()
                route = Route(places, stored, side)
                # Any part of a transposed matrix takes reading all of it.
                can_cut = _can_cut(column) and not _is_matched(path, self._run.options.transpose)
                self._known[key] = _Variable(len(self._variables), path, route, len(column), can_cut)
                self._variables.append(self._known[key])
            found[side] = self._known[key]
        return found

    def _build(self, variables: list[_Variable]) -> None:
        """Sizes are not known beforehand. So a task stops at a shard's worth, and its rest is cut by that."""
        if not variables:
            return
        shard = self._sink.sizes.shard
        width = min(2 * threads_of(self._sink.client), math.ceil(32 * (self._run.identity.size + 1) / shard))
        cuts = min(width, 4 * width // len(variables))
        with Tasks(self._sink.client, self._run.folder) as tasks:
            self._deal(tasks, [span for each in variables for span in each.spans(cuts)], width, shard)
            for spans, report in tasks.results():
                self._deal(tasks, self._note(report), max(2, width), shard)
                self._cut_rest(tasks, report.pieces[-1], spans[len(report.pieces) - 1])
                self._deal(tasks, spans[len(report.pieces) :], max(2, width), shard)

    def _cut_rest(self, tasks: Tasks, done: Piece, asked: Span) -> None:
        variable, shard, reached = self._variables[asked.variable], self._sink.sizes.shard, done.span.stop
        if reached < asked.stop and variable.can_cut and not variable.fault:
            expected = done.size * (asked.stop - reached) / (reached - asked.start)
            count = min(math.ceil(2 * expected / shard), max(_MAX_CUTS, threads_of(self._sink.client)))
            rest = variable.spans(count, reached, asked.stop)
            self._deal(tasks, rest, len(rest), max(shard, 2 * expected / len(rest)))

    def _deal(self, tasks: Tasks, spans: list[Span], width: int, most: float) -> None:
        for first in range(min(width, len(spans))):
            own = spans[first::width]
            tasks.submit(own, build_spans, self._run, own, most)

    def _note(self, report: Report) -> list[Span]:
        """Returns the variables that turn out to be better built whole."""
        again = []
        self._walk._matched |= report.matched
        self._session.diagnostics.counts.update(report.counts)
        self._session.diagnostics.notes += report.notes
        self._session.inputs |= report.inputs
        self._session.other_read += report.bytes_read
        for piece in report.pieces:
            variable = self._variables[piece.span.variable]
            if variable.fault or (piece.span.shares and not variable.can_cut):
                continue
            if isinstance(piece.state, Builder):
                variable.pieces.append(piece)
            elif isinstance(piece.state, ReadAmplificationError):
                variable.can_cut, variable.pieces = False, []
                again += variable.spans(1)
            else:
                self._fail(variable, piece.state)
        try:
            self._session.spend(report.spent, report.steps)
        except ExpansionError as error:
            largest = max(report.pieces, key=lambda piece: piece.size)
            self._fail(self._variables[largest.span.variable], error)
        size = self._run.identity.size
        self._cluster.progress(min(self._session.bytes_read, size) // 2, size)
        return again

    def _fail(self, variable: _Variable, fault: ObjectError | RecursionError) -> None:
        """Keep a fault for the second walk, unless it is sure to end the run."""
        variable.fault = fault
        if isinstance(fault, UnreadableError) and variable.route.members is not None:
            return  # The walk finds out which member it is.
        if self._run.options.skip_unreadable and isinstance(
            fault, UnreadableError | ExpansionError | RecursionError
        ):
            return
        with self._walk._at(variable.path[:1]), self._walk._at(variable.path):
            raise fault


def _with_pieces(entry: Column | Keyed, variables: dict[str, _Variable]) -> Column | Keyed:
    if isinstance(entry, Keyed):
        return entry.evolve(
            **{side: _prebuilt(getattr(entry, side), each) for side, each in variables.items()}
        )
    return _prebuilt(entry, variables[""]) if variables else entry


def _prebuilt(column: Column, variable: _Variable) -> Prebuilt:
    if variable.fault:
        raise variable.fault
    builders, row = [], 0
    for span, state, _ in sorted(variable.pieces, key=lambda piece: piece.span.start):
        assert isinstance(state, Builder) and span.start == row
        builders.append(state)
        row = span.stop
    assert row == len(column)
    common: Any = {name: getattr(column, name) for name in ("source_type", "source_shape", "attrs")}
    return Prebuilt(row, lambda start, stop: (), builders, **common)


def _is_matched(path: Names, patterns: tuple[str, ...]) -> bool:
    selection = Selection.of(patterns, ()) if patterns else None
    for name in path:
        selection = selection and selection.below(name, set())
    return bool(selection and selection.is_selected)


def _is_lazy(part: Any) -> bool:
    if isinstance(part, Mixed):
        return any(_is_lazy(column) for _, column in part.parts)
    if isinstance(part, Stream | LazyArray):
        return True
    return isinstance(part, Node) and any(map(_is_lazy, part.children().values()))


def _can_cut(column: Column) -> bool:
    """Whether `sliced` leaves the rows unread."""
    match column:
        case Mixed():
            return all(_can_cut(part) for _, part in column.parts)
        case Table():
            return all(map(_can_cut, column.fields.values()))
        case Ragged():
            return _can_cut(column.items)
    return isinstance(column, Stream | Dense) or not _is_lazy(column)

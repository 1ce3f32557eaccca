"""Divide a source's rows among the workers, and merge what they build.

The source is walked twice. The first walk lists the variables, so that all can be built at once. The second
merges each variable's results or raises its error, so errors are reported and skipped as in a local run.
"""

import copy
import hashlib
import logging
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from reshape_store.build.builders import Builder, Building, MergeError, build, builder_for, finished
from reshape_store.columns.arrays import LazyArray
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Keyed, Names, Record, Table
from reshape_store.columns.streams import Mixed, Stream, streams_in
from reshape_store.distributed.cluster import Tasks, check_client, threads_of
from reshape_store.distributed.routes import Route, Tracker
from reshape_store.distributed.sink import ClusterSink
from reshape_store.distributed.tasks import NotSplittableError, Report, Run, Span, SpanResult, build_spans
from reshape_store.distributed.temporary import TemporarySink
from reshape_store.errors import Error, ExpansionError, ObjectError, UnreadableError
from reshape_store.io.identity import Identity
from reshape_store.io.location import Location
from reshape_store.pipeline.selection import Selection
from reshape_store.pipeline.walk import Walk, built
from reshape_store.sources.base import Group
from reshape_store.sources.graph.reading import Decoded, NotATreeError
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes

_log = logging.getLogger(__name__)

# Each task reopens the source, so the rest of a span gets at most this many tasks, or one per thread.
_MAX_SPLITS = 64


def check_format(source: Location, format: str | None) -> None:
    if format in ("edges", "libsvm"):
        raise Error(
            f"every Dask task would have to read all of its {format}", file=source, hint="run it without Dask"
        )


class Cluster:
    """One conversion on a Dask cluster."""

    def __init__(
        self, client: Any, new_session: Callable[[], Session], progress: Callable[[int, int], None] | None
    ) -> None:
        """`new_session` is called on a worker, for each task."""
        check_client(client)
        self.new_session = new_session
        self.progress = progress or (lambda done, total: None)
        self._client = client

    def sink(self, folder: Path, zstd: bool, sizes: Sizes) -> ClusterSink:
        return ClusterSink(folder, zstd, sizes, self._client)

    def tree(
        self, walk: Walk, format: str, root: Group, how: Building, session: Session, identity: Identity
    ) -> Record | Keyed:
        """Build the tree that a local walk would, with its values in temporary files."""
        check_format(walk.file, format)
        assert isinstance(how.sink, ClusterSink)
        size = identity.size
        how.sink.on_shards = lambda share: self.progress(min(size, round(size * (1 + share) / 2)), size)
        run = Run(walk.file.absolute(), identity, walk.options, how.sink.temporary, self.new_session)
        return _Conversion(self, run, walk, replace(how, on_batch=lambda: None), how.sink, session).tree(root)


@dataclass
class _Variable:
    """A column that workers build, and their results so far."""

    number: int
    path: Names
    route: Route
    length: int
    can_split: bool
    results: list[SpanResult] = field(default_factory=list)
    error: ObjectError | RecursionError | None = None

    def spans(self, count: int, start: int = 0, stop: int | None = None) -> list[Span]:
        """Split rows start to stop into at most `count` equal spans."""
        rows = (self.length if stop is None else stop) - start
        count = max(1, min(count, rows)) if self.can_split else 1
        edges = [start + rows * at // count for at in range(count + 1)]
        return [Span(self.number, self.route, a, b, self.can_split) for a, b in pairwise(edges)]


class _Conversion:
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
        # A pattern may yet match a field of rows that only the workers read.
        Walk(self._walk.file, self._run.options).tree(
            root, self._list, require_matches=False, takes_census=False
        )
        session.expansion.cost = before
        self._build(self._variables)
        return self._walk.tree(root, self._finish, sink=self._sink)

    def _list(self, path: Names, entry: Column | Keyed) -> Node:
        self._variables_of(path, entry)
        return entry

    def _finish(self, path: Names, entry: Column | Keyed) -> Node:
        if self._session.reading.has_census:
            # Only this process has the census.
            return built(entry, self._how)
        variables = self._variables_of(path, entry)
        # A keyed column that has lost unreadable members since the first walk has yet to be built.
        self._build([each for each in variables.values() if not (each.results or each.error)])
        buffer_count = self._sink.buffer_count
        try:
            return self._merged_entry(entry, variables)
        except MergeError:
            self._sink.buffer_count = buffer_count
        _log.info("%s: one worker builds it, since its ranges of rows cannot be merged", "/".join(path))
        for each in variables.values():
            each.can_split, each.results = False, []
        self._build(list(variables.values()))
        return self._merged_entry(entry, variables)

    def _merged_entry(self, entry: Column | Keyed, variables: dict[str, _Variable]) -> Node:
        how = self._how
        if isinstance(entry, Column):
            return self._merged(entry, variables.get(""), how)
        keys = self._merged(entry.key_column, variables.get("key_column"), replace(how, layout="auto"))
        rows = None if entry.rows is None else self._merged(entry.rows, variables.get("rows"), how)
        return entry.evolve(key_column=keys, rows=rows)

    def _merged(self, column: Column, variable: _Variable | None, how: Building) -> Column:
        """Merge the workers' builders for a column, or build it here if they had no part in it."""
        if variable is None:
            return build(column, how)
        if variable.error:
            raise variable.error
        builder = builder_for(column, how)
        for span, state, _, decoded in sorted(variable.results, key=lambda result: result.span.start):
            assert isinstance(state, dict) and span.start == builder.length
            # Rows may share much although no worker's own rows do.
            self._session.reading.add(decoded or Decoded())
            builder.merge(Builder.from_state(state, replace(how, sink=TemporarySink(self._run.folder))))
        assert builder.length == len(column)
        return finished(builder, column, how)

    def _variables_of(self, path: Names, entry: Column | Keyed) -> dict[str, _Variable]:
        """The columns of an entry that workers build, by `Route.side`. The others are in memory already."""
        positions, members = self._tracker.positions, self._tracker.members
        sides = (
            {"key_column": entry.key_column, "rows": entry.rows} if isinstance(entry, Keyed) else {"": entry}
        )
        found = {}
        for side, column in sides.items():
            if column is None or not len(column) or not _is_lazy(column):
                continue
            if any(stream.in_memory for stream in streams_in(column)):
                continue
            key = positions, side, None if members is None else hashlib.sha256(members.tobytes()).digest()
            if key not in self._known:
                stored = None
                if members is not None:
                    # There may be millions, which would go through the scheduler with every task.
                    buffer = self._sink.buffer(members.dtype)
                    buffer.append(members)
                    stored = buffer.finish()
                route = Route(positions, stored, side)
                # Any part of a transposed matrix takes reading all of it.
                can_split = _can_split(column) and not _is_matched(path, self._run.options.transpose)
                self._known[key] = _Variable(len(self._variables), path, route, len(column), can_split)
                self._variables.append(self._known[key])
            found[side] = self._known[key]
        return found

    def _build(self, variables: list[_Variable]) -> None:
        """Have workers build variables. A task stops after a shard's worth, and its other rows are split."""
        if not variables:
            return
        shard = self._sink.sizes.shard
        # The number of tasks at the start: two for each thread, or fewer for a small source.
        task_count = min(
            2 * threads_of(self._sink.client), math.ceil(32 * (self._run.identity.size + 1) / shard)
        )
        splits = min(task_count, 4 * task_count // len(variables))
        with Tasks(self._sink.client, self._run.folder) as tasks:
            self._submit(
                tasks, [span for each in variables for span in each.spans(splits)], task_count, shard
            )
            for spans, report in tasks.results():
                self._submit(tasks, self._record(report), max(2, task_count), shard)
                self._split_rest(tasks, report.results[-1], spans[len(report.results) - 1])
                self._submit(tasks, spans[len(report.results) :], max(2, task_count), shard)

    def _split_rest(self, tasks: Tasks, done: SpanResult, asked: Span) -> None:
        """If a task stopped early, split its other rows by the size of those that it built."""
        variable, shard, reached = self._variables[asked.variable], self._sink.sizes.shard, done.span.stop
        if reached < asked.stop and variable.can_split and not variable.error:
            expected = done.size * (asked.stop - reached) / (reached - asked.start)
            count = min(math.ceil(2 * expected / shard), max(_MAX_SPLITS, threads_of(self._sink.client)))
            rest = variable.spans(count, reached, asked.stop)
            self._submit(tasks, rest, len(rest), max(shard, 2 * expected / len(rest)))

    def _submit(self, tasks: Tasks, spans: list[Span], task_count: int, max_bytes: float) -> None:
        for first in range(min(task_count, len(spans))):
            own = spans[first::task_count]
            tasks.submit(own, build_spans, self._run, own, max_bytes)

    def _record(self, report: Report) -> list[Span]:
        """Record a task's results. Returns a span for each variable that has to be built again, unsplit."""
        again = []
        self._walk.matched |= report.matched
        self._session.diagnostics.add_counts(report.counts)
        for note in report.notes:
            self._session.diagnostics.warn(note)
        if report.has_links:
            self._session.diagnostics.record_link()
        self._session.inputs |= report.inputs
        self._session.count_read(report.bytes_read)
        for result in report.results:
            variable = self._variables[result.span.variable]
            if variable.error or (result.span.can_split and not variable.can_split):
                continue
            if isinstance(result.state, dict):
                variable.results.append(result)
            elif isinstance(result.state, NotSplittableError):
                _log.info("%s: one worker builds it, since it cannot be split", "/".join(variable.path))
                variable.can_split, variable.results = False, []
                again += variable.spans(1)
            else:
                self._fail(variable, result.state)
        try:
            self._session.spend(report.spent, report.steps)
        except ExpansionError as error:
            largest = max(report.results, key=lambda result: result.size)
            self._fail(self._variables[largest.span.variable], error)
        size = self._run.identity.size
        self._cluster.progress(min(self._session.bytes_read, size) // 2, size)
        return again

    def _fail(self, variable: _Variable, error: ObjectError | RecursionError) -> None:
        """Keep an error for the second walk, or raise it now if it is sure to end the run."""
        variable.error = error
        if isinstance(error, NotATreeError):
            return  # The walk takes a census.
        if isinstance(error, UnreadableError) and variable.route.members is not None:
            return  # The walk finds out which member it is.
        if self._run.options.skip_unreadable and isinstance(
            error, UnreadableError | ExpansionError | RecursionError
        ):
            return
        with self._walk.reporting(variable.path[:1]), self._walk.reporting(variable.path):
            raise error


def _is_matched(path: Names, patterns: tuple[str, ...]) -> bool:
    """Whether a pattern selects the variable at `path`."""
    selection = Selection.of(patterns, ()) if patterns else None
    for name in path:
        selection = selection and selection.below(name, set())
    return bool(selection and selection.is_selected)


def _is_lazy(part: Any) -> bool:
    """Whether any of the values have yet to be read from the source."""
    if isinstance(part, Mixed):
        return any(_is_lazy(column) for _, column in part.parts)
    if isinstance(part, Stream | LazyArray):
        return True
    return isinstance(part, Node) and any(map(_is_lazy, part.children().values()))


def _can_split(column: Column) -> bool:
    """Whether a range of the rows can be read without the others."""
    match column:
        case Mixed():
            return all(_can_split(part) for _, part in column.parts)
        case Table():
            return all(map(_can_split, column.fields.values()))
        case Ragged():
            return _can_split(column.items)
        case Stream():
            return column.splittable
    return isinstance(column, Dense) or not _is_lazy(column)

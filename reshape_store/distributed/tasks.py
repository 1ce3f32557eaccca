"""What runs on a worker. A task returns a description of the files that it wrote, never their contents."""

import bisect
import contextlib
import copy
import functools
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store.build.builders import Builder, Building, batches
from reshape_store.build.states import State
from reshape_store.columns.arrays import BLOCK, rows_of
from reshape_store.columns.column import Column
from reshape_store.columns.streams import Stream, sliced
from reshape_store.distributed.routes import Follower, Route
from reshape_store.distributed.temporary import TemporarySink, unique_name
from reshape_store.errors import Error, ObjectError
from reshape_store.io.identity import Identity
from reshape_store.io.inputs import Input
from reshape_store.io.location import Location
from reshape_store.io.publish import sync
from reshape_store.pipeline.opening import opened
from reshape_store.pipeline.options import Options
from reshape_store.sources.graph.reading import Decoded, Reading
from reshape_store.sources.session import Session
from reshape_store.spelling import spelled_for
from reshape_store.store.geometry import Geometry
from reshape_store.store.manifest import DataFile
from reshape_store.store.shard_writer import ShardWriter, stored_bytes


class Run(NamedTuple):
    """What a worker needs to know about a conversion."""

    source: Location
    identity: Identity
    options: Options
    folder: Path  # For temporary files.
    new_session: Callable[[], Session]


class Span(NamedTuple):
    """Some rows of a variable."""

    variable: int
    route: Route
    start: int
    stop: int
    # False if this span is the whole variable, and must be built by one task.
    can_split: bool


class NotSplittableError(Exception):
    """A stream that cannot be split turned up while a range of a variable's rows was being read."""


class SpanResult(NamedTuple):
    span: Span  # The rows that were built, which may be fewer than were asked for.
    state: State | ObjectError | RecursionError | NotSplittableError
    size: int  # The bytes written.
    decoded: Decoded | None = None


@dataclass
class Report:
    """What a `build_spans` task returns."""

    results: list[SpanResult] = field(default_factory=list)
    matched: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    inputs: set[Input] = field(default_factory=set)
    bytes_read: int = 0
    has_links: bool = False
    # What building added to the session's counters. Opening is left out, since every task repeats it.
    counts: Counter[str] = field(default_factory=Counter)
    spent: int = 0
    steps: float = 0


class Shard(NamedTuple):
    key: str
    array: bytes  # Pickled once for all its shards.
    geometry: Geometry
    number: int


class _Spelling:
    """Makes messages name options as the client's do, for as long as any task runs in this process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0
        self._stack = contextlib.ExitStack()

    @contextlib.contextmanager
    def as_client(self, command_line: bool) -> Iterator[None]:
        # The setting is process-wide, so a task that ends must not undo it for those on other threads.
        with self._lock:
            if not self._tasks:
                self._stack.enter_context(spelled_for(command_line=command_line))
            self._tasks += 1
        try:
            yield
        finally:
            with self._lock:
                self._tasks -= 1
                if not self._tasks:
                    self._stack.close()


_spelling = _Spelling()


@functools.cache
def own_release() -> str:
    return version("reshape-store")


def attempt(release: str, command_line: bool, folder: Path, task: Callable[..., Any], *arguments: Any) -> Any:
    """Run a task. An error is returned, since the worker would log a raised one with a traceback."""
    try:
        if (own := own_release()) != release:
            raise Error(
                f"a Dask worker has reshape-store {own}, and this is {release}", hint="install the same"
            )
        _require_folder(folder)
        with _spelling.as_client(command_line):
            return task(*arguments)
    except (Error, OSError) as error:
        return error


def build_spans(run: Run, spans: list[Span], max_bytes: float) -> Report:
    """Build spans in order until `max_bytes` are written, so that the rest can be shared out."""
    session, report = run.new_session(), Report()
    # Dask decides how many tasks run at once.
    session.budget = replace(session.budget, threads=min(1, session.budget.threads))
    session.scratch = run.folder
    with opened(run.source, session, run.options) as (source, identity):
        if identity.without_inode() != run.identity.without_inode():
            raise Error("a Dask worker sees another file there, or it has changed", file=run.source)
        follower = Follower(source.root(), run.options)
        for span in spans:
            session.reading = Reading(is_partial=bool(run.options.select or run.options.exclude))
            try:
                column = follower.column(span.route)
                counts, before = session.diagnostics.counts.copy(), copy.copy(session.expansion.cost)
                result = _build(column, span, run, max_bytes)._replace(decoded=session.reading.decoded)
                report.counts += session.diagnostics.counts - counts
                report.spent += session.expansion.cost.bytes - before.bytes
                report.steps += session.expansion.cost.steps - before.steps
            except (ObjectError, RecursionError, NotSplittableError) as error:
                # A copy has no traceback, whose frames would keep batches in memory.
                result = SpanResult(span, copy.copy(error), 0)
            report.results.append(result)
            if (max_bytes := max_bytes - result.size) <= 0:
                break
        report.matched, report.notes, report.bytes_read = (
            follower.matched,
            session.diagnostics.notes,
            session.bytes_read,
        )
        report.inputs, report.has_links = session.inputs, session.diagnostics.has_links
    return report


def _build(column: Column, span: Span, run: Run, max_bytes: float) -> SpanResult:
    sink, rows = TemporarySink(run.folder), sliced(column, span.start, span.stop)
    how = Building(sink, run.options.layout, run.options.fill, on_batch=lambda: _require_folder(run.folder))
    builder = Builder(how)
    for batch in batches(_splittable(rows) if span.can_split else rows, how):
        builder.append(batch)
        if span.can_split and builder.length and sink.written >= max_bytes:
            break
    return SpanResult(span._replace(stop=span.start + builder.length), builder.state(), sink.written)


def _splittable(column: Column) -> Column:
    """The same rows, but reading them raises on meeting a stream of them that cannot be split."""
    if not isinstance(column, Stream):
        return column
    if not column.splittable:
        raise NotSplittableError
    return column.evolve(read=lambda start, stop: map(_splittable, column.read(start, stop)))


def write_shards(folder: Path, shards: list[Shard], zstd: bool) -> dict[str, tuple[str, DataFile]]:
    """Write shards under temporary names. Returns each one's name, size and checksum, by its key."""
    return {shard.key: _write_shard(folder, shard, zstd) for shard in shards}


def _write_shard(folder: Path, shard: Shard, zstd: bool) -> tuple[str, DataFile]:
    array, geometry = pickle.loads(shard.array), shard.geometry
    flat, itemsize = array.reshape((array.size,)), geometry.itemsize
    first, last = (
        bisect.bisect_left(range(array.size), number, key=lambda at: geometry.locate(at * itemsize)[0])
        for number in (shard.number, shard.number + 1)
    )
    writer = ShardWriter(folder, unique_name(), geometry, zstd)
    writer.position = first * itemsize
    try:
        for start in range(first, last, BLOCK // itemsize):
            writer.write(stored_bytes(rows_of(flat, start, min(start + BLOCK // itemsize, last))))
        writer.finish(geometry)
    finally:
        writer.abandon()
    ((name, file),) = writer.files.items()
    # The client's own sync does not reach this machine's cache.
    sync(folder / name)
    return name, file


def _require_folder(folder: Path) -> None:
    """Check that the temporary folder exists. This also ends the tasks of a stopped run, as Dask cannot."""
    if not folder.is_dir():
        raise Error(
            "a Dask worker cannot see it",
            file=folder,
            hint="the destination must be on a filesystem that all share",
        )

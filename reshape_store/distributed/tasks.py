"""What runs on a worker. A task returns facts about the files that it wrote, and never their contents."""

import bisect
import contextlib
import copy
import functools
import pickle
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store.build.buffers import Guess
from reshape_store.build.builders import Building
from reshape_store.columns.arrays import BLOCK, rows_of
from reshape_store.columns.column import Column
from reshape_store.columns.streams import sliced
from reshape_store.distributed.joining import Builder
from reshape_store.distributed.pieces import PieceSink, unique_name
from reshape_store.distributed.routes import Follower, Route
from reshape_store.errors import Error, ObjectError
from reshape_store.io.identity import Identity
from reshape_store.io.inputs import Input
from reshape_store.io.location import Location
from reshape_store.io.publish import sync
from reshape_store.pipeline.convert import opened
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Geometry
from reshape_store.store.manifest import DataFile
from reshape_store.store.shard_writer import ShardWriter, stored_bytes


class Run(NamedTuple):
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
    # Among how many spans the rows are shared. With 0 they are all in this one, and must stay so.
    shares: int


class ReadAmplificationError(Exception):
    """A range of these rows cannot be read without many of the others, as in one compressed stream."""


class Piece(NamedTuple):
    """What became of a span. It may end early."""

    span: Span
    state: Builder | ObjectError | RecursionError | ReadAmplificationError
    size: int


@dataclass
class Report:
    pieces: list[Piece] = field(default_factory=list)
    matched: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    inputs: set[Input] = field(default_factory=set)
    bytes_read: int = 0
    # What building added to the reading's tallies. Opening is left out, since every task repeats it.
    counts: Counter[str] = field(default_factory=Counter)
    spent: int = 0
    steps: float = 0


class Shard(NamedTuple):
    key: str
    array: bytes  # Pickled once for all its shards.
    geometry: Geometry
    number: int


class _Enough(Exception):
    pass


@functools.cache
def own_release() -> str:
    return version("reshape-store")


def attempt(release: str, folder: Path, task: Callable[..., Any], *arguments: Any) -> Any:
    """An error is returned. If it were raised, the worker would log it with a traceback."""
    try:
        if (own := own_release()) != release:
            raise Error(f"a Dask worker has reshape-store {own}, and this is {release}; install the same")
        _require(folder)
        return task(*arguments)
    except (Error, OSError) as error:
        return error


def build_spans(run: Run, spans: list[Span], most: float) -> Report:
    """Build spans in order until `most` bytes are written, so that the rest can be shared out."""
    session, report = run.new_session(), Report()
    # Dask decides how many tasks run at once.
    session.budget = replace(session.budget, threads=min(1, session.budget.threads))
    session.scratch = run.folder
    with opened(run.source, session, run.options) as (source, identity):
        if identity.without_inode() != run.identity.without_inode():
            raise Error(f"{run.source}: a Dask worker sees another file there, or it has changed")
        follower = Follower(source.root(), run.options)
        for span in spans:
            try:
                column = follower.column(span.route)
                counts, before = session.diagnostics.counts.copy(), copy.copy(session.expansion.cost)
                session.on_detour = functools.partial(_check_detour, identity.size, span.shares)
                piece = _build(column, span, run, most)
                report.counts += session.diagnostics.counts - counts
                report.spent += session.expansion.cost.bytes - before.bytes
                report.steps += session.expansion.cost.steps - before.steps
            except (ObjectError, RecursionError, ReadAmplificationError) as error:
                piece = Piece(span, type(error)(*error.args), 0)
            session.on_detour = lambda count: None
            report.pieces.append(piece)
            if (most := most - piece.size) <= 0:
                break
        report.matched, report.notes, report.bytes_read = (
            follower.matched,
            session.diagnostics.notes,
            session.bytes_read,
        )
        report.inputs = session.inputs
    return report


def _check_detour(source_size: int, shares: int, count: float) -> None:
    if shares > 1 and 2 * count * shares > source_size:
        raise ReadAmplificationError


def _build(column: Column, span: Span, run: Run, most: float) -> Piece:
    sink, rows = PieceSink(run.folder), sliced(column, span.start, span.stop)
    builder = Builder(Building(sink, run.options.layout, run.options.fill), Guess)

    def reached() -> None:
        _require(run.folder)
        if span.shares and builder.length and sink.written >= most:
            raise _Enough

    with contextlib.suppress(_Enough):
        builder.append(rows, None, reached)
    sink.seal()
    return Piece(span._replace(stop=span.start + builder.length), builder, sink.written)


def write_shards(folder: Path, shards: list[Shard], zstd: bool) -> dict[str, tuple[str, DataFile]]:
    """Each shard's temporary name and checksum, by its key."""
    return {shard.key: _write_shard(folder, shard, zstd) for shard in shards}


def _write_shard(folder: Path, shard: Shard, zstd: bool) -> tuple[str, DataFile]:
    array, geometry = pickle.loads(shard.array), shard.geometry
    flat, itemsize = array.reshape((array.size,)), geometry.itemsize
    first, last = (
        bisect.bisect_left(range(array.size), number, key=lambda at: geometry.locate(at * itemsize)[0])
        for number in (shard.number, shard.number + 1)
    )
    writer = ShardWriter(folder, unique_name(), geometry, zstd)
    writer.taken = first * itemsize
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


def _require(folder: Path) -> None:
    """This also ends a task whose run was stopped, which Dask cannot do."""
    if not folder.is_dir():
        raise Error(
            f"{folder}: a Dask worker cannot see it; the destination must be on a filesystem that all share"
        )

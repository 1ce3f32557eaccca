"""Read a source into memory, or into a new store."""

import dataclasses
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Building
from reshape_store.columns import summary
from reshape_store.columns.records import Keyed, Record
from reshape_store.errors import CHANGED, Error, ObjectError, too_large
from reshape_store.io.folders import access_to_source
from reshape_store.io.identity import Identity, identify, identify_before_reading
from reshape_store.io.inputs import first_changed
from reshape_store.io.location import Location, as_location
from reshape_store.io.modes import Access, access_to
from reshape_store.io.publish import publishing, recover
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.transpose import transposing
from reshape_store.pipeline.walk import Walk, built
from reshape_store.sources.base import Source
from reshape_store.sources.detect import open_source
from reshape_store.sources.session import MAX_DEPTH, Session
from reshape_store.store.checkpoint import Checkpoint, has_checkpoint
from reshape_store.store.contents import require_no_foreign_files
from reshape_store.store.geometry import Sizes
from reshape_store.store.manifest import is_store
from reshape_store.store.parts import StoreSink
from reshape_store.store.provenance import Provenance, forget_record, source_facts
from reshape_store.store.values import encode
from reshape_store.store.writer import write_store
from reshape_store.system.limits import memory_left

if TYPE_CHECKING:
    from reshape_store.distributed.conversion import Cluster

# Is called with the bytes done and the bytes in all.
Progress = Callable[[int, int], None]
# Is given a new store just before it replaces another, and may raise to keep the old one.
Approve = Callable[[Path], None]

# Python's own limit would be met before ours on nesting is.
_FRAMES_PER_LEVEL = 25
_MANY_NODES = 10_000


@contextmanager
def opened(
    path: Location, session: Session, options: Options, identity: Identity | None = None
) -> Iterator[tuple[Source, Identity]]:
    """A source that must stay as it is: what was read of a changing file may be a mix of two."""
    identity = identity or identify(path)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES_PER_LEVEL * MAX_DEPTH))
    try:
        source = open_source(path, session, options.format_options)
        yield transposing(source, options.transpose, path, session), identity
    finally:
        session.close()
        is_same = identify(path).without_inode() == identity.without_inode()
        if changed := first_changed(session.inputs) if is_same else path:
            raise Error(f"{changed}: {CHANGED}")


def load_source(path: Location | Path, options: Options, session: Session) -> Record | Keyed:
    path = as_location(path)
    # The result is in memory anyway, and larger batches keep the threads out of each other's way.
    if session.budget.memory >= 1 << 31:
        session.budget = dataclasses.replace(session.budget, batch=2 * session.budget.batch)
    room = memory_left() - 24 * session.budget.batch

    def check(used: int) -> None:
        if used > max(room, session.budget.batch):
            raise too_large(used, room, "convert it, and rs.open reads the store piece by piece")

    how, walk = Building(MemorySink(check), options.layout, options.fill), Walk(path, options)
    with opened(path, session, options) as (source, _):
        tree = walk.tree(source.root(), lambda _, entry: built(entry, how))
    for warning in walk.warnings + session.diagnostics.notes:
        warnings.warn(warning, stacklevel=3)
    return tree


def convert_source(
    path: Location | Path,
    destination: Path,
    options: Options,
    session: Session,
    *,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    sizes: Sizes = Sizes(),  # noqa: B008
    cluster: "Cluster | None" = None,
    approve: Approve | None = None,
    limits: Collection[Access] = (),
) -> dict[str, Any]:
    """Write a store, and return its summary. Its mode allows no more than the source's, nor than `limits`."""
    path = as_location(path)
    identity = identify_before_reading(path)
    check_destination(path, destination, overwrite)
    destination, all_limits = Path(os.path.realpath(destination)), {*limits, *access_to_source(path)}
    walk, zstd = Walk(path, options), options.compress == "zstd"
    with publishing_store(destination, overwrite, resume=resume, limits=all_limits) as folder:
        checkpoint = (
            None if cluster else Checkpoint(folder, identity, _resuming_facts(options, sizes), session.inputs)
        )
        if checkpoint and checkpoint.is_discarded:
            session.diagnostics.notes.append(
                f"{path}: started afresh, since this may not be the file that the earlier run read"
            )
        with (
            cluster.sink(folder, zstd, sizes)
            if cluster
            else StoreSink(folder, zstd, sizes, checkpoint) as sink,
            opened(path, _spilling(session, folder), options, identity) as (source, _),
        ):

            def report() -> None:
                if progress:
                    progress(min(session.bytes_read, identity.size), identity.size)

            sink.on_copy = report
            how, root = Building(sink, options.layout, options.fill, report, sink.checkpoints), source.root()
            if cluster:
                tree = cluster.tree(walk, source.format, root, how, session, identity)
            else:
                tree = walk.tree(root, lambda _, entry: built(entry, how))
            facts = source_facts(path, source.format, Provenance.of(path, identity, session.inputs)) | {
                "options": options.to_json(),
                "skipped": encode(walk.skipped),
            }
            padding = summary.padding_notes(tree)
            try:
                nodes = write_store(tree, sink, facts)
            except ObjectError as error:
                raise Error(f"{path}: {error.args[0]}") from error
        all_limits |= {access_to(each.path) for each in session.inputs if each.version}
        if approve:
            approve(folder)
    notes = walk.warnings + list(dict.fromkeys(session.diagnostics.notes)) + padding
    size = sum(file.size for file in sink.files.values())
    notes += [] if padding else summary.growth_notes(identity.size, size)
    if nodes > _MANY_NODES:
        notes.append(f"the store has {nodes:,} nodes, which makes it slow to open; --select takes a part")
    return {
        "format": source.format,
        "source_bytes": identity.size,
        "bytes_read": session.bytes_read,
        "bytes": size,
        "files": 1 if destination.is_file() else len(sink.files) + nodes,
        "variables": summary.variables(tree),
        "described": summary.described(tree),
        "skipped": walk.skipped,
        "warnings": notes,
    } | dict(session.diagnostics.counts)


@contextmanager
def publishing_store(
    destination: Path, replace: bool, *, resume: bool = False, limits: Collection[Access] = ()
) -> Iterator[Path]:
    """Yield a folder for a new store. The one that it replaces must hold no files of the user's by then."""
    with publishing(
        destination, replace=replace, resume=resume, is_resumable=has_checkpoint, limits=limits
    ) as folder:
        yield folder
        if replace and os.path.lexists(destination):
            require_no_foreign_files(destination)
    forget_record(destination)


def _resuming_facts(options: Options, sizes: Sizes) -> dict[str, Any]:
    return {
        "the options differ from those of the run that was cut off": [options.to_json(), sizes],
    }


def _spilling(session: Session, folder: Path) -> Session:
    """A source may spill as soon as it is opened."""
    session.scratch = session.scratch or folder
    return session


def check_destination(source: Location | None, destination: Path, overwrite: bool) -> None:
    real = Path(os.path.realpath(destination))
    recover(real)
    if source and (local := source.resolve().local) and local.is_relative_to(real):
        raise Error(f"{destination}: the source lies there, and is never replaced; name another destination")
    if os.path.lexists(real):
        if not is_store(real):
            raise Error(
                f"{destination}: it exists and is not a store of ours, so it is left alone; name another"
            )
        if not overwrite:
            raise Error(f"{destination}: it exists already; --overwrite replaces it")
        require_no_foreign_files(real)

"""Read a source, or values in memory, into a new store."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

from reshape_store.build.builders import Building
from reshape_store.columns import summary
from reshape_store.columns.records import Keyed, Record
from reshape_store.io.folders import access_to_source
from reshape_store.io.identity import Identity
from reshape_store.io.location import Location, as_location
from reshape_store.io.modes import Access, access_to
from reshape_store.pipeline.identity import identify_source_before_reading, is_store_source
from reshape_store.pipeline.omissions import inherited_omissions
from reshape_store.pipeline.opening import opened
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.recorded_links import recorded_links
from reshape_store.pipeline.sharing import with_identity
from reshape_store.pipeline.walk import Walk, built
from reshape_store.pipeline.writing import Approve, Contents, Written, write_new_store
from reshape_store.sources.base import Group
from reshape_store.sources.session import Session
from reshape_store.spelling import option
from reshape_store.store.checkpoint import Checkpoint
from reshape_store.store.geometry import Sizes
from reshape_store.store.manifest import METADATA, read_manifest
from reshape_store.store.parts import StoreSink
from reshape_store.store.provenance import Provenance, source_facts
from reshape_store.system.collector import rare_collections

# Is called with the bytes done and the bytes in all.
Progress = Callable[[int, int], None]

_MANY_NODES = 10_000


class Workers(Protocol):
    """Builds the variables of one conversion in other processes."""

    def sink(self, folder: Path, zstd: bool, sizes: Sizes) -> StoreSink: ...

    def tree(
        self, walk: Walk, format: str, root: Group, how: Building, session: Session, identity: Identity
    ) -> Record | Keyed: ...


@rare_collections()
def convert_source(
    source: Location | Path,
    destination: Path,
    options: Options,
    session: Session,
    *,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    sizes: Sizes = Sizes(),  # noqa: B008
    cluster: Workers | None = None,
    approve: Approve | None = None,
    limits: Collection[Access] = (),
    identity: Identity | None = None,
) -> dict[str, Any]:
    """Write a store, and return its summary. Its mode allows no more than the source's, nor than `limits`.

    A caller that has read the source already, as to copy it, passes the `identity` that it had before that.
    """
    path = as_location(source)
    before = identity or identify_source_before_reading(path)
    walk, zstd, format = Walk(path, options), options.compress == "zstd", ""
    all_limits = {*limits, *(access_to_source(path.local) if path.local else ())}
    inherited = inherited_omissions(read_manifest(path)) if is_store_source(path) else []
    if path.local and path.is_dir() and is_store_source(path):
        all_limits |= {access_to(path.local), access_to(path.local / METADATA)}

    def open_sink(folder: Path) -> StoreSink:
        if cluster:
            return cluster.sink(folder, zstd, sizes)
        checkpoint = Checkpoint(folder, before, _resuming_facts(options, sizes), session.inputs)
        if checkpoint.is_discarded:
            session.diagnostics.warn(
                f"{path}: started afresh, since this may not be the file that the earlier run read"
            )
        if checkpoint.is_resumed:
            session.diagnostics.record_link()  # The earlier run may have met one.
        return StoreSink(folder, zstd, sizes, checkpoint)

    def on_batch() -> None:
        if progress:
            progress(min(session.bytes_read, before.size), before.size)

    def read(sink: StoreSink) -> Contents:
        nonlocal format
        # A source may spill as soon as it is opened.
        session.scratch = session.scratch or sink.folder
        sink.on_copy = on_batch
        how = Building(sink, options.layout, options.fill, on_batch, sink.checkpoints)
        with opened(path, session, options, before, check_store=True) as (opened_source, _):
            format, root = opened_source.format, opened_source.root()
            if cluster:
                tree = cluster.tree(walk, format, root, how, session, before)
            else:
                tree = walk.tree(
                    root, lambda _, entry: built(entry, how), sink=sink, restarts=sink.checkpoints
                )
            tree = with_identity(tree, sink, session)
            links = recorded_links(root, options, session)
        all_limits.update(access_to(each.path) for each in session.inputs if each.version)
        provenance = source_facts(path, format, Provenance.of(path, before, session.inputs))
        return Contents(tree, options, provenance, inherited + walk.skipped, links)

    written = write_new_store(
        destination,
        read,
        open_sink=open_sink,
        source=path,
        overwrite=overwrite,
        resume=resume,
        limits=all_limits,
        approve=approve,
    )
    notes = [*walk.warnings, *session.diagnostics.notes, *_size_notes(written, before.size)]
    return {
        "format": format,
        "source_bytes": before.size,
        "bytes_read": session.bytes_read,
        **written.summary(destination),
        "described": summary.described(written.contents.tree),
        "skipped": written.contents.skipped,
        "warnings": notes,
        **session.diagnostics.counts,
    }


def save_values(
    variables: Mapping[str, Any], destination: Path, options: Options, overwrite: bool
) -> dict[str, Any]:
    """Write Python values as a store, and return its summary."""
    from reshape_store.sources.python.entries import root_of_values

    def open_sink(folder: Path) -> StoreSink:
        return StoreSink(folder, options.compress == "zstd", Sizes())

    def read(sink: StoreSink) -> Contents:
        session, how = Session(scratch=sink.folder), Building(sink, options.layout, options.fill)
        root = root_of_values(variables, session)
        walk = Walk(as_location(destination), options, can_skip=False)
        with session:
            tree = walk.tree(root, lambda _, entry: built(entry, how), sink=sink)
            return Contents(with_identity(tree, sink, session), options)

    return write_new_store(destination, read, open_sink=open_sink, overwrite=overwrite).summary(destination)


def _size_notes(written: Written, source_bytes: int) -> list[str]:
    """Warnings about a store that is much larger than its source, or slow to open."""
    notes = summary.padding_notes(written.contents.tree) or summary.growth_notes(
        source_bytes, written.data_bytes
    )
    if written.nodes > _MANY_NODES:
        notes.append(
            f"the store has {written.nodes:,} nodes, which makes it slow to open; "
            f"{option('select')} takes a part"
        )
    return notes


def _resuming_facts(options: Options, sizes: Sizes) -> dict[str, Any]:
    """What must be equal for a run to be resumed, under the message that is shown if it is not."""
    return {
        "the options differ from those of the interrupted run": [options.to_json(), sizes],
    }

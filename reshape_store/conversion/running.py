"""Read a source into memory, or into a new store."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reshape_store.columns import summary
from reshape_store.columns.builder import Building
from reshape_store.columns.records import Keyed, Record
from reshape_store.columns.sinks import MemorySink
from reshape_store.conversion.options import Options
from reshape_store.conversion.transposing import transposing
from reshape_store.conversion.walking import Walk, built
from reshape_store.errors import CHANGED, Error, Refused, too_large
from reshape_store.fs.identity import Identity, identify
from reshape_store.fs.inputs import first_changed
from reshape_store.fs.limits import memory_left
from reshape_store.fs.publish import publishing, recover
from reshape_store.sources.opening import open_source
from reshape_store.sources.reading import MOST_DEPTH, Reading
from reshape_store.sources.source import Source
from reshape_store.store.geometry import Sizes
from reshape_store.store.journal import STATE_VERSION, Journal, has_journal
from reshape_store.store.manifest import is_store, read_manifest, source_record
from reshape_store.store.parts import StoreSink
from reshape_store.store.values import encode
from reshape_store.store.writing import write_store

if TYPE_CHECKING:
    from reshape_store.conversion.distributed.spreading import Cluster

# Is called with the bytes done and the bytes in all.
Progress = Callable[[int, int], None]

# Python's own limit would be met before ours on nesting is.
_FRAMES_PER_LEVEL = 25
_MANY_NODES = 10_000


@contextmanager
def opened(path: Path, reading: Reading, options: Options) -> Iterator[tuple[Source, Identity]]:
    """A source that must stay as it is: what was read of a changing file may be a mix of two."""
    identity = identify(path)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES_PER_LEVEL * MOST_DEPTH))
    try:
        source = open_source(path, reading, options.stated)
        yield transposing(source, options.transpose, path, reading), identity
    finally:
        reading.close()
        if changed := path if identify(path) != identity else first_changed(reading.inputs):
            raise Error(f"{changed}: {CHANGED}")


def load_source(path: Path, options: Options, reading: Reading) -> Record | Keyed:
    # The result is in memory anyway, and larger batches keep the threads out of each other's way.
    reading.batch *= 2 if reading.memory >= 1 << 31 else 1
    room = memory_left() - 24 * reading.batch

    def check(used: int) -> None:
        if used > max(room, reading.batch):
            raise too_large(used, room, "convert it, and rs.open reads the store piece by piece")

    how, walk = Building(MemorySink(check), options.layout, options.fill), Walk(path, options)
    with opened(path, reading, options) as (source, _):
        tree = walk.tree(source.root(), lambda _, entry: built(entry, how))
    for warning in walk.warnings + reading.notes:
        warnings.warn(warning, stacklevel=3)
    return tree


def convert_source(
    path: Path,
    destination: Path,
    options: Options,
    reading: Reading,
    *,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    sizes: Sizes = Sizes(),  # noqa: B008
    cluster: "Cluster | None" = None,
) -> dict[str, Any]:
    """Write a store, and return its summary."""
    same = _resuming_facts(identify(path), options, sizes)
    check_destination(path, destination, overwrite)
    destination = Path(os.path.realpath(destination))
    walk, zstd = Walk(path, options), options.compress == "zstd"
    with (
        publishing(destination, replace=overwrite, resume=resume, is_resumable=has_journal) as folder,
        cluster.sink(folder, zstd, sizes)
        if cluster
        else StoreSink(folder, zstd, sizes, Journal(folder, same, reading.inputs)) as sink,
        opened(path, _spilling(reading, folder), options) as (source, identity),
    ):
        if progress:
            sink.on_batch = lambda: progress(min(reading.bytes_read, identity.size), identity.size)
        how, root = Building(sink, options.layout, options.fill), source.root()
        if cluster:
            tree = cluster.tree(walk, source.format, root, how, reading, identity)
        else:
            tree = walk.tree(root, lambda _, entry: built(entry, how))
        facts = {
            "source": source_record(path, source.format, identity),
            "options": options.to_json(),
            "skipped": encode(walk.skipped),
        } | ({"inputs": sorted(reading.inputs)} if reading.inputs else {})
        padding = summary.padding_notes(tree)
        try:
            nodes = write_store(tree, sink, facts)
        except Refused as error:
            raise Error(f"{path}: {error.args[0]}") from error
    notes = walk.warnings + list(dict.fromkeys(reading.notes)) + padding
    size = sum(file.size for file in sink.files.values())
    notes += [] if padding else summary.growth_notes(identity.size, size)
    if nodes > _MANY_NODES:
        notes.append(f"the store has {nodes:,} nodes, which makes it slow to open; --select takes a part")
    return {
        "format": source.format,
        "source_bytes": identity.size,
        "bytes_read": reading.bytes_read,
        "bytes": size,
        "files": 1 if destination.is_file() else len(sink.files) + nodes,
        "variables": summary.variables(tree),
        "described": summary.described(tree),
        "skipped": walk.skipped,
        "warnings": notes,
    } | dict(reading.counts)


def _resuming_facts(identity: Identity, options: Options, sizes: Sizes) -> dict[str, Any]:
    return {
        "the source has changed since the run that was cut off": identity,
        "the options differ from those of the run that was cut off": [options.to_json(), sizes],
        "the run that was cut off was of another release": STATE_VERSION,
    }


def is_fresh(store: Path, source: Path, options: Options) -> bool:
    """Whether converting would give the store that is there."""
    try:
        manifest = read_manifest(store)
    except Error:
        return False
    return (
        manifest.source_identity == identify(source)
        and manifest.inputs_are_unchanged
        and Options.from_json(manifest.root["options"]).to_json() == options.to_json()
    )


def _spilling(reading: Reading, folder: Path) -> Reading:
    """A source may spill as soon as it is opened."""
    reading.scratch = reading.scratch or folder
    return reading


def check_destination(source: Path | None, destination: Path, overwrite: bool) -> None:
    real = Path(os.path.realpath(destination))
    recover(real)
    if source and Path(os.path.realpath(source)).is_relative_to(real):
        raise Error(f"{destination}: the source lies there, and is never replaced; name another destination")
    if os.path.lexists(real):
        if not is_store(real):
            raise Error(
                f"{destination}: it exists and is not a store of ours, so it is left alone; name another"
            )
        if not overwrite:
            raise Error(f"{destination}: it exists already; --overwrite replaces it")

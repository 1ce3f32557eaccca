"""Read the selected variables of a source or a store into memory."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Building
from reshape_store.columns.arrays import LazyArray, Reader, read_only
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.packing import unpacked_tree
from reshape_store.columns.records import Keyed, Link, Record
from reshape_store.columns.references import Reference
from reshape_store.columns.resolving import resolved
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error, too_large
from reshape_store.io.location import Location, as_location
from reshape_store.pipeline.opening import opened, with_transposing
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import is_built
from reshape_store.pipeline.sharing import with_identity
from reshape_store.pipeline.walk import Walk, built
from reshape_store.sources.session import Session
from reshape_store.store.foreign import foreign_root
from reshape_store.store.locating import has_root
from reshape_store.store.manifest import Manifest, read_manifest
from reshape_store.system.collector import rare_collections
from reshape_store.system.limits import memory_left
from reshape_store.system.threads import parallel_for

_LARGE = 1 << 20


def load(path: Location, options: Options) -> Record | Keyed:
    if path.local and not path.exists():
        from reshape_store.io.publish import recover

        recover(path.local)
    manifest = _manifest_if_ours(path)
    return unpacked_tree(load_store(manifest, options) if manifest else load_source(path, options, Session()))


def _manifest_if_ours(path: Location) -> Manifest | None:
    try:
        return read_manifest(path) if has_root(path) else None
    except Error:
        # Asking this first would cost each of our own stores another read of its root.
        if foreign_root(path):
            return None
        raise


@rare_collections()
def load_source(source: Location | Path, options: Options, session: Session) -> Record | Keyed:
    session.budget = session.budget.for_loading()
    path = as_location(source)
    how = into_memory(options, session, "convert it, and rs.open reads the store piece by piece")
    walk = Walk(path, options, can_skip=False)
    with opened(path, session, options) as (opened_source, _):
        tree = walk.tree(opened_source.root(), lambda _, entry: built(entry, how), sink=how.sink)
        tree = with_identity(tree, how.sink, session)
    for warning in walk.warnings + session.diagnostics.notes:
        warnings.warn(warning, stacklevel=6)
    return resolved(tree)


def load_store(manifest: Manifest, options: Options) -> Record | Keyed:
    """Load a store in the layout that it has, so that each array takes only a few large reads."""
    from reshape_store.store.blocks import read_together
    from reshape_store.store.reader import open_store

    path, session, hint = manifest.folder, Session(), "rs.open reads it piece by piece"
    options.format_options.check("a store", path)
    if options.layout != "auto":
        raise Error("a store keeps the layout that it was written with", file=path, hint="convert it again")
    how = into_memory(Options.from_json(manifest.root["options"]), session, hint)
    if options.select or options.exclude or options.transpose:
        from reshape_store.sources.store import StoreSource

        with session:
            source = with_transposing(StoreSource(manifest, session, "load"), options, path, session)
            tree = Walk(path, options, can_skip=False).tree(
                source.root(), lambda _, entry: entry if is_built(entry) else built(entry, how), sink=how.sink
            )
            tree = with_identity(tree, how.sink, session)
    else:
        tree = open_store(manifest)
    if tree.nbytes > (free := memory_left()):
        raise Error(too_large(tree.nbytes, free, hint).cause, file=path, hint=hint)
    loaded: Record | Keyed = resolved(_in_memory(tree, read_together(descendants(tree))))
    return loaded


def into_memory(options: Options, session: Session, hint: str) -> Building:
    """Build in memory, and raise an error with this hint before the memory runs out."""
    free = memory_left() - session.budget.load_reserve

    def check(used: int) -> None:
        if used > max(free, session.budget.batch):
            raise too_large(used, free, hint)

    return Building(MemorySink(check), options.layout, options.fill)


def _in_memory(part: Any, members: Mapping[Reader, NDArray[Any]]) -> Any:
    """Read every lazy array in a node. `members` has the arrays of blocks, which are read already."""
    match part:
        case LazyArray() if part.reader in members:
            return members[part.reader].reshape(part.shape)
        case LazyArray():
            return read_only(np.asarray(part))
        case Dense():
            return part.evolve(block=_in_memory(part.block, members))
        case Link():
            return part
        case Reference():
            return part.evolve(codes=_in_memory(part.codes, members))
        case Node():
            names = (
                field.name
                for field in dataclasses.fields(part)
                if field.name not in ("attrs", "object_ids", "inner_ids")
            )
            return part.evolve(**{name: _in_memory(getattr(part, name), members) for name in names})
        case dict():
            # One array is often a single read, so large fields are read side by side.
            large = [
                name for name, each in part.items() if isinstance(each, Column) and each.nbytes >= _LARGE
            ]
            done: dict[Any, Any] = {}
            parallel_for(lambda name: done.update({name: _in_memory(part[name], members)}), large)
            return {
                name: done[name] if name in done else _in_memory(each, members) for name, each in part.items()
            }
        case tuple():
            return tuple(_in_memory(each, members) for each in part)
    return part

"""Decide how a source relates to a store that may have been made from it."""

import dataclasses
import enum
from collections.abc import Callable

from reshape_store.errors import Error
from reshape_store.io.identity import Identity, Match, identify, identify_before_reading
from reshape_store.io.location import Location
from reshape_store.store.manifest import Manifest
from reshape_store.store.provenance import Provenance, provenance_of, real_path, record_again


class Relation(enum.Enum):
    # The store holds the source as it is now.
    SAME = enum.auto()
    # The store was made from this path, which now holds something else.
    CHANGED = enum.auto()
    # The store was made from another file, or from values in memory.
    OTHER = enum.auto()


def relation_of(
    source: Location, manifest: Manifest, on_batch: Callable[[], None] = lambda: None
) -> Relation:
    """Where the source's identity does not decide, its values are compared with the store's.

    A source that proves the same is recorded as it is now, so that it is not compared again.
    """
    recorded = provenance_of(manifest)
    if recorded is None:
        return Relation.OTHER
    identity = identify(source, revalidate=True)

    def is_same_by_contents() -> Provenance | None:
        # What could not be read then may be readable now, and the store has nothing to compare it with.
        return None if manifest.root["skipped"] else _compared(source, manifest, on_batch)

    now = confirm(source, identity, recorded, is_same_by_contents)
    if now is None:
        return Relation.CHANGED if recorded.path == real_path(source) else Relation.OTHER
    if now != recorded:
        record_again(manifest, source, now)
    return Relation.SAME


def confirm(
    source: Location, identity: Identity, recorded: Provenance, compare: Callable[[], Provenance | None]
) -> Provenance | None:
    """A source's record as of now if it still holds the recorded data, and otherwise None.

    `compare` is called only where the contents must decide.
    """
    found, path = recorded.match(source, identity), real_path(source)
    # In tmpfs, a write through a memory map may never change a file's times.
    if found is Match.SAME and source.mount().kind != "memory":
        return recorded._replace(path=path)
    # A copy in another place has a modification time of its own, and its linked files have moved too.
    is_changed = found is Match.CHANGED and (path == recorded.path or identity.size != recorded.identity.size)
    return None if is_changed else compare()


def _compared(path: Location, manifest: Manifest, on_batch: Callable[[], None]) -> Provenance | None:
    """The source's record if its values are those of the store."""
    # These load NumPy, which staging a fresh store must not wait for.
    from reshape_store.pipeline.compare import Comparison, compare_structure
    from reshape_store.pipeline.convert import opened
    from reshape_store.pipeline.options import Options
    from reshape_store.pipeline.selection import OptionalPattern
    from reshape_store.pipeline.walk import Walk
    from reshape_store.sources.session import Session
    from reshape_store.store.reader import open_store

    had = Options.from_json(manifest.root["options"])
    options = dataclasses.replace(
        had, exclude=tuple(map(OptionalPattern, had.exclude)), skip_unreadable=False
    )
    session = Session()
    try:
        store = open_store(manifest)
        with opened(path, session, options, identify_before_reading(path)) as (source, identity):
            tree = Walk(path, options).tree(source.root(), Comparison(store, on_batch).visit)
        compare_structure(tree, store)
    except Error:
        # If the source is at fault, converting it will say why.
        return None
    return Provenance.of(path, identity, session.inputs)

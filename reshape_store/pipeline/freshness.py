"""Decide how a source relates to a store that may have been made from it."""

import enum
import logging
from collections.abc import Callable
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.io.identity import Identity, Match
from reshape_store.io.location import LocalPath, Location
from reshape_store.pipeline.identity import identify_source, identify_source_before_reading
from reshape_store.store.manifest import Manifest
from reshape_store.store.provenance import Provenance, provenance_of, real_path, record_again

_log = logging.getLogger(__name__)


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
    """Tell whether a store holds a source. If sizes and times do not decide, the values are compared.

    A source that proves the same is recorded as it is now, so that it is not compared again.
    """
    recorded = provenance_of(manifest)
    if recorded is None:
        return Relation.OTHER
    identity = identify_source(source, revalidate=True)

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
    # A copy at another path has a modification time of its own, and its linked files have moved too.
    is_changed = found is Match.CHANGED and (path == recorded.path or identity.size != recorded.identity.size)
    return None if is_changed else compare()


def _compared(path: Location, manifest: Manifest, on_batch: Callable[[], None]) -> Provenance | None:
    """The source's record if its values are those of the store."""
    # It loads NumPy, which staging a fresh store must not wait for.
    from reshape_store.pipeline.compare import compare_with_source

    _log.info("%s: comparing its values with %s, since its times do not decide", path, manifest.folder)
    try:
        return compare_with_source(
            manifest, path, lambda _: on_batch(), identify_source_before_reading(path)
        )[1]
    except Error:
        # If the source is at fault, converting it will say why.
        return None


def has_source_changed(manifest: Manifest) -> bool | None:
    """Whether a store's source has changed, or None if it is gone or only reading it could tell.

    A source at a URL gives None too, since a store must not make us contact a server.
    """
    recorded = provenance_of(manifest)
    if recorded is None or not recorded.path.startswith("/") or "\0" in recorded.path:
        return None
    source = LocalPath(Path(recorded.path))
    try:
        found = recorded.match(source, identify_source(source, revalidate=True))
    except (Error, OSError):
        return None
    return None if found is Match.UNDECIDED else found is Match.CHANGED

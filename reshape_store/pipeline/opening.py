"""Open a file, a folder or a store as a source, for one pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from reshape_store.errors import CHANGED, Error
from reshape_store.io.identity import Identity
from reshape_store.io.inputs import first_changed
from reshape_store.io.location import Location
from reshape_store.pipeline.identity import identify_source, is_store_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.base import Source
from reshape_store.sources.session import Session
from reshape_store.spelling import option
from reshape_store.store.foreign import foreign_root
from reshape_store.store.manifest import read_manifest

if TYPE_CHECKING:
    from reshape_store.sources.store import StoreSource


@contextmanager
def opened(
    path: Location,
    session: Session,
    options: Options,
    identity: Identity | None = None,
    *,
    check_store: bool = False,
) -> Iterator[tuple[Source, Identity]]:
    """Yield a source and its identity. Raises on leaving if it has changed, since the data may be a mix.

    With `check_store`, it also raises if the source is a store and a file that was read is damaged.
    """
    identity = identity or identify_source(path)
    try:
        store = _open_store(path, session, options) if is_store_source(path) else None
        source = store or _open_other(path, session, options)
        yield with_transposing(source, options, path, session), identity
        if check_store and store:
            store.check_streamed_files()
    finally:
        session.close()
        is_same = identify_source(path).without_inode() == identity.without_inode()
        if changed := first_changed(session.inputs) if is_same else path:
            raise Error(CHANGED, file=changed)


def with_transposing(source: Source, options: Options, file: Location, session: Session) -> Source:
    """The source with the matrices transposed that the options name, if any."""
    if not options.transpose:
        return source
    from reshape_store.pipeline.transpose import transposing

    return transposing(source, options.transpose, file, session)


def _open_store(path: Location, session: Session, options: Options) -> "StoreSource":
    from reshape_store.sources.store import StoreSource

    options.format_options.check("a store", path)
    return StoreSource(read_manifest(path), session)


def _open_other(path: Location, session: Session, options: Options) -> Source:
    if root := foreign_root(path):
        from reshape_store.sources.zarr.source import ZarrSource

        options.format_options.check(ZarrSource.format, path)
        if options.format_options.format:
            raise Error("it is a Zarr store", file=path, hint=f"leave out {option('format')}")
        return ZarrSource(path, root, session)
    from reshape_store.sources.detect import open_source  # Reading a store needs no decoder.

    return open_source(path, session, options.format_options)

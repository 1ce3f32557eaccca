"""Write one version of a store after another, under one lock. docs/store-format.md describes the steps."""

import os
from pathlib import Path

from reshape_store.build.continuing import Continuing
from reshape_store.columns.records import Keyed, Record
from reshape_store.errors import Error, os_errors
from reshape_store.io.location import is_zip_name
from reshape_store.io.locks import DestinationLock
from reshape_store.io.modes import Access
from reshape_store.io.publish import move_into_place, put_back_old, stamp
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.sharing import with_identity
from reshape_store.pipeline.writing import Contents, Written, check_destination, fill_folder
from reshape_store.sources.session import Session
from reshape_store.store.contents import require_no_foreign_files
from reshape_store.store.geometry import Sizes
from reshape_store.store.growing import GrowingSink
from reshape_store.store.manifest import Json, Manifest, read_manifest
from reshape_store.store.provenance import forget_record
from reshape_store.store.reader import open_store
from reshape_store.store.values import decode


def last_version(store: Path) -> Manifest | None:
    """The root of a store that is to grow, or None if there is none yet."""
    real = Path(os.path.realpath(store))
    check_destination(None, store, overwrite=True)
    if is_zip_name(real) or real.is_file():
        raise Error(
            "a zip cannot be appended to",
            file=store,
            hint="convert it to a folder named .zarr, append to that, and convert it back at the end",
        )
    if not real.exists():
        return None
    if not real.stat().st_mode & 0o222:
        raise Error("it is read-only, as a staged copy is", file=store, hint="append to the original")
    return read_manifest(real)


class NextVersion:
    """The version of a store that is being written. `close` discards it, unless it was committed.

    Build columns with `how`, which can continue those of `stored`. Nodes of `stored` that are committed as
    they are keep their data files.
    """

    def __init__(
        self,
        store: Path,
        lock: DestinationLock,
        base: Manifest | None,
        options: Options,
    ) -> None:
        """With no `base`, this version starts empty, and replaces any store that is there."""
        self._store, self._real, self._lock = store, Path(os.path.realpath(store)), lock
        self._options = options
        self._skipped = decode(base.root["skipped"]) if base else []
        # As in `Contents`. Add those of a source whose rows are appended.
        self.links: set[str] = set(base.root.get("links", ()) if base else ())
        self.stored: Record | Keyed = open_store(base) if base else Record({})
        # The store's mode will allow no more than these do.
        self.limits: set[Access] = set()
        with os_errors(store, "write it"):
            self._replaces = stamp(self._real)
            lock.confirm()
            lock.clear()
            folder = lock.new_path()
            folder.mkdir()
            self.sink = GrowingSink(folder, options.compress == "zstd", Sizes(), base)
        self.how = Continuing(self.sink, options.layout, options.fill)

    def commit(self, tree: Record | Keyed, facts: Json) -> Written:
        """Publish a finished tree. `facts` are added to the root, which names no source."""

        def read(_: object) -> Contents:
            with Session(scratch=self.sink.folder) as session:
                whole = with_identity(tree.evolve(identity=None), self.sink, session)
            return Contents(whole, self._options, {"source": None} | facts, self._skipped, self.links)

        with os_errors(self._store, "write it"):
            written = fill_folder(self.sink, read, self._store)
            if os.path.lexists(self._real):
                require_no_foreign_files(self._real)
            move_into_place(self.sink.folder, self._real, self._lock, self._replaces, self.limits)
            put_back_old(self._lock, self._real)
            self._lock.clear()
        forget_record(self._real)
        return written

    def close(self) -> None:
        self.sink.__exit__()

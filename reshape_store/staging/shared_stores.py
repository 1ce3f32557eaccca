"""Stores on shared disks that spare a conversion: beside a source, or under RESHAPE_STORE_CACHE."""

import contextlib
import glob
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from reshape_store.api.arguments import store_beside
from reshape_store.errors import Error, os_errors
from reshape_store.io.inputs import Input
from reshape_store.io.location import Location
from reshape_store.io.locks import LockedError
from reshape_store.io.modes import PRIVATE, Access, access_to, excess, restrict
from reshape_store.io.publish import publishing
from reshape_store.pipeline.freshness import Relation, relation_of
from reshape_store.staging.leases import UNSEEN_SECONDS
from reshape_store.staging.requests import cache_folder
from reshape_store.staging.snapshot import Snapshot, digest
from reshape_store.store.contents import foreign_files, require_no_foreign_files
from reshape_store.store.manifest import METADATA, Manifest, is_store, read_manifest
from reshape_store.store.provenance import forget_record

# Marks a store in the cache that a job was told to read in place.
_LENT = ".lent"
_HARMLESS = ("select", "compress", "skip_unreadable")


def selection_of(manifest: Manifest) -> set[str]:
    if not (select := manifest.root["options"].get("select")):
        return set()
    from reshape_store.store.values import decode  # It loads NumPy.

    return set(decode(select))


class SharedStores:
    """Those that hold a selection, or all, of a source as it now is."""

    def __init__(self, source: Location, snapshot: Snapshot, select: tuple[str, ...]) -> None:
        self._source = source
        self._real = source.resolve()
        self._snapshot = snapshot
        self._select = select
        self.cached = self._in_cache(select)
        self._whole = self._in_cache(())
        self._seen = self.cached and _written(self.cached)

    def _in_cache(self, select: tuple[str, ...]) -> Path | None:
        if not (cache := cache_folder()):
            return None
        start, version = _name_of(self._real, select), self._snapshot.version
        # The version does not cover linked files. A store made before one changed is not replaced, since
        # a job may be reading it, and it may hold what the new one lacks.
        while (manifest := _manifest(folder := cache / f"{start}.{version}.zarr")) and (
            not manifest.inputs_are_unchanged
        ):
            version = digest(version)
        return folder

    def fresh(self) -> Iterator[Manifest]:
        """The closest fit first."""
        cached = list(dict.fromkeys(filter(None, (self.cached, self._whole))))
        for folder in cached:
            # The version in its name is the source's identity.
            if (manifest := _manifest(folder)) and manifest.inputs_are_unchanged:
                yield manifest
        if not self._source.local:
            return
        places = [store_beside(self._source), store_beside(self._real)]
        if cache := cache_folder():
            places.append(cache / places[0].name)
        # A chmod gives a source another version, but leaves an earlier version's store right.
        earlier = [each for folder in cached for each in _versions_of(folder) if each != folder]
        for folder in dict.fromkeys([*places, *earlier]):
            manifest = _manifest(folder) if folder.resolve() != self._real.local else None
            if manifest and self._holds_enough(manifest) and self._is_current(manifest):
                yield manifest

    def _is_current(self, manifest: Manifest) -> bool:
        # A staged copy is judged by the inputs in its root, which it takes over from this store.
        return manifest.inputs_are_unchanged and relation_of(self._source, manifest) is Relation.SAME

    def _holds_enough(self, manifest: Manifest) -> bool:
        options = manifest.root["options"]
        # Any option that is not known to be harmless changes what a store holds.
        changes = {name: value for name, value in options.items() if value and name not in _HARMLESS}
        if changes != {"layout": "auto"} or manifest.root["skipped"]:
            return False
        return not options.get("select") or (
            bool(self._select) and set(self._select) <= selection_of(manifest)
        )

    @contextlib.contextmanager
    def caching(self) -> Iterator[Path]:
        """Yield an empty folder, which becomes this selection's store in the cache. It may raise Busy."""
        assert self.cached
        with os_errors(self.cached.parent, "write there"):
            self.cached.parent.mkdir(parents=True, exist_ok=True)
        limits = _limits(self._source, self._snapshot)
        with publishing(self.cached, replace=True, limits=limits) as folder:
            if _written(self.cached) != self._seen:
                raise LockedError(
                    f"{self.cached}: another run was quicker, and a job may be reading its store"
                )
            yield folder
            limits |= _limits_of_inputs(read_manifest(folder))
            if os.path.lexists(self.cached):
                require_no_foreign_files(self.cached)
        self._remove_outdated(self.cached)

    def lend(self, folder: Path) -> Path:
        if any(folder in _versions_of(each) for each in (self.cached, self._whole) if each):
            with contextlib.suppress(OSError):
                folder.with_suffix(_LENT).touch()
        return folder

    def _remove_outdated(self, current: Path) -> None:
        for folder in _versions_of(current):
            with contextlib.suppress(OSError, Error):
                if folder != current and not _is_lent(folder) and _is_superseded(folder, current):
                    shutil.rmtree(folder)
                    forget_record(folder)
                    folder.with_suffix(_LENT).unlink(missing_ok=True)


def restrict_cached(source: Location, snapshot: Snapshot) -> None:
    """Close a source's cached stores, of any version and selection, to those who may not read it now."""
    if not (cache := cache_folder()) or not source.local:
        return
    limits, real = _limits(source, snapshot), source.resolve()
    for folder in cache.glob(f"{glob.escape(_stem(real))}.*.*.zarr"):
        with contextlib.suppress(OSError, Error):  # It may be another user's.
            if not excess(folder, [PRIVATE]):
                continue
            manifest = read_manifest(folder)
            selections = ((), tuple(sorted(selection_of(manifest))))
            if folder.name.rsplit(".", 2)[0] in (_name_of(real, each) for each in selections):
                restrict(folder, limits | _limits_of_inputs(manifest))


def _limits(source: Location, snapshot: Snapshot) -> set[Access]:
    """A shared cache must not show others a file that is private, or lies in a private folder."""
    if not (real := source.resolve().local):
        return {PRIVATE}
    inside = (real / name for name in (*snapshot.folders, *snapshot.files))
    return {*map(Access.through, real.parents), *map(access_to, inside)}


def _limits_of_inputs(manifest: Manifest) -> set[Access]:
    linked = [
        path.resolve() for each in manifest.root.get("inputs", ()) if (path := Input(*each).path).exists()
    ]
    return {*map(access_to, linked), *(Access.through(folder) for path in linked for folder in path.parents)}


def _stem(real: Location) -> str:
    return real.stem[:40]


def _name_of(real: Location, select: tuple[str, ...]) -> str:
    """A cached store's name, up to its version."""
    return f"{_stem(real)}.{digest(str(real), select)}"


def _versions_of(cached: Path) -> list[Path]:
    """The cache's stores of the same path and selection."""
    return sorted(cached.parent.glob(f"{glob.escape(cached.name.rsplit('.', 2)[0])}.*.zarr"))


def _is_superseded(old: Path, new: Path) -> bool:
    """Whether nothing is lost with an older store, which may be the only copy of what its source held."""
    from reshape_store.pipeline.losses import first_lost

    return is_store(old) and not foreign_files(old) and first_lost(old, new) is None


def _is_lent(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return time.time() - folder.with_suffix(_LENT).stat().st_mtime < UNSEEN_SECONDS
    return False


def _written(store: Path) -> int:
    """When, or 0 if it is not there."""
    with contextlib.suppress(OSError):
        return (store / METADATA).stat().st_ctime_ns
    return 0


def _manifest(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except (Error, OSError):
        return None

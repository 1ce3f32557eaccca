"""Find and keep stores on shared disks, which spare a conversion: beside a source, or in the store cache.

The store cache is the folder RESHAPE_STORE_CACHE. A store in it is named STEM.KEY.VERSION.zarr, where KEY is
a digest of the source's path and the selection, and VERSION is the version of the source's snapshot.
"""

import contextlib
import glob
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from reshape_store.errors import Error, os_errors
from reshape_store.io.inputs import Input
from reshape_store.io.location import Location
from reshape_store.io.locks import LockedError
from reshape_store.io.modes import PRIVATE, Access, access_to, excess, restrict
from reshape_store.io.publish import publishing
from reshape_store.io.suffixes import store_path
from reshape_store.pipeline.freshness import Relation, relation_of
from reshape_store.staging.leases import MAX_LEASE_SECONDS
from reshape_store.staging.scratch import store_cache_folder
from reshape_store.staging.snapshot import Snapshot, digest
from reshape_store.store.contents import foreign_files, require_no_foreign_files
from reshape_store.store.manifest import METADATA, Manifest, is_store, read_manifest
from reshape_store.store.provenance import forget_record

# The suffix of a file beside a cached store, which marks that a job was told to read the store in place.
_IN_USE_SUFFIX = ".lent"
# The options that leave the values of a store's variables as the source has them.
_VALUE_PRESERVING_OPTIONS = ("select", "compress", "skip_unreadable")


def selection_of(manifest: Manifest) -> set[str]:
    """The patterns that a store was selected with. The set is empty if it holds every variable."""
    if not (select := manifest.root["options"].get("select")):
        return set()
    from reshape_store.store.values import decode  # It loads NumPy.

    return set(decode(select))


class SharedStores:
    """The shared stores that hold a selection, or all, of the current version of a source."""

    def __init__(self, source: Location, snapshot: Snapshot, select: tuple[str, ...]) -> None:
        self._source = source
        self._real = source.resolve()
        self._snapshot = snapshot
        self._select = select
        # Where the store cache has, or would have, this selection. None if there is no store cache.
        self.cached = self._in_cache(select)
        self._cached_whole = self._in_cache(())
        self._cached_written_ns = self.cached and _written_ns(self.cached)

    def _in_cache(self, select: tuple[str, ...]) -> Path | None:
        if not (cache := store_cache_folder()):
            return None
        start, version = _name_of(self._real, select), self._snapshot.version
        # The version does not cover linked files. A store made before one changed is not replaced, since
        # a job may be reading it, and it may hold what the new one lacks. Nor is one that was appended to.
        while (manifest := _manifest_or_none(folder := cache / f"{start}.{version}.zarr")) and (
            not _is_conversion_of_inputs(manifest)
        ):
            version = digest(version)
        return folder

    def fresh(self) -> Iterator[Manifest]:
        """Yield the stores that are fresh and hold the selection, the closest fit first."""
        cached = list(dict.fromkeys(filter(None, (self.cached, self._cached_whole))))
        for folder in cached:
            # The version in its name is the source's identity.
            if (manifest := _manifest_or_none(folder)) and _is_conversion_of_inputs(manifest):
                yield manifest
        if not (path := self._source.local):
            return
        real = path.resolve()
        folders = [store_path(each) for each in (path, real) if each.name not in ("", "..")]
        if folders and (cache := store_cache_folder()):
            folders.append(cache / folders[0].name)
        # A chmod gives a source another version, but leaves an earlier version's store right.
        earlier = [each for folder in cached for each in _versions_of(folder) if each != folder]
        for folder in dict.fromkeys([*folders, *earlier]):
            manifest = _manifest_or_none(folder) if folder.resolve() != real else None
            if manifest and self._holds_enough(manifest) and self._is_current(manifest):
                yield manifest

    def _is_current(self, manifest: Manifest) -> bool:
        # A staged copy is judged by the inputs in its root, which it takes over from this store.
        return manifest.inputs_are_unchanged and relation_of(self._source, manifest) is Relation.SAME

    def _holds_enough(self, manifest: Manifest) -> bool:
        options = manifest.root["options"]
        changes = {
            name: value for name, value in options.items() if value and name not in _VALUE_PRESERVING_OPTIONS
        }
        if changes != {"layout": "auto"} or manifest.root["skipped"]:
            return False
        return not options.get("select") or (
            bool(self._select) and set(self._select) <= selection_of(manifest)
        )

    @contextlib.contextmanager
    def caching(self) -> Iterator[Path]:
        """Yield an empty folder, which becomes this selection's store in the cache.

        Raises LockedError if another process is writing that store, or has written it meanwhile.
        """
        assert self.cached
        with os_errors(self.cached.parent, "write there"):
            self.cached.parent.mkdir(parents=True, exist_ok=True)
        limits = _limits(self._source, self._snapshot)
        with publishing(self.cached, replace=True, limits=limits) as folder:
            if _written_ns(self.cached) != self._cached_written_ns:
                raise LockedError(
                    "another run has just written it, and a job may be reading it", file=self.cached
                )
            yield folder
            limits |= _limits_of_inputs(read_manifest(folder))
            if os.path.lexists(self.cached):
                require_no_foreign_files(self.cached)
        self._remove_outdated(self.cached)

    def mark_in_use(self, folder: Path) -> Path:
        """Return `folder`. If it is in the store cache, it is kept for a week even if it becomes outdated."""
        if any(folder in _versions_of(each) for each in (self.cached, self._cached_whole) if each):
            with contextlib.suppress(OSError):
                folder.with_suffix(_IN_USE_SUFFIX).touch()
        return folder

    def _remove_outdated(self, current: Path) -> None:
        for folder in _versions_of(current):
            with contextlib.suppress(OSError, Error):
                if folder != current and not _is_in_use(folder) and _is_superseded(folder, current):
                    shutil.rmtree(folder)
                    forget_record(folder)
                    folder.with_suffix(_IN_USE_SUFFIX).unlink(missing_ok=True)


def restrict_cached(source: Location, snapshot: Snapshot) -> None:
    """Make all the cached stores of a source unreadable to those who cannot read the source now."""
    if not (cache := store_cache_folder()) or not source.local:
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
    """The access that a source and the folders above it allow. A cached store must allow no more."""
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


def _is_conversion_of_inputs(manifest: Manifest) -> bool:
    """Whether a store holds just a source, whose linked files have not changed since."""
    return manifest.root["source"] is not None and manifest.inputs_are_unchanged


def _is_superseded(old: Path, new: Path) -> bool:
    """Whether nothing is lost with an older store, which may be the only copy of what its source held."""
    from reshape_store.pipeline.losses import first_lost

    is_conversion = is_store(old) and read_manifest(old).root["source"] is not None
    return is_conversion and not foreign_files(old) and first_lost(old, new) is None


def _is_in_use(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return time.time() - folder.with_suffix(_IN_USE_SUFFIX).stat().st_mtime < MAX_LEASE_SECONDS
    return False


def _written_ns(store: Path) -> int:
    """The time at which a store was written, or 0 if it does not exist."""
    with contextlib.suppress(OSError):
        return (store / METADATA).stat().st_ctime_ns
    return 0


def _manifest_or_none(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except (Error, OSError):
        return None

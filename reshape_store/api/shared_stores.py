"""Stores on shared disks that spare a conversion: beside a source, or under RESHAPE_STORE_CACHE."""

import contextlib
import glob
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from reshape_store.api.arguments import store_beside
from reshape_store.api.orders import cache_folder
from reshape_store.errors import Error, os_errors
from reshape_store.fs.claims import Busy
from reshape_store.fs.identity import identify
from reshape_store.fs.places import Place
from reshape_store.fs.publish import publishing
from reshape_store.staging.leases import UNSEEN_SECONDS
from reshape_store.staging.snapshot import Snapshot, digest
from reshape_store.store.manifest import METADATA, Manifest, has_current_inputs, is_store, read_manifest

# Marks a store in the cache that a job was told to read in place.
_LENT = ".lent"
_HARMLESS = ("select", "compress", "skip_unreadable")


def selection_of(manifest: Manifest) -> set[str]:
    from reshape_store.store.values import decode

    return set(decode(manifest.root["options"].get("select", [])))


class SharedStores:
    """Those that hold a selection, or all, of a source as it now is."""

    def __init__(self, source: Path, snapshot: Snapshot, select: tuple[str, ...]) -> None:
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
        start, version = f"{self._real.stem[:40]}.{digest(str(self._real), select)}", self._snapshot.version
        # The version does not cover linked files, and a store that a job reads must not be replaced.
        while _is_lent(folder := cache / f"{start}.{version}.zarr") and not has_current_inputs(folder):
            version = digest(version)
        return folder

    def fresh(self) -> Iterator[Manifest]:
        """The closest fit first."""
        for folder in dict.fromkeys(filter(None, (self.cached, self._whole))):
            if (manifest := _manifest(folder)) and manifest.inputs_are_unchanged:
                yield manifest
        if isinstance(self._source, Place):
            return
        places = [store_beside(self._source), store_beside(self._real)]
        if cache := cache_folder():
            places.append(cache / places[0].name)
        for folder in dict.fromkeys(places):
            manifest = _manifest(folder) if folder.resolve() != self._real else None
            if manifest and self._is_current(manifest) and self._holds_enough(manifest):
                yield manifest

    def _is_current(self, manifest: Manifest) -> bool:
        if manifest.source_identity != identify(self._source) or not manifest.inputs_are_unchanged:
            return False
        recorded = Path(manifest.root["source"]["path"])
        if manifest.folder.parent == cache_folder() and Path(os.path.realpath(recorded)) != self._real:
            return False
        # A file can be replaced by one of the same size and time, as `cp -p` and `tar` may do.
        with os_errors(self._source, "open it"):
            changed = max(self._snapshot.changed_ns, self._source.lstat().st_ctime_ns)
        return recorded.name in (self._source.name, self._real.name) and changed <= _written(manifest.folder)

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
        with publishing(self.cached, replace=True) as folder:
            if _written(self.cached) != self._seen:
                raise Busy(f"{self.cached}: another run was quicker, and a job may be reading its store")
            folder.chmod(folder.stat().st_mode & self._permitted(folder.stat().st_gid))
            yield folder
        self._remove_outdated(self.cached)

    def _permitted(self, group: int) -> int:
        """A shared cache must not show others a file that is private, or lies in a private folder."""
        if isinstance(self._source, Place):
            return 0o7700
        mode = 0o7777
        inside = (self._real / name for name in (*self._snapshot.folders, *self._snapshot.files))
        for path in (*self._real.parents, *inside):
            status = path.stat()
            needed = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
            for_all = bool(status.st_mode & needed)
            for_group = bool(status.st_mode & needed << 3) if status.st_gid == group else for_all
            mode &= 0o7700 | 0o070 * for_group | 0o007 * for_all
        return mode

    def lend(self, folder: Path) -> Path:
        if folder in (self.cached, self._whole):
            with contextlib.suppress(OSError):
                folder.with_suffix(_LENT).touch()
        return folder

    def _remove_outdated(self, current: Path) -> None:
        for folder in current.parent.glob(f"{glob.escape(current.name.rsplit('.', 2)[0])}.*.zarr"):
            with contextlib.suppress(OSError):
                if folder != current and not _is_lent(folder) and is_store(folder):
                    shutil.rmtree(folder)
                    folder.with_suffix(_LENT).unlink(missing_ok=True)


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

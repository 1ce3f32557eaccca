"""How each kind of copy is made: plain, checked, selected or converted. Only the last two load NumPy."""

import contextlib
import os
import time
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.io.location import LocalPath, Location
from reshape_store.io.locks import LockedError
from reshape_store.io.modes import PRIVATE, Access, access_to, close_to
from reshape_store.io.removing import remove
from reshape_store.staging.copies import Made, Space, write_fault
from reshape_store.staging.copying import Progress, Transfer, copy_files
from reshape_store.staging.linked_files import LinkedFiles
from reshape_store.staging.requests import StageRequest, is_compressed, manifest_of, snapshot_of
from reshape_store.staging.scratch import StagingUnavailableError
from reshape_store.staging.scratch_cache import NO_LINKS, on_disk, usage
from reshape_store.staging.shared_stores import SharedStores, selection_of
from reshape_store.staging.snapshot import Snapshot, take_snapshot
from reshape_store.store.checking import find_damage
from reshape_store.store.manifest import Manifest, is_store, read_manifest

# A larger source is sampled first, so that a store that cannot fit is not begun.
_WORTH_PLANNING = 1 << 30
_POLL_SECONDS = 2


class Maker:
    def __init__(self, order: StageRequest) -> None:
        self._source = order.source
        self._snapshot = order.snapshot
        self._store = order.store
        self._listener = order.listener
        self._convert = order.recipe.convert
        self._select = order.recipe.select
        self._with_links = order.recipe.with_links

    def shared_store(self) -> Path | None:
        """An uncompressed store on a shared disk, converting into the cache if there is none."""
        while True:
            shared = SharedStores(self._source, self._snapshot, self._select)
            for manifest in shared.fresh():
                if not is_compressed(manifest):
                    return shared.lend(Path(str(manifest.folder.absolute())))
            if not shared.cached:
                return None
            try:
                with shared.caching() as folder:
                    made = folder / ".z-store"  # No node of a store has such a name.
                    self._make_store(made, Space(), shared)
                    self._require_unchanged()
                    for each in list(made.iterdir()):
                        each.rename(folder / each.name)
                    made.rmdir()
                return shared.lend(shared.cached)
            except LockedError:
                time.sleep(_POLL_SECONDS)

    def make(self, target: Path, space: Space) -> Made:
        shared, is_converted = SharedStores(self._source, self._snapshot, self._select), False
        try:
            if self._convert:
                is_converted = self._make_store(target, space, shared)
                made = self._finish_store(target)
            elif self._store and (self._select or (not self._source.local and self._snapshot.folders)):
                self._rewrite(self._store, target, space, self._select)
                made = self._finish_store(target)
            else:
                made = self._copy_source(target, space)
        except Error:
            # A change explains any other fault.
            self._require_unchanged()
            raise
        self._require_unchanged()
        if is_converted and shared.cached:
            try:
                with contextlib.suppress(LockedError), shared.caching() as folder:
                    _copy(LocalPath(target), take_snapshot(target), folder, Space(), self._listener.progress)
            except Error as error:
                self._listener.warn(f"the store is not kept in RESHAPE_STORE_CACHE: {error.args[0]}")
        return made

    def _copy_source(self, target: Path, space: Space) -> Made:
        progress = self._listener.progress
        checksums = _copy(self._source, self._snapshot, target, space, progress)
        if not self._with_links or (self._snapshot.folders and is_store(target)):
            return Made(checksums, NO_LINKS)
        total = _room_for(self._snapshot)

        def copy_linked(original: Path, copy: Path) -> None:
            nonlocal total
            snapshot = take_snapshot(original)
            space.claim(total := total + _room_for(snapshot))
            copy.parent.mkdir(parents=True, exist_ok=True)
            checksums.update(_copy(LocalPath(original), snapshot, copy, Space(), progress))

        links = LinkedFiles(self._source, target, copy_linked).bring(self._snapshot.files)
        return Made(checksums, links)

    def _finish_store(self, target: Path) -> Made:
        """Close a new store to those who may not read all of its source."""
        names = (*self._snapshot.folders, *self._snapshot.files)
        close_to(target, {_access(self._source, name) for name in names})
        checksums = {target / name: crc32c for name, (_, crc32c) in read_manifest(target).files.items()}
        return Made(checksums, NO_LINKS)

    def _make_store(self, target: Path, space: Space, shared: SharedStores) -> bool:
        """Returns whether that took a conversion."""
        if self._store:
            self._rewrite(self._store, target, space, self._select)
            return False
        for manifest in shared.fresh():
            try:
                if self._derive(manifest, target, space):
                    return False
            except Error as error:
                if isinstance(error, StagingUnavailableError) or write_fault(error):
                    raise
                self._listener.warn(f"{manifest.folder} is not used: {error.args[0]}")
                remove(target)
        self._convert_source(target, space)
        return True

    def _derive(self, manifest: Manifest, target: Path, space: Space) -> bool:
        """Make the copy from a store that holds at least as much, if that can be done."""
        has_more = bool(self._select) and set(self._select) != selection_of(manifest)
        if has_more:
            from reshape_store.pipeline.rewriting import can_select

            if not can_select(manifest, self._select):
                return False
        if has_more or is_compressed(manifest):
            self._rewrite(manifest, target, space, self._select if has_more else ())
        else:
            _copy(manifest.folder, take_snapshot(manifest.folder), target, space, self._listener.progress)
        if read_manifest(manifest.folder).root["checksum"] != manifest.root["checksum"]:
            raise Error("it was replaced meanwhile")
        return True

    def _rewrite(self, manifest: Manifest, target: Path, space: Space, select: tuple[str, ...]) -> None:
        from reshape_store.pipeline.rewriting import rewrite_store

        progress = self._listener.progress
        target.mkdir()
        if not (self._convert and is_compressed(manifest)):
            rewrite_store(manifest, target, select, decompress=False, claim=space.claim, progress=progress)
            return
        # A chunk's own checksum would pass another store's shard, so the files are copied and checked first.
        (checked := target.with_name("compressed")).mkdir()

        def claim(total: int) -> None:
            space.claim(total + usage(checked))

        try:
            rewrite_store(manifest, checked, select, decompress=False, claim=claim, progress=progress)
            rewrite_store(read_manifest(checked), target, (), decompress=True, claim=claim, progress=None)
        finally:
            remove(checked)

    def _convert_source(self, target: Path, space: Space) -> None:
        from reshape_store.pipeline.convert import convert_source
        from reshape_store.pipeline.options import Options
        from reshape_store.sources.session import Session

        options, session = Options(select=self._select), Session()
        if self._snapshot.size > _WORTH_PLANNING:
            from reshape_store.analysis.planning import as_json, plan_of

            space.claim(as_json(plan_of(self._source, options, session))["bytes"])

        def watch(done: int, total: int) -> None:
            space.watch()
            if self._listener.progress:
                self._listener.progress(done, total)

        for warning in convert_source(self._source, target, options, session, progress=watch)["warnings"]:
            self._listener.warn(warning)
        if not read_manifest(target).inputs_are_unchanged:
            raise StagingUnavailableError("a file that it links to changed while it was being read")

    def _require_unchanged(self) -> None:
        if snapshot_of(self._source).version != self._snapshot.version:
            raise StagingUnavailableError("it changed while it was being read")


def _copy(
    source: Location, snapshot: Snapshot, target: Path, space: Space, progress: Progress | None
) -> dict[Path, int]:
    """Returns the CRC-32C of each file. A store's data files are checked against its manifest."""
    manifest = manifest_of(source, snapshot)
    known = manifest.files if manifest and snapshot.folders else {}
    if missing := known.keys() - snapshot.files.keys():
        raise Error(f"{source / min(missing)}: it is missing, so the store is damaged")
    space.claim(_room_for(snapshot))
    for name in snapshot.folders:
        (target / name).mkdir(exist_ok=True)
        close_to(target / name, [_access(source, name)])
    files = snapshot.files.items()
    checksums = copy_files(
        [Transfer(source / at, target / at, *known.get(at, (file.size,))) for at, file in files], progress
    )
    if manifest and not snapshot.folders:  # A zip, whose copy is the quicker to read.
        try:
            problems = find_damage(read_manifest(target), lambda count: None)
        except Error as error:
            problems = [error.args[0].removeprefix(f"{target}/")]
        if problems:
            raise Error(f"{source}/{problems[0]}, so the store is damaged")
    for name, file in files:
        if file.mode & 0o100:
            (target / name).chmod(0o755)
        close_to(target / name, [_access(source, name)])
        # Stores name their source by its time. A cleaner of /tmp goes by the other, which stays new.
        os.utime(target / name, ns=((target / name).stat().st_atime_ns, file.mtime_ns))
    return checksums


def _room_for(snapshot: Snapshot) -> int:
    return sum(on_disk(file.size) for file in snapshot.files.values())


def _access(source: Location, name: str) -> Access:
    """The most that a copy may allow. Scratch is private, but `cp` and `convert` pass a copy's mode on."""
    return access_to(source.local / name) if source.local else PRIVATE

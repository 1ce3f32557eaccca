"""Fill in a copy: as plain files, as a selection from a store, or as a conversion.

Only the last two load NumPy.
"""

import contextlib
import logging
import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from reshape_store.errors import Error, os_errors
from reshape_store.io.location import LocalPath, Location
from reshape_store.io.locks import LockedError
from reshape_store.io.modes import PRIVATE, Access, access_to, close_to
from reshape_store.io.removing import remove
from reshape_store.staging.copying import Progress, Transfer, copy_files
from reshape_store.staging.linked_files import LINK_CHANGED, LinkedFiles
from reshape_store.staging.requests import StageRequest, is_compressed, manifest_of
from reshape_store.staging.scratch import StagingUnavailableError, write_failure
from reshape_store.staging.scratch_cache import NO_LINKS, Links, Reservation, disk_usage, on_disk
from reshape_store.staging.shared_stores import SharedStores, selection_of
from reshape_store.staging.snapshot import Snapshot, take_snapshot
from reshape_store.store.checking import find_damage
from reshape_store.store.manifest import Manifest, is_store, read_manifest

_log = logging.getLogger(__name__)

# A larger source is planned first, so that a store that cannot fit is not begun.
_MIN_BYTES_TO_PLAN = 1 << 30
_POLL_SECONDS = 2


class Materialized(NamedTuple):
    checksums: dict[Path, int]  # The CRC-32C of each file for which it is known.
    links: Links = NO_LINKS


def materialize(request: StageRequest, target: Path, reservation: Reservation) -> Materialized:
    """Write the request's copy at `target`. A newly converted store is also added to the store cache."""
    shared, was_converted = SharedStores(request.source, request.snapshot, request.select), False
    try:
        if request.convert or (request.store and (request.select or request.is_unlistable)):
            was_converted = _write_store(request, target, reservation, shared)
            # The store must be no more readable than any part of its source.
            names = (*request.snapshot.folders, *request.snapshot.files)
            close_to(target, {_access(request.source, name) for name in names})
            files = read_manifest(target).files
            result = Materialized({target / name: crc32c for name, (_, crc32c) in files.items()})
        else:
            result = _copy_with_links(request, target, reservation)
    except Error:
        # If the source has changed, that is the likely cause, and the one to report.
        _require_unchanged(request)
        raise
    _require_unchanged(request)
    if was_converted and shared.cached:
        try:
            with contextlib.suppress(LockedError), shared.caching() as folder:
                _copy(
                    LocalPath(target), take_snapshot(target), folder, Reservation(), request.listener.progress
                )
        except Error as error:
            request.listener.warn(f"the store is not kept in RESHAPE_STORE_CACHE: {error.message}")
    return result


def shared_store(request: StageRequest) -> Path | None:
    """A fresh uncompressed store on a shared disk, for a job to read in place of a converted copy.

    If there is none, one is written in the store cache. Without a store cache, returns None.
    """
    while True:
        shared = SharedStores(request.source, request.snapshot, request.select)
        for manifest in shared.fresh():
            if not is_compressed(manifest):
                return shared.mark_in_use(Path(str(manifest.folder.absolute())))
        if not shared.cached:
            return None
        try:
            with shared.caching() as folder:
                store = folder / ".z-store"  # No node of a store has such a name.
                _write_store(request, store, Reservation(), shared)
                _require_unchanged(request)
                for each in list(store.iterdir()):
                    each.rename(folder / each.name)
                store.rmdir()
            return shared.mark_in_use(shared.cached)
        except LockedError:  # Another process is writing it.
            time.sleep(_POLL_SECONDS)


def _write_store(request: StageRequest, target: Path, reservation: Reservation, shared: SharedStores) -> bool:
    """Write a store, from another store if there is one. Returns whether the source had to be converted."""
    if request.store:
        _rewrite(request, request.store, request.select, target, reservation)
        return False
    for manifest in shared.fresh():
        try:
            if _derive(request, manifest, target, reservation):
                _log.info("%s: using its fresh store %s", request.source, manifest.folder)
                return False
        except Error as error:
            if isinstance(error, StagingUnavailableError) or write_failure(error):
                raise
            request.listener.warn(f"{manifest.folder} is not used: {error.message}")
            remove(target)
    _log.info("%s: converting it, since it has no fresh store", request.source)
    _convert(request, target, reservation)
    return True


def _derive(request: StageRequest, manifest: Manifest, target: Path, reservation: Reservation) -> bool:
    """Write the copy from a fresh store of the source. Returns False if that cannot give the selection."""
    select = request.select if set(request.select) != selection_of(manifest) else ()
    if select:
        from reshape_store.pipeline.rewriting import can_select

        if not can_select(manifest, select):
            return False
    if select or is_compressed(manifest):
        _rewrite(request, manifest, select, target, reservation)
    else:
        _copy(manifest.folder, take_snapshot(manifest.folder), target, reservation, request.listener.progress)
    if read_manifest(manifest.folder).root["checksum"] != manifest.root["checksum"]:
        raise Error("it was replaced while it was being read")
    return True


def _rewrite(
    request: StageRequest, manifest: Manifest, select: tuple[str, ...], target: Path, reservation: Reservation
) -> None:
    """Write a selection from a store. It is decompressed if the request is to convert."""
    from reshape_store.pipeline.rewriting import rewrite_store

    # A chunk's own checksum would not show a shard from another store. So compressed files are first copied,
    # which checks them against the manifest, and decompressed from there.
    compressed = target.with_name("compressed")

    def rewrite(store: Manifest, folder: Path, select: tuple[str, ...], *, decompress: bool) -> None:
        def reserve(sizes: list[int]) -> None:
            reservation.reserve(sum(map(on_disk, sizes)) + disk_usage(compressed))

        folder.mkdir()
        unchanged = rewrite_store(store, folder, select, decompress=decompress, reserve=reserve)
        copy_files([Transfer(*each) for each in unchanged], None if decompress else request.listener.progress)

    if not (request.convert and is_compressed(manifest)):
        rewrite(manifest, target, select, decompress=False)
        return
    try:
        rewrite(manifest, compressed, select, decompress=False)
        rewrite(read_manifest(compressed), target, (), decompress=True)
    finally:
        remove(compressed)


def _convert(request: StageRequest, target: Path, reservation: Reservation) -> None:
    from reshape_store.pipeline.convert import convert_source
    from reshape_store.pipeline.options import Options
    from reshape_store.sources.listing import is_sweep
    from reshape_store.sources.session import Session

    source, listener = request.source, request.listener
    options, session = Options(select=request.select), Session()
    folder = source.local if source.local and is_sweep(source.local) else None
    if request.snapshot.size > _MIN_BYTES_TO_PLAN and not folder:
        from reshape_store.analysis.planning import as_json, plan_of

        reservation.reserve(as_json(plan_of(source, options, session))["bytes"])

    def progress(done: int, total: int) -> None:
        reservation.grow()
        if listener.progress:
            listener.progress(done, total)

    if folder:
        from reshape_store.pipeline.combining.combine import combine_files

        size = request.snapshot.size
        summary = combine_files(
            [folder],
            target,
            options,
            must_read_all=True,
            progress=lambda done, total: progress(size * done // total, size),
        )
    else:
        summary = convert_source(source, target, options, session, progress=progress)
    for warning in summary["warnings"]:
        listener.warn(warning)
    if not read_manifest(target).inputs_are_unchanged:
        raise StagingUnavailableError(LINK_CHANGED)


def _copy_with_links(request: StageRequest, target: Path, reservation: Reservation) -> Materialized:
    """Copy the source's files, and then the files that its HDF5 files link to."""
    snapshot, progress = request.snapshot, request.listener.progress
    checksums = _copy(request.source, snapshot, target, reservation, progress)
    if not request.with_links or (snapshot.folders and is_store(target)):
        return Materialized(checksums)
    total = _size_on_disk(snapshot)

    def copy_linked(original: Path, copy: Path) -> None:
        nonlocal total
        linked = take_snapshot(original)
        reservation.reserve(total := total + _size_on_disk(linked))
        copy.parent.mkdir(parents=True, exist_ok=True)
        checksums.update(_copy(LocalPath(original), linked, copy, Reservation(), progress))

    return Materialized(checksums, LinkedFiles(request.source, target, copy_linked).copy_all(snapshot.files))


def _copy(
    source: Location, snapshot: Snapshot, target: Path, reservation: Reservation, progress: Progress | None
) -> dict[Path, int]:
    """Copy a file or a folder, and return the CRC-32C of each file. A store's checksums are verified."""
    manifest = manifest_of(source, snapshot)
    expected = manifest.files if manifest and snapshot.folders else {}
    if missing := expected.keys() - snapshot.files.keys():
        raise Error("it is missing, so the store is damaged", file=source / min(missing))
    reservation.reserve(_size_on_disk(snapshot))
    for name in snapshot.folders:
        (target / name).mkdir(exist_ok=True)
        close_to(target / name, [_access(source, name)])
    files = snapshot.files.items()
    checksums = copy_files(
        [Transfer(source / name, target / name, *expected.get(name, (file.size,))) for name, file in files],
        progress,
    )
    if manifest and not snapshot.folders:
        _check_zip(source, target)
    for name, file in files:
        if source.local:
            with os_errors(source / name, "open it"):
                is_executable = (source.local / name).stat().st_mode & stat.S_IXUSR
            if is_executable:
                (target / name).chmod(0o755)
        close_to(target / name, [_access(source, name)])
        # A store records its source's modification time, so that is kept. The access time stays recent,
        # since cleaners of /tmp go by it.
        os.utime(target / name, ns=((target / name).stat().st_atime_ns, file.mtime_ns))
    return checksums


def _check_zip(source: Location, copy: Path) -> None:
    """Check a zipped store by its local copy, which is quicker to read. Errors name the source."""
    try:
        problems = find_damage(read_manifest(copy), lambda count: None)
    except Error as error:
        raise Error(f"{error.cause}, so the store is damaged", file=source) from error
    if problems:
        raise Error(f"{source}/{problems[0]}, so the store is damaged")


def _require_unchanged(request: StageRequest) -> None:
    if take_snapshot(request.source).version != request.version:
        raise StagingUnavailableError("it changed while it was being read")


def _size_on_disk(snapshot: Snapshot) -> int:
    return sum(on_disk(file.size) for file in snapshot.files.values())


def _access(source: Location, name: str) -> Access:
    """The most access that the copy of one of a source's files may allow.

    Scratch is private, but `cp` and `convert` pass a copy's mode on. A URL may have needed credentials.
    """
    return access_to(source.local / name) if source.local else PRIVATE

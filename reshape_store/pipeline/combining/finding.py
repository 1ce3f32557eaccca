"""Find the files and the combined stores that folders, paths and patterns name."""

import enum
import functools
import glob
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.io.location import LocalPath, is_zip_name
from reshape_store.io.modes import Access, access_to
from reshape_store.pipeline.combining.reading import SourceFile
from reshape_store.pipeline.combining.stores import is_combined
from reshape_store.pipeline.identity import is_store_source
from reshape_store.sources.listing import entries_in, files_in, zarr_folders_in
from reshape_store.store.foreign import foreign_root
from reshape_store.store.manifest import METADATA, Manifest, is_store, read_manifest
from reshape_store.system.threads import parallel_for


class _Kind(enum.Enum):
    MISSING = enum.auto()
    FOLDER = enum.auto()  # To search, so not a store.
    FILE = enum.auto()
    OTHER = enum.auto()  # Such as a link to a file, or a store.


@dataclass
class Found:
    files: list[SourceFile] = field(default_factory=list)
    # Combined stores, whose rows are taken as they are.
    stores: list[Manifest] = field(default_factory=list)
    failed: list[dict[str, str]] = field(default_factory=list)
    # What the mode of a store with the rows of `stores` may allow.
    limits: set[Access] = field(default_factory=set)


def find(sources: Sequence[Path], destination: Path | None = None) -> Found:
    """List the files and the combined stores that the sources name, each once, without the destination.

    A folder's listing says enough about its regular files, so they cost no request here.
    """
    found, kinds = Found(), _kinds(sources)
    # Files that are named one by one, as by the shell, are named from the folder that holds them all.
    named = [each.absolute().parent for each in sources if kinds[each] in (_Kind.FILE, _Kind.OTHER)]
    common = Path(os.path.commonpath(list(map(os.path.abspath, named)))) if named else Path()
    listed: dict[Path, tuple[str, bool, _Kind]] = {}
    for source in sources:
        if kinds[source] in (_Kind.FILE, _Kind.OTHER):
            listed.setdefault(source, (os.path.relpath(source, common), True, kinds[source]))
        else:
            for path, name, kind in _below(source, kinds[source], found):
                listed.setdefault(path, (name, False, kind))

    @functools.cache
    def folder_facts(folder: Path, depth: int) -> tuple[Path, frozenset[Access]]:
        above = [folder, *folder.parents][:depth]
        return Path(os.path.realpath(folder)), frozenset(map(Access.through, above))

    files: dict[Path, SourceFile] = {}
    stores: dict[Path, Manifest] = {}

    def describe(path: Path) -> None:
        name, is_named, kind = listed[path]
        try:
            folder, limits = folder_facts(path.parent, name.count("/") + 1)
        except Error as error:
            found.failed.append({"source": str(path), "error": str(error)})
            return
        real = str(folder / path.name) if kind is _Kind.FILE else os.path.realpath(path)
        if real == real_destination:
            return
        files[path] = SourceFile(path, name, real, is_named, limits)
        may_be_store = is_zip_name(path) or (kind is _Kind.OTHER and path.is_dir())
        if may_be_store and (manifest := _combined_store(path)):
            stores[path] = manifest

    real_destination = destination and os.path.realpath(destination)
    parallel_for(describe, listed)
    firsts: dict[str, SourceFile] = {}
    for path in filter(files.__contains__, listed):
        firsts.setdefault(files[path].real_path, files[path])
    for file in firsts.values():
        if file.path not in stores:
            found.files.append(file)
            continue
        found.stores.append(stores[file.path])
        found.limits |= file.examined().limits
        if file.path.is_dir():
            found.limits.add(access_to(file.path / METADATA))
    return found


def _kinds(paths: Sequence[Path]) -> dict[Path, _Kind]:
    kinds = dict.fromkeys(paths, _Kind.MISSING)

    def look_up(path: Path) -> None:
        try:
            is_regular = stat.S_ISREG(path.lstat().st_mode)
        except OSError:
            return
        source = LocalPath(path)
        is_folder = not is_regular and path.is_dir() and not (is_store_source(source) or foreign_root(source))
        kinds[path] = _Kind.FILE if is_regular else _Kind.FOLDER if is_folder else _Kind.OTHER

    parallel_for(look_up, paths)
    return kinds


def _below(source: Path, kind: _Kind, found: Found) -> Iterator[tuple[Path, str, _Kind]]:
    """Yield each file or store that a folder holds or a pattern matches, with its name."""
    base, matches = source, {source: kind}
    if kind is _Kind.MISSING:
        base = Path(*takewhile(lambda name: not set(name) & set("*?["), source.parts))
        matches = _kinds(sorted(map(Path, glob.glob(str(source), recursive=True))))  # noqa: PTH207
        if not matches:
            raise Error("there is no such file" if base == source else "no file matches it", file=source)

    def not_searched(folder: Path, error: Error) -> None:
        found.failed.append({"source": str(folder), "error": str(error)})

    for match, own in matches.items():
        paths = {match: own}
        if own is _Kind.FOLDER:
            # Our stores that lie among other files were probably made from them.
            paths = {
                path: _Kind.FILE if entry and not entry.is_symlink() else _Kind.OTHER
                for path, entry in entries_in(match, not_searched).items()
                if not is_zip_name(path) or foreign_root(LocalPath(path))
            } or dict.fromkeys(
                [*files_in(match), *filter(is_store, zarr_folders_in(match, not_searched))], _Kind.OTHER
            )
        skipped = len(base.parts)
        yield from ((path, "/".join(path.parts[skipped:]), each) for path, each in paths.items())


def _combined_store(path: Path) -> Manifest | None:
    manifest = read_manifest(path) if is_store(path) else None
    return manifest if manifest and is_combined(manifest) else None

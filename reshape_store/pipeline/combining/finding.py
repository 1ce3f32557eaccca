"""Find the files and the combined stores that folders, paths and patterns name."""

import glob
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from reshape_store.errors import Error, os_errors
from reshape_store.io.location import LocalPath, is_zip_name
from reshape_store.io.modes import Access, access_to
from reshape_store.pipeline.combining.reading import SourceFile
from reshape_store.pipeline.combining.stores import is_combined
from reshape_store.pipeline.identity import is_store_source
from reshape_store.sources.listing import files_in, zarr_folders_in
from reshape_store.store.manifest import Manifest, is_store, read_manifest
from reshape_store.system.threads import parallel_for

# Stands for the size of a store, which is always read by itself.
_STORE_SIZE = 1 << 62


@dataclass
class Found:
    files: list[SourceFile] = field(default_factory=list)
    # Combined stores, whose rows are taken as they are.
    stores: list[Manifest] = field(default_factory=list)
    failed: list[dict[str, str]] = field(default_factory=list)
    # What the mode of a store of them may allow, by the path of each file or store.
    limits: dict[Path, frozenset[Access]] = field(default_factory=dict)


def find(sources: Sequence[Path], destination: Path | None = None) -> Found:
    """Each file is listed once, however many sources lead to it. The destination is never a source."""
    found = Found()
    listed: dict[Path, tuple[str, bool]] = {}
    real_destination = destination and os.path.realpath(destination)
    # Files that are named one by one, as by the shell, are named from the folder that holds them all.
    named = [each.absolute().parent for each in sources if os.path.lexists(each) and not _is_folder(each)]
    common = Path(os.path.commonpath(list(map(os.path.abspath, named)))) if named else Path()
    for source in sources:
        for path, name, is_named in _below(source, common, found):
            listed.setdefault(path, (name, is_named))
    files: dict[Path, SourceFile] = {}
    folders: dict[Path, tuple[str, Access]] = {}
    shared: dict[frozenset[Access], frozenset[Access]] = {}

    def folder_facts(folder: Path) -> tuple[str, Access]:
        if folder not in folders:
            folders[folder] = os.path.realpath(folder), Access.through(folder)
        return folders[folder]

    def examine(path: Path) -> None:
        name, is_named = listed[path]
        try:
            with os_errors(path, "open it"):
                status = path.lstat()
                if stat.S_ISLNK(status.st_mode) or path.name in ("", ".."):
                    real, status = os.path.realpath(path), path.stat()
                else:
                    real = os.path.join(folder_facts(path.parent)[0], path.name)  # noqa: PTH118
            above = [folder_facts(each)[1] for each, _ in zip(path.parents, name.split("/"))]
        except Error as error:
            found.failed.append({"source": str(path), "error": str(error)})
            return
        if real != real_destination:
            size = _STORE_SIZE if stat.S_ISDIR(status.st_mode) or is_zip_name(path) else status.st_size
            files[path] = SourceFile(path, name, real, is_named, size)
            limits = frozenset([Access.of(status), *above])
            found.limits[path] = shared.setdefault(limits, limits)

    parallel_for(examine, listed)
    by_real_path = {files[path].real_path: files[path] for path in reversed(listed) if path in files}
    for file in reversed(by_real_path.values()):
        if file.size == _STORE_SIZE and (manifest := _combined_store(file.path)):
            found.stores.append(manifest)
            if file.path.is_dir():
                found.limits[file.path] |= {access_to(file.path / "zarr.json")}
        else:
            found.files.append(file)
    return found


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_store_source(LocalPath(path))


def _below(source: Path, common: Path, found: Found) -> Iterator[tuple[Path, str, bool]]:
    """Yield each file or store of a source, with its name and whether the user named it."""
    if os.path.lexists(source) and not _is_folder(source):
        yield source, os.path.relpath(source, common), True
        return
    base, matches = source, [source]
    if not os.path.lexists(source):
        base = Path(*takewhile(lambda name: not set(name) & set("*?["), source.parts))
        matches = sorted(map(Path, glob.glob(str(source), recursive=True)))  # noqa: PTH207
        if not matches:
            raise Error("there is no such file" if base == source else "no file matches it", file=source)

    def not_searched(folder: Path, error: Error) -> None:
        found.failed.append({"source": str(folder), "error": str(error)})

    for match in matches:
        paths = [match]
        if _is_folder(match):
            # Stores that lie among other files were probably made from them.
            paths = [each for each in files_in(match, not_searched) if not is_zip_name(each)]
            paths = paths or [*files_in(match), *filter(is_store, zarr_folders_in(match, not_searched))]
        skipped = len(base.parts)
        yield from ((path, "/".join(path.parts[skipped:]), False) for path in paths)


def _combined_store(path: Path) -> Manifest | None:
    manifest = read_manifest(path) if is_store(path) else None
    return manifest if manifest and is_combined(manifest) else None

"""Find the files below a folder that might be sources, and the stores below it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.io.folders import SUFFIXES as NUMPY_SUFFIXES
from reshape_store.io.folders import ZARR_METADATA, Names, walk
from reshape_store.io.location import LocalPath
from reshape_store.io.suffixes import KNOWN_SUFFIXES
from reshape_store.store.foreign import foreign_root

# Called with a folder that cannot be searched, and the reason.
OnError = Callable[[Path, Error], None]


def _raise(folder: Path, error: Error) -> None:
    raise error


def files_in(folder: Path, on_error: OnError = _raise) -> list[Path]:
    """The files at any depth, sorted. Links are followed; hidden files and Zarr stores are left out."""
    return sorted(path for path, entry in _find(folder, on_error) if entry)


def sources_in(folder: Path, on_error: OnError = _raise) -> list[Path]:
    """Like `files_in`, with the Zarr stores below the folder that other tools wrote."""
    return list(entries_in(folder, on_error))


def entries_in(folder: Path, on_error: OnError) -> dict[Path, os.DirEntry[str] | None]:
    """The same sources, each with what the listing of its folder says about it. A store has None."""
    entries = {
        path: entry
        for path, entry in _find(folder, on_error)
        if entry or (path != folder and foreign_root(LocalPath(path)))
    }
    return {path: entries[path] for path in sorted(entries)}


def zarr_folders_in(folder: Path, on_error: OnError) -> list[Path]:
    return sorted(path for path, entry in _find(folder, on_error) if not entry)


def _find(root: Path, on_error: OnError) -> Iterator[tuple[Path, os.DirEntry[str] | None]]:
    """Yield each file with its entry, and each Zarr folder with None. Failing to list `root` raises."""
    real_paths: dict[Names, Path] = {(): Path(os.path.realpath(root))}

    def enter(names: Names, entry: os.DirEntry[str]) -> bool:
        real = Path(os.path.realpath(entry)) if entry.is_symlink() else real_paths[names[:-1]] / entry.name
        if any(real == real_paths[names[:depth]] for depth in range(len(names))):
            return False  # A link to an ancestor, whose files are listed under their shorter names.
        if real_paths[()].is_relative_to(real):
            link, cause = root.joinpath(*names), f"it leads to a folder above {root}"
            on_error(link, Error(f"this link is not followed, since {cause}", file=link))
            return False
        real_paths[names] = real
        return True

    for names, entries in walk(root, enter, on_error):
        folder = root.joinpath(*names)
        if any(name in entries for name in ZARR_METADATA):
            entries.clear()
            yield folder, None
        for name, entry in list(entries.items()):
            if name.startswith("."):
                del entries[name]
            elif not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
                del entries[name]
                yield folder / name, entry


def is_sweep(folder: Path) -> bool:
    """Whether a folder is read as one table of its files. With NumPy files, it is a group of arrays."""
    if not folder.is_dir() or any((folder / name).exists() for name in ZARR_METADATA):
        return False
    suffixes = {each.suffix.lower() for each in files_in(folder, lambda *fault: None)}
    return not suffixes.isdisjoint(KNOWN_SUFFIXES) and suffixes.isdisjoint(NUMPY_SUFFIXES)

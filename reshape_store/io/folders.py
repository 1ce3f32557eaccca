"""List folders: any tree, and the files that make a folder one source."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from reshape_store.errors import Error, failed
from reshape_store.io.modes import Access, access_to
from reshape_store.system.threads import parallel_for

SUFFIXES = (".npy", ".npz")
# The file that makes a folder a Zarr node. Where there are several, the first counts.
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")

# The components of a path below the root of a walk.
Names = tuple[str, ...]
Entries = dict[str, os.DirEntry[str]]


def walk(
    root: Path,
    enter: Callable[[Names, os.DirEntry[str]], bool] = lambda _, entry: entry.is_dir(follow_symlinks=False),
    on_error: Callable[[Path, Error], None] | None = None,
) -> Iterator[tuple[Names, Entries]]:
    """Yield each folder of a tree with its entries, parents first. Each level is listed in parallel.

    The caller may remove entries to skip them. `enter` then says which of the others to descend into.
    A folder that cannot be listed raises Error, unless it is below the root and `on_error` is given.
    """
    listed: dict[Names, Entries | OSError] = {}

    def scan(names: Names) -> None:
        try:
            with os.scandir(root.joinpath(*names)) as found:
                listed[names] = {entry.name: entry for entry in found}
        except OSError as error:
            listed[names] = error

    below: list[Names] = [()]
    while below:
        level, below = below, []
        parallel_for(scan, level)
        for names in level:
            entries = listed.pop(names)
            if isinstance(entries, OSError):
                error = failed(folder := root.joinpath(*names), "list it", entries)
                if not (names and on_error):
                    raise error from entries
                on_error(folder, error)
                continue
            yield names, entries
            below += [(*names, name) for name, entry in entries.items() if enter((*names, name), entry)]


def all_files(root: Path) -> list[str]:
    """The relative paths of everything in a tree but its folders. A link to a folder counts as a file."""
    return [
        "/".join((*names, name))
        for names, entries in walk(root)
        for name, entry in entries.items()
        if not entry.is_dir(follow_symlinks=False)
    ]


@dataclass
class Listing:
    """The NumPy files below a folder, or all the files of a Zarr store."""

    # Each file's size and modification time.
    members: dict[Names, tuple[int, int]] = field(default_factory=dict)
    # Each file's change time and inode.
    changes: dict[Names, tuple[int, int]] = field(default_factory=dict)
    # The permissions that occur among the files.
    access: set[Access] = field(default_factory=set)
    # The relative paths of the files that are not NumPy's.
    others: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.members.values())

    def add(self, names: Names, entry: os.DirEntry[str]) -> None:
        try:
            status = entry.stat()
        except OSError:  # Such as a dangling link. Reading it will say what is wrong.
            self.members[names] = self.changes[names] = 0, 0
            return
        self.members[names] = status.st_size, status.st_mtime_ns
        self.changes[names] = status.st_ctime_ns, status.st_ino
        self.access.add(Access.of(status))


def list_folder(folder: Path) -> Listing:
    """Find the NumPy files at any depth, skipping hidden entries, Zarr stores and links to folders.

    In a folder that is itself a Zarr store, find every file.
    """
    listing = Listing()
    for names, entries in walk(folder):
        if any(name in entries for name in ZARR_METADATA):
            if not names:
                return _list_zarr(folder)
            entries.clear()
        for name, entry in list(entries.items()):
            if name.startswith("."):
                del entries[name]
            elif entry.is_dir(follow_symlinks=False):
                continue
            elif name.lower().endswith(SUFFIXES):
                listing.add((*names, name), entry)
            else:
                listing.others.append("/".join((*names, name)))
    return listing


def _list_zarr(folder: Path) -> Listing:
    """Links to folders are followed, as Zarr's readers do, except where they lead in a circle."""

    def enter(names: Names, entry: os.DirEntry[str]) -> bool:
        if not entry.is_symlink():
            return True
        above = (folder.joinpath(*names[:depth]).resolve() for depth in range(len(names)))
        return not any(each.is_relative_to(os.path.realpath(entry)) for each in above)

    listing, files = Listing(), []
    for names, entries in walk(folder, enter):
        for name, entry in list(entries.items()):
            if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
                files.append(((*names, name), entries.pop(name)))
    parallel_for(lambda file: listing.add(*file), files)
    return listing


def access_to_source(path: Path) -> set[Access]:
    """The permissions of a file, or of a folder and the files that make it a source."""
    if not path.is_dir():
        return {access_to(path)}
    listing = list_folder(path)
    folders = {names[:depth] for names in listing.members for depth in range(len(names))}
    return listing.access | {access_to(path.joinpath(*names)) for names in folders}

"""A folder of NumPy files as one source: which files belong to it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from reshape_store.errors import os_errors
from reshape_store.io.location import Location
from reshape_store.io.modes import Access, access_to

SUFFIXES = (".npy", ".npz")
_STORE_MARKS = {"zarr.json", ".zgroup", ".zarray"}


@dataclass
class Listing:
    # Each member's size and modification time, by its names below the folder.
    members: dict[tuple[str, ...], tuple[int, int]] = field(default_factory=dict)
    # Each member's change time and inode.
    changes: dict[tuple[str, ...], tuple[int, int]] = field(default_factory=dict)
    # What the members allow to others.
    access: set[Access] = field(default_factory=set)
    others: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.members.values())

    def _add(self, names: tuple[str, ...], entry: os.DirEntry[str]) -> None:
        try:
            status = entry.stat()
        except OSError:  # Such as a dangling link. Reading it will say what is wrong.
            self.members[names] = self.changes[names] = 0, 0
            return
        self.members[names] = status.st_size, status.st_mtime_ns
        self.changes[names] = status.st_ctime_ns, status.st_ino
        self.access.add(Access.of(status))


def list_folder(folder: Path) -> Listing:
    """At any depth, but for what is hidden, Zarr stores, and links to folders."""
    listing = Listing()
    waiting: list[tuple[str, ...]] = [()]
    while waiting:
        names = waiting.pop()
        with os_errors(here := folder.joinpath(*names), "list it"), os.scandir(here) as found:
            entries = {entry.name: entry for entry in found}
        if names and not _STORE_MARKS.isdisjoint(entries):
            continue
        for name, entry in entries.items():
            if name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append((*names, name))
            elif name.lower().endswith(SUFFIXES):
                listing._add((*names, name), entry)
            else:
                listing.others.append("/".join((*names, name)))
    return listing


def access_to_source(source: Location) -> set[Access]:
    """What a file allows to others, or what a folder and its members do. A URL has no mode."""
    if not (path := source.local):
        return set()
    if not path.is_dir():
        return {access_to(path)}
    listing = list_folder(path)
    folders = {names[:depth] for names in listing.members for depth in range(len(names))}
    return listing.access | {access_to(path.joinpath(*names)) for names in folders}

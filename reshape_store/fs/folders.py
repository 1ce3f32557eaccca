"""A folder of NumPy files as one source: which files belong to it, and whether any has changed."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from reshape_store.errors import os_errors

SUFFIXES = (".npy", ".npz")
_STORE_MARKS = {"zarr.json", ".zgroup", ".zarray"}
_SECOND = 10**9


@dataclass
class Listing:
    # Each member's size and time of change, by its names below the folder.
    members: dict[tuple[str, ...], tuple[int, int]] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.members.values())

    @property
    def mtime_ns(self) -> int:
        """The newest member's second. Its fraction is a digest of every member's name, size and time.

        The newest time alone would miss a renamed member, or one that was replaced by an older file.
        """
        digest = hashlib.blake2b(ascii(sorted(self.members.items())).encode(), digest_size=8).digest()
        newest = max((changed for _, changed in self.members.values()), default=0)
        return newest // _SECOND * _SECOND + int.from_bytes(digest) % _SECOND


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
                listing.members[(*names, name)] = _facts(entry)
            else:
                listing.others.append("/".join((*names, name)))
    return listing


def _facts(entry: os.DirEntry[str]) -> tuple[int, int]:
    try:
        status = entry.stat()
    except OSError:
        return 0, 0  # Such as a dangling link. Reading it will say what is wrong.
    return status.st_size, status.st_mtime_ns

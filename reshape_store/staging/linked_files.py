"""Add to a staged copy the files that its HDF5 files need. HDF5 reads a missing one as fill values."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from reshape_store.errors import Error
from reshape_store.io.files import File
from reshape_store.io.location import LocalPath, Location
from reshape_store.sources.h5.signature import find_superblock
from reshape_store.staging.scratch import StagingUnavailableError
from reshape_store.staging.scratch_cache import Links
from reshape_store.staging.snapshot import take_snapshot

if TYPE_CHECKING:
    from reshape_store.sources.hdf5.dependencies import Dependency

LINK_CHANGED = "a file that it links to changed while it was being read"

_PREFIXES = ("HDF5_EXT_PREFIX", "HDF5_VDS_PREFIX", "HDF5_EXTFILE_PREFIX")


def links_are_current(links: Links, source: Location) -> bool:
    """Whether HDF5 would find the same files from `source`, unchanged, as when the copy was made."""
    if not links.versions:
        return True
    # Symbolic links in two folders may lead to one file, and each folder has its own neighbours.
    if links.folder != _folder_of(source) or _origin_prefix():
        return False
    return all(_version(Path(path)) == version for path, version in links.versions.items())


class LinkedFiles:
    """Copies linked files to the paths at which HDF5 will look for them from the staged copy."""

    def __init__(self, source: Location, target: Path, copy_file: Callable[[Path, Path], None]) -> None:
        self._source = source
        self._target = target
        self._copy_file = copy_file
        self._originals: dict[Path, Location] = {}  # By the paths of their copies.
        self._unread: list[Path] = []
        self._versions: dict[str, str] = {}

    def copy_all(self, names: Iterable[str]) -> Links:
        """Copy every file that the already copied files `names` link to, directly or not.

        Raises StagingUnavailableError if a link cannot be made to work from the copy.
        """
        self._originals = {self._target / name: self._source / name for name in names}
        self._unread = list(self._originals)
        while self._unread:
            copy = self._unread.pop()
            for dependency in sorted(self._dependencies(copy)):
                # A series of numbered files ends at the first that is missing.
                for block in itertools.count():
                    if not self._follow(copy, dependency.numbered(block)) or len(dependency.pieces) == 1:
                        break
        links = Links(_folder_of(self._source), self._versions)
        if not links_are_current(links, self._source):
            raise StagingUnavailableError(LINK_CHANGED)
        return links

    def _dependencies(self, copy: Path) -> set["Dependency"]:
        with contextlib.closing(File(copy)) as file:
            if (base := find_superblock(file, b"")) is None:
                return set()
            from reshape_store.sources.hdf5.dependencies import dependencies

            try:
                return dependencies(file, base)
            except Error as error:
                raise StagingUnavailableError(
                    f"{self._originals[copy]} cannot be checked for links to other files: {error.cause}"
                ) from None

    def _follow(self, copy: Path, name: str) -> bool:
        """Make `name` lead from `copy` to the same data as from its original. Returns whether that exists."""
        original = self._originals[copy]
        needs = f"{original} needs the file {name!r}"
        if not original.local:
            raise StagingUnavailableError(f"{needs}, which is not fetched from a URL")
        if variable := _origin_prefix():
            raise StagingUnavailableError(
                f"{needs}, and {variable} would have HDF5 look for it elsewhere from a copy"
            )
        path = Path(name)
        if path.is_absolute():
            exists = os.path.exists(path)  # noqa: PTH110 (Path's method raises if a parent is unreadable)
            self._versions[name] = _version(path)
            if exists:  # HDF5 finds it from the copy too.
                return True
            path = Path(path.name)  # What HDF5 tries next.
        destination = Path(os.path.normpath(copy.parent / path))
        if (
            ".." in itertools.dropwhile("..".__eq__, path.parts)
            or self._target.parent not in destination.parents
        ):
            raise StagingUnavailableError(
                f"{needs}, which lies outside its folder; stage a folder that holds both"
            )
        found = next(self._search(original.local, path), None)
        if destination in self._originals:
            if not (found and found.samefile(str(self._originals[destination]))):
                raise StagingUnavailableError(f"{needs}, and in the copy another file would have that name")
        elif found:
            self._originals[destination] = LocalPath(found)
            self._copy_file(found, destination)
            self._unread.append(destination)
        return found is not None

    def _search(self, original: Path, path: Path) -> Iterator[Path]:
        """Yield what HDF5 would find beside the path that was opened, then beside its real path."""
        for folder in (original.parent, original.resolve().parent):
            candidate = Path(os.path.realpath(folder), path)
            if self._versions.setdefault(str(candidate), _version(candidate)):
                yield candidate


def _origin_prefix() -> str | None:
    """The variable, if there is one, that makes HDF5 search a folder relative to that of the open file."""
    return next(
        (name for name in _PREFIXES if re.search(r"\$\{ORIGIN\}/*[^/]", os.environ.get(name, ""))), None
    )


def _folder_of(source: Location) -> str:
    return os.path.realpath(source.local.absolute().parent) if source.local else ""


def _version(path: Path) -> str:
    """The version of a file. It is empty if the file is missing, since its arrival is a change too."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path's method raises if a parent is unreadable)
        return ""
    try:
        return take_snapshot(path).version
    except Error as error:
        raise StagingUnavailableError(error.message) from error

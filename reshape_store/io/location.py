"""Where a file or a folder is: on a mounted filesystem, at a URL, or inside a zip.

Code that only reads takes a `Location`. Code that needs the operating system takes a `Path`, which
`Location.local` gives if there is one.
"""

import os
import re
from abc import ABC, abstractmethod
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from reshape_store.errors import Error
from reshape_store.io.identity import Identity, identify
from reshape_store.system.mounts import Mount, mount_of

if TYPE_CHECKING:
    from reshape_store.io.files import File

ZIP_SUFFIX = ".zarr.zip"
# The header of a zip's first member, if that is a store's root metadata.
ZIP_START = re.compile(rb"PK\x03\x04.{22}\x09\x00..zarr\.json", re.DOTALL)


class NotFoundError(Error):
    """There is no file at a URL, or no such member in a zip."""


class Location(ABC):
    """A file or a folder that can be read. Locations can be pickled."""

    @abstractmethod
    def __str__(self) -> str:
        """Text that is safe to show and to store: it holds no credentials."""

    @abstractmethod
    def __truediv__(self, name: str) -> "Location":
        """The location of a relative path below this one."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The last component."""

    @abstractmethod
    def open(self) -> "File":
        """Open the file for reading."""

    @abstractmethod
    def identity(self) -> Identity:
        """The size and times that show whether it has changed."""

    @abstractmethod
    def mount(self) -> Mount:
        """The filesystem that its bytes come from."""

    @property
    def local(self) -> Path | None:
        """The path by which the operating system knows it. A URL and a zip member have none."""
        return None

    @property
    def archive(self) -> "Location | None":
        """The zip file that it is in."""
        return None

    @property
    def is_remote(self) -> bool:
        """Whether it is a URL, or in a zip at a URL."""
        return False

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    def absolute(self) -> "Location":
        return self

    def resolve(self) -> "Location":
        """The same location, with symbolic links followed."""
        return self

    def size(self) -> int:
        return self.open().size

    def exists(self) -> bool:
        try:
            self.identity()
        except NotFoundError:
            return False
        return True

    def is_dir(self) -> bool:
        """Whether it is a folder that can be listed, which only a local one can."""
        return False

    def is_file(self) -> bool:
        return self.exists()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class LocalPath(Location):
    """A path on any mounted filesystem, NFS included."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __str__(self) -> str:
        return str(self._path)

    def __truediv__(self, name: str) -> "LocalPath":
        return LocalPath(self._path / name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LocalPath) and self._path == other.local

    def __hash__(self) -> int:
        return hash(self._path)

    @property
    def name(self) -> str:
        return self._path.name

    @property
    def local(self) -> Path:
        return self._path

    def open(self) -> "File":
        from reshape_store.io.files import File

        return File(self._path)

    def identity(self) -> Identity:
        return identify(self._path)

    def mount(self) -> Mount:
        return mount_of(self._path)

    def absolute(self) -> "LocalPath":
        return LocalPath(self._path.absolute())

    def resolve(self) -> "LocalPath":
        return LocalPath(Path(os.path.realpath(self._path)))

    def size(self) -> int:
        return self._path.stat().st_size

    def exists(self) -> bool:
        return self._path.exists()

    def is_dir(self) -> bool:
        return self._path.is_dir()

    def is_file(self) -> bool:
        return self._path.is_file()


def as_location(path: Location | Path) -> Location:
    return path if isinstance(path, Location) else LocalPath(path)


def is_zip_name(path: Location | Path) -> bool:
    return path.name.lower().endswith(ZIP_SUFFIX)

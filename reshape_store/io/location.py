"""What can be read as a file or a folder, but has no path: a URL, or a member of a zip.

A place goes wherever a path is only read. `open_file`, `identify` and `mount_of` tell the two apart.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from reshape_store.errors import Error

if TYPE_CHECKING:
    from reshape_store.io.files import File
    from reshape_store.io.identity import Identity

    _LikePath = Path
else:
    # A real subclass would inherit methods that act on the local disk. This way they fail at once.
    _LikePath = object

ZIP_SUFFIX = ".zarr.zip"
# The header of a zip's first member, if that is a store's root metadata.
ZIP_START = re.compile(rb"PK\x03\x04.{22}\x09\x00..zarr\.json", re.DOTALL)


class NotFoundError(Error):
    """Nothing is at a place."""


class Place(_LikePath):
    """A subclass also has `/`, and a `str` that is fit to show and to store."""

    def file(self) -> "File":
        raise NotImplementedError

    def identity(self) -> "Identity":
        raise NotImplementedError

    @property
    def holder(self) -> Path | None:
        """The file that it is a part of."""
        return None

    def absolute(self) -> "Place":
        return self

    def resolve(self, strict: bool = False) -> "Place":
        return self

    def is_dir(self) -> bool:
        """Places are never listed."""
        return False

    def is_file(self) -> bool:
        return self.exists()

    def exists(self) -> bool:
        try:
            self.identity()
        except NotFoundError:
            return False
        return True

    def __fspath__(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


def is_zip_name(path: Path) -> bool:
    return path.name.lower().endswith(ZIP_SUFFIX)


def is_remote(path: Path) -> bool:
    """Whether it is a URL, or in a zip at one."""
    return isinstance(path, Place) and (path.holder is None or is_remote(path.holder))

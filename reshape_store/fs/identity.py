"""Tell whether a source has changed, without reading it."""

import stat
from pathlib import Path
from typing import NamedTuple

from reshape_store.errors import os_errors
from reshape_store.fs.folders import list_folder
from reshape_store.fs.places import Place


class Identity(NamedTuple):
    size: int
    mtime_ns: int


def identify(path: Path) -> Identity:
    if isinstance(path, Place):
        return path.identity()
    with os_errors(path, "open it"):
        status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        listing = list_folder(path)
        return Identity(listing.size, listing.mtime_ns)
    return Identity(status.st_size, status.st_mtime_ns)

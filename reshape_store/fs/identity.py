"""Tell whether a source has changed, without reading it."""

from pathlib import Path
from typing import NamedTuple

from reshape_store.errors import os_errors


class Identity(NamedTuple):
    size: int
    mtime_ns: int


def identify(path: Path) -> Identity:
    with os_errors(path, "open it"):
        status = path.stat()
    return Identity(status.st_size, status.st_mtime_ns)

"""The other files that a source leads to, such as those that HDF5 links to. Any change outdates a store."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote


class Input(NamedTuple):
    path: str  # Percent-encoded, since JSON cannot hold every file name.
    version: str  # Empty for a file that is missing, since its arrival is a change too.


def input_at(path: Path) -> Input:
    """NFS answers stat from a cache for up to a minute, but asks the server when a file is opened."""
    name = quote(os.fsencode(path))
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb", 0) as file:
                status = os.fstat(file.fileno())
            return Input(name, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
    return Input(name, "")


def first_changed(inputs: Iterable[Input]) -> Path | None:
    paths = ((Path(unquote(name, errors="surrogateescape")), version) for name, version in sorted(inputs))
    return next((path for path, version in paths if input_at(path).version != version), None)

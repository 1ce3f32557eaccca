"""The other files that a source leads to, such as those that HDF5 links to. A store depends on them too."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from reshape_store.errors import Error
from reshape_store.io.identity import Identity, Match, identify, identify_before_reading, match


class Input(NamedTuple):
    name: str  # The path, percent-encoded, since JSON cannot hold every file name.
    version: str  # The numbers of its Identity. Empty for a missing file, since its arrival is a change too.

    @property
    def path(self) -> Path:
        return Path(unquote(self.name, errors="surrogateescape"))

    def match(self) -> Match:
        """How the file now compares with this record."""
        now = _version(self.path, identify)
        if now == self.version:
            return Match.SAME
        try:
            return match(*(Identity(*map(int, each.split())) for each in (self.version, now)))
        except (TypeError, ValueError):  # One of the two is empty.
            return Match.CHANGED


def input_at(path: Path) -> Input:
    """Record a file that is about to be read."""
    return Input(quote(os.fsencode(path)), _version(path, identify_before_reading))


def first_changed(inputs: Iterable[tuple[str, str]]) -> Path | None:
    """The first recorded file that has changed, or may have."""
    records = (Input(*each) for each in sorted(inputs))
    return next((each.path for each in records if each.match() is not Match.SAME), None)


def _version(path: Path, identity_of: Callable[[Path], Identity]) -> str:
    with contextlib.suppress(OSError, Error):
        if path.is_file():
            # Dask's workers record inputs too, and the machine that gathers the records checks them.
            size, mtime_ns, ctime_ns, _ = identity_of(path)
            return f"{size} {mtime_ns} {ctime_ns}"
    return ""

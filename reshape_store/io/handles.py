"""One version of a file on a server: the interface, and its implementation for fsspec's protocols."""

import functools
import threading
from collections import deque
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from reshape_store.errors import CHANGED
from reshape_store.io.ending import event_loops

_TIME_KEYS = ("LastModified", "last_modified", "mtime", "updated", "modify", "created")
_TAG_KEYS = ("ETag", "etag", "generation")


class PermanentError(Exception):
    """A request failed for a reason that a retry would not change."""


class Handle(Protocol):
    size: int
    modified: float  # In seconds from 1970, or 0 if the server does not say.
    tag: str  # Differs between versions, or is empty.
    has_ranges: bool
    is_pinned: bool  # Whether `fetch` is certain to fail once the file has been replaced.

    def fetch(self, start: int, stop: int) -> bytes: ...

    def download(self, target: Path) -> None:
        """Save the whole file. It is used only where the server sends no ranges."""


@functools.lru_cache(256)
def filesystem(url: str, pid: int) -> tuple[Any, str, threading.Lock]:
    """The fsspec filesystem for a URL, the path in it, and a lock for it, shared by a process's threads.

    fsspec's own cache would give each thread a client of its own.
    """
    import fsspec

    system, path = fsspec.core.url_to_fs(url)
    if system.async_impl:
        event_loops.add(system.loop)
    return system, path, threading.Lock()


class FsspecHandle:
    """A file of any protocol but HTTP. Only the asynchronous protocols take several requests at once."""

    has_ranges = True

    def __init__(self, system: Any, path: str, lock: threading.Lock) -> None:
        self._system, self._path, self._lock = system, path, lock
        # An open file asks for its own version with each range, which `cat_file` does not. It also has
        # a position, so each concurrent read needs its own. These are the ones that no thread is using.
        self._idle: deque[Any] = deque()
        file = self._open() if system.async_impl else None
        self._uses_files = hasattr(file, "details")
        if file and self._uses_files:
            self._idle.append(file)
            details = file.details
        else:
            with lock:
                system.invalidate_cache(path)
                details = system.info(path)
        if details["type"] == "directory":
            raise PermanentError(
                "it is a folder, and the only folders that can be read from a URL are stores; "
                "copy it to a disk first"
            )
        if details["size"] is None:
            raise PermanentError("the server does not tell its size")
        self.size, self.modified, self.tag = self._version = _version(details)
        # Of fsspec's libraries, s3fs is known to send the tag with each range.
        self.is_pinned = self._uses_files and "ETag" in details and "s3" in system.protocol

    def fetch(self, start: int, stop: int) -> bytes:
        if not self._uses_files:
            with self._lock:
                return bytes(self._system.cat_file(self._path, start, stop))
        try:
            file = self._idle.pop()
        except IndexError:
            file = self._open()
            if _version(file.details) != self._version:
                raise PermanentError(CHANGED) from None
        try:
            file.seek(start)
            return bytes(file.read(stop - start))
        except OSError as error:
            if type(error).__name__ == "FileExpired":
                raise PermanentError(CHANGED) from None
            raise
        finally:
            self._idle.append(file)

    def download(self, target: Path) -> None:
        self._system.get_file(self._path, target)

    def _open(self) -> Any:
        self._system.invalidate_cache(self._path)
        return self._system.open(self._path, "rb", cache_type="none")


def _version(details: dict[str, Any]) -> tuple[int, float, str]:
    """The size, modification time and tag in fsspec's description of a file."""
    size = int(details["size"])
    when = next((details[key] for key in _TIME_KEYS if details.get(key)), "")
    tag = "".join(str(details.get(key, "")) for key in _TAG_KEYS)
    if isinstance(when, str):  # Each protocol has its own format, and all that matters is a change.
        return size, 0.0, tag + when
    return size, when.timestamp() if isinstance(when, datetime) else float(when), tag

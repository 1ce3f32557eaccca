"""Read a file at a URL: the bytes asked for, of the version that was opened, or an error."""

import functools
import os
import tempfile
import threading
import time
import zlib
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar

from reshape_store.errors import CHANGED, Error, os_errors
from reshape_store.io.ending import interruptible
from reshape_store.io.files import File, Version
from reshape_store.io.identity import Identity
from reshape_store.io.location import NotFoundError
from reshape_store.io.urls import Url

# The seconds to wait before each further try of a request.
_PAUSES = (0.1, 0.5, 2.0)
# An answer is held whole before it is copied to where it belongs.
_MAX_AT_ONCE = 2 << 20
_SECOND = 1_000_000_000
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "updated", "modify", "created")
_TAG_KEYS = ("ETag", "etag", "generation")

T = TypeVar("T")


class PermanentError(Exception):
    """A fault that another try would meet again."""


class Handle(Protocol):
    """One version of a file on a server."""

    size: int
    modified: float  # In seconds from 1970, or 0 if the server does not say.
    tag: str  # Differs between versions, or is empty.
    has_ranges: bool
    is_pinned: bool  # Whether `fetch` is certain to fail once the file has been replaced.

    def fetch(self, start: int, stop: int) -> bytes: ...

    def download(self, target: Path) -> None:
        """Only for a server without ranges."""


class RemoteFile(File):
    def __init__(self, url: Url) -> None:
        self._url = url
        self._copy: File | None = None
        self._pid = 0
        self._connect()
        self.identity = self._identity()
        self._describe(url, self.identity.size)
        # Without ranges it is downloaded in one request.
        self.shows_changes = self._handle.is_pinned or not self._handle.has_ranges
        modified = int(self._handle.modified * _SECOND)
        self._version = Version(self.size, modified, modified, self._handle.tag)
        if url.download and url.download[0] == self.identity:
            self._copy, self.is_local = url.download[1], True

    def read_from(self, copy: Path) -> None:
        self._copy = File(copy)
        self.is_local = True

    def version(self) -> Version:
        """As it was when it was opened."""
        return self._version

    def read(self, offset: int, count: int) -> bytes:
        data = bytearray(max(0, min(count, self.size - offset)))
        self.read_into(offset, memoryview(data))
        return bytes(data)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if not buffer:
            return
        if offset + len(buffer) > self.size:
            raise self._cut_short(offset + len(buffer))
        if self._pid != os.getpid():  # A forked child must not share its parent's connections.
            self._connect()
            if self._identity() != self.identity:
                self._pid = 0
                raise Error(f"{self.path}: {CHANGED}")
        if not self._handle.has_ranges:
            self._download()
        if self._copy:
            self._copy.read_into(offset, buffer)
            self._count(len(buffer))
            return
        for at in range(0, len(buffer), _MAX_AT_ONCE):
            piece = buffer[at : at + _MAX_AT_ONCE]
            piece[:] = _tried(self._url, "read it", functools.partial(self._fetch, offset + at, len(piece)))
            self._count(len(piece))

    def _connect(self) -> None:
        self._url.check_login()
        self._handle = _tried(self._url, "open it", lambda: _handle_for(self._url))
        self._downloading, self._pid = threading.Lock(), os.getpid()

    def _identity(self) -> Identity:
        """Servers keep whole seconds. The tag fills the rest, so that a change within one shows too."""
        handle = self._handle
        return Identity(
            handle.size,
            int(handle.modified * _SECOND) + zlib.crc32(handle.tag.encode(errors="replace")) % _SECOND,
        )

    def _fetch(self, offset: int, count: int) -> bytes:
        data = self._handle.fetch(offset, offset + count)
        if len(data) != count:
            raise OSError(f"the server sent {len(data):,} bytes where {count:,} were asked for")
        return data

    def _download(self) -> None:
        """Without ranges every read would fetch the whole file, so that is done once."""
        with self._downloading:
            if not self._copy:
                with os_errors(self.path, "download it"), tempfile.NamedTemporaryFile() as target:
                    _tried(self._url, "download it", lambda: self._handle.download(Path(target.name)))
                    self._copy, self.is_local = File(Path(target.name)), True
                if not self._url.inside:  # A store's files would pile up.
                    self._url.download = self.identity, self._copy


@interruptible
def _tried(url: Url, action: str, request: Callable[[], T]) -> T:
    """Each library has errors of its own. They may quote the URL, so none is kept as a cause."""
    pauses = iter(_PAUSES)
    while True:
        kind = Error
        try:
            return request()
        except MemoryError:
            raise
        except FileNotFoundError:
            kind, cause = NotFoundError, "there is no such file"
        except ImportError as error:
            extra = "s3" if "s3" in url.protocol else "http" if "http" in url.protocol else ""
            cause = f"pip install '.[{extra}]' adds what these URLs need" if extra else str(error)
        except Exception as error:
            cause = str(getattr(error, "strerror", None) or error) or type(error).__name__
            if not isinstance(error, PermanentError | PermissionError | ValueError) and (
                pause := next(pauses, 0)
            ):
                time.sleep(pause)
                continue
        raise kind(f"{url}: cannot {action}: {url.scrubbed(cause)}")


def _handle_for(url: Url) -> Handle:
    url = Url("::".join(url.chain), url.inside)
    if url.protocol in ("http", "https"):
        from reshape_store.io.web import WebHandle

        return WebHandle(url, filesystem(f"{url.protocol}://", os.getpid())[0])
    return _AnyHandle(url)


@functools.lru_cache(256)
def filesystem(text: str, pid: int) -> tuple[Any, str, threading.Lock]:
    """fsspec's own cache would give each thread a client of its own."""
    import fsspec

    system, path = fsspec.core.url_to_fs(text)
    return system, path, threading.Lock()


class _AnyHandle:
    """Any protocol of fsspec but HTTP. Only its asynchronous ones take several requests at once."""

    has_ranges = True

    def __init__(self, url: Url) -> None:
        # An archive's filesystem keeps the directory that it first read, so a chain is built anew each time.
        is_chain = len(url.chain) > 1
        holder = _handle_for(Url(url.chain[-1])) if is_chain else None
        build = filesystem.__wrapped__ if is_chain else filesystem
        self._system, top, self._lock = build(url.text, os.getpid())
        self._path = f"{top.rstrip('/')}/{url.inside}" if url.inside else top
        self._file = None
        if self._system.async_impl:
            facts = self._pin()
        else:
            with self._lock:
                self._system.invalidate_cache(self._path)
                facts = self._system.info(self._path)
        if facts["type"] == "directory":
            raise PermanentError(
                "it is a folder, and only a store's can be read from a URL; copy it to a disk first"
            )
        if facts["size"] is None:
            raise PermanentError("the server does not tell its size")
        self.size = int(facts["size"])
        when = next((facts[key] for key in _TIME_KEYS if facts.get(key)), "")
        self.tag = "".join(str(facts.get(key, "")) for key in _TAG_KEYS)
        # Of fsspec's libraries, s3fs is known to send the tag with each range.
        self.is_pinned = self._file is not None and "ETag" in facts and "s3" in self._system.protocol
        if isinstance(when, str):  # Each protocol has its own form, and all that matters is a change.
            self.modified, self.tag = 0.0, self.tag + when
        else:
            self.modified = when.timestamp() if isinstance(when, datetime) else float(when)
        if holder:
            self.modified, self.tag = holder.modified, f"{self.tag} {holder.size} {holder.tag}"

    def _pin(self) -> Any:
        """An open file asks for its own version with each range, which `cat_file` does not."""
        from fsspec.spec import AbstractBufferedFile

        self._system.invalidate_cache(self._path)
        file = self._system.open(self._path, "rb", cache_type="none")
        if not isinstance(file, AbstractBufferedFile):
            file.close()
            return self._system.info(self._path)
        self._file = file
        return file.details

    def fetch(self, start: int, stop: int) -> bytes:
        if self._file is None:
            with self._lock:
                return bytes(self._system.cat_file(self._path, start, stop))
        try:
            # Unlike `read` it has no position, so threads can share it.
            return bytes(self._file._fetch_range(start, stop))
        except OSError as error:
            if type(error).__name__ == "FileExpired":
                raise PermanentError(CHANGED) from None
            raise

    def download(self, target: Path) -> None:
        self._system.get_file(self._path, target)
